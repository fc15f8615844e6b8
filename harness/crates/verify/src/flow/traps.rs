//! Implicit null checks: a load or store through null has no effect, and calls the runtime's trap.

use jitrig_model::image::layout::PAGE;
use jitrig_targets::{Condition, Effect, Flow, Sum};

use super::state::{State, Value};
use super::step::Path;
use super::{ControlFlow, Flags, Observer, Point, tables};

impl<'a> ControlFlow<'_, 'a> {
    /// Ends the block before an instruction that is known to fault, or that may and has a record for it.
    /// Without one, the compiler holds that the pointer is not null.
    pub(super) fn forks_at_null(
        &mut self,
        path: &Path,
        index: usize,
        observer: &mut impl Observer<'a>,
    ) -> bool {
        let (program, point) = (self.program, path.point);
        let faulting = Point { faults: Some(true), flags: Flags::ANY, ..point };
        let has_record = program.record(self.instructions[index].0.end()).is_some();
        match self.access_outside_frame(index, path.state.clone()) {
            Some((_, Value::Constant(_))) => _ = self.connect(path, faulting, &path.state, None),
            Some((Sum { base: Some(reg), .. }, _)) if has_record => {
                let is_null = Condition::Bits { reg, mask: u64::MAX, zero: true };
                let guard = reg.is_general().then_some((is_null, true));
                guard.into_iter().for_each(|_| observer.branch(point.at.address(), is_null));
                self.connect(path, Point { faults: Some(false), ..point }, &path.state, None);
                self.connect(path, faulting, &path.state, guard);
            }
            _ => return false,
        }
        true
    }

    /// Runs the block in which an instruction faults.
    pub(super) fn trap(&mut self, mut path: Path, observer: &mut impl Observer<'a>) -> Option<()> {
        let (at, trap) = (path.point.at, tables::callee(self.program, self.program.image.null_trap?));
        let index = self.fetch(at, path.point.it)?;
        // Like any call, it ends a Thumb `it` block.
        let next = Point::new(at.at(self.instructions[index].0.end()));
        let next = self.call(&mut path, trap, next, observer)?;
        self.connect(&path, next, &path.state, None);
        Some(())
    }

    /// The address of the instruction's first access that can be in the first page, and its value.
    fn access_outside_frame(&self, index: usize, mut state: State) -> Option<(Sum, Value)> {
        let (program, instruction) = (self.program, &self.instructions[index].0);
        instruction.effects().iter().filter(|_| instruction.flow == Flow::Next).find_map(|effect| {
            if let Effect::Load { address, .. } | Effect::Store { address, .. } = *effect
                && let value @ (Value::Unknown | Value::Constant(..PAGE)) = state.sum(program, address)
            {
                return Some((address, value));
            }
            state.apply(program, effect, index as u32);
            None
        })
    }
}
