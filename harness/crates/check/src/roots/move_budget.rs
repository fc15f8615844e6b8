//! When `auto` really moves. A move costs the whole heap, so the run must pay for it.

use jitrig_vm::Heap;
use jitrig_vm::machine::HEAP_BYTES;

use super::collect::Collector;

/// Visits of each safepoint that move. The second loop iteration and collection are among them.
pub(super) const FIRST_VISITS: u32 = 4;
/// What moves on first visits may cost before visits have paid for them.
const FIRST_VISIT_ALLOWANCE: u64 = 2_000_000;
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
}

impl MoveBudget {
    /// Counts a visit, and gives whether it is to move. `wanted` if only a move can judge it.
    #[inline]
    pub fn grants(&mut self, heap: &Heap, last: &Collector, stack_bytes: u64, wanted: bool) -> bool {
        self.visits += 1;
        let cost = MOVE_OVERHEAD + last.live_objects + last.live_bytes / 512 + stack_bytes / 32;
        let allocated = heap.allocated_bytes - self.last_move.1;
        let paid_for = self.visits - self.last_move.0 + allocated / 256 >= cost;
        let nearly_full = heap.used_bytes() > HEAP_BYTES / 4 * 3 && allocated > HEAP_BYTES / 64;
        let allowance = if wanted { FIRST_VISIT_ALLOWANCE + self.visits } else { SHORT_RUN_ALLOWANCE };
        let allowed = self.allowance_spent + cost <= allowance;
        if allowed && !paid_for {
            self.allowance_spent += cost;
        }
        paid_for || nearly_full || allowed
    }

    pub fn note_move(&mut self, heap: &Heap) {
        self.last_move = (self.visits, heap.allocated_bytes);
    }
}
