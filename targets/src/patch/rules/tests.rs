use rstest::rstest;

use super::*;
use crate::{CodeAddress, decode_alone};

#[rstest]
#[case(Isa::Arm, 0..8, &[4, 4])]
#[case(Isa::Arm, 1..8, &[1, 2, 4])]
#[case(Isa::Arm, 4..7, &[2, 1])]
#[case(Isa::Arm64, 8..16, &[8])]
#[case(Isa::Arm64, 4..12, &[4, 4])]
#[case(Isa::Arm64, 0..20, &[8, 8, 4])]
#[case(Isa::X86_64, 59..64, &[5])]
#[case(Isa::X86_64, 60..65, &[4, 1])]
#[case(Isa::X86_64, 3..13, &[8, 2])]
fn a_write_splits_into_single_stores(#[case] isa: Isa, #[case] write: Range<u64>, #[case] sizes: &[u64]) {
    let stores = isa.patch_rules().stores(write);
    assert_eq!(stores.map(|s| s.end - s.start).collect::<Vec<_>>(), sizes);
}

#[rstest]
#[case::b(Isa::Arm, 0xEAFF_FFFE, true, true)]
#[case::blne(Isa::Arm, 0x1B00_0001, true, true)]
#[case::nop(Isa::Arm, 0xE320_F000, true, true)]
#[case::bkpt(Isa::Arm, 0xE120_0070, true, true)]
#[case::blx(Isa::Arm, 0xFA00_0001, false, false)]
#[case::mov_r0_r0(Isa::Arm, 0xE1A0_0000, false, false)]
#[case::movw(Isa::Arm, 0xE305_C678, false, false)]
#[case::bl(Isa::Arm64, 0x9400_0002, true, true)]
#[case::brk(Isa::Arm64, 0xD420_0020, true, true)]
#[case::isb(Isa::Arm64, 0xD503_3FDF, false, true)]
#[case::b_eq(Isa::Arm64, 0x5400_0040, false, true)]
#[case::cbz(Isa::Arm64, 0xB400_0040, false, true)]
#[case::tbnz(Isa::Arm64, 0x3700_0040, false, true)]
#[case::ret(Isa::Arm64, 0xD65F_03C0, false, false)]
#[case::yield_hint(Isa::Arm64, 0xD503_203F, false, false)]
fn the_profiles_list_what_the_manual_lists(
    #[case] isa: Isa,
    #[case] word: u32,
    #[case] strict: bool,
    #[case] recent: bool,
) {
    let Fetching::AfterFlush { may_swap, .. } = isa.patch_rules().fetching else {
        panic!("{isa} needs flushes");
    };
    let listed = |profile| may_swap(&word.to_le_bytes(), false, profile);
    assert_eq!(listed(SwapProfile::Strict), strict);
    assert_eq!(listed(SwapProfile::Recent), recent);
}

#[rstest]
#[case::dmb_ish(Isa::Arm, 0xF57F_F05B, Some(Maintenance::Barrier))]
#[case::armv6_barrier(Isa::Arm, 0xEE07_0FBA, Some(Maintenance::Barrier))]
#[case::dmb_ishld(Isa::Arm64, 0xD503_39BF, None)]
#[case::dsb_ish(Isa::Arm64, 0xD503_3B9F, Some(Maintenance::Completion))]
#[case::dsb_nsh(Isa::Arm64, 0xD503_379F, None)]
#[case::isb(Isa::Arm64, 0xD503_3FDF, Some(Maintenance::Refetch))]
#[case::dc_cvau(Isa::Arm64, 0xD50B_7B22, Some(Maintenance::CleanLine(Reg(2))))]
#[case::ic_ivau(Isa::Arm64, 0xD50B_7523, Some(Maintenance::InvalidateLine(Reg(3))))]
#[case::ctr_el0(Isa::Arm64, 0xD53B_0021, Some(Maintenance::ReadCacheType(Reg(1))))]
#[case::stlr(Isa::Arm64, 0xC89F_FC01, Some(Maintenance::Release))]
#[case::casal(Isa::Arm64, 0x88E0_FC41, Some(Maintenance::Release))]
#[case::casa(Isa::Arm64, 0x88E0_7C41, None)]
#[case::ldclr(Isa::Arm64, 0xB820_1041, None)]
fn maintenance_instructions_are_recognised(
    #[case] isa: Isa,
    #[case] word: u32,
    #[case] expected: Option<Maintenance>,
) {
    let instruction = decode_alone(isa, &word.to_le_bytes(), CodeAddress::plain(0)).unwrap();
    let found = (isa.patch_rules().maintenance)(&instruction);
    assert_eq!(found, expected, "{}", instruction.text());
}

#[test]
fn the_cache_type_gives_both_line_sizes() {
    assert_eq!(cache_type(64), 0x8004_C004);
}
