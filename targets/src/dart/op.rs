//! The few kinds of instruction that Dart's sequences are made of, told by their effects.

use crate::{
    Bitwise, Condition, Effect, Flow, Index, Instruction, Ordering, Reg, RegSet, Relation, Source, Sum, Width,
};

const OVERFLOW: Condition = Condition::Flags(Relation::Overflow);

/// Memory at a register plus a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub base: Reg,
    pub offset: i64,
    pub width: u8,
}

/// An instruction's operation and operands. Anything conditional, shifted or written back that has
/// no variant of its own is `Other`, so a pattern cannot match it by overlooking a detail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Load(Reg, Field),
    /// Two words, from the field on.
    LoadPair(Reg, Reg, Field),
    LoadIndexed {
        to: Reg,
        base: Reg,
        index: Reg,
    },
    Store(Reg, Field),
    Add(Addition),
    AddRegisters {
        to: Reg,
        left: Reg,
        right: Reg,
    },
    AddToField(Field, i64),
    AddRegisterToField(Field, Reg),
    Move(Reg, u64),
    /// `movt` or `movk`: replaces 16 bits.
    MovePart {
        to: Reg,
        value: u64,
        shift: u32,
    },
    MoveOnOverflow(Reg, u64),
    SelectOnOverflow {
        to: Reg,
        then: Reg,
        otherwise: Reg,
    },
    /// Sets bit 0, in place.
    SetTag(Reg),
    CallRegister(Reg),
    CallField(Field),
    JumpRegister(Reg),
    JumpUnlessOverflow(u64),
    Other,
}

/// `to = from + value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Addition {
    pub to: Reg,
    pub from: Reg,
    pub value: i64,
    pub width: u8,
    pub sets_flags: bool,
}

impl Field {
    /// Plain accesses of less than four bytes are no part of any sequence.
    fn of(address: Sum, width: u8, ordering: Ordering) -> Option<Field> {
        let is_plain = address.index.is_none() && width >= 4 && ordering == Ordering::PLAIN;
        let base = address.base.filter(|base| is_plain && base.is_general())?;
        Some(Field { base, offset: address.offset, width })
    }

    fn loaded_by(effect: &Effect) -> Option<(Reg, Field)> {
        let Effect::Load { to, address, width, ordering } = *effect else { return None };
        Some((to, Field::of(address, width.bytes, ordering)?))
    }
}

/// The register that `sum` adds whole and unscaled, if it adds nothing else to its base.
fn added_register(sum: Sum, word: u8) -> Option<Reg> {
    match sum.index? {
        Index { reg, width, shift: 0, subtracted: false } if width.bytes >= word && sum.offset == 0 => {
            Some(reg)
        }
        _ => None,
    }
}

impl Op {
    /// `word` is the size of a pointer.
    pub fn of(instruction: &Instruction, word: u8) -> Option<Op> {
        use Effect::{Copy, Load};
        use Source::{Constant, Register};
        if !((instruction.reads() | instruction.writes()).and(RegSet::LANES)).is_empty() {
            return None;
        }
        Some(match (instruction.flow, instruction.condition, instruction.effects()) {
            (Flow::Next, None, effects) => return Op::of_effects(effects, word),
            (Flow::Next, Some(OVERFLOW), &[Copy { to, from: Constant(value), .. }]) => {
                Op::MoveOnOverflow(to, value)
            }
            (Flow::Call(_), None, &[Copy { from: Register(target), .. }]) => Op::CallRegister(target),
            (Flow::Call(_), None, [load @ Load { .. }]) => Op::CallField(Field::loaded_by(load)?.1),
            (Flow::Jump(_), None, &[Copy { from: Register(target), .. }]) => Op::JumpRegister(target),
            (Flow::ConditionalJump(Some(target)), Some(Condition::Flags(Relation::NoOverflow)), _) => {
                Op::JumpUnlessOverflow(target.address())
            }
            _ => return None,
        })
    }

    fn of_effects(effects: &[Effect], word: u8) -> Option<Op> {
        use Effect::{Add, Copy, Load, Mask, Select, Store};
        use Source::{Constant, Register};
        let whole = Width::unsigned(word);
        let sets_flags = |effect: Effect| effect.writes() == Reg::FLAGS.into();
        let addition = |to, sum: Sum, width: Width, sets_flags| {
            let from = sum.base.filter(|_| sum.index.is_none() && sum.offset >= 0)?;
            Some(Op::Add(Addition { to, from, value: sum.offset, width: width.bytes, sets_flags }))
        };
        Some(match *effects {
            [Load { to, address, width, ordering: Ordering::PLAIN }]
                if address.index.is_some() && width == whole =>
            {
                Op::LoadIndexed { to, base: address.base?, index: added_register(address, word)? }
            }
            [load @ Load { .. }] => Field::loaded_by(&load).map(|(to, field)| Op::Load(to, field))?,
            [one @ Load { .. }, other @ Load { .. }] => {
                let mut halves = [Field::loaded_by(&one)?, Field::loaded_by(&other)?];
                halves.sort_by_key(|(_, field)| field.offset);
                let [(first, field), (second, _)] = halves;
                return (field.width == word).then_some(Op::LoadPair(first, second, field));
            }
            [Store { from: Register(from), address, bytes, ordering }] => {
                Op::Store(from, Field::of(address, bytes, ordering)?)
            }
            [Copy { to, from: Constant(value), .. }] => Op::Move(to, value),
            [Copy { to, from: Register(from), width }] if width == whole => {
                addition(to, Sum::at(from, 0), width, false)?
            }
            [Add { to, sum, width }] if sum.index.is_some() && width == whole => {
                Op::AddRegisters { to, left: sum.base?, right: added_register(sum, word)? }
            }
            [Add { to, sum, width }] => addition(to, sum, width, false)?,
            [flags, Add { to, sum, width }] if sets_flags(flags) => addition(to, sum, width, true)?,
            [load, flags, Add { sum, .. }, Store { .. }] if sets_flags(flags) => {
                let (_, field) = Field::loaded_by(&load).filter(|&(old, _)| sum.base == Some(old))?;
                match sum.index {
                    None => Op::AddToField(field, sum.offset),
                    Some(_) => Op::AddRegisterToField(
                        field,
                        added_register(sum, word).filter(|_| field.width == word)?,
                    ),
                }
            }
            [Mask { mask: kept, width, .. }, Mask { to, operation: Bitwise::Or, mask, .. }]
                if width == whole =>
            {
                let shift = kept.trailing_ones();
                Op::MovePart { to, value: mask.checked_shr(shift)?, shift }
            }
            [Mask { to, from, operation: Bitwise::Or, mask: 1, width }] if to == from && width == whole => {
                Op::SetTag(to)
            }
            [
                Select {
                    to,
                    condition: OVERFLOW,
                    then: Register(then),
                    otherwise: Register(otherwise),
                    width,
                },
            ] if width == whole => Op::SelectOnOverflow { to, then, otherwise },
            _ => return None,
        })
    }

    /// The source and the constant, if this adds to a whole pointer and leaves it in `register`.
    pub fn pointer_addition(self, register: Reg, word: u64) -> Option<(Reg, i64)> {
        match self {
            Op::Add(add) if add.to == register && u64::from(add.width) == word => {
                (!add.sets_flags).then_some((add.from, add.value))
            }
            _ => None,
        }
    }
}

/// An operation and where it is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placed {
    pub address: u64,
    pub end: u64,
    pub op: Op,
}
