//! The operations that code is lifted to.

use jitrig_targets::{Comparison, Condition, Reg, RegSet};

use crate::values::graph::{CallId, Conversion, Node, Position, Usage};

/// What `Graph::storage` takes.
pub type Variable = u32;

/// Is defined by each safepoint.
pub const EPOCH: Variable = Reg::COUNT as Variable;
/// Is defined by whatever may write the frame through a pointer.
pub const FRAME_WRITES: Variable = EPOCH + 1;
/// Holds an address while it is worked out.
pub const ADDRESS: Variable = EPOCH + 2;

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Variable(Variable),
    Constant(u64),
    Unmoving,
}

#[derive(Clone, Copy, Debug)]
pub enum Op {
    Copy {
        to: Variable,
        from: Operand,
    },
    /// A load that may only be there to release the frame.
    Pop {
        to: Variable,
        from: Variable,
    },
    Define(Variable, Node),
    Offset {
        to: Variable,
        from: Variable,
        by: Option<i32>,
    },
    Sum {
        to: Variable,
        operands: [Variable; 2],
        subtracts: bool,
    },
    Negate {
        to: Variable,
        from: Variable,
    },
    Convert {
        to: Variable,
        from: Variable,
        conversion: Conversion,
    },
    Compute {
        to: Variable,
        from: [Operand; 2],
        mask: Option<u64>,
    },
    Select {
        to: Variable,
        condition: Condition,
        arms: [Operand; 2],
    },
    Compare([Operand; 2], Comparison),
    /// In any other way. `compares` if that may tell whether the two are equal.
    SetFlags {
        from: [Operand; 2],
        compares: bool,
    },
    Branch(Condition),
    Use(Variable, Usage),
    Pass {
        call: CallId,
        from: Variable,
        position: Position,
    },
    Return(Variable),
    AtReturn(Reg),
    /// Reads a location that a record names; the index is into `Graph::listings`.
    List(u32, Variable),
    /// Reads where a record says that a register of the caller's is kept, or else the return address.
    Keep {
        call: CallId,
        register: Option<Reg>,
        from: Variable,
    },
    /// Likewise for the registers that it leaves as they are.
    KeepInPlace(CallId, RegSet),
    /// Starts an epoch, and gives the listed locations their relocated values.
    Collect(CallId),
    /// Clobbers what the call does not keep.
    Clobber(CallId),
    /// An interrupt spoils this slot.
    Overwrite(CallId, Variable),
    /// Gives every register and slot a value that is not known.
    Forget,
    /// `always` unless it takes an address that was stored somewhere.
    WriteFrame {
        always: bool,
    },
}
