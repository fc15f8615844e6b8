//! Data processing on general registers, in either encoding.

use super::{Lifter, PC, WORD, destination, general, generals, scaled};
use crate::effect::{Bitwise, Comparison, Effect, Index, Source, Sum, Width};
use crate::{Reg, RegSet};

const SHIFTED: Reg = Reg::TEMPORARIES[0];

/// Named as the manual names them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    And,
    Eor,
    Sub,
    Rsb,
    Add,
    Adc,
    Sbc,
    Rsc,
    Orr,
    Orn,
    Mov,
    Bic,
    Mvn,
}

/// The second operand.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    Constant(u32),
    /// A register, shifted left.
    Scaled(Reg, u32),
}

impl Operand {
    fn registers(self) -> RegSet {
        match self {
            Operand::Constant(_) => RegSet::EMPTY,
            Operand::Scaled(reg, _) => RegSet::from(reg),
        }
    }

    pub(super) fn added_to(self, sum: Sum, subtracted: bool) -> Sum {
        match self {
            Operand::Constant(value) => {
                let value = i64::from(value as i32);
                sum.plus(if subtracted { -value } else { value })
            }
            Operand::Scaled(reg, shift) => Sum { index: scaled(reg, shift, subtracted), ..sum },
        }
    }
}

const ZERO: Sum = Sum::constant(0);

impl Lifter {
    pub(super) fn register(&self, number: u32) -> Operand {
        general(number).map_or(Operand::Constant(self.pc), |reg| Operand::Scaled(reg, 0))
    }

    /// `kind` is the two bits that choose `lsl`, `lsr`, `asr` or `ror`.
    pub(super) fn shifted(&mut self, rm: u32, kind: u32, amount: u32) -> Option<Operand> {
        let flags = match (kind, amount) {
            (0, 0) => return Some(self.register(rm)),
            (0, _) => return Some(Operand::Scaled(general(rm)?, amount)),
            (3, 0) => RegSet::from(Reg::FLAGS), // rrx
            _ => RegSet::EMPTY,
        };
        self.compute(SHIFTED, flags.with(general(rm)?));
        Some(Operand::Scaled(SHIFTED, 0))
    }

    pub(super) fn shifted_by_register(&mut self, rm: u32, rs: u32) -> Option<Operand> {
        self.compute(SHIFTED, generals(&[rm, rs])?);
        Some(Operand::Scaled(SHIFTED, 0))
    }

    /// The operand's value, worked out in a temporary if need be.
    fn value(&mut self, operand: Operand) -> Source {
        match operand {
            Operand::Constant(value) => Source::Constant(value.into()),
            Operand::Scaled(reg, 0) => Source::Register(reg),
            Operand::Scaled(..) => {
                self.add(SHIFTED, operand.added_to(ZERO, false));
                Source::Register(SHIFTED)
            }
        }
    }

    fn inputs(operation: Operation, rn: u32, operand: Operand) -> RegSet {
        use Operation::*;
        let first = RegSet::from_iter(general(rn).filter(|_| !matches!(operation, Mov | Mvn)));
        let all = first.union(operand.registers());
        if matches!(operation, Adc | Sbc | Rsc) { all.with(Reg::FLAGS) } else { all }
    }

    /// `rd = rn OPERATION operand`
    pub(super) fn operate(
        &mut self,
        operation: Operation,
        [rd, rn]: [u32; 2],
        operand: Operand,
        sets_flags: bool,
    ) -> Option<()> {
        use Operation::*;
        match (sets_flags, operation) {
            // That is a return from an exception.
            (true, _) if rd == PC => None,
            (true, Adc | Sbc | Rsc) => self
                .compute(RegSet::from(general(rd)?).with(Reg::FLAGS), Self::inputs(operation, rn, operand)),
            (true, Add | Sub) => {
                self.compare(operation, rn, operand);
                self.result(operation, general(rd)?, rn, operand)
            }
            (true, _) => {
                self.opaque_flags(operation, rn, operand);
                self.result(operation, general(rd)?, rn, operand)
            }
            (false, _) => {
                self.result(operation, destination(rd), rn, operand)?;
                // In Thumb, a computed pc stays in Thumb whatever its low bit.
                if rd == PC && self.thumb {
                    self.mask(Reg::TARGET, Reg::TARGET, Bitwise::Or, 1)
                } else {
                    Some(())
                }
            }
        }
    }

    /// Only the flags of `rn OPERATION operand`: `cmp`, `cmn`, `tst` and `teq`.
    pub(super) fn compare(&mut self, operation: Operation, rn: u32, operand: Operand) -> Option<()> {
        let (comparison, right) = match (operation, operand) {
            (Operation::Sub, _) => (Comparison::Subtract, self.value(operand)),
            (Operation::And, _) => (Comparison::And, self.value(operand)),
            // The two numbers that are their own negatives give other flags.
            (Operation::Add, Operand::Constant(value)) if value << 1 != 0 => {
                (Comparison::Subtract, Source::Constant(value.wrapping_neg().into()))
            }
            _ => return self.opaque_flags(operation, rn, operand),
        };
        self.push(Effect::Compare { left: self.source(rn), right, comparison, bytes: 4 })
    }

    fn opaque_flags(&mut self, operation: Operation, rn: u32, operand: Operand) -> Option<()> {
        let inputs = Self::inputs(operation, rn, operand);
        let sets_all = matches!(operation, Operation::Add | Operation::Rsb);
        self.compute(Reg::FLAGS, if sets_all { inputs } else { inputs.with(Reg::FLAGS) })
    }

    fn result(&mut self, operation: Operation, to: Reg, rn: u32, operand: Operand) -> Option<()> {
        use Operand::{Constant, Scaled};
        use Operation::*;
        match (operation, general(rn), operand) {
            (Mov, _, Scaled(from, 0)) => self.copy(to, from, WORD),
            (Mov, ..) => self.add(to, operand.added_to(ZERO, false)),
            (Mvn, _, Constant(value)) => self.constant(to, !value),
            (Mvn, _, Scaled(from, 0)) => self.mask(to, from, Bitwise::Xor, u32::MAX),
            (Add | Sub, ..) => self.add(to, operand.added_to(self.base(rn), operation == Sub)),
            (Rsb, Some(subtracted), _) => {
                let minuend = match self.value(operand) {
                    Source::Register(reg) => Sum::at(reg, 0),
                    Source::Constant(value) => ZERO.plus((value as i32).into()),
                };
                self.add(to, Scaled(subtracted, 0).added_to(minuend, true))
            }
            (And, Some(from), Constant(value)) => self.mask(to, from, Bitwise::And, value),
            (Bic, Some(from), Constant(value)) => self.mask(to, from, Bitwise::And, !value),
            (Orr, Some(from), Constant(value)) => self.mask(to, from, Bitwise::Or, value),
            (Orn, Some(from), Constant(value)) => self.mask(to, from, Bitwise::Or, !value),
            (Eor, Some(from), Constant(value)) => self.mask(to, from, Bitwise::Xor, value),
            (And | Orr, Some(left), Scaled(right, 0)) if left == right => self.copy(to, left, WORD),
            (Eor | Bic, Some(left), Scaled(right, 0)) if left == right => {
                self.instruction.awaits = left.into();
                self.constant(to, 0)
            }
            _ => self.compute(to, Self::inputs(operation, rn, operand)),
        }
    }

    fn mask(&mut self, to: Reg, from: Reg, operation: Bitwise, mask: u32) -> Option<()> {
        self.push(Effect::Mask { to, from, operation, mask: mask.into(), width: WORD })
    }

    /// `movt`
    pub(super) fn move_top(&mut self, rd: u32, half: u32) -> Option<()> {
        let reg = general(rd)?;
        self.mask(reg, reg, Bitwise::And, 0xffff);
        self.mask(reg, reg, Bitwise::Or, half << 16)
    }

    /// `sxtb`, `uxtah` and their kin. An `rn` of 15 adds nothing; `width` is `None` for the forms
    /// that rotate, or extend two halves.
    pub(super) fn extend(&mut self, [rd, rn, rm]: [u32; 3], width: Option<Width>) -> Option<()> {
        let (to, reg) = (general(rd)?, general(rm)?);
        match (general(rn), width) {
            (None, Some(width)) => self.copy(to, reg, width),
            (base, Some(width)) => {
                let index = Some(Index { reg, width, shift: 0, subtracted: false });
                self.add(to, Sum { base, index, offset: 0 })
            }
            (base, None) => self.compute(to, RegSet::from_iter(base) | reg),
        }
    }

    /// `sbfx` and `ubfx`, of `count` bits from `low` up.
    pub(super) fn extract_field(
        &mut self,
        [rd, rn]: [u32; 2],
        low: u32,
        count: u32,
        signed: bool,
    ) -> Option<()> {
        match (low, signed) {
            (0, false) => self.mask(general(rd)?, general(rn)?, Bitwise::And, u32::MAX >> (32 - count)),
            _ => self.opaque(&[rd], &[rn]),
        }
    }

    /// `bfi`, or `bfc` if `rn` is 15.
    pub(super) fn insert_field(&mut self, [rd, rn]: [u32; 2], low: u32, high: u32) -> Option<()> {
        let field = u32::MAX >> (31 - high.checked_sub(low)?) << low;
        match rn {
            PC => self.mask(general(rd)?, general(rd)?, Bitwise::And, !field),
            _ => self.opaque(&[rd], &[rd, rn]),
        }
    }

    /// A product of `factors`, plus `addends`. Those that set flags keep the carry and the overflow.
    pub(super) fn multiply(
        &mut self,
        to: &[u32],
        factors: [u32; 2],
        addends: &[u32],
        sets_flags: bool,
    ) -> Option<()> {
        let flags = if sets_flags { RegSet::from(Reg::FLAGS) } else { RegSet::EMPTY };
        let from = generals(&factors)?.union(generals(addends)?);
        self.compute(generals(to)?.union(flags), from.union(flags))
    }

    /// `mla` and `mls`. The addend is often a pointer, so it stays the base of a sum.
    pub(super) fn multiply_add(
        &mut self,
        rd: u32,
        factors: [u32; 2],
        ra: u32,
        subtracted: bool,
    ) -> Option<()> {
        self.compute(SHIFTED, generals(&factors)?);
        let sum = Sum { base: Some(general(ra)?), index: scaled(SHIFTED, 0, subtracted), offset: 0 };
        self.add(general(rd)?, sum)
    }
}
