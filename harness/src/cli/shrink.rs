//! `jitrig shrink`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use jitrig_model::document::FORMAT;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::input;
use jitrig_model::text::count;
use serde_json::{Value, json};

use super::destinations::{is_same_file, spare_inputs};
use super::flags::{Format, RunFlags, output_error};
use super::outputs::warn;
use crate::case::{self, Source};
use crate::report::{Run, Status, file};
use crate::suite::cases::{Entry, Filter, Replay, run_of};
use crate::suite::pool::Pool;
use crate::suite::save;
use crate::tools::shrink::{self, Shrinker, Symptom, lines};

#[derive(Args)]
#[command(after_help = "Examples:
  jitrig shrink big.toml                            Print the reduced case
  jitrig shrink big.toml --isa arm -o small.toml    Reduce the ARM run into a file")]
pub(super) struct Shrink {
    /// The case, which is never changed
    case: PathBuf,
    /// Write the reduced case here [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Take a run whose name has this text, such as one variant of a sweep
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// Worker processes; the result is the same with any number
    #[arg(long, short, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    /// With json, print one document that holds the reduced case and its findings
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    run: RunFlags,
}

impl Shrink {
    pub fn execute(self) -> Result<u8> {
        input::refuse_pipe(&self.case).at(self.case.display())?;
        let source = Source::file(&self.case);
        if let Some(path) = &self.output {
            if is_same_file(path, &self.case) {
                bail!("{}: --output names the case itself; choose another file", path.display());
            }
            spare_inputs(&[("--output", path)], source.files().into_iter())?;
            file::probe(path)?;
        }
        let shrinker = Shrinker {
            settings: self.run.settings(),
            folder: folder_of(&self.case).into(),
            jobs: self.jobs.get(),
        };
        let reduce = || {
            let (document, run) = self.first_with_a_finding(&source)?;
            let kind = Symptom::of(&document, &run)?.finding(&run).map(|f| f.kind);
            Ok((lines(&document), kind, shrinker.shrink(document, &run)?))
        };
        let (before, kind, mut shrunk) = reduce().map_err(|error| source.blame(error))?;

        if let Some(path) = &self.output {
            self.write(path, &source, &mut shrunk.document)?;
        }
        let (run, after) = (&shrunk.run, lines(&shrunk.document));
        let printed = match (self.format, &self.output) {
            (Format::Text, Some(_)) => String::new(),
            (Format::Text, None) => save::to_toml(&shrunk.document)?,
            (Format::Json, _) => {
                let report = json!({
                    "format": FORMAT, "case": run.case, "isa": run.isa, "finding": kind,
                    "lines": { "before": before, "after": after },
                    "findings": run.outcome.findings, "reduced": shrunk.document,
                });
                format!("{report:#}\n")
            }
        };
        std::io::stdout().write_all(printed.as_bytes()).map_err(output_error)?;
        if let (Some(kind), Some(isa)) = (kind, run.isa) {
            let before = count(before as u64, "line");
            warn(&format!("{}: {before} reduced to {after}, keeping {kind} on {isa}", run.case));
        }
        match shrunk.stopped {
            Some(reason) => bail!("{reason}, so the case may shrink further"),
            None => Ok(0),
        }
    }

    /// The first run that fails with a finding, or else the first that has one as expected.
    fn first_with_a_finding(&self, source: &Source) -> Result<(Value, Run)> {
        let filter = Filter { include: self.filter.clone(), ..Filter::default() };
        let job = shrink::every_run(self.run.settings(), filter);
        let entry = Entry::new(source.clone(), "", Replay::Run);
        let mut pool = Pool::new(&job, [entry].into_iter(), self.jobs.get())?;
        let runs = pool.by_ref().filter_map(|finished| run_of(finished.output));
        let best = runs.min_by_key(|run| {
            let rank = [Status::Fail, Status::Error].iter().position(|&s| s == run.status);
            (run.outcome.findings.is_empty(), rank.unwrap_or(2))
        });
        if let Some(reason) = pool.stopped() {
            bail!("{reason}");
        }
        let Some(run) = best.map(Run::checked).transpose()? else { bail!("no run is selected") };
        if run.outcome.findings.is_empty() {
            bail!("it has no finding, so there is nothing to keep while shrinking it");
        }
        let planned = case::plan(source, &job.settings);
        let own = planned.iter().find(|planned| planned.name == run.case);
        Ok((own.ok_or("it changed while it ran").at(&source.name)?.document()?, run))
    }

    fn write(&self, path: &Path, source: &Source, document: &mut Value) -> Result<()> {
        if !is_same_file(folder_of(path), folder_of(&self.case)) {
            save::gather(folder_of(path), source, document)?;
        }
        let text = match path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json")) {
            true => format!("{document:#}\n"),
            false => save::to_toml(document)?,
        };
        if let Some(copy) = file::keep_copy(path, text.as_bytes())? {
            warn(&format!("{} is replaced; what it held is in {}", path.display(), copy.display()));
        }
        file::replace(path, |out| out.write_all(text.as_bytes()))
    }
}

fn folder_of(file: &Path) -> &Path {
    let parent = file.parent().filter(|parent| !parent.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}
