//! What a collector demands of the code that stores references.

use serde::Deserialize;

use jitrig_targets::Isa;

use crate::error::{Result, bail};

/// The rules that are on. By default a store needs no barrier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BarrierRules {
    /// A field of an old object that comes to hold an object must be covered by a call or a card.
    pub remember: bool,
    /// An object that a field or global root stops holding must be shaded.
    pub shade: bool,
    pub cards: Option<Cards>,
}

/// A table with a byte for each `1 << shift` bytes of memory, which the code marks by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cards {
    pub shift: u8,
    pub dirty: u8,
    /// Whether a card also covers all of each object that starts in it.
    #[serde(default)]
    pub imprecise: bool,
}

impl BarrierRules {
    #[inline]
    pub fn are_on(&self) -> bool {
        self.remember || self.shade
    }
}

impl Cards {
    pub const MIN_SHIFT: u8 = 3;
    const MAX_SHIFT: u8 = 24;

    /// Where the card of address 0 is.
    pub fn table(isa: Isa) -> u64 {
        if isa.word() == 4 { 0x7100_0000 } else { 0x1000_0000_0000 }
    }

    pub fn checked(self) -> Result<Cards> {
        if !(Cards::MIN_SHIFT..=Cards::MAX_SHIFT).contains(&self.shift) {
            bail!("the shift {} is not from {} to {}", self.shift, Cards::MIN_SHIFT, Cards::MAX_SHIFT);
        }
        Ok(self)
    }
}
