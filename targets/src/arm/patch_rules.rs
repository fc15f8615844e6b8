//! Patching on ARM. User code cannot maintain the caches itself; it asks the kernel.

use super::branch::WideBranch;
use crate::Reg;
use crate::patch::rules::{Change, Fetching, PatchRules, SystemCall, aligned_store};

pub(crate) static RULES: PatchRules = PatchRules {
    fetching: Fetching::AfterFlush {
        may_swap: |change, _| may_swap(change),
        list: |thumb, _| match thumb {
            false => "b, bl, nop, isb, bkpt, svc, hvc and smc",
            true => {
                "the 16-bit b, nop, bkpt, svc, bx and blx, one halfword of a bl or blx, and the second of a b.w"
            }
        },
        mixtures,
    },
    fetch_unit: 4,
    longest_instruction: 4,
    call_number: Reg(7),
    call_args: [Reg(0), Reg(1), Reg(2)],
    calls: &[
        (0xF_0002, SystemCall::CacheFlush),
        (125, SystemCall::Protect),
        (389, SystemCall::MemoryBarrier),
        (192, SystemCall::Map),
        (91, SystemCall::Unmap),
        (158, SystemCall::Idle),
    ],
    nuance: |_| None,
    longest_store: |address, left, _| aligned_store(4, address, left),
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

fn may_swap(Change { old, new, thumb }: Change) -> bool {
    match (old, new) {
        _ if !thumb => is_listed(old) && is_listed(new),
        (&[a, b], &[c, d]) => is_listed_narrow(a, b) && is_listed_narrow(c, d),
        ([_, _, _, _], [_, _, _, _]) => {
            let (keeps_first, keeps_second) = (old[..2] == new[..2], old[2..] == new[2..]);
            match (WideBranch::of(old), WideBranch::of(new)) {
                (Some(WideBranch::Call), Some(WideBranch::Call)) => keeps_first || keeps_second,
                (old, new) => old.is_some() && old == new && keeps_first,
            }
        }
        _ => false,
    }
}

fn is_listed(bytes: &[u8]) -> bool {
    const ISB: u32 = 0xF57F_F060;
    bytes.try_into().map(u32::from_le_bytes).is_ok_and(|word| match word >> 28 {
        0xF => word & !0xF == ISB,
        _ => SWAPPABLE.iter().any(|&(mask, bits)| word & mask == bits),
    })
}

/// `b`, `svc` and `bkpt`; `nop`; `bx` and `blx`.
fn is_listed_narrow(low: u8, high: u8) -> bool {
    matches!((high, low), (0xD0..=0xDD | 0xDF..=0xE7 | 0xBE, _) | (0xBF, 0)) || high == 0x47 && low & 7 == 0
}

/// A branch whose condition and target both change may run with either one old.
fn mixtures(Change { old, new, thumb }: Change) -> Vec<Vec<u8>> {
    let split = if thumb { split_narrow_branch } else { split_branch };
    match (split(old), split(new)) {
        (Some(old), Some(new)) if old.0 != new.0 && old.1 != new.1 => {
            let join = if thumb { join_narrow_branch } else { join_branch };
            [join(old.0, new.1), join(new.0, old.1)].into_iter().flatten().collect()
        }
        _ => Vec::new(),
    }
}

/// The condition of a `b` or `bl`, and its other bits.
fn split_branch(bytes: &[u8]) -> Option<(u8, i32)> {
    let word = u32::from_le_bytes(bytes.try_into().ok()?);
    (word >> 25 & 7 == 5 && word >> 28 != 0xF).then_some(((word >> 28) as u8, (word & 0x0FFF_FFFF) as i32))
}

fn join_branch(condition: u8, rest: i32) -> Option<Vec<u8>> {
    Some((u32::from(condition) << 28 | rest as u32).to_le_bytes().to_vec())
}

const ALWAYS: u8 = 0xE;

/// The condition of a 16-bit `b`, and its displacement in halfwords.
fn split_narrow_branch(bytes: &[u8]) -> Option<(u8, i32)> {
    match *bytes {
        [low, high @ 0xD0..=0xDD] => Some((high & 0xF, (low as i8).into())),
        [low, high @ 0xE0..=0xE7] => Some((ALWAYS, (i16::from_le_bytes([low, high]) << 5 >> 5).into())),
        _ => None,
    }
}

fn join_narrow_branch(condition: u8, halfwords: i32) -> Option<Vec<u8>> {
    match condition {
        ALWAYS => Some((0xE000 | halfwords as u16 & 0x7FF).to_le_bytes().to_vec()),
        _ => Some(vec![i8::try_from(halfwords).ok()? as u8, 0xD0 | condition]),
    }
}
