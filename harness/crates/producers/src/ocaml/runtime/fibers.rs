//! OCaml 5's effect handlers, on one stack.
//!
//! A fiber runs above a frame of the host's. To suspend it, its frames are copied away, and what their
//! maps list is kept in a block of the heap. So an unlisted reference is as stale as in a real fiber.

use jitrig_model::error::{Error, Result};
use jitrig_model::image::Image;
use jitrig_model::stack_map::Location;
use jitrig_targets::{CodeAddress, RegSet};
use jitrig_vm::Halt;

use super::call::{Call, Primitive};
use super::values::{UNIT, int};

pub(super) const MAX_FIBERS: usize = 1 << 16;
/// A trap, a spare word and the return address.
pub(super) const FRAME_BYTES: u64 = 32;

/// The fields of a fiber's block.
const ON_VALUE: u64 = 0;
const ON_EXCEPTION: u64 = 1;
const ON_EFFECT: u64 = 2;
const ROOTS: u64 = 3;

#[derive(Clone, Copy)]
pub(super) enum Switch {
    Run,
    Perform,
    Reperform,
    Resume,
    Returned,
    Raised,
}

impl Switch {
    /// `name` is without `caml_`.
    pub fn named(name: &str) -> Option<Switch> {
        Some(match name {
            "runstack" => Switch::Run,
            "perform" => Switch::Perform,
            "reperform" => Switch::Reperform,
            "resume" => Switch::Resume,
            "fiber_returned" => Switch::Returned,
            "fiber_raised" => Switch::Raised,
            _ => return None,
        })
    }

    pub fn arguments(self) -> usize {
        match self {
            Switch::Run | Switch::Resume => 3,
            Switch::Perform | Switch::Reperform => 2,
            Switch::Returned | Switch::Raised => 1,
        }
    }
}

/// The imports at which a fiber ends.
#[derive(Clone, Copy, Default)]
pub(super) struct Ends {
    pub returned: u64,
    raised: u64,
}

impl Ends {
    pub fn import(image: &mut Image) -> Result<Self> {
        Ok(Ends {
            returned: image.import("caml_fiber_returned")?,
            raised: image.import("caml_fiber_raised")?,
        })
    }
}

/// Code knows a fiber by its number, from 1. A continuation holds that of its innermost.
#[derive(Clone, Default)]
pub(super) struct Fibers {
    /// By number, less 1: the fibers of the continuation that it stands for, innermost first.
    continuations: Vec<Vec<Suspended>>,
    free: Vec<u64>,
    /// Outermost first, each with the address of the host's frame.
    running: Vec<(u64, u64)>,
}

/// Places are distances below the host's frame.
#[derive(Clone)]
struct Suspended {
    number: u64,
    frames: Vec<u8>,
    /// Each frame's pc and sp, innermost first. The last is the host's own.
    calls: Vec<(u64, u64)>,
    roots: Vec<u64>,
    /// Innermost first. The last is the host's own.
    traps: Vec<u64>,
}

impl Fibers {
    pub fn count(&self) -> u64 {
        self.continuations.len() as u64
    }
}

fn cannot(what: &str) -> Halt {
    Error::new(format_args!("not checkable: {what}")).into()
}

pub(super) fn named(name: &str) -> Option<Primitive> {
    Some(match name {
        "alloc_stack" => (3, |call, handlers| {
            let block = call.new_block(0, &[handlers, &[UNIT]].concat())?;
            let fibers = &mut call.runtime.state.fibers;
            if fibers.free.is_empty() && fibers.continuations.len() < MAX_FIBERS {
                fibers.continuations.push(Vec::new());
                fibers.free.push(fibers.count());
            }
            let number = fibers.free.pop().ok_or_else(|| cannot("there are more than 65,536 fibers"))?;
            call.set_field(call.root_of(number)?, 0, block)?;
            Ok(int(number as i64))
        }),
        "continuation_use_noexc" => (1, |call, args| Ok(call.take_fibers(args[0])?)),
        "continuation_use_and_update_handler_noexc" => (4, |call, args| {
            let taken = call.take_fibers(args[0])?;
            let outermost =
                call.continuation(taken).ok().and_then(|fibers| fibers.last()).map(|fiber| fiber.number);
            if let Some(number) = outermost {
                call.store_all(call.block_of(number)?, &args[1..])?;
            }
            Ok(taken)
        }),
        _ => return None,
    })
}

impl Call<'_, '_> {
    pub fn switch(&mut self, switch: Switch) -> Result<(), Halt> {
        let mut args = self.arguments(self.ocaml.numbered, switch.arguments())?;
        match switch {
            Switch::Run => {
                self.enter_fiber(args[0] >> 1)?;
                self.apply(args[1], &args[2..])
            }
            Switch::Resume => {
                let fibers = std::mem::take(self.continuation(args[0])?);
                fibers.iter().rev().try_for_each(|fiber| self.restore(fiber))?;
                self.apply(args[1], &args[2..])
            }
            Switch::Perform | Switch::Reperform => {
                self.safepoint(&mut args)?;
                let fiber = self.suspend()?;
                let handler = self.field(self.block_of(fiber.number)?, ON_EFFECT)?;
                if matches!(switch, Switch::Perform) {
                    self.set_field(args[1], 0, int(fiber.number as i64))?;
                }
                self.continuation(self.field(args[1], 0)?)?.push(fiber);
                self.guest.spoil_registers(RegSet::EMPTY);
                self.apply(handler, &[args[0], args[1], UNIT])
            }
            Switch::Returned | Switch::Raised => {
                let number = self.leave_fiber()?;
                let field = if matches!(switch, Switch::Raised) { ON_EXCEPTION } else { ON_VALUE };
                let handler = self.field(self.block_of(number)?, field)?;
                self.set_field(self.root_of(number)?, 0, UNIT)?;
                self.runtime.state.fibers.free.push(number);
                self.apply(handler, &args)
            }
        }
    }

    fn root_of(&self, number: u64) -> Result<u64, Halt> {
        let table = self
            .program
            .domain
            .as_ref()
            .filter(|_| (1..=self.runtime.state.fibers.count()).contains(&number));
        Ok(table.ok_or_else(|| cannot("a fiber is used that was never made"))?.fibers + 8 * (number - 1))
    }

    fn block_of(&self, number: u64) -> Result<u64, Halt> {
        self.field(self.root_of(number)?, 0)
    }

    fn take_fibers(&mut self, continuation: u64) -> Result<u64, Halt> {
        let fibers = self.field(continuation, 0)?;
        self.set_field(continuation, 0, int(0)).and(Ok(fibers))
    }

    fn continuation(&mut self, innermost: u64) -> Result<&mut Vec<Suspended>, Halt> {
        let known =
            self.runtime.state.fibers.continuations.get_mut(((innermost >> 1) as usize).wrapping_sub(1));
        known.ok_or_else(|| cannot("a continuation is resumed twice"))
    }

    fn assume_call(&mut self, return_address: u64, sp: u64) {
        self.guest.machine.assume_call(return_address, sp);
    }

    /// Gives the address of the host's frame.
    fn enter_fiber(&mut self, number: u64) -> Result<u64, Halt> {
        let (sp, ends) = (self.reg(self.abi.sp), self.program.fiber_ends);
        self.guest.machine.abandon_calls(sp);
        self.assume_call(self.guest.machine.pc().address(), sp);
        self.push_frame(FRAME_BYTES, ends.returned, &[self.trap()?, ends.raised, 0])?;
        let frame = self.reg(self.abi.sp);
        self.assume_call(ends.returned, frame);
        self.set_trap(frame)?;
        self.runtime.state.fibers.running.push((number, frame));
        Ok(frame)
    }

    /// Takes away the innermost fiber's frames and the host's, and gives its number.
    fn leave_fiber(&mut self) -> Result<u64, Halt> {
        let (number, frame) =
            self.runtime.state.fibers.running.pop().ok_or_else(|| cannot("no fiber is running"))?;
        let return_address = self.field(frame, FRAME_BYTES / self.word - 1)?;
        self.set_trap(self.field(frame, 0)?)?;
        self.set_reg(self.abi.sp, frame + FRAME_BYTES);
        self.guest.machine.set_pc(CodeAddress::plain(return_address));
        self.guest.machine.abandon_calls(frame);
        self.guest.frames_rewritten();
        Ok(number)
    }

    fn suspend(&mut self) -> Result<Suspended, Halt> {
        let &(number, frame) =
            self.runtime.state.fibers.running.last().ok_or_else(|| cannot("an effect has no handler"))?;
        let (mut pc, mut sp) = (self.guest.machine.pc().address(), self.reg(self.abi.sp));
        let frames = self.bytes(sp, frame.wrapping_sub(sp))?.to_vec();
        let (mut calls, mut roots) = (Vec::new(), Vec::new());
        while sp < frame {
            let map = self.guest.record_at(pc);
            let size = map.and_then(|map| map.frame.as_ref()).map_or(0, |rule| rule.caller_sp.1 as u64);
            let Some(map) = map.filter(|_| (1..=frame - sp).contains(&size)) else {
                return Err(cannot("the frames of a fiber cannot be walked"));
            };
            calls.push((pc, frame - sp));
            roots.extend(map.roots.iter().filter_map(|root| match *root {
                Location::Memory { offset, .. } => Some((frame - sp).wrapping_add_signed(-i64::from(offset))),
                Location::Register(_) => None,
            }));
            sp += size;
            pc = self.field(sp - self.word, 0)?;
        }
        calls.push((pc, 0));
        let (mut traps, mut trap) = (Vec::new(), self.trap()?);
        while trap < frame && traps.len() < frames.len() {
            traps.push(frame - trap);
            trap = self.field(trap, 0)?;
        }
        traps.push(0);
        let values = roots
            .iter()
            .map(|&root| self.field(frame.wrapping_sub(root), 0))
            .collect::<Result<Vec<_>, _>>()?;
        let values = self.new_block(0, &[&values[..], &[UNIT]].concat())?;
        self.set_field(self.block_of(number)?, ROOTS, values)?;
        self.leave_fiber()?;
        Ok(Suspended { number, frames, calls, roots, traps })
    }

    fn restore(&mut self, fiber: &Suspended) -> Result<(), Halt> {
        let frame = self.enter_fiber(fiber.number)?;
        let (sp, block) = (frame.wrapping_sub(fiber.frames.len() as u64), self.block_of(fiber.number)?);
        self.set_reg(self.abi.sp, sp);
        self.guest.machine.memory_mut().grow_stack(sp);
        self.write(sp, &fiber.frames)?;
        for (&root, value) in fiber.roots.iter().zip(self.fields(self.field(block, ROOTS)?, 0)?) {
            self.set_field(frame.wrapping_sub(root), 0, value)?;
        }
        self.set_field(block, ROOTS, UNIT)?;
        for &[inner, outer] in fiber.traps.array_windows() {
            self.set_field(frame.wrapping_sub(inner), 0, frame - outer)?;
        }
        self.set_trap(frame.wrapping_sub(fiber.traps[0]))?;
        fiber.calls.iter().rev().for_each(|&(pc, below)| self.assume_call(pc, frame - below));
        self.guest.machine.set_pc(CodeAddress::plain(fiber.calls[0].0));
        self.guest.frames_rewritten();
        Ok(())
    }
}
