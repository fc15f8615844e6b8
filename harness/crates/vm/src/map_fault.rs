//! Ways in which a visit catches a map being wrong, with no replay needed.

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
