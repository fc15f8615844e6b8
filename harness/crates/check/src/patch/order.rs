//! The order in which a patch can reach a running thread.
//!
//! Writes are cut into atoms, which a thread sees whole or not at all and never sees undone. Seeing
//! one implies seeing some earlier ones. Every set that is closed under that is a possible view,
//! so no clock for the patcher is needed: it has got at least as far as the thread has seen.

use std::collections::BTreeMap;
use std::ops::Range;

use jitrig_model::image::Image;
use jitrig_targets::patch::rules::Fetching;
use rustc_hash::FxHashMap;

use super::byte_set::overlap;
use super::plan::{Patch, Step};

/// No atom is longer than a word.
const LONGEST_ATOM: u64 = 8;

/// One store, or the part of one that lies in one instruction where those are fetched apart.
#[derive(Debug)]
pub(super) struct Atom {
    pub step: usize,
    pub range: Range<u64>,
    pub bytes: Vec<u8>,
    /// From the first byte that it alters to the last; empty if it alters none.
    pub changed: Range<u64>,
    pub is_code: bool,
    /// The step after which every thread sees it.
    pub settled_by: Option<usize>,
    /// A bit for each of its bytes that needs a flush and gets none.
    unflushed: u8,
    release: bool,
}

/// The atoms that a thread has seen, a bit each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct View(Vec<u64>);

#[derive(Debug)]
pub(super) struct Order {
    /// In the patcher's order.
    pub atoms: Vec<Atom>,
    by_address: BTreeMap<u64, Vec<usize>>,
}

impl Atom {
    pub fn unflushed(&self) -> impl Iterator<Item = u64> {
        let bytes = self.range.clone().enumerate();
        bytes.filter_map(|(bit, at)| (self.unflushed >> bit & 1 == 1).then_some(at))
    }
}

impl View {
    pub fn has(&self, atom: usize) -> bool {
        self.0[atom / 64] >> (atom % 64) & 1 == 1
    }

    fn add(&mut self, atom: usize) {
        self.0[atom / 64] |= 1 << (atom % 64);
    }

    /// The atoms that this view has and `earlier` lacks, in the patcher's order.
    pub fn since<'a>(&'a self, earlier: &'a View) -> impl Iterator<Item = usize> + 'a {
        let words = self.0.iter().zip(&earlier.0).enumerate();
        words.flat_map(|(index, (now, before))| {
            let mut fresh = now & !before;
            std::iter::from_fn(move || {
                let bit = (fresh != 0).then(|| fresh.trailing_zeros() as usize)?;
                fresh &= fresh - 1;
                Some(index * 64 + bit)
            })
        })
    }
}

impl Order {
    /// `is_code` is asked of each store, with the range of the write that it is a part of.
    pub fn new(image: &Image, patch: &Patch, is_code: impl Fn(&Range<u64>, &Range<u64>) -> bool) -> Self {
        let rules = image.isa.patch_rules();
        let mut order = Order { atoms: Vec::new(), by_address: BTreeMap::new() };
        let mut memory = FxHashMap::default();
        for (step, write) in patch.writes() {
            for store in rules.stores(write.range()) {
                let code = is_code(&store, &write.range());
                let cut = match rules.fetching {
                    Fetching::AfterFlush { unit, .. } if code => store.end.min(store.start + unit),
                    _ => store.end,
                };
                for range in [store.start..cut, cut..store.end] {
                    let bytes = &write.bytes[(range.start - write.address) as usize..];
                    let bytes = bytes[..(range.end - range.start) as usize].to_vec();
                    let altered = range.clone().zip(&bytes).filter(|&(at, &new)| {
                        let old = memory.insert(at, new);
                        old.unwrap_or_else(|| initial_byte(image, at)) != new
                    });
                    let altered = altered.map(|(at, _)| at..at + 1);
                    order.push(Atom {
                        step,
                        changed: altered.reduce(|a, b| a.start..b.end).unwrap_or(0..0),
                        is_code: is_code(&range, &write.range()),
                        range,
                        bytes,
                        settled_by: Some(step),
                        unflushed: 0,
                        release: write.release,
                    });
                }
            }
        }
        if let Fetching::AfterFlush { .. } = rules.fetching {
            order.settle_by_flushes(&patch.steps);
        }
        order
    }

    fn push(&mut self, atom: Atom) {
        if !atom.range.is_empty() {
            let here = self.by_address.entry(atom.range.start).or_default();
            here.push(self.atoms.len());
            self.atoms.push(atom);
        }
    }

    fn settle_by_flushes(&mut self, steps: &[Step]) {
        let mut unflushed = BTreeMap::<u64, Vec<usize>>::new();
        let mut unordered = Vec::new();
        let mut next = 0;
        for (index, step) in steps.iter().enumerate() {
            while let Some(atom) = self.atoms.get_mut(next).filter(|atom| atom.step == index) {
                atom.settled_by = None;
                if atom.is_code {
                    atom.unflushed = u8::MAX >> (8 - atom.bytes.len());
                    (atom.range.clone()).for_each(|at| unflushed.entry(at).or_default().push(next));
                } else {
                    unordered.push(next);
                }
                next += 1;
            }
            if let Step::Flush(range) = step {
                for (at, waiting) in unflushed.extract_if(range.clone(), |_, _| true) {
                    for atom in waiting {
                        let atom = &mut self.atoms[atom];
                        atom.unflushed &= !(1 << (at - atom.range.start));
                        atom.settled_by = (atom.unflushed == 0).then_some(index);
                    }
                }
            }
            if !matches!(step, Step::Write(_)) {
                (unordered.drain(..)).for_each(|atom| self.atoms[atom].settled_by = Some(index));
            }
        }
    }

    /// The view of a thread that has seen nothing. Atoms that alter nothing count as seen.
    pub fn nothing(&self) -> View {
        self.view_of(|atom| atom.changed.is_empty())
    }

    pub fn everything(&self) -> View {
        self.view_of(|_| true)
    }

    fn view_of(&self, is_seen: impl Fn(&Atom) -> bool) -> View {
        let mut view = View(vec![0; self.atoms.len().div_ceil(64)]);
        let seen = self.atoms.iter().enumerate().filter(|(_, a)| is_seen(a));
        seen.for_each(|(index, _)| view.add(index));
        view
    }

    /// The atoms that alter some of `range` and that `view` lacks, in the patcher's order.
    pub fn unseen(&self, view: &View, range: &Range<u64>) -> Vec<usize> {
        let mut unseen: Vec<_> = (self.near(range))
            .filter(|&atom| !view.has(atom) && overlap(&self.atoms[atom].changed, range))
            .collect();
        unseen.sort_unstable();
        unseen
    }

    /// What a thread with this view finds in `range`.
    pub fn bytes(&self, image: &Image, view: &View, range: &Range<u64>) -> Vec<u8> {
        let mut bytes: Vec<_> = range.clone().map(|at| initial_byte(image, at)).collect();
        let mut seen: Vec<_> = self.near(range).filter(|&atom| view.has(atom)).collect();
        seen.sort_unstable();
        let seen = seen.into_iter().map(|atom| &self.atoms[atom]);
        for atom in seen.filter(|atom| !atom.changed.is_empty()) {
            let each = atom.range.clone().zip(&atom.bytes);
            for (at, &byte) in each.filter(|(at, _)| range.contains(at)) {
                bytes[(at - range.start) as usize] = byte;
            }
        }
        bytes
    }

    fn near(&self, range: &Range<u64>) -> impl Iterator<Item = usize> {
        let near = range.start.saturating_sub(LONGEST_ATOM - 1)..range.end;
        (self.by_address.range(near)).flat_map(|(_, atoms)| atoms.iter().copied())
    }

    /// `view` with `atom` and all that seeing it implies.
    pub fn see(&self, view: &View, atom: usize) -> View {
        let latest = &self.atoms[atom];
        let implied = |earlier: &Atom| {
            earlier.settled_by.is_some_and(|step| step < latest.step)
                || latest.release && !earlier.is_code && earlier.step < latest.step
        };
        let mut view = view.clone();
        let mut pending: Vec<_> =
            (0..atom).filter(|&earlier| !view.has(earlier) && implied(&self.atoms[earlier])).collect();
        pending.push(atom);
        while let Some(next) = pending.pop() {
            if !view.has(next) {
                view.add(next);
                // Stores to the same bytes are seen in order.
                let range = &self.atoms[next].range;
                let same_bytes = |&other: &usize| overlap(&self.atoms[other].range, range);
                pending.extend(self.near(range).filter(|&a| a < next).filter(same_bytes));
            }
        }
        view
    }
}

fn initial_byte(image: &Image, address: u64) -> u8 {
    let stored = image.bytes_from(address).and_then(|bytes| bytes.first());
    stored.copied().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use jitrig_targets::Isa;
    use rstest::rstest;

    use super::*;
    use crate::patch::plan::Write;

    const DATA: u64 = 0x100;

    fn word(address: u64) -> Step {
        Step::write(address, vec![1; 4])
    }

    /// Whether a thread that sees the last atom must see the first.
    fn is_ordered(isa: Isa, steps: Vec<Step>) -> bool {
        let patch = Patch { steps, ..Patch::default() };
        let order = Order::new(&Image::new(isa), &patch, |store, _| store.start < DATA);
        order.see(&order.nothing(), order.atoms.len() - 1).has(0)
    }

    #[rstest]
    #[case::code(vec![word(0), word(4)], false)]
    #[case::code_and_barrier(vec![word(0), Step::Barrier, word(4)], false)]
    #[case::code_and_flush(vec![word(0), Step::Flush(0..4), word(4)], true)]
    #[case::late_flush(vec![word(0), Step::Flush(1..4), word(4)], false)]
    #[case::two_half_flushes(vec![word(0), Step::Flush(0..2), Step::Flush(2..4), word(4)], true)]
    #[case::early_flush(vec![Step::Flush(0..4), word(0), word(4)], false)]
    #[case::data(vec![word(DATA), word(4)], false)]
    #[case::data_and_barrier(vec![word(DATA), Step::Barrier, word(4)], true)]
    #[case::data_and_any_flush(vec![word(DATA), Step::Flush(8..12), word(4)], true)]
    #[case::same_bytes(vec![word(0), Step::write(0, vec![2; 4])], true)]
    #[case::release(
        vec![word(DATA), Step::Write(Write { address: 4, bytes: vec![1], release: true })],
        true
    )]
    fn only_x86_orders_every_store(#[case] steps: Vec<Step>, #[case] on_arm: bool) {
        assert_eq!(is_ordered(Isa::Arm, steps.clone()), on_arm);
        assert_eq!(is_ordered(Isa::Arm64, steps.clone()), on_arm);
        assert!(is_ordered(Isa::X86_64, steps));
    }

    #[rstest]
    #[case::across_a_line(Isa::X86_64, 62, false)]
    #[case::inside_a_line(Isa::X86_64, 3, true)]
    #[case::two_instructions(Isa::Arm64, 0, false)]
    #[case::one_slot(Isa::Arm64, DATA, true)]
    fn the_parts_of_a_write_land_in_any_order(#[case] isa: Isa, #[case] address: u64, #[case] whole: bool) {
        let steps = vec![Step::write(address, vec![1; 8])];
        assert_eq!(is_ordered(isa, steps), whole);
    }
}
