//! Checks the stack maps and code patches of JITs and compilers on ARM, ARM64 and x86-64.
//!
//! Build an [`Image`] from your compiler's bytes and [`Safepoint`]s, run it, and read the
//! [`Finding`]s. This one keeps an object in its frame across a poll, and its map omits the slot:
//!
//! ```
//! use jitrig::{Image, Isa, Kind, Safepoint};
//!
//! let code: [u32; 11] = [
//!     0xf81e0ffe, // str x30, [sp, #-32]!
//!     0xd2800000, // mov x0, #0
//!     0xd2800101, // mov x1, #8
//!     0x94000000, // bl  gc_alloc
//!     0xf9000be0, // str x0, [sp, #16]
//!     0x94000000, // bl  gc_poll
//!     0xf9400be0, // ldr x0, [sp, #16]
//!     0xf9400000, // ldr x0, [x0]
//!     0x91001400, // add x0, x0, #5
//!     0xf84207fe, // ldr x30, [sp], #32
//!     0xd65f03c0, // ret
//! ];
//! const R_AARCH64_CALL26: u32 = 283;
//!
//! let mut builder = Image::builder(Isa::Arm64);
//! let start = builder.function("entry", code.map(u32::to_le_bytes).as_flattened())?;
//! for (call, name) in [(start + 12, "gc_alloc"), (start + 20, "gc_poll")] {
//!     let target = builder.import(name)?;
//!     builder.relocate(call, R_AARCH64_CALL26, target, 0)?;
//!     builder.safepoint(Safepoint::at(call + 4));
//! }
//! let report = builder.build()?.check("entry").returns(5).run()?;
//!
//! let finding = &report.findings()[0];
//! assert_eq!(finding.kind, Kind::MissingRoot);
//! assert_eq!(finding.location.as_deref(), Some("sp+16"));
//! println!("{report}");
//! # Ok::<(), jitrig::Error>(())
//! ```
//!
//! [`Image::verify`] judges the same maps on every path, with no entry and no run.
//!
//! Bring your own map format with [`MapReader`], your own VM with [`Runtime`], and your own patcher
//! with [`conformance::Patcher`]. [`Image::link`] loads objects, and [`run_case`] runs a case file.

#![warn(missing_docs)]

mod api;
mod case;
#[doc(hidden)]
pub mod cli;
pub mod conformance;
mod report;
mod suite;
mod tools;

pub use api::{
    Barriers, Call, Check, Image, ImageBuilder, Import, MapReader, MapRules, MissingRecord, Object, Report,
    Runtime, Safepoint, Stop, Tags, Verify, run_case,
};
pub use jitrig_check::roots::Gc;
pub use jitrig_model::error::Error;
pub use jitrig_model::finding::{CodePlace, Coverage, Finding, Kind, ModuleCoverage, Outcome};
pub use jitrig_targets::Isa;
pub use report::verification::Unverified;
