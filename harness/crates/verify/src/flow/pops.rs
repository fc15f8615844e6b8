//! How many bytes of arguments a callee pops.

use jitrig_targets::Effect;

use super::state::{Slot, State};
use super::{ControlFlow, Point};
use crate::program::Target;

impl ControlFlow<'_, '_> {
    /// For a call that is made with this sp, and returns to `next`. `None` if that cannot be told.
    pub(super) fn pops(&mut self, target: Target, sp: Slot, next: Point) -> Option<i64> {
        let (program, seen) = (self.program, i64::from(self.program.pops(target)));
        if program.facts.callees_pop {
            let first = self.fetch(next.at, next.it);
            return Some(self.taken_back(first));
        }
        let call = match program.image.popping_calls.get(&next.at.address()) {
            _ if seen > 0 => return Some(seen),
            Some(call) => call,
            None if program.image.convention.varies_by_callee => return Some(self.realigned(next)),
            None => return Some(0),
        };
        self.has_doubtful_pops |= !call.is_sure;
        if !call.is_sure && !self.assumes_pops {
            return Some(self.realigned(next));
        }
        // The arguments are padded so that, with the return address, they keep sp aligned.
        let least = program.abi.pushed_by_call() as i64;
        let pushed = call.frame.and_then(|size| Slot::ENTRY.plus(-i64::try_from(size).ok()?)?.above(sp));
        if let Some(bytes @ 1..) = pushed {
            return Some(i64::from(bytes) - least);
        }
        let first = self.moves_of_sp(next).first().copied();
        match self.taken_back(first) {
            // It may have pushed any amount.
            0 if call.frame.is_none() && least > 0 => None,
            bytes => Some(bytes.max(least)),
        }
    }

    /// What the code takes back after a call, if that alone would leave sp out of alignment.
    fn realigned(&mut self, next: Point) -> i64 {
        let moves = self.moves_of_sp(next);
        let [first, second] = [0, 1].map(|n| self.taken_back(moves.get(n).copied()));
        let pushes = |&index: &usize| {
            self.instructions[index].0.effects().iter().any(|effect| matches!(effect, Effect::Store { .. }))
        };
        let is_padding = second > 0 || moves.first().is_some_and(pushes);
        if is_padding || first % self.program.abi.stack_alignment as i64 == 0 { 0 } else { first }
    }

    /// The instructions that move sp, up to the next label or branch.
    fn moves_of_sp(&mut self, next: Point) -> Vec<usize> {
        let mut following = Vec::from_iter(self.straight_line(next));
        following.retain(|&index| self.instructions[index].0.writes().contains(self.program.sp()));
        following
    }

    /// How far an instruction lowers sp.
    fn taken_back(&self, instruction: Option<usize>) -> i64 {
        let mut state = State::at_entry(self.program);
        let effects = instruction.into_iter().flat_map(|index| self.instructions[index].0.effects());
        effects.for_each(|effect| state.apply(self.program, effect, 0));
        self.entry_sp().above(state.sp).map_or(0, |bytes| bytes.max(0).into())
    }
}
