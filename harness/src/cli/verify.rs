//! `jitrig verify`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use jitrig_model::error::{Result, bail};
use jitrig_targets::Isa;

use super::flags::{hiding, seconds};
use super::outputs::{OutputFlags, Reporter};
use super::suite::WorkerFlags;
use crate::case::Settings;
use crate::report::Run;
use crate::report::shard::{Shard, ShardOfSuite};
use crate::suite::cases::fingerprint;
use crate::suite::pool::Pool;
use crate::suite::verifying::{self, Input, Verifying};
use crate::suite::waivers::Waivers;

const EXAMPLES: &str = "\
Examples:
  jitrig verify program                        Every safepoint of a linked program
  jitrig verify build/ --html report.html      The objects, archives and cases in a folder
  jitrig verify vm.o --runtime vm.runtime.toml With what your allocator and other imports do
  jitrig verify lib.a --suspects --waivers lib.waivers.toml

Exit code: 0 if no fault was found, 1 on a finding, 2 if a file has no safepoint that could be verified.";

#[derive(Args)]
#[command(after_help = EXAMPLES, mut_args = hiding(&["deopt", "profile"]))]
pub(super) struct Verify {
    /// Objects, archives, libraries, executables, logs of a JIT, case files, and folders of them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also print the findings that have weaker evidence, which fail nothing
    #[arg(long)]
    suspects: bool,
    /// A file that describes the runtime's functions, tags and roots
    #[arg(long, value_name = "FILE")]
    runtime: Option<PathBuf>,
    /// A file of findings to accept, by function and kind
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,
    /// Verify only code for this ISA: arm, arm64 or x86-64 (repeatable)
    #[arg(long = "isa", value_name = "ISA", value_delimiter = ',')]
    isas: Vec<Isa>,
    /// Verify only the Kth of N parts of the files
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,
    /// Wall-clock time after which a case, or one file among several, is an error
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    timeout: Duration,
    #[command(flatten)]
    jit: jitrig_jit::settings::Flags,
    #[command(flatten)]
    workers: WorkerFlags,
    #[command(flatten)]
    pub output: OutputFlags,
}

impl Verify {
    pub fn execute(self) -> Result<u8> {
        let settings =
            Settings { isas: self.isas, timeout: Some(self.timeout), jit: self.jit, ..Settings::default() };
        let job = Verifying::new(settings, self.runtime.as_deref())?;
        let mut waivers = self.waivers.as_deref().map(Waivers::read).transpose()?.unwrap_or_default();
        let mut inputs = verifying::inputs(&self.files);
        inputs.retain(|input| ![&self.runtime, &self.waivers].iter().any(|own| input.is_at(own.as_deref())));
        if inputs.is_empty() {
            let names = Vec::from_iter(self.files.iter().map(|path| path.display().to_string()));
            bail!("{}: there is no code or case file to verify", names.join(", "));
        }

        let given = inputs.iter().flat_map(|input| input.source.files());
        self.output.check_paths(given.chain(self.runtime).chain(self.waivers))?;
        let mut shard = self.shard.map(|shard| {
            let flags = ("verify", &job.runtime, waivers.unused());
            let suite =
                fingerprint(inputs.iter().map(|input| (input.key, &input.source)), &job.settings, flags);
            let cases = inputs.iter().filter(|input| job.selects(input)).count() as u64;
            ShardOfSuite { shard, suite, cases, notes: Vec::new() }
        });
        let is_here = |(_, input): &(u64, Input)| self.shard.is_none_or(|shard| shard.holds(input.key));
        let (places, mut inputs): (Vec<_>, Vec<_>) = (0..).zip(inputs).filter(is_here).unzip();
        verifying::share(&mut inputs, self.workers.jobs());

        // Nothing in it emulates or assembles, so it needs no worker, and can show its functions.
        let lone_file = inputs.first().filter(|input| inputs.len() == 1 && !input.is_case);
        if lone_file.is_some() {
            super::use_huge_pages(true);
            // Before the progress bar starts its thread.
            crate::suite::heap::keep_freed_pages();
        }
        let mut reporter = Reporter::new(&self.output)?;
        reporter.shows_suspects = self.suspects;
        reporter.show_progress(|| inputs.len());
        let mut report = |reporter: &mut Reporter, number: u64, run: Option<Run>, took| {
            let Some(mut run) = run else { return Ok(()) };
            waivers.apply(&mut run);
            // All runs of a file are in one shard, and in order there.
            run.order = self.shard.map(|_| (places[number as usize], 0));
            reporter.add(&run, took).map(|()| reporter.flush())
        };
        let mut partial = None;
        match lone_file {
            Some(input) => {
                let start = Instant::now();
                let run = job.verify(input, None, &reporter.progress_in("functions"));
                report(&mut reporter, 0, run, start.elapsed())?;
            }
            None => {
                let mut pool = Pool::new(&job, inputs.iter().cloned(), self.workers.jobs())?;
                for finished in pool.by_ref() {
                    report(&mut reporter, finished.number, finished.output, finished.took)?;
                    reporter.set_progress(finished.number + 1);
                    if reporter.is_unread() {
                        partial = Some("standard output was closed".to_owned());
                        break;
                    }
                }
                partial = partial.or(pool.stopped().map(str::to_owned));
            }
        }
        match &mut shard {
            _ if partial.is_some() => {}
            Some(shard) => shard.notes = waivers.unused(),
            None => reporter.note(waivers.unused()),
        }
        reporter.finish(partial, shard)
    }
}
