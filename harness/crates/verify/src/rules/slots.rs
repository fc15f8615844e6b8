//! What a slot shows of its value, in a frame whose slots have types.
//!
//! Correct code also reads through words that it does not list: a pointer to a type's descriptor, which
//! lies just below the reference that it describes, and an integer argument that is an address outside
//! the heap. And local variables whose lives do not overlap may share slots, whatever their types.

use jitrig_model::facts::Level;

use super::Judge;
use crate::flow::state::{Base, Slot};
use crate::pointers::Uses;
use crate::values::graph::{Node, NodeId, Storage};

impl Judge<'_, '_> {
    /// How sure it is that a crossing is a fault, given what its value alone shows.
    pub(super) fn by_slot(&self, crossing: NodeId, storage: Storage, by_value: Level) -> Level {
        let (Some(layout), Storage::Slot(slot @ Slot { base: Base::Entry, offset })) =
            (self.evidence.layout, storage)
        else {
            return by_value;
        };
        let (uses, witness) =
            (self.evidence.uses[crossing as usize], self.evidence.witnesses[crossing as usize]);
        let (is_argument, is_witnessed) = (offset >= 0, witness.exact.max(witness.derived) > Level::None);
        let is_tested =
            self.evidence.uses[self.evidence.graph().identity(crossing) as usize].contains(Uses::TESTED);
        let has_field = uses.contains(Uses::FIELD) || uses.contains(Uses::DESCRIPTOR_FIELD) && !is_tested;
        let is_object = || has_field || !self.is_below_root(crossing, slot);
        let is_fault = if self.listed_slots.contains(&storage)
            || layout.known_references.binary_search(&offset).is_ok()
        {
            let is_needed = uses.intersects(Uses::NEEDS_ADDRESS);
            is_needed
                && (is_argument || by_value == Level::Error || self.relisted(crossing, storage).is_some())
                || (uses.contains(Uses::DEREFERENCED) || is_needed && is_witnessed) && is_object()
        } else if layout.references.contains(&offset) {
            let may_be_integer = is_argument || layout.is_in_object(offset);
            let is_pointer = uses.contains(Uses::POINTER) && !may_be_integer;
            // An integer that was made from an address may be an index.
            let is_base = uses.contains(Uses::DEREFERENCED) && !uses.contains(Uses::COUNTED);
            (is_pointer || is_base && is_witnessed) && is_object()
        } else {
            by_value == Level::Error && uses.contains(Uses::FIELD)
        };
        match by_value {
            _ if is_fault => Level::Error,
            Level::Error => Level::Suspect,
            _ if layout.references.contains(&offset) && has_field && uses.contains(Uses::POINTER) => {
                Level::Suspect
            }
            _ => Level::None,
        }
    }

    /// Whether the last map before a crossing may list the next word.
    fn is_below_root(&self, crossing: NodeId, slot: Slot) -> bool {
        let graph = self.evidence.graph();
        let next = Storage::Slot(Slot { offset: slot.offset + self.evidence.program.word(), ..slot });
        if let Node::Crossing { epochs: [_, last], .. } = *graph.node(crossing)
            && let Node::Epoch { call, .. } = *graph.node(last)
        {
            return self.listed_slots_at.contains(&(call, next));
        }
        self.listed_slots.contains(&next)
    }
}
