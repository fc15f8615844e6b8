//! A run's verdict, as values and as text.

use std::fmt;

use jitrig_model::finding::text::plain;
use jitrig_model::finding::{Finding, Outcome};
use jitrig_targets::Isa;

use crate::report::verification::Unverified;
use crate::report::{Run, Status, text};

/// The verdict on one run. It displays as `jitrig run` prints it, without colour.
#[derive(Clone, Debug, PartialEq)]
#[must_use = "a fault is a finding in the report, not an error"]
pub struct Report(pub(super) Run);

impl Report {
    /// Whether there was no finding; or, for a case that expects one, whether it had it.
    pub fn passed(&self) -> bool {
        self.0.status == Status::Pass
    }

    /// The body of a test.
    ///
    /// # Panics
    ///
    /// With the report's text, unless it [`passed`](Self::passed).
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "{self}");
    }

    /// The faults, causes first.
    pub fn findings(&self) -> &[Finding] {
        &self.0.outcome.findings
    }

    /// What verifying found on weaker evidence. These fail nothing.
    pub fn suspects(&self) -> &[Finding] {
        self.0.verification.as_ref().map_or(&[], |more| &more.suspects)
    }

    /// What verifying could not analyse.
    pub fn unverified(&self) -> &[Unverified] {
        self.0.verification.as_ref().map_or(&[], |more| &more.unverified)
    }

    /// The result, the safepoints that were reached or verified, and the notes.
    pub fn outcome(&self) -> &Outcome {
        &self.0.outcome
    }

    /// The ISA that it ran on, if it needed one.
    pub fn isa(&self) -> Option<Isa> {
        self.0.isa
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        plain(f, |out| text::write_run(out, &self.0))
    }
}
