//! The public API for stack maps: a facade, so that the types behind it are free to change.

mod barriers;
mod call;
mod check;
mod image;
mod maps;
mod report;
mod runtime;
mod verify;

pub use barriers::Barriers;
pub use call::{Call, Stop};
pub use check::{Check, run_case};
pub use image::{Image, ImageBuilder};
pub use jitrig_model::stack_map::{MapRules, MissingRecord};
pub use maps::{MapReader, Safepoint};
pub use report::Report;
pub use runtime::{Import, Object, Runtime, Tags};
pub use verify::Verify;
