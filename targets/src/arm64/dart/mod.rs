//! Dart's sequences and macro-assembler on ARM64.

pub(crate) mod emit;
pub(crate) mod masm;
mod patterns;
