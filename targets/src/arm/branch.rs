//! ARM's direct branches: `b`, `bl` and `blx` in A32 and in Thumb, and Thumb's `cbz` and `cbnz`.

use crate::patch::branch::{Branch, Branches, set_bits};
use crate::patch::plan::Threads;

pub(crate) static BRANCHES: Branches = Branches {
    max_len: 4,
    alignment: 4,
    examples: &["b .+4", "bl .+4", "bvc .+4", "blvc .+4"],
    decode,
    veneer,
};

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
            let insert = |bytes: &mut [u8], by: i64| {
                set_bits(bytes, 3, 5, by >> 1);
                set_bits(bytes, 9, 1, by >> 6);
            };
            Branch { is_forward_only: true, threads: Threads::Stopped, ..branch(2, 8, insert) }
        }
        (_, Some(WideBranch::Conditional)) => branch(4, 21, insert_conditional),
        (_, Some(WideBranch::Call)) if bytes[3] & 0x10 == 0 => {
            let origin = address.wrapping_add(4) & !3;
            Branch { origin, alignment: 4, mode_bit: 0, ..branch(4, 25, insert_long) }
        }
        (_, Some(_)) => branch(4, 25, insert_long),
        (_, None) => return None,
    })
}

fn insert_conditional(bytes: &mut [u8], by: i64) {
    for (low, width, from) in [(16, 11, 1), (0, 6, 12), (29, 1, 18), (27, 1, 19), (10, 1, 20)] {
        set_bits(bytes, low, width, by >> from);
    }
}

fn insert_long(bytes: &mut [u8], by: i64) {
    // The two bits below the sign are stored as whether they equal it.
    let by = by ^ ((!(by >> 24) & 1) * (3 << 22));
    for (low, width, from) in [(16, 11, 1), (0, 10, 12), (27, 1, 22), (29, 1, 23), (10, 1, 24)] {
        set_bits(bytes, low, width, by >> from);
    }
}

/// Loading the pc needs no register and switches to Thumb if the target is odd.
fn veneer(address: u64, target: u64) -> Vec<u8> {
    let load: &[u8] = match address % 4 {
        // ldr pc, [pc, #-4]
        0 => &[0x04, 0xf0, 0x1f, 0xe5],
        // ldr.w pc, [pc]
        1 => &[0xdf, 0xf8, 0x00, 0xf0],
        // ldr.w pc, [pc, #4], and a nop that aligns the word
        _ => &[0xdf, 0xf8, 0x04, 0xf0, 0x00, 0xbf],
    };
    [load, &(target as u32).to_le_bytes()].concat()
}
