//! From a run that went wrong to its cause, by replays.
//!
//! If the run also fails when nothing moves, no map is to blame. Otherwise a search finds the first
//! visit whose action matters, a real move there confirms it, and a second search finds the fewest
//! words that must be left behind for the run to fail.

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::{Finding, Kind, Outcome};
use jitrig_model::image::Image;
use jitrig_targets::RegSet;
use jitrig_vm::machine::OnClobber;
use jitrig_vm::runtime::{NewRuntime, Runtime};
use jitrig_vm::{Cause, Guest, Halt, Value, Violation};

use super::describe;
use super::plan::Experiment;
use super::suspects::Suspect;
use crate::roots::visit::RootChecker;
use crate::roots::{Gc, Plan};

/// Poisoned integers to exempt, one replay each, before `auto` gives way to `move`.
const MAX_EXEMPTIONS: usize = 16;
/// Words to try one at a time, where no search is possible.
const MAX_TRIALS: usize = 32;
/// Blocks for which a replay watches calls. That is some twenty times slower than a plain run.
const EXPLAINING_BLOCKS: u64 = 20_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub image: &'a Image,
    pub new_runtime: NewRuntime<'a>,
}

/// The findings; or the integers that poison spoilt, to be left alone in another run.
type Explanation = Result<Vec<Finding>, Vec<Suspect>>;
type Totals = Result<String, Halt>;

/// What is kept of a run.
struct Ran {
    ending: Totals,
    work: u64,
    visits: u64,
    import_calls: u64,
    out_of_heap: bool,
    /// Whether a function that had to preserve a register seemed not to.
    noted_clobber: bool,
    /// Whether a frame seemed not to have the size that its record gives.
    noted_frame: bool,
    suspects: Vec<Suspect>,
}

impl Ran {
    /// Whether it returned `result`, or anything if that is unknown. A replay that has stopped
    /// collecting may fill the heap first, and then it has not gone wrong either.
    fn gives(&self, result: Option<&str>) -> bool {
        self.out_of_heap
            || (self.ending.as_deref()).is_ok_and(|own| result.is_none_or(|result| own == result))
    }

    /// A replay of this run that loops for ever need not use the whole budget to show it.
    fn replay_budget(&self, plan: &Plan) -> u64 {
        plan.limits.budget.min(4 * self.work + 1_000_000)
    }

    fn violation(&self) -> Option<&Violation> {
        match &self.ending {
            Err(Halt::Violation(violation)) => Some(violation),
            _ => None,
        }
    }
}

enum Diagnosis {
    Cause(Box<Finding>),
    /// Poison broke the run and a real move did not: these words are integers.
    Integers(Vec<Suspect>),
}

impl Subject<'_> {
    /// Runs to the end and lends the final state.
    fn inspect<T>(&self, plan: &Plan, look: impl FnOnce(&mut Guest, &dyn Runtime, Totals) -> T) -> Result<T> {
        let mut runtime = (self.new_runtime)();
        let mut guest = plan.guest(self.image, &*runtime)?;
        let ending = guest.start(&mut *runtime).and_then(|()| guest.run(&mut *runtime));
        if let (Err(Halt::Error(error)), true) = (&ending, plan.limits.deadline_passed()) {
            return Err(error.clone());
        }
        Ok(look(&mut guest, &*runtime, ending))
    }

    fn run(&self, plan: &Plan) -> Result<Ran> {
        self.inspect(plan, |guest, _, ending| summarise(guest, ending))
    }

    pub fn judge(&self, expected: Option<&str>, plan: &mut Plan) -> Result<Outcome> {
        let mut notes = Vec::new();
        loop {
            let (first, mut outcome, symptom) = self.inspect(plan, |guest, runtime, ending| {
                let mut outcome = Outcome::default();
                outcome.result = ending.as_ref().ok().cloned();
                outcome.safepoints = guest.coverage();
                outcome.notes = notes.clone();
                runtime.annotate(guest, &mut outcome);
                let symptom = describe::symptom(guest, &ending);
                (summarise(guest, ending), outcome, symptom)
            })?;
            match self.explain(plan, &first, expected, symptom, &mut outcome.notes)? {
                Ok(findings) => {
                    outcome.findings = findings;
                    return Ok(outcome);
                }
                Err(integers) if plan.exempt.len() < MAX_EXEMPTIONS && !integers.is_empty() => {
                    for suspect in integers {
                        notes.push(describe::exemption(self.image, &suspect));
                        plan.exempt.extend(suspect.exemption);
                    }
                }
                Err(_) if plan.gc == Gc::Move => {
                    bail!("the run does not repeat, so its failure has no one cause")
                }
                Err(_) => {
                    notes.push("many integers look like addresses, so every visit moved".into());
                    plan.gc = Gc::Move;
                }
            }
        }
    }

    fn explain(
        &self,
        plan: &Plan,
        first: &Ran,
        expected: Option<&str>,
        symptom: Result<Option<Finding>>,
        notes: &mut Vec<String>,
    ) -> Result<Explanation> {
        let still = Plan::new(Gc::Off, plan.limits);
        let went_right = |first: &Ran| {
            let clobber = first.noted_clobber.then(|| self.clobber_by_function(&still, &|_| true));
            let frame = first.noted_frame.then(|| self.confirmed(plan)).transpose()?.flatten();
            let frame = frame.filter(|(violation, _)| matches!(violation.cause, Cause::FrameSize { .. }));
            let clobber = clobber.transpose()?.flatten();
            Ok(Ok(clobber.into_iter().chain(frame.map(|(_, finding)| finding)).collect()))
        };
        let acted = plan.gc != Gc::Off && first.visits > 0;
        if first.ending.is_ok() && first.gives(expected) && (expected.is_some() || !acted) {
            return went_right(first);
        }
        let unmoved = acted.then(|| self.run(&still)).transpose()?;
        let Some(unmoved) = unmoved.as_ref().filter(|ran| ran.gives(expected) && !first.out_of_heap) else {
            let unmoved = unmoved.as_ref().unwrap_or(first);
            return self.explain_unmoved(plan, first, unmoved, expected, symptom).map(Ok);
        };
        let right = expected.or(unmoved.ending.as_deref().ok());
        if first.gives(right) {
            if right.is_none() {
                notes.push(
                    "the heap overflows if nothing moves, so the result was compared with nothing".into(),
                );
            }
            return went_right(first);
        }
        let mut replay = plan.clone();
        if !unmoved.out_of_heap {
            replay.limits.budget = unmoved.replay_budget(plan);
        }
        self.explain_moved(&replay, first, right, symptom)
    }

    /// A violation as seen with every call watched, which tells a wrong frame from its effects.
    fn confirmed(&self, plan: &Plan) -> Result<Option<(Violation, Finding)>> {
        self.inspect(&Plan { watched_blocks: EXPLAINING_BLOCKS, ..plan.clone() }, |guest, _, ending| {
            match ending {
                Err(Halt::Violation(violation)) => {
                    Some((*violation.clone(), describe::violation(guest, &violation)))
                }
                _ => None,
            }
        })
    }

    /// The findings of a run that fails even if nothing moves.
    fn explain_unmoved(
        &self,
        plan: &Plan,
        first: &Ran,
        unmoved: &Ran,
        expected: Option<&str>,
        symptom: Result<Option<Finding>>,
    ) -> Result<Vec<Finding>> {
        let ended_in =
            |kind: Kind| matches!(&unmoved.ending, Err(Halt::Finding(finding)) if finding.kind == kind);
        let mut replay = Plan::new(Gc::Off, plan.limits);
        replay.limits.budget = match ended_in(Kind::Timeout) {
            // Watching calls is slow, and what starts an endless loop comes early.
            true => plan.limits.budget.min(2_000_000),
            false => unmoved.replay_budget(plan),
        };
        let mended = |ran: &Ran| ran.gives(expected);
        let forbidden = self.image.convention.binds_every_function || ended_in(Kind::ClobberedRegister);
        let clobber = if matches!(unmoved.ending, Err(Halt::Error(_))) {
            None
        } else {
            let watched = Plan { watched_blocks: EXPLAINING_BLOCKS, ..replay.clone() };
            match self.clobber_by_function(&watched, &|ran| forbidden || mended(ran))? {
                None => self.clobber_by_import(&replay, unmoved, &mended)?,
                found => found,
            }
        };
        let caught = first.violation().is_some().then(|| self.confirmed(plan)).transpose()?.flatten();
        let mut findings: Vec<Finding> = clobber.into_iter().collect();
        match caught {
            // A register that was never saved cannot have been described wrongly.
            Some((Violation { cause: Cause::SavedRegister { location: None, .. }, .. }, _))
                if !findings.is_empty() => {}
            Some((_, finding)) => findings.push(finding),
            None if findings.is_empty() => {
                let watched = Plan { watched_blocks: EXPLAINING_BLOCKS, ..replay };
                let unplaced = matches!(&symptom, Ok(Some(finding)) if finding.function.is_none());
                let better = unplaced
                    .then(|| self.inspect(&watched, |guest, _, ending| describe::symptom(guest, &ending)));
                let better = better.transpose()?.and_then(|better| better.ok().flatten());
                let wrong = || describe::wrong_result(first.ending.as_deref().unwrap_or_default(), expected);
                findings.push(better.or(symptom?).unwrap_or_else(wrong));
            }
            None => {}
        }
        Ok(findings)
    }

    /// A function that does not preserve a register, if the run `counts` once that is put right. A
    /// compiler's private convention between two functions breaks nothing, and so is no finding.
    fn clobber_by_function(&self, plan: &Plan, counts: &dyn Fn(&Ran) -> bool) -> Result<Option<Finding>> {
        let repairing = Plan { on_clobber: OnClobber::Repair, ..plan.clone() };
        self.inspect(&repairing, |guest, _, ending| {
            let finding = guest.machine.clobber().map(|clobber| describe::clobber(guest, clobber));
            finding.filter(|_| counts(&summarise(guest, ending)))
        })
    }

    /// A value kept in a register that an import may clobber.
    fn clobber_by_import(
        &self,
        plan: &Plan,
        unmoved: &Ran,
        mended: &dyn Fn(&Ran) -> bool,
    ) -> Result<Option<Finding>> {
        let until = |call: u64, registers: RegSet| Plan { last_clobber: (call, registers), ..plan.clone() };
        let breaks = |call: u64, registers: RegSet| Ok(!mended(&self.run(&until(call, registers))?));
        let all = self.image.isa.abi().registers();
        if unmoved.import_calls == 0 || breaks(0, all)? {
            return Ok(None);
        }
        let call = first_true(1, unmoved.import_calls, |call| breaks(call, all))?;
        let registers =
            fewest(&all.iter().collect::<Vec<_>>(), |some| breaks(call, some.iter().copied().collect()))?;
        let Some(&register) = registers.first() else {
            return Ok(None);
        };
        self.inspect(&until(call, registers.into_iter().collect()), |guest, _, ending| {
            Some(describe::import_clobber(guest, register, &ending))
        })
    }

    /// The findings of a run that passes only if nothing moves, or the integers that broke it.
    fn explain_moved(
        &self,
        plan: &Plan,
        first: &Ran,
        right: Option<&str>,
        symptom: Result<Option<Finding>>,
    ) -> Result<Explanation> {
        let caught = first.violation().is_some().then(|| self.confirmed(plan)).transpose()?.flatten();
        let left_stale = |violation: &Violation| match violation.cause {
            Cause::BadRoot { value, .. } | Cause::BadField { value, .. } => {
                value != Value::Garbage
                    || !self.image.safepoints.iter().all(|record| record.derived.is_empty())
            }
            _ => false,
        };
        if let Some((_, finding)) = caught.as_ref().filter(|(violation, _)| !left_stale(violation)) {
            return Ok(Ok(vec![finding.clone()]));
        }
        let plan = Plan {
            audit_visit: caught.as_ref().map(|(violation, _)| violation.visit),
            // A second fault, which the run did not live to meet, would stop every replay that did.
            forgives_later_maps: caught.is_none(),
            ..plan.clone()
        };
        let cause = match self.search(&plan, first.visits, right)? {
            Some(Diagnosis::Integers(integers)) => return Ok(Err(integers)),
            Some(Diagnosis::Cause(cause)) => *cause,
            None => {
                let wrong = || describe::wrong_result(first.ending.as_deref().unwrap_or_default(), right);
                return Ok(Ok(vec![caught.map(|(_, finding)| finding).or(symptom?).unwrap_or_else(wrong)]));
            }
        };
        let Some((Violation { cause: Cause::BadRoot { .. }, .. }, mut bad_root)) = caught else {
            let unmoved = Plan { last_active_visit: 0, forgives_later_maps: false, ..plan.clone() };
            let has_second = plan.forgives_later_maps && self.run(&unmoved)?.violation().is_some();
            let second = has_second.then(|| self.confirmed(&unmoved)).transpose()?.flatten();
            return Ok(Ok([cause].into_iter().chain(second.map(|(_, finding)| finding)).collect()));
        };
        // A later map lists what an earlier one left stale. That one is at fault too if the program
        // itself goes on to use the value.
        let program_minds = !self.run(&Plan { tolerates_bad_roots: true, ..plan })?.gives(right);
        bad_root.story.push(describe::left_stale_by(&cause));
        Ok(Ok(match (program_minds, cause.location == bad_root.location) {
            (false, _) => vec![bad_root],
            (true, true) => vec![bad_root, cause],
            (true, false) => vec![cause, bad_root],
        }))
    }

    /// `None` if the run fails without any poison or move.
    fn search(&self, plan: &Plan, visits: u64, right: Option<&str>) -> Result<Option<Diagnosis>> {
        let until = |visit: u64| Plan { last_active_visit: visit, ..plan.clone() };
        let visit = first_true(0, visits, |visit| Ok(!self.run(&until(visit))?.gives(right)))?;
        if visit == 0 {
            return Ok(None);
        }
        let trying = |experiment: Experiment| Plan { experiment: Some(experiment), ..until(visit) };
        let culprits = |moves: bool, all: &Ran| -> Result<Vec<usize>> {
            let expose = |some: &[usize]| trying(Experiment::Expose { moves, only: Some(some.to_vec()) });
            fewest(&(0..all.suspects.len()).collect::<Vec<_>>(), |some| {
                Ok(!self.run(&expose(some))?.gives(right))
            })
        };
        let moved = self.run(&trying(Experiment::Expose { moves: true, only: None }))?;
        if moved.gives(right) {
            let poisoned = self.run(&trying(Experiment::Expose { moves: false, only: None }))?;
            let integers = if poisoned.gives(right) { Vec::new() } else { culprits(false, &poisoned)? };
            return Ok(Some(Diagnosis::Integers(
                integers.into_iter().map(|index| poisoned.suspects[index].clone()).collect(),
            )));
        }

        let culprits = culprits(true, &moved)?;
        let healed = trying(Experiment::Expose { moves: true, only: Some(Vec::new()) });
        let failing = trying(Experiment::Expose { moves: true, only: Some(culprits.clone()) });
        let (suspect, used_at) = match culprits.first() {
            Some(&index) => {
                (self.run(&failing)?.suspects.get(index).cloned(), self.first_use(&failing, Some(&healed))?)
            }
            None => (self.hidden_cause(&trying, right)?, self.first_use(&failing, None)?),
        };
        let finding = self.inspect(&failing, |guest, _, ending| {
            describe::cause(guest, suspect.as_ref(), used_at, &ending, right)
        })?;
        Ok(Some(Diagnosis::Cause(Box::new(finding))))
    }

    /// The cause when no word that points into an object is: a derived pointer outside every
    /// object that has the wrong base, or an address in disguise.
    fn hidden_cause(
        &self,
        trying: &dyn Fn(Experiment) -> Plan,
        right: Option<&str>,
    ) -> Result<Option<Suspect>> {
        for choice in 0..MAX_TRIALS {
            let mut ran = self.run(&trying(Experiment::Rebase(choice)))?;
            match ran.suspects.pop() {
                Some(suspect) if ran.gives(right) => return Ok(Some(suspect)),
                Some(_) => {}
                None => break,
            }
        }
        // Whatever the disguise, a word that holds an address differs when the heap starts elsewhere.
        let survey = trying(Experiment::Spoil(None));
        let here = self.run(&survey)?.suspects;
        let there = self.run(&Plan { shifts_heap: true, ..survey })?.suspects;
        let differing =
            (0..here.len().min(there.len())).filter(|&index| here[index].word != there[index].word);
        for index in differing.take(MAX_TRIALS) {
            let mut ran = self.run(&trying(Experiment::Spoil(Some(index))))?;
            if !ran.gives(right) {
                return Ok(Some(ran.suspects.swap_remove(index)));
            }
        }
        Ok(None)
    }
}

fn summarise(guest: &mut Guest, ending: Totals) -> Ran {
    Ran {
        ending,
        work: guest.machine.work(),
        visits: guest.visits(),
        import_calls: guest.import_calls,
        out_of_heap: guest.heap.overflowed,
        noted_clobber: guest.machine.clobber().is_some(),
        noted_frame: guest.machine.return_belied_claim(),
        suspects: RootChecker::of(guest).state.suspects.clone(),
    }
}

/// The least number from `low` to `high` that passes `test`, given that `high` does. A cause is
/// usually just before its effect, so the search starts from the top in growing strides.
fn first_true(mut low: u64, mut high: u64, mut test: impl FnMut(u64) -> Result<bool>) -> Result<u64> {
    let mut stride = 1;
    while low < high {
        let probe = high.saturating_sub(stride).max(low + (high - low) / 2);
        if test(probe)? {
            (high, stride) = (probe, stride.saturating_mul(4));
        } else {
            low = probe + 1;
        }
    }
    Ok(high)
}

/// A subset that passes `test` and has no member to spare, given that the whole passes.
fn fewest<T: Copy>(items: &[T], mut test: impl FnMut(&[T]) -> Result<bool>) -> Result<Vec<T>> {
    let (mut needed, mut rest) = (Vec::new(), items);
    while !rest.is_empty() && !test(&needed)? {
        let with_prefix = |len: u64| test(&[&needed, &rest[..len as usize]].concat());
        let last = first_true(1, rest.len() as u64, with_prefix)? as usize - 1;
        needed.push(rest[last]);
        rest = &rest[..last];
    }
    Ok(needed)
}
