//! Runs every schedule.
//!
//! The old code is walked twice. The first walk lands the whole patch before each pass, which
//! gives the behaviours that are allowed. The second branches wherever the thread fetches or uses
//! bytes that may have changed. The weak model takes a third, in which accesses may also be stale.
//!
//! A search that grows large starts again, and tells states apart only by what is live in them. What
//! that is shows only in the schedules, so it starts yet again if one uses what was thought dead.

mod allowed;
mod choices;
mod search;
mod stops;
mod survey;
mod visited;

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::behaviour::{Behaviour, Ending};
use super::faults::Faults;
use super::fetch::{Fetch, Site};
use super::lag::{Decoded, Lag};
use super::passes::Passes;
use super::patched_code::PatchedCode;
use super::plan::{Model, Threads};
use super::schedule::{Moment, Schedule};
use super::thread::{Snapshot, Thread};
use super::view::View;
use allowed::Allowed;
use choices::Sight;
use jitrig_model::error::Result;
use jitrig_model::finding::Kind;
use search::Queue;
use survey::Survey;
use visited::Visited;

/// The most schedules that are tried.
pub(super) const MAX_SCHEDULES: u64 = 100_000;
/// The most guest work that they may take together.
pub(super) const MAX_WORK: u64 = 1_000_000_000;
/// The most memory that those still to be tried may hold.
pub(super) const MAX_QUEUED_BYTES: u64 = 256 << 20;
/// Once a schedule has failed, a shorter one or another kind is worth only this share of each.
const SHARE_AFTER_FAILURE: u64 = 200;
/// The most passes through the site.
pub(super) const MAX_PASSES: u64 = 200_000;
/// A loop of more passes than this is long, and a search of more schedules or states is large.
const MANY_PASSES: u64 = 128;
const MANY_SCHEDULES: u64 = 1000;
/// How often a large search may start again before it takes everything to be live.
const MAX_ROUNDS: usize = 6;

/// What cut a search short.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bound {
    Schedules,
    Work,
    Memory,
    Passes,
    /// It is too large to tell states apart by all that they hold.
    ExactStates,
    /// Of the instruction or load at this address.
    Versions(u64),
}

#[derive(Default)]
pub(super) struct Exploration {
    pub schedules: u64,
    pub bound: Option<Bound>,
    /// Whether schedules in a long loop were left once they had rejoined an allowed one.
    pub is_abridged: bool,
    /// Whether a schedule was left at a state that another had reached at another time.
    pub has_ignored_time: bool,
}

/// The old run at an instruction that has to do with the patch.
struct Touch {
    begins_pass: bool,
    data: Vec<Range<u64>>,
}

/// A walk along the old run.
#[derive(Default)]
struct Walk {
    passes: Passes,
    has_started: bool,
    /// The states and times at which passes have begun, if the run never ends, each with a digest of its calls.
    states: FxHashMap<([u64; 2], u64), u64>,
    ending: Option<Ending>,
}

struct Explorer<'a, 'image, 'faults> {
    code: &'a PatchedCode<'a>,
    thread: &'a mut Thread<'image>,
    faults: &'a mut Faults<'faults>,
    start: &'a Snapshot,
    stops: &'a FxHashSet<u64>,
    /// Only a large search has one.
    survey: Option<Survey>,
    /// The cost and the count of schedules when this walk began, and whether it has since spent its budget.
    spent_before_walk: (u64, u64),
    is_abridging: bool,
    allowed: Allowed,
    visited: Visited,
    queue: Queue,
    versions: FxHashMap<(Site, View), Rc<[Fetch]>>,
    decoded: Decoded,
    /// What schedules of the ordered model have been blamed for.
    blamed: FxHashSet<Behaviour>,
    /// Whether the old run calls imports in an endless wait, so that no list holds all that is allowed.
    calls_while_waiting: bool,
    has_failed: bool,
    found: Exploration,
}

/// Leaves the thread as it found it, at the entry of the old code.
pub(super) fn explore(code: &PatchedCode, thread: &mut Thread, faults: &mut Faults) -> Result<Exploration> {
    let stops = stops::ranked(code);
    thread.watch(stops.iter().copied());
    let (start, stops) = (thread.snapshot()?, stops.into_iter().map(|stop| stop.0).collect());
    let mut round = |thread: &mut Thread, is_large| {
        let explorer = Explorer {
            code,
            start: &start,
            thread,
            faults,
            stops: &stops,
            survey: None,
            spent_before_walk: (0, 0),
            is_abridging: false,
            allowed: Allowed::default(),
            visited: Visited::new(code),
            queue: Queue::default(),
            versions: FxHashMap::default(),
            decoded: Decoded::default(),
            blamed: FxHashSet::default(),
            calls_while_waiting: false,
            has_failed: false,
            found: Exploration::default(),
        };
        explorer.run(is_large)
    };
    let mut found = round(thread, false)?.0;
    if found.bound == Some(Bound::ExactStates) {
        thread.learn_from_whole_runs(code, &start)?;
        for count in 0.. {
            thread.ignore_dead_values(count < MAX_ROUNDS);
            thread.cost = 0;
            let is_settled;
            (found, is_settled) = round(thread, true)?;
            if is_settled || thread.has_ignored_rightly() {
                break;
            }
        }
    }
    thread.stop_learning();
    thread.restore(&start)?;
    Ok(found)
}

impl Explorer<'_, '_, '_> {
    /// Also says whether a fault or a bound has settled the verdict.
    fn run(mut self, is_large: bool) -> Result<(Exploration, bool)> {
        let patch = self.code.patch;
        if is_large {
            self.survey_old_run()?;
        }
        self.land_between_passes(false)?;
        self.found.is_abridged |= self.allowed.diverges() && self.allowed.is_partial;
        self.search(None)?;
        if patch.model == Model::Weak && patch.threads == Threads::Running && !self.has_failed {
            self.versions.clear();
            self.thread.log_instructions(true);
            self.search(Some(Rc::default()))?;
            self.thread.log_instructions(false);
        }
        let is_settled = self.has_failed || self.found.bound.is_some();
        Ok((self.found, is_settled))
    }

    fn search(&mut self, lag: Option<Rc<Lag>>) -> Result<()> {
        let sight = Sight { view: View::default(), lag };
        while self.may_go_on() {
            self.visited.begin();
            self.land_within_passes(&sight)?;
            self.found.has_ignored_time |= self.visited.has_ignored_time;
            if self.visited.has_merged_rightly() {
                break;
            }
        }
        Ok(())
    }

    fn land_within_passes(&mut self, unaware: &Sight) -> Result<()> {
        let code = self.code;
        let (mut walk, mut schedule) = (Walk::default(), Schedule::default());
        let mut arrivals = FxHashMap::<u64, u64>::default();
        // Before the entry is called, nothing holds a handshake up.
        let mut safepoints = None;
        (self.spent_before_walk, self.is_abridging) = ((self.thread.cost, self.found.schedules), false);
        while self.next_stop(&mut walk)? {
            let pc = self.thread.pc();
            let fork = (pc, *arrivals.entry(pc).and_modify(|n| *n += 1).or_default());
            let had_used_data = walk.passes.has_used_data();
            let Some(touch) = self.touch(&mut walk)? else {
                continue;
            };
            if touch.begins_pass {
                self.run_queue()?;
                schedule = Schedule::in_pass(walk.passes.count);
            }
            schedule.fork = fork;
            let now = self.thread.safepoints();
            let passed = safepoints.replace(now).map_or(u64::MAX, |before| now - before);
            match code.patch.threads {
                Threads::Running => self.branch_from_old_code(unaware, passed, &touch, &schedule)?,
                Threads::Stopped if passed == 0 || touch.begins_pass => {}
                Threads::Stopped => self.land_at_safepoint(&touch, &schedule, had_used_data)?,
                Threads::Suspended => self.land_while_suspended(&touch, &schedule)?,
            }
            schedule = schedule.then(Moment::new(pc, &code.nothing, &touch.data));
        }
        self.run_queue()
    }

    /// Takes the old run to its next stop, from the entry at first. False once it is over.
    fn next_stop(&mut self, walk: &mut Walk) -> Result<bool> {
        let is_first = !std::mem::replace(&mut walk.has_started, true);
        if is_first {
            self.thread.restore(self.start)?;
        }
        if walk.ending.is_none() && !(is_first && self.stops.contains(&self.thread.address())) {
            self.thread.pause_from_rank(0);
            walk.ending = self.thread.advance()?;
        }
        Ok(walk.ending.is_none() && self.may_go_on())
    }

    fn touch(&mut self, walk: &mut Walk) -> Result<Option<Touch>> {
        let (code, address) = (self.code, self.thread.address());
        let mut data = self.data_used_here(&[])?;
        data.retain(|range| code.changes(range));
        let ran = code.runs.old.instructions.get(&address);
        let extent = code.patch.extent_at(address);
        let is_touch = !data.is_empty()
            || ran.is_some_and(|ran| code.changes(&(address..ran.end)))
            || extent.is_some_and(|extent| extent.start == address)
            || code.patch.threads == Threads::Suspended && self.is_inside_rewritten(address);
        let starts: Vec<_> = data.iter().map(|range| range.start).collect();
        let begins_pass = is_touch && walk.passes.begins_at(address, extent, &starts);
        let waits = matches!(code.runs.old.ending, Ending::Waits { .. });
        if waits
            && begins_pass
            && let calls = self.thread.calls_digest()
            && let state = (self.thread.state_fingerprint(), self.thread.readings())
            && let Some(earlier) = walk.states.insert(state, calls)
        {
            self.calls_while_waiting |= earlier != calls;
            walk.ending = Some(code.runs.old.ending.clone());
            return Ok(None);
        }
        Ok(is_touch.then_some(Touch { begins_pass, data }))
    }

    fn data_used_here(&mut self, writes: &[(u64, Vec<u8>)]) -> Result<Vec<Range<u64>>> {
        match self.code.runs.data.users.contains(&self.thread.address()) {
            true => self.thread.try_instruction(writes),
            false => Ok(Vec::new()),
        }
    }

    fn is_inside_rewritten(&self, address: u64) -> bool {
        let code = self.code;
        code.new_instruction_around(address).is_some_and(|pc| code.changes(&(code.address(pc)..address + 1)))
    }

    /// Landing at the safepoint just passed comes to the same as landing here, at the next touch.
    fn land_at_safepoint(&mut self, touch: &Touch, schedule: &Schedule, holds_data: bool) -> Result<()> {
        let (code, address) = (self.code, self.thread.address());
        if self.faults.has_at(Kind::LiveReturn, address) {
            return Ok(());
        }
        // A safepoint between two extents is where a VM means to patch them.
        let around = (code.patch.extent_at(address)).filter(|extent| extent.start < address);
        let kind = match around.is_some_and(|extent| code.rewrites_code_in(extent)) {
            true => Kind::LiveReturn,
            false => Kind::TornPatch,
        };
        self.land_and_judge(touch, schedule, kind, around.is_none() && !holds_data)
    }

    fn land_while_suspended(&mut self, touch: &Touch, schedule: &Schedule) -> Result<()> {
        if self.is_inside_rewritten(self.thread.address()) {
            let schedule = schedule.then(Moment::new(self.thread.pc(), &self.code.everything, &touch.data));
            self.found.schedules += 1;
            self.fail(Kind::LiveReturn, &schedule, "is inside a rewritten instruction");
        } else if !touch.begins_pass {
            self.land_and_judge(touch, schedule, Kind::TornPatch, false)?;
        }
        Ok(())
    }

    /// Lands the whole patch here. The thread is left as it was.
    fn land_and_judge(
        &mut self,
        touch: &Touch,
        schedule: &Schedule,
        kind: Kind,
        may_return_anything: bool,
    ) -> Result<()> {
        let (code, pc, here) = (self.code, self.thread.pc(), self.thread.snapshot()?);
        self.thread.write(&code.order.writes(&code.nothing, &code.everything))?;
        self.found.schedules += 1;
        if let Some(behaviour) = self.finish_unless_rejoined()?
            && !(may_return_anything && behaviour.ending.is_return())
            && !self.is_allowed(&behaviour)?
        {
            let schedule = schedule.then(Moment::new(pc, &code.everything, &touch.data));
            self.fail(kind, &schedule, &self.misbehaviour(&behaviour));
        }
        self.thread.restore(&here)
    }

    fn fail(&mut self, kind: Kind, schedule: &Schedule, outcome: &str) {
        let kind = self.faults.report_schedule(self.code, kind, schedule, outcome);
        self.has_failed |= !self.faults.is_waived(kind);
    }

    fn may_go_on(&mut self) -> bool {
        let share = if self.has_failed { SHARE_AFTER_FAILURE } else { 1 };
        let tried = self.found.schedules.max(self.visited.len());
        let (more_work, more_schedules) = self.survey.as_ref().map_or((0, 0), |survey| survey.allowance);
        if tried >= (MAX_SCHEDULES + more_schedules) / share {
            self.found.bound.get_or_insert(Bound::Schedules);
        } else if self.thread.cost >= (MAX_WORK + more_work) / share {
            self.found.bound.get_or_insert(Bound::Work);
        } else if tried >= MANY_SCHEDULES && self.survey.is_none() {
            self.found.bound.get_or_insert(Bound::ExactStates);
        }
        self.found.bound.is_none()
    }
}
