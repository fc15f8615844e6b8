//! What an instruction does to registers and memory, whatever its ISA.
//!
//! An instruction's effects apply in order, each seeing what the earlier ones did. What must be
//! read before it is overwritten goes through [`Reg::TEMPORARIES`], which mean nothing outside the
//! instruction. An effect that writes a register defines all of it, so one that keeps a part of the
//! old value is a [`Effect::Compute`] that also reads it.
//!
//! The pc is never an operand: a pc-relative value comes as a constant. Nor is it a result: a branch
//! is a `Flow`, and one that is indirect leaves its target in [`Reg::TARGET`].

use crate::{Reg, RegSet};

/// One step of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Effect {
    /// `to` gets the low bytes of `from`.
    Copy {
        to: Reg,
        from: Source,
        width: Width,
    },
    /// `to` gets the low bytes of a sum.
    Add {
        to: Reg,
        sum: Sum,
        width: Width,
    },
    /// `to` gets the low bytes of one of two values.
    Select {
        to: Reg,
        condition: Condition,
        then: Source,
        otherwise: Source,
        width: Width,
    },
    /// `to` gets the low bytes of `from`, combined with a constant bit by bit.
    Mask {
        to: Reg,
        from: Reg,
        operation: Bitwise,
        mask: u64,
        width: Width,
    },
    /// Each of `to` gets some other function of `from`.
    Compute {
        to: RegSet,
        from: RegSet,
    },
    /// At most 8 bytes; a wider access is one effect for each register or lane.
    Load {
        to: Reg,
        address: Sum,
        width: Width,
        ordering: Ordering,
    },
    /// At most 8 bytes, likewise.
    Store {
        from: Source,
        address: Sum,
        bytes: u8,
        ordering: Ordering,
    },
    /// Writes [`Reg::FLAGS`], from the low bytes of two values.
    Compare {
        left: Source,
        right: Source,
        comparison: Comparison,
        bytes: u8,
    },
    /// Fills or copies memory of a size that is known only at run time, as `rep movs` does.
    /// It has `from`, the address of what is copied, or `fill`, the value of each unit.
    Block {
        to: Reg,
        from: Option<Reg>,
        fill: Option<Reg>,
        count: Reg,
        unit: u8,
    },
    /// `to` gets some function of the memory at `at`, of at most `count` units, as in `repne scas`.
    Scan {
        to: Reg,
        at: Reg,
        count: Reg,
        unit: u8,
    },
    Fence(Fence),
    /// Maintains the cache line at the register's address.
    Cache(CacheOperation, Reg),
    /// The table lacks the instruction. Always the only effect.
    Unknown,
}

/// A value that an effect reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Source {
    Register(Reg),
    Constant(u64),
}

/// How many low bytes of a value count, and how they are extended to fill a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Width {
    pub bytes: u8,
    pub signed: bool,
}

/// `base ± (index << shift) + offset`: an address, or the result of an addition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Sum {
    pub base: Option<Reg>,
    pub index: Option<Index>,
    pub offset: i64,
}

/// The scaled part of a [`Sum`]. The register is cut to `width` before it is shifted left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Index {
    pub reg: Reg,
    pub width: Width,
    pub shift: u8,
    pub subtracted: bool,
}

/// The operation of an [`Effect::Mask`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Bitwise {
    And,
    Or,
    Xor,
}

/// Which result an [`Effect::Compare`] takes its flags from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `left - right`
    Subtract,
    /// `left & right`. The unsigned relations then differ from one ISA to another.
    And,
}

/// When an instruction, a branch or a selection takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Condition {
    Flags(Relation),
    /// Whether the register's bits under `mask` are all zero equals `zero`.
    Bits {
        reg: Reg,
        mask: u64,
        zero: bool,
    },
}

/// What the flags say of the operands of the last subtraction. `Below` and `Above` are unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Relation {
    Equal,
    NotEqual,
    Below,
    BelowOrEqual,
    Above,
    AboveOrEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Negative,
    NotNegative,
    Overflow,
    NoOverflow,
    Parity,
    NoParity,
}

/// How an access is ordered against others, beyond the ISA's rule for plain ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Ordering {
    pub acquire: bool,
    pub release: bool,
    /// Half of a read-modify-write, or of an exclusive pair.
    pub atomic: bool,
    pub non_temporal: bool,
}

/// An instruction that only orders others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// `dmb`, `dsb` and x86-64's fences.
    Memory {
        /// Whether earlier loads are ordered.
        loads: bool,
        /// Whether earlier stores are ordered.
        stores: bool,
        /// Whether other cores see that order.
        shared: bool,
        /// Whether it also waits for them to complete, as `dsb` does.
        completes: bool,
    },
    /// Discards what this core has already fetched: `isb`, `cpuid`.
    Instruction,
}

/// The operation of an [`Effect::Cache`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum CacheOperation {
    CleanData,
    InvalidateInstructions,
}

impl From<Reg> for Source {
    fn from(reg: Reg) -> Self {
        Source::Register(reg)
    }
}

impl From<u64> for Source {
    fn from(value: u64) -> Self {
        Source::Constant(value)
    }
}

impl Source {
    /// The register, unless it is a constant.
    pub fn register(self) -> Option<Reg> {
        match self {
            Source::Register(reg) => Some(reg),
            Source::Constant(_) => None,
        }
    }

    /// The register as a set, which is empty for a constant.
    pub fn reads(self) -> RegSet {
        self.register().into_iter().collect()
    }
}

impl Width {
    /// All of a 64-bit register or lane.
    pub const FULL: Width = Width::unsigned(8);

    /// That many bytes, extended with zeros.
    pub const fn unsigned(bytes: u8) -> Width {
        Width { bytes, signed: false }
    }

    /// That many bytes, extended with their sign.
    pub const fn signed(bytes: u8) -> Width {
        Width { bytes, signed: true }
    }

    /// The low bytes of `value`, extended to 64 bits.
    pub const fn extend(self, value: u64) -> u64 {
        let spare = 64 - 8 * self.bytes as u32;
        if self.signed { ((value << spare) as i64 >> spare) as u64 } else { value << spare >> spare }
    }
}

impl Index {
    /// All of `reg`, added as it is.
    pub const fn of(reg: Reg) -> Index {
        Index { reg, width: Width::FULL, shift: 0, subtracted: false }
    }
}

impl Sum {
    /// `base + offset`
    pub const fn at(base: Reg, offset: i64) -> Sum {
        Sum { base: Some(base), index: None, offset }
    }

    /// An address that no register changes.
    pub const fn constant(value: u64) -> Sum {
        Sum { base: None, index: None, offset: value as i64 }
    }

    /// The sum that is `bytes` greater.
    pub const fn plus(self, bytes: i64) -> Sum {
        Sum { offset: self.offset.wrapping_add(bytes), ..self }
    }

    /// The base and the index.
    pub fn reads(self) -> RegSet {
        self.base.into_iter().chain(self.index.map(|index| index.reg)).collect()
    }

    /// The value, given that of each register.
    pub fn evaluate(self, value_of: impl Fn(Reg) -> u64) -> u64 {
        let scaled = self.index.map_or(0, |index| {
            let scaled = index.width.extend(value_of(index.reg)) << index.shift;
            if index.subtracted { scaled.wrapping_neg() } else { scaled }
        });
        self.base.map_or(0, value_of).wrapping_add(scaled).wrapping_add_signed(self.offset)
    }
}

impl Condition {
    /// The flags, or the register that is tested.
    pub fn reads(self) -> RegSet {
        match self {
            Condition::Flags(_) => Reg::FLAGS.into(),
            Condition::Bits { reg, .. } => reg.into(),
        }
    }
}

/// Each relation beside its opposite, in the order of ARM's condition field.
const ARM_CODES: [[Relation; 2]; 7] = {
    use Relation::*;
    [
        [Equal, NotEqual],
        [AboveOrEqual, Below],
        [Negative, NotNegative],
        [Overflow, NoOverflow],
        [Above, BelowOrEqual],
        [GreaterOrEqual, Less],
        [Greater, LessOrEqual],
    ]
};

impl Relation {
    /// The relation that holds just when this one does not.
    pub fn opposite(self) -> Relation {
        use Relation::*;
        let pairs = ARM_CODES.iter().chain([&[Parity, NoParity]]);
        pairs
            .flat_map(|&[a, b]| [(a, b), (b, a)])
            .find(|&(one, _)| one == self)
            .map_or(self, |(_, other)| other)
    }

    /// The meaning of a condition field of ARM or ARM64. `None` is "always".
    pub(crate) fn of_arm_code(code: u32) -> Option<Relation> {
        ARM_CODES.as_flattened().get(code as usize).copied()
    }
}

impl Ordering {
    /// An ordinary access.
    pub const PLAIN: Ordering =
        Ordering { acquire: false, release: false, atomic: false, non_temporal: false };
}

impl Effect {
    /// The registers whose values it uses. `Unknown` names none.
    pub fn reads(&self) -> RegSet {
        match *self {
            Effect::Copy { from, .. } => from.reads(),
            Effect::Add { sum, .. } | Effect::Load { address: sum, .. } => sum.reads(),
            Effect::Select { condition, then, otherwise, .. } => {
                condition.reads() | then.reads() | otherwise.reads()
            }
            Effect::Mask { from, .. } | Effect::Cache(_, from) => from.into(),
            Effect::Compute { from, .. } => from,
            Effect::Store { from, address, .. } => from.reads() | address.reads(),
            Effect::Compare { left, right, .. } => left.reads() | right.reads(),
            Effect::Block { to, from, fill, count, .. } => {
                [to, count].into_iter().chain(from).chain(fill).collect()
            }
            Effect::Scan { at, count, .. } => RegSet::from(at) | count,
            Effect::Fence(_) | Effect::Unknown => RegSet::EMPTY,
        }
    }

    /// The registers that it defines. `Unknown` names none.
    pub fn writes(&self) -> RegSet {
        match *self {
            Effect::Copy { to, .. }
            | Effect::Add { to, .. }
            | Effect::Select { to, .. }
            | Effect::Mask { to, .. }
            | Effect::Scan { to, .. }
            | Effect::Load { to, .. } => to.into(),
            Effect::Compute { to, .. } => to,
            Effect::Compare { .. } => Reg::FLAGS.into(),
            Effect::Store { .. }
            | Effect::Block { .. }
            | Effect::Fence(_)
            | Effect::Cache(..)
            | Effect::Unknown => RegSet::EMPTY,
        }
    }
}
