use rstest::rstest;

use super::{assembled, code};
use crate::Isa::{self, Arm, Arm64, X86_64};
use crate::dart::Dialect::{self, Dart3, Dart2013};
use crate::dart::find_sites;

fn summary(isa: Isa, dialect: Dialect, bytes: &[u8]) -> String {
    let sites = find_sites(isa, dialect, bytes).into_iter();
    let line =
        |site: crate::dart::Site| format!("{} {:?} {:?}", site.kind(), site.range(), site.pool_indices());
    sites.map(line).collect::<Vec<_>>().join("; ")
}

#[rstest]
#[case(Arm, "E59A000B E590C00B E29CC002 63E0C106 E580C00B", "edge-counter 0..20 [0]")]
#[case(Arm, "E28A0A01 E5900003 E590C00B E29CC002 E580C00B", "edge-counter 0..20 [1022]")]
#[case::unusual_rotation(Arm, "E28A0B04 E5900003", "pool-load 0..8 [1022]")]
#[case::mixed_forms(
    Arm,
    "E28A5A01 E5955003 E301E000 E340E010 E08AE00E E59EE003 E12FFF3E",
    "call 0..28 [1022, 263166]"
)]
#[case::constant_descriptor(Arm, "E3054679 E3414234 E59AE013 E12FFF3E", "call 0..16 [2]")]
#[case::pooled_descriptor(Arm, "E59A400F E59AE013 E12FFF3E", "call 0..12 [1, 2]")]
#[case::never_patched(Arm, "E59A500F E59AC013 E12FFF3C", "pool-load 0..4 [1]; pool-load 4..8 [2]")]
#[case::adds_lr_whatever_rd_is(Arm, "E3010000 E08A000E E5900003", "")]
#[case::conditional(Arm, "159A000B", "")]
#[case::written_back(Arm, "E5BA000B E49A000B", "")]
#[case::negative_or_between_slots(Arm, "E51A000B E59A000C E59A0007", "")]
#[case::byte_load(Arm, "E5DA000B", "")]
#[case::post_indexed_low_part(Arm, "E28A0A01 E4900003", "")]
#[case::clamp_without_flags(Arm, "E59A000B E590C00B E28CC002 63E0C106 E580C00B", "pool-load 0..4 [0]")]
#[case::literal_pool_inside(Arm, "E28A0A01 EA000000 12345678 E5900003", "")]
#[case::data_and_a_ragged_end(Arm, "FFFFFFFF E59A000B 0B 00", "pool-load 4..8 [0]")]
#[case(Arm64, "F9400F60 F8417010 91000A10 F8017010", "edge-counter 0..16 [0]")]
#[case(Arm64, "F9402F65 91000370 F9403210 D63F0200", "call 0..16 [8, 9]")]
#[case::repatched(Arm64, "F9402F65 91400370 F9403210 D63F0200", "call 0..16 [8, 9]")]
#[case::odd_descriptor(Arm64, "F9402F64 B2400084 91000370 F9403210 D63F0200", "call 0..20 [8, 9]")]
#[case::movz_alone(Arm64, "D2800300 F8606B60", "pool-load 0..8 [0]")]
#[case::scaled_index(Arm64, "D2800300 F8607B60", "")]
#[case::other_base(Arm64, "91402361 F9400000", "")]
#[case::written_back(Arm64, "F8418F60 F8418760", "")]
#[case::pair_is_later(Arm64, "A941E365", "")]
#[case(X86_64, "49 8B 87 00000017 48 83 40 17 02", "edge-counter 0..12 [0]")]
#[case(X86_64, "49 8B 87 00000017 49 C7 C3 00000002 4C 01 58 17", "edge-counter 0..18 [0]")]
#[case::saturating(
    X86_64,
    "49 8B 87 00000017 49 C7 C3 00000002 4C 01 58 17 0F 81 0000000B 4D 8B 9F 0000003F 4C 89 58 17",
    "edge-counter 0..35 [0, 5]"
)]
#[case(X86_64, "49 8B 9F 0000003F 4D 8B 9F 00000047 41 FF D3", "call 0..17 [5, 6]")]
#[case::optimised_static(X86_64, "4D 8B 9F 00000047 41 FF D3", "call 0..10 [6]")]
#[case::inside_an_immediate(X86_64, "48 B8 00 49 8B 87 00000017 48 83 40 17 02", "")]
#[case::half_a_slot(X86_64, "41 8B 47 17", "")]
#[case::other_segment(X86_64, "64 49 8B 47 17", "")]
#[case::data_jumped_over(X86_64, "EB 02 48 B8 49 8B 87 00000017 90 90", "pool-load 4..11 [0]")]
#[case::undecodable_byte(X86_64, "06 49 8B 87 00000017", "pool-load 1..8 [0]")]
fn finds_the_sequences_of_2013(#[case] isa: Isa, #[case] hex: &str, #[case] expected: &str) {
    assert_eq!(summary(isa, Dart2013, &code(hex)), expected);
}

#[rstest]
#[case(Arm64, "A9416365 F840F31E D63F03C0", "call 0..12 [0, 1]")]
#[case(Arm64, "91080370 A9407A05 D63F03C0", "call 0..12 [62, 63]")]
#[case(Arm64, "91400770 A940FA05 D63F03C0", "call 0..12 [511, 512]")]
#[case(Arm64, "91400770 91080210 A9407A05 D63F03C0", "call 0..16 [574, 575]")]
#[case::pair_alone(Arm64, "A9416365", "pool-load 0..4 [0, 1]")]
#[case::code_is_not_an_entry(Arm64, "A9416365 D63F03C0", "pool-load 0..4 [0, 1]")]
#[case(X86_64, "4D 8B 67 37 49 8B 5F 3F 41 FF 54 24 0F", "call 0..13 [5, 6]")]
#[case(X86_64, "49 8B 5F 3F 4D 8B 67 37 41 FF 54 24 07", "call 0..13 [6, 5]")]
#[case(X86_64, "49 8B 8F 000017FF 49 8B 9F 00001807 FF D1", "call 0..16 [766, 767]")]
#[case(X86_64, "49 8B 47 0F 48 83 80 0000008F 02", "edge-counter 0..12 [0]")]
#[case::compressed(X86_64, "49 8B 47 0F 83 40 13 02", "edge-counter 0..8 [0]")]
#[case::usage_counter(X86_64, "49 8B 47 0F 83 40 6F 01", "pool-load 0..4 [0]")]
#[case::stub_call(X86_64, "4D 8B 67 17 41 FF 54 24 07", "pool-load 0..4 [1]")]
#[case::type_test(X86_64, "49 8B 5F 0F 4D 8B 4F 17 FF 53 07", "pool-load 0..4 [0]; pool-load 4..8 [1]")]
fn finds_the_sequences_of_dart_3(#[case] isa: Isa, #[case] hex: &str, #[case] expected: &str) {
    assert_eq!(summary(isa, Dart3, &code(hex)), expected);
}

#[rstest]
#[case(Arm, "ldr r9, [r5, #7]; ldr r6, [r5, #11]; ldr lr, [r6, #3]; blx lr", "call 0..16 [0, 1]")]
#[case(Arm, "ldr lr, [r5, #11]; add r9, r5, #4096; ldr r9, [r9, #3]; blx lr", "call 0..16 [1, 1023]")]
#[case(
    Arm,
    "ldr r0, [r5, #7]; ldr r1, [r0, #15]; add r1, r1, #2; str r1, [r0, #15]",
    "edge-counter 0..16 [0]"
)]
#[case::other_element(
    Arm,
    "ldr r0, [r5, #7]; ldr r1, [r0, #15]; add r1, r1, #2; str r1, [r0, #19]",
    "pool-load 0..4 [0]"
)]
#[case(Arm64, "ldr x5, [x27, #16]; ldr x24, [x27, #32]; ldur x30, [x24, #7]; blr x30", "call 0..16 [0, 2]")]
#[case(Arm64, "ldp x30, x5, [x27, #16]; blr x30", "call 0..8 [0, 1]")]
#[case(
    Arm64,
    "ldr x0, [x27, #16]; ldur w16, [x0, #19]; add w16, w16, #2; stur w16, [x0, #19]",
    "edge-counter 0..16 [0]"
)]
#[case::other_array(
    Arm64,
    "ldr x1, [x27, #16]; ldur x16, [x0, #23]; add x16, x16, #2; stur x16, [x0, #23]",
    "pool-load 0..4 [0]"
)]
fn follows_registers_in_dart_3(#[case] isa: Isa, #[case] text: &str, #[case] expected: &str) {
    assert_eq!(summary(isa, Dart3, &assembled(isa, text)), expected);
}

#[test]
fn long_code_loses_no_site() {
    let call = code("E28A5A01 E5955003 E301E000 E340E010 E08AE00E E59EE003 E12FFF3E");
    let sites = find_sites(Arm, Dart2013, &call.repeat(500));
    let starts: Vec<_> = sites.iter().map(|site| site.range().start).collect();
    assert_eq!(starts, (0..500).map(|n| 28 * n).collect::<Vec<_>>());
}

#[test]
fn system_registers_without_names_are_passed_over() {
    let moves = (0..0x1_0000).step_by(7).map(|register: u32| 0xd530_0000 | register << 5);
    let bytes: Vec<u8> = moves.flat_map(u32::to_le_bytes).collect();
    assert_eq!(find_sites(Arm64, Dart3, &bytes), []);
}
