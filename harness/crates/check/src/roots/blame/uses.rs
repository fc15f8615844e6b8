//! Finds the instruction that first uses a stale word, by stepping a failing and a healed run.

use jitrig_model::error::Result;
use jitrig_vm::Halt;
use jitrig_vm::machine::{AccessKind, MemoryAccess, Registers};

use super::replayer::Replayer;
use crate::roots::RunPolicy;

/// How far past the visit to step. A use beyond that is named only if it faults.
const MAX_STEPS: usize = 20_000;

/// An instruction, and the state that it left.
struct Step {
    pc: u64,
    flags: u64,
    registers: Registers,
    /// What it stored outside the stack.
    stored: Vec<u64>,
    loads: Vec<MemoryAccess>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Use {
    /// Stored in an object or a global.
    Stored(u64),
    /// Compared, or computed with.
    Computed(u64),
    /// The run's own fault, if it has one, is all that is known.
    Unknown,
}

impl Replayer<'_> {
    pub(crate) fn first_use(&self, failing: &RunPolicy, kept_valid: Option<&RunPolicy>) -> Result<Use> {
        let Some(kept_valid) = kept_valid else {
            return Ok(Use::Unknown);
        };
        let (bad, good) = (self.steps_after_visit(failing)?, self.steps_after_visit(kept_valid)?);
        let abi = self.image.isa.abi();
        let (mut distance, mut computed) = (None, None);
        for (index, (step, twin)) in bad.iter().zip(&good).enumerate() {
            if step.pc != twin.pc {
                return Ok(Use::Computed(computed.unwrap_or(bad[index.saturating_sub(1)].pc)));
            }
            // A copy of the stale word differs from its twin by the distance that the object moved.
            let mut is_copy = |(a, b): (&u64, &u64)| {
                let apart = abi.truncate(a.wrapping_sub(*b));
                *distance.get_or_insert(apart) == apart
            };
            let differs = |(a, b): &(&u64, &u64)| a != b;
            if computed.is_none() && step.stored.iter().zip(&twin.stored).filter(differs).any(&mut is_copy) {
                return Ok(Use::Stored(step.pc));
            }
            if step.flags != twin.flags
                || !step.registers.iter().zip(&twin.registers).filter(differs).all(is_copy)
            {
                computed.get_or_insert(step.pc);
            }
        }
        Ok(computed.map_or(Use::Unknown, Use::Computed))
    }

    /// The first load from the word at `address`, after the last visit that acts.
    pub(super) fn first_load(&self, policy: &RunPolicy, address: u64) -> Result<Option<MemoryAccess>> {
        let mut loads = self.steps_after_visit(policy)?.into_iter().flat_map(|step| step.loads);
        Ok(loads.find(|load| {
            load.address < address + self.image.isa.word() && address < load.address + load.size
        }))
    }

    fn steps_after_visit(&self, policy: &RunPolicy) -> Result<Vec<Step>> {
        let mut runtime = (self.new_runtime)();
        let mut guest = policy.guest(self.image, &*runtime)?;
        let mut steps = Vec::new();
        let mut record = || -> Result<(), Halt> {
            guest.start(&mut *runtime)?;
            while guest.visits() < policy.last_active_visit {
                let event = guest.machine.run();
                if guest.serve(&mut *runtime, event)?.is_some() {
                    return Ok(());
                }
            }
            guest.machine.log_accesses();
            while steps.len() < MAX_STEPS {
                let (pc, event) = (guest.machine.pc().bits(), guest.machine.step());
                let stack = guest.machine.memory().stack();
                let accesses = guest.machine.take_accesses().into_iter();
                let (stores, loads): (Vec<_>, _) =
                    accesses.partition(|access| access.kind == AccessKind::Write);
                let stores = stores.iter().filter(|access| !stack.contains(&access.address));
                let stored = stores.map(|access| access.value).collect();
                steps.push(Step {
                    pc,
                    flags: guest.machine.flags(),
                    registers: *guest.machine.registers(),
                    stored,
                    loads,
                });
                if guest.serve(&mut *runtime, event)?.is_some() {
                    break;
                }
            }
            Ok(())
        };
        // How the run ends is known already.
        let _ = record();
        Ok(steps)
    }
}
