//! Second stacks: which memory holds the frames of a walk that does not stay on the main one.

use std::ops::Range;

use jitrig_model::image::layout::PAGE;
use jitrig_model::stack_map::FrameRule;

use super::Frame;
use super::callers::Step;
use crate::guest::Guest;

impl Guest<'_> {
    #[inline]
    pub fn is_on_main_stack(&self, sp: u64) -> bool {
        self.machine.memory().stack().contains(&sp)
    }

    /// The data from the name at or below `address` up to the next, which a stack there lies within.
    fn data_around(&self, address: u64) -> Range<u64> {
        let names = self.records.boundaries.get_or_init(|| {
            let symbols = self.image.symbols.iter().map(|symbol| symbol.address);
            let segments =
                self.image.segments.iter().flat_map(|segment| [segment.address, segment.range().end]);
            symbols.chain(segments).collect()
        });
        let above = names.range(address.saturating_add(1)..).next();
        names.range(..=address).next_back().map_or(address, |&start| start)..above.map_or(address, |&end| end)
    }

    /// Whether `address` is in a second stack that the code has switched away from, leaving frames.
    pub fn is_on_suspended_stack(&self, address: u64) -> bool {
        let stack = self.data_around(address);
        let watch = self.machine.call_watch().filter(|_| self.image.segment_at(address).is_some());
        watch.is_some_and(|watch| watch.has_left_frames_in(stack.start..=address))
    }

    /// For a frame that has switched stacks: where its words end on the one that sp is in, and where
    /// they start on its caller's. No description says, so each is at most a page from what is known.
    #[inline]
    pub(super) fn switch_in(&self, frame: &Frame, rule: &FrameRule, step: &Step) -> Option<(u64, u64)> {
        let stays =
            !step.may_switch || self.is_on_main_stack(frame.sp) && self.is_on_main_stack(step.caller_sp);
        if stays { None } else { self.bounds_of_switch(frame, rule, step) }
    }

    fn bounds_of_switch(&self, frame: &Frame, rule: &FrameRule, step: &Step) -> Option<(u64, u64)> {
        let top = match self.is_on_main_stack(frame.sp) {
            true => self.stack_base(),
            // An empty stack's sp is the address of whatever follows it.
            false => self.data_around(frame.sp.saturating_sub(1)).end,
        };
        if (frame.sp..=top).contains(&step.caller_sp) {
            return None;
        }
        let anchor = frame.register(self, rule.caller_sp.0).min(step.caller_sp);
        let bottom = match self.is_on_main_stack(step.caller_sp) {
            true => step.caller_sp.saturating_sub(PAGE).max(self.machine.memory().stack_floor()),
            false if self.data_around(step.caller_sp - 1).contains(&anchor) => anchor,
            false => step.caller_sp,
        };
        Some((top.min(frame.sp + PAGE), bottom))
    }
}
