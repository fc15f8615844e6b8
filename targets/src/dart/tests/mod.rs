mod emit;
mod patchers;
mod sites;

use crate::Isa;

/// Bytes from hex, in which eight digits together are a little-endian word.
fn code(hex: &str) -> Vec<u8> {
    let bytes = |group: &str| {
        let value = u32::from_str_radix(group, 16).unwrap();
        value.to_le_bytes()[..group.len() / 2].to_vec()
    };
    hex.split_whitespace().flat_map(bytes).collect()
}

fn assembled(isa: Isa, text: &str) -> Vec<u8> {
    let text = text.replace(';', "\n");
    crate::assemble(isa, &text, 0, &mut |_| None).unwrap().bytes
}
