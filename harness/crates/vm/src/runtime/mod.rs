//! What differs between VMs: tags, object layout, and the services behind imports.

mod described;
mod helpers;
mod standard;
mod unknown;

use std::ops::Range;

use jitrig_model::barrier::BarrierRules;
use jitrig_model::error::Error;
use jitrig_model::finding::Outcome;
use jitrig_model::image::Image;
use jitrig_model::signature::Signature;

use crate::guest::{Guest, Halt};
use crate::heap::Object;
use crate::machine::Memory;
pub use described::{Additions, DescribedRuntime, Description, UnknownImports};
use jitrig_model::reference::{Compression, Tagging};
pub use standard::StandardRuntime;
pub use unknown::error as unknown_import;

/// The host's side of one run. A check replays a run many times, each with a fresh runtime, so a
/// runtime must do the same thing whenever the guest does, whatever addresses objects have.
pub trait Runtime {
    fn tagging(&self) -> Tagging {
        Tagging::default()
    }

    fn barrier_rules(&self) -> BarrierRules {
        BarrierRules::default()
    }

    /// A copy in the same state, which checking a patch needs in order to go back.
    fn fork(&self) -> Option<Box<dyn Runtime>> {
        None
    }

    /// Sets up the first call, with `guest.machine.call`.
    fn start(&mut self, guest: &mut Guest) -> Result<(), Halt>;

    /// What a call of `image.imports[import]` does, or `None` if the runtime cannot serve it.
    fn signature(&self, image: &Image, import: usize) -> Option<Signature>;

    /// Whether what an import does may depend on memory, and not on its arguments alone.
    fn reads_memory(&self, _import: usize) -> bool {
        true
    }

    /// Whether the call that was set up last is the entry's, and not an initialiser's.
    fn is_at_entry(&self) -> bool {
        true
    }

    /// Whether an import lacks a service that a runtime file could give it.
    fn could_describe(&self, image: &Image, import: usize) -> bool {
        self.signature(image, import).is_none()
    }

    /// Serves a call to `guest.image.imports[import]`.
    ///
    /// The pc and sp are already as the caller will have them after the return, and the guest goes
    /// on from the pc. A typical service reads its arguments, calls [`Guest::safepoint`],
    /// allocates, calls [`Guest::spoil_registers`], and last sets its result.
    fn import(&mut self, guest: &mut Guest, import: usize) -> Result<(), Halt>;

    /// The call has returned. Gives the run's result, or sets up another call and gives `None`.
    fn returned(&mut self, guest: &mut Guest) -> Result<Option<String>, Halt>;

    /// Adds those fields of `object` that may hold references and that start at these offsets. It is
    /// asked after stores too, so it should not look at every field of a large object.
    fn fields(&self, memory: &Memory, object: &Object, offsets: Range<u64>, fields: &mut Vec<Field>);

    /// Where the fields of `object` lie, if a store to it can change that. The barrier rules ask.
    fn field_groups(&self, _memory: &Memory, _object: &Object) -> Vec<FieldGroup> {
        Vec::new()
    }

    /// Objects may be about to move, though no import has been called.
    fn before_collection(&mut self, _guest: &mut Guest) {}

    /// Adds the addresses of words outside the heap and the stack that may hold references.
    fn global_roots(&self, _memory: &Memory, _roots: &mut Vec<u64>) {}

    /// The error for a run that uses a variable that no file defines, if the runtime knows better
    /// than to ask for the variable's size.
    fn missing_data(&self, _image: &Image) -> Option<Error> {
        None
    }

    /// Fails if a visit has shown that the runtime's own description is wrong.
    fn vouch(&self, _image: &Image) -> Result<(), Error> {
        Ok(())
    }

    /// Adds the runtime's own figures and notes to the outcome of the run that is reported.
    fn annotate(&self, _guest: &Guest, _outcome: &mut Outcome) {}
}

/// Some fields of an object. Two groups with one start and pattern have the same as far as both reach.
#[derive(Debug, PartialEq, Eq)]
pub struct FieldGroup {
    pub offsets: Range<u64>,
    pub pattern: u64,
}

/// A word of an object, by its offset from the object's first byte.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    /// Holds a valid value, or that is a fault.
    Reference(u64),
    /// Counts as a reference if it points into an object, and as data otherwise.
    Ambiguous(u64),
    /// Like `Reference`, and compressed.
    Narrow(u64),
}

impl Field {
    #[inline]
    pub fn offset(self) -> u64 {
        let (Field::Reference(offset) | Field::Ambiguous(offset) | Field::Narrow(offset)) = self;
        offset
    }

    #[inline]
    pub fn size(self, word: u64) -> u64 {
        if let Field::Narrow(_) = self { Compression::BYTES } else { word }
    }

    /// The offsets in `within`, among `count` that are `stride` apart from `first` on.
    #[inline]
    pub fn run(
        first: u64,
        stride: u64,
        count: u64,
        within: &Range<u64>,
    ) -> impl Iterator<Item = u64> + use<> {
        // A move asks this of every object, and a division would be most of the answer's cost.
        let strides = |bytes: u64| match stride {
            4 => bytes.div_ceil(4),
            8 => bytes.div_ceil(8),
            _ => bytes.div_ceil(stride),
        };
        let index = |offset: u64| strides(offset.saturating_sub(first)).min(count);
        (index(within.start)..index(within.end)).map(move |index| first + index * stride)
    }
}

/// Makes the runtime for each run of an image.
pub type NewRuntime<'a> = &'a dyn Fn() -> Box<dyn Runtime + 'a>;
