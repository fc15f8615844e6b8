//! Finds the instructions between an exclusive load and its store.
//!
//! A move there makes the store fail. A real collector seldom comes twice running, but ours would
//! come at each retry, and a correct loop would never end.

use jitrig_targets::{CodeAddress, Effect, Flow};

use crate::machine::Machine;

/// Arm promises progress only to a pair that lies within 128 bytes.
const SEARCHED: usize = 64;

/// Whether some path from the pc comes to an exclusive store before it comes to such a load.
pub(crate) fn is_store_ahead(machine: &Machine) -> bool {
    let (mut pending, mut seen) =
        (std::collections::VecDeque::from([machine.pc()]), Vec::<CodeAddress>::new());
    while let Some(pc) = pending.pop_front().filter(|_| seen.len() < SEARCHED) {
        let Some(instruction) = (!seen.contains(&pc)).then(|| machine.instruction_at(pc)).flatten() else {
            continue;
        };
        seen.push(pc);
        // An instruction that is atomic by itself loads first.
        let stores = instruction.effects().iter().find_map(|effect| match effect {
            Effect::Load { ordering, .. } if ordering.atomic => Some(false),
            Effect::Store { ordering, .. } if ordering.atomic => Some(true),
            _ => None,
        });
        match (stores, instruction.flow) {
            (Some(true), _) => return true,
            (Some(false), _) | (_, Flow::Call(_)) => {}
            (None, flow) => {
                pending.extend(flow.falls_through().then(|| pc.at(instruction.end())));
                pending.extend(flow.target());
            }
        }
    }
    false
}
