//! 64-bit ARM.

mod assembler;
mod branch;
mod containers;
mod dart;
mod decode;
mod errata;
mod patch_rules;
pub(crate) mod registers;
pub(crate) mod relocations;

use capstone::arch::arm64::ArchMode;
use capstone::prelude::*;

use crate::assemble::Syntax;
use crate::gdb;
use crate::relocation::Elf;
use crate::target::Target;

pub(crate) static TARGET: Target = Target {
    names: &["arm64", "aarch64"],
    abi: &registers::ABI,
    alignment: 4,
    decode: |bytes, at, _| decode::decode(bytes, at),
    is_nop: |bytes, _| bytes == 0xd503_201f_u32.to_le_bytes(),
    errata: errata::find,
    breakpoint: |_| &[0x00, 0x00, 0x20, 0xd4],
    capstone: |_| Capstone::new().arm64().mode(ArchMode::Arm).detail(true).build(),
    syntax: Syntax {
        comment: None,
        word_directive: 4,
        aligns_in_bytes: false,
        nop_byte: 0,
        instruction: |reader, _, mnemonic, operands| assembler::instruction(reader, mnemonic, operands),
        raw_instruction: Some(|bits, _, _| bits.to_le_bytes().into()),
        fill_with_nops: assembler::fill_with_nops,
    },
    elf: Elf {
        machine: 183,
        flags: 0,
        triple: "aarch64-linux-gnu",
        thread_data_is_below: false,
        veneer: |_, target| relocations::veneer(target),
        relocation: relocations::describe,
        thread_helper: relocations::thread_helper,
    },
    containers: Some(&containers::CONTAINERS),
    gdb: gdb::Names {
        architecture: "aarch64",
        feature: "org.gnu.gdb.aarch64.core",
        pc: "pc",
        flags: "cpsr",
        absent: &[],
        doubles: ("d", 32),
    },
    branches: &branch::BRANCHES,
    patch_rules: &patch_rules::RULES,
    dart_emitter: &dart::emit::Arm64,
    dart_patterns: &dart::emit::Arm64,
    macro_assembler: &dart::masm::Arm64,
};
