//! Patching on ARM. User code cannot maintain the caches itself; it asks the kernel.

use crate::Reg;
use crate::patch::rules::{Fetching, PatchRules, SystemCall, aligned_store, maintenance_of};

pub(crate) static RULES: PatchRules = PatchRules {
    fetching: Fetching::AfterFlush {
        unit: 4,
        may_swap: |bytes, thumb, _| may_swap(bytes, thumb),
        list: |_| "b, bl, nop, bkpt, svc, hvc and smc",
    },
    longest_instruction: 4,
    call_number: Reg(7),
    call_args: [Reg(0), Reg(1), Reg(2)],
    calls: &[
        (0xF_0002, SystemCall::CacheFlush),
        (125, SystemCall::Protect),
        (389, SystemCall::MemoryBarrier),
    ],
    maintenance: maintenance_of,
    reach: |_| 32 << 20,
    longest_store: |address, left| aligned_store(4, address, left),
};

/// Masks and values of `b` and `bl`, `nop`, `bkpt`, `svc`, `hvc` and `smc`, under any condition.
const SWAPPABLE: [(u32, u32); 6] = [
    (0x0E00_0000, 0x0A00_0000),
    (0x0FFF_FFFF, 0x0320_F000),
    (0x0FF0_00F0, 0x0120_0070),
    (0x0F00_0000, 0x0F00_0000),
    (0x0FF0_00F0, 0x0140_0070),
    (0x0FFF_FFF0, 0x0160_0070),
];

fn may_swap(bytes: &[u8], thumb: bool) -> bool {
    match (bytes, thumb) {
        (&[a, b, c, d], false) => {
            let word = u32::from_le_bytes([a, b, c, d]);
            let unconditional_space = word >> 28 == 0xF;
            !unconditional_space && SWAPPABLE.iter().any(|&(mask, bits)| word & mask == bits)
        }
        // Only 16-bit Thumb instructions are fetched whole: `b`, `svc`, `bkpt` and `nop`.
        (&[low, high], true) => {
            matches!((high, low), (0xD0..=0xDD | 0xDF..=0xE7 | 0xBE, _) | (0xBF, 0))
        }
        _ => false,
    }
}
