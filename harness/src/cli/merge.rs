//! `jitrig merge`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use jitrig_model::error::{Result, bail};

use super::measures::MeasureReporter;
use super::outputs::{OutputFlags, Reporter, warn};
use crate::report::Run;
use crate::report::json::Document;
use crate::report::merge::merge;
use crate::tools::mutate::Measure;

const EXAMPLES: &str = "\
Examples:
  jitrig merge shards/*.json
  jitrig merge shards/*.json --junit report.xml --html report.html
  jitrig merge shards/*.json --baseline main.json --format json > all.json

Exit code: 0 if every run went as expected, 1 if one failed, 2 if something could not be checked
or a shard is missing, repeated or partial.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Merge {
    /// Reports written with --format json
    #[arg(required = true, value_name = "REPORT")]
    reports: Vec<PathBuf>,
    /// For reports of verify: also print the findings that have weaker evidence
    #[arg(long)]
    suspects: bool,
    /// For reports of mutate: list every fault, and not only those that are missed
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    pub output: OutputFlags,
}

impl Merge {
    pub fn execute(self) -> Result<u8> {
        self.output.check_paths(self.reports.iter().cloned())?;
        let documents = self.reports.iter().map(|path| Document::read(path)).collect::<Result<Vec<_>>>()?;
        let first = &documents[0];
        if let Some(other) = documents.iter().find(|other| other.seed != first.seed) {
            let [(one, its), (other, own)] = [first, other].map(|one| (one.path.display(), origin(one)));
            bail!("{other}: a report of {own} cannot be merged with {one}, a report of {its}");
        }
        match first.seed {
            Some(seed) => self.measures(documents, seed),
            None => self.runs(documents),
        }
    }

    fn runs(&self, documents: Vec<Document>) -> Result<u8> {
        let merged = merge::<Run>(documents)?;
        let mut reporter = Reporter::new(&self.output)?;
        reporter.shows_suspects = self.suspects;
        merged.runs.iter().try_for_each(|run| reporter.add(run, Duration::ZERO))?;
        reporter.note(merged.notes);
        reporter.finish(merged.partial, None)
    }

    fn measures(&self, documents: Vec<Document>, seed: u64) -> Result<u8> {
        let shows_skips = documents.iter().any(|document| document.shows_skips);
        let merged = merge::<Measure>(documents)?;
        let any = |is_static| merged.runs.iter().any(|measure| measure.is_static() == Some(is_static));
        if any(true) && any(false) {
            bail!("reports of `mutate --static` cannot be merged with those of plain `mutate`");
        }
        let mut reporter =
            MeasureReporter::new(self.output.format, self.output.only_junit("mutate")?, seed, shows_skips)?;
        reporter.lists_all = self.all;
        merged.runs.iter().try_for_each(|measure| reporter.add(measure, Duration::ZERO))?;
        merged.notes.iter().for_each(|note| warn(note));
        reporter.finish(merged.partial, None)
    }
}

fn origin(document: &Document) -> String {
    document
        .seed
        .map_or("`verify`, `check`, `run` or `fuzz`".into(), |seed| format!("`mutate --seed {seed}`"))
}
