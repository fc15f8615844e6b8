//! The few kinds of instruction that Dart's sequences are made of, whatever the ISA.

use crate::Reg;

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
    /// Any other direct jump that may fall through. Only x86-64 tells these from `Other`.
    JumpIf(u64),
    /// Any other jump or return that never falls through. Only x86-64 tells these from `Other`.
    Leave(Option<u64>),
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

impl Op {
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
