//! Integers as users write them.

use crate::error::{Result, bail};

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
