//! OCaml's conventions on ARM.

use crate::ocaml::{OcamlAbi, registers};

pub(crate) static ABI: OcamlAbi = OcamlAbi {
    numbered: &registers([0, 1, 2, 3, 4, 5, 6, 7, 12]),
};
