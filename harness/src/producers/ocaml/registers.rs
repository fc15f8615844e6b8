//! The conventions of OCaml 4.13's native code.

use crate::{Isa, Reg, arm, arm64, x86_64};

/// How OCaml uses one ISA's registers. A call preserves none but those that hold runtime state.
#[derive(Debug)]
pub struct OcamlAbi {
    /// The registers by the numbers that frame tables use.
    pub numbered: &'static [Reg],
    /// How many of those pass arguments. Further ones go on the stack.
    pub arguments: usize,
    /// Points to the runtime's state, whose first word is the allocation limit.
    pub domain_state: Reg,
    /// Points to the newest block's header, and moves down.
    pub allocation_pointer: Reg,
    /// Points to the innermost exception handler, unless the domain state does.
    pub trap_pointer: Option<Reg>,
    /// The function that `caml_c_call` is to call.
    pub c_function: Reg,
    /// The bytes that `caml_allocN` is to take, unless its caller takes them.
    pub allocation_size: Option<Reg>,
}

impl OcamlAbi {
    /// Holds a function's result, or the exception that is raised.
    pub fn result(&self) -> Reg {
        self.numbered[0]
    }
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
