//! OCaml's conventions on ARM64.

use crate::ocaml::{OcamlAbi, registers};

pub(crate) static ABI: OcamlAbi = OcamlAbi {
    numbered: &registers([
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 19, 20, 21, 22, 23, 24, 25,
    ]),
};
