//! A macro-assembler: the few operations that a compiler needs, as assembly text for each ISA.
//!
//! Any operation may clobber the flags and the ISA's scratch registers, which [`Registers`] omits.
//! Frames and the stack pointer are Dart's.

use std::fmt;

use crate::{Isa, Reg};

/// A place in one text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(pub usize);

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "L{}", self.0)
    }
}

/// A base register and any offset in bytes. It need not be aligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub Reg, pub i64);

/// A floating-point register, by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fpu(pub u8);

/// The right side of a comparison.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Operand {
    Register(Reg),
    Constant(i64),
}

/// Signed, but for `AboveOrEqual`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Condition {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    AboveOrEqual,
}

/// Operations on words that may wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Logic {
    Add,
    And,
    Or,
    Xor,
}

/// Operations on doubles and, but for `Divide`, on signed words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// One operation. A destination comes first, and in a binary operation is also the left operand.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Macro {
    Move(Reg, Reg),
    Set(Reg, i64),
    Load(Reg, Address),
    Store(Reg, Address),
    /// Loads 1, 2 or 4 bytes and extends them to a word.
    LoadSized {
        to: Reg,
        from: Address,
        size: u64,
        signed: bool,
    },
    Push(Reg),
    Pop(Reg),
    /// The destination, the source and what to add.
    Offset(Reg, Reg, i64),
    Logic(Logic, Reg, Reg),
    /// Goes to the label on overflow, with the destination spoilt.
    Checked(Arithmetic, Reg, Reg, Label),
    ShiftLeft(Reg, u8),
    /// Keeps the sign.
    ShiftRight(Reg, u8),
    Branch(Condition, Reg, Operand, Label),
    /// Branches if one of the low two bits has this value.
    BranchOnBit {
        of: Reg,
        bit: u8,
        set: bool,
        to: Label,
    },
    Jump(Label),
    JumpTo(u64),
    JumpThrough(Reg),
    Call(u64),
    CallThrough(Reg),
    /// Builds the fixed part of a frame, with this pc marker.
    EnterFrame(u64),
    /// Pops the frame, restores the caller's pool pointer, and returns.
    LeaveFrame,
    /// Returns from code that built no frame.
    Return,
    MoveDouble(Fpu, Fpu),
    LoadDouble(Fpu, Address),
    StoreDouble(Fpu, Address),
    /// Loads a single and widens it.
    LoadSingle(Fpu, Address),
    WordToDouble(Fpu, Reg),
    Double(Arithmetic, Fpu, Fpu),
    /// Of the conditions, only `NotEqual` holds for a NaN.
    BranchDouble(Condition, Fpu, Fpu, Label),
    /// Copies 16 bytes through the vector register that holds doubles 0 and 1.
    CopyQuad {
        to: Address,
        from: Address,
    },
}

/// The general registers that compiled code may use.
#[derive(Debug)]
pub struct Registers {
    /// For use within one operation of the compiler's. The first is the result register.
    pub temporaries: [Reg; 3],
    /// Others that a call may change.
    pub volatile: &'static [Reg],
    /// Those that a function must preserve.
    pub preserved: &'static [Reg],
}

/// One ISA's translation of [`Macro`].
pub trait MacroAssembler: Sync {
    /// The registers that are left to the compiler.
    fn registers(&self) -> &'static Registers;

    /// Appends the operation's instructions, a line each.
    fn emit(&self, text: &mut String, operation: Macro);
}

/// The macro-assembler for `isa`.
pub fn macro_assembler(isa: Isa) -> &'static dyn MacroAssembler {
    isa.target().macro_assembler
}

/// Resolves the names that stand for absolute addresses, for [`assemble`](crate::assemble).
pub fn resolve(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_prefix("at_")?, 16).ok()
}

/// Appends formatted lines to a `&mut String`.
macro_rules! lines {
    ($text:expr, $($line:literal),+ $(,)?) => {{
        use std::fmt::Write;
        $(_ = writeln!($text, $line);)+
    }};
}
pub(crate) use lines;

impl Condition {
    /// The suffix on ARM and ARM64 after comparing words.
    pub(crate) fn arm_suffix(self) -> &'static str {
        ["eq", "ne", "lt", "le", "gt", "ge", "hs"][self as usize]
    }

    /// The same after comparing doubles, where `lt` and `le` would also hold for a NaN.
    pub(crate) fn arm_double_suffix(self) -> &'static str {
        ["eq", "ne", "mi", "ls", "gt", "ge", "ge"][self as usize]
    }
}

impl Arithmetic {
    pub(crate) fn stem(self) -> &'static str {
        ["add", "sub", "mul", "div"][self as usize]
    }
}
