//! What happens at a safepoint: check what the maps list, then spoil what they do not.
//!
//! Invariant: after a visit only listed locations hold usable references. Every other copy in a
//! register or on the stack is an unmapped address, because it was poisoned or its object moved.
//!
//! Poison cannot see a disguised pointer or a wrong base. Moves can, but cost the whole heap, so
//! `auto` moves on the first visits of each safepoint and then as a share of the run's work.

use jitrig_vm::runtime::Runtime;
use jitrig_vm::{Cause, Guest, Halt};

use super::checker::RootChecker;
use super::frame_cache::{CheckedFrame, FrameCache};
use super::listing::{Listed, Lister};
use super::{Gc, RunPolicy};

/// A guest that is suspended at a safepoint, and the checker's view of it.
pub(super) struct Visit<'v, 'a> {
    pub guest: &'v mut Guest<'a>,
    pub policy: &'v RunPolicy,
    pub checker: &'v mut RootChecker,
}

impl Visit<'_, '_> {
    /// Checks the maps of every suspended frame, and may move every object.
    #[inline(always)]
    pub fn run(&mut self, runtime: &dyn Runtime) -> Result<(), Halt> {
        let audit = self.audit_stores(runtime);
        match self.checker.ledger.rules.are_on() {
            true => self.run_with_barriers(runtime, audit),
            false => self.check_and_act(runtime, audit, true),
        }
    }

    #[inline(never)]
    fn run_with_barriers(&mut self, runtime: &dyn Runtime, audit: Result<(), Halt>) -> Result<(), Halt> {
        // Barriers answer only to collections. A move between two would spoil what the calls have said.
        let (collects, moves) = (!self.guest.is_past_call(), self.guest.heap.moves());
        let may_move = collects || self.checker.ledger.is_empty(self.guest);
        let audit = audit.and_then(|()| if collects { self.check_barriers() } else { Ok(()) });
        self.check_and_act(runtime, audit, may_move)?;
        if collects || self.guest.heap.moves() > moves {
            self.checker.ledger.reopen(self.guest, runtime, may_move);
        }
        Ok(())
    }

    /// `audit` is what the stores since the last visit have shown.
    #[inline]
    fn check_and_act(
        &mut self,
        runtime: &dyn Runtime,
        audit: Result<(), Halt>,
        may_move: bool,
    ) -> Result<(), Halt> {
        let (policy, visit) = (self.policy, self.guest.visits());
        let experiment = policy.experiment.as_ref().filter(|_| visit == policy.last_active_visit);
        let audits = policy.audit_visit == Some(visit) && visit > policy.last_active_visit;
        if policy.gc == Gc::Move && visit <= policy.last_active_visit || experiment.is_some() || audits {
            self.checker.forget_frames();
        }
        self.checker.budget.begin_visit();
        let listing = self.list_roots();
        self.note_omitted_registers();
        let mut scanned_to = match listing.and_then(|end| audit.map(|()| end)) {
            // A stack that cannot be walked is no map's fault, and no replay may pass it over.
            Err(halt @ Halt::Error(_)) if policy.gc != Gc::Off => return Err(halt),
            Err(_) if policy.forgives(visit) => return Ok(()),
            Err(halt) => return Err(self.with_frame_slots(halt)),
            Ok(end) => end,
        };

        if let Some(experiment) = experiment {
            self.experiment(runtime, experiment)?;
        } else if visit > policy.last_active_visit {
            if audits {
                self.mark(runtime, &self.results())?;
            }
            if policy.reclaims && self.checker.budget.is_short_of_room(&self.guest.heap) {
                scanned_to = self.list_all_roots(scanned_to)?;
                self.reclaim(runtime)?;
            }
        } else if may_move
            && !self.guest.is_in_exclusive_pair()
            && (policy.gc == Gc::Move || self.move_is_due() || self.checker.needs_tracing)
        {
            self.checker.needs_tracing = false;
            scanned_to = self.list_all_roots(scanned_to)?;
            self.move_objects(runtime, &self.results())?;
        } else {
            if visit >= self.checker.next_global_audit {
                self.audit_globals(runtime)?;
            }
            self.poison(scanned_to);
        }
        // Otherwise each return of a reference that has moved would seem to clobber its register.
        for &(call, register, place) in &self.checker.walk.moved_saved_registers {
            self.guest.machine.expect_after_call(call, register, self.guest.read(place).unwrap_or(0));
        }
        let base = self.guest.stack_base();
        // The next visit must look at the slots that this one has spared.
        if self.has_out_parameters() {
            self.checker.forget_frames();
            return Ok(());
        }
        let RootChecker { cache, walked, walk, .. } = &mut *self.checker;
        // The cache knows of writes to the main stack only.
        let walked = if walk.other_stacks.is_empty() { &walked[..] } else { &[] };
        cache.remember(self.guest.machine.memory_mut(), walked, scanned_to, base);
        Ok(())
    }

    /// Lists the frames that a walk which stopped at `scanned_to` has skipped too.
    fn list_all_roots(&mut self, scanned_to: u64) -> Result<u64, Halt> {
        if scanned_to >= self.guest.stack_base() {
            return Ok(scanned_to);
        }
        self.checker.forget_frames();
        self.list_roots()
    }

    /// Walks the frames that may have changed and checks what they list. Gives the end of the last.
    #[inline(always)]
    fn list_roots(&mut self) -> Result<u64, Halt> {
        let end = self.walk_frames();
        self.checker.listed.sort_unstable_by_key(|entry| (entry.place, entry.base.is_some()));
        let end = end.map_err(|halt| self.or_overlap(halt))?;
        if !self.guest.image.rules.allows_duplicates
            && let Some([first, second]) = self
                .checker
                .listed
                .array_windows()
                .find(|[a, b]| a.reaches(b.place, self.guest.machine.abi().word))
        {
            return Err(self.duplicate(first, second));
        }
        self.checker.listed.dedup_by_key(|entry| entry.place);
        // A collector passes over a word that lacks its tag, so that is as good as omitted.
        let (guest, heap) = (&*self.guest, &self.guest.heap);
        if heap.tagging.has_immediates() {
            let is_untagged = |word: u64| heap.address(word).is_none() && heap.is_current(word);
            let listed = &mut self.checker.listed;
            listed.retain(|entry| entry.base.is_some() || !guest.load(entry.cell()).is_some_and(is_untagged));
        }
        Ok(end)
    }

    /// Of two locations that overlap, one holds a part of a reference. That is not the fault to name.
    #[cold]
    fn or_overlap(&self, halt: Halt) -> Halt {
        let is_bad_root =
            matches!(&halt, Halt::MapFault(fault) if matches!(fault.cause, Cause::BadRoot { .. }));
        let overlap = self.checker.listed.array_windows().find(|[a, b]| {
            a.form.is_narrow() != b.form.is_narrow() && a.reaches(b.place, self.guest.machine.abi().word)
        });
        match overlap.filter(|_| is_bad_root && !self.guest.image.rules.allows_duplicates) {
            Some([first, second]) => self.duplicate(first, second),
            None => halt,
        }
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
        self.guest.map_fault(inner.pc, Cause::DuplicateRoot { location, first_pc: outer.pc })
    }

    fn walk_frames(&mut self) -> Result<u64, Halt> {
        let RootChecker { walk, listed, walked, cache, budget, .. } = &mut *self.checker;
        listed.clear();
        walked.clear();
        walk.start(self.guest);
        let is_remembered = FrameCache::keeps(walk.frame.sp, self.guest.stack_base());
        let unchanged_from = cache.unchanged_from(self.guest.machine.memory(), walk.frame.sp);
        while !walk.is_done() {
            let (pc, sp) = (walk.frame.pc, walk.frame.sp);
            // The innermost frame is always walked: its registers are not covered by the cache.
            if sp >= unchanged_from
                && !walked.is_empty()
                && walk.other_stacks.is_empty()
                && let Some(checked) = cache.resume_at(pc, sp)
            {
                let lister = Lister { guest: self.guest, policy: self.policy };
                if lister.list_registers(&walk.frame, &checked, listed) {
                    return Ok(sp);
                }
                // Walk on, to name the frame that lists it.
                cache.clear();
                return self.walk_frames();
            }
            let record = self.guest.records.at(pc);
            if let Some(index) = record {
                let visits = &mut self.guest.records.visits[index];
                *visits = visits.saturating_add(1);
            }
            let (lister, mut worked_out) = (Lister { guest: self.guest, policy: self.policy }, None);
            let (rule, first) = (walk.describe(self.guest, record, &mut worked_out)?, listed.len());
            if let Some(index) = record {
                let record = &self.guest.image.safepoints[index];
                let in_other_object = lister.list_frame(walk, record, listed)?;
                budget.note_frame(index, !record.derived.is_empty(), in_other_object);
            }
            let (own, return_place) = (&listed[first..], walk.frame.return_place(self.guest, rule));
            let fault = own.iter().find_map(|entry| lister.listing_fault(&walk.frame, return_place, entry));
            // A wrong frame size makes its roots look wrong too, so the frame is judged first.
            let saves = walk.step(self.guest, rule)?;
            if let Some(cause) = fault {
                return Err(self.guest.map_fault(pc, cause));
            }
            let checked = walked.push_mut(CheckedFrame::new(pc, sp));
            if is_remembered {
                checked.note(own, rule, saves, self.guest.sp);
            }
        }
        cache.clear();
        Ok(self.guest.stack_base())
    }

    #[inline(always)]
    fn move_is_due(&mut self) -> bool {
        let mut stack_bytes = 0;
        self.checker.for_each_stack(self.guest.stack_base(), |stack| {
            stack_bytes += stack.end.saturating_sub(stack.start)
        });
        let RootChecker { budget, collector, .. } = &mut *self.checker;
        budget.grants(&self.guest.heap, collector, stack_bytes)
    }
}
