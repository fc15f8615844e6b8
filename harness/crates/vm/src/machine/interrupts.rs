//! Stops before each interruptible instruction. A run with none pays nothing.

use std::ops::Range;

use super::{Event, Machine};

#[derive(Default)]
pub(super) struct Interrupts {
    /// Sorted and disjoint.
    code: Vec<Range<u64>>,
    /// The instruction that has had its interrupt, and is to run next.
    taken_at: Option<u64>,
}

impl Interrupts {
    fn covers(&self, address: u64) -> bool {
        self.code
            .get(self.code.partition_point(|code| code.end <= address))
            .is_some_and(|code| code.contains(&address))
    }

    /// Whether the instruction that is about to run must wait for its interrupt.
    #[inline]
    pub fn holds_up(&mut self, address: u64) -> bool {
        self.taken_at.take() != Some(address) && self.covers(address)
    }
}

impl Machine {
    pub(super) fn interrupt_in(&mut self, code: Vec<Range<u64>>) {
        if !code.is_empty() {
            self.state_mut().interrupts.code = code;
            self.hook_instructions();
        }
    }

    /// [`Machine::run_hooked_slice`], which pauses for an interrupt as it does at a stop address.
    pub(super) fn run_interruptible_slice(&mut self) -> Option<Event> {
        let pc = self.pc().address();
        let interrupts = &mut self.state_mut().interrupts;
        if interrupts.covers(pc) && interrupts.taken_at.replace(pc) != Some(pc) {
            return Some(Event::Interrupt);
        }
        let event = self.run_hooked_slice();
        let (state, pc) = (self.state(), self.pc().address());
        event.filter(|&event| {
            event != Event::Paused || !state.interrupts.covers(pc) || state.stepping.pauses_at(pc)
        })
    }
}
