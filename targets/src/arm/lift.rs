//! Capstone's view of an A32 instruction, as an operation that patterns can match.

use capstone::arch::DetailsArchInsn;
use capstone::arch::arm::{ArmOpMem, ArmOperandType, ArmReg, ArmShift};
use capstone::{Insn, InsnDetail, RegId};

use crate::Reg;
use crate::dart::op::{Addition, Field, Op};

/// No other instruction's operands are read: the binding is unsafe on system operands.
const MNEMONICS: &[&str] = &["ldr", "str", "add", "adds", "movw", "movt", "mvnvs", "blx", "bx"];

fn register(id: RegId) -> Option<Reg> {
    match u32::from(id.0) {
        id @ ArmReg::ARM_REG_R0..=ArmReg::ARM_REG_R12 => Some(Reg((id - ArmReg::ARM_REG_R0) as u8)),
        ArmReg::ARM_REG_LR => Some(Reg(14)),
        _ => None,
    }
}

fn field(memory: &ArmOpMem) -> Option<Field> {
    (memory.index() == RegId::INVALID_REG).then_some(Field {
        base: register(memory.base())?,
        offset: memory.disp().into(),
        width: 4,
    })
}

/// The mnemonic carries the condition and the `s`, so matching it whole checks both.
pub(crate) fn lift(insn: &Insn, detail: &InsnDetail) -> Option<Op> {
    use ArmOperandType::{Imm, Mem, Reg as R};
    let mnemonic = insn.mnemonic().filter(|name| MNEMONICS.contains(name))?;
    let arch = detail.arch_detail();
    let arm = arch.arm().filter(|arm| !arm.writeback())?;
    let plain = arm.operands().map(|operand| {
        (operand.shift == ArmShift::Invalid && !operand.subtracted).then_some(operand.op_type)
    });
    let operands: Vec<_> = plain.collect::<Option<_>>()?;
    let add = |to: &RegId, from: &RegId, value: u32| {
        Some(Op::Add(Addition {
            to: register(*to)?,
            from: register(*from)?,
            value: value.into(),
            width: 4,
            sets_flags: mnemonic == "adds",
        }))
    };
    Some(match (mnemonic, operands.as_slice()) {
        ("ldr", [R(to), Mem(memory)]) => Op::Load(register(*to)?, field(memory)?),
        ("str", [R(from), Mem(memory)]) => Op::Store(register(*from)?, field(memory)?),
        ("add" | "adds", [R(to), R(from), Imm(value)]) => add(to, from, *value as u32)?,
        // Capstone spells out a rotation that is not the smallest.
        ("add" | "adds", [R(to), R(from), Imm(bits), Imm(rotation)]) => {
            add(to, from, (*bits as u32).rotate_right(*rotation as u32))?
        }
        ("add", [R(to), R(left), R(right)]) => {
            Op::AddRegisters { to: register(*to)?, left: register(*left)?, right: register(*right)? }
        }
        ("movw", [R(to), Imm(value)]) => Op::Move(register(*to)?, *value as u64),
        ("movt", [R(to), Imm(value)]) => Op::MovePart { to: register(*to)?, value: *value as u64, shift: 16 },
        ("mvnvs", [R(to), Imm(value)]) => Op::MoveOnOverflow(register(*to)?, u64::from(!*value as u32)),
        ("blx", [R(target)]) => Op::CallRegister(register(*target)?),
        ("bx", [R(target)]) => Op::JumpRegister(register(*target)?),
        _ => return None,
    })
}
