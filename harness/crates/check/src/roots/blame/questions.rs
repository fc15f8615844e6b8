//! The questions that are put to a failing run, in order. Each gives a verdict, or notes what it
//! has learnt for the next.

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::{Finding, Kind};
use jitrig_vm::machine::OnClobber;
use jitrig_vm::{Cause, Halt, MapFault, WordKind, show};
use rustc_hash::FxHashSet;

use super::describe;
use super::replayer::{Replayer, RunSummary};
use super::search::{fewest, first_true};
use super::suspects::Suspect;
use crate::roots::RunPolicy;
use crate::roots::checker::RootChecker;
use crate::roots::policy::{Experiment, OutParameter};
use crate::roots::stores::HeapWord;

/// Words to try one at a time, where no search is possible.
const MAX_TRIALS: usize = 32;

type Question = fn(&Replayer, &mut Failure) -> Result<Option<Verdict>>;

const QUESTIONS: &[Question] = &[
    does_it_repeat,
    is_the_result_narrow,
    is_a_spoilt_register_used,
    is_a_map_to_blame,
    do_objects_hold_integers,
    is_the_frame_described_rightly,
    which_visit,
    is_it_below_the_stack,
    was_it_an_integer,
    which_location,
    is_it_a_result,
    is_the_base_wrong,
    is_it_in_disguise,
];

pub(super) fn ask(replayer: &Replayer, mut failure: Failure) -> Result<Verdict> {
    for question in QUESTIONS {
        if let Some(verdict) = question(replayer, &mut failure)? {
            return Ok(verdict);
        }
    }
    where_is_it_used(replayer, failure).map(Verdict::Findings)
}

pub(super) enum Verdict {
    Findings(Vec<Finding>),
    /// Poison broke the run and a real move did not: these words are integers, to be left alone in
    /// another run.
    Integers(Vec<Suspect>),
    /// Likewise these words of conservative objects.
    HeapIntegers(FxHashSet<HeapWord>),
    /// A slot that holds a result as its call returns, to be kept valid there in another run.
    OutParameter(OutParameter),
    /// Only so much of the result is to count in another run.
    NarrowResult {
        bytes: u64,
        is_signed: bool,
    },
}

/// A run that went wrong, and what is known of it so far.
pub(super) struct Failure<'f> {
    /// What replays start from.
    policy: RunPolicy,
    first: &'f RunSummary,
    /// What its ending says for itself.
    symptom: Result<Option<Finding>>,
    /// The run with nothing moved, which may be the first.
    unmoved: &'f RunSummary,
    passes_unmoved: bool,
    expected: Option<&'f str>,
    /// The variant of spoilt registers with which a run that seemed right goes otherwise.
    differing_variant: Option<usize>,
    /// The result that is expected, or else that of the unmoved run.
    right: Option<&'f str>,
    /// What a visit caught a map doing.
    caught: Option<(MapFault, Finding)>,
    /// The first visit whose action matters, and how many words it could be blamed for.
    visit: u64,
    suspects: usize,
    /// The fewest of those that must be left stale, by their order.
    culprits: Vec<usize>,
    suspect: Option<Suspect>,
}

impl<'f> Failure<'f> {
    pub fn new(
        policy: &RunPolicy,
        first: &'f RunSummary,
        unmoved: Option<&'f RunSummary>,
        expected: Option<&'f str>,
        symptom: Result<Option<Finding>>,
        differing_variant: Option<usize>,
    ) -> Self {
        let passing = unmoved.filter(|unmoved| unmoved.gives(expected) && !first.out_of_heap);
        Failure {
            policy: policy.clone(),
            first,
            symptom,
            unmoved: unmoved.unwrap_or(first),
            passes_unmoved: passing.is_some(),
            right: expected.or_else(|| passing?.ending.as_deref().ok()),
            expected,
            differing_variant,
            caught: None,
            visit: 0,
            suspects: 0,
            culprits: Vec::new(),
            suspect: None,
        }
    }

    /// A replay whose visit at fault makes an experiment, and whose later ones do nothing.
    fn trying(&self, experiment: Experiment) -> RunPolicy {
        RunPolicy { experiment: Some(experiment), last_active_visit: self.visit, ..self.policy.clone() }
    }

    fn leaving_stale(&self, moves: bool, only: &[usize]) -> RunPolicy {
        self.trying(Experiment::LeaveStale { moves, only: Some(only.to_vec()) })
    }

    /// The fewest of the visit's first `suspects` that break the run if they are left stale.
    fn culprits(&self, replayer: &Replayer, moves: bool, suspects: usize) -> Result<Vec<usize>> {
        fewest(&Vec::from_iter(0..suspects), |some| {
            Ok(!replayer.run(&self.leaving_stale(moves, some))?.gives(self.right))
        })
    }

    fn below_stack(&self, replayer: &Replayer) -> Result<Option<Finding>> {
        let overwriting =
            |only: Option<&[usize]>| self.trying(Experiment::OverwriteBelowStack(only.map(Vec::from)));
        replayer.below_stack(&overwriting, self.right)
    }

    fn confirm_map_fault(&mut self, replayer: &Replayer) -> Result<()> {
        if self.first.map_fault().is_some() {
            self.caught = replayer.confirmed(&self.policy)?;
        }
        Ok(())
    }

    /// `found`, or else what the first run's ending says for itself.
    fn or_symptom(&self, found: Option<Finding>) -> Result<Finding> {
        let wrong = || describe::wrong_result(self.first.ending.as_deref().unwrap_or_default(), self.right);
        Ok(found.or(self.symptom.clone()?).unwrap_or_else(wrong))
    }
}

/// With no expected result, that of the unmoved run counts as right only if it comes again.
fn does_it_repeat(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    let (Ok(result), None) = (&failure.unmoved.ending, failure.expected) else {
        return Ok(None);
    };
    let mut again = failure.policy.gc_off();
    again.limits.budget = failure.unmoved.replay_budget(&again);
    if !replayer.run(&again)?.gives(Some(result)) {
        if failure.first.ending.is_ok() {
            bail!(
                "not checkable: the result differs from run to run, as if the code read a clock or random numbers; make the entry return something that repeats"
            );
        }
        failure.right = None;
    }
    Ok(None)
}

/// It is if its high bytes, and only those, depend on where the heap is or on spoilt registers.
fn is_the_result_narrow(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    let Failure { policy, expected, .. } = &*failure;
    let is_open = policy.result_width.is_none() && failure.first.ending.is_ok();
    let Some(here) = failure.unmoved.result_word.filter(|_| is_open) else {
        return Ok(None);
    };
    let mut elsewhere = RunPolicy { shifts_heap: true, spoiling: 1, ..policy.gc_off() };
    elsewhere.limits.budget = failure.unmoved.replay_budget(policy);
    let Some(there) = replayer.run(&elsewhere)?.result_word.filter(|&there| there != here) else {
        return Ok(None);
    };
    let same_bytes = u64::from((here ^ there).trailing_zeros() / 8);
    let widths = [4, 2, 1].into_iter().filter(|&bytes| bytes <= same_bytes);
    let fits = |&(bytes, is_signed): &(u64, bool)| {
        expected.is_none_or(|expected| expected == show::low_bytes(here, bytes, is_signed))
    };
    let Some((bytes, is_signed)) = widths.flat_map(|bytes| [(bytes, false), (bytes, true)]).find(fits) else {
        return Ok(None);
    };
    // Assembly that gives the whole word unless imports spoil registers means to give the whole word.
    let is_clobbered = replayer.image.convention.binds_every_function
        && expected.is_some()
        && replayer.run(&policy.unspoilt())?.gives(*expected);
    Ok((!is_clobbered).then_some(Verdict::NarrowResult { bytes, is_signed }))
}

/// It is if the run goes the same way with nothing moved, and otherwise when imports leave other values.
fn is_a_spoilt_register_used(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    let agrees = failure.unmoved.ending.as_ref().ok() == failure.first.ending.as_ref().ok();
    let Some(variant) = failure.differing_variant.filter(|_| agrees) else {
        return Ok(None);
    };
    let clobber = replayer.clobber_by_variant(&failure.policy, variant, failure.first.import_calls)?;
    Ok(Some(Verdict::Findings(Vec::from_iter(clobber))))
}

/// Not if the run fails with nothing moved. Then a clobbered register may be.
fn is_a_map_to_blame(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    let unmoved = failure.unmoved;
    if failure.passes_unmoved {
        if !unmoved.out_of_heap {
            failure.policy.limits.budget = unmoved.replay_budget(&failure.policy);
        }
        return Ok(None);
    }
    let ended_in =
        |kind: Kind| matches!(&unmoved.ending, Err(Halt::Symptom(finding)) if finding.kind == kind);
    let mut replay = failure.policy.gc_off();
    replay.limits.budget = match ended_in(Kind::Timeout) && !unmoved.noted_clobber {
        // Each replay would spend the whole budget, and what starts an endless loop mostly comes early.
        true => replay.limits.budget.min(2_000_000),
        false => unmoved.replay_budget(&replay),
    };
    let right = failure.right;
    let passes = |run: &RunSummary| run.gives(right);
    let forbidden = replayer.image.convention.binds_every_function || ended_in(Kind::ClobberedRegister);
    let clobber = || {
        let by_function =
            replayer.clobber_by_function(&replay, OnClobber::Repair, &|run| forbidden || passes(run));
        (by_function.transpose())
            .or_else(|| replayer.wrong_pop(&replay, &unmoved.pops, &passes).transpose())
            .or_else(|| replayer.clobber_by_import(&replay, unmoved.import_calls, &passes).transpose())
    };
    let is_checkable = !matches!(unmoved.ending, Err(Halt::Error(_)));
    let mut findings = Vec::from_iter(is_checkable.then(clobber).flatten().transpose()?);
    failure.confirm_map_fault(replayer)?;
    match failure.caught.take() {
        // A register that was never saved cannot have been described wrongly.
        Some((MapFault { cause: Cause::SavedRegister { location: None, .. }, .. }, _))
            if !findings.is_empty() => {}
        Some((_, finding)) => findings.push(finding),
        None if findings.is_empty() => findings.push(failure.or_symptom(None)?),
        None => {}
    }
    Ok(Some(Verdict::Findings(findings)))
}

/// A word of a conservative object is an integer if it is the same wherever the heap starts.
fn do_objects_hold_integers(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    if !failure.first.saw_ambiguous_word || failure.policy.heap_integers.is_some() {
        return Ok(None);
    }
    let words = |shifts_heap| {
        let survey =
            RunPolicy { shifts_heap, surveys_heap_words: true, reclaims: false, ..failure.policy.gc_off() };
        replayer
            .inspect(&survey, |guest, _, _| FxHashSet::from_iter(RootChecker::of(guest).heap_words.clone()))
    };
    let integers = &words(false)? & &words(true)?;
    Ok((!integers.is_empty()).then_some(Verdict::HeapIntegers(integers)))
}

/// What a visit catches is the cause, unless it is a word that an earlier visit may have left stale.
fn is_the_frame_described_rightly(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    failure.confirm_map_fault(replayer)?;
    let left_stale = |fault: &MapFault| match fault.cause {
        Cause::BadRoot { value, .. } | Cause::BadField { value, .. } => {
            value != WordKind::Garbage
                || replayer.image.safepoints.iter().any(|record| !record.derived.is_empty())
        }
        Cause::MissingBarrier(ref missing) => missing.saw_stale_argument,
        _ => false,
    };
    let own = failure.caught.as_ref().filter(|(fault, _)| !left_stale(fault));
    let Some(own) = own.map(|(_, finding)| finding.clone()) else { return Ok(None) };
    // A word that seems unwritten is an interrupt's doing if the code has loaded it from below sp.
    if failure.first.met_overwritten_word
        && which_visit(replayer, failure)?.is_none()
        && let Some(below) = failure.below_stack(replayer)?.filter(|below| below.used_at.is_some())
    {
        return Ok(Some(Verdict::Findings(vec![below])));
    }
    Ok(Some(Verdict::Findings(vec![own])))
}

/// The least k such that the run fails when only the first k visits act.
fn which_visit(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    failure.policy.audit_visit = failure.caught.as_ref().map(|(fault, _)| fault.visit);
    // A second fault, which the run did not live to meet, would stop every replay that did.
    failure.policy.forgives_later_maps = failure.caught.is_none();
    let until = |visit: u64| RunPolicy { last_active_visit: visit, ..failure.policy.clone() };
    let fails = |visit| Ok(!replayer.run(&until(visit))?.gives(failure.right));
    failure.visit = first_true(0, failure.first.visits, fails)?;
    if failure.visit > 0 {
        return Ok(None);
    }
    let caught = failure.caught.take().map(|(_, finding)| finding);
    Ok(Some(Verdict::Findings(vec![failure.or_symptom(caught)?])))
}

/// It is if that visit is an interrupt, and breaks the run without touching any reference.
fn is_it_below_the_stack(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    if replayer.image.interruptible.is_empty() {
        return Ok(None);
    }
    Ok(failure.below_stack(replayer)?.map(|finding| Verdict::Findings(vec![finding])))
}

/// It was if the run passes when that visit really moves, and does not poison.
fn was_it_an_integer(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    let leave_all = |moves| replayer.run(&failure.trying(Experiment::LeaveStale { moves, only: None }));
    let moved = leave_all(true)?;
    if !moved.gives(failure.right) {
        failure.suspects = moved.suspects.len();
        return Ok(None);
    }
    let poisoned = leave_all(false)?;
    let integers = match poisoned.gives(failure.right) {
        true => Vec::new(),
        false => failure.culprits(replayer, false, poisoned.suspects.len())?,
    };
    Ok(Some(Verdict::Integers(integers.into_iter().map(|index| poisoned.suspects[index].clone()).collect())))
}

/// Keeps some of the omitted words valid, and finds the fewest that must be left behind.
fn which_location(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    failure.culprits = failure.culprits(replayer, true, failure.suspects)?;
    if let Some(&index) = failure.culprits.first() {
        let failing = replayer.run(&failure.leaving_stale(true, &failure.culprits))?;
        failure.suspect = failing.suspects.get(index).cloned();
    }
    Ok(None)
}

/// It is if the visit came as a call returned, and the call has stored it.
fn is_it_a_result(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    let Some(suspect) = &failure.suspect else { return Ok(None) };
    let slot = suspect.past_call.zip(suspect.exemption).map(|((record, _), slot)| (record, slot));
    let is_new = slot.is_some_and(|slot| !failure.policy.out_parameters.contains(&slot));
    let is_result = is_new && replayer.is_out_parameter(&failure.leaving_stale(true, &[]), suspect)?;
    Ok(slot.filter(|_| is_result).map(Verdict::OutParameter))
}

/// With no culprit, a derived pointer that lies outside every object may have the wrong base.
fn is_the_base_wrong(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    if !failure.culprits.is_empty() {
        return Ok(None);
    }
    for choice in 0..MAX_TRIALS {
        let mut run = replayer.run(&failure.trying(Experiment::TryOtherBase(choice)))?;
        let Some(suspect) = run.suspects.pop() else { break };
        if run.gives(failure.right) {
            failure.suspect = Some(suspect);
            break;
        }
    }
    Ok(None)
}

/// Whatever the disguise, a word that holds an address differs when the heap starts elsewhere.
fn is_it_in_disguise(replayer: &Replayer, failure: &mut Failure) -> Result<Option<Verdict>> {
    if !failure.culprits.is_empty() || failure.suspect.is_some() {
        return Ok(None);
    }
    let survey = failure.trying(Experiment::CorruptPlainWord(None));
    let here = replayer.run(&survey)?.suspects;
    let there = replayer.run(&RunPolicy { shifts_heap: true, ..survey })?.suspects;
    let differing = (0..here.len().min(there.len())).filter(|&index| here[index].word != there[index].word);
    for index in differing.take(MAX_TRIALS) {
        let mut run = replayer.run(&failure.trying(Experiment::CorruptPlainWord(Some(index))))?;
        if !run.gives(failure.right) {
            failure.suspect = Some(run.suspects.swap_remove(index));
            break;
        }
    }
    Ok(None)
}

/// Steps a failing run beside one that keeps the culprits valid. Gives the findings.
fn where_is_it_used(replayer: &Replayer, failure: Failure) -> Result<Vec<Finding>> {
    let failing = failure.leaving_stale(true, &failure.culprits);
    let kept_valid = (!failure.culprits.is_empty()).then(|| failure.leaving_stale(true, &[]));
    let used_at = replayer.first_use(&failing, kept_valid.as_ref())?;
    let cause = replayer.inspect(&failing, |guest, _, ending| {
        match failure.suspect.as_ref().and_then(|suspect| suspect.out_of_sight(guest)) {
            Some(error) => Err(error),
            None => Ok(describe::cause(guest, failure.suspect.as_ref(), used_at, &ending, failure.right)),
        }
    })??;
    let Failure { policy, caught, right, .. } = failure;
    let Some((MapFault { cause: Cause::BadRoot { .. }, .. }, mut bad_root)) = caught else {
        let unmoved = RunPolicy { last_active_visit: 0, forgives_later_maps: false, ..policy.clone() };
        let has_second = policy.forgives_later_maps && replayer.run(&unmoved)?.map_fault().is_some();
        let second = has_second.then(|| replayer.confirmed(&unmoved)).transpose()?.flatten();
        return Ok([cause].into_iter().chain(second.map(|(_, finding)| finding)).collect());
    };
    // A later map lists what an earlier one left stale. That one is at fault too if the program
    // itself goes on to use the value.
    let program_minds = !replayer.run(&RunPolicy { tolerates_bad_roots: true, ..policy })?.gives(right);
    bad_root.story.push(describe::left_stale_by(&cause));
    Ok(match (program_minds, cause.location == bad_root.location) {
        (false, _) => vec![bad_root],
        (true, true) => vec![bad_root, cause],
        (true, false) => vec![cause, bad_root],
    })
}
