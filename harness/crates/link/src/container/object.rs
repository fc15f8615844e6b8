//! One file of code, whatever its container. Kinds, flags and relocations have ELF's numbers.

use std::borrow::Cow;

use goblin::elf::section_header::{SHF_EXECINSTR, SHF_WRITE};
use goblin::elf::{Reloc, RelocSection, sym};
use jitrig_model::error::{Result, bail};
use jitrig_model::image::Access;
use jitrig_targets::Isa;

/// For all the names of one file, which can share their bytes there.
const MAX_NAME_BYTES: usize = 256 << 20;
/// For the tables of one file that are unpacked, where an entry can take a single byte.
pub(super) const MAX_DECODED_RELOCATIONS: u64 = 1 << 22;

pub struct Object<'a> {
    pub name: String,
    pub isa: Isa,
    pub(crate) machine: u16,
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

    pub fn access(&self) -> Access {
        Access { write: self.has(SHF_WRITE), execute: self.has(SHF_EXECINSTR) }
    }
}

impl Symbol<'_> {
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
