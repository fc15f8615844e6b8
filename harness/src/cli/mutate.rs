//! `jitrig mutate`.

use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::Args;
use jitrig_model::error::{Result, bail};

use super::destinations::{Destination, check_reports};
use super::flags::{CallFlags, Format, RunFlags};
use super::inputs;
use super::measures::MeasureReporter;
use super::suite::{SelectionFlags, WorkerFlags};
use super::typed::Typed;
use crate::case::Source;
use crate::suite::cases::selecting;
use crate::suite::pool::{Finished, Pool};
use crate::suite::shell;
use crate::tools::fuzz;
use crate::tools::mutate::{Fault, Measure, Mutation};

const EXAMPLES: &str = "\
Examples:
  jitrig mutate tests/gc               How strong these cases are
  jitrig mutate list.o --arg 10 --all  Every fault seeded in an object, and what became of it
  jitrig mutate --static lib.a         What `verify` would find in these maps
  jitrig mutate                        Measure the checks, on the built-in corpus";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Mutate {
    /// Case files, folders, names of built-in cases, or objects [default: the built-in corpus]
    files: Vec<PathBuf>,
    /// Take the first N of the programs that `fuzz` makes from the seed, in place of files
    #[arg(long, value_name = "N", conflicts_with = "files")]
    fuzzed: Option<NonZeroU16>,
    /// The most faults to seed in each of a run's maps, patch and compiler [default: 200, or fewer in a long run]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Seed only this kind of fault (repeatable)
    #[arg(long = "fault", value_name = "KIND", value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Seed every map, reached or not, and count what `verify` finds beside what a run finds
    #[arg(long = "static")]
    is_static: bool,
    /// List every fault, and not only those that are missed
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    call: Typed<CallFlags>,
    #[command(flatten)]
    run: Typed<RunFlags>,
    #[command(flatten)]
    workers: WorkerFlags,
    #[command(flatten)]
    selection: SelectionFlags,
    /// The form of the report on standard output
    #[arg(long, default_value = "text", ignore_case = true, help_heading = "Reports")]
    format: Format,
    /// Also write a JUnit XML report, in which a run fails if a fault is missed
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    junit: Option<PathBuf>,
}

impl Mutate {
    pub fn report(&self) -> Option<Destination<'_>> {
        self.junit.as_deref().map(|path| ("--junit", path))
    }

    pub fn execute(self) -> Result<u8> {
        if self.faults == [Fault::DropValue] && !self.is_static {
            bail!("`--fault drop-value` needs --static");
        }
        let seed = self.run.flags.seed.unwrap_or_default();
        let program =
            |number| Source::from_document(format!("fuzz-{seed}-{number}"), fuzz::case(seed, number));
        let sources = match self.fuzzed {
            Some(count) => (0..count.get().into()).map(program).collect(),
            None => inputs::sources(&self.files, &self.call.flags)?,
        };
        let job = Mutation {
            settings: self.run.flags.settings(),
            count: self.count,
            faults: self.faults.clone(),
            is_static: self.is_static,
            filter: self.selection.filter(),
            shard: self.selection.shard,
        };
        check_reports(self.report().as_slice(), sources.iter().flat_map(Source::files))?;
        // Among many cases, those with nothing to mutate are only counted.
        let shows_skips = sources.len() <= self.files.len();
        let mut reporter = MeasureReporter::new(self.format, self.junit.as_deref(), job.seed(), shows_skips)?;
        reporter.lists_all = self.all;
        let mut pool = Pool::new(&job, sources.iter().cloned(), self.workers.jobs())?;
        for Finished { output: (index, mut measure), number, took, .. } in pool.by_ref() {
            measure.order = job.shard.map(|_| (number, index));
            if measure.status.is_trouble() && measure.isa.is_some() {
                measure.replay = Some(self.replay(&measure));
            }
            reporter.add(&measure, took)?;
        }
        let (mut partial, shard) = (pool.stopped().map(str::to_owned), job.shard_of(&sources));
        drop(pool);
        if shard.is_some() && partial.is_none() && reporter.is_empty() {
            // Only a run shows whether a case takes a fault, so try the whole suite until one does.
            let probe = Mutation { shard: None, count: Some(1), ..job };
            let mut pool = Pool::new(&probe, sources.iter().cloned(), self.workers.jobs())?;
            reporter.may_be_empty = pool.by_ref().any(|finished| finished.output.1.has_faults());
            partial = pool.stopped().map(str::to_owned);
        }
        reporter.finish(partial, shard)
    }

    fn replay(&self, measure: &Measure) -> String {
        let mut words = vec!["mutate".into()];
        words.extend(selecting(Some(&measure.case), measure.isa));
        words.extend(self.count.iter().flat_map(|count| shell::option("count", count.to_string().as_ref())));
        words.extend(self.faults.iter().flat_map(|fault| shell::option("fault", fault.name().as_ref())));
        words
            .extend(self.fuzzed.iter().flat_map(|count| shell::option("fuzzed", count.to_string().as_ref())));
        words.extend(self.is_static.then(|| "--static".into()));
        words.extend(self.call.words.iter().chain(&self.run.words).cloned());
        shell::command_on(&Vec::from_iter(self.files.iter().map(Into::into)), words)
    }
}
