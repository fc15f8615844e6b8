//! A thread that notes all that it does, so that its fingerprints can leave out dead values.

use jitrig_model::error::Result;
use jitrig_model::stack_map::Location;
use jitrig_targets::RegSet;
use jitrig_vm::machine::Event;
use rustc_hash::FxHashSet;

use super::{SLICE, Snapshot, Thread};
use crate::patch::behaviour::{Behaviour, Ending};
use crate::patch::flow_graph::{ALL_MEMORY, FlowGraph};
use crate::patch::liveness::{Liveness, Places};
use crate::patch::patched_code::PatchedCode;

/// The ends of runs are followed for this many times the work of the whole runs, and this much more.
const FOLLOWED: (u64, u64) = (4, 2_000_000);

#[derive(Default)]
pub(super) struct Learning {
    graph: FlowGraph,
    liveness: Liveness,
    /// Where a fingerprint has relied on that.
    relied_on: FxHashSet<u64>,
    work_left: u64,
}

impl Learning {
    pub fn ignored_at(&mut self, pc: u64) -> Option<&Places> {
        self.relied_on.insert(pc);
        self.liveness.dead_at(pc)
    }
}

impl Thread<'_> {
    /// Starts to learn, with the runs of the old and the new code from `start`.
    pub fn learn_from_whole_runs(&mut self, code: &PatchedCode, start: &Snapshot) -> Result<()> {
        let (old, new) = (&code.runs.old, &code.runs.new);
        let work_left = FOLLOWED.0 * (old.work + new.work) + FOLLOWED.1;
        self.learning = Some(Learning { work_left, ..Learning::default() });
        self.log_instructions(true);
        self.pause_from_rank(usize::MAX);
        for (view, run) in [(&code.nothing, old), (&code.everything, new)] {
            self.restore(start)?;
            self.write(&code.order.writes(&code.nothing, view))?;
            while self.work <= run.work && self.run_slice(run.work + 1 - self.work)?.is_none() {}
        }
        Ok(())
    }

    pub fn stop_learning(&mut self) {
        if self.learning.take().is_some() {
            self.log_instructions(false);
        }
    }

    /// Makes fingerprints leave out what seems dead so far, or else nothing.
    pub fn ignore_dead_values(&mut self, is_on: bool) {
        if let Some(learning) = &mut self.learning {
            let liveness = || Liveness::of(&learning.graph, self.image.isa, &self.written);
            learning.liveness = is_on.then(liveness).unwrap_or_default();
            learning.relied_on.clear();
        }
    }

    /// Whether all that they have left out since is dead by all that has been learnt.
    pub fn has_ignored_rightly(&self) -> bool {
        self.learning.as_ref().is_none_or(|Learning { graph, liveness, relied_on, .. }| {
            liveness.is_borne_out_by(
                &Liveness::of(graph, self.image.isa, &self.written),
                relied_on.iter().copied(),
            )
        })
    }

    /// [`Thread::finish`], which would learn nothing. What is too long to follow may use anything.
    pub fn finish_learning(&mut self) -> Result<Behaviour> {
        self.pause_from_rank(usize::MAX);
        while let Some(left) =
            self.learning.as_ref().map(|learning| learning.work_left).filter(|&left| left > 0)
        {
            let (before, ending) = (self.work, self.run_slice(SLICE)?);
            if let Some(learning) = &mut self.learning {
                learning.work_left = left.saturating_sub(self.work - before);
            }
            if let Some(ending) = ending {
                return Ok(self.behaviour(ending));
            }
        }
        let pc = self.pc();
        self.learning.iter_mut().for_each(|learning| learning.graph.lose_track(pc));
        self.finish()
    }

    pub(super) fn learn_from_log(&mut self) {
        let machine = &self.watched.guest.machine;
        if let Some(Learning { graph, .. }) = &mut self.learning {
            graph.follow(self.image.isa, machine.memory(), &self.log, machine.pc().bits());
        }
    }

    /// The host has dealt with an event at `pc`.
    pub(super) fn learn_from_event(&mut self, event: Event, pc: u64, ending: Option<&Ending>) {
        let (machine, runtime, abi) =
            (&self.watched.guest.machine, &self.watched.runtime, self.image.isa.abi());
        let Some(Learning { graph, .. }) = &mut self.learning else {
            return;
        };
        match (event, ending) {
            (Event::Paused | Event::BudgetSpent, None) => {}
            (Event::Returned, Some(Ending::Returned(_))) => {
                let preserved = self.image.convention.callee_saved | abi.callee_saved_lanes;
                graph.serve(pc, preserved | abi.sp | abi.result | abi.result_lanes, 0..0, None);
            }
            (Event::Import(import), None) => {
                let args = runtime.signature(self.image, import).map(|known| known.args).unwrap_or_default();
                let register = |at| if let Location::Register(reg) = at { Some(reg) } else { None };
                let passed: Option<RegSet> = args.iter().map(|arg| register(arg.at)).collect();
                let sp = machine.reg(abi.sp);
                let (passed, loads) = match passed.filter(|_| !runtime.reads_memory(import)) {
                    Some(passed) => (passed, sp.saturating_sub(abi.pushed_by_call())..sp),
                    None => (RegSet::GENERAL | abi.lanes, ALL_MEMORY),
                };
                graph.serve(
                    pc,
                    passed | abi.sp | RegSet::from_iter(abi.link),
                    loads,
                    Some(machine.pc().bits()),
                );
            }
            _ => graph.lose_track(pc),
        }
    }
}
