//! What a running thread can fetch at one address, and whether the architecture allows that.

use std::ops::Range;

use jitrig_targets::Instruction;
use jitrig_targets::patch::rules::{Change, Fetching, SwapProfile};
use rustc_hash::FxHashSet;

use super::byte_set::overlap;
use super::faults::Faults;
use super::order::Atom;
use super::patched_code::{PatchedCode, span};
use super::view::View;
use jitrig_model::finding::Kind;

/// One instruction or load may have this many versions, and one more for each atom.
pub(super) const MAX_VERSIONS: usize = 4096;

/// One version of an instruction.
#[derive(Clone)]
pub(super) struct Fetch {
    pub view: View,
    pub instruction: Instruction,
    pub outcome: FetchOutcome,
    /// Whether its bytes are a blend of two versions, and so not those of `view`.
    pub is_blend: bool,
    /// Whether its next change is one that the architecture forbids under a thread.
    pub cannot_change: bool,
}

#[derive(Clone, Copy)]
pub(super) enum FetchOutcome {
    Runs,
    /// No step is left to end the wait.
    WaitsForEver,
    /// It belongs to neither the old nor the new code, for this reason. It is not run.
    Mixed(&'static str),
}

/// Where a thread fetches.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Site {
    /// With the Thumb bit.
    pub pc: u64,
    /// In an `it` block a branch to itself runs once, and so is no wait.
    pub is_in_it_block: bool,
    /// The step that the patcher cannot get past meanwhile.
    pub held_at: usize,
}

/// Every version that a thread with `view` can go on with. Those that make it wait for another
/// are left out, since that other is among the rest. `None` if there are too many.
pub(super) fn versions(
    code: &PatchedCode,
    view: &View,
    site: Site,
    faults: &mut Faults,
) -> Option<Vec<Fetch>> {
    let pc = site.pc;
    let mut known = FxHashSet::from_iter([view.clone()]);
    let mut pending = vec![(view.clone(), code.instruction(view, pc))];
    let (mut fetches, mut blends) = (Vec::new(), Vec::new());
    while let Some((view, instruction)) = pending.pop() {
        let unseen = code.next_visible(&view, &span(&instruction), site.held_at);
        let (mut is_unflushed, mut cannot_change) = (false, false);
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
            if !unseen.iter().any(|&other| other != atom && code.order.has(&next, other)) {
                is_unflushed |= swap.judge(faults);
                cannot_change |= !swap.is_listed();
                blends.extend(swap.blends().iter().map(|bytes| Fetch::blend(code, &next, bytes, pc)));
            }
            if known.insert(next.clone()) {
                pending.push((next.clone(), swap.to.1.clone()));
            }
        }
        if known.len() > MAX_VERSIONS + code.order.atoms.len() {
            return None;
        }
        let outcome = match !site.is_in_it_block && code.patch.waits_at(pc, instruction.flow) {
            _ if is_unflushed => continue,
            true if !unseen.is_empty() => continue,
            true => FetchOutcome::WaitsForEver,
            false => {
                mixture(code, &view, &instruction, &unseen).map_or(FetchOutcome::Runs, FetchOutcome::Mixed)
            }
        };
        fetches.push(Fetch { view, instruction, outcome, is_blend: false, cannot_change });
    }
    fetches.extend(blends);
    Some(fetches)
}

impl Fetch {
    pub fn blend(code: &PatchedCode, view: &View, bytes: &[u8], pc: u64) -> Fetch {
        let instruction = code.decode(bytes, pc);
        Fetch {
            view: view.clone(),
            instruction,
            outcome: FetchOutcome::Runs,
            is_blend: true,
            cannot_change: false,
        }
    }
}

/// Every view that a load of these ranges can leave a thread with. `None` if there are too many.
pub(super) fn data_versions(
    code: &PatchedCode,
    view: &View,
    data: &[Range<u64>],
    held_at: usize,
) -> Option<Vec<View>> {
    let mut known = FxHashSet::default();
    let mut views = vec![view.clone()];
    let mut next = 0;
    while let Some(view) = views.get(next).cloned() {
        let unseen = data.iter().flat_map(|range| code.next_visible(&view, range, held_at));
        let later = unseen.map(|atom| code.order.see(&view, atom));
        views.extend(later.filter(|view| known.insert(view.clone())));
        next += 1;
        if views.len() > MAX_VERSIONS + code.order.atoms.len() {
            return None;
        }
    }
    Some(views)
}

fn mixture(
    code: &PatchedCode,
    view: &View,
    instruction: &Instruction,
    unseen: &[usize],
) -> Option<&'static str> {
    let atoms = &code.order.atoms;
    let own = span(instruction);
    let seen: Vec<_> =
        code.order.suppliers(view, &own).filter(|&atom| overlap(&atoms[atom].changed, &own)).collect();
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
    fn change(&self) -> Change<'_> {
        Change { old: self.from.1.bytes(), new: self.to.1.bytes(), thumb: self.pc != self.from.1.address }
    }

    fn is_listed(&self) -> bool {
        match self.code.image.isa.patch_rules().fetching {
            Fetching::AfterFlush { may_swap, .. } => may_swap(self.change(), self.code.patch.profile),
            Fetching::Coherent => true,
        }
    }

    fn blends(&self) -> Vec<Vec<u8>> {
        match self.code.image.isa.patch_rules().fetching {
            Fetching::AfterFlush { mixtures, .. } => mixtures(self.change()),
            Fetching::Coherent => Vec::new(),
        }
    }

    /// Reports what is wrong with it. True if a missing flush is all there is to say of `from`.
    fn judge(&self, faults: &mut Faults) -> bool {
        let Swap { code, atom, .. } = self;
        let Fetching::AfterFlush { list, .. } = code.image.isa.patch_rules().fetching else {
            self.judge_coherent(faults);
            return false;
        };
        let (address, is_allowed) = (self.from.1.address, self.is_listed());
        let is_behind_patch = !code.runs.old.fetched.overlaps(&span(self.from.1));
        let opener = self.from.0.latest.iter().map(|&(_, atom)| code.order.atoms[atom].step).max();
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
                list(self.change().thumb, code.patch.profile)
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
        let siblings = code.order.next_in(self.from.0, &both).into_iter();
        let mut siblings = siblings.map(|other| &code.order.atoms[other]);
        let is_sibling = |other: &Atom| other.step == atom.step && !overlap(&other.range, &atom.range);
        if code.runs.old.fetched.overlaps(&before) {
            let how = "and the instruction before it, while a thread can be between them";
            let help = "make the site a single instruction, such as one long nop, or stop the threads";
            faults.report(Kind::UnsafeSwap, address, || (self.describe(how), help.into()));
        } else if siblings.any(is_sibling) {
            // Each store is allowed by itself, and a field that has no effect may well be torn.
            let how = "by more than one store, while a thread can fetch it";
            let room = match code.patch.profile {
                SwapProfile::Intel => "8 bytes of one 64-byte line",
                _ => "one aligned 8 bytes",
            };
            let help = format!(
                "change it by one store, within {room}, or hold threads at a jump to itself or a breakpoint meanwhile"
            );
            faults.report_if_torn(Kind::UnsafeSwap, address, self.describe(how), &help);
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
