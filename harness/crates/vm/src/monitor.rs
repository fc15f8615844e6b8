//! How a check takes part in a run.

use std::any::Any;
use std::ops::Range;

use jitrig_targets::RegSet;

use crate::guest::{Guest, Halt};
use crate::runtime::Runtime;

/// What a write barrier tells the collector. With a `value`, only a field that holds it is remembered.
#[derive(Clone, Debug)]
pub enum Barrier {
    RememberObject {
        object: u64,
        value: Option<u64>,
    },
    /// The fields that start at these addresses.
    RememberSlots {
        slots: Range<u64>,
        value: Option<u64>,
    },
    Shade(u64),
    /// What the fields and global roots that start at these addresses hold now.
    ShadeSlots(Range<u64>),
}

/// Is told what a guest does, and decides what a collector would do about it.
pub trait Monitor: Any {
    /// The host has set up a call of the guest, which is about to run.
    fn call_begins(&mut self, _guest: &mut Guest) {}

    /// That call has returned.
    fn call_ends(&mut self, _guest: &mut Guest, _runtime: &dyn Runtime) -> Result<(), Halt> {
        Ok(())
    }

    /// The guest is suspended where a collector may run.
    fn safepoint(&mut self, guest: &mut Guest, runtime: &dyn Runtime) -> Result<(), Halt>;

    /// Which of the registers that an import may spoil this call of it does.
    fn clobbers(&mut self, guest: &Guest, declared: RegSet) -> RegSet;

    /// The guest has called a write barrier.
    fn barrier(&mut self, _guest: &Guest, _runtime: &dyn Runtime, _barrier: Barrier) {}

    /// The host has rebuilt frames, so what is known of the stack is out of date.
    fn frames_rewritten(&mut self) {}
}

/// Reads no map and moves nothing, so a reference stays good wherever it is kept.
#[derive(Default)]
pub(crate) struct NoCollector {
    references: RegSet,
}

impl Monitor for NoCollector {
    fn safepoint(&mut self, guest: &mut Guest, _runtime: &dyn Runtime) -> Result<(), Halt> {
        self.references = guest.heap_like_registers(RegSet::EMPTY);
        Ok(())
    }

    fn clobbers(&mut self, _guest: &Guest, declared: RegSet) -> RegSet {
        declared.minus(std::mem::take(&mut self.references))
    }
}
