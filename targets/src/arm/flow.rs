//! Where ARM and Thumb instructions send control.

use capstone::arch::DetailsArchInsn;
use capstone::arch::arm::{ArmCC, ArmInsn, ArmOperandType, ArmReg};
use capstone::{Insn, InsnDetail, RegId};

use crate::decode::with_detail;
use crate::{CodeAddress, Flow, Instruction, Isa, ItState};

const PC: RegId = RegId(ArmReg::ARM_REG_PC as u16);
const LR: RegId = RegId(ArmReg::ARM_REG_LR as u16);
const SP: RegId = RegId(ArmReg::ARM_REG_SP as u16);

pub(crate) fn decode(bytes: &[u8], at: CodeAddress, _it: &mut ItState) -> Option<Instruction> {
    with_detail(Isa::Arm, bytes, at.bits(), |insn, detail| {
        let mut instruction = Instruction::new(Isa::Arm, at, insn.bytes());
        (instruction.flow, instruction.literal) = classify(insn, detail, at.is_thumb());
        instruction.effects.set_unknown();
        instruction
    })
}

/// The flow, and the address of the literal that the instruction accesses.
fn classify(insn: &Insn, detail: &InsnDetail, thumb: bool) -> (Flow, Option<u64>) {
    use ArmInsn::*;
    let arch = detail.arch_detail();
    let Some(arm) = arch.arm() else {
        return (Flow::Next, None);
    };
    let operands: Vec<_> = arm.operands().map(|operand| operand.op_type).collect();
    let is = |index: usize, reg| operands.get(index) == Some(&ArmOperandType::Reg(reg));
    let memory = operands.iter().find_map(|operand| match operand {
        ArmOperandType::Mem(memory) => Some(memory),
        _ => None,
    });
    let target = |to_thumb: bool| match operands.last() {
        Some(&ArmOperandType::Imm(to)) => Some(u64::from(to as u32) | u64::from(to_thumb)),
        _ => None,
    };
    let mnemonic = insn.mnemonic().unwrap_or_default();
    let only_reads = ["str", "stm", "push", "cmp", "cmn", "tst", "teq"];

    let flow = match ArmInsn::from(insn.id().0) {
        ARM_INS_BL => Flow::Call(target(thumb)),
        ARM_INS_BLX => Flow::Call(target(!thumb)),
        ARM_INS_B => Flow::Jump(target(thumb)),
        ARM_INS_CBZ | ARM_INS_CBNZ => Flow::ConditionalJump(target(thumb)),
        ARM_INS_BX if is(0, LR) => Flow::Return,
        ARM_INS_BX | ARM_INS_TBB | ARM_INS_TBH => Flow::Jump(None),
        ARM_INS_BKPT => Flow::Breakpoint,
        ARM_INS_UDF | ARM_INS_TRAP => Flow::Undefined,
        _ if mnemonic.starts_with("pop") || mnemonic.starts_with("ldm") => {
            if is(operands.len().saturating_sub(1), PC) { Flow::Return } else { Flow::Next }
        }
        _ if !is(0, PC) || only_reads.iter().any(|name| mnemonic.starts_with(name)) => Flow::Next,
        ARM_INS_MOV if is(1, LR) => Flow::Return,
        _ if memory.is_some_and(|memory| memory.base() == SP) => Flow::Return,
        _ => Flow::Jump(None),
    };
    let always = matches!(arm.cc(), ArmCC::ARM_CC_AL | ArmCC::ARM_CC_INVALID);
    let flow = match flow {
        Flow::Jump(_) | Flow::Return if !always => Flow::ConditionalJump(flow.target()),
        flow => flow,
    };

    let pc = insn.address().wrapping_add(if thumb { 4 } else { 8 }) & !3;
    let literal = memory
        .filter(|memory| memory.base() == PC && memory.index() == RegId::INVALID_REG)
        .map(|memory| pc.wrapping_add_signed(memory.disp().into()));
    (flow, literal)
}
