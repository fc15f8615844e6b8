//! The faults that can be seeded in a stack map.

use std::collections::BTreeMap;

use jitrig_check::roots::RunPolicy;
use jitrig_model::error::Result;
use jitrig_model::finding::Outcome;
use jitrig_model::image::Image;
use jitrig_model::stack_map::{Location, StackMap, interrupted};
use jitrig_vm::show;

use super::{Fault, Mutant, Verdict};
use crate::case::Prepared;

/// Slots at each end of a frame to which a root is added.
const EDGE_SLOTS: u64 = 16;
/// Other bases that each derived pointer is given.
const OTHER_BASES: usize = 4;
/// A call's own address in place of its return address, on ARM and ARM64.
const PC_SHIFT: i64 = 4;

pub(super) struct Edit {
    /// Its index among the image's.
    pub record: usize,
    pub change: Change,
}

/// Roots and derived pointers go by their index in the record.
#[derive(Clone, Copy)]
pub(super) enum Change {
    DropRoot(usize),
    DropDerived(usize),
    DropNarrow(usize),
    /// Lists a compressed reference as a full one, or the other way round.
    Widen(usize),
    Narrow(usize),
    Add(Location),
    Shift(usize, Location),
    Repeat(usize),
    Rebase(usize, Location),
    ShiftPc(i64),
    /// An interruptible instruction gets the map of this range, which starts or ends beside it.
    ShiftBoundary(usize),
    Resize(i64),
}

impl Change {
    pub fn fault(self) -> Fault {
        match self {
            Change::DropRoot(_) | Change::DropDerived(_) | Change::DropNarrow(_) => Fault::DropRoot,
            Change::Widen(_) | Change::Narrow(_) => Fault::SwapWidth,
            Change::Add(_) => Fault::AddRoot,
            Change::Shift(..) => Fault::ShiftRoot,
            Change::Repeat(_) => Fault::RepeatRoot,
            Change::Rebase(..) => Fault::SwapBase,
            Change::ShiftPc(_) | Change::ShiftBoundary(_) => Fault::ShiftPc,
            Change::Resize(_) => Fault::FrameSize,
        }
    }
}

/// Every fault of the records that a run reaches, which come with the size of their frames.
pub(super) fn edits(image: &Image, frame_sizes: &BTreeMap<u64, u64>) -> Vec<Edit> {
    let addresses: rustc_hash::FxHashSet<u64> =
        image.safepoints.iter().map(|record| record.address).collect();
    let compresses = image.safepoints.iter().any(|record| !record.narrow.is_empty());
    let mut edits = Vec::new();
    for (index, record) in image.safepoints.iter().enumerate() {
        let Some(&size) = frame_sizes.get(&record.address) else {
            continue;
        };
        let is_call = interrupted(record.address).is_none();
        let is_free = |by: &i64| is_call && !addresses.contains(&record.address.wrapping_add_signed(*by));
        let word = image.isa.word() as i64;
        let is_no_base = |&index: &usize| record.derived.iter().all(|one| one.base != record.roots[index]);
        let changes = (root_changes(image, record, size).into_iter())
            .chain(
                (0..record.narrow.len()).flat_map(|index| [Change::DropNarrow(index), Change::Widen(index)]),
            )
            .chain((0..record.roots.len()).filter(is_no_base).filter(|_| compresses).map(Change::Narrow))
            .chain([-PC_SHIFT, PC_SHIFT].into_iter().find(is_free).map(Change::ShiftPc))
            .chain(neighbouring_ranges(image, record).map(Change::ShiftBoundary))
            .chain([-word, word].map(Change::Resize));
        edits.extend(changes.map(|change| Edit { record: index, change }));
    }
    edits
}

/// The ranges that would take in the interrupt at `record` if they were one instruction longer, and
/// that list other locations in the same frame.
fn neighbouring_ranges(image: &Image, record: &StackMap) -> impl Iterator<Item = usize> {
    let ranges = &image.interruptible;
    let beside = interrupted(record.address).map(|pc| {
        let index = ranges.partition_point(|range| range.code.end <= pc);
        let own = &ranges[index];
        let is_first = own.instructions.first() == Some(&pc);
        let before =
            index.checked_sub(1).filter(|&other| is_first && ranges[other].code.end == own.code.start);
        let follows = ranges.get(index + 1).is_some_and(|other| other.code.start == own.code.end);
        [before, (follows && own.instructions.last() == Some(&pc)).then_some(index + 1)]
    });
    beside.into_iter().flatten().flatten().filter(move |&other| {
        let map = &ranges[other].map;
        map.frame == record.frame && *record != StackMap { address: record.address, ..map.clone() }
    })
}

fn root_changes(image: &Image, record: &StackMap, frame_size: u64) -> Vec<Change> {
    let (word, convention) = (image.isa.word(), image.convention);
    let mut changes = Vec::new();
    for (index, &root) in record.roots.iter().enumerate() {
        changes.extend([Change::DropRoot(index), Change::Repeat(index)]);
        changes.extend(neighbours(image, root).into_iter().map(|to| Change::Shift(index, to)));
    }
    for (index, derived) in record.derived.iter().enumerate() {
        let others = record.roots.iter().filter(|&&root| root != derived.base);
        changes.push(Change::DropDerived(index));
        changes.extend(others.take(OTHER_BASES).map(|&base| Change::Rebase(index, base)));
    }
    let slots = frame_size / word;
    let near_edges =
        (0..slots.min(EDGE_SLOTS)).chain(slots.saturating_sub(EDGE_SLOTS).max(EDGE_SLOTS)..slots);
    let slot = |n: u64| Location::Memory { base: convention.sp, offset: (n * word) as i32 };
    // Most registers hold nothing that the code has touched, so two stand for all.
    let registers = convention.callee_saved.iter().take(2).map(Location::Register);
    let is_unlisted = |location: &Location| {
        !record.roots.contains(location)
            && !record.narrow.contains(location)
            && record.derived.iter().all(|one| one.pointer != *location)
    };
    changes.extend(near_edges.map(slot).chain(registers).filter(is_unlisted).map(Change::Add));
    changes
}

/// The slots, or the preserved registers, on either side.
fn neighbours(image: &Image, location: Location) -> Vec<Location> {
    match location {
        Location::Memory { base, offset } => {
            let word = image.isa.word() as i32;
            let beside = |by: i32| Some(Location::Memory { base, offset: offset.checked_add(by)? });
            [-word, word].into_iter().filter_map(beside).collect()
        }
        Location::Register(reg) => {
            let preserved = || image.convention.callee_saved.iter();
            let below = preserved().filter(|&other| other < reg).last();
            let above = preserved().find(|&other| other > reg);
            below.into_iter().chain(above).map(Location::Register).collect()
        }
    }
}

/// Swaps `records` with those that the image has at their indices.
pub(super) fn exchange(image: &mut Image, records: &mut [(usize, StackMap)]) {
    records.iter_mut().for_each(|(index, record)| std::mem::swap(&mut image.safepoints[*index], record));
}

/// Checks `case` with faulty records in it. `image` also has the records that its runtime adds.
pub(super) fn check(case: &mut Prepared, image: &Image, faulty: &[(usize, StackMap)]) -> Result<Outcome> {
    let (mut own, added): (Vec<_>, Vec<_>) =
        faulty.iter().cloned().partition(|(index, _)| *index < case.image.safepoints.len());
    let mut policy = RunPolicy::new(case.gc, case.limits);
    policy.substitutes =
        added.into_iter().map(|(index, record)| (image.safepoints[index].address, record)).collect();
    exchange(&mut case.image, &mut own);
    let outcome = case.check_with(policy);
    exchange(&mut case.image, &mut own);
    outcome
}

impl Edit {
    /// The record with the fault in it.
    pub fn applied(&self, image: &Image) -> StackMap {
        let mut record = image.safepoints[self.record].clone();
        match self.change {
            Change::DropRoot(index) => drop(record.roots.remove(index)),
            Change::DropDerived(index) => drop(record.derived.remove(index)),
            Change::DropNarrow(index) => drop(record.narrow.remove(index)),
            Change::Widen(index) => record.roots.push(record.narrow.remove(index)),
            Change::Narrow(index) => record.narrow.push(record.roots.remove(index)),
            Change::Add(location) => record.roots.push(location),
            Change::Shift(index, to) => record.roots[index] = to,
            Change::Repeat(index) => record.roots.push(record.roots[index]),
            Change::Rebase(index, base) => record.derived[index].base = base,
            Change::ShiftPc(by) => record.address = record.address.wrapping_add_signed(by),
            Change::ShiftBoundary(range) => {
                record = StackMap { address: record.address, ..image.interruptible[range].map.clone() }
            }
            Change::Resize(by) => {
                record.frame = image.frame_rule(record.address, Some(&record)).cloned();
                record.frame.iter_mut().for_each(|rule| rule.caller_sp.1 += by);
            }
        }
        record
    }

    pub fn reported(&self, image: &Image, verdict: Verdict) -> Mutant {
        let record = &image.safepoints[self.record];
        let name = |location| show::location(image, location);
        let (root, derived) = (|n: usize| name(record.roots[n]), |n: usize| name(record.derived[n].pointer));
        let change = match self.change {
            Change::DropRoot(index) => format!("drop the root {}", root(index)),
            Change::DropDerived(index) => format!("drop the derived pointer {}", derived(index)),
            Change::DropNarrow(index) => format!("drop the compressed root {}", name(record.narrow[index])),
            Change::Widen(index) => {
                format!("list the compressed root {} as a full one", name(record.narrow[index]))
            }
            Change::Narrow(index) => format!("list the root {} as a compressed one", root(index)),
            Change::Add(location) => format!("add the root {}", name(location)),
            Change::Shift(index, to) => format!("shift the root {} to {}", root(index), name(to)),
            Change::Repeat(index) => format!("repeat the root {}", root(index)),
            Change::Rebase(index, base) => {
                format!("give {} the base {}", derived(index), name(base))
            }
            Change::ShiftPc(by) => format!("shift the record's pc by {by:+}"),
            Change::ShiftBoundary(range) => {
                let start = image.symbols.describe(image.interruptible[range].code.start);
                format!("stretch the range from {start} over this instruction")
            }
            Change::Resize(by) => format!("change the frame size by {by:+}"),
        };
        Mutant {
            fault: self.change.fault(),
            place: show::return_place(image, record.address),
            change,
            verdict,
            verify: None,
        }
    }
}
