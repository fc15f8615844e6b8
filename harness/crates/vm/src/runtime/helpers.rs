//! The arithmetic that compilers leave to their support library, unasked by the source.

use jitrig_model::finding::Kind;
use jitrig_model::signature::{Role, Signature, Type};
use jitrig_targets::{Abi, Reg, RegSet};

use crate::guest::{Guest, Halt};

#[derive(Clone, Copy, Debug)]
pub(super) enum Helper {
    Divide(Division),
    /// Of two words. It returns two, even where its result is a double, as ARM's helpers do.
    Convert(fn(u64) -> u64),
    OfDouble(fn(f64) -> f64),
    OfDoubles(fn(f64, f64) -> f64),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Division {
    signed: bool,
    /// Of each operand: one or two.
    words: usize,
    gives: Gives,
}

#[derive(Clone, Copy, Debug)]
enum Gives {
    Quotient,
    Remainder,
    Both,
}

impl Helper {
    pub fn named(name: &str, abi: &Abi) -> Option<Helper> {
        use Gives::{Both, Quotient, Remainder};
        use Helper::{Convert, OfDouble, OfDoubles};
        let divide = |signed, words, gives| Helper::Divide(Division { signed, words, gives });
        Some(match (abi.word, name) {
            (4, "__aeabi_idiv" | "__aeabi_idivmod") => divide(true, 1, Both),
            (4, "__aeabi_uidiv" | "__aeabi_uidivmod") => divide(false, 1, Both),
            (4, "__aeabi_ldivmod") => divide(true, 2, Both),
            (4, "__aeabi_uldivmod") => divide(false, 2, Both),
            (4, "__aeabi_l2d") => Convert(|value| (value as i64 as f64).to_bits()),
            (4, "__aeabi_ul2d") => Convert(|value| (value as f64).to_bits()),
            (4, "__aeabi_d2lz") => Convert(|bits| f64::from_bits(bits) as i64 as u64),
            (4, "__aeabi_d2ulz") => Convert(|bits| f64::from_bits(bits) as u64),
            (8, "__divti3") => divide(true, 2, Quotient),
            (8, "__udivti3") => divide(false, 2, Quotient),
            (8, "__modti3") => divide(true, 2, Remainder),
            (8, "__umodti3") => divide(false, 2, Remainder),
            // These are exact, so every host agrees. ARM has two conventions for passing doubles.
            (8, "floor") => OfDouble(|x| x.floor()),
            (8, "ceil") => OfDouble(|x| x.ceil()),
            (8, "trunc") => OfDouble(|x| x.trunc()),
            (8, "round") => OfDouble(|x| x.round()),
            (8, "rint" | "nearbyint") => OfDouble(|x| x.round_ties_even()),
            (8, "sqrt") => OfDouble(|x| x.sqrt()),
            (8, "fmod") => OfDoubles(|x, y| x % y),
            _ => return None,
        })
    }

    pub fn signature(self, abi: &Abi) -> Signature {
        let of_doubles = |args| Signature::c(abi, Role::Plain, args, Some(Type::Double));
        let (args, results) = match self {
            Helper::Divide(Division { words, gives: Gives::Both, .. }) => (2 * words, 2 * words),
            Helper::Divide(Division { words, .. }) => (2 * words, words),
            Helper::Convert(_) => (2, 2),
            Helper::OfDouble(_) => return of_doubles(&[Type::Double]),
            Helper::OfDoubles(_) => return of_doubles(&[Type::Double; 2]),
        };
        Signature {
            results: result_registers(abi)[..results].iter().map(|&reg| (reg, Type::Int)).collect(),
            ..Signature::c(abi, Role::Plain, &[Type::Int; 4][..args], None)
        }
    }

    pub fn serve(self, guest: &mut Guest, clobbers: RegSet) -> Result<(), Halt> {
        let abi = guest.image.isa.abi();
        let bits = 8 * abi.word as usize;
        // Low word first.
        let operand = |index: usize, words: usize| {
            let registers = abi.args[index * words..][..words].iter().rev();
            registers.fold(0, |high, &reg| high << bits | u128::from(guest.machine.reg(reg)))
        };
        let double = |n| f64::from_bits(guest.machine.double(n));
        let (results, words) = match self {
            Helper::Divide(division) => {
                let [dividend, divisor] = [0, 1].map(|index| operand(index, division.words));
                if divisor == 0 {
                    let message = "the code divides by zero".to_owned();
                    return Err(guest.fault_in_import(Kind::Crash, message));
                }
                (division.of(dividend, divisor, bits), division.words)
            }
            Helper::Convert(convert) => (vec![convert(operand(0, 2) as u64).into()], 2),
            Helper::OfDouble(function) => return give_double(guest, function(double(0))),
            Helper::OfDoubles(function) => return give_double(guest, function(double(0), double(1))),
        };
        guest.spoil_registers(clobbers);
        let split = |value: u128| (0..words).map(move |word| (value >> (word * bits)) as u64);
        for (word, reg) in results.into_iter().flat_map(split).zip(result_registers(abi)) {
            guest.machine.set_reg(reg, abi.truncate(word));
        }
        Ok(())
    }
}

fn result_registers(abi: &Abi) -> [Reg; 4] {
    [abi.result, abi.second_result, abi.args[2], abi.args[3]]
}

fn give_double(guest: &mut Guest, result: f64) -> Result<(), Halt> {
    guest.spoil_registers(guest.image.isa.abi().clobbered_by_call());
    guest.machine.set_double(0, result.to_bits());
    Ok(())
}

impl Division {
    fn of(self, dividend: u128, divisor: u128, word_bits: usize) -> Vec<u128> {
        let (quotient, remainder) = if self.signed {
            let unused = 128 - self.words * word_bits;
            let [a, b] = [dividend, divisor].map(|value| (value << unused) as i128 >> unused);
            (a.wrapping_div(b) as u128, a.wrapping_rem(b) as u128)
        } else {
            (dividend / divisor, dividend % divisor)
        };
        match self.gives {
            Gives::Quotient => vec![quotient],
            Gives::Remainder => vec![remainder],
            Gives::Both => vec![quotient, remainder],
        }
    }
}
