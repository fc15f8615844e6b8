//! Sets of addresses.

use std::collections::BTreeMap;
use std::ops::Range;

/// Maximal runs of addresses, as start to end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct ByteSet(BTreeMap<u64, u64>);

pub(super) fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

impl ByteSet {
    pub fn insert(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &end)) = self.0.range(..=range.end).next_back()
            && end >= range.start
        {
            self.0.remove(&start);
            range = range.start.min(start)..range.end.max(end);
        }
        self.0.insert(range.start, range.end);
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        let last = self.0.range(..range.end).next_back();
        last.is_some_and(|(&start, &end)| overlap(&(start..end), range))
    }

    pub fn contains(&self, address: u64) -> bool {
        self.run_at(address).is_some()
    }

    pub fn run_at(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.0.range(..=address).next_back()?;
        (address < end).then_some(start..end)
    }

    pub fn without(&self, other: &ByteSet) -> ByteSet {
        let mut rest = ByteSet::default();
        for Range { mut start, end } in self.runs() {
            let first = other.run_at(start).map_or(start, |run| run.start);
            for (&from, &to) in other.0.range(first..end) {
                rest.insert(start..from);
                start = to;
            }
            rest.insert(start..end);
        }
        rest
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn runs(&self) -> impl ExactSizeIterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }
}

impl FromIterator<Range<u64>> for ByteSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut set = ByteSet::default();
        set.extend(ranges);
        set
    }
}

impl Extend<Range<u64>> for ByteSet {
    fn extend<I: IntoIterator<Item = Range<u64>>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_that_touch_are_merged() {
        let set: ByteSet = [8..12, 0..4, 20..24, 4..8, 30..30].into_iter().collect();
        assert_eq!(set.runs().collect::<Vec<_>>(), [0..12, 20..24]);
        assert!(set.overlaps(&(11..20)) && !set.overlaps(&(12..20)));
        assert!(set.contains(20) && !set.contains(24));
        let holes = [2..4, 10..21].into_iter().collect();
        assert_eq!(set.without(&holes).runs().collect::<Vec<_>>(), [0..2, 4..10, 21..24]);
    }
}
