//! The HTML report: one page that needs no script and no other file.

use std::collections::BTreeSet;
use std::io::{self, Write};

use jitrig_model::finding::{Finding, Kind, SlotState};
use jitrig_model::text::{count, one_line};
use jitrig_targets::Isa;

use super::markup::escape;
use super::matrix::{Matrix, Row};
use super::verification::Verification;
use super::{Run, Status, Totals, text};

/// Past these, a browser would struggle.
const MAX_CASES: usize = 5000;
const MAX_TROUBLES: usize = 500;
/// Of one run's suspects, and of its reasons for not verifying.
const MAX_ROWS: usize = 100;

pub(crate) struct Html {
    matrix: Matrix,
    /// Runs that failed or could not be checked, with their places in the report.
    troubles: Vec<(u64, Run)>,
    /// Those that passed, with suspects or with code that was not verified.
    passes: Vec<(u64, Run)>,
}

fn line(text: &str) -> String {
    escape(&one_line(text))
}

/// A message, with what it quotes in backticks set as code.
fn prose(text: &str) -> String {
    let text = escape(text);
    if text.matches('`').count() % 2 == 1 {
        return text;
    }
    let piece = |(index, piece): (usize, &str)| match index % 2 {
        0 => piece.to_owned(),
        _ => format!("<samp>{piece}</samp>"),
    };
    text.split('`').enumerate().map(piece).collect()
}

fn class(status: Status) -> String {
    status.word().to_lowercase()
}

impl Html {
    pub fn new() -> Self {
        Html { matrix: Matrix::new(MAX_CASES), troubles: Vec::new(), passes: Vec::new() }
    }

    pub fn add(&mut self, run: &Run) {
        self.matrix.add(run);
        let has_more = |more: &Verification| !more.suspects.is_empty() || !more.unverified.is_empty();
        if !run.status.is_trouble() && run.verification.as_ref().is_some_and(has_more) {
            self.passes.extend((self.passes.len() < MAX_TROUBLES).then(|| (self.matrix.runs, run.clone())));
        }
        if run.status.is_trouble() && self.troubles.len() < MAX_TROUBLES {
            self.troubles.push((self.matrix.runs, run.clone()));
        }
    }

    pub fn write(&self, out: &mut dyn Write, ending: &Totals) -> io::Result<()> {
        let verdict = match ending.exit_code() {
            0 => Status::Pass,
            1 => Status::Fail,
            _ => Status::Error,
        };
        write!(
            out,
            r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>jitrig: {summary}</title>
<style>
{style}</style>
</head>
<body>
<h1>jitrig report</h1>
<p class="verdict {verdict}">{summary}</p>
"#,
            summary = line(&ending.to_string()),
            style = include_str!("page.css"),
            verdict = class(verdict),
        )?;
        if let Some(changes) = &ending.baseline {
            writeln!(out, "<pre>{}</pre>", escape(&changes.to_string()))?;
        }
        ending.notes.iter().try_for_each(|note| writeln!(out, "<p>{}</p>", prose(&one_line(note))))?;
        // The section of a single run that fails says it all.
        if self.matrix.runs > u64::from(!self.troubles.is_empty()) {
            self.write_matrix(out)?;
        }
        for (place, run) in self.troubles.iter().chain(&self.passes) {
            write_run(out, *place, run)?;
        }
        let left_out = ending.summary.failed + ending.summary.errors - self.troubles.len() as u64;
        if left_out > 0 {
            writeln!(out, "<p>{left_out} more are in the text and JSON reports.</p>")?;
        }
        writeln!(out, "</body>\n</html>")
    }

    /// A topic is folded away if there are many and all is well in it.
    fn write_matrix(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, r#"<div class="matrix"><div class="row head"><span>Case</span>"#)?;
        for (_, name) in self.matrix.columns() {
            write!(out, "<span>{name}</span>")?;
        }
        writeln!(out, "</div>")?;
        for (name, topic) in &self.matrix.topics {
            let has_trouble = (topic.total.cells.values()).any(|cell| cell.first_trouble.is_some());
            let is_open = has_trouble || self.matrix.runs <= 60;
            writeln!(out, "<details{}>", if is_open { " open" } else { "" })?;
            let name = if name.is_empty() { "./" } else { name };
            self.write_row(out, "summary", name, &topic.total)?;
            for row in topic.cases.values() {
                self.write_row(out, "div", &row.name, row)?;
            }
            writeln!(out, "</details>")?;
        }
        writeln!(out, "</div>")
    }

    fn write_row(&self, out: &mut dyn Write, tag: &str, name: &str, row: &Row) -> io::Result<()> {
        write!(out, r#"<{tag} class="row"><span>{}</span>"#, line(name))?;
        let last_shown = self.troubles.last().map_or(0, |(place, _)| *place);
        for (isa, _) in self.matrix.columns() {
            let Some(cell) = row.cells.get(&isa) else {
                write!(out, "<span></span>")?;
                continue;
            };
            let (status, text) = cell.verdict();
            let class = class(status);
            match cell.first_trouble.filter(|&place| place <= last_shown) {
                Some(place) => write!(out, r##"<a class="{class}" href="#run{place}">{text}</a>"##),
                None => write!(out, r#"<span class="{class}">{text}</span>"#),
            }?;
        }
        writeln!(out, "</{tag}>")
    }
}

fn write_run(out: &mut dyn Write, place: u64, run: &Run) -> io::Result<()> {
    writeln!(
        out,
        r#"<section id="run{place}"><h2><span class="badge {}">{}</span> {} <small>{}</small></h2>"#,
        class(run.status),
        run.status.word(),
        line(&run.case),
        run.isa.map_or("", Isa::name)
    )?;
    for text in text::verified(run).iter().chain(&run.message).chain(&run.outcome.notes) {
        writeln!(out, "<p>{}</p>", prose(text))?;
    }
    for finding in &run.outcome.findings {
        write_finding(out, finding)?;
    }
    run.verification.iter().try_for_each(|more| write_verification(out, more))?;
    for (label, text) in [("Saved", &run.saved), ("Replay", &run.replay)] {
        if let Some(text) = text {
            writeln!(out, "<p><b>{label}:</b> <code>{}</code></p>", line(text))?;
        }
    }
    writeln!(out, "</section>")
}

fn write_verification(out: &mut dyn Write, more: &Verification) -> io::Result<()> {
    if !more.suspects.is_empty() {
        let suspects = count(more.suspects.len() as u64, "suspect");
        writeln!(
            out,
            r#"<details class="suspects"><summary><span>{suspects}, with weaker evidence</span></summary>"#
        )?;
        more.suspects.iter().take(MAX_ROWS).try_for_each(|suspect| write_finding(out, suspect))?;
        write_left_out(out, more.suspects.len())?;
        writeln!(out, "</details>")?;
    }
    let gaps = more.gaps();
    if gaps.is_empty() {
        return Ok(());
    }
    writeln!(out, r#"<table class="gaps"><caption>Not verified</caption>"#)?;
    writeln!(out, "<tr><th>Safepoints</th><th>Reason</th><th>Functions</th></tr>")?;
    for gap in gaps.iter().take(MAX_ROWS) {
        let (reason, places) = (prose(&one_line(gap.reason)), line(&gap.places()));
        writeln!(out, "<tr><td>{}</td><td>{reason}</td><td>{places}</td></tr>", gap.safepoints)?;
    }
    writeln!(out, "</table>")?;
    write_left_out(out, gaps.len())
}

fn write_left_out(out: &mut dyn Write, rows: usize) -> io::Result<()> {
    match rows.saturating_sub(MAX_ROWS) {
        0 => Ok(()),
        more => writeln!(out, "<p>{more} more are in the JSON report.</p>"),
    }
}

fn write_finding(out: &mut dyn Write, finding: &Finding) -> io::Result<()> {
    let message = prose(&finding.message);
    writeln!(out, "<h3><b>{}</b> {message}</h3>", finding.kind)?;
    let used = (finding.used_at.as_ref()).and_then(|used| used.source.as_ref());
    for (label, source) in [("At", finding.source.as_ref()), ("Used at", used)] {
        if let Some(source) = source {
            writeln!(out, "<p>{label} {}</p>", line(source))?;
        }
    }
    writeln!(out, r#"<div class="beside">"#)?;
    if !finding.listing.is_empty() {
        writeln!(out, r#"<table class="code"><caption>Code</caption>"#)?;
        for row in &finding.listing {
            writeln!(
                out,
                "<tr{}><th>{}</th><td>{}</td><td>{}</td></tr>",
                if row.note.is_empty() { "" } else { r#" class="noted""# },
                line(&row.place),
                line(&row.instruction),
                line(&row.note)
            )?;
        }
        writeln!(out, "</table>")?;
    }
    write_frame(out, finding)?;
    writeln!(out, "</div>")?;
    write_timeline(out, finding)?;
    if !finding.story.is_empty() && finding.kind != Kind::PatchRace {
        writeln!(out, "<pre>{}</pre>", escape(&finding.story.join("\n")))?;
    }
    (finding.help.iter()).try_for_each(|help| writeln!(out, "<p><b>Help:</b> {}</p>", prose(help)))
}

/// A column for each party, and time going down.
fn write_timeline(out: &mut dyn Write, finding: &Finding) -> io::Result<()> {
    if finding.timeline.is_empty() {
        return Ok(());
    }
    let parties = BTreeSet::from_iter(finding.timeline.iter().map(|turn| &turn.who));
    write!(out, r#"<div class="beside"><table class="timeline"><caption>Timeline</caption><tr>"#)?;
    parties.iter().try_for_each(|who| write!(out, r#"<th scope="col">{}</th>"#, escape(who)))?;
    for turn in &finding.timeline {
        write!(out, "</tr>\n<tr>")?;
        for &who in &parties {
            match *who == turn.who {
                true => write!(out, r#"<td class="turn">{}</td>"#, prose(&turn.what))?,
                false => write!(out, "<td></td>")?,
            }
        }
    }
    writeln!(out, "</tr></table></div>")
}

fn write_frame(out: &mut dyn Write, finding: &Finding) -> io::Result<()> {
    if finding.frame.is_empty() {
        return Ok(());
    }
    let visit = finding.visit.map(|visit| format!(" at visit {visit}"));
    let visit = visit.unwrap_or_default();
    writeln!(out, r#"<table class="frame"><caption>Frame{visit}</caption>"#)?;
    for slot in &finding.frame {
        let state = match slot.state {
            SlotState::Listed => "listed",
            SlotState::Unlisted => "unlisted",
            SlotState::Stale => "stale",
            SlotState::Other => "",
        };
        let is_at_fault = finding.location.as_ref() == Some(&slot.location);
        writeln!(
            out,
            r#"<tr class="{state}"><th>{}</th><td class="word">{}</td><td>{state}{}</td></tr>"#,
            line(&slot.location),
            prose(&one_line(&slot.holds)),
            if is_at_fault { " <b>◀ at fault</b>" } else { "" }
        )?;
    }
    writeln!(out, "</table>")
}
