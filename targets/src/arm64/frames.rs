//! What ARM64 instructions do to a frame.

use crate::frames::{Effect, Words};

pub(crate) fn effects(words: &Words) -> Vec<Effect> {
    let immediate = || Some(words.number(2)? << words.number(4).unwrap_or(0));
    let plus = match words.mnemonic {
        "stp" => return words.transfer(2, true),
        "ldp" => return words.transfer(2, false),
        "str" | "stur" => return words.transfer(1, true),
        "ldr" | "ldur" => return words.transfer(1, false),
        "cmp" | "cmn" | "tst" => return Vec::new(),
        "mov" => Some(0),
        "add" => immediate(),
        "sub" => immediate().map(|n| -n),
        _ => None,
    };
    match (words.register(0), words.register(1), plus) {
        (Some(to), Some(from), Some(plus)) => vec![Effect::Set { to, from, plus }],
        _ => words.spoil_first(),
    }
}
