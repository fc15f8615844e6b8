//! One file of code, whatever its container. Kinds, flags and relocations have ELF's numbers.

use std::borrow::Cow;
use std::ops::Range;

use goblin::elf::section_header::{SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE};
use goblin::elf::{Reloc, RelocSection, sym};
use jitrig_model::error::{Result, bail};
use jitrig_model::image::layout::MAX_IMAGE_BYTES;
use jitrig_model::image::{Access, Segment};
use jitrig_targets::Isa;

/// For all the names of one file, which can share their bytes there.
const MAX_NAME_BYTES: usize = 256 << 20;
pub(super) const MAX_LOADED_SEGMENTS: usize = 64;
/// Is added to a relocation type that ELF has nothing like.
pub(crate) const UNTRANSLATED: u32 = 1 << 31;
/// For the tables of one file that are unpacked, where an entry can take a single byte.
pub(super) const MAX_DECODED_RELOCATIONS: u64 = 1 << 22;

pub struct Object<'a> {
    pub name: String,
    pub isa: Isa,
    pub container: Container,
    pub(crate) kind: Kind,
    pub(crate) sections: Vec<Section<'a>>,
    pub(crate) symbols: Vec<Symbol<'a>>,
    pub(crate) dynamic_symbols: Vec<Symbol<'a>>,
    pub(crate) relocations: Vec<Relocations<'a>>,
    /// What a linked file maps.
    pub(crate) loads: Vec<(Block<'a>, Access)>,
    /// A linked file's thread-local data.
    pub(crate) thread_data: Option<Block<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Elf,
    MachO,
    /// PE too.
    Coff,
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
    /// As linked. In a relocatable object it is 0, but for Mach-O.
    pub address: u64,
    /// At least `bytes.len()`; the rest is zero.
    pub size: u64,
    /// A power of two.
    pub alignment: u64,
    pub bytes: &'a [u8],
}

pub(crate) struct Section<'a> {
    pub name: Cow<'a, str>,
    pub kind: u32,
    pub flags: u64,
    /// A group's signature symbol.
    pub info: usize,
    pub block: Block<'a>,
}

#[derive(Clone)]
pub(crate) struct Symbol<'a> {
    pub name: Cow<'a, str>,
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

    pub fn is_read_only(&self) -> bool {
        self.has(SHF_ALLOC) && !self.has(SHF_WRITE)
    }

    pub fn access(&self) -> Access {
        Access { write: self.has(SHF_WRITE), execute: self.has(SHF_EXECINSTR) }
    }
}

impl Symbol<'_> {
    pub const NONE: Self = Symbol {
        name: Cow::Borrowed(""),
        home: Home::Undefined,
        value: 0,
        size: 0,
        kind: sym::STT_NOTYPE,
        binding: sym::STB_LOCAL,
    };

    pub fn for_section(index: usize) -> Self {
        Symbol { home: Home::Section(index), kind: sym::STT_SECTION, ..Symbol::NONE }
    }

    pub fn is_local(&self) -> bool {
        self.binding == sym::STB_LOCAL
    }

    /// Whether it only marks where A32, Thumb, A64 or data starts.
    pub fn is_mapping(&self) -> bool {
        self.is_local() && matches!(self.name.split('.').next(), Some("$a" | "$d" | "$t" | "$x"))
    }

    pub fn is_weak(&self) -> bool {
        self.binding == sym::STB_WEAK
    }

    pub fn is_thread_local(&self) -> bool {
        self.kind == sym::STT_TLS
    }
}

/// One table of relocations.
pub(crate) struct Relocations<'a> {
    /// The section that holds it.
    pub holder: usize,
    /// The section that it applies to, in a relocatable object.
    pub target: usize,
    pub entries: Entries<'a>,
}

pub(crate) enum Entries<'a> {
    Stored(RelocSection<'a>),
    Decoded(Vec<Reloc>),
    /// In a format that has this section type.
    Unknown(u32),
}

impl Relocations<'_> {
    pub fn len(&self) -> usize {
        match &self.entries {
            Entries::Stored(table) => table.len(),
            Entries::Decoded(entries) => entries.len(),
            Entries::Unknown(_) => 0,
        }
    }

    pub fn iter(&self) -> Result<Box<dyn Iterator<Item = Reloc> + '_>> {
        Ok(match &self.entries {
            Entries::Stored(table) => Box::new(table.iter()),
            Entries::Decoded(entries) => Box::new(entries.iter().copied()),
            Entries::Unknown(kind) => bail!("relocations in a section of type {kind:#x} are not supported"),
        })
    }
}

/// Names that each end with a zero.
pub(super) struct NameTable<'a> {
    bytes: &'a [u8],
    taken: usize,
}

impl<'a> NameTable<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        NameTable { bytes, taken: 0 }
    }

    pub fn at(&mut self, offset: usize) -> Result<Cow<'a, str>> {
        let Some(rest) = self.bytes.get(offset..) else {
            bail!("its name lies outside the table of names");
        };
        let name = name_in(rest);
        self.taken += name.len();
        if self.taken > MAX_NAME_BYTES {
            bail!("the names up to this one take more than {} MiB", MAX_NAME_BYTES >> 20);
        }
        Ok(name)
    }
}

/// The text before the first zero. A byte that is not UTF-8 is written `\xNN`, so that names stay distinct.
pub(super) fn name_in(bytes: &[u8]) -> Cow<'_, str> {
    let name = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    str::from_utf8(name).map(Cow::Borrowed).unwrap_or_else(|_| {
        name.utf8_chunks()
            .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
            .collect()
    })
}

impl<'a> Object<'a> {
    pub(super) fn empty(name: String, isa: Isa, container: Container, kind: Kind) -> Self {
        Object {
            name,
            isa,
            container,
            kind,
            sections: Vec::new(),
            symbols: Vec::new(),
            dynamic_symbols: Vec::new(),
            relocations: Vec::new(),
            loads: Vec::new(),
            thread_data: None,
        }
    }

    pub fn is_linked(&self) -> bool {
        self.kind != Kind::Relocatable
    }

    /// The stored bytes of the first section with this name. Mach-O's `__name` is `.name`.
    pub fn section(&self, name: &str) -> Option<&'a [u8]> {
        self.sections.iter().find(|section| section.name == name).map(|section| section.block.bytes)
    }

    /// The name and the extent, as the file has it, of each function in the section with this name.
    pub fn functions_in(&self, section: &str) -> impl Iterator<Item = (&str, Range<u64>)> {
        let home = self.sections.iter().position(|own| own.name == section).map(Home::Section);
        let functions = self.symbols.iter().filter(move |s| s.kind == sym::STT_FUNC && Some(s.home) == home);
        functions
            .map(|function| (&*function.name, function.value..function.value.saturating_add(function.size)))
    }

    /// What a linked file maps, at the addresses that it was linked for and with no relocation applied.
    pub fn segments(&self) -> Result<Vec<Segment>> {
        if self.loads.iter().map(|(block, _)| block.bytes.len() as u64).sum::<u64>() > MAX_IMAGE_BYTES {
            bail!("code and data take more than the limit of {} MiB", MAX_IMAGE_BYTES >> 20);
        }
        let segment = |&(Block { address, size, bytes, .. }, access): &(Block, Access)| Segment {
            address,
            size,
            bytes: bytes.to_vec(),
            access,
        };
        Ok(self.loads.iter().map(segment).collect())
    }

    /// Whether a section must keep its distance from the others like it. Mach-O has no relocation for
    /// some references among those that are read-only.
    pub(crate) fn is_pinned(&self, section: &Section) -> bool {
        self.container == Container::MachO && section.is_read_only()
    }

    /// The symbols that other files can see or must supply.
    pub(crate) fn globals(&self) -> impl Iterator<Item = &Symbol<'a>> {
        let all = self.dynamic_symbols.iter().chain(&self.symbols);
        all.filter(|symbol| !symbol.is_local() && !symbol.name.is_empty())
    }

    /// The global names that it defines, each with its value in the file.
    pub fn definitions(&self) -> impl Iterator<Item = (&str, u64)> {
        self.globals().filter(|s| s.home != Home::Undefined).map(|s| (&*s.name, s.value))
    }

    /// The names that other files must supply.
    pub fn needs(&self) -> impl Iterator<Item = &str> {
        self.globals().filter(|s| s.home == Home::Undefined && !s.is_weak()).map(|s| &*s.name)
    }

    /// A symbol's name for messages; a section's symbol has none of its own.
    pub(crate) fn name_of<'s>(&'s self, symbol: &'s Symbol) -> &'s str {
        match symbol.home {
            Home::Section(index) if symbol.name.is_empty() => &self.sections[index].name,
            _ => &symbol.name,
        }
    }
}

impl<'a> Block<'a> {
    pub fn new(address: u64, size: u64, alignment: u64, bytes: &'a [u8]) -> Result<Self> {
        const MAX_ALIGNMENT: u64 = 1 << 24;
        /// The most that a process can have.
        const ADDRESS_LIMIT: u64 = 1 << 48;
        let alignment = alignment.max(1);
        if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT {
            bail!("its alignment, {alignment:#x}, is not a power of two up to {MAX_ALIGNMENT:#x}");
        }
        if address.saturating_add(size) > ADDRESS_LIMIT {
            bail!("its {size:#x} bytes at address {address:#x} do not lie below {ADDRESS_LIMIT:#x}");
        }
        if size < bytes.len() as u64 {
            bail!("it is larger in the file than in memory");
        }
        Ok(Block { address, size, alignment, bytes })
    }
}

pub(super) fn slice(bytes: &[u8], offset: u64, size: u64) -> Result<&[u8]> {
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

/// Refuses parts that, together, are larger than their file. Otherwise a small file could ask for
/// any amount of work.
pub(super) struct Unclaimed(pub usize);

impl Unclaimed {
    pub fn take<'a>(&mut self, bytes: &'a [u8], offset: u64, size: u64) -> Result<&'a [u8]> {
        let part = slice(bytes, offset, size)?;
        let Some(left) = self.0.checked_sub(part.len()) else {
            bail!("the sections up to this one overlap in the file");
        };
        self.0 = left;
        Ok(part)
    }
}
