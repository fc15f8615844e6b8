//! Judges a list of steps: the schedules, and the whole runs before and after.

use jitrig_model::error::{Context, Result, bail};
use jitrig_model::finding::{Finding, Kind, Outcome};
use jitrig_model::image::Image;
use jitrig_model::stack_map::MissingRecord;
use jitrig_model::text::count;
use jitrig_vm::show;

use super::behaviour::Ending;
use super::explore::{self, Bound, Exploration, MAX_PASSES, MAX_QUEUED_BYTES, MAX_SCHEDULES, MAX_WORK};
use super::faults::Faults;
use super::fetch::MAX_VERSIONS;
use super::patched_code::PatchedCode;
use super::patcher::{Patcher, Recording};
use super::plan::Patch;
use super::reference_runs::ReferenceRuns;
use super::thread::Thread;
use super::{
    Expected, Judged, MAX_WRITTEN_BYTES, Subject, cure, places, recorded, static_rules, writes_too_much,
};

/// The longest run whose schedules are explored, in guest work.
pub(super) const MAX_RUN: u64 = 20_000_000;
/// A schedule counts as endless once it has taken this many times the work of the old and the new
/// run together, and this much more, unless one that has done so ends within [`MAX_RUN`].
const PATIENCE: (u64, u64) = (16, 1_000_000);
/// Cures are tried only for a patch whose search has cost less than this.
const CHEAP: u64 = 5_000_000;

/// What the schedules show.
struct Searched<'a> {
    runs: ReferenceRuns,
    faults: Faults<'a>,
    exploration: Option<Exploration>,
    remark: Option<String>,
}

pub(super) fn check(
    subject: &Subject,
    patch: &Patch,
    patcher: Option<(&Patcher, &Recording)>,
    expected: Expected,
) -> Result<Judged> {
    if patch.writes().map(|(_, write)| write.bytes.len()).sum::<usize>() > MAX_WRITTEN_BYTES {
        return Err(writes_too_much());
    }
    let patched = patch.applied_to(subject.image).at("the patch's stores")?;
    let Searched { runs, mut faults, exploration, remark } = match search(subject, patch, patcher) {
        Ok(searched) => searched,
        Err(error) => return subject.blame_old_code(expected, error),
    };
    let is_used = patch.written().runs().any(|run| runs.fetch(&run) || runs.data.bytes.overlaps(&run));
    let before = match runs.old.ending {
        Ending::Waits { .. } if is_used && expected.before.is_none() => None,
        Ending::Timeout if is_used && expected.before.is_none() && runs.new.ending.is_return() => bail!(
            "incomplete: the run before the patch neither ends nor repeats a state within {MAX_RUN} units of work; \
             shorten its loops, or keep counters out of its wait"
        ),
        Ending::Waits { pc } if is_used => return Ok(still_waits(subject.image, pc).into()),
        _ => Some(subject.run_whole(subject.image, expected.before)?),
    };
    if let Some(failed) =
        before.as_ref().filter(|outcome| outcome.result.is_none() && !outcome.findings.is_empty())
    {
        return Ok(failed.clone().into());
    }
    let after = match runs.new.ending {
        Ending::Waits { pc } => {
            faults.report_ending(pc, "with the whole patch in place", &runs.new.ending);
            None
        }
        _ => match subject.run_whole(&patched, expected.after) {
            // What a faulty patch leaves behind need not be code that can be judged.
            Err(_) if faults.explain_any_run() => None,
            after => Some(after.at("after the patch")?),
        },
    };
    let mut outcome = combine(before, after, &mut faults);
    outcome.notes.extend(remark);
    faults.add_to(&mut outcome);
    conclude(subject.image, &mut outcome, &runs, exploration.as_ref())?;
    let vacuous = match patch.writes().next() {
        None => Some("the patcher stores nothing"),
        Some(_) => (!is_used).then_some("no run fetches or loads a byte that the patch stores"),
    };
    Ok(Judged { outcome, vacuous })
}

fn still_waits(image: &Image, pc: u64) -> Outcome {
    let message = format!("before the patch, the thread waits for ever at {}", places::code(image, pc));
    let help = "if it is meant to wait for the patch, leave `result` out of `[expect]`";
    let mut outcome = Outcome::default();
    outcome
        .findings
        .push(Finding::new(Kind::Timeout, message).at(show::code_place(image, pc)).with_help(help));
    outcome
}

/// Schedules test the patch, and whole runs test the maps.
pub(super) fn without_records(image: &Image) -> Image {
    let mut image = image.clone();
    image.safepoints.clear();
    image.interruptible.clear();
    image.rules.missing_record = MissingRecord::NoRoots;
    image
}

/// Starts again whenever a schedule uses data that the whole runs did not.
fn search<'a>(
    subject: &Subject<'a>,
    patch: &'a Patch,
    patcher: Option<(&Patcher, &Recording)>,
) -> Result<Searched<'a>> {
    let (image, new_runtime) = (without_records(subject.image), || (subject.new_runtime)() as Box<_>);
    let mut thread = Thread::new(&image, &new_runtime, subject.limits, patch)?;
    thread.budget = thread.budget.min(MAX_RUN);
    thread.count_interrupts(subject.image);
    let mut initialised = image.clone();
    for (_, write) in patch.writes() {
        initialised.write(write.address, &thread.read(&write.range()))?;
    }
    let mut runs = ReferenceRuns::take(&image, patch, &mut thread)?;
    let new_work = if runs.new.ending.is_return() { runs.new.work } else { 0 };
    thread.budget = PATIENCE.0 * (runs.old.work + new_work) + PATIENCE.1;
    let can_explore = matches!(runs.old.ending, Ending::Returned(_) | Ending::Waits { .. })
        && !matches!(runs.new.ending, Ending::Timeout | Ending::Waits { .. });
    loop {
        thread.cost = 0;
        let code = PatchedCode::new(&initialised, patch, &runs);
        let mut faults = Faults::new(subject.image, &patch.allow);
        static_rules::check(&code, &mut faults);
        let exploration =
            can_explore.then(|| explore::explore(&code, &mut thread, &mut faults)).transpose()?;
        if thread.data_use != runs.data && exploration.as_ref().is_some_and(|found| found.bound.is_none()) {
            runs.data = thread.data_use.clone();
            continue;
        }
        let remark =
            patcher.and_then(|(patcher, recording)| recorded::check(&code, patcher, recording, &mut faults));
        if let Some(schedule) = faults.schedule_of(Kind::TornPatch).filter(|_| thread.cost < CHEAP)
            && let Some(help) =
                cure::for_torn_patch(&code, &schedule, |other| passes(&code, other, &mut thread))?
        {
            faults.change_help(Kind::TornPatch, |_| help);
        }
        return Ok(Searched { runs, faults, exploration, remark });
    }
}

/// Whether another patch, which leaves the same bytes, has no fault.
fn passes(code: &PatchedCode, other: &Patch, thread: &mut Thread) -> Result<bool> {
    let changed = PatchedCode::new(code.image, other, code.runs);
    let ending = |code: &PatchedCode| code.order.writes(&code.nothing, &code.everything);
    let mut faults = Faults::new(code.image, &other.allow);
    static_rules::check(&changed, &mut faults);
    if ending(&changed) != ending(code) || !faults.is_clean() {
        return Ok(false);
    }
    thread.cost = 0;
    let is_complete =
        explore::explore(&changed, thread, &mut faults).is_ok_and(|found| found.bound.is_none());
    Ok(is_complete && faults.is_clean() && thread.data_use == code.runs.data)
}

/// The outcome of the run before the patch, if there is one, with what the run after it adds.
pub(super) fn combine(before: Option<Outcome>, after: Option<Outcome>, faults: &mut Faults) -> Outcome {
    let Some(mut after) = after else {
        return before.unwrap_or_default();
    };
    for mut finding in after.findings.drain(..) {
        finding.message.insert_str(0, "after the patch, ");
        faults.adopt(finding);
    }
    let result = after.result.take();
    let mut outcome = match before {
        None => after,
        Some(mut outcome) => {
            outcome.safepoints.merge(&after.safepoints);
            outcome
        }
    };
    outcome.details.insert("patched".into(), result.into());
    outcome
}

/// A search that was cut short is no pass.
fn conclude(
    image: &Image,
    outcome: &mut Outcome,
    runs: &ReferenceRuns,
    exploration: Option<&Exploration>,
) -> Result<()> {
    let schedules = exploration.map_or(0, |found| found.schedules);
    let is_complete = exploration.is_some_and(|found| found.bound.is_none());
    let tried = count(schedules, "schedule");
    if !is_complete && outcome.findings.is_empty() {
        match (&runs.old.ending, exploration.and_then(|found| found.bound)) {
            (Ending::Unjudged(cause), _) => bail!("{cause}"),
            (_, None) => bail!(
                "incomplete: a run is longer than the bound of {MAX_RUN} units of work; shorten its loops"
            ),
            (_, Some(bound)) => {
                bail!("incomplete: after {tried}, none of which failed, {}", explain(image, bound))
            }
        }
    }
    outcome.details.insert("schedules".into(), schedules.into());
    outcome.details.insert("complete".into(), is_complete.into());
    outcome.notes.push(match is_complete {
        true => format!("explored all {tried}"),
        false => format!("incomplete: stopped after {tried}"),
    });
    if exploration.is_some_and(|found| found.is_abridged) {
        outcome.notes.push("the loop is long and its state tells when the patch landed, so most schedules were followed for a few passes only".into());
    }
    if exploration.is_some_and(|found| found.has_ignored_time) {
        outcome.notes.push("states that differ only in the time were taken for one, so what follows a deadline may be untried".into());
    }
    Ok(())
}

fn explain(image: &Image, bound: Bound) -> String {
    const FEWER: &str = "order the stores by barriers or flushes, or shorten the loops";
    match bound {
        Bound::Passes => {
            format!("the thread made more than the bound of {MAX_PASSES} passes; shorten the loop")
        }
        Bound::Schedules | Bound::ExactStates => {
            format!("the bound of {MAX_SCHEDULES} schedules or states was reached; {FEWER}")
        }
        Bound::Work => format!("the bound of {MAX_WORK} units of work was reached; shorten the loops"),
        Bound::Memory => {
            format!(
                "those still to be tried held the bound of {} MiB; give the entry less data, or {FEWER}",
                MAX_QUEUED_BYTES >> 20
            )
        }
        Bound::Versions(address) => format!(
            "{} had more than the bound of {MAX_VERSIONS} versions; write its bytes by fewer stores, or order them by barriers",
            places::code(image, address)
        ),
    }
}
