//! Follows the schedules that leave the old run in one pass, those that have seen least first.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::choices::{Choice, Sight};
use super::{Bound, Explorer, MAX_QUEUED_BYTES, Touch};
use crate::patch::behaviour::{Behaviour, Ending};
use crate::patch::fetch::FetchOutcome;
use crate::patch::order::NEVER;
use crate::patch::schedule::{Moment, Schedule};
use crate::patch::thread::{Log, Snapshot};
use crate::patch::view::View;
use jitrig_model::error::Result;
use jitrig_model::finding::Kind;

/// A thread at an instruction, and how it got there.
struct Fork {
    state: Snapshot,
    /// What memory holds in `state`.
    shown: View,
    path: Path,
}

#[derive(Clone)]
struct Path {
    schedule: Schedule,
    /// The thread's work when it left the old run.
    forked_at: u64,
    /// How often it has paused at each pc since the schedule's last moment.
    pauses: FxHashMap<u64, u64>,
}

/// By the count of stale accesses, then by how much has been seen, then in order of arrival.
#[derive(Default)]
pub(super) struct Queue {
    branches: BTreeMap<(usize, usize, u64), (Rc<Fork>, Choice)>,
    arrivals: u64,
    pub bytes: u64,
    has_overflowed: bool,
}

impl Explorer<'_, '_, '_> {
    pub(super) fn branch_from_old_code(
        &mut self,
        unaware: &Sight,
        safepoints: u64,
        touch: &Touch,
        schedule: &Schedule,
    ) -> Result<()> {
        let code = self.code;
        let mut choices = self.choices(unaware, safepoints)?;
        // The first walk has run a thread that begins a pass with all of the patch.
        let is_whole = |choice: &Choice| {
            touch.begins_pass
                && choice.instead.is_empty()
                && choice.sight.is_complete(code)
                && !code.has_handshake()
        };
        choices.retain(|choice| choice.sight.view != code.nothing && !is_whole(choice));
        let path =
            Path { schedule: schedule.clone(), forked_at: self.thread.work, pauses: FxHashMap::default() };
        self.enqueue(&code.nothing, &path, choices)?;
        if self.queue.bytes > MAX_QUEUED_BYTES / 8 {
            self.run_queue()?;
        }
        Ok(())
    }

    fn enqueue(&mut self, shown: &View, path: &Path, choices: Vec<Choice>) -> Result<()> {
        if choices.is_empty() {
            return Ok(());
        }
        // Those that are queued may yet show a fault.
        if self.queue.has_overflowed || self.queue.bytes > MAX_QUEUED_BYTES {
            self.queue.has_overflowed = true;
            return Ok(());
        }
        let fork = Rc::new(Fork { state: self.thread.snapshot()?, shown: shown.clone(), path: path.clone() });
        self.queue.bytes += fork.state.size();
        for choice in choices {
            let stale = path.schedule.stale_accesses() + usize::from(choice.stale.is_some());
            self.queue.arrivals += 1;
            self.queue
                .branches
                .insert((stale, choice.sight.view.latest.len(), self.queue.arrivals), (fork.clone(), choice));
        }
        Ok(())
    }

    /// Leaves the thread as it was.
    pub(super) fn run_queue(&mut self) -> Result<()> {
        if self.queue.branches.is_empty() {
            return Ok(());
        }
        let here = self.thread.snapshot()?;
        while let Some((_, (fork, choice))) = self.queue.branches.pop_first()
            && self.may_go_on()
        {
            if Rc::strong_count(&fork) == 1 {
                self.queue.bytes -= fork.state.size();
            }
            self.thread.restore(&fork.state)?;
            if self.abridges() && self.thread.work > fork.path.forked_at + self.reach() {
                continue;
            }
            self.follow(fork.shown.clone(), fork.path.clone(), choice)?;
        }
        if std::mem::take(&mut self.queue).has_overflowed {
            self.found.bound.get_or_insert(Bound::Memory);
        }
        if self.is_abridging {
            self.visited.forget_states();
        }
        self.thread.restore(&here)
    }

    /// Runs a branch until it ends or comes to a state that needs no visit. Other ways on are queued.
    fn follow(&mut self, mut shown: View, mut path: Path, mut choice: Choice) -> Result<()> {
        let code = self.code;
        let behaviour = loop {
            self.note_moment(&shown, &choice, &mut path);
            self.thread.write(&code.order.writes(&shown, &choice.sight.view))?;
            shown.clone_from(&choice.sight.view);
            let safepoints = self.thread.safepoints();
            let ending = match choice.outcome {
                FetchOutcome::Mixed(how) => {
                    self.found.schedules += 1;
                    self.fail(Kind::TornPatch, &path.schedule, how);
                    return Ok(());
                }
                FetchOutcome::WaitsForEver => Some(Ending::Waits { pc: self.thread.address() }),
                FetchOutcome::Runs if choice.instead.is_empty() && choice.sight.is_complete(code) => {
                    break self.finish_unless_rejoined()?;
                }
                FetchOutcome::Runs => self.run_choice(&mut choice)?,
            };
            let step = code.open_handshake(&choice.sight.view);
            if matches!(ending, Some(Ending::Waits { .. } | Ending::Timeout))
                && step != NEVER
                && path.schedule.stale_accesses() == 0
                && code.runs.new.ending.is_return()
            {
                self.found.schedules += 1;
                self.has_failed |= !self.faults.is_waived(Kind::Timeout);
                self.faults.report_deadlock(self.thread.address(), step);
                return Ok(());
            }
            if let Some(ending) = ending {
                break Some(self.thread.behaviour(ending));
            }
            let (sight, safepoints) = (choice.sight, self.thread.safepoints() - safepoints);
            if self.is_covered_by_old_run(&sight, safepoints) || self.abridges() && self.has_rejoined() {
                break None;
            }
            if self.is_abridging && self.is_past_lookahead(path.forked_at) {
                // The rest cannot land until the thread has answered, which schedules that fork later do.
                if code.open_handshake(&sight.view) != NEVER {
                    break None;
                }
                self.thread.write(&code.order.writes(&shown, &code.everything))?;
                path.schedule = path.schedule.then(Moment::new(self.thread.pc(), &code.everything, &[]));
                break self.finish_unless_rejoined()?;
            }
            let mut choices = self.choices(&sight, safepoints)?;
            for choice in &choices {
                [&choice.code]
                    .into_iter()
                    .chain(&choice.data)
                    .filter(|range| code.changes(range))
                    .for_each(|range| self.visited.note_use(&sight, range));
            }
            if choices.len() != 1 && !self.visited.insert(code, self.thread, &sight, safepoints) {
                break None;
            }
            let stays =
                choices.iter().position(|choice| choice.sight.view == shown && choice.stale.is_none());
            let next = stays.or((choices.len() == 1).then_some(0)).map(|index| choices.remove(index));
            self.enqueue(&shown, &path, choices)?;
            match next.filter(|_| self.may_go_on()) {
                Some(next) => choice = next,
                None => return Ok(()),
            }
        };
        self.found.schedules += 1;
        behaviour.map_or(Ok(()), |behaviour| self.judge(behaviour, &path.schedule))
    }

    fn note_moment(&self, shown: &View, choice: &Choice, path: &mut Path) {
        let (code, pc, view) = (self.code, self.thread.pc(), &choice.sight.view);
        let passes = *path.pauses.entry(pc).and_modify(|n| *n += 1).or_default();
        if view != shown || [&choice.code].into_iter().chain(&choice.data).any(|range| code.changes(range)) {
            let moment = Moment::new(pc, view, &choice.data);
            path.schedule = path.schedule.then(Moment {
                passes,
                instead: choice.instead.clone(),
                stale: choice.stale,
                ..moment
            });
            path.pauses.clear();
        }
    }

    /// Runs to the next stop, or just this instruction if it finds other bytes than memory holds.
    fn run_choice(&mut self, choice: &mut Choice) -> Result<Option<Ending>> {
        let (code, decoded) = (self.code, &mut self.decoded);
        self.thread.pause_from_rank(choice.sight.settled_for_fetches());
        let mut read = |log: &Log| match &mut choice.sight.lag {
            Some(lag) => Rc::make_mut(lag).follow(code, log, decoded),
            None => Ok(()),
        };
        if choice.instead.is_empty() {
            return self.thread.advance_until(u64::MAX, read);
        }
        let ending = self.thread.step_with(&choice.instead)?;
        read(&self.thread.take_log())?;
        Ok(ending)
    }

    fn judge(&mut self, behaviour: Behaviour, schedule: &Schedule) -> Result<()> {
        let is_stale = schedule.stale_accesses() > 0;
        if is_stale && self.blamed.contains(&behaviour) || self.is_allowed(&behaviour)? {
            return Ok(());
        }
        if let (Ending::Breakpoint { pc }, false) = (&behaviour.ending, is_stale) {
            self.faults.report_breakpoint(*pc);
        }
        self.fail(Kind::TornPatch, schedule, &self.misbehaviour(&behaviour));
        if !is_stale {
            self.blamed.insert(behaviour);
        }
        Ok(())
    }
}
