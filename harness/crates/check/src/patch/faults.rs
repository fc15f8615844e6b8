//! The findings of one patch: for each kind, the first or the shortest.

use std::collections::{BTreeMap, BTreeSet};

use jitrig_model::finding::{Finding, Kind, Outcome};
use jitrig_model::image::Image;
use jitrig_vm::show;

use super::patched_code::PatchedCode;
use super::plan::Threads;
use super::schedule::Schedule;
use super::thread::Totals;

/// The order of the report: causes before what they lead to.
const CAUSES_FIRST: [Kind; 5] =
    [Kind::BranchRange, Kind::PatchOverrun, Kind::LiveReturn, Kind::MissingFlush, Kind::TornPatch];

pub(super) struct Faults<'a> {
    image: &'a Image,
    waived: &'a [Kind],
    /// Each with the length of its schedule.
    found: BTreeMap<Kind, (usize, Finding)>,
    places: BTreeSet<(Kind, u64)>,
    if_torn: Option<Finding>,
}

impl<'a> Faults<'a> {
    pub fn new(image: &'a Image, waived: &'a [Kind]) -> Self {
        Faults { image, waived, found: BTreeMap::new(), places: BTreeSet::new(), if_torn: None }
    }

    /// `text` gives the message and the help.
    pub fn report(&mut self, kind: Kind, address: u64, text: impl FnOnce() -> (String, String)) {
        self.places.insert((kind, address));
        self.found.entry(kind).or_insert_with(|| {
            let (message, help) = text();
            let place = show::code_place(self.image, address);
            (0, Finding::new(kind, message).at(place).with_help(help))
        });
    }

    /// Holds back a finding that stands only if some schedule fails.
    pub fn report_if_torn(&mut self, kind: Kind, address: u64, message: String, help: &str) {
        let place = show::code_place(self.image, address);
        (self.if_torn).get_or_insert(Finding::new(kind, message).at(place).with_help(help));
    }

    /// Adds a finding of another check.
    pub fn adopt(&mut self, finding: Finding) {
        self.found.entry(finding.kind).or_insert((0, finding));
    }

    pub fn report_ending(&mut self, address: u64, when: &str, ending: &Totals) {
        let message = format!("{when}, the thread {}", ending.describe(self.image));
        let place = show::code_place(self.image, address);
        self.adopt(Finding::new(ending.kind(), message).at(place));
    }

    pub fn report_breakpoint(&mut self, pc: u64) {
        let message = format!("a thread can hit the breakpoint at {}", self.image.symbols.describe(pc));
        let help = "if the VM's handler sends it back there, say so with `trap = \"retry\"`";
        self.report(Kind::Crash, pc, || (message, help.to_owned()));
    }

    pub fn report_schedule(&mut self, code: &PatchedCode, kind: Kind, schedule: &Schedule, outcome: &str) {
        if self.found.get(&kind).is_some_and(|(len, _)| *len <= schedule.len) {
            return;
        }
        let address = schedule.address(code);
        let (how, help) = match code.patch.threads {
            Threads::Running => (
                "meets the patch",
                "switch by one store that a thread uses once a pass, or patch with threads stopped",
            ),
            Threads::Stopped => (
                "is patched at a safepoint and resumes",
                "keep safepoints out of the sequence that the patch changes",
            ),
        };
        let message = format!("a thread that {how} at {} {outcome}", code.place(address));
        let place = show::code_place(self.image, address);
        let mut finding = Finding::new(kind, message).at(place).with_help(help);
        finding.story = schedule.lines(code);
        finding.schedule = schedule.landings(code);
        self.found.insert(kind, (schedule.len, finding));
    }

    pub fn has_at(&self, kind: Kind, address: u64) -> bool {
        self.places.contains(&(kind, address))
    }

    pub fn is_waived(&self, kind: Kind) -> bool {
        self.waived.contains(&kind)
    }

    /// Whether a fault was found after which the code may do anything.
    pub fn explain_any_run(&self) -> bool {
        let wrecking = [Kind::BranchRange, Kind::PatchOverrun, Kind::LiveReturn];
        wrecking.into_iter().any(|kind| self.stands(kind))
    }

    fn stands(&self, kind: Kind) -> bool {
        self.found.contains_key(&kind) && !self.is_waived(kind)
    }

    pub fn add_to(mut self, outcome: &mut Outcome) {
        if let Some(finding) = self.if_torn.take().filter(|_| self.stands(Kind::TornPatch)) {
            self.adopt(finding);
        }
        let is_explained = self.explain_any_run();
        let mut findings: Vec<_> = self.found.into_values().map(|found| found.1).collect();
        if is_explained {
            findings.retain(|f| !matches!(f.kind, Kind::WrongResult | Kind::Crash | Kind::Timeout));
        }
        let rank = |kind| CAUSES_FIRST.iter().position(|&cause| cause == kind);
        findings.sort_by_key(|finding| rank(finding.kind).unwrap_or(CAUSES_FIRST.len()));
        for finding in findings {
            match self.waived.contains(&finding.kind) {
                true => outcome.notes.push(format!("waived {}: {}", finding.kind, finding.message)),
                false => outcome.findings.push(finding),
            }
        }
    }
}
