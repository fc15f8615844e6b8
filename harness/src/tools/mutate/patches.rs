//! The faults that can be seeded in a patch.

use jitrig_check::patch::{Patch, Step, Write};
use jitrig_model::image::Image;
use jitrig_vm::show;

use super::{Fault, Mutant, Verdict};
use crate::tools::replay::step_text;

pub(super) struct Edit {
    pub fault: Fault,
    /// The index of the step; of two that change places, the first.
    step: usize,
}

pub(super) fn edits(steps: &[Step]) -> Vec<Edit> {
    let mut edits = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let own = match step {
            Step::Flush(_) => Some(Fault::DropFlush),
            Step::Barrier => Some(Fault::DropBarrier),
            Step::RemoteBarrier | Step::Sync | Step::Handshake => None,
            Step::Write(write) => (write.bytes.len() > 1).then_some(Fault::SplitStore),
        };
        let is_write = |step: &Step| matches!(step, Step::Write(_));
        let reorders =
            (steps.get(index + 1)).is_some_and(|next| next != step && (is_write(step) || is_write(next)));
        let faults = own.into_iter().chain(reorders.then_some(Fault::ReorderSteps));
        edits.extend(faults.map(|fault| Edit { fault, step: index }));
    }
    edits
}

impl Edit {
    pub fn applied(&self, patch: &Patch) -> Patch {
        let mut steps = patch.steps.clone();
        match (self.fault, &mut steps[self.step]) {
            (Fault::SplitStore, Step::Write(first)) => {
                let bytes = first.bytes.split_off(first.bytes.len() / 2);
                let second = Write { address: first.range().end, bytes, release: false, ..first.clone() };
                steps.insert(self.step + 1, Step::Write(second));
            }
            (Fault::ReorderSteps, _) => steps.swap(self.step, self.step + 1),
            _ => drop(steps.remove(self.step)),
        }
        Patch { steps, ..patch.clone() }
    }

    pub fn reported(&self, image: &Image, steps: &[Step], verdict: Verdict) -> Mutant {
        let name = |index: usize| format!("step {} ({})", index + 1, step_text(image, &steps[index]));
        let change = match self.fault {
            Fault::SplitStore => format!("split {} in two", name(self.step)),
            Fault::ReorderSteps => format!("do {} before {}", name(self.step + 1), name(self.step)),
            _ => format!("drop {}", name(self.step)),
        };
        let place = match &steps[self.step] {
            Step::Write(write) => show::code_place(image, write.address),
            Step::Flush(range) => show::code_place(image, range.start),
            _ => None,
        };
        Mutant { fault: self.fault, place, change, verdict, verify: None }
    }
}
