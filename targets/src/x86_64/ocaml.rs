//! OCaml's conventions on x86-64.

use crate::Reg;
use crate::ocaml::{OcamlAbi, registers};

pub(crate) static ABI: OcamlAbi = OcamlAbi {
    // rax, rbx, rdi, rsi, rdx, rcx, r8, r9, r12, r13, r10, r11, rbp
    numbered: &registers([0, 3, 5, 4, 1, 2, 8, 9, 12, 13, 10, 11, 6]),
    arguments: 10,
    domain_state: Reg(14),
    allocation_pointer: Reg(15),
    trap_pointer: None,
    c_function: Reg(0),
    allocation_size: None,
};
