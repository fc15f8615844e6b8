//! `jitrig merge`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use jitrig_model::error::Result;

use super::outputs::{OutputFlags, Reporter};
use crate::report::merge::merge;

const EXAMPLES: &str = "\
Examples:
  jitrig merge shards/*.json
  jitrig merge shards/*.json --junit report.xml --html report.html
  jitrig merge shards/*.json --baseline main.json --format json > all.json

Exit code: 0 if every run went as expected, 1 if one failed, 2 if something could not be checked
or a shard is missing, repeated or partial.";

/// Join the JSON reports of a suite's shards into one report
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Merge {
    /// Reports written with --format json
    #[arg(required = true, value_name = "REPORT")]
    reports: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputFlags,
}

impl Merge {
    pub fn execute(self) -> Result<u8> {
        self.output.check_paths(self.reports.iter().cloned())?;
        let merged = merge(&self.reports)?;
        let mut reporter = Reporter::new(&self.output)?;
        for run in &merged.runs {
            reporter.add(run, Duration::ZERO)?;
        }
        reporter.finish(merged.partial, None)
    }
}
