//! The report of `mutate`, which `merge` writes too.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use jitrig_model::error::{Error, Result};
use serde::Serialize;

use super::flags::{Format, output_error};
use super::outputs::{Stdout, temporary, warn};
use crate::report::junit::Junit;
use crate::report::shard::ShardOfSuite;
use crate::report::{self, Status, file, json};
use crate::tools::mutate::{Measure, Summary};

const NOTHING_SEEDED: &str =
    "no fault could be seeded: that takes a safepoint or a patch, and without --static a passing run";

/// Takes measures in order and keeps none of them.
pub(super) struct MeasureReporter<'a> {
    pub lists_all: bool,
    /// A shard may happen to seed no fault, as long as its suite does.
    pub may_be_empty: bool,
    format: Format,
    out: Stdout,
    junit: Option<(Junit, &'a Path)>,
    statuses: report::Summary,
    ending: Ending,
}

#[derive(Default, Serialize)]
struct Ending {
    seed: u64,
    summary: Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    partial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shard: Option<ShardOfSuite>,
    /// Whether text names the skipped runs. It is stored so that `merge` does the same.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    shows_skips: bool,
}

impl<'a> MeasureReporter<'a> {
    pub fn new(format: Format, junit: Option<&'a Path>, seed: u64, shows_skips: bool) -> Result<Self> {
        Ok(MeasureReporter {
            lists_all: false,
            may_be_empty: false,
            format,
            out: Stdout::starting(format),
            junit: temporary(junit.is_some(), Junit::new)?.zip(junit),
            statuses: report::Summary::default(),
            ending: Ending { seed, shows_skips, ..Ending::default() },
        })
    }

    pub fn add(&mut self, measure: &Measure, took: Duration) -> Result<()> {
        let (out, is_first) = (&mut self.out.pending, self.statuses.runs() == 0);
        self.ending.summary.count(measure);
        self.statuses.count(measure.status);
        if let Some((junit, _)) = &mut self.junit {
            junit.add(&measure.as_run(), took).map_err(output_error)?;
        }
        match self.format {
            Format::Text if measure.status == Status::Skip && !self.ending.shows_skips && !self.lists_all => {
                Ok(())
            }
            Format::Text => measure.write(out, self.ending.seed, self.lists_all),
            Format::Json => json::write_run(out, measure, is_first),
        }
        .map_err(output_error)?;
        self.out.offer(self.format);
        Ok(())
    }

    /// Whether no fault has been seeded.
    pub fn is_empty(&self) -> bool {
        self.ending.summary.is_empty()
    }

    /// Ends every report, and gives the exit code.
    pub fn finish(mut self, partial: Option<String>, shard: Option<ShardOfSuite>) -> Result<u8> {
        let ending = Ending { partial, shard, ..self.ending };
        let out: &mut dyn Write = &mut self.out.pending;
        match self.format {
            Format::Text => ending.summary.write(out),
            Format::Json => json::write_ending(out, &ending),
        }
        .map_err(output_error)?;
        let printed = self.out.flush(self.format);
        let flaw = match ending.partial {
            Some(cause) => Some(format!("the report is partial: {cause}")),
            None => (ending.summary.is_empty() && !self.may_be_empty).then(|| NOTHING_SEEDED.to_owned()),
        };
        if let Some((junit, path)) = self.junit {
            file::replace(path, |out| junit.write(out, &self.statuses, flaw.as_deref()))?;
        }
        let code = ending.summary.exit_code();
        match printed.and(flaw.map_or(Ok(()), |flaw| Err(Error::new(flaw)))) {
            // A miss outranks what could not be checked.
            Err(error) if code == 1 => warn(&error.to_string()),
            other => other?,
        }
        Ok(code)
    }
}
