//! Confirms the stack map at every safepoint that a run reaches.
//!
//! A passing run is one run. Runs are deterministic, so a failing one is replayed to find the
//! visit, the location and the use. Nothing is known of paths that the input does not take; the
//! outcome lists the safepoints on them.

mod collect;
mod describe;
mod diagnose;
mod frame_cache;
mod guest;
mod heap;
mod monitor;
mod plan;
mod suspects;
mod uses;
mod violation;
mod visit;
mod walk;

use crate::error::Result;
use crate::image::Image;
use crate::machine::Limits;
use crate::report::Outcome;
use crate::runtime::NewRuntime;
pub(crate) use describe::symptom;
pub(crate) use guest::{Guest, Halt, Observer};
pub(crate) use heap::{Heap, Object, Value};
pub(crate) use monitor::Monitor;
pub(crate) use plan::Plan;
pub(crate) use walk::{Frame, Place};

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

/// Runs `image` and judges its maps. Without an `expected` result, the run must agree with one in
/// which nothing moves.
pub(crate) fn check<'a>(
    image: &'a Image,
    new_runtime: NewRuntime<'a>,
    expected: Option<&str>,
    gc: Gc,
    limits: Limits,
) -> Result<Outcome> {
    diagnose::Subject { image, new_runtime }.judge(expected, &mut Plan::new(gc, limits))
}

/// Like [`check`], and leaves in `plan` what repeats the run that the outcome describes.
pub(crate) fn check_with_plan<'a>(
    image: &'a Image,
    new_runtime: NewRuntime<'a>,
    expected: Option<&str>,
    plan: &mut Plan,
) -> Result<Outcome> {
    diagnose::Subject { image, new_runtime }.judge(expected, plan)
}
