use goblin::elf::reloc::*;
use rstest::rstest;

use super::*;
use crate::{CodeAddress, decode_alone};

const MIB: i64 = 1 << 20;
const PLACE: u64 = 0x1000_0000;

const A32_B: u32 = 0xeaff_fffe;
const A32_BL: u32 = 0xebff_fffe;
const A32_BLNE: u32 = 0x1bff_fffe;
const THUMB_BL: u32 = 0xfffe_f7ff;
const THUMB_B: u32 = 0xbffe_f7ff;
const THUMB_BEQ: u32 = 0xaffe_f43f;
const THUMB_CALL: u32 = R_ARM_THM_PC22;

fn stored(isa: Isa, number: u32, old: u32, address: u64, value: i64) -> Result<[u8; 4], Unfit> {
    let mut place = old.to_le_bytes();
    let relocation = Relocation::of(isa, number).unwrap();
    relocation.store(&mut place, address, value).map(|()| place)
}

/// Where the decoder says that the branch goes once it is aimed `distance` past its pc.
fn reached(isa: Isa, number: u32, old: u32, address: u64, distance: i64) -> Result<i64, Unfit> {
    let branch = Relocation::of(isa, number).unwrap().branch().unwrap();
    let bytes = stored(isa, number, old, address, distance)?;
    let decoded = decode_alone(isa, &bytes, CodeAddress::with_mode(address, branch.thumb)).unwrap();
    Ok(decoded.flow.target().unwrap().bits() as i64 - address as i64 - branch.pc_ahead)
}

#[rstest]
#[case(Isa::Arm64, R_AARCH64_CALL26, 0x9400_0000, 128 * MIB, 0)]
#[case(Isa::Arm, R_ARM_JUMP24, A32_B, 32 * MIB, 0)]
#[case(Isa::Arm, R_ARM_CALL, A32_BL, 32 * MIB, 0)]
#[case(Isa::Arm, R_ARM_CALL, A32_BL, 32 * MIB, 1)]
#[case(Isa::Arm, THUMB_CALL, THUMB_BL, 16 * MIB, 0)]
#[case(Isa::Arm, THUMB_CALL, THUMB_BL, 16 * MIB, 1)]
#[case(Isa::Arm, R_ARM_THM_JUMP24, THUMB_B, 16 * MIB, 1)]
#[case(Isa::Arm, R_ARM_THM_JUMP19, THUMB_BEQ, MIB, 1)]
#[case(Isa::Arm, R_ARM_THM_PC11, 0xe7fe, 2048, 1)]
#[case(Isa::Arm, R_ARM_THM_PC9, 0xd0fe, 256, 1)]
fn a_branch_reaches_exactly_its_range(
    #[case] isa: Isa,
    #[case] number: u32,
    #[case] old: u32,
    #[case] reach: i64,
    #[case] mode: i64,
) {
    let aim = |distance: i64| reached(isa, number, old, PLACE, distance | mode);
    for distance in [-reach, -reach / 2, -reach / 4 - 4, 0, reach / 4, reach / 2, reach - 4] {
        assert_eq!(aim(distance), Ok(distance | mode));
    }
    assert_eq!(aim(reach), Err(Unfit::OutOfReach));
    assert_eq!(aim(-reach - 4), Err(Unfit::OutOfReach));
}

#[test]
fn calls_switch_modes_between_halfwords() {
    assert_eq!(reached(Isa::Arm, R_ARM_CALL, A32_BL, PLACE, 0x103), Ok(0x103));
    assert_eq!(reached(Isa::Arm, THUMB_CALL, THUMB_BL, PLACE + 2, 0x102), Ok(0x102));
}

#[rstest]
#[case(R_ARM_JUMP24, A32_B, 1)]
#[case(R_ARM_JUMP24, A32_BLNE, 1)]
#[case(R_ARM_THM_JUMP24, THUMB_B, 0)]
#[case(R_ARM_THM_JUMP19, THUMB_BEQ, 0)]
fn jumps_cannot_switch_modes(#[case] number: u32, #[case] old: u32, #[case] mode: i64) {
    assert_eq!(stored(Isa::Arm, number, old, PLACE, mode), Err(Unfit::WrongMode));
}

#[rstest]
#[case(R_ARM_CALL, A32_BL, -8)]
#[case(THUMB_CALL, THUMB_BL, -4)]
#[case(THUMB_CALL, 0xf802_f000, 4)]
#[case(R_ARM_THM_JUMP19, THUMB_BEQ, -4)]
#[case(R_ARM_MOVW_ABS_NC, 0xe30f_0ff8, -8)]
#[case(R_ARM_THM_MOVT_PREL, 0x70f8_f6cf, -8)]
#[case(R_ARM_PREL31, 0x7fff_fffc, -4)]
#[case(R_ARM_JUMP_SLOT, 0x1234, 0)]
fn arm_addends_are_in_the_place(#[case] number: u32, #[case] old: u32, #[case] addend: i64) {
    let relocation = Relocation::of(Isa::Arm, number).unwrap();
    assert_eq!(relocation.implicit_addend(&old.to_le_bytes()), Ok(addend));
}

#[rstest]
#[case(R_AARCH64_MOVW_UABS_G1_NC, 0xf2a0_0000, 0x1_2345_6789, Ok("movk x0, #0x2345, lsl #16"))]
#[case(R_AARCH64_MOVW_UABS_G1, 0xd2a0_0000, 1 << 32, Err(Unfit::OutOfReach))]
#[case(R_AARCH64_MOVW_SABS_G0, 0xd280_0000, -2, Ok("mov x0, #-2"))]
#[case(R_AARCH64_LDST64_ABS_LO12_NC, 0xf940_0000, 0x1ff8, Ok("ldr x0, [x0, #0xff8]"))]
#[case(R_AARCH64_LDST64_ABS_LO12_NC, 0xf940_0000, 4, Err(Unfit::Misaligned))]
#[case(R_AARCH64_TLSLE_ADD_TPREL_HI12, 0x9140_0000, 0x12_3456, Ok("add x0, x0, #0x123, lsl #12"))]
#[case(R_AARCH64_TLSLE_LDST32_TPREL_LO12_NC, 0xb940_0000, 0x1ffc, Ok("ldr w0, [x0, #0xffc]"))]
#[case(R_AARCH64_TLSLE_ADD_TPREL_LO12, 0x9100_0000, 0x1000, Err(Unfit::OutOfReach))]
#[case(R_AARCH64_ADR_PREL_PG_HI21, 0x9000_0000, -0x3000, Ok("adrp x0, #0xfffd000"))]
fn arm64_immediates(
    #[case] number: u32,
    #[case] old: u32,
    #[case] value: i64,
    #[case] expected: Result<&str, Unfit>,
) {
    let bytes = stored(Isa::Arm64, number, old, PLACE, value);
    let text = bytes.map(|bytes| decode_alone(Isa::Arm64, &bytes, CodeAddress::plain(PLACE)).unwrap().text());
    assert_eq!(text, expected.map(str::to_owned));
}

#[rstest]
#[case(R_X86_64_32, (1 << 32) - 1, true)]
#[case(R_X86_64_32, -1, false)]
#[case(R_X86_64_32S, -1 << 31, true)]
#[case(R_X86_64_32S, 1 << 31, false)]
fn x86_64_words_are_checked(#[case] number: u32, #[case] value: i64, #[case] fits: bool) {
    assert_eq!(stored(Isa::X86_64, number, 0, PLACE, value).is_ok(), fits);
}

#[test]
fn a_field_must_lie_inside_its_section() {
    let result = stored(Isa::X86_64, R_X86_64_64, 0, PLACE, 0);
    assert_eq!(result, Err(Unfit::Truncated));
}
