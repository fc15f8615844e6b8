//! Flushing by hand: a line is flushed once it is cleaned, that has completed, it is invalidated,
//! and that has completed too.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::patch::byte_set::ByteSet;

/// Lines by their number, at each stage.
#[derive(Default)]
pub(super) struct Caches {
    line: u64,
    cleaning: BTreeSet<u64>,
    cleaned: BTreeSet<u64>,
    invalidating: BTreeSet<u64>,
}

impl Caches {
    pub fn new(line: u64) -> Self {
        Caches { line, ..Caches::default() }
    }

    pub fn dirty(&mut self, written: Range<u64>) {
        for line in written.start / self.line..written.end.div_ceil(self.line) {
            for stage in [&mut self.cleaning, &mut self.cleaned, &mut self.invalidating] {
                stage.remove(&line);
            }
        }
    }

    pub fn clean(&mut self, address: u64) {
        self.cleaning.insert(address / self.line);
    }

    pub fn invalidate(&mut self, address: u64) {
        let line = self.cleaned.get(&(address / self.line));
        self.invalidating.extend(line);
    }

    /// Waits for all maintenance, and gives what that has flushed.
    pub fn complete(&mut self) -> Vec<Range<u64>> {
        self.cleaned.extend(std::mem::take(&mut self.cleaning));
        let lines = std::mem::take(&mut self.invalidating).into_iter();
        let starts = lines.map(|line| line * self.line);
        let flushed: ByteSet = starts.map(|at| at..at.saturating_add(self.line)).collect();
        flushed.runs().collect()
    }
}
