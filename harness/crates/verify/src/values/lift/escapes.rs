//! Which slots may be written through a pointer that is not followed.

use super::{FRAME_WRITES, Lifter, Op};
use crate::flow::state::{Base, Slot};
use crate::values::graph::Storage;

impl Lifter<'_, '_> {
    /// Notes that other code is given this address. A layout already says what such code may write.
    pub(super) fn escape(&mut self, slot: Slot) {
        if self.layout.is_none() && self.program.facts.lends_references {
            self.expose(slot, i32::MAX);
        }
    }

    fn expose(&mut self, slot: Slot, end: i32) {
        let lowest = self.exposed.entry((slot.base, end)).or_insert(slot.offset);
        *lowest = slot.offset.min(*lowest);
    }

    /// A write at or above an address in the frame, or else through any pointer.
    pub(super) fn write_frame(&mut self, through: Option<Slot>) {
        match (self.layout, through) {
            (None, _) => through.into_iter().for_each(|slot| self.escape(slot)),
            (Some(_), Some(slot)) if slot.is_unbounded() => self.expose(slot, i32::MAX),
            (Some(layout), Some(slot)) if slot.offset >= layout.references.start => {
                self.expose(slot, layout.variable_end(slot.offset));
            }
            (Some(_), _) => return,
        }
        self.access(FRAME_WRITES, true);
        self.emit(Op::WriteFrame { always: through.is_some() });
    }

    /// Without a layout nothing tells how large a variable is, so all that lies above its address counts.
    pub fn is_exposed(&self, storage: Storage) -> bool {
        let Storage::Slot(slot) = storage else { return false };
        let reaches = |end| self.exposed.get(&(slot.base, end)).is_some_and(|&lowest| lowest <= slot.offset);
        reaches(i32::MAX) || self.layout.is_some_and(|layout| reaches(layout.variable_end(slot.offset)))
    }

    /// Whether a slot belongs to a stack object, and so may change at any time.
    pub fn is_in_object(&self, slot: Slot) -> bool {
        slot.base == Base::Entry && self.layout.is_some_and(|layout| layout.is_in_object(slot.offset))
    }

    /// Whether a callee may leave something of its own there.
    pub fn is_outgoing(&self, storage: Storage) -> bool {
        let Storage::Slot(Slot { base: Base::Entry, offset }) = storage else { return false };
        self.layout.is_some_and(|layout| offset < layout.outgoing_end)
    }
}
