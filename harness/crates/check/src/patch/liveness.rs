//! Which registers and bytes can still affect what a thread does.
//!
//! A value is *live* if it can reach a branch, an address, an import or the result. A count that is
//! only ever added to is not. Two threads that agree in all that is live take the same path through
//! the flow graph, so one stands for the other, provided that the graph has all that the first did.

use std::collections::BTreeSet;

use jitrig_targets::{CodeAddress, Condition, Effect, Flow, Instruction, Isa, Reg, RegSet, Relation};
use rustc_hash::FxHashMap;

use super::byte_set::ByteSet;
use super::flow_graph::{ALL_MEMORY, Action, FlowGraph, MAX_RUNS, Node, Version};

/// The zero flag by itself, since counting down sets it and keeps the carry.
const ZERO_FLAG: Reg = Reg(Reg::COUNT as u8);
const ALL_REGISTERS: RegSet = RegSet::span(0, ZERO_FLAG.0);
const ALL_FLAGS: RegSet = RegSet::EMPTY.with(Reg::FLAGS).with(ZERO_FLAG);

/// Registers and bytes.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Places {
    pub registers: RegSet,
    pub bytes: ByteSet,
}

/// What is dead before each instruction, by its pc.
#[derive(Default)]
pub(super) struct Liveness(FxHashMap<u64, Places>);

impl Liveness {
    /// Only bytes that the thread stores to, and that the patch has not `written`, can be dead.
    pub fn of(graph: &FlowGraph, isa: Isa, written: &ByteSet) -> Self {
        let versions = || graph.nodes.iter().flat_map(|node| &node.versions);
        let stored = versions().flat_map(|version| version.stored.runs()).filter(|run| *run != ALL_MEMORY);
        let tracked: ByteSet = ByteSet::from_iter(stored).without(written).runs().take(MAX_RUNS).collect();
        let rewrites = |node: &Node| {
            let address = CodeAddress::new(isa, node.pc).address();
            let len = |version: &Version| match &version.action {
                Action::Runs(instruction, _) => instruction.len as u64,
                Action::Host(_) => 0,
            };
            node.versions.iter().any(|version| tracked.overlaps(&(address..address + len(version))))
        };
        if graph.nodes.iter().any(rewrites) {
            return Liveness::default();
        }
        let dead = |live: Places| {
            let flags = if live.registers.and(ALL_FLAGS).is_empty() { RegSet::EMPTY } else { ALL_FLAGS };
            let registers = (RegSet::GENERAL | Reg::FLAGS).minus(live.registers | flags | isa.abi().sp);
            Places { registers, bytes: tracked.without(&live.bytes) }
        };
        Liveness(
            graph
                .nodes
                .iter()
                .map(|node| node.pc)
                .zip(solve(graph, isa, &tracked).into_iter().map(dead))
                .collect(),
        )
    }

    pub fn dead_at(&self, pc: u64) -> Option<&Places> {
        self.0.get(&pc)
    }

    /// Whether all that is dead here is still so in `later`, at these pcs.
    pub fn is_borne_out_by(&self, later: &Liveness, pcs: impl IntoIterator<Item = u64>) -> bool {
        pcs.into_iter().filter_map(|pc| Some((self.dead_at(pc)?, later.dead_at(pc)))).all(|(dead, still)| {
            let still = still.cloned().unwrap_or_default();
            dead.registers.minus(still.registers).is_empty() && dead.bytes.without(&still.bytes).is_empty()
        })
    }
}

impl Places {
    fn add(&mut self, other: &Places) {
        self.registers = self.registers | other.registers;
        self.bytes.extend(other.bytes.runs());
    }
}

/// What is live before each node.
fn solve(graph: &FlowGraph, isa: Isa, tracked: &ByteSet) -> Vec<Places> {
    let mut earlier = vec![Vec::new(); graph.nodes.len()];
    for (index, node) in graph.nodes.iter().enumerate() {
        node.versions.iter().flat_map(|version| &version.next).for_each(|&next| earlier[next].push(index));
    }
    let mut live = vec![Places::default(); graph.nodes.len()];
    let mut pending = BTreeSet::from_iter(0..graph.nodes.len());
    while let Some(index) = pending.pop_last() {
        let (node, mut here) = (&graph.nodes[index], live[index].clone());
        if node.is_opaque || node.versions.is_empty() {
            here = Places { registers: ALL_REGISTERS, bytes: tracked.clone() };
        }
        for version in &node.versions {
            let mut after = Places::default();
            version.next.iter().for_each(|&next| after.add(&live[next]));
            here.add(&before(version, isa, after, tracked));
        }
        if here != live[index] {
            live[index] = here;
            pending.extend(&earlier[index]);
        }
    }
    live
}

fn before(version: &Version, isa: Isa, after: Places, tracked: &ByteSet) -> Places {
    let and_loaded = |bytes: &ByteSet| {
        let loaded = tracked.without(&tracked.without(&version.loaded));
        bytes.runs().chain(loaded.runs()).collect()
    };
    match &version.action {
        Action::Host(reads) => {
            Places { registers: after.registers | *reads, bytes: and_loaded(&after.bytes) }
        }
        Action::Runs(instruction, _) if instruction.is_unknown() => {
            Places { registers: ALL_REGISTERS, bytes: tracked.clone() }
        }
        Action::Runs(instruction, _) => {
            let stores_count = version.stored.runs().any(|run| after.bytes.overlaps(&run))
                || !version.stored.without(tracked).is_empty();
            let (registers, loads_count) = registers_before(instruction, isa, after.registers, stores_count);
            let may_fail =
                |effect: &Effect| matches!(effect, Effect::Store { ordering, .. } if ordering.atomic);
            let kept = match version.overwrites && !instruction.effects().iter().any(may_fail) {
                true => after.bytes.without(&version.stored),
                false => after.bytes,
            };
            Places { registers, bytes: if loads_count { and_loaded(&kept) } else { kept } }
        }
    }
}

/// The live registers, and whether what the instruction loads is live.
fn registers_before(
    instruction: &Instruction,
    isa: Isa,
    after: RegSet,
    stores_count: bool,
) -> (RegSet, bool) {
    let (effects, mut live, mut loads_count) = (instruction.effects(), after | Reg::TARGET, false);
    if let (Flow::Call(_), Some(link)) = (instruction.flow, isa.abi().link) {
        live = live.without(link);
    }
    if matches!(instruction.flow, Flow::ConditionalJump(_)) && instruction.condition.is_none() {
        live = live | instruction.writes() | Reg::FLAGS;
    }
    let sets_flags = instruction.writes().contains(Reg::FLAGS);
    for (index, effect) in effects.iter().enumerate().rev() {
        let writes =
            effect.writes() | if effect.writes().contains(Reg::FLAGS) { ALL_FLAGS } else { RegSet::EMPTY };
        let wanted = live.and(writes);
        let counts = matches!(effects.get(index + 1), Some(Effect::Add { sum, .. }) if sum.index.is_none());
        let reads = match *effect {
            Effect::Load { address, .. } => {
                loads_count |= !wanted.is_empty();
                address.reads()
            }
            Effect::Store { address, .. } if !stores_count => address.reads(),
            Effect::Store { .. } => effect.reads(),
            Effect::Block { .. } | Effect::Scan { .. } | Effect::Cache(..) => {
                loads_count = true;
                effect.reads()
            }
            Effect::Compute { from, .. } if counts && wanted == ZERO_FLAG.into() => from.without(Reg::FLAGS),
            // A division can trap. It is among those that leave the flags undefined, by an effect of their own.
            Effect::Compute { to, from } if sets_flags && to.minus(RegSet::GENERAL).is_empty() => from,
            _ if wanted.is_empty() => RegSet::EMPTY,
            _ => effect.reads(),
        };
        live = live.minus(writes) | reads;
    }
    let live = match instruction.condition {
        Some(Condition::Flags(Relation::Equal | Relation::NotEqual)) => live | after | ZERO_FLAG,
        Some(condition) => live | after | condition.reads(),
        None => live,
    };
    (live.minus(RegSet::TEMPORARIES | Reg::TARGET), loads_count)
}
