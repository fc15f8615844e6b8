//! The primitives of floats and boxed integers, and the C library's arithmetic.

use std::num::FpCategory;

use jitrig_model::error::Error;

use super::call::{Call, Primitive, Served};
use super::compare::order_of_floats;
use super::number_text::{Conversion, parse_integer};
use super::statics::Boxed;
use super::values::int;

pub(super) fn named(name: &str) -> Option<Primitive> {
    Some(match name {
        "format_int" => (2, |call, args| {
            let (value, bits) = (call.untag(args[1]), call.bits(Boxed::Native) - 1);
            call.format(args[0], |conversion| conversion.integer(value, bits))
        }),
        "int32_format" | "int64_format" | "nativeint_format" => (2, |call, args| {
            let (kind, value) = call.boxed(args[1])?;
            let bits = call.bits(kind);
            call.format(args[0], |conversion| conversion.integer(value, bits))
        }),
        "format_float" => (2, |call, args| {
            let value = call.double(args[1])?;
            call.format(args[0], |conversion| conversion.float(value))
        }),
        "int_of_string" => {
            (1, |call, args| Ok(int(call.parse(args[0], call.bits(Boxed::Native) - 1, "int_of_string")?)))
        }
        "int32_of_string" => (1, |call, args| call.parse_boxed(args[0], Boxed::Int32, "Int32.of_string")),
        "int64_of_string" => (1, |call, args| call.parse_boxed(args[0], Boxed::Int64, "Int64.of_string")),
        "nativeint_of_string" => {
            (1, |call, args| call.parse_boxed(args[0], Boxed::Native, "Nativeint.of_string"))
        }
        "modf_float" => (1, |call, args| {
            let value = call.double(args[0])?;
            let fraction = if value.is_infinite() { 0.0 } else { value.fract() };
            let parts = [call.new_double(fraction.copysign(value))?, call.new_double(value.trunc())?];
            Ok(call.new_block(0, &parts)?)
        }),
        "frexp_float" => (1, |call, args| {
            let (fraction, power) = split_power_of_two(call.double(args[0])?);
            let parts = [call.new_double(fraction)?, int(power)];
            Ok(call.new_block(0, &parts)?)
        }),
        "float_of_string" => {
            (1, |call, args| match String::from_utf8_lossy(call.string(args[0])?).replace('_', "").parse() {
                Ok(value) => Ok(call.new_double(value)?),
                Err(_) => call.raise("Failure", Some("float_of_string")),
            })
        }
        // On 32-bit ISAs, `Int64` is all calls.
        "int64_of_int" => (1, |call, args| Ok(call.new_boxed(Boxed::Int64, call.untag(args[0]))?)),
        "int64_to_int" => (1, |call, args| Ok(int(call.boxed(args[0])?.1))),
        "int64_of_int32" | "int64_of_nativeint" => {
            (1, |call, args| call.rebox(Boxed::Int64, args, |value, _| value))
        }
        "int64_to_int32" => (1, |call, args| call.rebox(Boxed::Int32, args, |value, _| value)),
        "int64_to_nativeint" => (1, |call, args| call.rebox(Boxed::Native, args, |value, _| value)),
        "int64_neg" => (1, |call, args| call.rebox(Boxed::Int64, args, |value, _| value.wrapping_neg())),
        "int64_bswap" => (1, |call, args| call.rebox(Boxed::Int64, args, |value, _| value.swap_bytes())),
        "int64_shift_left" => (2, |call, args| call.rebox(Boxed::Int64, args, i64::wrapping_shl)),
        "int64_shift_right" => (2, |call, args| call.rebox(Boxed::Int64, args, i64::wrapping_shr)),
        "int64_shift_right_unsigned" => (2, |call, args| {
            call.rebox(Boxed::Int64, args, |value, by| (value as u64).wrapping_shr(by) as i64)
        }),
        "int64_compare" => {
            (2, |call, args| Ok(int(call.boxed(args[0])?.1.cmp(&call.boxed(args[1])?.1) as i64)))
        }
        "int_compare" => (2, |call, args| Ok(int(call.untag(args[0]).cmp(&call.untag(args[1])) as i64))),
        _ => return None,
    })
}

/// C's `frexp`: a fraction from 0.5 up to 1, and the power of two that scales it to `value`.
fn split_power_of_two(mut value: f64) -> (f64, i64) {
    let mut power = 0;
    while value.is_finite() && value != 0.0 && !(0.5..1.0).contains(&value.abs()) {
        let step = if value.abs() < 0.5 { -1 } else { 1 };
        value /= 2f64.powi(step);
        power += i64::from(step);
    }
    (value, power)
}

/// A C function of plain numbers, by its signature.
#[derive(Clone, Copy)]
pub(super) enum Unboxed {
    Float(fn(f64) -> f64),
    TwoFloats(fn(f64, f64) -> f64),
    FloatAndInt64(fn(f64, i64) -> f64),
    Int64ToFloat(fn(i64) -> f64),
    /// Also for a result of one word, which is the low half.
    FloatsToInt64(fn(f64, f64) -> i64),
    /// `None` raises `Division_by_zero`.
    TwoInt64s(fn(i64, i64) -> Option<i64>),
    /// The quotient and remainder of two words, for processors that cannot divide.
    Divide,
}

impl Unboxed {
    pub fn named(name: &str) -> Option<Unboxed> {
        use Unboxed::*;
        let bare = name.strip_prefix("caml_").unwrap_or(name);
        Some(match bare {
            "sqrt" => Float(f64::sqrt),
            "cbrt" => Float(f64::cbrt),
            "exp" => Float(f64::exp),
            "exp2" => Float(f64::exp2),
            "expm1" => Float(f64::exp_m1),
            "log" => Float(f64::ln),
            "log2" => Float(f64::log2),
            "log10" => Float(f64::log10),
            "log1p" => Float(f64::ln_1p),
            "sin" => Float(f64::sin),
            "cos" => Float(f64::cos),
            "tan" => Float(f64::tan),
            "asin" => Float(f64::asin),
            "acos" => Float(f64::acos),
            "atan" => Float(f64::atan),
            "sinh" => Float(f64::sinh),
            "cosh" => Float(f64::cosh),
            "tanh" => Float(f64::tanh),
            "floor" => Float(f64::floor),
            "ceil" => Float(f64::ceil),
            "round" => Float(f64::round),
            "trunc" => Float(f64::trunc),
            "pow" => TwoFloats(f64::powf),
            "atan2" => TwoFloats(f64::atan2),
            "hypot" => TwoFloats(f64::hypot),
            "copysign" => TwoFloats(f64::copysign),
            "fmod" => TwoFloats(|a, b| a % b),
            "ldexp_float_unboxed" => FloatAndInt64(|value, power| value * f64::from(power as i32).exp2()),
            "int64_float_of_bits_unboxed" => Int64ToFloat(|bits| f64::from_bits(bits as u64)),
            "int32_float_of_bits_unboxed" => Int64ToFloat(|bits| f32::from_bits(bits as u32).into()),
            "int64_to_float_unboxed" => Int64ToFloat(|value| value as f64),
            "int32_to_float_unboxed" => Int64ToFloat(|value| (value as i32).into()),
            "int64_bits_of_float_unboxed" => FloatsToInt64(|value, _| value.to_bits() as i64),
            "int32_bits_of_float_unboxed" => {
                FloatsToInt64(|value, _| ((value as f32).to_bits() as i32).into())
            }
            "int64_of_float_unboxed" | "int32_of_float_unboxed" => FloatsToInt64(|value, _| value as i64),
            "signbit" => FloatsToInt64(|value, _| int(value.is_sign_negative().into()) as i64),
            "float_compare_unboxed" => {
                FloatsToInt64(|a, b| order_of_floats(a, b, true).map_or(0, |order| order as i64))
            }
            "classify_float_unboxed" => FloatsToInt64(|value, _| {
                use FpCategory::*;
                let classes = [Normal, Subnormal, Zero, Infinite, Nan];
                int(classes.iter().take_while(|&&class| class != value.classify()).count() as i64) as i64
            }),
            "int64_neg_native" => TwoInt64s(|a, _| Some(a.wrapping_neg())),
            "int64_direct_bswap" => TwoInt64s(|a, _| Some(a.swap_bytes())),
            // Clocks and counters stand still, so that every run is alike.
            "sys_time_unboxed" | "gc_minor_words_unboxed" => Float(|_| 0.0),
            "int64_add_native" => TwoInt64s(|a, b| Some(a.wrapping_add(b))),
            "int64_sub_native" => TwoInt64s(|a, b| Some(a.wrapping_sub(b))),
            "int64_mul_native" => TwoInt64s(|a, b| Some(a.wrapping_mul(b))),
            "int64_div_native" => TwoInt64s(|a, b| (b != 0).then(|| a.wrapping_div(b))),
            "int64_mod_native" => TwoInt64s(|a, b| (b != 0).then(|| a.wrapping_rem(b))),
            "int64_and_native" => TwoInt64s(|a, b| Some(a & b)),
            "int64_or_native" => TwoInt64s(|a, b| Some(a | b)),
            "int64_xor_native" => TwoInt64s(|a, b| Some(a ^ b)),
            "int64_compare_unboxed" => TwoInt64s(|a, b| Some(a.cmp(&b) as i64)),
            "__aeabi_idiv" | "__aeabi_idivmod" => Divide,
            _ => return None,
        })
    }
}

impl Call<'_, '_> {
    pub fn unboxed(&mut self, function: Unboxed) -> Served<()> {
        let [x, y] = [0, 1].map(|n| f64::from_bits(self.guest.machine.double(n)));
        let words = [0, 1, 2, 3].map(|n| self.reg(self.abi.args[n]));
        // With 32-bit words, a 64-bit integer is a pair of registers, low half first.
        let is_narrow = self.word == 4;
        let [a, b] =
            [0, 1].map(|n| if is_narrow { words[2 * n] | words[2 * n + 1] << 32 } else { words[n] } as i64);
        let (mut float, mut integer) = (None, None);
        match function {
            Unboxed::Float(function) => float = Some(function(x)),
            Unboxed::TwoFloats(function) => float = Some(function(x, y)),
            Unboxed::FloatAndInt64(function) => float = Some(function(x, a)),
            Unboxed::Int64ToFloat(function) => float = Some(function(a)),
            Unboxed::FloatsToInt64(function) => integer = Some(function(x, y)),
            Unboxed::TwoInt64s(function) => integer = function(a, b),
            Unboxed::Divide => {
                let (dividend, divisor) = (words[0] as i32, words[1] as i32);
                let pair = || {
                    i64::from(dividend.wrapping_rem(divisor)) << 32
                        | i64::from(dividend.wrapping_div(divisor) as u32)
                };
                integer = (divisor != 0).then(pair);
            }
        }
        self.guest.spoil_registers(self.abi.clobbered_by_call());
        match (float, integer) {
            (Some(result), _) => self.guest.machine.set_double(0, result.to_bits()),
            (_, Some(result)) => {
                self.set_reg(self.abi.result, result as u64);
                if is_narrow {
                    self.set_reg(self.abi.args[1], (result >> 32) as u64);
                }
            }
            (None, None) => return self.raise("Division_by_zero", None),
        }
        Ok(())
    }

    fn format(&mut self, format: u64, convert: impl Fn(&Conversion) -> Option<String>) -> Served {
        let format = self.string(format)?;
        let Some(text) = Conversion::parse(format).as_ref().and_then(convert) else {
            let format = String::from_utf8_lossy(format);
            let error = Error::new(format_args!("jitrig's OCaml runtime lacks the number format `{format}`"));
            return Err(jitrig_vm::Halt::from(error).into());
        };
        Ok(self.new_string(text.as_bytes())?)
    }

    fn parse(&mut self, text: u64, bits: u32, function: &str) -> Served<i64> {
        parse_integer(self.string(text)?, bits).map_or_else(|| self.raise("Failure", Some(function)), Ok)
    }

    fn parse_boxed(&mut self, text: u64, kind: Boxed, function: &str) -> Served {
        let value = self.parse(text, self.bits(kind), function)?;
        Ok(self.new_boxed(kind, value)?)
    }

    /// Boxes `change` of a boxed integer and, if there is a second argument, a count of bits.
    fn rebox(&mut self, kind: Boxed, args: &[u64], change: fn(i64, u32) -> i64) -> Served {
        let count = args.get(1).map_or(0, |&count| self.untag(count) as u32);
        Ok(self.new_boxed(kind, change(self.boxed(args[0])?.1, count))?)
    }
}
