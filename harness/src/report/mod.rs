//! What runs found, as values and in each output format.

mod finding;
pub(crate) mod text;

use serde::{Deserialize, Serialize};

use crate::{Error, Isa};
pub use finding::{CodePlace, Finding, Kind};
pub(crate) use finding::{ListingLine, Slot, SlotState};

/// What checking one image came to, before it is held against a case's expectations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// What the entry returned, if it did.
    pub result: Option<String>,
    /// How much of the maps the run put to the test.
    pub safepoints: Coverage,
    /// The faults, causes first.
    pub findings: Vec<Finding>,
    /// Remarks that are no fault, such as a waived finding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Figures particular to the kind of case, which become fields of the run in JSON.
    #[serde(flatten)]
    pub(crate) details: serde_json::Map<String, serde_json::Value>,
}

/// How much of the maps a run put to the test.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Coverage {
    /// Records in the maps.
    pub total: u64,
    /// Records at which a frame was suspended during a visit.
    pub reached: u64,
    /// Times that the run stopped for the collector.
    pub visits: u64,
    /// Visits at which every object really moved.
    pub moved: u64,
    /// The records that were not reached, about which the run says nothing.
    pub unreached: Vec<CodePlace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Status {
    Pass,
    Fail,
    Error,
    Skip,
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
            outcome,
        }
    }

    pub fn error(case: &str, isa: Option<Isa>, error: &Error) -> Self {
        Run {
            message: Some(error.to_string()),
            ..Run::new(case, isa, Status::Error, Outcome::default())
        }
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

    /// A run that checked nothing is not a pass.
    pub fn exit_code(&self) -> u8 {
        match self {
            Summary { failed: 1.., .. } => 1,
            Summary { errors: 1.., .. } | Summary { passed: 0, .. } => 2,
            _ => 0,
        }
    }
}
