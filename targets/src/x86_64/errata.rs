//! The x86-64 instructions that the emulator gets wrong.

use iced_x86::{EncodingKind, Mnemonic};

use super::decode::parse;
use crate::{CodeAddress, Instruction, Isa, disassemble};

/// Unicorn runs VEX forms as the SSE instruction with the same opcode, which drops one operand.
pub(crate) fn first_unreliable(bytes: &[u8], address: u64) -> Option<Instruction> {
    let starts_vex_or_evex = |byte: &u8| matches!(byte, 0xc4 | 0xc5 | 0x62);
    let last = bytes.iter().rposition(starts_vex_or_evex)?;
    disassemble(Isa::X86_64, bytes, CodeAddress::plain(address))
        .take_while(|instruction| instruction.address.wrapping_sub(address) <= last as u64)
        .find(|instruction| parse(instruction.bytes(), 0).is_some_and(|parsed| is_unreliable(&parsed)))
}

fn is_unreliable(parsed: &iced_x86::Instruction) -> bool {
    let has_vector = (0..parsed.op_count()).any(|n| parsed.op_register(n).is_vector_register());
    parsed.mnemonic() == Mnemonic::Bzhi || parsed.encoding() != EncodingKind::Legacy && has_vector
}
