//! The instruction forms to try: one for each mnemonic, kind of operands and pattern of repeated registers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::LazyLock;

use jitrig_targets::{CodeAddress, Effect, Flow, Instruction, Isa, ItState, Sum, assemble, decode};
use serde_json::Value;
use walkdir::WalkDir;

use super::rounds;
use super::state::CODE;
use crate::support::{corpus, jitrig};

/// An instruction, moved to where the executors run it.
#[derive(Clone)]
pub struct Form {
    pub isa: Isa,
    pub at: CodeAddress,
    /// An instruction from an `it` block is the only one in its own.
    pub it: ItState,
    pub instruction: Instruction,
}

impl Form {
    /// `from` gives the mode and the alignment.
    pub fn new(isa: Isa, bytes: &[u8], from: CodeAddress, it: ItState) -> Option<Form> {
        let at = CodeAddress::new(isa, CODE + from.bits() % 4);
        let it = if it == ItState::default() { it } else { ItState(it.0 & 0xf0 | 8) };
        Some(Form { isa, at, it, instruction: decode(isa, bytes, at, &mut { it })? })
    }

    /// With any prefix.
    pub fn mnemonic(&self) -> String {
        let text = self.instruction.text();
        let words = if text.starts_with("lock") || text.starts_with("rep") { 2 } else { 1 };
        text.split(' ').take(words).collect::<Vec<_>>().join(" ")
    }

    /// The text, with numbers left out and registers numbered as they first appear.
    fn shape(&self) -> String {
        let text = self.instruction.text();
        let (mnemonic, operands) = text.split_once(' ').unwrap_or((&text, ""));
        let mut shape = format!("{} {} {mnemonic} ", self.instruction.len, self.it != ItState::default());
        let mut seen = Vec::new();
        for piece in operands.split_inclusive(|c: char| !c.is_ascii_alphanumeric()) {
            let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
            let is_numbered = word.ends_with(|c: char| c.is_ascii_digit());
            let is_register =
                is_numbered || word.len() == 3 && self.isa.abi().register(&word.replace('e', "r")).is_some();
            if word.starts_with("0x") || word.parse::<u64>().is_ok() {
                shape += "#";
            } else if is_register && !word.ends_with("sp") {
                let number = seen.iter().position(|&earlier| earlier == word).unwrap_or(seen.len());
                seen.push(word);
                shape += &format!("{}{number}", &word[..1]);
            } else {
                shape += word;
            }
            shape += &piece[word.len()..];
        }
        shape
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode =
            if self.at.is_thumb() { format!("Thumb, it {:#x}", self.it.0) } else { self.isa.to_string() };
        write!(f, "`{}` ({}, {mode})", self.instruction.text(), hex::encode(self.instruction.bytes()))
    }
}

/// Forms by their shape.
#[derive(Default)]
pub struct Forms {
    by_shape: BTreeMap<(Isa, bool, String), Form>,
    seen: BTreeSet<(Isa, bool, ItState, Vec<u8>)>,
}

impl Forms {
    /// Adds a function's instructions, without the data that it loads from among them.
    pub fn add_code(&mut self, isa: Isa, code: &[u8], start: CodeAddress) {
        let (mut offset, mut it, mut data) = (0, ItState::default(), BTreeSet::new());
        while offset < code.len() {
            let (at, before) = (start.offset(offset as i64), it);
            let decoded = decode(isa, &code[offset..], at, &mut it).filter(|_| !data.contains(&at.address()));
            let Some(instruction) = decoded else {
                (offset, it) = (offset + 1, ItState::default());
                offset =
                    offset.next_multiple_of(if at.is_thumb() { 2 } else { isa.abi().link.map_or(1, |_| 4) });
                continue;
            };
            data.extend(instruction.literal.into_iter().flat_map(|literal| literal..literal + 4));
            for effect in instruction.effects() {
                if let Effect::Load { address: Sum { base: None, index: None, offset }, width, .. } = *effect
                {
                    data.extend((0..width.bytes.into()).map(|n| (offset as u64).wrapping_add(n)));
                }
            }
            if self.seen.insert((isa, at.is_thumb(), before, instruction.bytes().to_vec())) {
                let form = Form::new(isa, instruction.bytes(), at, before).unwrap();
                self.by_shape.entry((isa, at.is_thumb(), form.shape())).or_insert(form);
            }
            offset += instruction.len;
        }
    }

    /// Those that can run alone: no trap, no `it`, and no jump to itself.
    pub fn of(&self, isa: Isa) -> impl Iterator<Item = &Form> {
        self.by_shape.values().filter(move |form| form.isa == isa && is_runnable(form))
    }
}

fn is_runnable(form: &Form) -> bool {
    let (flow, mut it) = (form.instruction.flow, form.it);
    decode(form.isa, form.instruction.bytes(), form.at, &mut it);
    it == ItState::default()
        && !matches!(flow, Flow::Breakpoint | Flow::Undefined)
        && flow.target() != Some(form.at)
}

/// Random bytes that the tables know as instructions.
pub fn random_forms(isa: Isa, thumb: bool) -> Vec<Form> {
    let mut rng = super::seeded();
    let encoding = || {
        let mut bytes = rng.u128(..).to_le_bytes().to_vec();
        if isa == Isa::X86_64 {
            let prefix: &[u8] =
                [&[][..], &[], &[], &[0x66], &[0x66], &[0xf2], &[0xf3], &[0xf0]][rng.usize(..8)];
            let escape: &[u8] = [&[][..], &[0x0f], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]][rng.usize(..5)];
            let start = match rng.u8(..8) {
                0 => vec![0xc4, rng.u8(..) & 0xe0 | rng.u8(1..4)],
                1 if rng.bool() => vec![0xc5],
                1 => vec![rng.u8(0xd8..0xe0)],
                _ => [prefix, &[0x40 | rng.u8(..16)][..rng.usize(..2)], escape].concat(),
            };
            // Often two registers, and sometimes the same one twice.
            bytes[1] = [bytes[1], bytes[1] | 0xc0, 0xc0 | (bytes[1] % 8 * 9)][rng.usize(..3)];
            bytes = [start, bytes].concat();
        } else if isa == Isa::Arm && !thumb && rng.u8(..64) != 0 {
            // Unconditional.
            bytes[3] |= 0xe0;
        } else if thumb && rng.u8(..8) != 0 {
            // A wide one.
            bytes[1] |= 0xe8;
        }
        Form::new(isa, &bytes, CodeAddress::with_mode(CODE, thumb), ItState::default())
    };
    let is_listed = |form: &Form| is_runnable(form) && !form.instruction.is_unknown();
    // Most bytes are one of a few instructions, which must not crowd out the rest.
    let (most, mut counts) = (4 * rounds().unwrap_or(1), BTreeMap::new());
    let is_rare = |form: &Form| {
        let count = counts.entry(form.mnemonic()).or_insert(0);
        *count += 1;
        *count <= most
    };
    std::iter::repeat_with(encoding).take(5000 * most).flatten().filter(is_listed).filter(is_rare).collect()
}

/// Every line of some assembly, whatever its shape.
pub fn assembled(isa: Isa, text: &str) -> Vec<Form> {
    let form = |line: &str| {
        let bytes =
            assemble(isa, line, CODE, &mut |_| None).unwrap_or_else(|error| panic!("{line}: {error}")).bytes;
        Form::new(isa, &bytes, CodeAddress::new(isa, CODE), ItState::default()).unwrap()
    };
    text.lines().filter(|line| !line.is_empty()).map(form).collect()
}

/// From every case's assembly, bytes and objects, and all that the JIT compiles for its programs.
pub static CORPUS: LazyLock<Forms> = LazyLock::new(|| {
    let mut forms = Forms::default();
    for entry in WalkDir::new(corpus()).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        let name = path.to_str().unwrap();
        if (name.ends_with(".toml") || name.ends_with(".json")) && !name.contains(".runtime.") {
            // A sequence case has no code of its own, and its sequences are in the programs.
            if !std::fs::read_to_string(&path).unwrap().contains("[sequence]") {
                let listing = jitrig(["emit", "--gc", "off", "--format", "json", name]).exits(0).json();
                listing["functions"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .for_each(|function| add_listed(&mut forms, function));
            }
        }
    }
    forms
});

fn add_listed(forms: &mut Forms, function: &Value) {
    let isa: Isa = function["isa"].as_str().unwrap().parse().unwrap();
    let (address, lines) = (function["address"].as_u64().unwrap(), function["lines"].as_array().unwrap());
    let text = |line: &Value, key: &str| line[key].as_str().unwrap().to_owned();
    let code = hex::decode(lines.iter().map(|line| text(line, "bytes")).collect::<String>()).unwrap();
    // The listing doesn't say whether it is Thumb, but only one mode gives its first mnemonic and length.
    let is_listed = |start: &CodeAddress| {
        decode(isa, &code, *start, &mut ItState::default()).is_some_and(|first| {
            let listed = text(&lines[0], "instruction");
            2 * first.len == text(&lines[0], "bytes").len()
                && first.text().split(' ').next() == listed.split(' ').next()
        })
    };
    if let Some(start) =
        [0, isa.abi().mode_bit].map(|mode| CodeAddress::new(isa, address | mode)).into_iter().find(is_listed)
    {
        forms.add_code(isa, &code, start);
    }
}
