//! What happens at a safepoint: check what the maps list, then spoil what they do not.
//!
//! Invariant: after a visit only listed locations hold usable references. Every other copy in a
//! register or on the stack is an unmapped address, because it was poisoned or its object moved.
//!
//! Poison cannot see a disguised pointer or a wrong base. Moves can, but cost the whole heap, so
//! `auto` moves on the first visits of each safepoint and then as a share of the run's work.

use jitrig_model::error::Result;
use jitrig_model::image::Image;
use jitrig_model::stack_map::{FrameRule, Location, Saved, StackMap};
use jitrig_targets::{Reg, RegSet};
use jitrig_vm::machine::{Claim, HEAP_BYTES, OnClobber, read_word};
use jitrig_vm::runtime::Runtime;
use jitrig_vm::{Cause, Frame, Guest, Halt, Monitor, Place, Value, Walk};

use super::blame::suspects::Suspect;
use super::collect::Collector;
use super::frame_cache::{CheckedFrame, FrameCache};
use super::{Gc, Plan};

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

/// Checks the maps at each safepoint, as its plan says.
pub(super) struct RootChecker {
    plan: Plan,
    pub state: Visitor,
}

/// A guest that is suspended at a safepoint, and the checker's view of it.
pub(super) struct Visit<'v, 'a> {
    pub guest: &'v mut Guest<'a>,
    pub plan: &'v Plan,
    pub checker: &'v mut Visitor,
}

#[derive(Default)]
pub(super) struct Visitor {
    /// The import and return address of the last call that the plan lets clobber anything.
    pub last_clobbering_call: (usize, u64),
    /// Sorted by place once the walk is done.
    pub listed: Vec<Listed>,
    pub omitted_registers: RegSet,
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

impl Plan {
    /// A guest whose maps are checked as this plan says.
    pub fn guest<'a>(&self, image: &'a Image, runtime: &dyn Runtime) -> Result<Guest<'a>> {
        let mut guest = Guest::new(image, runtime, self.limits)?;
        if self.shifts_heap {
            guest.heap.shift(guest.machine.memory_mut());
        }
        guest.set_monitor(RootChecker { plan: self.clone(), state: Visitor::default() });
        Ok(guest)
    }
}

impl RootChecker {
    /// The checker of a guest from [`Plan::guest`].
    pub fn of<'g>(guest: &'g Guest) -> &'g RootChecker {
        guest.monitor().expect("the guest was made from a plan")
    }

    pub fn last_active_visit(&self) -> u64 {
        self.plan.last_active_visit
    }
}

impl Monitor for RootChecker {
    fn call_begins(&mut self, guest: &mut Guest) {
        self.state.forget_frames();
        let convention = guest.image.convention;
        let on_clobber = match self.plan.on_clobber {
            OnClobber::Ignore if convention.binds_every_function => OnClobber::Note,
            asked => asked,
        };
        guest.machine.watch_calls(convention, self.plan.watched_blocks, on_clobber);
    }

    fn safepoint(&mut self, guest: &mut Guest, runtime: &dyn Runtime) -> Result<(), Halt> {
        Visit { guest, plan: &self.plan, checker: &mut self.state }.run(runtime)
    }

    fn clobbers(&mut self, guest: &Guest, declared: RegSet) -> RegSet {
        if guest.import_calls == self.plan.last_clobber.0 {
            self.state.last_clobbering_call = guest.last_import;
        }
        // A reference that the map omitted is left as the visit left it, and so is named if used.
        let omitted = std::mem::take(&mut self.state.omitted_registers);
        self.plan.clobbered(guest.import_calls, declared).minus(omitted)
    }

    fn frames_rewritten(&mut self) {
        self.state.forget_frames();
    }
}

impl Visit<'_, '_> {
    /// Checks the maps of every suspended frame, and may move every object.
    fn run(&mut self, runtime: &dyn Runtime) -> Result<(), Halt> {
        let (plan, visit) = (self.plan, self.guest.visits());
        let experiment = plan.experiment.as_ref().filter(|_| visit == plan.last_active_visit);
        let audits = plan.audit_visit == Some(visit) && visit > plan.last_active_visit;
        if plan.gc == Gc::Move && visit <= plan.last_active_visit || experiment.is_some() || audits {
            self.checker.forget_frames();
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
            if scanned_to < self.guest.stack_base() {
                self.checker.forget_frames();
                scanned_to = self.list_roots()?;
            }
            self.move_objects(runtime, &[])?;
            self.checker.since_move = (0, self.guest.heap.allocated_bytes);
        } else {
            self.poison(scanned_to);
        }
        // Otherwise each return of a reference that has moved would seem to clobber its register.
        for (call, register, place) in std::mem::take(&mut self.checker.owed) {
            self.guest.machine.expect_after_call(call, register, self.guest.read(place).unwrap_or(0));
        }
        let base = self.guest.stack_base();
        let Visitor { cache, walked, .. } = &mut *self.checker;
        cache.remember(self.guest.machine.memory_mut(), walked, scanned_to, base);
        Ok(())
    }

    /// Walks the frames that may have changed and checks what they list. Gives the end of the last.
    fn list_roots(&mut self) -> Result<u64, Halt> {
        let mut listed = std::mem::take(&mut self.checker.listed);
        let mut walked = std::mem::take(&mut self.checker.walked);
        listed.clear();
        walked.clear();
        let end = self.walk_frames(&mut listed, &mut walked);
        listed.sort_unstable_by_key(|entry| (entry.place, entry.base.is_some()));
        (self.checker.listed, self.checker.walked) = (listed, walked);
        let end = end?;
        if self.guest.image.rules.forbids_duplicates
            && let Some([first, second]) =
                self.checker.listed.array_windows().find(|[a, b]| a.place == b.place)
        {
            return Err(self.duplicate(first, second));
        }
        self.checker.listed.dedup_by_key(|entry| entry.place);
        Ok(end)
    }

    #[cold]
    fn duplicate(&self, first: &Listed, second: &Listed) -> Halt {
        // Blame the inner of the two frames.
        let frames = self.guest.frames().unwrap_or_default();
        let lists = |entry: &Listed| {
            frames.iter().position(|f| f.pc == entry.pc && f.place(self.guest, entry.location) == entry.place)
        };
        let (inner, outer) = if lists(first) <= lists(second) { (first, second) } else { (second, first) };
        let location =
            lists(inner).map_or(inner.location, |index| frames[index].normalised(self.guest, inner.location));
        self.guest.violation(inner.pc, Cause::DuplicateRoot { location, first_pc: outer.pc })
    }

    fn walk_frames(&mut self, listed: &mut Vec<Listed>, walked: &mut Vec<CheckedFrame>) -> Result<u64, Halt> {
        let mut walk = Walk::new(self.guest);
        let unchanged_from = self.checker.cache.unchanged_from(self.guest.machine.memory(), walk.frame.sp);
        self.checker.wants_move = false;
        while !walk.is_done() {
            let (pc, sp) = (walk.frame.pc, walk.frame.sp);
            // The innermost frame is always walked: its registers are not covered by the cache.
            if sp >= unchanged_from
                && !walked.is_empty()
                && let Some(checked) = self.checker.cache.resume_at(pc, sp)
            {
                for reg in checked.roots.union(checked.derived).iter() {
                    let (location, place) = (Location::Register(reg), walk.frame.places[reg.index()]);
                    let is_root = checked.roots.contains(reg);
                    if is_root && self.bad_value(place).is_some() {
                        // Walk on, to name the frame that lists it.
                        self.checker.forget_frames();
                        listed.clear();
                        walked.clear();
                        return self.walk_frames(listed, walked);
                    }
                    listed.push(Listed { place, pc, location, base: (!is_root).then_some(place) });
                }
                self.checker.owed = walk.owed;
                return Ok(sp);
            }
            let mut is_new = false;
            if let Some(index) = self.guest.records.at(pc) {
                let visits = &mut self.guest.records.visits[index];
                is_new = *visits == 0;
                self.checker.wants_move |= *visits < FIRST_VISITS;
                *visits = visits.saturating_add(1);
            }
            let (record, rule) = walk.describe(self.guest)?;
            let (first, mut checked) = (listed.len(), CheckedFrame::new(pc, sp));
            checked.saves = rule.saved.iter().map(|&(reg, _)| reg).collect();
            checked.copies_registers =
                rule.saved.iter().any(|(_, saved)| matches!(saved, Saved::At(Location::Register(_))));
            let mut astray = false;
            if let Some(index) = record {
                astray = self.list_frame(&walk, &self.guest.image.safepoints[index], listed, &mut checked)?;
            }
            let fault = listed[first..].iter().find_map(|entry| self.listing_fault(&walk.frame, rule, entry));
            // Such a frame leads to its return address whatever its size, so only its return can tell.
            let hides_size = is_new && matches!(rule.return_address, Saved::At(_));
            let frame = hides_size.then(|| walk.frame.return_place(self.guest, rule).address().unwrap_or(sp));
            // A wrong frame size makes its roots look wrong too, so the frame is judged first.
            walk.step(self.guest, rule)?;
            if let Some(cause) = fault {
                return Err(self.guest.violation(pc, cause));
            }
            if let Some(frame) = frame.filter(|_| !walk.was_watched && self.plan.gc != Gc::Off) {
                let claim =
                    Claim { stack_pointer: self.guest.image.convention.sp, frame, caller_sp: walk.frame.sp };
                self.guest.machine.await_return(walk.frame.pc, claim);
            }
            walked.push(checked);
            self.checker.wants_move |= astray;
        }
        self.checker.owed = walk.owed;
        self.checker.cache.clear();
        Ok(self.guest.stack_base())
    }

    /// Lists one record's locations. Gives whether a derived pointer is inside another's object.
    #[inline]
    fn list_frame(
        &self,
        walk: &Walk,
        record: &StackMap,
        listed: &mut Vec<Listed>,
        checked: &mut CheckedFrame,
    ) -> Result<bool, Halt> {
        let frame = &walk.frame;
        for &location in &record.roots {
            walk.rely_on(self.guest, location)?;
            let place = frame.place(self.guest, location);
            listed.push(Listed { place, pc: frame.pc, location, base: None });
            if let Location::Register(reg) = location {
                checked.roots = checked.roots.with(reg);
            }
        }
        let mut astray = false;
        for derived in &record.derived {
            walk.rely_on(self.guest, derived.pointer)?;
            let (place, base) =
                (frame.place(self.guest, derived.pointer), frame.place(self.guest, derived.base));
            let target = |place: Place| self.guest.read(place).and_then(|word| self.guest.heap.target(word));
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
        let word = self.guest.read(place)?;
        let value = self.guest.heap.classify(self.guest.machine.memory(), word);
        (!matches!(value, Value::Fixed | Value::Object(_)) && !self.plan.tolerates_bad_roots)
            .then_some((word, value))
    }

    #[inline]
    fn listing_fault(&self, frame: &Frame, rule: &FrameRule, entry: &Listed) -> Option<Cause> {
        let location = || frame.normalised(self.guest, entry.location);
        if matches!(entry.location, Location::Memory { .. }) {
            let below_sp = (self.guest.machine.memory().stack().start..frame.sp).contains(&entry.place.0);
            if below_sp
                || entry.place == frame.return_place(self.guest, rule)
                || self.guest.read(entry.place).is_none()
            {
                return Some(Cause::RootOutsideFrame { location: location() });
            }
        }
        let (word, value) = self.bad_value(entry.place).filter(|_| entry.base.is_none())?;
        Some(Cause::BadRoot { location: location(), word, value })
    }

    fn note_omitted_registers(&mut self) {
        let listed: RegSet = self.checker.listed.iter().map_while(|entry| entry.place.register()).collect();
        self.checker.omitted_registers = self.guest.heap_like_registers(listed);
    }

    fn move_is_due(&mut self) -> bool {
        let stack_bytes =
            self.guest.stack_base().saturating_sub(self.guest.machine.reg(self.guest.image.convention.sp));
        let visitor = &mut *self.checker;
        let cost = MOVE_OVERHEAD
            + visitor.collector.live_objects
            + visitor.collector.live_bytes / 512
            + stack_bytes / 32;
        let allocated = self.guest.heap.allocated_bytes - visitor.since_move.1;
        visitor.since_move.0 += 1;
        let paid_for = visitor.since_move.0 + allocated / 256 >= cost;
        let nearly_full = self.guest.heap.used_bytes() > HEAP_BYTES / 4 * 3 && allocated > HEAP_BYTES / 64;
        let allowance = match visitor.wants_move {
            true => FIRST_VISIT_ALLOWANCE + self.guest.visits(),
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
        let registers = self
            .checker
            .omitted_registers
            .iter()
            .map(|reg| (Place(reg.0.into()), self.guest.machine.reg(reg)));
        found.extend(registers.filter(|&(_, word)| self.guest.heap.is_current(word)));
        let width = self.guest.image.isa.word();
        let sp = self.guest.machine.reg(self.guest.image.convention.sp).next_multiple_of(width);
        let stack = self.guest.machine.memory().bytes(sp, end.saturating_sub(sp)).unwrap_or_default();
        for (index, word) in stack.chunks_exact(width as usize).map(read_word).enumerate() {
            if self.guest.heap.is_current(word) {
                let place = Place(sp + index as u64 * width);
                if self.checker.listed.binary_search_by_key(&place, |entry| entry.place).is_err() {
                    found.push((place, word));
                }
            }
        }
    }

    fn poison(&mut self, end: u64) {
        let mut omitted = std::mem::take(&mut self.checker.scratch);
        omitted.clear();
        self.omitted(end, &mut omitted);
        if !self.plan.exempt.is_empty() {
            omitted.retain(|&(place, _)| !self.is_exempt(place));
        }
        for &(place, word) in &omitted {
            self.guest.write(place, self.guest.heap.poisoned(word));
        }
        self.checker.scratch = omitted;
    }
}
