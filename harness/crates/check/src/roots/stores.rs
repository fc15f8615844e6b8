//! Looks at what the code has stored in objects since the last visit.
//!
//! A stale reference in a field is a fault at once, even if its holder is dead or the field is
//! overwritten before anything moves. So is what an interrupt has left below sp. Other bad values
//! matter only in a live object.

use std::ops::Range;

use jitrig_vm::machine::read_word;
use jitrig_vm::runtime::{Field, Runtime};
use jitrig_vm::{Cause, Halt, Object, WordKind, show};

use super::visit::Visit;

/// So many global roots are checked at every visit. Of more, each visit pays for a share.
const FEW_GLOBALS: u64 = 64;
const GLOBALS_PER_VISIT: u64 = 8;

/// A word of a conservative object: the object's id, the word's offset, and its value.
pub(super) type HeapWord = (u32, u64, u64);

impl Visit<'_, '_> {
    #[inline(always)]
    pub(super) fn audit_stores(&mut self, runtime: &dyn Runtime) -> Result<(), Halt> {
        if self.guest.machine.memory().may_have_heap_changes() { self.audit_changes(runtime) } else { Ok(()) }
    }

    fn audit_changes(&mut self, runtime: &dyn Runtime) -> Result<(), Halt> {
        let mut changes = std::mem::take(&mut self.checker.changes);
        let end = self.guest.heap.end();
        self.guest.machine.memory_mut().heap_changes(end, &mut changes);
        if self.checker.ledger.rules.are_on() {
            self.note_changed_layouts(runtime, &changes);
        }
        let audit = changes.iter().try_for_each(|changed| self.audit_range(runtime, changed));
        self.guest.machine.memory_mut().accept_heap_changes(&changes);
        self.checker.changes = changes;
        audit
    }

    fn audit_range(&mut self, runtime: &dyn Runtime, changed: &Range<u64>) -> Result<(), Halt> {
        let (heap, memory) = (&self.guest.heap, self.guest.machine.memory());
        let (mut fields, mut needs_tracing) = (std::mem::take(&mut self.checker.fields), false);
        for object in heap.objects_in(changed) {
            let needs_barriers = self.checker.ledger.watches(object);
            let wants_fields =
                needs_barriers || self.policy.surveys_heap_words || heap.tagging.compression.is_some();
            if !wants_fields && self.holds_only_references(object, changed) {
                continue;
            }
            runtime.fields(memory, object, object.offsets_touching(changed, memory), &mut fields);
            for field in fields.drain(..) {
                let offset = field.offset();
                let Some(word) = object.bits(memory, field) else { continue };
                if needs_barriers {
                    let before =
                        memory.earlier_heap_bits(object.address + offset, field.size(memory.word_size()));
                    if before != word {
                        self.checker.ledger.note_store(object, field, before);
                    }
                }
                let value = heap.classify_field(memory, field, word);
                let is_spoilt = match field {
                    Field::Reference(_) | Field::Narrow(_) => {
                        needs_tracing |= matches!(value, WordKind::Interior(_) | WordKind::Garbage);
                        value == WordKind::Stale
                            || self.checker.overwrote_below_stack
                                && value == WordKind::Garbage
                                && memory.is_stack_fill(word)
                    }
                    Field::Ambiguous(_) if heap.is_heap_like(word) => {
                        let heap_word = (object.id, offset, word);
                        self.checker.saw_ambiguous_word = true;
                        self.checker.heap_words.extend(self.policy.surveys_heap_words.then_some(heap_word));
                        value == WordKind::Stale
                            && !heap.is_current(word)
                            && !self.policy.is_integer(heap_word)
                    }
                    Field::Ambiguous(_) => false,
                };
                if is_spoilt && !self.policy.tolerates_bad_roots {
                    return Err(self.bad_field(field_name(object, offset), word, value));
                }
            }
        }
        self.checker.fields = fields;
        self.checker.needs_tracing |= needs_tracing && !self.policy.tolerates_bad_roots;
        Ok(())
    }

    /// Whether any field could hold each of the changed words, so that the layout need not be asked.
    fn holds_only_references(&self, object: &Object, changed: &Range<u64>) -> bool {
        let (heap, memory) = (&self.guest.heap, self.guest.machine.memory());
        let start = changed.start.max(object.address);
        let end = changed.end.min(object.address + u64::from(object.size));
        let bytes = memory.bytes(start, end.saturating_sub(start)).unwrap_or_default();
        let mut words = bytes.chunks_exact(memory.word_size() as usize);
        words.remainder().is_empty()
            && words.all(|word| {
                matches!(heap.classify(memory, read_word(word)), WordKind::Unmoving | WordKind::Object(_))
            })
    }

    /// Checks the global roots, as a move would have.
    #[inline(always)]
    pub(super) fn audit_globals(&mut self, runtime: &dyn Runtime) -> Result<(), Halt> {
        self.checker.globals.clear();
        runtime.global_roots(self.guest.machine.memory(), &mut self.checker.globals);
        if self.checker.globals.is_empty() { Ok(()) } else { self.audit_listed_globals() }
    }

    #[inline(never)]
    fn audit_listed_globals(&mut self) -> Result<(), Halt> {
        let (heap, memory) = (&self.guest.heap, self.guest.machine.memory());
        let count = self.checker.globals.len() as u64;
        self.checker.next_global_audit =
            self.guest.visits() + if count <= FEW_GLOBALS { 1 } else { count / GLOBALS_PER_VISIT };
        for &address in self.checker.globals.iter().filter(|_| !self.policy.tolerates_bad_roots) {
            let word = memory.word(address).unwrap_or(0);
            match heap.classify(memory, word) {
                WordKind::Unmoving | WordKind::Object(_) => {}
                value => return Err(self.bad_field(self.global_name(address), word, value)),
            }
        }
        Ok(())
    }

    /// What was stored after the last safepoint of a call that has returned.
    pub(super) fn audit_last_stores(&mut self, runtime: &dyn Runtime) -> Result<(), Halt> {
        self.audit_stores(runtime)?;
        let (heap, memory) = (&self.guest.heap, self.guest.machine.memory());
        let mut globals = Vec::new();
        if self.guest.visits() > 0 && !self.policy.tolerates_bad_roots {
            runtime.global_roots(memory, &mut globals);
        }
        let mut held = globals.into_iter().filter_map(|address| Some((address, memory.word(address)?)));
        match held.find(|&(_, word)| heap.classify(memory, word) == WordKind::Stale) {
            Some((address, word)) => Err(self.bad_field(self.global_name(address), word, WordKind::Stale)),
            None => Ok(()),
        }
    }

    #[cold]
    pub(super) fn bad_field(&self, holder: String, word: u64, value: WordKind) -> Halt {
        let pc = self.guest.innermost();
        self.guest.map_fault(pc, Cause::BadField { holder, word, value })
    }

    pub(super) fn global_name(&self, address: u64) -> String {
        format!("the global root {}", show::data_place(&self.guest.image, address))
    }
}

pub(super) fn field_name(object: &Object, offset: u64) -> String {
    format!("byte {offset} of object {}", object.id)
}
