//! Advanced SIMD. Both encodings share the low 24 bits, and differ in where the U bit lies.

use super::vfp::{Element, Field, VD, VM, VN, lane};
use super::{Encoding, Lifter, PC, SP, general, scaled};
use crate::effect::{Bitwise, Effect, Source, Sum, Width};
use crate::{Reg, RegSet};

fn lanes(first: u32, count: u32) -> Option<RegSet> {
    (first..first + count).map(lane).collect()
}

impl Encoding {
    /// The lanes of a `q` register, or the one of a `d` register.
    fn lanes(self, field: Field, quad: bool) -> Option<RegSet> {
        let first = self.vector(field, true);
        lanes(first, 1 + u32::from(quad)).filter(|_| !quad || first & 1 == 0)
    }
}

impl Lifter {
    pub(super) fn neon(&mut self, code: Encoding, u: bool) -> Option<()> {
        match (code.bit(23), code.bit(4)) {
            (false, _) => self.neon_same_length(code, u),
            (true, true) if code.bits(21, 19) == 0 && !code.bit(7) => self.neon_immediate(code, u),
            (true, true) => self.neon_shift(code, u),
            _ if code.bits(21, 20) != 3 && code.bit(6) => self.neon_by_scalar(code, u),
            _ if code.bits(21, 20) != 3 => self.neon_different_lengths(code),
            _ if !u => self.neon_extract(code),
            _ if !code.bit(11) => self.neon_two_registers(code),
            // vtbl, and vtbx, which keeps the bytes whose index is out of range
            _ if !code.bit(10) => {
                let table = lanes(code.vector(VN, true), code.bits(9, 8) + 1)?;
                self.vector_result(code.lanes(VD, false)?, table.union(code.lanes(VM, false)?), code.bit(6))
            }
            // vdup
            _ => self.compute(code.lanes(VD, code.bit(6))?, code.lanes(VM, false)?),
        }
    }

    fn vector_result(&mut self, to: RegSet, from: RegSet, accumulates: bool) -> Option<()> {
        self.compute(to, if accumulates { from.union(to) } else { from })
    }

    fn fill(&mut self, lanes: RegSet, value: u64) -> Option<()> {
        lanes.iter().try_for_each(|to| {
            self.push(Effect::Copy { to, from: Source::Constant(value), width: Width::FULL })
        })
    }

    fn neon_same_length(&mut self, code: Encoding, u: bool) -> Option<()> {
        let quad = code.bit(6);
        let (d, n, m) = (code.lanes(VD, quad)?, code.lanes(VN, quad)?, code.lanes(VM, quad)?);
        let accumulates = match (code.nibble(8), code.bit(4), u, code.bits(21, 20)) {
            // vorr and veor
            (1, true, false, 2) if n == m => {
                return d.iter().zip(m.iter()).try_for_each(|(to, from)| self.copy(to, from, Width::FULL));
            }
            (1, true, true, 0) if n == m => return self.fill(d, 0),
            // vbsl, vbit and vbif
            (1, true, true, 1..) => true,
            (7, true, ..) | (9, false, ..) | (11, true, true, _) | (12, ..) | (13, true, false, _) => true,
            _ => false,
        };
        self.vector_result(d, n.union(m), accumulates)
    }

    /// `vmov`, `vmvn`, `vorr` and `vbic`.
    fn neon_immediate(&mut self, code: Encoding, top_bit: bool) -> Option<()> {
        const WORDS: u64 = 0x1_0000_0001;
        const HALFWORDS: u64 = 0x1_0001_0001_0001;
        let byte = u64::from(u32::from(top_bit) << 7 | code.bits(18, 16) << 4 | code.nibble(0));
        let (mode, inverted, to) = (code.nibble(8), code.bit(5), code.lanes(VD, code.bit(6))?);
        let value = match mode {
            0..=7 => (byte << (mode / 2 * 8)) * WORDS,
            8..=11 => (byte << (mode / 2 % 2 * 8)) * HALFWORDS,
            12 => (byte << 8 | 0xff) * WORDS,
            13 => (byte << 16 | 0xffff) * WORDS,
            14 if inverted => {
                return self.fill(to, (0..8).map(|bit| ((byte >> bit & 1) * 0xff) << (8 * bit)).sum());
            }
            14 => u64::from_le_bytes([byte as u8; 8]),
            _ => return self.compute(to, RegSet::EMPTY),
        };
        let (operation, mask) = if inverted { (Bitwise::And, !value) } else { (Bitwise::Or, value) };
        match mode < 12 && mode & 1 == 1 {
            true => to.iter().try_for_each(|to| {
                self.push(Effect::Mask { to, from: to, operation, mask, width: Width::FULL })
            }),
            false => self.fill(to, mask),
        }
    }

    fn neon_shift(&mut self, code: Encoding, u: bool) -> Option<()> {
        let opcode = code.nibble(8);
        let (wide_result, wide_source) = match opcode {
            8 | 9 => (false, true),
            10 => (true, false),
            _ => (code.bit(6), code.bit(6)),
        };
        // vsra, vrsra, vsri and vsli
        let accumulates = matches!((opcode, u), (1 | 3 | 4, _) | (5, true));
        self.vector_result(code.lanes(VD, wide_result)?, code.lanes(VM, wide_source)?, accumulates)
    }

    fn neon_different_lengths(&mut self, code: Encoding) -> Option<()> {
        let opcode = code.nibble(8);
        let (narrows, widens_second) = (matches!(opcode, 4 | 6), matches!(opcode, 1 | 3));
        let from = code.lanes(VN, narrows || widens_second)?.union(code.lanes(VM, narrows)?);
        self.vector_result(code.lanes(VD, !narrows)?, from, matches!(opcode, 5 | 8..=11))
    }

    fn neon_by_scalar(&mut self, code: Encoding, quad: bool) -> Option<()> {
        let opcode = code.nibble(8);
        let scalar = lane(if code.bits(21, 20) == 1 { code.bits(2, 0) } else { code.nibble(0) })?;
        let is_long = opcode < 12 && opcode & 2 != 0;
        let (to, from) = (code.lanes(VD, quad || is_long)?, code.lanes(VN, quad && !is_long)?);
        self.vector_result(to, from.with(scalar), !(8..14).contains(&opcode))
    }

    /// `vext`, which copies lanes if it skips a whole one.
    fn neon_extract(&mut self, code: Encoding) -> Option<()> {
        let quad = code.bit(6);
        let (d, n, m) = (code.lanes(VD, quad)?, code.lanes(VN, quad)?, code.lanes(VM, quad)?);
        match code.nibble(8) {
            8 => self.copy_at_once(d.iter().zip(n.iter().skip(1).chain(m.iter()))),
            _ => self.compute(d, n.union(m)),
        }
    }

    /// Two copies, of which the first may overwrite the source of the second.
    fn copy_at_once(&mut self, mut copies: impl Iterator<Item = (Reg, Reg)>) -> Option<()> {
        let (first, second, kept) = (copies.next()?, copies.next()?, Reg::TEMPORARIES[0]);
        self.copy(kept, second.1, Width::FULL);
        self.copy(first.0, first.1, Width::FULL);
        self.copy(second.0, kept, Width::FULL)
    }

    fn neon_two_registers(&mut self, code: Encoding) -> Option<()> {
        let (group, opcode, quad) = (code.bits(17, 16), code.nibble(7), code.bit(6));
        let (wide_result, wide_source) = match (group, opcode, quad) {
            // AES and SHA
            (0, 6 | 7, _) | (1, 5, _) | (2, 7, _) => return None,
            (2, 4 | 5, _) | (2, 12, false) => (false, true),
            (2, 6, _) | (2, 14, false) => (true, false),
            _ => (quad, quad),
        };
        let (d, m) = (code.lanes(VD, wide_result)?, code.lanes(VM, wide_source)?);
        match (group, opcode) {
            // vswp
            (2, 0) => {
                d.iter().zip(m.iter()).try_for_each(|(d, m)| self.copy_at_once([(d, m), (m, d)].into_iter()))
            }
            // vtrn, vuzp and vzip
            (2, 1..=3) => self.compute(d.union(m), d.union(m)),
            // vpadal accumulates.
            _ => self.vector_result(d, m, matches!((group, opcode), (0, 12 | 13))),
        }
    }

    /// `vld1` to `vld4`, and the stores.
    pub(super) fn neon_transfer(&mut self, code: Encoding) -> Option<()> {
        let (rn, address) = (general(code.nibble(16))?, self.base(code.nibble(16)));
        let bytes = match (code.bit(23), code.bits(11, 10)) {
            (false, _) => self.whole_lanes(code, address)?,
            (true, 3) => self.load_to_all_elements(code, address)?,
            (true, _) => self.single_elements(code, address)?,
        };
        match code.nibble(0) {
            PC => Some(()),
            SP => self.add(rn, address.plus(bytes.into())),
            rm => self.add(rn, Sum { index: scaled(general(rm)?, 0, false), ..address }),
        }
    }

    /// Gives the number of bytes, as the next two do.
    fn whole_lanes(&mut self, code: Encoding, address: Sum) -> Option<u32> {
        let (count, spacing, interleaves) = match code.nibble(8) {
            7 => (1, 1, false),
            10 => (2, 1, false),
            6 => (3, 1, false),
            2 => (4, 1, false),
            kind @ (8 | 9) => (2, kind - 7, true),
            kind @ (4 | 5) => (3, kind - 3, true),
            kind @ (0 | 1) => (4, kind + 1, true),
            3 => (4, 1, true),
            _ => return None,
        };
        let all: RegSet =
            (0..count).map(|index| lane(code.vector(VD, true) + index * spacing)).collect::<Option<_>>()?;
        let (loads, mixed) = (code.bit(21), Reg::TEMPORARIES[0]);
        for (lane, offset) in all.iter().zip((0..).step_by(8)) {
            let address = address.plus(offset);
            match (loads, interleaves) {
                (true, _) => self.load(lane, address, Width::FULL),
                (false, false) => self.store(lane, address, 8),
                (false, true) => self.compute(mixed, all).and(self.store(mixed, address, 8)),
            };
        }
        if loads && interleaves {
            self.compute(all, all);
        }
        Some(8 * count)
    }

    fn single_elements(&mut self, code: Encoding, address: Sum) -> Option<u32> {
        let (size, count) = (code.bits(11, 10), code.bits(9, 8) + 1);
        let (index, spacing) = (code.bits(7, 5 + size), 1 + u32::from(size > 0 && code.bit(4 + size)));
        for member in 0..count {
            let element = Element::new(code.vector(VD, true) + member * spacing, index, 1 << size)?;
            self.transfer_element(code.bit(21), element, address.plus((member << size).into()));
        }
        Some(count << size)
    }

    fn load_to_all_elements(&mut self, code: Encoding, address: Sum) -> Option<u32> {
        let (size, count, t) = (code.bits(7, 6).min(2), code.bits(9, 8) + 1, code.bits(5, 5));
        let (copies, spacing, loaded) = (if count == 1 { 1 + t } else { 1 }, 1 + t, Reg::TEMPORARIES[0]);
        for member in 0..count {
            self.load(loaded, address.plus((member << size).into()), Width::unsigned(1 << size));
            self.compute(lanes(code.vector(VD, true) + member * spacing, copies)?, loaded);
        }
        Some(count << size)
    }
}
