//! Where the thread must pause for the search to choose what it sees.

use std::collections::BTreeMap;

use crate::patch::order::NEVER;
use crate::patch::patched_code::PatchedCode;
use crate::patch::plan::Threads;

/// Up to this many instructions, a report shows each one that the old run passed.
const SHORT: usize = 64;

/// Each stop has the rank of the last step that settles a store there, so a thread whose horizon
/// lies beyond that runs a freshly installed body without a pause.
pub(super) fn ranked(code: &PatchedCode) -> Vec<(u64, usize)> {
    let (runs, rules) = (code.runs, code.image.isa.patch_rules());
    let mut stops = BTreeMap::new();
    if code.patch.threads == Threads::Running {
        for atom in code.order.last_to_settle().map(|atom| &code.order.atoms[atom]) {
            for address in atom.range.start.saturating_sub(rules.longest_instruction - 1)..atom.range.end {
                stops.entry(address).or_insert(atom.settled_by);
            }
        }
    }
    let mut changed_in = None;
    for (&address, ran) in &runs.old.instructions {
        let extent = code.patch.extent_at(address);
        // Nothing can land between two instructions of a straight line while threads are stopped.
        let is_straight = ran.is_fallen_into && extent.is_some() && extent == changed_in;
        if !(code.patch.threads == Threads::Stopped && is_straight && runs.old.instructions.len() > SHORT) {
            stops.insert(address, NEVER);
        }
        changed_in = extent.filter(|_| code.changes(&(address..ran.end)));
    }
    stops.extend(runs.data.users.iter().map(|&address| (address, NEVER)));
    stops.into_iter().collect()
}
