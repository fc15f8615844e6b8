//! Keystone.

use hexpatch_keystone::{Arch, Keystone, Mode};

use crate::Isa;

pub(crate) fn encode(isa: Isa, text: &str) -> Result<Vec<u8>, String> {
    let (arch, mode) = match isa {
        Isa::Arm => (Arch::ARM, Mode::ARM),
        Isa::Arm64 => (Arch::ARM64, Mode::LITTLE_ENDIAN),
        Isa::X86_64 => (Arch::X86, Mode::MODE_64),
    };
    let result = Keystone::new(arch, mode).and_then(|engine| engine.asm(text.to_owned(), 0));
    result
        .map(|done| done.bytes)
        .map_err(|error| error.to_string())
}
