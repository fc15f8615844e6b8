//! Works out a function's frame from its code, for code that has no unwind table.
//!
//! It follows the control flow from the entry, tracking sp, the frame pointer and the first store
//! of each callee-saved register. That suits compiled code, which saves a register before it uses
//! it. Where sp cannot be followed and there is no frame pointer, it says nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::{Abi, Flow, Instruction, Isa, Reg, arm, arm64, decode_alone, x86_64};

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

/// What an instruction does that can bear on the frame.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    /// `to = from + plus`
    Set {
        to: Reg,
        from: Reg,
        plus: i64,
    },
    /// The register gets a value that is not tracked.
    Spoil(Reg),
    Store {
        reg: Reg,
        base: Reg,
        offset: i64,
    },
}

impl Effect {
    pub(crate) fn add(reg: Reg, plus: i64) -> Self {
        Effect::Set { to: reg, from: reg, plus }
    }
}

/// An instruction's text, split at its punctuation.
pub(crate) struct Words<'a> {
    abi: &'static Abi,
    pub text: &'a str,
    pub mnemonic: &'a str,
    pub operands: Vec<&'a str>,
}

impl<'a> Words<'a> {
    fn new(abi: &'static Abi, text: &'a str) -> Self {
        let words = text.split([' ', ',', '[', ']', '{', '}', '#', '!']);
        let mut words = words.filter(|word| !word.is_empty());
        Words { abi, text, mnemonic: words.next().unwrap_or_default(), operands: words.collect() }
    }

    pub fn register(&self, index: usize) -> Option<Reg> {
        self.abi.register(self.operands.get(index)?)
    }

    pub fn number(&self, index: usize) -> Option<i64> {
        let word = self.operands.get(index)?;
        let magnitude = word.trim_start_matches('-');
        let value = match magnitude.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok()? as i64,
            None => magnitude.parse().ok()?,
        };
        let value = if word.starts_with('-') { value.wrapping_neg() } else { value };
        // No frame is larger, and sums of such numbers cannot overflow.
        i32::try_from(value).ok().map(i64::from)
    }

    /// A load or store in ARM's syntax, `[base, #n]`, `[base, #n]!` or `[base], #n`, whose first
    /// `count` operands are the data.
    pub fn transfer(&self, count: usize, stores: bool) -> Vec<Effect> {
        let Some(base) = self.register(count) else {
            return Vec::new();
        };
        let has_offset = self.operands.len() > count + 1;
        let Some(step) = self.number(count + 1).or((!has_offset).then_some(0)) else {
            return Vec::new();
        };
        let is_post_indexed = self.text.contains("],");
        let start = if is_post_indexed { 0 } else { step };
        let data = (0..count).filter_map(|index| {
            let reg = self.register(index)?;
            let offset = start + index as i64 * self.abi.word as i64;
            Some(match stores {
                true => Effect::Store { reg, base, offset },
                false => Effect::Spoil(reg),
            })
        });
        let writes_back = is_post_indexed || self.text.ends_with('!');
        data.chain(writes_back.then_some(Effect::add(base, step))).collect()
    }

    /// For any other instruction: its first operand, if that is a register, gets an unknown value.
    pub fn spoil_first(&self) -> Vec<Effect> {
        self.register(0).map(Effect::Spoil).into_iter().collect()
    }
}

/// sp and the frame pointer are offsets from the caller's sp, where known.
#[derive(Clone, PartialEq, Eq)]
struct State {
    sp: Option<i64>,
    fp: Option<i64>,
    saved: Vec<(Reg, i32)>,
    /// How many of the following instructions a Thumb `it` makes conditional.
    conditional: usize,
}

struct Walk<'a> {
    isa: Isa,
    thumb: bool,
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
/// An odd ARM address means Thumb.
pub fn frames(isa: Isa, code: &[u8], entry: u64) -> Vec<(Range<u64>, Frame)> {
    let abi = isa.abi();
    let thumb = entry & abi.mode_bit != 0;
    let mut walk = Walk {
        isa,
        thumb,
        fp: if thumb { arm::frames::THUMB_FP } else { abi.fp },
        code,
        start: entry & !abi.mode_bit,
        visited: BTreeMap::new(),
        literals: BTreeSet::new(),
        after_calls: BTreeMap::new(),
        body: None,
        sp_varies: false,
    };
    let at_entry = State { sp: Some(sp_at_entry(abi)), fp: None, saved: Vec::new(), conditional: 0 };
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
        let smallest = match self.isa {
            Isa::X86_64 => 1,
            _ if self.thumb => 2,
            _ => 4,
        };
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
        let Some(instruction) = decode_alone(self.isa, bytes, address | u64::from(self.thumb)) else {
            return;
        };
        let mut after = before.clone();
        // Conditional code that touches the frame is an epilogue, which does not fall through.
        let is_conditional = before.conditional > 0
            || self.isa == Isa::Arm && !self.thumb && arm::frames::is_conditional(bytes);
        after.conditional = match self.thumb {
            true => arm::frames::it_block(&instruction).max(before.conditional.saturating_sub(1)),
            false => 0,
        };
        if !is_conditional && matches!(instruction.flow, Flow::Next | Flow::Return) {
            for effect in self.effects(&instruction) {
                self.apply(effect, &mut after);
            }
        }
        // A return that leaves something on the stack shows that a callee popped its arguments.
        let leaves_some = after.sp < Some(sp_at_entry(self.isa.abi()));
        let returns = instruction.flow == Flow::Return && !is_conditional;
        self.sp_varies |= after.sp.is_none() || returns && leaves_some;
        self.literals.extend(instruction.literal.filter(|_| self.isa == Isa::Arm));

        let has_frame = !after.saved.is_empty() || after.sp < Some(sp_at_entry(self.isa.abi()));
        match instruction.flow {
            Flow::Jump(None) | Flow::ConditionalJump(None) if has_frame => {
                self.body = Some(after.clone());
            }
            Flow::Call(_) if self.body.is_none() => self.body = Some(after.clone()),
            Flow::Jump(Some(target)) | Flow::ConditionalJump(Some(target)) => {
                let target = target & !self.isa.abi().mode_bit;
                pending.push((target, after.clone()));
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

    fn effects(&self, instruction: &Instruction) -> Vec<Effect> {
        let text = instruction.text();
        let words = Words::new(self.isa.abi(), &text);
        match self.isa {
            Isa::Arm => arm::frames::effects(&words),
            Isa::Arm64 => arm64::frames::effects(&words),
            Isa::X86_64 => x86_64::frames::effects(&words),
        }
    }

    fn apply(&self, effect: Effect, state: &mut State) {
        let abi = self.isa.abi();
        let value = |reg: Reg, plus: i64| match reg {
            _ if reg == abi.sp => Some(state.sp? + plus),
            _ if reg == self.fp => Some(state.fp? + plus),
            _ => None,
        };
        let (to, new) = match effect {
            Effect::Set { to, from, plus } => (to, value(from, plus)),
            Effect::Spoil(reg) => (reg, None),
            Effect::Store { reg, base, offset } => {
                let is_callers = abi.callee_saved.contains(reg) || Some(reg) == abi.link;
                let slot = value(base, offset).and_then(|slot| i32::try_from(slot).ok());
                if is_callers && state.saved.iter().all(|&(saved, _)| saved != reg) {
                    state.saved.extend(slot.map(|slot| (reg, slot)));
                }
                return;
            }
        };
        if to == self.fp {
            state.fp = new;
        } else if to == abi.sp {
            state.sp = new;
            (state.saved).retain(|&(_, slot)| new.is_none_or(|sp| i64::from(slot) >= sp));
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
