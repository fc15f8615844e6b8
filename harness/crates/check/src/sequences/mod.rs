//! Tests a patcher against the processor, on the sequences of the Dart VM of 2013.
//!
//! Users know this module as `jitrig::conformance`, which says what a trial proves.

mod bench;
mod built_in;
mod decoder;
mod patcher;
mod sweep;
#[cfg(test)]
mod tests;
mod trials;

use jitrig_model::error::Error;
use jitrig_model::finding::Outcome;
use jitrig_targets::Isa;
use jitrig_vm::machine::Limits;

pub use built_in::BuiltIn;
pub use decoder::Decoder;
pub use patcher::{Guest, Patcher, Refusal};
pub use sweep::{Code, MAX_INDEX, Selection};

/// What a sweep exercises, and so which methods of [`Patcher`] it calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Sequence {
    /// Every form of pool load: `pool_index`.
    PoolLoad,
    /// Counters that stop at the largest Smi: `read_counter` and `reset_counter`.
    EdgeCounter,
    /// `call_target`, `set_call_target`, `ic_data` and `set_ic_data`.
    IcCall,
    /// An IC call that loads its function first: the same four.
    OptimisedIcCall,
    /// A static call in unoptimised code: the same four.
    StaticCall,
    /// `call_target` and `set_call_target`.
    OptimisedStaticCall,
    /// `swap_entry`.
    EntryJump,
    /// `lazy_deopt`.
    LazyDeopt,
    /// Every direct branch at the edges of its reach: `retarget`, with no veneer.
    Branch,
    /// Every direct branch past the edges of its reach: `retarget`, with room for a veneer.
    Veneer,
}

impl Sequence {
    /// Every sequence.
    pub const ALL: &[Sequence] = &[
        Sequence::PoolLoad,
        Sequence::EdgeCounter,
        Sequence::IcCall,
        Sequence::OptimisedIcCall,
        Sequence::StaticCall,
        Sequence::OptimisedStaticCall,
        Sequence::EntryJump,
        Sequence::LazyDeopt,
        Sequence::Branch,
        Sequence::Veneer,
    ];
}

/// Runs every trial of one sequence, up to the first finding.
///
/// # Errors
///
/// If the patcher lacks a method that the sequence needs.
pub fn check(patcher: &dyn Patcher, isa: Isa, sequence: Sequence) -> Result<Outcome, Error> {
    Selection::whole(sequence).run(patcher, isa, 0, Limits::default())
}

/// [`check`], as the body of a test.
///
/// # Panics
///
/// With the finding or the error, if there is one.
#[track_caller]
pub fn assert_conforms(patcher: &dyn Patcher, isa: Isa, sequence: Sequence) {
    match check(patcher, isa, sequence).map(|outcome| outcome.findings.into_iter().next()) {
        Ok(None) => {}
        Ok(Some(finding)) => panic!("{} on {isa}: {}", finding.kind, finding.message),
        Err(error) => panic!("{sequence:?} on {isa} could not be checked: {error}"),
    }
}
