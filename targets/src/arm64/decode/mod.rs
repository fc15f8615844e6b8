//! ARM64 instructions, by the encoding classes of the Arm Architecture Reference Manual (C4.1).
//!
//! Each class's function gives `None` for an encoding that it lacks, or that is unallocated or
//! unpredictable. Capstone, which is slow, is asked only whether such a word is an instruction.

mod control;
mod float;
mod integer;
mod memory;
mod structures;
mod vector;

use std::cell::Cell;

use crate::decode::with_detail;
use crate::instruction::Effects;
use crate::{CodeAddress, Condition, Instruction, Isa, Reg, RegSet, Relation, Source, Width};

const T: [Reg; 8] = Reg::TEMPORARIES;
const FULL: Width = Width::FULL;

pub(crate) fn decode(bytes: &[u8], at: CodeAddress) -> Option<Instruction> {
    let bytes = bytes.first_chunk()?;
    let word = Word(u32::from_le_bytes(*bytes));
    let mut instruction = Instruction::new(Isa::Arm64, at, bytes);
    let effects = &mut instruction.effects;
    let known = match word.bits(28, 25) {
        0b1000 | 0b1001 => integer::with_immediate(word, at.address(), effects),
        0b0101 | 0b1101 => integer::with_registers(word, effects),
        0b0000 | 0b1010 | 0b1011 => control::decode(word, &mut instruction),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => memory::decode(word, &mut instruction),
        // These classes are full of holes, which the tables don't list.
        0b0111 | 0b1111 if !is_allocated(word) => return None,
        0b1111 if !word.bit(30) => float::decode(word, effects),
        0b0111 | 0b1111 => vector::decode(word, effects),
        _ => None,
    };
    if known.is_none() {
        instruction.effects.set_unknown();
    }
    (known.is_some() || is_allocated(word)).then_some(instruction)
}

fn is_allocated(word: Word) -> bool {
    const SLOT_BITS: u32 = 12;
    thread_local! {
        static ANSWERS: Vec<Cell<Option<(u32, bool)>>> = vec![Cell::new(None); 1 << SLOT_BITS];
    }
    ANSWERS.with(|answers| {
        let slot = &answers[(word.0.wrapping_mul(0x9e37_79b1) >> (32 - SLOT_BITS)) as usize];
        let known = slot.get().filter(|&(asked, _)| asked == word.0);
        let answer = known.unwrap_or_else(|| {
            (
                word.0,
                with_detail(Isa::Arm64, &word.0.to_le_bytes(), CodeAddress::plain(0), |_, _| ()).is_some(),
            )
        });
        slot.set(Some(answer));
        answer.1
    })
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

/// An instruction's encoding. Register fields are named by their lowest bit.
#[derive(Clone, Copy)]
struct Word(u32);

/// The usual places of the result, the sources and the addend.
const D: u32 = 0;
const N: u32 = 5;
const A: u32 = 10;
const M: u32 = 16;

impl Word {
    fn bits(self, high: u32, low: u32) -> u32 {
        self.0 << (31 - high) >> (31 - high + low)
    }

    fn signed(self, high: u32, low: u32) -> i64 {
        ((self.0 << (31 - high)) as i32 >> (31 - high + low)).into()
    }

    fn bit(self, n: u32) -> bool {
        self.0 >> n & 1 == 1
    }

    fn number(self, field: u32) -> u8 {
        self.bits(field + 4, field) as u8
    }

    /// A register, where 31 is sp.
    fn reg_or_sp(self, field: u32) -> Reg {
        Reg(self.number(field))
    }

    /// A register, unless it is the zero register.
    fn reg(self, field: u32) -> Option<Reg> {
        Some(self.reg_or_sp(field)).filter(|reg| reg.0 != 31)
    }

    fn source(self, field: u32) -> Source {
        self.reg(field).map_or(Source::Constant(0), Source::Register)
    }

    /// The registers of some fields, without the zero register.
    fn regs<const COUNT: usize>(self, fields: [u32; COUNT]) -> RegSet {
        fields.into_iter().filter_map(|field| self.reg(field)).collect()
    }

    fn lane(self, field: u32, upper: bool) -> Reg {
        lane(self.number(field), upper)
    }

    /// The lower lane of a vector register, or both.
    fn lanes(self, field: u32, both: bool) -> RegSet {
        RegSet::from(self.lane(field, false)) | self.lane(field, both)
    }

    /// That of an integer operation, from its `sf` bit.
    fn width(self) -> Width {
        Width::unsigned(if self.bit(31) { 8 } else { 4 })
    }

    /// `None` is "always".
    fn condition(self, field: u32) -> Option<Condition> {
        Relation::of_arm_code(self.bits(field + 3, field)).map(Condition::Flags)
    }
}

/// A lane of a vector register. Lists of registers wrap around.
fn lane(number: u8, upper: bool) -> Reg {
    Reg::lane(number % 32 * 2 + u8::from(upper))
}

/// Whatever writes the lower lane of a register alone clears the upper one.
fn clear_upper(number: u8, effects: &mut Effects) {
    effects.copy(lane(number, true), 0, FULL);
}
