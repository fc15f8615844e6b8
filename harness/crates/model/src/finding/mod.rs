//! A fault in the code under test.

mod advice;
pub mod text;

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What went wrong. `docs/findings.md` has the cause, an example and the fix for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// A reference that the map omits is used after the safepoint.
    MissingRoot,
    /// A listed location holds no current object.
    BadRoot,
    /// A derived pointer is paired with another object.
    WrongBase,
    /// A location is listed twice, in a format that forbids it.
    DuplicateRoot,
    /// A frame is suspended where there is no record, in a format that needs one.
    MissingMap,
    /// The frame size, return address or saved registers are described wrongly.
    BadFrame,
    /// A typed slot holds another type of value.
    WrongType,
    /// The frames recovered from inline info are not the program's.
    WrongCallStack,
    /// A function returns with a callee-saved register or sp changed.
    ClobberedRegister,
    /// Written code is not flushed, or can be reached before it is.
    MissingFlush,
    /// A running thread can execute a mix of old and new code.
    TornPatch,
    /// An instruction changes under a thread, and the architecture does not allow that.
    UnsafeSwap,
    /// A thread can run old code after it has learnt that the new code is there.
    MissingSync,
    /// A thread can load old data after it has seen a later store.
    MissingAcquire,
    /// Two patchers can interleave to an outcome that neither order of them gives.
    PatchRace,
    /// A patch writes code outside its extents.
    PatchOverrun,
    /// A suspended frame returns into the middle of rewritten code.
    LiveReturn,
    /// The target is out of the instruction's reach.
    BranchRange,
    /// A patcher was pointed at bytes that are not the sequence it expects.
    PatternMismatch,
    /// A saturating counter wrapped.
    CounterOverflow,
    /// A program's edge counts, inline caches or type profiles are not the interpreter's.
    WrongProfile,
    /// A method that the optimiser recognises is missing from the core library, or has changed.
    WrongFingerprint,
    /// The result is wrong and nothing else explains it.
    WrongResult,
    /// The code faulted and nothing else explains it.
    Crash,
    /// The budget of guest work ran out.
    Timeout,
    /// A reference was stored or dropped, and no barrier covered that before the next safepoint.
    MissingBarrier,
    /// A value kept below sp, outside the red zone, is used after an interrupt.
    BelowStack,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A place in the code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CodePlace {
    /// The function's name.
    pub function: String,
    /// Bytes from the function's start.
    pub offset: u64,
    /// `file:line`, where the object has line tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// For [`Finding::member`].
    #[serde(skip)]
    pub(crate) member: Option<String>,
}

impl CodePlace {
    #[doc(hidden)]
    pub fn new(function: String, offset: u64, source: Option<String>) -> Self {
        CodePlace { function, offset, source, member: None }
    }
}

impl fmt::Display for CodePlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{:#x}", self.function, self.offset)
    }
}

/// A fault in the code under test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// What went wrong.
    pub kind: Kind,
    /// The function at fault.
    pub function: Option<String>,
    /// Bytes from its start. For a stack-map finding, the safepoint's return address.
    pub offset: Option<u64>,
    /// A register, or `sp+N` with sp as the frame has it just after its call returns.
    pub location: Option<String>,
    /// Where the fault took effect.
    pub used_at: Option<CodePlace>,
    /// One sentence that names the cause.
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    /// `file:line` of `offset`, where the object has line tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// `archive(member)`, if the function is from an archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// Which safepoint visit of the run was at fault, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub visit: Option<u64>,
    /// The code around the fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[doc(hidden)]
    pub listing: Vec<ListingLine>,
    /// Further lines of explanation, such as a patch's schedule.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[doc(hidden)]
    pub story: Vec<String>,
    /// Who does what in a patch's schedule, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[doc(hidden)]
    pub timeline: Vec<Turn>,
    /// The frame at fault, at that visit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[doc(hidden)]
    pub frame: Vec<Slot>,
    /// What it takes to repeat the schedule of a patch that `story` tells.
    #[serde(skip)]
    #[doc(hidden)]
    pub schedule: Vec<Landing>,
}

/// One line of a timeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    pub who: String,
    pub what: String,
}

impl Turn {
    pub fn new(who: &str, what: String) -> Self {
        Turn { who: who.to_owned(), what }
    }
}

/// Bytes of a patch that a thread sees as it comes to an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Landing {
    /// With the Thumb bit.
    pub pc: u64,
    /// How often the thread first passes there, since the landing before.
    pub passes: u64,
    pub writes: Vec<(u64, Vec<u8>)>,
    /// What that one instruction finds in place of what memory holds.
    pub stale: Vec<(u64, Vec<u8>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListingLine {
    /// `function+0xN`; empty for a line that stands for skipped code.
    pub place: String,
    pub instruction: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
    /// `file:line`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// A register or word of a frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub location: String,
    pub holds: String,
    pub state: SlotState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SlotState {
    Listed,
    /// Points into the heap, and no map lists it.
    Unlisted,
    /// Holds an address that its object has left.
    Stale,
    Other,
}

impl Finding {
    /// A finding with no place yet.
    #[doc(hidden)]
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Finding {
            kind,
            function: None,
            offset: None,
            location: None,
            used_at: None,
            message: message.into(),
            help: None,
            source: None,
            member: None,
            visit: None,
            listing: Vec::new(),
            story: Vec::new(),
            timeline: Vec::new(),
            frame: Vec::new(),
            schedule: Vec::new(),
        }
    }

    #[doc(hidden)]
    pub fn at(mut self, place: Option<CodePlace>) -> Self {
        if let Some(place) = place {
            (self.function, self.offset, self.source) =
                (Some(place.function), Some(place.offset), place.source);
            self.member = place.member;
        }
        self
    }

    #[doc(hidden)]
    pub fn with_location(self, location: Option<String>) -> Self {
        Finding { location, ..self }
    }

    #[doc(hidden)]
    pub fn with_used_at(self, used_at: Option<CodePlace>) -> Self {
        Finding { used_at, ..self }
    }

    #[doc(hidden)]
    pub fn with_visit(self, visit: u64) -> Self {
        Finding { visit: Some(visit), ..self }
    }

    #[doc(hidden)]
    pub fn with_listing(self, listing: Vec<ListingLine>) -> Self {
        Finding { listing, ..self }
    }

    #[doc(hidden)]
    pub fn with_story(self, story: Vec<String>) -> Self {
        Finding { story, ..self }
    }

    #[doc(hidden)]
    pub fn with_frame(self, frame: Vec<Slot>) -> Self {
        Finding { frame, ..self }
    }

    #[doc(hidden)]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }
}

/// What checking one image came to, before it is held against a case's expectations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// What the entry returned, if it did.
    pub result: Option<String>,
    /// How much of the maps the run put to the test.
    pub safepoints: Coverage,
    /// The faults, causes first.
    pub findings: Vec<Finding>,
    /// Remarks that are no fault, such as a waived finding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Figures particular to the kind of case, which become fields of the run in JSON.
    #[serde(flatten)]
    #[doc(hidden)]
    pub details: serde_json::Map<String, serde_json::Value>,
}

/// How much of the maps a run put to the test.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Coverage {
    /// Records in the maps.
    pub total: u64,
    /// Records at which a frame was suspended during a visit.
    pub reached: u64,
    /// Records that were judged on every path, if that was tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verified: Option<u64>,
    /// Times that the run stopped for the collector.
    pub visits: u64,
    /// Visits at which every object really moved.
    pub moved: u64,
    /// The records that were not reached, about which the run says nothing.
    pub unreached: Vec<CodePlace>,
    /// The same for each object or module, if more than one has records. Libraries come last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<ModuleCoverage>,
}

/// How many of one object's or module's records a run reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModuleCoverage {
    /// The file, `archive(member)`, or the module of a linked program.
    pub name: String,
    /// Whether it is from an archive, or from the language's own library.
    pub library: bool,
    /// Its records.
    pub total: u64,
    /// Those that were reached.
    pub reached: u64,
    #[serde(skip)]
    unreached: BTreeSet<u64>,
}

impl ModuleCoverage {
    #[doc(hidden)]
    pub fn new(name: &str, library: bool) -> Self {
        ModuleCoverage { name: name.to_owned(), library, total: 0, reached: 0, unreached: BTreeSet::new() }
    }

    #[doc(hidden)]
    pub fn count(&mut self, record: u64, is_reached: bool) {
        self.total += 1;
        self.reached += u64::from(is_reached);
        self.unreached.extend((!is_reached).then_some(record));
    }
}

impl Coverage {
    /// Takes in another run of the same maps.
    #[doc(hidden)]
    pub fn merge(&mut self, other: &Coverage) {
        self.unreached.retain(|place| other.unreached.contains(place));
        self.reached = self.total - self.unreached.len() as u64;
        self.visits += other.visits;
        self.moved += other.moved;
        for (own, other) in self.modules.iter_mut().zip(&other.modules) {
            own.unreached.retain(|record| other.unreached.contains(record));
            own.reached = own.total - own.unreached.len() as u64;
        }
    }
}

impl Outcome {
    #[doc(hidden)]
    pub fn with_notes(self, notes: Vec<String>) -> Self {
        Outcome { notes, ..self }
    }
}
