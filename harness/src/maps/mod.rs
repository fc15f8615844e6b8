//! Lists the stack maps in a file, whatever their format, and checks them without running.

mod class;
mod native;
pub(crate) mod print;
#[cfg(test)]
mod tests;
mod verify;

use serde::Serialize;

use crate::error::{Context, Error};
use crate::formats;
use crate::load::objects::{self, ObjectFile};

/// One function's maps.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Function {
    pub file: String,
    pub name: String,
    /// `llvm`, `ocaml` or `jvm`.
    pub maps: &'static str,
    pub records: Vec<Record>,
    /// Empty where the records name their own instructions.
    pub code: Vec<Line>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Record {
    pub offset: u64,
    pub kind: &'static str,
    /// What the format has to say, in the order that it is shown.
    #[serde(flatten)]
    pub fields: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Line {
    pub offset: u64,
    pub text: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct Problem {
    pub offset: Option<u64>,
    pub message: String,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Summary {
    /// Those that have maps.
    pub functions: u64,
    pub records: u64,
    pub problems: u64,
    /// The `StackMapTable`s that are in their shortest encoding; `None` without class files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortest: Option<u64>,
}

impl Record {
    fn new(offset: u64, kind: &'static str) -> Self {
        Record { offset, kind, ..Record::default() }
    }

    fn with(mut self, name: &str, value: impl Into<serde_json::Value>) -> Self {
        self.fields.insert(name.to_owned(), value.into());
        self
    }
}

/// Visits each function that has maps; with `verify`, only those that have problems. Returns what
/// could not be read, which in an archive does not stop the rest.
pub(crate) fn read(
    file: &ObjectFile,
    verify: bool,
    summary: &mut Summary,
    visit: &mut dyn FnMut(Function),
) -> Vec<Error> {
    if formats::class::is_java(&file.bytes) {
        let read = class::read(file, verify, summary, visit);
        return read.at(&file.name).err().into_iter().collect();
    }
    let units = match objects::units(file) {
        Ok(units) => units,
        Err(error) => return vec![error],
    };
    let mut errors = Vec::new();
    for unit in units {
        errors.extend(unit.and_then(|unit| native::read(&unit, verify, summary, visit)).err());
    }
    errors
}
