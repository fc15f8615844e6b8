//! Everything in jitrig that knows an instruction set. No emulator and no I/O.
//!
//! This crate is a part of `jitrig` and changes with it; the stable API is that crate's.

#![warn(missing_docs)]

mod arm;
mod arm64;
mod x86_64;

mod abi;
pub use abi::Abi;

mod register;
pub use register::{Reg, RegSet};

mod assemble;
pub use assemble::{AsmError, Assembly, Label, assemble, assemble_within};

mod decode;
pub use decode::{decode, decode_alone, decode_or_data, disassemble};

mod code_address;
pub use code_address::{CodeAddress, ItState};

mod effect;
pub use effect::{
    Bitwise, CacheOperation, Comparison, Condition, Effect, Fence, Index, Ordering, Relation, Source, Sum,
    Width,
};

mod instruction;
pub use instruction::{Flow, Instruction};

mod target;

mod isa;
pub use isa::{Isa, UnknownIsa};

pub mod dart;
pub mod patch;

pub mod errata;
pub mod gdb;
pub mod relocation;
