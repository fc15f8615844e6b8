//! Lifts calls, with their records, and returns.

use jitrig_model::facts::{Holds, Level};
use jitrig_model::stack_map::{Location, MissingRecord, Saved, StackMap, interrupt_at};
use jitrig_targets::{Reg, RegSet};

use super::{ADDRESS, EPOCH, Lifter, Op, Operand};
use crate::flow::state::{Base, Slot, State, Value};
use crate::flow::{CallSite, Departure};
use crate::program::{Target, saved_registers};
use crate::values::graph::{Call, CallId, Graph, Listing, Node, Position, Storage, Usage, WrongSize};

impl<'a> Lifter<'_, 'a> {
    fn add_call(&mut self, target: Target, state: &State) -> CallId {
        let is_anchor = |&(reg, slot): &(Reg, Slot)| {
            slot.base == Base::Entry && self.program.image.convention.callee_saved.contains(reg)
        };
        self.graph.calls.push(Call {
            address: self.address,
            return_address: None,
            target,
            record: None,
            sp: state.sp,
            frame_pointer: state.frame_pointers().find(is_anchor),
            keeps: RegSet::EMPTY,
            listings: 0..0,
            refinement: None,
            constants: RegSet::EMPTY,
        });
        self.graph.calls.len() as CallId - 1
    }

    /// Every register that may be an argument is passed. The callee's summary tells which are.
    fn pass_registers(&mut self, call: CallId, target: Target, state: &State) -> Option<Slot> {
        let program = self.program;
        let registers: RegSet = match program.described(target).and_then(|callee| callee.arguments.as_ref()) {
            Some(known) => known.iter().map(|&(reg, _)| reg).collect(),
            None => {
                program.scratch(target).arguments | RegSet::from_iter(program.facts.arguments.iter().copied())
            }
        };
        let result_area = program.abi.result_area.filter(|_| program.described(target).is_none());
        let mut lowest_escaped = result_area.and_then(|reg| state.get(program, reg).frame_address());
        lowest_escaped.into_iter().for_each(|slot| self.escape(slot));
        for reg in registers.and(state.defined).iter() {
            if let Some(slot) = state.get(program, reg).frame_address() {
                self.escape(slot);
                lowest_escaped = Some(slot);
                self.graph.frame_arguments.push((call, Position::Register(reg)));
            }
            match self.operand(reg.into(), state) {
                Operand::Variable(from) => {
                    self.emit(Op::Pass { call, from, position: Position::Register(reg) })
                }
                _ => {
                    self.graph.calls[call as usize].constants =
                        self.graph.calls[call as usize].constants | reg
                }
            }
        }
        lowest_escaped
    }

    pub(super) fn lift_call(&mut self, site: CallSite<'a>, state: &State) {
        let (program, call) = (self.program, self.add_call(site.target, state));
        // Code that faults has not meant to pass anything.
        let escaped = match site.skipped_results {
            Some(_) => None,
            None => self.pass_registers(call, site.target, state),
        };
        let mut on_stack = std::mem::take(&mut self.outgoing);
        on_stack.retain(|_| matches!(site.target, Target::Function(_)));
        on_stack.extend(
            (0..site.popped).step_by(program.word() as usize).filter_map(|n| state.sp.plus(n.into())),
        );
        on_stack.sort_unstable();
        on_stack.dedup();
        let on_stack =
            Vec::from_iter(on_stack.into_iter().filter_map(|slot| Some((slot, slot.above(site.sp)?))));
        for &(slot, offset) in &on_stack {
            let from = self.read(slot);
            self.emit(Op::Pass { call, from, position: Position::Stack(offset) });
            if state.in_slot(slot).frame_address().is_some() {
                self.graph.frame_arguments.push((call, Position::Stack(offset)));
            }
        }
        if self.layout.is_none() {
            self.write_frame(escaped);
        }

        self.suspend(call, site, state);
        let needs_no_record = match program.image.rules.missing_record {
            MissingRecord::NoRoots => true,
            MissingRecord::FaultInMappedFunctions => program.records_of(self.function).is_empty(),
            _ => false,
        };
        let collects = program.described(site.target).map(|callee| callee.collects);
        let is_safepoint = match site.record {
            Some(_) => !program.only_throws(site.target),
            None => collects.map_or(needs_no_record, |level| {
                level == Level::Suspect || needs_no_record && level > Level::None
            }),
        };
        if is_safepoint {
            self.collect(call);
            for &(slot, offset) in &on_stack {
                let from = self.read(slot);
                let is_popped = slot.above(state.sp).is_some_and(|distance| distance < site.popped);
                self.emit(Op::Use(from, Usage::KeptArgument { call, offset, is_popped }));
            }
        }
        let accesses = self.registers.last_mut().expect("a block has been started");
        accesses.writes = accesses.writes | RegSet::span(0, Reg::FLAGS.0).minus(site.keeps);
        self.emit(Op::Clobber(call));
        self.define_results(call, site.target, site.keeps);
        for reg in site.skipped_results.unwrap_or_default().minus(site.keeps).iter() {
            self.define(reg, Node::Opaque);
        }
    }

    pub(super) fn lift_interrupt(&mut self, record: &'a StackMap, state: &State) {
        let (address, target, sp) = (self.address, Target::Interrupt, state.sp);
        let (call, keeps) = (self.add_call(target, state), self.program.keeps(target, None));
        let (return_address, record) = (interrupt_at(address), Some(record));
        let site =
            CallSite { address, return_address, target, record, sp, keeps, popped: 0, skipped_results: None };
        self.suspend(call, site, state);
        self.collect(call);
        let lowest_safe = Slot { offset: sp.offset - self.program.abi.red_zone as i32, ..sp };
        for slot in Vec::from_iter(self.written.range(Slot { offset: i32::MIN, ..sp }..lowest_safe).copied())
        {
            let variable = self.write(slot);
            self.emit(Op::Overwrite(call, variable));
        }
    }

    /// Reads what the site's record names.
    fn suspend(&mut self, call: CallId, site: CallSite<'a>, state: &State) {
        let first = self.graph.listings.len() as u32;
        if let Some(record) = site.record {
            self.list(record, state);
            self.describe_frame(call, record, state);
        }
        let own = &mut self.graph.calls[call as usize];
        (own.return_address, own.record, own.keeps) = (Some(site.return_address), site.record, site.keeps);
        own.listings = first..self.graph.listings.len() as u32;
    }

    fn collect(&mut self, call: CallId) {
        self.access(EPOCH, true);
        for index in self.graph.calls[call as usize].listings.clone() {
            self.write(self.graph.listings[index as usize].storage);
        }
        self.emit(Op::Collect(call));
    }

    fn define_results(&mut self, call: CallId, target: Target, keeps: RegSet) {
        let (program, is_described) = (self.program, self.program.described(target).is_some());
        for (reg, holds) in program.results(target).filter(|&(reg, _)| is_described || !keeps.contains(reg)) {
            let is_first = reg == program.facts.results[0];
            let is_seen = matches!(target, Target::Function(_)) && program.facts.has_private_conventions;
            let is_further = !is_first && is_seen && reg.is_general();
            self.define(
                reg,
                if is_further { Node::FurtherResult(call, reg) } else { result(call, holds, is_first) },
            );
        }
    }

    fn resolve(&mut self, location: Location, state: &State) -> Option<Storage> {
        let (base, offset) = match location {
            Location::Register(reg) => return Some(reg.into()),
            Location::Memory { base, offset } => (base, offset),
        };
        let cause = match state.get(self.program, base) {
            Value::Frame(Slot { base: Base::Joined(_), .. }) => "sp has two values".to_owned(),
            Value::Frame(slot) => return slot.plus(offset.into()).map(Storage::Slot).or(Some(slot.into())),
            _ => format!("{} is not known to point into the frame", self.program.abi.name(base)),
        };
        let place = self.program.image.symbols.describe(self.address);
        self.obstacle.get_or_insert(format!("at {place}, {cause}"));
        None
    }

    fn list(&mut self, record: &StackMap, state: &State) {
        let wide = record.roots.iter().map(|&root| (root, false));
        let narrow = record.narrow.iter().map(|&root| (root, true));
        let derived = record.derived.iter().map(|derived| (derived.pointer, false));
        for (location, is_narrow) in wide.chain(narrow).chain(derived) {
            if let Some(storage) = self.resolve(location, state) {
                let variable = self.read(storage);
                self.emit(Op::List(self.graph.listings.len() as u32, variable));
                self.graph.listings.push(Listing {
                    location,
                    storage,
                    is_narrow,
                    before: Graph::OPAQUE,
                    after: Graph::OPAQUE,
                });
            }
        }
    }

    /// Notes what the frame holds wherever the record says that it keeps something of the caller's.
    fn describe_frame(&mut self, call: CallId, record: &StackMap, state: &State) {
        let Some(rule) = &record.frame else { return };
        let (base, stated) = rule.caller_sp;
        let Some(Storage::Slot(at)) = self.resolve(Location::Memory { base, offset: 0 }, state) else {
            return;
        };
        if at.base != Base::Entry {
            return;
        } else if ![0, self.program.linkage[self.function].pops]
            .map(i64::from)
            .contains(&(stated + i64::from(at.offset)))
        {
            return self.graph.wrong_sizes.push(WrongSize { call, stated, actual: -i64::from(at.offset) });
        }
        let registers = rule.saved.iter().map(|&(reg, saved)| (Some(reg), saved));
        for (register, saved) in [(None, rule.return_address)].into_iter().chain(registers) {
            let storage = match saved {
                Saved::At(location) => self.resolve(location, state),
                Saved::FromCallerSp(offset) => at.plus(stated + i64::from(offset)).map(Storage::Slot),
            };
            if let Some(storage) = storage {
                let from = self.read(storage);
                self.emit(Op::Keep { call, register, from });
            }
        }
        let unsaved = self.program.image.convention.callee_saved.minus(saved_registers(Some(record)));
        unsaved.iter().for_each(|reg| _ = self.read(reg));
        self.emit(Op::KeepInPlace(call, unsaved));
    }

    pub(super) fn lift_departure(&mut self, how: Departure, state: &State) {
        let (program, first_result) = (self.program, self.program.facts.results[0]);
        match how {
            Departure::Throw => return,
            Departure::Return => {}
            Departure::TailCall(target) => {
                let call = self.add_call(target, state);
                self.pass_registers(call, target, state);
                let holds = program.results(target).find(|&(reg, _)| reg == first_result);
                let node = holds.map_or(Node::Unmoving, |(_, holds)| result(call, holds, true));
                // A conditional tail call leaves the registers alone on its other edge.
                self.access(ADDRESS, true);
                self.emit(Op::Define(ADDRESS, node));
                return self.emit(Op::Return(ADDRESS));
            }
        }
        if state.defined.contains(first_result) {
            let variable = self.read(first_result);
            self.emit(Op::Return(variable));
        }
        if !program.facts.has_private_conventions {
            return;
        }
        let scratch =
            program.abi.registers().minus(program.image.convention.callee_saved | program.facts.reserved);
        for reg in scratch.without(program.sp()).iter() {
            if state.defined.contains(reg) {
                self.read(reg);
                self.emit(Op::AtReturn(reg));
            } else {
                self.graph.left_to_callees = self.graph.left_to_callees | reg;
            }
        }
    }
}

fn result(call: CallId, holds: Holds, is_followed: bool) -> Node {
    match holds {
        Holds::NewObject => Node::Allocation,
        Holds::Integer => Node::Unmoving,
        Holds::ReturnAddress => Node::ReturnAddress,
        Holds::Anything if is_followed => Node::Result(call),
        Holds::Anything => Node::Opaque,
    }
}
