//! What x86-64 instructions do to a frame.

use super::registers::ABI;
use crate::Reg;
use crate::frames::{Effect, Words};

pub(crate) fn effects(words: &Words) -> Vec<Effect> {
    let (sp, fp) = (ABI.sp, ABI.fp);
    let set = |to, (from, plus)| vec![Effect::Set { to, from, plus }];
    let store = |reg, (base, offset)| Effect::Store { reg, base, offset };
    let known = match (words.mnemonic, words.register(0)) {
        ("cmp" | "test" | "bt", _) => Some(Vec::new()),
        ("push" | "pushfq", reg) => {
            let saved = reg.map(|reg| store(reg, (sp, 0)));
            Some([Effect::add(sp, -8)].into_iter().chain(saved).collect())
        }
        ("pop" | "popfq", _) => Some([vec![Effect::add(sp, 8)], words.spoil_first()].concat()),
        ("leave", _) => Some([set(sp, (fp, 8)), vec![Effect::Spoil(fp)]].concat()),
        ("add", Some(reg)) => words.number(1).map(|n| set(reg, (reg, n))),
        ("sub", Some(reg)) => words.number(1).map(|n| set(reg, (reg, -n))),
        ("lea", Some(to)) => address(words, 1..words.operands.len()).map(|from| set(to, from)),
        ("mov", Some(to)) => words.register(1).map(|from| set(to, (from, 0))),
        // mov qword ptr [ADDRESS], REG
        ("mov", None) if words.operands.len() > 3 => {
            let last = words.operands.len() - 1;
            let parts = words.register(last).zip(address(words, 2..last));
            parts.map(|(reg, slot)| vec![store(reg, slot)])
        }
        _ => None,
    };
    known.unwrap_or_else(|| words.spoil_first())
}

/// `REG`, `REG + N` or `REG - N`.
fn address(words: &Words, at: std::ops::Range<usize>) -> Option<(Reg, i64)> {
    let offset = match words.operands.get(at.clone())? {
        [_] => 0,
        [_, "+", _] => words.number(at.start + 2)?,
        [_, "-", _] => -words.number(at.start + 2)?,
        _ => return None,
    };
    Some((words.register(at.start)?, offset))
}
