//! Values and the operators on them. Integers are 64 bits wide and wrap, on every ISA.

use crate::language::ast::Operator;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Double(f64),
    /// The bytes of a Float32x4.
    Quad([u8; 16]),
    /// A handle that only its heap understands.
    Object(u64),
}

/// A mistake in the program, found while it runs.
#[derive(Debug)]
pub struct Trap(pub String);

macro_rules! trap {
    ($($cause:tt)*) => {
        return Err($crate::value::Trap(format!($($cause)*)).into())
    };
}
pub(crate) use trap;

/// The largest Smi on a machine with words of this many bytes.
pub(crate) fn max_smi(word: u64) -> i64 {
    (1 << (8 * word - 2)) - 1
}

pub(crate) fn fits_smi(value: i64, word: u64) -> bool {
    (-max_smi(word) - 1..=max_smi(word)).contains(&value)
}

impl Value {
    pub fn int(self) -> Result<i64, Trap> {
        match self {
            Value::Int(value) => Ok(value),
            _ => trap!("expected an integer"),
        }
    }

    pub fn number(self) -> Result<f64, Trap> {
        match self {
            Value::Int(value) => Ok(value as f64),
            Value::Double(value) => Ok(value),
            _ => trap!("expected a number"),
        }
    }

    pub fn truth(self) -> Result<bool, Trap> {
        match self {
            Value::Bool(value) => Ok(value),
            _ => trap!("expected true or false"),
        }
    }

    /// Equality that tells 0.0 from -0.0, but no NaN from another: ISAs make different ones.
    pub fn is_same(self, other: Value) -> bool {
        match (self, other) {
            (Value::Double(a), Value::Double(b)) => a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan(),
            _ => self == other,
        }
    }
}

pub(crate) fn binary(operator: Operator, left: Value, right: Value) -> Result<Value, Trap> {
    use Operator::*;
    if let (Value::Int(a), Value::Int(b)) = (left, right) {
        return Ok(Value::Int(match operator {
            Add => a.wrapping_add(b),
            Subtract => a.wrapping_sub(b),
            Multiply => a.wrapping_mul(b),
            Divide | Remainder if b == 0 => trap!("division by zero"),
            Divide => a.wrapping_div(b),
            Remainder => a.wrapping_rem(b),
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            ShiftLeft => a << (b & 63),
            ShiftRight => a >> (b & 63),
            _ => return Ok(compare(operator, a, b)),
        }));
    }
    let (a, b) = match (left.number(), right.number(), operator) {
        (Ok(a), Ok(b), _) => (a, b),
        (.., Equal | NotEqual) => return Ok(Value::Bool((left == right) == (operator == Equal))),
        _ => trap!("`{}` needs numbers", operator.spelling()),
    };
    Ok(Value::Double(match operator {
        Add => a + b,
        Subtract => a - b,
        Multiply => a * b,
        Divide => a / b,
        Remainder => a % b,
        _ if operator.is_comparison() => return Ok(compare(operator, a, b)),
        _ => trap!("`{}` needs integers", operator.spelling()),
    }))
}

fn compare<T: PartialOrd>(operator: Operator, a: T, b: T) -> Value {
    Value::Bool(match operator {
        Operator::Equal => a == b,
        Operator::NotEqual => a != b,
        Operator::Less => a < b,
        Operator::LessOrEqual => a <= b,
        Operator::Greater => a > b,
        _ => a >= b,
    })
}
