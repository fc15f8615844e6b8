//! Assembly text to machine code.
//!
//! Keystone mishandles labels, decimal numbers and most directives, often silently. So it sees only
//! single instructions whose operands are registers and hexadecimal numbers. The text is split by
//! `source`, read by `reader` and each ISA's `assembler`, and given its addresses by `layout`.

mod directives;
pub(crate) mod expr;
pub(crate) mod keystone;
pub(crate) mod layout;
pub(crate) mod operands;
pub(crate) mod piece;
pub(crate) mod reader;
mod source;

use std::ops::Range;

use self::piece::{Encoded, Piece};
use self::reader::Reader;
use crate::{CodeAddress, Isa};

/// From the bits, whether the code is Thumb, and whether `.inst.w` was written.
type RawInstruction = fn(u32, bool, bool) -> Vec<u8>;

/// One ISA's part in the assembler.
pub(crate) struct Syntax {
    /// What starts a comment, besides `//`, `/*` and a `#` that is first on its line.
    pub comment: Option<u8>,
    /// The size of a `.word`.
    pub word_directive: usize,
    /// Whether `.align` takes the boundary itself, or its logarithm.
    pub aligns_in_bytes: bool,
    /// The fill byte that asks an alignment in code for nops.
    pub nop_byte: i64,
    /// Reads a statement, which is given whole, then as its mnemonic and its operands.
    pub instruction: fn(&mut Reader, &str, &str, &str) -> Encoded<Piece>,
    /// `.inst`, if the ISA has it.
    pub raw_instruction: Option<RawInstruction>,
    /// Takes whether the code is Thumb, and the size of the longest nop or 0. Bytes that no whole nop
    /// fits are those that llvm-mc leaves.
    pub fill_with_nops: fn(&mut [u8], bool, usize),
}

/// The most bytes that one text may produce.
const MAX_BYTES: u64 = 320 << 20;
/// Encodings that a cache holds before it starts afresh. Few, so that a long suite's memory stays flat.
const MAX_REMEMBERED: usize = 1 << 11;

/// Assembled code and what the text said about it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assembly {
    /// The code and data, from the base address on.
    pub bytes: Vec<u8>,
    /// The named labels, in address order.
    pub labels: Vec<Label>,
    /// The addresses that directives filled with data, in order.
    pub data: Vec<Range<u64>>,
    /// The addresses of the sections that hold code.
    pub code_sections: Vec<Range<u64>>,
    /// Each instruction's address and line (from 1), in address order.
    pub lines: Vec<(u64, usize)>,
}

/// A name that the text gives to an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// As written.
    pub name: String,
    /// Without the Thumb bit.
    pub address: u64,
    /// Named by `.globl`.
    pub global: bool,
    /// Declared by `.type NAME, %function` or `.thumb_func`.
    pub function: bool,
    /// Defined amid Thumb code.
    pub thumb: bool,
}

/// Why a text cannot be assembled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct AsmError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub cause: String,
    /// Whether the cause is a target beyond the instruction's reach.
    pub out_of_reach: bool,
    /// How many bytes the text would make, if the cause is that there is no room for them.
    pub needs: Option<u64>,
}

impl Assembly {
    /// The address of the label `name`.
    pub fn label(&self, name: &str) -> Option<u64> {
        let label = self.labels.iter().find(|label| label.name == name)?;
        Some(label.address)
    }
}

/// Assembles GNU syntax (Intel syntax on x86-64) for the address `base`, as `llvm-mc` would.
///
/// `resolve` gives the address of each name that the text uses but does not define. On ARM an odd
/// `base` starts in Thumb, and an odd address from `resolve` is Thumb code.
pub fn assemble(
    isa: Isa,
    text: &str,
    base: u64,
    resolve: &mut dyn FnMut(&str) -> Option<u64>,
) -> Result<Assembly, AsmError> {
    assemble_within(isa, text, base, MAX_BYTES, resolve)
}

/// Like [`assemble`], but refuses to make more than `room` bytes, before it has made any.
pub fn assemble_within(
    isa: Isa,
    text: &str,
    base: u64,
    room: u64,
    resolve: &mut dyn FnMut(&str) -> Option<u64>,
) -> Result<Assembly, AsmError> {
    let start = CodeAddress::new(isa, base);
    let program = reader::read(isa, start.is_thumb(), text, resolve)?;
    layout::lay_out(isa, program, start.address(), room)
}
