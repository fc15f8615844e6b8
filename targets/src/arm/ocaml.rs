//! OCaml's conventions on ARM.

use crate::Reg;
use crate::ocaml::{OcamlAbi, registers};

pub(crate) static ABI: OcamlAbi = OcamlAbi {
    numbered: &registers([0, 1, 2, 3, 4, 5, 6, 7, 12]),
    arguments: 8,
    domain_state: Reg(11),
    allocation_pointer: Reg(10),
    trap_pointer: Some(Reg(8)),
    c_function: Reg(7),
    allocation_size: Some(Reg(7)),
};
