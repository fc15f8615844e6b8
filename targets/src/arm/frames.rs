//! What A32 and Thumb instructions do to a frame.

use super::registers::ABI;
use crate::frames::{Effect, Words};
use crate::{Instruction, Reg};

/// Compilers keep the frame pointer of Thumb code in a low register.
pub(crate) const THUMB_FP: Reg = Reg(7);

pub(crate) fn effects(words: &Words) -> Vec<Effect> {
    let sp = ABI.sp;
    let count = words.operands.len();
    let registers = || (0..count).filter_map(|index| words.register(index));
    let register_bytes = |name: &&str| if name.starts_with('d') { 8 } else { 4 };
    let list_bytes = || words.operands.iter().map(register_bytes).sum::<i64>();
    // Thumb's short forms leave out a source that is also the destination.
    let immediate = || words.number(count.checked_sub(1)?).filter(|_| count <= 3);
    let (source, plus) = match words.mnemonic.trim_end_matches(".w") {
        "push" | "vpush" => {
            let slots = registers().zip((0..).step_by(4));
            let base = sp;
            let stores = slots.map(|(reg, offset)| Effect::Store { reg, base, offset });
            let lower = Effect::add(sp, -list_bytes());
            return [lower].into_iter().chain(stores).collect();
        }
        "pop" | "vpop" => {
            let raise = Effect::add(sp, list_bytes());
            return registers().map(Effect::Spoil).chain([raise]).collect();
        }
        "strd" => return words.transfer(2, true),
        "ldrd" => return words.transfer(2, false),
        "str" => return words.transfer(1, true),
        "ldr" => return words.transfer(1, false),
        name if name.starts_with("stm") || name.starts_with("ldm") => {
            return multiple(words, name);
        }
        name if name.starts_with("str") => return Vec::new(),
        "cmp" | "cmn" | "tst" | "teq" => return Vec::new(),
        "mov" if count == 2 => (1, Some(0)),
        "add" | "addw" => (count.saturating_sub(2), immediate()),
        "sub" | "subw" => (count.saturating_sub(2), immediate().map(|n| -n)),
        _ => (0, None),
    };
    match (words.register(0), words.register(source), plus) {
        (Some(to), Some(from), Some(plus)) => vec![Effect::Set { to, from, plus }],
        _ => words.spoil_first(),
    }
}

/// `ldm` and `stm`. With one register, they are how `pop` and `push` can be spelt.
fn multiple(words: &Words, name: &str) -> Vec<Effect> {
    let Some(base) = words.register(0).filter(|_| words.text.contains('!')) else {
        return Vec::new();
    };
    let bytes = 4 * (words.operands.len() as i64 - 1);
    let listed = (1..words.operands.len()).filter_map(|index| words.register(index));
    match name {
        "ldm" => vec![Effect::add(base, bytes)],
        "stmdb" => {
            let slots = listed.zip((0..).step_by(4));
            let stores = slots.map(|(reg, offset)| Effect::Store { reg, base, offset });
            [Effect::add(base, -bytes)].into_iter().chain(stores).collect()
        }
        _ => vec![Effect::Spoil(base)],
    }
}

/// Whether the A32 instruction at the start of `bytes` has a condition.
pub(crate) fn is_conditional(bytes: &[u8]) -> bool {
    bytes.get(3).is_some_and(|top| top >> 4 < 0xe)
}

/// How many instructions this one makes conditional.
pub(crate) fn it_block(instruction: &Instruction) -> usize {
    let mnemonic = instruction.mnemonic();
    let more = mnemonic.strip_prefix("it");
    more.map_or(0, |more| more.len() + 1)
}
