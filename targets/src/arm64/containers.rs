//! ARM64 in Mach-O and COFF.

use goblin::elf::reloc::*;

use super::registers::ABI;
use super::relocations::R_AARCH64_GOTPCREL32;
use crate::relocation::containers::{Containers, Translated, of_data};
use crate::relocation::sign_extend;

pub(super) static CONTAINERS: Containers =
    Containers { mach_o_cpu: 0x0100_000c, from_mach_o, coff_machine: 0xaa64, from_coff, windows: &ABI };

/// Where ELF has a type for each scale of a page offset, these leave it to the instruction.
/// Gives that type, and the scale as a power of two.
fn page_offset(instruction: u32) -> (u32, u32) {
    const QUAD_VECTOR: u32 = 0x0480_0000;
    let is_load_or_store = instruction & 0x3b00_0000 == 0x3900_0000;
    match instruction >> 30 {
        _ if !is_load_or_store => (R_AARCH64_ADD_ABS_LO12_NC, 0),
        0 if instruction & QUAD_VECTOR == QUAD_VECTOR => (R_AARCH64_LDST128_ABS_LO12_NC, 4),
        0 => (R_AARCH64_LDST8_ABS_LO12_NC, 0),
        1 => (R_AARCH64_LDST16_ABS_LO12_NC, 1),
        2 => (R_AARCH64_LDST32_ABS_LO12_NC, 2),
        _ => (R_AARCH64_LDST64_ABS_LO12_NC, 3),
    }
}

fn from_mach_o(kind: u8, is_relative: bool, field: &[u8]) -> Option<Translated> {
    const UNSIGNED: u8 = 0;
    const SUBTRACTOR: u8 = 1;
    const BRANCH26: u8 = 2;
    const PAGE21: u8 = 3;
    const PAGEOFF12: u8 = 4;
    const GOT_LOAD_PAGE21: u8 = 5;
    const GOT_LOAD_PAGEOFF12: u8 = 6;
    const POINTER_TO_GOT: u8 = 7;
    const ADDEND: u8 = 10;
    let number = match (kind, is_relative, field.len()) {
        (UNSIGNED, false, 8) => return of_data(R_AARCH64_ABS64, field, 8, 0),
        (UNSIGNED, false, 4) => return of_data(R_AARCH64_ABS32, field, 4, 0),
        (SUBTRACTOR, false, 8) => return Some(Translated::Subtrahend(R_AARCH64_PREL64)),
        (SUBTRACTOR, false, 4) => return Some(Translated::Subtrahend(R_AARCH64_PREL32)),
        (ADDEND, ..) => return Some(Translated::Addend),
        (BRANCH26, true, 4) => R_AARCH64_CALL26,
        (PAGE21, true, 4) => R_AARCH64_ADR_PREL_PG_HI21,
        (PAGEOFF12, false, 4) => page_offset(u32::from_le_bytes(*field.first_chunk()?)).0,
        (GOT_LOAD_PAGE21, true, 4) => R_AARCH64_ADR_GOT_PAGE,
        (GOT_LOAD_PAGEOFF12, false, 4) => R_AARCH64_LD64_GOT_LO12_NC,
        (POINTER_TO_GOT, true, 4) => R_AARCH64_GOTPCREL32,
        _ => return None,
    };
    Some(Translated::Elf { number, addend: 0 })
}

fn from_coff(kind: u16, bytes: &[u8]) -> Option<Translated> {
    const ADDR32: u16 = 1;
    const BRANCH26: u16 = 3;
    const PAGEBASE_REL21: u16 = 4;
    const REL21: u16 = 5;
    const PAGEOFFSET_12A: u16 = 6;
    const PAGEOFFSET_12L: u16 = 7;
    const ADDR64: u16 = 14;
    const BRANCH19: u16 = 15;
    const BRANCH14: u16 = 16;
    const REL32: u16 = 17;
    let instruction = u32::from_le_bytes(*bytes.first_chunk()?);
    // In bytes, for `adrp` too.
    let adr_offset = sign_extend((instruction >> 3 & 0x1f_fffc | instruction >> 29 & 3).into(), 21);
    let (number, addend) = match kind {
        ADDR32 => return of_data(R_AARCH64_ABS32, bytes, 4, 0),
        ADDR64 => return of_data(R_AARCH64_ABS64, bytes, 8, 0),
        REL32 => return of_data(R_AARCH64_PREL32, bytes, 4, -4),
        BRANCH26 => (R_AARCH64_CALL26, 0),
        BRANCH19 => (R_AARCH64_CONDBR19, 0),
        BRANCH14 => (R_AARCH64_TSTBR14, 0),
        PAGEBASE_REL21 => (R_AARCH64_ADR_PREL_PG_HI21, adr_offset),
        REL21 => (R_AARCH64_ADR_PREL_LO21, adr_offset),
        PAGEOFFSET_12A | PAGEOFFSET_12L => {
            let (number, scale) = page_offset(instruction);
            (number, i64::from(instruction >> 10 & 0xfff) << scale)
        }
        _ => return None,
    };
    Some(Translated::Elf { number, addend })
}
