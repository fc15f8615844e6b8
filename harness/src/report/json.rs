//! The JSON report. It is written as the runs come, one to a line, so the summary is last.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use jitrig_model::error::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::shard::ShardOfSuite;
use super::{Run, Summary, Totals};

const FORMAT: u32 = 1;
/// How every report begins.
pub(crate) const START: &str = r#"{"format":1,"runs":["#;
const MAX_REPORT_BYTES: u64 = 1 << 30;

pub(crate) fn write_run(out: &mut Vec<u8>, run: &Run, is_first: bool) -> io::Result<()> {
    out.extend(if is_first { "\n" } else { ",\n" }.bytes());
    Ok(serde_json::to_writer(out, run)?)
}

pub(crate) fn write_ending(out: &mut dyn Write, ending: &Totals) -> io::Result<()> {
    let fields = serde_json::to_string(ending)?;
    writeln!(out, "\n],{}", fields.trim_start_matches('{'))
}

/// A report read back, with as much of each run as `R` keeps.
#[derive(Deserialize)]
pub(super) struct Report<R> {
    format: u32,
    pub runs: Vec<R>,
    summary: Summary,
    pub partial: Option<String>,
    pub shard: Option<ShardOfSuite>,
}

pub(super) fn read<R: DeserializeOwned>(path: &Path) -> Result<Report<R>> {
    let attempt = || {
        let mut file = BufReader::new(File::open(path).at("cannot open it")?);
        if file.get_ref().metadata().at("cannot read it")?.len() > MAX_REPORT_BYTES {
            bail!("it is larger than the limit of {} MiB", MAX_REPORT_BYTES >> 20);
        }
        let start = io::BufRead::fill_buf(&mut file).at("cannot read it")?;
        if start.starts_with("\u{feff}".as_bytes()) {
            file.seek_relative(3).at("cannot read it")?;
        }
        let report: Report<R> = serde_json::from_reader(file).at("it is not a report of `--format json`")?;
        if report.format != FORMAT {
            bail!("this jitrig reads format {FORMAT}, not {}", report.format);
        }
        if report.summary.runs() != report.runs.len() as u64 {
            bail!("its summary does not count the runs that it lists");
        }
        Ok(report)
    };
    let read: Result<_> = attempt();
    read.at(path.display())
}
