//! Repeats one run under different policies.

use jitrig_model::error::Result;
use jitrig_model::finding::Finding;
use jitrig_model::image::Image;
use jitrig_vm::machine::Pop;
use jitrig_vm::runtime::{NewRuntime, Runtime};
use jitrig_vm::{Cause, Guest, Halt, MapFault};

use super::suspects::Suspect;
use super::{describe, missing_barrier};
use crate::roots::RunPolicy;
use crate::roots::checker::RootChecker;

/// Work between two readings of a log of accesses, which bounds its size.
pub(super) const LOGGED_SLICE: u64 = 100_000;

pub(super) type Ending = Result<String, Halt>;

#[derive(Clone, Copy)]
pub(in crate::roots) struct Replayer<'a> {
    pub image: &'a Image,
    pub new_runtime: NewRuntime<'a>,
}

/// What is kept of a run.
pub(super) struct RunSummary {
    pub ending: Ending,
    work: u64,
    pub visits: u64,
    pub import_calls: u64,
    pub out_of_heap: bool,
    /// Whether a function that had to preserve a register seemed not to.
    pub noted_clobber: bool,
    pub pops: Vec<Pop>,
    pub suspects: Vec<Suspect>,
    pub result_word: Option<u64>,
    /// See [`jitrig_vm::Spoiler::is_tested`].
    pub tests_spoilt: bool,
    /// Whether a conservative object held a word that looks like an address.
    pub saw_ambiguous_word: bool,
    /// See [`RootChecker::overwrote_below_stack`].
    pub overwrote_below_stack: bool,
    /// Whether it ended at a root or field that holds what an interrupt may have left below sp.
    pub met_overwritten_word: bool,
}

impl RunSummary {
    pub fn of(guest: &Guest, ending: Ending) -> Self {
        let checker = RootChecker::of(guest);
        let holds_fill = |fault: &MapFault| match fault.cause {
            Cause::BadRoot { word, .. } | Cause::BadField { word, .. } => {
                guest.machine.memory().is_stack_fill(word)
            }
            _ => false,
        };
        RunSummary {
            overwrote_below_stack: checker.overwrote_below_stack,
            met_overwritten_word: checker.overwrote_below_stack
                && matches!(&ending, Err(Halt::MapFault(fault)) if holds_fill(fault)),
            ending,
            work: guest.machine.work(),
            visits: guest.visits(),
            import_calls: guest.import_calls,
            out_of_heap: guest.heap.overflowed,
            noted_clobber: guest.machine.first_clobber().is_some(),
            pops: guest.machine.call_watch().map_or(Vec::new(), |watch| watch.pops().to_vec()),
            suspects: checker.suspects.clone(),
            result_word: guest.result_word,
            tests_spoilt: guest.spoiler.is_tested,
            saw_ambiguous_word: checker.saw_ambiguous_word || checker.collector.followed_ambiguous_word,
        }
    }

    /// Whether it returned `result`, or anything if that is unknown. A replay that has stopped
    /// collecting may fill the heap first, and then it has not gone wrong either.
    pub fn gives(&self, result: Option<&str>) -> bool {
        self.out_of_heap
            || (self.ending.as_deref()).is_ok_and(|own| result.is_none_or(|result| own == result))
    }

    /// A replay of this run that loops for ever need not use the whole budget to show it.
    pub fn replay_budget(&self, policy: &RunPolicy) -> u64 {
        policy.limits.budget.min(4 * self.work + 1_000_000)
    }

    pub fn map_fault(&self) -> Option<&MapFault> {
        match &self.ending {
            Err(Halt::MapFault(fault)) => Some(fault),
            _ => None,
        }
    }
}

impl Replayer<'_> {
    /// Runs to the end and lends the final state.
    pub(super) fn inspect<T>(
        &self,
        policy: &RunPolicy,
        look: impl FnOnce(&mut Guest, &dyn Runtime, Ending) -> T,
    ) -> Result<T> {
        let mut runtime = (self.new_runtime)();
        let mut guest = policy.guest(self.image, &*runtime)?;
        let ending = guest.start(&mut *runtime).and_then(|()| guest.run(&mut *runtime));
        if let (Err(Halt::Error(error)), true) = (&ending, policy.limits.deadline_passed()) {
            return Err(error.clone());
        }
        Ok(look(&mut guest, &*runtime, ending))
    }

    pub(super) fn run(&self, policy: &RunPolicy) -> Result<RunSummary> {
        self.inspect(policy, |guest, _, ending| RunSummary::of(guest, ending))
    }

    /// The map's fault that ends a run, with its finding.
    pub(super) fn confirmed(&self, policy: &RunPolicy) -> Result<Option<(MapFault, Finding)>> {
        self.inspect(policy, |guest, _, ending| {
            let Err(Halt::MapFault(fault)) = ending else { return Ok(None) };
            let finding = match &fault.cause {
                Cause::MissingBarrier(missing) => {
                    let store = self.uncovered_store(policy, fault.visit, missing)?;
                    missing_barrier::finding(guest, &fault, missing, store)
                }
                _ => describe::map_fault(guest, &fault),
            };
            Ok(Some((*fault, finding)))
        })?
    }
}
