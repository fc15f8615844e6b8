//! How a word says whether it is a reference.

use jitrig_targets::Isa;

use crate::error::{Result, bail};
use crate::image::Image;

/// A word is a reference if `word & mask == value`. Its address is then `word & !mask`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tag {
    pub mask: u64,
    pub value: u64,
}

impl Tag {
    /// Refuses a tag that no word has, or that would spoil the address past a `header`.
    pub fn checked(image: &Image, mask: i64, value: i64, header: u64) -> Result<Tag> {
        let (mask, value) = (image.word_for(mask)?, image.word_for(value)?);
        // Objects are aligned to 16 bytes, and lie below 2^47.
        let addresses = image.isa.abi().truncate(0x7fff_ffff_fff0) | header & 0xf;
        if value & !mask != 0 {
            bail!("the value {value:#x} has bits outside its mask {mask:#x}");
        } else if mask & addresses != 0 {
            bail!("the mask {mask:#x} covers bits that addresses need: {addresses:#x}");
        }
        Ok(Tag { mask, value })
    }
}

/// By default every word is a reference to an object's first byte, and 0 is null.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tagging {
    /// Not empty. A word that matches none of these is an immediate.
    pub references: Vec<Tag>,
    /// Bytes of an object that come before the address in a reference to it.
    pub header: u64,
    /// Whether a reference may point anywhere inside its object.
    pub interior: bool,
    /// Whether a reference may hold any address outside the heap. The image's data is always fine.
    pub outside_heap: bool,
    /// Whether it may not even hold the address of the image's code or data.
    pub heap_only: bool,
    pub compression: Option<Compression>,
}

/// A compressed reference is 32 bits: 0 for null, or `(reference - base) >> shift`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    pub base: u64,
    pub shift: u8,
}

impl Compression {
    pub const BYTES: u64 = 4;
    const MAX_SHIFT: u8 = 3;

    /// The base is such that a compressed reference looks like no address, nor like half of one.
    pub fn new(isa: Isa, shift: u8) -> Self {
        let base = match (isa.word(), shift) {
            (4, 0) => 0x6000_0000,
            (4, _) => 0x0100_0000,
            _ => 0x2a00_8000_0000,
        };
        Compression { base, shift }
    }

    /// The reference for the low 32 of these bits. It may not fit in a word.
    #[inline]
    pub fn widen(self, bits: u64) -> u64 {
        match bits as u32 {
            0 => 0,
            narrow => self.base + (u64::from(narrow) << self.shift),
        }
    }

    #[inline]
    pub fn compress(self, reference: u64) -> u64 {
        if reference == 0 { 0 } else { u64::from((reference.wrapping_sub(self.base) >> self.shift) as u32) }
    }
}

impl Default for Tagging {
    fn default() -> Self {
        Tagging {
            references: vec![Tag::default()],
            header: 0,
            interior: false,
            outside_heap: false,
            heap_only: false,
            compression: None,
        }
    }
}

impl Tagging {
    /// Refuses what contradicts itself.
    pub fn checked(self) -> Result<Tagging> {
        if self.heap_only && self.outside_heap {
            bail!("`heap_only` and `outside_heap` exclude each other");
        }
        match self.compression.map(|compression| compression.shift) {
            Some(shift) if shift > Compression::MAX_SHIFT => {
                bail!("compressed: the shift {shift} is not from 0 to {}", Compression::MAX_SHIFT)
            }
            Some(1..) if self.has_immediates() => bail!("compressed: with tags, the shift must be 0"),
            Some(shift) if !self.header.is_multiple_of(1 << shift) => {
                bail!(
                    "compressed: a shift of {shift} needs a header that is a multiple of {} bytes",
                    1 << shift
                )
            }
            Some(_) if self.references.iter().any(|tag| tag.mask > u32::MAX.into()) => {
                bail!("compressed: the tags must lie in the low 32 bits")
            }
            _ => Ok(self),
        }
    }

    /// The address in `word`, or `None` for an immediate.
    #[inline]
    pub fn address(&self, word: u64) -> Option<u64> {
        let tag = self.references.iter().find(|tag| word & tag.mask == tag.value)?;
        Some(word & !tag.mask)
    }

    #[inline]
    pub fn has_immediates(&self) -> bool {
        self.references[0].mask != 0
    }

    /// `address` with the first reference tag.
    pub fn tagged(&self, address: u64) -> u64 {
        let tag = self.references[0];
        address & !tag.mask | tag.value
    }
}
