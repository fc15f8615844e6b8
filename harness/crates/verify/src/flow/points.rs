//! A number for each point of one function.
//!
//! Most points have nothing but an address, and are met in order. A hash table would scatter those
//! of a large function beyond the processor's caches.

use jitrig_targets::CodeAddress;
use rustc_hash::FxHashMap;

use super::Point;

const MAX_PLAIN_BYTES: u64 = 4 << 20;

pub(super) struct PointMap {
    entry: CodeAddress,
    /// By offset from the entry: one more than the number, or zero.
    plain: Vec<u32>,
    others: FxHashMap<Point, u32>,
}

impl PointMap {
    pub fn new(entry: CodeAddress, bytes: u64) -> Self {
        PointMap { entry, plain: vec![0; bytes.min(MAX_PLAIN_BYTES) as usize], others: FxHashMap::default() }
    }

    pub fn clear(&mut self) {
        self.plain.fill(0);
        self.others.clear();
    }

    #[inline]
    fn offset(&self, point: Point) -> Option<usize> {
        let offset = point.at.address().wrapping_sub(self.entry.address());
        let is_plain = point == Point::new(self.entry.at(point.at.address()));
        (is_plain && offset < self.plain.len() as u64).then_some(offset as usize)
    }

    #[inline]
    pub fn get(&self, point: Point) -> Option<u32> {
        match self.offset(point) {
            Some(offset) => self.plain[offset].checked_sub(1),
            None => self.others.get(&point).copied(),
        }
    }

    #[inline]
    pub fn insert(&mut self, point: Point, number: u32) {
        match self.offset(point) {
            Some(offset) => self.plain[offset] = number + 1,
            None => drop(self.others.insert(point, number)),
        }
    }
}
