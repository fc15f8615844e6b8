//! Implicit null checks: a load or store through null has no effect, and calls the runtime's trap.

use jitrig_model::image::layout::PAGE;
use jitrig_targets::{Condition, Effect, Flow, RegSet, Sum};

use super::state::Value;
use super::step::Path;
use super::{ControlFlow, Flags, Observer, Point, tables};

/// An access that can be in the first page.
struct Access {
    address: Sum,
    /// Only a null that the block itself has made counts, since a branch may keep any other from it.
    is_null: bool,
}

impl<'a> ControlFlow<'_, 'a> {
    /// Ends the block before an instruction that is known to fault, or that may and has a record for it.
    /// Without one, the compiler holds that the pointer is not null.
    pub(super) fn forks_at_null(
        &mut self,
        path: &mut Path,
        index: usize,
        observer: &mut impl Observer<'a>,
    ) -> bool {
        let (point, accesses) = (path.point, self.accesses(path, index));
        let faulting = Point { faults: Some(true), flags: Flags::ANY, ..point };
        if accesses.iter().any(|access| access.is_null) {
            self.connect(path, faulting, &path.state, None);
            return true;
        }
        let has_record = self.program.record(self.instructions[index].0.end()).is_some();
        let Some(first) = accesses.first().filter(|_| has_record) else { return false };
        let is_only = |base| accesses.iter().all(|access| access.address.base == Some(base));
        let base = first.address.base.filter(|&base| base.is_general() && is_only(base));
        let is_null = base.map(|reg| Condition::Bits { reg, mask: u64::MAX, zero: true });
        is_null.into_iter().for_each(|condition| observer.branch(point.at.address(), condition));
        self.connect(path, Point { faults: Some(false), ..point }, &path.state, None);
        self.connect(path, faulting, &path.state, is_null.map(|condition| (condition, true)));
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

    /// The registers that an instruction would have written, if it faults here.
    pub(super) fn skipped_results(&mut self, point: Point) -> Option<RegSet> {
        point.faults.filter(|&faults| faults)?;
        let index = self.fetch(point.at, point.it)?;
        Some(self.instructions[index].0.writes().and(RegSet::GENERAL | RegSet::LANES))
    }

    fn accesses(&self, path: &mut Path, index: usize) -> Vec<Access> {
        let (program, instruction) = (self.program, &self.instructions[index].0);
        let (mut state, mut accesses) = (path.state.clone(), Vec::new());
        for effect in instruction.effects().iter().filter(|_| instruction.flow == Flow::Next) {
            let is_own = |registers: RegSet| registers.minus(path.made_here).is_empty();
            if let Effect::Load { address, .. } | Effect::Store { address, .. } = *effect
                && let value @ (Value::Unknown | Value::Constant(..PAGE)) = state.sum(program, address)
            {
                accesses
                    .push(Access { address, is_null: value != Value::Unknown && is_own(address.reads()) });
            }
            path.made_here = match is_own(effect.reads()) {
                true => path.made_here | effect.writes(),
                false => path.made_here.minus(effect.writes()),
            };
            state.apply(program, effect, index as u32);
        }
        accesses
    }
}
