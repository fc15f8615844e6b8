//! What happens at a safepoint: check what the maps list, then spoil what they do not.
//!
//! Invariant: after a visit only listed locations hold usable references. Every other copy in a
//! register or on the stack is an unmapped address, because it was poisoned or its object moved.
//!
//! Poison cannot see a disguised pointer or a wrong base. Moves can, but cost the whole heap, so
//! `auto` moves on the first visits of each safepoint and then as a share of the run's work.

use jitrig_targets::{Reg, RegSet};
use rustc_hash::FxHashSet;

use super::collect::Collector;
use super::frame_cache::{CheckedFrame, FrameCache};
use super::heap::Value;
use super::suspects::Suspect;
use super::violation::Cause;
use super::walk::{Frame, Place, Walk};
use super::{Gc, Guest, Halt};
use crate::image::{FrameRule, Location, Safepoint, Saved};
use crate::machine::{Claim, HEAP_BYTES, read_word};
use crate::runtime::Runtime;

/// Visits of each safepoint that move. The second loop iteration and collection are among them.
const FIRST_VISITS: u32 = 4;
/// What moves on first visits may cost before visits have paid for them, in visits.
const FIRST_VISIT_ALLOWANCE: u64 = 2_000_000;
/// Until moves have cost this much, every visit moves. So a short run hides nothing.
const SHORT_RUN_ALLOWANCE: u64 = 16_000;
/// The cost of moving an empty heap, in visits. It sets how often a small program moves.
const MOVE_OVERHEAD: u64 = 128;

#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub place: Place,
    /// The listing frame's return address.
    pub pc: u64,
    pub location: Location,
    /// For a derived pointer, where its base is.
    pub base: Option<Place>,
}

#[derive(Default)]
pub(super) struct Visitor {
    pub visits: u64,
    pub moves: u64,
    /// Sorted by place once the walk is done.
    pub listed: Vec<Listed>,
    pub omitted_registers: RegSet,
    /// Derived pointers that moves have changed and that look nothing like heap addresses.
    pub far_pointers: FxHashSet<u64>,
    pub collector: Collector,
    /// What the experiment's visit found, and its innermost return address.
    pub suspects: Vec<Suspect>,
    pub experiment_pc: u64,
    pub walked: Vec<CheckedFrame>,
    cache: FrameCache,
    /// See [`Walk::owed`].
    owed: Vec<(usize, Reg, Place)>,
    /// Whether this visit saw something that only a move can judge.
    wants_move: bool,
    /// Visits since the last move, and the bytes that had been allocated by then.
    since_move: (u64, u64),
    allowance_spent: u64,
    scratch: Vec<(Place, u64)>,
}

impl Visitor {
    pub fn forget_frames(&mut self) {
        self.cache.clear();
    }
}

impl Guest<'_> {
    /// Checks the maps of every suspended frame, and may move every object.
    pub fn safepoint(&mut self, runtime: &dyn Runtime) -> Result<(), Halt> {
        self.visitor.visits += 1;
        if let Some(observer) = self.observer.clone() {
            observer(self);
        }
        let (plan, visit) = (self.plan, self.visitor.visits);
        let experiment = plan.experiment.as_ref().filter(|_| visit == plan.last_active_visit);
        let audits = plan.audit_visit == Some(visit) && visit > plan.last_active_visit;
        if plan.gc == Gc::Move && visit <= plan.last_active_visit || experiment.is_some() || audits {
            self.visitor.forget_frames();
        }
        let listing = self.list_roots();
        self.note_omitted_registers();
        let mut scanned_to = match listing {
            Err(_) if plan.forgives_later_maps && visit > plan.last_active_visit => return Ok(()),
            Err(halt) => return Err(self.with_picture(halt)),
            Ok(end) => end,
        };

        if let Some(experiment) = experiment {
            self.experiment(runtime, experiment)?;
        } else if visit > plan.last_active_visit {
            if audits {
                self.mark(runtime, &[])?;
            }
        } else if plan.gc == Gc::Move || self.move_is_due() {
            if scanned_to < self.stack_base() {
                self.visitor.forget_frames();
                scanned_to = self.list_roots()?;
            }
            self.move_objects(runtime, &[])?;
            self.visitor.since_move = (0, self.heap.allocated_bytes);
        } else {
            self.poison(scanned_to);
        }
        // Otherwise each return of a reference that has moved would seem to clobber its register.
        for (call, register, place) in std::mem::take(&mut self.visitor.owed) {
            self.machine.expect_after_call(call, register, self.read(place).unwrap_or(0));
        }
        let base = self.stack_base();
        let Visitor { cache, walked, .. } = &mut self.visitor;
        cache.remember(self.machine.memory_mut(), walked, scanned_to, base);
        Ok(())
    }

    pub fn stack_base(&self) -> u64 {
        self.entry[self.image.convention.sp.index()]
    }

    /// Walks the frames that may have changed and checks what they list. Gives the end of the last.
    fn list_roots(&mut self) -> Result<u64, Halt> {
        let mut listed = std::mem::take(&mut self.visitor.listed);
        let mut walked = std::mem::take(&mut self.visitor.walked);
        listed.clear();
        walked.clear();
        let end = self.walk_frames(&mut listed, &mut walked);
        listed.sort_unstable_by_key(|entry| (entry.place, entry.base.is_some()));
        (self.visitor.listed, self.visitor.walked) = (listed, walked);
        let end = end?;
        if self.image.rules.forbids_duplicates
            && let Some([first, second]) =
                self.visitor.listed.array_windows().find(|[a, b]| a.place == b.place)
        {
            return Err(self.duplicate(first, second));
        }
        self.visitor.listed.dedup_by_key(|entry| entry.place);
        Ok(end)
    }

    #[cold]
    fn duplicate(&self, first: &Listed, second: &Listed) -> Halt {
        // Blame the inner of the two frames.
        let frames = self.frames().unwrap_or_default();
        let lists = |entry: &Listed| {
            frames.iter().position(|f| f.pc == entry.pc && f.place(self, entry.location) == entry.place)
        };
        let (inner, outer) = if lists(first) <= lists(second) { (first, second) } else { (second, first) };
        let location =
            lists(inner).map_or(inner.location, |index| frames[index].normalised(self, inner.location));
        self.violation(inner.pc, Cause::DuplicateRoot { location, first_pc: outer.pc })
    }

    fn walk_frames(&mut self, listed: &mut Vec<Listed>, walked: &mut Vec<CheckedFrame>) -> Result<u64, Halt> {
        let mut walk = Walk::new(self);
        let unchanged_from = self.visitor.cache.unchanged_from(self.machine.memory(), walk.frame.sp);
        self.visitor.wants_move = false;
        while !walk.is_done() {
            let (pc, sp) = (walk.frame.pc, walk.frame.sp);
            // The innermost frame is always walked: its registers are not covered by the cache.
            if sp >= unchanged_from
                && !walked.is_empty()
                && let Some(checked) = self.visitor.cache.resume_at(pc, sp)
            {
                for reg in checked.roots.union(checked.derived).iter() {
                    let (location, place) = (Location::Register(reg), walk.frame.places[reg.index()]);
                    let is_root = checked.roots.contains(reg);
                    if is_root && self.bad_value(place).is_some() {
                        // Walk on, to name the frame that lists it.
                        self.visitor.forget_frames();
                        listed.clear();
                        walked.clear();
                        return self.walk_frames(listed, walked);
                    }
                    listed.push(Listed { place, pc, location, base: (!is_root).then_some(place) });
                }
                self.visitor.owed = walk.owed;
                return Ok(sp);
            }
            let mut is_new = false;
            if let Some(index) = self.records.at(pc) {
                let visits = &mut self.records.visits[index];
                is_new = *visits == 0;
                self.visitor.wants_move |= *visits < FIRST_VISITS;
                *visits = visits.saturating_add(1);
            }
            let (record, rule) = walk.describe(self)?;
            let (first, mut checked) = (listed.len(), CheckedFrame::new(pc, sp));
            checked.saves = rule.saved.iter().map(|&(reg, _)| reg).collect();
            checked.copies_registers =
                rule.saved.iter().any(|(_, saved)| matches!(saved, Saved::At(Location::Register(_))));
            let mut astray = false;
            if let Some(index) = record {
                astray = self.list_frame(&walk, &self.image.safepoints[index], listed, &mut checked)?;
            }
            let fault = listed[first..].iter().find_map(|entry| self.listing_fault(&walk.frame, rule, entry));
            // Such a frame leads to its return address whatever its size, so only its return can tell.
            let hides_size = is_new && matches!(rule.return_address, Saved::At(_));
            let frame = hides_size.then(|| walk.frame.return_place(self, rule).address().unwrap_or(sp));
            // A wrong frame size makes its roots look wrong too, so the frame is judged first.
            walk.step(self, rule)?;
            if let Some(cause) = fault {
                return Err(self.violation(pc, cause));
            }
            if let Some(frame) = frame.filter(|_| !walk.was_watched && self.plan.gc != Gc::Off) {
                let claim =
                    Claim { stack_pointer: self.image.convention.sp, frame, caller_sp: walk.frame.sp };
                self.machine.await_return(walk.frame.pc, claim);
            }
            walked.push(checked);
            self.visitor.wants_move |= astray;
        }
        self.visitor.owed = walk.owed;
        self.visitor.cache.clear();
        Ok(self.stack_base())
    }

    /// Lists one record's locations. Gives whether a derived pointer is inside another's object.
    #[inline]
    fn list_frame(
        &self,
        walk: &Walk,
        record: &Safepoint,
        listed: &mut Vec<Listed>,
        checked: &mut CheckedFrame,
    ) -> Result<bool, Halt> {
        let frame = &walk.frame;
        for &location in &record.roots {
            walk.rely_on(self, location)?;
            let place = frame.place(self, location);
            listed.push(Listed { place, pc: frame.pc, location, base: None });
            if let Location::Register(reg) = location {
                checked.roots = checked.roots.with(reg);
            }
        }
        let mut astray = false;
        for derived in &record.derived {
            walk.rely_on(self, derived.pointer)?;
            let (place, base) = (frame.place(self, derived.pointer), frame.place(self, derived.base));
            let target = |place: Place| self.read(place).and_then(|word| self.heap.target(word));
            astray |= target(place).is_some_and(|inside| Some(inside) != target(base));
            listed.push(Listed { place, pc: frame.pc, location: derived.pointer, base: Some(base) });
            if let Location::Register(reg) = derived.pointer {
                checked.derived = checked.derived.with(reg);
            }
        }
        Ok(astray)
    }

    /// The word at `place` and what it is, unless a root may hold that.
    #[inline]
    fn bad_value(&self, place: Place) -> Option<(u64, Value)> {
        let word = self.read(place)?;
        let value = self.heap.classify(self.machine.memory(), word);
        (!matches!(value, Value::Fixed | Value::Object(_)) && !self.plan.tolerates_bad_roots)
            .then_some((word, value))
    }

    #[inline]
    fn listing_fault(&self, frame: &Frame, rule: &FrameRule, entry: &Listed) -> Option<Cause> {
        let location = || frame.normalised(self, entry.location);
        if matches!(entry.location, Location::Memory { .. }) {
            let below_sp = (self.machine.memory().stack().start..frame.sp).contains(&entry.place.0);
            if below_sp || entry.place == frame.return_place(self, rule) || self.read(entry.place).is_none() {
                return Some(Cause::RootOutsideFrame { location: location() });
            }
        }
        let (word, value) = self.bad_value(entry.place).filter(|_| entry.base.is_none())?;
        Some(Cause::BadRoot { location: location(), word, value })
    }

    fn note_omitted_registers(&mut self) {
        let listed: RegSet = self.visitor.listed.iter().map_while(|entry| entry.place.register()).collect();
        let written = self.machine.registers_unlike(&self.filler);
        let unlisted = self.image.isa.abi().registers().and(written).minus(listed);
        let omitted = |reg: &Reg| self.heap.is_heap_like(self.machine.reg(*reg));
        self.visitor.omitted_registers = unlisted.iter().filter(omitted).collect();
    }

    fn move_is_due(&mut self) -> bool {
        let stack_bytes = self.stack_base().saturating_sub(self.machine.reg(self.image.convention.sp));
        let visitor = &mut self.visitor;
        let cost = MOVE_OVERHEAD
            + visitor.collector.live_objects
            + visitor.collector.live_bytes / 512
            + stack_bytes / 32;
        let allocated = self.heap.allocated_bytes - visitor.since_move.1;
        visitor.since_move.0 += 1;
        let paid_for = visitor.since_move.0 + allocated / 256 >= cost;
        let nearly_full = self.heap.used_bytes() > HEAP_BYTES / 4 * 3 && allocated > HEAP_BYTES / 64;
        let allowance = match visitor.wants_move {
            true => FIRST_VISIT_ALLOWANCE + visitor.visits,
            false => SHORT_RUN_ALLOWANCE,
        };
        let allowed = visitor.allowance_spent + cost <= allowance;
        if allowed && !paid_for {
            visitor.allowance_spent += cost;
        }
        paid_for || nearly_full || allowed
    }

    /// Adds each unlisted register, and stack word below `end`, that points into the heap.
    pub(super) fn omitted(&self, end: u64, found: &mut Vec<(Place, u64)>) {
        let registers =
            self.visitor.omitted_registers.iter().map(|reg| (Place(reg.0.into()), self.machine.reg(reg)));
        found.extend(registers.filter(|&(_, word)| self.heap.is_current(word)));
        let width = self.image.isa.word();
        let sp = self.machine.reg(self.image.convention.sp).next_multiple_of(width);
        let stack = self.machine.memory().bytes(sp, end.saturating_sub(sp)).unwrap_or_default();
        for (index, word) in stack.chunks_exact(width as usize).map(read_word).enumerate() {
            if self.heap.is_current(word) {
                let place = Place(sp + index as u64 * width);
                if self.visitor.listed.binary_search_by_key(&place, |entry| entry.place).is_err() {
                    found.push((place, word));
                }
            }
        }
    }

    fn poison(&mut self, end: u64) {
        let mut omitted = std::mem::take(&mut self.visitor.scratch);
        omitted.clear();
        self.omitted(end, &mut omitted);
        if !self.plan.exempt.is_empty() {
            omitted.retain(|&(place, _)| !self.is_exempt(place));
        }
        for &(place, word) in &omitted {
            self.write(place, self.heap.poisoned(word));
        }
        self.visitor.scratch = omitted;
    }
}
