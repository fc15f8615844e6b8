//! Objects in guest memory, tagged and laid out as Dart's are.
//!
//! Word 0 is the header. A box holds its value from byte 8. Any other object has its identity in
//! word 1 and its fields from word 2; a list's one field is its length, and its data follows.

use std::ops::Range;

use jitrig_model::finding::Kind;
use jitrig_model::image::Access;
use jitrig_model::image::layout::{IMAGE_START, PAGE};
use jitrig_vm::{Guest, Halt};
use rustc_hash::FxHashMap;

use crate::bytecode::{ClassId, Program};
use crate::natives::Heap;
use crate::value::{Trap, Value, fits_smi};

/// Code stays within ARM's reach of the imports.
pub(crate) const CODE: Range<u64> = IMAGE_START..IMAGE_START + (24 << 20);
pub(crate) const POOLS_START: u64 = IMAGE_START + (128 << 20);
const DATA_CHUNK: u64 = 16 * PAGE;

pub(crate) const NULL: u64 = CODE.end + 1;
pub(crate) const TRUE: u64 = NULL + 16;
pub(crate) const FALSE: u64 = TRUE + 16;
/// Where the context register points: the words of [`thread`], then the globals.
pub(crate) const THREAD: u64 = CODE.end + 64;
/// Type profiles name a class by an address, at which nothing needs to be.
pub(crate) const CLASSES: u64 = POOLS_START - (1 << 20);
pub(crate) const CLASS_SHIFT: u8 = 4;

pub(crate) const IDENTITY: u64 = 1;
pub(crate) const FIRST_FIELD: u64 = 2;
pub(crate) const FIRST_ELEMENT: u64 = 3;
/// The offset of a box's value from its tagged pointer.
pub(crate) const BOXED: i64 = 7;

pub(crate) mod thread {
    pub const CLOCK: u64 = 0;
    /// The time of the next poll that calls the runtime.
    pub const NEXT_POLL: u64 = 1;
    /// An untagged argument for the runtime.
    pub const RAW: u64 = 2;
    pub const GLOBALS: u64 = 3;
}

pub(crate) fn class_address(class: ClassId) -> u64 {
    CLASSES + (u64::from(class.0) << CLASS_SHIFT)
}

pub(crate) fn class_at(address: u64) -> ClassId {
    ClassId((address.wrapping_sub(CLASSES) >> CLASS_SHIFT) as u16)
}

pub(crate) fn smi(value: i64) -> u64 {
    (value << 1) as u64
}

/// The data that never moves, and what else the host knows of the guest's objects.
#[derive(Default)]
pub(crate) struct Statics {
    free: Range<u64>,
    strings: Vec<u64>,
    boxes: FxHashMap<(ClassId, u64), u64>,
    identities: u64,
}

/// A view of the guest's objects. A handle is a tagged pointer.
pub(crate) struct Space<'a, 'g> {
    pub guest: &'a mut Guest<'g>,
    pub statics: &'a mut Statics,
}

impl From<Trap> for Halt {
    /// The interpreter has run the program without one, so the compiled code is at fault.
    fn from(Trap(cause): Trap) -> Halt {
        let message = format!("compiled code hands the runtime a wrong value: {cause}");
        jitrig_model::finding::Finding::new(Kind::WrongResult, message).into()
    }
}

impl Space<'_, '_> {
    pub fn initialise(&mut self, program: &Program) -> Result<(), Halt> {
        self.statics.free = CODE.end..CODE.end;
        let thread_words = thread::GLOBALS + program.globals.len() as u64;
        self.reserve(THREAD - CODE.end + thread_words * self.word())?;
        for (object, class) in [(NULL, ClassId::NULL), (TRUE, ClassId::BOOL), (FALSE, ClassId::BOOL)] {
            self.stamp(object - 1, class, 16)?;
        }
        for (identity, text) in (0..).zip(&program.strings) {
            let string = self.string_object(text, identity)?;
            self.statics.strings.push(string);
        }
        self.statics.identities = program.strings.len() as u64;
        for (global, &value) in (thread::GLOBALS..).zip(&program.globals) {
            let word = self.constant(value)?;
            self.write(self.thread(global), word)?;
        }
        Ok(())
    }

    pub fn thread(&self, word: u64) -> u64 {
        THREAD + word * self.word()
    }

    fn unmapped(&self, address: u64) -> Halt {
        let message = format!("the runtime is led to {address:#x}, which is not mapped");
        self.guest.fault_in_import(Kind::Crash, message)
    }

    pub fn read_bytes(&self, address: u64, size: u64) -> Result<&[u8], Halt> {
        (self.guest.machine.memory().bytes(address, size)).ok_or_else(|| self.unmapped(address))
    }

    pub fn write_bytes(&mut self, address: u64, bytes: &[u8]) -> Result<(), Halt> {
        let written = self.guest.machine.memory_mut().write(address, bytes);
        written.ok_or_else(|| self.unmapped(address))
    }

    pub fn read(&self, address: u64) -> Result<u64, Halt> {
        (self.guest.machine.memory().word(address)).ok_or_else(|| self.unmapped(address))
    }

    pub fn write(&mut self, address: u64, word: u64) -> Result<(), Halt> {
        self.write_bytes(address, &word.to_le_bytes()[..self.word() as usize])
    }

    fn word_of(&self, object: u64, word: u64) -> u64 {
        object.wrapping_add(word * self.word()).wrapping_sub(1)
    }

    pub fn get(&self, object: u64, word: u64) -> Result<u64, Halt> {
        self.read(self.word_of(object, word))
    }

    pub fn set(&mut self, object: u64, word: u64, value: u64) -> Result<(), Halt> {
        self.write(self.word_of(object, word), value)
    }

    pub fn get_smi(&self, object: u64, word: u64) -> Result<i64, Halt> {
        Ok(self.guest.image.isa.abi().signed(self.get(object, word)?) >> 1)
    }

    /// Zeroed static memory.
    pub fn reserve(&mut self, size: u64) -> Result<u64, Halt> {
        let (size, free) = (size.next_multiple_of(16), &mut self.statics.free);
        if free.start + size > free.end {
            *free = free.end..free.end + size.next_multiple_of(DATA_CHUNK);
            if free.end > CLASSES {
                return Err(jitrig_model::error::Error::new("the program needs too much static data").into());
            }
            (self.guest.machine.memory_mut()).map(free.clone(), Access::DATA)?;
        }
        free.start += size;
        Ok(free.start - size)
    }

    /// Writes an object's header, and gives its tagged pointer.
    pub fn stamp(&mut self, address: u64, class: ClassId, size: u64) -> Result<u64, Halt> {
        let units = u8::try_from(size.div_ceil(2 * self.word())).unwrap_or(0);
        self.write(address, u64::from(class.0) << 16 | u64::from(units) << 8)?;
        Ok(address + 1)
    }

    /// A static object with these words after its header.
    pub fn record(&mut self, class: ClassId, words: &[u64]) -> Result<u64, Halt> {
        let size = (1 + words.len() as u64) * self.word();
        let address = self.reserve(size)?;
        let object = self.stamp(address, class, size)?;
        (1..).zip(words).try_for_each(|(n, &word)| self.set(object, n, word))?;
        Ok(object)
    }

    /// A static Array.
    pub fn array(&mut self, elements: &[u64]) -> Result<u64, Halt> {
        self.record(ClassId::LIST, &[&[0, smi(elements.len() as i64)], elements].concat())
    }

    /// A static string.
    pub fn string_object(&mut self, text: &str, identity: i64) -> Result<u64, Halt> {
        let mut words = vec![smi(identity), smi(text.len() as i64)];
        words.resize(2 + text.len().div_ceil(self.word() as usize), 0);
        let string = self.record(ClassId::STRING, &words)?;
        if !text.is_empty() {
            self.set_bytes(string, 0, text.as_bytes())?;
        }
        Ok(string)
    }

    /// The word for a constant of the program's, boxed in static data if need be.
    pub fn constant(&mut self, value: Value) -> Result<u64, Halt> {
        let (class, bits) = match value {
            Value::Object(string) => return Ok(self.statics.strings[string as usize]),
            Value::Double(value) => (ClassId::DOUBLE, value.to_bits()),
            Value::Int(value) if !fits_smi(value, self.word()) => (ClassId::MINT, value as u64),
            _ => return self.encode(value),
        };
        if let Some(&known) = self.statics.boxes.get(&(class, bits)) {
            return Ok(known);
        }
        let address = self.reserve(16)?;
        let object = self.stamp(address, class, 16)?;
        self.write_bytes(address + 8, &bits.to_le_bytes())?;
        self.statics.boxes.insert((class, bits), object);
        Ok(object)
    }

    fn heap_object(&mut self, class: ClassId, size: u64) -> Result<u64, Halt> {
        let address = self.guest.allocate(size, class.0.into())?;
        self.stamp(address, class, size)
    }

    /// The word for a value, boxed in the heap if need be.
    pub fn encode(&mut self, value: Value) -> Result<u64, Halt> {
        let (class, bytes) = match value {
            Value::Null => return Ok(NULL),
            Value::Bool(value) => return Ok(if value { TRUE } else { FALSE }),
            Value::Object(object) => return Ok(object),
            Value::Int(value) if fits_smi(value, self.word()) => return Ok(smi(value)),
            Value::Int(value) => (ClassId::MINT, &value.to_le_bytes()[..]),
            Value::Double(value) => (ClassId::DOUBLE, &value.to_le_bytes()[..]),
            Value::Quad(bytes) => (ClassId::QUAD, &{ bytes }[..]),
        };
        let object = self.heap_object(class, 8 + bytes.len() as u64)?;
        self.write_bytes(object.wrapping_add_signed(BOXED), bytes)?;
        Ok(object)
    }

    fn unbox<const SIZE: usize>(&self, object: u64) -> Result<[u8; SIZE], Halt> {
        let bytes = self.read_bytes(object.wrapping_add_signed(BOXED), SIZE as u64)?;
        Ok(bytes.try_into().expect("that many were read"))
    }

    pub fn decode(&self, word: u64) -> Result<Value, Halt> {
        Ok(match word {
            NULL => Value::Null,
            TRUE | FALSE => Value::Bool(word == TRUE),
            _ if word & 1 == 0 => Value::Int(self.guest.image.isa.abi().signed(word) >> 1),
            _ => match self.class(word)? {
                ClassId::MINT => Value::Int(i64::from_le_bytes(self.unbox(word)?)),
                ClassId::DOUBLE => Value::Double(f64::from_le_bytes(self.unbox(word)?)),
                ClassId::QUAD => Value::Quad(self.unbox(word)?),
                _ => Value::Object(word),
            },
        })
    }

    fn data(&self, list: u64) -> Result<u64, Halt> {
        match self.class(list)?.is_external() {
            true => self.get(list, FIRST_ELEMENT),
            false => Ok(self.word_of(list, FIRST_ELEMENT)),
        }
    }
}

/// The first word of an object of this class that holds a value, if any does.
pub(crate) fn first_value(class: ClassId) -> Option<u64> {
    match class {
        ClassId::LIST | ClassId::IMMUTABLE_LIST => Some(FIRST_ELEMENT),
        _ => (!class.is_built_in()).then_some(FIRST_FIELD),
    }
}

impl Heap for Space<'_, '_> {
    type Error = Halt;

    fn word(&self) -> u64 {
        self.guest.machine.memory().word_size()
    }

    fn class(&self, object: u64) -> Result<ClassId, Halt> {
        Ok(ClassId((self.get(object, 0)? >> 16) as u16))
    }

    fn length(&self, list: u64) -> Result<u64, Halt> {
        Ok(self.get(list, FIRST_FIELD)? >> 1)
    }

    fn element(&self, list: u64, index: u64) -> Result<Value, Halt> {
        self.decode(self.get(list, FIRST_ELEMENT + index)?)
    }

    fn set_element(&mut self, list: u64, index: u64, value: Value) -> Result<(), Halt> {
        let word = self.encode(value)?;
        self.set(list, FIRST_ELEMENT + index, word)
    }

    fn bytes(&self, list: u64, offset: u64, size: u64) -> Result<Vec<u8>, Halt> {
        match size {
            0 => Ok(Vec::new()),
            _ => Ok(self.read_bytes(self.data(list)? + offset, size)?.to_vec()),
        }
    }

    fn set_bytes(&mut self, list: u64, offset: u64, bytes: &[u8]) -> Result<(), Halt> {
        self.write_bytes(self.data(list)? + offset, bytes)
    }

    fn allocate(&mut self, class: ClassId, length: u64) -> Result<u64, Halt> {
        let (word, first) = (self.word(), first_value(class));
        let bytes = length * class.element().map_or(word, |element| element.size());
        let inside = if class.is_external() { word } else { bytes };
        let object = self.heap_object(class, first.unwrap_or(FIRST_ELEMENT) * word + inside)?;
        self.set(object, IDENTITY, smi(self.statics.identities as i64))?;
        self.statics.identities += 1;
        if class.is_built_in() {
            self.set(object, FIRST_FIELD, smi(length as i64))?;
        }
        if class.is_external() {
            let data = self.reserve(bytes)?;
            self.set(object, FIRST_ELEMENT, data)?;
        }
        if let Some(first) = first {
            (first..first + length).try_for_each(|n| self.set(object, n, NULL))?;
        }
        Ok(object)
    }
}
