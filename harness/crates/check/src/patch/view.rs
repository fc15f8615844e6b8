//! How much of a patch a thread has seen.

use std::ops::Range;

/// What follows from having seen some stores, by the order that the patcher put on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Horizon {
    /// Whatever the steps below this one have settled is seen.
    pub settled: usize,
    /// Whatever the steps below this one have stored to data is seen.
    pub released: usize,
}

/// A set of atoms that holds every atom which a member implies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct View {
    pub horizon: Horizon,
    /// The last atom seen in each byte, where that lies beyond the horizon. By address.
    pub latest: Vec<(u64, usize)>,
}

impl Horizon {
    pub const ALL: Horizon = Horizon { settled: usize::MAX, released: usize::MAX };

    /// Just after this step, which is a barrier.
    pub fn after(step: usize) -> Horizon {
        Horizon { settled: step + 1, released: 0 }
    }

    pub fn join(self, other: Horizon) -> Horizon {
        Horizon { settled: self.settled.max(other.settled), released: self.released.max(other.released) }
    }

    pub fn is_within(self, other: Horizon) -> bool {
        self.join(other) == other
    }
}

impl View {
    pub fn up_to(horizon: Horizon) -> View {
        View { horizon, latest: Vec::new() }
    }

    pub fn latest_at(&self, address: u64) -> Option<usize> {
        let index = self.latest.binary_search_by_key(&address, |entry| entry.0).ok()?;
        Some(self.latest[index].1)
    }

    /// The bytes of `range` in which it has seen something beyond its horizon.
    pub fn bytes_ahead_in(&self, range: &Range<u64>) -> impl Iterator<Item = u64> {
        let first = self.latest.partition_point(|entry| entry.0 < range.start);
        self.latest[first..].iter().map(|entry| entry.0).take_while(|&address| address < range.end)
    }
}

/// The later atom of each byte that either list has.
pub(super) fn merge(one: &[(u64, usize)], other: &[(u64, usize)]) -> Vec<(u64, usize)> {
    let mut both = [one, other].concat();
    both.sort_by_key(|&(address, atom)| (address, std::cmp::Reverse(atom)));
    both.dedup_by_key(|entry| entry.0);
    both
}
