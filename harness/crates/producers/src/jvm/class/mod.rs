//! The stack maps in class files, jars and jmods.

mod archive;
mod bytecode;
mod file;
#[cfg(test)]
mod jdk_tests;
#[cfg(test)]
mod tests;
mod verify;

use jitrig_model::error::Result;

use super::{Frame, Type};
use crate::jvm;
use file::{ClassFile, Method};

/// Whether `bytes` are a class file, a jar or a jmod.
pub fn is_java(bytes: &[u8]) -> bool {
    file::is_class(bytes) || archive::zip_in(bytes).is_some()
}

/// A method with code, and what is wrong with its `StackMapTable`.
pub struct MethodMaps<'a, 'file> {
    class: &'a ClassFile<'file>,
    method: &'a Method<'file>,
    initial: Vec<Type>,
    /// Empty if the table is absent or cannot be read.
    pub frames: Vec<Frame>,
    pub problems: Vec<Problem>,
}

pub struct Problem {
    /// The bytecode offset, where there is one. Otherwise the message has the offset in the file.
    pub offset: Option<u16>,
    pub message: String,
}

/// Visits each method that has a table or a problem. Without `verify`, the only problem is a table
/// that cannot be read. An unreadable class in an archive is an error after the rest are visited.
pub fn read(bytes: &[u8], verify: bool, mut visit: impl FnMut(&MethodMaps)) -> Result<()> {
    archive::each_class(bytes, |bytes| {
        let class = ClassFile::parse(bytes)?;
        for method in &class.methods {
            if method.tables.is_empty() && !verify {
                continue;
            }
            let maps = MethodMaps::of(&class, method, verify)?;
            if maps.has_table() || !maps.problems.is_empty() {
                visit(&maps);
            }
        }
        Ok(())
    })
}

impl<'a, 'file> MethodMaps<'a, 'file> {
    fn of(class: &'a ClassFile<'file>, method: &'a Method<'file>, verify: bool) -> Result<Self> {
        let mut maps =
            MethodMaps { class, method, initial: Vec::new(), frames: Vec::new(), problems: Vec::new() };
        let frames = match &method.tables[..] {
            [] => Ok(Vec::new()),
            [table] => {
                maps.initial = class.initial_locals(method)?;
                jvm::read(table.clone(), &maps.initial)
            }
            [_, second, ..] => Err(second.error("the method has a second table")),
        };
        match frames {
            Ok(frames) => {
                maps.frames = frames;
                if verify {
                    maps.problems = verify::problems(&maps);
                }
            }
            Err(malformed) => maps.problems.push(Problem {
                offset: None,
                message: format!("the StackMapTable is malformed {malformed}"),
            }),
        }
        Ok(maps)
    }

    /// Such as `java/lang/String.charAt(I)C`.
    pub fn name(&self) -> String {
        let parts = [self.class.name, b".", self.method.name, self.method.descriptor];
        String::from_utf8_lossy(&parts.concat()).into_owned()
    }

    pub fn has_table(&self) -> bool {
        !self.method.tables.is_empty()
    }

    /// Whether the table is, byte for byte, the shortest encoding of its frames.
    pub fn is_shortest(&self) -> bool {
        matches!(&self.method.tables[..], [table] if table.rest() == self.rewritten())
    }

    fn rewritten(&self) -> Vec<u8> {
        jvm::encode(&self.frames, &self.initial)
    }

    /// The mnemonic of the instruction that a frame describes.
    pub fn instruction(&self, frame: &Frame) -> &'static str {
        let opcode = self.method.code.get(usize::from(frame.offset));
        opcode.and_then(|&opcode| bytecode::mnemonic(opcode)).unwrap_or("?")
    }

    /// The types, with classes by name.
    pub fn type_names(&self, types: &[Type]) -> Vec<String> {
        let name = |entry: &Type| {
            let class = match *entry {
                Type::Object(index) => self.class.class_name(index),
                _ => None,
            };
            class.map_or_else(|| entry.to_string(), |name| String::from_utf8_lossy(name).into())
        };
        types.iter().map(name).collect()
    }
}
