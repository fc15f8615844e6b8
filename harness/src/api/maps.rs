//! Stack maps as users state them.

use std::fmt::Display;

use jitrig_model::error::Error;
use jitrig_model::safepoints::Record;
use jitrig_model::stack_map::MapRules;

/// What a map claims about a frame that is suspended at one return address.
///
/// A location is written as in a case file: a register, or `REG+N` or `REG-N` for the word at that
/// address, with registers as the frame has them just after its call returns. `sp` is understood on
/// every ISA. [`ImageBuilder::build`](crate::ImageBuilder::build) refuses a bad one.
///
/// ```
/// let polled = jitrig::Safepoint::at(0x1000_0020)
///     .frame(32)
///     .return_address("sp+8")
///     .saved("x19", "sp+0")
///     .root(format!("sp+{}", 16))
///     .derived("x20", "sp+16");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Safepoint {
    pub(super) address: u64,
    pub(super) record: Record,
}

impl Safepoint {
    /// A map with no roots for the call that returns to `address`.
    pub fn at(address: u64) -> Self {
        let record = Record::default();
        Safepoint { address, record }
    }

    /// Lists a location that holds a reference.
    pub fn root(mut self, location: impl Display) -> Self {
        self.record.roots.push(location.to_string());
        self
    }

    /// Lists a compressed reference: four bytes of memory, or a register's low half. See
    /// [`Tags::compressed`](crate::Tags::compressed).
    pub fn narrow(mut self, location: impl Display) -> Self {
        self.record.narrow.push(location.to_string());
        self
    }

    /// Lists a pointer that moves with the object in `base`, which must be a root.
    pub fn derived(mut self, pointer: impl Display, base: impl Display) -> Self {
        (self.record.derived).insert(pointer.to_string(), base.to_string());
        self
    }

    /// States the bytes from this frame's sp up to its caller's, return address included; or
    /// `REG+N` for the caller's sp.
    ///
    /// Without it, the whole frame is worked out from the unwind tables or the code.
    pub fn frame(mut self, size: impl Display) -> Self {
        self.record.frame = Some(size.to_string().into());
        self
    }

    /// Where a stated [`frame`](Self::frame) keeps its return address, if not in its top word.
    pub fn return_address(mut self, location: impl Display) -> Self {
        self.record.return_address = Some(location.to_string());
        self
    }

    /// Where a stated [`frame`](Self::frame) keeps one of its caller's registers.
    pub fn saved(mut self, register: impl Display, location: impl Display) -> Self {
        (self.record.saved).insert(register.to_string(), location.to_string());
        self
    }
}

/// A reader of your own map format, for [`ImageBuilder::maps`](crate::ImageBuilder::maps).
///
/// ```
/// use jitrig::{Error, MapReader, MapRules, MissingRecord, Safepoint};
///
/// /// Two bytes a record: the return offset, and a bit for each of the frame's lowest words.
/// struct Bitmaps;
///
/// impl MapReader for Bitmaps {
///     fn read(&self, bytes: &[u8], function: u64) -> Result<Vec<Safepoint>, Error> {
///         let (records, []) = bytes.as_chunks() else {
///             return Err(Error::new("the last record is cut short"));
///         };
///         let safepoint = |&[offset, bits]: &[u8; 2]| {
///             let empty = Safepoint::at(function + u64::from(offset));
///             let live = (0..8).filter(|n| bits >> n & 1 == 1);
///             live.fold(empty, |map, n| map.root(format!("sp+{}", 8 * n)))
///         };
///         Ok(records.iter().map(safepoint).collect())
///     }
///
///     fn rules(&self) -> MapRules {
///         MapRules::default().missing_record(MissingRecord::NoRoots)
///     }
/// }
/// ```
pub trait MapReader {
    /// The safepoints in `bytes`. `base` is the caller's, for formats that hold offsets.
    ///
    /// # Errors
    ///
    /// If the bytes are malformed.
    fn read(&self, bytes: &[u8], base: u64) -> Result<Vec<Safepoint>, Error>;

    /// What the format demands.
    fn rules(&self) -> MapRules {
        MapRules::default()
    }
}
