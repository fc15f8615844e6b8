//! Checks the stack maps and code patches of JITs and compilers on ARM, ARM64 and x86-64.

mod case;
mod check;
#[doc(hidden)]
pub mod cli;
pub mod conformance;
mod error;
mod formats;
mod image;
mod input;
mod load;
mod machine;
mod maps;
mod number;
mod output;
mod report;
mod runtime;
mod suite;
mod text;

pub use error::Error;
pub use jitrig_targets::Isa;
pub use report::{CodePlace, Coverage, Finding, Kind, Outcome};
