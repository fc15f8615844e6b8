//! 32-bit ARM.

mod assembler;
mod branch;
mod dart;
mod decode;
mod errata;
mod offsets;
mod patch_rules;
pub(crate) mod registers;
pub(crate) mod relocations;
mod thumb;

use capstone::arch::arm::ArchMode;
use capstone::prelude::*;

use crate::assemble::Syntax;
use crate::gdb;
use crate::relocation::Elf;
use crate::target::Target;

pub(crate) static TARGET: Target = Target {
    names: &["arm"],
    abi: &registers::ABI,
    alignment: 4,
    decode: decode::decode,
    is_nop: |bytes, thumb| match thumb {
        true => matches!(bytes, [0, 0xbf] | [0xaf, 0xf3, 0, 0x80]),
        false => bytes == 0xe320_f000_u32.to_le_bytes(),
    },
    errata: errata::find,
    breakpoint: |thumb| if thumb { &[0x00, 0xbe] } else { &[0x70, 0x00, 0x20, 0xe1] },
    capstone: |thumb| {
        let mode = if thumb { ArchMode::Thumb } else { ArchMode::Arm };
        Capstone::new().arm().mode(mode).detail(true).build()
    },
    syntax: Syntax {
        comment: Some(b'@'),
        word_directive: 4,
        aligns_in_bytes: false,
        nop_byte: 0,
        instruction: |reader, _, mnemonic, operands| assembler::instruction(reader, mnemonic, operands),
        raw_instruction: Some(assembler::raw_instruction),
        fill_with_nops: assembler::fill_with_nops,
    },
    elf: Elf {
        machine: 40,
        flags: 0x0500_0000,
        triple: "armv7-linux-gnueabihf",
        thread_data_is_below: false,
        veneer: relocations::veneer,
        relocation: relocations::describe,
        thread_helper: relocations::thread_helper,
    },
    containers: None,
    gdb: gdb::Names {
        // For plain `arm`, gdb disassembles as ARMv3.
        architecture: "armv8-a",
        feature: "org.gnu.gdb.arm.core",
        pc: "pc",
        flags: "cpsr",
        absent: &[],
        doubles: ("d", 32),
    },
    branches: &branch::BRANCHES,
    patch_rules: &patch_rules::RULES,
    dart_emitter: &dart::emit::Arm,
    dart_patterns: &dart::emit::Arm,
    macro_assembler: &dart::masm::Arm,
};
