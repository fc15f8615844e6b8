//! `jitrig trace`.

use std::io::{self, Write};

use clap::Args;
use jitrig_model::error::Result;

use super::flags::{Format, output_error};
use super::inputs::OneRun;
use super::outputs::Stdout;
use crate::report::{self, Run, Status, Summary};
use crate::tools::trace;

const EXAMPLES: &str = "\
Examples:
  jitrig trace append.toml --isa arm64     The last 40 steps, the faulty value's life, the finding
  jitrig trace list.o --arg 10 --last 500  An object, called as `check` calls it
  jitrig trace llvm/hidden_int-arm64       A built-in case";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Trace {
    #[command(flatten)]
    which: OneRun,
    /// How many steps to show
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    last: u32,
    /// The form of the report
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

impl Trace {
    pub fn execute(self) -> Result<u8> {
        let (mut run, followed) = self.which.choose()?;
        let trace = followed.and_then(|followed| trace::Trace::of(&followed, self.last as usize));
        if let (Err(error), false) = (&trace, run.status == Status::Error) {
            run.message = Some(format!("there is no trace: {error}"));
            run.status = if run.status == Status::Fail { Status::Fail } else { Status::Error };
        }
        let (trace, mut summary, mut out) = (trace.ok(), Summary::default(), Stdout::default());
        summary.count(run.status);
        match self.format {
            Format::Text => (trace.iter().try_for_each(|trace| trace.write(&mut out.pending)))
                .and_then(|()| write_verdict(&mut out.pending, &run)),
            Format::Json => {
                let document =
                    serde_json::json!({ "format": 1, "summary": summary, "runs": [run], "trace": trace });
                writeln!(out.pending, "{document:#}")
            }
        }
        .map_err(output_error)?;
        out.flush(self.format)?;
        Ok(run.status.exit_code())
    }
}

/// A finding is shown in full even if the case expects it.
fn write_verdict(out: &mut dyn Write, run: &Run) -> io::Result<()> {
    if run.status == Status::Pass {
        for finding in &run.outcome.findings {
            report::text::write_finding(out, finding, run.isa.map_or("", |isa| isa.name()))?;
        }
    }
    report::text::write_run(out, run)
}
