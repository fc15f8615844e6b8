use jitrig_model::finding::Kind;
use jitrig_targets::Isa::{Arm, Arm64, X86_64};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rstest::rstest;

use super::*;

/// The built-in patcher, with one fault in each method.
struct Faulty;

impl Patcher for Faulty {
    /// Keeps twenty bits of the offset.
    fn pool_index(&self, guest: &Guest, end: u64) -> Result<u32, Refusal> {
        Ok(BuiltIn.pool_index(guest, end)? % (1 << 18))
    }

    /// Takes whatever it cannot decode for a cold edge.
    fn read_counter(&self, guest: &Guest, end: u64) -> Result<i64, Refusal> {
        Ok(BuiltIn.read_counter(guest, end).unwrap_or(0))
    }

    fn reset_counter(&self, guest: &mut Guest, end: u64) -> Result<(), Refusal> {
        BuiltIn.reset_counter(guest, end)
    }

    fn call_target(&self, guest: &Guest, at: u64) -> Result<u64, Refusal> {
        BuiltIn.call_target(guest, at)
    }

    /// Writes the neighbouring slot.
    fn set_call_target(&self, guest: &mut Guest, at: u64, target: u64) -> Result<(), Refusal> {
        BuiltIn.set_ic_data(guest, at, target)
    }

    fn ic_data(&self, guest: &Guest, at: u64) -> Result<u64, Refusal> {
        BuiltIn.ic_data(guest, at)
    }

    /// Writes the buffer again after the flush.
    fn swap_entry(&self, guest: &mut Guest, entry: u64, buffer: u64) -> Result<(), Refusal> {
        BuiltIn.swap_entry(guest, entry, buffer)?;
        let bytes = guest.read(buffer, 4)?.to_vec();
        guest.write(buffer, &bytes)
    }

    /// Starts one instruction late.
    fn lazy_deopt(&self, guest: &mut Guest, at: u64, jump: u64) -> Result<(), Refusal> {
        BuiltIn.lazy_deopt(guest, at + 4, jump)
    }

    /// Says nothing about a target out of reach.
    fn retarget(&self, guest: &mut Guest, site: u64, to: u64, _: Option<u64>) -> Result<(), Refusal> {
        BuiltIn.retarget(guest, site, to, None).or(Ok(()))
    }
}

#[rstest]
#[case(Arm, Sequence::PoolLoad, Kind::WrongResult, "slot 263164: the decoder answers 1020")]
#[case(X86_64, Sequence::EdgeCounter, Kind::PatternMismatch, "accepts an indirect jump")]
#[case(Arm64, Sequence::IcCall, Kind::WrongResult, "the address that is called is")]
#[case(Arm, Sequence::EntryJump, Kind::MissingFlush, "at byte 32 of the function")]
#[case(Arm64, Sequence::LazyDeopt, Kind::PatchOverrun, "at byte 36 of the function")]
#[case(Arm64, Sequence::Branch, Kind::BranchRange, "by -134217732 bytes")]
#[case(X86_64, Sequence::Veneer, Kind::WrongResult, "where the branch goes is")]
fn faulty_patcher_is_caught(
    #[case] isa: Isa,
    #[case] sequence: Sequence,
    #[case] kind: Kind,
    #[case] words: &str,
) {
    let finding = check(&Faulty, isa, sequence).unwrap().findings.remove(0);
    assert_eq!(finding.kind, kind, "{}", finding.message);
    assert!(finding.message.contains(words), "{}", finding.message);
}

#[test]
fn x86_64_needs_no_flush() {
    assert_conforms(&Faulty, X86_64, Sequence::EntryJump);
}

#[test]
#[should_panic(expected = "does not support `pool_index`")]
fn patcher_without_the_method_does_not_pass() {
    struct Empty;
    impl Patcher for Empty {}
    assert_conforms(&Empty, Arm, Sequence::PoolLoad);
}

#[rstest]
fn built_in_patcher_conforms(#[values(Arm, Arm64, X86_64)] isa: Isa) {
    for &sequence in Sequence::ALL {
        assert_conforms(&BuiltIn, isa, sequence);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn emitted_decoded_and_executed_slot_agree(bits in 0..MAX_INDEX.ilog2(), noise: u32) {
        let index = Some(noise % (2 << bits));
        let selection = Selection { index, ..Selection::whole(Sequence::PoolLoad) };
        for &isa in Isa::ALL {
            let outcome = selection.run(&BuiltIn, isa, 0, Limits::default()).unwrap();
            prop_assert_eq!(outcome.findings, []);
        }
    }
}
