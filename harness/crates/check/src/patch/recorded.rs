//! Faults that show only in a patcher that was run: in how it ended, flushed and encoded.

use jitrig_model::finding::{Finding, Kind};
use jitrig_model::image::Image;
use jitrig_vm::show;

use super::faults::Faults;
use super::patched_code::{PatchedCode, span};
use super::patcher::{Failure, Patcher, Recording};
use super::plan::Threads;

pub(super) fn failure(image: &Image, Failure { kind, pc, what }: &Failure) -> Finding {
    let message = format!("the patcher {what}, at {}", image.symbols.describe(*pc));
    Finding::new(*kind, message).at(show::code_place(image, *pc))
}

/// Gives a remark on what is a fault only where protection is real.
pub(super) fn check(
    code: &PatchedCode,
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
    check_reach(code, patcher, faults);
    let mut running = code.runs.old.fetched.runs().filter(|_| code.patch.threads == Threads::Running);
    let exposed = running.find(|run| recording.unexecutable.overlaps(run))?.start;
    let message = format!("the patcher makes {} unexecutable while threads run", code.place(exposed));
    if !patcher.is_protected {
        return Some(message);
    }
    let help = "keep PROT_EXEC, write through a second mapping, or stop the threads";
    faults.report(Kind::Crash, exposed, || (message, help.into()));
    None
}

/// Finds a new branch whose offset is that to one of the patcher's arguments, cut to fit.
fn check_reach(code: &PatchedCode, patcher: &Patcher, faults: &mut Faults) {
    let trace = &code.runs.new;
    for branch in trace.instructions.keys().map(|&pc| code.instruction(&code.everything, pc)) {
        let is_new = code.changes(&span(&branch));
        let Some(target) =
            branch.flow.target().map(|to| to.bits()).filter(|at| is_new && !patcher.args.contains(at))
        else {
            continue;
        };
        let reach = (code.image.isa.patch_rules().reach)(&branch);
        let is_meant = |&&meant: &&u64| {
            meant.abs_diff(target).is_multiple_of(2 * reach)
                && code.image.segment_at(meant).is_some_and(|s| s.access.execute)
        };
        if let Some(&meant) = patcher.args.iter().find(is_meant) {
            faults.report(Kind::BranchRange, branch.address, || {
                let message = format!(
                    "`{}` at {} cannot reach {}: the patcher cut the offset to fit",
                    code.text(&branch),
                    code.place(branch.address),
                    code.name(meant)
                );
                (message, "check the distance, and go through a veneer when it is too great".into())
            });
        }
    }
}
