//! Faults that show only in a patcher that was run: in how it ended, flushed and encoded.

use jitrig_model::finding::{Finding, Kind};
use jitrig_model::image::Image;
use jitrig_model::image::layout::PAGE;
use jitrig_targets::CodeAddress;
use jitrig_vm::show;

use super::faults::Faults;
use super::patched_code::{PatchedCode, span};
use super::patcher::{Failure, Patcher, Recording};
use super::places;
use super::plan::Threads;

pub(super) fn failure(image: &Image, Failure { kind, pc, what }: &Failure) -> Finding {
    let message = format!("the patcher {what}, at {}", places::code(image, *pc));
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
        faults.report(Kind::MissingFlush, patcher.calls[0].function, || {
            let message =
                "the patcher returns with no `isb` after its last flush, so its own thread may run old code";
            (message.into(), "end with `dsb ish` and `isb`".into())
        });
    }
    explain_missing_flush(recording, faults);
    explain_missing_sync(recording, faults);
    check_reach(code, patcher, faults);
    check_protection(code, patcher, recording, faults)
}

fn check_protection(
    code: &PatchedCode,
    patcher: &Patcher,
    recording: &Recording,
    faults: &mut Faults,
) -> Option<String> {
    let (old, new) = (&code.runs.old, &code.runs.new);
    let code_in = |page: u64| {
        let near = new.instructions.range(page..page + PAGE).chain(old.instructions.range(page..page + PAGE));
        near.map(|(&address, _)| address).next().unwrap_or(page)
    };
    let is_needed =
        |&&page: &&u64| new.pages.contains(&page) || code.runs.data.bytes.overlaps(&(page..page + PAGE));
    if let Some(&page) = recording.process.unmapped.iter().find(is_needed) {
        let message =
            format!("the patcher unmaps {}, which a thread can still use", code.name(code_in(page)));
        faults.report(Kind::Crash, code_in(page), || {
            (message, "keep it mapped while anything points there".into())
        });
        return None;
    }
    if let Some(&page) = recording.process.unexecutable.iter().find(|page| new.pages.contains(page)) {
        let message = format!("the patcher leaves {} unexecutable", code.place(code_in(page)));
        faults.report(Kind::Crash, code_in(page), || {
            (message, "restore PROT_EXEC before threads go on".into())
        });
        return None;
    }
    let is_in_use = |range: &_| {
        old.fetched.overlaps(range) || code.runs.data.bytes.overlaps(range) && !code.runs.fetch(range)
    };
    let last_switch =
        code.patch.writes().filter(|(_, write)| is_in_use(&write.range())).map(|(step, _)| step).last();
    let is_exposed = |&&(page, until): &&(u64, usize)| {
        old.pages.contains(&page)
            || new.pages.contains(&page)
                && patcher.mappable.contains(&page)
                && last_switch.is_some_and(|step| step < until)
    };
    let mut while_running =
        recording.was_unexecutable.iter().filter(|_| code.patch.threads == Threads::Running);
    let exposed = code_in(while_running.find(is_exposed)?.0);
    let message = format!("the patcher makes {} unexecutable while threads run", code.place(exposed));
    if !patcher.is_protected && !patcher.mappable.contains(&exposed) {
        return Some(message);
    }
    let help = "keep PROT_EXEC, write through a second mapping, or stop the threads";
    faults.report(Kind::Crash, exposed, || (message, help.into()));
    None
}

/// Names cache maintenance that was tried in vain.
pub(super) fn explain_missing_flush(recording: &Recording, faults: &mut Faults) {
    if let Some(reason) = &recording.futile {
        faults.change_help(Kind::MissingFlush, |help| format!("{reason}; {help}"));
    }
}

/// Likewise for `membarrier`, which is how a function takes a sync.
fn explain_missing_sync(recording: &Recording, faults: &mut Faults) {
    for kind in [Kind::MissingSync, Kind::MissingAcquire] {
        let is_relevant = |reason: &&String| kind == Kind::MissingSync || reason.contains("fails with");
        let reason = recording.futile_sync.as_ref().filter(is_relevant).map(|reason| format!("{reason}; "));
        faults.change_help(kind, |help| {
            reason.unwrap_or_default()
                + &help.replace("`{ sync = true }`", "a `membarrier` with the command 32")
        });
    }
}

/// Finds a new branch whose offset is that to one of the patcher's arguments, cut to fit.
fn check_reach(code: &PatchedCode, patcher: &Patcher, faults: &mut Faults) {
    let args: Vec<u64> = patcher.calls.iter().flat_map(|call| call.args.clone()).collect();
    for branch in code.runs.new.instructions.values().map(|ran| code.instruction(&code.everything, ran.pc)) {
        let is_new = code.changes(&span(&branch));
        let Some(target) =
            branch.flow.target().map(CodeAddress::bits).filter(|at| is_new && !args.contains(at))
        else {
            continue;
        };
        let reach = branch.reach();
        let is_meant = |&&meant: &&u64| {
            meant.abs_diff(target).is_multiple_of(2 * reach)
                && code.image.segment_at(meant).is_some_and(|s| s.access.execute)
        };
        if let Some(&meant) = args.iter().find(is_meant) {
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

pub(super) fn wrong_result(image: &Image, patcher: &Patcher, recording: &Recording) -> Option<Finding> {
    let (wanted, found) = (patcher.returns.as_ref()?, recording.results.first()?);
    // A negative `int` need not fill its register.
    let [whole, wanted_whole] = [found, wanted].map(|text| text.parse::<i64>().ok());
    let is_int = whole
        .zip(wanted_whole)
        .is_some_and(|(found, wanted)| found == i64::from(wanted as u32) && i32::try_from(wanted).is_ok());
    let place = show::code_place(image, CodeAddress::new(image.isa, patcher.calls[0].function).address());
    let message = format!("the patcher returns {found}, and {wanted} was expected");
    (found != wanted && !is_int).then(|| Finding::new(Kind::WrongResult, message).at(place))
}
