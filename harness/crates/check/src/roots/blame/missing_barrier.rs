//! Finds the store that no barrier covered, by a replay that logs stores.

use jitrig_model::error::Result;
use jitrig_model::finding::{Finding, Kind};
use jitrig_vm::machine::{AccessKind, Event, MemoryAccess, read_word};
use jitrig_vm::{Guest, Halt, MapFault, MissingBarrier, show};

use super::replayer::{LOGGED_SLICE, Replayer};
use crate::roots::RunPolicy;

/// Follows what one field holds.
struct Watch<'w> {
    missing: &'w MissingBarrier,
    bits: u64,
    /// The instruction that is to blame so far.
    store: Option<u64>,
}

impl Watch<'_> {
    /// A value is dropped by the store that overwrites it, and stored by the last that changes the field.
    fn becomes(&mut self, bits: u64, by: impl FnOnce() -> Option<u64>) {
        if bits != self.bits && (!self.missing.is_dropped || self.bits == self.missing.before) {
            self.store = by();
        }
        self.bits = bits;
    }

    fn note(&mut self, store: &MemoryAccess) {
        let mut bytes = self.bits.to_le_bytes();
        for (address, byte) in (store.address..store.address + store.size).zip(store.value.to_le_bytes()) {
            if self.missing.bytes.contains(&address) {
                bytes[(address - self.missing.bytes.start) as usize] = byte;
            }
        }
        self.becomes(u64::from_le_bytes(bytes), || Some(store.pc));
    }

    fn note_import(&mut self, guest: &Guest) {
        let field = &self.missing.bytes;
        let bits = guest.machine.memory().bytes(field.start, field.end - field.start).map(read_word);
        self.becomes(bits.unwrap_or(self.bits), || show::instruction_ending_at(guest, guest.last_import.1));
    }
}

impl Replayer<'_> {
    /// The instruction that stored, or the call of the import that did.
    pub(super) fn uncovered_store(
        &self,
        policy: &RunPolicy,
        visit: u64,
        missing: &MissingBarrier,
    ) -> Result<Option<u64>> {
        let mut runtime = (self.new_runtime)();
        let mut guest = policy.guest(self.image, &*runtime)?;
        let mut watch = Watch { missing, bits: missing.before, store: None };
        let mut follow = || -> Result<(), Halt> {
            guest.start(&mut *runtime)?;
            guest.run_to_visit(&mut *runtime, missing.since)?;
            guest.machine.log_accesses();
            while guest.visits() < visit && guest.machine.work() < 2 * policy.limits.budget.min(u64::MAX / 2)
            {
                watch.note_import(&guest);
                guest.machine.limits.budget = guest.machine.work() + LOGGED_SLICE;
                let event = guest.machine.run();
                let accesses = guest.machine.take_accesses();
                accesses
                    .iter()
                    .filter(|access| access.kind == AccessKind::Write)
                    .for_each(|store| watch.note(store));
                if event != Event::BudgetSpent {
                    guest.serve(&mut *runtime, event)?;
                }
            }
            Ok(())
        };
        match follow() {
            Err(Halt::Error(error)) => Err(error),
            // The visit catches the fault again.
            _ => Ok(watch.store),
        }
    }
}

/// The finding, at the `store` if that is known.
pub(super) fn finding(
    guest: &Guest,
    fault: &MapFault,
    missing: &MissingBarrier,
    store: Option<u64>,
) -> Finding {
    let MissingBarrier { holder, object, .. } = missing;
    let safepoint = show::return_place(&guest.image, fault.pc);
    let place = safepoint.as_ref().map_or_else(|| format!("{:#x}", fault.pc), ToString::to_string);
    let (message, help, note) = match missing.is_dropped {
        true => (
            format!("{holder} stops holding object {object}, and no barrier shades that before {place}"),
            "shade the old value, or its slot before the store, with no safepoint between",
            "the reference is overwritten here",
        ),
        false => (
            format!("object {object} is stored in {holder}, and no barrier covers that before {place}"),
            match missing.has_cards {
                true => {
                    "mark the card of the field's own address, with no safepoint between that and the store"
                }
                false => {
                    "give the barrier this object or slot, and this value, with no safepoint between that and the store"
                }
            },
            "the reference is stored here",
        ),
    };
    let collection =
        show::instruction_ending_at(guest, fault.pc).map(|call| (call, "the collector has not been told"));
    let marks = Vec::from_iter(store.map(|store| (store, note)).into_iter().chain(collection));
    let at = store.and_then(|store| show::code_place(&guest.image, store)).or(safepoint.clone());
    let mut finding =
        Finding::new(Kind::MissingBarrier, message).at(at).with_help(help).with_used_at(safepoint);
    (finding.location, finding.visit) = (Some(holder.clone()), Some(fault.visit));
    finding.listing = show::listing(guest, &marks);
    finding.frame.clone_from(&fault.frame);
    finding
}
