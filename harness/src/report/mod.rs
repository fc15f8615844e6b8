//! What runs found, as values and in each output format.

pub(crate) mod baseline;
pub(crate) mod file;
pub(crate) mod html;
pub(crate) mod json;
pub(crate) mod junit;
mod markup;
pub(crate) mod matrix;
pub(crate) mod merge;
pub(crate) mod sarif;
pub(crate) mod shard;
pub(crate) mod text;
pub(crate) mod verification;

use std::fmt;

use jitrig_model::error::{Error, Result};
use jitrig_model::finding::Outcome;
use jitrig_model::text::count;
use jitrig_targets::Isa;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Status {
    Pass,
    Fail,
    Error,
    Skip,
}

impl Status {
    /// Of a command that does just this run.
    pub fn exit_code(self) -> u8 {
        match self {
            Status::Pass => 0,
            Status::Fail => 1,
            Status::Error | Status::Skip => 2,
        }
    }

    /// Whether somebody has to look at the run.
    pub fn is_trouble(self) -> bool {
        matches!(self, Status::Fail | Status::Error)
    }
}

/// One case on one ISA.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub case: String,
    /// `None` if the file could not be read that far.
    pub isa: Option<Isa>,
    pub status: Status,
    /// Why it could not be checked, was skipped, or failed other than by a finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The command that repeats just this run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<String>,
    /// The reason that the case gives for failing. Such a run passes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_failure: Option<String>,
    /// The case file that was written for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved: Option<String>,
    /// In a shard's report, the run's place in the whole suite: which case, and which of its runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<(u64, usize)>,
    /// What only `verify` has to say.
    #[serde(flatten)]
    pub verification: Option<verification::Verification>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

impl Run {
    pub fn new(case: &str, isa: Option<Isa>, status: Status, outcome: Outcome) -> Self {
        Run {
            case: case.to_owned(),
            isa,
            status,
            message: None,
            replay: None,
            known_failure: None,
            saved: None,
            order: None,
            verification: None,
            outcome,
        }
    }

    /// Its name as a file, and a sweep's values such as `[i=3]`, if any.
    fn file_and_variant(&self) -> (&str, &str) {
        let name = &self.case;
        let opens_variant = |&at: &usize| {
            let key = name[at + 1..].split_once('=').map(|(key, _)| key);
            name.ends_with(']') && key.is_some_and(|key| !key.contains([']', '/']))
        };
        name.split_at(name.match_indices('[').map(|(at, _)| at).find(opens_variant).unwrap_or(name.len()))
    }

    /// A run that could not be checked becomes its error.
    pub fn checked(self) -> Result<Self> {
        match self.status {
            Status::Error => Err(Error::new(self.message.unwrap_or_default())),
            _ => Ok(self),
        }
    }

    pub fn error(case: &str, isa: Option<Isa>, error: &Error) -> Self {
        Run { message: Some(error.to_string()), ..Run::new(case, isa, Status::Error, Outcome::default()) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub passed: u64,
    pub failed: u64,
    pub errors: u64,
    pub skipped: u64,
}

impl Summary {
    pub fn count(&mut self, status: Status) {
        *match status {
            Status::Pass => &mut self.passed,
            Status::Fail => &mut self.failed,
            Status::Error => &mut self.errors,
            Status::Skip => &mut self.skipped,
        } += 1;
    }

    pub fn runs(&self) -> u64 {
        [self.passed, self.failed, self.errors, self.skipped].into_iter().fold(0, u64::saturating_add)
    }
}

/// What a report says after its runs.
#[derive(Default, Serialize)]
pub(crate) struct Totals {
    pub summary: Summary,
    /// Why some runs are missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<shard::ShardOfSuite>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<baseline::Changes>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(skip)]
    known_failures: u64,
    #[serde(skip)]
    safepoints: u64,
    #[serde(skip)]
    reached: u64,
    /// Of those, the ones that were verified too. `None` if no run tried.
    #[serde(skip)]
    verified: Option<u64>,
    /// The runs of `verify`, which the three above leave out.
    #[serde(skip)]
    verifying: Option<Verified>,
}

#[derive(Default)]
struct Verified {
    runs: u64,
    safepoints: u64,
    verified: u64,
    suspects: u64,
    waived: u64,
}

impl Totals {
    pub fn count(&mut self, run: &Run) {
        self.summary.count(run.status);
        self.known_failures += u64::from(run.known_failure.is_some());
        let coverage = &run.outcome.safepoints;
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        if let Some(verification) = &run.verification {
            let sums = self.verifying.get_or_insert_default();
            add(&mut sums.runs, 1);
            add(&mut sums.safepoints, coverage.total);
            add(&mut sums.verified, coverage.verified.unwrap_or(0));
            add(&mut sums.suspects, verification.suspects.len() as u64);
            return add(&mut sums.waived, verification.waived);
        }
        add(&mut self.safepoints, coverage.total);
        add(&mut self.reached, coverage.reached);
        if let Some(verified) = coverage.verified {
            add(self.verified.get_or_insert(0), verified);
        }
    }

    /// Whether the suite has no run, in this shard or any other.
    pub fn selected_nothing(&self) -> bool {
        let elsewhere = self.shard.as_ref().is_some_and(|shard| shard.cases > 0);
        self.summary.runs() == 0 && !elsewhere && self.partial.is_none()
    }

    /// A run that checked nothing is not a pass, but a shard may happen to be empty.
    pub fn exit_code(&self) -> u8 {
        match self.summary {
            Summary { failed: 1.., .. } => 1,
            Summary { errors: 1.., .. } => 2,
            Summary { passed: 0, skipped: 1.., .. } if self.shard.is_none() => 2,
            _ if self.partial.is_some() || self.selected_nothing() => 2,
            _ => 0,
        }
    }
}

/// The last line of a report.
impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summary = &self.summary;
        if self.selected_nothing() {
            return write!(f, "no case selected, so nothing was checked");
        }
        if let Some(part) = &self.shard {
            write!(f, "shard {}: ", part.shard)?;
        }
        if summary.failed > 0 {
            write!(f, "{} failed, ", summary.failed)?;
        }
        if summary.errors > 0 {
            write!(f, "{}, ", count(summary.errors, "error"))?;
        }
        write!(f, "{} passed", summary.passed)?;
        if self.known_failures > 0 {
            write!(f, " ({})", count(self.known_failures, "known failure"))?;
        }
        if summary.skipped > 0 {
            write!(f, ", {} skipped", summary.skipped)?;
        }
        if let Some(sums) = &self.verifying {
            let verdict = if self.exit_code() == 0 { "; no fault found" } else { "" };
            let weaker = verification::weaker_findings(sums.suspects, sums.waived);
            write!(
                f,
                "{verdict}; {} of {} verified{weaker}",
                sums.verified,
                count(sums.safepoints, "safepoint")
            )?;
        }
        if self.verifying.as_ref().is_none_or(|sums| sums.runs < summary.runs()) {
            write!(f, "; {} of {} reached", self.reached, count(self.safepoints, "safepoint"))?;
            self.verified.iter().try_for_each(|verified| write!(f, ", {verified} verified"))?;
        }
        match &self.partial {
            Some(reason) => write!(f, "; this report is partial: {reason}"),
            None => Ok(()),
        }
    }
}
