//! The JSON report. It is written as the runs come, one to a line, so the summary is last.

use std::io::{self, Write};
use std::path::Path;

use jitrig_model::error::{Context, Result, bail};
use jitrig_model::input;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::Summary;
use super::shard::ShardOfSuite;

const FORMAT: u32 = 1;
/// How every report begins.
pub(crate) const START: &str = r#"{"format":1,"runs":["#;
const MAX_REPORT_BYTES: u64 = 1 << 30;
const NO_REPORT: &str = "it is not a report of `--format json`";
pub(super) const MISCOUNTED: &str = "its summary does not count the runs that it lists";
const BOM: &[u8] = "\u{feff}".as_bytes();

pub(crate) fn write_run(out: &mut Vec<u8>, run: &impl Serialize, is_first: bool) -> io::Result<()> {
    out.extend(if is_first { "\n" } else { ",\n" }.bytes());
    Ok(serde_json::to_writer(out, run)?)
}

pub(crate) fn write_ending(out: &mut dyn Write, ending: &impl Serialize) -> io::Result<()> {
    let fields = serde_json::to_string(ending)?;
    writeln!(out, "\n],{}", fields.trim_start_matches('{'))
}

/// A report read back, with as much of each run as `R` keeps.
#[derive(Deserialize)]
pub(crate) struct Report<R> {
    pub runs: Vec<R>,
    pub summary: serde_json::Value,
    pub partial: Option<String>,
    pub shard: Option<ShardOfSuite>,
    #[serde(default)]
    pub notes: Vec<String>,
}

/// A report whose runs are still text.
pub(crate) struct Document<'a> {
    pub path: &'a Path,
    /// Only `mutate` states one.
    pub seed: Option<u64>,
    /// Whether `mutate`'s text would have named the skipped runs.
    pub shows_skips: bool,
    bytes: Vec<u8>,
}

#[derive(Deserialize)]
struct Outline {
    format: u32,
    runs: Vec<IgnoredAny>,
    summary: serde_json::Value,
    seed: Option<u64>,
    #[serde(default)]
    shows_skips: bool,
}

impl<'a> Document<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        Document::read_unnamed(path).at(path.display())
    }

    fn read_unnamed(path: &'a Path) -> Result<Self> {
        let mut bytes = input::read(path, MAX_REPORT_BYTES)?;
        if bytes.starts_with(BOM) {
            bytes.drain(..BOM.len());
        }
        let outline: Outline = serde_json::from_slice(&bytes).at(NO_REPORT)?;
        if outline.format != FORMAT {
            bail!("this jitrig reads format {FORMAT}, not {}", outline.format);
        }
        if outline.seed.is_none()
            && Summary::deserialize(outline.summary).at(NO_REPORT)?.runs() != outline.runs.len() as u64
        {
            bail!("{MISCOUNTED}");
        }
        Ok(Document { path, seed: outline.seed, shows_skips: outline.shows_skips, bytes })
    }

    pub fn parse<R: DeserializeOwned>(self) -> Result<Report<R>> {
        serde_json::from_slice(&self.bytes).at(NO_REPORT).at(self.path.display())
    }
}
