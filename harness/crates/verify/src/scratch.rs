//! What a function does with registers, beyond what the convention says.

use jitrig_targets::RegSet;

use crate::pointers::Values;
use crate::program::Program;
use crate::values::graph::{Node, NodeId, Position, Usage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scratch {
    /// They hold at every return what they held on entry.
    pub preserved: RegSet,
    /// Those of them that it saves across a safepoint.
    pub saved: RegSet,
    /// Registers outside the convention through which it reads or writes, as they come.
    pub arguments: RegSet,
    /// They may hold another reference, which a caller can take for a result.
    pub results: RegSet,
    /// At some return they hold something that is neither.
    pub overwritten: RegSet,
    /// At some return they hold what a callee has left.
    pub left_to_callees: RegSet,
}

impl Scratch {
    pub fn of(program: &Program, values: &Values) -> Scratch {
        let graph = &values.graph;
        let mut scratch = Scratch { left_to_callees: graph.left_to_callees, ..Scratch::default() };
        let (mut changed, mut left_alone, mut cleared) =
            (graph.left_to_callees, RegSet::EMPTY, RegSet::EMPTY);
        // With no record at all, each call is taken for a safepoint in case it is one.
        let has_safepoint = graph.calls.iter().any(|call| call.record.is_some());
        for &(reg, node, _) in &graph.at_returns {
            let is_own = |id: NodeId| *graph.node(id) == Node::Argument(Position::Register(reg));
            scratch.preserved = scratch.preserved | reg;
            if is_own(node) {
                left_alone = left_alone | reg;
                continue;
            }
            let origins = graph.origins(node, Node::unchanged_sources);
            if !origins.as_ref().is_some_and(|all| all.iter().copied().all(is_own)) {
                changed = changed | reg;
            }
            let nearest = graph.origins(node, Node::sources_since_safepoint).unwrap_or_default();
            if has_safepoint && nearest.into_iter().any(|id| matches!(graph.node(id), Node::Crossing { .. }))
            {
                scratch.saved = scratch.saved | reg;
            }
            for origin in origins.into_iter().flatten() {
                match graph.node(origin) {
                    _ if is_own(origin) => left_alone = left_alone | reg,
                    Node::Constant(0) => cleared = cleared | reg,
                    Node::Exposed(_) => {}
                    _ if values.may_move(origin) => scratch.results = scratch.results | reg,
                    _ => scratch.overwritten = scratch.overwritten | reg,
                }
            }
        }
        for one in graph.uses.iter().filter(|one| matches!(one.usage, Usage::Dereference { .. })) {
            if let Node::Argument(Position::Register(reg)) = *graph.node(graph.identity(one.node))
                && !program.facts.arguments.contains(&reg)
            {
                scratch.arguments = scratch.arguments | reg;
            }
        }
        let has_tail_call = graph.calls.iter().any(|call| call.return_address.is_none());
        scratch.preserved = if has_tail_call { RegSet::EMPTY } else { scratch.preserved.minus(changed) };
        // As after a cast that gives null if it fails.
        scratch.results = scratch.results | left_alone.and(cleared);
        scratch.overwritten = (scratch.overwritten | cleared).minus(scratch.results);
        scratch
    }
}
