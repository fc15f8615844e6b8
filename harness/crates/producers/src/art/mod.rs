//! ART's `CodeInfo` of May 2015: a method's stack maps, with the frames inlined at each.
//!
//! `header | location catalog | stack maps | dex register maps | inline infos`, with no padding.

mod read;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeSet;

pub use read::decode;
pub use write::encode;

/// Bytes in a stack slot, on 64-bit targets too.
pub const SLOT_BYTES: i32 = 4;
const HEADER_BYTES: usize = 18;

/// One safepoint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StackMap {
    /// The position in the outermost method.
    pub dex_pc: u32,
    /// The return address, from the method's entry.
    pub native_pc: u32,
    /// Bit r: core register r holds a reference.
    pub register_mask: u32,
    /// Each i for which the slot at `sp + SLOT_BYTES * i` holds a reference.
    pub stack_mask: BTreeSet<u32>,
    /// The outermost method's dex registers; `None` is dead.
    pub registers: Vec<Option<DexLocation>>,
    /// Outermost first.
    pub inlined: Vec<InlineFrame>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InlineFrame {
    pub method_index: u32,
    /// This method's call of the next frame or, in the last, the safepoint.
    pub dex_pc: u32,
    /// That of the call that was inlined.
    pub invoke_type: InvokeType,
    pub registers: Vec<Option<DexLocation>>,
}

/// Where 32 bits of a dex register are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DexLocation {
    /// Bytes from sp; a multiple of [`SLOT_BYTES`].
    Stack(i32),
    Register(u8),
    FpuRegister(u8),
    Constant(i32),
}

/// Says among which of a class's methods a method index is resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InvokeType {
    Static = 0,
    Direct = 1,
    Virtual = 2,
    Super = 3,
    Interface = 4,
}

impl InvokeType {
    /// In the order of their codes.
    pub const ALL: [InvokeType; 5] = [
        InvokeType::Static,
        InvokeType::Direct,
        InvokeType::Virtual,
        InvokeType::Super,
        InvokeType::Interface,
    ];
}

impl std::fmt::Display for InvokeType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["static", "direct", "virtual", "super", "interface"][*self as usize])
    }
}

/// The low three bits of a catalog entry. The short kinds keep their value in the other five.
mod kind {
    pub const BITS: u8 = 3;
    pub const STACK: u8 = 1;
    pub const REGISTER: u8 = 2;
    pub const FPU_REGISTER: u8 = 3;
    pub const CONSTANT: u8 = 4;
    pub const LARGE_STACK: u8 = 5;
    pub const LARGE_CONSTANT: u8 = 6;
}

/// Bytes in each field of a stack map, as the header's encoding gives them.
#[derive(Clone, Copy)]
struct Widths {
    /// 0 if there is no inline info.
    inline_info: usize,
    register_map: usize,
    dex_pc: usize,
    native_pc: usize,
    register_mask: usize,
}

impl Widths {
    fn encoding(self) -> u16 {
        (usize::from(self.inline_info > 0)
            | self.inline_info << 1
            | self.register_map << 4
            | self.dex_pc << 7
            | self.native_pc << 10
            | self.register_mask << 13) as u16
    }

    fn from_encoding(encoding: u16) -> Option<Widths> {
        let width = |shift: u16| Some(usize::from(encoding >> shift & 7)).filter(|&w| w <= 4);
        let widths = Widths {
            inline_info: width(1)?,
            register_map: width(4).filter(|&width| width > 0)?,
            dex_pc: width(7)?,
            native_pc: width(10)?,
            register_mask: width(13)?,
        };
        (widths.encoding() == encoding).then_some(widths)
    }
}

/// Bits in an index into a catalog of this many entries.
fn index_bits(catalog_entries: usize) -> usize {
    catalog_entries.next_power_of_two().trailing_zeros() as usize
}
