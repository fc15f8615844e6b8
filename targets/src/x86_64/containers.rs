//! x86-64 in Mach-O and COFF.

use goblin::elf::reloc::*;

use super::registers::WINDOWS;
use crate::relocation::containers::{Containers, Translated, of_data};

pub(super) static CONTAINERS: Containers =
    Containers { mach_o_cpu: 0x0100_0007, from_mach_o, coff_machine: 0x8664, from_coff, windows: &WINDOWS };

/// Both count from the end of a 32-bit field, and ELF from its start.
const TO_END: i64 = -4;

fn from_mach_o(kind: u8, is_relative: bool, field: &[u8]) -> Option<Translated> {
    const UNSIGNED: u8 = 0;
    const SIGNED: u8 = 1;
    const BRANCH: u8 = 2;
    const GOT_LOAD: u8 = 3;
    const GOT: u8 = 4;
    const SUBTRACTOR: u8 = 5;
    const SIGNED_1: u8 = 6;
    const SIGNED_4: u8 = 8;
    match (kind, is_relative, field.len()) {
        (UNSIGNED, false, 8) => of_data(R_X86_64_64, field, 8, 0),
        (UNSIGNED, false, 4) => of_data(R_X86_64_32, field, 4, 0),
        (SIGNED | BRANCH | SIGNED_1..=SIGNED_4, true, 4) => of_data(R_X86_64_PC32, field, 4, TO_END),
        (GOT_LOAD | GOT, true, 4) => of_data(R_X86_64_GOTPCREL, field, 4, TO_END),
        (SUBTRACTOR, false, 8) => Some(Translated::Subtrahend(R_X86_64_PC64)),
        (SUBTRACTOR, false, 4) => Some(Translated::Subtrahend(R_X86_64_PC32)),
        _ => None,
    }
}

fn from_coff(kind: u16, bytes: &[u8]) -> Option<Translated> {
    const ADDR64: u16 = 1;
    const ADDR32: u16 = 2;
    const REL32: u16 = 4;
    const REL32_5: u16 = 9;
    match kind {
        ADDR64 => of_data(R_X86_64_64, bytes, 8, 0),
        ADDR32 => of_data(R_X86_64_32, bytes, 4, 0),
        REL32..=REL32_5 => of_data(R_X86_64_PC32, bytes, 4, TO_END - i64::from(kind - REL32)),
        _ => None,
    }
}
