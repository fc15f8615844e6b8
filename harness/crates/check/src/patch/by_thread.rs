//! A thread that patches its own code. Its one run gives the steps, and is their only schedule.

use std::collections::BTreeSet;

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::{Finding, Kind, Outcome};
use jitrig_model::image::Image;
use jitrig_vm::Guest;
use jitrig_vm::runtime::Runtime;

use super::byte_set::{ByteSet, overlap};
use super::faults::Faults;
use super::patched_code::PatchedCode;
use super::patcher::{self, MAX_INSTRUCTIONS, Patcher, Progress, Recorder, Turn};
use super::plan::{Patch, Step, Threads};
use super::reference_runs::{DataUse, ReferenceRuns, Trace};
use super::{Expected, Judged, Subject, bystanders, places, recorded, static_rules, steps};

const UNJUDGED: &str = "nothing judges that; see `by_thread` in `[patch]`";

/// Says so if a run has changed instructions, other than roots among them: those of its assembly
/// text, and any that it has run from writable memory.
pub(crate) fn unjudged_code_note(guest: &Guest, runtime: &dyn Runtime) -> Option<String> {
    let (image, memory) = (&guest.image, guest.machine.memory());
    let [code, data]: [ByteSet; 2] =
        [&image.code_sections, &image.declared_data].map(|runs| runs.iter().cloned().collect());
    let is_writable = |block: &std::ops::Range<u64>| {
        image
            .segment_at(block.start)
            .is_some_and(|segment| segment.access.write && block.end <= segment.range().end)
    };
    let (mut code, mut changed) = (code.without(&data), Vec::new());
    code.extend(guest.machine.blocks_run().filter(is_writable));
    for run in code.runs() {
        let (then, now) =
            (image.read(run.start, run.end - run.start)?, memory.bytes(run.start, run.end - run.start)?);
        if then != now {
            changed.extend(
                run.zip(then.iter().zip(now)).filter(|(_, (then, now))| then != now).map(|(at, _)| at),
            );
        }
    }
    let mut roots = Vec::new();
    if !changed.is_empty() {
        runtime.global_roots(memory, &mut roots);
    }
    let roots: ByteSet = roots.into_iter().map(|root| root..root + image.isa.word()).collect();
    let first = changed.into_iter().find(|&at| !roots.contains(at))?;
    Some(format!("the run writes code at {}, and {UNJUDGED}", places::code(image, first)))
}

/// What the thread has run: before its bytes were written, and after.
#[derive(Default)]
struct Run {
    old: Trace,
    new: Trace,
    written: ByteSet,
    /// The altered bytes that no flush covers, and those that one does but that await an `isb`.
    unflushed: BTreeSet<u64>,
    unfetched: BTreeSet<u64>,
    /// The first instruction that ran from such bytes, and what it lacked.
    too_soon: Option<(u64, &'static str)>,
    /// The pcs of written instructions that unwritten ones lead straight to, and where the last one leads.
    exposed: BTreeSet<u64>,
    leads_to: [Option<u64>; 2],
}

pub(super) fn check(
    subject: &Subject,
    patch: &Patch,
    patcher: &Patcher,
    expected: Expected,
) -> Result<Judged> {
    let (run, recorder) = match follow(subject, subject.image, patch, patcher) {
        Ok(followed) => followed,
        Err(error) => return subject.blame_old_code(expected, error),
    };
    let (image, mut own) = subject.adopt(patch, patcher, &recorder.recording);
    let runs = ReferenceRuns {
        old: run.old,
        new: run.new,
        data: DataUse { bytes: recorder.recording.loaded.clone(), ..DataUse::default() },
    };
    let is_judged = |range: &_| runs.fetch(range) || own.extents.iter().any(|extent| overlap(extent, range));
    own.steps.retain(|step| !matches!(step, Step::Write(write) if !is_judged(&write.range())));
    let (code, mut faults) =
        (PatchedCode::new(&image, &own, &runs), Faults::new(subject.image, &patch.allow));
    if let Some((address, lack)) = run.too_soon {
        let message = format!(
            "the thread runs what it has written at {} with no {lack} between",
            places::code(&image, address)
        );
        faults.report(Kind::MissingFlush, address, || {
            (message, "flush the code, and run an `isb`, before going there".into())
        });
    }
    static_rules::check(&code, &mut faults);
    recorded::explain_missing_flush(&recorder.recording, &mut faults);
    if patch.threads == Threads::Running {
        bystanders::check(&code, &run.exposed, &mut faults);
    }
    let before = run_whole(subject, subject.image, patcher, &recorder, expected.before)?;
    let mut after = None;
    if expected.after.is_some() {
        let patched = own.applied_to(&image)?;
        let recorder = follow(subject, &patched, patch, patcher)?.1;
        after = Some(run_whole(subject, &patched, patcher, &recorder, expected.after)?);
    }
    let mut outcome = steps::combine(Some(before), after, &mut faults);
    outcome.notes.retain(|note| !note.ends_with(UNJUDGED));
    let mut whole = std::mem::take(&mut outcome.findings);
    // Which form of unflushed code the emulator runs is chance.
    whole.retain(|finding| run.too_soon.is_none() || finding.kind != Kind::WrongResult);
    whole.into_iter().for_each(|finding| faults.adopt(finding));
    faults.add_to(&mut outcome);
    outcome.details.extend([("schedules".into(), 1.into()), ("complete".into(), true.into())]);
    let is_used = own.written().runs().any(|run| runs.fetch(&run) || runs.data.bytes.overlaps(&run));
    Ok(Judged {
        outcome,
        vacuous: (!is_used).then_some("the thread stores to no byte of the extents that it fetches or loads"),
    })
}

/// The map check, unless the thread needs a system that only a patcher has.
fn run_whole(
    subject: &Subject,
    image: &Image,
    patcher: &Patcher,
    recorder: &Recorder,
    expected: Option<&str>,
) -> Result<Outcome> {
    if !recorder.has_left_runtime && !patcher.is_protected {
        return subject.run_whole(image, expected);
    }
    if image.has_maps() {
        bail!(
            "not checkable: a thread that has stack maps may patch only through `flush_icache`, `__clear_cache` and its own instructions"
        );
    }
    let mut outcome = Outcome::default();
    outcome.result = recorder.recording.results.first().cloned();
    outcome
        .findings
        .extend(recorder.recording.failure.as_ref().map(|failure| recorded::failure(image, failure)));
    if let Some((found, wanted)) =
        outcome.result.as_deref().zip(expected).filter(|(found, wanted)| found != wanted)
    {
        outcome.findings.push(Finding::new(
            Kind::WrongResult,
            format!("the result is {found}, and {wanted} was expected"),
        ));
    }
    Ok(outcome)
}

fn follow(subject: &Subject, image: &Image, patch: &Patch, patcher: &Patcher) -> Result<(Run, Recorder)> {
    let image = steps::without_records(image);
    let follow = |turn: &mut Turn| {
        let (mut run, mut stores) = (Run::default(), 0);
        for _ in 0..MAX_INSTRUCTIONS {
            run.note_fetch(turn, stores);
            let taken = turn.state.steps().len();
            let progress = turn.step_alone()?;
            stores += run.note_steps(turn, taken, patch);
            if progress != Progress::Ran {
                return Ok(run);
            }
        }
        bail!(
            "incomplete: a thread that patches itself may run {MAX_INSTRUCTIONS} instructions; shorten its loops"
        )
    };
    subject
        .with_runtime(|new_runtime| patcher::with_turn(&image, new_runtime, patcher, subject.limits, follow))
}

impl Run {
    /// A frame is suspended while the thread stores to an extent, so those stores count as safepoints.
    fn note_fetch(&mut self, turn: &Turn, stores: u64) {
        let machine = &turn.guest.machine;
        let Some(instruction) = machine.instruction_at(machine.pc()) else {
            return;
        };
        let (at, own) = (machine.pc(), instruction.address..instruction.end());
        self.new.note(at, stores, || Some(instruction.clone()));
        let is_written = self.written.overlaps(&own);
        if is_written && self.leads_to.contains(&Some(own.start)) {
            self.exposed.insert(at.bits());
        }
        let next = [
            instruction.flow.falls_through().then_some(own.end),
            instruction.flow.target().map(|to| to.address()),
        ];
        self.leads_to = next.map(|to| to.filter(|_| !is_written));
        // A call that comes back leads on too.
        if !is_written && matches!(instruction.flow, jitrig_targets::Flow::Call(_)) {
            self.exposed.insert(at.at(own.end).bits());
        }
        match is_written {
            false => drop(self.old.note(at, stores, || Some(instruction))),
            true => self.old.note_arrival(own.start, stores),
        }
        for (bytes, lack) in [(&self.unflushed, "flush"), (&self.unfetched, "`isb`")] {
            if bytes.range(own.clone()).next().is_some() {
                self.too_soon.get_or_insert((own.start, lack));
            }
        }
    }

    /// Gives how many of the steps from `taken` on store to an extent.
    fn note_steps(&mut self, turn: &Turn, taken: usize, patch: &Patch) -> u64 {
        let (image, mut stores) = (&turn.guest.image, 0);
        for step in &turn.state.steps()[taken..] {
            match step {
                Step::Write(write)
                    if image.segment_at(write.address).is_some_and(|segment| segment.access.execute) =>
                {
                    stores += u64::from(patch.extent_at(write.address).is_some());
                    self.written.insert(write.range());
                    self.new.forget(&write.range());
                    self.unflushed.extend(write.range().filter(|_| !image.isa.patch_rules().is_coherent()));
                }
                Step::Flush(range) => {
                    self.unfetched.extend(self.unflushed.extract_if(range.clone(), |_| true))
                }
                _ => {}
            }
        }
        if !turn.state.recording.lacks_refetch {
            self.unfetched.clear();
        }
        stores
    }
}
