//! From a run that went wrong to its cause, by replays.
//!
//! If the run also fails when nothing moves, no map is to blame. Otherwise a search finds the first
//! visit whose action matters, a real move there confirms it, and a second search finds the fewest
//! words that must be left behind for the run to fail.

mod clobbers;
mod describe;
mod questions;
mod replayer;
mod search;
mod suspects;
mod uses;

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::{Finding, Outcome};
use jitrig_vm::machine::OnClobber;

use super::{Gc, RunPolicy};
pub use describe::symptom;
use questions::{Failure, Verdict};
pub(super) use replayer::Replayer;
use replayer::RunSummary;
pub(super) use suspects::Suspect;

/// Poisoned integers to exempt, one replay each, before `auto` gives way to `move`.
const MAX_EXEMPTIONS: usize = 16;

impl Replayer<'_> {
    /// Leaves in `policy` what repeats the run that the outcome describes.
    pub fn judge(&self, expected: Option<&str>, policy: &mut RunPolicy) -> Result<Outcome> {
        let mut notes = Vec::new();
        loop {
            let (first, mut outcome, symptom) = self.inspect(policy, |guest, runtime, ending| {
                let mut outcome = Outcome::default();
                outcome.result = ending.as_ref().ok().cloned();
                (outcome.safepoints, outcome.notes) = (guest.coverage(), notes.clone());
                runtime.annotate(guest, &mut outcome);
                let symptom = describe::symptom(guest, &ending);
                (RunSummary::of(guest, ending), outcome, symptom)
            })?;
            match self.verdict(policy, &first, expected, symptom, &mut outcome.notes)? {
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
        notes: &mut Vec<String>,
    ) -> Result<Verdict> {
        let acted = policy.gc != Gc::Off && first.visits > 0;
        if first.ending.is_ok() && first.gives(expected) && (expected.is_some() || !acted) {
            return self.harmless_faults(policy, first);
        }
        let unmoved = acted.then(|| self.run(&policy.gc_off())).transpose()?;
        let failure = Failure::new(policy, first, unmoved.as_ref(), expected, symptom);
        if !failure.passes_unmoved || !first.gives(failure.right) {
            return questions::ask(self, failure);
        }
        if failure.right.is_none() {
            notes.push("the heap overflows if nothing moves, so the result was compared with nothing".into());
        }
        self.harmless_faults(policy, first)
    }

    /// What a run that went right noted on its way, if a replay confirms it.
    fn harmless_faults(&self, policy: &RunPolicy, first: &RunSummary) -> Result<Verdict> {
        let confirm = || self.clobber_by_function(&policy.gc_off(), OnClobber::Repair, &|_| true);
        Ok(Verdict::Findings(Vec::from_iter(first.noted_clobber.then(confirm).transpose()?.flatten())))
    }
}
