//! Capstone's view of an x86-64 instruction, as an operation that patterns can match.

use capstone::arch::DetailsArchInsn;
use capstone::arch::x86::{X86OpMem, X86OperandType, X86Reg};
use capstone::{Insn, InsnDetail, RegId};

use crate::dart::op::{Field, Op};
use crate::{Flow, Reg};

/// A 64-bit general register.
fn register(id: RegId) -> Option<Reg> {
    use X86Reg::{X86_REG_R8, X86_REG_R15};
    Some(Reg(match u32::from(id.0) {
        X86Reg::X86_REG_RAX => 0,
        X86Reg::X86_REG_RDX => 1,
        X86Reg::X86_REG_RCX => 2,
        X86Reg::X86_REG_RBX => 3,
        X86Reg::X86_REG_RSI => 4,
        X86Reg::X86_REG_RDI => 5,
        X86Reg::X86_REG_RBP => 6,
        X86Reg::X86_REG_RSP => 7,
        id @ X86_REG_R8..=X86_REG_R15 => 8 + (id - X86_REG_R8) as u8,
        _ => return None,
    }))
}

pub(crate) fn lift(insn: &Insn, detail: &InsnDetail) -> Option<Op> {
    in_sequence(insn, detail).or_else(|| {
        match crate::decode_alone(crate::Isa::X86_64, insn.bytes(), insn.address())?.flow {
            Flow::ConditionalJump(target) => target.map(Op::JumpIf),
            Flow::Jump(target) => Some(Op::Leave(target)),
            Flow::Return => Some(Op::Leave(None)),
            _ => None,
        }
    })
}

fn in_sequence(insn: &Insn, detail: &InsnDetail) -> Option<Op> {
    use X86OperandType::{Imm, Mem, Reg as R};
    let mnemonic = insn.mnemonic()?;
    if !matches!(mnemonic, "mov" | "add" | "call" | "jmp" | "jno") {
        return None;
    }
    let arch = detail.arch_detail();
    let x86 = arch.x86()?;
    let width = x86.operands().next()?.size;
    let field = |memory: &X86OpMem| {
        let plain = [memory.index(), memory.segment()] == [RegId::INVALID_REG; 2];
        plain.then_some(Field { base: register(memory.base())?, offset: memory.disp(), width })
    };
    let operands: Vec<_> = x86.operands().map(|operand| operand.op_type).collect();
    Some(match (mnemonic, operands.as_slice()) {
        ("mov", [R(to), Mem(memory)]) => Op::Load(register(*to)?, field(memory)?),
        ("mov", [Mem(memory), R(from)]) => Op::Store(register(*from)?, field(memory)?),
        ("mov", [R(to), Imm(value)]) => Op::Move(register(*to)?, *value as u64),
        ("add", [Mem(memory), Imm(value)]) => Op::AddToField(field(memory)?, *value),
        ("add", [Mem(memory), R(from)]) => Op::AddRegisterToField(field(memory)?, register(*from)?),
        ("call", [R(target)]) => Op::CallRegister(register(*target)?),
        ("call", [Mem(memory)]) => Op::CallField(field(memory)?),
        ("jmp", [R(target)]) => Op::JumpRegister(register(*target)?),
        ("jno", [Imm(target)]) => Op::JumpUnlessOverflow(*target as u64),
        _ => return None,
    })
}
