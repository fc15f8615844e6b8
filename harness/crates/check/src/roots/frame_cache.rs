//! Lets a visit skip the frames that have not changed since an earlier one checked them.
//!
//! The TLB tells which stack pages may have been written, and a copy of the stack narrows that to
//! the word. Return addresses are left alone, since exceptions skip them and stubs read them.

use jitrig_model::image::layout::PAGE;
use jitrig_model::stack_map::{FrameRule, Location, Saved};
use jitrig_targets::{Reg, RegSet};
use jitrig_vm::Form;
use jitrig_vm::machine::Memory;

use super::listing::Listed;

/// A stack this shallow is cheaper to walk than to remember.
const SHALLOW_BYTES: u64 = 512;
/// How far above sp the written pages may reach before they are write-protected again.
const WRITTEN_SLACK: u64 = 4 * PAGE;
/// The most frames that a visit walks again for roots that the copy of the stack does not vouch for.
const MAX_WALKED_AGAIN: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct CheckedFrame {
    pub pc: u64,
    pub sp: u64,
    /// Registers that this frame lists; once remembered, also those of the frames outside it.
    pub roots: RegSet,
    pub narrow: RegSet,
    pub derived: RegSet,
    pub saves: RegSet,
    /// Whether it keeps a caller's register in another register, which the sets cannot follow.
    pub copies_registers: bool,
    /// Whether it lists a word by way of a register that does not mark the frame, so that the root can
    /// change while the stack does not; once remembered, also whether a frame outside it does.
    pub lists_through_pointer: bool,
}

impl CheckedFrame {
    pub fn new(pc: u64, sp: u64) -> Self {
        let none = RegSet::EMPTY;
        CheckedFrame {
            pc,
            sp,
            roots: none,
            narrow: none,
            derived: none,
            saves: none,
            copies_registers: false,
            lists_through_pointer: false,
        }
    }

    /// Adds what a later visit needs in order to skip the frame.
    pub fn note(&mut self, listed: &[Listed], rule: &FrameRule, saves: RegSet, sp: Reg) {
        self.saves = saves;
        self.copies_registers =
            rule.saved.iter().any(|(_, saved)| matches!(saved, Saved::At(Location::Register(_))));
        for entry in listed {
            match entry.location {
                Location::Register(reg) if entry.base.is_some() => self.derived = self.derived.with(reg),
                Location::Register(reg) if entry.form == Form::Word => self.roots = self.roots.with(reg),
                Location::Register(reg) => self.narrow = self.narrow.with(reg),
                Location::Memory { base, .. } => {
                    self.lists_through_pointer |= base != sp && base != rule.caller_sp.0;
                }
            }
        }
    }
}

#[derive(Default)]
pub(super) struct FrameCache {
    /// Outermost first.
    frames: Vec<CheckedFrame>,
    /// The stack as the last visit left it; its end stands for `base`.
    copy: Vec<u8>,
    base: u64,
}

impl FrameCache {
    /// Whether a stack from `sp` up to `base` is worth remembering.
    #[inline]
    pub fn keeps(sp: u64, base: u64) -> bool {
        base.saturating_sub(sp) > SHALLOW_BYTES
    }

    pub fn clear(&mut self) {
        self.frames.clear();
    }

    fn offset(&self, address: u64) -> usize {
        self.copy.len() - (self.base - address) as usize
    }

    /// An address from which the stack is as the last visit left it.
    #[inline]
    pub fn unchanged_from(&self, memory: &Memory, sp: u64) -> u64 {
        let Some(innermost) = self.frames.last() else {
            return u64::MAX;
        };
        let start = sp.max(innermost.sp);
        let end = memory.stack_written_below().min(self.base).max(start);
        let Some(now) = memory.bytes(start, end - start).filter(|_| start <= self.base) else {
            return u64::MAX;
        };
        let then = &self.copy[self.offset(start)..self.offset(end)];
        let (mut same_from, mut size) = (now.len(), 1024);
        // From the top down, in ever smaller pieces.
        while same_from > 0 && size >= 4 {
            let piece = same_from.saturating_sub(size)..same_from;
            if now[piece.clone()] == then[piece.clone()] {
                same_from = piece.start;
            } else {
                size /= 4;
            }
        }
        start + same_from as u64
    }

    /// The remembered frame at `sp`, if it is suspended at the same call. Inner ones are forgotten.
    #[inline]
    pub fn resume_at(&mut self, pc: u64, sp: u64) -> Option<CheckedFrame> {
        while self.frames.pop_if(|frame| frame.sp < sp).is_some() {}
        let frame = *self.frames.last()?;
        let is_doubted =
            frame.copies_registers || frame.lists_through_pointer && self.frames.len() <= MAX_WALKED_AGAIN;
        (frame.sp == sp && frame.pc == pc && !is_doubted).then_some(frame)
    }

    /// Adds the frames that a visit walked, innermost first, which end at `end`.
    #[inline]
    pub fn remember(&mut self, memory: &mut Memory, walked: &[CheckedFrame], end: u64, base: u64) {
        let Some(sp) = walked.first().map(|frame| frame.sp).filter(|&sp| Self::keeps(sp, base)) else {
            return self.clear();
        };
        for frame in walked.iter().rev() {
            let outer = self.frames.last().copied().unwrap_or(CheckedFrame::new(0, 0));
            self.frames.push(CheckedFrame {
                roots: outer.roots.minus(frame.saves).union(frame.roots),
                narrow: outer.narrow.minus(frame.saves).union(frame.narrow),
                derived: outer.derived.minus(frame.saves).union(frame.derived),
                lists_through_pointer: outer.lists_through_pointer || frame.lists_through_pointer,
                ..*frame
            });
        }
        self.base = base;
        let depth = (base - sp) as usize;
        if depth > self.copy.len() {
            let mut larger = vec![0; 2 * depth - self.copy.len()];
            larger.append(&mut self.copy);
            self.copy = larger;
        }
        let Some(now) = memory.bytes(sp, end - sp) else {
            return self.clear();
        };
        let start = self.offset(sp);
        self.copy[start..start + now.len()].copy_from_slice(now);
        if memory.stack_written_below() > sp + WRITTEN_SLACK {
            memory.forget_stack_writes();
        }
    }
}
