//! The interpreter's objects. A handle is an object's identity: its place in order of allocation.

use crate::bytecode::{ClassId, Program};
use crate::natives::Heap;
use crate::value::{Trap, Value, trap};

/// Words of objects in a whole run, since nothing is ever freed.
const MAX_WORDS: u64 = 1 << 21;

pub(crate) struct Objects {
    word: u64,
    objects: Vec<Object>,
    words: u64,
}

struct Object {
    class: ClassId,
    length: u64,
    values: Vec<Value>,
    bytes: Vec<u8>,
}

impl Objects {
    pub fn new(program: &Program, word: u64) -> Self {
        let string = |text: &String| Object {
            class: ClassId::STRING,
            length: text.len() as u64,
            values: Vec::new(),
            bytes: text.clone().into_bytes(),
        };
        Objects { word, objects: program.strings.iter().map(string).collect(), words: 0 }
    }

    /// The one field of a built-in class is its length.
    pub fn field(&self, object: u64, field: usize) -> Value {
        let object = &self.objects[object as usize];
        match object.class.is_built_in() {
            true => Value::Int(object.length as i64),
            false => object.values[field],
        }
    }
}

impl Heap for Objects {
    type Error = Trap;

    fn word(&self) -> u64 {
        self.word
    }

    fn class(&self, object: u64) -> Result<ClassId, Trap> {
        Ok(self.objects[object as usize].class)
    }

    fn length(&self, list: u64) -> Result<u64, Trap> {
        Ok(self.objects[list as usize].length)
    }

    fn element(&self, list: u64, index: u64) -> Result<Value, Trap> {
        Ok(self.objects[list as usize].values[index as usize])
    }

    fn set_element(&mut self, list: u64, index: u64, value: Value) -> Result<(), Trap> {
        self.objects[list as usize].values[index as usize] = value;
        Ok(())
    }

    fn bytes(&self, list: u64, offset: u64, size: u64) -> Result<Vec<u8>, Trap> {
        Ok(self.objects[list as usize].bytes[offset as usize..][..size as usize].to_vec())
    }

    fn set_bytes(&mut self, list: u64, offset: u64, bytes: &[u8]) -> Result<(), Trap> {
        self.objects[list as usize].bytes[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn allocate(&mut self, class: ClassId, length: u64) -> Result<u64, Trap> {
        let (values, bytes) = class.element().map_or((length, 0), |e| (0, length * e.size()));
        self.words += 3 + values + bytes / 4;
        if self.words > MAX_WORDS {
            trap!("the program allocates more than {MAX_WORDS} words");
        }
        self.objects.push(Object {
            class,
            length,
            values: vec![Value::Null; values as usize],
            bytes: vec![0; bytes as usize],
        });
        Ok(self.objects.len() as u64 - 1)
    }
}
