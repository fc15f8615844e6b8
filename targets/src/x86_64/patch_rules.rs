//! Patching on x86-64, where stores reach other cores in order and nothing needs flushing.

use crate::Reg;
use crate::patch::rules::{Fetching, PatchRules, SwapProfile, SystemCall};

/// The aligned bytes inside which a store reaches another core's fetch whole. AMD promises only 8.
pub(super) const fn whole_within(profile: SwapProfile) -> u64 {
    if matches!(profile, SwapProfile::Intel) { 64 } else { 8 }
}

pub(crate) static RULES: PatchRules = PatchRules {
    fetching: Fetching::Coherent,
    fetch_unit: 8,
    longest_instruction: 15,
    call_number: Reg(0),
    call_args: [Reg(5), Reg(4), Reg(1)],
    calls: &[
        (10, SystemCall::Protect),
        (324, SystemCall::MemoryBarrier),
        (9, SystemCall::Map),
        (11, SystemCall::Idle),
        (24, SystemCall::Idle),
    ],
    reads_cache_type: |_| None,
    reach: |branch| if branch.len < 5 { 128 } else { 2 << 30 },
    longest_store: |address, left, profile| {
        left.min(8).min(whole_within(profile) - address % whole_within(profile))
    },
};
