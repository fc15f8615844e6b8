//! Where ARM64 instructions send control.

use capstone::Insn;

use crate::decode::with_detail;
use crate::{CodeAddress, Flow, Instruction, Isa};

pub(crate) fn decode(bytes: &[u8], at: CodeAddress) -> Option<Instruction> {
    with_detail(Isa::Arm64, bytes, at.bits(), |insn, _| {
        let mut instruction = Instruction::new(Isa::Arm64, at, insn.bytes());
        (instruction.flow, instruction.literal) = classify(insn);
        instruction.effects.set_unknown();
        instruction
    })
}

/// The flow, and the address of the literal that the instruction loads.
fn classify(insn: &Insn) -> (Flow, Option<u64>) {
    let word = insn.bytes().try_into().map_or(0, u32::from_le_bytes);
    // The address that a signed count of words, `width` bits from bit `low` up, leads to.
    let reach = |low: u32, width: u32| {
        let words = (word << (32 - low - width)) as i32 >> (32 - width);
        Some(insn.address().wrapping_add_signed(i64::from(words) * 4))
    };
    let flow = match insn.mnemonic().unwrap_or_default() {
        "bl" => Flow::Call(reach(0, 26)),
        "b" => Flow::Jump(reach(0, 26)),
        "b.al" | "b.nv" => Flow::Jump(reach(5, 19)),
        "cbz" | "cbnz" => Flow::ConditionalJump(reach(5, 19)),
        "tbz" | "tbnz" => Flow::ConditionalJump(reach(5, 14)),
        "br" | "braa" | "brab" | "braaz" | "brabz" => Flow::Jump(None),
        "ret" | "retaa" | "retab" => Flow::Return,
        "brk" => Flow::Breakpoint,
        "udf" | "hlt" => Flow::Undefined,
        name if name.starts_with("blr") => Flow::Call(None),
        name if name.starts_with("b.") || name.starts_with("bc.") => Flow::ConditionalJump(reach(5, 19)),
        _ => Flow::Next,
    };
    let loads_literal = word & 0x3b00_0000 == 0x1800_0000;
    (flow, reach(5, 19).filter(|_| loads_literal))
}
