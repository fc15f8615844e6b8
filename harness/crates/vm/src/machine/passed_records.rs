//! Stops the run where it passes a record with no visit made: at the return of a call during which
//! none came, and at the end of a patch area that still holds its nops.

use jitrig_targets::Instruction;
use rustc_hash::{FxHashMap, FxHashSet};

use super::engine::{self, State, Stop, Uc};
use super::{Call, Event, Machine};

#[derive(Default)]
pub(super) struct PassedRecords {
    addresses: FxHashSet<u64>,
    /// The value of [`Machine::stops`] at the last visit.
    last_visit: u64,
    /// The encoding of each nop that ends at a record, by its address, and those that lack a hook.
    nops: FxHashMap<u64, Vec<u8>>,
    unhooked: Vec<u64>,
}

impl PassedRecords {
    /// The event for a call that has come back to `address` with this sp.
    #[inline]
    pub fn on_return(&self, call: &Call, address: u64, sp: u64) -> Option<Event> {
        let popped = u32::try_from(sp.checked_sub(call.sp)?).ok()?;
        self.since(call.stops + 1, address).then_some(Event::PassedRecord { popped })
    }

    /// Whether `address` has a record, and there has been no visit from this stop on.
    #[inline]
    pub fn since(&self, stop: u64, address: u64) -> bool {
        self.last_visit < stop && self.addresses.contains(&address)
    }

    /// Looks at an instruction that is about to run for the first time.
    pub fn look_at(&mut self, instruction: &Instruction) {
        if instruction.is_nop()
            && self.addresses.contains(&instruction.end())
            && self.nops.insert(instruction.address, instruction.bytes().to_vec()).is_none()
        {
            self.unhooked.push(instruction.address);
        }
    }

    pub fn lacks_hooks(&self) -> bool {
        !self.unhooked.is_empty()
    }
}

impl Machine {
    /// Gives [`Event::PassedRecord`] at these addresses too, while calls are watched.
    pub fn watch_records(&mut self, addresses: impl IntoIterator<Item = u64>) {
        self.state_mut().passed_records.addresses.extend(addresses);
    }

    /// Says that the maps of all calls in progress have been checked.
    #[inline]
    pub fn note_visit(&mut self) {
        let state = self.state_mut();
        state.passed_records.last_visit = state.stops;
    }

    /// A patch area may end in the middle of a block, so its last nop gets a hook of its own.
    #[cold]
    pub(super) fn hook_patch_areas(&mut self) {
        for nop in std::mem::take(&mut self.state_mut().passed_records.unhooked) {
            let hook = self.stopped_uc().add_code_hook(nop, nop, enter_nop).expect("Unicorn has code hooks");
            self.engine().temporary_hooks.push(hook);
            self.stopped_uc().ctl_remove_cache(nop, nop + 1).expect("Unicorn can drop a translation");
        }
    }
}

fn enter_nop(uc: &mut Uc, address: u64, size: u32) {
    let State { passed_records, memory, stop, .. } = uc.get_data();
    let is_unpatched =
        passed_records.nops.get(&address).map(Vec::as_slice) == memory.bytes(address, size.into());
    if is_unpatched && stop.is_none() {
        engine::stop(uc, Stop::Before(Event::PassedRecord { popped: 0 }, address + u64::from(size)));
    }
}
