//! Runs one block: its instructions on the state, and its last one's edges.

use jitrig_model::facts::Ending;
use jitrig_model::stack_map::{StackMap, interrupt_at};
use jitrig_model::typing::Declared;
use jitrig_targets::{CodeAddress, Condition, Effect, Flow, Instruction, Reg, RegSet};

use super::state::{Base, Slot, State, Value};
use super::{BlockId, ControlFlow, Flags, Point, tables};
use crate::program::{Program, Target};

#[derive(Clone, Copy, Debug)]
pub struct CallSite<'a> {
    pub address: u64,
    pub return_address: u64,
    pub target: Target,
    pub record: Option<&'a StackMap>,
    /// sp before the call.
    pub sp: Slot,
    pub keeps: RegSet,
    /// The bytes that the caller pops as soon as the call has returned.
    pub popped: i32,
    /// For a call of the null trap, what the instruction would have written. The trap may do so in its place.
    pub skipped_results: Option<RegSet>,
}

/// How control leaves the function.
#[derive(Clone, Copy, Debug)]
pub enum Departure {
    Return,
    TailCall(Target),
    Throw,
}

/// Is shown a block, each part with the state before it. The search itself observes nothing.
pub trait Observer<'a> {
    const IS_REPLAY: bool = true;

    fn effect(&mut self, _instruction: &Instruction, _effect: &Effect, _before: &State) {}
    /// sp is as the call's record has it.
    fn call(&mut self, _site: CallSite<'a>, _before: &State) {}
    /// The collector may stop the thread before the instruction at `pc`.
    fn interrupt(&mut self, _pc: u64, _record: &'a StackMap, _state: &State) {}
    /// Control arrives from an unknown place, with anything in the registers and the frame.
    fn forget(&mut self) {}
    /// The constant that has just been put in a register is a reference, which a collector rewrites.
    fn embed_reference(&mut self, _reg: Reg) {}
    fn depart(&mut self, _address: u64, _how: Departure, _state: &State) {}
    fn branch(&mut self, _address: u64, _condition: Condition) {}
}

impl Observer<'_> for () {
    const IS_REPLAY: bool = false;
}

/// A run through one block.
pub(super) struct Path {
    pub block: BlockId,
    /// The return address of the last call.
    pub after_call: Option<u64>,
    pub point: Point,
    pub state: State,
    /// Where there is a null trap, the registers whose values owe nothing to other blocks.
    pub made_here: RegSet,
}

impl Path {
    fn new(block: BlockId, point: Point, state: State) -> Path {
        Path { block, after_call: None, point, state, made_here: RegSet::EMPTY }
    }
}

impl<'a> ControlFlow<'_, 'a> {
    pub(super) fn run<O: Observer<'a>>(&mut self, block: BlockId, observer: &mut O) {
        let own = &mut self.blocks[block as usize];
        own.edges.clear();
        let mut path = Path::new(block, own.start, own.state.clone());
        if block == 0 {
            self.connect(&path, path.point, &path.state, None);
            return self.connect_side_entries(&path);
        } else if path.point.arrives {
            return self.arrive(path, observer);
        } else if path.point.faults == Some(true) {
            self.trap(path, observer);
            return;
        }
        while let Some(next) = self.step(&mut path, observer) {
            if self.leaders.get(next).is_some() || self.instructions.len() > super::MAX_INSTRUCTIONS {
                self.connect(&path, next, &path.state, None);
                return;
            } else if !O::IS_REPLAY {
                self.owners.insert(next, block);
            }
            path.point = next;
        }
    }

    /// Runs one instruction. Gives the next point, unless the block ends here.
    fn step<O: Observer<'a>>(&mut self, path: &mut Path, observer: &mut O) -> Option<Point> {
        let (program, point) = (self.program, path.point);
        self.visits += usize::from(!O::IS_REPLAY);
        let Some(index) = self.fetch(point.at, point.it) else {
            return self.obstruct::<O>(point, "there is no instruction");
        };
        if let Some(targets) =
            program.facts.diversions.get(&point.at.address()).filter(|_| !point.is_undiverted)
        {
            self.connect(path, Point { is_undiverted: true, ..point }, &path.state, None);
            targets.iter().for_each(|&to| self.jump(path, Point::new(point.at.at(to)), None, observer));
            return None;
        }
        if O::IS_REPLAY
            && !program.image.interruptible.is_empty()
            && let Some(record) = program.record(interrupt_at(point.at.address()))
        {
            observer.interrupt(point.at.address(), record, &path.state);
        }
        let (instruction, next_it) = &self.instructions[index];
        let (flow, condition) = (instruction.flow, instruction.condition);
        let mut next = Point {
            at: point.at.offset(instruction.len as i64),
            it: *next_it,
            is_undiverted: false,
            faults: None,
            ..point
        };
        if let Flow::ConditionalJump(Some(target)) = flow {
            self.apply(path, index, observer);
            condition.into_iter().for_each(|condition| observer.branch(point.at.address(), condition));
            let taken = Point { flags: point.flags, ..Point::new(target) };
            for (to, holds) in [(next, false), (taken, true)] {
                let flags = match condition {
                    Some(Condition::Flags(relation)) => point.flags.given(relation, holds),
                    _ => Some(Flags::ANY),
                };
                if let Some(flags) = flags {
                    let guard = condition.map(|condition| (condition, holds));
                    self.jump(path, Point { flags, ..to }, guard, observer);
                } else if program.facts.omits_dead_ends {
                    self.note_untaken(to, holds);
                }
            }
            return None;
        }
        if let Some(condition @ Condition::Flags(relation)) = condition {
            match [true, false].map(|holds| point.flags.given(relation, holds)) {
                [None, _] => return self.fall_through(path, next, observer),
                [Some(if_so), Some(if_not)] if if_so != if_not => {
                    observer.branch(point.at.address(), condition);
                    for (flags, holds) in [(if_so, true), (if_not, false)] {
                        self.connect(path, Point { flags, ..point }, &path.state, Some((condition, holds)));
                    }
                    return None;
                }
                [Some(_), None] if flow != Flow::Next && program.facts.omits_dead_ends => {
                    self.note_untaken(next, false)
                }
                _ => {}
            }
        }
        if self.instructions[index].0.is_unknown() && !matches!(flow, Flow::Undefined | Flow::Breakpoint) {
            let text = if O::IS_REPLAY { self.instructions[index].0.text() } else { String::new() };
            return self.obstruct::<O>(point, &format!("the effects of `{text}` are not known"));
        }
        if program.image.null_trap.is_some()
            && point.faults.is_none()
            && self.forks_at_null(path, index, observer)
        {
            return None;
        }
        let target = self.apply(path, index, observer);
        if point.flags != Flags::ANY && self.instructions[index].0.writes().contains(Reg::FLAGS) {
            next.flags = Flags::ANY;
        }
        match flow {
            Flow::Next if program.patched_calls.contains(&next.at.address()) => {
                self.call(path, Target::Indirect, next, observer)
            }
            Flow::Next
                if self.instructions[index].0.is_nop() && program.record(next.at.address()).is_some() =>
            {
                self.call(path, Target::PatchArea, next, observer)
            }
            Flow::Next => self.fall_through(path, next, observer),
            Flow::Call(direct) => {
                let to = match (direct, target) {
                    (None, _) if let Some(&[to]) = self.stated_targets(point) => Some(point.at.at(to)),
                    (None, Value::Constant(bits)) => Some(CodeAddress::new(program.image.isa, bits)),
                    // Only the linker writes an import's address.
                    (None, Value::Initial(bits)) if program.image.segment_at(bits).is_none() => {
                        Some(CodeAddress::new(program.image.isa, bits))
                    }
                    _ => direct,
                };
                let is_inner =
                    |to: &CodeAddress| to.address() != self.code.start && self.code.contains(&to.address());
                if let Some(inner) =
                    to.filter(is_inner).filter(|_| program.record(next.at.address()).is_none())
                {
                    return self.call_inner(path, inner, next);
                }
                let target = to.map_or(Target::Indirect, |to| tables::callee(program, to));
                match program.inlined(target) {
                    Some(helper) => self.inline(path, index, next.at.at(helper), next, observer),
                    None => self.call(path, target, next, observer),
                }
            }
            Flow::Jump(Some(target)) => {
                let to = Point { flags: next.flags, ..Point::new(target) };
                self.jump(path, to, None, observer);
                None
            }
            Flow::Jump(None) | Flow::ConditionalJump(_) | Flow::Return => {
                self.jump_indirectly(path, target, self.instructions[index].0.returns(), observer);
                None
            }
            Flow::Breakpoint | Flow::Undefined => None,
        }
    }

    /// Gives what the instruction leaves in [`Reg::TARGET`].
    fn apply<O: Observer<'a>>(&mut self, path: &mut Path, index: usize, observer: &mut O) -> Value {
        let (program, instruction, sp) = (self.program, &self.instructions[index].0, path.state.sp);
        for effect in instruction.effects() {
            observer.effect(instruction, effect, &path.state);
            if O::IS_REPLAY {
                self.survey.referenced.extend(path.state.referenced(program, effect));
            }
            path.state.apply(program, effect, index as u32);
        }
        if let Some(typing) = &program.facts.typing
            && let Some(reg) = instruction.writes().and(RegSet::GENERAL).iter().next()
            && matches!(path.state.get(program, reg), Value::Constant(_))
            && typing.results.get(&instruction.address) == Some(&Declared::Reference)
        {
            path.state.set(program, reg, Value::Unknown, 0);
            observer.embed_reference(reg);
        }
        let target = path.state.get(program, Reg::TARGET);
        path.state.end_instruction(sp);
        target
    }

    pub(super) fn obstruct<O: Observer<'a>>(&mut self, point: Point, cause: &str) -> Option<Point> {
        if O::IS_REPLAY && self.survey.obstacle.is_none() {
            let place = self.program.image.symbols.describe(point.at.address());
            self.survey.obstacle = Some(format!("at {place}, {cause}"));
        }
        None
    }

    /// Past the function's end, code after a call is not reached, and any other enters the next function.
    pub(super) fn fall_through(
        &mut self,
        path: &mut Path,
        next: Point,
        observer: &mut impl Observer<'a>,
    ) -> Option<Point> {
        if next.at.address() != self.code.end {
            let settled = self.settled(next);
            // Paths that knew different flags meet again here.
            if settled.flags == path.point.flags {
                return Some(settled);
            }
            self.connect(path, settled, &path.state, None);
        } else if path.after_call.is_none() && self.program.image.symbols.function_at(self.code.end).is_some()
        {
            self.jump(path, next, None, observer);
        }
        None
    }

    fn stated_targets(&self, point: Point) -> Option<&'a [u64]> {
        self.program.image.indirect_targets.get(&point.at.address()).map(Vec::as_slice)
    }

    pub(super) fn entry_sp(&self) -> Slot {
        self.blocks[0].state.sp
    }

    /// Where callees pop their arguments, a tail call resizes those and so moves sp.
    fn has_no_frame(&self, state: &State) -> bool {
        let Program { facts, image, .. } = self.program;
        state.sp == self.entry_sp()
            || (facts.callees_pop || !image.popping_calls.is_empty()) && state.can_return(self.program)
    }

    fn jump<O: Observer<'a>>(
        &mut self,
        path: &Path,
        to: Point,
        guard: Option<(Condition, bool)>,
        observer: &mut O,
    ) {
        let (program, address) = (self.program, to.at.address());
        if address == self.code.end && guard.is_some_and(|(_, holds)| !holds) {
            return;
        }
        if !self.code.contains(&address) && !self.comes_back(to) {
            let target = tables::callee(program, to.at);
            let is_entry = target != Target::Foreign(address)
                || program
                    .image
                    .symbols
                    .function_at(address)
                    .is_none_or(|function| function.address == address);
            let has_no_frame = self.has_no_frame(&path.state);
            match target {
                _ if is_entry && has_no_frame => {
                    return self.depart(path, Departure::TailCall(target), observer);
                }
                Target::Foreign(_) if is_entry => return self.throw(path, observer),
                // Code in the middle of another function has that function's frame.
                _ if has_no_frame && self.code.contains(&path.point.at.address()) => {
                    return self.depart(path, Departure::TailCall(Target::Indirect), observer);
                }
                Target::Function(id) if O::IS_REPLAY => self.survey.continues_in.push(id),
                _ => {}
            }
        }
        let mut to = self.settled(Point { handler: None, ..to });
        if let Some((handler, _)) = self.pushed_handler(&path.state)
            && let Some(index) = self.fetch(to.at, to.it)
            && let Flow::Call(Some(callee)) = self.instructions[index].0.flow
            && program.ending(tables::callee(program, callee)) == Ending::Throws
        {
            to.handler = Some(handler);
        }
        let block = self.connect(path, to, &path.state, guard);
        self.blocks[block as usize].is_jumped_to = true;
    }

    /// Whether a linker has moved one instruction out to here, as it does for a processor's erratum.
    fn comes_back(&mut self, to: Point) -> bool {
        let Some(moved) =
            self.fetch(to.at, to.it).filter(|&index| self.instructions[index].0.flow == Flow::Next)
        else {
            return false;
        };
        let next = self.fetch(to.at.offset(self.instructions[moved].0.len as i64), to.it);
        let is_inside = |address: u64| address != self.code.start && self.code.contains(&address);
        next.is_some_and(|next| matches!(self.instructions[next].0.flow, Flow::Jump(Some(back)) if is_inside(back.address())))
    }

    fn jump_indirectly<O: Observer<'a>>(
        &mut self,
        path: &Path,
        target: Value,
        is_return: bool,
        observer: &mut O,
    ) {
        let (program, sp) = (self.program, path.state.sp);
        if let Value::Constant(bits) = target {
            let to = CodeAddress::new(program.image.isa, bits);
            let to = match self.code.contains(&to.address()) {
                true => path.point.at.at(to.address()),
                false => to,
            };
            return self.jump(path, Point::new(to), None, observer);
        }
        if let Some(targets) = self.stated_targets(path.point) {
            for &to in targets {
                self.jump(path, Point::new(path.point.at.at(to)), None, observer);
            }
        } else if let Some(table) = tables::resolve(program, target, path.point.at, &self.code) {
            // A table that was read too far may spoil the states that lead to it, so it is noted at once.
            self.survey.guessed_tables.extend(table.guessed);
            for to in table.targets {
                self.jump(path, Point::new(to), None, observer);
            }
        } else if matches!(sp.base, Base::Loaded(_))
            || program.facts.pushes_handlers && sp.base != Base::Entry
        {
            self.throw(path, observer);
        } else if self.has_no_frame(&path.state)
            && target != Value::ReturnAddress
            && !(is_return && program.abi.link.is_some())
        {
            self.depart(path, Departure::TailCall(Target::Indirect), observer);
        } else if sp.base == Base::Entry && sp.offset > 0 && target != Value::ReturnAddress {
            self.obstruct::<O>(path.point, "it pops a frame that it did not build, as a handler does");
        } else if is_return || target == Value::ReturnAddress {
            if matches!(sp.base, Base::Entry | Base::Joined(_)) && target != Value::ReturnAddress {
                self.is_unbalanced = true;
                // A link register may be reloaded from elsewhere, as from a shadow stack.
                if !program.image.popping_calls.is_empty() && (sp.offset != 0 || program.abi.link.is_none()) {
                    self.obstruct::<O>(
                        path.point,
                        "sp does not balance, as if a callee popped its arguments",
                    );
                }
            }
            if O::IS_REPLAY && sp.base == Base::Entry {
                self.survey.pops = self.survey.pops.max(sp.offset);
                self.survey.resumes_caller |= target == Value::ReturnAddress;
            }
            self.depart(path, Departure::Return, observer);
        } else {
            self.obstruct::<O>(path.point, "the targets of an indirect jump are not known");
        }
    }

    fn depart<O: Observer<'a>>(&mut self, path: &Path, how: Departure, observer: &mut O) {
        self.survey.returns |= O::IS_REPLAY && !matches!(how, Departure::Throw);
        if let (true, Departure::TailCall(target)) = (O::IS_REPLAY, how) {
            self.survey.resumes_caller |=
                self.program.resumes_caller(target) && path.state.can_return(self.program);
            if let (pops @ 1.., Some(moved)) =
                (self.program.pops(target), path.state.sp.above(self.entry_sp()))
            {
                self.survey.pops = self.survey.pops.max(moved + pops);
            }
        }
        observer.depart(path.point.at.address(), how, &path.state);
    }

    fn throw(&mut self, path: &Path, observer: &mut impl Observer<'a>) {
        self.depart(path, Departure::Throw, observer);
        if let Some((handler, sp)) = self.pushed_handler(&path.state) {
            self.catch(path, handler, sp, self.program.facts.reserved);
        }
    }

    pub(super) fn catch(&mut self, path: &Path, handler: CodeAddress, sp: Slot, keeps: RegSet) {
        let mut state = path.state.clone();
        state.clobber_all_but(keeps);
        state.defined = state.defined | RegSet::from_iter(self.program.facts.results.iter().copied());
        if self.program.facts.pushes_handlers {
            state.forget_frame_pointers();
        }
        state.sp = sp;
        state.end_instruction(path.state.sp);
        let path = Path::new(path.block, path.point, state);
        let block = self.connect(&path, Point::new(handler), &path.state, None);
        (self.blocks[block as usize].catches, self.blocks[block as usize].is_jumped_to) = (true, true);
    }
}
