//! Machine code written as hexadecimal bytes.

use jitrig_model::error::{Result, bail};
use jitrig_model::image::{Access, Image, Segment, Symbol, SymbolKind, layout};
use jitrig_targets::Isa;

/// One writable segment at the image's start, all of which is the function `entry`.
pub fn load(isa: Isa, text: &str) -> Result<Image> {
    let bytes = parse(text)?;
    if bytes.is_empty() {
        bail!("there is no code");
    }
    let mut image = Image::new(isa);
    image.symbols.add(Symbol {
        name: "entry".to_owned(),
        address: layout::IMAGE_START,
        size: bytes.len() as u64,
        kind: SymbolKind::FUNCTION,
    });
    image.segments.push(Segment::new(layout::IMAGE_START, bytes, Access::WRITABLE_CODE));
    Ok(image)
}

/// Bytes in memory order. Spaces, commas and `0x` or `\x` may part them; `#`, `;` and `//` start
/// comments.
pub fn parse(text: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let code = line.split(['#', ';']).next().unwrap_or_default();
        let code = code.split("//").next().unwrap_or_default();
        let groups = code.split(|c: char| c.is_whitespace() || c == ',').flat_map(|group| group.split("\\x"));
        for group in groups.filter(|group| !group.is_empty()) {
            let prefixed = group.strip_prefix("0x").or(group.strip_prefix("0X"));
            let digits = prefixed.unwrap_or(group).chars().map(|c| c.to_digit(16).map(|digit| digit as u8));
            match digits.collect::<Option<Vec<u8>>>().as_deref() {
                Some(&[digit]) if prefixed.is_some() => bytes.push(digit),
                Some(digits @ [_, ..]) if digits.len() % 2 == 0 => {
                    bytes.extend(digits.chunks(2).map(|pair| pair[0] << 4 | pair[1]));
                }
                Some([_, ..]) => {
                    bail!("line {number}: `{group:.40}` has an odd number of hex digits")
                }
                _ => bail!("line {number}: `{group:.40}` is not hexadecimal"),
            }
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("480fc3")]
    #[case("\u{feff}48 0F\r\n\r\n\tC3")]
    #[case("0x48, 0xf, 0XC3,")]
    #[case("\\x48\\x0f\\xc3")]
    #[case("48 # ab\n0f ; cd\nc3 // ef")]
    fn every_spelling_gives_the_same_bytes(#[case] text: &str) {
        assert_eq!(parse(text).unwrap(), [0x48, 0x0f, 0xc3]);
    }

    #[rstest]
    #[case("48\n4 8", "line 2: `4` has an odd number of hex digits")]
    #[case("4é", "line 1: `4é` is not hexadecimal")]
    #[case("0x", "line 1: `0x` is not hexadecimal")]
    fn a_bad_group_is_named(#[case] text: &str, #[case] message: &str) {
        assert_eq!(parse(text).unwrap_err().to_string(), message);
    }
}
