//! What a case prepares besides its code: `[data]`, `[pool]` and `[registers]`.

use std::collections::BTreeMap;

use jitrig_link::hex;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::layout::{MAX_IMAGE_BYTES, PAGE};
use jitrig_model::image::{Access, Image, Segment, Symbol, SymbolKind};
use jitrig_model::{number, text};
use jitrig_targets::{AsmError, Assembly, Reg, assemble_within, dart};
use jitrig_vm::runtime::{Description, StandardRuntime};
use serde::Deserialize;

const BLOCK_ALIGNMENT: u64 = 16;

/// An integer, or a string that holds a place or an integer.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected an integer or a place")]
pub(super) enum Word {
    Signed(i64),
    Unsigned(u64),
    Text(String),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a list of words, or a table with one of `hex`, `asm` and `size`"
)]
pub(super) enum Block {
    Words(Vec<Word>),
    Hex { hex: String },
    Asm { asm: String },
    Zeros { size: u64 },
}

/// An object pool, laid out and pointed at as Dart's is.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pool {
    /// In slots. By default, just enough.
    size: Option<u32>,
    #[serde(default)]
    slots: BTreeMap<String, Word>,
}

impl Word {
    pub fn value(&self, image: &Image) -> Result<u64> {
        match self {
            Word::Signed(value) => Ok(*value as u64),
            Word::Unsigned(value) => Ok(*value),
            Word::Text(text) if text.trim().starts_with(|c: char| c.is_ascii_digit() || c == '-') => {
                Ok(number::parse(text)? as u64)
            }
            Word::Text(place) => match image.symbols.named(place.trim()) {
                Some(symbol) => Ok(symbol.entry().bits()),
                None => image.symbols.place(place),
            },
        }
    }

    fn bytes(&self, image: &Image) -> Result<Vec<u8>> {
        let (abi, value) = (image.isa.abi(), self.value(image)?);
        if abi.truncate(value) != value && abi.signed(value) != value as i64 {
            bail!("{value:#x} does not fit a word of {} bytes", abi.word);
        }
        Ok(value.to_le_bytes()[..abi.word as usize].to_vec())
    }
}

impl Block {
    pub fn words(&self) -> &[Word] {
        if let Block::Words(words) = self { words } else { &[] }
    }

    fn bytes(&self, image: &mut Image, address: u64, room: u64) -> Result<Vec<u8>> {
        match self {
            Block::Words(words) => {
                let each = words.iter().map(|word| word.bytes(image));
                Ok(each.collect::<Result<Vec<_>>>()?.concat())
            }
            Block::Hex { hex } => hex::parse(hex),
            Block::Asm { asm } => Ok(assemble_at(image, asm, address, room).at("asm")?.bytes),
            Block::Zeros { size } => Ok(vec![0; *size as usize]),
        }
    }

    /// Makes room for the block after everything else, and gives its address.
    fn reserve(&self, image: &mut Image) -> Result<u64> {
        let address = next_address(image);
        let size = match self {
            Block::Words(words) => words.len() as u64 * image.isa.word(),
            Block::Zeros { size } => *size,
            _ => self.bytes(image, address, room(image))?.len() as u64,
        };
        extend(image, address, size)?;
        Ok(address)
    }

    fn fill(&self, image: &mut Image, address: u64) -> Result<()> {
        image.check_inside(address, if let Block::Zeros { size } = self { *size } else { 0 })?;
        let room = image.segment_at(address).map_or(0, |segment| segment.range().end - address);
        let bytes = self.bytes(image, address, room)?;
        image.write(address, &bytes)
    }

    /// Room that was just reserved holds zeros already, and takes no memory until it is written.
    fn fill_new(&self, image: &mut Image, address: u64) -> Result<()> {
        if matches!(self, Block::Zeros { .. }) { Ok(()) } else { self.fill(image, address) }
    }

    /// Adds the block to the image, and gives its address.
    pub fn place(&self, image: &mut Image) -> Result<u64> {
        let address = self.reserve(image)?;
        self.fill_new(image, address)?;
        Ok(address)
    }
}

/// Imports the runtime's functions that these words name, as code that named them would.
pub(super) fn import_named<'a>(
    image: &mut Image,
    words: impl Iterator<Item = &'a Word>,
    data: &BTreeMap<String, Block>,
    description: Option<&Description>,
) -> Result<()> {
    for word in words {
        let Word::Text(name) = word else { continue };
        let name = name.trim();
        let is_served = || {
            StandardRuntime::names().any(|known| known == name)
                || description.is_some_and(|description| description.names().any(|known| known == name))
        };
        if image.symbols.named(name).is_none() && !data.contains_key(name) && is_served() {
            image.import(name)?;
        }
    }
    Ok(())
}

/// Assembles text that may name the image's symbols and the default runtime's imports.
pub(super) fn assemble_at(
    image: &mut Image,
    text: &str,
    address: u64,
    room: u64,
) -> Result<Assembly, AsmError> {
    let isa = image.isa;
    let base = image.symbols.code_at(address).bits();
    let mut resolve = |name: &str| match image.symbols.named(name) {
        // A branch to a label keeps the encoding of the function that the label is in.
        Some(symbol) if symbol.kind == SymbolKind::Label && !is_data(image, symbol.address) => {
            let around = image.symbols.function_at(symbol.address).unwrap_or(symbol);
            Some(around.entry().at(symbol.address).bits())
        }
        Some(symbol) => Some(symbol.entry().bits()),
        None if StandardRuntime::names().any(|known| known == name) => image.import(name).ok(),
        None => None,
    };
    assemble_within(isa, text, base, room, &mut resolve)
}

/// The bytes by which the image may still grow.
fn room(image: &Image) -> u64 {
    MAX_IMAGE_BYTES.saturating_sub(image.segments.iter().map(|segment| segment.size).sum())
}

fn is_data(image: &Image, address: u64) -> bool {
    image.declared_data.iter().any(|data| data.contains(&address))
}

fn last_data(image: &Image) -> Option<&Segment> {
    let is_last = |s: &&Segment| image.free_address() - s.range().end < PAGE;
    (image.segments.last().filter(is_last)).filter(|segment| segment.access == Access::DATA)
}

fn next_address(image: &Image) -> u64 {
    let end = last_data(image).map_or(image.free_address(), |data| data.range().end);
    end.next_multiple_of(BLOCK_ALIGNMENT)
}

fn extend(image: &mut Image, address: u64, size: u64) -> Result<()> {
    if size > room(image) {
        bail!("with it the image is larger than the limit of {} MiB", MAX_IMAGE_BYTES >> 20);
    }
    if last_data(image).is_none() {
        (image.segments).push(Segment::new(address, Vec::new(), Access::DATA));
    }
    if let Some(data) = image.segments.last_mut() {
        data.size = address + size.max(1) - data.address;
    }
    Ok(())
}

pub(super) fn name_data(image: &mut Image, name: &str, address: u64) {
    image.symbols.add(Symbol { name: name.to_owned(), address, size: 0, kind: SymbolKind::Data });
}

/// Adds the data and the pool to the image, and the registers' initial values.
pub(super) fn prepare(
    image: &mut Image,
    data: &BTreeMap<String, Block>,
    pool: Option<&Pool>,
    registers: &BTreeMap<String, Word>,
) -> Result<()> {
    image.name_patch_sites();

    // Every name is defined before any word is read, so that they can refer to each other.
    let mut blocks = Vec::new();
    for (name, block) in data {
        let address = find_room(image, name, block).at(format_args!("data.{name}"))?;
        blocks.push((name, block, address));
    }
    let mut values = Vec::new();
    if let Some(pool) = pool {
        values.push(pool.place(image).at("pool")?);
    }
    for (name, block, address) in blocks {
        block.fill(image, address).at(format_args!("data.{name}"))?;
    }
    let abi = image.isa.abi();
    for (name, word) in registers {
        let Some(reg) = abi.register(name).filter(|&reg| reg != abi.sp) else {
            let known = abi.names.iter().copied();
            bail!(
                "registers: `{name}` is not a register that a case can set{}",
                text::suggestion(name, known)
            );
        };
        values.push((reg, word.value(image).at(format_args!("registers.{name}"))?));
    }
    image.registers = values;
    Ok(())
}

/// A name that is a place already keeps its address, and the block replaces what is there.
fn find_room(image: &mut Image, name: &str, block: &Block) -> Result<u64> {
    match image.symbols.named(name).map(|symbol| symbol.kind) {
        Some(SymbolKind::Import) => {
            bail!(
                "the code uses `{name}` and does not define it; give it a label there, or pass it in a register"
            )
        }
        None if !name.contains(['+', '-']) => {
            let address = block.reserve(image)?;
            name_data(image, name, address);
            Ok(address)
        }
        _ => image.symbols.place(name),
    }
}

impl Pool {
    pub fn words(&self) -> impl Iterator<Item = &Word> {
        self.slots.values()
    }

    /// Gives the pool register and its value.
    fn place(&self, image: &mut Image) -> Result<(Reg, u64)> {
        let layout = dart::conventions(image.isa).pool;
        let mut slots = Vec::new();
        for (index, word) in &self.slots {
            match u32::try_from(number::parse(index)?) {
                Ok(index) if self.size.is_none_or(|size| index < size) => slots.push((index, word)),
                _ => bail!("slot {index} is outside the pool"),
            }
        }
        let last = slots.iter().map(|&(index, _)| index).max().unwrap_or(0);
        let size = layout.offset(self.size.unwrap_or(last)) + layout.tag + layout.word;
        let address = next_address(image);
        extend(image, address, size)?;
        let pointer = address + layout.tag;
        name_data(image, "pool", pointer);
        for &(index, _) in &slots {
            name_data(image, &format!("pool_{index}"), pointer + layout.offset(index));
        }
        for (index, word) in slots {
            let bytes = word.bytes(image).at(format_args!("slot {index}"))?;
            image.write(pointer + layout.offset(index), &bytes)?;
        }
        Ok((layout.register, pointer))
    }
}
