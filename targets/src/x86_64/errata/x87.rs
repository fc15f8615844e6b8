//! Errata of the x87 instructions.

use iced_x86::{Instruction, MemorySize, Mnemonic};

use super::integer::{OVERFLOW, SIGN, flags};
use super::sse::nan;
use super::{Operands, by, corrected, ones, right_if};
use crate::Reg;
use crate::errata::{Correction, Judge, Verdict, always_wrong};

const BIAS: u32 = 0x3fff;
/// The control word's field, which is 0 for rounding to the nearest.
const ROUNDING: u16 = 0xc00;

pub(super) fn judge(parsed: &Instruction) -> Option<Judge> {
    use Mnemonic::*;
    let is_narrow = matches!(parsed.memory_size(), MemorySize::Float32 | MemorySize::Float64);
    match parsed.mnemonic() {
        Fisttp => by(parsed, truncate),
        // These are worked out in doubles.
        F2xm1 | Fsin | Fcos | Fsincos | Fptan | Fpatan | Fyl2x | Fyl2xp1 => Some(always_wrong()),
        Fldpi | Fldl2e | Fldl2t | Fldlg2 | Fldln2 => {
            by(parsed, |operands| right_if(operands.processor.x87_control() & ROUNDING == 0))
        }
        Fscale => by(parsed, scale),
        Fprem | Fprem1 => by(parsed, remainder),
        Fxtract => by(parsed, |operands| right_if(ordinary_double(operands.processor.x87(0)).is_some())),
        // Decimals that are invalid or too long.
        Fbld | Fbstp => Some(always_wrong()),
        Fld if is_narrow => by(parsed, load),
        Fst | Fstp if is_narrow => by(parsed, store),
        Fcomi | Fcomip | Fucomi | Fucomip => by(parsed, compare),
        _ => None,
    }
}

/// What does not fit must become the least integer.
fn truncate(operands: &Operands) -> Option<Verdict> {
    let (exponent, bits) = ((operands.processor.x87(0) >> 64) as u32 & 0x7fff, operands.bits(0));
    let least = Correction::Memory {
        address: operands.address(0)?,
        bytes: bits as usize / 8,
        value: 1 << (bits - 1),
    };
    corrected((exponent >= BIAS + bits - 1).then_some(least))
}

/// A signalling NaN is not made quiet when its size changes.
fn load(operands: &Operands) -> Option<Verdict> {
    let value = operands.value(0)?;
    right_if(nan(value, 0, operands.bits(0)).is_none_or(|quiet| quiet == value))
}

fn store(operands: &Operands) -> Option<Verdict> {
    let value = operands.processor.x87(0);
    right_if(value >> 62 & 0x1_ffff != 0x1_fffe || value & ones(62) == 0)
}

/// The overflow and sign flags are not cleared.
fn compare(operands: &Operands) -> Option<Verdict> {
    let is_set = operands.processor.register(Reg::FLAGS) & (OVERFLOW | SIGN) != 0;
    corrected(is_set.then_some(flags(OVERFLOW | SIGN, 0)))
}

/// The double that an 80-bit number equals, if it is a normal one.
fn ordinary_double(value: u128) -> Option<f64> {
    let exponent = ((value >> 64) as u32 & 0x7fff)
        .checked_sub(BIAS - 1023)
        .filter(|exponent| (1..0x7ff).contains(exponent))?;
    let bits = (value >> 79 & 1) << 63 | u128::from(exponent) << 52 | value >> 11 & ones(52);
    (value & ones(11) == 0).then_some(f64::from_bits(bits as u64))
}

/// It is worked out in doubles, so it is right only where they lose nothing.
fn remainder(operands: &Operands) -> Option<Verdict> {
    let [Some(dividend), Some(divisor)] = [0, 1].map(|n| ordinary_double(operands.processor.x87(n))) else {
        return right_if(
            operands.processor.x87(0) & ones(79) == 0 && ordinary_double(operands.processor.x87(1)).is_some(),
        );
    };
    let (quotient, most) = match operands.parsed.mnemonic() {
        Mnemonic::Fprem => ((dividend / divisor).trunc(), divisor),
        _ => ((dividend / divisor).round_ties_even(), divisor / 2.0),
    };
    let product = divisor * quotient;
    let is_exact = divisor.mul_add(quotient, -product) == 0.0 && quotient.abs() < 2f64.powi(50);
    let result = dividend - product;
    // A zero must have the dividend's sign.
    right_if(is_exact && result.abs() < most.abs() && (result != 0.0 || dividend > 0.0))
}

/// A NaN is not made quiet, and infinities follow other rules.
fn scale(operands: &Operands) -> Option<Verdict> {
    right_if((0..2).all(|n| operands.processor.x87(n) >> 64 & 0x7fff != 0x7fff))
}
