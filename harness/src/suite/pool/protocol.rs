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
    /// `None` leaves it to the worker to cut the plan up.
    pub share: Option<Share>,
    pub input: Input,
}

/// Consecutive steps of a plan.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Share {
    pub steps: Range<usize>,
    pub of: Outline,
}

/// What tells one plan of an input from another.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Outline {
    pub steps: usize,
    /// A hash of their labels.
    pub labels: u64,
}

impl Share {
    /// Short enough that a long sweep is spread over the workers.
    pub fn first(of: Outline) -> Share {
        Share { steps: 0..of.steps.min(of.steps.div_ceil(64).max(4)), of }
    }

    /// The rest of the plan, in shares of this one's length.
    pub fn following(&self) -> impl Iterator<Item = Share> + use<> {
        let (size, of) = (self.steps.len().max(1), self.of);
        let share = move |start: usize| Share { steps: start..of.steps.min(start + size), of };
        (self.steps.end..of.steps).step_by(size).map(share)
    }
}

/// A request gets `Planned` if it names no share, then `Begin` and `Output` for each step.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply<Label, Output> {
    /// The steps that the worker takes for itself.
    Planned(Share),
    /// The share is of another plan than the input now gives, so none of it is done.
    Changed,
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
