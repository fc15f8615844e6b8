//! jitrig's own patchers, behind the trait that users implement.

use jitrig_targets::dart::{self, Call, Dialect, EdgeCounter, Listing, Pool};
use jitrig_targets::patch::branch;
use jitrig_targets::patch::plan::{Memory, PatchError, Plan, Step, Write};

use super::{Guest, Patcher, Refusal};

/// jitrig's own patcher, for all three ISAs. Yours may hand it the steps that you have no code for.
#[derive(Clone, Copy, Debug, Default)]
pub struct BuiltIn;

fn refusal(error: impl Into<PatchError>) -> Refusal {
    match error.into() {
        PatchError::Mismatch(mismatch) => Refusal::Mismatch(mismatch.to_string()),
        error @ PatchError::OutOfReach { .. } => Refusal::OutOfReach(error.to_string()),
        PatchError::Unmapped { address } => Refusal::Unmapped(address),
        error => Refusal::Unsupported(format!("this patch: {error}")),
    }
}

fn memory(guest: &Guest) -> impl Memory {
    |address, len| guest.read(address, len).ok().map(<[u8]>::to_vec)
}

fn pool(guest: &Guest) -> Pool {
    Pool::new(guest.isa(), Dialect::Dart2013, guest.pool_pointer())
}

fn listing(guest: &Guest) -> Result<Listing, Refusal> {
    Listing::read(guest.isa(), Dialect::Dart2013, &memory(guest), guest.code()).map_err(refusal)
}

fn counter(guest: &Guest, end: u64) -> Result<EdgeCounter, Refusal> {
    listing(guest)?.edge_counter(end).map_err(refusal)
}

fn call(guest: &Guest, return_address: u64) -> Result<Call, Refusal> {
    listing(guest)?.call(return_address).map_err(refusal)
}

fn apply(guest: &mut Guest, plan: Result<Plan, PatchError>) -> Result<(), Refusal> {
    for step in plan.map_err(refusal)?.steps {
        match step {
            Step::Write(Write { address, bytes, .. }) => guest.write(address, &bytes)?,
            Step::Flush(range) => guest.flush(range.start, (range.end - range.start) as usize),
            _ => {}
        }
    }
    Ok(())
}

impl Patcher for BuiltIn {
    fn pool_index(&self, guest: &Guest, end: u64) -> Result<u32, Refusal> {
        Ok(listing(guest)?.pool_load(end).map_err(refusal)?.index)
    }

    fn read_counter(&self, guest: &Guest, end: u64) -> Result<i64, Refusal> {
        (counter(guest, end)?.read(pool(guest), &memory(guest))).map_err(refusal)
    }

    fn reset_counter(&self, guest: &mut Guest, end: u64) -> Result<(), Refusal> {
        let plan = counter(guest, end)?.reset(pool(guest), &memory(guest));
        apply(guest, plan)
    }

    fn call_target(&self, guest: &Guest, at: u64) -> Result<u64, Refusal> {
        (call(guest, at)?.target(pool(guest), &memory(guest))).map_err(refusal)
    }

    fn set_call_target(&self, guest: &mut Guest, at: u64, target: u64) -> Result<(), Refusal> {
        let plan = call(guest, at)?.set_target(pool(guest), target);
        apply(guest, Ok(plan))
    }

    fn ic_data(&self, guest: &Guest, at: u64) -> Result<u64, Refusal> {
        (call(guest, at)?.data(pool(guest), &memory(guest))).map_err(refusal)
    }

    fn set_ic_data(&self, guest: &mut Guest, at: u64, ic_data: u64) -> Result<(), Refusal> {
        let plan = call(guest, at)?.set_data(pool(guest), ic_data);
        apply(guest, plan)
    }

    fn swap_entry(&self, guest: &mut Guest, patch_point: u64, buffer: u64) -> Result<(), Refusal> {
        let plan = dart::swap_entry(guest.isa(), &memory(guest), patch_point, buffer);
        apply(guest, plan)
    }

    fn lazy_deopt(&self, guest: &mut Guest, at: u64, jump: u64) -> Result<(), Refusal> {
        apply(guest, dart::lazy_deopt(guest.isa(), at, jump))
    }

    fn retarget(&self, guest: &mut Guest, at: u64, target: u64, veneer: Option<u64>) -> Result<(), Refusal> {
        let plan = branch::retarget(guest.isa(), &memory(guest), at, target, veneer);
        apply(guest, plan)
    }
}
