//! A machine that holds one sequence and its pool, and tells what the sequence did.

use std::ops::Range;

use jitrig_model::error::Error;
use jitrig_model::finding::{Finding, Kind};
use jitrig_model::image::layout::PAGE;
use jitrig_model::image::{Access, Image, Segment};
use jitrig_targets::dart::{self, Conventions, EmitError};
use jitrig_targets::patch::rules::Fetching;
use jitrig_targets::{Isa, Reg};
use jitrig_vm::machine::{AccessKind, Event, Fault, Limits, Machine};

use super::{Guest, Refusal};

/// Where the sequence starts. No branch from here reaches other code at the edge of its range.
pub(super) const START: u64 = 0x3000_0000;
pub(super) const CODE_PAGES: Range<u64> = START - PAGE..START + 2 * PAGE;
/// A page for objects, followed by the pool.
pub(super) const OBJECTS: u64 = 0x4800_0000;
const POOL: u64 = OBJECTS + PAGE;
/// More instructions than a sequence that fits a page can run without a loop.
const MAX_STEPS: usize = 2 * PAGE as usize;

/// What ends a trial early.
pub(super) enum Halt {
    Found(Box<Finding>),
    Error(Error),
}

pub(super) type Tried<T = ()> = Result<T, Halt>;

pub(super) fn found<T>(kind: Kind, message: impl Into<String>) -> Tried<T> {
    Err(Halt::Found(Box::new(Finding::new(kind, message))))
}

/// A `wrong-result` unless the two are equal.
pub(super) fn agree<T: PartialEq + std::fmt::Display>(what: &str, actual: T, wanted: T) -> Tried {
    if actual == wanted {
        return Ok(());
    }
    found(Kind::WrongResult, format!("{what} is {actual}, not {wanted}"))
}

pub(super) fn agree_hex(what: &str, actual: u64, wanted: u64) -> Tried {
    agree(what, format!("{actual:#x}"), format!("{wanted:#x}"))
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Halt::Error(error)
    }
}

impl From<EmitError> for Halt {
    fn from(error: EmitError) -> Self {
        Halt::Error(Error::new(error))
    }
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal {
            Refusal::Mismatch(_) => Kind::PatternMismatch,
            Refusal::OutOfReach(_) => Kind::BranchRange,
            Refusal::Unmapped(_) => Kind::Crash,
            Refusal::Unsupported(_) => return Halt::Error(Error::new(refusal)),
        };
        let message = format!("the patcher stops: {refusal}");
        Halt::Found(Box::new(Finding::new(kind, message)))
    }
}

pub(super) struct Bench {
    pub guest: Guest,
    pub roles: &'static Conventions,
    /// Just past the sequence.
    pub end: u64,
    /// A run goes on while the pc is in the sequence or here.
    pub spare: Range<u64>,
    /// The pool slots that the last run loaded, in order.
    pub slots_loaded: Vec<u32>,
}

impl Bench {
    /// `code` at [`START`], with a zeroed pool of at least `slots` slots.
    pub fn new(isa: Isa, code: &[u8], slots: u32, limits: Limits) -> Tried<Bench> {
        let roles = dart::conventions(isa);
        let end = START + code.len() as u64;
        // A jump is no load, counter or call, so every decoder must refuse the function's end.
        let trailer = dart::emitter(isa).entry_jump(0, 0)?.assemble(isa, end)?;
        let mut pages = vec![0; (START - CODE_PAGES.start) as usize];
        pages.extend([code, &trailer].concat());
        let mut image = Image::new(isa);
        image.segments.push(Segment {
            size: CODE_PAGES.end - CODE_PAGES.start,
            ..Segment::new(CODE_PAGES.start, pages, Access::CODE)
        });
        image.segments.push(Segment {
            size: PAGE + roles.pool.tag + roles.pool.offset(slots),
            ..Segment::new(OBJECTS, Vec::new(), Access::DATA)
        });
        let mut machine = Machine::new(&image)?;
        machine.limits = limits;
        machine.log_accesses();
        let pool_pointer = POOL + roles.pool.tag;
        for register in roles.entry_pool.into_iter().chain([roles.pool.register]) {
            machine.set_reg(register, pool_pointer);
        }
        Ok(Bench {
            guest: Guest {
                machine,
                code: START..end + trailer.len() as u64,
                pool_pointer,
                written: Vec::new(),
            },
            roles,
            end,
            spare: 0..0,
            slots_loaded: Vec::new(),
        })
    }

    pub fn machine(&mut self) -> &mut Machine {
        &mut self.guest.machine
    }

    pub fn reg(&self, register: Reg) -> u64 {
        self.guest.machine.reg(register)
    }

    pub fn word(&self, address: u64) -> u64 {
        let word = self.guest.machine.memory().word(address);
        word.expect("trials read what they mapped")
    }

    pub fn set_word(&mut self, address: u64, value: u64) {
        let stored = self.machine().memory_mut().set_word(address, value);
        stored.expect("trials write what they mapped");
    }

    pub fn set_slot(&mut self, index: u32, value: u64) {
        self.set_word(self.guest.pool_pointer + self.roles.pool.offset(index), value);
    }

    /// Runs from `pc` until control leaves the sequence, and gives where it went.
    pub fn run(&mut self, pc: u64) -> Tried<u64> {
        let (machine, layout) = (&mut self.guest.machine, self.roles.pool);
        machine.jump(pc);
        for _ in 0..MAX_STEPS {
            let from = machine.pc().address();
            let event = machine.step();
            let pc = machine.pc().address();
            let has_left = !(START..self.end).contains(&pc) && !self.spare.contains(&pc);
            let offset = from.wrapping_sub(START);
            match event {
                Event::Paused if !has_left => continue,
                Event::Paused | Event::Import(_) | Event::Returned => {}
                Event::Fault(Fault::Access { kind: AccessKind::Fetch, .. }) => {}
                Event::DeadlinePassed => return Err(Error::new("the time limit ran out").into()),
                Event::Unreliable => {
                    let cause = format!("the instruction at +{offset:#x} cannot be emulated");
                    return Err(Error::new(cause).into());
                }
                _ => return found(Kind::Crash, format!("the sequence faults at +{offset:#x}")),
            }
            let pool = self.guest.pool_pointer;
            self.slots_loaded = (machine.take_accesses().iter())
                .filter(|access| access.kind == AccessKind::Read)
                .filter(|access| !machine.memory().stack().contains(&access.address))
                .filter_map(|access| layout.index(access.address.wrapping_sub(pool) as i64))
                .collect();
            return Ok(pc);
        }
        found(Kind::Timeout, "control never leaves the sequence")
    }

    /// Runs the whole sequence, which must fall off its end.
    pub fn run_through(&mut self) -> Tried {
        let left = self.run(START)?;
        agree_hex("the address where the sequence ends up", left, self.end)
    }

    /// Applies a patch that may write the code in `extents` and no other.
    pub fn patch(
        &mut self,
        extents: &[Range<u64>],
        patch: impl FnOnce(&mut Guest) -> Result<(), Refusal>,
    ) -> Tried {
        self.guest.written.clear();
        patch(&mut self.guest)?;
        let needs_flush = !matches!(self.roles.isa.patch_rules().fetching, Fetching::Coherent);
        let code = (self.guest.written.iter()).filter(|(at, _)| CODE_PAGES.contains(at));
        for &(at, flushed) in code {
            let offset = at.wrapping_sub(START) as i64;
            let written = format!("the patcher writes code at byte {offset} of the function");
            if !extents.iter().any(|extent| extent.contains(&at)) {
                return found(Kind::PatchOverrun, written + ", outside the site");
            }
            if needs_flush && !flushed {
                return found(Kind::MissingFlush, written + " and does not flush it");
            }
        }
        Ok(())
    }

    /// Checks that a decoder refuses the function's end, where there is only a jump.
    pub fn expect_refusal<T>(&self, decode: impl FnOnce(&Guest, u64) -> Result<T, Refusal>) -> Tried {
        match decode(&self.guest, self.guest.code.end) {
            Ok(_) => found(
                Kind::PatternMismatch,
                "the patcher accepts an indirect jump as the end of this sequence",
            ),
            Err(Refusal::Mismatch(_)) => Ok(()),
            Err(other) => Err(other.into()),
        }
    }
}
