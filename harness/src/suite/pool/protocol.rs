//! What a pool and its workers say to each other: lines of JSON, the first of which is the job.

use std::io::{PipeReader, PipeWriter};
use std::ops::Range;
use std::time::Duration;

use jitrig_model::error::{Context, Result};
use serde::{Deserialize, Serialize};

/// One side's ends of the two pipes between them.
pub(super) struct Pipes {
    pub input: PipeReader,
    pub output: PipeWriter,
}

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
    let mut line = Vec::with_capacity(512);
    serde_json::to_writer(&mut line, message).at("cannot write to a worker")?;
    line.push(b'\n');
    Ok(line)
}

/// Cuts an input's steps into tasks, so that a long sweep is spread over the workers.
pub(super) fn shares(steps: usize) -> impl Iterator<Item = Range<usize>> {
    let size = steps.div_ceil(64).max(4);
    (0..steps).step_by(size).map(move |start| start..steps.min(start + size))
}
