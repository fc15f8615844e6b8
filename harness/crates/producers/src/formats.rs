//! One codec per format: bytes in, model out, and back.

pub(crate) mod bytes;

pub(crate) mod art;
pub(crate) mod class;
pub(crate) mod dart;
pub(crate) mod dwarf_lines;
pub(crate) mod hotspot;
pub(crate) mod jvm;
pub(crate) mod llvm;
pub(crate) mod ocaml;
#[cfg(test)]
pub(crate) mod testing;
