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
            return Some(self.taken_back(first));
        }
        let Some(call) = program.image.popping_calls.get(&next.at.address()).filter(|_| seen == 0) else {
            return Some(seen);
        };
        self.has_doubtful_pops |= !call.is_sure;
        if !call.is_sure && !self.assumes_pops {
            return Some(0);
        }
        // The arguments are padded so that, with the return address, they keep sp aligned.
        let least = program.abi.pushed_by_call() as i64;
        let pushed = call.frame.and_then(|size| Slot::ENTRY.plus(-i64::try_from(size).ok()?)?.above(sp));
        if let Some(bytes @ 1..) = pushed {
            return Some(i64::from(bytes) - least);
        }
        let following = Vec::from_iter(self.straight_line(next));
        let moves_sp = |&index: &usize| self.instructions[index].0.writes().contains(program.sp());
        match self.taken_back(following.into_iter().find(moves_sp)) {
            // It may have pushed any amount.
            0 if call.frame.is_none() && least > 0 => None,
            bytes => Some(bytes.max(least)),
        }
    }

    /// How far an instruction lowers sp.
    fn taken_back(&self, instruction: Option<usize>) -> i64 {
        let mut state = State::at_entry(self.program);
        let effects = instruction.into_iter().flat_map(|index| self.instructions[index].0.effects());
        effects.for_each(|effect| state.apply(self.program, effect, 0));
        self.entry_sp().above(state.sp).map_or(0, |bytes| bytes.max(0).into())
    }
}
