//! The weak model: how far a thread's fetches and loads may lag behind what it has seen.
//!
//! Each value that the thread computes carries the horizon of the loads that it depends on. An
//! access may miss any store beyond its *floor*, which barriers, acquires and dependencies raise.
//! Only the order of a patcher's stores against one thread's accesses is modelled.

use std::collections::BTreeMap;
use std::ops::Range;

use jitrig_targets::patch::rules::{Nuance, flags_satisfy};
use jitrig_targets::{
    CodeAddress, Condition, Effect, Fence, Flow, Instruction, ItState, Reg, RegSet, decode,
};
use rustc_hash::FxHashMap;

use super::patched_code::PatchedCode;
use super::thread::Log;
use super::view::{Horizon, View};
use jitrig_model::error::{Result, bail};
use jitrig_vm::machine::{AccessKind, Executed, MemoryAccess};

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Lag {
    /// The floor of later fetches, and that of later loads.
    pub fetched: View,
    pub loaded: View,
    /// Of all loads so far.
    read: Horizon,
    /// Of the loads that an `isb` would wait for.
    awaited: Horizon,
    /// Of the loads before the last release.
    released: Horizon,
    registers: BTreeMap<Reg, Dependency>,
    /// By byte, of what the thread has stored.
    memory: BTreeMap<u64, Dependency>,
}

/// The loads that a value comes from.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Dependency {
    /// Those that it is computed from, which an access at that address must follow.
    computed: Horizon,
    /// With those that only select it, which an `isb` can wait for too.
    any: Horizon,
}

impl Dependency {
    fn on(horizon: Horizon) -> Self {
        Dependency { computed: horizon, any: horizon }
    }

    fn join(self, other: Self) -> Self {
        Dependency { computed: self.computed.join(other.computed), any: self.any.join(other.any) }
    }

    fn selected_by(self, condition: Self) -> Self {
        Dependency { any: self.any.join(condition.any), ..self }
    }
}

/// Instructions by their place and bytes.
#[derive(Default)]
pub(super) struct Decoded(FxHashMap<(u64, ItState, Vec<u8>), Instruction>);

impl Lag {
    /// The thread has fetched an instruction's bytes as `view` has them.
    pub fn note_fetch(&mut self, code: &PatchedCode, view: &View, range: &Range<u64>) {
        let view =
            code.order.suppliers(view, range).fold(view.clone(), |view, atom| code.order.see(&view, atom));
        self.fetched = code.order.join(&self.fetched, &view);
        self.loaded = code.order.join(&self.loaded, &view);
    }

    /// The thread loads `range` as `view` has it, and will never find older bytes there.
    pub fn note_load(&mut self, code: &PatchedCode, view: &View, range: &Range<u64>) {
        for atom in code.order.suppliers(view, range) {
            let own = View { horizon: Horizon::default(), ..code.order.atoms[atom].implies.clone() };
            self.loaded = code.order.join(&self.loaded, &own);
        }
    }

    /// Takes in what the patcher has done to every thread, up to `seen`.
    pub fn note_seen(&mut self, code: &PatchedCode, seen: &View) {
        raise(code, &mut self.fetched, code.synced(seen.horizon));
        raise(code, &mut self.loaded, code.fenced(seen.horizon));
        if code.image.isa.patch_rules().is_coherent() {
            (self.loaded, self.awaited) = (seen.clone(), seen.horizon);
        }
    }

    /// The floor of the loads of `instruction`, which is about to run.
    pub fn floor_of(&self, code: &PatchedCode, instruction: &Instruction) -> View {
        let mut ahead = Lag { registers: self.registers.clone(), ..Lag::default() };
        let mut floor = self.loaded.clone();
        for effect in instruction.effects() {
            match *effect {
                Effect::Load { address, ordering, .. } => {
                    let nuance = (code.image.isa.patch_rules().nuance)(instruction);
                    let follows = ordering.acquire && nuance != Some(Nuance::PassesReleases);
                    let released = if follows { self.released } else { Horizon::default() };
                    raise(code, &mut floor, ahead.of(address.reads()).computed.join(released));
                }
                _ => ahead.set(effect.writes(), ahead.of(effect.reads())),
            }
        }
        floor
    }

    /// Follows the instructions that the thread has run.
    pub fn follow(&mut self, code: &PatchedCode, log: &Log, decoded: &mut Decoded) -> Result<()> {
        for (index, ran) in log.executed.iter().enumerate() {
            let end = log.executed.get(index + 1).map_or(log.accesses.len(), |next| next.accesses_before);
            let bytes = code.bytes(&self.fetched, &code.window(ran.pc));
            let instruction = decoded.0.entry((ran.pc, ran.it, bytes)).or_insert_with_key(|(_, _, bytes)| {
                let at = CodeAddress::new(code.image.isa, ran.pc);
                let known = decode(code.image.isa, bytes, at, &mut ran.it.clone());
                known.unwrap_or_else(|| Instruction::missing(at.address(), bytes))
            });
            if !code.image.isa.patch_rules().is_coherent() {
                self.execute(code, instruction, ran, &log.accesses[ran.accesses_before..end])?;
            } else if instruction.effects().contains(&Effect::Fence(Fence::Instruction)) {
                raise(code, &mut self.fetched, self.awaited);
            }
        }
        let abi = code.image.isa.abi();
        if let Some(call) = &log.import {
            if let Some((from, to)) = &call.copies {
                let copied =
                    self.memory.range(from.clone()).map(|(at, &own)| (to.wrapping_add(at - from.start), own));
                let copied = Vec::from_iter(copied);
                self.memory.retain(|at, _| at.wrapping_sub(*to) >= from.end - from.start);
                self.memory.extend(copied);
            }
            let arguments = self.of(call.arguments);
            self.set(abi.caller_saved(), Dependency::default());
            self.set(abi.result.into(), arguments);
        }
        self.forget_what_both_floors_hold();
        Ok(())
    }

    fn execute(
        &mut self,
        code: &PatchedCode,
        instruction: &Instruction,
        ran: &Executed,
        accesses: &[MemoryAccess],
    ) -> Result<()> {
        let holds = |condition| match condition {
            Condition::Flags(relation) => flags_satisfy(ran.flags, relation),
            Condition::Bits { .. } => true,
        };
        let condition = self.of(instruction.condition.map_or(RegSet::EMPTY, Condition::reads));
        if instruction.flow != Flow::Next {
            self.awaited = self.awaited.join(condition.any);
        }
        if instruction.condition.is_none_or(holds) {
            self.apply_effects(code, instruction, &holds, accesses)?;
        }
        // A conditional instruction selects between its result and what was there.
        for reg in instruction.writes().minus(RegSet::TEMPORARIES | Reg::TARGET).iter() {
            self.set(reg.into(), self.of(reg.into()).selected_by(condition));
        }
        Ok(())
    }

    fn apply_effects(
        &mut self,
        code: &PatchedCode,
        instruction: &Instruction,
        holds: &dyn Fn(Condition) -> bool,
        accesses: &[MemoryAccess],
    ) -> Result<()> {
        let of_kind =
            |kind| accesses.iter().filter(move |access| access.kind == kind).map(MemoryAccess::range);
        let count =
            |is_wanted: fn(&Effect) -> bool| instruction.effects().iter().filter(|e| is_wanted(e)).count();
        let mut loads = Shares::new(of_kind(AccessKind::Read), count(|e| matches!(e, Effect::Load { .. })));
        let mut stores =
            Shares::new(of_kind(AccessKind::Write), count(|e| matches!(e, Effect::Store { .. })));
        let (floor, mut has_acquired) = (self.floor_of(code, instruction), false);
        for effect in instruction.effects() {
            match *effect {
                Effect::Load { to, address, ordering, .. } => {
                    let value = loads.next().iter().fold(Dependency::on(floor.horizon), |value, range| {
                        value.join(self.found(code, &floor, range))
                    });
                    self.awaited = self.awaited.join(self.of(address.reads()).any);
                    self.read = self.read.join(value.computed);
                    self.set(to.into(), value);
                    if ordering.acquire {
                        has_acquired = true;
                        raise(code, &mut self.loaded, value.computed);
                    }
                }
                Effect::Store { address, ordering, .. } => {
                    let value = self.of(effect.reads());
                    self.memory.extend(stores.next().iter().cloned().flatten().map(|at| (at, value)));
                    self.awaited = self.awaited.join(self.of(address.reads()).any);
                    if ordering.release {
                        self.released = self.read;
                    }
                    if ordering.release && has_acquired {
                        raise(code, &mut self.loaded, self.read);
                    }
                }
                Effect::Select { to, condition, then, otherwise, .. } => {
                    let chosen = self.of(if holds(condition) { then } else { otherwise }.reads());
                    self.set(to.into(), chosen.selected_by(self.of(condition.reads())));
                }
                Effect::Fence(Fence::Memory { loads: true, shared: true, completes, .. }) => {
                    raise(code, &mut self.loaded, self.read);
                    self.awaited = if completes { self.awaited.join(self.read) } else { self.awaited };
                }
                Effect::Fence(Fence::Instruction) => {
                    raise(code, &mut self.fetched, self.awaited);
                    raise(code, &mut self.loaded, self.awaited);
                }
                Effect::Unknown => bail!(
                    "not checkable: the weak model cannot follow `{}` at {}",
                    code.text(instruction),
                    code.place(instruction.address)
                ),
                _ => self.set(effect.writes(), self.of(effect.reads() | instruction.awaits)),
            }
        }
        self.awaited = self.awaited.join(self.of(Reg::TARGET.into()).any);
        self.set(RegSet::TEMPORARIES | Reg::TARGET, Dependency::default());
        if let (Flow::Call(_), Some(link)) = (instruction.flow, code.image.isa.abi().link) {
            self.set(link.into(), Dependency::default());
        }
        Ok(())
    }

    /// The horizon of the stores, the patcher's or the thread's own, that a load finds.
    fn found(&self, code: &PatchedCode, floor: &View, range: &Range<u64>) -> Dependency {
        let patched = code.order.suppliers(floor, range).map(|atom| code.order.atoms[atom].implies.horizon);
        patched
            .map(Dependency::on)
            .chain(self.memory.range(range.clone()).map(|entry| *entry.1))
            .fold(Dependency::default(), Dependency::join)
    }

    fn of(&self, registers: RegSet) -> Dependency {
        let held = self.registers.iter().filter(|(reg, _)| registers.contains(**reg));
        held.fold(Dependency::default(), |all, (_, &own)| all.join(own))
    }

    fn set(&mut self, registers: RegSet, dependency: Dependency) {
        self.registers.extend(registers.iter().map(|reg| (reg, dependency)));
    }

    fn forget_what_both_floors_hold(&mut self) {
        let floors = [self.fetched.horizon, self.loaded.horizon];
        let is_news = |own: &mut Dependency| !floors.iter().all(|&floor| own.any.is_within(floor));
        self.registers.retain(|_, own| is_news(own));
        self.memory.retain(|_, own| is_news(own));
    }
}

fn raise(code: &PatchedCode, floor: &mut View, horizon: Horizon) {
    if !horizon.is_within(floor.horizon) {
        *floor = code.order.join(floor, &View::up_to(horizon));
    }
}

/// An instruction's accesses, shared out among its effects: one each if they match, or else all.
struct Shares {
    ranges: Vec<Range<u64>>,
    next: Option<usize>,
}

impl Shares {
    fn new(ranges: impl Iterator<Item = Range<u64>>, effects: usize) -> Self {
        let ranges: Vec<_> = ranges.collect();
        Shares { next: (ranges.len() == effects).then_some(0), ranges }
    }

    fn next(&mut self) -> &[Range<u64>] {
        match &mut self.next {
            Some(next) => std::slice::from_ref(&self.ranges[std::mem::replace(next, *next + 1)]),
            None => &self.ranges,
        }
    }
}
