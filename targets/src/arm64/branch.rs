//! A64's direct branches: `b`, `bl`, `b.cond`, `cbz`, `cbnz`, `tbz` and `tbnz`.

use crate::patch::branch::{Branch, Branches, set_bits};
use crate::patch::plan::Threads;

pub(crate) static BRANCHES: Branches = Branches {
    examples: &[
        "b .+4",
        "bl .+4",
        "b.vc .+4",
        "cbz x1, .+4",
        "cbnz w0, .+4",
        "tbz x0, #63, .+4",
        "tbnz w0, #0, .+4",
    ],
    decode,
    veneer,
};

fn decode(bytes: &[u8], address: u64) -> Option<Branch> {
    let word = u32::from_le_bytes(*bytes.first_chunk()?);
    // Only `b` and `bl` are on every revision's list of what may change under a running thread.
    let (bits, insert, threads): (_, fn(&mut [u8], i64), _) = match word >> 24 {
        0x14..=0x17 | 0x94..=0x97 => (28, |at, by| set_bits(at, 0, 26, by >> 2), Threads::Running),
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => (21, |at, by| set_bits(at, 5, 19, by >> 2), Threads::Stopped),
        0x36 | 0x37 | 0xb6 | 0xb7 => (16, |at, by| set_bits(at, 5, 14, by >> 2), Threads::Stopped),
        _ => return None,
    };
    Some(Branch {
        address,
        bytes: bytes[..4].to_vec(),
        kept: 0,
        origin: address,
        bits,
        alignment: 4,
        mode_bit: 0,
        is_forward_only: false,
        insert,
        threads,
    })
}

fn veneer(address: u64, target: u64) -> Vec<u8> {
    const B: u32 = 0x1400_0000;
    let near = decode(&B.to_le_bytes(), address).and_then(|b| b.towards(target).ok());
    near.unwrap_or_else(|| super::relocations::veneer(target))
}
