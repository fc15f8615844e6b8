//! x86-64.

pub(crate) mod assembler;
pub(crate) mod branch;
pub(crate) mod emit;
pub(crate) mod flow;
pub(crate) mod frames;
mod lift;
pub(crate) mod masm;
mod operand;
pub(crate) mod patch_rules;
mod patterns;
pub(crate) mod registers;
pub(crate) mod relocations;
