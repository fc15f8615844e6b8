//! What a running thread can fetch at one address, and whether the architecture allows that.

use std::rc::Rc;

use jitrig_model::finding::Kind;
use jitrig_targets::Instruction;
use jitrig_targets::patch::rules::Fetching;
use rustc_hash::FxHashSet;

use super::byte_set::overlap;
use super::faults::Faults;
use super::order::{Atom, View};
use super::patched_code::{PatchedCode, span};

/// More versions than this of one instruction or load are past the bound.
pub(super) const MAX_VERSIONS: usize = 4096;

/// One version of an instruction.
pub(super) struct Fetch {
    pub view: View,
    pub instruction: Instruction,
    pub outcome: FetchOutcome,
}

pub(super) enum FetchOutcome {
    Runs,
    /// No step is left to end the wait.
    WaitsForEver,
    /// It belongs to neither the old nor the new code, for this reason. It is not run.
    Mixed(&'static str),
}

/// Every version that a thread with `view` can go on with. Those that make it wait for another
/// are left out, since that other is among the rest. `None` if there are too many.
pub(super) fn versions(code: &PatchedCode, view: &View, pc: u64, faults: &mut Faults) -> Option<Rc<[Fetch]>> {
    let mut known = FxHashSet::from_iter([view.clone()]);
    let mut pending = vec![(view.clone(), code.instruction(view, pc))];
    let mut fetches = Vec::new();
    while let Some((view, instruction)) = pending.pop() {
        let unseen = code.order.unseen(&view, &span(&instruction));
        let mut is_stale = false;
        for &atom in &unseen {
            let next = code.order.see(&view, atom);
            let swap = Swap {
                code,
                pc,
                atom: &code.order.atoms[atom],
                from: (&view, &instruction),
                to: (&next, &code.instruction(&next, pc)),
            };
            // A change that must follow another is judged from the version in between.
            if !unseen.iter().any(|&other| other != atom && next.has(other)) {
                is_stale |= swap.judge(faults);
            }
            if known.insert(next.clone()) {
                pending.push((next.clone(), swap.to.1.clone()));
            }
        }
        if known.len() > MAX_VERSIONS {
            return None;
        }
        let outcome = match code.patch.waits_at(pc, instruction.flow) {
            _ if is_stale => continue,
            true if !unseen.is_empty() => continue,
            true => FetchOutcome::WaitsForEver,
            false => {
                mixture(code, &view, &instruction, &unseen).map_or(FetchOutcome::Runs, FetchOutcome::Mixed)
            }
        };
        fetches.push(Fetch { view, instruction, outcome });
    }
    Some(fetches.into())
}

fn mixture(
    code: &PatchedCode,
    view: &View,
    instruction: &Instruction,
    unseen: &[usize],
) -> Option<&'static str> {
    let atoms = &code.order.atoms;
    let mut seen = code.order.unseen(&code.nothing, &span(instruction));
    seen.retain(|&atom| view.has(atom));
    let is_half_seen = |&a: &usize| unseen.iter().any(|&b| atoms[a].step == atoms[b].step);
    let starts_midway = || {
        let bytes = |view| code.bytes(view, &span(instruction));
        code.new_instruction_around(instruction.address).is_some()
            && code.runs.old.instructions.contains_key(&instruction.address)
            && bytes(view) != bytes(&code.nothing)
            && bytes(view) == bytes(&code.everything)
    };
    // Where a torn branch leads is luck, even if it does no harm in this case.
    if instruction.flow.target().is_some() && seen.iter().any(is_half_seen) {
        Some("fetches a branch that is part old and part new")
    } else {
        (!seen.is_empty() && starts_midway()).then_some("goes on in the middle of a new instruction")
    }
}

/// One atom changes an instruction while a thread stands at it.
struct Swap<'a> {
    code: &'a PatchedCode<'a>,
    pc: u64,
    atom: &'a Atom,
    from: (&'a View, &'a Instruction),
    to: (&'a View, &'a Instruction),
}

impl Swap<'_> {
    /// Reports what is wrong with it. True if a missing flush is all there is to say of `from`.
    fn judge(&self, faults: &mut Faults) -> bool {
        let Swap { code, atom, .. } = self;
        let Fetching::AfterFlush { may_swap, list, .. } = code.image.isa.patch_rules().fetching else {
            self.judge_coherent(faults);
            return false;
        };
        let address = self.from.1.address;
        let is_listed = |(view, instruction): (&View, &Instruction)| {
            let bytes = code.bytes(view, &span(instruction));
            may_swap(&bytes, self.pc != address, code.patch.profile)
        };
        let is_allowed = is_listed(self.from) && is_listed(self.to);
        let is_behind_patch = !code.runs.old.fetched.overlaps(&span(self.from.1));
        let latest = self.from.0.since(&code.nothing).last();
        let opener = latest.map(|atom| code.order.atoms[atom].step);
        if let Some(opener) = opener.filter(|_| is_behind_patch)
            && (atom.step < opener || !is_allowed)
        {
            faults.report(Kind::MissingFlush, address, || {
                let message = format!(
                    "step {} opens a path to {} before what step {} writes there is flushed",
                    opener + 1,
                    code.place(address),
                    atom.step + 1
                );
                (message, "write and flush the new code first, and only then point at it".into())
            });
            if atom.step < opener {
                return true;
            }
        }
        if !is_allowed {
            let help = format!(
                "only {} may change under a thread; stop the threads, or go through a data slot",
                list(code.patch.profile)
            );
            faults.report(Kind::UnsafeSwap, address, || (self.describe("while a thread can fetch it"), help));
        }
        false
    }

    fn judge_coherent(&self, faults: &mut Faults) {
        let Swap { code, atom, .. } = self;
        let address = self.from.1.address;
        let before = atom.changed.start..address;
        let both = address..self.from.1.end().max(self.to.1.end());
        let siblings = code.order.unseen(self.from.0, &both).into_iter();
        let mut siblings = siblings.map(|other| &code.order.atoms[other]);
        let is_sibling = |other: &Atom| other.step == atom.step && !overlap(&other.range, &atom.range);
        if code.runs.old.fetched.overlaps(&before) {
            let how = "and the instruction before it, while a thread can be between them";
            let help = "make the site a single instruction, such as one long nop, or stop the threads";
            faults.report(Kind::UnsafeSwap, address, || (self.describe(how), help.into()));
        } else if siblings.any(is_sibling) {
            // Each store is allowed by itself, and a field that has no effect may well be torn.
            let how = "by more than one store, while a thread can fetch it";
            let help = "keep the changed bytes within 8 bytes and one 64-byte line, or hold threads \
                        at a jump to itself or a breakpoint meanwhile";
            faults.report_if_torn(Kind::UnsafeSwap, address, self.describe(how), help);
        }
    }

    fn describe(&self, how: &str) -> String {
        let Swap { code, atom, .. } = self;
        let (step, from) = (atom.step + 1, code.text(self.from.1));
        let into = match code.image.isa.patch_rules().fetching {
            Fetching::Coherent => String::new(),
            Fetching::AfterFlush { .. } => format!(" into `{}`", code.text(self.to.1)),
        };
        let place = code.place(self.from.1.address);
        format!("step {step} changes `{from}` at {place}{into} {how}")
    }
}
