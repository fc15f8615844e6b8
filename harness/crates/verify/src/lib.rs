//! Judges maps against the code without running it. It has no emulator, and sees no compiler.

mod records;

pub use records::check_records;
