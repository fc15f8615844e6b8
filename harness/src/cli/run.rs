//! `jitrig run` and `jitrig check`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;

use super::flags::{CallFlags, Format, RunFlags, output_error};
use crate::case::{self, Source};
use crate::error::Result;
use crate::report::{self, Summary};
use crate::suite::{discover, objects};

/// Run case files, and folders of them; with no path, the built-in corpus
#[derive(Args)]
pub(super) struct Run {
    paths: Vec<PathBuf>,
    #[command(flatten)]
    suite: SuiteFlags,
}

/// Check a compiler's output with no case file
#[derive(Args)]
pub(super) struct Check {
    /// Objects, archives, executables or shared objects
    #[arg(required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    call: CallFlags,
    #[command(flatten)]
    suite: SuiteFlags,
}

#[derive(Args)]
struct SuiteFlags {
    #[command(flatten)]
    run: RunFlags,
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

impl Run {
    pub fn execute(self) -> Result<u8> {
        self.suite.execute(discover::cases(&self.paths))
    }
}

impl Check {
    pub fn execute(self) -> Result<u8> {
        self.suite
            .execute(objects::cases(&self.files, &self.call.call()).into_iter())
    }
}

impl SuiteFlags {
    fn execute(&self, sources: impl Iterator<Item = Source>) -> Result<u8> {
        let (settings, mut out) = (self.run.settings(), anstream::stdout().lock());
        let (mut summary, mut runs) = (Summary::default(), Vec::new());
        for run in sources.flat_map(|source| case::run(&source, &settings)) {
            summary.count(run.status);
            match self.format {
                Format::Text => report::text::write_run(&mut out, &run).map_err(output_error)?,
                Format::Json => runs.push(run),
            }
        }
        match self.format {
            Format::Text => writeln!(
                out,
                "{} passed, {} failed, {} errors",
                summary.passed, summary.failed, summary.errors
            ),
            Format::Json => writeln!(
                out,
                "{:#}",
                serde_json::json!({ "format": 1, "summary": summary, "runs": runs })
            ),
        }
        .map_err(output_error)?;
        Ok(summary.exit_code())
    }
}
