//! What the old and the new code do with the bytes that the patch writes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jitrig_targets::{CodeAddress, Flow, Instruction};
use rustc_hash::{FxHashMap, FxHashSet};

use super::behaviour::Ending;
use super::byte_set::{ByteSet, overlap};
use super::plan::Patch;
use super::thread::Thread;
use jitrig_model::error::Result;
use jitrig_model::image::Image;
use jitrig_model::image::layout::PAGE;

/// The least work between two looks at whether the thread only goes round in circles.
const SPIN_CHECK: u64 = 1000;

/// One whole run.
#[derive(Clone, Default)]
pub(super) struct Trace {
    pub ending: Ending,
    pub work: u64,
    /// The instructions that it ran in and around the written bytes, by address.
    pub instructions: BTreeMap<u64, Ran>,
    pub fetched: ByteSet,
    /// The pages of all its instructions.
    pub pages: BTreeSet<u64>,
    /// Where calls among them returned to, and whether one had a safepoint below it.
    pub returns: BTreeMap<u64, bool>,
    /// By return address, the count of safepoints at which each call that is still open was made.
    open_calls: FxHashMap<u64, Vec<u64>>,
    /// Where the last instruction goes on to, unless it may branch.
    falls_to: Option<u64>,
}

/// An instruction of a run.
#[derive(Clone)]
pub(super) struct Ran {
    /// With the Thumb bit.
    pub pc: u64,
    pub end: u64,
    pub flow: Flow,
    pub times: u64,
    /// Whether it only ever ran straight after the one before it.
    pub is_fallen_into: bool,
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
    pub stored: ByteSet,
    pub users: BTreeSet<u64>,
}

impl Trace {
    /// Adds an instruction in or around the written bytes. `decode` is asked the first time only.
    pub fn note(
        &mut self,
        at: CodeAddress,
        safepoints: u64,
        decode: impl FnOnce() -> Option<Instruction>,
    ) -> Flow {
        let address = at.address();
        let ran = self.instructions.entry(address).or_insert_with(|| {
            let (end, flow) =
                decode().map_or((address + 1, Flow::Undefined), |known| (known.end(), known.flow));
            self.fetched.insert(address..end);
            Ran { pc: at.bits(), end, flow, times: 0, is_fallen_into: true }
        });
        ran.times += 1;
        ran.is_fallen_into &= self.falls_to == Some(address);
        let (flow, end) = (ran.flow, ran.end);
        self.falls_to = (flow == Flow::Next).then_some(end);
        self.note_arrival(address, safepoints);
        if let Flow::Call(_) = flow {
            self.open_calls.entry(end).or_default().push(safepoints);
        }
        flow
    }

    /// Ends the call that returns to `address`, if one is open.
    pub fn note_arrival(&mut self, address: u64, safepoints: u64) {
        if let Some(made_at) = self.open_calls.get_mut(&address).and_then(Vec::pop) {
            *self.returns.entry(address).or_default() |= safepoints > made_at;
        }
    }

    /// Drops the instructions that start in `range`, which has been rewritten.
    pub fn forget(&mut self, range: &Range<u64>) {
        self.instructions.extract_if(range.clone(), |_, _| true).for_each(drop);
    }
}

impl ReferenceRuns {
    /// Leaves the thread as it found it, at the entry of the old code.
    pub fn take(image: &Image, patch: &Patch, thread: &mut Thread) -> Result<Self> {
        let reach = image.isa.patch_rules().longest_instruction - 1;
        let written = patch.written();
        let around = written.runs().map(|run| run.start.saturating_sub(reach)..run.end);
        let watched =
            around.chain(patch.extents.iter().map(|extent| extent.start..extent.start + 1)).collect();
        let start = thread.snapshot()?;
        let old = trace(image, patch, &watched, thread)?;
        thread.restore(&start)?;
        thread.apply(patch)?;
        let new = trace(image, patch, &watched, thread)?;
        thread.restore(&start)?;
        Ok(ReferenceRuns { old, new, data: thread.data_use.clone() })
    }

    /// Whether `part` of `write` is code. Bytes that no run uses go by where they are.
    pub fn is_code(&self, image: &Image, patch: &Patch, part: &Range<u64>, write: &Range<u64>) -> bool {
        let loaded = |range| self.data.bytes.overlaps(range);
        let is_data = || {
            let is_executable = (image.segment_at(part.start)).is_some_and(|s| s.access.execute);
            let is_meant_as_data = loaded(write) || patch.data.iter().any(|data| overlap(data, part));
            !is_executable || loaded(part) || is_meant_as_data && !self.fetch(write)
        };
        self.fetch(part) || !is_data()
    }

    /// Whether either run fetches some of `range`.
    pub fn fetch(&self, range: &Range<u64>) -> bool {
        self.old.fetched.overlaps(range) || self.new.fetched.overlaps(range)
    }

    /// Whether the code at `address` runs as Thumb, or else lies in a Thumb function.
    pub fn is_thumb(&self, image: &Image, address: u64) -> bool {
        let near = address.saturating_sub(2)..address + 4;
        let ran = [&self.old, &self.new].into_iter().flat_map(|trace| trace.instructions.range(near.clone()));
        let pc = ran.filter(|(_, ran)| ran.end > address).map(|(_, ran)| ran.pc).next();
        let pc = pc.or_else(|| Some(image.symbols.function_at(address)?.entry().bits()));
        pc.is_some_and(|pc| CodeAddress::new(image.isa, pc).is_thumb())
    }
}

fn trace(image: &Image, patch: &Patch, watched: &ByteSet, thread: &mut Thread) -> Result<Trace> {
    let mut trace = Trace::default();
    let (mut states, mut next_check, mut page) = (FxHashSet::default(), SPIN_CHECK, u64::MAX);
    thread.log_instructions(true);
    thread.pause_from_rank(usize::MAX);
    trace.ending = 'run: loop {
        let safepoints = thread.safepoints();
        let ending = thread.run_slice(next_check.saturating_sub(thread.work).max(1))?;
        for ran in thread.take_log().executed {
            let at = CodeAddress::new(image.isa, ran.pc);
            if std::mem::replace(&mut page, at.address() / PAGE * PAGE) != page {
                trace.pages.insert(page);
            }
            if !watched.contains(at.address()) {
                trace.falls_to = None;
                continue;
            }
            let flow = trace.note(at, safepoints, || thread.instruction_at(ran.pc));
            if !ran.it.is_inside() && patch.waits_at(ran.pc, flow) {
                break 'run Ending::Waits { pc: at.address() };
            }
        }
        if let Some(ending) = ending {
            break ending;
        }
        if thread.work >= next_check {
            next_check = thread.work + SPIN_CHECK.max(thread.work / 16);
            if !states.insert((thread.state_fingerprint(), thread.readings())) {
                break Ending::Waits { pc: thread.address() };
            }
        }
    };
    thread.log_instructions(false);
    trace.work = thread.work;
    Ok(trace)
}
