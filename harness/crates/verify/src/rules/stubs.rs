//! A stub that keeps a caller's root in a scratch register has to say where it saves that.

use jitrig_model::finding::Kind;
use jitrig_targets::Reg;

use super::{Fault, Judge};
use crate::values::graph::{Node, NodeId, Position, Storage};

impl Judge<'_, '_> {
    pub(super) fn unlisted_saves(&mut self) {
        let relied_on = self.evidence.summaries.of(self.evidence.function).callers_scratch_roots;
        for &(reg, node, address) in &self.evidence.graph().at_returns {
            if relied_on.contains(reg) {
                self.check_restored(reg, node, address);
            }
        }
    }

    /// `node` is what `reg` holds at the return at `address`.
    fn check_restored(&mut self, reg: Reg, node: NodeId, address: u64) {
        let (program, graph) = (self.evidence.program, self.evidence.graph());
        for id in graph.origins(node, Node::sources_since_safepoint).unwrap_or_default() {
            let Node::Crossing { storage, epochs, .. } = *graph.node(id) else { continue };
            let (storage, value) = (graph.storage(storage), graph.identity(id));
            if *graph.node(value) != Node::Argument(Position::Register(reg))
                || storage == Storage::Register(reg)
                || graph.saved_scratch.contains(&(storage, value))
            {
                continue;
            }
            let (collects, calls) = self.first_safepoints(value, epochs, None);
            let level = collects.min(program.facts.evidence.listed_before);
            for call in calls {
                // Without a frame of its own, a record leaves that to the unwind table.
                let has_frame =
                    graph.calls[call as usize].record.is_some_and(|record| record.frame.is_some());
                if !has_frame || !self.is_new(level, Kind::MissingRoot, call, Some(storage)) {
                    continue;
                }
                let (name, place, function) =
                    (self.name(call, storage), self.place(call), self.function_name());
                let why = format!("the caller's {}, which the caller's map lists", program.abi.name(reg));
                let message = format!(
                    "`{function}` uses a reference that the map for {place} omits: {name} holds {why}"
                );
                let help = format!("say in the map for {place} that {name} saves {}", program.abi.name(reg));
                let mut fault = Fault::new(level, Kind::MissingRoot, call, message, help).at(storage, why);
                fault.used = Some((address, "the old address is returned here"));
                self.report(fault);
            }
        }
    }
}
