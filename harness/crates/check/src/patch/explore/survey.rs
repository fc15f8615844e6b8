//! What keeps a large search in proportion to the old run.
//!
//! A thread that has seen nothing can still do all that any other in its state can. So a schedule
//! that comes to a state of the old run, but for dead values, needs no more following: sites that do
//! not affect each other are tried one at a time, and so are a loop's passes.
//!
//! That is exact. Only where a long loop's schedules keep apart are they *abridged*: each is left
//! where it meets an allowed one, or gets the rest of the patch after a few passes.

use rustc_hash::FxHashSet;

use super::allowed::LOOKAHEAD;
use super::choices::Sight;
use super::{Bound, Explorer, MANY_PASSES, MAX_PASSES, MAX_QUEUED_BYTES, Walk};
use crate::patch::thread::Fingerprint;
use jitrig_model::error::Result;

/// How much longer than the old ones the new passes may be.
const SLACK: u64 = 4;
/// What a walk may spend in a long loop before it abridges, in cost and in schedules.
const THOROUGH: (u64, u64) = (20_000_000, 2000);
/// What each touch of the old run adds to the bound on schedules, and how many times over that run's
/// cost adds to the bound on work.
const SCHEDULES_A_TOUCH: u64 = 32;
const WALKS: u64 = 1000;
/// The share of those that a loop which does not diverge may spend before it is abridged.
const THOROUGH_SHARE: u64 = 4;

/// The old run.
#[derive(Default)]
pub(super) struct Survey {
    passes: u64,
    pass_starts: FxHashSet<u64>,
    touched: FxHashSet<u64>,
    /// At each touch.
    states: FxHashSet<Fingerprint>,
    /// What it adds to the bounds on cost and on schedules.
    pub allowance: (u64, u64),
}

impl Explorer<'_, '_, '_> {
    pub(super) fn survey_old_run(&mut self) -> Result<()> {
        let (mut survey, mut walk, cost) = (Survey::default(), Walk::default(), self.thread.cost);
        while self.next_stop(&mut walk)? {
            let Some(touch) = self.touch(&mut walk)? else {
                continue;
            };
            survey.touched.insert(self.thread.pc());
            survey.pass_starts.extend(touch.begins_pass.then(|| self.thread.pc()));
            survey.states.insert(self.thread.fingerprint());
            survey.allowance.1 += SCHEDULES_A_TOUCH;
            if walk.passes.count > MAX_PASSES {
                self.found.bound = Some(Bound::Passes);
            }
        }
        survey.passes = walk.passes.count;
        survey.allowance.0 = (self.thread.cost - cost) * if survey.passes > MANY_PASSES { WALKS } else { 0 };
        self.survey = Some(survey);
        Ok(())
    }

    /// Whether the old run has been in the thread's state, and could see all that the thread can.
    pub(super) fn is_covered_by_old_run(&mut self, sight: &Sight, safepoints: u64) -> bool {
        let code = self.code;
        let is_held_alike = !code.has_handshake()
            || safepoints == 0 && code.open_handshake(&sight.view) == code.open_handshake(&code.nothing);
        self.survey.as_ref().is_some_and(|survey| {
            is_held_alike
                && code.is_only_read()
                && survey.touched.contains(&self.thread.pc())
                && survey.states.contains(&self.thread.fingerprint())
        })
    }

    pub(super) fn is_long(&self) -> bool {
        self.survey.as_ref().is_some_and(|survey| survey.passes > MANY_PASSES)
    }

    pub(super) fn is_at_pass_start(&self) -> bool {
        self.survey.as_ref().is_some_and(|survey| survey.pass_starts.contains(&self.thread.pc()))
    }

    /// In a long loop, more work than the lookahead takes.
    pub(super) fn reach(&self) -> u64 {
        let passes = self.survey.as_ref().filter(|_| self.is_long()).map(|survey| survey.passes);
        passes.map_or(0, |passes| SLACK * LOOKAHEAD * (self.code.runs.old.work / passes + 1))
    }

    /// Whether the loop is long, and this walk has spent its budget.
    pub(super) fn abridges(&mut self) -> bool {
        let Some(survey) = self.survey.as_ref().filter(|_| self.is_long()) else {
            return false;
        };
        let more = |allowance: u64| if self.allowed.diverges() { 0 } else { allowance / THOROUGH_SHARE };
        let (cost, schedules) = self.spent_before_walk;
        self.is_abridging |= self.thread.cost - cost > THOROUGH.0 + more(survey.allowance.0)
            || self.found.schedules - schedules > THOROUGH.1 + more(survey.allowance.1)
            || self.queue.bytes > MAX_QUEUED_BYTES / 2;
        self.found.is_abridged |= self.is_abridging;
        self.is_abridging
    }

    /// Whether a schedule that forked at this much work has had its few passes, and begins another.
    pub(super) fn is_past_lookahead(&self, forked_at: u64) -> bool {
        self.thread.work > forked_at + self.reach() / SLACK && self.is_at_pass_start()
    }
}
