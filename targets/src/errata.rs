//! The instructions that Unicorn runs wrongly without saying so, and what they should have done.
//!
//! Most go wrong only on some operands. So the machine asks just before it runs one, lets Unicorn run
//! it, and then applies the answer.
//!
//! Clocks and random numbers are among them, since Unicorn gives the host's and a replay must not differ.

use std::ops::Range;

use crate::{CodeAddress, Isa, Reg};

/// The guest's state just before an instruction.
pub trait Processor {
    /// A general register, the thread pointer, or the flags as the processor lays them out.
    fn register(&self, reg: Reg) -> u64;
    /// Both lanes of a 16-byte register.
    fn vector(&self, number: u8) -> u128;
    /// The 80 bits of `st<n>`.
    fn x87(&self, n: u8) -> u128;
    /// The x87 control word.
    fn x87_control(&self) -> u16;
    /// Up to 16 bytes, if they are mapped.
    fn load(&self, address: u64, bytes: usize) -> Option<u128>;
    /// How often the guest has read a clock or a random number.
    fn readings(&self) -> u64;
}

/// How Unicorn would run an instruction on the operands that it has.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// As the hardware does.
    Right,
    /// Rightly once these are applied. With none, Unicorn only stops after it for no good reason.
    Corrected(Vec<Correction>),
    /// In a way that is not corrected.
    Wrong,
}

/// A part of an instruction's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Correction {
    /// The bits under `mask` of a general register or of the flags.
    Register { reg: Reg, mask: u64, value: u64 },
    /// Likewise of a 16-byte register.
    Vector { number: u8, mask: u128, value: u128 },
    /// Bytes that the instruction stores.
    Memory { address: u64, bytes: usize, value: u64 },
    /// One more of [`Processor::readings`].
    Reading,
}

/// Gives `None` if an operand is unmapped, so that the instruction will fault.
pub(crate) type Judge = Box<dyn Fn(&dyn Processor) -> Option<Verdict>>;

/// An instruction that may go wrong.
pub struct Erratum {
    /// Where it is.
    pub extent: Range<u64>,
    pub(crate) judge: Judge,
}

impl Erratum {
    /// What must be done about it this time.
    #[inline]
    pub fn verdict(&self, processor: &dyn Processor) -> Verdict {
        (self.judge)(processor).unwrap_or(Verdict::Right)
    }
}

/// The errata among the instructions of a basic block.
pub fn errata(isa: Isa, block: &[u8], start: CodeAddress) -> Vec<Erratum> {
    (isa.target().errata)(block, start)
}

pub(crate) fn always_wrong() -> Judge {
    Box::new(|_| Some(Verdict::Wrong))
}

/// For the hints that wait or yield, which a program sees as nops.
pub(crate) fn stops_needlessly() -> Judge {
    Box::new(|_| Some(Verdict::Corrected(Vec::new())))
}

/// For an instruction that puts its `source`'s next value into registers: each with its bits, and the first of the value's.
pub(crate) fn reads(source: fn(u64) -> u64, places: Vec<(Reg, u64, u32)>) -> Judge {
    Box::new(move |processor| {
        let value = source(processor.readings() + 1);
        let part =
            |&(reg, mask, shift): &(Reg, u64, u32)| Correction::Register { reg, mask, value: value >> shift };
        Some(Verdict::Corrected(places.iter().map(part).chain([Correction::Reading]).collect()))
    })
}

/// An odd step lets the low bits vary, and a long one ends a wait soon.
pub(crate) fn clock(reading: u64) -> u64 {
    1009 * reading
}

pub(crate) fn random(reading: u64) -> u64 {
    fastrand::Rng::with_seed(reading).u64(..)
}
