//! Patching on ARM64, where user code maintains the caches itself, a line at a time.

use crate::patch::rules::{Fetching, Nuance, PatchRules, SwapProfile, SystemCall, aligned_store};
use crate::{Instruction, Reg};

pub(crate) static RULES: PatchRules = PatchRules {
    fetching: Fetching::AfterFlush {
        may_swap: |change, profile| is_listed(change.old, profile) && is_listed(change.new, profile),
        mixtures: |_| Vec::new(),
        list: |_, profile| match profile {
            SwapProfile::Strict | SwapProfile::Intel => "b, bl, nop, brk, svc, hvc and smc",
            SwapProfile::Recent => "b, bl, nop, brk, svc, hvc, smc, isb, b.cond, cbz, cbnz, tbz and tbnz",
        },
    },
    fetch_unit: 4,
    longest_instruction: 4,
    call_number: Reg(8),
    call_args: [Reg(0), Reg(1), Reg(2)],
    calls: &[
        (226, SystemCall::Protect),
        (283, SystemCall::MemoryBarrier),
        (222, SystemCall::Map),
        (215, SystemCall::Unmap),
        (124, SystemCall::Idle),
    ],
    nuance,
    longest_store: |address, left, _| aligned_store(8, address, left),
};

/// Masks and values of `b` and `bl`, `nop`, `brk`, `svc`, `hvc` and `smc`.
const STRICT: [(u32, u32); 6] = [
    (0x7C00_0000, 0x1400_0000),
    (0xFFFF_FFFF, 0xD503_201F),
    (0xFFE0_001F, 0xD420_0000),
    (0xFFE0_001F, 0xD400_0001),
    (0xFFE0_001F, 0xD400_0002),
    (0xFFE0_001F, 0xD400_0003),
];

/// Those of `isb`, `b.cond`, and `cbz`, `cbnz`, `tbz` and `tbnz` together.
const ADDED_SINCE: [(u32, u32); 3] =
    [(0xFFFF_F0FF, 0xD503_30DF), (0xFF00_0010, 0x5400_0000), (0x7C00_0000, 0x3400_0000)];

fn is_listed(bytes: &[u8], profile: SwapProfile) -> bool {
    let Ok(word) = bytes.try_into().map(u32::from_le_bytes) else {
        return false;
    };
    let listed = |list: &[(u32, u32)]| list.iter().any(|&(mask, bits)| word & mask == bits);
    listed(&STRICT) || profile == SwapProfile::Recent && listed(&ADDED_SINCE)
}

fn nuance(instruction: &Instruction) -> Option<Nuance> {
    let word = u32::from_le_bytes(instruction.bytes().try_into().ok()?);
    let register = |low: u32| Some(Reg((word >> low & 31) as u8)).filter(|reg| reg.0 != 31);
    match word {
        // mrs of ctr_el0
        _ if word & !31 == 0xD53B_0020 => register(0).map(Nuance::ReadsCacheType),
        // cas and casp
        _ if word & 0x3FA0_7C00 == 0x08A0_7C00 || word & 0xBFA0_7C00 == 0x0820_7C00 => {
            Some(Nuance::ComparesWith(register(16)))
        }
        // ldapr and ldapur
        _ if word & 0x3FFF_FC00 == 0x38BF_C000 || word & 0x3F20_0C00 == 0x1900_0000 => {
            Some(Nuance::PassesReleases)
        }
        _ => None,
    }
}
