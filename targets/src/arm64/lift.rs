//! Capstone's view of an A64 instruction, as an operation that patterns can match.

use capstone::arch::DetailsArchInsn;
use capstone::arch::arm64::{Arm64CC, Arm64Extender, Arm64OpMem, Arm64OperandType, Arm64Reg, Arm64Shift};
use capstone::{Insn, InsnDetail, RegId};

use crate::Reg;
use crate::dart::op::{Addition, Field, Op};

/// No other instruction's operands are read: the binding aborts on some system operands.
const MNEMONICS: &[&str] = &[
    "ldr", "ldur", "ldrsw", "ldursw", "ldp", "str", "stur", "add", "adds", "mov", "movz", "movk", "orr",
    "csel", "blr", "br",
];

/// A general register other than sp and the zero register, and its width.
fn sized(id: RegId) -> Option<(Reg, u8)> {
    use Arm64Reg::{ARM64_REG_W0, ARM64_REG_W30, ARM64_REG_X0, ARM64_REG_X28};
    match u32::from(id.0) {
        id @ ARM64_REG_W0..=ARM64_REG_W30 => Some((Reg((id - ARM64_REG_W0) as u8), 4)),
        id @ ARM64_REG_X0..=ARM64_REG_X28 => Some((Reg((id - ARM64_REG_X0) as u8), 8)),
        Arm64Reg::ARM64_REG_FP => Some((Reg(29), 8)),
        Arm64Reg::ARM64_REG_LR => Some((Reg(30), 8)),
        _ => None,
    }
}

fn whole(id: RegId) -> Option<Reg> {
    sized(id).and_then(|(register, width)| (width == 8).then_some(register))
}

fn field(memory: &Arm64OpMem, width: u8) -> Option<Field> {
    (memory.index() == RegId::INVALID_REG).then_some(Field {
        base: whole(memory.base())?,
        offset: memory.disp().into(),
        width,
    })
}

pub(crate) fn lift(insn: &Insn, detail: &InsnDetail) -> Option<Op> {
    use Arm64OperandType::{Imm, Mem, Reg as R};
    let mnemonic = insn.mnemonic().filter(|name| MNEMONICS.contains(name))?;
    let arch = detail.arch_detail();
    let arm64 = arch.arm64().filter(|arm64| !arm64.writeback())?;
    // Only an immediate may be shifted, and no instruction here has two.
    let mut shift = 0;
    let plain = arm64.operands().map(|operand| {
        match (operand.shift, &operand.op_type) {
            (Arm64Shift::Invalid, _) => {}
            (Arm64Shift::Lsl(amount), Imm(_)) => shift = amount,
            _ => return None,
        }
        (operand.ext == Arm64Extender::ARM64_EXT_INVALID).then_some(operand.op_type)
    });
    let operands: Vec<_> = plain.collect::<Option<_>>()?;
    Some(match (mnemonic, operands.as_slice()) {
        ("ldr", [R(to), Mem(memory)]) if memory.index() != RegId::INVALID_REG => {
            Op::LoadIndexed { to: whole(*to)?, base: whole(memory.base())?, index: whole(memory.index())? }
        }
        ("ldr" | "ldur", [R(to), Mem(memory)]) => {
            let (to, width) = sized(*to)?;
            Op::Load(to, field(memory, width)?)
        }
        ("ldrsw" | "ldursw", [R(to), Mem(memory)]) => Op::Load(whole(*to)?, field(memory, 4)?),
        ("ldp", [R(first), R(second), Mem(memory)]) if first != second => {
            Op::LoadPair(whole(*first)?, whole(*second)?, field(memory, 8)?)
        }
        ("str" | "stur", [R(from), Mem(memory)]) => {
            let (from, width) = sized(*from)?;
            Op::Store(from, field(memory, width)?)
        }
        ("add" | "adds", [R(to), R(from), Imm(value)]) => {
            let (to, width) = sized(*to)?;
            Op::Add(Addition {
                to,
                from: sized(*from)?.0,
                value: value << shift,
                width,
                sets_flags: mnemonic == "adds",
            })
        }
        ("mov" | "movz", [R(to), Imm(value)]) => Op::Move(whole(*to)?, (*value as u64) << shift),
        ("movk", [R(to), Imm(value)]) => Op::MovePart { to: whole(*to)?, value: *value as u64, shift },
        ("orr", [R(to), R(from), Imm(1)]) if to == from => Op::SetTag(whole(*to)?),
        ("csel", [R(to), R(then), R(otherwise)]) if arm64.cc() == Arm64CC::ARM64_CC_VS => {
            Op::SelectOnOverflow { to: whole(*to)?, then: whole(*then)?, otherwise: whole(*otherwise)? }
        }
        ("blr", [R(target)]) => Op::CallRegister(whole(*target)?),
        ("br", [R(target)]) => Op::JumpRegister(whole(*target)?),
        _ => return None,
    })
}
