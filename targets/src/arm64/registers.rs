//! ARM64's registers and the AAPCS64.

use crate::{Abi, Reg, RegSet};

pub(crate) static ABI: Abi = Abi {
    word: 8,
    names: &[
        "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
        "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29",
        "x30", "sp",
    ],
    aliases: &[("ip0", Reg(16)), ("ip1", Reg(17)), ("fp", Reg(29)), ("lr", Reg(30))],
    sp: Reg(31),
    fp: Reg(29),
    link: Some(Reg(30)),
    args: &[Reg(0), Reg(1), Reg(2), Reg(3), Reg(4), Reg(5), Reg(6), Reg(7)],
    result: Reg(0),
    second_result: Reg(1),
    result_area: Some(Reg(8)),
    callee_saved: RegSet::span(19, 29),
    callee_saved_doubles: 8..16,
    lanes: RegSet::LANES,
    lanes_per_register: 2,
    vector_names: ["d", "v"],
    callee_saved_lanes: RegSet::low_lanes(8, 15),
    argument_lanes: RegSet::lanes(0, 15),
    result_lanes: RegSet::lanes(0, 7),
    stack_alignment: 16,
    enforces_stack_alignment: true,
    ignored_address_bits: 0xff << 56,
    red_zone: 0,
    mode_bit: 0,
};
