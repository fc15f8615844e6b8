//! Flushing by hand: a line is flushed once it is cleaned, that has completed, it is invalidated,
//! and that has completed too.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::patch::byte_set::ByteSet;

/// Lines by their number, at each stage.
#[derive(Default)]
pub(super) struct Caches {
    line: u64,
    dirty: BTreeSet<u64>,
    cleaning: BTreeSet<u64>,
    cleaned: BTreeSet<u64>,
    invalidating: BTreeSet<u64>,
    /// Where a barrier came that does not wait for the maintenance under way.
    weak_barrier: Option<String>,
}

impl Caches {
    pub fn new(line: u64) -> Self {
        Caches { line, ..Caches::default() }
    }

    pub fn dirty(&mut self, written: Range<u64>) {
        for line in written.start / self.line..written.end.div_ceil(self.line) {
            self.dirty.insert(line);
            for stage in [&mut self.cleaning, &mut self.cleaned, &mut self.invalidating] {
                stage.remove(&line);
            }
        }
    }

    pub fn clean(&mut self, address: u64) {
        self.cleaning.insert(address / self.line);
    }

    /// Gives the reason if that does nothing for a line that needs it.
    pub fn invalidate(&mut self, address: u64) -> Option<String> {
        let line = address / self.line;
        if self.cleaned.contains(&line) {
            self.invalidating.insert(line);
            return None;
        }
        self.dirty.contains(&line).then(|| match self.cleaning.contains(&line) {
            true => format!("no `dsb ish` has completed the `dc` before it{}", self.instead()),
            false => "no `dc cvau` has cleaned its line since the store".to_owned(),
        })
    }

    pub fn is_under_way(&self) -> bool {
        !self.cleaning.is_empty() || !self.invalidating.is_empty()
    }

    pub fn note_weak_barrier(&mut self, place: String) {
        self.weak_barrier = Some(place);
    }

    fn instead(&self) -> String {
        let text = |place| format!(", and the barrier at {place} does not wait for cache maintenance");
        self.weak_barrier.as_ref().map(text).unwrap_or_default()
    }

    /// Why maintenance that was begun has flushed nothing.
    pub fn unfinished(&self) -> Option<String> {
        if !self.invalidating.is_empty() {
            return Some(format!(
                "the patcher's `ic` does not count: no `dsb ish` completes it{}",
                self.instead()
            ));
        }
        let is_begun = |line| self.cleaning.contains(line) || self.cleaned.contains(line);
        self.dirty
            .iter()
            .any(is_begun)
            .then(|| "the patcher's `dc` is not enough: no `ic ivau` follows for its line".to_owned())
    }

    /// Waits for all maintenance, and gives what that has flushed.
    pub fn complete(&mut self) -> Vec<Range<u64>> {
        self.weak_barrier = None;
        self.dirty.retain(|line| !self.invalidating.contains(line));
        self.cleaned.extend(std::mem::take(&mut self.cleaning));
        let lines = std::mem::take(&mut self.invalidating).into_iter();
        let starts = lines.map(|line| line * self.line);
        let flushed: ByteSet = starts.map(|at| at..at.saturating_add(self.line)).collect();
        flushed.runs().collect()
    }
}
