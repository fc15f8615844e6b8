//! The x86-64 instructions that the emulator gets wrong.

use crate::{Instruction, Isa, disassemble};

/// Unicorn runs VEX forms as the SSE instruction with the same opcode, which drops one operand.
pub(crate) fn first_unreliable(bytes: &[u8], address: u64) -> Option<Instruction> {
    let starts_vex_or_evex = |byte: &u8| matches!(byte, 0xc4 | 0xc5 | 0x62);
    let last = bytes.iter().rposition(starts_vex_or_evex)?;
    disassemble(Isa::X86_64, bytes, address)
        .take_while(|instruction| instruction.address.wrapping_sub(address) <= last as u64)
        .find(|instruction| match instruction.mnemonic().as_str() {
            "bzhi" => true,
            name => name.starts_with('v') && instruction.text().contains("mm"),
        })
}
