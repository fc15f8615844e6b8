//! 64-bit ARM.

pub(crate) mod assembler;
pub(crate) mod branch;
pub(crate) mod dart;
pub(crate) mod decode;
pub(crate) mod patch_rules;
pub(crate) mod registers;
pub(crate) mod relocations;
