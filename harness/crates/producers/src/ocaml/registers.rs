//! The conventions of OCaml 4.13's native code.

use jitrig_targets::{Isa, Reg};

/// How OCaml uses one ISA's registers. A call preserves none but those that hold runtime state.
#[derive(Debug)]
pub(crate) struct OcamlAbi {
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
    pub fn of(isa: Isa) -> &'static OcamlAbi {
        const BY_ISA: [(Isa, &OcamlAbi); 3] =
            [(Isa::Arm, &ARM), (Isa::Arm64, &ARM64), (Isa::X86_64, &X86_64)];
        BY_ISA.iter().find(|(known, _)| *known == isa).expect("every ISA has a table").1
    }

    /// Holds a function's result, or the exception that is raised.
    pub fn result(&self) -> Reg {
        self.numbered[0]
    }
}

static ARM: OcamlAbi = OcamlAbi {
    numbered: &registers([0, 1, 2, 3, 4, 5, 6, 7, 12]),
    arguments: 8,
    domain_state: Reg(11),
    allocation_pointer: Reg(10),
    trap_pointer: Some(Reg(8)),
    c_function: Reg(7),
    allocation_size: Some(Reg(7)),
};

static ARM64: OcamlAbi = OcamlAbi {
    numbered: &registers([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 19, 20, 21, 22, 23, 24, 25]),
    arguments: 16,
    domain_state: Reg(28),
    allocation_pointer: Reg(27),
    trap_pointer: Some(Reg(26)),
    c_function: Reg(8),
    allocation_size: Some(Reg(8)),
};

static X86_64: OcamlAbi = OcamlAbi {
    // rax, rbx, rdi, rsi, rdx, rcx, r8, r9, r12, r13, r10, r11, rbp
    numbered: &registers([0, 3, 5, 4, 1, 2, 8, 9, 12, 13, 10, 11, 6]),
    arguments: 10,
    domain_state: Reg(14),
    allocation_pointer: Reg(15),
    trap_pointer: None,
    c_function: Reg(0),
    allocation_size: None,
};

const fn registers<const N: usize>(dwarf_numbers: [u8; N]) -> [Reg; N] {
    let mut registers = [Reg(0); N];
    let mut index = 0;
    while index < N {
        registers[index] = Reg(dwarf_numbers[index]);
        index += 1;
    }
    registers
}
