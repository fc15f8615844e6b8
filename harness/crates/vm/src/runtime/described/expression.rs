//! The arithmetic in a runtime file: C's operators on unsigned words, and loads such as `u32[arg0 + 4]`.

use jitrig_model::bytes::Reader;
use jitrig_model::error::{Error, Result, bail};
use jitrig_model::image::Image;
use jitrig_model::number;
use jitrig_model::signature::{Argument, Type};
use jitrig_model::stack_map::Location;

use crate::machine::Memory;

/// It bounds the depth of the parser's recursion.
const MAX_TOKENS: usize = 200;
pub(super) const MAX_ARGUMENTS: usize = 64;
type Operator = fn(u64, u64) -> u64;
/// Loosest first.
const OPERATORS: [&[(&str, Operator)]; 5] = [
    &[("|", |a, b| a | b)],
    &[("&", |a, b| a & b)],
    &[("<<", |a, b| a.unbounded_shl(b.min(64) as u32)), (">>", |a, b| a.unbounded_shr(b.min(64) as u32))],
    &[("+", u64::wrapping_add), ("-", u64::wrapping_sub)],
    &[("*", u64::wrapping_mul), ("/", |a, b| a.checked_div(b).unwrap_or(0))],
];

#[derive(Clone, Debug)]
pub(super) enum Expression {
    Constant(u64),
    /// Its bits.
    Double(u64),
    /// An index into the scope's inputs.
    Input(usize),
    Object,
    /// This many bytes at an address.
    Load(u64, Box<Expression>),
    Binary(Operator, Box<[Expression; 2]>),
}

impl Expression {
    pub fn loads(&self) -> bool {
        match self {
            Expression::Load(..) => true,
            Expression::Binary(_, operands) => operands.iter().any(Expression::loads),
            _ => false,
        }
    }

    /// What it adds to the new object's address, if that is all that it does.
    pub fn offset_from_object(&self) -> Option<u64> {
        let samples = [0x1234_5000, 0x7edc_a987_6000];
        let [low, high] = samples.map(|object| Some(self.at(object)?.wrapping_sub(object)));
        low.filter(|_| low == high)
    }

    fn at(&self, object: u64) -> Option<u64> {
        match self {
            Expression::Constant(value) => Some(*value),
            Expression::Object => Some(object),
            Expression::Binary(operator, operands) => {
                Some(operator(operands[0].at(object)?, operands[1].at(object)?))
            }
            _ => None,
        }
    }
}

/// The values of `heap_base` and `card_table`, where the runtime has them.
#[derive(Clone, Copy, Default)]
pub(super) struct Addresses {
    pub heap_base: Option<u64>,
    pub card_table: Option<u64>,
}

/// What names mean, and the inputs that have been named so far.
pub(super) struct Scope<'a> {
    pub image: &'a Image,
    /// `None` outside a call.
    pub inputs: Option<Vec<Argument>>,
    /// The types that the function gives its first arguments.
    pub declared: &'a [Type],
    pub has_object: bool,
    pub addresses: Addresses,
}

pub(super) struct Values<'a> {
    pub memory: &'a Memory,
    pub inputs: &'a [u64],
    pub object: u64,
}

/// The address that a load found nothing at.
pub(super) struct Unmapped(pub u64);

impl Values<'_> {
    pub fn of(&self, expression: &Expression) -> Result<u64, Unmapped> {
        let value = match expression {
            Expression::Constant(value) => *value,
            // These three may be doubles, which are wider than some words.
            Expression::Double(bits) => return Ok(*bits),
            Expression::Input(index) => return Ok(self.inputs[*index]),
            Expression::Load(size, address) => return self.load(self.of(address)?, *size),
            Expression::Object => self.object,
            Expression::Binary(operator, operands) => {
                operator(self.of(&operands[0])?, self.of(&operands[1])?)
            }
        };
        Ok(value & u64::MAX >> (64 - 8 * self.memory.word_size()))
    }

    pub fn load(&self, address: u64, size: u64) -> Result<u64, Unmapped> {
        let bytes = self.memory.bytes(address, size).unwrap_or_default();
        Reader::new(bytes).uint(size as usize, "").map_err(|_| Unmapped(address))
    }
}

impl<'a> Scope<'a> {
    pub fn outside_calls(image: &'a Image, addresses: Addresses) -> Self {
        Scope { image, inputs: None, declared: &[], has_object: false, addresses }
    }

    /// The scope of a function's expressions.
    pub fn in_call(&self, declared: &'a [Type], has_object: bool) -> Self {
        Scope { inputs: Some(Vec::new()), declared, has_object, ..*self }
    }

    pub fn parse(&mut self, text: &str) -> Result<Expression> {
        let mut parse = || {
            let mut tokens = &tokens(text)?[..];
            let expression = self.binary(&mut tokens, 0)?;
            match tokens.first() {
                Some(extra) => bail!("`{extra}` is out of place"),
                None => Ok(expression),
            }
        };
        parse().map_err(|cause: Error| Error::new(format_args!("in `{text}`: {cause}")))
    }

    /// A number, an argument that is a double, or a load of one. There is no arithmetic on them.
    pub fn parse_double(&mut self, text: &str) -> Result<Expression> {
        if let Ok(value) = text.trim().parse::<f64>() {
            return Ok(Expression::Double(value.to_bits()));
        }
        let expression = self.parse(text)?;
        match (&expression, &self.inputs) {
            (Expression::Input(index), Some(inputs)) if inputs[*index].holds == Type::Double => {
                Ok(expression)
            }
            (Expression::Load(8, _), _) => Ok(expression),
            _ => bail!("`{text}` is no number, no argument that `args` calls a double, and no `double[…]`"),
        }
    }

    fn binary(&mut self, tokens: &mut &[&str], level: usize) -> Result<Expression> {
        let Some(operators) = OPERATORS.get(level) else {
            return self.operand(tokens);
        };
        let mut left = self.binary(tokens, level + 1)?;
        while let Some(&(_, operator)) = operators.iter().find(|(sign, _)| accept(tokens, sign)) {
            left = Expression::Binary(operator, Box::new([left, self.binary(tokens, level + 1)?]));
        }
        Ok(left)
    }

    fn operand(&mut self, tokens: &mut &[&str]) -> Result<Expression> {
        let Some(&token) = tokens.split_off_first() else { bail!("a value is missing at the end") };
        let minus = |from, operand| {
            Expression::Binary(u64::wrapping_sub, Box::new([Expression::Constant(from), operand]))
        };
        Ok(match token {
            "-" => minus(0, self.operand(tokens)?),
            "~" => minus(u64::MAX, self.operand(tokens)?),
            "(" => self.closed_by(tokens, ")")?,
            _ if accept(tokens, "[") => {
                Expression::Load(self.width(token)?, Box::new(self.closed_by(tokens, "]")?))
            }
            _ if token.starts_with(|c: char| c.is_ascii_digit()) => {
                Expression::Constant(number::parse(token)? as u64)
            }
            _ if token.starts_with(|c| c == '\'' || is_in_name(c)) => self.name(token)?,
            _ => bail!("`{token}` is out of place"),
        })
    }

    fn closed_by(&mut self, tokens: &mut &[&str], close: &str) -> Result<Expression> {
        let inner = self.binary(tokens, 0)?;
        if !accept(tokens, close) {
            bail!("`{close}` is missing");
        }
        Ok(inner)
    }

    /// The bytes in an integer of this type.
    pub fn width(&self, name: &str) -> Result<u64> {
        Ok(match name {
            "u8" => 1,
            "u16" => 2,
            "u32" => 4,
            "double" => 8,
            "word" => self.image.isa.word(),
            _ => bail!("`{name}` is no size; the sizes are u8, u16, u32, word and double"),
        })
    }

    fn name(&mut self, name: &str) -> Result<Expression> {
        let abi = self.image.isa.abi();
        let Addresses { heap_base, card_table } = self.addresses;
        if let Some(address) =
            heap_base.filter(|_| name == "heap_base").or(card_table.filter(|_| name == "card_table"))
        {
            return Ok(Expression::Constant(address));
        }
        let argument = name.strip_prefix("arg").and_then(|digits| digits.parse::<usize>().ok());
        let input = match (name, argument.filter(|&index| index < MAX_ARGUMENTS), abi.register(name)) {
            ("word", ..) => return Ok(Expression::Constant(abi.word)),
            ("object", ..) if self.has_object => return Ok(Expression::Object),
            ("object", ..) => bail!("there is no `object` here, only after an allocation"),
            (_, Some(index), _) => {
                let types = self.declared.iter().copied().chain(std::iter::repeat(Type::Any));
                Argument::placed(abi, abi.args, &Vec::from_iter(types.take(index + 1)))[index]
            }
            (.., Some(reg)) => {
                let at = Location::Register(reg);
                let declared =
                    Argument::placed(abi, abi.args, self.declared).into_iter().find(|arg| arg.at == at);
                declared.unwrap_or(Argument { at, holds: Type::Any })
            }
            _ => {
                return Ok(Expression::Constant(
                    self.image.symbols.require(name.trim_matches('\''))?.entry().bits(),
                ));
            }
        };
        let Some(inputs) = &mut self.inputs else { bail!("`{name}` has a value only in a function's table") };
        if !inputs.contains(&input) {
            inputs.push(input);
        }
        Ok(Expression::Input(inputs.iter().take_while(|&&known| known != input).count()))
    }
}

fn accept(tokens: &mut &[&str], token: &str) -> bool {
    tokens.first() == Some(&token) && tokens.split_off_first().is_some()
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "_.$".contains(c)
}

fn tokens(text: &str) -> Result<Vec<&str>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim();
    while let Some(first) = rest.chars().next() {
        let size = match first {
            '\'' => rest[1..].find('\'').ok_or_else(|| Error::new("a quote is not closed"))? + 2,
            _ if is_in_name(first) => rest.find(|c| !is_in_name(c)).unwrap_or(rest.len()),
            _ if rest.starts_with("<<") || rest.starts_with(">>") => 2,
            _ => first.len_utf8(),
        };
        tokens.push(&rest[..size]);
        rest = rest[size..].trim_start();
        if tokens.len() > MAX_TOKENS {
            bail!("it has more than the limit of {MAX_TOKENS} parts");
        }
    }
    Ok(tokens)
}

#[cfg(test)]
mod tests {
    use jitrig_targets::Isa;
    use rstest::rstest;

    use super::*;
    use crate::machine::Machine;

    fn evaluate(text: &str) -> Result<u64> {
        let image = jitrig_link::asm::load(Isa::Arm, "entry: bx lr\ntable: .word 0x11223344", &["entry"])?;
        let expression =
            Scope::outside_calls(&image, Addresses::default()).in_call(&[], false).parse(text)?;
        let machine = Machine::new(&image)?;
        let values = Values { memory: machine.memory(), inputs: &[5, 7], object: 0 };
        values.of(&expression).map_err(|Unmapped(address)| Error::new(format_args!("unmapped {address}")))
    }

    #[rstest]
    #[case("2 + 3 * word - 1", 13)]
    #[case("1 << 2 + 1 | 1", 9)]
    #[case("(arg0 + 7) & ~7", 8)]
    #[case("arg0 * arg5 + r0", 40)]
    #[case("-2 >> 28", 15)]
    #[case("u16[table + 1] + u8['table']", 0x2277)]
    fn operators_bind_as_in_c(#[case] text: &str, #[case] value: u64) {
        assert_eq!(evaluate(text), Ok(value));
    }

    #[rstest]
    #[case("1 +", "a value is missing")]
    #[case("(1", "`)` is missing")]
    #[case("1 2", "`2` is out of place")]
    #[case("u7[0]", "no size")]
    #[case("tabel", "did you mean `table`")]
    #[case("object", "only after an allocation")]
    #[case("word[8]", "unmapped 8")]
    #[case(&"(".repeat(100_000), "limit")]
    fn a_mistake_is_named(#[case] text: &str, #[case] cause: &str) {
        assert!(evaluate(text).unwrap_err().to_string().contains(cause));
    }
}
