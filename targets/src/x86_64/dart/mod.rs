//! Dart's sequences and macro-assembler on x86-64.

pub(crate) mod emit;
pub(crate) mod masm;
mod patterns;
