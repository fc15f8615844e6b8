//! Keeps a register below sp across one interrupt, as code does that has run out of scratch registers.

use jitrig_check::roots::RunPolicy;
use jitrig_model::error::Result;
use jitrig_model::finding::Outcome;
use jitrig_model::image::Image;
use jitrig_model::stack_map::{Location, interrupted};
use jitrig_targets::{RegSet, decode_alone};
use jitrig_vm::{Parked, show};

use super::{Fault, Mutant, Verdict};
use crate::case::Prepared;

/// The operands of each instruction that a run of `image` has interrupted.
pub(super) fn operands(image: &Image) -> Vec<Parked> {
    let operands = |record: u64| {
        let pc = interrupted(record)?;
        let at = image.symbols.code_at(pc);
        let reads = decode_alone(image.isa, image.bytes_from(pc)?, at)?.reads();
        let registers = reads.and(RegSet::GENERAL).without(image.convention.sp);
        Some(registers.iter().map(move |register| Parked { record, register }))
    };
    image.safepoints.iter().filter_map(|record| operands(record.address)).flatten().collect()
}

pub(super) fn check(case: &Prepared, parked: Parked) -> Result<Outcome> {
    let mut policy = RunPolicy::new(case.gc, case.limits);
    policy.parked = Some(parked);
    case.check_with(policy)
}

pub(super) fn reported(image: &Image, parked: Parked, verdict: Verdict) -> Mutant {
    let register = show::location(image, Location::Register(parked.register));
    Mutant {
        fault: Fault::ParkRegister,
        place: show::return_place(image, parked.record),
        change: format!("keep {register} below sp during the interrupt"),
        verdict,
        verify: None,
    }
}
