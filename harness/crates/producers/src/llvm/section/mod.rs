//! LLVM's `.llvm_stackmaps` section, version 3.

mod read;
mod statepoint;
#[cfg(test)]
mod tests;
mod write;

use jitrig_model::stack_map::{MapRules, MissingRecord};
use jitrig_targets::Abi;

pub use read::read;
pub use write::write;

pub const SECTION: &str = ".llvm_stackmaps";

/// Code without a `gc` attribute has no records, and one slot may be in many pairs.
pub const RULES: MapRules =
    MapRules::STRICT.missing_record(MissingRecord::FaultInMappedFunctions).allow_duplicates();

const VERSION: u8 = 3;
/// The stack size of a frame that is realigned or grows at run time.
const DYNAMIC_SIZE: u64 = u64::MAX;

const REGISTER: u8 = 1;
const DIRECT: u8 = 2;
const INDIRECT: u8 = 3;
const CONSTANT: u8 = 4;
const CONSTANT_INDEX: u8 = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub address: u64,
    /// `None` for a dynamic frame. It omits a pushed return address and pushed arguments.
    pub stack_size: Option<u64>,
    pub records: Vec<Record>,
}

impl Function {
    /// From sp up to the caller's sp while no argument is pushed, if that is fixed.
    pub fn frame_size(&self, abi: &Abi) -> Option<u64> {
        self.stack_size.map(|size| size.saturating_add(abi.pushed_by_call()))
    }

    pub fn address_of(&self, record: &Record) -> u64 {
        self.address.wrapping_add(record.offset.into())
    }
}

/// A statepoint, a patchpoint or a plain stackmap. The format does not say which.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub id: u64,
    /// From the function's start to a statepoint's return address, or to the start of the others.
    pub offset: u32,
    pub operands: Vec<Operand>,
    pub live_outs: Vec<LiveOut>,
}

/// What LLVM calls a location.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// In bytes.
    pub size: u16,
    pub value: Value,
}

/// Registers go by their DWARF numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Register(u16),
    /// The address `base + offset` itself.
    Direct {
        base: u16,
        offset: i32,
    },
    /// What is stored at `base + offset`.
    Indirect {
        base: u16,
        offset: i32,
    },
    Constant(i64),
}

/// A register that code written over a patchpoint must preserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LiveOut {
    pub register: u16,
    pub size: u8,
}
