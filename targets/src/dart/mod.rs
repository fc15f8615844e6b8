//! The Dart VM's patchable sequences: generators that write them, and patchers that find and
//! change them knowing nothing but the bytes.

mod conventions;
mod emit;

pub use conventions::{Conventions, PoolLayout};
pub use emit::{CallKind, Counter, EmitError, Emitter, PoolForm, Sequence};

use crate::{Isa, arm, arm64, x86_64};

/// The generators for `isa`.
pub fn emitter(isa: Isa) -> &'static dyn Emitter {
    match isa {
        Isa::Arm => &arm::emit::Arm,
        Isa::Arm64 => &arm64::emit::Arm64,
        Isa::X86_64 => &x86_64::emit::X86_64,
    }
}

/// The register roles and object layout of the 2013 VM on `isa`.
pub fn conventions(isa: Isa) -> &'static Conventions {
    emitter(isa).conventions()
}
