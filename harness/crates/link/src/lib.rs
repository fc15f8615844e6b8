//! Turns objects, assembly and hex into images.

pub(crate) mod asm;
pub(crate) mod hex;
pub(crate) mod objects;
