//! Divides a run of the old code into passes through the site.
//!
//! A pass lasts until the thread comes back to something that it has already met in that pass.
//! The patch may land as a whole only between two passes.

use std::ops::Range;

use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Passes {
    /// How many have begun.
    pub count: u64,
    /// The last instruction run in each extent, by the extent's start.
    reached: FxHashMap<u64, u64>,
    /// The patched data that was used, and the extent that it was used from.
    used: FxHashMap<u64, Option<u64>>,
}

impl Passes {
    /// Notes the instruction at `pc`, which uses the patched data at `data`. Does it begin a pass?
    pub fn begins_at(&mut self, pc: u64, extent: Option<&Range<u64>>, data: &[u64]) -> bool {
        let extent = extent.map(|extent| extent.start);
        let key = extent.unwrap_or(pc);
        // Outside the extents, one load may serve several slots in the same pass.
        let is_placed = extent.is_some() || data.is_empty();
        let went_back = is_placed && self.reached.get(&key).is_some_and(|&last| last >= pc);
        // Two loads of one slot in one trip through an extent must agree.
        let reused = |at| (self.used.get(at)).is_some_and(|&from| from.is_none() || from != extent);
        let begins = self.count == 0 || went_back || data.iter().any(reused);
        if begins {
            self.count += 1;
            self.reached.clear();
            self.used.clear();
        }
        self.reached.insert(key, pc);
        self.used.extend(data.iter().map(|&at| (at, extent)));
        begins
    }

    /// Whether the current pass has used data that the patch changes.
    pub fn has_used_data(&self) -> bool {
        !self.used.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beginnings(extent: Range<u64>, touches: &[(u64, &[u64])]) -> Vec<bool> {
        let mut passes = Passes::default();
        let extent = |pc| extent.contains(&pc).then_some(&extent);
        let each = touches.iter();
        each.map(|&(pc, data)| passes.begins_at(pc, extent(pc), data)).collect()
    }

    #[test]
    fn going_back_in_an_extent_begins_a_pass() {
        let rotated_loop = [(4, &[][..]), (0, &[]), (4, &[]), (0, &[])];
        assert_eq!(beginnings(0..8, &rotated_loop), [true, true, false, true]);
    }

    #[test]
    fn two_slots_belong_to_one_pass() {
        let touches = [(0, &[80][..]), (4, &[88]), (0, &[80]), (4, &[88])];
        assert_eq!(beginnings(80..96, &touches), [true, false, true, false]);
    }

    #[test]
    fn a_second_load_of_a_slot_is_a_new_pass_only_outside_the_extent() {
        let touches = [(0, &[80][..]), (4, &[80])];
        assert_eq!(beginnings(0..8, &touches), [true, false]);
        assert_eq!(beginnings(0..4, &touches), [true, true]);
    }
}
