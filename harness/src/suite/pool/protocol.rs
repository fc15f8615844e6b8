//! What a pool and its workers say to each other: lines of JSON, the first of which is the job.

use std::io::{PipeReader, PipeWriter};
use std::ops::Range;

use jitrig_model::error::{Context, Result};
use serde::{Deserialize, Serialize};

/// One side's ends of the two pipes between them.
pub(super) struct Pipes {
    pub input: PipeReader,
    pub output: PipeWriter,
}

/// An input's number, the steps to do, and the input. With no share, the worker cuts the plan up.
pub(super) type Request<Input> = (u64, Option<Share>, Input);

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
/// One parent reads the replies of all workers, so the usual ones are short.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply<Label, Output> {
    /// The steps that the worker takes for itself.
    Planned(Share),
    /// The share is of another plan than the input now gives, so none of it is done.
    Changed,
    Begin(Label),
    /// `Planned` and `Begin` at once, for a plan of one step.
    Only(Label),
    /// With the nanoseconds that it took.
    Output(Output, u64),
    /// The worker's last words.
    Panic(String),
}

pub(super) fn line(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = Vec::with_capacity(512);
    write_line(&mut line, message).map(|()| line)
}

pub(super) fn write_line(lines: &mut Vec<u8>, message: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *lines, message).at("cannot write to a worker")?;
    lines.push(b'\n');
    Ok(())
}
