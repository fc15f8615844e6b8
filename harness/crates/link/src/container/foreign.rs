//! Names the kinds of file that cannot be loaded, and says what to compile for instead.

use goblin::elf::header;
use jitrig_model::error::{Error, Result, bail};
use jitrig_targets::Isa;
use jitrig_targets::relocation::{elf_triple, isa_of_coff, isa_of_elf, isa_of_mach_o};

use super::coff;
use super::object::Container;

/// A file's container and ISA. `None` if the bytes are in no known format for code.
pub(crate) fn identify(bytes: &[u8]) -> Result<Option<(Container, Isa)>> {
    let half = |at: usize| Some(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let coff_machine =
        if bytes.starts_with(b"MZ") { coff::header_in_pe(bytes).and_then(half) } else { half(0) };
    let (what, isa) = match bytes {
        [0x7f, b'E', b'L', b'F', ..] => return identify_elf(bytes).map(|isa| Some((Container::Elf, isa))),
        [0xcf, 0xfa, 0xed, 0xfe, a, b, c, d, ..]
            if let Some(isa) = isa_of_mach_o(u32::from_le_bytes([*a, *b, *c, *d])) =>
        {
            return Ok(Some((Container::MachO, isa)));
        }
        _ if let Some(isa) = coff_machine.and_then(isa_of_coff) => return Ok(Some((Container::Coff, isa))),
        [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] => {
            let isa = match (half(4), half(6)) {
                (Some(7), Some(0x100)) => Some(Isa::X86_64),
                (Some(12), Some(0)) => Some(Isa::Arm),
                (Some(12), _) => Some(Isa::Arm64),
                _ => None,
            };
            ("a Mach-O file for another processor", isa)
        }
        [0xfe, 0xed, 0xfa, 0xce | 0xcf, ..] => ("a big-endian Mach-O file", None),
        // A class file has the same magic number, and then a version of 45 or more.
        [0xca, 0xfe, 0xba, 0xbe | 0xbf, 0, 0, 0, ..45, ..] => ("a universal Mach-O file", None),
        [0xca, 0xfe, 0xba, 0xbe, ..] => {
            bail!("it is a class file, which has no machine code; `jitrig maps` reads it")
        }
        [b'M', b'Z', ..] => ("a PE file for another processor", coff_machine.and_then(coff_isa)),
        [0, 0, 0xff, 0xff, ..] => ("a PE/COFF import or big object", half(6).and_then(coff_isa)),
        [0x4c | 0xc4, 0x01, ..] => ("a 32-bit PE/COFF object", half(0).and_then(coff_isa)),
        [b'B', b'C', 0xc0, 0xde, ..] | [0xde, 0xc0, 0x17, 0x0b, ..] => ("bitcode", None),
        [0, b'a', b's', b'm', ..] => ("WebAssembly", None),
        _ => return Ok(None),
    };
    Err(refusal(what, isa))
}

/// Class files, bitcode and WebAssembly have still to be compiled.
pub(super) fn is_native(start: &[u8]) -> bool {
    let is_portable = matches!(
        start,
        [0xca, 0xfe, 0xba, 0xbe, _, _, _, 45..=255, ..] | [b'B' | 0xde, ..] | [0, b'a', b's', b'm', ..]
    );
    !is_portable && identify(start) != Ok(None)
}

fn identify_elf(bytes: &[u8]) -> Result<Isa> {
    let Some(start) = bytes.first_chunk::<20>() else {
        bail!("it is truncated: it ends inside the ELF header");
    };
    let is_64 = start[header::EI_CLASS] == header::ELFCLASS64;
    let machine = [start[18], start[19]];
    if start[header::EI_DATA] == header::ELFDATA2MSB {
        let machine = u16::from_be_bytes(machine);
        let what = format!("big-endian ELF for {}", machine_name(machine));
        return Err(refusal(&what, isa_of_elf(machine, is_64)));
    }
    let machine = u16::from_le_bytes(machine);
    isa_of_elf(machine, is_64).ok_or_else(|| {
        let bits = if is_64 { 64 } else { 32 };
        let what = format!("{bits}-bit ELF for {}", machine_name(machine));
        refusal(&what, isa_of_elf(machine, !is_64))
    })
}

fn machine_name(machine: u16) -> String {
    match machine {
        header::EM_386 => "x86 (i386)".to_owned(),
        header::EM_RISCV => "RISC-V (riscv)".to_owned(),
        _ => match header::machine_to_str(machine) {
            "EM_UNKNOWN" => format!("the unknown machine {machine}"),
            name => name.to_owned(),
        },
    }
}

fn coff_isa(machine: u16) -> Option<Isa> {
    const THUMB: u16 = 0x1c4;
    if machine == THUMB { Some(Isa::Arm) } else { isa_of_coff(machine) }
}

fn refusal(what: &str, nearest: Option<Isa>) -> Error {
    let isas = nearest.as_ref().map_or(Isa::ALL, std::slice::from_ref);
    let triples: Vec<_> = isas.iter().map(|&isa| elf_triple(isa)).collect();
    Error::new(format_args!(
        "it is {what}, which is not supported; compile to an ELF object for {}",
        triples.join(" or ")
    ))
}
