//! What is known of registers and slots while the control flow is found: frame addresses,
//! constants, and the parts of a jump through a table.

use jitrig_model::image::layout::PAGE;
use jitrig_model::stack_map::FrameLayout;
use jitrig_targets::{Bitwise, Comparison, Effect, Index, Reg, RegSet, Source, Sum, Width};
use smallvec::SmallVec;

use crate::program::Program;

/// Beyond this many, only handlers and the return address are remembered in slots.
const MAX_KNOWN_SLOTS: usize = 48;
/// No frame is larger, and sums of such offsets cannot overflow.
const MAX_FRAME: i64 = 1 << 28;

/// What offsets in the stack count from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Base {
    /// The caller's sp.
    Entry,
    /// sp after this instruction realigned it or moved it by a variable amount.
    Dynamic(u32),
    /// sp after this instruction loaded it, as a throw or a switch of stacks does.
    Loaded(u32),
    /// sp where paths meet with different values of it.
    Joined(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot {
    pub base: Base,
    pub offset: i32,
}

impl Slot {
    /// The caller's sp.
    pub const ENTRY: Slot = Slot { base: Base::Entry, offset: 0 };

    pub fn plus(self, bytes: i64) -> Option<Slot> {
        let offset =
            i64::from(self.offset).checked_add(bytes).filter(|sum| (-MAX_FRAME..MAX_FRAME).contains(sum))?;
        Some(Slot { offset: offset as i32, ..self })
    }

    /// Whether it only stands for a pointer that may have fallen any distance.
    pub fn is_unbounded(self) -> bool {
        i64::from(self.offset) == -MAX_FRAME
    }

    /// How far this is above `other`.
    pub fn above(self, other: Slot) -> Option<i32> {
        (self.base == other.base).then(|| self.offset - other.offset)
    }
}

/// `start + i * stride`, for any i below `count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub start: u64,
    pub stride: u8,
    pub count: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Constant(u64),
    /// The static address that a writable word held at first.
    Initial(u64),
    ReturnAddress,
    Frame(Slot),
    /// On some path, an address in the frame at or above this.
    InFrame(Slot),
    /// An integer below this.
    Bounded(u16),
    /// The address of an element of a static array.
    Element(Row),
    /// Such an element, shifted left and added to a constant.
    Entry {
        table: Row,
        width: Width,
        shift: u8,
        plus: u64,
    },
}

impl Value {
    pub fn frame_address(self) -> Option<Slot> {
        match self {
            Value::Frame(slot) | Value::InFrame(slot) => Some(slot),
            _ => None,
        }
    }

    fn join(self, other: Value) -> Value {
        match (self, self.frame_address(), other.frame_address()) {
            _ if self == other => self,
            (_, Some(old), Some(new)) if new.above(old).is_none_or(|distance| distance >= 0) => {
                Value::InFrame(old)
            }
            (Value::Frame(_), _, Some(new)) => Value::InFrame(new),
            // A pointer that keeps falling would never settle.
            (_, Some(old), Some(_)) => Value::InFrame(Slot { offset: -MAX_FRAME as i32, ..old }),
            (_, Some(slot), None) | (_, None, Some(slot)) => Value::InFrame(slot),
            _ => Value::Unknown,
        }
    }

    fn plus(self, bytes: i64) -> Value {
        match self {
            _ if bytes == 0 => self,
            Value::Constant(value) => Value::Constant(value.wrapping_add_signed(bytes)),
            Value::Initial(value) => Value::Initial(value.wrapping_add_signed(bytes)),
            Value::Frame(slot) => slot.plus(bytes).map_or(Value::InFrame(slot), Value::Frame),
            Value::InFrame(slot) => Value::InFrame(slot.plus(bytes.min(0)).unwrap_or(slot)),
            Value::Element(row) => Value::Element(Row { start: row.start.wrapping_add_signed(bytes), ..row }),
            Value::Entry { table, width, shift, plus } => {
                Value::Entry { table, width, shift, plus: plus.wrapping_add_signed(bytes) }
            }
            Value::Unknown | Value::ReturnAddress | Value::Bounded(_) => Value::Unknown,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub sp: Slot,
    /// The registers that every path has written since they were last clobbered.
    pub defined: RegSet,
    registers: SmallVec<[(Reg, Value); 4]>,
    slots: SmallVec<[(Slot, Value); 2]>,
    /// The register and the constant that the flags compare.
    compared: Option<(Reg, u16)>,
    /// The frame address that the flags compare sp with, as in a loop that probes the stack.
    compared_with_sp: Option<Slot>,
}

impl State {
    pub fn at_entry(program: &Program) -> State {
        let sp = Slot { base: Base::Entry, offset: -(program.abi.pushed_by_call() as i32) };
        let (registers, slots) = Default::default();
        let mut state =
            State { sp, defined: RegSet::GENERAL, registers, slots, compared: None, compared_with_sp: None };
        match program.abi.link {
            Some(link) => state.registers.push((link, Value::ReturnAddress)),
            None => state.slots.push((sp, Value::ReturnAddress)),
        }
        state
    }

    pub fn get(&self, program: &Program, reg: Reg) -> Value {
        if reg == program.sp() {
            return Value::Frame(self.sp);
        }
        self.registers.iter().find(|(known, _)| *known == reg).map_or(Value::Unknown, |&(_, value)| value)
    }

    /// Whether the return address is where a callee would look for it.
    pub fn can_return(&self, program: &Program) -> bool {
        match program.abi.link {
            Some(link) => {
                self.get(program, link) == Value::ReturnAddress
                    && self.frame_pointers().all(|(reg, _)| reg != program.abi.fp)
            }
            None => self.slots.contains(&(self.sp, Value::ReturnAddress)),
        }
    }

    pub fn in_slot(&self, slot: Slot) -> Value {
        self.slots.iter().find(|(known, _)| *known == slot).map_or(Value::Unknown, |&(_, value)| value)
    }

    /// The registers besides sp that hold known addresses in the frame.
    pub fn frame_pointers(&self) -> impl Iterator<Item = (Reg, Slot)> {
        self.registers.iter().filter_map(|&(reg, value)| match value {
            Value::Frame(slot) if reg.is_general() => Some((reg, slot)),
            _ => None,
        })
    }

    /// The constants in slots, with their places.
    pub fn constants_in_slots(&self) -> impl Iterator<Item = (Slot, u64)> {
        self.slots.iter().filter_map(|&(slot, value)| match value {
            Value::Constant(constant) => Some((slot, constant)),
            _ => None,
        })
    }

    /// `here` numbers the instruction, in case it starts a new base.
    pub fn set(&mut self, program: &Program, reg: Reg, value: Value, here: u32) {
        self.defined = self.defined.with(reg);
        self.compared.take_if(|&mut (compared, _)| reg == compared || reg == Reg::FLAGS);
        self.compared_with_sp.take_if(|_| reg == program.sp() || reg == Reg::FLAGS);
        if reg == program.sp() {
            self.sp = match value {
                Value::Frame(slot) => slot,
                Value::InFrame(_) => Slot { base: Base::Dynamic(here), offset: 0 },
                _ => Slot { base: Base::Loaded(here), offset: 0 },
            };
            return;
        }
        self.registers.retain(|(known, _)| *known != reg);
        if value != Value::Unknown {
            self.registers.push((reg, value));
        }
    }

    /// Forgets the instruction's temporaries, and what it has popped.
    pub fn end_instruction(&mut self, sp_before: Slot) {
        self.registers.retain(|(reg, _)| reg.index() < Reg::FLAGS.index());
        if self.sp != sp_before {
            let sp = self.sp;
            self.slots.retain(|(slot, _)| slot.above(sp).is_none_or(|distance| distance >= 0));
        }
    }

    pub fn clobber_all_but(&mut self, kept: RegSet) {
        self.defined = self.defined.and(kept);
        self.registers.retain(|(reg, _)| kept.contains(*reg));
        (self.compared, self.compared_with_sp) = (None, None);
    }

    /// Forgets the slots that a call may overwrite, and those that point into the frame: such a pointer
    /// keeps its object alive, so a read through it is no direct one.
    pub fn forget_slots(&mut self, layout: &FrameLayout) {
        let is_overwritten = |offset| offset < layout.outgoing_end || layout.is_in_object(offset);
        self.slots.retain(|&mut (slot, value)| match value {
            Value::ReturnAddress => true,
            Value::Frame(_) | Value::InFrame(_) => false,
            _ => slot.base != Base::Entry || !is_overwritten(slot.offset),
        });
    }

    /// A handler starts with the link to the one outside it, which the throw has restored.
    pub fn forget_frame_pointers(&mut self) {
        self.registers.retain(|(_, value)| value.frame_address().is_none());
    }

    /// Notes that the compared register is below its constant, or equal if `inclusive`.
    pub fn bound_compared(&mut self, inclusive: bool) {
        let Some((reg, limit)) = self.compared else { return };
        let bound = limit.saturating_add(inclusive.into());
        let is_wider = |value| match value {
            // What one table gives may be the index into another.
            Value::Entry { .. } => true,
            Value::Bounded(known) => known > bound,
            _ => false,
        };
        if self.registers.iter().all(|&(known, value)| known != reg || is_wider(value)) {
            self.registers.retain(|(known, _)| *known != reg);
            self.registers.push((reg, Value::Bounded(bound)));
        }
    }

    /// Notes that the compared values are equal.
    pub fn equate_compared(&mut self) {
        self.sp = self.compared_with_sp.unwrap_or(self.sp);
    }

    /// Returns whether this state changed. `here` numbers the meeting point.
    pub fn join(&mut self, other: &State, here: u32) -> bool {
        let before = (self.sp, self.defined, self.compared, self.compared_with_sp);
        if self.sp != other.sp {
            self.sp = Slot { base: Base::Joined(here), offset: 0 };
        }
        self.defined = self.defined.and(other.defined).and(RegSet::GENERAL);
        self.compared.take_if(|compared| Some(*compared) != other.compared);
        self.compared_with_sp.take_if(|slot| Some(*slot) != other.compared_with_sp);
        let registers = join_lists(&mut self.registers, &other.registers);
        join_lists(&mut self.slots, &other.slots)
            || registers
            || before != (self.sp, self.defined, self.compared, self.compared_with_sp)
    }

    pub fn source(&self, program: &Program, source: Source) -> Value {
        match source {
            Source::Register(reg) => self.get(program, reg),
            Source::Constant(constant) => Value::Constant(constant),
        }
    }

    pub fn sum(&self, program: &Program, sum: Sum) -> Value {
        let base = sum.base.map_or(Value::Constant(0), |reg| self.get(program, reg)).plus(sum.offset);
        match sum.index.map_or(base, |index| self.indexed(program, base, index)) {
            Value::Constant(value) => Value::Constant(program.abi.truncate(value)),
            other => other,
        }
    }

    fn indexed(&self, program: &Program, base: Value, index: Index) -> Value {
        let of_index = self.get(program, index.reg);
        let is_plain = index.shift == 0 && !index.subtracted;
        match (base, of_index) {
            (_, Value::Constant(constant)) => {
                let scaled = program.abi.signed(index.width.extend(constant) << index.shift);
                match base {
                    Value::Unknown | Value::Bounded(_) if is_plain && program.is_static(constant) => {
                        element(constant, 0, base)
                    }
                    _ => base.plus(if index.subtracted { scaled.wrapping_neg() } else { scaled }),
                }
            }
            (Value::Frame(_) | Value::InFrame(_), Value::Frame(_) | Value::InFrame(_)) => Value::Unknown,
            (Value::Frame(slot) | Value::InFrame(slot), _) => Value::InFrame(slot),
            (_, Value::Frame(slot) | Value::InFrame(slot)) if is_plain => Value::InFrame(slot),
            _ if index.subtracted => Value::Unknown,
            (Value::Constant(start), Value::Entry { table, width, shift, plus }) => Value::Entry {
                table,
                width: if index.width.bytes <= width.bytes { index.width } else { width },
                shift: (shift + index.shift).min(16),
                plus: start.wrapping_add(plus << index.shift),
            },
            (Value::Constant(start) | Value::Initial(start), _) if program.is_static(start) => {
                element(start, index.shift, of_index)
            }
            _ => Value::Unknown,
        }
    }

    fn load(&self, program: &Program, address: Value, width: Width) -> Value {
        match address {
            Value::Frame(slot) if i32::from(width.bytes) == program.word() => self.in_slot(slot),
            Value::Constant(address) | Value::Initial(address) => load_static(program, address, width),
            Value::Element(table) => Value::Entry { table, width, shift: 0, plus: 0 },
            _ => Value::Unknown,
        }
    }

    pub fn store(&mut self, program: &Program, slot: Slot, bytes: u8, value: Value) {
        let written = 1 - program.word()..i32::from(bytes);
        self.slots
            .retain(|(known, _)| !known.above(slot).is_some_and(|distance| written.contains(&distance)));
        let has_room = self.slots.len() < MAX_KNOWN_SLOTS;
        let is_worth_keeping = match value {
            Value::ReturnAddress => true,
            Value::Constant(address) => {
                let may_be_handler = program.facts.pushes_handlers && program.facts.is_managed(address);
                may_be_handler || has_room && program.is_static(address)
            }
            Value::Frame(_) | Value::InFrame(_) | Value::Entry { .. } => has_room,
            _ => false,
        };
        if is_worth_keeping && i32::from(bytes) == program.word() {
            self.slots.push((slot, value));
        }
    }

    /// What an effect with one result leaves in it.
    pub fn result(&self, program: &Program, effect: &Effect) -> Value {
        let (value, width) = match *effect {
            Effect::Copy { from, width, .. } => (self.source(program, from), width),
            Effect::Add { sum, width, .. } => (self.sum(program, sum), width),
            Effect::Select { then, otherwise, width, .. } => {
                (self.source(program, then).join(self.source(program, otherwise)), width)
            }
            Effect::Mask { from, operation, mask, width, .. } => {
                (masked(self.get(program, from), operation, mask), width)
            }
            Effect::Load { address, width, .. } => {
                (self.load(program, self.sum(program, address), width), Width::FULL)
            }
            // As when sp is aligned by shifts.
            Effect::Compute { to, from } if !to.and(RegSet::GENERAL | RegSet::TEMPORARIES).is_empty() => {
                let from_frame = from.iter().find_map(|reg| self.get(program, reg).frame_address());
                return from_frame.map_or(Value::Unknown, Value::InFrame);
            }
            _ => return Value::Unknown,
        };
        match value {
            Value::Constant(constant) => Value::Constant(program.abi.truncate(width.extend(constant))),
            Value::Entry { table, width: loaded, shift: 0, plus: 0 }
                if width.bytes < loaded.bytes || width.bytes == loaded.bytes && width.signed =>
            {
                Value::Entry { table, width, shift: 0, plus: 0 }
            }
            Value::Bounded(_) | Value::Entry { .. } => value,
            _ if program.is_word(width.bytes) => value,
            _ => Value::Unknown,
        }
    }

    /// The static address that an effect makes or loads from.
    pub fn referenced(&self, program: &Program, effect: &Effect) -> Option<u64> {
        let value = match *effect {
            // A page's address is only the first half of another.
            Effect::Copy { from: Source::Constant(address), .. } if address % PAGE != 0 => {
                Value::Constant(address)
            }
            Effect::Add { sum, .. } | Effect::Load { address: sum, .. } => self.sum(program, sum),
            _ => return None,
        };
        let (Value::Constant(address) | Value::Element(Row { start: address, .. })) = value else {
            return None;
        };
        Some(address).filter(|&address| program.is_static(address))
    }

    pub fn apply(&mut self, program: &Program, effect: &Effect, here: u32) {
        match *effect {
            Effect::Store { from, address, bytes, .. } => {
                if let Value::Frame(slot) = self.sum(program, address) {
                    self.store(program, slot, bytes, self.source(program, from));
                }
            }
            Effect::Compare { left, right, comparison, .. } => {
                let sp = Source::Register(program.sp());
                self.compared_with_sp = match self.source(program, if left == sp { right } else { left }) {
                    Value::Frame(slot)
                        if comparison == Comparison::Subtract && [left, right].contains(&sp) =>
                    {
                        Some(slot)
                    }
                    _ => None,
                };
                self.compared = match (left, self.source(program, right), comparison) {
                    (Source::Register(reg), Value::Constant(limit), Comparison::Subtract)
                        if reg != program.sp() =>
                    {
                        u16::try_from(limit).ok().map(|limit| (reg, limit))
                    }
                    _ => None,
                };
            }
            _ => {
                let value = self.result(program, effect);
                effect.writes().iter().for_each(|reg| self.set(program, reg, value, here));
                // After an `alloca`, its address is that of the new base.
                if let (Effect::Copy { to, from: Source::Register(from), .. }, Value::InFrame(_)) =
                    (*effect, value)
                    && to == program.sp()
                {
                    self.set(program, from, Value::Frame(self.sp), here);
                }
            }
        }
    }
}

fn element(start: u64, shift: u8, index: Value) -> Value {
    let count = if let Value::Bounded(count) = index { Some(count) } else { None };
    1u8.checked_shl(shift.into())
        .map_or(Value::Unknown, |stride| Value::Element(Row { start, stride, count }))
}

fn masked(value: Value, operation: Bitwise, mask: u64) -> Value {
    match (value, operation) {
        (Value::Constant(constant), Bitwise::And) => Value::Constant(constant & mask),
        (Value::Constant(constant), Bitwise::Or) => Value::Constant(constant | mask),
        (Value::Constant(constant), Bitwise::Xor) => Value::Constant(constant ^ mask),
        (_, Bitwise::And) if mask == 0 => Value::Constant(0),
        (_, Bitwise::And) if mask < u64::from(u16::MAX) => Value::Bounded(mask as u16 + 1),
        (Value::Frame(slot) | Value::InFrame(slot), _) => Value::InFrame(slot),
        // Setting the Thumb bit.
        (Value::Entry { .. }, Bitwise::Or) if mask == 1 => value,
        _ => Value::Unknown,
    }
}

/// A zero amid writable code is a variable. Any other value there is taken for a literal.
fn load_static(program: &Program, address: u64, width: Width) -> Value {
    let (Some(segment), Some(value)) = (program.image.segment_at(address), read(program, address, width))
    else {
        return Value::Unknown;
    };
    match segment.access {
        access if !access.write || access.execute && value != 0 => Value::Constant(value),
        _ if program.is_word(width.bytes) && program.is_static(value) => Value::Initial(value),
        _ => Value::Unknown,
    }
}

/// The initial value at a static address.
pub fn read(program: &Program, address: u64, width: Width) -> Option<u64> {
    let bytes = program.image.bytes_from(address)?.get(..usize::from(width.bytes))?;
    Some(width.extend(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))))
}

fn join_lists<K: Copy + PartialEq, const N: usize>(
    own: &mut SmallVec<[(K, Value); N]>,
    other: &[(K, Value)],
) -> bool
where
    [(K, Value); N]: smallvec::Array<Item = (K, Value)>,
{
    let mut changed = false;
    for &(key, value) in other {
        if value.frame_address().is_some() && own.iter().all(|(known, _)| *known != key) {
            own.push((key, Value::Unknown));
        }
    }
    own.retain(|(key, value)| {
        let theirs = other.iter().find(|(known, _)| known == key).map_or(Value::Unknown, |&(_, value)| value);
        let joined = value.join(theirs);
        changed |= joined != *value;
        *value = joined;
        joined != Value::Unknown
    });
    changed
}
