//! What became of each seeded fault.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use jitrig_model::finding::{CodePlace, Outcome};
use jitrig_model::text::{count, printable};
use jitrig_targets::Isa;
use serde::{Deserialize, Serialize};

use super::comparison::{Comparison, Row};
use crate::report::merge::Listed;
use crate::report::{Run, Status, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Fault {
    DropRoot,
    DropValue,
    AddRoot,
    ShiftRoot,
    RepeatRoot,
    SwapBase,
    SwapWidth,
    ShiftPc,
    FrameSize,
    ParkRegister,
    DropWriteBarrier,
    DropFlush,
    DropBarrier,
    SplitStore,
    ReorderSteps,
    InvokeType,
    InlinePc,
    PoolIndex,
}

impl Fault {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self).map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

/// What `verify` makes of a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Found {
    Error,
    Suspect,
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Evidence {
    NeverUsed,
    NoObject,
    CurrentObject,
    SameObject,
    StillListed,
    NeverReached,
    NoCollection,
    Redundant,
    Coherent,
    Stopped,
    NothingNew,
}

impl Evidence {
    fn text(self) -> &'static str {
        match self {
            Evidence::NeverUsed => "the value is never used again",
            Evidence::NoObject => "the value is null, an immediate or static data",
            Evidence::CurrentObject => "the added root holds a current object",
            Evidence::SameObject => "the other base is the same object",
            Evidence::StillListed => "the same locations are still listed",
            Evidence::NeverReached => "the run never comes to the faulty code",
            Evidence::NoCollection => "no collection comes during the call, so it needs no record",
            Evidence::Redundant => "every store that it covers needs no barrier, or has another",
            Evidence::Coherent => "this ISA needs no flush or barrier",
            Evidence::Stopped => "no thread runs between the steps, and they end alike",
            Evidence::NothingNew => "a thread can fetch or load nothing that it could not before",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "verdict", rename_all = "kebab-case")]
pub(super) enum Verdict {
    /// By a kind of finding, or by `error`.
    Caught {
        by: String,
    },
    Harmless {
        evidence: BTreeSet<Evidence>,
    },
    Missed,
    /// Beside `verify`, nobody asks why a run passes.
    Passed,
    NotRun,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Mutant {
    pub fault: Fault,
    #[serde(flatten)]
    pub place: Option<CodePlace>,
    pub change: String,
    #[serde(flatten)]
    pub verdict: Verdict,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify: Option<Found>,
}

impl Mutant {
    fn is_missed(&self) -> bool {
        matches!(self.verdict, Verdict::Missed)
    }

    fn has_escaped_verify(&self) -> bool {
        matches!(
            (&self.verdict, self.verify),
            (Verdict::Caught { .. }, Some(Found::Suspect | Found::Nothing))
        )
    }

    fn text(&self) -> String {
        let (word, why) = match &self.verdict {
            Verdict::Passed => ("passed", "a run passes".into()),
            Verdict::NotRun => ("not run", "not run".into()),
            Verdict::Caught { by } if self.verify.is_some() => ("caught", format!("a run fails with {by}")),
            Verdict::Missed => ("missed", "the check passes, and nothing shows that it is harmless".into()),
            Verdict::Caught { by } => ("caught", by.clone()),
            Verdict::Harmless { evidence } => {
                ("harmless", evidence.iter().map(|one| one.text()).collect::<Vec<_>>().join(", or "))
            }
        };
        let word = match self.verify {
            Some(Found::Error) => "error",
            Some(Found::Suspect) => "suspect",
            Some(Found::Nothing) => "nothing",
            None => word,
        };
        let place = self.place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
        format!("{word:<8}  {place}{}: {why}", self.change)
    }
}

/// The faults seeded in one case on one ISA.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Measure {
    pub case: String,
    pub isa: Option<Isa>,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    /// The command that repeats just this run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<String>,
    /// In a shard's report, its place in the whole suite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<(u64, usize)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) notes: Vec<String>,
    /// The mutants are a sample if there are fewer of them.
    pub(super) possible: u64,
    pub(super) unreached: Vec<CodePlace>,
    pub(super) mutants: Vec<Mutant>,
}

#[derive(Default, Serialize)]
pub(crate) struct Summary {
    #[serde(flatten)]
    verdicts: Tally,
    /// Safepoints, in which no fault was seeded.
    unreached: u64,
    /// These two count runs.
    errors: u64,
    skipped: u64,
    #[serde(rename = "static", skip_serializing_if = "Comparison::is_empty")]
    comparison: Comparison,
    #[serde(skip)]
    by_fault: BTreeMap<Fault, Tally>,
    #[serde(skip)]
    by_evidence: BTreeMap<Evidence, u64>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Tally {
    caught: u64,
    harmless: u64,
    missed: u64,
}

impl Tally {
    fn count(&mut self, verdict: &Verdict) {
        *match verdict {
            Verdict::Caught { .. } => &mut self.caught,
            Verdict::Harmless { .. } => &mut self.harmless,
            Verdict::Missed => &mut self.missed,
            Verdict::Passed | Verdict::NotRun => return,
        } += 1;
    }

    fn text(self) -> String {
        format!("{} caught, {} harmless, {} missed", self.caught, self.harmless, self.missed)
    }
}

impl Measure {
    pub(super) fn new(case: &str, isa: Option<Isa>) -> Self {
        Measure {
            case: case.to_owned(),
            isa,
            status: Status::Pass,
            message: None,
            replay: None,
            order: None,
            notes: Vec::new(),
            possible: 0,
            unreached: Vec::new(),
            mutants: Vec::new(),
        }
    }

    pub(super) fn stopped(self, status: Status, message: String) -> Self {
        Measure { status, message: Some(message), ..self }
    }

    pub(super) fn concluded(self) -> Self {
        match self.tally() {
            _ if self.mutants.is_empty() => {
                self.stopped(Status::Skip, "there is nothing to seed a fault in".into())
            }
            Tally { missed: 1.., .. } => Measure { status: Status::Fail, ..self },
            _ => self,
        }
    }

    fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        self.mutants.iter().for_each(|mutant| tally.count(&mutant.verdict));
        tally
    }

    pub fn has_faults(&self) -> bool {
        !self.mutants.is_empty()
    }

    /// Whether `verify` judged its faults, if it has any.
    pub fn is_static(&self) -> Option<bool> {
        self.mutants.first().map(|mutant| mutant.verify.is_some())
    }

    fn figures(&self) -> String {
        match self.is_static() {
            Some(true) => Row::of(&self.mutants).text(),
            _ => self.tally().text(),
        }
    }

    /// One line, and under it each miss, or each fault if `lists_all`.
    pub fn write(&self, out: &mut dyn Write, seed: u64, lists_all: bool) -> io::Result<()> {
        let seeded = self.mutants.len() as u64;
        let facts = match &self.message {
            Some(message) => message.clone(),
            None if seeded < self.possible => {
                format!("{}; a sample of {seeded} of {} faults, seed {seed}", self.figures(), self.possible)
            }
            None => self.figures(),
        };
        text::write_heading(out, self.status, self.isa, &printable(&format!("{}  ({facts})", self.case)))?;
        for mutant in self
            .mutants
            .iter()
            .filter(|mutant| lists_all || mutant.is_missed() || mutant.has_escaped_verify())
        {
            writeln!(out, "  {}", printable(&mutant.text()))?;
        }
        for note in &self.notes {
            writeln!(out, "  note: {}", printable(note))?;
        }
        if !self.unreached.is_empty() {
            writeln!(
                out,
                "  not reached, so a fault there would pass: {}",
                text::unreached(&self.unreached)
            )?;
        }
        self.replay.iter().try_for_each(|replay| writeln!(out, "  replay: {}", printable(replay)))
    }

    /// As a test that fails if a fault is missed.
    pub fn as_run(&self) -> Run {
        let notes = self.mutants.iter().filter(|mutant| mutant.is_missed()).map(Mutant::text).collect();
        Run {
            message: Some(self.message.clone().unwrap_or_else(|| self.figures())),
            replay: self.replay.clone(),
            ..Run::new(&self.case, self.isa, self.status, Outcome::default().with_notes(notes))
        }
    }
}

impl Listed for Measure {
    fn name(&self) -> Option<(&str, Option<Isa>)> {
        self.isa.map(|isa| (self.case.as_str(), Some(isa)))
    }

    fn take_order(&mut self) -> Option<(u64, usize)> {
        self.order.take()
    }

    fn status(&self) -> Status {
        self.status
    }

    fn add_up_to(measures: &[Self], stated: &serde_json::Value) -> bool {
        const COUNTS: [&str; 6] =
            ["/caught", "/harmless", "/missed", "/errors", "/skipped", "/static/total/all/faults"];
        let mut summary = Summary::default();
        measures.iter().for_each(|measure| summary.count(measure));
        let counted = serde_json::json!(summary);
        COUNTS.iter().all(|count| stated.pointer(count).is_none_or(|own| Some(own) == counted.pointer(count)))
    }
}

impl Summary {
    pub fn count(&mut self, measure: &Measure) {
        for mutant @ Mutant { fault, verdict, .. } in &measure.mutants {
            self.verdicts.count(verdict);
            if mutant.verify.is_some() {
                self.comparison.count(mutant);
                continue;
            }
            self.by_fault.entry(*fault).or_default().count(verdict);
            if let Verdict::Harmless { evidence } = verdict {
                evidence.iter().for_each(|&one| *self.by_evidence.entry(one).or_default() += 1);
            }
        }
        self.unreached += measure.unreached.len() as u64;
        self.errors += u64::from(measure.status == Status::Error);
        self.skipped += u64::from(measure.status == Status::Skip);
    }

    pub fn is_empty(&self) -> bool {
        self.by_fault.is_empty() && self.comparison.is_empty()
    }

    pub fn exit_code(&self) -> u8 {
        match self.verdicts.missed {
            1.. => 1,
            0 if self.errors > 0 => 2,
            0 => 0,
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.by_fault.is_empty() {
            writeln!(out, "\nfault           caught  harmless  missed")?;
        }
        for (fault, Tally { caught, harmless, missed }) in &self.by_fault {
            writeln!(out, "{:<14}{caught:>8}{harmless:>10}{missed:>8}", fault.name())?;
        }
        if !self.by_evidence.is_empty() {
            writeln!(out, "\nharmless in these runs, because")?;
        }
        for (evidence, times) in &self.by_evidence {
            writeln!(out, "{times:>8}  {}", evidence.text())?;
        }
        let others = [
            (self.unreached, "safepoint", "not reached"),
            (self.errors, "run", "in error"),
            (self.skipped, "run", "skipped"),
        ];
        let others = others
            .iter()
            .filter(|(n, ..)| *n > 0)
            .map(|(n, noun, state)| format!("; {} {state}", count(*n, noun)));
        if !self.comparison.is_empty() {
            self.comparison.write(out)?;
            return writeln!(out, "\n{}{}", self.comparison.total().text(), others.collect::<String>());
        }
        writeln!(out, "\n{}{}", self.verdicts.text(), others.collect::<String>())
    }
}
