//! What a pool and its workers say to each other: lines of JSON, the first of which is the job.

use std::ops::Range;
use std::time::Duration;

use jitrig_model::error::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Request<Input> {
    pub number: u64,
    /// `None` asks for the first of the [`shares`].
    pub steps: Option<Range<usize>>,
    pub input: Input,
}

/// A request gets `Planned`, then `Begin` and `Output` for each step.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply<Label, Output> {
    /// How many steps the input has.
    Planned(usize),
    Begin(Label),
    Output(Output, Duration),
    /// The worker's last words.
    Panic(String),
}

pub(super) fn line(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message).at("cannot write to a worker")?;
    line.push(b'\n');
    Ok(line)
}

/// Cuts an input's steps into tasks, so that a long sweep is spread over the workers.
pub(super) fn shares(steps: usize) -> impl Iterator<Item = Range<usize>> {
    let size = steps.div_ceil(64).max(4);
    (0..steps).step_by(size).map(move |start| start..steps.min(start + size))
}
