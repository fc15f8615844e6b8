//! Where an instruction is, and in which encoding.

use crate::{Isa, Relation};

/// The address of code, and whether that code is Thumb.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeAddress {
    address: u64,
    thumb: bool,
}

impl CodeAddress {
    /// From a code pointer as the guest holds it: an odd one on ARM means Thumb.
    #[inline]
    pub fn new(isa: Isa, bits: u64) -> CodeAddress {
        let mode = bits & isa.abi().mode_bit;
        CodeAddress { address: bits ^ mode, thumb: mode != 0 }
    }

    /// From the address of the first byte.
    #[inline]
    pub const fn with_mode(address: u64, thumb: bool) -> CodeAddress {
        CodeAddress { address, thumb }
    }

    /// Code that is not Thumb.
    #[inline]
    pub const fn plain(address: u64) -> CodeAddress {
        CodeAddress::with_mode(address, false)
    }

    /// The address of the first byte.
    #[inline]
    pub const fn address(self) -> u64 {
        self.address
    }

    /// As the guest holds it, with the mode bit.
    #[inline]
    pub const fn bits(self) -> u64 {
        self.address | self.thumb as u64
    }

    /// Whether the code is Thumb.
    #[inline]
    pub const fn is_thumb(self) -> bool {
        self.thumb
    }

    /// The code at another address, in the same encoding.
    #[inline]
    pub const fn at(self, address: u64) -> CodeAddress {
        CodeAddress { address, ..self }
    }

    /// The code `bytes` further on, in the same encoding.
    #[inline]
    pub const fn offset(self, bytes: i64) -> CodeAddress {
        CodeAddress { address: self.address.wrapping_add_signed(bytes), ..self }
    }
}

/// What is left of a Thumb `it` block, as the processor keeps it. The default is "outside any".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ItState(pub u8);

impl ItState {
    /// The state that these bytes of Thumb code set, if they are an `it`.
    pub fn opened_by(bytes: &[u8]) -> Option<ItState> {
        match *bytes {
            [state, 0xbf] => Some(ItState(state)).filter(|state| state.is_inside()),
            _ => None,
        }
    }

    /// Whether the next instruction is in a block.
    pub const fn is_inside(self) -> bool {
        self.0 & 15 != 0
    }

    /// The next instruction's condition.
    pub(crate) fn relation(self) -> Option<Relation> {
        Relation::of_arm_code((self.0 >> 4).into()).filter(|_| self.is_inside())
    }

    /// The state one instruction later.
    pub const fn advanced(self) -> ItState {
        ItState(if self.0 & 7 == 0 { 0 } else { self.0 & 0xe0 | self.0 << 1 & 0x1f })
    }
}
