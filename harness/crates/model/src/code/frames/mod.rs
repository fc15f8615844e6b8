//! Works out a function's frame from its code, for code that has no unwind table.
//!
//! It follows the control flow from the entry, tracking sp, the frame pointer and the first store
//! of each callee-saved register. That suits compiled code, which saves a register before it uses
//! it. Where sp cannot be followed and there is no frame pointer, it says nothing.

mod visited;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jitrig_targets::{
    Abi, CodeAddress, Condition, Effect, Flow, Instruction, Isa, ItState, Reg, Relation, Source, Sum, decode,
};
use rustc_hash::FxHashMap;

use visited::Visited;

/// A frame, before one instruction runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The caller's sp is this register's value plus this many bytes.
    pub caller_sp: (Reg, i64),
    /// The same, from the frame pointer, if one is set up.
    pub frame_pointer: Option<(Reg, i64)>,
    /// Its offset from the caller's sp; `None` while it is only in the link register.
    pub return_address: Option<i32>,
    /// The caller's registers, with their offsets from the caller's sp.
    pub saved: Vec<(Reg, i32)>,
}

/// sp and the frame pointer are offsets from the caller's sp, where known.
#[derive(Clone, PartialEq, Eq)]
struct State {
    sp: Option<i64>,
    fp: Option<i64>,
    saved: Vec<(Reg, i32)>,
    it: ItState,
    /// What the flags say on this path, through a run of conditional instructions.
    assumed: Option<Relation>,
}

struct Walk<'a> {
    isa: Isa,
    entry: CodeAddress,
    fp: Reg,
    code: &'a [u8],
    start: u64,
    /// The state before each instruction when it runs.
    visited: Visited,
    /// sp on the paths that pass over an instruction, by its address and what they assume.
    passed: FxHashMap<(u64, Option<Relation>), Option<i64>>,
    literals: BTreeSet<u64>,
    /// A call may never return, so what follows it is visited last, lowest address first.
    after_calls: BTreeMap<u64, State>,
    /// The state for code that only a jump table or an exception leads to.
    body: Option<State>,
    sp_varies: bool,
}

/// The frame at each instruction of the function at `entry` where it is known, in address order.
pub fn frames(isa: Isa, code: &[u8], entry: CodeAddress) -> Vec<(Range<u64>, Frame)> {
    let abi = isa.abi();
    let mut walk = Walk {
        isa,
        entry,
        fp: abi.frame_pointer(entry),
        code,
        start: entry.address(),
        visited: Visited::new(entry.address(), code.len()),
        passed: FxHashMap::default(),
        literals: BTreeSet::new(),
        after_calls: BTreeMap::new(),
        body: None,
        sp_varies: false,
    };
    let at_entry = State {
        sp: Some(sp_at_entry(abi)),
        fp: None,
        saved: Vec::new(),
        it: ItState::default(),
        assumed: None,
    };
    walk.explore(walk.start, at_entry);
    if walk.sp_varies && !walk.visited.has_frame_pointer() {
        return Vec::new();
    }
    let prefers_fp = walk.sp_varies;
    walk.explore_gaps();

    let mut rows: Vec<(Range<u64>, Frame)> = Vec::new();
    let (mut last_state, mut frame) = (None, None);
    for (code, state) in walk.visited.in_order() {
        if last_state.replace(state) != Some(state) {
            frame = walk.frame(state, prefers_fp);
        }
        let Some(frame) = &frame else { continue };
        match rows.last_mut() {
            Some((range, _)) if range.end > code.start => {}
            Some((range, last)) if range.end == code.start && last == frame => range.end = code.end,
            _ => rows.push((code, frame.clone())),
        }
    }
    rows
}

fn sp_at_entry(abi: &Abi) -> i64 {
    -(abi.pushed_by_call() as i64)
}

impl Walk<'_> {
    fn explore(&mut self, address: u64, state: State) {
        let mut pending = vec![(address, state)];
        loop {
            while let Some((address, state)) = pending.pop() {
                self.step(address, state, &mut pending);
            }
            match self.after_calls.pop_first() {
                Some((address, _)) if self.visited.get(address).is_some() => {}
                Some(next) => pending.push(next),
                None => return,
            }
        }
    }

    fn explore_gaps(&mut self) {
        let Some(body) = self.body.clone() else {
            return;
        };
        let smallest = self.isa.instruction_alignment(self.entry);
        let mut address = self.start;
        while address < self.start + self.code.len() as u64 {
            if self.visited.get(address).is_none() && !self.literals.contains(&(address & !3)) {
                self.explore(address, body.clone());
            }
            address = self.visited.get(address).map_or(address + smallest, |(end, _)| end);
        }
    }

    fn step(&mut self, address: u64, before: State, pending: &mut Vec<(u64, State)>) {
        let bytes = self.code.get(address.wrapping_sub(self.start) as usize..);
        let bytes = bytes.unwrap_or_default();
        let mut after = before.clone();
        let Some(instruction) = decode(self.isa, bytes, self.entry.at(address), &mut after.it) else {
            return;
        };
        let relation = match instruction.condition {
            Some(Condition::Flags(relation)) => Some(relation),
            _ => None,
        };
        let opposite = relation.map(Relation::opposite);
        if after.it.is_inside() && !before.it.is_inside() {
            self.pass(&instruction, after, pending);
            return self.visited.note(&instruction, before);
        }
        if relation.is_some() && before.assumed != relation {
            self.pass(&instruction, State { assumed: opposite, ..after.clone() }, pending);
        }
        match self.visited.get(address) {
            _ if relation.is_some() && before.assumed == opposite => {}
            Some((_, known)) => self.sp_varies |= known.sp != before.sp,
            None => {
                after.assumed = relation.filter(|_| !instruction.writes().contains(Reg::FLAGS));
                self.run(&instruction, after, pending);
                self.visited.note(&instruction, before);
            }
        }
    }

    /// Goes on after an instruction that does nothing on this path.
    fn pass(&mut self, instruction: &Instruction, state: State, pending: &mut Vec<(u64, State)>) {
        match self.passed.insert((instruction.address, state.assumed), state.sp) {
            Some(known) => self.sp_varies |= known != state.sp,
            None => pending.push((instruction.end(), state)),
        }
    }

    /// Goes on after an instruction whose condition on the flags, if it has one, holds.
    fn run(&mut self, instruction: &Instruction, mut state: State, pending: &mut Vec<(u64, State)>) {
        let (abi, returns) = (self.isa.abi(), instruction.returns());
        // Where a call pushes its return address, sp is judged before that is popped.
        if instruction.flow == Flow::Next || returns && abi.link.is_some() {
            self.apply(instruction, &mut state);
        }
        // A return that leaves something on the stack shows that a callee popped its arguments.
        let leaves_some = state.sp < Some(sp_at_entry(abi));
        self.sp_varies |= state.sp.is_none() || returns && leaves_some;
        self.literals.extend(instruction.literal.filter(|_| self.isa == Isa::Arm));
        if instruction.flow == Flow::Next {
            return pending.push((instruction.end(), state));
        }

        state.assumed = None;
        let has_frame = !state.saved.is_empty() || leaves_some;
        match instruction.flow {
            Flow::Jump(None) | Flow::ConditionalJump(None) if has_frame && !returns => {
                self.body = Some(state.clone());
            }
            Flow::Call(_) if self.body.is_none() => self.body = Some(state.clone()),
            Flow::Jump(Some(target)) | Flow::ConditionalJump(Some(target)) => {
                pending.push((target.address(), state.clone()));
            }
            _ => {}
        }
        match (instruction.flow, instruction.condition) {
            (Flow::Call(_), _) => _ = self.after_calls.insert(instruction.end(), state),
            (Flow::ConditionalJump(_), None | Some(Condition::Bits { .. })) => {
                pending.push((instruction.end(), state));
            }
            _ => {}
        }
    }

    fn apply(&self, instruction: &Instruction, state: &mut State) {
        let abi = self.isa.abi();
        let is_word = |bytes: u8| u64::from(bytes) == abi.word;
        let mut offsets = [None; Reg::COUNT];
        (offsets[abi.sp.index()], offsets[self.fp.index()]) = (state.sp, state.fp);
        for &effect in instruction.effects() {
            let offset_of = |sum: Sum| {
                // No frame is larger, and sums of such numbers cannot overflow.
                let step = i32::try_from(sum.offset).ok().filter(|_| sum.index.is_none())?;
                Some(offsets[sum.base?.index()]? + i64::from(step))
            };
            let result = match effect {
                Effect::Copy { from: Source::Register(from), width, .. } if is_word(width.bytes) => {
                    offsets[from.index()]
                }
                Effect::Add { sum, width, .. } if is_word(width.bytes) => offset_of(sum),
                Effect::Store { from: Source::Register(reg), address, bytes, .. } if is_word(bytes) => {
                    let is_callers = abi.callee_saved.contains(reg) || Some(reg) == abi.link;
                    let slot = offset_of(address).and_then(|slot| i32::try_from(slot).ok());
                    if is_callers && state.saved.iter().all(|&(saved, _)| saved != reg) {
                        state.saved.extend(slot.map(|slot| (reg, slot)));
                    }
                    continue;
                }
                _ => None,
            };
            effect.writes().iter().for_each(|to| offsets[to.index()] = result);
        }
        (state.sp, state.fp) = (offsets[abi.sp.index()], offsets[self.fp.index()]);
        if let Some(sp) = state.sp.filter(|_| instruction.writes().contains(abi.sp)) {
            state.saved.retain(|&(_, slot)| i64::from(slot) >= sp);
        }
    }

    fn frame(&self, state: &State, prefers_fp: bool) -> Option<Frame> {
        let abi = self.isa.abi();
        let from_sp = state.sp.map(|sp| (abi.sp, -sp));
        let from_fp = state.fp.map(|fp| (self.fp, -fp));
        let (links, saved): (Vec<_>, _) = (state.saved.iter()).partition(|&&(reg, _)| Some(reg) == abi.link);
        Some(Frame {
            caller_sp: from_fp.filter(|_| prefers_fp).or(from_sp).or(from_fp)?,
            frame_pointer: from_fp,
            return_address: match abi.link {
                Some(_) => links.first().map(|&(_, slot)| slot),
                None => Some(-(abi.word as i32)),
            },
            saved,
        })
    }
}

#[cfg(test)]
mod tests;
