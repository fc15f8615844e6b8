//! 32-bit ARM.

pub(crate) mod assembler;
pub(crate) mod emit;
pub(crate) mod flow;
pub(crate) mod frames;
pub(crate) mod ocaml;
pub(crate) mod registers;
pub(crate) mod relocations;
pub(crate) mod thumb;
