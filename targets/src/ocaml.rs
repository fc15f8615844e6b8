//! The conventions of OCaml 4.13's native code.

use crate::{Isa, Reg, arm, arm64, x86_64};

/// How OCaml uses one ISA's registers. A call preserves none but those that hold runtime state.
#[derive(Debug)]
pub struct OcamlAbi {
    /// The registers by the numbers that frame tables use.
    pub numbered: &'static [Reg],
}

impl Isa {
    /// OCaml's conventions.
    #[doc(hidden)]
    pub fn ocaml(self) -> &'static OcamlAbi {
        match self {
            Isa::Arm => &arm::ocaml::ABI,
            Isa::Arm64 => &arm64::ocaml::ABI,
            Isa::X86_64 => &x86_64::ocaml::ABI,
        }
    }
}

pub(crate) const fn registers<const N: usize>(dwarf_numbers: [u8; N]) -> [Reg; N] {
    let mut registers = [Reg(0); N];
    let mut index = 0;
    while index < N {
        registers[index] = Reg(dwarf_numbers[index]);
        index += 1;
    }
    registers
}
