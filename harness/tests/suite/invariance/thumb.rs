//! Assembles A32 code as Thumb, and puts much of it in `it` blocks.

use fastrand::Rng;
use jitrig::Isa;
use jitrig_targets::{Condition, Flow, Instruction, Reg};

use super::case::{Case, Line};

/// Each with its opposite.
const CONDITIONS: [[&str; 2]; 7] =
    [["eq", "ne"], ["hs", "lo"], ["mi", "pl"], ["vs", "vc"], ["hi", "ls"], ["ge", "lt"], ["gt", "le"]];

pub fn convert(mut case: Case, rng: &mut Rng) -> Option<Case> {
    // The pc reads differently, and a label's address needs the mode bit.
    let labels = case.assembled()?.labels;
    let is_label = |name: &str| labels.iter().any(|label| label.name == name);
    let takes_addresses = |line: &Line| {
        let words = Vec::from_iter(line.text.split([' ', ',', '[', ']']).filter(|word| !word.is_empty()));
        let is_data = words.contains(&".word");
        words.iter().any(|&word| {
            ["pc", "adr", ".arm", ".inst"].contains(&word)
                || word.strip_prefix('=').or(is_data.then_some(word)).is_some_and(is_label)
        })
    };
    // An interrupt could come between the two forms of a statement.
    let is_exact = case.counts_bytes() || case.keys.contains_key("interruptible");
    if case.isa != Isa::Arm || is_exact || case.lines.iter().any(takes_addresses) {
        return None;
    }
    let (mut blocks, mut flags_are_live) = (0, false);
    case.rewrite(|statement, instruction| {
        let block = in_block(statement, instruction, flags_are_live, rng);
        flags_are_live &= instruction.condition.is_none();
        flags_are_live |= instruction.writes().contains(Reg::FLAGS);
        blocks += usize::from(block.is_some());
        block
    })?;
    case.lines.insert(0, Line { text: ".thumb".into(), origin: None });
    // Thumb lacks some forms of A32.
    case.assembled().filter(|_| blocks > 0).map(|_| case)
}

fn in_block(
    statement: &str,
    instruction: &Instruction,
    flags_are_live: bool,
    rng: &mut Rng,
) -> Option<String> {
    let (mnemonic, operands) = statement.split_once(' ').unwrap_or((statement, ""));
    let conditional = |condition| format!("{mnemonic}{condition} {operands}");
    match (instruction.condition, instruction.flow) {
        (Some(Condition::Flags(_)), _) => {
            Some(format!("it {}\n{statement}", &mnemonic[mnemonic.len() - 2..]))
        }
        // Nops may be a patch area, which has to stay one.
        _ if instruction.is_nop() || rng.bool() => None,
        (_, Flow::Call(_) | Flow::Return) if flags_are_live => None,
        (_, Flow::Call(_)) => Some(format!("cmp r0, r0\nit eq\n{}", conditional("eq"))),
        (_, Flow::Return) => Some(format!("cmp r0, r0\nit eq\n{}\nudf #0", conditional("eq"))),
        // Whatever the flags, just one of the two runs.
        (_, Flow::Next) if !instruction.writes().contains(Reg::FLAGS) && !mnemonic.contains('.') => {
            let [then, otherwise] = CONDITIONS[rng.usize(..CONDITIONS.len())];
            Some(format!("ite {then}\n{}\n{}", conditional(then), conditional(otherwise)))
        }
        _ => None,
    }
}
