//! Reads a 64-bit Mach-O file: all of an object, and the segments of a linked file.

use std::borrow::Cow;

use goblin::elf::section_header::*;
use goblin::elf::{Reloc, sym};
use jitrig_model::bytes::Reader;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::Access;
use jitrig_targets::Isa;
use jitrig_targets::relocation::{Translated, from_mach_o};

use super::object::{
    Block, Container, Entries, Home, Kind, MAX_LOADED_SEGMENTS, NameTable, Object, Relocations, Section,
    Symbol, UNTRANSLATED, Unclaimed, name_in, slice,
};

const MH_OBJECT: u32 = 1;
const LC_SYMTAB: u32 = 2;
const LC_SEGMENT_64: u32 = 0x19;
/// Symbols number the sections in one byte.
const MAX_SECTIONS: usize = 255;

/// The error does not name the file.
pub(super) fn parse(name: String, isa: Isa, bytes: &[u8]) -> Result<Object<'_>> {
    let mut reader = Reader::new(bytes);
    let mut header = reader.part(32, "the Mach-O header")?;
    header.bytes(12, "the processor")?;
    let (is_object, commands) =
        (header.u32("the file's type")? == MH_OBJECT, header.u32("the count of commands")?);
    let kind = if is_object { Kind::Relocatable } else { Kind::Executable { movable: false } };
    let object = Object::empty(name, isa, Container::MachO, kind);
    let mut file = File { bytes, object, unclaimed: Unclaimed(bytes.len()), relocations: Vec::new() };
    let mut symbol_table = None;
    for _ in 0..commands {
        let (kind, size) = (reader.u32("a load command")?, reader.u32("a load command's size")?);
        let command = reader.part((size as usize).wrapping_sub(8), "a load command")?;
        match kind {
            LC_SEGMENT_64 => file.segment(command)?,
            LC_SYMTAB => symbol_table = Some(command),
            _ => {}
        }
    }
    if is_object {
        symbol_table.map(|command| file.symbols(command)).transpose().at("the symbol table")?;
        file.translate_relocations()?;
    }
    Ok(file.object)
}

struct File<'a> {
    bytes: &'a [u8],
    object: Object<'a>,
    unclaimed: Unclaimed,
    /// By section.
    relocations: Vec<&'a [[u8; 8]]>,
}

impl<'a> File<'a> {
    fn segment(&mut self, mut command: Reader<'a>) -> Result<()> {
        let name = name_in(command.bytes(16, "a segment's name")?);
        let [address, size, offset, stored] = command.array(|command| command.u64("a segment's extent"))?;
        let [_, protection, sections, _] = command.array(|command| command.u32("a segment's attributes"))?;
        if self.object.is_linked() && protection != 0 {
            let block =
                slice(self.bytes, offset, stored).and_then(|bytes| Block::new(address, size, 1, bytes));
            let access = Access { write: protection & 2 != 0, execute: protection & 4 != 0 };
            self.object.loads.push((block.at(format_args!("segment {name}"))?, access));
        }
        if self.object.loads.len() > MAX_LOADED_SEGMENTS
            || self.object.sections.len() + sections as usize > MAX_SECTIONS
        {
            bail!("it has more than {MAX_LOADED_SEGMENTS} loadable segments or {MAX_SECTIONS} sections");
        }
        (0..sections).try_for_each(|_| self.section(&mut command))
    }

    fn section(&mut self, command: &mut Reader<'a>) -> Result<()> {
        const ZERO_FILL: [u32; 3] = [0x1, 0xc, 0x12];
        const CONSTRUCTORS: u32 = 0x9;
        const INSTRUCTIONS: u32 = 0x8000_0400;
        const DEBUG: u32 = 0x0200_0000;
        let name = name_in(command.bytes(16, "a section's name")?);
        let segment = name_in(command.bytes(16, "a section's segment")?);
        let [address, size] = command.array(|command| command.u64("a section's extent"))?;
        let [offset, alignment, relocations, count, flags, ..] =
            command.array::<_, 8>(|command| command.u32("a section's attributes"))?;
        let kind = match flags & 0xff {
            kind if ZERO_FILL.contains(&kind) => SHT_NOBITS,
            CONSTRUCTORS => SHT_INIT_ARRAY,
            _ => SHT_PROGBITS,
        };
        let place = format_args!("section {name}");
        let stored = self
            .unclaimed
            .take(self.bytes, offset.into(), if kind == SHT_NOBITS { 0 } else { size })
            .at(place)?;
        let block = Block::new(address, size, 1 << alignment.min(63), stored).at(place)?;
        let relocations = self.unclaimed.take(self.bytes, relocations.into(), 8 * u64::from(count));
        self.relocations.push(relocations.at(place)?.as_chunks().0);
        let flags = match () {
            _ if flags & DEBUG != 0 => 0,
            _ if flags & INSTRUCTIONS != 0 => SHF_ALLOC | SHF_EXECINSTR,
            _ if segment == "__TEXT" => SHF_ALLOC,
            _ => SHF_ALLOC | SHF_WRITE,
        };
        let name = name.strip_prefix("__").map_or(name.clone(), |rest| format!(".{rest}").into());
        self.object.sections.push(Section { name, kind, flags: flags.into(), info: 0, block });
        Ok(())
    }

    fn symbols(&mut self, mut command: Reader) -> Result<()> {
        let [offset, count, names, names_size] = command.array(|command| command.u32("its command"))?;
        let mut names = NameTable::new(slice(self.bytes, names.into(), names_size.into())?);
        let mut table = Reader::new(slice(self.bytes, offset.into(), 16 * u64::from(count))?);
        for index in 0..count {
            let symbol = self.symbol(&mut table, &mut names).at(format_args!("symbol {index}"))?;
            self.object.symbols.push(symbol);
        }
        Ok(())
    }

    fn symbol(&self, table: &mut Reader, names: &mut NameTable<'a>) -> Result<Symbol<'a>> {
        const EXTERNAL: u8 = 0x01;
        const WEAK: u16 = 0xc0;
        let name = names.at(table.u32("its name")? as usize)?;
        let (flags, ordinal) = (table.u8("its type")?, usize::from(table.u8("its section")?));
        let (description, value) = (table.u16("its description")?, table.u64("its value")?);
        let binding = match (flags & EXTERNAL, description & WEAK) {
            (0, _) => sym::STB_LOCAL,
            (_, 0) => sym::STB_GLOBAL,
            _ => sym::STB_WEAK,
        };
        // C's names have an underscore, and the assembler's own labels a letter.
        let is_private = binding == sym::STB_LOCAL && name.starts_with(['l', 'L']);
        let name = match name {
            _ if is_private => format!(".L{name}").into(),
            Cow::Borrowed(name) => name.strip_prefix('_').unwrap_or(name).into(),
            Cow::Owned(name) => name.strip_prefix('_').unwrap_or(&name).to_owned().into(),
        };
        let symbol = Symbol { name, home: Home::Undefined, value, size: 0, kind: sym::STT_NOTYPE, binding };
        Ok(match flags & 0xee {
            0 if value > 0 => Symbol {
                home: Home::Common,
                size: value,
                value: 1 << (description >> 8 & 15).max(3),
                ..symbol
            },
            0x2 => Symbol { home: Home::Absolute, ..symbol },
            0xe => {
                let Some(section) = self.object.sections.get(ordinal.wrapping_sub(1)) else {
                    bail!("it lies in section {ordinal}, which does not exist");
                };
                let kind =
                    if section.has(SHF_EXECINSTR) && !is_private { sym::STT_FUNC } else { sym::STT_NOTYPE };
                Symbol {
                    home: Home::Section(ordinal - 1),
                    value: value.wrapping_sub(section.block.address),
                    kind,
                    ..symbol
                }
            }
            _ => symbol,
        })
    }

    /// Adds a symbol for each section, for the entries that name one.
    fn translate_relocations(&mut self) -> Result<()> {
        let own_symbols = self.object.symbols.len();
        self.object.symbols.extend((0..self.object.sections.len()).map(Symbol::for_section));
        for (index, stored) in self.relocations.iter().enumerate() {
            let mut translator =
                Translator { object: &self.object, own_symbols, section: index, pending: None };
            let entries = stored.iter().filter_map(|&entry| translator.entry(entry).transpose());
            let entries = entries.collect::<Result<_>>().at(&self.object.sections[index].name)?;
            self.object.relocations.push(Relocations {
                holder: index,
                target: index,
                entries: Entries::Decoded(entries),
            });
        }
        // Relocations count from 1, as ELF's do.
        self.object.symbols.insert(0, Symbol::NONE);
        Ok(())
    }
}

/// Translates one section's relocations.
struct Translator<'a> {
    object: &'a Object<'a>,
    own_symbols: usize,
    section: usize,
    /// What the entry before this one does to it: another type, and more addend.
    pending: Option<(Option<u32>, i64)>,
}

impl Translator<'_> {
    /// `None` for the first of a pair.
    fn entry(&mut self, entry: [u8; 8]) -> Result<Option<Reloc>> {
        let (offset, bits) =
            (u64::from_le_bytes(entry) & 0xffff_ffff, (u64::from_le_bytes(entry) >> 32) as u32);
        let (is_relative, size, is_symbol, kind) =
            (bits >> 24 & 1 == 1, 1 << (bits >> 25 & 3), bits >> 27 & 1 == 1, bits >> 28);
        let section = &self.object.sections[self.section];
        let Ok(field) = slice(section.block.bytes, offset, size) else {
            bail!("the relocation at {offset:#x} runs past the end of its section");
        };
        let translated = from_mach_o(self.object.isa, kind as u8, is_relative, field);
        if translated == Some(Translated::Addend) {
            self.pending = Some((None, i64::from((bits << 8) as i32 >> 8)));
            return Ok(None);
        }
        let number = (bits & 0xff_ffff) as usize;
        let index = if is_symbol { number } else { (self.own_symbols + number).wrapping_sub(1) };
        let Some(symbol) = self.object.symbols.get(index) else {
            bail!("the relocation at {offset:#x} names a symbol or section that does not exist");
        };
        let home = match symbol.home {
            Home::Section(home) => Some((home, &self.object.sections[home])),
            _ => None,
        };
        // A field that names a section holds the address that its target has in the file.
        let target = home.map_or(0, |(_, home)| home.block.address.wrapping_add(symbol.value)) as i64;
        let place = (section.block.address + offset) as i64;
        let in_field = match (is_symbol, is_relative) {
            (true, _) => 0,
            (false, false) => target,
            (false, true) => target.wrapping_sub(place + size as i64),
        };
        let (paired_type, more) = self.pending.take().unwrap_or_default();
        let (r_type, addend) = match translated {
            Some(Translated::Subtrahend(number)) => {
                let moves_with_place = home.is_some_and(|(index, home)| {
                    index == self.section || home.is_read_only() && section.is_read_only()
                });
                let number = if moves_with_place { number } else { UNTRANSLATED + kind };
                self.pending = Some((Some(number), place.wrapping_sub(target).wrapping_add(in_field)));
                return Ok(None);
            }
            Some(Translated::Elf { number, addend }) => (paired_type.unwrap_or(number), addend),
            _ => (UNTRANSLATED + kind, 0),
        };
        let addend = addend.wrapping_sub(in_field).wrapping_add(more);
        Ok(Some(Reloc { r_offset: offset, r_addend: Some(addend), r_sym: index + 1, r_type }))
    }
}
