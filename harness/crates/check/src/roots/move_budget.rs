//! When `auto` really moves. A move costs the whole heap, so the run must pay for most of them.

use jitrig_vm::Heap;

use super::collect::Collector;

/// Visits of each safepoint that move. The second loop iteration and collection are among them.
const FIRST_VISITS: u32 = 4;
/// What those may cost in all, and what each adds to that. Without a limit, a run with many safepoints
/// and a large heap would take their product. Records with derived pointers are not held to it.
const FIRST_VISIT_ALLOWANCE: (u64, u64) = (12_000_000, 256);
/// What moves may cost, before visits have paid for them, where a derived pointer lies in another
/// object than its base. Correct code can do that at every visit.
const OTHER_OBJECT_ALLOWANCE: u64 = 2_000_000;
/// Until moves have cost this much, every visit moves. So a short run hides nothing.
const SHORT_RUN_ALLOWANCE: u64 = 16_000;
/// The cost of moving an empty heap. It sets how often a small program moves.
const MOVE_OVERHEAD: u64 = 128;

/// Costs are counted in visits.
#[derive(Default)]
pub(super) struct MoveBudget {
    visits: u64,
    /// The visits made and the bytes allocated by the last move.
    last_move: (u64, u64),
    allowance_spent: u64,
    /// The first visits so far, what their moves have cost, and how many did not move.
    first_visits: u64,
    first_visits_cost: u64,
    pub first_visits_unmoved: u64,
    /// By record: the visits that met it, and those that found a derived pointer in another object.
    records: Vec<[Tally; 2]>,
    /// What this visit has met.
    is_first: bool,
    must_move: bool,
    in_other_object: bool,
}

/// Counts visits, each once however many frames it has at one record.
#[derive(Clone, Copy, Default)]
struct Tally {
    count: u32,
    last: u64,
}

impl Tally {
    /// Gives whether `visit` is among the first.
    #[inline]
    fn add(&mut self, visit: u64) -> bool {
        self.count = self.count.saturating_add(u32::from(self.last != visit));
        self.last = visit;
        self.count <= FIRST_VISITS
    }
}

impl MoveBudget {
    #[inline]
    pub fn begin_visit(&mut self) {
        self.visits += 1;
        (self.is_first, self.must_move, self.in_other_object) = (false, false, false);
    }

    /// The visit has met a frame at this record.
    #[inline]
    pub fn note_frame(&mut self, record: usize, has_derived: bool, in_other_object: bool) {
        if record >= self.records.len() {
            self.records.resize(record + 1, Default::default());
        }
        let [all, odd] = &mut self.records[record];
        let is_first = all.add(self.visits);
        self.is_first |= is_first;
        self.must_move |= (is_first && has_derived) | (in_other_object && odd.add(self.visits));
        self.in_other_object |= in_other_object;
    }

    /// Whether the visit is to move.
    #[inline(always)]
    pub fn grants(&mut self, heap: &Heap, last: &Collector, stack_bytes: u64) -> bool {
        let cost = MOVE_OVERHEAD + last.live_objects + last.live_bytes / 512 + stack_bytes / 32;
        let allocated = heap.allocated_bytes - self.last_move.1;
        let paid_for = self.visits - self.last_move.0 + allocated / 256 >= cost;
        let allowance = match self.in_other_object {
            true => OTHER_OBJECT_ALLOWANCE + self.visits,
            false => SHORT_RUN_ALLOWANCE,
        };
        let allowed = self.allowance_spent + cost <= allowance;
        if allowed && !paid_for {
            self.allowance_spent += cost;
        }
        self.must_move
            || paid_for
            || allowed
            || self.is_short_of_room(heap)
            || self.is_first && self.affords(cost)
    }

    fn affords(&mut self, cost: u64) -> bool {
        self.first_visits += 1;
        let (fixed, each) = FIRST_VISIT_ALLOWANCE;
        let affords = self.first_visits_cost + cost <= fixed + each * self.first_visits;
        self.first_visits_cost += if affords { cost } else { 0 };
        self.first_visits_unmoved += u64::from(!affords);
        affords
    }

    #[inline]
    pub fn is_short_of_room(&self, heap: &Heap) -> bool {
        heap.is_nearly_full(heap.allocated_bytes - self.last_move.1)
    }

    pub fn note_move(&mut self, heap: &Heap) {
        self.last_move = (self.visits, heap.allocated_bytes);
    }
}
