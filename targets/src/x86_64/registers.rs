//! x86-64's registers and C's two conventions.

use crate::{Abi, Reg, RegSet};

pub(crate) static ABI: Abi = SYSTEM_V;

pub(super) static WINDOWS: Abi = Abi {
    args: &[Reg(2), Reg(1), Reg(8), Reg(9)],
    callee_saved: SYSTEM_V.callee_saved.with(Reg(4)).with(Reg(5)),
    callee_saved_lanes: RegSet::lanes(12, 31),
    argument_lanes: RegSet::lanes(0, 7),
    ..SYSTEM_V
};

const SYSTEM_V: Abi = Abi {
    word: 8,
    names: &[
        "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13",
        "r14", "r15",
    ],
    aliases: &[("fp", Reg(6)), ("sp", Reg(7))],
    sp: Reg(7),
    fp: Reg(6),
    link: None,
    args: &[Reg(5), Reg(4), Reg(1), Reg(2), Reg(8), Reg(9)],
    result: Reg(0),
    second_result: Reg(1),
    result_area: None,
    callee_saved: RegSet::span(12, 15).with(Reg(3)).with(Reg(6)),
    callee_saved_doubles: 0..0,
    lanes: RegSet::lanes(0, 31),
    lanes_per_register: 2,
    vector_names: ["xmm", "xmm"],
    callee_saved_lanes: RegSet::EMPTY,
    argument_lanes: RegSet::lanes(0, 15),
    result_lanes: RegSet::lanes(0, 3),
    stack_alignment: 16,
    enforces_stack_alignment: false,
    ignored_address_bits: 0,
    red_zone: 128,
    mode_bit: 0,
};
