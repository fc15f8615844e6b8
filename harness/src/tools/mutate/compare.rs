//! Seeds faults in every record, reached or not, and puts what `verify` finds beside what a run finds.
//!
//! The two checks share no verdict logic, so a fault that a run catches is one that `verify` could.

use std::collections::{BTreeMap, BTreeSet};

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::{Finding, Kind};
use jitrig_model::image::Image;
use jitrig_model::stack_map::{Location, StackMap};
use jitrig_vm::show;
use rustc_hash::FxHashMap;

use super::maps::{self, Edit};
use super::report::{Fault, Found, Measure, Mutant, Verdict};
use super::{Mutation, caught_by, control, witness_of};
use crate::case::verification::Subject;
use crate::case::{Planned, Prepared};
use crate::report::{Run, Status};

/// What verifying one record costs, in guest work.
const RECORD_COST: u64 = 2000;

enum Seed {
    InOneRecord(Edit),
    /// The entries that name one value, each with the index of its record.
    DropValue(Vec<(usize, Location)>),
}

impl Mutation {
    pub(super) fn compare(&self, planned: &Planned, run: &Run, measure: &mut Measure) -> Result<()> {
        if let Some((mut case, mut subject, cost)) = self.runnable(planned, run, measure)? {
            return self.compare_in(&mut subject, Some(&mut case), cost, measure);
        }
        for subject in planned.subjects(&self.settings, None) {
            self.compare_in(&mut subject?, None, 0, measure)?;
        }
        Ok(())
    }

    /// The case, the image that it runs and what that costs, if a run can judge faults in it.
    fn runnable(
        &self,
        planned: &Planned,
        run: &Run,
        measure: &mut Measure,
    ) -> Result<Option<(Prepared, Subject, u64)>> {
        if run.status != Status::Pass {
            let cause = run.message.as_ref().or(run.outcome.findings.first().map(|finding| &finding.message));
            measure
                .notes
                .extend(cause.map(|cause| format!("nothing is run, since that does not pass: {cause}")));
            return Ok(None);
        }
        let mut case = planned.prepare(&self.settings)?;
        let program = case.program.take();
        let Some(witness) = witness_of(&mut case, &mut Measure::new("", None))? else {
            measure.notes.push("nothing is run, since the run is too long or has the collector off".into());
            return Ok(None);
        };
        control(case.check())?;
        let subject = planned.subject_of(witness.run.image, program.as_ref(), case.limits)?;
        Ok(Some((case, subject, witness.cost)))
    }

    fn compare_in(
        &self,
        subject: &mut Subject,
        mut case: Option<&mut Prepared>,
        cost: u64,
        measure: &mut Measure,
    ) -> Result<()> {
        let verify = |subject: &Subject| jitrig_verify::verify(&subject.image, &subject.facts, 1, &|_, _| ());
        let before = verify(subject);
        if before.total > 0 && before.verified == 0 {
            bail!("none of its safepoints could be verified");
        }
        if let Some(first) = before.findings.first() {
            measure
                .notes
                .push(format!("`verify` fails it already, so only new findings count: {}", first.message));
        }
        let known =
            [&before.findings, &before.suspects].map(|all| BTreeSet::from_iter(all.iter().map(identity)));
        for seed in self.sample(seeds(subject), cost + RECORD_COST * before.total, measure, Seed::fault) {
            let mut records = seed.applied(&subject.image);
            let checked = case.as_deref_mut().map(|case| {
                let checked = maps::check(case, &subject.image, &records);
                caught_by(case, checked)
            });
            let verdict = match checked.transpose()? {
                Some(Some(by)) => Verdict::Caught { by },
                Some(None) => Verdict::Passed,
                None => Verdict::NotRun,
            };
            maps::exchange(&mut subject.image, &mut records);
            let after = verify(subject);
            maps::exchange(&mut subject.image, &mut records);
            let is_new =
                |all: &[Finding], known: &BTreeSet<_>| all.iter().any(|one| !known.contains(&identity(one)));
            let found = match () {
                () if is_new(&after.findings, &known[0]) => Found::Error,
                () if is_new(&after.suspects, &known[1]) => Found::Suspect,
                () => Found::Nothing,
            };
            measure.mutants.push(Mutant { verify: Some(found), ..seed.reported(&subject.image, verdict) });
        }
        Ok(())
    }
}

fn identity(finding: &Finding) -> (Kind, Option<String>, Option<u64>, Option<String>) {
    (finding.kind, finding.function.clone(), finding.offset, finding.location.clone())
}

fn seeds(Subject { image, facts, .. }: &Subject) -> Vec<Seed> {
    let size =
        |record: &StackMap| match image.frame_rule(record.address, Some(record)).map(|rule| rule.caller_sp) {
            Some((base, size @ 0..)) if base == image.convention.sp => size as u64,
            // A frame that hangs from another register is at least as large as its slots show.
            _ => {
                let slots = record.roots.iter().map(|root| match *root {
                    Location::Memory { base, offset: offset @ 0.. } if base == image.convention.sp => {
                        offset as u64
                    }
                    _ => 0,
                });
                slots.max().unwrap_or(0)
            }
        };
    let sizes = BTreeMap::from_iter(image.safepoints.iter().map(|record| (record.address, size(record))));
    let indices =
        FxHashMap::from_iter(image.safepoints.iter().enumerate().map(|(index, one)| (one.address, index)));
    let values = jitrig_verify::listed_values(image, facts).into_iter().filter_map(|entries| {
        // The analysis also lists values at places that have no record to edit.
        let in_record = |(address, location)| Some((*indices.get(&address)?, location));
        let entries = Vec::from_iter(entries.into_iter().filter_map(in_record));
        (!entries.is_empty()).then_some(Seed::DropValue(entries))
    });
    maps::edits(image, &sizes).into_iter().map(Seed::InOneRecord).chain(values).collect()
}

impl Seed {
    fn fault(&self) -> Fault {
        match self {
            Seed::InOneRecord(edit) => edit.change.fault(),
            Seed::DropValue(_) => Fault::DropValue,
        }
    }

    /// The records with the fault in them, each with its index.
    fn applied(&self, image: &Image) -> Vec<(usize, StackMap)> {
        let entries = match self {
            Seed::InOneRecord(edit) => return vec![(edit.record, edit.applied(image))],
            Seed::DropValue(entries) => entries,
        };
        let mut records = BTreeMap::new();
        for &(index, location) in entries {
            let record = records.entry(index).or_insert_with(|| image.safepoints[index].clone());
            record.roots.retain(|&root| root != location);
            record.narrow.retain(|&root| root != location);
            record.derived.retain(|derived| derived.pointer != location && derived.base != location);
        }
        records.into_iter().collect()
    }

    fn reported(&self, image: &Image, verdict: Verdict) -> Mutant {
        let (index, location) = match self {
            Seed::InOneRecord(edit) => return edit.reported(image, verdict),
            Seed::DropValue(entries) => entries[0],
        };
        Mutant {
            fault: Fault::DropValue,
            place: show::return_place(image, image.safepoints[index].address),
            change: format!("drop the value in {} from every map", show::location(image, location)),
            verdict,
            verify: None,
        }
    }
}
