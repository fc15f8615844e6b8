//! The flags of commands that run many cases, and the loop that runs them.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use jitrig_model::error::Result;
use jitrig_model::text::one_line;
use jitrig_targets::Isa;
use serde_json::{Value, json};

use super::flags::{Format, RunFlags, output_error};
use super::outputs::{OutputFlags, Reporter, Stdout, warn};
use super::typed::Typed;
use crate::report::Run;
use crate::report::shard::{Shard, ShardOfSuite};
use crate::suite::cases::{Cases, Entry, Filter, fingerprint, run_of};
use crate::suite::pool::Pool;
use crate::suite::save;

#[derive(Args)]
pub(super) struct WorkerFlags {
    /// How many cores to use [default: all]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl WorkerFlags {
    pub fn jobs(&self) -> usize {
        let cores = || std::thread::available_parallelism().ok();
        self.jobs.or_else(cores).map_or(1, NonZeroUsize::get)
    }
}

#[derive(Args)]
pub(super) struct SelectionFlags {
    /// Do only runs whose name has this text (repeatable)
    #[arg(long, value_name = "TEXT", help_heading = "Selection")]
    filter: Vec<String>,
    /// Leave out runs whose name has this text (repeatable)
    #[arg(long, value_name = "TEXT", help_heading = "Selection")]
    skip: Vec<String>,
    /// Make --filter and --skip match whole names
    #[arg(long, help_heading = "Selection")]
    exact: bool,
    /// Do only the Kth of N parts of the runs
    #[arg(long, value_name = "K/N", help_heading = "Selection")]
    pub shard: Option<Shard>,
}

impl SelectionFlags {
    pub fn filter(&self) -> Filter {
        Filter { include: self.filter.clone(), exclude: self.skip.clone(), exact: self.exact }
    }
}

#[derive(Args)]
pub(super) struct SuiteFlags {
    #[command(flatten)]
    pub run: Typed<RunFlags>,
    #[command(flatten)]
    workers: WorkerFlags,
    /// Stop after the first run that fails or cannot be checked
    #[arg(long)]
    fail_fast: bool,
    #[command(flatten)]
    pub selection: SelectionFlags,
    /// Name the selected runs and do none of them
    #[arg(long, help_heading = "Selection", conflicts_with_all = ["junit", "html", "sarif", "baseline", "save"])]
    list: bool,
    #[command(flatten)]
    pub output: OutputFlags,
    /// Write each failing run into this folder, as a case that needs no other file
    #[arg(long, value_name = "DIR", help_heading = "Reports")]
    pub save: Option<PathBuf>,
}

impl SuiteFlags {
    pub fn jobs(&self) -> usize {
        self.workers.jobs()
    }

    /// Refuses a report that would replace one of these cases, or a file that it names.
    pub fn check_paths(&self, entries: impl Iterator<Item = Entry>) -> Result<()> {
        self.output.check_paths(entries.flat_map(|entry| entry.source.files()))
    }

    /// Runs and reports the cases, and gives the exit code. `entries` is called again, to count
    /// them for the progress bar unless their iterator knows, and to identify a sharded suite.
    pub fn execute<I: Iterator<Item = Entry>>(&self, entries: impl Fn() -> I) -> Result<u8> {
        let settings = self.run.flags.settings();
        self.execute_with(entries, |entry, document, run| {
            if let Some(folder) = &self.save
                && let Some(document) = document
            {
                let path = save::save(folder, &entry.source, document, run, &settings)?;
                run.saved = Some(path.display().to_string());
            }
            Ok(())
        })
    }

    /// [`SuiteFlags::execute`], but `on_failure` takes the place of `--save`. It gets each run that
    /// fails, with its case, or that cannot be checked, before the run is reported.
    pub fn execute_with<I: Iterator<Item = Entry>>(
        &self,
        entries: impl Fn() -> I,
        mut on_failure: impl FnMut(&Entry, Option<Value>, &mut Run) -> Result<()>,
    ) -> Result<u8> {
        self.check_paths(entries())?;
        let job = Cases {
            settings: self.run.flags.settings(),
            flags: self.run.words.clone(),
            filter: self.selection.filter(),
            shard: self.selection.shard,
            list: self.list,
        };
        let mut pool = Pool::new(&job, entries(), self.jobs())?;
        if self.list {
            return self.list(pool);
        }
        let mut reporter = Reporter::new(&self.output)?;
        reporter.show_progress(|| match entries().size_hint() {
            (least, Some(most)) if least == most => most,
            _ => entries().count(),
        });
        let keyed = || entries().map(|entry| (entry.key, entry.source));
        let suite = job.shard.map(|shard| (shard, fingerprint(keyed(), &job.settings, &job.filter)));
        let (mut cases, mut last_case, mut partial) = (0, None, None);
        while partial.is_none() {
            let mut next = pool.next_ready();
            if next.is_none() {
                reporter.flush();
                if reporter.is_unread() && self.save.is_none() {
                    partial = Some("standard output was closed".into());
                    break;
                }
                next = pool.next();
            }
            let Some(finished) = next else {
                partial = pool.stopped().map(str::to_owned);
                break;
            };
            cases += u64::from(last_case.replace(finished.number) != Some(finished.number));
            let Some((run, index, document)) = finished.output else {
                continue;
            };
            let mut run = run.unpack();
            run.order = job.shard.map(|_| (finished.number, index));
            if run.status.is_trouble()
                && let Err(error) = on_failure(&finished.input, document.map(|boxed| *boxed), &mut run)
            {
                run.outcome.notes.push(format!("not saved: {error}"));
            }
            reporter.add(&run, finished.took)?;
            reporter.set_progress(finished.number + 1);
            if self.fail_fast && run.status.is_trouble() {
                partial = Some("--fail-fast stopped it".into());
            }
        }
        // Workers with nothing left to do are already dying, and the report need not wait for that.
        let _pool = partial.is_none().then_some(pool);
        let shard = suite.map(|(shard, suite)| ShardOfSuite { shard, suite, cases, notes: Vec::new() });
        reporter.finish(partial, shard)
    }

    fn list(&self, mut pool: Pool<Cases>) -> Result<u8> {
        let (format, mut out) = (self.output.format, Stdout::starting(self.output.format));
        let (mut is_empty, mut has_errors, mut separator) = (true, false, "");
        for finished in pool.by_ref() {
            is_empty = false;
            let Some(run) = run_of(finished.output) else {
                continue;
            };
            let isa = run.isa.map_or("", Isa::name);
            match format {
                Format::Text => writeln!(out.pending, "{isa:<6} {}", one_line(&run.case)),
                Format::Json => {
                    let listed = json!({ "case": run.case, "isa": run.isa });
                    write!(out.pending, "{}\n{listed}", std::mem::replace(&mut separator, ","))
                }
            }
            .map_err(output_error)?;
            out.flush(format)?;
            if let Some(message) = run.message {
                has_errors = true;
                warn(&format!("error: {message}"));
            }
            if out.is_closed {
                break;
            }
        }
        if format == Format::Json {
            out.pending.extend(b"\n]}\n");
        }
        out.flush(format)?;
        let flaw = pool.stopped().or(is_empty.then_some("no case selected"));
        flaw.inspect(|flaw| warn(flaw));
        Ok(if has_errors || flaw.is_some() { 2 } else { 0 })
    }
}
