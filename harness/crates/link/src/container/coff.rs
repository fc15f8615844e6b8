//! Reads all of a COFF object, and the sections of a PE file.

use std::borrow::Cow;

use goblin::elf::section_header::*;
use goblin::elf::{Reloc, sym};
use jitrig_model::bytes::Reader;
use jitrig_model::error::{Context, Result, bail};
use jitrig_targets::Isa;
use jitrig_targets::relocation::{Translated, from_coff};

use super::object::{
    Block, Container, Entries, Home, Kind, MAX_LOADED_SEGMENTS, NameTable, Object, Relocations, Section,
    Symbol, UNTRANSLATED, Unclaimed, name_in, slice,
};

const SYMBOL_BYTES: usize = 18;
const RELOCATION_BYTES: u64 = 10;

const UNINITIALISED: u32 = 0x80;
const NOT_LOADED: u32 = 0x0200_0a00;
const COMDAT: u32 = 0x1000;
const MANY_RELOCATIONS: u32 = 0x0100_0000;
const EXECUTE: u32 = 0x2000_0000;
const WRITE: u32 = 0x8000_0000;

/// Where the COFF header of a PE file is.
pub(super) fn header_in_pe(bytes: &[u8]) -> Option<usize> {
    let signature = u32::from_le_bytes(*bytes.get(0x3c..)?.first_chunk()?) as usize;
    bytes.get(signature..)?.starts_with(b"PE\0\0").then_some(signature + 4)
}

/// The error does not name the file.
pub(super) fn parse(name: String, isa: Isa, bytes: &[u8]) -> Result<Object<'_>> {
    let mut reader = Reader::new(bytes);
    let start = bytes.starts_with(b"MZ").then(|| header_in_pe(bytes)).flatten();
    reader.bytes(start.unwrap_or(0) + 2, "the COFF header")?;
    let sections = reader.u16("the count of sections")?;
    let [_, symbols_at, symbols] = reader.array(|reader| reader.u32("the COFF header"))?;
    let [optional_size, _] = reader.array(|reader| reader.u16("the COFF header"))?;
    let mut optional = reader.part(optional_size.into(), "the optional header")?;
    let (kind, base) = match start {
        Some(_) => (
            Kind::Executable { movable: false },
            optional.array::<_, 4>(|header| header.u64("the image's base"))?[3],
        ),
        None => (Kind::Relocatable, 0),
    };
    let symbols =
        slice(bytes, symbols_at.into(), u64::from(symbols) * SYMBOL_BYTES as u64).at("the symbol table")?;
    let names = NameTable::new(bytes.get(symbols_at as usize + symbols.len()..).unwrap_or_default());
    let object = Object::empty(name, isa, Container::Coff, kind);
    let mut file =
        File { bytes, object, base, names, unclaimed: Unclaimed(bytes.len()), is_comdat: Vec::new() };
    for index in 1..=sections {
        file.section(&mut reader).at(format_args!("section {index}"))?;
    }
    if !file.object.is_linked() {
        file.symbols(symbols.as_chunks().0)?;
    } else if file.object.loads.len() > MAX_LOADED_SEGMENTS {
        bail!("it has more than {MAX_LOADED_SEGMENTS} loadable sections");
    }
    Ok(file.object)
}

struct File<'a> {
    bytes: &'a [u8],
    object: Object<'a>,
    base: u64,
    names: NameTable<'a>,
    unclaimed: Unclaimed,
    /// By section.
    is_comdat: Vec<bool>,
}

impl<'a> File<'a> {
    fn section(&mut self, header: &mut Reader<'a>) -> Result<()> {
        let name = name_in(header.bytes(8, "its name")?);
        let name = match name.strip_prefix('/').and_then(|offset| offset.parse().ok()) {
            Some(offset) if !self.object.is_linked() => self.names.at(offset)?,
            _ => name,
        };
        let [in_memory, address, in_file, offset, relocations, _, counts, attributes] =
            header.array(|header| header.u32("its header"))?;
        let size = if self.object.is_linked() { in_memory } else { in_file };
        let stored = if attributes & UNINITIALISED == 0 { in_file.min(size) } else { 0 };
        let stored = self.unclaimed.take(self.bytes, offset.into(), stored.into())?;
        let alignment = (attributes >> 20 & 15).checked_sub(1).unwrap_or(4);
        let block =
            Block::new(self.base.saturating_add(address.into()), size.into(), 1 << alignment, stored)?;
        // Frames are worked out from the code, so Windows's unwind tables are not needed.
        let is_loaded =
            attributes & NOT_LOADED == 0 && !name.starts_with(".pdata") && !name.starts_with(".xdata");
        let flags = [
            (is_loaded, SHF_ALLOC),
            (attributes & EXECUTE != 0, SHF_EXECINSTR),
            (attributes & WRITE != 0, SHF_WRITE),
        ];
        let flags = flags.into_iter().filter(|&(has, _)| has).map(|(_, flag)| u64::from(flag)).sum();
        let section = Section { name, kind: SHT_PROGBITS, flags, info: 0, block };
        if !self.object.is_linked() {
            let entries =
                self.relocations(relocations.into(), (counts & 0xffff).into(), attributes, stored)?;
            let index = self.object.sections.len();
            self.object.relocations.push(Relocations { holder: index, target: index, entries });
        } else if is_loaded {
            self.object.loads.push((block, section.access()));
        }
        self.object.sections.push(section);
        self.is_comdat.push(attributes & COMDAT != 0);
        Ok(())
    }

    fn relocations(
        &mut self,
        mut offset: u64,
        mut count: u64,
        attributes: u32,
        section: &[u8],
    ) -> Result<Entries<'a>> {
        if attributes & MANY_RELOCATIONS != 0 {
            // The first entry holds the count, its own included.
            let all =
                Reader::new(slice(self.bytes, offset, RELOCATION_BYTES)?).u32("the count of relocations")?;
            (offset, count) = (offset + RELOCATION_BYTES, all.saturating_sub(1).into());
        }
        let mut table = Reader::new(self.unclaimed.take(self.bytes, offset, count * RELOCATION_BYTES)?);
        let entries = table.repeat(count, |table| {
            let ([offset, symbol], kind) =
                (table.array(|table| table.u32("a relocation"))?, table.u16("a relocation")?);
            let (r_type, addend) =
                match from_coff(self.object.isa, kind, section.get(offset as usize..).unwrap_or_default()) {
                    Some(Translated::Elf { number, addend }) => (number, addend),
                    _ => (UNTRANSLATED + u32::from(kind), 0),
                };
            Ok(Reloc { r_offset: offset.into(), r_addend: Some(addend), r_sym: symbol as usize + 1, r_type })
        });
        Ok(Entries::Decoded(entries?))
    }

    /// An auxiliary record keeps its place, so that each symbol's index is its own plus 1.
    fn symbols(&mut self, table: &'a [[u8; SYMBOL_BYTES]]) -> Result<()> {
        self.object.symbols = vec![Symbol::NONE; table.len() + 1];
        let mut index = 0;
        while let Some(entry) = table.get(index) {
            const WEAK_EXTERNAL: u8 = 105;
            let mut symbol = self.symbol(entry).at(format_args!("symbol {index}"))?;
            // A weak name stands for the symbol that its auxiliary record gives, if that is defined here.
            let default = table.get(index + 1).filter(|_| entry[16] == WEAK_EXTERNAL);
            let default =
                default.and_then(|record| table.get(u32::from_le_bytes(*record.first_chunk()?) as usize));
            if let Some(default) = default {
                let default = self.symbol(default).at(format_args!("symbol {index}"))?;
                let home = if default.home == Home::Absolute { Home::Undefined } else { default.home };
                symbol = Symbol { name: symbol.name, binding: sym::STB_WEAK, home, ..default };
            }
            self.object.symbols[index + 1] = symbol;
            index += 1 + usize::from(entry[17]);
        }
        Ok(())
    }

    fn symbol(&mut self, entry: &'a [u8; SYMBOL_BYTES]) -> Result<Symbol<'a>> {
        const EXTERNAL: u8 = 2;
        const FUNCTION: u16 = 0x20;
        const ABSOLUTE: u16 = 0xffff;
        const DEBUG: u16 = 0xfffe;
        let mut entry = Reader::new(entry);
        let name: Cow<str> = match entry.bytes(8, "its name")? {
            [0, 0, 0, 0, offset @ ..] => self.names.at(Reader::new(offset).u32("its name")? as usize)?,
            short => name_in(short),
        };
        let value = entry.u32("its value")?.into();
        let [section, kind] = entry.array(|entry| entry.u16("its section and type"))?;
        let [class, records] = entry.array(|entry| entry.u8("its class"))?;
        let is_repeated = self.is_comdat.get(usize::from(section).wrapping_sub(1)).copied();
        let binding = match class {
            EXTERNAL if is_repeated == Some(true) || name.starts_with(".weak.") => sym::STB_WEAK,
            EXTERNAL => sym::STB_GLOBAL,
            _ => sym::STB_LOCAL,
        };
        let kind = if kind == FUNCTION { sym::STT_FUNC } else { sym::STT_NOTYPE };
        let symbol = Symbol { name, home: Home::Undefined, value, size: 0, kind, binding };
        Ok(match section {
            0 if value > 0 => Symbol { home: Home::Common, size: value, value: 16, ..symbol },
            0 => symbol,
            ABSOLUTE | DEBUG => Symbol { home: Home::Absolute, ..symbol },
            _ if is_repeated.is_none() => bail!("it lies in section {section}, which does not exist"),
            _ if symbol.is_local() && kind == sym::STT_NOTYPE && records > 0 => {
                Symbol::for_section(usize::from(section) - 1)
            }
            _ => Symbol { home: Home::Section(usize::from(section) - 1), ..symbol },
        })
    }
}
