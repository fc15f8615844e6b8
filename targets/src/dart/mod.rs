//! The Dart VM's patchable sequences: generators that write them, and patchers that find and
//! change them knowing nothing but the bytes.

mod conventions;
mod emit;
mod listing;
pub mod masm;
pub(crate) mod matching;
pub(crate) mod op;
mod patchers;
mod site;
#[cfg(test)]
mod tests;

pub use conventions::{Conventions, PoolLayout};
pub use emit::{CallKind, Counter, EmitError, Emitter, PoolForm, Sequence};
pub use listing::{Listing, find_sites};
pub use patchers::{Pool, lazy_deopt, swap_entry};
pub use site::{Call, EdgeCounter, PoolLoad, Site};

use crate::Isa;

/// A generation of the VM. Both are matched; only the first is generated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
pub enum Dialect {
    /// ARM and x86-64 as of 2013, and ARM64 as of 2014.
    #[default]
    #[serde(rename = "dart-2013")]
    Dart2013,
    /// Dart 3, compiled just in time or ahead of time.
    #[serde(rename = "dart-3")]
    Dart3,
}

impl Dialect {
    /// How this dialect reaches the pool on `isa`.
    pub fn pool(self, isa: Isa) -> PoolLayout {
        matching::patterns(isa).pool(self)
    }
}

/// The generators for `isa`.
pub fn emitter(isa: Isa) -> &'static dyn Emitter {
    isa.target().dart_emitter
}

/// The register roles and object layout of the 2013 VM on `isa`.
pub fn conventions(isa: Isa) -> &'static Conventions {
    emitter(isa).conventions()
}
