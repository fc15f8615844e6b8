//! One codec per format: bytes in, model out, and back.

pub(crate) mod bytes;

pub(crate) mod llvm;
