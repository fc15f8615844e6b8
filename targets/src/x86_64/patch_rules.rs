//! Patching on x86-64, where stores reach other cores in order and nothing needs flushing.

use crate::patch::rules::{Fetching, Nuance, PatchRules, SwapProfile, SystemCall};
use crate::{Instruction, Reg};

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
        (11, SystemCall::Unmap),
        (24, SystemCall::Idle),
    ],
    nuance,
    longest_store: |address, left, profile| {
        left.min(8).min(whole_within(profile) - address % whole_within(profile))
    },
};

/// `maskmovq` and `maskmovdqu` are non-temporal, though their names don't say so.
fn nuance(instruction: &Instruction) -> Option<Nuance> {
    match instruction.bytes() {
        [prefixes @ .., 0x0f, 0xf7, 0xc0..=0xff]
            if prefixes.iter().all(|byte| matches!(byte, 0x66 | 0x67 | 0x40..=0x4f)) =>
        {
            Some(Nuance::Streams)
        }
        [0xc5, _, 0xf7, _] => Some(Nuance::Streams),
        [0xc4, map, _, 0xf7, _] if map & 31 == 1 => Some(Nuance::Streams),
        _ => None,
    }
}
