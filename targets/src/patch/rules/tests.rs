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
#[case(Isa::X86_64, 3..13, &[5, 5])]
fn a_write_splits_into_single_stores(#[case] isa: Isa, #[case] range: Range<u64>, #[case] sizes: &[u64]) {
    assert_eq!(store_sizes(isa, range, false, SwapProfile::Strict), sizes);
}

fn store_sizes(isa: Isa, range: Range<u64>, by_library: bool, profile: SwapProfile) -> Vec<u64> {
    let write = Write { address: range.start, bytes: vec![0; range.count()], by_library, ..Write::default() };
    isa.patch_rules().stores(&write, profile).map(|store| store.end - store.start).collect()
}

#[rstest]
#[case(3..13, &[8, 2])]
#[case(60..65, &[4, 1])]
fn intel_splits_only_at_a_line(#[case] range: Range<u64>, #[case] sizes: &[u64]) {
    assert_eq!(store_sizes(Isa::X86_64, range, false, SwapProfile::Intel), sizes);
}

#[rstest]
#[case(0..3, &[1, 1, 1])]
#[case(0..4, &[4])]
#[case(0..5, &[1, 3, 1])]
#[case(0..8, &[8])]
#[case(0..12, &[4, 4, 4])]
fn a_library_takes_one_store_only_for_a_power_of_two(#[case] range: Range<u64>, #[case] sizes: &[u64]) {
    assert_eq!(store_sizes(Isa::X86_64, range, true, SwapProfile::Strict), sizes);
}

fn thumb(text: &str) -> Vec<u8> {
    crate::assemble(Isa::Arm, text, 0x10_0001, &mut |_| None).unwrap().bytes
}

#[rstest]
#[case("nop", "bx lr", true)]
#[case("blx r3", "b .+8", true)]
#[case("nop", "cbz r0, .+8", false)]
#[case("bl .+8", "bl .+12", true)]
#[case("bl .+8", "bl .+0x1008", true)]
#[case("bl .+8", "bl .+0x100c", false)]
#[case("b.w .+8", "b.w .+12", true)]
#[case("b.w .+8", "b.w .+0x1008", false)]
#[case("b.w .+8", "bl .+8", false)]
#[case("beq.w .+8", "beq.w .+12", true)]
#[case("nop.w", "b.w .+8", false)]
fn thumb_code_changes_by_halfwords(#[case] old: &str, #[case] new: &str, #[case] is_allowed: bool) {
    let Fetching::AfterFlush { may_swap, .. } = Isa::Arm.patch_rules().fetching else {
        panic!("ARM needs flushes");
    };
    let change = Change { old: &thumb(old), new: &thumb(new), thumb: true };
    assert_eq!(may_swap(change, SwapProfile::Strict), is_allowed);
}

#[rstest]
fn a_retargeted_thumb_branch_is_what_the_assembler_gives(
    #[values(("b", 2044), ("bne", 250), ("cbz r1,", 130), ("b.w", 0xFF_FFF0), ("bgt.w", 0xF_FFF0), ("bl", 0xA5_5A54))]
    form: (&str, i64),
    #[values(1, -1)] direction: i64,
) {
    let (mnemonic, distance) = (form.0, if form.0.starts_with("cbz") { form.1 } else { direction * form.1 });
    let old = thumb(&format!("{mnemonic} .+8"));
    let memory = |_, len| old.get(..len).map(<[u8]>::to_vec);
    let site = 0x200_0001_u64;
    let plan =
        crate::patch::branch::retarget(Isa::Arm, &memory, site, site.wrapping_add_signed(distance), None);
    let new = thumb(&format!("{mnemonic} .{distance:+}"));
    assert_eq!(plan.unwrap().steps[0], crate::patch::plan::Step::write(site - 1, new));
}

#[rstest]
#[case::b(Isa::Arm, 0xEAFF_FFFE, true, true)]
#[case::blne(Isa::Arm, 0x1B00_0001, true, true)]
#[case::nop(Isa::Arm, 0xE320_F000, true, true)]
#[case::bkpt(Isa::Arm, 0xE120_0070, true, true)]
#[case::isb_a32(Isa::Arm, 0xF57F_F06F, true, true)]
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
    let bytes = word.to_le_bytes();
    let listed = |profile| may_swap(Change { old: &bytes, new: &bytes, thumb: false }, profile);
    assert_eq!(listed(SwapProfile::Strict), strict);
    assert_eq!(listed(SwapProfile::Recent), recent);
}

#[rstest]
#[case::ctr_el0(0xD53B_0021, Some(Nuance::ReadsCacheType(Reg(1))))]
#[case::dczid_el0(0xD53B_00E1, None)]
#[case::casal(0x88E6_FC41, Some(Nuance::ComparesWith(Some(Reg(6)))))]
#[case::ldapr(0xB8BF_C0A6, Some(Nuance::PassesReleases))]
#[case::ldar(0x88DF_FCA6, None)]
fn what_effects_leave_out_is_recognised(#[case] word: u32, #[case] expected: Option<Nuance>) {
    let instruction = decode_alone(Isa::Arm64, &word.to_le_bytes(), CodeAddress::plain(0)).unwrap();
    assert_eq!((Isa::Arm64.patch_rules().nuance)(&instruction), expected);
}

#[rstest]
#[case(Isa::Arm, 0, "bl .", 32 << 20)]
#[case(Isa::Arm, 1, "bl .", 16 << 20)]
#[case(Isa::Arm, 1, "beq.w .", 1 << 20)]
#[case(Isa::Arm, 1, "b .", 2 << 10)]
#[case(Isa::Arm64, 0, "bl .", 128 << 20)]
#[case(Isa::Arm64, 0, "cbz x0, .", 1 << 20)]
#[case(Isa::Arm64, 0, "tbz x0, #1, .", 32 << 10)]
#[case(Isa::X86_64, 0, "jmp .", 128)]
#[case(Isa::X86_64, 0, "call .", 2 << 30)]
fn a_branch_has_the_reach_of_its_encoding(
    #[case] isa: Isa,
    #[case] at: u64,
    #[case] text: &str,
    #[case] reach: u64,
) {
    let bytes = crate::assemble(isa, text, at, &mut |_| None).unwrap().bytes;
    let branch = decode_alone(isa, &bytes, CodeAddress::new(isa, at)).unwrap();
    assert_eq!(branch.reach(), reach);
}

#[test]
fn the_cache_type_gives_both_line_sizes() {
    assert_eq!(cache_type(64), 0x8004_C004);
}
