//! What changed since an earlier report.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::{CodePlace, Coverage};
use jitrig_model::text::one_line;
use jitrig_targets::Isa;
use serde::{Deserialize, Serialize};

use super::{Run, Status, json};

/// Changes of one kind that the text names. JSON has them all.
const MAX_NAMED: usize = 50;

#[derive(Deserialize)]
struct OldRun {
    case: String,
    isa: Option<Isa>,
    status: Status,
    safepoints: OldCoverage,
    #[serde(default)]
    findings: Vec<OldFinding>,
}

/// What of a finding outlasts a recompilation.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct OldFinding {
    kind: String,
    function: Option<String>,
}

#[derive(Deserialize)]
struct OldCoverage {
    total: u64,
    reached: u64,
    verified: Option<u64>,
    #[serde(default)]
    unreached: Vec<CodePlace>,
}

pub(crate) struct Baseline {
    /// A run leaves when its new one comes.
    runs: BTreeMap<(String, Option<Isa>), OldRun>,
    changes: Changes,
}

#[derive(Default, Serialize)]
pub(crate) struct Changes {
    newly_failing: Vec<Change>,
    /// In runs that were in trouble already.
    new_findings: Vec<Change>,
    newly_passing: Vec<Change>,
    lost_coverage: Vec<Change>,
    no_longer_run: Vec<Change>,
}

#[derive(Serialize)]
struct Change {
    case: String,
    isa: Option<Isa>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        let keyed = |run: OldRun| ((run.case.clone(), run.isa), run);
        let document = json::Document::read(path)?;
        if document.seed.is_some() {
            bail!("{}: a report of `mutate` cannot be a baseline", path.display());
        }
        Ok(Baseline {
            runs: document.parse()?.runs.into_iter().map(keyed).collect(),
            changes: Changes::default(),
        })
    }

    pub fn compare(&mut self, run: &Run) {
        let change = |message| Change { case: run.case.clone(), isa: run.isa, message };
        // A case that could not be read had no ISA.
        let mut take = |isa| self.runs.remove(&(run.case.clone(), isa));
        let old = take(run.isa).or_else(|| take(None));
        let was_trouble = old.as_ref().is_some_and(|old| old.status.is_trouble());
        match (run.status, old) {
            (Status::Fail | Status::Error, Some(old)) if was_trouble => {
                self.changes.new_findings.extend(old.added(run).map(|added| change(Some(added))));
            }
            (Status::Fail | Status::Error, _) => self.changes.newly_failing.push(change(None)),
            (Status::Pass, _) if was_trouble => self.changes.newly_passing.push(change(None)),
            (_, Some(old)) => {
                let loss = old.safepoints.loss(&run.outcome.safepoints);
                (self.changes.lost_coverage).extend(loss.map(|loss| change(Some(loss))));
            }
            (_, None) => {}
        }
    }

    /// Only a whole report shows that a run has gone.
    pub fn finish(mut self, is_whole: bool) -> Changes {
        if is_whole {
            let gone = |(case, isa)| Change { case, isa, message: None };
            self.changes.no_longer_run = self.runs.into_keys().map(gone).collect();
        }
        self.changes
    }
}

impl OldRun {
    /// Names each kind of which a function now has more findings.
    fn added(self, run: &Run) -> impl Iterator<Item = String> {
        let new = run.outcome.findings.iter();
        let new =
            new.map(|one| (OldFinding { kind: one.kind.to_string(), function: one.function.clone() }, 1));
        let mut counts: BTreeMap<OldFinding, i64> = BTreeMap::new();
        for (finding, sign) in new.chain(self.findings.into_iter().map(|one| (one, -1))) {
            *counts.entry(finding).or_default() += sign;
        }
        let more = counts.into_iter().filter(|&(_, more)| more > 0);
        more.map(|(OldFinding { kind, function }, _)| match function {
            Some(function) => format!("{kind} in `{function}`"),
            None => kind,
        })
    }
}

impl OldCoverage {
    /// Offsets shift whenever code changes, so safepoints are counted by function.
    fn loss(&self, new: &Coverage) -> Option<String> {
        match (new.verified, self.verified) {
            (Some(new), Some(old)) if new < old => {
                return Some(format!("verified {new} safepoints, was {old}"));
            }
            // What `verify` covered says nothing of what a run reached.
            (None, Some(_)) if self.reached == 0 => return None,
            _ => {}
        }
        let mut unreached: BTreeMap<&str, i64> = BTreeMap::new();
        for (places, sign) in [(&new.unreached, 1), (&self.unreached, -1)] {
            for place in places {
                *unreached.entry(&place.function).or_default() += sign;
            }
        }
        let worse = unreached.into_iter().find(|&(_, more)| more > 0);
        (new.reached < self.reached || worse.is_some()).then(|| {
            let place = worse.map(|(function, _)| format!("; more are unreached in `{function}`"));
            format!(
                "reached {} of {} safepoints, was {} of {}{}",
                new.reached,
                new.total,
                self.reached,
                self.total,
                place.unwrap_or_default()
            )
        })
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [
            ("newly fails", &self.newly_failing),
            ("new finding", &self.new_findings),
            ("newly passes", &self.newly_passing),
            ("lost coverage", &self.lost_coverage),
            ("no longer run", &self.no_longer_run),
        ];
        if kinds.iter().all(|(_, changes)| changes.is_empty()) {
            return writeln!(f, "nothing changed since the baseline");
        }
        writeln!(f, "since the baseline:")?;
        for (kind, changes) in kinds {
            for change in changes.iter().take(MAX_NAMED) {
                let isa = change.isa.map_or("", Isa::name);
                let message = change.message.as_ref().map(|text| format!("  ({text})"));
                let what = format!("{}{}", change.case, message.unwrap_or_default());
                writeln!(f, "  {kind:13}  {isa:6} {}", one_line(&what))?;
            }
            if changes.len() > MAX_NAMED {
                writeln!(f, "  {kind:13}  and {} more", changes.len() - MAX_NAMED)?;
            }
        }
        Ok(())
    }
}
