//! Follows a helper with no branch, such as an unrolled copy, as if the call did all its work.

use jitrig_targets::{CodeAddress, Flow, ItState};

use super::ControlFlow;
use super::state::State;
use super::step::Observer;

/// The most instructions of such a helper.
const LONGEST: usize = 1024;
/// How many of them count as one visit of the caller's.
const PER_VISIT: usize = 8;

impl<'a> ControlFlow<'_, 'a> {
    /// `call` is the index of the instruction. `None` if the helper does not run straight to a return.
    pub(super) fn inline<O: Observer<'a>>(
        &mut self,
        call: usize,
        mut at: CodeAddress,
        state: &mut State,
        observer: &mut O,
    ) -> Option<()> {
        for count in 0..LONGEST {
            self.visits += usize::from(!O::IS_REPLAY && count % PER_VISIT == 0);
            let index =
                self.fetch(at, ItState::default()).filter(|_| O::IS_REPLAY || !self.is_too_large())?;
            let (instruction, sp) = (&self.instructions[index].0, state.sp);
            if instruction.returns() {
                return Some(());
            } else if instruction.flow != Flow::Next
                || instruction.condition.is_some()
                || instruction.is_unknown()
            {
                break;
            }
            for effect in instruction.effects() {
                observer.effect(&self.instructions[call].0, effect, state);
                state.apply(self.program, effect, call as u32);
            }
            state.end_instruction(sp);
            at = at.offset(instruction.len as i64);
        }
        None
    }
}
