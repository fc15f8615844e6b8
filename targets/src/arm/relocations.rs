//! The relocations of "ELF for the Arm Architecture", in A32 and Thumb-2.

use goblin::elf::reloc::*;

use super::offsets::Offset;
use crate::relocation::{
    self, Branch, Fit, Origin, Relocation, Slot, Target, ThreadHelper, Unfit, sign_extend, words,
};

// The current names of relocations that goblin knows by older ones.
const R_ARM_THM_CALL: u32 = R_ARM_THM_PC22;
const R_ARM_THM_JUMP11: u32 = R_ARM_THM_PC11;
const R_ARM_THM_JUMP8: u32 = R_ARM_THM_PC9;
const R_ARM_BASE_PREL: u32 = R_ARM_GOTPC;
const R_ARM_GOT_BREL: u32 = R_ARM_GOT32;
const R_ARM_LDR_PC_G0: u32 = R_ARM_PC13;
const R_ARM_THM_ALU_ABS_G0_NC: u32 = 132;
const R_ARM_THM_ALU_ABS_G3: u32 = 135;

/// An immediate in an instruction. A branch's value is odd if its target is Thumb code.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Field {
    Prel31,
    /// A32's `b`, `bl` and `blx`.
    Branch24,
    /// The half from this bit up, in A32's `movw` or `movt`.
    Half(u32),
    /// Thumb's `b.w`, `bl` and `blx`.
    ThumbBranch24,
    /// Thumb's wide conditional branch.
    ThumbBranch20,
    /// A 16-bit Thumb branch with this many bits.
    ThumbShort(u32),
    ThumbHalf(u32),
    /// This byte, in a 16-bit `movs` or `adds`.
    ThumbByte(u32),
    /// `cbz` and `cbnz`.
    ThumbCompareBranch,
    Offset(Offset),
}

pub(crate) fn describe(number: u32) -> Option<Relocation> {
    use relocation::Field::{Arm, Data, Overwrite};
    use {
        Field::{
            Branch24, Half, Prel31, ThumbBranch20, ThumbBranch24, ThumbByte, ThumbCompareBranch, ThumbHalf,
            ThumbShort,
        },
        Origin::*,
        Target::{Address, Symbol},
    };
    let offset = |offset| Arm(Field::Offset(offset));
    const WORD: relocation::Field = Data(4, Fit::Wrap);
    const ADDRESS_SLOT: Target = Target::Slot(Slot::Address);
    let (target, origin, field) = match number {
        R_ARM_NONE | R_ARM_V4BX => return Some(Relocation::MARKER),
        R_ARM_ABS32 | R_ARM_TARGET1 => (Symbol, Zero, WORD),
        R_ARM_ABS16 => (Symbol, Zero, Data(2, Fit::Either)),
        R_ARM_ABS8 => (Symbol, Zero, Data(1, Fit::Either)),
        R_ARM_REL32 => (Symbol, Place, WORD),
        R_ARM_ABS32_NOI => (Address, Zero, WORD),
        R_ARM_REL32_NOI => (Address, Place, WORD),
        R_ARM_PREL31 => (Symbol, Place, Arm(Prel31)),

        R_ARM_CALL | R_ARM_JUMP24 | R_ARM_PC24 | R_ARM_PLT32 => (Symbol, Place, Arm(Branch24)),
        R_ARM_MOVW_ABS_NC => (Symbol, Zero, Arm(Half(0))),
        R_ARM_MOVT_ABS => (Symbol, Zero, Arm(Half(16))),
        R_ARM_MOVW_PREL_NC => (Symbol, Place, Arm(Half(0))),
        R_ARM_MOVT_PREL => (Symbol, Place, Arm(Half(16))),

        R_ARM_THM_CALL | R_ARM_THM_JUMP24 => (Symbol, Place, Arm(ThumbBranch24)),
        R_ARM_THM_JUMP19 => (Symbol, Place, Arm(ThumbBranch20)),
        R_ARM_THM_JUMP11 => (Symbol, Place, Arm(ThumbShort(11))),
        R_ARM_THM_JUMP8 => (Symbol, Place, Arm(ThumbShort(8))),
        R_ARM_THM_MOVW_ABS_NC => (Symbol, Zero, Arm(ThumbHalf(0))),
        R_ARM_THM_MOVT_ABS => (Symbol, Zero, Arm(ThumbHalf(16))),
        R_ARM_THM_MOVW_PREL_NC => (Symbol, Place, Arm(ThumbHalf(0))),
        R_ARM_THM_MOVT_PREL => (Symbol, Place, Arm(ThumbHalf(16))),

        R_ARM_THM_JUMP6 => (Symbol, Place, Arm(ThumbCompareBranch)),
        R_ARM_THM_ALU_ABS_G0_NC..=R_ARM_THM_ALU_ABS_G3 => {
            (Symbol, Zero, Arm(ThumbByte(number - R_ARM_THM_ALU_ABS_G0_NC)))
        }

        R_ARM_ALU_PC_G0_NC..=R_ARM_ALU_PC_G2 => {
            let index = number - R_ARM_ALU_PC_G0_NC;
            let is_last = index % 2 == 1 || number == R_ARM_ALU_PC_G2;
            (Symbol, Place, offset(Offset::Add { group: index / 2, is_last }))
        }
        R_ARM_LDR_PC_G0 => (Address, Place, offset(Offset::Load(0))),
        R_ARM_LDR_PC_G1 | R_ARM_LDR_PC_G2 => {
            (Address, Place, offset(Offset::Load(1 + number - R_ARM_LDR_PC_G1)))
        }
        R_ARM_LDRS_PC_G0..=R_ARM_LDRS_PC_G2 => {
            (Address, Place, offset(Offset::SplitLoad(number - R_ARM_LDRS_PC_G0)))
        }
        R_ARM_LDC_PC_G0..=R_ARM_LDC_PC_G2 => {
            (Address, Place, offset(Offset::FloatLoad(number - R_ARM_LDC_PC_G0)))
        }
        R_ARM_THM_PC8 => (Address, Place, offset(Offset::ThumbShort)),
        R_ARM_THM_PC12 => (Address, Place, offset(Offset::ThumbLoad)),
        R_ARM_THM_ALU_PREL_11_0 => (Symbol, Place, offset(Offset::ThumbAdd)),

        R_ARM_GOT_PREL | R_ARM_TARGET2 => (ADDRESS_SLOT, Place, WORD),
        R_ARM_GOT_BREL => (ADDRESS_SLOT, Got, WORD),
        R_ARM_GOT_ABS => (ADDRESS_SLOT, Zero, WORD),
        R_ARM_GOTOFF => (Symbol, Got, WORD),
        R_ARM_BASE_PREL => (Target::Got, Place, WORD),

        R_ARM_TLS_LE32 | R_ARM_TLS_TPOFF32 => (Symbol, Thread, WORD),
        R_ARM_TLS_LDO32 | R_ARM_TLS_DTPOFF32 => (Symbol, Module, WORD),
        R_ARM_TLS_IE32 => (Target::Slot(Slot::ThreadOffset), Place, WORD),
        R_ARM_TLS_GD32 => (Target::Slot(Slot::ModuleAndOffset), Place, WORD),
        R_ARM_TLS_LDM32 => (Target::Slot(Slot::Module), Place, WORD),

        R_ARM_GLOB_DAT | R_ARM_JUMP_SLOT => (Symbol, Zero, Overwrite(4)),
        R_ARM_RELATIVE => (Target::Bias, Zero, WORD),
        R_ARM_IRELATIVE => (Target::Resolved, Zero, WORD),
        R_ARM_TLS_DTPMOD32 => (Target::Module, Zero, Overwrite(4)),
        R_ARM_COPY => (Target::Copy, Zero, Overwrite(0)),
        _ => return None,
    };
    Some(Relocation { target, origin, field })
}

/// Runs of an immediate's bits: the lowest bit in the value, the lowest in the word, the width.
/// A wide Thumb instruction is read as one little-endian word, so its first half is the low one.
pub(super) type Runs = [(u32, u32, u32)];

const HALF: &Runs = &[(0, 0, 12), (12, 16, 4)];
const THUMB_HALF: &Runs = &[(0, 16, 8), (8, 28, 3), (11, 10, 1), (12, 0, 4)];
pub(super) const THUMB_COMPARE_BRANCH: &Runs = &[(1, 3, 5), (6, 9, 1)];
pub(super) const THUMB_BRANCH_20: &Runs = &[(1, 16, 11), (12, 0, 6), (18, 29, 1), (19, 27, 1), (20, 10, 1)];
pub(super) const THUMB_BRANCH_24: &Runs = &[(1, 16, 11), (12, 0, 10), (22, 27, 1), (23, 29, 1), (24, 10, 1)];

const BL: u32 = 0xeb00_0000;
const BLX: u32 = 0xfa00_0000;
const THUMB_LINKS: u32 = 1 << 30;
const THUMB_STAYS_THUMB: u32 = 1 << 28;

pub(super) fn gather(runs: &Runs, word: u32) -> u64 {
    let run = |&(to, from, width): &(u32, u32, u32)| (word >> from & ((1 << width) - 1)) << to;
    runs.iter().map(run).sum::<u32>().into()
}

pub(super) fn scatter(runs: &Runs, word: u32, value: i64) -> u32 {
    runs.iter().fold(word, |word, &(from, to, width)| {
        let mask = (1 << width) - 1;
        word & !(mask << to) | ((value >> from) as u32 & mask) << to
    })
}

/// Bits 22 and 23 of a wide Thumb branch are stored inverted unless the offset is negative.
pub(super) fn toggle_j_bits(offset: i64) -> i64 {
    if offset < 0 { offset } else { offset ^ 3 << 22 }
}

fn is_blx(word: u32) -> bool {
    word & 0xfe00_0000 == BLX
}

impl Field {
    pub(crate) fn size(self) -> usize {
        match self {
            Field::ThumbShort(_)
            | Field::ThumbByte(_)
            | Field::ThumbCompareBranch
            | Field::Offset(Offset::ThumbShort) => 2,
            _ => 4,
        }
    }

    pub(crate) fn addend(self, old: u32) -> i64 {
        match self {
            Field::Prel31 => sign_extend(old.into(), 31),
            Field::Branch24 => sign_extend(old.into(), 24) << 2,
            Field::Half(_) => sign_extend(gather(HALF, old), 16),
            Field::ThumbHalf(_) => sign_extend(gather(THUMB_HALF, old), 16),
            Field::ThumbBranch24 => toggle_j_bits(sign_extend(gather(THUMB_BRANCH_24, old), 25)),
            Field::ThumbBranch20 => sign_extend(gather(THUMB_BRANCH_20, old), 21),
            Field::ThumbByte(_) => (old & 0xff).into(),
            // The field is unsigned, so the pc's lead wraps round.
            Field::ThumbCompareBranch => ((gather(THUMB_COMPARE_BRANCH, old) as i64 + 4) & 0x7f) - 4,
            Field::Offset(offset) => offset.addend(old),
            Field::ThumbShort(width) => sign_extend(old.into(), width) << 1,
        }
    }

    pub(crate) fn encode(self, old: u32, address: u64, value: i64) -> Result<u32, Unfit> {
        let to_thumb = value & 1 == 1;
        let within = |bits| Fit::Signed.check(value, bits);
        match self {
            Field::Prel31 => within(31).map(|()| scatter(&[(0, 0, 31)], old, value)),
            Field::Half(shift) => Ok(scatter(HALF, old, value >> shift)),
            Field::ThumbHalf(shift) => Ok(scatter(THUMB_HALF, old, value >> shift)),
            Field::ThumbByte(index) => Ok(scatter(&[(8 * index, 0, 8)], old, value)),
            Field::ThumbCompareBranch => {
                Fit::Unsigned.check(value, 7).map(|()| scatter(THUMB_COMPARE_BRANCH, old, value))
            }
            Field::Offset(offset) => offset.encode(old, address, value),
            Field::Branch24 => {
                within(26)?;
                let can_switch = is_blx(old) || old & 0xff00_0000 == BL;
                match (to_thumb, can_switch) {
                    (true, true) => Ok(scatter(&[(2, 0, 24), (1, 24, 1)], BLX, value)),
                    (true, false) => Err(Unfit::WrongMode),
                    (false, true) => Ok(scatter(&[(2, 0, 24)], BL, value)),
                    (false, false) => Ok(scatter(&[(2, 0, 24)], old, value)),
                }
            }
            Field::ThumbBranch24 => {
                let (word, offset) = match (to_thumb, old & THUMB_LINKS != 0) {
                    (true, _) => (old | THUMB_STAYS_THUMB, value),
                    // `blx` counts from the pc rounded down to a word.
                    (false, true) => (old & !THUMB_STAYS_THUMB, value + (address & 2) as i64),
                    (false, false) => return Err(Unfit::WrongMode),
                };
                Fit::Signed.check(offset, 25)?;
                Ok(scatter(THUMB_BRANCH_24, word, toggle_j_bits(offset)))
            }
            Field::ThumbBranch20 | Field::ThumbShort(_) if !to_thumb => Err(Unfit::WrongMode),
            Field::ThumbBranch20 => within(21).map(|()| scatter(THUMB_BRANCH_20, old, value)),
            Field::ThumbShort(width) => within(width + 1).map(|()| scatter(&[(1, 0, width)], old, value)),
        }
    }

    pub(crate) fn branch(self) -> Option<Branch> {
        let (thumb, pc_ahead) = match self {
            Field::Branch24 => (false, 8),
            Field::ThumbBranch24 | Field::ThumbBranch20 | Field::ThumbShort(_) => (true, 4),
            _ => return None,
        };
        Some(Branch { thumb, pc_ahead })
    }
}

/// A load into the pc switches modes, and spoils no register.
pub(crate) fn veneer(thumb: bool, target: u64) -> Vec<u8> {
    let load_pc_from_next_word = if thumb { 0xf000_f8df } else { 0xe51f_f004 };
    words(&[load_pc_from_next_word, target as u32])
}

pub(crate) fn thread_helper(helper: ThreadHelper) -> Option<Vec<u8>> {
    const BX_LR: u32 = 0xe12f_ff1e;
    const ADD_R1_TO_R0: u32 = 0xe080_0001;
    match helper {
        ThreadHelper::GetAddress { base } => Some(words(&[
            0xe890_0003, // ldm r0, {r0, r1}
            ADD_R1_TO_R0,
            0xe59f_1004, // ldr r1, base
            ADD_R1_TO_R0,
            BX_LR,
            base,
        ])),
        // mrc p15, 0, r0, c13, c0, 3
        ThreadHelper::ReadPointer => Some(words(&[0xee1d_0f70, BX_LR])),
        ThreadHelper::Descriptor => None,
    }
}
