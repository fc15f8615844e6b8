//! The VM behind a program's imports.
//!
//! Each call first brings the interpreter to the same point and compares call stacks, then lets the
//! collector run, and only then does its work. So all that changes how later code behaves, such as
//! optimising or patching, happens while both are at the same operation.

mod calls;
mod compare;
mod frames;
mod patches;
mod report;
mod tiers;

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use jitrig_model::finding::{Kind, Outcome};
use jitrig_model::image::Image;
use jitrig_model::image::layout::PAGE;
use jitrig_model::image::{Access, Segment, Symbol, SymbolKind};
use jitrig_model::reference::{Tag, Tagging};
use jitrig_model::signature::{Role, Signature, Type};
use jitrig_model::stack_map::StackMap;
use jitrig_targets::RegSet;
use jitrig_targets::dart::masm::{Macro, macro_assembler};
use jitrig_targets::dart::{self, Listing};
use jitrig_vm::machine::Memory;
use jitrig_vm::runtime::{Field, Runtime};
use jitrig_vm::{Guest, Halt, Object};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Unit;
use crate::bytecode::{ClassId, Function, FunctionId, Op};
use crate::code::{Assembler, Code, Compiler, Descriptor, Purpose, frame_rule};
use crate::faults::Seeder;
use crate::interpreter::Interpreter;
use crate::metadata::Metadata;
use crate::natives::{self, Heap, Native};
use crate::objects::{self, POOLS_START, Space, Statics, THREAD, thread};
use crate::optimiser::{Assumptions, History, recogniser};
use crate::stubs::Import;
use crate::value::{self, Value};
pub use report::Statistics;

/// Polls are this many ticks apart, divided into the clock: all at first, and ever fewer later.
const POLL_SPACING: u64 = 256;

type CodeId = usize;

/// Where a run must deoptimise, by order of first appearance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Forced {
    Guard(usize),
    Safepoint(usize),
}

pub(crate) struct Vm {
    unit: Rc<Unit>,
    reference: Interpreter,
    statics: Statics,
    metadata: Metadata,
    seeder: Seeder,
    history: History,
    free: (u64, u64),
    /// In order of address.
    codes: Vec<Code>,
    listings: FxHashMap<CodeId, Listing>,
    baseline: FxHashMap<FunctionId, CodeId>,
    /// Optimised code that is still valid.
    optimised: FxHashMap<FunctionId, (CodeId, Assumptions)>,
    redirects: FxHashMap<FunctionId, FunctionId>,
    forced: Option<Forced>,
    /// Return addresses in optimised code at which a frame has been suspended.
    reached: FxHashSet<u64>,
    inlined: BTreeSet<FunctionId>,
    statistics: Statistics,
    /// What `--profile` shows.
    profile: Vec<String>,
}

impl Vm {
    pub fn new(unit: Rc<Unit>, forced: Option<Forced>) -> Self {
        let failing_guard = if let Some(Forced::Guard(guard)) = forced { Some(guard) } else { None };
        Vm {
            reference: unit.interpreter(),
            statics: Statics::default(),
            metadata: Metadata::default(),
            seeder: Seeder::new(unit.settings.fault.clone()),
            history: History { failing_guard, ..History::default() },
            free: (objects::CODE.start + PAGE, POOLS_START),
            codes: Vec::new(),
            listings: FxHashMap::default(),
            baseline: FxHashMap::default(),
            optimised: FxHashMap::default(),
            redirects: FxHashMap::default(),
            forced,
            reached: FxHashSet::default(),
            inlined: BTreeSet::new(),
            statistics: Statistics::default(),
            profile: Vec::new(),
            unit,
        }
    }

    pub fn codes(&self) -> &[Code] {
        &self.codes
    }

    fn space<'a, 'g>(&'a mut self, guest: &'a mut Guest<'g>) -> Space<'a, 'g> {
        Space { guest, statics: &mut self.statics }
    }

    fn compiler<'a, 'g>(&'a mut self, guest: &'a mut Guest<'g>) -> (Compiler<'a, 'g>, &'a mut History) {
        let compiler = Compiler {
            unit: &self.unit,
            space: Space { guest, statics: &mut self.statics },
            metadata: &mut self.metadata,
            seeder: &mut self.seeder,
            free: &mut self.free,
        };
        (compiler, &mut self.history)
    }

    /// The code that a return address is in, and its descriptor.
    fn site(&self, address: u64) -> Option<(CodeId, Descriptor)> {
        let id = self.codes.partition_point(|code| code.entry < address).checked_sub(1)?;
        Some((id, *self.codes[id].descriptors.get(&address)?))
    }

    /// The values on top of the stack, deepest first.
    fn operands(&mut self, guest: &mut Guest, count: usize) -> Result<Vec<Value>, Halt> {
        let (sp, space) = (guest.machine.reg(guest.image.convention.sp), self.space(guest));
        let operand = |depth: usize| space.decode(space.read(sp + depth as u64 * space.word())?);
        (0..count).rev().map(operand).collect()
    }

    fn clobbers(&self) -> RegSet {
        let registers = macro_assembler(self.unit.isa).registers();
        registers.volatile.iter().chain(&registers.temporaries).copied().collect()
    }

    fn serve(&mut self, guest: &mut Guest, code: CodeId, site: Descriptor) -> Result<(), Halt> {
        let function = &self.unit.clone().program.functions[site.function];
        if let (Purpose::Operation, Op::StoreGlobal(global)) = (site.purpose, function.code[site.pc]) {
            self.assign_global(guest, global)?;
        }
        if site.purpose == Purpose::Deoptimise {
            self.history.failed.insert((site.function, site.pc));
            self.invalidate(guest, code)?;
        }
        if self.is_invalid(code) {
            self.statistics.deoptimised.eager += 1;
            return self.deoptimise(guest);
        }
        let result = match site.purpose {
            Purpose::Allocate(ClassId::QUAD) => Value::Quad([0; 16]),
            Purpose::Allocate(_) => Value::Double(0.0),
            Purpose::BoxInteger { signed } => {
                let space = self.space(guest);
                let raw = space.read(space.thread(thread::RAW))?;
                Value::Int(if signed { self.unit.isa.abi().signed(raw) } else { raw as i64 })
            }
            Purpose::CheckTypes => self.check_types(guest, code, site).map(|()| Value::Null)?,
            _ => self.operation(guest, function, site)?,
        };
        let result = self.space(guest).encode(result)?;
        guest.spoil_registers(self.clobbers());
        guest.machine.set_reg(dart::conventions(self.unit.isa).result, result);
        Ok(())
    }

    fn operation(&mut self, guest: &mut Guest, function: &Function, site: Descriptor) -> Result<Value, Halt> {
        let (program, op) = (self.unit.program.clone(), function.code[site.pc]);
        let operands = self.operands(guest, program.effect(function, op).0)?;
        let mut space = self.space(guest);
        match (op, &operands[..]) {
            (Op::Binary(operator), &[left, right]) => {
                let classes = [space.class_of(left)?, space.class_of(right)?];
                self.history.operands.entry((site.function, site.pc)).or_default().insert(classes);
                Ok(value::binary(operator, left, right)?)
            }
            (Op::StoreGlobal(global), &[value]) => {
                let word = space.encode(value)?;
                space.write(space.thread(thread::GLOBALS + global as u64), word)?;
                Ok(Value::Null)
            }
            (Op::New(class), _) => {
                space.allocate(class, program.class(class).fields.len() as u64).map(Value::Object)
            }
            (Op::MakeList(_), elements) => space.make_list(ClassId::LIST, elements),
            (Op::Native(Native::Patch(patch)), arguments) => self.patch(guest, patch, arguments),
            (Op::Native(native), arguments) => natives::call(&mut space, native, arguments),
            _ => {
                let clock = space.read(space.thread(thread::CLOCK))?;
                space.write(space.thread(thread::NEXT_POLL), clock + 1 + clock / POLL_SPACING)?;
                if site.pc == Function::ENTRY_POLL {
                    self.optimise_if_hot(guest, site.function)?;
                }
                Ok(Value::Null)
            }
        }
    }

    /// Installs the code that calls the entry as Dart code would, and gives its address.
    fn invocation_stub(&mut self, guest: &mut Guest) -> Result<u64, Halt> {
        let unit = self.unit.clone();
        let entry = self.baseline_code(guest, unit.entry)?;
        let (target, address) = (self.codes[entry].entry, self.free.0);
        let mut asm = Assembler::new(unit.isa);
        let (roles, value) = (asm.roles, asm.roles.result);
        asm.emit([Macro::EnterFrame(address)]);
        for &argument in &unit.arguments {
            let word = self.space(guest).constant(Value::Int(argument))?;
            asm.emit([Macro::Set(value, word as i64), Macro::Push(value)]);
        }
        asm.emit([Macro::Call(target)]);
        let returned = asm.here();
        asm.emit([Macro::LeaveFrame]);
        let code = asm.assemble(address)?;
        let size = code.bytes.len() as u64;
        self.free.0 += size.next_multiple_of(PAGE);
        // The arguments are static, so there are no roots.
        let record = StackMap {
            address: code.address(returned),
            frame: Some(frame_rule(&unit, &[])),
            ..Default::default()
        };
        let symbol = Symbol { name: "stub:invoke".to_owned(), address, size, kind: SymbolKind::FUNCTION };
        let segment = Segment::new(address, code.bytes.clone(), Access::CODE);
        guest.install(segment, vec![symbol], vec![record])?;
        guest.machine.set_reg(roles.context, THREAD);
        Ok(address)
    }
}

impl Runtime for Vm {
    fn tagging(&self) -> Tagging {
        Tagging { references: vec![Tag { mask: 1, value: 1 }], ..Tagging::default() }
    }

    fn start(&mut self, guest: &mut Guest) -> Result<(), Halt> {
        let unit = self.unit.clone();
        recogniser::check_fingerprints(&unit.program, &mut self.seeder).map_err(Halt::Symptom)?;
        self.space(guest).initialise(&unit.program)?;
        let stub = self.invocation_stub(guest)?;
        guest.machine.call(stub, &[]);
        guest.machine.set_reg(guest.image.convention.sp, guest.machine.reg(unit.isa.abi().sp));
        Ok(())
    }

    /// Operands are on the stack, where the caller's map lists them.
    fn signature(&self, image: &Image, import: usize) -> Option<Signature> {
        Some(Signature {
            args: Vec::new(),
            results: vec![(dart::conventions(image.isa).result, Type::Ref)],
            clobbers: self.clobbers(),
            role: if Import::ALL[import].0 == Import::LazyDeopt { Role::Throws } else { Role::Safepoint },
        })
    }

    fn import(&mut self, guest: &mut Guest, import: usize) -> Result<(), Halt> {
        let (import, name) = Import::ALL[import];
        if import == Import::LazyDeopt {
            let call = dart::emitter(self.unit.isa).lazy_deopt_call(0, 0);
            guest.machine.jump(guest.machine.pc().address().wrapping_sub(call.size()));
        }
        let Some((code, site)) = self.site(guest.machine.pc().address()) else {
            return Err(guest.fault_in_import(Kind::Crash, format!("`{name}` is called from no known site")));
        };
        if import == Import::LazyDeopt {
            self.advance_reference(guest, site.function, site.pc + 1)?;
            self.statistics.deoptimised.lazy += 1;
            return self.deoptimise(guest);
        }
        self.advance_reference(guest, site.function, site.pc)?;
        self.compare_stacks(guest)?;
        if site.purpose != Purpose::Deoptimise {
            guest.safepoint(self)?;
        }
        match import {
            Import::Miss => self.miss(guest, site),
            Import::Link => self.link(guest, code, site),
            _ => self.serve(guest, code, site),
        }
    }

    fn returned(&mut self, guest: &mut Guest) -> Result<Option<String>, Halt> {
        self.compare_ends(guest).map(Some)
    }

    fn fields(&self, memory: &Memory, object: &Object, offsets: Range<u64>, fields: &mut Vec<Field>) {
        let (class, word) = (ClassId(object.layout as u16), memory.word_size());
        let Some(first) = objects::first_value(class) else {
            return;
        };
        let count = match class.is_built_in() {
            true => memory.word(object.address + objects::FIRST_FIELD * word).unwrap_or(0) >> 1,
            false => self.unit.program.class(class).fields.len() as u64,
        };
        let end = (first + count).min(u64::from(object.size) / word);
        fields.extend(
            Field::run(first * word, word, end.saturating_sub(first), &offsets).map(Field::Reference),
        );
    }

    fn global_roots(&self, memory: &Memory, roots: &mut Vec<u64>) {
        let globals = (thread::GLOBALS..).take(self.unit.program.globals.len());
        roots.extend(globals.map(|global| THREAD + global * memory.word_size()));
    }

    fn annotate(&self, _guest: &Guest, outcome: &mut Outcome) {
        self.report(outcome);
    }
}
