//! Proves a code patch safe, or finds the schedule that breaks it.
//!
//! Invariant: whichever of the patch's stores a thread sees, whenever it sees them, it behaves as if
//! the whole patch had landed between two passes through the site.
//!
//! Says nothing about paths that the entry does not take, nor about more than one thread in the
//! code at a time. Two patchers are raced against each other, and the thread only against each order.

mod behaviour;
mod built_in;
mod by_thread;
mod bystanders;
mod byte_set;
mod cure;
mod explore;
mod faults;
mod fetch;
mod flow_graph;
mod lag;
mod liveness;
mod order;
mod passes;
mod patched_code;
mod patcher;
mod places;
mod plan;
mod recorded;
mod reference_runs;
mod rival_steps;
mod rivals;
mod schedule;
mod static_rules;
mod step_text;
mod steps;
mod thread;
mod view;

use jitrig_model::error::{Error, Result, bail};
use jitrig_model::finding::{Finding, Kind, Outcome};
use jitrig_model::image::Image;
use jitrig_model::image::layout::PAGE;
use jitrig_model::stack_map::MissingRecord;
use jitrig_vm::machine::Limits;
use jitrig_vm::runtime::{NewRuntime, Runtime};
use jitrig_vm::show;

use crate::roots::{self, Gc};
pub use built_in::{BuiltIn, BuiltInCall};
pub(crate) use by_thread::unjudged_code_note;
use patcher::Recording;
pub use patcher::{
    ALIAS_DISTANCE, PATCHER_LIBRARY, Patcher, PatcherCall, RaceStep, Recorder, allocates, maps_pages,
};
pub use places::source_name;
pub use plan::{Model, Patch, Refusal, Step, StepSource, Threads, Trap, Write};
pub use rival_steps::{Action, RivalSteps};
pub use rivals::{Interleaving, RIVAL_FIRST};
pub use step_text::{step_text, write_text};
pub use thread::initialise;

pub const MAX_WRITTEN_BYTES: usize = 1 << 20;

pub fn writes_too_much() -> Error {
    Error::new(format_args!("the patch writes more than the limit of {} MiB", MAX_WRITTEN_BYTES >> 20))
}

/// What the entry must return.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expected<'a> {
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
}

/// The code that is patched, and how it runs.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub image: &'a Image,
    pub new_runtime: &'a dyn Fn() -> Box<dyn Runtime>,
    pub gc: Gc,
    /// Whether the case asks for its maps to be checked, even if it has none.
    pub needs_records: bool,
    pub limits: Limits,
}

/// An outcome, and why it shows nothing about the patch if it does not.
struct Judged {
    outcome: Outcome,
    vacuous: Option<&'static str>,
}

impl From<Outcome> for Judged {
    fn from(outcome: Outcome) -> Self {
        Judged { outcome, vacuous: None }
    }
}

impl Subject<'_> {
    pub fn check(&self, patch: &Patch, source: &StepSource, expected: Expected) -> Result<Outcome> {
        let Judged { outcome, vacuous } = match source {
            StepSource::Steps => steps::check(self, patch, None, expected)?,
            StepSource::Rivals(_) => rivals::check(self, patch, source, expected)?,
            StepSource::Refused(Refusal { kind, address, cause }) => {
                self.fail(expected, Finding::new(*kind, cause).at(show::code_place(self.image, *address)))?
            }
            StepSource::Function(patcher) => match patcher.calls.len() {
                0 => by_thread::check(self, patch, patcher, expected)?,
                1 => self.check_patcher(patch, patcher, expected)?,
                _ => rivals::check(self, patch, source, expected)?,
            },
        };
        match vacuous {
            Some(cause) if outcome.findings.is_empty() => bail!("nothing was checked: {cause}"),
            _ => Ok(outcome),
        }
    }

    /// `patch` with its steps spelt out, wherever they come from, and the image that they apply to.
    pub fn spelt_out(&self, patch: &Patch, source: &StepSource) -> Result<(Image, Patch)> {
        match source {
            StepSource::Function(patcher) => Ok(self.adopt(patch, patcher, &self.record(patcher)?)),
            _ => Ok((self.image.clone(), patch.clone())),
        }
    }

    fn with_runtime<T>(&self, work: impl FnOnce(NewRuntime) -> T) -> T {
        work(&|| (self.new_runtime)())
    }

    fn record(&self, patcher: &Patcher) -> Result<Recording> {
        self.with_runtime(|new_runtime| patcher::record(self.image, new_runtime, patcher, self.limits))
    }

    fn check_patcher(&self, patch: &Patch, patcher: &Patcher, expected: Expected) -> Result<Judged> {
        let recording = match self.record(patcher) {
            Ok(recording) => recording,
            Err(error) => return self.blame_old_code(expected, error),
        };
        if let Some(failure) = &recording.failure {
            return self.fail(expected, recorded::failure(self.image, failure));
        }
        let (image, patch) = self.adopt(patch, patcher, &recording);
        let mut judged =
            steps::check(&Subject { image: &image, ..*self }, &patch, Some((patcher, &recording)), expected)?;
        judged.outcome.findings.extend(recorded::wrong_result(self.image, patcher, &recording));
        Ok(judged)
    }

    /// Takes a patcher's steps, with the pages that it has mapped or made executable.
    fn adopt(&self, patch: &Patch, patcher: &Patcher, recording: &Recording) -> (Image, Patch) {
        let (mut image, mut patch) =
            (self.image.clone(), Patch { steps: recording.steps.clone(), ..patch.clone() });
        let is_own = |run: &_| !(patch.extents.iter()).any(|extent| byte_set::overlap(extent, run));
        patch.data = recording.loaded.runs().filter(is_own).collect();
        for run in patch.written().runs() {
            patch.note_declared_data(&image, run);
        }
        let executable = &recording.process.executable;
        let mapped = patcher.mappable.start..patcher.mappable.start + recording.process.mapped;
        patch.data.extend(
            mapped
                .clone()
                .step_by(PAGE as usize)
                .filter(|page| !executable.contains(page))
                .map(|page| page..page + PAGE),
        );
        patch.extents.extend((!mapped.is_empty()).then_some(mapped));
        for segment in image.segments.iter_mut().filter(|segment| !segment.access.execute) {
            if executable.range(segment.address / PAGE * PAGE..segment.range().end).next().is_some() {
                segment.access.execute = true;
                patch.data.push(segment.range());
            }
        }
        (image, patch)
    }

    /// The run before the patch, and a fault of the patch that leaves nothing else to check.
    fn fail(&self, expected: Expected, finding: Finding) -> Result<Judged> {
        let mut outcome = self.run_whole(self.image, expected.before)?;
        outcome.findings.push(finding);
        Ok(outcome.into())
    }

    /// `error`, unless the code fails by itself, which is then its likely cause.
    fn blame_old_code(&self, expected: Expected, error: Error) -> Result<Judged> {
        match self.run_whole(self.image, expected.before)? {
            outcome if outcome.result.is_none() && !outcome.findings.is_empty() => Ok(outcome.into()),
            _ => Err(error),
        }
    }

    /// One run from start to end, with its maps checked. A case that has no records and does not
    /// ask for a collector needs them only if it keeps a reference across a safepoint.
    fn run_whole(&self, image: &Image, expected: Option<&str>) -> Result<Outcome> {
        let run =
            |image: &Image, gc| roots::check(image, &|| (self.new_runtime)(), expected, gc, self.limits);
        if image.has_maps() || self.needs_records {
            return run(image, self.gc);
        }
        let mut rootless = image.clone();
        rootless.rules.missing_record = MissingRecord::NoRoots;
        let mut outcome = run(&rootless, Gc::Off)?;
        if outcome.safepoints.visits > 0 && self.gc != Gc::Off && outcome.findings.is_empty() {
            let omits_root =
                |moved: Outcome| moved.findings.iter().any(|finding| finding.kind == Kind::MissingRoot);
            if run(&rootless, self.gc).is_ok_and(omits_root) {
                return run(image, self.gc);
            }
            outcome.notes.push("the case has no records, so no stack map was checked".into());
        }
        Ok(outcome)
    }
}
