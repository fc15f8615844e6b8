//! Follows a helper with no branch, such as an unrolled copy or outlined code, as if the call did all its work.

use jitrig_targets::{CodeAddress, Flow, ItState};

use super::step::{Observer, Path};
use super::{ControlFlow, Flags, Point, tables};
use crate::program::Target;

/// The most instructions of such a helper.
const LONGEST: usize = 1024;
/// How many of them count as one visit of the caller's.
const PER_VISIT: usize = 8;

impl<'a> ControlFlow<'_, 'a> {
    /// `call` is the index of the instruction, and `next` where it returns to. Gives that unless the block ends.
    pub(super) fn inline<O: Observer<'a>>(
        &mut self,
        path: &mut Path,
        call: usize,
        mut at: CodeAddress,
        next: Point,
        observer: &mut O,
    ) -> Option<Point> {
        let (program, next) = (self.program, Point { flags: Flags::ANY, ..next });
        let flags = std::mem::replace(&mut path.point.flags, Flags::ANY);
        for count in 0..LONGEST {
            self.visits += usize::from(!O::IS_REPLAY && count % PER_VISIT == 0);
            let index = self.fetch(at, ItState::default()).filter(|_| O::IS_REPLAY || !self.is_too_large());
            let Some((instruction, _)) = index.map(|index| &self.instructions[index]) else { break };
            let (flow, sp) = (instruction.flow, path.state.sp);
            if instruction.condition.is_some() || instruction.is_unknown() {
                break;
            } else if instruction.returns() {
                path.point.flags = flags;
                return self.fall_through(path, next, observer);
            }
            for effect in instruction.effects() {
                observer.effect(&self.instructions[call].0, effect, &path.state);
                path.state.apply(program, effect, call as u32);
            }
            path.state.end_instruction(sp);
            at = at.offset(instruction.len as i64);
            let callee = || flow.target().map_or(Target::Indirect, |to| tables::callee(program, to));
            match flow {
                Flow::Next => {}
                Flow::Call(_) => _ = self.call(path, callee(), next, observer)?,
                Flow::Jump(_) => {
                    path.point.flags = flags;
                    return self.call(path, callee(), next, observer);
                }
                _ => break,
            }
        }
        self.obstruct::<O>(path.point, "the helper that it calls cannot be followed")
    }
}
