//! The A32 encodings.

use super::arithmetic::{Operand, Operation};
use super::memory::{Access, Addressing, Stepping};
use super::{Encoding, Lifter, PC, general};
use crate::{Flow, Width};

impl Lifter {
    pub(super) fn a32(&mut self, code: Encoding) -> Option<()> {
        // The tests and comparisons, were they not to set flags.
        let is_miscellaneous = code.matches(0x0190_0000, 0x0100_0000);
        self.only_if(code.nibble(28));
        match code.bits(27, 25) {
            _ if code.nibble(28) == 15 => self.a32_unconditional(code),
            0 if code.nibble(4) == 9 && code.bit(24) => self.a32_synchronised(code),
            0 if code.nibble(4) == 9 => self.a32_multiply(code),
            0 if code.bit(7) && code.bit(4) => self.a32_extra_transfer(code),
            0 if is_miscellaneous && code.bit(7) => self.a32_halfword_multiply(code),
            0 if is_miscellaneous => self.a32_miscellaneous(code),
            1 if is_miscellaneous => self.a32_wide_immediate(code),
            0 | 1 => self.a32_data_processing(code),
            3 if code.bit(4) => self.a32_media(code),
            2 | 3 => self.a32_transfer(code),
            4 if code.bit(22) => None,
            4 => self.multiple(code.bit(20), code.nibble(16), code.bits(15, 0), Stepping::of(code)),
            5 if code.bit(24) => self.call(4 * code.signed(24), false),
            5 => self.jump(4 * code.signed(24)),
            _ if code.nibble(24) == 15 => self.system_call(),
            _ => self.coprocessor(code),
        }
    }

    fn a32_unconditional(&mut self, code: Encoding) -> Option<()> {
        match code.bits(27, 24) {
            2 | 3 => self.neon(code, code.bit(24)),
            4 if !code.bit(20) => self.neon_transfer(code),
            5 if code.matches(0xffff_ff00, 0xf57f_f000) => self.barrier(code),
            // pli, pld and pldw
            4..=7 if code.matches(0x0030_f000, 0x0010_f000) => Some(()),
            10 | 11 => self.call(4 * code.signed(24) + 2 * i32::from(code.bit(24)), true),
            14 => self.vfp_unconditional(code),
            _ => None,
        }
    }

    fn a32_shifted(&mut self, code: Encoding) -> Option<Operand> {
        self.shifted(code.nibble(0), code.bits(6, 5), code.bits(11, 7))
    }

    fn a32_data_processing(&mut self, code: Encoding) -> Option<()> {
        use Operation::*;
        const OPERATIONS: [Operation; 16] =
            [And, Eor, Sub, Rsb, Add, Adc, Sbc, Rsc, And, Eor, Sub, Add, Orr, Mov, Bic, Mvn];
        let (opcode, rn, rd) = (code.nibble(21), code.nibble(16), code.nibble(12));
        let operand = match (code.bit(25), code.bit(4)) {
            (true, _) => Operand::Constant(code.bits(7, 0).rotate_right(2 * code.nibble(8))),
            (false, false) => self.a32_shifted(code)?,
            (false, true) if rn == PC || rd == PC => return None,
            (false, true) => self.shifted_by_register(code.nibble(0), code.nibble(8))?,
        };
        match opcode {
            8..=11 => self.compare(OPERATIONS[opcode as usize], rn, operand),
            _ => self.operate(OPERATIONS[opcode as usize], [rd, rn], operand, code.bit(20)),
        }
    }

    fn a32_wide_immediate(&mut self, code: Encoding) -> Option<()> {
        let (rd, half) = (code.nibble(12), code.nibble(16) << 12 | code.bits(11, 0));
        match code.bits(22, 21) {
            0 => self.constant(general(rd)?, half),
            2 => self.move_top(rd, half),
            1 if code.nibble(16) == 0 => self.hint(code.bits(7, 0)),
            _ => None,
        }
    }

    fn a32_miscellaneous(&mut self, code: Encoding) -> Option<()> {
        let (rn, rd, rm) = (code.nibble(16), code.nibble(12), code.nibble(0));
        match (code.bits(6, 4), code.bits(22, 21)) {
            (0, 0) if !code.bit(9) => self.read_flags(rd),
            (0, 1) if !code.bit(9) && rn & 0b1011 == 0b1000 => self.write_flags(rm),
            (1 | 3, 1) => self.branch_exchange(rm, code.bit(5)),
            // clz
            (1, 3) => self.opaque(&[rd], &[rm]),
            // crc32, and saturating addition
            (4 | 5, _) => self.opaque(&[rd], &[rn, rm]),
            (7, 1) => self.ends(Flow::Breakpoint),
            _ => None,
        }
    }

    fn a32_multiply(&mut self, code: Encoding) -> Option<()> {
        let (high, low, factors) = (code.nibble(16), code.nibble(12), [code.nibble(8), code.nibble(0)]);
        match (code.bits(23, 21), code.bit(20)) {
            (0, sets_flags) => self.multiply(&[high], factors, &[], sets_flags),
            (1, true) => self.multiply(&[high], factors, &[low], true),
            (kind @ (1 | 3), false) => self.multiply_add(high, factors, low, kind == 3),
            (4 | 6, sets_flags) => self.multiply(&[high, low], factors, &[], sets_flags),
            (_, sets_flags) => self.multiply(&[high, low], factors, &[high, low], sets_flags),
        }
    }

    fn a32_halfword_multiply(&mut self, code: Encoding) -> Option<()> {
        let (rd, ra, rm, rn) = (code.nibble(16), code.nibble(12), code.nibble(8), code.nibble(0));
        match (code.bits(22, 21), code.bit(5)) {
            (0, _) | (1, false) => self.opaque(&[rd], &[rn, rm, ra]),
            (2, _) => self.opaque(&[rd, ra], &[rn, rm, rd, ra]),
            _ => self.opaque(&[rd], &[rn, rm]),
        }
    }

    fn a32_media(&mut self, code: Encoding) -> Option<()> {
        let (rn, rd, rs, rm) = (code.nibble(16), code.nibble(12), code.nibble(8), code.nibble(0));
        let (low, high) = (code.bits(11, 7), code.bits(20, 16));
        match (code.bits(24, 20), code.bits(7, 5)) {
            // Parallel addition, and pkhbt.
            (0..=7, _) | (8, 0 | 2 | 4 | 6) => self.opaque(&[rd], &[rn, rm]),
            (kind @ 8..=15, 3) => {
                let width = Width { bytes: if kind & 1 == 0 { 1 } else { 2 }, signed: kind & 4 == 0 };
                self.extend([rd, rn, rm], (kind & 2 != 0 && code.bits(11, 10) == 0).then_some(width))
            }
            // Saturation and reversal.
            (10 | 11 | 14 | 15, _) => self.opaque(&[rd], &[rm]),
            // Multiplication and division have their result where the others have rn.
            (20, _) => self.opaque(&[rn, rd], &[rn, rd, rs, rm]),
            (16..=24, _) if rd == PC => self.opaque(&[rn], &[rs, rm]),
            (16..=24, _) => self.opaque(&[rn], &[rd, rs, rm]),
            (26 | 27 | 30 | 31, 2 | 6) => self.extract_field([rd, rm], low, high + 1, !code.bit(22)),
            (28 | 29, 0 | 4) => self.insert_field([rd, rm], low, high),
            (31, 7) => self.ends(Flow::Undefined),
            _ => None,
        }
    }

    fn a32_transfer(&mut self, code: Encoding) -> Option<()> {
        let offset = if code.bit(25) { self.a32_shifted(code)? } else { Operand::Constant(code.bits(11, 0)) };
        let access = Access::new(code.bit(20), if code.bit(22) { 1 } else { 4 });
        self.transfer(access, &[code.nibble(12)], addressing(code, offset))
    }

    /// Halfwords, signed bytes and pairs.
    fn a32_extra_transfer(&mut self, code: Encoding) -> Option<()> {
        let offset = match code.bit(22) {
            true => Operand::Constant(code.nibble(8) << 4 | code.nibble(0)),
            false => Operand::Scaled(general(code.nibble(0))?, 0),
        };
        let (rt, at) = (code.nibble(12), addressing(code, offset));
        match (code.bits(6, 5), code.bit(20)) {
            (1, loads) => self.transfer(Access::new(loads, 2), &[rt], at),
            (kind, true) => self.transfer(Access::signed_load(kind as u8 - 1), &[rt], at),
            (kind, false) => self.transfer(Access::new(kind == 2, 4), &pair(rt)?, at),
        }
    }

    fn a32_synchronised(&mut self, code: Encoding) -> Option<()> {
        let (loads, exclusive, ordered) = (code.bit(20), code.bit(9), !code.bit(8));
        // The others are `swp`, which ARMv8 has dropped.
        if !code.bit(23) {
            return None;
        }
        let (rt, at) = (code.nibble(if loads { 12 } else { 0 }), (code.nibble(16), 0));
        let status = exclusive.then_some(code.nibble(12));
        match code.bits(22, 21) {
            0 => self.synchronised(Access::new(loads, 4), &[rt], at, status, ordered),
            1 => self.synchronised(Access::new(loads, 4), &pair(rt)?, at, status, ordered),
            size => self.synchronised(Access::new(loads, size as u8 - 1), &[rt], at, status, ordered),
        }
    }
}

fn pair(first: u32) -> Option<[u32; 2]> {
    (first & 1 == 0).then_some([first, first + 1])
}

fn addressing(code: Encoding, offset: Operand) -> Addressing {
    let pre_indexed = code.bit(24);
    let writes_back = !pre_indexed || code.bit(21);
    Addressing { rn: code.nibble(16), offset, subtracted: !code.bit(23), pre_indexed, writes_back }
}
