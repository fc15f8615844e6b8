//! How many bytes of arguments a callee pops.

use super::state::{Slot, State};
use super::{ControlFlow, Point};
use crate::program::Target;

impl ControlFlow<'_, '_> {
    /// For a call that is made with this sp, and returns to `next`. `None` if that cannot be told.
    pub(super) fn pops(&mut self, target: Target, sp: Slot, next: Point) -> Option<i64> {
        let (program, seen) = (self.program, i64::from(self.program.pops(target)));
        if program.facts.callees_pop {
            let first = self.fetch(next.at, next.it);
            return Some(self.lowering(first).max(0));
        }
        let call = match program.image.popping_calls.get(&next.at.address()) {
            _ if seen > 0 => return Some(seen),
            Some(call) => call,
            // A call with no record may be of such a convention too.
            None if !program.image.popping_calls.is_empty() => return Some(self.realigned(next)),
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
        match self.lowering(first) {
            // It may have pushed any amount.
            ..=0 if call.frame.is_none() && least > 0 => None,
            bytes => Some(bytes.max(least)),
        }
    }

    /// What a callee must have popped, if the code after it lowers sp and would leave it out of alignment.
    fn realigned(&mut self, next: Point) -> i64 {
        let (moves, alignment) = (self.moves_of_sp(next), self.program.abi.stack_alignment as i64);
        let first = self.lowering(moves.iter().copied().take(1));
        if first <= 0 {
            return 0;
        }
        match self.lowering(moves).rem_euclid(alignment) {
            0 => 0,
            excess if first % alignment == 0 => excess,
            _ => first,
        }
    }

    /// The instructions that move sp, up to the next label or branch.
    fn moves_of_sp(&mut self, next: Point) -> Vec<usize> {
        let mut following = Vec::from_iter(self.straight_line(next));
        following.retain(|&index| self.instructions[index].0.writes().contains(self.program.sp()));
        following
    }

    /// How far these instructions lower sp.
    fn lowering(&self, instructions: impl IntoIterator<Item = usize>) -> i64 {
        let mut state = State::at_entry(self.program);
        let effects = instructions.into_iter().flat_map(|index| self.instructions[index].0.effects());
        effects.for_each(|effect| state.apply(self.program, effect, 0));
        self.entry_sp().above(state.sp).map_or(0, i64::from)
    }
}
