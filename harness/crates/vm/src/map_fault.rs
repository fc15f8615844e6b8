//! Ways in which a visit catches a map being wrong, with no replay needed.

use std::ops::Range;

use jitrig_model::finding::Slot;
use jitrig_model::stack_map::Location;
use jitrig_targets::Reg;

use crate::heap::WordKind;

#[derive(Clone, Debug)]
pub struct MapFault {
    /// The return address of the frame at fault.
    pub pc: u64,
    pub visit: u64,
    pub cause: Cause,
    pub frame: Vec<Slot>,
}

#[derive(Clone, Debug)]
pub enum Cause {
    BadRoot {
        location: Location,
        word: u64,
        value: WordKind,
    },
    /// A listed location is below sp, unmapped, or the return address.
    RootOutsideFrame {
        location: Location,
    },
    /// A heap field or a global root, which `holder` names.
    BadField {
        holder: String,
        word: u64,
        value: WordKind,
    },
    DuplicateRoot {
        location: Location,
        first_pc: u64,
    },
    MissingMap,
    MissingBarrier(MissingBarrier),
    /// `truth` is known if the call that made the frame was seen.
    FrameSize {
        stated: i64,
        truth: Option<i64>,
    },
    /// The frame is on a second stack, so it has no one size.
    CallerSp,
    ReturnAddress {
        location: Option<Location>,
        word: Option<u64>,
    },
    /// `location` is `None` if the record does not say that the register is saved.
    SavedRegister {
        register: Reg,
        location: Option<Location>,
    },
}

/// A field or global root that has changed since the last collection, with no barrier.
#[derive(Clone, Debug)]
pub struct MissingBarrier {
    pub holder: String,
    pub bytes: Range<u64>,
    /// What those held after the visit `since`. Nothing has moved from then on.
    pub before: u64,
    pub since: u64,
    /// The id of the object that was stored and not remembered, or dropped and not shaded.
    pub object: u32,
    pub is_dropped: bool,
    pub has_cards: bool,
    /// Whether a barrier was given a stale address, so that a map may be to blame instead.
    pub saw_stale_argument: bool,
}
