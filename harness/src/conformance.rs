//! Tests a patcher against the processor, on the sequences of the Dart VM of 2013.
//!
//! Each trial emits a sequence, runs it with a pool that really is that large, lets the patcher
//! decode and change it from the bytes alone, and runs it again. What the code does is learnt from
//! the processor, never from a decoder. Trials cover every boundary between encodings, one either
//! side, and seeded random indices.
//!
//! Says nothing about other threads: a `[patch]` case does that.
//!
//! Implement the methods of [`Patcher`] that you have, and list their sequences:
//!
//! ```
//! use jitrig::Isa;
//! use jitrig::conformance::{self, Guest, Patcher, Refusal, Sequence};
//! use rstest::rstest;
//!
//! struct Mine;
//!
//! impl Patcher for Mine {
//!     fn lazy_deopt(&self, guest: &mut Guest, at: u64, jump: u64) -> Result<(), Refusal> {
//!         guest.write(at, &[0xe8])?;
//!         guest.write(at + 1, &((jump - (at + 5)) as u32).to_le_bytes())
//!     }
//! }
//!
//! #[rstest]
//! fn conforms(#[values(Isa::X86_64)] isa: Isa, #[values(Sequence::LazyDeopt)] sequence: Sequence) {
//!     conformance::assert_conforms(&Mine, isa, sequence);
//! }
//! # conformance::assert_conforms(&Mine, Isa::X86_64, Sequence::LazyDeopt);
//! ```

pub use jitrig_check::sequences::{BuiltIn, Guest, Patcher, Refusal, Sequence, assert_conforms, check};
