//! Measures the checks and a user's tests, by seeding one fault at a time into a passing run.
//!
//! Invariant: a fault that the check lets through counts as harmless only on evidence from
//! `witness` or `views`, which use none of the check's verdicts. Without it, the fault is missed.
//!
//! Says nothing about safepoints that the run does not reach; the report lists those.

mod barriers;
mod compare;
mod comparison;
mod compiler;
mod maps;
mod parking;
mod patches;
mod report;
#[cfg(test)]
mod tests;
mod views;
mod witness;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jitrig_check::patch::StepSource;
use jitrig_check::roots::Gc;
use jitrig_jit::Statistics;
use jitrig_jit::faults::FaultKind;
use jitrig_model::error::{Error, Result, bail};
use jitrig_model::finding::Outcome;
use jitrig_targets::Isa;
use serde::{Deserialize, Serialize};

use crate::case::{self, Planned, Prepared, Settings};
use crate::report::Status;
use crate::report::shard::{Shard, ShardOfSuite, stable_hash};
use crate::suite::cases::{Filter, fingerprint, is_in_shard};
use crate::suite::discover;
use crate::suite::pool::Job;
use report::{Evidence, Mutant, Verdict};
pub(crate) use report::{Fault, Measure, Summary};
use views::Views;
use witness::Witness;

/// Faults seeded in one run, unless the user says: as many as this much work pays for.
const WORK_FOR_FAULTS: u64 = 100_000_000;
const DEFAULT_COUNT: (u64, u64) = (8, 200);

#[derive(Serialize, Deserialize)]
pub(crate) struct Mutation {
    pub settings: Settings,
    /// The most faults to seed in each of a run's maps, its patch and its compiler.
    pub count: Option<u64>,
    /// The kinds of fault to seed. Empty means all.
    pub faults: Vec<Fault>,
    /// Whether `verify` judges each fault too.
    pub is_static: bool,
    pub filter: Filter,
    pub shard: Option<Shard>,
}

impl Job for Mutation {
    const NAME: &str = "mutation";
    type Input = case::Source;
    /// Each has the run's index among the selected runs of its case.
    type Step = (usize, Planned);
    type Label = (usize, String, Option<Isa>);
    type Output = (usize, Measure);

    fn source(source: &case::Source) -> &case::Source {
        source
    }

    fn plan(&self, source: &case::Source) -> Vec<Self::Step> {
        let runs = self.filter.runs(source, &self.settings).into_iter().enumerate();
        runs.filter(|(_, planned)| is_in_shard(self.shard, key(source), planned)).collect()
    }

    fn label(&self, (index, planned): &Self::Step) -> Self::Label {
        (*index, planned.name.clone(), planned.isa)
    }

    fn perform(&self, _: &case::Source, (index, planned): &Self::Step) -> Self::Output {
        (*index, self.measure(planned))
    }

    fn lost(&self, source: &case::Source, label: Option<Self::Label>, cause: Error) -> Self::Output {
        let (index, name, isa) = label.unwrap_or_else(|| (0, source.name.clone(), None));
        (index, Measure::new(&name, isa).stopped(Status::Error, cause.to_string()))
    }

    fn timeout(&self) -> Option<Duration> {
        self.settings.timeout
    }
}

/// What decides the shards of a case's runs.
fn key(source: &case::Source) -> u64 {
    stable_hash(discover::identity(source.name.as_ref(), source.name.as_ref()))
}

impl Mutation {
    /// What the report of a shard says of the suite of these `sources`.
    pub fn shard_of(&self, sources: &[case::Source]) -> Option<ShardOfSuite> {
        let shard = self.shard?;
        let flags = ("mutate", &self.filter, self.count, &self.faults, self.is_static);
        let suite = fingerprint(sources.iter().map(|source| (key(source), source)), &self.settings, flags);
        let selected = sources.iter().filter(|source| !self.filter.runs(source, &self.settings).is_empty());
        Some(ShardOfSuite { shard, suite, cases: selected.count() as u64, notes: Vec::new() })
    }

    fn measure(&self, planned: &Planned) -> Measure {
        let run = planned.run(&self.settings);
        let mut measure = Measure::new(&run.case, run.isa);
        let findings = &run.outcome.findings;
        let refusal = match (run.status, findings.first()) {
            (Status::Pass, None) => None,
            (Status::Pass, Some(finding)) => {
                Some((Status::Skip, format!("it already has the finding {}", finding.kind)))
            }
            _ if self.is_static && run.isa.is_some() => None,
            (Status::Fail, first) => {
                let cause = first.map(|finding| format!("{}: {}", finding.kind, finding.message));
                let cause = run.message.clone().or(cause).unwrap_or_default();
                Some((Status::Error, format!("it must pass before it is mutated, and fails: {cause}")))
            }
            (status, _) => Some((status, run.message.clone().unwrap_or_default())),
        };
        if let Some((status, message)) = refusal {
            return measure.stopped(status, message);
        }
        if self.is_static {
            let has_no_maps = run.status == Status::Pass && run.outcome.safepoints.total == 0;
            return match if has_no_maps { Ok(()) } else { self.compare(planned, &run, &mut measure) } {
                Ok(()) => measure.concluded(),
                Err(error) => measure.stopped(Status::Error, error.to_string()),
            };
        }
        // What ran but cannot be prepared is not one image, as a `[sequence]` case is not.
        let mut case = match planned.prepare(&self.settings) {
            Ok(case) => case,
            Err(error) => return measure.stopped(Status::Skip, error.to_string()),
        };
        let chances = Statistics::of(&run.outcome).fault_chances;
        measure.unreached = run.outcome.safepoints.unreached;
        let has_maps = run.outcome.safepoints.total > 0;
        let seeded = self.seed_patch(&mut case, &mut measure).and_then(|()| {
            let witness = if has_maps { witness_of(&mut case, &mut measure)? } else { None };
            let Some(witness) = witness else {
                return Ok(());
            };
            self.seed_maps(&mut case, &witness, &mut measure)?;
            self.seed_parking(&case, &witness, &mut measure)?;
            self.seed_barriers(&mut case, &witness, &mut measure)?;
            self.seed_compiler(planned, &case, &witness, &chances, &mut measure)
        });
        match seeded {
            Ok(()) => measure.concluded(),
            Err(error) => measure.stopped(Status::Error, error.to_string()),
        }
    }

    fn seed_maps(&self, case: &mut Prepared, witness: &Witness, measure: &mut Measure) -> Result<()> {
        control(case.check())?;
        let image = &witness.run.image;
        let edits = maps::edits(image, &witness.frame_sizes);
        for edit in self.sample(edits, witness.cost, measure, |edit| edit.change.fault()) {
            let checked = maps::check(case, image, &[(edit.record, edit.applied(image))]);
            let evidence = || witness.evidence(case, edit.record, edit.applied(image));
            let verdict = verdict(case, checked, evidence)?;
            measure.mutants.push(edit.reported(image, verdict));
        }
        Ok(())
    }

    fn seed_parking(&self, case: &Prepared, witness: &Witness, measure: &mut Measure) -> Result<()> {
        let image = &witness.run.image;
        for parked in self.sample(parking::operands(image), witness.cost, measure, |_| Fault::ParkRegister) {
            let verdict =
                verdict(case, parking::check(case, parked), || witness.evidence_on_loss(case, parked))?;
            measure.mutants.push(parking::reported(image, parked, verdict));
        }
        Ok(())
    }

    fn seed_barriers(&self, case: &mut Prepared, witness: &Witness, measure: &mut Measure) -> Result<()> {
        let Some(sites) = barriers::sites(case)? else {
            measure
                .notes
                .push("the write barriers are left alone, since the run is too long to trace".into());
            return Ok(());
        };
        for site in self.sample(sites, witness.cost, measure, |_| Fault::DropWriteBarrier) {
            let checked = site.check_without(case);
            let verdict =
                verdict(case, checked, || Ok((!site.is_needed).then(|| [Evidence::Redundant].into())))?;
            measure.mutants.push(site.reported(&case.image, verdict));
        }
        Ok(())
    }

    fn seed_compiler(
        &self,
        planned: &Planned,
        case: &Prepared,
        witness: &Witness,
        chances: &BTreeMap<FaultKind, u64>,
        measure: &mut Measure,
    ) -> Result<()> {
        for slip in self.sample(compiler::slips(chances), witness.cost, measure, |slip| slip.fault) {
            let mut faulty = slip.prepared(planned, &self.settings)?;
            (faulty.program, faulty.limits) = (None, case.limits);
            let checked = faulty.check();
            let address = (checked.as_ref().ok()).and_then(|outcome| Statistics::of(outcome).fault_address);
            let verdict = verdict(case, checked, || Ok(slip.evidence(witness, address)))?;
            measure.mutants.push(slip.reported(&witness.run.image, address, verdict));
        }
        Ok(())
    }

    fn seed_patch(&self, case: &mut Prepared, measure: &mut Measure) -> Result<()> {
        let Some(mut prepared) = case.patch.take() else {
            return Ok(());
        };
        if !prepared.patch.allow.is_empty() {
            measure.notes.push("the patch is left alone, since it waives findings".into());
            return Ok(());
        }
        if matches!(&prepared.source, StepSource::Function(patcher) if patcher.calls.is_empty()) {
            measure.notes.push("the patch is left alone, since the thread makes it itself".into());
            return Ok(());
        }
        let original;
        (case.image, original) = prepared.subject(case).spelt_out(&prepared.patch, &prepared.source)?;
        (prepared.patch, prepared.source) = (original.clone(), StepSource::Steps);
        control(prepared.check(case))?;
        let mut views = Views::of(case, &original)?;
        let edits = patches::edits(&original.steps);
        for edit in self.sample(edits, views.cost, measure, |edit| edit.fault) {
            prepared.patch = edit.applied(&original);
            let verdict = verdict(case, prepared.check(case), || views.evidence(&prepared.patch))?;
            measure.mutants.push(edit.reported(&case.image, &original.steps, verdict));
        }
        Ok(())
    }

    /// A seeded choice that takes from each kind of fault in turn, in the original order.
    fn sample<T>(
        &self,
        mut all: Vec<T>,
        cost: u64,
        measure: &mut Measure,
        fault: impl Fn(&T) -> Fault,
    ) -> Vec<T> {
        all.retain(|one| self.faults.is_empty() || self.faults.contains(&fault(one)));
        let affordable = (WORK_FOR_FAULTS / cost.max(1)).clamp(DEFAULT_COUNT.0, DEFAULT_COUNT.1);
        let count = self.count.unwrap_or(affordable).min(all.len() as u64);
        measure.possible += all.len() as u64;
        let mut order: Vec<usize> = (0..all.len()).collect();
        fastrand::Rng::with_seed(self.seed()).shuffle(&mut order);
        let mut turns = BTreeMap::<Fault, u64>::new();
        order.sort_by_cached_key(|&index| {
            *turns.entry(fault(&all[index])).and_modify(|turn| *turn += 1).or_default()
        });
        let chosen: BTreeSet<usize> = order.into_iter().take(count as usize).collect();
        let numbered = all.into_iter().enumerate();
        numbered.filter_map(|(index, one)| chosen.contains(&index).then_some(one)).collect()
    }

    pub fn seed(&self) -> u64 {
        self.settings.seed.unwrap_or(0)
    }
}

/// Makes `case` just the run that the witness has seen, so that verdicts and evidence are of one run.
fn witness_of(case: &mut Prepared, measure: &mut Measure) -> Result<Option<Witness>> {
    (case.patch, case.program) = (None, None);
    let (witness, excuse) = match case.gc {
        Gc::Off => (None, "the collector is off"),
        _ => (Witness::of(case)?, "the run is too long to trace; give it less to do"),
    };
    match &witness {
        // A fault may make the run endless.
        Some(witness) => case.limits.budget = case.limits.budget.min(4 * witness.run.work + 1_000_000),
        None => measure.notes.push(format!("the maps are left alone, since {excuse}")),
    }
    Ok(witness)
}

/// Faults go into a changed copy of the case. If that failed by itself, each would seem to be caught.
fn control(checked: Result<Outcome>) -> Result<()> {
    match checked?.findings.first() {
        Some(finding) => bail!("with no fault seeded, the run to be mutated fails: {}", finding.message),
        None => Ok(()),
    }
}

fn caught_by(case: &Prepared, checked: Result<Outcome>) -> Result<Option<String>> {
    match checked {
        Ok(outcome) => Ok(outcome.findings.first().map(|finding| finding.kind.to_string())),
        Err(error) if case.limits.deadline_passed() => Err(error),
        // The test no longer passes, though nothing names the fault.
        Err(_) => Ok(Some("error".into())),
    }
}

fn verdict(
    case: &Prepared,
    checked: Result<Outcome>,
    evidence: impl FnOnce() -> Result<Option<BTreeSet<Evidence>>>,
) -> Result<Verdict> {
    Ok(match caught_by(case, checked)? {
        Some(by) => Verdict::Caught { by },
        None => evidence()?.map_or(Verdict::Missed, |evidence| Verdict::Harmless { evidence }),
    })
}
