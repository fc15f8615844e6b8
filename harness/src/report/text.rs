//! Reports for people.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
pub(crate) use jitrig_model::finding::text::write_finding;
use jitrig_model::finding::text::{RED, YELLOW, write_suspect};
use jitrig_model::finding::{CodePlace, ModuleCoverage};
use jitrig_model::text::{count, one_line, printable};
use jitrig_targets::Isa;

use super::verification::weaker_findings;
use super::{Run, Status, Totals};

const GREEN: Style = AnsiColor::Green.on_default();
/// Unreached safepoints named in text. JSON has them all.
const MAX_UNREACHED: usize = 12;

impl Status {
    pub fn style(self) -> Style {
        match self {
            Status::Pass => GREEN,
            Status::Fail => RED,
            Status::Error | Status::Skip => YELLOW,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Status::Pass => "pass",
            Status::Fail => "FAIL",
            Status::Error => "ERROR",
            Status::Skip => "skip",
        }
    }
}

/// A user's own modules by name, and the rest summed up. JSON has them all.
fn by_module(modules: &[ModuleCoverage]) -> String {
    // Where all are from archives, the first ones are the most likely to be the user's.
    let own = modules.iter().take(MAX_UNREACHED).take_while(|one| !one.library || modules[0].library).count();
    let (named, rest) = modules.split_at(if modules.len() <= own + 1 { modules.len() } else { own });
    let mut parts =
        Vec::from_iter(named.iter().map(|one| format!("{} of {} in {}", one.reached, one.total, one.name)));
    if !rest.is_empty() {
        let (reached, total) = rest.iter().fold((0, 0), |sum, one| (sum.0 + one.reached, sum.1 + one.total));
        parts.push(format!("{reached} of {total} in {} more", rest.len()));
    }
    parts.join(", ")
}

/// The line that opens a run: its status, its ISA and `rest`.
pub(crate) fn write_heading(
    out: &mut dyn Write,
    status: Status,
    isa: Option<Isa>,
    rest: &str,
) -> io::Result<()> {
    let style = status.style();
    writeln!(out, "{style}{:<5}{style:#} {:<6} {rest}", status.word(), isa.map_or("", Isa::name))
}

/// The first few of these safepoints.
pub(crate) fn unreached(places: &[CodePlace]) -> String {
    let named = places.iter().take(MAX_UNREACHED).map(ToString::to_string);
    let more = (places.len() > MAX_UNREACHED).then(|| format!("and {} more", places.len() - MAX_UNREACHED));
    printable(&Vec::from_iter(named.chain(more)).join(", "))
}

fn name_and_facts(run: &Run) -> String {
    let (outcome, coverage) = (&run.outcome, &run.outcome.safepoints);
    let mut line = String::with_capacity(run.case.len() + 80) + &run.case;
    let mut add = |fact: fmt::Arguments| {
        line += if line.len() == run.case.len() { "  (" } else { "; " };
        line.write_fmt(fact).expect("a string takes any text");
    };
    outcome.result.iter().for_each(|result| add(format_args!("result {result}")));
    if let Some(reason) = &run.known_failure {
        add(format_args!("known failure: {reason}"));
    } else if run.status == Status::Pass {
        outcome.findings.iter().for_each(|finding| add(format_args!("{} as expected", finding.kind)));
    }
    if run.verification.is_some() {
        verified(run).iter().for_each(|fact| add(format_args!("{fact}")));
    } else if coverage.total > 0 {
        let (reached, total, visits) = (coverage.reached, coverage.total, count(coverage.visits, "visit"));
        add(format_args!("{reached} of {total} safepoints, {visits}, {} moved", coverage.moved));
    }
    if line.len() == run.case.len() { line } else { line + ")" }
}

/// One line for a run, and under it all that needs attention.
pub(crate) fn write_run(out: &mut dyn Write, run: &Run) -> io::Result<()> {
    write_run_with(out, run, false)
}

pub(crate) fn write_run_with(out: &mut dyn Write, run: &Run, shows_suspects: bool) -> io::Result<()> {
    let outcome = &run.outcome;
    let coverage = &outcome.safepoints;
    let isa = run.isa.map_or("", |isa| isa.name());
    write_heading(out, run.status, run.isa, &one_line(&name_and_facts(run)))?;

    if run.status == Status::Fail {
        outcome.findings.iter().try_for_each(|finding| write_finding(out, finding, isa))?;
    }
    for suspect in run.verification.iter().filter(|_| shows_suspects).flat_map(|more| &more.suspects) {
        write_suspect(out, suspect, isa)?;
    }
    match (&run.message, run.status) {
        (Some(message), Status::Fail | Status::Error) => {
            writeln!(out, "{RED}error{RED:#}: {}", printable(message))?
        }
        (Some(message), _) => writeln!(out, "  note: {}", printable(message))?,
        (None, _) => {}
    }
    for note in &outcome.notes {
        writeln!(out, "  note: {}", printable(note))?;
    }
    run.verification.iter().try_for_each(|more| more.write_gaps(out))?;
    if outcome.findings.is_empty() && !coverage.modules.is_empty() {
        writeln!(out, "  reached: {}", printable(&by_module(&coverage.modules)))?;
    }
    // A run that stopped at a fault had no chance to reach the rest.
    if outcome.findings.is_empty() && !coverage.unreached.is_empty() {
        writeln!(out, "  not reached: {}", unreached(&coverage.unreached))?;
    }
    if let Some(saved) = &run.saved {
        writeln!(out, "  saved: {}", one_line(saved))?;
    }
    if let Some(replay) = &run.replay {
        writeln!(out, "  replay: {}", printable(replay))?;
    }
    if run.status == Status::Fail { writeln!(out) } else { Ok(()) }
}

/// How much of a run of `verify` was verified, if it had anything to verify.
pub(super) fn verified(run: &Run) -> Option<String> {
    let (more, coverage) = (run.verification.as_ref()?, &run.outcome.safepoints);
    let verdict = if run.status == Status::Pass { "no fault found; " } else { "" };
    let (verified, total) = (coverage.verified?, count(coverage.total, "safepoint"));
    let weaker = weaker_findings(more.suspects.len() as u64, more.waived);
    (coverage.total > 0).then(|| format!("{verdict}{verified} of {total} verified{weaker}"))
}

/// [`write_run`] without colour, for a file.
pub(super) fn plain_run(run: &Run) -> io::Result<String> {
    let mut plain = anstream::StripStream::new(Vec::new());
    write_run(&mut plain, run)?;
    Ok(String::from_utf8_lossy(&plain.into_inner()).into_owned())
}

pub(crate) fn write_ending(out: &mut dyn Write, ending: &Totals) -> io::Result<()> {
    if let Some(changes) = &ending.baseline {
        writeln!(out, "{}", printable(&changes.to_string()))?;
    }
    ending.notes.iter().try_for_each(|note| writeln!(out, "note: {}", one_line(note)))?;
    let style = match ending.exit_code() {
        0 => GREEN,
        1 => RED,
        _ => YELLOW,
    };
    writeln!(out, "{style}{}{style:#}", one_line(&ending.to_string()))
}
