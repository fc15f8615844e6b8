//! What a function leaves in the registers that the convention lets it change.

use jitrig_targets::RegSet;

use crate::evidence::Values;
use crate::values::graph::{Node, NodeId, Position};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scratch {
    /// They hold at every return what they held on entry.
    pub preserved: RegSet,
    /// They may hold another reference, which a caller can take for a result.
    pub results: RegSet,
    /// At some return they hold something that is neither.
    pub overwritten: RegSet,
    /// At some return they hold what a callee has left.
    pub left_to_callees: RegSet,
}

impl Scratch {
    pub fn of(values: &Values) -> Scratch {
        let graph = &values.graph;
        let mut scratch = Scratch { left_to_callees: graph.left_to_callees, ..Scratch::default() };
        let mut changed = graph.left_to_callees;
        for &(reg, node, _) in &graph.at_returns {
            let is_own = |id: NodeId| *graph.node(id) == Node::Argument(Position::Register(reg));
            scratch.preserved = scratch.preserved | reg;
            if is_own(node) {
                continue;
            }
            if !graph.origins(node, Node::unchanged_sources).is_some_and(|all| all.into_iter().all(is_own)) {
                changed = changed | reg;
            }
            let origins = graph.origins(node, Node::tracked_sources).unwrap_or_default();
            for origin in origins.into_iter().filter(|&origin| !is_own(origin)) {
                match graph.node(origin) {
                    Node::Exposed(_) => {}
                    _ if values.may_move(origin) => scratch.results = scratch.results | reg,
                    _ => scratch.overwritten = scratch.overwritten | reg,
                }
            }
        }
        let has_tail_call = graph.calls.iter().any(|call| call.return_address.is_none());
        scratch.preserved = if has_tail_call { RegSet::EMPTY } else { scratch.preserved.minus(changed) };
        scratch.overwritten = scratch.overwritten.minus(scratch.results);
        scratch
    }
}
