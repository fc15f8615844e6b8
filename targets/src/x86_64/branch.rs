//! x86-64's direct branches: `call`, `jmp`, `jcc`, `jrcxz` and `loop`, with 8 or 32 bits.

use crate::patch::branch::{Branch, Branches};
use crate::patch::plan::Threads;
use crate::patch::rules::SwapProfile;
use crate::{CodeAddress, Isa, decode_alone};

pub(crate) static BRANCHES: Branches = Branches {
    examples: &[
        "call .+5",
        "{disp32} jmp .+5",
        "{disp32} jno .+6",
        "jmp .+2",
        "jno .+2",
        "jrcxz .+2",
        "loop .+2",
    ],
    decode,
    veneer,
};

const WHOLE: u64 = super::patch_rules::whole_within(SwapProfile::Strict);

fn decode(bytes: &[u8], address: u64) -> Option<Branch> {
    let instruction = decode_alone(Isa::X86_64, bytes, CodeAddress::plain(address))?;
    let bytes = &bytes[..instruction.len];
    // Hints and `bnd` change nothing; processors disagree about an operand-size prefix.
    let is_prefix = |byte: &u8| matches!(byte, 0x2e | 0x3e | 0x67 | 0xf2 | 0x40..=0x4f);
    let prefixes = bytes.iter().take_while(|byte| is_prefix(byte)).count();
    let (size, insert): (usize, fn(&mut [u8], i64)) = match bytes[prefixes..] {
        [0x70..=0x7f | 0xe0..=0xe3 | 0xeb, _] => (1, insert::<1>),
        [0xe8 | 0xe9, _, _, _, _] | [0x0f, 0x80..=0x8f, _, _, _, _] => (4, insert::<4>),
        _ => return None,
    };
    let end = instruction.end();
    let is_one_store = (end - size as u64) / WHOLE == (end - 1) / WHOLE;
    Some(Branch {
        address,
        bytes: bytes.to_vec(),
        kept: bytes.len() - size,
        origin: end,
        bits: 8 * size as u32,
        alignment: 1,
        mode_bit: 0,
        is_forward_only: false,
        insert,
        threads: match is_one_store {
            true => Threads::Running,
            false => Threads::Stopped,
        },
    })
}

fn insert<const SIZE: usize>(bytes: &mut [u8], displacement: i64) {
    let field = bytes.len() - SIZE;
    bytes[field..].copy_from_slice(&displacement.to_le_bytes()[..SIZE]);
}

fn veneer(address: u64, target: u64) -> Vec<u8> {
    const JMP_REL32: [u8; 5] = [0xe9, 0, 0, 0, 0];
    let near = decode(&JMP_REL32, address).and_then(|jmp| jmp.towards(target).ok());
    near.unwrap_or_else(|| super::relocations::veneer(target))
}
