//! Finds the register that a function or an import changed while its caller still needed it.

use jitrig_model::error::Result;
use jitrig_model::finding::Finding;
use jitrig_targets::{Reg, RegSet};
use jitrig_vm::machine::{OnClobber, Pop};

use super::describe;
use super::replayer::{Replayer, RunSummary};
use super::search::{fewest, first_true};
use crate::roots::RunPolicy;

impl Replayer<'_> {
    /// A function that does not preserve a register, if the run `counts` once that is put right. A
    /// compiler's private convention between two functions breaks nothing, and so is no finding.
    pub(super) fn clobber_by_function(
        &self,
        policy: &RunPolicy,
        on_clobber: OnClobber,
        counts: &dyn Fn(&RunSummary) -> bool,
    ) -> Result<Option<Finding>> {
        let repairing = RunPolicy { on_clobber, ..policy.clone() };
        self.inspect(&repairing, |guest, _, ending| {
            let finding = guest.machine.first_clobber().map(|clobber| describe::clobber(guest, clobber));
            finding.filter(|_| counts(&RunSummary::of(guest, ending)))
        })
    }

    /// One of `pops` that breaks the run, which passes if it pops another amount.
    pub(super) fn wrong_pop(
        &self,
        policy: &RunPolicy,
        pops: &[Pop],
        passes: &dyn Fn(&RunSummary) -> bool,
    ) -> Result<Option<Finding>> {
        let mut trials = pops.iter().flat_map(|pop| pop.alternatives(self.image.isa.word()));
        let blame = |pop| self.clobber_by_function(policy, OnClobber::RepairPop(pop), passes).transpose();
        trials.find_map(blame).transpose()
    }

    /// A value kept in a spoilt register, given that the run differs when imports leave this variant.
    pub(super) fn clobber_by_variant(
        &self,
        policy: &RunPolicy,
        variant: usize,
        import_calls: u64,
    ) -> Result<Option<Finding>> {
        let unspoilt = self.run(&policy.unspoilt())?;
        let passes = |run: &RunSummary| run.gives(unspoilt.ending.as_deref().ok());
        for spoiling in [0, variant] {
            let mut replay = RunPolicy { spoiling, ..policy.gc_off() };
            replay.limits.budget = unspoilt.replay_budget(policy);
            let run = self.run(&replay)?;
            if !passes(&run) {
                return self.clobber_by_import(&replay, run.import_calls.max(import_calls), &passes);
            }
        }
        Ok(None)
    }

    /// A value kept in a register that one of the first `import_calls` may clobber.
    pub(super) fn clobber_by_import(
        &self,
        policy: &RunPolicy,
        import_calls: u64,
        passes: &dyn Fn(&RunSummary) -> bool,
    ) -> Result<Option<Finding>> {
        let until =
            |call: u64, registers: RegSet| RunPolicy { last_clobber: (call, registers), ..policy.clone() };
        let breaks = |call: u64, registers: RegSet| Ok(!passes(&self.run(&until(call, registers))?));
        let abi = self.image.isa.abi();
        let all = abi.registers() | abi.lanes | Reg::FLAGS;
        if import_calls == 0 || breaks(0, all)? {
            return Ok(None);
        }
        let call = first_true(1, import_calls, |call| breaks(call, all))?;
        let registers =
            fewest(&all.iter().collect::<Vec<_>>(), |some| breaks(call, some.iter().copied().collect()))?;
        let Some(&register) = registers.first() else {
            return Ok(None);
        };
        self.inspect(&until(call, registers.into_iter().collect()), |guest, _, ending| {
            Some(describe::import_clobber(guest, register, &ending))
        })
    }
}
