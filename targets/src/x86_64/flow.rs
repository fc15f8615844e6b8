//! Where x86-64 instructions send control, and which of them the emulator gets wrong.

use capstone::arch::DetailsArchInsn;
use capstone::arch::x86::{X86OperandType, X86Reg};
use capstone::{Insn, InsnDetail, RegId};

use crate::decode::with_detail;
use crate::{CodeAddress, Flow, Instruction, Isa, disassemble};

pub(crate) fn decode(bytes: &[u8], at: CodeAddress) -> Option<Instruction> {
    with_detail(Isa::X86_64, bytes, at.bits(), |insn, detail| {
        let mut instruction = Instruction::new(Isa::X86_64, at, insn.bytes());
        (instruction.flow, instruction.literal) = classify(insn, detail);
        instruction.effects.set_unknown();
        instruction
    })
}

/// The flow, and the rip-relative address that the instruction accesses.
pub(crate) fn classify(insn: &Insn, detail: &InsnDetail) -> (Flow, Option<u64>) {
    let (mut target, mut literal) = (None, None);
    let arch = detail.arch_detail();
    for operand in arch.x86().iter().flat_map(|x86| x86.operands()) {
        match operand.op_type {
            X86OperandType::Imm(value) => target = Some(value as u64),
            X86OperandType::Mem(memory) if memory.base() == RegId(X86Reg::X86_REG_RIP as u16) => {
                let end = insn.address().wrapping_add(insn.len() as u64);
                literal = Some(end.wrapping_add_signed(memory.disp()));
            }
            _ => {}
        }
    }
    // Prefixes such as `notrack` and `repz` come first.
    let mnemonic = insn.mnemonic().unwrap_or_default();
    let name = mnemonic.rsplit(' ').next().unwrap_or_default();
    let flow = match name {
        "call" | "lcall" => Flow::Call(target),
        "jmp" | "ljmp" => Flow::Jump(target),
        "ret" | "retf" | "retfq" => Flow::Return,
        "int3" => Flow::Breakpoint,
        "ud0" | "ud1" | "ud2" | "hlt" => Flow::Undefined,
        _ if name.starts_with('j') || name.starts_with("loop") => Flow::ConditionalJump(target),
        _ => Flow::Next,
    };
    (flow, literal.filter(|_| !matches!(name, "lea" | "nop")))
}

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
