//! Holds the stores between two collections against the write barriers that were called.
//!
//! Invariant: nothing moves while the ledger holds anything, so addresses and object indices stay good.
//!
//! Says nothing about the order of a store and its barrier, or about stores after the last safepoint.

use std::collections::BTreeMap;
use std::ops::Range;

use jitrig_model::barrier::BarrierRules;
use jitrig_model::image::layout::PAGE;
use jitrig_model::reference::Compression;
use jitrig_vm::runtime::{Field, Runtime};
use jitrig_vm::{Barrier, Cause, Guest, Halt, MissingBarrier, Object, WordKind};

use super::stores::field_name;
use super::visit::Visit;

/// A field that has been stored to, or that a change of layout has added or taken away.
struct Stored {
    object: Object,
    field: Field,
    /// Its bits at the last collection, or 0 if it was no field then.
    before: u64,
    /// If it is no field any more: the address of a word whose change may have done that, and its bits before.
    lost_by: Option<(u64, u64)>,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub rules: BarrierRules,
    /// The id of the newest object at the last collection. Later ones need no barrier.
    newest_old: u32,
    /// The visit since which addresses have been as they are and the ledger has been kept.
    since: u64,
    /// By address.
    stored: BTreeMap<u64, Stored>,
    /// The object that a field must hold to be covered, if any, and where the covered fields start.
    covers: Vec<(Option<usize>, Range<u64>)>,
    shaded: Vec<usize>,
    /// Each global root and what it held, in order, if objects must be shaded.
    globals: Vec<(u64, u64)>,
    saw_stale_argument: bool,
    /// Whether a move has made the ledger useless until the next collection.
    is_void: bool,
}

impl Ledger {
    pub fn new(rules: BarrierRules) -> Self {
        Ledger { rules, ..Ledger::default() }
    }

    #[inline]
    pub fn watches(&self, object: &Object) -> bool {
        self.rules.are_on() && object.id <= self.newest_old
    }

    fn entry(&mut self, object: &Object, field: Field, before: u64) -> &mut Stored {
        let stored = Stored { object: *object, field, before, lost_by: None };
        self.stored.entry(object.address + field.offset()).or_insert(stored)
    }

    pub fn note_store(&mut self, object: &Object, field: Field, before: u64) {
        self.entry(object, field, before);
    }

    pub fn note_gain(&mut self, object: &Object, field: Field) {
        self.entry(object, field, 0).lost_by = None;
    }

    pub fn note_loss(&mut self, object: &Object, field: Field, before: u64, by: (u64, u64)) {
        self.entry(object, field, before).lost_by = Some(by);
    }

    pub fn note_call(&mut self, guest: &Guest, runtime: &dyn Runtime, barrier: Barrier) {
        let (heap, memory) = (&guest.heap, guest.machine.memory());
        let mut object_of = |word: u64| match heap.classify(memory, word) {
            WordKind::Object(index) => Some(index),
            value => {
                self.saw_stale_argument |=
                    value == WordKind::Stale || word.abs_diff(memory.stack_fill()) < PAGE;
                None
            }
        };
        let (slots, value) = match barrier {
            Barrier::RememberObject { object, value } => {
                let Some(object) = object_of(object).map(|index| &heap.objects[index]) else { return };
                (object.address..object.address + u64::from(object.size), value)
            }
            Barrier::RememberSlots { slots, value } => {
                object_of(heap.tagging.tagged(slots.start));
                (slots, value)
            }
            Barrier::Shade(value) => {
                let object = object_of(value);
                return self.shaded.extend(object);
            }
            Barrier::ShadeSlots(slots) => {
                object_of(heap.tagging.tagged(slots.start));
                return self.shade_slots(guest, runtime, &slots);
            }
        };
        match value.map(object_of) {
            Some(None) => {}
            held => self.covers.push((held.flatten(), slots)),
        }
    }

    fn shade_slots(&mut self, guest: &Guest, runtime: &dyn Runtime, slots: &Range<u64>) {
        let (heap, memory, mut fields) = (&guest.heap, guest.machine.memory(), Vec::new());
        for object in heap.objects_in(slots) {
            let offsets = slots.start.saturating_sub(object.address)..slots.end - object.address;
            runtime.fields(memory, object, offsets.clone(), &mut fields);
            // The code may have lowered a length first, and so have taken the slot out of the layout.
            if !runtime.field_groups(memory, object).is_empty() {
                let every = |size: u64| Field::run(0, size, u64::from(object.size) / size, &offsets);
                fields.extend(every(memory.word_size()).map(Field::Reference));
                fields.extend(
                    every(Compression::BYTES)
                        .filter(|_| heap.tagging.compression.is_some())
                        .map(Field::Narrow),
                );
            }
            let held = |field| referent(guest, field, object.bits(memory, field)?);
            self.shaded.extend(fields.drain(..).filter_map(held));
        }
        let from = self.globals.partition_point(|&(address, _)| address < slots.start);
        let globals = self.globals[from..].iter().take_while(|(address, _)| slots.contains(address));
        let held = |&(address, _): &(u64, u64)| referent(guest, Field::Reference(0), memory.word(address)?);
        self.shaded.extend(globals.filter_map(held));
    }

    /// Whether objects may move, though no collection has come.
    pub fn is_empty(&self, guest: &Guest) -> bool {
        let memory = guest.machine.memory();
        !self.rules.are_on()
            || self.stored.is_empty()
                && self.covers.is_empty()
                && self.shaded.is_empty()
                && self.globals.iter().all(|&(address, word)| memory.word(address) == Some(word))
                && !memory.has_dirty_cards()
    }

    /// Starts afresh after a visit. If that was no collection, it `was_empty` or else is of no more use.
    pub fn reopen(&mut self, guest: &Guest, runtime: &dyn Runtime, was_empty: bool) {
        self.is_void = guest.is_past_call() && (self.is_void || !was_empty);
        if !guest.is_past_call() {
            (self.newest_old, self.saw_stale_argument) = (guest.heap.allocations(), false);
        }
        self.since = guest.visits();
        self.stored.clear();
        self.covers.clear();
        self.shaded.clear();
        if self.rules.shade {
            let (memory, mut roots) = (guest.machine.memory(), Vec::new());
            runtime.global_roots(memory, &mut roots);
            roots.sort_unstable();
            self.globals.clear();
            self.globals
                .extend(roots.into_iter().filter_map(|address| Some((address, memory.word(address)?))));
        }
    }

    /// Sorts what the calls have said, and joins the ranges that overlap.
    fn sort(&mut self) {
        self.shaded.sort_unstable();
        self.covers.sort_unstable_by_key(|(value, slots)| (*value, slots.start));
        self.covers.dedup_by(|(next_value, next), (value, slots)| {
            let joins = next_value == value && next.start <= slots.end;
            slots.end = if joins { slots.end.max(next.end) } else { slots.end };
            joins
        });
    }

    fn covers(&self, guest: &Guest, object: &Object, address: u64, held: usize) -> bool {
        let by_call = |value: Option<usize>| {
            let after = self.covers.partition_point(|(own, slots)| (*own, slots.start) <= (value, address));
            self.covers[..after].last().is_some_and(|(own, slots)| *own == value && slots.contains(&address))
        };
        let memory = guest.machine.memory();
        let is_imprecise = self.rules.cards.is_some_and(|cards| cards.imprecise);
        // Code marks the card of the address that it has, which is past any header.
        let starts = [object.address, object.address + guest.heap.tagging.header];
        by_call(None)
            || by_call(Some(held))
            || memory.is_card_dirty(address)
            || is_imprecise && starts.into_iter().any(|start| memory.is_card_dirty(start))
    }
}

/// The object that a field with these bits holds.
fn referent(guest: &Guest, field: Field, bits: u64) -> Option<usize> {
    match field {
        Field::Ambiguous(_) => guest.heap.containing(guest.heap.address(bits)?),
        _ => match guest.heap.classify_field(guest.machine.memory(), field, bits) {
            WordKind::Object(index) => Some(index),
            _ => None,
        },
    }
}

impl Visit<'_, '_> {
    /// Judges the stores since the last collection.
    pub(super) fn check_barriers(&mut self) -> Result<(), Halt> {
        self.checker.ledger.sort();
        let (guest, ledger) = (&*self.guest, &self.checker.ledger);
        if ledger.is_void {
            return Ok(());
        }
        let memory = guest.machine.memory();
        let unshaded = |held: &usize| ledger.rules.shade && ledger.shaded.binary_search(held).is_err();
        let missing = |holder: String, address: u64, field: Field, before: u64, held: usize, is_dropped| {
            let cause = MissingBarrier {
                holder,
                bytes: address..address + field.size(memory.word_size()),
                before,
                object: guest.heap.objects[held].id,
                is_dropped,
                has_cards: ledger.rules.cards.is_some(),
                since: ledger.since,
                saw_stale_argument: ledger.saw_stale_argument,
            };
            Err(guest.map_fault(self.guest.innermost(), Cause::MissingBarrier(cause)))
        };
        for (&address, &Stored { ref object, field, before, lost_by }) in &ledger.stored {
            let Some(bits) = object.bits(memory, field) else { continue };
            let now = if lost_by.is_some() { 0 } else { bits };
            if now == before {
                continue;
            }
            let held_in = |bits| {
                referent(guest, field, bits)
                    .filter(|_| !self.policy.is_integer((object.id, field.offset(), bits)))
            };
            let (old, new) = (held_in(before), held_in(now));
            let forgotten =
                new.filter(|&new| ledger.rules.remember && !ledger.covers(guest, object, address, new));
            if let Some(held) = forgotten.or(old.filter(|_| old != new).filter(unshaded)) {
                let name = field_name(object, field.offset());
                return match lost_by.filter(|_| bits == before) {
                    Some((word, earlier)) => missing(name, word, Field::Reference(0), earlier, held, true),
                    None => missing(name, address, field, before, held, forgotten.is_none()),
                };
            }
        }
        for &(address, before) in &ledger.globals {
            let (field, now) = (Field::Reference(0), memory.word(address).unwrap_or(0));
            if now != before
                && let Some(held) = referent(guest, field, before).filter(unshaded)
                && Some(held) != referent(guest, field, now)
            {
                return missing(self.global_name(address), address, field, before, held, true);
            }
        }
        Ok(())
    }
}
