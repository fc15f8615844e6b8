//! Maps as their files state them, for people to read and for the check of each record's form.

use jitrig_targets::Abi;
use serde::Serialize;

use crate::stack_map::{Location, StackMap};

/// What a producer has to say of one function of an image.
#[derive(Debug)]
pub struct MappedFunction {
    pub address: u64,
    /// The format's name.
    pub format: &'static str,
    pub records: Vec<Record>,
    /// One for each record.
    pub maps: Vec<StatedMap>,
}

/// A map, with what else its record claims about the code.
#[derive(Clone, Debug)]
pub struct StatedMap {
    pub map: StackMap,
    pub site: Site,
    pub frame_size: FrameSize,
    /// Whether the call is known to spoil the registers that C lets it.
    pub has_c_convention: bool,
    /// The bytes at the caller's sp that hold arguments, which this map may list.
    pub incoming: u64,
}

impl StatedMap {
    /// The map of a call, which says no more than it does itself.
    pub fn of_call(map: StackMap, frame_size: FrameSize) -> Self {
        StatedMap { map, site: Site::Call, frame_size, has_c_convention: false, incoming: 0 }
    }
}

/// What a record's address must follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Call,
    /// Room for a call that is written later.
    ReservedCall,
    /// Any instruction, or none at the function's start. Such a record lists no roots.
    Instruction,
}

/// The bytes from a frame's sp up to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameSize {
    Unstated,
    /// At this call.
    Whole(i64),
    /// For the whole function, so without the arguments that are pushed for this call.
    WithoutArguments(u64),
}

/// One function's maps.
#[derive(Debug, Default, Serialize)]
pub struct Function {
    pub file: String,
    pub name: String,
    /// The format's name.
    pub maps: &'static str,
    pub records: Vec<Record>,
    /// Empty where the records name their own instructions.
    pub code: Vec<Line>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Default, Serialize)]
pub struct Record {
    pub offset: u64,
    pub kind: &'static str,
    /// What the format has to say, in the order that it is shown.
    #[serde(flatten)]
    pub fields: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Serialize)]
pub struct Line {
    pub offset: u64,
    pub text: String,
}

#[derive(Debug, Serialize)]
pub struct Problem {
    pub offset: Option<u64>,
    pub message: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    /// Those that have maps.
    pub functions: u64,
    pub records: u64,
    /// The locations that those list.
    pub roots: u64,
    pub problems: u64,
    /// The `StackMapTable`s that are in their shortest encoding; `None` without class files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortest: Option<u64>,
}

impl Record {
    pub fn new(offset: u64, kind: &'static str) -> Self {
        Record { offset, kind, ..Record::default() }
    }

    pub fn with(mut self, name: &str, value: impl Into<serde_json::Value>) -> Self {
        self.fields.insert(name.to_owned(), value.into());
        self
    }

    pub fn with_roots(self, abi: &Abi, roots: &[Location]) -> Self {
        self.with("roots", Vec::from_iter(roots.iter().map(|root| root.text(abi))))
    }
}
