//! The case-by-ISA summary. Past a number of cases it keeps only their folders, to bound memory.

use std::collections::BTreeMap;
use std::io::{self, Write};

use jitrig_model::text::one_line;
use jitrig_targets::Isa;

use super::text::write_heading;
use super::{Run, Status, Summary};

const MAX_TOPICS: usize = 1000;
const OTHER_TOPICS: &str = "(others)";
/// Longer names push their own row's cells along, and not every row's.
const MAX_NAME_WIDTH: usize = 60;
const MAX_RECALLED: usize = 10;
/// With more runs than this, failures have scrolled out of sight by the end.
const SCREENFUL: u64 = 20;

/// The runs of one case or topic, by ISA.
#[derive(Default)]
pub(super) struct Row {
    /// A case's file, or the pattern that its files share.
    pub name: String,
    pub cells: BTreeMap<Option<Isa>, Cell>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Cell {
    pub summary: Summary,
    /// The place in the report of its first run that failed or could not be checked.
    pub first_trouble: Option<u64>,
}

/// A folder of cases.
#[derive(Default)]
pub(super) struct Topic {
    pub total: Row,
    pub cases: BTreeMap<String, Row>,
}

pub(crate) struct Matrix {
    pub(super) topics: BTreeMap<String, Topic>,
    pub(super) total: Row,
    pub(super) runs: u64,
    /// The first runs that need a look, to be named again below a long report.
    troubles: Vec<(Status, Option<Isa>, String)>,
    cases: usize,
    max_cases: usize,
}

impl Row {
    fn add(&mut self, run: &Run, place: u64) {
        let cell = self.cells.entry(run.isa).or_default();
        cell.summary.count(run.status);
        if run.status.is_trouble() {
            cell.first_trouble.get_or_insert(place);
        }
    }
}

impl Cell {
    /// The worst status, and how many of the runs have it.
    pub fn verdict(&self) -> (Status, String) {
        let (status, count) = match self.summary {
            Summary { failed: n @ 1.., .. } => (Status::Fail, n),
            Summary { errors: n @ 1.., .. } => (Status::Error, n),
            Summary { passed: n @ 1.., .. } => (Status::Pass, n),
            Summary { skipped, .. } => (Status::Skip, skipped),
        };
        let text = match self.summary.runs() {
            1 => status.word().to_owned(),
            runs if runs == count => format!("{} {runs}", status.word()),
            runs => format!("{} {count}/{runs}", status.word()),
        };
        (status, text)
    }
}

/// A run's folder and file, without the values of a sweep.
fn topic_and_file(run: &Run) -> (&str, &str) {
    let (path, _) = run.file_and_variant();
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

/// Files that differ only in an ISA's name share a row.
fn pattern(file: &str, isa: Option<Isa>) -> String {
    match isa {
        Some(isa) => file.replacen(&format!("-{isa}."), "-*.", 1),
        None => file.to_owned(),
    }
}

impl Matrix {
    pub fn new(max_cases: usize) -> Self {
        Matrix {
            topics: BTreeMap::new(),
            total: Row::default(),
            runs: 0,
            troubles: Vec::new(),
            cases: 0,
            max_cases,
        }
    }

    pub fn add(&mut self, run: &Run) {
        self.runs += 1;
        self.total.add(run, self.runs);
        if run.status.is_trouble() && self.troubles.len() < MAX_RECALLED {
            self.troubles.push((run.status, run.isa, one_line(&run.case)));
        }
        let (mut topic, file) = topic_and_file(run);
        if self.topics.len() >= MAX_TOPICS && !self.topics.contains_key(topic) {
            topic = OTHER_TOPICS;
        }
        let topic = self.topics.entry(topic.to_owned()).or_default();
        topic.total.add(run, self.runs);
        if self.cases <= self.max_cases {
            let pattern = pattern(file, run.isa);
            let row = topic.cases.entry(pattern.clone()).or_default();
            let is_new = row.cells.is_empty();
            self.cases += usize::from(is_new);
            row.name = if is_new || row.name == file { file.to_owned() } else { pattern };
            row.add(run, self.runs);
            if self.cases > self.max_cases {
                (self.topics.values_mut()).for_each(|topic| topic.cases.clear());
            }
        }
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = (Option<Isa>, &'static str)> {
        let isas = self.total.cells.keys();
        isas.map(|&isa| (isa, isa.map_or("no ISA", Isa::name)))
    }

    /// Nothing for a single run, whose own line says it all.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.runs < 2 {
            return Ok(());
        }
        let mut rows: Vec<(String, Option<&Row>)> = Vec::new();
        for (name, topic) in &self.topics {
            if topic.cases.is_empty() {
                let name = if name.is_empty() { "./" } else { name };
                rows.push((one_line(name), Some(&topic.total)));
            } else if !name.is_empty() {
                rows.push((one_line(name), None));
            }
            let indent = if name.is_empty() { "" } else { "  " };
            for row in topic.cases.values() {
                rows.push((format!("{indent}{}", one_line(&row.name)), Some(row)));
            }
        }
        rows.push(("total".into(), Some(&self.total)));
        let with_cells = rows.iter().filter(|(_, row)| row.is_some());
        let names = with_cells.map(|(name, _)| name.chars().count());
        let names = names.max().unwrap_or(0).min(MAX_NAME_WIDTH);
        let totals = self.total.cells.values().map(|cell| cell.verdict().1.len());
        let width = totals.max().unwrap_or(0).max(8) + 1;

        let heads = self.columns().map(|(_, name)| format!("  {name:width$}"));
        writeln!(out, "\n{:names$}{}", "case", String::from_iter(heads).trim_end())?;
        for (name, row) in rows {
            let mut line = format!("{name:names$}");
            for (isa, _) in self.columns() {
                let Some(row) = row else { break };
                line += &match row.cells.get(&isa).map(Cell::verdict) {
                    Some((status, text)) => {
                        let (style, padding) = (status.style(), width.saturating_sub(text.len()));
                        format!("  {style}{text}{style:#}{:padding$}", "")
                    }
                    None => format!("  {:width$}", "-"),
                };
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        writeln!(out)?;
        for (status, isa, case) in self.troubles.iter().filter(|_| self.runs > SCREENFUL) {
            write_heading(out, *status, *isa, case)?;
        }
        Ok(())
    }
}
