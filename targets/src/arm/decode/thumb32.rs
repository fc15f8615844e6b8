//! Thumb's 32-bit encodings.

use super::arithmetic::{Operand, Operation};
use super::memory::{Access, Addressing, Stepping};
use super::{Encoding, Lifter, PC, general};
use crate::{Flow, Width};

impl Lifter {
    pub(super) fn thumb32(&mut self, code: Encoding) -> Option<()> {
        match code.bits(31, 24) {
            0xe8 | 0xe9 if code.bit(22) => self.thumb32_pair(code),
            0xe8 | 0xe9 if code.bit(24) != code.bit(23) => {
                self.multiple(code.bit(20), code.nibble(16), code.bits(15, 0), Stepping::of(code))
            }
            // pkhbt
            0xea if code.nibble(21) == 6 => {
                self.opaque(&[code.nibble(8)], &[code.nibble(16), code.nibble(0)])
            }
            0xea | 0xeb => {
                let operand = self.shifted(code.nibble(0), code.bits(5, 4), shift_amount(code))?;
                self.thumb32_data_processing(code, operand)
            }
            0xec..=0xee => self.coprocessor(code),
            0xef | 0xff => self.neon(code, code.bit(28)),
            0xf0..=0xf7 if code.bit(15) => self.thumb32_control(code),
            0xf0..=0xf7 if code.bit(25) => self.thumb32_plain_immediate(code),
            0xf0..=0xf7 => self.thumb32_data_processing(code, Operand::Constant(modified_immediate(code))),
            0xf9 if !code.bit(20) => self.neon_transfer(code),
            0xf8 | 0xf9 => self.thumb32_transfer(code),
            0xfa => self.thumb32_registers(code),
            0xfb => self.thumb32_multiply(code),
            0xfe => self.vfp_unconditional(code),
            _ => None,
        }
    }

    fn thumb32_data_processing(&mut self, code: Encoding, operand: Operand) -> Option<()> {
        use Operation::*;
        let (rn, rd, sets_flags) = (code.nibble(16), code.nibble(8), code.bit(20));
        let operation = match (code.nibble(21), rn) {
            (2, PC) => Mov,
            (3, PC) => Mvn,
            (_, PC) => return None,
            (0, _) => And,
            (1, _) => Bic,
            (2, _) => Orr,
            (3, _) => Orn,
            (4, _) => Eor,
            (8, _) => Add,
            (10, _) => Adc,
            (11, _) => Sbc,
            (13, _) => Sub,
            (14, _) => Rsb,
            _ => return None,
        };
        match (rd, operation) {
            (PC, And | Eor | Add | Sub) if sets_flags => self.compare(operation, rn, operand),
            (PC, _) => None,
            _ => self.operate(operation, [rd, rn], operand, sets_flags),
        }
    }

    fn thumb32_plain_immediate(&mut self, code: Encoding) -> Option<()> {
        let (rn, rd, imm12) = (code.nibble(16), code.nibble(8), immediate12(code));
        let (low, high) = (shift_amount(code), code.bits(4, 0));
        match code.bits(24, 20) {
            0 => self.add(general(rd)?, self.aligned_base(rn).plus(imm12.into())),
            10 => self.add(general(rd)?, self.aligned_base(rn).plus(-i64::from(imm12))),
            4 => self.constant(general(rd)?, rn << 12 | imm12),
            12 => self.move_top(rd, rn << 12 | imm12),
            // ssat and usat
            16 | 18 | 24 | 26 => self.opaque(&[rd], &[rn]),
            kind @ (20 | 28) => self.extract_field([rd, rn], low, high + 1, kind == 20),
            22 => self.insert_field([rd, rn], low, high),
            _ => None,
        }
    }

    fn thumb32_control(&mut self, code: Encoding) -> Option<()> {
        match code.bits(26, 20) {
            _ if code.bit(14) => self.call(long_distance(code), code.bit(12)),
            _ if code.bit(12) => self.jump(long_distance(code)),
            _ if code.bits(25, 23) != 7 => self.only_if(code.nibble(22)).jump(conditional_distance(code)),
            0x38 if code.matches(0x0b20, 0x0800) => self.write_flags(code.nibble(16)),
            0x3a if code.bits(10, 8) == 0 => self.hint(code.bits(7, 0)),
            0x3b => self.barrier(code),
            0x3e if code.bits(7, 0) == 0 => self.read_flags(code.nibble(8)),
            0x7f if code.bit(13) => self.ends(Flow::Undefined),
            _ => None,
        }
    }

    fn thumb32_transfer(&mut self, code: Encoding) -> Option<()> {
        let (rn, rt, bytes) = (code.nibble(16), code.nibble(12), 1 << code.bits(22, 21));
        let access = match (code.bit(24), code.bit(20)) {
            // pld, pldw and pli, which neither write back nor have an unprivileged form.
            (_, true) if rt == PC && bytes < 4 => {
                return (code.bit(23) || rn == PC || matches!(code.nibble(8), 0 | 0xc)).then_some(());
            }
            (_, false) if rt == PC || rn == PC => return None,
            (true, _) => Access::signed_load(bytes),
            (false, loads) => Access::new(loads, bytes),
        };
        let at = if code.bit(23) || rn == PC {
            Addressing { subtracted: !code.bit(23), ..Addressing::immediate(rn, code.bits(11, 0)) }
        } else if code.bit(11) {
            let (pre_indexed, subtracted, writes_back) = (code.bit(10), !code.bit(9), code.bit(8));
            Addressing { pre_indexed, subtracted, writes_back, ..Addressing::immediate(rn, code.bits(7, 0)) }
        } else {
            Addressing::offset(rn, Operand::Scaled(general(code.nibble(0))?, code.bits(5, 4)))
        };
        self.transfer(access, &[rt], at)
    }

    /// `ldrd` and `strd`, and in the gaps of their encoding the exclusives and the table branches.
    fn thumb32_pair(&mut self, code: Encoding) -> Option<()> {
        let (rn, rt, rt2, rm) = (code.nibble(16), code.nibble(12), code.nibble(8), code.nibble(0));
        let (loads, offset) = (code.bit(20), 4 * code.bits(7, 0));
        let (pre_indexed, subtracted, writes_back) = (code.bit(24), !code.bit(23), code.bit(21));
        let word = Access::new(loads, 4);
        if pre_indexed || writes_back {
            let at = Addressing { pre_indexed, subtracted, writes_back, ..Addressing::immediate(rn, offset) };
            return self.transfer(word, &[rt, rt2], at);
        }
        let (status, ordered) = (code.bit(6).then_some(rm), code.bit(7));
        match code.bits(5, 4) {
            _ if subtracted => self.synchronised(word, &[rt], (rn, offset), Some(rt2), false),
            size if code.bits(7, 6) == 0 => self.table_branch(rn, rm, size == 1),
            3 => self.synchronised(word, &[rt, rt2], (rn, 0), status, ordered),
            size => self.synchronised(Access::new(loads, 1 << size), &[rt], (rn, 0), status, ordered),
        }
    }

    fn thumb32_registers(&mut self, code: Encoding) -> Option<()> {
        let (rn, rd, rm) = (code.nibble(16), code.nibble(8), code.nibble(0));
        match (code.nibble(20), code.nibble(4)) {
            (0..=7, 0) if rd != PC => {
                let operand = self.shifted_by_register(rn, rm)?;
                self.operate(Operation::Mov, [rd, rd], operand, code.bit(20))
            }
            (kind @ 0..=5, rotation @ 8..) => {
                let width = Width { bytes: if kind < 2 { 2 } else { 1 }, signed: kind & 1 == 0 };
                self.extend([rd, rn, rm], (kind & 2 == 0 && rotation == 8).then_some(width))
            }
            // `sel` reads the GE bits, which no effect tracks.
            (10, 8) => None,
            // Parallel and saturating addition, reversal, clz and crc32.
            (8.., _) => self.opaque(&[rd], &[rn, rm]),
            _ => None,
        }
    }

    fn thumb32_multiply(&mut self, code: Encoding) -> Option<()> {
        let (ra, rd, factors) = (code.nibble(12), code.nibble(8), [code.nibble(16), code.nibble(0)]);
        match (code.nibble(20), code.nibble(4)) {
            (0..=7, _) | (9 | 11, 15) if ra == PC => self.opaque(&[rd], &factors),
            (0, kind) => self.multiply_add(rd, factors, ra, kind == 1),
            (1..=7, _) => self.multiply(&[rd], factors, &[ra], false),
            (8 | 10, 0) => self.multiply(&[rd, ra], factors, &[], false),
            (12..=14, _) => self.multiply(&[rd, ra], factors, &[rd, ra], false),
            _ => None,
        }
    }
}

fn long_distance(code: Encoding) -> i32 {
    let sign = code.bits(26, 26);
    let [i1, i2] = [13, 11].map(|j| code.bits(j, j) ^ sign ^ 1);
    2 * Encoding(sign << 23 | i1 << 22 | i2 << 21 | code.bits(25, 16) << 11 | code.bits(10, 0)).signed(24)
}

fn conditional_distance(code: Encoding) -> i32 {
    let top = code.bits(26, 26) << 2 | code.bits(11, 11) << 1 | code.bits(13, 13);
    2 * Encoding(top << 17 | code.bits(21, 16) << 11 | code.bits(10, 0)).signed(20)
}

fn shift_amount(code: Encoding) -> u32 {
    code.bits(14, 12) << 2 | code.bits(7, 6)
}

fn immediate12(code: Encoding) -> u32 {
    code.bits(26, 26) << 11 | code.bits(14, 12) << 8 | code.bits(7, 0)
}

/// A byte that is repeated in a pattern, or rotated.
fn modified_immediate(code: Encoding) -> u32 {
    let (field, byte) = (immediate12(code), code.bits(7, 0));
    match field >> 8 {
        pattern @ 0..=3 => byte * [1, 0x0001_0001, 0x0100_0100, 0x0101_0101][pattern as usize],
        _ => (byte | 0x80).rotate_right(field >> 7),
    }
}
