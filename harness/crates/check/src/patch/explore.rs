//! Runs every schedule.
//!
//! The old code is walked twice. The first walk lands the whole patch before each pass, which
//! gives the behaviours that are allowed. The second branches wherever the thread fetches or uses
//! bytes that may have changed. A state that was met before is not explored again, which also ends
//! the loops in which a thread waits.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::Kind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::faults::Faults;
use super::fetch::{self, Fetch, FetchOutcome, MAX_VERSIONS};
use super::order::View;
use super::passes::Passes;
use super::patched_code::{PatchedCode, span};
use super::plan::Threads;
use super::reference_runs::DataUse;
use super::schedule::{Moment, Schedule};
use super::thread::{Behaviour, Snapshot, Thread, Totals};

/// The most schedules that are tried.
pub(super) const MAX_SCHEDULES: u64 = 100_000;
/// The most guest work that they may take together.
const MAX_WORK: u64 = 1_000_000_000;
/// The most memory that those still to be tried may hold.
const MAX_QUEUED_BYTES: u64 = 64 << 20;
/// Once a schedule has failed, a shorter one or another kind is worth only this share of each.
const SHARE_AFTER_FAILURE: u64 = 200;

pub(super) struct Exploration {
    pub schedules: u64,
    pub is_complete: bool,
    /// What the reference runs knew of data, and what the schedules added.
    pub data: DataUse,
}

/// A thread at an instruction, with the version of it and of its data that it is about to use.
struct Branch {
    state: Rc<Snapshot>,
    /// What memory holds in `state`.
    base: View,
    choice: Choice,
    schedule: Schedule,
}

struct Choice {
    view: View,
    fetch: (Rc<[Fetch]>, usize),
    data: Vec<Range<u64>>,
}

/// The old run at an instruction that has to do with the patch.
struct Touch {
    begins_pass: bool,
    data: Vec<Range<u64>>,
}

struct Explorer<'a, 'image, 'faults> {
    code: &'a PatchedCode<'a>,
    thread: &'a mut Thread<'image>,
    faults: &'a mut Faults<'faults>,
    allowed: FxHashSet<Behaviour>,
    visited: FxHashSet<((u64, u64), View)>,
    versions: FxHashMap<(u64, View), Rc<[Fetch]>>,
    has_failed: bool,
    found: Exploration,
}

/// Leaves the thread as it found it, at the entry of the old code.
pub(super) fn explore(code: &PatchedCode, thread: &mut Thread, faults: &mut Faults) -> Result<Exploration> {
    let start = thread.snapshot()?;
    let mut explorer = Explorer {
        code,
        thread,
        faults,
        allowed: FxHashSet::default(),
        visited: FxHashSet::default(),
        versions: FxHashMap::default(),
        has_failed: false,
        found: Exploration { schedules: 0, is_complete: true, data: code.runs.data.clone() },
    };
    explorer.land_between_passes()?;
    explorer.thread.restore(&start)?;
    // Without every allowed behaviour, no other can be judged.
    if explorer.found.is_complete {
        explorer.land_within_passes()?;
        explorer.thread.restore(&start)?;
    }
    Ok(explorer.found)
}

impl Explorer<'_, '_, '_> {
    fn land_between_passes(&mut self) -> Result<()> {
        let mut passes = Passes::default();
        let mut halt = self.thread.start()?;
        while halt.is_none() && self.may_go_on() {
            if self.touch(&mut passes)?.is_some_and(|touch| touch.begins_pass) {
                let address = self.thread.address();
                let behaviour = self.land_at_once()?;
                match &behaviour.ending {
                    // The run of the patched code reports its own faults.
                    _ if !self.code.runs.new.ending.is_return() => {}
                    Totals::Returned(_) => {}
                    Totals::Unjudged(cause) => bail!("{cause}"),
                    ending => {
                        let when = format!("if the whole patch lands before pass {}", passes.count);
                        self.faults.report_ending(address, &when, ending);
                    }
                }
                self.allowed.insert(behaviour);
            }
            halt = self.thread.advance()?;
        }
        if let Some(ending) = halt {
            self.found.schedules += 1;
            self.allowed.insert(self.thread.behaviour(ending));
        }
        Ok(())
    }

    fn land_within_passes(&mut self) -> Result<()> {
        let code = self.code;
        let mut passes = Passes::default();
        let mut schedule = Schedule::default();
        let mut safepoints = 0;
        let mut arrivals = FxHashMap::<u64, u64>::default();
        let mut halt = self.thread.start()?;
        while halt.is_none() && self.may_go_on() {
            let arrival = arrivals.entry(self.thread.pc()).and_modify(|n| *n += 1);
            let fork = (self.thread.pc(), *arrival.or_default());
            let had_used_data = passes.has_used_data();
            if let Some(touch) = self.touch(&mut passes)? {
                if touch.begins_pass {
                    schedule = Schedule::in_pass(passes.count);
                }
                schedule.fork = fork;
                let (pc, now) = (self.thread.pc(), self.thread.safepoints());
                let has_stopped = std::mem::replace(&mut safepoints, now) < now;
                match code.patch.threads {
                    Threads::Running => self.branch_from_old_code(&touch, &schedule)?,
                    Threads::Stopped if has_stopped && !touch.begins_pass => {
                        self.land_at_safepoint(&touch, &schedule, had_used_data)?;
                    }
                    Threads::Stopped => {}
                }
                schedule = schedule.then(Moment::new(pc, &code.nothing, &touch.data));
            }
            halt = self.thread.advance()?;
        }
        Ok(())
    }

    fn touch(&mut self, passes: &mut Passes) -> Result<Option<Touch>> {
        let code = self.code;
        let address = self.thread.address();
        let changes = |range: &Range<u64>| code.changes(range);
        let mut data = self.data_used_here()?;
        data.retain(changes);
        let end = code.runs.old.instructions.get(&address);
        let extent = code.patch.extent_at(address);
        let is_touch = !data.is_empty()
            || end.is_some_and(|&end| changes(&(address..end)))
            || extent.is_some_and(|extent| extent.start == address);
        let starts: Vec<_> = data.iter().map(|range| range.start).collect();
        Ok(is_touch.then(|| Touch { begins_pass: passes.begins_at(address, extent, &starts), data }))
    }

    fn data_used_here(&mut self) -> Result<Vec<Range<u64>>> {
        match self.code.runs.data.users.contains(&self.thread.address()) {
            true => self.thread.try_instruction(),
            false => Ok(Vec::new()),
        }
    }

    /// How the thread would behave if the whole patch landed now. It is left as it was.
    fn land_at_once(&mut self) -> Result<Behaviour> {
        let here = self.thread.snapshot()?;
        self.show(&self.code.nothing, &self.code.everything)?;
        let behaviour = self.thread.outcome()?;
        self.thread.restore(&here)?;
        self.found.schedules += 1;
        Ok(behaviour)
    }

    /// Landing at the safepoint just passed comes to the same as landing here, at the next touch.
    fn land_at_safepoint(&mut self, touch: &Touch, schedule: &Schedule, holds_data: bool) -> Result<()> {
        let code = self.code;
        let (pc, address) = (self.thread.pc(), self.thread.address());
        if self.faults.has_at(Kind::LiveReturn, address) {
            return Ok(());
        }
        let behaviour = self.land_at_once()?;
        // A safepoint between two extents is where a VM means to patch them.
        let around = (code.patch.extent_at(address)).filter(|extent| extent.start < address);
        let is_between = around.is_none() && !holds_data && behaviour.ending.is_return();
        if !is_between && !self.is_allowed(&behaviour) {
            let kind = match around.is_some_and(|extent| code.rewrites_code_in(extent)) {
                true => Kind::LiveReturn,
                false => Kind::TornPatch,
            };
            let schedule = schedule.then(Moment::new(pc, &code.everything, &touch.data));
            self.fail(kind, &schedule, &self.misbehaviour(&behaviour));
        }
        Ok(())
    }

    fn branch_from_old_code(&mut self, touch: &Touch, schedule: &Schedule) -> Result<()> {
        let code = self.code;
        let mut choices = self.choices(&code.nothing)?;
        choices.retain(|choice| choice.view != code.nothing);
        let here = Rc::new(self.thread.snapshot()?);
        // The first walk has run this one.
        let is_whole = |choice: &Choice| touch.begins_pass && choice.view == code.everything;
        choices.retain(|choice| !is_whole(choice));
        let mut queue = branches(&here, &code.nothing, choices, schedule).collect::<VecDeque<_>>();
        while let Some(branch) = queue.pop_front()
            && self.may_go_on()
        {
            self.follow(branch, &mut queue)?;
            self.found.data.learn_from(self.thread);
        }
        self.thread.restore(&here)
    }

    /// Runs a branch until it ends or branches again.
    fn follow(&mut self, branch: Branch, queue: &mut VecDeque<Branch>) -> Result<()> {
        let code = self.code;
        let (mut view, mut choice, mut schedule) = (branch.base, branch.choice, branch.schedule);
        self.thread.restore(&branch.state)?;
        let behaviour = loop {
            let fetch = &choice.fetch.0[choice.fetch.1];
            let is_changed = |range: &Range<u64>| code.changes(range);
            if is_changed(&span(&fetch.instruction)) || choice.data.iter().any(is_changed) {
                schedule = schedule.then(Moment::new(self.thread.pc(), &choice.view, &choice.data));
            }
            self.show(&view, &choice.view)?;
            view = choice.view;
            let pc = self.thread.address();
            let halt = match fetch.outcome {
                FetchOutcome::Mixed(how) => {
                    self.found.schedules += 1;
                    self.fail(Kind::TornPatch, &schedule, how);
                    return Ok(());
                }
                FetchOutcome::WaitsForEver => Some(Totals::Waits { pc }),
                FetchOutcome::Runs if code.has_all_that_matters(&view) => break self.thread.outcome()?,
                FetchOutcome::Runs => self.thread.advance()?,
            };
            if let Some(ending) = halt {
                break self.thread.behaviour(ending);
            }
            let mut choices = self.choices(&view)?;
            if choices.len() == 1 {
                choice = choices.remove(0);
                continue;
            }
            let here = Rc::new(self.thread.snapshot()?);
            self.found.is_complete &= queue.len() as u64 * here.size() < MAX_QUEUED_BYTES;
            match self.visited.insert((self.thread.fingerprint(), view.clone())) {
                true => queue.extend(branches(&here, &view, choices, &schedule)),
                false => self.found.schedules += 1,
            }
            return Ok(());
        };
        self.found.schedules += 1;
        if !self.is_allowed(&behaviour) {
            if let Totals::Breakpoint { pc } = behaviour.ending {
                self.faults.report_breakpoint(pc);
            }
            self.fail(Kind::TornPatch, &schedule, &self.misbehaviour(&behaviour));
        }
        Ok(())
    }

    /// The ways on from the instruction that the thread stands at.
    fn choices(&mut self, view: &View) -> Result<Vec<Choice>> {
        let key = (self.thread.pc(), view.clone());
        let known = self.versions.get(&key).cloned();
        let Some(fetches) = known.or_else(|| fetch::versions(self.code, view, key.0, self.faults)) else {
            self.found.is_complete = false;
            return Ok(Vec::new());
        };
        self.versions.insert(key, fetches.clone());
        let mut choices = Vec::new();
        for (index, fetch) in fetches.iter().enumerate() {
            let data = match fetch.outcome {
                FetchOutcome::Runs if fetch.view == *view => self.data_used_here()?,
                FetchOutcome::Runs => self.data_used_after(view, &fetch.view)?,
                _ => Vec::new(),
            };
            let views = self.versions_of_data(&fetch.view, &data);
            choices.extend(views.into_iter().map(|view| Choice {
                view,
                fetch: (fetches.clone(), index),
                data: data.clone(),
            }));
        }
        Ok(choices)
    }

    fn data_used_after(&mut self, shown: &View, view: &View) -> Result<Vec<Range<u64>>> {
        if !self.code.runs.data.users.contains(&self.thread.address()) {
            return Ok(Vec::new());
        }
        let here = self.thread.snapshot()?;
        self.show(shown, view)?;
        let data = self.thread.try_instruction()?;
        self.thread.restore(&here)?;
        Ok(data)
    }

    fn versions_of_data(&mut self, view: &View, data: &[Range<u64>]) -> Vec<View> {
        let order = &self.code.order;
        let mut known = FxHashSet::from_iter([view.clone()]);
        let mut views = vec![view.clone()];
        let mut next = 0;
        while let Some(view) = views.get(next).cloned() {
            let unseen = data.iter().flat_map(|range| order.unseen(&view, range));
            let later = unseen.map(|atom| order.see(&view, atom));
            views.extend(later.filter(|view| known.insert(view.clone())));
            next += 1;
            if views.len() > MAX_VERSIONS {
                self.found.is_complete = false;
                break;
            }
        }
        views
    }

    /// Brings the thread's memory from one view to a later one.
    fn show(&mut self, shown: &View, view: &View) -> Result<()> {
        let mut atoms = view.since(shown).map(|atom| &self.code.order.atoms[atom]);
        atoms.try_for_each(|atom| self.thread.write(atom.range.start, &atom.bytes))
    }

    fn is_allowed(&self, behaviour: &Behaviour) -> bool {
        let ending = &self.code.runs.new.ending;
        self.allowed.contains(behaviour) || !ending.is_return() && behaviour.ending == *ending
    }

    fn misbehaviour(&self, behaviour: &Behaviour) -> String {
        let is_odd_result = self.allowed.iter().all(|a| a.ending != behaviour.ending);
        let ending = behaviour.ending.describe(self.code.image);
        match behaviour.ending {
            Totals::Returned(_) if is_odd_result => {
                format!("{ending}, which landing the patch between two passes never gives")
            }
            Totals::Returned(_) => format!(
                "{ending} after {}, which landing the patch between two passes never gives",
                behaviour.calls
            ),
            _ => ending,
        }
    }

    fn fail(&mut self, kind: Kind, schedule: &Schedule, outcome: &str) {
        self.has_failed |= !self.faults.is_waived(kind);
        self.faults.report_schedule(self.code, kind, schedule, outcome);
    }

    fn may_go_on(&mut self) -> bool {
        let share = if self.has_failed { SHARE_AFTER_FAILURE } else { 1 };
        let is_within = self.found.schedules.max(self.visited.len() as u64) < MAX_SCHEDULES / share
            && self.thread.cost < MAX_WORK / share;
        self.found.is_complete &= is_within;
        self.found.is_complete
    }
}

fn branches(
    state: &Rc<Snapshot>,
    base: &View,
    choices: Vec<Choice>,
    schedule: &Schedule,
) -> impl Iterator<Item = Branch> {
    choices.into_iter().map(move |choice| Branch {
        state: state.clone(),
        base: base.clone(),
        choice,
        schedule: schedule.clone(),
    })
}
