//! x86-64.

mod assembler;
mod branch;
mod containers;
mod dart;
mod decode;
mod errata;
mod operand;
mod patch_rules;
pub(crate) mod registers;
pub(crate) mod relocations;

use capstone::arch::x86::ArchMode;
use capstone::prelude::*;

use crate::assemble::Syntax;
use crate::gdb;
use crate::relocation::Elf;
use crate::target::Target;

pub(crate) static TARGET: Target = Target {
    names: &["x86-64", "x86_64", "x64", "amd64"],
    abi: &registers::ABI,
    alignment: 1,
    decode: |bytes, at, _| decode::decode(bytes, at),
    is_nop: |bytes, _| decode::is_nop(bytes),
    errata: errata::find,
    breakpoint: |_| &[0xcc],
    capstone: |_| Capstone::new().x86().mode(ArchMode::Mode64).detail(true).build(),
    syntax: Syntax {
        comment: Some(b'#'),
        word_directive: 2,
        aligns_in_bytes: true,
        nop_byte: 0x90,
        instruction: |reader, text, _, _| assembler::instruction(reader, text),
        raw_instruction: None,
        fill_with_nops: assembler::fill_with_nops,
    },
    elf: Elf {
        machine: 62,
        flags: 0,
        triple: "x86_64-linux-gnu",
        thread_data_is_below: true,
        veneer: |_, target| relocations::veneer(target),
        relocation: relocations::describe,
        thread_helper: relocations::thread_helper,
    },
    containers: Some(&containers::CONTAINERS),
    gdb: gdb::Names {
        architecture: "i386:x86-64",
        feature: "org.gnu.gdb.i386.core",
        pc: "rip",
        flags: "eflags",
        absent: &[
            ("cs ss ds es fs gs fctrl fstat ftag fiseg fioff foseg fooff fop", 4, "int"),
            ("st0 st1 st2 st3 st4 st5 st6 st7", 10, "i387_ext"),
        ],
        doubles: ("xmm", 16),
    },
    branches: &branch::BRANCHES,
    patch_rules: &patch_rules::RULES,
    dart_emitter: &dart::emit::X86_64,
    dart_patterns: &dart::emit::X86_64,
    macro_assembler: &dart::masm::X86_64,
};
