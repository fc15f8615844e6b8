//! Works out a function's frame from its code, for code that has no unwind table.
//!
//! It follows the control flow from the entry, tracking sp, the frame pointer and the first store
//! of each callee-saved register. That suits compiled code, which saves a register before it uses
//! it. Where sp cannot be followed and there is no frame pointer, it says nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jitrig_targets::{Abi, CodeAddress, Effect, Flow, Instruction, Isa, ItState, Reg, Source, Sum, decode};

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
}

struct Walk<'a> {
    isa: Isa,
    entry: CodeAddress,
    fp: Reg,
    code: &'a [u8],
    start: u64,
    /// By address: the instruction's end, and the state before it.
    visited: BTreeMap<u64, (u64, State)>,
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
        visited: BTreeMap::new(),
        literals: BTreeSet::new(),
        after_calls: BTreeMap::new(),
        body: None,
        sp_varies: false,
    };
    let at_entry = State { sp: Some(sp_at_entry(abi)), fp: None, saved: Vec::new(), it: ItState::default() };
    walk.explore(walk.start, at_entry);
    let has_frame_pointer = walk.visited.values().any(|(_, state)| state.fp.is_some());
    if walk.sp_varies && !has_frame_pointer {
        return Vec::new();
    }
    let prefers_fp = walk.sp_varies;
    walk.explore_gaps();

    let mut rows: Vec<(Range<u64>, Frame)> = Vec::new();
    for (&address, (end, state)) in &walk.visited {
        let Some(frame) = walk.frame(state, prefers_fp) else {
            continue;
        };
        match rows.last_mut() {
            Some((range, _)) if range.end > address => {}
            Some((range, last)) if range.end == address && *last == frame => range.end = *end,
            _ => rows.push((address..*end, frame)),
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
                match self.visited.get(&address) {
                    Some((_, known)) => self.sp_varies |= known.sp != state.sp,
                    None => self.step(address, state, &mut pending),
                }
            }
            match self.after_calls.pop_first() {
                Some((address, _)) if self.visited.contains_key(&address) => {}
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
            if !self.visited.contains_key(&address) && !self.literals.contains(&(address & !3)) {
                self.explore(address, body.clone());
            }
            address = (self.visited.get(&address)).map_or(address + smallest, |(end, _)| *end);
        }
    }

    fn step(&mut self, address: u64, before: State, pending: &mut Vec<(u64, State)>) {
        let bytes = self.code.get(address.wrapping_sub(self.start) as usize..);
        let bytes = bytes.unwrap_or_default();
        let mut after = before.clone();
        let Some(instruction) = decode(self.isa, bytes, self.entry.at(address), &mut after.it) else {
            return;
        };
        // Conditional code that touches the frame is an epilogue, which does not fall through.
        let is_conditional = instruction.condition.is_some();
        // Where a call pushes its return address, sp is judged before that is popped.
        let is_epilogue = instruction.flow == Flow::Return && self.isa.abi().link.is_some();
        if !is_conditional && (instruction.flow == Flow::Next || is_epilogue) {
            self.apply(&instruction, &mut after);
        }
        // A return that leaves something on the stack shows that a callee popped its arguments.
        let leaves_some = after.sp < Some(sp_at_entry(self.isa.abi()));
        let returns = instruction.flow == Flow::Return;
        self.sp_varies |= after.sp.is_none() || returns && leaves_some;
        self.literals.extend(instruction.literal.filter(|_| self.isa == Isa::Arm));

        let has_frame = !after.saved.is_empty() || after.sp < Some(sp_at_entry(self.isa.abi()));
        match instruction.flow {
            Flow::Jump(None) | Flow::ConditionalJump(None) if has_frame => {
                self.body = Some(after.clone());
            }
            Flow::Call(_) if self.body.is_none() => self.body = Some(after.clone()),
            Flow::Jump(Some(target)) | Flow::ConditionalJump(Some(target)) => {
                pending.push((target.address(), after.clone()));
            }
            _ => {}
        }
        if matches!(instruction.flow, Flow::Call(_)) {
            self.after_calls.insert(instruction.end(), after);
        } else if instruction.flow.falls_through() || is_conditional {
            pending.push((instruction.end(), after));
        }
        self.visited.insert(address, (instruction.end(), before));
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
