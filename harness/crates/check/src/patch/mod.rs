//! Proves a code patch safe, or finds the schedule that breaks it.
//!
//! Invariant: whichever of the patch's stores a thread sees, whenever it sees them, it behaves as if
//! the whole patch had landed between two passes through the site.
//!
//! Says nothing about paths that the entry does not take, nor about a second patcher. The thread
//! runs its own instructions in order, so a load that hardware could hoist is not found.

mod byte_set;
mod explore;
mod faults;
mod fetch;
mod order;
mod passes;
mod patched_code;
mod patcher;
mod plan;
mod recorded;
mod reference_runs;
mod schedule;
mod static_rules;
mod thread;

use crate::roots::{self, Gc};
use explore::Exploration;
use faults::Faults;
use jitrig_model::error::{Context, Error, Result, bail};
use jitrig_model::finding::{Finding, Outcome};
use jitrig_model::image::Image;
use jitrig_model::stack_map::MissingRecord;
use jitrig_model::text::count;
use jitrig_vm::machine::Limits;
use jitrig_vm::runtime::NewRuntime;
use jitrig_vm::show;
use patched_code::PatchedCode;
use patcher::Recording;
pub use patcher::{ALIAS_DISTANCE, PATCHER_LIBRARY, Patcher};
pub use plan::{Patch, Refusal, Step, StepSource, Threads, Trap, Write};
use reference_runs::ReferenceRuns;
use thread::{Thread, Totals};

pub const MAX_WRITTEN_BYTES: usize = 1 << 20;
/// The longest run whose schedules are explored, in guest work.
const MAX_RUN: u64 = 20_000_000;
/// A schedule counts as endless once it has taken this many times the work of the old and the new
/// run together, and this much more.
const PATIENCE: (u64, u64) = (16, 1_000_000);

/// What the entry must return.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expected<'a> {
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
}

struct Check<'a> {
    /// With no records: schedules test the patch, and whole runs test the maps.
    image: &'a Image,
    patch: &'a Patch,
    patcher: Option<(&'a Patcher, &'a Recording)>,
}

pub fn check(
    image: &Image,
    new_runtime: NewRuntime,
    (patch, source): (&Patch, &StepSource),
    expected: Expected,
    mut gc: Gc,
    limits: Limits,
) -> Result<Outcome> {
    let mut image = image.clone();
    if image.safepoints.is_empty() {
        (image.rules.missing_record, gc) = (MissingRecord::NoRoots, Gc::Off);
    }
    let run_whole = |image: &Image, expected| roots::check(image, &|| new_runtime(), expected, gc, limits);
    let mut outcome = run_whole(&image, expected.before)?;
    let mut patch = patch.clone();
    let recording = match source {
        StepSource::Steps => None,
        StepSource::Refused(Refusal { kind, address, cause }) => {
            let place = show::code_place(&image, *address);
            outcome.findings.push(Finding::new(*kind, cause).at(place));
            return Ok(outcome);
        }
        StepSource::Function(patcher) => {
            let mut recording = patcher::record(&image, patcher, limits)?;
            if let Some(failure) = &recording.failure {
                outcome.findings.push(recorded::failure(&image, failure));
                return Ok(outcome);
            }
            take_steps(&image, &mut patch, &mut recording);
            Some((patcher, recording))
        }
    };
    if outcome.result.is_none() && !outcome.findings.is_empty() {
        return Ok(outcome);
    }
    if patch.writes().map(|(_, write)| write.bytes.len()).sum::<usize>() > MAX_WRITTEN_BYTES {
        return Err(writes_too_much());
    }
    let patched = patch.applied_to(&image).at("the patch's stores")?;
    image.safepoints.clear();
    image.rules.missing_record = MissingRecord::NoRoots;
    let check = Check {
        image: &image,
        patch: &patch,
        patcher: recording.as_ref().map(|(patcher, recording)| (*patcher, recording)),
    };
    let new_runtime: NewRuntime = &|| new_runtime();
    let mut thread = check.thread(new_runtime, limits)?;
    let mut runs = ReferenceRuns::take(&patch, &mut thread)?;
    let (mut faults, exploration) = check.judge(&mut runs, &mut thread, &mut outcome)?;
    drop(thread);

    if let Totals::Waits { pc } = runs.new.ending {
        faults.report_ending(pc, "with the whole patch in place", &runs.new.ending);
    } else {
        match run_whole(&patched, expected.after) {
            // What a faulty patch leaves behind need not be code that can be judged.
            Err(_) if faults.explain_any_run() => {}
            after => add_patched_run(after.at("after the patch")?, &mut faults, &mut outcome),
        }
    }
    faults.add_to(&mut outcome);
    conclude(outcome, &runs, exploration.as_ref())
}

pub fn writes_too_much() -> Error {
    Error::new(format_args!("the patch writes more than the limit of {} MiB", MAX_WRITTEN_BYTES >> 20))
}

/// `patch` with its steps spelt out, wherever they come from.
pub fn spelt_out(image: &Image, patch: &Patch, source: &StepSource, limits: Limits) -> Result<Patch> {
    let mut patch = patch.clone();
    if let StepSource::Function(patcher) = source {
        take_steps(image, &mut patch, &mut patcher::record(image, patcher, limits)?);
    }
    Ok(patch)
}

fn take_steps(image: &Image, patch: &mut Patch, recording: &mut Recording) {
    patch.steps = std::mem::take(&mut recording.steps);
    let is_own = |run: &_| !(patch.extents.iter()).any(|extent| byte_set::overlap(extent, run));
    patch.data = recording.loaded.runs().filter(is_own).collect();
    for run in patch.written().runs() {
        patch.note_declared_data(image, run);
    }
}

impl<'a> Check<'a> {
    /// A thread that stops wherever an instruction can hold a written byte, and at each extent.
    fn thread(&self, new_runtime: NewRuntime<'a>, limits: Limits) -> Result<Thread<'a>> {
        let written = self.patch.written();
        let reach = self.image.isa.patch_rules().longest_instruction - 1;
        let mut thread = Thread::new(self.image, new_runtime, limits, written.clone())?;
        thread.also_stop_at(written.runs().flat_map(|run| run.start.saturating_sub(reach)..run.end));
        thread.also_stop_at(self.patch.extents.iter().map(|extent| extent.start));
        thread.budget = thread.budget.min(MAX_RUN);
        Ok(thread)
    }

    /// Starts again whenever a schedule uses data that the whole runs did not.
    fn judge(
        &self,
        runs: &mut ReferenceRuns,
        thread: &mut Thread,
        outcome: &mut Outcome,
    ) -> Result<(Faults<'a>, Option<Exploration>)> {
        let new_work = if runs.new.ending.is_return() { runs.new.work } else { 0 };
        thread.budget = PATIENCE.0 * (runs.old.work + new_work) + PATIENCE.1;
        loop {
            thread.also_stop_at(runs.data.users.iter().copied());
            thread.cost = 0;
            let code = PatchedCode::new(self.image, self.patch, runs);
            let mut faults = Faults::new(self.image, &self.patch.allow);
            static_rules::check(&code, &mut faults);
            let remark =
                (self.patcher).and_then(|(patcher, run)| recorded::check(&code, patcher, run, &mut faults));
            let can_explore = runs.old.ending.is_return() && runs.new.ending != Totals::Timeout;
            let exploration = can_explore.then(|| explore::explore(&code, thread, &mut faults));
            match exploration.transpose()? {
                Some(found) if found.data != runs.data && found.is_complete => runs.data = found.data,
                exploration => {
                    outcome.notes.extend(remark);
                    if !code.is_ever_used() {
                        outcome.notes.push("no run fetches or loads a byte that the patch changes".into());
                    }
                    return Ok((faults, exploration));
                }
            }
        }
    }
}

fn add_patched_run(after: Outcome, faults: &mut Faults, outcome: &mut Outcome) {
    outcome.details.insert("patched".into(), after.result.into());
    let coverage = &mut outcome.safepoints;
    coverage.unreached.retain(|place| after.safepoints.unreached.contains(place));
    coverage.reached = coverage.total - coverage.unreached.len() as u64;
    coverage.visits += after.safepoints.visits;
    coverage.moved += after.safepoints.moved;
    for mut finding in after.findings {
        finding.message.insert_str(0, "after the patch, ");
        faults.adopt(finding);
    }
}

/// A search that was cut short is no pass.
fn conclude(
    mut outcome: Outcome,
    runs: &ReferenceRuns,
    exploration: Option<&Exploration>,
) -> Result<Outcome> {
    let schedules = exploration.map_or(0, |found| found.schedules);
    let is_complete = exploration.is_some_and(|found| found.is_complete);
    let tried = count(schedules, "schedule");
    if !is_complete && outcome.findings.is_empty() {
        match (&runs.old.ending, exploration) {
            (Totals::Unjudged(cause), _) => bail!("{cause}"),
            (_, None) => bail!(
                "incomplete: a run is longer than the bound of {MAX_RUN} instructions; shorten its loops"
            ),
            (_, Some(_)) => bail!(
                "incomplete: the bound was reached after {tried}, none of which failed; shorten the loops"
            ),
        }
    }
    outcome.details.insert("schedules".into(), schedules.into());
    outcome.details.insert("complete".into(), is_complete.into());
    outcome.notes.push(match is_complete {
        true => format!("explored all {tried}"),
        false => format!("incomplete: stopped after {tried}"),
    });
    Ok(outcome)
}
