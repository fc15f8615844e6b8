//! From a run that went wrong to its cause, by replays.
//!
//! If the run also fails when nothing moves, no map is to blame. Otherwise a search finds the first
//! visit whose action matters, a real move there confirms it, and a second search finds the fewest
//! words that must be left behind for the run to fail.

mod below_stack;
mod clobbers;
mod describe;
mod frame_slots;
mod missing_barrier;
mod out_parameters;
mod questions;
mod replayer;
mod search;
mod suspects;
mod uses;

use std::rc::Rc;

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::{Finding, Outcome};
use jitrig_model::text::count;
use jitrig_vm::Spoiler;
use jitrig_vm::machine::OnClobber;

use super::checker::RootChecker;
use super::{Gc, RunPolicy};
pub use describe::symptom;
use questions::{Failure, Verdict};
pub(super) use replayer::Replayer;
use replayer::RunSummary;
pub(super) use suspects::Suspect;

/// Poisoned integers to exempt, one replay each, before `auto` gives way to `move`.
const MAX_EXEMPTIONS: usize = 16;
/// Each takes a diagnosis of its own.
const MAX_OUT_PARAMETERS: usize = 256;

impl Replayer<'_> {
    /// Leaves in `policy` what repeats the run that the outcome describes.
    pub fn judge(&self, expected: Option<&str>, policy: &mut RunPolicy) -> Result<Outcome> {
        let mut notes = Vec::new();
        loop {
            let (first, mut outcome, symptom) = self.inspect(policy, |guest, runtime, ending| {
                let mut outcome = Outcome::default();
                outcome.result = ending.as_ref().ok().cloned();
                (outcome.safepoints, outcome.notes) = (guest.coverage(), notes.clone());
                let unmoved = RootChecker::of(guest).budget.first_visits_unmoved;
                outcome.notes.extend((unmoved > 0).then(|| {
                    format!("{unmoved} of the first visits of safepoints did not move, since the heap is large; `--gc move` moves at all")
                }));
                if guest.result_word == Some(guest.machine.memory().stack_fill()) {
                    outcome.notes.push("the result is read from a stack word that is unwritten, or was below sp in a call".into());
                }
                outcome.notes.extend(crate::patch::unjudged_code_note(guest, runtime));
                runtime.annotate(guest, &mut outcome);
                let symptom = describe::symptom(guest, &ending);
                (RunSummary::of(guest, ending), outcome, symptom)
            })?;
            match self.verdict(policy, &first, expected, symptom)? {
                // The usual fill is large and not zero, as the value that it took the place of may have been.
                Verdict::Findings(findings)
                    if findings.is_empty() && first.overwrote_below_stack && !policy.zeroes_below_stack =>
                {
                    policy.zeroes_below_stack = true
                }
                Verdict::Findings(findings) => {
                    outcome.findings = findings;
                    return Ok(outcome);
                }
                Verdict::Integers(integers)
                    if policy.exempt.len() < MAX_EXEMPTIONS && !integers.is_empty() =>
                {
                    for suspect in integers {
                        notes.push(describe::exemption(self.image, &suspect));
                        policy.exempt.extend(suspect.exemption);
                    }
                }
                Verdict::OutParameter(_) if policy.out_parameters.len() == MAX_OUT_PARAMETERS => {
                    bail!(
                        "not checkable: more than {MAX_OUT_PARAMETERS} unlisted slots get references from calls that do not collect"
                    )
                }
                Verdict::OutParameter(slot) => drop(policy.out_parameters.insert(slot)),
                Verdict::HeapIntegers(integers) => {
                    let words = count(integers.len() as u64, "word");
                    notes.push(format!(
                        "{words} of conservative objects only looked like addresses, and were left alone"
                    ));
                    policy.heap_integers = Some(Rc::new(integers));
                }
                Verdict::NarrowResult { bytes, is_signed } => {
                    let bits = 8 * bytes;
                    notes.push(format!(
                        "the result is taken to have {bits} bits, since those above are left over"
                    ));
                    policy.result_width = Some((bytes, is_signed));
                }
                Verdict::Integers(_) if policy.gc == Gc::Move => {
                    bail!("the run does not repeat, so its failure has no one cause")
                }
                Verdict::Integers(_) => {
                    notes.push("many integers look like addresses, so every visit moved".into());
                    policy.gc = Gc::Move;
                }
            }
        }
    }

    fn verdict(
        &self,
        policy: &RunPolicy,
        first: &RunSummary,
        expected: Option<&str>,
        symptom: Result<Option<Finding>>,
    ) -> Result<Verdict> {
        let acted = policy.gc != Gc::Off && first.visits > 0;
        let seems_right = first.ending.is_ok() && first.gives(expected);
        // With no expected result, one run tells that it depends on neither moves nor spoilt registers.
        let needs_twin = expected.is_none() && (acted || first.import_calls > 0);
        let variants = if first.tests_spoilt { Spoiler::VARIANTS } else { 1 + usize::from(needs_twin) };
        let mut differing = None;
        for spoiling in (1..variants).filter(|_| seems_right) {
            let mut twin = RunPolicy { spoiling, ..policy.gc_off() };
            twin.limits.budget = first.replay_budget(policy);
            let twin = self.run(&twin)?;
            if twin.out_of_heap && expected.is_none() {
                bail!(
                    "not checkable: the heap overflows unless objects move, so there is nothing to compare the result with; state the expected result"
                );
            } else if !twin.gives(first.ending.as_deref().ok()) {
                differing = Some(spoiling);
                break;
            }
        }
        if seems_right && differing.is_none() {
            return self.harmless_faults(policy, first);
        }
        let unmoved = acted.then(|| self.run(&policy.gc_off())).transpose()?;
        questions::ask(self, Failure::new(policy, first, unmoved.as_ref(), expected, symptom, differing))
    }

    /// What a run that went right noted on its way, if a replay confirms it.
    fn harmless_faults(&self, policy: &RunPolicy, first: &RunSummary) -> Result<Verdict> {
        let confirm = || self.clobber_by_function(&policy.gc_off(), OnClobber::Repair, &|_| true);
        Ok(Verdict::Findings(Vec::from_iter(first.noted_clobber.then(confirm).transpose()?.flatten())))
    }
}
