//! Faults that show only in a patcher that was run: in how it ended, flushed and encoded.

use super::faults::Faults;
use super::model::{Model, span};
use super::patcher::{Failure, Patcher, Recording};
use super::plan::Threads;
use crate::check::show;
use crate::image::Image;
use crate::report::{Finding, Kind};

pub(super) fn failure(image: &Image, Failure { kind, pc, what }: &Failure) -> Finding {
    let message = format!("the patcher {what}, at {}", image.symbols.describe(*pc));
    Finding::new(*kind, message).at(show::code_place(image, *pc))
}

/// Gives a remark on what is a fault only where protection is real.
pub(super) fn check(
    model: &Model,
    patcher: &Patcher,
    recording: &Recording,
    faults: &mut Faults,
) -> Option<String> {
    if recording.lacks_refetch {
        faults.report(Kind::MissingFlush, patcher.function, || {
            let message =
                "the patcher returns with no `isb` after its last flush, so its own thread may run old code";
            (message.into(), "end with `dsb ish` and `isb`".into())
        });
    }
    check_reach(model, patcher, faults);
    let mut running = model.survey.old.fetched.runs().filter(|_| model.patch.threads == Threads::Running);
    let exposed = running.find(|run| recording.unexecutable.overlaps(run))?.start;
    let message = format!("the patcher makes {} unexecutable while threads run", model.place(exposed));
    if !patcher.is_protected {
        return Some(message);
    }
    let help = "keep PROT_EXEC, write through a second mapping, or stop the threads";
    faults.report(Kind::Crash, exposed, || (message, help.into()));
    None
}

/// Finds a new branch whose offset is that to one of the patcher's arguments, cut to fit.
fn check_reach(model: &Model, patcher: &Patcher, faults: &mut Faults) {
    let trace = &model.survey.new;
    for branch in trace.instructions.keys().map(|&pc| model.instruction(&model.everything, pc)) {
        let is_new = model.changes(&span(&branch));
        let Some(target) = branch.flow.target().filter(|at| is_new && !patcher.args.contains(at)) else {
            continue;
        };
        let reach = (model.image.isa.patch_rules().reach)(&branch);
        let is_meant = |&&meant: &&u64| {
            meant.abs_diff(target).is_multiple_of(2 * reach)
                && model.image.segment_at(meant).is_some_and(|s| s.access.execute)
        };
        if let Some(&meant) = patcher.args.iter().find(is_meant) {
            faults.report(Kind::BranchRange, branch.address, || {
                let message = format!(
                    "`{}` at {} cannot reach {}: the patcher cut the offset to fit",
                    model.text(&branch),
                    model.place(branch.address),
                    model.name(meant)
                );
                (message, "check the distance, and go through a veneer when it is too great".into())
            });
        }
    }
}
