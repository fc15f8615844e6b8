//! What each architecture promises about code that changes, and the means that it gives a patcher.

use std::ops::Range;

use crate::{CacheOperation, Effect, Fence, Instruction, Isa, Reg};

/// A revision of the list of instructions that may change under a running thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SwapProfile {
    /// What every revision of the manual allows.
    #[default]
    Strict,
    /// On ARM64, also `isb` and the conditional branches.
    Recent,
}

/// How stores to code reach a thread on another core.
#[derive(Clone, Copy, Debug)]
pub enum Fetching {
    /// In order and with no flush. Any instruction may change, by one store.
    Coherent,
    /// Each instruction is fetched old or new until a flush covers it.
    AfterFlush {
        /// The aligned bytes that are fetched as one.
        unit: u64,
        /// Whether the instruction with these bytes is on the profile's list; the flag is Thumb.
        may_swap: fn(&[u8], bool, SwapProfile) -> bool,
        /// That list, for messages.
        list: fn(SwapProfile) -> &'static str,
    },
}

/// What an instruction does to the order or the visibility of stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maintenance {
    /// Orders earlier stores before later ones.
    Barrier,
    /// A barrier that also waits for cache maintenance on every core.
    Completion,
    /// Discards what this core has already fetched.
    Refetch,
    /// A store that is ordered after every earlier one.
    Release,
    /// Cleans the data-cache line at the register's address.
    CleanLine(Reg),
    /// Invalidates the instruction-cache line at the register's address.
    InvalidateLine(Reg),
    /// Reads [`cache_type`] into the register.
    ReadCacheType(Reg),
}

/// A Linux system call that patchers make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemCall {
    /// `cacheflush(start, end, flags)`
    CacheFlush,
    /// `mprotect(start, size, protection)`
    Protect,
    /// `membarrier(command, flags)`
    MemoryBarrier,
}

/// An ISA's rules for patching.
#[derive(Debug)]
pub struct PatchRules {
    /// How stores to code reach a thread.
    pub fetching: Fetching,
    /// The most bytes that an instruction takes.
    pub longest_instruction: u64,
    /// The register that holds a system call's number.
    pub call_number: Reg,
    /// The registers that hold its first arguments.
    pub call_args: [Reg; 3],
    /// System calls by number.
    pub calls: &'static [(u64, SystemCall)],
    /// What an instruction does to the order or the visibility of stores, if anything.
    pub maintenance: fn(&Instruction) -> Option<Maintenance>,
    /// How far a direct branch reaches either way, in bytes.
    pub reach: fn(&Instruction) -> u64,
    /// The size of the longest single store at an address, with this many bytes left to write.
    pub(crate) longest_store: fn(u64, u64) -> u64,
}

impl PatchRules {
    /// The single stores that a write of these addresses takes.
    pub fn stores(&self, mut write: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            let start = (!write.is_empty()).then_some(write.start)?;
            write.start += (self.longest_store)(start, write.end - start);
            Some(start..write.start)
        })
    }

    /// The system call with this number.
    pub fn system_call(&self, number: u64) -> Option<SystemCall> {
        let known = self.calls.iter().find(|(known, _)| *known == number);
        known.map(|&(_, call)| call)
    }
}

impl Isa {
    /// The rules for patching this instruction set.
    #[doc(hidden)]
    pub fn patch_rules(self) -> &'static PatchRules {
        self.target().patch_rules
    }
}

/// ARM64's `CTR_EL0` on a core that needs both caches maintained, in lines of this many bytes.
pub fn cache_type(line: u64) -> u64 {
    const RESERVED_ONE_AND_PHYSICAL_TAGS: u64 = 0x8000_C000;
    let log_words = u64::from((line / 4).ilog2());
    RESERVED_ONE_AND_PHYSICAL_TAGS | log_words << 16 | log_words
}

/// The longest naturally aligned store of at most a word.
pub(crate) fn aligned_store(word: u64, address: u64, left: u64) -> u64 {
    1 << (address | word).trailing_zeros().min(left.ilog2())
}

/// What an instruction's barrier, release or cache operation does for other cores.
pub(crate) fn maintenance_of(instruction: &Instruction) -> Option<Maintenance> {
    instruction.effects().iter().find_map(|effect| match *effect {
        Effect::Store { ordering, .. } if ordering.release => Some(Maintenance::Release),
        // The others stand in for the instruction, so they must be sure to happen.
        _ if instruction.condition.is_some() => None,
        Effect::Fence(Fence::Memory { loads: true, stores: true, shared: true, completes: true }) => {
            Some(Maintenance::Completion)
        }
        Effect::Fence(Fence::Memory { stores: true, shared: true, .. }) => Some(Maintenance::Barrier),
        Effect::Fence(Fence::Instruction) => Some(Maintenance::Refetch),
        Effect::Cache(CacheOperation::CleanData, at) => Some(Maintenance::CleanLine(at)),
        Effect::Cache(CacheOperation::InvalidateInstructions, at) => Some(Maintenance::InvalidateLine(at)),
        _ => None,
    })
}

#[cfg(test)]
mod tests;
