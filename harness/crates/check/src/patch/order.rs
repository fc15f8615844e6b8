//! The order in which a patch can reach a running thread.
//!
//! Writes are cut into atoms, which a thread sees whole or not at all and never sees undone. Seeing
//! one implies seeing some earlier ones. Every set that is closed under that is a possible view,
//! so no clock for the patcher is needed: it has got at least as far as the thread has seen.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::byte_set::overlap;
use super::plan::{Patch, Step, Write};
use super::view::{Horizon, View, merge};
use jitrig_model::image::Image;

/// Stands for a step that never comes.
pub(super) const NEVER: usize = usize::MAX - 1;

/// One store, or the part of one that is fetched as one.
#[derive(Debug)]
pub(super) struct Atom {
    pub step: usize,
    pub range: Range<u64>,
    pub bytes: Vec<u8>,
    /// From the first byte that it alters to the last; empty if it alters none.
    pub changed: Range<u64>,
    pub is_code: bool,
    /// The step after which every thread sees it.
    pub settled_by: usize,
    /// The least view that has it.
    pub implies: View,
    /// A bit for each of its bytes that needs a flush and gets none.
    unflushed: u8,
}

#[derive(Debug, Default)]
pub(super) struct Order {
    /// In the patcher's order.
    pub atoms: Vec<Atom>,
    /// Each byte of each atom that alters something, by address and then in order.
    history: Vec<(u64, usize)>,
    /// The addresses in `history`.
    altered: Vec<u64>,
    /// The atoms that alter something, by the step that settles them.
    settling: Vec<usize>,
}

/// Bytes by their address, each with an atom that stores it.
type History = [(u64, usize)];

/// Bytes to put at an address.
pub(super) type Writes = Vec<(u64, Vec<u8>)>;

impl Atom {
    pub fn unflushed(&self) -> impl Iterator<Item = u64> {
        let bytes = self.range.clone().enumerate();
        bytes.filter_map(|(bit, at)| (self.unflushed >> bit & 1 == 1).then_some(at))
    }

    pub fn lies_within(&self, horizon: Horizon) -> bool {
        self.settled_by < horizon.settled || !self.is_code && self.step < horizon.released
    }
}

impl Order {
    /// `fetch_unit` is asked of each store, with the range of the write that it is a part of. It
    /// gives how many bytes are fetched as one there, or `None` for data.
    pub fn new(
        image: &Image,
        patch: &Patch,
        fetch_unit: impl Fn(&Range<u64>, &Range<u64>) -> Option<u64>,
    ) -> Self {
        let rules = image.isa.patch_rules();
        let mut order = Order::default();
        let mut last_in_byte = FxHashMap::default();
        let mut fenced = Horizon::default();
        for (index, step) in patch.steps.iter().enumerate() {
            let Step::Write(write) = step else {
                fenced = if matches!(step, Step::Flush(_)) { fenced } else { Horizon::after(index) };
                continue;
            };
            let horizon = match write.non_temporal {
                true => fenced,
                false => Horizon { settled: index, released: if write.release { index } else { 0 } },
            };
            for store in rules.stores(write, patch.profile) {
                let unit = fetch_unit(&store, &write.range()).filter(|_| !rules.is_coherent());
                for start in store.clone().step_by(unit.map_or(usize::MAX, |unit| unit as usize)) {
                    let range = start..unit.map_or(store.end, |unit| store.end.min(start + unit));
                    let is_code = fetch_unit(&range, &write.range()).is_some();
                    order.push(image, &mut last_in_byte, (index, write, horizon), range, is_code);
                }
            }
        }
        order.settle(&patch.steps, rules.is_coherent());
        order.index();
        order
    }

    fn push(
        &mut self,
        image: &Image,
        last_in_byte: &mut FxHashMap<u64, usize>,
        (step, write, horizon): (usize, &Write, Horizon),
        range: Range<u64>,
        is_code: bool,
    ) {
        let bytes = write.bytes[(range.start - write.address) as usize..(range.end - write.address) as usize]
            .to_vec();
        let before = |at| self.byte(image, last_in_byte.get(&at).copied(), at);
        let altered = range.clone().zip(&bytes).filter(|&(at, &new)| before(at) != new);
        let changed = altered.map(|(at, _)| at..at + 1).reduce(|a, b| a.start..b.end).unwrap_or(0..0);
        let mut implies = View::up_to(horizon);
        if !changed.is_empty() {
            implies.latest.extend(range.clone().map(|at| (at, self.atoms.len())));
            self.history.extend(&implies.latest);
            // Stores to the same bytes are seen in order.
            let mut earlier: Vec<_> =
                range.clone().filter_map(|at| last_in_byte.insert(at, self.atoms.len())).collect();
            earlier.dedup();
            for earlier in earlier.into_iter().map(|atom| &self.atoms[atom].implies) {
                implies = View {
                    horizon: implies.horizon.join(earlier.horizon),
                    latest: merge(&implies.latest, &earlier.latest),
                };
            }
        }
        self.atoms.push(Atom {
            step,
            range,
            bytes,
            changed,
            is_code,
            settled_by: NEVER,
            implies,
            unflushed: 0,
        });
    }

    fn settle(&mut self, steps: &[Step], is_coherent: bool) {
        let mut unflushed = BTreeMap::<u64, Vec<usize>>::new();
        let mut unordered = Vec::new();
        let mut next = 0;
        for (index, step) in steps.iter().enumerate() {
            while let Some(atom) = self.atoms.get_mut(next).filter(|atom| atom.step == index) {
                if is_coherent && !matches!(step, Step::Write(Write { non_temporal: true, .. })) {
                    atom.settled_by = index;
                } else if atom.is_code && !is_coherent {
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
                        atom.settled_by = if atom.unflushed == 0 { index } else { NEVER };
                    }
                }
            }
            // Where fetches are coherent, a flush is no instruction at all.
            if !(matches!(step, Step::Write(_)) || is_coherent && matches!(step, Step::Flush(_))) {
                (unordered.drain(..)).for_each(|atom| self.atoms[atom].settled_by = index);
            }
        }
    }

    fn index(&mut self) {
        self.history.sort_unstable();
        self.altered = self.history.iter().map(|entry| entry.0).collect();
        self.altered.dedup();
        self.settling = (0..self.atoms.len()).filter(|&atom| !self.atoms[atom].changed.is_empty()).collect();
        // A store that has settled takes those under it along.
        for &atom in self.settling.iter().rev() {
            for at in self.atoms[atom].range.clone() {
                let place = self.history.partition_point(|&entry| entry < (at, atom));
                if let Some(&(_, under)) = self.history[..place].last().filter(|entry| entry.0 == at) {
                    self.atoms[under].settled_by =
                        self.atoms[under].settled_by.min(self.atoms[atom].settled_by);
                }
            }
        }
        self.settling.sort_by_key(|&atom| self.atoms[atom].settled_by);
    }

    /// The atoms that alter something, the last to settle first.
    pub fn last_to_settle(&self) -> impl Iterator<Item = usize> {
        self.settling.iter().rev().copied()
    }

    pub fn has(&self, view: &View, atom: usize) -> bool {
        let own = &self.atoms[atom];
        own.changed.is_empty()
            || own.lies_within(view.horizon)
            || view.latest_at(own.range.start) >= Some(atom)
    }

    /// The atoms in the byte at `address` that `view` has, and those that it lacks.
    fn split_history(&self, view: &View, address: u64) -> (&History, &History) {
        let from = &self.history[self.history.partition_point(|entry| entry.0 < address)..];
        let own = &from[..from.partition_point(|entry| entry.0 == address)];
        own.split_at(own.partition_point(|entry| self.has(view, entry.1)))
    }

    fn altered_in(&self, range: &Range<u64>) -> impl Iterator<Item = u64> {
        let first = self.altered.partition_point(|&at| at < range.start);
        self.altered[first..].iter().copied().take_while(|&at| at < range.end)
    }

    /// The last atom that `view` has in each byte of `range`.
    pub fn suppliers(&self, view: &View, range: &Range<u64>) -> impl Iterator<Item = usize> {
        self.altered_in(range).filter_map(|at| Some(self.split_history(view, at).0.last()?.1))
    }

    /// The atoms that `view` lacks and that are the next to alter some byte of `range`, in order.
    pub fn next_in(&self, view: &View, range: &Range<u64>) -> Vec<usize> {
        let next = |at| {
            let mut lacked = self.split_history(view, at).1.iter().map(|entry| entry.1);
            lacked.find(|&atom| overlap(&self.atoms[atom].changed, range))
        };
        let mut atoms: Vec<_> = self.altered_in(range).filter_map(next).collect();
        atoms.sort_unstable();
        atoms.dedup();
        atoms
    }

    fn byte(&self, image: &Image, atom: Option<usize>, address: u64) -> u8 {
        match atom.map(|atom| &self.atoms[atom]) {
            Some(atom) => atom.bytes[(address - atom.range.start) as usize],
            None => image.bytes_from(address).and_then(|bytes| bytes.first().copied()).unwrap_or(0),
        }
    }

    fn last_seen(&self, view: &View, address: u64) -> Option<usize> {
        self.split_history(view, address).0.last().map(|entry| entry.1)
    }

    /// What a thread with this view finds in `range`.
    pub fn bytes(&self, image: &Image, view: &View, range: &Range<u64>) -> Vec<u8> {
        range.clone().map(|at| self.byte(image, self.last_seen(view, at), at)).collect()
    }

    /// `view` with `atom` and all that seeing it implies.
    pub fn see(&self, view: &View, atom: usize) -> View {
        self.join(view, &self.atoms[atom].implies)
    }

    pub fn join(&self, one: &View, other: &View) -> View {
        let horizon = one.horizon.join(other.horizon);
        let mut latest = merge(&one.latest, &other.latest);
        latest.retain(|&(_, atom)| !self.atoms[atom].lies_within(horizon));
        View { horizon, latest }
    }

    /// Whether `larger` has all that `view` has.
    pub fn is_within(&self, view: &View, larger: &View) -> bool {
        view.horizon.is_within(larger.horizon) && view.latest.iter().all(|&(_, atom)| self.has(larger, atom))
    }

    /// The bytes in which `later` has a later atom than `view`, in order, with that atom.
    pub fn news(&self, view: &View, later: &View) -> Vec<(u64, usize)> {
        let settled = |view: &View| {
            self.settling.partition_point(|&atom| self.atoms[atom].settled_by < view.horizon.settled)
        };
        let released = |view: &View| self.atoms.partition_point(|atom| atom.step < view.horizon.released);
        let (settled, released) =
            (&self.settling[settled(view)..settled(later)], released(view)..released(later));
        let mut addresses: Vec<u64> = if settled.len() + released.len() > self.altered.len() {
            self.altered.clone()
        } else {
            let passed =
                settled.iter().copied().chain(released).flat_map(|atom| self.atoms[atom].range.clone());
            let ahead = later.latest.iter().filter(|&&(at, atom)| view.latest_at(at) != Some(atom));
            passed.chain(ahead.map(|entry| entry.0)).collect()
        };
        addresses.sort_unstable();
        addresses.dedup();
        let fresh = |at| Some((at, self.last_seen(later, at).filter(|&atom| !self.has(view, atom))?));
        addresses.into_iter().filter_map(fresh).collect()
    }

    /// What brings memory from `view` to a `later` one.
    pub fn writes(&self, view: &View, later: &View) -> Writes {
        let byte =
            |&(at, atom): &(u64, usize)| self.atoms[atom].bytes[(at - self.atoms[atom].range.start) as usize];
        let news = self.news(view, later);
        news.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| (run[0].0, run.iter().map(byte).collect())).collect()
    }
}

#[cfg(test)]
mod tests {
    use jitrig_targets::Isa;
    use rstest::rstest;

    use super::*;

    const DATA: u64 = 0x100;

    fn word(address: u64) -> Step {
        Step::write(address, vec![1; 4])
    }

    /// Whether a thread that sees the last atom must see the first.
    fn is_ordered(isa: Isa, steps: Vec<Step>) -> bool {
        let patch = Patch { steps, ..Patch::default() };
        let unit = isa.patch_rules().fetch_unit(false);
        let order = Order::new(&Image::new(isa), &patch, |store, _| (store.start < DATA).then_some(unit));
        order.has(&order.see(&View::default(), order.atoms.len() - 1), 0)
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
        vec![word(DATA), Step::Write(Write { address: 4, bytes: vec![1], release: true, ..Write::default() })],
        true
    )]
    fn only_x86_orders_every_store(#[case] steps: Vec<Step>, #[case] on_arm: bool) {
        assert_eq!(is_ordered(Isa::Arm, steps.clone()), on_arm);
        assert_eq!(is_ordered(Isa::Arm64, steps.clone()), on_arm);
        assert!(is_ordered(Isa::X86_64, steps));
    }

    #[test]
    fn only_a_barrier_orders_a_non_temporal_store() {
        let streamed =
            |address| Step::Write(Write { address, bytes: vec![1], non_temporal: true, ..Write::default() });
        for [first, last] in [[streamed(DATA), word(4)], [word(DATA), streamed(4)]] {
            assert!(!is_ordered(Isa::X86_64, vec![first.clone(), Step::Flush(0..DATA + 4), last.clone()]));
            assert!(is_ordered(Isa::X86_64, vec![first, Step::Barrier, last]));
        }
    }

    #[rstest]
    #[case::unaligned(Isa::X86_64, 3, false)]
    #[case::aligned(Isa::X86_64, 8, true)]
    #[case::two_instructions(Isa::Arm64, 0, false)]
    #[case::one_slot(Isa::Arm64, DATA, true)]
    fn the_parts_of_a_write_land_in_any_order(#[case] isa: Isa, #[case] address: u64, #[case] whole: bool) {
        let steps = vec![Step::write(address, vec![1; 8])];
        assert_eq!(is_ordered(isa, steps), whole);
    }
}
