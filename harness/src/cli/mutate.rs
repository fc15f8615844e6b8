//! `jitrig mutate`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;

use super::flags::{CallFlags, Format, RunFlags, output_error};
use super::inputs;
use super::outputs::Stdout;
use super::suite::WorkerFlags;
use crate::error::{Result, bail};
use crate::mutate::{Mutation, Summary};
use crate::suite::pool::Pool;

const EXAMPLES: &str = "\
Examples:
  jitrig mutate tests/gc               How strong these cases are
  jitrig mutate list.o --arg 10 --all  Every fault seeded in an object, and what became of it
  jitrig mutate                        Measure the checks, on the built-in corpus";

/// Seed one fault at a time into passing cases or objects, and count those that are caught
///
/// Each fault is caught, harmless on evidence from outside the check, or missed. The exit code is
/// 1 if one is missed, and 2 if an input does not pass or no fault could be seeded.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Mutate {
    /// Case files, folders, names of built-in cases, or objects [default: the built-in corpus]
    files: Vec<PathBuf>,
    /// The most faults to seed in each of a run's maps, patch and compiler [default: 200, or fewer in a long run]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// List every fault, and not only those that are missed
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    call: CallFlags,
    #[command(flatten)]
    run: RunFlags,
    #[command(flatten)]
    workers: WorkerFlags,
    /// The form of the report
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

impl Mutate {
    pub fn execute(self) -> Result<u8> {
        let sources = inputs::sources(&self.files, &self.call)?;
        // Among many cases, those with nothing to mutate are only counted.
        let shows_skips = self.all || sources.len() <= self.files.len();
        let job = Mutation { settings: self.run.settings(), count: self.count };
        let (mut summary, mut runs, mut out) = (Summary::default(), Vec::new(), Stdout::default());
        let mut pool = Pool::new(&job, sources.into_iter(), self.workers.jobs())?;
        for measure in pool.by_ref().map(|finished| finished.output) {
            summary.count(&measure);
            match self.format {
                Format::Text if measure.is_skipped() && !shows_skips => {}
                Format::Text => {
                    measure.write(&mut out.pending, job.seed(), self.all).map_err(output_error)?
                }
                Format::Json => runs.push(measure),
            }
            out.flush(self.format)?;
        }
        match self.format {
            Format::Text => summary.write(&mut out.pending),
            Format::Json => {
                let document =
                    serde_json::json!({ "format": 1, "seed": job.seed(), "summary": summary, "runs": runs });
                writeln!(out.pending, "{document:#}")
            }
        }
        .map_err(output_error)?;
        out.flush(self.format)?;
        if let Some(cause) = pool.stopped() {
            bail!("the report is partial: {cause}");
        }
        if summary.is_empty() {
            bail!("no fault could be seeded: that takes a passing run with a safepoint or a patch");
        }
        Ok(summary.exit_code())
    }
}
