//! Judges maps and patches by running the code. It sees only images and runtimes, never a compiler.

pub mod patch;
pub mod roots;
pub mod sequences;
