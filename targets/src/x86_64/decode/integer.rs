//! The integer instructions whose effects are exact.

use iced_x86::{Code, Mnemonic, OpKind, Register};

use super::condition;
use super::operands::{ADDRESS, Lifter, Operand, RAX, RBP, RCX, RDI, RDX, RESULT, RSI, RSP, SPARE};
use crate::{
    Bitwise, CacheOperation, Comparison, Condition, Effect, Fence, Index, Ordering, Reg, RegSet, Relation,
    Source, Sum, Width,
};

const FULL: Width = Width::FULL;

impl Lifter<'_> {
    pub(super) fn integer(&mut self) -> Option<()> {
        use Mnemonic::*;
        let parsed = self.parsed;
        let [first, second, ..] = self.operands;
        match parsed.mnemonic() {
            _ if parsed.is_string_instruction() => return self.string(),
            Nop | Endbr64 | Endbr32 | Pause | Cld | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2
            | Prefetchw | Prefetch => {}
            // Compilers reverse the direction only around a block copy, whose effect has none.
            Std => self.effects.compute(Reg::FLAGS, Reg::FLAGS),
            Mov | Movnti => self.extend(Width::unsigned(self.size(0))),
            Movzx => self.extend(Width::unsigned(self.size(1))),
            Movsx | Movsxd => self.extend(Width::signed(self.size(1))),
            Cdqe => self.effects.copy(RAX, RAX, Width::signed(4)),
            Lea => {
                let sum = self.address;
                match sum {
                    Sum { base: None, index: None, offset } => self.write(0, Source::Constant(offset as u64)),
                    _ => self.define(0, |effects, to, width| effects.add(to, sum, width)),
                }
            }
            Xchg => self.exchange(),
            Xor | Sub if first == second => {
                self.compare(0.into(), 0.into(), Comparison::Subtract);
                self.write(0, 0.into());
            }
            Sbb if first == second && self.size(0) >= 4 => {
                self.effects.compute(first.registers() | Reg::FLAGS, Reg::FLAGS)
            }
            Cmp | Test => {
                let (left, right) = (self.read(0), self.read(1));
                self.compare(
                    left,
                    right,
                    if parsed.mnemonic() == Cmp { Comparison::Subtract } else { Comparison::And },
                );
            }
            Add | Sub | Inc | Dec | Neg => self.arithmetic(),
            And | Or | Xor | Not => return self.mask(),
            Shl => return self.shift_left(),
            Xadd | Cmpxchg if first == Operand::Memory && self.size(0) >= 4 => self.read_modify_write(),
            Push | Pushfq | Pop | Popfq | Leave => return self.stack(),
            Call | Jmp if parsed.is_call_near_indirect() || parsed.is_jmp_near_indirect() => match first {
                Operand::General(reg, _) => self.effects.copy(Reg::TARGET, reg, FULL),
                _ => self.effects.load(Reg::TARGET, self.address, FULL, Ordering::PLAIN),
            },
            Ret => self.pop(Reg::TARGET, parsed.stack_pointer_increment().into()),
            Syscall => {
                let arguments = [RAX, RDI, RSI, RDX, Reg(10), Reg(8), Reg(9), Reg::FLAGS];
                self.effects.compute(RegSet::from(RAX) | RCX | Reg(11), RegSet::from_iter(arguments));
            }
            Mfence | Lfence | Sfence => {
                let (loads, stores) = (parsed.mnemonic() != Sfence, parsed.mnemonic() != Lfence);
                self.effects.push(Effect::Fence(Fence::Memory {
                    loads,
                    stores,
                    shared: true,
                    completes: false,
                }));
            }
            Serialize => self.effects.push(Effect::Fence(Fence::Instruction)),
            Cpuid => {
                self.effects.push(Effect::Fence(Fence::Instruction));
                self.effects.compute(RegSet::span(0, 3), RegSet::from(RAX) | RCX);
            }
            Clflush | Clflushopt | Clwb => {
                self.hold_address(FULL);
                self.effects.push(Effect::Cache(CacheOperation::CleanData, ADDRESS));
            }
            Rdfsbase => self.write(0, Reg::THREAD_POINTER.into()),
            Wrfsbase => {
                let value = self.read(0);
                self.effects.copy(Reg::THREAD_POINTER, value, Width::unsigned(self.size(0)));
            }
            _ if first == Operand::Implied || parsed.op_count() > 2 => return None,
            // What is left with a condition is `cmovcc` and `setcc`.
            _ => {
                let condition = condition(parsed)?;
                let (then, otherwise) =
                    if parsed.op_count() == 2 { (self.read(1), self.read(0)) } else { (1.into(), 0.into()) };
                self.define(0, |effects, to, width| {
                    effects.push(Effect::Select { to, condition, then, otherwise, width })
                });
            }
        }
        Some(())
    }

    fn extend(&mut self, width: Width) {
        let (address, ordering) = (self.address, self.ordering);
        let is_cut = width.signed && self.size(0) == 4;
        if self.operands[1] == Operand::Memory {
            self.define(0, |effects, to, _| effects.load(to, address, width, ordering));
        } else {
            let value = self.read(1);
            if width.bytes == self.size(0) {
                return self.write(0, value);
            }
            self.define(0, |effects, to, _| effects.copy(to, value, width));
        }
        if is_cut {
            self.define(0, |effects, to, width| effects.copy(to, to, width));
        }
    }

    fn compare(&mut self, left: Source, right: Source, comparison: Comparison) {
        self.effects.push(Effect::Compare { left, right, comparison, bytes: self.size(0) });
    }

    fn exchange(&mut self) {
        let (first, second) = (self.read(0), self.read(1));
        let saved = Reg::TEMPORARIES[0];
        if first != saved.into() {
            self.effects.copy(saved, first, FULL);
        }
        self.write(0, second);
        self.write(1, saved.into());
    }

    fn arithmetic(&mut self) {
        let mnemonic = self.parsed.mnemonic();
        let (left, right) = match mnemonic {
            Mnemonic::Inc | Mnemonic::Dec => (self.read(0), 1.into()),
            Mnemonic::Neg => (0.into(), self.read(0)),
            _ => (self.read(0), self.read(1)),
        };
        match mnemonic {
            Mnemonic::Sub | Mnemonic::Neg => self.compare(left, right, Comparison::Subtract),
            Mnemonic::Add => self.effects.compute(Reg::FLAGS, left.reads() | right.reads()),
            _ => self.effects.compute(Reg::FLAGS, left.reads() | Reg::FLAGS),
        }
        let sum = sum(left, right, !matches!(mnemonic, Mnemonic::Add | Mnemonic::Inc));
        self.define(0, |effects, to, width| effects.add(to, sum, width));
    }

    fn mask(&mut self) -> Option<()> {
        let (operation, mask) = match (self.parsed.mnemonic(), self.operands[1]) {
            (Mnemonic::Not, _) => (Bitwise::Xor, u64::MAX),
            (Mnemonic::And, Operand::Constant(mask)) => (Bitwise::And, mask),
            (Mnemonic::Or, Operand::Constant(mask)) => (Bitwise::Or, mask),
            (Mnemonic::Xor, Operand::Constant(mask)) => (Bitwise::Xor, mask),
            _ => return None,
        };
        let from = self.read(0).register()?;
        match self.parsed.mnemonic() {
            Mnemonic::And => self.compare(from.into(), mask.into(), Comparison::And),
            Mnemonic::Not => {}
            _ => self.effects.compute(Reg::FLAGS, from),
        }
        self.define(0, |effects, to, width| effects.push(Effect::Mask { to, from, operation, mask, width }));
        Some(())
    }

    fn shift_left(&mut self) -> Option<()> {
        let [Operand::General(reg, bytes @ (4 | 8)), Operand::Constant(count), ..] = self.operands else {
            return None;
        };
        let index = Index { shift: count as u8 % (8 * bytes), ..Index::of(reg) };
        self.effects.compute(Reg::FLAGS, RegSet::from(reg) | Reg::FLAGS);
        self.effects.add(reg, Sum { index: Some(index), ..Sum::constant(0) }, Width::unsigned(bytes));
        Some(())
    }

    fn read_modify_write(&mut self) {
        let (old, given) = (self.read(0), self.read(1));
        if self.parsed.mnemonic() == Mnemonic::Xadd {
            self.effects.compute(Reg::FLAGS, old.reads() | given.reads());
            self.define(0, |effects, to, width| effects.add(to, sum(old, given, false), width));
            return self.write(1, old);
        }
        let condition = Condition::Flags(Relation::Equal);
        self.compare(RAX.into(), old, Comparison::Subtract);
        self.define(0, |effects, to, width| {
            effects.push(Effect::Select { to, condition, then: given, otherwise: old, width })
        });
        self.effects.push(Effect::Select {
            to: RAX,
            condition,
            then: RAX.into(),
            otherwise: old,
            width: FULL,
        });
    }

    fn pop(&mut self, to: Reg, bytes: i64) {
        self.effects.load(to, Sum::at(RSP, 0), FULL, Ordering::PLAIN);
        if to != RSP {
            self.effects.add(RSP, Sum::at(RSP, bytes), FULL);
        }
    }

    fn stack(&mut self) -> Option<()> {
        let parsed = self.parsed;
        match (parsed.mnemonic(), parsed.stack_pointer_increment(), self.operands[0]) {
            (Mnemonic::Leave, ..) if parsed.code() == Code::Leaveq => {
                self.effects.copy(RSP, RBP, FULL);
                self.pop(RBP, 8);
            }
            (mnemonic, -8, _) => {
                let value = if mnemonic == Mnemonic::Pushfq {
                    self.effects.compute(RESULT, Reg::FLAGS);
                    RESULT.into()
                } else {
                    self.read(0)
                };
                self.effects.store(value, Sum::at(RSP, -8), 8, Ordering::PLAIN);
                self.effects.add(RSP, Sum::at(RSP, -8), FULL);
            }
            (Mnemonic::Popfq, ..) => {
                self.pop(RESULT, 8);
                self.effects.compute(Reg::FLAGS, RESULT);
            }
            (_, 8, Operand::General(reg, _)) => self.pop(reg, 8),
            // The address is that after the pop, so it must not have been worked out already.
            (_, 8, Operand::Memory) if !self.address.reads().contains(ADDRESS) => {
                self.pop(RESULT, 8);
                self.write(0, RESULT.into());
            }
            _ => return None,
        }
        Some(())
    }

    /// These are listed as going upwards, since no effect tracks the direction flag.
    fn string(&mut self) -> Option<()> {
        let parsed = self.parsed;
        let unit = parsed.memory_size().size() as u8;
        let kinds = [parsed.op0_kind(), parsed.op1_kind()];
        let uses_rsi = kinds.contains(&OpKind::MemorySegRSI);
        let uses_rdi = kinds.contains(&OpKind::MemoryESRDI);
        let is_port = parsed.op0_register() == Register::DX || parsed.op1_register() == Register::DX;
        if is_port || !uses_rsi && !uses_rdi || matches!(parsed.segment_prefix(), Register::FS | Register::GS)
        {
            return None;
        }
        let pointers = [uses_rsi.then_some(RSI), uses_rdi.then_some(RDI)].into_iter().flatten();
        let (stores, compares) = (kinds[0] == OpKind::MemoryESRDI, kinds[1] == OpKind::MemoryESRDI);
        let width = Width::unsigned(unit);

        if !parsed.has_rep_prefix() && !parsed.has_repne_prefix() {
            let value = if uses_rsi { RESULT } else { RAX };
            if uses_rsi {
                self.effects.load(RESULT, Sum::at(RSI, 0), width, Ordering::PLAIN);
            }
            if stores {
                self.effects.store(value, Sum::at(RDI, 0), unit, Ordering::PLAIN);
            } else if compares {
                self.effects.load(SPARE, Sum::at(RDI, 0), width, Ordering::PLAIN);
                let (left, right) = (value.into(), SPARE.into());
                self.effects.push(Effect::Compare {
                    left,
                    right,
                    comparison: Comparison::Subtract,
                    bytes: unit,
                });
            } else {
                self.write(0, RESULT.into());
            }
            pointers.for_each(|pointer| self.effects.add(pointer, Sum::at(pointer, unit.into()), FULL));
            return Some(());
        }

        let units = if stores {
            let (from, fill) = (uses_rsi.then_some(RSI), (!uses_rsi).then_some(RAX));
            self.effects.push(Effect::Block { to: RDI, from, fill, count: RCX, unit });
            RCX
        } else if compares {
            let mut seen = RegSet::from(RCX) | if uses_rsi { RCX } else { RAX };
            for (at, to) in pointers.clone().zip(Reg::TEMPORARIES) {
                self.effects.push(Effect::Scan { to, at, count: RCX, unit });
                seen = seen | to;
            }
            self.effects.compute(RESULT, seen);
            self.effects.compute(Reg::FLAGS, seen | Reg::FLAGS);
            RESULT
        } else {
            return None;
        };
        let index = Some(Index { shift: unit.ilog2() as u8, ..Index::of(units) });
        pointers.for_each(|pointer| self.effects.add(pointer, Sum { index, ..Sum::at(pointer, 0) }, FULL));
        if stores {
            self.effects.copy(RCX, 0, FULL);
        } else {
            self.effects.add(RCX, sum(RCX.into(), units.into(), true), FULL);
        }
        Some(())
    }
}

/// `left ± right`, where a constant on the left is 0.
fn sum(left: Source, right: Source, subtracted: bool) -> Sum {
    let (index, offset) = match right {
        Source::Register(reg) => (Some(Index { subtracted, ..Index::of(reg) }), 0),
        Source::Constant(value) => (None, if subtracted { value.wrapping_neg() } else { value } as i64),
    };
    Sum { base: left.register(), index, offset }
}
