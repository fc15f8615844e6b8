//! `missing-root` at a handler whose calls are not known: it takes an object from a location that
//! none of them lists.

use jitrig_model::facts::{Ending, Level};
use jitrig_model::finding::Kind;
use rustc_hash::FxHashSet;

use super::{Fault, Judge};
use crate::pointers::Uses;
use crate::program::Target;
use crate::values::graph::{Call, NodeId, Storage};

impl Judge<'_, '_> {
    /// How sure it is that a crossing of what a handler finds in a location is a fault, given whether
    /// another map of the function lists that.
    pub(super) fn on_arrival(&self, crossing: NodeId, is_listed: bool, by_value: Level) -> Level {
        let uses = self.evidence.uses[crossing as usize];
        match is_listed {
            true if uses.contains(Uses::POINTER) => {
                by_value.max(self.evidence.program.facts.evidence.dereferenced)
            }
            // Every way in may have shown that it is null.
            false if !uses.contains(Uses::DEREFERENCED) => by_value.min(Level::Suspect),
            _ => by_value,
        }
    }

    pub(super) fn unlisted_arrivals(&mut self) {
        let (program, graph) = (self.evidence.program, self.evidence.graph());
        let catches = program.facts.catching.contains(&program.functions[self.evidence.function].address);
        if !catches {
            return;
        }
        let mut listed = FxHashSet::default();
        for &(node, storage) in &graph.arrivals {
            let (storage, entry) = (graph.storage(storage), graph.addresses[node as usize]);
            let is_kept = match storage {
                Storage::Register(reg) => program.image.convention.callee_saved.contains(reg),
                Storage::Slot(_) => true,
            };
            if !is_kept || !self.evidence.uses[node as usize].contains(Uses::POINTER) || !self.spend() {
                continue;
            }
            // The handler's own calls are no way into it.
            let outside = |&(_, call): &(_, &Call)| {
                call.record.is_some()
                    && !graph.listings_of(call).iter().any(|one| graph.identity(one.before) == node)
            };
            let calls = Vec::from_iter((0..).zip(&graph.calls).filter(outside));
            listed.clear();
            listed.extend(calls.iter().flat_map(|(_, call)| graph.listings_of(call)).map(|one| one.storage));
            self.steps = self.steps.saturating_sub(graph.listings.len() / 16);
            let returns = |target| target != Target::Interrupt && program.ending(target) == Ending::Returns;
            let nearest = calls
                .iter()
                .min_by_key(|(_, call)| (!returns(call.target), entry.wrapping_sub(call.address)));
            let Some(&(call, _)) = nearest.filter(|_| !listed.contains(&storage)) else { continue };
            let level = program.facts.evidence.dereferenced;
            if level > Level::None && self.is_new(level, Kind::MissingRoot, call, Some(storage)) {
                let (name, function) = (self.name(call, storage), self.function_name());
                let handler = program.image.symbols.describe(entry);
                let message = format!(
                    "`{function}` uses a reference that its maps omit: the handler at {handler} takes an object from {name}"
                );
                let help = format!("list {name} at each call that the handler covers");
                let mut fault = Fault::new(level, Kind::MissingRoot, call, message, help)
                    .at(storage, "a reference for the handler".to_owned());
                fault.used = self.evidence.use_of(node);
                self.report(fault);
            }
        }
    }
}
