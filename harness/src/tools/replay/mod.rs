//! Picks one run and finds the moment of its fault, for `trace` and `debug` to repeat.

mod run;

use jitrig_check::patch::{Patcher, RIVAL_FIRST, Step, StepSource, Subject};
use jitrig_check::roots::{self, Gc, RunPolicy};
use jitrig_jit::Statistics;
use jitrig_model::error::Result;
use jitrig_model::finding::{Finding, Kind, Landing};
use jitrig_model::image::Image;
use jitrig_model::stack_map::MissingRecord;
use jitrig_vm::Observer;
use jitrig_vm::machine::Event;

use crate::case::{Planned, Prepared, Settings};
use crate::report::{Run, Status};
pub(crate) use jitrig_check::patch::{step_text, write_text};
pub(crate) use run::{Replay, SLICE};

/// One run, with all that it takes to repeat it.
pub(crate) struct Followed {
    pub run: Run,
    pub case: Prepared,
    /// For a `[patch]` case, the patched image if only that one fails.
    pub image: Image,
    pub policy: RunPolicy,
    /// What is wrong with this very run.
    pub finding: Option<Finding>,
    pub patch_steps: Vec<Step>,
    pub is_patched: bool,
    /// The case's patcher function, and the image that it runs in.
    patcher: Option<(Patcher, Image)>,
    /// If the fault is a race, who makes each move.
    pub race: Option<Vec<usize>>,
}

/// The landmarks of a run, by the work done before each.
pub(crate) struct Course {
    /// The visit whose map is at fault.
    pub visit: Option<u64>,
    /// The fault, or the end of the run.
    pub end: u64,
    /// The instruction that uses the faulty value, if the run survives that.
    pub silent_use: Option<SilentUse>,
    /// With the code that the runtime installs on the way.
    pub image: Image,
}

#[derive(Clone, Copy)]
pub(crate) struct SilentUse {
    pub address: u64,
    visit: u64,
}

impl SilentUse {
    pub fn is_armed(self, replay: &Replay) -> bool {
        replay.guest.visits() >= self.visit
    }

    /// Whether it is the next instruction.
    pub fn is_next(self, replay: &Replay) -> bool {
        self.is_armed(replay) && replay.address() == self.address
    }
}

/// The first run that fails; failing that, the first in error, with a finding, or of all.
pub(crate) fn choose(plans: impl Iterator<Item = Planned>, settings: &Settings) -> Option<(Run, Planned)> {
    let rank = |run: &Run| match run.status {
        Status::Fail => 0,
        Status::Error => 1,
        Status::Pass => 2 + u8::from(run.outcome.findings.is_empty()),
        Status::Skip => 4,
    };
    let mut best: Option<(Run, Planned)> = None;
    for planned in plans {
        let run = planned.run(settings);
        if run.status == Status::Fail {
            return Some((run, planned));
        }
        if best.as_ref().is_none_or(|(old, _)| rank(&run) < rank(old)) {
            best = Some((run, planned));
        }
    }
    best
}

impl Followed {
    pub fn of(run: Run, mut case: Prepared) -> Result<Self> {
        if let Some(program) = &case.program {
            case.new_runtime = Box::new(program.runtimes(Statistics::of(&run.outcome).forced_at));
        }
        let mut image = case.image.clone();
        let mut gc = case.gc;
        let lacks_map = run.outcome.findings.iter().any(|finding| finding.kind == Kind::MissingMap);
        if case.patch.is_some() && !image.has_maps() && !lacks_map {
            (image.rules.missing_record, gc) = (MissingRecord::NoRoots, Gc::Off);
        }
        let judge = |image: &Image, expected: Option<&str>| {
            let mut policy = RunPolicy::new(gc, case.limits);
            let outcome = roots::check_with_policy(image, &|| (case.new_runtime)(), expected, &mut policy);
            // What cannot be judged can still be followed up to that point.
            let finding = outcome.ok().and_then(|found| found.findings.into_iter().next());
            (policy, finding)
        };
        let (mut policy, mut finding) = judge(&image, case.expected.as_deref());
        let (mut patch_steps, mut is_patched, mut patcher, mut race) = (Vec::new(), false, None, None);
        if let Some(prepared) = &case.patch {
            let subject = Subject { image: &image, ..prepared.subject(&case) };
            let findings = &run.outcome.findings;
            // The check may know better than a plain run, as it does of unflushed code.
            finding =
                finding.filter(|own| findings.is_empty() || findings.iter().any(|one| one.kind == own.kind));
            let told = findings.iter().find(|one| !one.schedule.is_empty()).or(findings.first());
            let is_reversed = told.is_some_and(|told| told.message.starts_with(RIVAL_FIRST));
            let (patch, source) = match is_reversed {
                true => prepared.source.reversed(&prepared.patch),
                false => (prepared.patch.clone(), prepared.source.clone()),
            };
            let is_race = told.is_some_and(|told| told.kind == Kind::PatchRace);
            let lost = is_race.then(|| subject.lost_race(&patch, &source)).transpose()?.flatten();
            let (spelt_out, patch) = subject.spelt_out(&patch, &source)?;
            image = spelt_out;
            if let Some(lost) = lost {
                race = Some(lost.order);
                if let Some(left) = lost.image {
                    (policy, image, is_patched) = (judge(&left, None).0, left, true);
                }
            } else if let (None, Ok(patched)) = (&finding, patch.applied_to(&image)) {
                let after = judge(&patched, prepared.patched.as_deref().filter(|_| !is_reversed));
                let is_reported = |own: &Finding| run.outcome.findings.iter().any(|f| f.kind == own.kind);
                if after.1.as_ref().is_some_and(is_reported) {
                    (image, (policy, finding), is_patched) = (patched, after, true);
                }
            }
            let mut scheduled = run.outcome.findings.iter().filter(|one| !one.schedule.is_empty());
            finding = finding.or(scheduled.next().cloned());
            patch_steps = patch.steps;
            if let StepSource::Function(own) = source
                && !own.calls.is_empty()
            {
                let image = own.image_for(&case.image);
                patcher = Some((own, image));
            }
        }
        Ok(Followed { run, case, image, policy, finding, patch_steps, is_patched, patcher, race })
    }

    /// The run of the case's patcher function and of its rival, if it has them: in turn, or as they race.
    pub fn replay_patcher(&self) -> Result<Option<Replay<'_>>> {
        self.patcher
            .as_ref()
            .map(|(patcher, image)| Replay::of_patcher(&self.case, image, patcher, self.race.as_deref()))
            .transpose()
    }

    /// The schedule of the patch that the run keeps to, if any.
    pub fn schedule(&self) -> &[Landing] {
        self.finding.as_ref().map_or(&[], |finding| &finding.schedule)
    }

    pub fn replay(&self, observer: Option<Observer>) -> Result<Replay<'_>> {
        let mut replay = Replay::new(&self.case, &self.image, &self.policy, observer)?;
        replay.keep_to(self.schedule());
        Ok(replay)
    }

    /// Runs once at full speed.
    pub fn course(&self) -> Result<Course> {
        let mut replay = self.replay(None)?;
        let faulty_visit = self.finding.as_ref().and_then(|finding| finding.visit);
        let (mut visit, mut end) = (None, 0);
        while replay.is_running() {
            let event = replay.run_for(u64::MAX);
            end = replay.work();
            replay.serve(event.unwrap_or(Event::Paused));
            if visit.is_none() && faulty_visit.is_some_and(|n| replay.guest.visits() >= n) {
                visit = Some(end);
            }
        }
        replay.check_clock()?;
        let image = replay.guest.image.clone().into_owned();
        let used_at = self.finding.as_ref().and_then(|finding| finding.used_at.as_ref());
        let silent_use = used_at
            .and_then(|place| Some(image.symbols.named(&place.function)?.address + place.offset))
            .filter(|&address| address != replay.address())
            .zip(faulty_visit)
            .map(|(address, visit)| SilentUse { address, visit });
        drop(replay);
        let silent_use = match silent_use {
            Some(used) => self.work_before(used)?.map(|work| (used, work)),
            None => None,
        };
        Ok(Course {
            visit,
            end: silent_use.map_or(end, |(_, work)| work),
            silent_use: silent_use.map(|(used, _)| used),
            image,
        })
    }

    fn work_before(&self, used: SilentUse) -> Result<Option<u64>> {
        let mut replay = self.replay(None)?;
        while replay.is_running() && !used.is_armed(&replay) {
            replay.advance(u64::MAX);
        }
        replay.set_stops([used.address]);
        while replay.is_running() && !used.is_next(&replay) {
            replay.advance(u64::MAX);
        }
        replay.check_clock()?;
        Ok(replay.is_running().then(|| replay.work()))
    }
}
