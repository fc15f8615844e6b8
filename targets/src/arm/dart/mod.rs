//! Dart's sequences and macro-assembler on ARM.

pub(crate) mod emit;
pub(crate) mod masm;
mod patterns;
