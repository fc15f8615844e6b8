//! A32's direct branches: `b` and `bl` under any condition, and `blx` to Thumb code.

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
    let word = u32::from_le_bytes(*bytes.first_chunk()?);
    let branch = (word >> 25 & 0b111 == 0b101).then(|| Branch {
        address,
        bytes: bytes[..4].to_vec(),
        kept: 0,
        origin: address.wrapping_add(8),
        bits: 26,
        alignment: 4,
        mode_bit: 0,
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

/// Loading the pc needs no register and switches to Thumb if the target is odd.
fn veneer(_address: u64, target: u64) -> Vec<u8> {
    const LDR_PC_NEXT_WORD: u32 = 0xe51f_f004;
    [LDR_PC_NEXT_WORD, target as u32].map(u32::to_le_bytes).concat()
}
