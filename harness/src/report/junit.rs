//! The JUnit report. Its counts come first, so runs wait in a temporary file and not in memory.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::time::Duration;

use jitrig_model::text::one_line;
use jitrig_targets::Isa;

use super::markup::escape;
use super::{Run, Status, Summary, text};

pub(crate) struct Junit {
    cases: BufWriter<File>,
    took: Duration,
}

impl Junit {
    pub fn new() -> io::Result<Self> {
        Ok(Junit { cases: BufWriter::new(tempfile::tempfile()?), took: Duration::ZERO })
    }

    pub fn add(&mut self, run: &Run, took: Duration) -> io::Result<()> {
        self.took += took;
        write!(
            self.cases,
            r#"    <testcase name="{}" classname="{}" time="{:.3}""#,
            escape(&one_line(&run.case)),
            run.isa.map_or("jitrig", Isa::name),
            took.as_secs_f64()
        )?;
        let element = match run.status {
            Status::Pass => return writeln!(self.cases, "/>"),
            Status::Fail => "failure",
            Status::Error => "error",
            Status::Skip => "skipped",
        };
        let finding = run.outcome.findings.first();
        let message = (run.message.as_ref()).or(finding.map(|finding| &finding.message));
        let kind = finding.map(|finding| format!(r#" type="{}""#, finding.kind));
        writeln!(
            self.cases,
            ">\n      <{element} message=\"{}\"{}>{}</{element}>\n    </testcase>",
            escape(&one_line(message.map_or("", String::as_str))),
            kind.unwrap_or_default(),
            escape(text::plain_run(run)?.trim_end())
        )
    }

    /// CI systems read only test cases, so a `flaw` that makes the report no verdict becomes one.
    pub fn write(self, out: &mut dyn Write, summary: &Summary, flaw: Option<&str>) -> io::Result<()> {
        let is_flawed = flaw.is_some();
        let counts = format!(
            r#"name="jitrig" tests="{}" failures="{}" errors="{}" time="{:.3}""#,
            summary.runs() + u64::from(is_flawed),
            summary.failed,
            summary.errors + u64::from(is_flawed),
            self.took.as_secs_f64()
        );
        writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
        writeln!(out, "<testsuites {counts}>")?;
        writeln!(out, r#"  <testsuite {counts} skipped="{}">"#, summary.skipped)?;
        let mut cases = self.cases.into_inner()?;
        cases.rewind()?;
        io::copy(&mut cases, out)?;
        if let Some(flaw) = flaw {
            let message = escape(&one_line(flaw));
            writeln!(out, r#"    <testcase name="the whole suite" classname="jitrig">"#)?;
            writeln!(out, "      <error message=\"{message}\"/>\n    </testcase>")?;
        }
        writeln!(out, "  </testsuite>\n</testsuites>")
    }
}
