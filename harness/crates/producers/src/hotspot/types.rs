//! Tells references from the other pointers in compiled code: classes, handles and `Unsafe`'s addresses.

use jitrig_model::stack_map::Location;
use jitrig_model::typing::{Declared, Signature};
use jitrig_targets::{Effect, Flow, Instruction, Isa, Reg, RegSet, Source};

use super::code::{Reading, Safepoint};
use super::log::{Block, GROUP, number, stack_offset};
use super::oop_map::{MAX_FRAME, register};

/// Where an object has its class, after the mark word.
pub(super) const CLASS_OFFSET: i64 = 8;
/// A heap whose references are compressed lies below this, and any other far above.
const COMPRESSED_HEAP_LIMIT: u64 = 1 << 37;

#[derive(Default)]
pub(super) struct Types {
    /// As far as it is printed.
    pub signature: Signature,
    /// What its first argument is, where the signature does not say.
    pub first_argument: Option<Declared>,
    /// By instruction.
    pub results: Vec<(u64, Declared)>,
    /// The other loads of eight bytes. Where fields are compressed, hardly any gives a reference.
    pub wide_loads: Vec<u64>,
}

pub(super) fn thread(isa: Isa) -> Reg {
    if isa == Isa::Arm64 { Reg(28) } else { Reg(15) }
}

pub(super) fn shows_compression(block: &Block) -> bool {
    let address = |note: &str| number(note.strip_prefix("oop(")?.rsplit_once('{')?.1.split_once('}')?.0);
    block.maps.iter().any(|map| map.entries.contains("NarrowOop"))
        || block.notes.iter().filter_map(|(_, note)| address(note)).any(|at| at < COMPRESSED_HEAP_LIMIT)
}

/// Whether a method may load a raw pointer from an object: the class from a `Class`, or a buffer's address.
fn may_load_pointers(block: &Block) -> bool {
    const TYPES: [&str; 7] = [
        "java/lang/Class;",
        "java.lang.Class::",
        "reflect.Array::",
        "Arrays::copyOf",
        "Unsafe::",
        "Buffer::",
        "MemorySegment",
    ];
    const INTRINSICS: [&str; 13] = [
        "isArray",
        "isInterface",
        "isPrimitive",
        "isHidden",
        "isInstance",
        "isAssignableFrom",
        "cast",
        "getModifiers",
        "getSuperclass",
        "getClassAccessFlags",
        "allocateInstance",
        "newArray",
        "copyOf",
    ];
    let is_intrinsic = |line: &str| {
        line.starts_with("*invoke") && line.split(' ').nth(1).is_some_and(|name| INTRINSICS.contains(&name))
    };
    block.sources.iter().any(|line| is_intrinsic(line) || TYPES.iter().any(|name| line.contains(name)))
}

impl Reading<'_, '_> {
    pub fn types(&self, safepoints: &[Safepoint], frame_size: i32) -> Types {
        let (block, parameters) = (self.block, self.parameters(frame_size));
        let has_receiver = block.verified_entry.is_some_and(|entry| entry > block.main.start);
        // The entry from a loop takes the address of a copy of the interpreter's frame.
        let first_argument =
            if block.is_osr { Some(Declared::Unknown) } else { has_receiver.then_some(Declared::Reference) };
        let is_whole = parameters.is_some() && !block.is_osr;
        let signature = Signature {
            parameters: parameters.unwrap_or_default(),
            is_whole,
            returns_reference: block.returns_object,
        };
        let mut types = Types { signature, first_argument, ..Types::default() };
        for (index, instruction) in self.code.iter().enumerate() {
            let address = instruction.address;
            types.results.extend(self.embedded_reference(index).map(|last| (last, Declared::Reference)));
            let is_leaf =
                || safepoints.binary_search_by_key(&instruction.end(), |one| one.map.address).is_err();
            if matches!(instruction.flow, Flow::Call(_)) && is_leaf() {
                types.results.push((address, Declared::Unknown));
            }
            for effect in instruction.effects() {
                let Effect::Load { address: from, width, .. } = effect else { continue };
                if from.base == Some(thread(self.isa))
                    || from.offset <= CLASS_OFFSET && from.index.is_none()
                    || from.offset == CLASS_OFFSET
                {
                    types.results.push((address, Declared::Unknown));
                } else if u64::from(width.bytes) == self.isa.word() {
                    types.wide_loads.push(address);
                }
            }
        }
        if may_load_pointers(block) {
            types.results.extend(types.wide_loads.drain(..).map(|load| (load, Declared::Unknown)));
        }
        for (printed, Safepoint { map, .. }) in
            self.block.maps.iter().zip(safepoints).filter(|_| self.block.is_c2)
        {
            let call =
                self.code.binary_search_by_key(&map.address, Instruction::end).map(|index| &self.code[index]);
            let declared = if printed.returns_object { Declared::Reference } else { Declared::Primitive };
            let call = call.ok().filter(|call| matches!(call.flow, Flow::Call(_)));
            types.results.extend(call.map(|call| (call.address, declared)));
        }
        types
    }

    fn parameters(&self, frame_size: i32) -> Option<Vec<(Location, Declared)>> {
        let location = |place: &str| match stack_offset(place) {
            Some(offset) => (offset < MAX_FRAME as u64)
                .then(|| Location::Memory { base: self.isa.abi().sp, offset: offset as i32 - frame_size }),
            None => register(self.isa, place).map(Location::Register),
        };
        let declared = |is_object| if is_object { Declared::Reference } else { Declared::Primitive };
        let parameters = self.block.parameters.as_ref()?.iter();
        parameters.map(|&(place, is_object)| Some((location(place)?, declared(is_object)))).collect()
    }

    /// If an object's address is put together from this instruction on, the one that completes it.
    fn embedded_reference(&self, index: usize) -> Option<u64> {
        let first = &self.code[index];
        let &[Effect::Copy { to, from: Source::Constant(_), .. }] = first.effects() else { return None };
        // On x86-64 a shorter instruction may start in the same group, and have the note.
        let is_object = |note: &str| note.starts_with("oop(") && note.contains("{0x");
        if first.len < GROUP as usize || !self.notes_at(first).any(is_object) {
            return None;
        }
        let general = |registers: RegSet| registers.and(RegSet::GENERAL);
        let continues = |next: &&Instruction| {
            let is_mask = |effect: &Effect| matches!(effect, Effect::Mask { .. });
            self.isa == Isa::Arm64
                && general(next.writes()) == to.into()
                && next.effects().iter().all(is_mask)
        };
        Some(self.code[index + 1..].iter().take(2).take_while(continues).last().unwrap_or(first).address)
    }
}
