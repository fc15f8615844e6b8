//! Calls of unknown functions: the helpers that `ocamlopt` generates only when it links.
//!
//! A closure is the code for one argument, a word of information, and, if its arity is not 1, the
//! code for all its arguments. Every code also takes the closure, last.

use jitrig_model::error::Result;
use jitrig_model::image::Image;
use jitrig_model::stack_map::{FrameRule, Location, StackMap};
use jitrig_targets::RegSet;
use jitrig_vm::Halt;

use super::call::Call;
use super::values::{UNIT, is_int, tag};

const MAX_ARITY: usize = 127;
/// The frame that waits for a function's result, to apply that to a list of further arguments.
const WAITING_FRAME_BYTES: u64 = 16;
/// The frame that passes arguments on the stack.
const WIDE_FRAME_BYTES: u64 = 8 * (MAX_ARITY as u64 + 1);

#[derive(Clone, Copy)]
pub(super) enum Application {
    Apply(usize),
    Curry,
    Tuplify(usize),
    Send(usize),
    /// The code of a partial application, whose environment is the function and its arguments.
    Partial,
    ResumeWaiting,
    ResumeWide,
}

impl Application {
    /// `name` is without `caml_`.
    pub fn named(name: &str) -> Option<Application> {
        let (kind, count) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
        Some(match (kind, count.parse()) {
            ("apply", Ok(count @ 1..=MAX_ARITY)) => Application::Apply(count),
            ("curry", Ok(_)) => Application::Curry,
            ("tuplify", Ok(count @ ..=MAX_ARITY)) => Application::Tuplify(count),
            ("send", Ok(count @ ..MAX_ARITY)) => Application::Send(count),
            ("partial_application", _) => Application::Partial,
            ("resume_application", _) => Application::ResumeWaiting,
            ("resume_wide_call", _) => Application::ResumeWide,
            _ => return None,
        })
    }
}

/// Whether the compiler, not the runtime's authors, wrote this function of an executable.
pub(super) fn is_generated(name: &str) -> bool {
    ["caml_apply", "caml_curry", "caml_tuplify", "caml_send"].iter().any(|prefix| name.starts_with(prefix))
}

/// Imports that stand in closures and frames as code addresses.
pub(super) struct Continuations {
    partial: u64,
    waiting: u64,
    wide: u64,
}

impl Continuations {
    pub fn import(image: &mut Image) -> Result<Self> {
        Ok(Continuations {
            partial: image.import("caml_partial_application")?,
            waiting: image.import("caml_resume_application")?,
            wide: image.import("caml_resume_wide_call")?,
        })
    }
}

/// It is negative for a function of a tuple.
pub(super) fn arity(information: u64, word: u64) -> i64 {
    i64::from((information >> (8 * word - 8)) as i8)
}

/// The index of the first field that holds a value.
pub(super) fn environment_start(information: u64, word: u64) -> u64 {
    (information & ((1 << (8 * word - 8)) - 1)) >> 1
}

impl Call<'_, '_> {
    pub fn application(&mut self, application: Application) -> Result<(), Halt> {
        let arguments = |count| self.own_arguments(count);
        match application {
            Application::Apply(count) => {
                let args = arguments(count + 1)?;
                if self.arity(args[count])? == count as i64 && count > 1 {
                    return self.jump(self.field(args[count], 2)?);
                }
                self.apply(args[count], &args[..count])
            }
            Application::Curry => {
                let args = arguments(2)?;
                self.gather(vec![args[1], args[0]])
            }
            Application::Partial => {
                let args = arguments(2)?;
                self.gather([self.fields(args[1], 2)?, vec![args[0]]].concat())
            }
            Application::Tuplify(count) => {
                let args = arguments(2)?;
                let items = (0..count as u64).map(|index| self.field(args[0], index));
                self.call_with_all(args[1], items.collect::<Result<_, _>>()?)
            }
            Application::Send(count) => {
                // The third argument is a cache, which only saves time.
                let args = arguments(3 + count)?;
                self.apply(self.method(args[0], args[1])?, &[&args[..1], &args[3..]].concat())
            }
            Application::ResumeWaiting => {
                let frame = self.pop_frame(WAITING_FRAME_BYTES)?;
                let args = self.list(self.field(frame, 0)?)?;
                self.apply(self.reg(self.ocaml.result()), &args)
            }
            Application::ResumeWide => self.pop_frame(WIDE_FRAME_BYTES).map(drop),
        }
    }

    fn arity(&self, closure: u64) -> Result<i64, Halt> {
        Ok(arity(self.field(closure, 1)?, self.word))
    }

    /// A table is its count of methods, a mask, and pairs of closure and label.
    pub fn method(&self, object: u64, label: u64) -> Result<u64, Halt> {
        let table = self.field(object, 0)?;
        for pair in 1..=self.field(table, 0)? >> 1 {
            if self.field(table, 2 * pair + 1)? == label {
                return self.field(table, 2 * pair);
            }
        }
        Ok(0)
    }

    /// A cyclic list ends, as a real one would, when memory does.
    pub fn list(&self, mut cell: u64) -> Result<Vec<u64>, Halt> {
        let mut items = Vec::new();
        while !is_int(cell) && (items.len() as u64) < jitrig_vm::machine::HEAP_BYTES / 16 {
            items.push(self.field(cell, 0)?);
            cell = self.field(cell, 1)?;
        }
        Ok(items)
    }

    /// Applies `closure` to the first argument, and what that gives to the rest.
    pub fn apply(&mut self, closure: u64, args: &[u64]) -> Result<(), Halt> {
        let (&first, rest) = args.split_first().unwrap_or((&UNIT, &[]));
        if !rest.is_empty() {
            let list = rest.iter().try_rfold(UNIT, |tail, &head| self.new_block(0, &[head, tail]))?;
            self.push_frame(WAITING_FRAME_BYTES, self.program.continuations.waiting, &[list])?;
        }
        self.set_arguments(&[first, closure]);
        self.jump(self.field(closure, 0)?)
    }

    /// Calls a function if `environment` has all its arguments after it, or else waits for more.
    fn gather(&mut self, mut environment: Vec<u64>) -> Result<(), Halt> {
        if self.arity(environment[0])? < environment.len() as i64 {
            let closure = environment.remove(0);
            return self.call_with_all(closure, environment);
        }
        self.safepoint(&mut environment)?;
        let information = 1 << (8 * self.word - 8) | super::values::int(2);
        let fields = [&[self.program.continuations.partial, information], &environment[..]].concat();
        let partial = self.new_block(tag::CLOSURE, &fields)?;
        self.guest.spoil_registers(RegSet::EMPTY);
        self.set_reg(self.ocaml.result(), partial);
        Ok(())
    }

    fn call_with_all(&mut self, closure: u64, mut args: Vec<u64>) -> Result<(), Halt> {
        args.push(closure);
        let (in_registers, on_stack) = args.split_at(args.len().min(self.ocaml.arguments));
        let on_stack = self.pass_in_domain(on_stack)?;
        if !on_stack.is_empty() {
            self.push_frame(WIDE_FRAME_BYTES, self.program.continuations.wide, on_stack)?;
        }
        self.set_arguments(in_registers);
        self.jump(self.field(closure, 2)?)
    }

    /// Makes a frame that starts with `words` and is suspended at `resume`.
    pub fn push_frame(&mut self, size: u64, resume: u64, words: &[u64]) -> Result<(), Halt> {
        if !std::mem::replace(&mut self.runtime.state.has_own_frames, true) {
            let (isa, continuations) = (self.guest.image.isa, &self.program.continuations);
            let record = |address, size: u64, roots| StackMap {
                address,
                frame: Some(FrameRule::fixed(isa, size as i64)),
                roots,
                ..StackMap::default()
            };
            let list = Location::Memory { base: self.abi.sp, offset: 0 };
            let fiber =
                self.program.domain.is_some().then(|| {
                    record(self.program.fiber_ends.returned, super::fibers::FRAME_BYTES, Vec::new())
                });
            self.guest.add_safepoints(Vec::from_iter(fiber));
            self.guest.add_safepoints(vec![
                record(continuations.waiting, WAITING_FRAME_BYTES, vec![list]),
                record(continuations.wide, WIDE_FRAME_BYTES, Vec::new()),
            ]);
        }
        let frame = self.reg(self.abi.sp).wrapping_sub(size);
        self.store_all(frame, words)?;
        self.set_field(frame, size / self.word - 1, self.guest.machine.pc().bits())?;
        self.set_reg(self.abi.sp, frame);
        self.guest.machine.jump(resume);
        Ok(())
    }

    /// Returns from the frame that has just been resumed, and gives its address.
    fn pop_frame(&mut self, size: u64) -> Result<u64, Halt> {
        // The guest took this return for a call, and popped what it took for a return address.
        let popped = if self.abi.link.is_none() { self.word } else { 0 };
        let frame = self.reg(self.abi.sp) - popped;
        let return_address = self.field(frame, size / self.word - 1)?;
        self.guest.machine.jump(return_address);
        self.set_reg(self.abi.sp, frame + size);
        Ok(frame)
    }
}
