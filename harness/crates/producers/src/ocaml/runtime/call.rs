//! One call from OCaml code to the runtime: allocation, exceptions and C primitives.

use std::rc::Rc;

use jitrig_model::error::Error;
use jitrig_model::finding::Kind;
use jitrig_model::image::layout::{HOST_RETURN, IMPORT_START, IMPORT_STRIDE};
use jitrig_targets::{Abi, CodeAddress, Reg, RegSet};
use jitrig_vm::runtime::unknown_import;
use jitrig_vm::{Guest, Halt, show};

use super::apply::Application;
use super::domain::{self, EXTRA_ARGUMENTS, MAX_EXTRA_ARGUMENTS};
use super::fibers::Switch;
use super::values::{Header, int, tag};
use super::{
    NOTHING, OcamlRuntime, Program, arrays, compare, entry, lexing, numbers, objects, parsing, strings,
    system,
};
use crate::ocaml::registers::OcamlAbi;

/// The handler outside all others.
pub(super) const UNCAUGHT: &str = "caml_uncaught_exception";
/// The offset in the domain state of the innermost handler, where no register holds that.
const EXCEPTION_POINTER: u64 = 16;
/// The allocation pointer between allocations. It points nowhere, so no check takes it for a root.
pub(super) const IDLE_YOUNG: u64 = 0x0bad_0000;

/// Why a service does not return.
pub(super) enum Exit {
    Raise(u64),
    Halt(Halt),
}

impl From<Halt> for Exit {
    fn from(halt: Halt) -> Self {
        Exit::Halt(halt)
    }
}

pub(super) type Served<T = u64> = Result<T, Exit>;

/// A C function: how many of its first arguments are values, and what it does with those.
pub(super) type Primitive = (usize, fn(&mut Call, &[u64]) -> Served);

#[derive(Clone, Copy)]
pub(super) enum Service {
    /// `caml_call_gc`, or `caml_allocN`, which first takes this many words itself.
    Allocate(Option<u64>),
    AllocateAsked,
    CallC,
    Raise,
    Uncaught,
    Application(Application),
    Switch(Switch),
    Primitive(Primitive),
    /// A C function of plain numbers. It is never a safepoint.
    Unboxed(numbers::Unboxed),
}

impl Service {
    pub fn named(name: &str) -> Option<Service> {
        if let Some(unboxed) = numbers::Unboxed::named(name) {
            return Some(Service::Unboxed(unboxed));
        }
        let tables = [
            arrays::named,
            compare::named,
            numbers::named,
            objects::named,
            strings::named,
            system::named,
            lexing::named,
            parsing::named,
        ];
        if let Some(primitive) = name.strip_prefix("unix_").and_then(system::unix) {
            return Some(Service::Primitive(primitive));
        }
        Some(match name.strip_prefix("caml_")? {
            _ if name == UNCAUGHT => Service::Uncaught,
            "call_gc" => Service::Allocate(None),
            "alloc1" => Service::Allocate(Some(2)),
            "alloc2" => Service::Allocate(Some(3)),
            "alloc3" => Service::Allocate(Some(4)),
            "allocN" => Service::AllocateAsked,
            "c_call" => Service::CallC,
            "raise_exn" | "reraise_exn" => Service::Raise,
            name if let Some(switch) = Switch::named(name) => Service::Switch(switch),
            name => match Application::named(name) {
                Some(application) => Service::Application(application),
                None => Service::Primitive(
                    tables.iter().find_map(|named| named(name)).or_else(|| domain::named(name))?,
                ),
            },
        })
    }
}

pub(super) struct Call<'c, 'i> {
    pub guest: &'c mut Guest<'i>,
    pub runtime: &'c mut OcamlRuntime,
    pub program: Rc<Program>,
    pub abi: &'static Abi,
    pub ocaml: &'static OcamlAbi,
    pub word: u64,
    /// The import that is being served.
    pub import: usize,
}

/// The block for a described allocator, which may give it another header.
fn new_described(guest: &mut Guest, size: u64, has_values: bool) -> Result<u64, Halt> {
    let word = guest.image.isa.word();
    let words = size.div_ceil(word).max(1);
    let start = guest.allocate(words.saturating_add(1).saturating_mul(word), 0)?;
    guest
        .machine
        .memory_mut()
        .set_word(start, Header::new(words, if has_values { 0 } else { tag::ABSTRACT }).0);
    Ok(start + word)
}

impl<'c, 'i> Call<'c, 'i> {
    pub fn new(guest: &'c mut Guest<'i>, runtime: &'c mut OcamlRuntime) -> Self {
        let (isa, program) = (guest.image.isa, Rc::clone(&runtime.program));
        Call {
            guest,
            runtime,
            program,
            abi: isa.abi(),
            ocaml: OcamlAbi::of(isa),
            word: isa.word(),
            import: 0,
        }
    }

    pub fn reg(&self, reg: Reg) -> u64 {
        self.guest.machine.reg(reg)
    }

    pub fn set_reg(&mut self, reg: Reg, value: u64) {
        self.guest.machine.set_reg(reg, value);
    }

    /// Sets up a call from the host, under a handler that catches everything.
    pub fn enter(&mut self, code: u64, args: &[u64]) -> Result<(), Halt> {
        let trap = self.runtime.state.base - self.abi.stack_alignment;
        let (in_registers, on_stack) = args.split_at(args.len().min(self.ocaml.arguments));
        let on_stack = self.pass_in_domain(on_stack)?;
        let room = (on_stack.len() as u64 * self.word).next_multiple_of(self.abi.stack_alignment);
        self.set_reg(self.ocaml.domain_state, self.program.statics.domain_state);
        self.set_young(IDLE_YOUNG);
        self.store_all(trap, &[0, self.program.uncaught_handler])?;
        self.set_trap(trap)?;
        self.store_all(trap - room, on_stack)?;
        self.set_reg(self.abi.sp, trap - room);
        self.guest.machine.call(code, &[]);
        self.set_arguments(in_registers);
        Ok(())
    }

    pub fn serve(&mut self, import: usize) -> Result<(), Halt> {
        match self.dispatch(import, false) {
            Ok(()) => Ok(()),
            Err(Exit::Halt(halt)) => Err(halt),
            Err(Exit::Raise(exception)) => self.unwind(exception),
        }
    }

    fn dispatch(&mut self, import: usize, may_collect: bool) -> Served<()> {
        self.import = import;
        if self.runtime.additions.signature(import).is_some() {
            self.runtime.additions.note_call(import);
            return Ok(self.runtime.additions.serve(
                self.guest,
                self.runtime,
                import,
                may_collect,
                new_described,
            )?);
        }
        let Some(service) = self.program.services[import] else {
            return Err(self.unknown_import().into());
        };
        match service {
            Service::Allocate(words) => self.allocate(words.unwrap_or(0) * self.word)?,
            Service::AllocateAsked => {
                self.allocate(self.ocaml.allocation_size.map_or(0, |reg| self.reg(reg)))?
            }
            Service::CallC => {
                self.set_young(IDLE_YOUNG);
                let function = self.reg(self.ocaml.c_function);
                match self.import_at(function).filter(|&target| target != import) {
                    Some(target) => self.dispatch(target, true)?,
                    None => self.jump(function)?,
                }
            }
            Service::Raise => return Err(Exit::Raise(self.reg(self.ocaml.result()))),
            Service::Uncaught => return Err(self.uncaught().into()),
            Service::Application(application) => self.application(application)?,
            Service::Switch(switch) => self.switch(switch)?,
            Service::Primitive((count, primitive)) => {
                let mut args = self.arguments(self.abi.args, count)?;
                if may_collect {
                    self.safepoint(&mut args)?;
                }
                let result = primitive(self, &args)?;
                self.guest.spoil_registers(self.abi.clobbered_by_call());
                self.set_reg(self.abi.result, result);
            }
            Service::Unboxed(function) => self.unboxed(function)?,
        }
        Ok(())
    }

    fn import_at(&self, address: u64) -> Option<usize> {
        let address = CodeAddress::new(self.guest.image.isa, address).address();
        let overridden = self.guest.image.overrides.iter().find(|(function, _)| *function == address);
        let direct = || usize::try_from(address.checked_sub(IMPORT_START)? / IMPORT_STRIDE).ok();
        let import = overridden.map(|&(_, import)| import).or_else(direct);
        import.filter(|&import| import < self.program.services.len())
    }

    fn unknown_import(&self) -> Halt {
        let name = &self.guest.image.imports[self.import];
        if entry::is_from_module(name) {
            return Error::new(entry::missing_module(name)).into();
        }
        unknown_import(self.guest, self.runtime, self.import, NOTHING).into()
    }

    /// The first `count` arguments of a convention that starts with `registers`.
    pub fn arguments(&self, registers: &[Reg], count: usize) -> Result<Vec<u64>, Halt> {
        let argument = |index: usize| match registers.get(index) {
            Some(&reg) => Ok(self.reg(reg)),
            None => self.field(self.reg(self.abi.sp), (index - registers.len()) as u64),
        };
        (0..count).map(argument).collect()
    }

    /// The first `count` arguments of a call from OCaml.
    pub fn own_arguments(&self, count: usize) -> Result<Vec<u64>, Halt> {
        let registers = &self.ocaml.numbered[..self.ocaml.arguments];
        if self.program.domain.is_none() {
            return self.arguments(registers, count);
        }
        let extra = self.program.statics.domain_state + EXTRA_ARGUMENTS;
        let argument = |index: usize| match index.checked_sub(registers.len()) {
            None => Ok(self.reg(registers[index])),
            Some(index @ ..MAX_EXTRA_ARGUMENTS) => self.field(extra, index as u64),
            Some(index) => self.field(self.reg(self.abi.sp), (index - MAX_EXTRA_ARGUMENTS) as u64),
        };
        (0..count).map(argument).collect()
    }

    /// Of the arguments that the registers cannot hold, gives those that go on the stack.
    pub fn pass_in_domain<'a>(&mut self, args: &'a [u64]) -> Result<&'a [u64], Halt> {
        let room = if self.program.domain.is_some() { MAX_EXTRA_ARGUMENTS } else { 0 };
        let (in_domain, on_stack) = args.split_at(args.len().min(room));
        self.store_all(self.program.statics.domain_state + EXTRA_ARGUMENTS, in_domain).and(Ok(on_stack))
    }

    pub fn set_arguments(&mut self, args: &[u64]) {
        for (&reg, &value) in self.ocaml.numbered.iter().zip(args) {
            self.set_reg(reg, value);
        }
    }

    /// Goes on at `code` as if the caller had called that instead.
    pub fn jump(&mut self, code: u64) -> Result<(), Halt> {
        let return_address = self.guest.machine.pc().bits();
        match self.abi.link {
            Some(link) => self.set_reg(link, return_address),
            None => {
                let sp = self.reg(self.abi.sp).wrapping_sub(self.word);
                self.set_field(sp, 0, return_address)?;
                self.set_reg(self.abi.sp, sp);
            }
        }
        self.guest.machine.jump(code);
        Ok(())
    }

    /// Lets every object move, keeping `values` valid.
    pub fn safepoint(&mut self, values: &mut Vec<u64>) -> Result<(), Halt> {
        self.set_young(IDLE_YOUNG);
        self.guest.handles = std::mem::take(values);
        self.guest.safepoint(self.runtime)?;
        *values = std::mem::take(&mut self.guest.handles);
        Ok(())
    }

    pub fn set_young(&mut self, pointer: u64) {
        self.runtime.state.young = pointer;
        self.set_reg(self.ocaml.allocation_pointer, pointer);
    }

    /// The code has lowered the allocation pointer by all that it wants but `more` bytes. A
    /// collector learns that amount from the frame table alone, so the two must agree.
    fn allocate(&mut self, more: u64) -> Result<(), Halt> {
        let taken = self.runtime.state.young.wrapping_sub(self.reg(self.ocaml.allocation_pointer));
        let wanted = self.abi.truncate(taken.wrapping_add(more));
        let site = self.guest.machine.pc().address();
        self.safepoint(&mut Vec::new())?;
        let blocks: Vec<(u64, u64)> = match self.program.allocations.get(&site) {
            Some(sizes) => sizes.iter().map(|&words| (u64::from(words) * self.word, 0)).collect(),
            // Only a run with the collector off gets past a safepoint that has no descriptor.
            None => vec![(wanted, 0)],
        };
        let stated: u64 = blocks.iter().map(|(size, _)| size).sum();
        if stated != wanted {
            let place = self.guest.image.symbols.describe(site);
            let message =
                format!("the code allocates {wanted} bytes, and its descriptor at {place} says {stated}");
            return Err(show::finding_at(self.guest, Kind::BadFrame, site, message).into());
        }
        if !blocks.is_empty() {
            let first = self.guest.allocate_adjacent(&blocks)?;
            self.set_young(first);
        }
        self.guest.spoil_registers(RegSet::EMPTY);
        Ok(())
    }

    fn exception_pointer(&self) -> u64 {
        let offset =
            if self.program.domain.is_some() { domain::EXCEPTION_POINTER } else { EXCEPTION_POINTER };
        self.program.statics.domain_state + offset
    }

    pub fn trap(&self) -> Result<u64, Halt> {
        self.ocaml
            .trap_pointer
            .map_or_else(|| self.field(self.exception_pointer(), 0), |reg| Ok(self.reg(reg)))
    }

    pub fn set_trap(&mut self, trap: u64) -> Result<(), Halt> {
        match self.ocaml.trap_pointer {
            Some(reg) => self.set_reg(reg, trap),
            None => self.set_field(self.exception_pointer(), 0, trap)?,
        }
        Ok(())
    }

    /// A trap is the one outside it and then its handler, on the stack.
    fn unwind(&mut self, exception: u64) -> Result<(), Halt> {
        let trap = self.trap()?;
        let (outer, handler) = (self.field(trap, 0)?, self.field(trap, 1)?);
        self.set_trap(outer)?;
        self.set_reg(self.abi.sp, trap + 2 * self.word);
        self.set_reg(self.ocaml.result(), exception);
        if handler == self.program.uncaught_handler {
            return Err(self.uncaught());
        }
        self.guest.machine.jump(handler);
        Ok(())
    }

    fn uncaught(&self) -> Halt {
        let name = || {
            let exception = self.reg(self.ocaml.result());
            let has_arguments = self.header(exception)?.tag() != tag::OBJECT;
            let constructor = if has_arguments { self.field(exception, 0)? } else { exception };
            Ok(String::from_utf8_lossy(self.string(self.field(constructor, 0)?)?).into_owned())
        };
        match name() {
            Ok(name) => jitrig_model::finding::Finding::new(
                Kind::Crash,
                format!("the exception {name} is not caught"),
            )
            .into(),
            Err(halt) => halt,
        }
    }

    /// A predefined exception, with its message if it takes one.
    pub fn raise<T>(&mut self, name: &str, message: Option<&str>) -> Served<T> {
        let constructor = self.program.statics.exception(name);
        let Some(message) = message else {
            return Err(Exit::Raise(constructor));
        };
        let message = self.new_string(message.as_bytes())?;
        Err(Exit::Raise(self.new_block(0, &[constructor, message])?))
    }

    pub fn invalid_argument<T>(&mut self, message: &str) -> Served<T> {
        self.raise("Invalid_argument", Some(message))
    }

    /// Ends the run, with the status as its result.
    pub fn exit(&mut self, status: i64) -> Served {
        if self.guest.machine.pc().bits() != HOST_RETURN {
            self.set_reg(self.abi.sp, self.runtime.state.base - self.abi.stack_alignment);
            self.guest.machine.jump(HOST_RETURN);
        }
        self.runtime.state.calls = usize::MAX;
        Ok(int(status))
    }
}
