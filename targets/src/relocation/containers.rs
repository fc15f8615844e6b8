//! Mach-O's and COFF's relocations, each as the ELF relocation that does the same.

use super::sign_extend;
use crate::{Abi, Isa};

/// What a relocation entry of another container means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Translated {
    /// The ELF relocation with this type number.
    Elf {
        /// That number.
        number: u32,
        /// With what the field holds.
        addend: i64,
    },
    /// Its symbol is subtracted from the next entry's. If that symbol moves with the place, the two
    /// are the pc-relative ELF relocation with this number.
    Subtrahend(u32),
    /// It holds the next entry's addend in place of a symbol.
    Addend,
}

/// One ISA's part in Mach-O and COFF.
pub(crate) struct Containers {
    pub mach_o_cpu: u32,
    /// From the type, whether it is pc-relative, and the field.
    pub from_mach_o: fn(u8, bool, &[u8]) -> Option<Translated>,
    pub coff_machine: u16,
    /// From the type, and the bytes from the field on.
    pub from_coff: fn(u16, &[u8]) -> Option<Translated>,
    pub windows: &'static Abi,
}

fn find(is_it: impl Fn(&Containers) -> bool) -> Option<Isa> {
    Isa::ALL.iter().copied().find(|isa| isa.target().containers.is_some_and(&is_it))
}

/// The ISA with this `cputype`, if its Mach-O files are read.
pub fn isa_of_mach_o(cpu: u32) -> Option<Isa> {
    find(|containers| containers.mach_o_cpu == cpu)
}

/// The ISA with this machine number, if its COFF files are read.
pub fn isa_of_coff(machine: u16) -> Option<Isa> {
    find(|containers| containers.coff_machine == machine)
}

/// `None` if the type is not supported for this field.
pub fn from_mach_o(isa: Isa, kind: u8, is_relative: bool, field: &[u8]) -> Option<Translated> {
    (isa.target().containers?.from_mach_o)(kind, is_relative, field)
}

/// `None` if the type is not supported, or its field is cut short.
pub fn from_coff(isa: Isa, kind: u16, from_field: &[u8]) -> Option<Translated> {
    (isa.target().containers?.from_coff)(kind, from_field)
}

/// C's convention on Windows.
pub fn windows_abi(isa: Isa) -> &'static Abi {
    isa.target().containers.map_or(isa.abi(), |containers| containers.windows)
}

/// A relocation of the signed integer in the first `size` bytes, to which `more` is added.
pub(crate) fn of_data(number: u32, bytes: &[u8], size: usize, more: i64) -> Option<Translated> {
    let stored = bytes.get(..size)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
    Some(Translated::Elf { number, addend: sign_extend(stored, 8 * size as u32).wrapping_add(more) })
}
