//! ARM's direct branches: `b`, `bl` and `blx` in A32 and in Thumb, and Thumb's `cbz` and `cbnz`.

use super::relocations::{self, Runs, THUMB_BRANCH_20, THUMB_BRANCH_24, THUMB_COMPARE_BRANCH, toggle_j_bits};
use crate::patch::branch::{Branch, Branches, set_bits};
use crate::patch::plan::Threads;

pub(crate) static BRANCHES: Branches =
    Branches { examples: &["b .+4", "bl .+4", "bvc .+4", "blvc .+4"], decode, veneer };

fn decode(bytes: &[u8], address: u64) -> Option<Branch> {
    if address & 1 == 1 {
        return decode_thumb(bytes, address - 1);
    }
    let word = u32::from_le_bytes(*bytes.first_chunk()?);
    let branch = (word >> 25 & 0b111 == 0b101).then(|| Branch {
        address,
        bytes: bytes[..4].to_vec(),
        kept: 0,
        origin: address.wrapping_add(8),
        bits: 26,
        alignment: 4,
        mode_bit: 0,
        is_forward_only: false,
        insert: |bytes, displacement| set_bits(bytes, 0, 24, displacement >> 2),
        threads: Threads::Running,
    })?;
    let is_blx = word >> 28 == 0xf;
    if !is_blx {
        return Some(branch);
    }
    Some(Branch {
        alignment: 2,
        mode_bit: 1,
        insert: |bytes, displacement| {
            set_bits(bytes, 0, 24, displacement >> 2);
            set_bits(bytes, 24, 1, displacement >> 1);
        },
        threads: Threads::Stopped,
        ..branch
    })
}

/// The kinds of Thumb's 32-bit branches.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WideBranch {
    Conditional,
    Jump,
    /// `bl` or `blx`.
    Call,
}

impl WideBranch {
    pub(super) fn of(bytes: &[u8]) -> Option<WideBranch> {
        let word = u32::from_le_bytes(*bytes.first_chunk()?).rotate_left(16);
        match word & 0xF800_D000 {
            0xF000_8000 if word >> 23 & 7 != 7 => Some(WideBranch::Conditional),
            0xF000_9000 => Some(WideBranch::Jump),
            0xF000_D000 => Some(WideBranch::Call),
            0xF000_C000 if word & 1 == 0 => Some(WideBranch::Call),
            _ => None,
        }
    }
}

fn decode_thumb(bytes: &[u8], address: u64) -> Option<Branch> {
    let branch = |len: usize, bits, insert: fn(&mut [u8], i64)| Branch {
        address,
        bytes: bytes[..len].to_vec(),
        kept: 0,
        origin: address.wrapping_add(4),
        bits,
        alignment: 2,
        mode_bit: 1,
        is_forward_only: false,
        insert,
        threads: Threads::Running,
    };
    Some(match (*bytes.get(1)?, WideBranch::of(bytes)) {
        (0xD0..=0xDD, _) => branch(2, 9, |bytes, by| set_bits(bytes, 0, 8, by >> 1)),
        (0xE0..=0xE7, _) => branch(2, 12, |bytes, by| set_bits(bytes, 0, 11, by >> 1)),
        (0xB1 | 0xB3 | 0xB9 | 0xBB, _) => {
            let insert = |bytes: &mut [u8], by| insert_runs(bytes, THUMB_COMPARE_BRANCH, by);
            Branch { is_forward_only: true, threads: Threads::Stopped, ..branch(2, 8, insert) }
        }
        (_, Some(WideBranch::Conditional)) => {
            branch(4, 21, |bytes, by| insert_runs(bytes, THUMB_BRANCH_20, by))
        }
        (_, Some(WideBranch::Call)) if bytes[3] & 0x10 == 0 => {
            let origin = address.wrapping_add(4) & !3;
            Branch { origin, alignment: 4, mode_bit: 0, ..branch(4, 25, insert_long) }
        }
        (_, Some(_)) => branch(4, 25, insert_long),
        (_, None) => return None,
    })
}

fn insert_runs(bytes: &mut [u8], runs: &Runs, value: i64) {
    runs.iter().for_each(|&(from, low, width)| set_bits(bytes, low, width, value >> from));
}

fn insert_long(bytes: &mut [u8], by: i64) {
    insert_runs(bytes, THUMB_BRANCH_24, toggle_j_bits(by));
}

fn veneer(address: u64, target: u64) -> Vec<u8> {
    match address % 4 {
        mode @ (0 | 1) => relocations::veneer(mode == 1, target),
        // ldr.w pc, [pc, #4], and a nop that aligns the word
        _ => [&[0xdf, 0xf8, 0x04, 0xf0, 0x00, 0xbf][..], &(target as u32).to_le_bytes()].concat(),
    }
}
