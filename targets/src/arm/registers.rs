//! ARM's registers and the AAPCS.

use crate::{Abi, Reg, RegSet};

/// Most 16-bit instructions cannot name r11.
pub(crate) const THUMB_FP: Reg = Reg(7);

pub(crate) static ABI: Abi = Abi {
    word: 4,
    names: &["r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "sp", "lr"],
    aliases: &[
        ("sb", Reg(9)),
        ("sl", Reg(10)),
        ("fp", Reg(11)),
        ("ip", Reg(12)),
        ("r13", Reg(13)),
        ("r14", Reg(14)),
    ],
    sp: Reg(13),
    fp: Reg(11),
    link: Some(Reg(14)),
    args: &[Reg(0), Reg(1), Reg(2), Reg(3)],
    result: Reg(0),
    second_result: Reg(1),
    result_area: None,
    callee_saved: RegSet::span(4, 11),
    callee_saved_doubles: 8..16,
    lanes: RegSet::lanes(0, 31),
    lanes_per_register: 1,
    vector_names: ["d", "d"],
    callee_saved_lanes: RegSet::lanes(8, 15),
    argument_lanes: RegSet::lanes(0, 7),
    result_lanes: RegSet::lanes(0, 7),
    stack_alignment: 8,
    enforces_stack_alignment: false,
    ignored_address_bits: 0,
    red_zone: 0,
    mode_bit: 1,
};
