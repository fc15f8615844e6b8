//! The checks that need no schedule: extents, flushes and suspended frames.

use std::collections::BTreeSet;
use std::ops::Range;

use jitrig_model::finding::Kind;
use jitrig_model::text::count;
use jitrig_targets::{CodeAddress, Flow, disassemble};

use super::byte_set::ByteSet;
use super::faults::Faults;
use super::patched_code::PatchedCode;
use super::plan::Threads;

pub(super) fn check(code: &PatchedCode, faults: &mut Faults) {
    check_extents(code, faults);
    check_flushes(code, faults);
    check_returns(code, faults);
}

/// The first run of the addresses, which come with the step that writes them.
fn first_run(bytes: impl Iterator<Item = (usize, u64)>) -> Option<(usize, Range<u64>)> {
    let mut bytes = bytes.peekable();
    let &(step, start) = bytes.peek()?;
    let same_step = bytes.take_while(|&(other, _)| other == step);
    let set: ByteSet = same_step.map(|(_, at)| at..at + 1).collect();
    Some((step + 1, set.run_at(start)?))
}

fn check_extents(code: &PatchedCode, faults: &mut Faults) {
    let extents: ByteSet = code.patch.extents.iter().cloned().collect();
    let atoms = code.order.atoms.iter().filter(|atom| atom.is_code);
    let bytes = atoms.flat_map(|atom| atom.range.clone().map(|at| (atom.step, at)));
    let is_data = |at| {
        let runs = code.runs;
        let is_fetched = runs.old.fetched.contains(at) || runs.new.fetched.contains(at);
        !is_fetched && runs.data.bytes.contains(at)
    };
    let outside = bytes.filter(|&(_, at)| !extents.contains(at) && !is_data(at));
    if let Some((step, run)) = first_run(outside) {
        faults.report(Kind::PatchOverrun, run.start, || {
            let message = format!(
                "step {step} writes {} of code at {}, outside the patch's extents",
                count(run.end - run.start, "byte"),
                code.place(run.start)
            );
            (message, "reserve room for all that is written, and list it in `size` or `extents`".into())
        });
    }
}

fn check_flushes(code: &PatchedCode, faults: &mut Faults) {
    let atoms = code.order.atoms.iter();
    let bytes = atoms.flat_map(|atom| atom.unflushed().map(|at| (atom.step, at)));
    if let Some((step, run)) = first_run(bytes) {
        faults.report(Kind::MissingFlush, run.start, || {
            let message = format!(
                "no flush covers {} of code that step {step} writes at {}",
                count(run.end - run.start, "byte"),
                code.place(run.start)
            );
            (message, "flush every byte of written code, after writing it".into())
        });
    }
}

fn check_returns(code: &PatchedCode, faults: &mut Faults) {
    let atoms = code.order.atoms.iter().filter(|atom| atom.is_code);
    let rewritten: ByteSet = atoms.map(|atom| atom.range.clone()).collect();
    let writes: Vec<_> = code.patch.writes().map(|(_, w)| w.range()).collect();
    let extents = code.patch.extents.iter();
    let extent_edges: BTreeSet<_> = extents.flat_map(|e| [e.start, e.end]).collect();
    for (&address, &is_at_safepoint) in &code.runs.old.returns {
        let can_be_suspended = is_at_safepoint || code.patch.threads != Threads::Stopped;
        let Some(run) = rewritten.run_at(address).filter(|_| can_be_suspended) else {
            continue;
        };
        // Stores that adjoin make one sequence, unless the extents part them or a call ends one.
        let spanning = writes.iter().find(|w| w.start < address && address < w.end);
        let edge = extent_edges.range(run.start..=address).next_back();
        let sequence = match spanning {
            Some(write) => edge.map_or(run.start, |&edge| edge.min(write.start))..run.end,
            None => edge.map_or(run.start, |&edge| edge)..run.end,
        };
        let (before, after) = (sequence.start..address, address..sequence.end);
        let changes = |range| code.bytes(&code.nothing, range) != code.bytes(&code.everything, range);
        if changes(&before) && changes(&after) && (spanning.is_some() || !ends_in_branch(code, &before)) {
            faults.report(Kind::LiveReturn, address, || {
                let message = format!(
                    "a suspended frame returns to {}, {} into the code rewritten at {}",
                    code.place(address),
                    count(address - sequence.start, "byte"),
                    code.place(sequence.start)
                );
                (message, "pad the code so that no call returns inside what a patch writes".into())
            });
        }
    }
}

fn ends_in_branch(code: &PatchedCode, range: &Range<u64>) -> bool {
    let bytes = code.bytes(&code.everything, range);
    let last = disassemble(code.image.isa, &bytes, CodeAddress::plain(range.start)).last();
    last.is_some_and(|last| matches!(last.flow, Flow::Call(_) | Flow::Jump(_) | Flow::Return))
}
