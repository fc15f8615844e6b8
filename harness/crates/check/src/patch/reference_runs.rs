//! What the old and the new code do with the bytes that the patch writes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jitrig_model::error::Result;
use jitrig_model::image::Image;
use jitrig_targets::Flow;
use rustc_hash::FxHashMap;

use super::byte_set::{ByteSet, overlap};
use super::plan::Patch;
use super::thread::{Thread, Totals};

/// One whole run.
pub(super) struct Trace {
    pub ending: Totals,
    pub work: u64,
    /// The instructions that it ran in and around the written bytes, as start to end.
    pub instructions: BTreeMap<u64, u64>,
    pub fetched: ByteSet,
    /// Where calls among them returned to, and whether one had a safepoint below it.
    pub returns: BTreeMap<u64, bool>,
}

pub(super) struct ReferenceRuns {
    pub old: Trace,
    pub new: Trace,
    pub data: DataUse,
}

/// The written bytes that are loaded or stored, and the instructions that do so.
#[derive(Clone, Default, PartialEq)]
pub(super) struct DataUse {
    pub bytes: ByteSet,
    pub users: BTreeSet<u64>,
}

impl DataUse {
    pub fn learn_from(&mut self, thread: &mut Thread) {
        for (pc, range) in thread.take_data_uses() {
            self.users.insert(pc);
            self.bytes.insert(range);
        }
    }
}

impl ReferenceRuns {
    /// Leaves the thread as it found it, at the entry of the old code.
    pub fn take(patch: &Patch, thread: &mut Thread) -> Result<Self> {
        let start = thread.snapshot()?;
        let mut data = DataUse::default();
        let old = trace(patch, thread, &mut data)?;
        thread.restore(&start)?;
        for (_, write) in patch.writes() {
            thread.write(write.address, &write.bytes)?;
        }
        let new = trace(patch, thread, &mut data)?;
        thread.restore(&start)?;
        Ok(ReferenceRuns { old, new, data })
    }

    /// Whether `part` of `write` is code. Bytes that no run uses go by where they are.
    pub fn is_code(&self, image: &Image, patch: &Patch, part: &Range<u64>, write: &Range<u64>) -> bool {
        let fetched = |range| self.old.fetched.overlaps(range) || self.new.fetched.overlaps(range);
        let loaded = |range| self.data.bytes.overlaps(range);
        let is_data = || {
            let is_executable = (image.segment_at(part.start)).is_some_and(|s| s.access.execute);
            let is_meant_as_data = loaded(write) || patch.data.iter().any(|data| overlap(data, part));
            !is_executable || loaded(part) || is_meant_as_data && !fetched(write)
        };
        fetched(part) || !is_data()
    }
}

fn trace(patch: &Patch, thread: &mut Thread, data: &mut DataUse) -> Result<Trace> {
    let mut instructions = BTreeMap::new();
    let mut returns = BTreeMap::new();
    let mut decoded = FxHashMap::default();
    // By return address, the count of safepoints at which each call that is still open was made.
    let mut open_calls = FxHashMap::<u64, Vec<u64>>::default();
    let mut halt = thread.start()?;
    let ending = loop {
        data.learn_from(thread);
        if let Some(ending) = halt {
            break ending;
        }
        let (pc, address) = (thread.pc(), thread.address());
        let (end, flow) = *decoded.entry(pc).or_insert_with(|| {
            let instruction = thread.instruction();
            instruction.map_or((address + 1, Flow::Undefined), |i| (i.end(), i.flow))
        });
        instructions.insert(address, end);
        if let Some(made_at) = open_calls.get_mut(&address).and_then(Vec::pop) {
            *returns.entry(address).or_default() |= thread.safepoints() > made_at;
        }
        if let Flow::Call(_) = flow {
            open_calls.entry(end).or_default().push(thread.safepoints());
        }
        halt = match patch.waits_at(pc, flow) {
            true => Some(Totals::Waits { pc: address }),
            false => thread.advance()?,
        };
    };
    Ok(Trace {
        ending,
        work: thread.work,
        fetched: instructions.iter().map(|(&at, &end)| at..end).collect(),
        instructions,
        returns,
    })
}
