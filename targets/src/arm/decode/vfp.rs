//! Floating point, and moves between general and vector registers. Both encodings share these bits.

use super::memory::Stepping;
use super::{Encoding, Lifter, PC, WORD, general};
use crate::effect::{Bitwise, Effect, Index, Sum, Width};
use crate::{Reg, RegSet};

/// FPSCR, whose flags `vcmp` sets and `vmrs` reads.
const STATUS: Reg = Reg::FLOAT_STATE;

pub(super) fn lane(number: u32) -> Option<Reg> {
    (number < 32).then(|| Reg::lane(number as u8))
}

/// Some bytes of a lane: a `d` or `s` register, or a scalar.
#[derive(Clone, Copy)]
pub(super) struct Element {
    lane: Reg,
    offset: u8,
    bytes: u8,
}

impl Element {
    pub(super) fn new(number: u32, index: u32, bytes: u8) -> Option<Self> {
        Some(Element { lane: lane(number)?, offset: index as u8 * bytes, bytes })
    }

    fn register(number: u32, double: bool) -> Option<Self> {
        match double {
            true => Self::new(number, 0, 8),
            false => Self::new(number / 2, number % 2, 4).filter(|_| number < 32),
        }
    }
}

/// Where a vector register's number lies: four bits, and a fifth apart from them.
#[derive(Clone, Copy)]
pub(super) struct Field(u32, u32);

pub(super) const VD: Field = Field(12, 22);
pub(super) const VN: Field = Field(16, 7);
pub(super) const VM: Field = Field(0, 5);

impl Encoding {
    pub(super) fn vector(self, Field(low, fifth): Field, double: bool) -> u32 {
        let (nibble, fifth) = (self.nibble(low), u32::from(self.bit(fifth)));
        if double { fifth << 4 | nibble } else { nibble << 1 | fifth }
    }

    fn float(self, field: Field, double: bool) -> Option<Element> {
        Element::register(self.vector(field, double), double)
    }
}

impl Lifter {
    /// Puts the low bytes of `from` in the element, and keeps the rest of its lane.
    pub(super) fn insert(&mut self, to: Element, from: Reg) -> Option<()> {
        let (Element { lane, offset, bytes }, operation) = (to, Bitwise::And);
        let mask = !(u64::MAX >> (64 - 8 * bytes) << (8 * offset));
        self.push(Effect::Mask { to: lane, from: lane, operation, mask, width: Width::FULL });
        let index =
            Some(Index { reg: from, width: Width::unsigned(bytes), shift: 8 * offset, subtracted: false });
        self.push(Effect::Add {
            to: lane,
            sum: Sum { base: Some(lane), index, offset: 0 },
            width: Width::FULL,
        })
    }

    fn extract(&mut self, to: Reg, from: Element, signed: bool) -> Option<()> {
        match from.offset {
            0 => self.copy(to, from.lane, Width { bytes: from.bytes, signed }),
            _ => self.compute(to, from.lane),
        }
    }

    /// A lane from two words.
    fn join(&mut self, to: Reg, low: Reg, high: Reg) -> Option<()> {
        let index = Some(Index { reg: high, width: WORD, shift: 32, subtracted: false });
        self.push(Effect::Add { to, sum: Sum { base: Some(low), index, offset: 0 }, width: Width::FULL })
    }

    pub(super) fn transfer_element(&mut self, loads: bool, element: Element, address: Sum) -> Option<()> {
        let (Element { lane, offset, bytes }, part) = (element, Reg::TEMPORARIES[0]);
        match loads {
            true if bytes == 8 => self.load(lane, address, Width::FULL),
            true => self.load(part, address, Width::unsigned(bytes)).and(self.insert(element, part)),
            false if offset == 0 => self.store(lane, address, bytes),
            false => self.extract(part, element, false).and(self.store(part, address, bytes)),
        }
    }

    fn float_result(&mut self, to: Element, from: &[Element], others: RegSet) -> Option<()> {
        let kept = (to.bytes < 8).then_some(to.lane);
        let from: RegSet = from.iter().map(|element| element.lane).chain(kept).collect();
        self.compute(to.lane, from.union(others))
    }

    pub(super) fn vfp(&mut self, code: Encoding) -> Option<()> {
        match code.nibble(24) {
            12 if code.bits(23, 21) == 2 => self.vfp_move_two(code),
            12 | 13 => self.vfp_transfer(code),
            _ if code.bit(4) && code.bit(8) => self.vfp_move_scalar(code),
            _ if code.bit(4) => self.vfp_move_word(code),
            _ => self.vfp_arithmetic(code),
        }
    }

    fn vfp_arithmetic(&mut self, code: Encoding) -> Option<()> {
        let double = code.bit(8);
        let (d, n, m) = (code.float(VD, double)?, code.float(VN, double)?, code.float(VM, double)?);
        let (single_d, single_m) = (code.float(VD, false)?, code.float(VM, false)?);
        let (to, from): (_, &[_]) = match (code.bit(23), code.bits(21, 20)) {
            // Multiply and accumulate.
            (false, 0 | 1) | (true, 1 | 2) => (d, &[d, n, m]),
            (false, _) | (true, 0) => (d, &[n, m]),
            _ if !code.bit(6) => (d, &[]),
            _ => match (code.nibble(16), code.bit(7)) {
                (0, false) if double => return self.copy(d.lane, m.lane, Width::FULL),
                (0, false) => {
                    self.extract(Reg::TEMPORARIES[0], m, false);
                    return self.insert(d, Reg::TEMPORARIES[0]);
                }
                (4, _) => return self.compute(STATUS, RegSet::from(STATUS) | d.lane | m.lane),
                (5, _) => return self.compute(STATUS, RegSet::from(STATUS) | d.lane),
                (0 | 1 | 6, _) | (7, false) => (d, &[m]),
                // The rest are conversions.
                (7, true) => (code.float(VD, !double)?, &[m]),
                (2 | 8, _) => (d, &[single_m]),
                (3 | 12 | 13, _) => (single_d, &[m]),
                (10 | 11 | 14 | 15, _) => (d, &[d]),
                _ => return None,
            },
        };
        self.float_result(to, from, RegSet::EMPTY)
    }

    /// What ARMv8 added: `vsel`, `vmaxnm`, and `vrint` and `vcvt` with a rounding mode.
    pub(super) fn vfp_unconditional(&mut self, code: Encoding) -> Option<()> {
        let double = code.bit(8);
        let (d, n, m) = (code.float(VD, double)?, code.float(VN, double)?, code.float(VM, double)?);
        match code.bits(21, 18) {
            _ if !code.matches(0x0e10, 0x0a00) => None,
            _ if !code.bit(23) => self.float_result(d, &[n, m], RegSet::from(Reg::FLAGS)),
            0..=3 => self.float_result(d, &[n, m], RegSet::EMPTY),
            14 => self.float_result(d, &[m], RegSet::EMPTY),
            15 => self.float_result(code.float(VD, false)?, &[m], RegSet::EMPTY),
            _ => None,
        }
    }

    /// `vldr`, `vldm`, `vpop` and the stores.
    fn vfp_transfer(&mut self, code: Encoding) -> Option<()> {
        let (rn, loads, double) = (code.nibble(16), code.bit(20), code.bit(8));
        let (stepping, words) = (Stepping::of(code), code.bits(7, 0));
        let (first, base, size) = (code.vector(VD, double), self.aligned_base(rn), 4 << u32::from(double));
        let (lowest, step) = stepping.span((4 * words).into());
        if stepping.before && !stepping.writes_back {
            return self.transfer_element(loads, Element::register(first, double)?, base.plus(step));
        }
        if words == 0 || 4 * words % size != 0 || stepping.before == stepping.ascends {
            return None;
        }
        for index in 0..4 * words / size {
            let address = base.plus(lowest + i64::from(index * size));
            self.transfer_element(loads, Element::register(first + index, double)?, address);
        }
        if stepping.writes_back { self.add(general(rn)?, base.plus(step)) } else { Some(()) }
    }

    fn move_element(&mut self, code: Encoding, rt: u32, element: Element) -> Option<()> {
        match code.bit(20) {
            true => self.extract(general(rt)?, element, element.bytes < 4 && !code.bit(23)),
            false => self.insert(element, general(rt)?),
        }
    }

    /// `vmov` between two general registers and a `d` register, or two `s` registers.
    fn vfp_move_two(&mut self, code: Encoding) -> Option<()> {
        let (low, high, double) = (code.nibble(12), code.nibble(16), code.bit(8));
        let number = code.vector(VM, double);
        let [first, second] = match double {
            _ if code.bit(20) && low == high => return None,
            true if !code.bit(20) => return self.join(lane(number)?, general(low)?, general(high)?),
            true => [Element::new(number, 0, 4)?, Element::new(number, 1, 4)?],
            false => [Element::register(number, false)?, Element::register(number + 1, false)?],
        };
        self.move_element(code, low, first)?;
        self.move_element(code, high, second)
    }

    fn vfp_move_word(&mut self, code: Encoding) -> Option<()> {
        let (rt, is_status) = (code.nibble(12), code.nibble(16) == 1);
        match (code.bits(23, 21), code.bit(20)) {
            (0, _) => self.move_element(code, rt, code.float(VN, false)?),
            (7, true) if is_status && rt == PC => self.compute(Reg::FLAGS, STATUS),
            (7, true) if is_status => self.compute(general(rt)?, STATUS),
            (7, false) if is_status => self.compute(STATUS, general(rt)?),
            _ => None,
        }
    }

    /// `vmov` of a scalar, and `vdup` of a general register.
    fn vfp_move_scalar(&mut self, code: Encoding) -> Option<()> {
        let (rt, number) = (code.nibble(12), code.vector(VN, true));
        if code.bit(23) && !code.bit(20) {
            let from = general(rt)?;
            return (number..=number + code.bits(21, 21)).try_for_each(|number| {
                match code.bit(22) || code.bit(5) {
                    true => self.compute(lane(number)?, from),
                    false => self.join(lane(number)?, from, from),
                }
            });
        }
        let index = code.bits(21, 21) << 2 | code.bits(6, 5);
        let element = match (code.bit(22), code.bit(5)) {
            (true, _) => Element::new(number, index, 1),
            (false, true) => Element::new(number, index >> 1, 2),
            (false, false) => Element::new(number, index >> 2, 4),
        };
        self.move_element(code, rt, element?)
    }
}
