//! All that differs from one ISA to another, in one table that each ISA's folder fills in.

use capstone::{Capstone, CsResult};

use crate::assemble::Syntax;
use crate::dart::Emitter;
use crate::dart::masm::MacroAssembler;
use crate::dart::matching::Patterns;
use crate::errata::Erratum;
use crate::patch::branch::Branches;
use crate::patch::rules::PatchRules;
use crate::relocation::Elf;
use crate::relocation::containers::Containers;
use crate::{Abi, CodeAddress, Instruction, Isa, ItState, arm, arm64, gdb, x86_64};

pub(crate) struct Target {
    /// The one that reports use, then others that users write.
    pub names: &'static [&'static str],
    pub abi: &'static Abi,
    /// That of instructions, Thumb aside.
    pub alignment: u64,
    pub decode: fn(&[u8], CodeAddress, &mut ItState) -> Option<Instruction>,
    /// Whether these bytes, Thumb or not, are what a compiler pads with.
    pub is_nop: fn(&[u8], bool) -> bool,
    pub errata: fn(&[u8], CodeAddress) -> Vec<Erratum>,
    /// In Thumb or not.
    pub breakpoint: fn(bool) -> &'static [u8],
    /// Opens a disassembler, for Thumb or not.
    pub capstone: fn(bool) -> CsResult<Capstone>,
    pub syntax: Syntax,
    pub elf: Elf,
    pub containers: Option<&'static Containers>,
    pub gdb: gdb::Names,
    pub branches: &'static Branches,
    pub patch_rules: &'static PatchRules,
    pub dart_emitter: &'static (dyn Emitter + Sync),
    pub dart_patterns: &'static (dyn Patterns + Sync),
    pub macro_assembler: &'static (dyn MacroAssembler + Sync),
}

impl Isa {
    /// The only match on an ISA.
    #[inline]
    pub(crate) fn target(self) -> &'static Target {
        match self {
            Isa::Arm => &arm::TARGET,
            Isa::Arm64 => &arm64::TARGET,
            Isa::X86_64 => &x86_64::TARGET,
        }
    }
}
