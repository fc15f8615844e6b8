//! What a patcher implements, and what it is given.

use std::ops::Range;

use jitrig_targets::Isa;
use jitrig_vm::machine::Machine;

/// Why a patcher did nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The bytes are not the sequence. Say what was expected and what was found.
    #[error("{0}")]
    Mismatch(String),
    /// The branch cannot reach the target.
    #[error("{0}")]
    OutOfReach(String),
    /// The patcher read or wrote this address, where there is no memory.
    #[error("nothing is mapped at {0:#x}")]
    Unmapped(u64),
    /// The patcher cannot do what is named. That is an error, and neither a pass nor a finding.
    #[error("the patcher does not support {0}")]
    Unsupported(String),
}

fn lacks<T>(method: &str) -> Result<T, Refusal> {
    Err(Refusal::Unsupported(format!("`{method}`")))
}

/// A decoder and patcher under test. Every method is optional; each
/// [`Sequence`](super::Sequence) names those that it calls.
///
/// `end` is the address just past a sequence. A method that takes an `end` or a call's
/// `return_address` to read something must refuse one where no such sequence ends.
#[allow(unused_variables)]
pub trait Patcher {
    /// The index of the slot that a pool load reads.
    fn pool_index(&self, guest: &Guest, end: u64) -> Result<u32, Refusal> {
        lacks("pool_index")
    }

    /// An edge counter's count, untagged.
    fn read_counter(&self, guest: &Guest, end: u64) -> Result<i64, Refusal> {
        lacks("read_counter")
    }

    /// Sets an edge counter to 0.
    fn reset_counter(&self, guest: &mut Guest, end: u64) -> Result<(), Refusal> {
        lacks("reset_counter")
    }

    /// The address that a call goes to.
    fn call_target(&self, guest: &Guest, return_address: u64) -> Result<u64, Refusal> {
        lacks("call_target")
    }

    /// Makes a call go to `target`.
    fn set_call_target(&self, guest: &mut Guest, return_address: u64, target: u64) -> Result<(), Refusal> {
        lacks("set_call_target")
    }

    /// The ICData that a call passes.
    fn ic_data(&self, guest: &Guest, return_address: u64) -> Result<u64, Refusal> {
        lacks("ic_data")
    }

    /// Makes a call pass `ic_data`.
    fn set_ic_data(&self, guest: &mut Guest, return_address: u64, ic_data: u64) -> Result<(), Refusal> {
        lacks("set_ic_data")
    }

    /// Swaps the entry jump in `buffer` with the bytes at `patch_point`, or swaps them back.
    fn swap_entry(&self, guest: &mut Guest, patch_point: u64, buffer: u64) -> Result<(), Refusal> {
        lacks("swap_entry")
    }

    /// Writes a call to `jump` at the return address of a suspended call.
    fn lazy_deopt(&self, guest: &mut Guest, return_address: u64, jump: u64) -> Result<(), Refusal> {
        lacks("lazy_deopt")
    }

    /// Points the direct branch or call at `site` to `target`. Out of reach it goes through a
    /// veneer if 16 spare bytes are offered at `veneer`, and otherwise refuses.
    fn retarget(
        &self,
        guest: &mut Guest,
        site: u64,
        target: u64,
        veneer: Option<u64>,
    ) -> Result<(), Refusal> {
        lacks("retarget")
    }
}

/// The stopped program that a patcher works on.
pub struct Guest {
    pub(super) machine: Machine,
    pub(super) code: Range<u64>,
    pub(super) pool_pointer: u64,
    /// Every byte written by the current patch, and whether a later flush has covered it.
    pub(super) written: Vec<(u64, bool)>,
}

impl Guest {
    /// The instruction set.
    pub fn isa(&self) -> Isa {
        self.machine.isa()
    }

    /// The function that holds the sequence. It starts with an instruction.
    pub fn code(&self) -> Range<u64> {
        self.code.clone()
    }

    /// What the pool register holds while the function runs.
    pub fn pool_pointer(&self) -> u64 {
        self.pool_pointer
    }

    /// `len` bytes of code or data.
    pub fn read(&self, address: u64, len: usize) -> Result<&[u8], Refusal> {
        (self.machine.memory().bytes(address, len as u64)).ok_or(Refusal::Unmapped(address))
    }

    /// Stores code or data.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Refusal> {
        (self.machine.write_code(address, bytes)).ok_or(Refusal::Unmapped(address))?;
        let addresses = (0..bytes.len() as u64).map(|offset| address + offset);
        self.written.extend(addresses.map(|at| (at, false)));
        Ok(())
    }

    /// Flushes the instruction cache, as ARM and ARM64 need after a store to code.
    pub fn flush(&mut self, address: u64, len: usize) {
        let range = address..address.saturating_add(len as u64);
        for (at, flushed) in &mut self.written {
            *flushed |= range.contains(at);
        }
    }
}
