//! Holds one step of a walk against the calls that were really made, and against the code.
//!
//! A description is blamed only on evidence. It is right if it leads to the call that made the frame.
//! Where it leads elsewhere it is still right if the frame's own code agrees with it: the return
//! address may have been replaced, the arguments may be popped, or the watch may have missed a frame.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use jitrig_model::code::frames;
use jitrig_model::error::Error;
use jitrig_model::finding::Kind;
use jitrig_model::image::layout::HOST_RETURN;
use jitrig_model::image::{Image, Symbol};
use jitrig_model::stack_map::{FrameRule, Location, suspended_in};
use jitrig_targets::{CodeAddress, Effect, Flow, Instruction, Sum};
use rustc_hash::FxHashMap;

use super::{Frame, Storage};
use crate::guest::{Guest, Halt};
use crate::machine::Call;
use crate::map_fault::Cause;
use crate::show;

/// Where a description says that a frame leads.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub caller_sp: u64,
    pub return_place: Storage,
    pub return_word: Option<u64>,
    /// Without the Thumb bit.
    pub caller_pc: u64,
    /// Whether the caller's sp is worked out from another register than sp.
    pub may_switch: bool,
    /// Whether it counts that the frame's code agrees. For a rule inferred from that code it does not.
    pub asks_code: bool,
}

impl Step {
    #[inline(always)]
    pub fn by(guest: &Guest, frame: &Frame, rule: &FrameRule) -> Step {
        let caller_sp = frame.caller_sp(guest, rule);
        let return_place = frame.saved_place(guest, rule.return_address, caller_sp);
        let return_word = guest.read(return_place);
        let caller_pc = return_word.unwrap_or(0) & !guest.machine.abi().mode_bit;
        let may_switch = rule.caller_sp.0 != guest.sp;
        Step { caller_sp, return_place, return_word, caller_pc, may_switch, asks_code: true }
    }

    #[inline]
    pub fn leads_to(&self, call: &Call) -> bool {
        call.sp == self.caller_sp && call.return_address == self.caller_pc
    }
}

/// What a function's code shows of its frame.
struct Inferred {
    rows: Vec<(Range<u64>, frames::Frame)>,
    /// The bytes of arguments that it pops as it returns.
    pops: Vec<u64>,
}

/// By function, worked out when a step is first in doubt.
#[derive(Default)]
pub(super) struct InferredFrames(RefCell<FxHashMap<u64, Rc<Inferred>>>);

impl Inferred {
    fn of(image: &Image, function: &Symbol) -> Inferred {
        let (abi, code) = (image.isa.abi(), image.code_of(function));
        let mut inferred =
            Inferred { rows: frames::frames(image.isa, code, function.entry()), pops: Vec::new() };
        let leaves = |last: &&Instruction| {
            last.returns() || matches!(last.flow, Flow::Jump(None) | Flow::ConditionalJump(None))
        };
        let popped = |last: &Instruction| {
            let (_, size) =
                Some(inferred.before(last.address)?.caller_sp).filter(|&(base, _)| base == abi.sp)?;
            let added = last.effects().iter().map(|effect| match *effect {
                Effect::Add { to, sum: Sum { offset, .. }, .. } if to == abi.sp => offset,
                _ => 0,
            });
            u64::try_from(added.sum::<i64>() - size).ok()
        };
        inferred.pops = image.instructions(function).iter().filter(leaves).filter_map(popped).collect();
        inferred
    }

    fn before(&self, address: u64) -> Option<&frames::Frame> {
        let (code, frame) = self.rows.get(self.rows.partition_point(|(code, _)| code.end <= address))?;
        code.contains(&address).then_some(frame)
    }
}

impl Guest<'_> {
    /// Judges `step` out of `frame`, whose call is among the first `outer` that are watched. Gives
    /// that call, if it is known.
    #[inline]
    pub(super) fn judge_step(&self, frame: &Frame, step: &Step, outer: usize) -> Result<Option<usize>, Halt> {
        match self.watched_calls()[..outer].last() {
            Some(call) if step.leads_to(call) => Ok(Some(outer - 1)),
            _ => self.judge_odd_step(frame, step, outer),
        }
    }

    #[inline]
    pub(super) fn watched_calls(&self) -> &[Call] {
        self.machine.call_watch().map_or(&[], |watch| watch.calls())
    }

    #[inline(never)]
    fn judge_odd_step(&self, frame: &Frame, step: &Step, outer: usize) -> Result<Option<usize>, Halt> {
        let calls = &self.watched_calls()[..outer];
        let maker = self.call_that_made(frame, outer);
        let reach = maker.map_or(u64::MAX, |index| calls[index].sp);
        let inner = || calls.iter().enumerate().rev().take_while(|(_, call)| call.sp <= reach);
        if let Some((index, _)) = inner().find(|(_, call)| step.leads_to(call)) {
            return Ok(Some(index));
        }
        // A tail call to a function with fewer arguments leaves the frame above its call.
        let same_return = inner().find(|(_, call)| {
            call.return_address == step.caller_pc && (call.sp >= frame.sp || step.caller_pc != frame.pc)
        });
        let (size_fits, return_fits) =
            (self.could_lead_to(frame, step), self.could_return_to(step.caller_pc));
        let is_plausible = size_fits && return_fits;
        let truth = same_return.map(|(index, _)| index).or(maker);
        let Some((index, call)) = truth.map(|index| (index, &calls[index])) else {
            return match is_plausible {
                true => Ok(None),
                false if !self.is_on_main_stack(frame.sp) && !self.is_on_main_stack(step.caller_sp) => {
                    Err(self.lost_on_second_stack(frame))
                }
                false => {
                    // Across stacks, a size that merely fits says nothing.
                    let is_shown =
                        self.is_on_main_stack(frame.sp) || calls.iter().any(|call| call.sp == step.caller_sp);
                    Err(self.blame_step(frame, step, size_fits && is_shown, None))
                }
            };
        };
        if is_plausible {
            if self.is_redirected(frame, step, call) || step.asks_code && self.code_agrees(frame, step) {
                return Ok(
                    (call.sp == step.caller_sp || call.return_address == step.caller_pc).then_some(index)
                );
            }
            if self.is_made_up(frame, step, call) {
                return Ok(None);
            }
        }
        match self.fell_into(frame, call) {
            Some(halt) => Err(halt),
            None => Err(self.blame_step(frame, step, call.sp == step.caller_sp, Some(call))),
        }
    }

    /// The call, among the first `outer`, that made `frame` as far as the watch can tell.
    pub(super) fn call_that_made(&self, frame: &Frame, outer: usize) -> Option<usize> {
        let calls = &self.watched_calls()[..outer];
        if calls.is_empty() {
            return None;
        }
        let symbols = &self.image.symbols;
        let start = |function: Option<&Symbol>| function.map(|function| function.address);
        let own = start(frame.function(self));
        let is_live = |call: &Call| {
            let (caller, callee) = (
                start(symbols.function_returning_to(call.return_address)),
                start(symbols.function_at(call.callee)),
            );
            let went_back = callee.is_some_and(|callee| Some(callee) == caller && callee != call.callee);
            !call.may_be_over
                && (call.sp > frame.sp && !(went_back && own == caller)
                    || call.sp == frame.sp && caller != own)
        };
        let index = calls.iter().rposition(is_live)?;
        // A switch of stacks leaves calls behind that have nothing to do with the frames there.
        let entered_it = start(symbols.function_at(calls[index].callee)) == own;
        (entered_it || self.is_on_main_stack(frame.sp)).then_some(index)
    }

    fn could_lead_to(&self, frame: &Frame, step: &Step) -> bool {
        let (base, caller_sp) = (self.stack_base(), step.caller_sp);
        let is_data =
            self.machine.memory().image_access(caller_sp.wrapping_sub(1)).is_some_and(|access| access.write);
        let fits = match (self.is_on_main_stack(frame.sp), self.is_on_main_stack(caller_sp)) {
            (true, true) => (frame.sp..=base).contains(&caller_sp),
            (false, true) => step.may_switch && caller_sp <= base,
            (_, false) => is_data && (step.may_switch || frame.sp <= caller_sp),
        };
        fits && (step.caller_pc != HOST_RETURN || caller_sp == base)
    }

    fn could_return_to(&self, pc: u64) -> bool {
        pc == HOST_RETURN
            || self.records.at(pc).is_some()
            || self.machine.memory().image_access(pc.wrapping_sub(1)).is_some_and(|access| access.execute)
    }

    /// Whether the slot that held the call's return address has been given another.
    fn is_redirected(&self, frame: &Frame, step: &Step, call: &Call) -> bool {
        let abi = self.machine.abi();
        let Some(slot) = step.return_place.address().filter(|_| call.sp == step.caller_sp) else {
            return false;
        };
        if abi.link.is_none() {
            return slot == call.sp - abi.word;
        }
        // The callee chose the slot, so it is known only by the old address being in no other.
        let is_old = |word: u64| CodeAddress::new(self.image.isa, word).address() == call.return_address;
        (frame.sp..call.sp).contains(&slot)
            && self.records.at(step.caller_pc).is_some()
            && self.slots_holding(frame.sp..call.sp, is_old).next().is_none()
    }

    fn inferred(&self, frame: &Frame) -> Option<Rc<Inferred>> {
        let function = frame.function(self).filter(|_| self.sp == self.machine.abi().sp)?;
        let mut known = self.records.inferred.0.borrow_mut();
        Some(
            known
                .entry(function.address)
                .or_insert_with(|| Rc::new(Inferred::of(&self.image, function)))
                .clone(),
        )
    }

    pub(super) fn pops_arguments(&self, frame: &Frame) -> bool {
        self.inferred(frame).is_some_and(|inferred| inferred.pops.iter().any(|&bytes| bytes > 0))
    }

    fn code_agrees(&self, frame: &Frame, step: &Step) -> bool {
        let (abi, Some(inferred)) = (self.machine.abi(), self.inferred(frame)) else {
            return false;
        };
        inferred.before(frame.instruction()).is_some_and(|row| {
            let caller_sp = frame.register(self, row.caller_sp.0).wrapping_add_signed(row.caller_sp.1);
            let return_place = match row.return_address {
                Some(offset) => Some(Storage::memory(caller_sp.wrapping_add_signed(offset.into()))),
                None => {
                    abi.link.filter(|_| step.caller_pc != frame.pc).map(|link| frame.places[link.index()])
                }
            };
            let popped = step.caller_sp.wrapping_sub(caller_sp);
            return_place == Some(step.return_place) && (popped == 0 || inferred.pops.contains(&popped))
        })
    }

    /// Code or the host may push a return address that no call left.
    fn is_made_up(&self, frame: &Frame, step: &Step, call: &Call) -> bool {
        (frame.sp + 1..call.sp).contains(&step.caller_sp)
            && self.records.at(step.caller_pc).is_some()
            && step.caller_pc != frame.pc
            && !show::follows_call(self, step.caller_pc)
    }

    /// The crash, if the function that was called has run on into this frame's, whose table is right.
    fn fell_into(&self, frame: &Frame, call: &Call) -> Option<Halt> {
        let symbols = &self.image.symbols;
        let (called, own) = (symbols.function_at(call.callee)?, frame.function(self)?);
        let has_own_rule = self.record_at(frame.pc).is_some_and(|record| record.frame.is_some());
        if has_own_rule || symbols.function_after(called.address) != Some(own.address) {
            return None;
        }
        let last = self.image.instructions(called).into_iter().rfind(|last| last.flow != Flow::Undefined)?;
        let message = format!("the code runs off the end of `{}`, into `{}`", called.name, own.name);
        last.flow.falls_through().then(|| show::finding_at(self, Kind::Crash, last.address, message).into())
    }

    fn blame_step(&self, frame: &Frame, step: &Step, size_is_right: bool, call: Option<&Call>) -> Halt {
        let size = |caller_sp: u64| caller_sp.wrapping_sub(frame.sp) as i64;
        let cause = match size_is_right {
            true => Cause::ReturnAddress {
                location: frame.locate(self, step.return_place),
                word: step.return_word,
            },
            false if self.is_on_main_stack(frame.sp) => {
                Cause::FrameSize { stated: size(step.caller_sp), truth: call.map(|call| size(call.sp)) }
            }
            false => Cause::CallerSp,
        };
        self.map_fault(frame.pc, cause)
    }

    fn lost_on_second_stack(&self, frame: &Frame) -> Halt {
        Halt::Error(Error::new(format_args!(
            "not checkable: the frame at {} is on a second stack, and its description leads to no caller; \
             for the outermost frame there, give `frame` as REG+N, the sp of the frame that switched to it",
            self.image.symbols.describe(frame.pc)
        )))
    }

    /// The words of `stack` whose value passes the test, highest first.
    pub(super) fn slots_holding(
        &self,
        stack: Range<u64>,
        test: impl Fn(u64) -> bool,
    ) -> impl Iterator<Item = u64> {
        let (memory, word) = (self.machine.memory(), self.machine.abi().word);
        let size = stack.end.saturating_sub(stack.start).min(crate::machine::STACK_BYTES);
        (1..=size / word)
            .map(move |n| stack.end - n * word)
            .filter(move |&slot| memory.word(slot).is_some_and(&test))
    }
}

impl Frame {
    pub(super) fn function<'g>(&self, guest: &'g Guest) -> Option<&'g Symbol> {
        guest.image.symbols.function_at(self.instruction())
    }

    /// An address in the instruction at which the frame is suspended.
    pub(super) fn instruction(&self) -> u64 {
        suspended_in(self.pc)
    }

    /// How findings name `place`.
    pub(super) fn locate(&self, guest: &Guest, place: Storage) -> Option<Location> {
        place.register().map(Location::Register).or_else(|| self.slot(guest, place))
    }
}
