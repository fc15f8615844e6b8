//! Small random changes to good input.

use fastrand::Rng;

/// Where arithmetic tends to go wrong.
const EDGES: [i128; 16] = [
    0,
    1,
    -1,
    3,
    8,
    0x80,
    0xff,
    0x1000,
    0xffff,
    0x100_0000,
    0x7fff_ffff,
    0x8000_0000,
    0xffff_ffff,
    i64::MAX as i128,
    i64::MIN as i128,
    u64::MAX as i128,
];
const ODD_TEXT: [&str; 20] = [
    "",
    "é",
    "\u{1f600}",
    "\u{feff}",
    "\0",
    "\r",
    "\\",
    "\"",
    "(",
    "[",
    "{",
    "-",
    "+",
    ".",
    ",",
    ":",
    "${",
    "/0",
    "<<64",
    "*0x7fffffffffffffff",
];

pub fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

fn edge(rng: &mut Rng) -> i128 {
    pick(rng, &EDGES) + pick(rng, &[0, 0, 0, 1, -1, -7])
}

pub fn binary(rng: &mut Rng, seed: &[u8]) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..*pick(rng, &[1, 1, 2, 3, 4, 12]) {
        let width = *pick(rng, &[1, 2, 4, 4, 8]);
        let at = rng.usize(..bytes.len()) / width * width;
        let new = match rng.u8(..32) {
            0 => {
                bytes.truncate(at + 1);
                continue;
            }
            1..6 => seed[rng.usize(..seed.len()) / width * width..].to_vec(),
            6..12 => vec![bytes[at] ^ 1 << rng.u8(..8)],
            12..16 => vec![rng.u8(..)],
            16..20 => rng.u64(..48).to_le_bytes().into(),
            20..22 => edge(rng).to_be_bytes()[16 - width..].into(),
            _ => edge(rng).to_le_bytes().into(),
        };
        for (old, new) in bytes[at..].iter_mut().zip(new).take(width) {
            *old = new;
        }
    }
    bytes
}

/// Words and numbers whole, and every other character alone.
fn tokens(line: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut tokens, mut rest) = (Vec::new(), line);
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c| !is_word(c)).unwrap_or(rest.len());
        let (token, after) = rest.split_at(word.max(first.len_utf8()));
        tokens.push(token);
        rest = after;
    }
    tokens
}

/// Nearly always still TOML or JSON, so that it reaches what lies behind those. `donor` lends its
/// words and lines.
pub fn text(rng: &mut Rng, seed: &str, donor: &str) -> String {
    loop {
        let text = any_text(rng, seed, donor);
        let is_json = serde_json::from_str::<serde_json::Value>(&text).is_ok();
        if is_json || text.parse::<toml::Table>().is_ok() || rng.u8(..10) == 0 {
            return text;
        }
    }
}

fn any_text(rng: &mut Rng, seed: &str, donor: &str) -> String {
    let lines = |text: &str| {
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        Vec::from_iter(lines.map(str::to_owned))
    };
    let (mut own, lent) = (lines(seed), [lines(seed), lines(donor)].concat());
    for _ in 0..rng.usize(1..=2) {
        let (at, other) = (rng.usize(..own.len()), pick(rng, &lent));
        match rng.u8(..10) {
            0 => own[at].clear(),
            1 => own.insert(at, other.clone()),
            _ => own[at] = line(rng, &own[at], other),
        }
    }
    own.join("\n")
}

fn line(rng: &mut Rng, line: &str, donor: &str) -> String {
    let mut own = tokens(line);
    let starts = |test: fn(char) -> bool| {
        let places = (0..own.len()).filter(|&at| own[at].starts_with(test));
        Vec::from_iter(places)
    };
    let (numbers, visible) = (starts(|c| c.is_ascii_digit()), starts(|c| c != ' '));
    let Some(&anywhere) = rng.choice(&visible) else {
        return donor.to_owned();
    };
    // The later of two, since keys come first and a changed one is simply refused.
    let at = anywhere.max(*pick(rng, &visible));
    let (at, new) = match (rng.u8(..16), rng.choice(&numbers)) {
        (0..6, Some(&number)) => (number, edge(rng).to_string()),
        (6..8, Some(&number)) => (number, rng.u8(..70).to_string()),
        (8, _) => (at, own[at..own.len().min(at + rng.usize(1..4))].concat().repeat(3000)),
        (9..12, _) => (at, format!("{}{}", own[at], pick(rng, &ODD_TEXT))),
        (12, _) => (at, pick(rng, &ODD_TEXT).to_string()),
        _ => (at, pick(rng, &tokens(donor)).to_string()),
    };
    own[at] = &new;
    own.concat()
}
