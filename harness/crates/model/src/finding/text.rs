//! A finding as people read it.

use std::fmt;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::{Finding, ListingLine};
use crate::text::printable;

const BOLD: Style = Style::new().bold();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
const NOTE: Style = AnsiColor::Cyan.on_default();

pub fn write_finding(out: &mut dyn Write, finding: &Finding, isa: &str) -> io::Result<()> {
    write_as(out, ("error", RED), finding, isa)
}

/// A finding with weaker evidence.
pub fn write_suspect(out: &mut dyn Write, finding: &Finding, isa: &str) -> io::Result<()> {
    write_as(out, ("suspect", YELLOW), finding, isa)
}

fn write_as(
    out: &mut dyn Write,
    (level, style): (&str, Style),
    finding: &Finding,
    isa: &str,
) -> io::Result<()> {
    let isa = if isa.is_empty() { String::new() } else { format!(" ({isa})") };
    writeln!(
        out,
        "{style}{level}[{}]{style:#}{BOLD}: {}{isa}{BOLD:#}",
        finding.kind,
        printable(&finding.message)
    )?;
    if let Some(source) = &finding.source {
        writeln!(out, "  --> {}", printable(source))?;
    }
    if let Some(member) = &finding.member {
        writeln!(out, "  in {}", printable(member))?;
    }
    let widest =
        |width: fn(&ListingLine) -> usize| finding.listing.iter().map(width).max().unwrap_or(0).min(60);
    let (places, instructions) = (widest(|line| line.place.len()), widest(|line| line.instruction.len()));
    for line in &finding.listing {
        let code = printable(&format!("   {:places$}  {:instructions$}", line.place, line.instruction));
        match line.note.as_str() {
            "" => writeln!(out, "{}", code.trim_end())?,
            note => writeln!(out, "{code}  {NOTE}{}{NOTE:#}", printable(note))?,
        }
    }
    if let Some(source) = finding.used_at.as_ref().and_then(|used| used.source.as_ref()) {
        writeln!(out, "  used at {}", printable(source))?;
    }
    for line in &finding.story {
        writeln!(out, "  {}", printable(line))?;
    }
    finding.help.iter().try_for_each(|help| writeln!(out, "  {BOLD}help{BOLD:#}: {}", printable(help)))
}

/// As `jitrig run` prints it, with the code around the fault.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        plain(f, |out| write_finding(out, self, ""))
    }
}

/// What `write` writes, without its colours.
pub fn plain(
    f: &mut fmt::Formatter<'_>,
    write: impl FnOnce(&mut dyn io::Write) -> io::Result<()>,
) -> fmt::Result {
    let mut styled = Vec::new();
    write(&mut styled).map_err(|_| fmt::Error)?;
    let styled = String::from_utf8_lossy(&styled);
    write!(f, "{}", anstream::adapter::strip_str(styled.trim_end()))
}
