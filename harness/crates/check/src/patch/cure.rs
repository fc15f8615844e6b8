//! What would mend a schedule that fails.

use jitrig_model::error::Result;
use jitrig_targets::patch::rules::SwapProfile;

use super::patched_code::PatchedCode;
use super::plan::{Patch, Step, Threads};
use super::schedule::{Moment, Schedule};
use super::step_text::step_text;

/// The most changed patches that are tried.
const MAX_TRIALS: usize = 8;

fn name(code: &PatchedCode, step: usize) -> String {
    format!("step {} ({})", step + 1, step_text(code.image, &code.patch.steps[step]))
}

/// The last step that a thread has seen a store of.
fn last_seen(code: &PatchedCode, moment: &Moment) -> Option<usize> {
    code.order.news(&code.nothing, &moment.view).iter().map(|&(_, atom)| code.order.atoms[atom].step).max()
}

pub(super) fn for_stale_fetch(code: &PatchedCode, schedule: &Schedule, moment: &Moment) -> String {
    let place = code.place(code.address(moment.pc));
    let serialise = match code.image.isa.patch_rules().is_coherent() {
        true => format!("run `cpuid` in the thread, after it has learnt of the change and before {place}"),
        false => format!("put an `isb` before {place}, behind a branch on the value that was loaded"),
    };
    match last_seen(code, moment) {
        // A thread that loads nothing of the patch has nothing to wait for.
        Some(step) if schedule.moments().iter().all(|moment| moment.data.is_empty()) => {
            format!("add `{{ sync = true }}` before {}", name(code, step))
        }
        Some(step) => format!("add `{{ sync = true }}` before {}, or {serialise}", name(code, step)),
        None => serialise,
    }
}

pub(super) fn for_stale_load(code: &PatchedCode, moment: &Moment) -> String {
    let place = code.place(code.address(moment.pc));
    let sync = last_seen(code, moment)
        .map(|step| format!(", or add `{{ sync = true }}` before {}", name(code, step)));
    if moment.data.len() > 1 {
        return format!(
            "the loads of {place} have no order: split it, and make the first an acquire{}",
            sync.unwrap_or_default()
        );
    }
    format!(
        "make the earlier load an acquire, put `dmb ish` before {place}, or compute this address from the earlier value{}",
        sync.unwrap_or_default()
    )
}

/// Tries small changes that the schedule suggests, and names the first with which the patch passes.
pub(super) fn for_torn_patch(
    code: &PatchedCode,
    schedule: &Schedule,
    mut passes: impl FnMut(&Patch) -> Result<bool>,
) -> Result<Option<String>> {
    if code.patch.threads != Threads::Running {
        return Ok(None);
    }
    for (help, patch) in candidates(code, schedule).into_iter().take(MAX_TRIALS) {
        if passes(&patch)? {
            return Ok(Some(format!("{help}; the patch then passes")));
        }
    }
    Ok(None)
}

fn candidates(code: &PatchedCode, schedule: &Schedule) -> Vec<(String, Patch)> {
    let (steps, moments) = (&code.patch.steps, schedule.moments());
    let Some(seen) = moments.last().and_then(|last| last_seen(code, last)) else {
        return Vec::new();
    };
    let inserting = |at: usize, new: &[Step]| Patch {
        steps: [&steps[..at], new, &steps[at..]].concat(),
        ..code.patch.clone()
    };
    let missed = moments.iter().rev().flat_map(|moment| {
        moment.uses(code).into_iter().flat_map(|range| code.order.next_in(&moment.view, &range))
    });
    let (mut found, mut tried) = (Vec::new(), Vec::new());
    for atom in missed.map(|atom| &code.order.atoms[atom]).filter(|atom| atom.step != seen) {
        let Step::Write(write) = &steps[atom.step] else {
            continue;
        };
        if tried.contains(&atom.step) || found.len() >= MAX_TRIALS {
            continue;
        }
        tried.push(atom.step);
        let (fence, noun) =
            if atom.is_code { (Step::Flush(write.range()), "a flush") } else { (Step::Barrier, "a barrier") };
        let (own, other) = (name(code, atom.step), name(code, seen));
        if atom.step < seen {
            found.push((format!("put {noun} between {own} and {other}"), inserting(seen, &[fence])));
            found.push((
                format!("put `{{ handshake = true }}` before {other}"),
                inserting(seen, &[Step::Handshake]),
            ));
        } else {
            let mut patch = inserting(seen, &[steps[atom.step].clone(), fence]);
            patch.steps.remove(atom.step + 2);
            let then = if code.image.isa.patch_rules().is_coherent() {
                String::new()
            } else {
                format!(", and then {noun},")
            };
            found.push((format!("do {own}{then} before {other}"), patch));
        }
    }
    if code.image.isa.patch_rules().is_coherent() && code.patch.profile != SwapProfile::Intel {
        let help = "keep each store within one aligned 8 bytes, or, for Intel's processors only, set `profile = \"intel\"`";
        found.insert(0, (help.into(), Patch { profile: SwapProfile::Intel, ..code.patch.clone() }));
    }
    found
}
