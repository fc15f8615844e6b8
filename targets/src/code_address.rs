//! Where an instruction is, and in which encoding.

use crate::Isa;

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

    /// The code `bytes` further on, in the same encoding.
    #[inline]
    pub const fn offset(self, bytes: i64) -> CodeAddress {
        CodeAddress { address: self.address.wrapping_add_signed(bytes), ..self }
    }
}

/// What is left of a Thumb `it` block, as the processor keeps it. The default is "outside any".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ItState(pub u8);
