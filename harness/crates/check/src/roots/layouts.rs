//! Tells the barrier rules of the fields that an object gains or loses as its layout changes, as when
//! an array's length does.

use std::ops::Range;

use jitrig_vm::Object;
use jitrig_vm::runtime::{Field, FieldGroup, Runtime};

use super::visit::Visit;

/// An object that has been stored to, and whose layout depends on what it holds.
struct Changed {
    object: Object,
    groups: Vec<FieldGroup>,
    /// The first word that has changed.
    word: u64,
}

/// The offsets at which two states of an object may differ in what is a field.
fn differences(then: &[FieldGroup], now: &[FieldGroup], object: &Object) -> Vec<Range<u64>> {
    if then.len() != now.len() {
        return vec![object.offsets()];
    }
    let differing = then.iter().zip(now).filter(|(then, now)| then != now);
    let between = |(then, now): (&FieldGroup, &FieldGroup)| {
        let (a, b) = (&then.offsets, &now.offsets);
        match then.pattern == now.pattern && a.start == b.start {
            true => a.end.min(b.end)..a.end.max(b.end),
            false => a.start.min(b.start)..a.end.max(b.end),
        }
    };
    differing.map(between).collect()
}

impl Visit<'_, '_> {
    /// `changes` are those of the heap since the last visit.
    pub(super) fn note_changed_layouts(&mut self, runtime: &dyn Runtime, changes: &[Range<u64>]) {
        let changed = self.with_variable_layouts(runtime, changes);
        if changed.is_empty() {
            return;
        }
        let memory = self.guest.machine.memory_mut();
        let fields_in = |memory: &_, object: &Object, ranges: &[Range<u64>]| {
            let mut fields = Vec::new();
            ranges.iter().for_each(|offsets| runtime.fields(memory, object, offsets.clone(), &mut fields));
            fields.sort_unstable_by_key(|field| field.offset());
            fields
        };
        let earlier = memory.with_earlier_heap(changes, |memory| {
            Vec::from_iter(changed.iter().map(|Changed { object, groups, .. }| {
                let ranges = differences(&runtime.field_groups(memory, object), groups, object);
                (fields_in(memory, object, &ranges), ranges)
            }))
        });
        let has = |fields: &[Field], field: &Field| {
            fields.binary_search_by_key(&field.offset(), |other| other.offset()).is_ok()
        };
        for (Changed { object, word, .. }, (then, ranges)) in changed.iter().zip(earlier) {
            let now = fields_in(memory, object, &ranges);
            for &field in now.iter().filter(|field| !has(&then, field)) {
                self.checker.ledger.note_gain(object, field);
            }
            for &field in then.iter().filter(|field| !has(&now, field)) {
                let before =
                    memory.earlier_heap_bits(object.address + field.offset(), field.size(memory.word_size()));
                let by = (*word, memory.earlier_heap_bits(*word, memory.word_size()));
                self.checker.ledger.note_loss(object, field, before, by);
            }
        }
    }

    fn with_variable_layouts(&self, runtime: &dyn Runtime, changes: &[Range<u64>]) -> Vec<Changed> {
        let (heap, memory) = (&self.guest.heap, self.guest.machine.memory());
        let (mut changed, width) = (Vec::<Changed>::new(), memory.word_size());
        for range in changes {
            for object in heap.objects_in(range).filter(|object| self.checker.ledger.watches(object)) {
                if changed.last().is_some_and(|last| last.object.id == object.id) {
                    continue;
                }
                let groups = runtime.field_groups(memory, object);
                let mut words = (range.start.max(object.address)..range.end).step_by(width as usize);
                if !groups.is_empty()
                    && let Some(word) =
                        words.find(|&at| memory.word(at) != Some(memory.earlier_heap_bits(at, width)))
                {
                    changed.push(Changed { object: *object, groups, word });
                }
            }
        }
        changed
    }
}
