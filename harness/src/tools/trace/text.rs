//! A trace for people.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use jitrig_model::text::{count, printable};

use super::{Code, Line, PatchRun, Site, Trace};

const HEADING: Style = Style::new().bold();
const NOTE: Style = AnsiColor::Cyan.on_default();
/// A longer place or instruction pushes the rest of its own line to the right.
const WIDEST_COLUMN: usize = 44;

impl Trace {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let which = if self.complete { "all" } else { "the last" };
        let run = match self.patch.as_ref().map(|patch| patch.traced) {
            Some(PatchRun::Before) => "run before the patch",
            Some(PatchRun::Schedule) => "failing schedule",
            Some(PatchRun::After) => "run after the patch",
            Some(PatchRun::AfterRace) => "run after the race",
            None => "run",
        };
        let steps = count(self.steps.len() as u64, "step");
        write_heading(out, &format!("{which} {steps} of the {run}"))?;
        write_table(out, self.steps.iter().map(|line| (&line.site, line.note())).collect())?;
        if let Some(value) = &self.value {
            let heading = format!("the life of the value in {}, which is {}", value.location, value.holds);
            write_heading(out, &heading)?;
            write_table(out, value.life.iter().map(|one| (&one.site, one.note.clone())).collect())?;
        }
        if let Some(patch) =
            self.patch.as_ref().filter(|patch| !patch.steps.is_empty() || !patch.patcher.is_empty())
        {
            if !patch.patcher.is_empty() {
                let is_race = patch.patcher[0].site.who.is_some();
                write_heading(out, if is_race { "the race" } else { "the patcher" })?;
                write_table(out, patch.patcher.iter().map(|line| (&line.site, line.note())).collect())?;
            }
            write_heading(out, "the patch")?;
            for (number, step) in (1..).zip(&patch.steps) {
                writeln!(out, "   step {number}: {}", printable(step))?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

impl Line {
    fn note(&self) -> String {
        let changes = (self.changes.iter())
            .map(|(name, value)| format!("{name} = {}", value.as_str().unwrap_or_default()));
        let changes = changes.collect::<Vec<_>>().join(", ");
        let parts = self.events.iter().cloned().chain((!changes.is_empty()).then_some(changes));
        parts.collect::<Vec<_>>().join("; ")
    }
}

fn write_heading(out: &mut dyn Write, heading: &str) -> io::Result<()> {
    writeln!(out, "{HEADING}{}{HEADING:#}", printable(heading))
}

/// Each source line is named where it begins.
fn write_table(out: &mut dyn Write, rows: Vec<(&Site, String)>) -> io::Result<()> {
    let code = |site: &Site| match &site.code {
        Code::Instruction(text) => text.clone(),
        Code::Import(name) => format!("<{name}>"),
    };
    let widest = |width: &dyn Fn(&Site) -> usize| {
        rows.iter().map(|(site, _)| width(site)).max().unwrap_or(0).min(WIDEST_COLUMN)
    };
    let (places, codes) = (widest(&|site| site.place.len()), widest(&|site| code(site).len()));
    let mut source = None;
    for (site, note) in &rows {
        if let Some(line) = site.source.as_ref().filter(|&line| source != Some(line)) {
            writeln!(out, "  --> {}", printable(line))?;
            source = Some(line);
        }
        let who = site.who.map(|who| format!("{who:9}")).unwrap_or_default();
        let start = printable(&format!("   {who}{:places$}  {:codes$}", site.place, code(site)));
        match note.as_str() {
            "" => writeln!(out, "{}", start.trim_end())?,
            note => writeln!(out, "{start}  {NOTE}{}{NOTE:#}", printable(note))?,
        }
    }
    writeln!(out)
}
