//! What each architecture promises about code that changes, and the means that it gives a patcher.

use std::ops::Range;

use crate::patch::plan::Write;
use crate::{Instruction, Isa, Reg, Relation};

/// Which processors a patch must be safe on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SwapProfile {
    /// What every revision of the manual allows.
    #[default]
    Strict,
    /// On ARM64, also `isb` and the conditional branches.
    Recent,
    /// On x86-64, a store is whole anywhere inside a 64-byte line.
    Intel,
}

/// An instruction before and after a store, as its bytes.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Change<'a> {
    pub old: &'a [u8],
    pub new: &'a [u8],
    pub thumb: bool,
}

/// How stores to code reach a thread on another core.
#[derive(Clone, Copy, Debug)]
pub enum Fetching {
    /// In order and with no flush. Any instruction may change, by one store.
    Coherent,
    /// Each instruction is fetched old or new until a flush covers it.
    AfterFlush {
        /// Whether the change is on the profile's list.
        may_swap: fn(Change, SwapProfile) -> bool,
        /// That list, for messages; the flag is Thumb.
        list: fn(bool, SwapProfile) -> &'static str,
        /// What else may run during a change that is on the list.
        mixtures: fn(Change) -> Vec<Vec<u8>>,
    },
}

/// What an instruction's effects leave out, and a patcher's steps depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nuance {
    /// It reads [`cache_type`] into this register.
    ReadsCacheType(Reg),
    /// It stores, and releases, only if memory holds what this register does. `None` is zero.
    ComparesWith(Option<Reg>),
    /// Its acquire may pass an earlier release.
    PassesReleases,
    /// Its stores are non-temporal.
    Streams,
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
    /// `mmap(hint, size, protection, …)`
    Map,
    /// `munmap(start, size)`
    Unmap,
    /// `sched_yield`, which changes nothing that is judged.
    Idle,
}

/// An ISA's rules for patching.
#[derive(Debug)]
pub struct PatchRules {
    /// How stores to code reach a thread.
    pub fetching: Fetching,
    /// The aligned bytes that are fetched as one, outside Thumb code.
    pub(crate) fetch_unit: u64,
    /// The most bytes that an instruction takes.
    pub longest_instruction: u64,
    /// The register that holds a system call's number.
    pub call_number: Reg,
    /// The registers that hold its first arguments.
    pub call_args: [Reg; 3],
    /// System calls by number.
    pub calls: &'static [(u64, SystemCall)],
    /// What an instruction means to a patcher beyond its effects, if anything.
    pub nuance: fn(&Instruction) -> Option<Nuance>,
    /// The size of the longest single store at an address, with this many bytes left to write.
    pub(crate) longest_store: fn(u64, u64, SwapProfile) -> u64,
}

impl PatchRules {
    /// The single stores that a write takes.
    pub fn stores(&self, write: &Write, profile: SwapProfile) -> impl Iterator<Item = Range<u64>> {
        let mut rest = write.range();
        // A C library copies an odd length by a store from each end, and the two overlap.
        let each = (rest.end - rest.start).checked_ilog2().map_or(0, |log| 1 << log.min(3));
        let cuts = write.by_library.then_some([rest.start + each, rest.end - each]);
        std::iter::from_fn(move || {
            let start = (!rest.is_empty()).then_some(rest.start)?;
            let end = cuts.into_iter().flatten().filter(|&cut| cut > start).fold(rest.end, u64::min);
            let left = (end - start).min(write.element.unwrap_or(u64::MAX));
            rest.start += (self.longest_store)(start, left, profile);
            Some(start..rest.start)
        })
    }

    /// The aligned bytes that are fetched as one.
    pub fn fetch_unit(&self, thumb: bool) -> u64 {
        if thumb { 2 } else { self.fetch_unit }
    }

    /// Whether every thread sees stores in their order, code included.
    pub fn is_coherent(&self) -> bool {
        matches!(self.fetching, Fetching::Coherent)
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

/// Whether ARM's or ARM64's flags, in bits 31 to 28, stand in this relation.
pub fn flags_satisfy(flags: u64, relation: Relation) -> bool {
    let [negative, zero, carry, overflow] = [31, 30, 29, 28].map(|bit| flags >> bit & 1 == 1);
    match relation {
        Relation::Equal => zero,
        Relation::NotEqual => !zero,
        Relation::Below => !carry,
        Relation::BelowOrEqual => !carry || zero,
        Relation::Above => carry && !zero,
        Relation::AboveOrEqual => carry,
        Relation::Less => negative != overflow,
        Relation::LessOrEqual => negative != overflow || zero,
        Relation::Greater => negative == overflow && !zero,
        Relation::GreaterOrEqual => negative == overflow,
        Relation::Negative => negative,
        Relation::NotNegative => !negative,
        Relation::Overflow => overflow,
        Relation::NoOverflow => !overflow,
        Relation::Parity | Relation::NoParity => false,
    }
}

/// The longest naturally aligned store of at most a word.
pub(crate) fn aligned_store(word: u64, address: u64, left: u64) -> u64 {
    1 << (address | word).trailing_zeros().min(left.ilog2())
}

#[cfg(test)]
mod tests;
