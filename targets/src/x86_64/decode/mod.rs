//! x86-64 instructions, through iced-x86.
//!
//! Those that carry a value unchanged, or add to it, are listed by hand in `integer` and `vector`.
//! For the rest, `general` takes iced's word for what is read and written.

mod general;
mod integer;
mod operands;
mod vector;

use iced_x86::{ConditionCode, Decoder, DecoderOptions, Mnemonic, OpKind};

pub(super) use self::operands::general_register;
use self::operands::{Lifter, RCX};
use crate::{CodeAddress, Condition, Flow, Instruction, Isa, Relation};

/// iced's view of the instruction at the start of `bytes`.
pub(super) fn parse(bytes: &[u8], address: u64) -> Option<iced_x86::Instruction> {
    let parsed = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    (!parsed.is_invalid()).then_some(parsed)
}

pub(crate) fn decode(bytes: &[u8], at: CodeAddress) -> Option<Instruction> {
    let parsed = parse(bytes, at.address())?;
    let mut instruction = Instruction::new(Isa::X86_64, at, &bytes[..parsed.len()]);
    instruction.flow = flow(&parsed);
    if parsed.is_ip_rel_memory_operand() && !matches!(parsed.mnemonic(), Mnemonic::Lea | Mnemonic::Nop) {
        instruction.literal = Some(parsed.ip_rel_memory_address());
    }
    instruction.condition = match parsed.mnemonic() {
        Mnemonic::Jrcxz => Some(Condition::Bits { reg: RCX, mask: u64::MAX, zero: true }),
        Mnemonic::Jecxz => Some(Condition::Bits { reg: RCX, mask: u32::MAX.into(), zero: true }),
        _ => condition(&parsed).filter(|_| parsed.is_jcc_short_or_near()),
    };
    let has_effects = instruction.condition.is_none()
        && !matches!(instruction.flow, Flow::Breakpoint | Flow::Undefined)
        && (parsed.op0_kind() != OpKind::NearBranch64
            || !parsed.is_call_near() && !parsed.is_jmp_short_or_near());
    if has_effects && Lifter::new(&parsed, &mut instruction.effects).and_then(Lifter::lift).is_none() {
        instruction.effects.set_unknown();
    }
    Some(instruction)
}

pub(crate) fn is_nop(bytes: &[u8]) -> bool {
    parse(bytes, 0).is_some_and(|parsed| parsed.mnemonic() == Mnemonic::Nop)
}

impl Lifter<'_> {
    /// `None` if no table has the instruction.
    fn lift(mut self) -> Option<()> {
        // A table that declines has listed nothing.
        self.integer().or_else(|| self.vector()).or_else(|| self.general())
    }
}

fn flow(parsed: &iced_x86::Instruction) -> Flow {
    let target =
        (parsed.op0_kind() == OpKind::NearBranch64).then(|| CodeAddress::plain(parsed.near_branch64()));
    match parsed.mnemonic() {
        Mnemonic::Call => Flow::Call(target),
        Mnemonic::Jmp => Flow::Jump(target),
        Mnemonic::Ret | Mnemonic::Retf => Flow::Return,
        Mnemonic::Int3 => Flow::Breakpoint,
        Mnemonic::Ud0 | Mnemonic::Ud1 | Mnemonic::Ud2 | Mnemonic::Hlt => Flow::Undefined,
        Mnemonic::Xbegin => Flow::Next,
        _ if target.is_some() => Flow::ConditionalJump(target),
        _ => Flow::Next,
    }
}

/// The condition of a `jcc`, `cmovcc` or `setcc`.
fn condition(parsed: &iced_x86::Instruction) -> Option<Condition> {
    Some(Condition::Flags(match parsed.condition_code() {
        ConditionCode::None => return None,
        ConditionCode::o => Relation::Overflow,
        ConditionCode::no => Relation::NoOverflow,
        ConditionCode::b => Relation::Below,
        ConditionCode::ae => Relation::AboveOrEqual,
        ConditionCode::e => Relation::Equal,
        ConditionCode::ne => Relation::NotEqual,
        ConditionCode::be => Relation::BelowOrEqual,
        ConditionCode::a => Relation::Above,
        ConditionCode::s => Relation::Negative,
        ConditionCode::ns => Relation::NotNegative,
        ConditionCode::p => Relation::Parity,
        ConditionCode::np => Relation::NoParity,
        ConditionCode::l => Relation::Less,
        ConditionCode::ge => Relation::GreaterOrEqual,
        ConditionCode::le => Relation::LessOrEqual,
        ConditionCode::g => Relation::Greater,
    }))
}
