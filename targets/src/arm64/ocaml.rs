//! OCaml's conventions on ARM64.

use crate::Reg;
use crate::ocaml::{OcamlAbi, registers};

pub(crate) static ABI: OcamlAbi = OcamlAbi {
    numbered: &registers([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 19, 20, 21, 22, 23, 24, 25]),
    arguments: 16,
    domain_state: Reg(28),
    allocation_pointer: Reg(27),
    trap_pointer: Some(Reg(26)),
    c_function: Reg(8),
    allocation_size: Some(Reg(8)),
};
