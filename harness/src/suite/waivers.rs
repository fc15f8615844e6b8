//! Findings that a user accepts. They go by function and kind, which outlast a recompilation.

use std::path::Path;

use jitrig_model::error::{Context, Result};
use jitrig_model::finding::{Finding, Kind};
use jitrig_model::{document, input};
use serde::Deserialize;

use crate::report::Run;
use crate::report::verification::Waived;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Waivers {
    #[serde(default)]
    waive: Vec<Waiver>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Waiver {
    /// `*` stands for any text, such as the number that a compiler adds to a name.
    function: String,
    kind: Kind,
    reason: Option<String>,
    #[serde(skip)]
    is_used: bool,
}

impl Waivers {
    pub fn read(path: &Path) -> Result<Self> {
        let read =
            || document::deserialize(document::parse(&path.to_string_lossy(), &input::read_text(path)?)?);
        read().at(path.display())
    }

    /// Takes what is waived out of a verified run, and counts it.
    pub fn apply(&mut self, run: &mut Run) {
        let Some(verification) = &mut run.verification else { return };
        for (findings, suspect) in [(&mut run.outcome.findings, false), (&mut verification.suspects, true)] {
            for finding in std::mem::take(findings) {
                match self.covering(&finding) {
                    Some(waiver) => verification.waived_findings.push(Waived {
                        finding,
                        suspect,
                        reason: waiver.reason.clone(),
                    }),
                    None => findings.push(finding),
                }
            }
        }
        verification.waived = verification.waived_findings.len() as u64;
        run.settle();
    }

    /// The first waiver that covers a finding. All that do count as used.
    fn covering(&mut self, finding: &Finding) -> Option<&Waiver> {
        let function = finding.function.as_deref().unwrap_or_default();
        let fits = |waiver: &Waiver| waiver.kind == finding.kind && matches(&waiver.function, function);
        self.waive.iter_mut().for_each(|waiver| waiver.is_used |= fits(waiver));
        self.waive.iter().find(|waiver| fits(waiver))
    }

    /// A line for each waiver that has covered nothing.
    pub fn unused(&self) -> Vec<String> {
        let unused = self.waive.iter().filter(|waiver| !waiver.is_used);
        unused.map(|one| format!("the waiver of {} in `{}` is unused", one.kind, one.function)).collect()
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((before, last)) = pattern.rsplit_once('*') else {
        return pattern == name;
    };
    let mut pieces = before.split('*');
    let rest = pieces.next().and_then(|first| name.strip_prefix(first)?.strip_suffix(last));
    rest.and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("loop_12", true)]
    #[case("loop", false)]
    #[case("loop_*", true)]
    #[case("*", true)]
    #[case("l*p*2", true)]
    #[case("l*2*p", false)]
    #[case("loop_1*12", false)]
    fn a_star_stands_for_any_text(#[case] pattern: &str, #[case] fits: bool) {
        assert_eq!(super::matches(pattern, "loop_12"), fits);
    }
}
