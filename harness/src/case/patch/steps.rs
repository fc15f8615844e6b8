//! The entries of `steps`: writes, flushes, barriers, syncs and the built-in patchers.

use std::ops::Range;

use jitrig_check::patch::{
    Action, BuiltIn, BuiltInCall, MAX_WRITTEN_BYTES, Patch, Refusal, Step, writes_too_much,
};
use jitrig_link::hex;
use jitrig_model::error::{Context, Error, Result, bail};
use jitrig_model::finding::Kind;
use jitrig_model::image::Image;
use jitrig_targets::patch::plan::{PatchError, Plan};
use serde::Deserialize;

use crate::case::setup::{Word, assemble_at};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StepEntry {
    write: Option<String>,
    asm: Option<String>,
    hex: Option<String>,
    flush: Option<String>,
    size: Option<u64>,
    barrier: Option<bool>,
    sync: Option<bool>,
    handshake: Option<bool>,
    patcher: Option<BuiltIn>,
    at: Option<String>,
    pub target: Option<Word>,
    veneer: Option<String>,
}

/// Adds the entries' steps to `patch`. Gives what each does, and the first that cannot be carried out.
pub(super) fn read(
    entries: &[StepEntry],
    image: &mut Image,
    patch: &mut Patch,
    has_extents: bool,
) -> Result<(Vec<Action>, Option<Refusal>)> {
    if entries.is_empty() {
        bail!("`steps` is empty");
    }
    let (mut actions, mut first_refusal, mut room) = (Vec::new(), None, MAX_WRITTEN_BYTES as u64);
    for (number, entry) in (1..).zip(entries) {
        match entry.add_to(patch, image, has_extents, &mut room).at(format_args!("step {number}"))? {
            Ok(action) => actions.push(action),
            Err(refusal) => {
                first_refusal
                    .get_or_insert(Refusal { cause: format!("step {number}: {}", refusal.cause), ..refusal });
            }
        }
    }
    Ok((actions, first_refusal))
}

impl StepEntry {
    fn keys(&self) -> Vec<&'static str> {
        let given = [
            ("write", self.write.is_some()),
            ("flush", self.flush.is_some()),
            ("barrier", self.barrier.is_some()),
            ("sync", self.sync.is_some()),
            ("handshake", self.handshake.is_some()),
            ("patcher", self.patcher.is_some()),
            ("asm", self.asm.is_some()),
            ("hex", self.hex.is_some()),
            ("size", self.size.is_some()),
            ("at", self.at.is_some()),
            ("target", self.target.is_some()),
            ("veneer", self.veneer.is_some()),
        ];
        (given.into_iter().filter_map(|(key, is_given)| is_given.then_some(key))).collect()
    }

    /// `room` is what the patch may still write.
    fn add_to(
        &self,
        patch: &mut Patch,
        image: &mut Image,
        has_extents: bool,
        room: &mut u64,
    ) -> Result<Result<Action, Refusal>> {
        let place = [&self.write, &self.flush, &self.at].into_iter().flatten().next();
        let address = place.map_or(Ok(0), |place| image.symbols.place(place))?;
        let refusal = |kind, cause| Ok(Err(Refusal { kind, address, cause }));
        let mut built_in = None;
        let steps = match (&self.keys()[..], self) {
            (["write", "hex"], StepEntry { hex: Some(text), .. }) => {
                let bytes = hex::parse(text).at("hex")?;
                patch.note_declared_data(image, address..address.saturating_add(bytes.len() as u64));
                vec![Step::write(address, bytes)]
            }
            (["write", "asm"], StepEntry { asm: Some(text), .. }) => {
                image.check_inside(address, 1)?;
                match assemble_at(image, text, address, *room) {
                    Ok(assembly) => {
                        let outside = |data: &Range<u64>| patch.extent_at(data.start).is_none();
                        let data: Vec<_> = assembly.data.into_iter().filter(outside).collect();
                        patch.data.extend(data);
                        vec![Step::write(address, assembly.bytes)]
                    }
                    Err(error) if error.out_of_reach => {
                        return refusal(Kind::BranchRange, error.cause);
                    }
                    Err(error) if error.needs.is_some() => return Err(writes_too_much()),
                    Err(error) => return Err(error).at("asm"),
                }
            }
            (["flush", "size"], &StepEntry { size: Some(size), .. }) => {
                vec![Step::Flush(address..address.saturating_add(size))]
            }
            (["barrier"], StepEntry { barrier: Some(true), .. }) => vec![Step::Barrier],
            (["sync"], StepEntry { sync: Some(true), .. }) => vec![Step::Sync],
            (["handshake"], StepEntry { handshake: Some(true), .. }) => vec![Step::Handshake],
            (
                ["patcher", "at", "target"],
                &StepEntry { patcher: Some(patcher), target: Some(ref target), .. },
            )
            | (
                ["patcher", "at", "target", "veneer"],
                &StepEntry { patcher: Some(patcher @ BuiltIn::Retarget), target: Some(ref target), .. },
            ) => {
                let veneer = self.veneer.as_ref().map(|place| image.symbols.place(place));
                let (target, veneer) = (target.value(image)?, veneer.transpose()?);
                let (call, patched) =
                    (BuiltInCall { patcher, at: address, target, veneer }, patch.applied_to(image)?);
                built_in = Some(call);
                match call.plan(image, &|address, len| patched.read(address, len as u64))? {
                    Ok(plan) => adopt(plan, patch, has_extents),
                    Err(error) => return refusal(kind_of(&error)?, error.to_string()),
                }
            }
            _ => bail!(
                "a step is `write` with `asm` or `hex`, `flush` with `size`, `barrier = true`, `sync = true`, \
                 `handshake = true`, or `patcher` with `at` and `target`"
            ),
        };
        for step in &steps {
            if let Step::Write(write) = step {
                if write.bytes.is_empty() {
                    bail!("there is nothing to write");
                }
                image.check_inside(write.address, write.bytes.len() as u64)?;
                *room = room.checked_sub(write.bytes.len() as u64).ok_or_else(writes_too_much)?;
            }
        }
        patch.steps.extend(steps.iter().cloned());
        Ok(Ok(built_in.map_or(Action::Steps(steps), Action::BuiltIn)))
    }
}

fn kind_of(error: &PatchError) -> Result<Kind> {
    match error {
        PatchError::Mismatch(_) => Ok(Kind::PatternMismatch),
        PatchError::OutOfReach { .. } => Ok(Kind::BranchRange),
        PatchError::NoRoom { .. } => Ok(Kind::PatchOverrun),
        PatchError::Unmapped { .. } | PatchError::Unsupported(_) => Err(Error::new(error)),
    }
}

/// A case that states no extents takes the patcher's word for them.
fn adopt(plan: Plan, patch: &mut Patch, has_extents: bool) -> Vec<Step> {
    if !has_extents {
        patch.extents.extend(plan.extents);
    }
    plan.steps
}
