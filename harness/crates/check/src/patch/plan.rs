//! A patch as a list of stores and flushes, whoever made it, and what is claimed about it.

use std::ops::Range;

use jitrig_model::error::Result;
use jitrig_model::finding::Kind;
use jitrig_model::image::{Image, LateWrite};
use jitrig_targets::Flow;
pub use jitrig_targets::patch::plan::{Step, Threads, Write};
use jitrig_targets::patch::rules::SwapProfile;

use super::byte_set::ByteSet;
use super::{Patcher, RivalSteps};

/// What becomes of a thread that hits a breakpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trap {
    #[default]
    Crash,
    Retry,
}

/// Whether a running thread keeps its own accesses in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Model {
    #[default]
    Ordered,
    Weak,
}

/// One change to live code.
#[derive(Clone, Debug, Default)]
pub struct Patch {
    pub steps: Vec<Step>,
    /// The code that the patch may write.
    pub extents: Vec<Range<u64>>,
    pub threads: Threads,
    pub model: Model,
    pub trap: Trap,
    pub profile: SwapProfile,
    /// The kinds of finding that are waived.
    pub allow: Vec<Kind>,
    /// The imports whose calls are no behaviour.
    pub benign: Vec<String>,
    /// Results that a thread may also return while the patch lands.
    pub during: Vec<String>,
    /// What the patcher treats as data, even amid the code. It is, unless a thread runs it.
    pub data: Vec<Range<u64>>,
}

/// Where a patch's steps come from.
#[derive(Clone, Debug)]
pub enum StepSource {
    /// The patch has them.
    Steps,
    Function(Patcher),
    /// The patch has those of two lists, one after the other.
    Rivals(Box<RivalSteps>),
    /// A step cannot be carried out at all.
    Refused(Refusal),
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub kind: Kind,
    pub address: u64,
    pub cause: String,
}

impl Patch {
    /// Every write, with its index among the steps.
    pub fn writes(&self) -> impl Iterator<Item = (usize, &Write)> {
        let steps = self.steps.iter().enumerate();
        steps.filter_map(|(index, step)| match step {
            Step::Write(write) => Some((index, write)),
            _ => None,
        })
    }

    pub(super) fn written(&self) -> ByteSet {
        self.writes().map(|(_, write)| write.range()).collect()
    }

    /// `image` after every step.
    pub fn applied_to(&self, image: &Image) -> Result<Image> {
        let mut patched = image.clone();
        (self.writes()).try_for_each(|(_, write)| patched.write(write.address, &write.bytes))?;
        let late = |run: Range<u64>| {
            let [old, new] = [image, &patched].map(|image| image.read(run.start, run.end - run.start));
            Some(LateWrite { address: run.start, old: old?, new: new? })
        };
        patched.late_writes = self.written().runs().filter_map(late).collect();
        Ok(patched)
    }

    /// Whether a thread that fetches such an instruction at `pc` waits for the next step.
    pub fn waits_at(&self, pc: u64, flow: Flow) -> bool {
        matches!(flow, Flow::Jump(Some(to)) if to.bits() == pc)
            || flow == Flow::Breakpoint && self.trap == Trap::Retry
    }

    /// Takes `written` for data if the source declares it so and it runs on from no extent.
    pub fn note_declared_data(&mut self, image: &Image, written: Range<u64>) {
        let declared = &image.declared_data;
        let block = declared.get(declared.partition_point(|block| block.end < written.end));
        let touches = |extent: &Range<u64>| extent.start < written.end && written.start <= extent.end;
        if block.is_some_and(|block| block.start <= written.start) && !self.extents.iter().any(touches) {
            self.data.push(written);
        }
    }

    pub fn extent_at(&self, address: u64) -> Option<&Range<u64>> {
        self.extents.iter().find(|extent| extent.contains(&address))
    }
}
