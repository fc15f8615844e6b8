//! Evidence that a fault in a patch does no harm, from a model much simpler than the check's.
//!
//! A view is the memory that a thread may have at one time: the stores that have settled, and any
//! subset of the others. The entry is run in each view, to learn which written bytes it fetches or
//! loads there. A faulty patch is harmless if it shows a thread nothing that the true one does not.
//!
//! No view changes during its run, so this says nothing about the order in which views come.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jitrig_check::patch::{Patch, Step, Threads};
use jitrig_check::roots::{Gc, RunPolicy};
use jitrig_model::error::{Result, bail};
use jitrig_vm::machine::{AccessKind, Event};

use super::Evidence;
use crate::case::Prepared;
use crate::tools::replay::{Replay, SLICE};

/// The most views to run for one patch.
const MAX_VIEWS: usize = 20_000;

/// Written bytes by address.
type Bytes = BTreeMap<u64, u8>;

/// What one run made of the written bytes.
#[derive(Clone, Default)]
struct Sight {
    bytes: Bytes,
    fetched: BTreeSet<u64>,
    work: u64,
}

pub(super) struct Views<'a> {
    case: &'a Prepared,
    original: &'a Patch,
    policy: RunPolicy,
    /// The written bytes as they were.
    old: Bytes,
    /// Those that need a flush, where code does.
    code: BTreeSet<u64>,
    runs: BTreeMap<Bytes, Sight>,
    /// All that the true patch can show; worked out when first needed.
    allowed: Option<BTreeSet<Bytes>>,
    /// About what a check of the patch costs, in guest work.
    pub cost: u64,
}

/// A time at which a thread may look: what has settled, and the single stores that have not.
#[derive(Clone)]
struct Stage {
    settled: Bytes,
    unsettled: Vec<Bytes>,
}

impl<'a> Views<'a> {
    pub fn of(case: &'a Prepared, original: &'a Patch) -> Result<Self> {
        let byte = |address: u64| Some((address, *case.image.read(address, 1)?.first()?));
        let old: Bytes = original.writes().flat_map(|(_, write)| write.range()).filter_map(byte).collect();
        let mut views = Views {
            case,
            original,
            policy: RunPolicy::new(Gc::Off, case.limits),
            old,
            code: BTreeSet::new(),
            runs: BTreeMap::new(),
            allowed: None,
            cost: 0,
        };
        let (before, after) = (views.sight(views.old.clone())?, views.sight(views.patched(original))?);
        let is_loaded = |address: &u64| {
            let by = |run: &Sight| run.bytes.contains_key(address);
            (by(&before) || by(&after))
                && !before.fetched.contains(address)
                && !after.fetched.contains(address)
        };
        let is_executable =
            |address: &u64| case.image.segment_at(*address).is_some_and(|segment| segment.access.execute);
        let is_declared = |address: &u64| original.data.iter().any(|data| data.contains(address));
        views.code = (views.old.keys().copied())
            .filter(|at| is_executable(at) && !is_loaded(at) && !is_declared(at))
            .collect();
        let work = before.work + after.work;
        views.policy.limits.budget = case.limits.budget.min(4 * work + 10_000);
        views.cost = 100 * work;
        Ok(views)
    }

    pub fn evidence(&mut self, faulty: &Patch) -> Result<Option<BTreeSet<Evidence>>> {
        let (stages, true_stages) = (self.stages(faulty), self.stages(self.original));
        let unflushed = |stages: &[Stage]| -> BTreeSet<u64> {
            let left = stages.last().into_iter().flat_map(|stage| &stage.unsettled);
            left.flat_map(Bytes::keys).copied().filter(|at| self.code.contains(at)).collect()
        };
        if !unflushed(&stages).is_subset(&unflushed(&true_stages)) {
            return Ok(None);
        }
        let has_same_writes =
            (faulty.writes().map(|(_, write)| write)).eq(self.original.writes().map(|(_, write)| write));
        if has_same_writes && self.is_coherent() {
            return Ok(Some([Evidence::Coherent].into()));
        }
        let (end, true_end) = (self.sight(self.patched(faulty))?, self.sight(self.patched(self.original))?);
        if end.bytes != true_end.bytes {
            return Ok(None);
        }
        if faulty.threads == Threads::Stopped {
            return Ok(Some([Evidence::Stopped].into()));
        }
        if self.allowed.is_none() {
            self.allowed = Some(self.all_sights(&true_stages)?);
        }
        let shown = self.all_sights(&stages)?;
        let is_harmless = self.allowed.as_ref().is_some_and(|allowed| shown.is_subset(allowed));
        Ok(is_harmless.then(|| [Evidence::NothingNew].into()))
    }

    fn is_coherent(&self) -> bool {
        self.case.image.isa.patch_rules().is_coherent()
    }

    fn patched(&self, patch: &Patch) -> Bytes {
        let written = patch.writes().flat_map(|(_, write)| write.range().zip(write.bytes.iter().copied()));
        self.old.clone().into_iter().chain(written).collect()
    }

    /// The stage before each step that settles something, and the last.
    fn stages(&self, patch: &Patch) -> Vec<Stage> {
        let rules = self.case.image.isa.patch_rules();
        let mut now = Stage { settled: self.old.clone(), unsettled: Vec::new() };
        let mut stages = Vec::new();
        let mut settle = |now: &mut Stage, flushed: Range<u64>| {
            stages.push(now.clone());
            let is_settled = |store: &mut Bytes| {
                self.is_coherent() || store.keys().all(|at| flushed.contains(at) || !self.code.contains(at))
            };
            now.settled.extend(now.unsettled.extract_if(.., is_settled).flatten());
        };
        for step in &patch.steps {
            match step {
                Step::Flush(range) => settle(&mut now, range.clone()),
                Step::Barrier | Step::RemoteBarrier | Step::Sync | Step::Handshake => settle(&mut now, 0..0),
                Step::Write(write) => {
                    if write.release {
                        settle(&mut now, 0..0);
                    }
                    for store in rules.stores(write, patch.profile) {
                        let unit = match !self.is_coherent() && self.code.contains(&store.start) {
                            true => rules.fetch_unit(self.case.image.symbols.code_at(store.start).is_thumb()),
                            false => u64::MAX,
                        };
                        let bytes: Vec<_> =
                            store.map(|at| (at, write.bytes[(at - write.address) as usize])).collect();
                        now.unsettled
                            .extend(bytes.chunks(unit as usize).map(|piece| piece.iter().copied().collect()));
                    }
                    if self.is_coherent() {
                        settle(&mut now, 0..0);
                    }
                }
            }
        }
        stages.push(now);
        stages
    }

    /// Only a store that a run touches can change that run, so only those are added to a subset.
    fn all_sights(&mut self, stages: &[Stage]) -> Result<BTreeSet<Bytes>> {
        let mut sights = BTreeSet::new();
        for Stage { settled, unsettled } in stages {
            let mut pending = vec![BTreeSet::<usize>::new()];
            let mut tried = BTreeSet::new();
            while let Some(subset) = pending.pop() {
                let mut view = settled.clone();
                view.extend(subset.iter().flat_map(|&index| &unsettled[index]));
                let sight = self.sight(view)?.bytes;
                for (index, store) in unsettled.iter().enumerate() {
                    let larger: BTreeSet<usize> = subset.iter().copied().chain([index]).collect();
                    if store.keys().any(|at| sight.contains_key(at)) && tried.insert(larger.clone()) {
                        pending.push(larger);
                    }
                }
                if tried.len().max(self.runs.len()) > MAX_VIEWS {
                    bail!("the patch has more than {MAX_VIEWS} states, too many to find evidence in");
                }
                sights.insert(sight);
            }
        }
        Ok(sights)
    }

    fn sight(&mut self, view: Bytes) -> Result<Sight> {
        if let Some(known) = self.runs.get(&view) {
            return Ok(known.clone());
        }
        let mut replay = Replay::new(self.case, &self.case.image, &self.policy, None)?;
        let machine = &mut replay.guest.machine;
        for (&address, &byte) in &view {
            machine.write_code(address, &[byte]);
        }
        let longest = machine.isa().patch_rules().longest_instruction;
        machine.set_stop_addresses(view.keys().flat_map(|&at| at.saturating_sub(longest - 1)..=at));
        machine.log_accesses();
        let mut sight = Sight::default();
        while replay.is_running() {
            let event = replay.advance(SLICE);
            let machine = &mut replay.guest.machine;
            for load in machine.take_accesses().into_iter().filter(|access| access.kind == AccessKind::Read) {
                sight.bytes.extend(view.range(load.address..load.address + load.size));
            }
            // Bytes that are no instruction end the run, and are fetched as well.
            if event == Some(Event::Paused) || matches!(event, Some(Event::Fault(_) | Event::Unreliable)) {
                let instruction = machine.instruction_at(machine.pc());
                let start = replay.address();
                let span =
                    start..instruction.as_ref().map_or(start.saturating_add(longest), |known| known.end());
                sight.bytes.extend(view.range(span.clone()));
                sight.fetched.extend(span);
                if instruction
                    .is_some_and(|known| self.original.waits_at(replay.guest.machine.pc().bits(), known.flow))
                {
                    break;
                }
            }
        }
        replay.check_clock()?;
        sight.work = replay.work();
        self.runs.insert(view, sight.clone());
        Ok(sight)
    }
}
