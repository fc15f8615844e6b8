//! Runs a call: its effect on the state, its handlers, and what the code after it shows.

use jitrig_model::facts::{Ending, Holds};
use jitrig_model::stack_map::StackMap;
use jitrig_targets::{CodeAddress, Effect, Flow, ItState, Reg, RegSet};

use super::state::{Base, Slot, State, Value};
use super::step::{CallSite, Observer, Path};
use super::{ControlFlow, Flags, Point, tables};
use crate::program::Target;

/// How far past a call to look for a sign that it returns.
const LOOKAHEAD: usize = 64;

impl<'a> ControlFlow<'_, 'a> {
    /// A call to a label of the function itself only finds the pc, or is a retpoline.
    pub(super) fn call_inner(&mut self, path: &mut Path, to: CodeAddress, next: Point) -> Option<Point> {
        let (program, return_address) = (self.program, Value::Constant(next.at.bits()));
        match program.abi.link {
            Some(link) => path.state.set(program, link, return_address, 0),
            None => {
                let sp = path.state.sp.plus((-program.word()).into())?;
                path.state.sp = sp;
                path.state.store(program, sp, program.word() as u8, return_address);
            }
        }
        self.connect(path, Point::new(to), &path.state, None);
        None
    }

    pub(super) fn call<O: Observer<'a>>(
        &mut self,
        path: &mut Path,
        target: Target,
        next: Point,
        observer: &mut O,
    ) -> Option<Point> {
        let (program, return_address) = (self.program, next.at.address());
        let next = Point { flags: Flags::ANY, handler: None, ..next };
        let record = program.record_of_call(target, return_address);
        let (ending, sp) = (program.ending(target), path.state.sp);
        let skipped_results = self.skipped_results(path.point);
        // Most traps throw, so one has to be seen to come back.
        let is_last = program.facts.exits.contains(&return_address)
            || skipped_results.is_some() && !program.resumes_caller(target);
        let ending = if is_last { Ending::Never } else { ending };
        let mut keeps = program.keeps(target, record);
        // Code that faults expects no result but that of its instruction.
        if let Some(skipped) = skipped_results {
            keeps = keeps | RegSet::from_iter(program.facts.results.iter().copied()).minus(skipped);
        }
        if let Some(callee) = program.described(target) {
            keeps = keeps.minus(callee.results.iter().map(|&(reg, _)| reg).collect());
        }
        if let Some(link) = program.abi.link.filter(|_| target != Target::PatchArea) {
            keeps = keeps.without(link);
        }
        let after = match self.pops(target, sp, next) {
            Some(bytes) => sp.plus(bytes)?,
            None => Slot { base: Base::Joined(u32::MAX), offset: 0 },
        };
        // Arguments that the callee pops count as part of its frame, or of this one.
        let counts_them = |record: &StackMap| {
            record.frame.as_ref().is_none_or(|rule| rule.caller_sp == (program.sp(), -i64::from(sp.offset)))
        };
        path.state.sp = if program.facts.callees_pop || record.is_some_and(counts_them) { sp } else { after };
        let is_cut = self.dead_ends.contains(&return_address);
        if O::IS_REPLAY {
            let popped =
                if program.facts.caller_lists_arguments { self.popped_after(next, &path.state) } else { 0 };
            let address = path.point.at.address();
            observer.call(
                CallSite { address, return_address, target, record, sp, keeps, popped, skipped_results },
                &path.state,
            );
            let expects_return = program.facts.omits_dead_ends && self.expects_return(next);
            self.survey.calls.push((target, expects_return));
            self.survey.cut.extend(is_cut.then_some((address, target)));
        }
        path.state.sp = after;
        path.state.clobber_all_but(keeps);
        path.state.defined =
            path.state.defined | RegSet::from_iter(program.results(target).map(|(reg, _)| reg));
        for (reg, _) in program.results(target).filter(|&(_, holds)| holds == Holds::ReturnAddress) {
            path.state.set(program, reg, Value::ReturnAddress, 0);
        }
        if let Some(layout) = program.image.frame_layout(self.code.start) {
            path.state.forget_slots(layout);
        }
        path.state.end_instruction(sp);
        path.after_call = Some(return_address);

        let edges_before = self.blocks[path.block as usize].edges.len();
        let may_throw = record.is_some() || ending == Ending::Throws;
        if let Some(pad) = program.image.landing_pad(return_address).filter(|_| {
            record.is_some() || program.described(target).is_none_or(|_| ending != Ending::Returns)
        }) {
            // A callee that is unwound pops nothing.
            self.catch(path, next.at.at(pad.address), sp.plus(pad.popped.into())?, keeps);
        } else if let Some((handler, sp)) = self.pushed_handler(&path.state).filter(|_| may_throw) {
            self.catch(path, handler, sp, program.facts.reserved);
        }
        self.connect_resumption(path, return_address);
        if is_cut || matches!(ending, Ending::Never | Ending::Throws) || return_address == self.code.end {
            return None;
        } else if self.blocks[path.block as usize].edges.len() > edges_before
            || path.point.flags != Flags::ANY
        {
            self.connect(path, next, &path.state, None);
            return None;
        }
        Some(next)
    }

    /// The instructions from a point up to the next label or branch.
    pub(super) fn straight_line(&mut self, mut point: Point) -> impl Iterator<Item = usize> {
        let mut has_ended = false;
        (0..LOOKAHEAD).map_while(move |_| {
            let is_inside = self.code.contains(&point.at.address());
            let is_label = self.is_label(point);
            let index = self.fetch(point.at, point.it).filter(|_| is_inside && !is_label && !has_ended)?;
            let (instruction, it) = &self.instructions[index];
            has_ended = instruction.flow != Flow::Next;
            point = Point { at: point.at.offset(instruction.len as i64), it: *it, ..point };
            Some(index)
        })
    }

    /// A block that only a call falls into is there because the call also has a handler.
    fn is_label(&self, point: Point) -> bool {
        let (address, block) =
            (point.at.address(), self.leaders.get(point).map(|id| &self.blocks[id as usize]));
        block.is_some_and(|block| block.is_jumped_to || block.after_call != Some(address))
            || self.untaken.get(&address) == Some(&true)
    }

    /// Finds the labels on a path that no run takes. A compiler has still put a block of its own at each.
    pub(super) fn note_untaken(&mut self, start: Point, is_jumped_to: bool) {
        let mut pending = vec![(start.at, start.it, is_jumped_to)];
        while let Some((at, it, is_jumped_to)) = pending.pop() {
            let is_new = !self.untaken.contains_key(&at.address()) && self.code.contains(&at.address());
            *self.untaken.entry(at.address()).or_default() |= is_jumped_to;
            let Some(index) = is_new.then(|| self.fetch(at, it)).flatten() else { continue };
            let (instruction, next_it) = &self.instructions[index];
            if let Flow::Jump(Some(target)) | Flow::ConditionalJump(Some(target)) = instruction.flow {
                pending.push((target, ItState::default(), true));
            }
            // Data may follow such a call.
            let never_returns = matches!(instruction.flow, Flow::Call(Some(to))
                if matches!(self.program.ending(tables::callee(self.program, to)), Ending::Never | Ending::Throws));
            if instruction.flow.falls_through() && (!never_returns || instruction.condition.is_some()) {
                pending.push((at.offset(instruction.len as i64), *next_it, false));
            }
        }
    }

    /// After a call that never returns, a compiler may leave reloads and a pop, but nothing that matters.
    fn expects_return(&mut self, next: Point) -> bool {
        let (sp, mut results) = (self.program.sp(), RegSet::from(self.program.abi.result));
        let following = Vec::from_iter(self.straight_line(next));
        following.into_iter().map(|index| &self.instructions[index].0).any(|instruction| {
            let stores = instruction.effects().iter().any(|effect| matches!(effect, Effect::Store { .. }));
            let passes_control = !matches!(instruction.flow, Flow::Next | Flow::Undefined | Flow::Breakpoint);
            let takes_result = !instruction.reads().and(results).is_empty();
            let compares = instruction.writes() == Reg::FLAGS.into() && !instruction.reads().contains(sp);
            results = results.minus(instruction.writes());
            stores || passes_control || takes_result || compares
        })
    }

    /// How far sp rises before anything is read from the stack.
    fn popped_after(&mut self, next: Point, state: &State) -> i32 {
        let (program, mut after) = (self.program, state.clone());
        let following = Vec::from_iter(self.straight_line(next));
        let mut popped = 0;
        for effect in following.into_iter().flat_map(|index| self.instructions[index].0.effects()) {
            if matches!(effect, Effect::Load { .. } | Effect::Store { .. }) {
                break;
            }
            after.apply(program, effect, 0);
            popped = popped.max(after.sp.above(state.sp).unwrap_or(0));
        }
        popped
    }
}
