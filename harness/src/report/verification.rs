//! What `verify` adds to a run, and how people read it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use jitrig_model::finding::Finding;
use jitrig_model::text::{count, one_line};
use serde::{Deserialize, Serialize};

use super::{Run, Status};

/// In text and HTML. JSON has them all.
const MAX_REASONS: usize = 8;
const MAX_FUNCTIONS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verification {
    pub suspects: Vec<Finding>,
    pub unverified: Vec<Unverified>,
    /// The findings and suspects that waivers took out.
    #[serde(default)]
    pub waived: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waived_findings: Vec<Waived>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Waived {
    #[serde(flatten)]
    pub finding: Finding,
    pub suspect: bool,
    /// The waiver's.
    pub reason: Option<String>,
}

/// Code that [`Image::verify`](crate::Image::verify) could not analyse, and so says nothing about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unverified {
    /// The function's name.
    pub function: String,
    /// What stood in the way.
    pub reason: String,
    /// The records that this leaves out: 0 if it is only paths or calls that were not followed.
    #[serde(default)]
    pub safepoints: u64,
}

/// All that one reason kept from being verified.
pub(super) struct Gap<'a> {
    pub reason: &'a str,
    pub safepoints: u64,
    pub functions: Vec<&'a str>,
}

impl Unverified {
    /// The reason, without the place that it may start with.
    fn cause(&self) -> &str {
        let placed = self.reason.strip_prefix("at ").and_then(|rest| rest.split_once(", "));
        placed.map_or(&self.reason, |(_, cause)| cause)
    }
}

impl Gap<'_> {
    pub fn label(&self) -> String {
        match self.safepoints {
            0 => "not followed".to_owned(),
            safepoints => format!("not verified, {}", count(safepoints, "safepoint")),
        }
    }

    /// The first few functions.
    pub fn places(&self) -> String {
        let more = self.functions.len().checked_sub(MAX_FUNCTIONS).filter(|&more| more > 0);
        let named = self.functions[..self.functions.len().min(MAX_FUNCTIONS)].join(", ");
        format!("{named}{}", more.map(|more| format!(" and {more} more")).unwrap_or_default())
    }
}

impl Verification {
    /// The widest first.
    pub(super) fn gaps(&self) -> Vec<Gap<'_>> {
        let mut by_reason = BTreeMap::new();
        for one in &self.unverified {
            let reason = one.cause();
            let gap = by_reason.entry(reason).or_insert(Gap { reason, safepoints: 0, functions: Vec::new() });
            gap.safepoints = gap.safepoints.saturating_add(one.safepoints);
            if gap.functions.last() != Some(&one.function.as_str()) {
                gap.functions.push(&one.function);
            }
        }
        let mut gaps = Vec::from_iter(by_reason.into_values());
        gaps.sort_by_key(|gap| Reverse((gap.safepoints, gap.functions.len())));
        gaps
    }

    pub(super) fn write_gaps(&self, out: &mut dyn Write) -> io::Result<()> {
        let gaps = self.gaps();
        let (shown, rest) = gaps.split_at(gaps.len().min(MAX_REASONS));
        for gap in shown {
            let label = gap.label();
            writeln!(out, "  {label}: {}", one_line(&format!("{} ({})", gap.reason, gap.places())))?;
        }
        if !rest.is_empty() {
            let safepoints = count(rest.iter().map(|gap| gap.safepoints).sum(), "safepoint");
            let reasons = count(rest.len() as u64, "more reason");
            writeln!(out, "  and {reasons}, for {safepoints}; `--format json` has them all")?;
        }
        Ok(())
    }
}

impl Run {
    /// The status of a verified run. A message says what could not be read.
    pub fn settle(&mut self) {
        self.status = match () {
            () if !self.outcome.findings.is_empty() => Status::Fail,
            () if self.message.is_some() => Status::Error,
            () => Status::Pass,
        };
    }
}

/// `; 2 suspects; 1 waived`, or as much of that as there is to say.
pub(super) fn weaker_findings(suspects: u64, waived: u64) -> String {
    let waived = if waived > 0 { format!("; {waived} waived") } else { String::new() };
    format!("; {}{waived}", count(suspects, "suspect"))
}
