//! Lifts loads and stores: a slot is a variable, and any other access is a use of its address.

use jitrig_targets::{Instruction, Reg, Source, Sum};

use super::{ADDRESS, Lifter, Op, Operand};
use crate::flow::state::{Base, Slot, State, Value};
use crate::values::graph::{Field, Graph, Node, Storage, Usage};

impl Lifter<'_, '_> {
    pub(super) fn dereference(&mut self, address: Sum, is_sign: bool, field: Field, state: &State) {
        let typing = self.program.facts.typing.as_ref();
        let is_sign = is_sign && typing.is_none_or(|typing| address.offset >= typing.first_field);
        let usage =
            Usage::Dereference { is_sign: is_sign && self.program.may_undo_tag(address.offset), field };
        match address {
            Sum { base: Some(base), index: None, offset } if !self.program.is_static(offset as u64) => {
                let is_sign = is_sign && offset >= -1 && self.program.may_undo_tag(offset);
                let usage = Usage::Dereference { is_sign, field };
                self.note_use(base.into(), usage, state);
            }
            _ => {
                self.sum(ADDRESS, address, state);
                self.emit(Op::Use(ADDRESS, usage));
            }
        }
    }

    /// The aligned slots that these bytes touch.
    fn slots(&self, slot: Slot, bytes: u8) -> impl Iterator<Item = Slot> + use<> {
        let word = self.program.slot_size();
        let offsets = (slot.offset - slot.offset.rem_euclid(word)..slot.offset + i32::from(bytes))
            .step_by(word as usize);
        offsets.map(move |offset| Slot { offset, ..slot })
    }

    /// Whether these bytes can be one reference. A word's value is that of its lowest slot.
    fn is_one_value(&self, slot: Slot, bytes: u8) -> bool {
        let bytes = i32::from(bytes);
        [self.program.word(), self.program.slot_size()].contains(&bytes) && slot.offset % bytes == 0
    }

    pub(super) fn load(
        &mut self,
        instruction: &Instruction,
        to: Reg,
        address: Sum,
        bytes: u8,
        state: &State,
    ) {
        let is_pointer_sized = i32::from(bytes) == self.program.word();
        match state.sum(self.program, address) {
            Value::Frame(slot) if self.is_one_value(slot, bytes) => {
                let (from, to) = (self.read(slot), self.write(to));
                if !is_pointer_sized && Storage::Slot(slot).incoming().is_none() {
                    self.emit(Op::Use(from, Usage::NarrowReload(from)));
                }
                let pops = instruction.writes().contains(self.program.sp());
                self.emit(if pops {
                    Op::Pop { to, from }
                } else {
                    Op::Copy { to, from: Operand::Variable(from) }
                });
            }
            // Its low bits have the tag.
            Value::Frame(slot)
                if slot.offset % self.program.slot_size() == 0 && !self.program.fits_reference(bytes) =>
            {
                let (from, to) = (Operand::Variable(self.read(slot)), self.write(to));
                self.emit(Op::Compute { to, from: [from, Operand::Unmoving], mask: None });
            }
            // A narrow slot may hold null, and a wide one several pointers.
            Value::Frame(_) => self
                .define(to, if self.program.fits_reference(bytes) { Node::Opaque } else { Node::Unmoving }),
            place => {
                let is_sign = to.lane_number().is_none() || address.offset != 0;
                let field = match (address.index, address.offset) {
                    (None, offset) if self.program.facts.descriptor_fields.contains(&(offset, bytes)) => {
                        Field::Descriptor
                    }
                    (None, 0) if bytes == 1 && self.layout.is_some() => Field::Probe,
                    (None, 1..) => Field::MaybeMethod,
                    _ => Field::Object,
                };
                self.dereference(address, is_sign, field, state);
                let node = match i32::from(bytes) {
                    _ if !self.program.fits_reference(bytes) => Node::Computed([Graph::UNMOVING; 2]),
                    size if size > self.program.word() || place.frame_address().is_some() => Node::Opaque,
                    _ if is_pointer_sized => Node::Load,
                    _ => Node::NarrowLoad,
                };
                self.define(to, node);
            }
        }
    }

    pub(super) fn store(&mut self, from: Source, address: Sum, bytes: u8, state: &State) {
        let (program, value) = (self.program, state.source(self.program, from));
        // sp, the frame pointer and the runtime's own links are stored for the sake of stack walks.
        let is_link =
            |reg: Reg| reg == program.sp() || reg == program.abi.fp || program.facts.reserved.contains(reg);
        if let Some(slot) = value.frame_address().filter(|_| !from.register().is_some_and(is_link)) {
            self.escape(slot);
            self.escapes_to_memory = true;
        }
        let place = state.sum(program, address);
        // As in a loop that pushes, or one that counts up to the frame's top.
        self.stores_anywhere |= self.layout.is_none()
            && match place {
                Value::Frame(slot) => matches!(slot.base, Base::Joined(_)),
                Value::InFrame(_) => address.index.is_some() && address.base == Some(program.abi.fp),
                _ => false,
            };
        match place {
            Value::Frame(slot) if self.is_in_object(slot) => {
                if program.is_word(bytes) {
                    self.note_use(from, Usage::Store, state);
                }
                self.slots(slot, bytes).for_each(|word| self.define(word, Node::Opaque));
            }
            Value::Frame(slot) if self.is_one_value(slot, bytes) => {
                let (from, to) = (self.operand(from, state), self.write(slot));
                self.emit(Op::Copy { to, from });
                self.outgoing.push(slot);
                let upper_half = if value == Value::Constant(0) { Node::Constant(0) } else { Node::Opaque };
                self.slots(slot, bytes).skip(1).for_each(|slot| self.define(slot, upper_half));
            }
            Value::Frame(slot) => {
                let node = match value {
                    Value::Constant(0) => Node::Constant(0),
                    _ if program.fits_reference(bytes) => Node::Opaque,
                    // The upper half of an address may follow.
                    _ if slot.offset % program.slot_size() == 0 => Node::Computed([Graph::UNMOVING; 2]),
                    _ => Node::Unmoving,
                };
                self.slots(slot, bytes).for_each(|slot| self.define(slot, node));
            }
            place => {
                self.dereference(address, true, Field::Object, state);
                self.note_use(
                    from,
                    if program.fits_reference(bytes) { Usage::Store } else { Usage::Arithmetic },
                    state,
                );
                self.write_frame(place.frame_address());
            }
        }
    }
}
