//! Numbers as users write them.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, bail};

/// An argument or a result. One that is written with a point or an exponent is a double.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    Double(f64),
}

impl FromStr for Number {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let plain = text.trim().replace('_', "");
        let double =
            plain.parse().ok().filter(|_| plain.contains(|c: char| c == '.' || c.is_ascii_alphabetic()));
        double.map_or_else(|| parse(text).map(Number::Int), |double| Ok(Number::Double(double)))
    }
}

/// Reads back as the same number, and a double as a double.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Number::Int(value) => write!(f, "{value}"),
            Number::Double(value) => write!(f, "{value:?}"),
        }
    }
}

impl serde::Serialize for Number {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Number::Int(value) => serializer.serialize_i64(value),
            Number::Double(_) => serializer.collect_str(self),
        }
    }
}

impl<'de> serde::Deserialize<'de> for Number {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(serde::de::Error::custom)
    }
}

/// Reads a decimal or `0x` integer of up to 64 bits, signed or not. Large ones wrap to negative.
pub fn parse(text: &str) -> Result<i64> {
    let plain = text.trim().replace('_', "").to_ascii_lowercase();
    let value = match plain.split_once("0x") {
        Some((sign @ ("" | "+" | "-"), digits)) => i128::from_str_radix(&format!("{sign}{digits}"), 16),
        _ => plain.parse(),
    };
    match value {
        Ok(value) if (i64::MIN.into()..=u64::MAX.into()).contains(&value) => Ok(value as i64),
        _ => bail!("`{text}` is not a decimal or 0x integer of at most 64 bits"),
    }
}

/// The value of up to eight bytes.
pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("0x1e3", Some("483"))]
    #[case("1e3", Some("1000.0"))]
    #[case("-0.0", Some("-0.0"))]
    #[case("1_000.5", Some("1000.5"))]
    #[case("nan", Some("NaN"))]
    #[case("99999999999999999999", None)]
    #[case("1,5", None)]
    fn a_number_is_a_double_only_if_it_is_written_as_one(#[case] text: &str, #[case] read: Option<&str>) {
        assert_eq!(text.parse::<Number>().ok().map(|number| number.to_string()).as_deref(), read);
    }
}
