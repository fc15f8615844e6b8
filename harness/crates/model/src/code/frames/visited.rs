//! The state in which each instruction of one function was first met.
//!
//! Most instructions share the state of the one before. A tree of them all would outgrow the
//! processor's caches in a large function.

use std::ops::Range;

use jitrig_targets::Instruction;

use super::State;

pub(super) struct Visited {
    start: u64,
    /// By offset: the instruction's size, or zero, and the index of its state.
    sizes: Vec<u8>,
    indices: Vec<u32>,
    states: Vec<State>,
}

impl Visited {
    pub fn new(start: u64, bytes: usize) -> Self {
        Visited { start, sizes: vec![0; bytes], indices: vec![0; bytes], states: Vec::new() }
    }

    /// The instruction's end, and its state.
    pub fn get(&self, address: u64) -> Option<(u64, &State)> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        let size = self.sizes.get(offset).filter(|&&size| size > 0)?;
        Some((address + u64::from(*size), &self.states[self.indices[offset] as usize]))
    }

    /// The instruction must lie in the function. One that has a state keeps it.
    pub fn note(&mut self, instruction: &Instruction, state: State) {
        let offset = (instruction.address - self.start) as usize;
        if self.sizes[offset] > 0 {
            return;
        }
        if self.states.last() != Some(&state) {
            self.states.push(state);
        }
        (self.sizes[offset], self.indices[offset]) = (instruction.len as u8, self.states.len() as u32 - 1);
    }

    pub fn has_frame_pointer(&self) -> bool {
        self.states.iter().any(|state| state.fp.is_some())
    }

    pub fn in_order(&self) -> impl Iterator<Item = (Range<u64>, &State)> {
        let addresses = self.start..self.start + self.sizes.len() as u64;
        addresses.filter_map(|address| self.get(address).map(|(end, state)| (address..end, state)))
    }
}
