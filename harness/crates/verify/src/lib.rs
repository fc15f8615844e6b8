//! Judges maps against the code without running it. It has no emulator, and sees no compiler.
//!
//! Invariant: after a safepoint, only listed locations hold usable references. [`verify`] looks on
//! every path for a value that breaks it, and needs evidence that the value is a reference.
//!
//! It finds faults and proves nothing: a value that no map lists, and that shows no sign of being a
//! reference, escapes it. It does not know which paths can run.

mod claims;
mod declared;
mod evidence;
mod flow;
mod linkage;
mod listed;
mod parallel;
mod pointers;
mod program;
mod records;
mod rules;
mod scratch;
mod summary;
mod values;
mod verdict;

pub use listed::listed_values;
pub use records::check_records;
pub use verdict::{Unverified, Verdict, verify};
