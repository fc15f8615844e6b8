//! Evidence that a fault in a map does no harm, from runs in which the collector is off.
//!
//! At each visit the true record and the faulty one are compared, word by word. Where the faulty
//! one would leave a pointer behind, the pointer is overwritten. If the run then makes the same
//! loads and stores from the same instructions, with the same result, that pointer was never used.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use jitrig_check::roots::{Gc, RunPolicy};
use jitrig_model::error::Result;
use jitrig_model::image::Image;
use jitrig_model::image::layout::IMAGE_END;
use jitrig_model::stack_map::{Location, MissingRecord, StackMap, interrupted};
use jitrig_targets::CodeAddress;
use jitrig_vm::machine::{AccessKind, Event};
use jitrig_vm::{Cell, Form, Frame, Guest, Observer, Parked, Storage, WordKind};
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::Evidence;
use crate::case::Prepared;
use crate::tools::replay::{Replay, SLICE};

/// Added to a pointer to overwrite it. Tags and the distances between copies survive.
const DISPLACEMENT: u64 = 0x3333_3000;
/// What walking one frame costs, and the most that a traced run may, in guest work.
const FRAME_COST: u64 = 100;
/// What it costs to compile the code that goes with one record.
const INSTALL_COST: u64 = 50_000;
const MAX_COST: u64 = 400_000_000;

/// The run with its true maps.
pub(super) struct Witness {
    /// The least size of the frame at each return address that a visit met.
    pub frame_sizes: BTreeMap<u64, u64>,
    /// Those of them that a collection met, and not only the check of a call that had returned.
    collected: FxHashSet<u64>,
    pub run: Traced,
    pub cost: u64,
}

/// A run that returned.
pub(super) struct Traced {
    /// Of all that it did but to store on the stack.
    digest: u64,
    pub work: u64,
    /// With the code and records that the runtime installed.
    pub image: Image,
    /// The return address of each call to the host.
    host_calls: FxHashSet<u64>,
    /// Each address in the image that the guest stored to.
    stores: FxHashSet<u64>,
}

/// One run with a faulty record in mind.
struct Trial {
    true_address: u64,
    faulty: StackMap,
    /// Also overwrites every pointer that no map lists, which shows whether an added root is stale.
    overwrites_unlisted: bool,
    overwritten: FxHashSet<u64>,
    evidence: BTreeSet<Evidence>,
    is_harmful: bool,
}

/// Each place that a collector would update, and the place whose object it would follow.
type Listing = FxHashMap<Cell, Cell>;

/// Logs every load and store. `None` if it does not return.
fn trace(case: &Prepared, observer: Observer, is_over: impl Fn(u64) -> bool) -> Result<Option<Traced>> {
    let policy = RunPolicy::new(Gc::Off, case.limits);
    let mut replay = Replay::new(case, &case.image, &policy, Some(observer))?;
    replay.guest.machine.log_accesses();
    let (mut digest, mut stored) = (FxHasher::default(), FxHasher::default());
    let (mut host_calls, mut stores) = (FxHashSet::default(), FxHashSet::default());
    while replay.is_running() && !is_over(replay.work()) {
        let visits = replay.guest.visits();
        if let Some(event) = replay.run_for(SLICE) {
            let caller = replay.guest.machine.return_address().map(CodeAddress::bits);
            host_calls.extend(caller.filter(|_| matches!(event, Event::Import(_))));
            replay.serve(event);
        }
        let stack = replay.guest.machine.memory().stack();
        for access in replay.guest.machine.take_accesses() {
            (access.pc, access.address, access.size).hash(&mut digest);
            if access.kind == AccessKind::Write && !stack.contains(&access.address) {
                access.value.hash(&mut stored);
                stores.extend((access.address < IMAGE_END).then_some(access.address));
            }
        }
        // A value that is stored and never loaded matters only to a later collection.
        if replay.guest.visits() > visits {
            (replay.work(), stored.finish()).hash(&mut digest);
        }
    }
    replay.check_clock()?;
    let work = replay.work();
    Ok(replay.ending.and_then(Result::ok).map(|result| {
        (work, result).hash(&mut digest);
        Traced { digest: digest.finish(), work, image: replay.guest.image.into_owned(), host_calls, stores }
    }))
}

/// The frames by the true maps, which the run has passed with.
fn frames(guest: &mut Guest) -> Vec<Frame> {
    guest.machine.distrust_calls();
    guest.frames().unwrap_or_default()
}

impl Witness {
    /// `None` if the run is too long, or does not end when nothing moves.
    pub fn of(case: &Prepared) -> Result<Option<Self>> {
        let seen = Rc::new(RefCell::new((BTreeMap::new(), 0, FxHashSet::default())));
        let shared = seen.clone();
        let observer = Rc::new(move |guest: &mut Guest| {
            let (frames, (sizes, cost, collected)) = (frames(guest), &mut *shared.borrow_mut());
            if !guest.is_past_call() {
                collected.extend(frames.iter().map(|frame| frame.pc));
            }
            let ends = frames.iter().skip(1).map(|caller| caller.sp).chain([guest.stack_base()]);
            for (frame, end) in frames.iter().zip(ends) {
                let size = sizes.entry(frame.pc).or_insert(u64::MAX);
                *size = end.saturating_sub(frame.sp).min(*size);
                *cost += FRAME_COST;
            }
        });
        let traced = trace(case, observer, |work| work + seen.borrow().1 > MAX_COST)?;
        let (frame_sizes, walking, collected) = seen.take();
        Ok(traced.map(|run| {
            let installed = run.image.safepoints[case.image.safepoints.len()..]
                .iter()
                .filter(|record| interrupted(record.address).is_none())
                .count();
            Witness {
                frame_sizes,
                collected,
                cost: run.work + walking + installed as u64 * INSTALL_COST,
                run,
            }
        }))
    }

    /// Whether a frame is ever suspended at this return address while the host runs.
    pub fn suspends_at(&self, address: u64) -> bool {
        self.frame_sizes.contains_key(&address) || self.run.host_calls.contains(&address)
    }

    pub fn stores_to(&self, address: u64) -> bool {
        self.run.stores.contains(&address)
    }

    /// Why it does no harm that an interrupt overwrites a register, if it does none.
    pub fn evidence_on_loss(&self, case: &Prepared, lost: Parked) -> Result<Option<BTreeSet<Evidence>>> {
        let overwrite = Rc::new(move |guest: &mut Guest| {
            if lost.slot(guest).is_some() {
                guest.machine.set_reg(lost.register, guest.machine.memory().stack_fill());
            }
        });
        let is_same = trace(case, overwrite, |_| false)?.is_some_and(|run| run.digest == self.run.digest);
        Ok(is_same.then(|| [Evidence::NeverUsed].into()))
    }

    /// Why it does no harm to put `faulty` in place of a record, if it does none.
    pub fn evidence(
        &self,
        case: &Prepared,
        record: usize,
        faulty: StackMap,
    ) -> Result<Option<BTreeSet<Evidence>>> {
        let true_record = &self.run.image.safepoints[record];
        let is_moved = faulty.address != true_record.address;
        if is_moved && !self.collected.contains(&true_record.address) && !self.suspends_at(faulty.address) {
            return Ok(Some([Evidence::NoCollection].into()));
        }
        let is_lost = is_moved && case.image.rules.missing_record != MissingRecord::NoRoots;
        // A wrong size is a fault even where nothing is found from it.
        if is_lost || faulty.frame != true_record.frame {
            return Ok(None);
        }
        let run = |overwrites_unlisted: bool| -> Result<_> {
            let trial = Rc::new(RefCell::new(Trial {
                true_address: true_record.address,
                faulty: faulty.clone(),
                overwrites_unlisted,
                overwritten: FxHashSet::default(),
                evidence: BTreeSet::new(),
                is_harmful: false,
            }));
            let shared = trial.clone();
            let observer = Rc::new(move |guest: &mut Guest| shared.borrow_mut().visit(guest));
            let traced = trace(case, observer, |_| trial.borrow().is_harmful)?;
            let trial = trial.borrow();
            Ok((!trial.is_harmful).then(|| (traced.map(|run| run.digest), trial.evidence.clone())))
        };
        Ok(match run(false)? {
            Some((digest, _)) if digest != Some(self.run.digest) => None,
            // That run may go astray, where an integer looks like an address; only its roots count.
            Some((_, evidence)) if evidence.contains(&Evidence::CurrentObject) => {
                run(true)?.map(|_| evidence)
            }
            Some((_, evidence)) if evidence.is_empty() => Some([Evidence::StillListed].into()),
            found => found.map(|(_, evidence)| evidence),
        })
    }
}

/// What these records list. Gives whether any place is listed twice.
fn list<'a>(
    guest: &Guest,
    frames: &[Frame],
    record_at: impl Fn(u64) -> Option<&'a StackMap>,
) -> (Listing, bool) {
    let (mut listing, mut entries) = (Listing::default(), 0);
    for (frame, record) in frames.iter().filter_map(|frame| Some((frame, record_at(frame.pc)?))) {
        let place = |location| Cell::from(frame.place(guest, location));
        let narrow = |&location: &Location| Cell { form: Form::Narrow, ..place(location) };
        listing.extend(record.narrow.iter().map(narrow).map(|cell| (cell, cell)));
        listing.extend(record.roots.iter().map(|&root| (place(root), place(root))));
        for derived in &record.derived {
            listing.entry(place(derived.pointer)).or_insert(place(derived.base));
        }
        entries += record.roots.len() + record.derived.len() + record.narrow.len();
    }
    let has_repeats = entries > listing.len();
    (listing, has_repeats)
}

impl Trial {
    fn visit(&mut self, guest: &mut Guest) {
        let frames = frames(guest);
        let (truth, _) = list(guest, &frames, |pc| guest.record_at(pc));
        let (faulty, has_repeats) = list(guest, &frames, |pc| match pc {
            _ if pc == self.faulty.address => Some(&self.faulty),
            _ if pc == self.true_address => None,
            _ => guest.record_at(pc),
        });
        self.is_harmful |= has_repeats && !guest.image.rules.allows_duplicates;
        self.is_harmful |= frames.iter().any(|frame| self.lists_below(guest, frame));

        let word = |place: Cell| guest.load(place).unwrap_or(u64::MAX);
        let value = |place: Cell| guest.heap.classify(guest.machine.memory(), word(place));
        let return_place = |frame: &Frame| {
            Some(frame.return_place(guest, guest.image.frame_rule(frame.pc, guest.record_at(frame.pc))?))
        };
        let returns: FxHashSet<Storage> = frames.iter().filter_map(return_place).collect();
        let mut left_behind = Vec::new();
        for (&place, &base) in &faulty {
            let is_added = place == base && truth.get(&place) != Some(&place);
            match value(place) {
                // With every unlisted pointer overwritten, only the added roots are of interest.
                _ if place != base || !is_added && self.overwrites_unlisted => {}
                _ if self.is_overwritten(guest, word(place)) => self.is_harmful = true,
                _ if !is_added => {}
                _ if returns.contains(&place.at) => self.is_harmful = true,
                WordKind::Unmoving => drop(self.evidence.insert(Evidence::NoObject)),
                WordKind::Object(_) => drop(self.evidence.insert(Evidence::CurrentObject)),
                _ => self.is_harmful = true,
            }
        }
        for (&place, &base) in &truth {
            let moves_with =
                |base: Cell| Some(value(base)).filter(|value| matches!(value, WordKind::Object(_)));
            let faulty_base = faulty.get(&place).copied();
            let has_stale_base = self.is_overwritten(guest, word(base));
            if faulty_base == Some(base) && !has_stale_base {
                continue;
            }
            let is_carried = !has_stale_base && faulty_base.and_then(moves_with) == moves_with(base);
            self.evidence.insert(match moves_with(base) {
                _ if !is_carried => Evidence::NeverUsed,
                Some(_) => Evidence::SameObject,
                None => Evidence::NoObject,
            });
            left_behind.extend((!is_carried).then_some(place));
        }
        if self.overwrites_unlisted {
            let abi = guest.image.isa.abi();
            let stack = frames.first().map_or(u64::MAX, |frame| frame.bottom(guest))..guest.stack_base();
            let slots = stack.step_by(abi.word as usize).map(Storage::memory);
            let places = abi.registers().iter().map(Storage::of_register).chain(slots).map(Cell::from);
            left_behind
                .extend(places.filter(|place| {
                    !faulty.contains_key(place) && guest.heap.object(word(*place)).is_some()
                }));
        }

        left_behind.retain(|place| place.at.register().is_none_or(|reg| !guest.results.contains(reg)));
        let fresh = left_behind.into_iter().map(|place| (place, word(place)));
        let fresh: Vec<_> = fresh.filter(|&(_, old)| !self.is_overwritten(guest, old)).collect();
        for (place, old) in fresh {
            let new = guest.image.isa.abi().truncate(old.wrapping_add(DISPLACEMENT));
            self.overwritten.insert(new);
            guest.store(place, new);
        }
    }

    /// Whether the faulty record lists a slot below its frame, which belongs to a callee.
    fn lists_below(&self, guest: &Guest, frame: &Frame) -> bool {
        let below = guest.machine.memory().stack().start..frame.bottom(guest);
        let slots = self.faulty.roots.iter().filter(|root| matches!(root, Location::Memory { .. }));
        let mut addresses = slots.filter_map(|&slot| frame.place(guest, slot).address());
        frame.pc == self.faulty.address && addresses.any(|address| below.contains(&address))
    }

    fn is_overwritten(&self, guest: &Guest, word: u64) -> bool {
        self.overwritten.contains(&word) || guest.heap.object(word.wrapping_sub(DISPLACEMENT)).is_some()
    }
}
