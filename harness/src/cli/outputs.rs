//! Where a report goes: standard output, the progress bar, and the files that flags name.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anstream::ColorChoice;
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use jitrig_model::error::{Context, Error, Result, bail};
use jitrig_model::text::one_line;

use super::destinations::{Destination, check_reports};
use super::flags::{Format, output_error, printed};
use crate::report::baseline::Baseline;
use crate::report::html::Html;
use crate::report::junit::Junit;
use crate::report::matrix::Matrix;
use crate::report::sarif::Sarif;
use crate::report::shard::ShardOfSuite;
use crate::report::{Run, Totals, file, json, text};

/// The text summary of a larger suite has a row for each folder.
const MAX_TEXT_CASES: usize = 500;
const FLUSH_BYTES: usize = 64 << 10;

#[derive(Args)]
pub(super) struct OutputFlags {
    /// The form of the report on standard output
    #[arg(long, default_value = "text", ignore_case = true, help_heading = "Reports")]
    pub format: Format,
    /// Also write a JUnit XML report
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    junit: Option<PathBuf>,
    /// Also write the report as one web page
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    html: Option<PathBuf>,
    /// Also write the findings as SARIF, for code review
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    sarif: Option<PathBuf>,
    /// Show what changed since this JSON report
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    baseline: Option<PathBuf>,
}

impl OutputFlags {
    /// Fails now, and not after a long run, if a report cannot be written or would cost a file.
    pub fn check_paths(&self, inputs: impl Iterator<Item = PathBuf>) -> Result<()> {
        check_reports(&self.reports(), self.baseline.clone().into_iter().chain(inputs))
    }

    pub fn reports(&self) -> Vec<Destination<'_>> {
        let named = [("--junit", &self.junit), ("--html", &self.html), ("--sarif", &self.sarif)];
        Vec::from_iter(named.iter().filter_map(|(flag, path)| Some((*flag, path.as_deref()?))))
    }

    /// For the report of a command that has no other kind of file.
    pub fn only_junit(&self, command: &str) -> Result<Option<&Path>> {
        if self.html.is_some() || self.sarif.is_some() || self.baseline.is_some() {
            bail!("--html, --sarif and --baseline do not go with reports of `{command}`");
        }
        Ok(self.junit.as_deref())
    }
}

/// Standard output, which may be full, or a pipe that its reader has closed.
#[derive(Default)]
pub(super) struct Stdout {
    pub pending: Vec<u8>,
    pub is_closed: bool,
    failure: Option<Error>,
}

impl Stdout {
    /// With what comes before a report's first run.
    pub fn starting(format: Format) -> Self {
        let pending = if format == Format::Json { json::START.into() } else { Vec::new() };
        Stdout { pending, ..Stdout::default() }
    }

    /// Writes what is pending, and tells of any failure since the last call.
    pub fn flush(&mut self, format: Format) -> Result<()> {
        self.offer(format);
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Keeps a failure for [`Stdout::flush`], so that the work goes on and its files are written.
    pub fn offer(&mut self, format: Format) {
        let mut pending = std::mem::take(&mut self.pending);
        if self.is_closed {
            return;
        }
        // All at once, since anstream's own stream makes a system call for each line.
        if format == Format::Text && anstream::stdout().current_choice() == ColorChoice::Never {
            pending = anstream::adapter::strip_bytes(&pending).into_vec();
        }
        let written = (io::stdout().write_all(&pending)).and_then(|()| io::stdout().flush());
        self.is_closed = written.is_err();
        self.failure = printed(written).err();
    }
}

/// Starts a report that waits in a temporary file.
pub(super) fn temporary<T>(is_wanted: bool, start: fn() -> io::Result<T>) -> Result<Option<T>> {
    is_wanted.then(start).transpose().at("cannot make a temporary file")
}

/// Takes runs in order and keeps none of them.
pub(super) struct Reporter<'a> {
    pub shows_suspects: bool,
    flags: &'a OutputFlags,
    out: Stdout,
    bar: ProgressBar,
    ending: Totals,
    matrix: Matrix,
    junit: Option<Junit>,
    html: Option<Html>,
    sarif: Option<Sarif>,
    baseline: Option<Baseline>,
}

impl<'a> Reporter<'a> {
    pub fn new(flags: &'a OutputFlags) -> Result<Self> {
        let baseline = flags.baseline.as_deref().map(Baseline::read).transpose()?;
        Ok(Reporter {
            shows_suspects: false,
            flags,
            out: Stdout::starting(flags.format),
            bar: ProgressBar::hidden(),
            ending: Totals::default(),
            matrix: Matrix::new(MAX_TEXT_CASES),
            junit: temporary(flags.junit.is_some(), Junit::new)?,
            sarif: temporary(flags.sarif.is_some(), Sarif::new)?,
            html: flags.html.as_ref().map(|_| Html::new()),
            baseline,
        })
    }

    /// Shows a bar if standard error is a terminal.
    pub fn show_progress(&mut self, cases: impl FnOnce() -> usize) {
        let bar = ProgressBar::no_length();
        if !bar.is_hidden() {
            let style = ProgressStyle::with_template("{elapsed:>4} [{bar:30}] {pos}/{len} {wide_msg}");
            bar.set_style(style.expect("the template is valid").progress_chars("=> "));
            bar.set_length(cases() as u64);
            bar.enable_steady_tick(Duration::from_millis(200));
            self.bar = bar;
        }
    }

    pub fn set_progress(&self, cases: u64) {
        if !self.bar.is_hidden() {
            self.bar.set_position(cases);
            self.bar.set_message(self.ending.to_string());
        }
    }

    /// Makes the bar count `things` of one input. The result is told how many are done, and of how many.
    pub fn progress_in(&self, things: &'static str) -> impl Fn(usize, usize) + Sync + use<> {
        let bar = self.bar.clone().with_message(things);
        move |done, total| {
            if !bar.is_hidden() {
                bar.set_length(total as u64);
                bar.set_position(done as u64);
            }
        }
    }

    /// Remarks on the whole suite.
    pub fn note(&mut self, notes: Vec<String>) {
        self.ending.notes.extend(notes);
    }

    pub fn add(&mut self, run: &Run, took: Duration) -> Result<()> {
        let is_first = self.ending.summary.runs() == 0;
        self.ending.count(run);
        match self.flags.format {
            Format::Json => json::write_run(&mut self.out.pending, run, is_first),
            Format::Text => {
                self.matrix.add(run);
                text::write_run_with(&mut self.out.pending, run, self.shows_suspects)
            }
        }
        .map_err(output_error)?;
        if let Some(junit) = &mut self.junit {
            junit.add(run, took).map_err(output_error)?;
        }
        if let Some(sarif) = &mut self.sarif {
            sarif.add(run, self.shows_suspects).map_err(output_error)?;
        }
        if let Some(html) = &mut self.html {
            html.add(run);
        }
        if let Some(baseline) = &mut self.baseline {
            baseline.compare(run);
        }
        if self.out.pending.len() > FLUSH_BYTES {
            self.flush();
        }
        Ok(())
    }

    /// Shows the whole lines so far; the bar would draw over a part of one.
    pub fn flush(&mut self) {
        let Some(last) = self.out.pending.iter().rposition(|&byte| byte == b'\n') else {
            return;
        };
        let rest = self.out.pending.split_off(last + 1);
        self.bar.suspend(|| self.out.offer(self.flags.format));
        self.out.pending = rest;
    }

    /// Whether nobody is left to read more runs.
    pub fn is_unread(&self) -> bool {
        self.out.is_closed && self.junit.is_none() && self.html.is_none() && self.sarif.is_none()
    }

    /// Ends every report, and gives the exit code.
    pub fn finish(mut self, partial: Option<String>, shard: Option<ShardOfSuite>) -> Result<u8> {
        self.bar.finish_and_clear();
        let is_whole = partial.is_none() && shard.is_none();
        let mut ending = self.ending;
        ending.baseline = self.baseline.map(|baseline| baseline.finish(is_whole));
        (ending.partial, ending.shard) = (partial, shard);
        let out = &mut self.out.pending;
        match self.flags.format {
            Format::Json => json::write_ending(out, &ending),
            Format::Text => (self.matrix.write(out)).and_then(|()| text::write_ending(out, &ending)),
        }
        .map_err(output_error)?;

        let flaw = (ending.partial.is_some() || ending.selected_nothing()).then(|| ending.to_string());
        // One that cannot be written must not cost the others.
        let mut written = self.out.flush(self.flags.format);
        if let Some((junit, path)) = self.junit.zip(self.flags.junit.as_ref()) {
            written =
                written.and(file::replace(path, |out| junit.write(out, &ending.summary, flaw.as_deref())));
        }
        if let Some((html, path)) = self.html.zip(self.flags.html.as_ref()) {
            written = written.and(file::replace(path, |out| html.write(out, &ending)));
        }
        if let Some((sarif, path)) = self.sarif.zip(self.flags.sarif.as_ref()) {
            written = written.and(file::replace(path, |out| sarif.write(out, &ending, flaw.as_deref())));
        }
        if let Some(flaw) = flaw.filter(|_| self.flags.format == Format::Json && !self.out.is_closed) {
            warn(&flaw);
        }
        match written {
            Err(error) if ending.exit_code() == 1 => warn(&error.to_string()),
            other => other?,
        }
        Ok(ending.exit_code())
    }
}

/// A line on standard error, which may be closed too.
pub(super) fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "{}", one_line(text));
}
