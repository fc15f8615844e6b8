//! Patching on x86-64, where stores reach other cores in order and nothing needs flushing.

use crate::Reg;
use crate::patch::rules::{Fetching, PatchRules, SystemCall};

const LINE: u64 = 64;

pub(crate) static RULES: PatchRules = PatchRules {
    fetching: Fetching::Coherent,
    longest_instruction: 15,
    call_number: Reg(0),
    call_args: [Reg(5), Reg(4), Reg(1)],
    calls: &[(10, SystemCall::Protect), (324, SystemCall::MemoryBarrier)],
    maintenance: |_| None,
    reach: |branch| if branch.len < 5 { 128 } else { 2 << 30 },
    longest_store: |address, left| left.min(8).min(LINE - address % LINE),
};
