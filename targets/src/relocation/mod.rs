//! ELF relocations: what each computes, and how the result is stored.
//!
//! A relocation stores `target + addend - origin` in a field. The linker works out the value; the
//! ISA's table says which parts it has and how the field is encoded.

pub(crate) mod containers;

pub use containers::{Translated, from_coff, from_mach_o, isa_of_coff, isa_of_mach_o, windows_abi};

use crate::{Isa, arm, arm64};

/// One ISA's part in ELF.
pub(crate) struct Elf {
    /// The header's `e_machine` and `e_flags`.
    pub machine: u16,
    pub flags: u32,
    pub triple: &'static str,
    pub thread_data_is_below: bool,
    pub relocation: fn(u32) -> Option<Relocation>,
    pub veneer: fn(bool, u64) -> Vec<u8>,
    pub thread_helper: fn(ThreadHelper) -> Option<Vec<u8>>,
}

/// One relocation type.
#[derive(Clone, Copy, Debug)]
pub struct Relocation {
    /// What it refers to.
    pub target: Target,
    /// What that is measured from.
    pub origin: Origin,
    pub(crate) field: Field,
}

/// What a relocation refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Nothing: the relocation is a marker.
    Nothing,
    /// The symbol's address, with the Thumb bit.
    Symbol,
    /// The symbol's address, without it.
    Address,
    /// The symbol's size.
    Size,
    /// The global offset table.
    Got,
    /// An entry in the global offset table. The addend offsets the entry's address.
    Slot(Slot),
    /// An entry in the global offset table. The addend offsets the symbol.
    SlotWithAddend(Slot),
    /// The distance by which a linked file was moved.
    Bias,
    /// The number of the symbol's block of thread-local data.
    Module,
    /// Not a value: the place is a [`Slot::Descriptor`].
    Descriptor,
    /// Not a value: the place gets a copy of a shared object's variable.
    Copy,
    /// The function that the resolver at the addend would choose.
    Resolved,
}

/// What an entry in the global offset table holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    /// The symbol's address.
    Address,
    /// Its distance from the thread pointer.
    ThreadOffset,
    /// The argument of `__tls_get_addr`: a module, and the symbol's offset in it.
    ModuleAndOffset,
    /// The same, for the start of the module.
    Module,
    /// A function, then the distance from the thread pointer that it is to return.
    Descriptor,
}

/// What a relocation's value is measured from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Address 0.
    Zero,
    /// The relocated place.
    Place,
    /// The place's 4 KiB page, to the target's.
    Page,
    /// The global offset table.
    Got,
    /// The page of the global offset table.
    GotPage,
    /// The thread pointer.
    Thread,
    /// The start of the symbol's block of thread-local data.
    Module,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Field {
    /// An integer of this many bytes.
    Data(usize, Fit),
    /// A word of this many bytes whose old contents are no addend.
    Overwrite(usize),
    Arm(arm::relocations::Field),
    Arm64(arm64::relocations::Field),
}

/// Which values a field may hold.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fit {
    Signed,
    Unsigned,
    Either,
    /// Any; the high bits are dropped.
    Wrap,
}

/// Why a value cannot be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    /// The value needs more bits than the field has.
    #[error("the target is out of its reach")]
    OutOfReach,
    /// The field drops low bits that are set.
    #[error("the target is not aligned as the instruction needs")]
    Misaligned,
    /// The branch cannot switch between A32 and Thumb.
    #[error("the branch cannot switch between A32 and Thumb")]
    WrongMode,
    /// Too few bytes were given.
    #[error("it runs past the end of its section")]
    Truncated,
}

/// How a direct branch can be sent through a veneer.
#[derive(Clone, Copy, Debug)]
pub struct Branch {
    /// Whether the branch, and so its veneer, is Thumb code.
    pub thumb: bool,
    /// How far ahead of the branch the pc reads; addends allow for it.
    pub pc_ahead: i64,
}

/// A function that code with thread-local data expects from the dynamic loader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadHelper {
    /// `__tls_get_addr`: the sum of the two words that its argument points to, and `base`.
    GetAddress {
        /// Below 2 GiB.
        base: u32,
    },
    /// The function of a [`Slot::Descriptor`].
    Descriptor,
    /// `__aeabi_read_tp`.
    ReadPointer,
}

impl Fit {
    pub(crate) fn check(self, value: i64, bits: u32) -> Result<(), Unfit> {
        let value = i128::from(value);
        let half = 1i128 << (bits - 1);
        let fits = match self {
            Fit::Signed => (-half..half).contains(&value),
            Fit::Unsigned => (0..2 * half).contains(&value),
            Fit::Either => (-half..2 * half).contains(&value),
            Fit::Wrap => true,
        };
        fits.then_some(()).ok_or(Unfit::OutOfReach)
    }
}

/// The low `bits` bits of `value`, read as a signed number.
pub(crate) fn sign_extend(value: u64, bits: u32) -> i64 {
    (value << (64 - bits)) as i64 >> (64 - bits)
}

impl Relocation {
    pub(crate) const MARKER: Relocation =
        Relocation { target: Target::Nothing, origin: Origin::Zero, field: Field::Overwrite(0) };

    /// The relocation with this ELF type number, if it is supported.
    pub fn of(isa: Isa, number: u32) -> Option<Relocation> {
        (isa.target().elf.relocation)(number)
    }

    /// The addend that the field at the start of `place` holds, where the table has none.
    pub fn implicit_addend(self, place: &[u8]) -> Result<i64, Unfit> {
        let old = self.load(place)?;
        Ok(match self.field {
            Field::Data(size, _) => sign_extend(old, 8 * size as u32),
            Field::Arm(field) => field.addend(old as u32),
            Field::Overwrite(_) | Field::Arm64(_) => 0,
        })
    }

    /// Stores `value` in the field at the start of `place`, which the guest has at `address`.
    pub fn store(self, place: &mut [u8], address: u64, value: i64) -> Result<(), Unfit> {
        let old = self.load(place)? as u32;
        let new = match self.field {
            Field::Data(size, fit) => fit.check(value, 8 * size as u32).map(|()| value as u64)?,
            Field::Overwrite(_) => value as u64,
            Field::Arm(field) => field.encode(old, address, value)?.into(),
            Field::Arm64(field) => field.encode(old, value)?.into(),
        };
        place[..self.size()].copy_from_slice(&new.to_le_bytes()[..self.size()]);
        Ok(())
    }

    /// `Some` for the branches that a linker may send through a veneer.
    pub fn branch(self) -> Option<Branch> {
        match self.field {
            Field::Arm(field) => field.branch(),
            Field::Arm64(field) => field.branch(),
            Field::Data(..) | Field::Overwrite(_) => None,
        }
    }

    /// The bytes that the field spans.
    pub fn size(self) -> usize {
        match self.field {
            Field::Data(size, _) | Field::Overwrite(size) => size,
            Field::Arm(field) => field.size(),
            Field::Arm64(_) => 4,
        }
    }

    fn load(self, place: &[u8]) -> Result<u64, Unfit> {
        let bytes = place.get(..self.size()).ok_or(Unfit::Truncated)?;
        Ok((bytes.iter()).rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
}

/// The most bytes that a [`veneer`] takes.
pub const MAX_VENEER_BYTES: u64 = 16;

/// Code, for an 8-byte boundary, that jumps to `target` in whichever mode that has.
pub fn veneer(isa: Isa, thumb: bool, target: u64) -> Vec<u8> {
    (isa.target().elf.veneer)(thumb, target)
}

/// The shortest instruction that stops with a breakpoint, whatever condition an IT block gives it.
pub fn breakpoint(isa: Isa, thumb: bool) -> &'static [u8] {
    (isa.target().breakpoint)(thumb)
}

impl ThreadHelper {
    /// Its code, which runs at any 8-byte boundary; `None` if the ISA has no such helper.
    pub fn code(self, isa: Isa) -> Option<Vec<u8>> {
        (isa.target().elf.thread_helper)(self)
    }
}

/// Whether thread-local data lies below the thread pointer, rather than two words above it.
pub fn thread_data_is_below(isa: Isa) -> bool {
    isa.target().elf.thread_data_is_below
}

/// The ISA with this `e_machine` and word size.
pub fn isa_of_elf(machine: u16, is_64: bool) -> Option<Isa> {
    Isa::ALL.iter().copied().find(|isa| isa.target().elf.machine == machine && is_64 == (isa.word() == 8))
}

/// The ISA's `e_machine`.
pub fn elf_machine(isa: Isa) -> u16 {
    isa.target().elf.machine
}

/// The target triple that makes a compiler write objects that can be loaded.
pub fn elf_triple(isa: Isa) -> &'static str {
    isa.target().elf.triple
}

pub(crate) fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[cfg(test)]
mod tests;
