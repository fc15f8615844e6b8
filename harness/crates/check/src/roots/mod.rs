//! Confirms the stack map at every safepoint that a run reaches.
//!
//! A passing run is one run. Runs are deterministic, so a failing one is replayed to find the
//! visit, the location and the use. Nothing is known of paths that the input does not take; the
//! outcome lists the safepoints on them.

mod barriers;
mod blame;
mod checker;
mod collect;
mod frame_cache;
mod layouts;
mod listing;
mod move_budget;
mod omitted;
mod policy;
mod stores;
mod visit;

use jitrig_model::error::Result;
use jitrig_model::finding::Outcome;
use jitrig_model::image::Image;
use jitrig_vm::machine::Limits;
use jitrig_vm::runtime::NewRuntime;

pub use blame::symptom;
pub use policy::RunPolicy;

/// What the collector does at a safepoint.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Gc {
    /// Check and poison at every visit, and move objects often. Linear in the length of the run.
    #[default]
    Auto,
    /// Move every object at every visit. The ground truth, and slow on a large heap.
    Move,
    /// Check no map and move nothing.
    Off,
}

impl Gc {
    /// What the outcome of a run with [`Gc::Off`] says of it.
    #[doc(hidden)]
    pub const OFF_NOTE: &str = "the collector was off, so no map was checked";
}

/// Runs `image` and judges its maps. Without an `expected` result, the run must agree with one in
/// which nothing moves.
pub fn check<'a>(
    image: &'a Image,
    new_runtime: NewRuntime<'a>,
    expected: Option<&str>,
    gc: Gc,
    limits: Limits,
) -> Result<Outcome> {
    blame::Replayer { image, new_runtime }.judge(expected, &mut RunPolicy::new(gc, limits))
}

/// Like [`check`], and leaves in `policy` what repeats the run that the outcome describes.
pub fn check_with_policy<'a>(
    image: &'a Image,
    new_runtime: NewRuntime<'a>,
    expected: Option<&str>,
    policy: &mut RunPolicy,
) -> Result<Outcome> {
    blame::Replayer { image, new_runtime }.judge(expected, policy)
}
