//! Errata of the SSE and MMX instructions.

use iced_x86::{Instruction, Mnemonic};

use super::{Operands, by, corrected, ones, right_if};
use crate::errata::{Correction, Judge, Verdict, always_wrong};

pub(super) fn judge(parsed: &Instruction) -> Option<Judge> {
    use Mnemonic::*;
    let is_same = parsed.op0_register() == parsed.op1_register();
    match parsed.mnemonic() {
        Addss | Subss | Mulss | Divss | Addsd | Subsd | Mulsd | Divsd | Addps | Subps | Mulps | Divps
        | Addpd | Subpd | Mulpd | Divpd | Addsubps | Addsubpd
            if !is_same =>
        {
            if_first_has_nan(parsed, two_nans)
        }
        Haddps | Hsubps | Haddpd | Hsubpd => by(parsed, two_nans_side_by_side),
        Phaddw | Phaddsw | Phaddd | Phsubw | Phsubsw | Phsubd
            if is_same && parsed.op0_register().is_xmm() =>
        {
            by(parsed, pairs_of_one_register)
        }
        Phaddw | Phaddsw | Phaddd | Phsubw | Phsubsw | Phsubd if is_same => Some(always_wrong()),
        Dpps | Dppd => by(parsed, dot_product),
        // AMD's own, which it runs on the wrong registers.
        Insertq | Extrq => Some(always_wrong()),
        _ => None,
    }
}

/// Like [`by`], with the common case answered at once: these are a numeric loop's own instructions.
fn if_first_has_nan(parsed: &Instruction, verdict: fn(&Operands) -> Option<Verdict>) -> Option<Judge> {
    let (judge, number) = (by(parsed, verdict)?, parsed.op0_register().number() as u8);
    let (bits, count) = elements(parsed);
    Some(Box::new(move |processor| {
        let first = processor.vector(number);
        if (0..count).any(|n| nan(first, n, bits).is_some()) {
            judge(processor)
        } else {
            Some(Verdict::Right)
        }
    }))
}

/// The width of an element of the second operand, and how many of them the instruction uses.
fn elements(parsed: &Instruction) -> (u32, u32) {
    let size = parsed.memory_size();
    (8 * size.element_size() as u32, size.element_count() as u32)
}

impl Operands<'_> {
    /// Gives an element of the first operand this value.
    fn element(&self, n: u32, bits: u32, value: u128) -> Correction {
        let number = self.parsed.op0_register().number() as u8;
        Correction::Vector { number, mask: ones(bits) << (n * bits), value: value << (n * bits) }
    }
}

/// Element `n` as a quiet NaN, if it is a NaN.
pub(super) fn nan(vector: u128, n: u32, bits: u32) -> Option<u128> {
    let value = (vector >> (n * bits)) as u64;
    match bits {
        32 => f32::from_bits(value as u32).is_nan().then_some((value as u32 | 1 << 22).into()),
        _ => f64::from_bits(value).is_nan().then_some((value | 1 << 51).into()),
    }
}

/// Of two NaNs SSE gives the first. Unicorn gives the larger, as the x87 does.
fn two_nans(operands: &Operands) -> Option<Verdict> {
    let (first, (bits, count)) = (operands.value(0)?, elements(operands.parsed));
    corrected((0..count).filter_map(|n| {
        let result = nan(first, n, bits)?;
        (nan(operands.value(1)?, n, bits)? != result).then(|| operands.element(n, bits, result))
    }))
}

fn two_nans_side_by_side(operands: &Operands) -> Option<Verdict> {
    let (sources, (bits, count)) = ([operands.value(0)?, operands.value(1)?], elements(operands.parsed));
    corrected((0..count).filter_map(|n| {
        let (source, first) = (sources[(2 * n / count) as usize], 2 * n % count);
        nan(source, first + 1, bits)?;
        Some(operands.element(n, bits, nan(source, first, bits)?))
    }))
}

/// The upper half of the result is made from the lower half of the result, not of the source.
fn pairs_of_one_register(operands: &Operands) -> Option<Verdict> {
    use Mnemonic::*;
    let (source, (bits, count)) = (operands.value(0)?, elements(operands.parsed));
    let signed = |n: u32| (source << (128 - bits - n % count * bits)) as i128 >> (128 - bits);
    corrected((count / 2..count).map(|n| {
        let (left, right) = (signed(2 * n), signed(2 * n + 1));
        let mnemonic = operands.parsed.mnemonic();
        let exact = if matches!(mnemonic, Phaddw | Phaddsw | Phaddd) { left + right } else { left - right };
        let result = if matches!(mnemonic, Phaddsw | Phsubsw) {
            exact.clamp(i16::MIN.into(), i16::MAX.into())
        } else {
            exact
        };
        operands.element(n, bits, result as u128)
    }))
}

/// Which NaN wins depends on the order of the sums.
fn dot_product(operands: &Operands) -> Option<Verdict> {
    let (sources, (bits, count)) = ([operands.value(0)?, operands.value(1)?], elements(operands.parsed));
    right_if(sources.iter().all(|&source| (0..count).all(|n| nan(source, n, bits).is_none())))
}
