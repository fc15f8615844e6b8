//! Vector registers and flags. They stay in the engine, since most code leaves most of them alone.

use jitrig_targets::{Reg, RegSet};

use super::Machine;
use super::engine::{self, Transfer};

/// The value of each lane, by its number.
pub type Lanes = [u64; Reg::LANES as usize];

fn numbers(lanes: RegSet) -> impl Iterator<Item = u8> {
    lanes.iter().filter_map(Reg::lane_number)
}

/// The 16-byte registers that hold these lanes, as a mask.
fn registers_of(lanes: RegSet) -> u32 {
    numbers(lanes).fold(0, |mask, lane| mask | 1 << (lane / 2))
}

impl Machine {
    /// The lanes that may have been written. That is all of them unless calls are watched, and each block
    /// is still as it was decoded.
    #[inline]
    pub fn written_lanes(&self) -> RegSet {
        let state = self.state();
        if state.calls.is_some() && !state.memory.may_change_code {
            state.written_lanes.and(self.abi.lanes)
        } else {
            self.abi.lanes
        }
    }

    /// The values of at least these lanes.
    pub fn lanes(&self, lanes: RegSet) -> Lanes {
        let mut values = [0; Reg::LANES as usize];
        engine::transfer_vectors(self.uc(), Transfer::FromEngine, registers_of(lanes), &mut values);
        values
    }

    pub fn set_lanes(&mut self, lanes: RegSet, value_of: impl Fn(u8) -> u64) {
        let other_halves = numbers(lanes).map(|lane| Reg::lane(lane ^ 1)).collect::<RegSet>().minus(lanes);
        let mut values = self.lanes(other_halves);
        numbers(lanes).for_each(|lane| values[usize::from(lane)] = value_of(lane));
        engine::transfer_vectors(self.uc(), Transfer::ToEngine, registers_of(lanes), &mut values);
    }

    pub fn lane(&self, lane: u8) -> u64 {
        self.lanes(Reg::lane(lane).into())[usize::from(lane)]
    }

    pub fn set_lane(&mut self, lane: u8, bits: u64) {
        self.set_lanes(Reg::lane(lane).into(), |_| bits);
    }

    /// Register `d<n>`, or the low half of `xmm<n>`.
    pub fn double(&self, n: u8) -> u64 {
        self.lane(n * self.abi.lanes_per_register)
    }

    pub fn set_double(&mut self, n: u8, bits: u64) {
        let lane = n * self.abi.lanes_per_register;
        self.state_mut().written_lanes = self.state().written_lanes.with(Reg::lane(lane));
        self.set_lane(lane, bits);
    }

    /// Sets the condition flags to one of three patterns. Every condition holds in one and fails in another.
    pub fn set_flag_pattern(&mut self, pattern: usize) {
        let (register, patterns) = self.state().cpu.condition_flags;
        let _ = self.uc_mut().reg_write(register, patterns[pattern]);
    }
}
