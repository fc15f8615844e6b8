//! x86-64.

pub(crate) mod assembler;
pub(crate) mod emit;
pub(crate) mod flow;
pub(crate) mod frames;
pub(crate) mod ocaml;
mod operand;
pub(crate) mod registers;
pub(crate) mod relocations;
