//! Steps out of a frame that has no usable description, by the call that made it.
//!
//! The watch knows the caller's sp and what its registers held. Where the frame has put those is
//! found by looking for the values. That is no guess while a value stands in one place only.

use jitrig_model::stack_map::{FrameRule, Location, Saved};
use jitrig_targets::{CodeAddress, Reg, RegSet};

use super::Frame;
use crate::guest::Guest;

/// Where a frame keeps one of its caller's registers.
pub(super) enum Kept {
    InRegister,
    At(u64),
    /// Nowhere, or it is a reference with several copies, of which a move must update the right one.
    Unknown,
}

impl Guest<'_> {
    /// A rule that leads to the nth watched call, and the registers that it cannot account for.
    pub(super) fn recover_rule(&self, frame: &Frame, index: usize) -> Option<(FrameRule, RegSet)> {
        let (abi, watch) = (self.image.isa.abi(), self.machine.call_watch()?);
        let call = &watch.calls()[index];
        let from_caller_sp =
            |slot: u64| Some(Saved::FromCallerSp(i32::try_from(slot.wrapping_sub(call.sp) as i64).ok()?));
        let is_return = |word: u64| CodeAddress::new(self.image.isa, word).address() == call.return_address;
        let holds_return = |reg: &Reg| is_return(frame.register(self, *reg));
        let return_address = match abi.link {
            None => from_caller_sp(call.sp - abi.word)?,
            Some(_) => match self.slots_holding(frame.sp..call.sp, is_return).next() {
                Some(slot) => from_caller_sp(slot)?,
                None => Saved::At(Location::Register(abi.registers().iter().find(holds_return)?)),
            },
        };
        let (mut saved, mut unknown) = (Vec::new(), RegSet::EMPTY);
        for (register, value) in watch.registers(index, RegSet::GENERAL) {
            match self.find_kept(frame, call.sp, register, value) {
                Kept::InRegister => {}
                Kept::At(slot) => saved.push((register, from_caller_sp(slot)?)),
                Kept::Unknown => unknown = unknown.with(register),
            }
        }
        let caller_sp = (self.image.convention.sp, call.sp.wrapping_sub(frame.sp) as i64);
        Some((FrameRule { caller_sp, return_address, saved }, unknown))
    }

    pub(super) fn find_kept(&self, frame: &Frame, caller_sp: u64, register: Reg, value: u64) -> Kept {
        let (is_unchanged, moves) = (frame.register(self, register) == value, self.heap.may_move(value));
        if is_unchanged && !moves {
            return Kept::InRegister;
        }
        let mut slots = self.slots_holding(frame.sp..caller_sp, |word| word == value);
        match slots.next() {
            None if is_unchanged => Kept::InRegister,
            Some(slot) if !moves || !is_unchanged && slots.next().is_none() => Kept::At(slot),
            _ => Kept::Unknown,
        }
    }
}
