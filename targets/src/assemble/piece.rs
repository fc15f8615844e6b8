//! What an instruction or a data value becomes before its address is known.

use std::rc::Rc;

use super::AsmError;
use super::expr::Expr;

/// Why a statement cannot be encoded.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub cause: String,
    out_of_reach: bool,
}

pub(crate) type Encoded<T = Vec<u8>> = Result<T, Refusal>;

impl Refusal {
    pub fn at(self, line: usize) -> AsmError {
        AsmError { line, cause: self.cause, out_of_reach: self.out_of_reach, needs: None }
    }

    /// Quotes the statement, since a line may hold several, or a macro.
    pub fn within(mut self, statement: &str) -> Refusal {
        let start: String = statement.chars().take(80).collect();
        self.cause = format!("`{start}`: {}", self.cause);
        self
    }
}

impl<T: Into<String>> From<T> for Refusal {
    fn from(cause: T) -> Self {
        Refusal { cause: cause.into(), out_of_reach: false }
    }
}

/// Returns a [`Refusal`] with a formatted cause.
macro_rules! refuse {
    ($($cause:tt)*) => {
        return Err(format!($($cause)*).into())
    };
}
pub(crate) use refuse;

/// `distance` in units of `step`, if it lies from `low` to `high`.
pub(crate) fn within_reach(distance: i64, low: i64, high: i64, step: i64) -> Encoded<i64> {
    if !(low..=high).contains(&distance) {
        let cause = format!(
            "the target is out of reach: it is {distance} bytes away, and the range is {low} to {high}"
        );
        return Err(Refusal { cause, out_of_reach: true });
    }
    if distance % step != 0 {
        refuse!("the target is not aligned to {step} bytes");
    }
    Ok(distance / step)
}

/// `distance` as a signed field of `bits` bits, in units of `step`.
pub(crate) fn signed_field(distance: i64, bits: u32, step: i64) -> Encoded<u32> {
    let limit = step << (bits - 1);
    let steps = within_reach(distance, -limit, limit - step, step)?;
    Ok(steps as u32 & (u32::MAX >> (32 - bits)))
}

/// `value` in `size` bytes, if it fits as a signed or an unsigned number.
pub(crate) fn integer(value: i64, size: usize) -> Encoded {
    if size < 8 && !(-1 << (8 * size - 1)..1 << (8 * size)).contains(&value) {
        refuse!("{value:#x} does not fit in {} bits", 8 * size);
    }
    Ok(value.to_le_bytes()[..size].to_vec())
}

pub(crate) fn word(bits: u32) -> Vec<u8> {
    bits.to_le_bytes().to_vec()
}

/// Makes the bytes from the piece's address and the values of its expressions.
type Encoder = dyn Fn(i64, &[i64]) -> Encoded;

/// One way to encode a piece.
pub(crate) struct Form {
    pub size: usize,
    pub encode: Box<Encoder>,
}

impl Form {
    pub fn new(size: usize, encode: impl Fn(i64, &[i64]) -> Encoded + 'static) -> Form {
        Form { size, encode: Box::new(encode) }
    }
}

pub(crate) enum Piece {
    Fixed(Rc<[u8]>),
    Late(Late),
}

/// Bytes that depend on addresses.
pub(crate) struct Late {
    pub values: Vec<Expr>,
    /// Shortest first. Layout drops each that does not reach.
    pub forms: Vec<Form>,
    /// Whether every label in Thumb code counts as odd, and not only functions.
    pub branch: bool,
}

impl Piece {
    pub fn late(values: Vec<Expr>, forms: Vec<Form>) -> Piece {
        Piece::Late(Late { values, forms, branch: false })
    }

    pub fn branch(target: Expr, forms: Vec<Form>) -> Piece {
        Piece::Late(Late { values: vec![target], forms, branch: true })
    }

    /// A data value of `size` bytes.
    pub fn integer(value: Expr, size: usize) -> Encoded<Piece> {
        Ok(match value.constant() {
            Some(known) => integer(known, size)?.into(),
            None => Piece::late(vec![value], vec![Form::new(size, move |_, v| integer(v[0], size))]),
        })
    }

    pub fn size(&self) -> u64 {
        match self {
            Piece::Fixed(bytes) => bytes.len() as u64,
            Piece::Late(late) => late.forms[0].size as u64,
        }
    }
}

impl From<Vec<u8>> for Piece {
    fn from(bytes: Vec<u8>) -> Piece {
        Piece::Fixed(bytes.into())
    }
}
