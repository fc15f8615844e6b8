//! Which locals will be read again.

use super::{Function, Op};

/// A set of small numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BitSet(Vec<u64>);

impl BitSet {
    pub fn new(limit: usize) -> Self {
        BitSet(vec![0; limit.div_ceil(64)])
    }

    pub fn contains(&self, member: usize) -> bool {
        self.0[member / 64] >> (member % 64) & 1 != 0
    }

    pub fn insert(&mut self, member: usize) {
        self.0[member / 64] |= 1 << (member % 64);
    }

    pub fn remove(&mut self, member: usize) {
        self.0[member / 64] &= !(1 << (member % 64));
    }

    pub fn add_all(&mut self, other: &BitSet) {
        (self.0.iter_mut().zip(&other.0)).for_each(|(ours, theirs)| *ours |= theirs);
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(index, &word)| {
            let nonzero = |rest: u64| (rest != 0).then_some(rest);
            std::iter::successors(nonzero(word), move |rest| nonzero(rest & (rest - 1)))
                .map(move |rest| 64 * index + rest.trailing_zeros() as usize)
        })
    }
}

/// The locals that are live before each operation.
pub(crate) fn live_locals(function: &Function) -> Vec<BitSet> {
    let mut live = vec![BitSet::new(function.locals); function.code.len()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (pc, op) in function.code.iter().enumerate().rev() {
            let mut before = BitSet::new(function.locals);
            (function.successors(pc)).for_each(|next| before.add_all(&live[next]));
            match *op {
                Op::Load(local) => before.insert(local),
                Op::Store(local) => before.remove(local),
                _ => {}
            }
            changed |= before != live[pc];
            live[pc] = before;
        }
    }
    live
}
