//! What A32 and Thumb instructions do, read from their encodings as the Arm manual lays them out.
//!
//! The decoders only take fields apart; `Lifter` has the operations that both encodings share. Each
//! returns `None` for what it lacks, and for forms that the manual calls unpredictable. Capstone
//! says only whether the bytes are an instruction at all.

mod a32;
mod arithmetic;
mod flow;
mod memory;
mod neon;
#[cfg(test)]
mod tests;
mod thumb16;
mod thumb32;
mod vfp;

use crate::decode::with_detail;
use crate::effect::{Effect, Fence, Index, Source, Sum, Width};
use crate::{CodeAddress, Condition, Instruction, Isa, ItState, Reg, RegSet};

const SP: u32 = 13;
const LR: u32 = 14;
const PC: u32 = 15;

const WORD: Width = Width::unsigned(4);

/// An instruction's bits. The first half of a wide Thumb instruction is the high one.
#[derive(Clone, Copy)]
struct Encoding(u32);

impl Encoding {
    /// Bits `high` down to `low`.
    fn bits(self, high: u32, low: u32) -> u32 {
        self.0 >> low & u32::MAX >> (31 - (high - low))
    }

    fn bit(self, index: u32) -> bool {
        self.0 >> index & 1 == 1
    }

    /// The four bits from `low` up, which usually name a register.
    fn nibble(self, low: u32) -> u32 {
        self.0 >> low & 15
    }

    /// The low `count` bits, as a signed number.
    fn signed(self, count: u32) -> i32 {
        (self.0 << (32 - count)) as i32 >> (32 - count)
    }

    fn matches(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }
}

/// Fills in one instruction.
struct Lifter {
    instruction: Instruction,
    /// What reading the pc gives.
    pc: u32,
    thumb: bool,
}

/// The instruction at the start of `bytes`. `it` is the state before it, and becomes the one after.
pub(crate) fn decode(bytes: &[u8], at: CodeAddress, it: &mut ItState) -> Option<Instruction> {
    let (thumb, before) = (at.is_thumb(), std::mem::replace(it, it.advanced()));
    let bytes = with_detail(Isa::Arm, bytes, at, |insn, _| &bytes[..insn.len()])?;
    let pc = (at.address() as u32).wrapping_add(if thumb { 4 } else { 8 });
    let mut lifter = Lifter { instruction: Instruction::new(Isa::Arm, at, bytes), pc, thumb };
    if thumb {
        lifter.instruction.it = before;
        lifter.instruction.condition = before.relation().map(Condition::Flags);
    }
    let known = match (bytes, thumb) {
        (&[a, b, c, d], false) => lifter.a32(Encoding(u32::from_le_bytes([a, b, c, d]))),
        (&[a, b, c, d], true) => lifter.thumb32(Encoding(u32::from_le_bytes([c, d, a, b]))),
        (&[block, 0xbf], true) if block & 15 != 0 => {
            *it = ItState(block);
            Some(())
        }
        (&[a, b], true) => lifter.thumb16(Encoding(u32::from_le_bytes([a, b, 0, 0])), !before.is_inside()),
        _ => None,
    };
    if known.is_none() {
        lifter.instruction.effects.set_unknown();
    }
    Some(lifter.finish())
}

/// A register other than the pc.
fn general(number: u32) -> Option<Reg> {
    (number < PC).then_some(Reg(number as u8))
}

fn generals(numbers: &[u32]) -> Option<RegSet> {
    numbers.iter().map(|&number| general(number)).collect()
}

/// Where a write to the register goes.
fn destination(number: u32) -> Reg {
    general(number).unwrap_or(Reg::TARGET)
}

fn scaled(reg: Reg, shift: u32, subtracted: bool) -> Option<Index> {
    Some(Index { reg, width: WORD, shift: shift as u8, subtracted })
}

impl Lifter {
    fn push(&mut self, effect: Effect) -> Option<()> {
        self.instruction.effects.push(effect);
        Some(())
    }

    fn source(&self, number: u32) -> Source {
        general(number).map_or(Source::Constant(self.pc.into()), Source::Register)
    }

    /// A register's value, as a sum to build on.
    fn base(&self, number: u32) -> Sum {
        let base = general(number);
        Sum { base, index: None, offset: if base.is_some() { 0 } else { self.pc.into() } }
    }

    /// The same, for the forms that round the pc down to a word.
    fn aligned_base(&self, number: u32) -> Sum {
        let sum = self.base(number);
        Sum { offset: sum.offset & !3, ..sum }
    }

    fn copy(&mut self, to: Reg, from: Reg, width: Width) -> Option<()> {
        self.push(Effect::Copy { to, from: Source::Register(from), width })
    }

    fn constant(&mut self, to: Reg, value: u32) -> Option<()> {
        self.push(Effect::Copy { to, from: Source::Constant(value.into()), width: WORD })
    }

    fn add(&mut self, to: Reg, sum: Sum) -> Option<()> {
        match sum {
            Sum { base: None, index: None, offset } => self.constant(to, offset as u32),
            sum => self.push(Effect::Add { to, sum, width: WORD }),
        }
    }

    fn compute(&mut self, to: impl Into<RegSet>, from: impl Into<RegSet>) -> Option<()> {
        self.push(Effect::Compute { to: to.into(), from: from.into() })
    }

    /// Some function from general registers to general registers.
    fn opaque(&mut self, to: &[u32], from: &[u32]) -> Option<()> {
        self.compute(generals(to)?, generals(from)?)
    }

    /// `nop`, `yield`, `wfe`, `wfi`, `sev`, `sevl` and `csdb`.
    fn hint(&mut self, number: u32) -> Option<()> {
        matches!(number, 0..=5 | 20).then_some(())
    }

    /// `clrex`, `dsb`, `dmb` and `isb`, whose low bytes are the same in both encodings.
    fn barrier(&mut self, code: Encoding) -> Option<()> {
        let (domain, accesses) = (code.bits(3, 2), code.bits(1, 0));
        match code.nibble(4) {
            1 => Some(()),
            kind @ (4 | 5) if accesses != 0 => self.push(Effect::Fence(Fence::Memory {
                loads: accesses & 1 != 0,
                stores: accesses & 2 != 0,
                shared: domain != 1,
                completes: kind == 4,
            })),
            6 => self.push(Effect::Fence(Fence::Instruction)),
            _ => None,
        }
    }

    /// `svc`, as Linux defines it.
    fn system_call(&mut self) -> Option<()> {
        self.compute(Reg(0), RegSet::span(0, 7))
    }

    fn read_flags(&mut self, to: u32) -> Option<()> {
        self.compute(general(to)?, Reg::FLAGS)
    }

    fn write_flags(&mut self, from: u32) -> Option<()> {
        self.compute(Reg::FLAGS, general(from)?)
    }

    /// The low 28 bits of a coprocessor instruction are the same in both encodings.
    fn coprocessor(&mut self, code: Encoding) -> Option<()> {
        let fence =
            |completes| Effect::Fence(Fence::Memory { loads: true, stores: true, shared: true, completes });
        match code.0 & 0x0fff_0fff {
            _ if code.bits(11, 9) == 0b101 => self.vfp(code),
            // mrc p15, 0, Rt, c13, c0, 3
            0x0e1d_0f70 => self.copy(general(code.nibble(12))?, Reg::THREAD_POINTER, WORD),
            // ARMv6 has its barriers as writes to c7.
            0x0e07_0fba => self.push(fence(false)),
            0x0e07_0f9a => self.push(fence(true)),
            0x0e07_0f95 => self.push(Effect::Fence(Fence::Instruction)),
            _ => None,
        }
    }
}
