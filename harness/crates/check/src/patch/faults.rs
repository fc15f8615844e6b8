//! The findings of one patch: for each kind, the first or the shortest.

use std::collections::{BTreeMap, BTreeSet};

use jitrig_model::finding::{Finding, Kind, Outcome};
use jitrig_model::image::Image;
use jitrig_vm::show;

use super::behaviour::Ending;
use super::cure;
use super::patched_code::PatchedCode;
use super::places;
use super::plan::Threads;
use super::schedule::Schedule;

/// The order of the report: causes before what they lead to.
const CAUSES_FIRST: [Kind; 5] =
    [Kind::BranchRange, Kind::PatchOverrun, Kind::LiveReturn, Kind::MissingFlush, Kind::TornPatch];

pub(super) struct Faults<'a> {
    image: &'a Image,
    waived: &'a [Kind],
    /// Each with the schedule that shows it, if one does.
    found: BTreeMap<Kind, (Option<Schedule>, Finding)>,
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
            (None, Finding::new(kind, message).at(place).with_help(help))
        });
    }

    /// Holds back a finding that stands only if some schedule fails.
    pub fn report_if_torn(&mut self, kind: Kind, address: u64, message: String, help: &str) {
        let place = show::code_place(self.image, address);
        (self.if_torn).get_or_insert(Finding::new(kind, message).at(place).with_help(help));
    }

    /// Adds a finding of another check.
    pub fn adopt(&mut self, finding: Finding) {
        self.found.entry(finding.kind).or_insert((None, finding));
    }

    pub fn report_ending(&mut self, address: u64, when: &str, ending: &Ending) {
        let message = format!("{when}, the thread {}", ending.describe(self.image));
        let place = show::code_place(self.image, address);
        self.adopt(Finding::new(ending.kind(), message).at(place));
    }

    pub fn report_breakpoint(&mut self, pc: u64) {
        let message = format!("a thread can hit the breakpoint at {}", places::code(self.image, pc));
        let help = "if the VM's handler sends it back there, say so with `trap = \"retry\"`";
        self.report(Kind::Crash, pc, || (message, help.to_owned()));
    }

    /// The thread waits at `pc` for a step that comes after this handshake.
    pub fn report_deadlock(&mut self, pc: u64, handshake: usize) {
        let (place, step) = (places::code(self.image, pc), handshake + 1);
        let message = format!(
            "the handshake of step {step} never ends: a thread can wait at {place} with no safepoint"
        );
        let help = "poll in the wait, end it before the handshake, or use `{ sync = true }`";
        self.report(Kind::Timeout, pc, || (message, help.to_owned()));
    }

    /// Gives the kind that it is reported as: a schedule with a stale access has that access's.
    pub fn report_schedule(
        &mut self,
        code: &PatchedCode,
        kind: Kind,
        schedule: &Schedule,
        outcome: &str,
    ) -> Kind {
        let kind = match (schedule.stale_fetches, schedule.stale_loads) {
            (0, 0) => kind,
            (0, _) => Kind::MissingAcquire,
            _ => Kind::MissingSync,
        };
        let size = |schedule: &Schedule| (schedule.stale_accesses(), schedule.len);
        if self
            .found
            .get(&kind)
            .is_some_and(|(known, _)| known.as_ref().is_none_or(|known| size(known) <= size(schedule)))
        {
            return kind;
        }
        let stale = schedule.moments().into_iter().find(|moment| moment.stale == Some(kind));
        let address = stale.map_or_else(|| schedule.address(code), |moment| code.address(moment.pc));
        let (how, help) = match (stale, code.patch.threads) {
            (Some(moment), _) if kind == Kind::MissingSync => (
                "has learnt of the new code can still fetch the old",
                cure::for_stale_fetch(code, schedule, moment),
            ),
            (Some(moment), _) => {
                ("has seen a later store can still load old data", cure::for_stale_load(code, moment))
            }
            (None, Threads::Running) => (
                "meets the patch",
                "switch by one store that a thread uses once a pass, or patch with threads stopped".into(),
            ),
            (None, Threads::Stopped) => (
                "is patched at a safepoint and resumes",
                "keep safepoints out of the sequence that the patch changes".into(),
            ),
            (None, Threads::Suspended) => (
                "is patched while suspended and resumes",
                match kind {
                    Kind::LiveReturn => {
                        "make the site a single instruction, or move threads out of it before it changes"
                    }
                    _ => "move threads out of all that the patch changes or reuses, before it does",
                }
                .into(),
            ),
        };
        let then = if stale.is_some() { ", and then" } else { "" };
        let message = format!("a thread that {how} at {}{then} {outcome}", code.place(address));
        let mut finding =
            Finding::new(kind, message).at(show::code_place(self.image, address)).with_help(help);
        finding.story = schedule.lines(code);
        finding.timeline = schedule.timeline(code);
        finding.schedule = schedule.landings(code);
        self.found.insert(kind, (Some(schedule.clone()), finding));
        kind
    }

    /// The schedule that shows this kind, unless that is waived.
    pub fn schedule_of(&self, kind: Kind) -> Option<Schedule> {
        self.found.get(&kind).filter(|_| !self.is_waived(kind))?.0.clone()
    }

    pub fn change_help(&mut self, kind: Kind, change: impl FnOnce(&str) -> String) {
        if let Some((_, finding)) = self.found.get_mut(&kind) {
            finding.help = Some(change(finding.help.as_deref().unwrap_or_default()));
        }
    }

    /// Whether nothing was found but what is waived.
    pub fn is_clean(&self) -> bool {
        self.found.keys().all(|&kind| self.is_waived(kind))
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
        // A schedule with both kinds of stale access says nothing once one kind fails by itself.
        let is_mixed = |schedule: &Schedule| schedule.stale_fetches > 0 && schedule.stale_loads > 0;
        if [Kind::MissingSync, Kind::MissingAcquire].iter().all(|kind| self.found.contains_key(kind)) {
            self.found.retain(|_, (schedule, _)| !schedule.as_ref().is_some_and(is_mixed));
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
