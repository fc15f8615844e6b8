//! A schedule, told as what the thread met in the patched bytes.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use jitrig_model::finding::Landing;

use super::order::View;
use super::patched_code::{PatchedCode, span};

/// Later moments are counted and not kept.
const MAX_MOMENTS: usize = 12;

/// The thread runs the instruction at `pc`, having seen `view`.
pub(super) struct Moment {
    pc: u64,
    view: View,
    data: Vec<Range<u64>>,
}

#[derive(Clone, Default)]
pub(super) struct Schedule {
    pub pass: u64,
    pub len: usize,
    /// Where the thread leaves the old run, and how often it has been there before.
    pub fork: (u64, u64),
    moments: Vec<Rc<Moment>>,
}

impl Moment {
    pub fn new(pc: u64, view: &View, data: &[Range<u64>]) -> Self {
        Moment { pc, view: view.clone(), data: data.to_vec() }
    }
}

impl Schedule {
    pub fn in_pass(pass: u64) -> Self {
        Schedule { pass, ..Schedule::default() }
    }

    pub fn then(&self, moment: Moment) -> Self {
        let mut schedule = self.clone();
        schedule.len += 1;
        if schedule.len <= MAX_MOMENTS {
            schedule.moments.push(Rc::new(moment));
        }
        schedule
    }

    /// Where the thread stood when it first saw some of the patch.
    pub fn address(&self, code: &PatchedCode) -> u64 {
        let first = self.moments.iter().find(|m| m.view != code.nothing);
        let pc = first.or(self.moments.last()).map_or(0, |moment| moment.pc);
        pc & !code.image.isa.abi().mode_bit
    }

    /// Empty if not all of it was kept.
    pub fn landings(&self, code: &PatchedCode) -> Vec<Landing> {
        let (mut landings, mut seen) = (Vec::new(), &code.nothing);
        for moment in self.moments.iter().skip_while(|m| m.view == code.nothing) {
            let atoms = moment.view.since(seen).map(|n| &code.order.atoms[n]);
            landings.push(Landing {
                pc: moment.pc,
                passes: if landings.is_empty() { self.fork.1 } else { 0 },
                writes: atoms.map(|a| (a.range.start, a.bytes.to_vec())).collect(),
            });
            seen = &moment.view;
        }
        if self.len > MAX_MOMENTS || landings.first().is_some_and(|l| l.pc != self.fork.0) {
            landings.clear();
        }
        landings
    }

    /// A table of the old, the new and what the thread got, with the steps that it saw.
    pub fn lines(&self, code: &PatchedCode) -> Vec<String> {
        let pass = format!("pass {}", self.pass);
        let mut rows = vec![[&pass, "old", "new", "the thread gets", ""].map(str::to_owned)];
        let mut seen = &code.nothing;
        for moment in &self.moments {
            let mut news = steps_seen(code, seen, &moment.view);
            seen = &moment.view;
            let views = [&code.nothing, &code.everything, seen];
            let instruction = code.instruction(seen, moment.pc);
            let changes = |range: &_| code.changes(range);
            let mut row = |[old, new, got]: [String; 3]| {
                let place = code.place(instruction.address);
                rows.push([place, old, new, got, std::mem::take(&mut news)]);
            };
            if changes(&span(&instruction)) || !moment.data.iter().any(changes) {
                let mut texts = views.map(|view| code.text(&code.instruction(view, moment.pc)));
                if let Some(start) = code.new_instruction_around(instruction.address) {
                    let around = code.instruction(&code.everything, start);
                    texts[1] = format!("(inside {})", code.text(&around));
                }
                row(texts);
            }
            for range in moment.data.iter().filter(|range| changes(range)) {
                row(views.map(|view| loaded(code, view, range)));
            }
        }
        let mut lines = table(&rows);
        if self.len > MAX_MOMENTS {
            lines.push(format!("and {} more", self.len - MAX_MOMENTS));
        }
        lines
    }
}

fn loaded(code: &PatchedCode, view: &View, range: &Range<u64>) -> String {
    let bytes = code.bytes(view, range);
    let value = match bytes.len() {
        ..=8 => code.name(bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))),
        _ => hex::encode(bytes),
    };
    format!("[{}] = {value}", code.name(range.start))
}

fn steps_seen(code: &PatchedCode, before: &View, view: &View) -> String {
    let step = |atom: usize| code.order.atoms[atom].step;
    let partial: BTreeSet<_> = code.everything.since(view).map(step).collect();
    let steps: BTreeSet<_> = view.since(before).map(step).collect();
    let name = |step: &usize| match partial.contains(step) {
        true => format!("part of step {}", step + 1),
        false => format!("step {}", step + 1),
    };
    match steps.iter().map(name).collect::<Vec<_>>().as_slice() {
        [] => String::new(),
        [first, _, _, .., last] => format!("sees {first} to {last}"),
        few => format!("sees {}", few.join(", ")),
    }
}

fn table(rows: &[[String; 5]]) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &[String; 5]| {
        let cells = row.iter().enumerate();
        let cells = cells.map(|(column, cell)| format!("{cell:0$}  ", width(column)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
