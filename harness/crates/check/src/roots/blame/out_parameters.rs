//! Tells a result that a callee has left in a frame from a reference that was kept there across the call.

use jitrig_model::error::Result;
use jitrig_vm::machine::{AccessKind, Event};
use jitrig_vm::{Guest, Halt, show};

use super::replayer::{LOGGED_SLICE, Replayer};
use super::suspects::Suspect;
use crate::roots::RunPolicy;

impl Replayer<'_> {
    /// Whether the last active visit came as a call returned, and that call had stored to `suspect`.
    pub(super) fn is_out_parameter(&self, policy: &RunPolicy, suspect: &Suspect) -> Result<bool> {
        let (Some((record, sp)), Some(address)) = (suspect.past_call, suspect.place.at.address()) else {
            return Ok(false);
        };
        let mut runtime = (self.new_runtime)();
        let mut guest = policy.guest(self.image, &*runtime)?;
        let (visit, mut is_stored) = (policy.last_active_visit, false);
        let mut follow = || -> Result<(), Halt> {
            guest.start(&mut *runtime)?;
            guest.run_to_visit(&mut *runtime, visit - 1)?;
            let last = show::instruction_ending_at(&guest, record);
            guest.machine.set_stop_addresses(last);
            guest.machine.log_accesses();
            let held = |guest: &Guest| guest.bits(suspect.place);
            while guest.visits() < visit {
                guest.machine.limits.budget = guest.machine.work() + LOGGED_SLICE;
                let event = guest.machine.run();
                is_stored |= guest.machine.take_accesses().iter().any(|access| {
                    access.kind == AccessKind::Write
                        && (access.address..access.address + access.size).contains(&address)
                });
                let before = held(&guest);
                match event {
                    // What was stored before the call is no result of it.
                    Event::Paused if guest.machine.reg(guest.image.convention.sp) == sp => is_stored = false,
                    Event::BudgetSpent => {}
                    _ if guest.serve(&mut *runtime, event)?.is_some() => break,
                    _ => is_stored |= guest.visits() < visit && held(&guest) != before,
                }
            }
            Ok(())
        };
        match follow() {
            Err(Halt::Error(error)) => Err(error),
            _ => Ok(is_stored),
        }
    }
}
