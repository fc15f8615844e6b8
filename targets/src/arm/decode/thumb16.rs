//! Thumb's 16-bit encodings.

use super::arithmetic::{Operand, Operation};
use super::memory::{Access, Addressing, Stepping};
use super::{Encoding, Lifter, PC, SP, general};
use crate::{Condition, Flow, Width};

impl Lifter {
    /// Arithmetic on low registers `sets_flags` only outside an `it` block.
    pub(super) fn thumb16(&mut self, code: Encoding, sets_flags: bool) -> Option<()> {
        use Operation::*;
        let (rd, rn, rm, upper) = (code.bits(2, 0), code.bits(5, 3), code.bits(8, 6), code.bits(10, 8));
        let (imm5, imm8, loads) = (code.bits(10, 6), code.bits(7, 0), code.bit(11));
        let word = Access::new(loads, 4);
        match code.bits(15, 11) {
            kind @ 0..=2 => {
                let operand = self.shifted(rn, kind, imm5)?;
                self.operate(Mov, [rd, rd], operand, sets_flags)
            }
            3 => {
                let operand = if code.bit(10) { Operand::Constant(rm) } else { self.register(rm) };
                self.operate(if code.bit(9) { Sub } else { Add }, [rd, rn], operand, sets_flags)
            }
            4 => self.operate(Mov, [upper, upper], Operand::Constant(imm8), sets_flags),
            5 => self.compare(Sub, upper, Operand::Constant(imm8)),
            6 => self.operate(Add, [upper, upper], Operand::Constant(imm8), sets_flags),
            7 => self.operate(Sub, [upper, upper], Operand::Constant(imm8), sets_flags),
            8 if code.bit(10) => self.thumb16_any_registers(code),
            8 => self.thumb16_two_registers(code, sets_flags),
            9 => self.transfer(word, &[upper], Addressing::immediate(PC, 4 * imm8)),
            10 | 11 => {
                let access = match code.bits(11, 9) {
                    3 => Access::signed_load(1),
                    7 => Access::signed_load(2),
                    kind => Access::new(loads, 4 >> (kind & 3)),
                };
                self.transfer(access, &[rd], Addressing::offset(rn, self.register(rm)))
            }
            12 | 13 => self.transfer(word, &[rd], Addressing::immediate(rn, 4 * imm5)),
            14 | 15 => self.transfer(Access::new(loads, 1), &[rd], Addressing::immediate(rn, imm5)),
            16 | 17 => self.transfer(Access::new(loads, 2), &[rd], Addressing::immediate(rn, 2 * imm5)),
            18 | 19 => self.transfer(word, &[upper], Addressing::immediate(SP, 4 * imm8)),
            kind @ (20 | 21) => {
                let base = self.aligned_base(if kind == 20 { PC } else { SP });
                self.add(general(upper)?, base.plus((4 * imm8).into()))
            }
            22 | 23 => self.thumb16_miscellaneous(code),
            24 | 25 => {
                let writes_back = !(loads && code.bit(upper));
                self.multiple(loads, upper, imm8, Stepping { ascends: true, before: false, writes_back })
            }
            27 if upper == 6 => self.ends(Flow::Undefined),
            27 if upper == 7 => self.system_call(),
            26 | 27 => self.only_if(code.nibble(8)).jump(2 * code.signed(8)),
            28 => self.jump(2 * code.signed(11)),
            _ => None,
        }
    }

    fn thumb16_two_registers(&mut self, code: Encoding, sets_flags: bool) -> Option<()> {
        use Operation::*;
        let (rd, rm) = (code.bits(2, 0), code.bits(5, 3));
        let operand = self.register(rm);
        let (operation, operand) = match code.nibble(6) {
            0 => (And, operand),
            1 => (Eor, operand),
            2..=4 | 7 => (Mov, self.shifted_by_register(rd, rm)?),
            5 => (Adc, operand),
            6 => (Sbc, operand),
            8 => return self.compare(And, rd, operand),
            9 => return self.operate(Rsb, [rd, rm], Operand::Constant(0), sets_flags),
            10 => return self.compare(Sub, rd, operand),
            11 => return self.compare(Add, rd, operand),
            12 => (Orr, operand),
            13 => return self.multiply(&[rd], [rd, rm], &[], sets_flags),
            14 => (Bic, operand),
            _ => (Mvn, operand),
        };
        self.operate(operation, [rd, rd], operand, sets_flags)
    }

    fn thumb16_any_registers(&mut self, code: Encoding) -> Option<()> {
        let (rd, rm) = (code.bits(7, 7) << 3 | code.bits(2, 0), code.nibble(3));
        match code.bits(9, 8) {
            // `add rd, sp, rd` has sp as its base.
            0 if rm == SP => self.operate(Operation::Add, [rd, SP], self.register(rd), false),
            0 => self.operate(Operation::Add, [rd, rd], self.register(rm), false),
            1 => self.compare(Operation::Sub, rd, self.register(rm)),
            2 => self.operate(Operation::Mov, [rd, rd], self.register(rm), false),
            _ if code.bits(2, 0) == 0 => self.branch_exchange(rm, code.bit(7)),
            _ => None,
        }
    }

    fn thumb16_miscellaneous(&mut self, code: Encoding) -> Option<()> {
        let (rd, rm, list) = (code.bits(2, 0), code.bits(5, 3), code.bits(7, 0));
        let stack = |ascends: bool| Stepping { ascends, before: !ascends, writes_back: true };
        match code.nibble(8) {
            0 => {
                let operation = if code.bit(7) { Operation::Sub } else { Operation::Add };
                self.operate(operation, [SP, SP], Operand::Constant(4 * code.bits(6, 0)), false)
            }
            2 => {
                let width = Width { bytes: if code.bit(6) { 1 } else { 2 }, signed: !code.bit(7) };
                self.extend([rd, PC, rm], Some(width))
            }
            4 | 5 => self.multiple(false, SP, code.bits(8, 8) << 14 | list, stack(false)),
            12 | 13 => self.multiple(true, SP, code.bits(8, 8) << 15 | list, stack(true)),
            // rev, rev16 and revsh
            10 if code.bits(7, 6) != 2 => self.opaque(&[rd], &[rm]),
            15 => self.hint(code.nibble(4)),
            1 | 3 | 9 | 11 => {
                let (reg, mask, zero) = (general(rd)?, u32::MAX.into(), !code.bit(11));
                self.instruction.condition = Some(Condition::Bits { reg, mask, zero });
                self.jump((code.bits(9, 9) << 6 | code.bits(7, 3) << 1) as i32)
            }
            14 => self.ends(Flow::Breakpoint),
            _ => None,
        }
    }
}
