//! How a word says whether it is a reference.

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
}

impl Default for Tagging {
    fn default() -> Self {
        Tagging { references: vec![Tag::default()], header: 0, interior: false, outside_heap: false }
    }
}

impl Tagging {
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
