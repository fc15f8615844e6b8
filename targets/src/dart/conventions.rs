//! Register roles and object layout, as data.

use crate::{Isa, Reg};

/// How code reaches the object pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolLayout {
    /// The pool pointer.
    pub register: Reg,
    /// The pool pointer minus the pool's address: 1, or 0 where it is kept untagged.
    pub tag: u64,
    /// The offset of slot 0 from the pool pointer.
    pub first_offset: u64,
    /// Bytes in a slot.
    pub word: u64,
}

impl PoolLayout {
    /// The offset of a slot from the pool pointer.
    pub fn offset(&self, index: u32) -> u64 {
        self.first_offset + self.word * u64::from(index)
    }

    /// The slot that starts at `offset` from the pool pointer, if one does.
    pub fn index(&self, offset: i64) -> Option<u32> {
        let past_first = u64::try_from(offset).ok()?.checked_sub(self.first_offset)?;
        let index = u32::try_from(past_first / self.word).ok()?;
        past_first.is_multiple_of(self.word).then_some(index)
    }
}

/// The register roles and object layout of the 2013 VM on one ISA.
#[derive(Debug)]
pub struct Conventions {
    /// The ISA described.
    pub isa: Isa,
    /// The object pool, which is an Array.
    pub pool: PoolLayout,
    /// Slots at the start of every pool that hold null, true, false and stubs.
    pub reserved_slots: u32,
    /// What any sequence may clobber.
    pub scratch: Reg,
    /// A call's ICData.
    pub ic_data: Reg,
    /// A call's arguments descriptor.
    pub descriptor: Reg,
    /// The current context.
    pub context: Reg,
    /// The frame pointer.
    pub frame: Reg,
    /// The stack pointer of Dart code, which on ARM64 is not the hardware's.
    pub stack: Reg,
    /// A function's result; edge counters clobber it too.
    pub result: Reg,
    /// What a patchable call goes through.
    pub call_target: Reg,
    /// The current function, in a prologue and at an IC call in optimised code.
    pub function: Reg,
    /// What holds the callee's pool at its patch point, where the entry jump reads a slot.
    pub entry_pool: Option<Reg>,
    /// Words from the frame pointer to the first local.
    pub first_local: i64,
    /// Words from the frame pointer to the caller's pool pointer.
    pub caller_pool: i64,
    /// Words from the frame pointer to the pc marker.
    pub pc_marker: i64,
}

impl Conventions {
    /// A heap object's pointer minus its address.
    pub const HEAP_TAG: u64 = 1;
    /// The Smi 1, tagged.
    pub const SMI_ONE: i64 = 2;
    /// The offset of the 16-bit class id from a tagged pointer.
    pub const CLASS_ID_OFFSET: u64 = 1;
    /// Words before an Array's elements: header, type arguments and length.
    pub const ARRAY_HEADER_WORDS: u64 = 3;

    /// The offset of an object's word from its tagged pointer. Word 0 is the header.
    pub fn field_offset(&self, word: u64) -> i64 {
        (word * self.pool.word) as i64 - Self::HEAP_TAG as i64
    }

    /// The offset of an Array's element from its tagged pointer.
    pub fn element_offset(&self, index: u64) -> i64 {
        self.field_offset(Self::ARRAY_HEADER_WORDS + index)
    }

    /// The largest Smi, tagged.
    pub fn max_smi(&self) -> u64 {
        (1 << (8 * self.pool.word - 1)) - 2
    }
}
