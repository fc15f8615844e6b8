//! Judges one function's records by the evidence.

mod arrivals;
mod describe;
mod forms;
mod frames;
mod missing;
mod roots;
mod slots;
mod stubs;

use jitrig_model::facts::Level;
use jitrig_model::finding::{Finding, Kind};
use rustc_hash::FxHashSet;

use crate::evidence::Evidence;
use crate::program::Target;
use crate::values::graph::{CallId, Storage};
use describe::Fault;

/// The most errors, and the most suspects, of each kind for one function. A waiver may take out a whole kind.
const MAX_FINDINGS: usize = 64;
/// The steps that tracing values back to safepoints may take: so many for each node made, and some more.
const MAX_STEPS: (usize, usize) = (64, 1 << 16);

#[derive(Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    pub suspects: Vec<Finding>,
    /// The records at which no path makes a call.
    pub unreached: Vec<u64>,
    /// The unknown code that is called with no record.
    pub unknown_leaves: Vec<Target>,
    /// Whether tracing ran out of steps, so that faults may have been missed.
    pub is_cut_short: bool,
}

struct Judge<'e, 'a> {
    evidence: Evidence<'e, 'a>,
    findings: Vec<Finding>,
    suspects: Vec<Finding>,
    unreached: Vec<u64>,
    unknown_leaves: Vec<Target>,
    reported: FxHashSet<(Level, Kind, u64, Option<Storage>)>,
    /// What any map lists, if slots have types.
    listed_slots: FxHashSet<Storage>,
    listed_slots_at: FxHashSet<(CallId, Storage)>,
    /// The most that any fault here counts as.
    ceiling: Level,
    steps: usize,
}

pub fn judge(evidence: Evidence) -> Judgement {
    let graph = evidence.graph();
    let reached = FxHashSet::from_iter(graph.calls.iter().filter_map(|call| call.return_address));
    let records = evidence.program.records_of(evidence.function).iter().copied();
    let calls = (0..).zip(&graph.calls).filter(|_| evidence.layout.is_some());
    let listings =
        calls.flat_map(|(id, call)| graph.listings_of(call).iter().map(move |one| (id, one.storage)));
    let address = evidence.program.functions[evidence.function].address;
    let hides_references = evidence.program.facts.hides_references.contains(&address);
    let mut judge = Judge {
        listed_slots: listings.clone().map(|(_, storage)| storage).collect(),
        listed_slots_at: listings.collect(),
        ceiling: if hides_references { Level::Suspect } else { Level::Error },
        unreached: records.filter(|address| !reached.contains(address)).collect(),
        steps: MAX_STEPS.0 * graph.nodes_made + MAX_STEPS.1,
        evidence,
        findings: Vec::new(),
        suspects: Vec::new(),
        unknown_leaves: Vec::new(),
        reported: FxHashSet::default(),
    };
    judge.missing_maps();
    judge.frames();
    judge.missing_roots();
    judge.unlisted_arrivals();
    judge.unlisted_saves();
    judge.listed_roots();
    judge.wrong_forms();
    let Judge { mut findings, mut suspects, unreached, unknown_leaves, steps, .. } = judge;
    let place = |finding: &Finding| (finding.offset, finding.location.clone());
    let errors = FxHashSet::from_iter(findings.iter().map(place));
    suspects.retain(|suspect| !errors.contains(&place(suspect)));
    findings.sort_by_key(|finding| finding.offset);
    suspects.sort_by_key(|finding| finding.offset);
    Judgement { findings, suspects, unreached, unknown_leaves, is_cut_short: steps == 0 }
}

impl Judge<'_, '_> {
    fn has_room(&self, level: Level, kind: Kind) -> bool {
        let all = if level.min(self.ceiling) == Level::Error { &self.findings } else { &self.suspects };
        all.len() < MAX_FINDINGS || all.iter().filter(|finding| finding.kind == kind).count() < MAX_FINDINGS
    }

    fn is_new(&mut self, level: Level, kind: Kind, call: CallId, storage: Option<Storage>) -> bool {
        let address = self.evidence.graph().calls[call as usize].address;
        let level = level.min(self.ceiling);
        level > Level::None
            && self.has_room(level, kind)
            && self.reported.insert((level, kind, address, storage))
    }

    fn spend(&mut self) -> bool {
        self.steps = self.steps.saturating_sub(1);
        self.steps > 0
    }

    fn report(&mut self, fault: Fault) {
        let (level, finding) = (fault.level.min(self.ceiling), self.describe(fault));
        if level == Level::Error { &mut self.findings } else { &mut self.suspects }.push(finding);
    }
}
