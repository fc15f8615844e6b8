//! One ELF file, with every offset and index in its headers checked.

use goblin::elf::program_header::{PT_INTERP, PT_LOAD, PT_TLS};
use goblin::elf::section_header::*;
use goblin::elf::{Elf, RelocSection, Sym, Symtab, header, sym};
use goblin::strtab::Strtab;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::Access;
use jitrig_targets::Isa;

const MAX_NAME_BYTES: usize = 256 << 20;
const MAX_LOADED_SEGMENTS: usize = 64;

pub struct Object<'a> {
    pub name: String,
    pub isa: Isa,
    pub(crate) machine: u16,
    pub(crate) kind: Kind,
    pub(crate) sections: Vec<Section<'a>>,
    pub(crate) symbols: Vec<Symbol<'a>>,
    pub(crate) dynamic_symbols: Vec<Symbol<'a>>,
    /// Each with the index of the section that holds it.
    pub(crate) relocations: Vec<(usize, RelocSection<'a>)>,
    /// What a linked file maps.
    pub(crate) loads: Vec<(Block<'a>, Access)>,
    /// A linked file's thread-local data.
    pub(crate) thread_data: Option<Block<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Relocatable,
    Executable { movable: bool },
    Shared,
}

/// Memory that the file describes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Block<'a> {
    /// As linked; 0 in a relocatable object.
    pub address: u64,
    /// At least `bytes.len()`; the rest is zero.
    pub size: u64,
    /// A power of two.
    pub alignment: u64,
    pub bytes: &'a [u8],
}

pub(crate) struct Section<'a> {
    pub name: &'a str,
    pub kind: u32,
    flags: u64,
    /// What a relocation section applies to; a group's signature symbol.
    pub info: usize,
    pub block: Block<'a>,
}

#[derive(Clone, Copy)]
pub(crate) struct Symbol<'a> {
    pub name: &'a str,
    pub home: Home,
    /// A common symbol's alignment.
    pub value: u64,
    pub size: u64,
    pub kind: u8,
    pub binding: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Home {
    Undefined,
    Absolute,
    Common,
    Section(usize),
}

impl Section<'_> {
    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    pub fn access(&self) -> Access {
        Access { write: self.has(SHF_WRITE), execute: self.has(SHF_EXECINSTR) }
    }
}

impl Symbol<'_> {
    pub fn is_local(&self) -> bool {
        self.binding == sym::STB_LOCAL
    }

    pub fn is_weak(&self) -> bool {
        self.binding == sym::STB_WEAK
    }

    pub fn is_thread_local(&self) -> bool {
        self.kind == sym::STT_TLS
    }
}

impl<'a> Object<'a> {
    /// The error does not name the file.
    pub(crate) fn parse(name: String, isa: Isa, bytes: &'a [u8]) -> Result<Self> {
        let head = Elf::parse_header(bytes).at("the ELF header is truncated or malformed")?;
        let table_size = u64::from(head.e_shnum) * u64::from(head.e_shentsize);
        slice(bytes, head.e_shoff, table_size).at("the section table")?;
        let elf = Elf::parse(bytes).at("it is truncated or malformed")?;

        let is_interpreted = (elf.program_headers.iter()).any(|header| header.p_type == PT_INTERP);
        let kind = match head.e_type {
            header::ET_REL => Kind::Relocatable,
            header::ET_EXEC => Kind::Executable { movable: false },
            header::ET_DYN if elf.is_lib && (elf.soname.is_some() || !is_interpreted) => Kind::Shared,
            header::ET_DYN => Kind::Executable { movable: true },
            other => bail!("its ELF type is {}, which holds no code to link", header::et_to_str(other)),
        };
        let sections = sections(&elf, bytes)?;
        let (mut loads, mut thread_data) = (Vec::new(), None);
        for (index, header) in elf.program_headers.iter().enumerate() {
            let block = || {
                let stored = slice(bytes, header.p_offset, header.p_filesz)?;
                Block::new(header.p_vaddr, header.p_memsz, header.p_align, stored)
            };
            let block = || block().at(format_args!("segment {index}"));
            let access = Access { write: header.is_write(), execute: header.is_executable() };
            match header.p_type {
                PT_LOAD if header.p_memsz > 0 => loads.push((block()?, access)),
                PT_TLS => thread_data = Some(block()?),
                _ => {}
            }
        }
        if loads.len() > MAX_LOADED_SEGMENTS {
            bail!("it has more than {MAX_LOADED_SEGMENTS} loadable segments");
        }
        if sections.is_empty() {
            bail!("it has no section table, so its stack maps cannot be found");
        }
        Ok(Object {
            name,
            isa,
            machine: head.e_machine,
            kind,
            symbols: symbols(&elf.syms, &elf.strtab, &sections)?,
            dynamic_symbols: symbols(&elf.dynsyms, &elf.dynstrtab, &sections)?,
            sections,
            relocations: elf.shdr_relocs,
            loads,
            thread_data,
        })
    }

    /// The symbols that other files can see or must supply.
    pub(crate) fn globals(&self) -> impl Iterator<Item = &Symbol<'a>> {
        let all = self.dynamic_symbols.iter().chain(&self.symbols);
        all.filter(|symbol| !symbol.is_local() && !symbol.name.is_empty())
    }

    /// The global names that it defines, each with its value in the file.
    pub fn definitions(&self) -> impl Iterator<Item = (&'a str, u64)> {
        self.globals().filter(|s| s.home != Home::Undefined).map(|s| (s.name, s.value))
    }

    /// The names that other files must supply.
    pub fn needs(&self) -> impl Iterator<Item = &'a str> {
        self.globals().filter(|s| s.home == Home::Undefined && !s.is_weak()).map(|s| s.name)
    }

    /// A symbol's name for messages; a section's symbol has none of its own.
    pub(crate) fn name_of(&self, symbol: &Symbol<'a>) -> &'a str {
        match symbol.home {
            Home::Section(index) if symbol.name.is_empty() => self.sections[index].name,
            _ => symbol.name,
        }
    }
}

impl<'a> Block<'a> {
    pub fn new(address: u64, size: u64, alignment: u64, bytes: &'a [u8]) -> Result<Self> {
        const MAX_ALIGNMENT: u64 = 1 << 24;
        const ADDRESS_LIMIT: u64 = 1 << 32;
        let alignment = alignment.max(1);
        if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT {
            bail!("its alignment, {alignment:#x}, is not a power of two up to {MAX_ALIGNMENT:#x}");
        }
        if address.saturating_add(size) > ADDRESS_LIMIT {
            bail!("its {size:#x} bytes at address {address:#x} do not lie below 4 GiB");
        }
        if size < bytes.len() as u64 {
            bail!("it is larger in the file than in memory");
        }
        Ok(Block { address, size, alignment, bytes })
    }
}

fn sections<'a>(elf: &Elf<'a>, bytes: &'a [u8]) -> Result<Vec<Section<'a>>> {
    let mut sections = Vec::new();
    let mut stored_in_all = 0;
    for (index, header) in elf.section_headers.iter().enumerate() {
        let Some(name) = elf.shdr_strtab.get_at(header.sh_name) else {
            bail!("section {index}: its name lies outside the table of names");
        };
        let block = match header.sh_type {
            SHT_NULL => Block::new(0, 0, 1, &[]),
            SHT_NOBITS => Block::new(header.sh_addr, header.sh_size, header.sh_addralign, &[]),
            _ => slice(bytes, header.sh_offset, header.sh_size)
                .and_then(|stored| Block::new(header.sh_addr, header.sh_size, header.sh_addralign, stored)),
        };
        let block = block.at(format_args!("section {name}"))?;
        // Otherwise a small file could ask for any amount of work.
        stored_in_all += block.bytes.len();
        if stored_in_all > bytes.len() {
            bail!("section {name}: the sections up to this one overlap in the file");
        }
        sections.push(Section {
            name,
            kind: header.sh_type,
            flags: header.sh_flags,
            info: header.sh_info as usize,
            block,
        });
    }
    Ok(sections)
}

fn symbols<'a>(table: &Symtab<'a>, names: &Strtab<'a>, sections: &[Section]) -> Result<Vec<Symbol<'a>>> {
    const SHN_X86_64_LCOMMON: u32 = 0xff02;
    let wide_indices = sections.iter().find(|s| s.kind == SHT_SYMTAB_SHNDX);
    let wide_indices = wide_indices.map_or(&[][..], |s| s.block.bytes.as_chunks().0);
    let symbol = |(index, symbol): (usize, Sym)| {
        let Some(name) = names.get_at(symbol.st_name) else {
            bail!("symbol {index}: its name lies outside the table of names");
        };
        let home = match (symbol.st_shndx as u32, wide_indices.get(index)) {
            (SHN_UNDEF, _) => Home::Undefined,
            (SHN_ABS, _) => Home::Absolute,
            (SHN_COMMON | SHN_X86_64_LCOMMON, _) => Home::Common,
            (SHN_XINDEX, Some(&wide)) => Home::Section(u32::from_le_bytes(wide) as usize),
            _ => Home::Section(symbol.st_shndx),
        };
        if let Home::Section(section) = home
            && section >= sections.len()
        {
            bail!("symbol `{name}`: it lies in section {section}, which does not exist");
        }
        Ok(Symbol {
            name,
            home,
            value: symbol.st_value,
            size: symbol.st_size,
            kind: symbol.st_type(),
            binding: symbol.st_bind(),
        })
    };
    let symbols: Vec<_> = (table.iter().enumerate().map(symbol)).collect::<Result<_>>()?;
    // Names can share their bytes in the file, but each is copied.
    if symbols.iter().map(|symbol| symbol.name.len()).sum::<usize>() > MAX_NAME_BYTES {
        bail!("its symbols' names take more than {} MiB", MAX_NAME_BYTES >> 20);
    }
    Ok(symbols)
}

pub(crate) fn slice(bytes: &[u8], offset: u64, size: u64) -> Result<&[u8]> {
    let rest = bytes.get(offset as usize..);
    match rest.and_then(|rest| rest.get(..size as usize)) {
        Some(part) => Ok(part),
        None if size == 0 => Ok(&[]),
        None => bail!(
            "the file is truncated: it has {} bytes, but this needs {size} at offset {offset:#x}",
            bytes.len()
        ),
    }
}
