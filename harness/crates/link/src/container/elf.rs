//! Reads an ELF file, and checks every offset and index in its headers.

use goblin::container::Ctx;
use goblin::elf::dynamic::{DF_1_PIE, Dynamic};
use goblin::elf::program_header::{PT_INTERP, PT_LOAD, PT_TLS};
use goblin::elf::section_header::*;
use goblin::elf::{Elf, Header, ProgramHeader, RelocSection, Sym, Symtab, header};
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::Access;
use jitrig_targets::Isa;

use super::crel;
use super::object::{
    Block, Container, Entries, Home, Kind, MAX_DECODED_RELOCATIONS, MAX_LOADED_SEGMENTS, NameTable, Object,
    Relocations, Section, Symbol, Unclaimed, slice,
};

/// The standard type and Android's.
pub(crate) const RELR_TYPES: [u32; 2] = [19, 0x6fff_ff00];
const MALFORMED: &str = "it is truncated or malformed";

/// The error does not name the file.
pub(super) fn parse(name: String, isa: Isa, bytes: &[u8]) -> Result<Object<'_>> {
    let head = Elf::parse_header(bytes).at("the ELF header is truncated or malformed")?;
    let ctx = Ctx::new(head.container().at(MALFORMED)?, head.endianness().at(MALFORMED)?);
    let table_size = u64::from(head.e_shnum) * u64::from(head.e_shentsize);
    slice(bytes, head.e_shoff, table_size).at("the section table")?;
    let segments =
        ProgramHeader::parse(bytes, head.e_phoff as usize, head.e_phnum.into(), ctx).at(MALFORMED)?;
    let headers =
        SectionHeader::parse(bytes, head.e_shoff as usize, head.e_shnum.into(), ctx).at(MALFORMED)?;

    let kind = match head.e_type {
        header::ET_REL => Kind::Relocatable,
        header::ET_EXEC => Kind::Executable { movable: false },
        header::ET_DYN if is_library(bytes, &segments, ctx)? => Kind::Shared,
        header::ET_DYN => Kind::Executable { movable: true },
        other => bail!("its ELF type is {}, which holds no code to link", header::et_to_str(other)),
    };
    let (mut loads, mut thread_data) = (Vec::new(), None);
    for (index, header) in segments.iter().enumerate() {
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
    let sections = sections(&head, &headers, bytes)?;
    Ok(Object {
        name,
        isa,
        container: Container::Elf,
        kind,
        symbols: symbols(SHT_SYMTAB, &headers, &sections, ctx)?,
        dynamic_symbols: symbols(SHT_DYNSYM, &headers, &sections, ctx)?,
        relocations: relocations(&sections, head.e_machine, ctx)?,
        sections,
        loads,
        thread_data,
    })
}

fn is_library(bytes: &[u8], segments: &[ProgramHeader], ctx: Ctx) -> Result<bool> {
    let info =
        Dynamic::parse(bytes, segments, ctx).at(MALFORMED)?.map(|dynamic| dynamic.info).unwrap_or_default();
    let is_interpreted = segments.iter().any(|header| header.p_type == PT_INTERP);
    Ok(info.flags_1 & DF_1_PIE == 0 && (info.soname != 0 || !is_interpreted))
}

fn sections<'a>(head: &Header, headers: &[SectionHeader], bytes: &'a [u8]) -> Result<Vec<Section<'a>>> {
    let names = match (u32::from(head.e_shstrndx), headers.first()) {
        (_, None) => bail!("it has no section table, so its stack maps cannot be found"),
        (SHN_XINDEX, Some(first)) => first.sh_link,
        (index, _) => index,
    };
    let names = headers.get(names as usize).map(|table| slice(bytes, table.sh_offset, table.sh_size));
    let mut names = NameTable::new(names.transpose().at("the names of the sections")?.unwrap_or_default());
    let mut sections = Vec::new();
    let mut unclaimed = Unclaimed(bytes.len());
    for (index, header) in headers.iter().enumerate() {
        let name = names.at(header.sh_name).at(format_args!("section {index}"))?;
        let block = match header.sh_type {
            SHT_NULL => Block::new(0, 0, 1, &[]),
            SHT_NOBITS => Block::new(header.sh_addr, header.sh_size, header.sh_addralign, &[]),
            _ => unclaimed
                .take(bytes, header.sh_offset, header.sh_size)
                .and_then(|stored| Block::new(header.sh_addr, header.sh_size, header.sh_addralign, stored)),
        };
        let block = block.at(format_args!("section {name}"))?;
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

fn symbols<'a>(
    kind: u32,
    headers: &[SectionHeader],
    sections: &[Section<'a>],
    ctx: Ctx,
) -> Result<Vec<Symbol<'a>>> {
    const SHN_X86_64_LCOMMON: u32 = 0xff02;
    let Some(holder) = headers.iter().rposition(|header| header.sh_type == kind) else {
        return Ok(Vec::new());
    };
    let stored = sections[holder].block.bytes;
    let table = Symtab::parse(stored, 0, stored.len() / Sym::size(ctx.container), ctx).at(MALFORMED)?;
    let mut names =
        NameTable::new(sections.get(headers[holder].sh_link as usize).map_or(&[], |s| s.block.bytes));
    let wide_indices = sections.iter().find(|s| s.kind == SHT_SYMTAB_SHNDX);
    let wide_indices = wide_indices.map_or(&[][..], |s| s.block.bytes.as_chunks().0);
    let symbol = |(index, symbol): (usize, Sym)| {
        let name = names.at(symbol.st_name).at(format_args!("symbol {index}"))?;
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
    table.iter().enumerate().map(symbol).collect()
}

fn relocations<'a>(sections: &[Section<'a>], machine: u16, ctx: Ctx) -> Result<Vec<Relocations<'a>>> {
    let (mut tables, mut room) = (Vec::new(), MAX_DECODED_RELOCATIONS);
    for (holder, section) in sections.iter().enumerate() {
        let bytes = section.block.bytes;
        let entries = match section.kind {
            SHT_REL | SHT_RELA => Entries::Stored(
                RelocSection::parse(bytes, 0, bytes.len(), section.kind == SHT_RELA, ctx).at(MALFORMED)?,
            ),
            // On ARM, assemblers leave part of the addend in the instruction, and part in the entry.
            kind if crel::TYPES.contains(&kind) && machine != header::EM_ARM => {
                let entries = crel::decode(bytes, ctx.is_big(), room).at(&section.name)?;
                room -= entries.len() as u64;
                Entries::Decoded(entries)
            }
            kind if holds_unknown_relocations(section) => Entries::Unknown(kind),
            _ => continue,
        };
        tables.push(Relocations { holder, target: section.info, entries });
    }
    Ok(tables)
}

/// Of a type that is not known, only the name or a tie to another section can tell.
fn holds_unknown_relocations(section: &Section) -> bool {
    let is_named_so = [".rel", ".crel"].iter().any(|prefix| section.name.starts_with(prefix));
    section.kind >= SHT_NUM
        && !RELR_TYPES.contains(&section.kind)
        && (is_named_so || section.has(SHF_INFO_LINK))
}
