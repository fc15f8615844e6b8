//! What other threads can fetch while one patches its own code. They are not run.

use std::collections::BTreeSet;

use jitrig_model::finding::Kind;
use jitrig_targets::{Effect, Flow, Instruction, Reg};
use rustc_hash::FxHashSet;

use super::faults::Faults;
use super::fetch::{self, Fetch, FetchOutcome, MAX_VERSIONS, Site};
use super::order::NEVER;
use super::patched_code::{PatchedCode, span};

/// They may be at any instruction that the thread has run in its old form, at any `exposed` one that
/// was code before, and at the written ones that any version of those leads to.
pub(super) fn check(code: &PatchedCode, exposed: &BTreeSet<u64>, faults: &mut Faults) {
    let was_code = |&pc: &u64| !is_filler(code, &code.instruction(&code.nothing, pc));
    let starts =
        code.runs.old.instructions.values().map(|ran| ran.pc).chain(exposed.iter().copied().filter(was_code));
    let mut pending = Vec::from_iter(starts.map(|pc| (pc, code.nothing.clone())));
    pending.reverse();
    let mut known = FxHashSet::default();
    while let Some((pc, view)) = pending.pop().filter(|_| known.len() < MAX_VERSIONS + code.order.atoms.len())
    {
        let address = code.address(pc);
        if !code.changes(&span(&code.instruction(&view, pc))) || !known.insert((pc, view.horizon)) {
            continue;
        }
        let site = Site { pc, is_in_it_block: false, held_at: NEVER };
        for fetch in fetch::versions(code, &view, site, faults).unwrap_or_default() {
            if let Some((how, help)) = fault_of(code, &fetch) {
                let message = format!("another thread at {} {how}", code.place(address));
                faults.report(Kind::TornPatch, address, || (message, help.into()));
            }
            let Instruction { flow, .. } = fetch.instruction;
            let next = flow.falls_through().then(|| pc + fetch.instruction.len as u64);
            let successors = next.into_iter().chain(flow.target().map(|to| to.bits()));
            pending.extend(successors.map(|pc| (pc, fetch.view.clone())));
        }
    }
}

/// Whether these bytes only keep room for code.
fn is_filler(code: &PatchedCode, instruction: &Instruction) -> bool {
    matches!(instruction.flow, Flow::Undefined | Flow::Breakpoint)
        || instruction.bytes().iter().all(|&byte| byte == 0)
        || code.image.declared_data.iter().any(|data| data.contains(&instruction.address))
            && !code.runs.old.fetched.contains(instruction.address)
}

/// What is wrong with running this version, and the cure.
fn fault_of(code: &PatchedCode, fetch: &Fetch) -> Option<(&'static str, &'static str)> {
    const ONE_STORE: &str = "change the instruction by one store";
    let (own, step) = (span(&fetch.instruction), |atom: usize| code.order.atoms[atom].step);
    let (seen, unseen) =
        (Vec::from_iter(code.order.suppliers(&fetch.view, &own)), code.order.next_in(&fetch.view, &own));
    let has_effect = !fetch.instruction.writes().without(Reg::FLAGS).is_empty()
        || fetch.instruction.effects().iter().any(|effect| matches!(effect, Effect::Store { .. }));
    match fetch.outcome {
        FetchOutcome::Mixed(how) => Some((how, ONE_STORE)),
        _ if has_effect && seen.iter().any(|&one| unseen.iter().any(|&other| step(one) == step(other))) => {
            Some(("runs an instruction that is part old and part new", ONE_STORE))
        }
        _ if seen.is_empty()
            && fetch.view != code.nothing
            && !unseen.is_empty()
            && is_filler(code, &fetch.instruction) =>
        {
            Some((
                "runs code that is not yet written",
                "write and flush the new code first, and only then point at it",
            ))
        }
        _ => None,
    }
}
