//! The relocations of the System V psABI.

use goblin::elf::reloc::*;

use crate::relocation::{Field, Fit, Origin, Relocation, Slot, Target, ThreadHelper};

pub(crate) fn describe(number: u32) -> Option<Relocation> {
    use {Origin::*, Target::Symbol};
    const QUAD: Field = Field::Data(8, Fit::Wrap);
    const SIGNED: Field = Field::Data(4, Fit::Signed);
    const UNSIGNED: Field = Field::Data(4, Fit::Unsigned);
    const ADDRESS_SLOT: Target = Target::Slot(Slot::Address);
    let (target, origin, field) = match number {
        R_X86_64_NONE | R_X86_64_TLSDESC_CALL => return Some(Relocation::MARKER),
        R_X86_64_64 | R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT => (Symbol, Zero, QUAD),
        R_X86_64_32 => (Symbol, Zero, UNSIGNED),
        R_X86_64_32S => (Symbol, Zero, SIGNED),
        R_X86_64_16 => (Symbol, Zero, Field::Data(2, Fit::Either)),
        R_X86_64_8 => (Symbol, Zero, Field::Data(1, Fit::Either)),
        R_X86_64_PC64 => (Symbol, Place, QUAD),
        R_X86_64_PC32 | R_X86_64_PLT32 => (Symbol, Place, SIGNED),
        R_X86_64_PC16 => (Symbol, Place, Field::Data(2, Fit::Signed)),
        R_X86_64_PC8 => (Symbol, Place, Field::Data(1, Fit::Signed)),
        R_X86_64_SIZE32 => (Target::Size, Zero, UNSIGNED),
        R_X86_64_SIZE64 => (Target::Size, Zero, QUAD),

        R_X86_64_GOTPCREL | R_X86_64_GOTPCRELX | R_X86_64_REX_GOTPCRELX => (ADDRESS_SLOT, Place, SIGNED),
        R_X86_64_GOTPCREL64 => (ADDRESS_SLOT, Place, QUAD),
        R_X86_64_GOT32 => (ADDRESS_SLOT, Got, SIGNED),
        R_X86_64_GOT64 | R_X86_64_GOTPLT64 => (ADDRESS_SLOT, Got, QUAD),
        R_X86_64_GOTOFF64 | R_X86_64_PLTOFF64 => (Symbol, Got, QUAD),
        R_X86_64_GOTPC32 => (Target::Got, Place, SIGNED),
        R_X86_64_GOTPC64 => (Target::Got, Place, QUAD),

        R_X86_64_TPOFF32 => (Symbol, Thread, SIGNED),
        R_X86_64_TPOFF64 => (Symbol, Thread, QUAD),
        R_X86_64_DTPOFF32 => (Symbol, Module, SIGNED),
        R_X86_64_DTPOFF64 => (Symbol, Module, QUAD),
        R_X86_64_GOTTPOFF => (Target::Slot(Slot::ThreadOffset), Place, SIGNED),
        R_X86_64_TLSGD => (Target::Slot(Slot::ModuleAndOffset), Place, SIGNED),
        R_X86_64_TLSLD => (Target::Slot(Slot::Module), Place, SIGNED),
        R_X86_64_GOTPC32_TLSDESC => (Target::Slot(Slot::Descriptor), Place, SIGNED),

        R_X86_64_RELATIVE => (Target::Bias, Zero, QUAD),
        R_X86_64_IRELATIVE => (Target::Resolved, Zero, QUAD),
        R_X86_64_DTPMOD64 => (Target::Module, Zero, QUAD),
        R_X86_64_TLSDESC => (Target::Descriptor, Zero, QUAD),
        R_X86_64_COPY => (Target::Copy, Zero, Field::Overwrite(0)),
        _ => return None,
    };
    Some(Relocation { target, origin, field })
}

pub(crate) fn veneer(target: u64) -> Vec<u8> {
    const JUMP_THROUGH_NEXT_QUAD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
    [&JUMP_THROUGH_NEXT_QUAD[..], &target.to_le_bytes()].concat()
}

pub(crate) fn thread_helper(helper: ThreadHelper) -> Option<Vec<u8>> {
    const RET: &[u8] = &[0xc3];
    match helper {
        ThreadHelper::GetAddress { base } => {
            let parts: [&[u8]; _] = [
                &[0x48, 0x8b, 0x07],       // mov rax, [rdi]
                &[0x48, 0x03, 0x47, 0x08], // add rax, [rdi + 8]
                &[0x48, 0x05],             // add rax, base
                &base.to_le_bytes(),
                RET,
            ];
            Some(parts.concat())
        }
        // mov rax, [rax + 8]
        ThreadHelper::Descriptor => Some([&[0x48, 0x8b, 0x40, 0x08], RET].concat()),
        ThreadHelper::ReadPointer => None,
    }
}
