//! A schedule, told as what the thread met in the patched bytes.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use super::order::Writes;
use super::patched_code::{PatchedCode, span};
use super::step_text::step_text;
use super::view::View;
use jitrig_model::finding::{Kind, Landing, Turn};
use jitrig_model::number::little_endian;

/// Later moments are counted and not kept.
const KEPT_MOMENTS: usize = 512;
/// The most that a report shows.
const SHOWN_MOMENTS: usize = 12;

/// The thread runs the instruction at `pc`, having seen `view`.
pub(super) struct Moment {
    pub pc: u64,
    /// How often it has been at that stop since the moment before.
    pub passes: u64,
    pub view: View,
    pub data: Vec<Range<u64>>,
    /// What it finds in place of what `view` has.
    pub instead: Writes,
    /// If that is by the weak model, the kind of finding that it would be.
    pub stale: Option<Kind>,
}

struct Link {
    moment: Moment,
    earlier: Option<Rc<Link>>,
}

#[derive(Clone, Default)]
pub(super) struct Schedule {
    pub pass: u64,
    pub len: usize,
    /// Where the thread leaves the old run, and how often it has been there before.
    pub fork: (u64, u64),
    pub stale_fetches: usize,
    pub stale_loads: usize,
    last: Option<Rc<Link>>,
}

impl Moment {
    pub fn new(pc: u64, view: &View, data: &[Range<u64>]) -> Self {
        Moment { pc, passes: 0, view: view.clone(), data: data.to_vec(), instead: Vec::new(), stale: None }
    }

    fn finds(&self, code: &PatchedCode, range: &Range<u64>) -> Vec<u8> {
        let mut bytes = code.bytes(&self.view, range);
        let instead = self.instead.iter().flat_map(|(start, bytes)| (*start..).zip(bytes));
        for (at, &byte) in instead.filter(|(at, _)| range.contains(at)) {
            bytes[(at - range.start) as usize] = byte;
        }
        bytes
    }

    /// The patched bytes that it fetches or loads.
    pub fn uses(&self, code: &PatchedCode) -> Vec<Range<u64>> {
        let own = span(&code.instruction(&self.view, self.pc));
        [own].into_iter().chain(self.data.iter().cloned()).filter(|range| code.changes(range)).collect()
    }

    /// The old, the new and what the thread gets, for the instruction and for each load.
    fn rows(&self, code: &PatchedCode) -> Vec<[String; 3]> {
        let versions = |range: &_| {
            [code.bytes(&code.nothing, range), code.bytes(&code.everything, range), self.finds(code, range)]
        };
        let instructions = versions(&code.window(self.pc)).map(|bytes| code.decode(&bytes, self.pc));
        let data = self.data.iter().filter(|range| code.changes(range));
        let mut rows: Vec<_> =
            data.map(|range| versions(range).map(|bytes| loaded(code, range.start, &bytes))).collect();
        if rows.is_empty() || code.changes(&span(&instructions[2])) {
            let mut texts = instructions.map(|instruction| code.text(&instruction));
            if let Some(start) = code.new_instruction_around(code.address(self.pc)) {
                texts[1] = format!("(inside {})", code.text(&code.instruction(&code.everything, start)));
            }
            rows.insert(0, texts);
        }
        rows
    }

    fn remark(&self) -> Option<&'static str> {
        match self.stale {
            Some(_) => Some("stale"),
            None => (!self.instead.is_empty()).then_some("a mixture"),
        }
    }
}

impl Schedule {
    pub fn in_pass(pass: u64) -> Self {
        Schedule { pass, ..Schedule::default() }
    }

    pub fn then(&self, moment: Moment) -> Self {
        let mut schedule = self.clone();
        schedule.len += 1;
        schedule.stale_fetches += usize::from(moment.stale == Some(Kind::MissingSync));
        schedule.stale_loads += usize::from(moment.stale == Some(Kind::MissingAcquire));
        if schedule.len <= KEPT_MOMENTS || moment.stale.is_some() && self.stale_accesses() == 0 {
            schedule.last = Some(Rc::new(Link { moment, earlier: schedule.last.take() }));
        }
        schedule
    }

    pub fn stale_accesses(&self) -> usize {
        self.stale_fetches + self.stale_loads
    }

    pub fn moments(&self) -> Vec<&Moment> {
        let links = std::iter::successors(self.last.as_deref(), |link| link.earlier.as_deref());
        let mut moments: Vec<_> = links.map(|link| &link.moment).collect();
        moments.reverse();
        moments
    }

    /// Where the thread stood when it first saw some of the patch.
    pub fn address(&self, code: &PatchedCode) -> u64 {
        let moments = self.moments();
        let first = moments.iter().find(|moment| moment.view != code.nothing);
        code.address(first.or(moments.last()).map_or(0, |moment| moment.pc))
    }

    /// Empty if not all of it was kept.
    pub fn landings(&self, code: &PatchedCode) -> Vec<Landing> {
        let (mut landings, mut seen) = (Vec::new(), &code.nothing);
        for moment in self.moments().into_iter().skip_while(|moment| moment.view == code.nothing) {
            landings.push(Landing {
                pc: moment.pc,
                passes: if landings.is_empty() { self.fork.1 } else { moment.passes },
                writes: code.order.writes(seen, &moment.view),
                stale: moment.instead.clone(),
            });
            seen = &moment.view;
        }
        if self.len > KEPT_MOMENTS || landings.first().is_some_and(|l| l.pc != self.fork.0) {
            landings.clear();
        }
        landings
    }

    /// The moments to show, each with the view before it. Of many, those that bring nothing new go.
    fn shown<'s>(&'s self, code: &'s PatchedCode) -> Vec<(&'s View, &'s Moment)> {
        let moments = self.moments();
        let before = [&code.nothing].into_iter().chain(moments.iter().map(|moment| &moment.view));
        let mut shown: Vec<_> = before.zip(moments.iter().copied()).collect();
        let mut excess = shown.len().saturating_sub(SHOWN_MOMENTS);
        shown.retain(|(before, moment)| {
            let goes = excess > 0 && **before == moment.view && moment.instead.is_empty();
            excess -= usize::from(goes);
            !goes
        });
        shown.truncate(SHOWN_MOMENTS);
        shown
    }

    /// A table of the old, the new and what the thread got, with the steps that it saw.
    pub fn lines(&self, code: &PatchedCode) -> Vec<String> {
        let pass = format!("pass {}", self.pass);
        let mut rows = vec![[&pass, "old", "new", "the thread gets", ""].map(str::to_owned)];
        let shown = self.shown(code);
        for (before, moment) in &shown {
            let seen = steps_seen(code, before, &moment.view);
            let seen = match seen.iter().map(|(_, name)| name.as_str()).collect::<Vec<_>>()[..] {
                [] => None,
                [first, _, _, .., last] => Some(format!("sees {first} to {last}")),
                ref few => Some(format!("sees {}", few.join(", "))),
            };
            let mut news = Vec::from_iter(seen.as_deref().into_iter().chain(moment.remark())).join("; ");
            for [old, new, got] in moment.rows(code) {
                rows.push([code.place(code.address(moment.pc)), old, new, got, std::mem::take(&mut news)]);
            }
        }
        let mut lines = table(&rows);
        if self.len > shown.len() {
            lines.push(format!("and {} more", self.len - shown.len()));
        }
        lines
    }

    /// The patcher's steps, each as late as the schedule allows, among what the thread does.
    pub fn timeline(&self, code: &PatchedCode) -> Vec<Turn> {
        let (mut turns, mut done) = (Vec::new(), 0);
        for (before, moment) in self.shown(code) {
            let reached = steps_seen(code, before, &moment.view).last().map_or(0, |(step, _)| step + 1);
            let reached = reached.max(moment.view.horizon.settled).min(code.patch.steps.len());
            for step in done.max(reached.saturating_sub(SHOWN_MOMENTS))..reached {
                let text = step_text(code.image, &code.patch.steps[step]);
                turns.push(Turn::new("patcher", format!("step {}: {text}", step + 1)));
            }
            done = done.max(reached);
            for [old, new, got] in moment.rows(code) {
                let age = if got == new {
                    "new"
                } else if got == old {
                    "old"
                } else {
                    "neither old nor new"
                };
                let place = code.place(code.address(moment.pc));
                turns.push(Turn::new(
                    "thread",
                    format!("{place}: {got} ({})", moment.remark().unwrap_or(age)),
                ));
            }
        }
        turns
    }
}

fn loaded(code: &PatchedCode, address: u64, bytes: &[u8]) -> String {
    let value = match bytes.len() {
        ..=8 => code.name(little_endian(bytes)),
        _ => hex::encode(bytes),
    };
    format!("[{}] = {value}", code.name(address))
}

/// The steps whose stores `view` has and `before` lacks, each with its name.
fn steps_seen(code: &PatchedCode, before: &View, view: &View) -> Vec<(usize, String)> {
    let atoms = || (0..code.order.atoms.len()).map(|atom| (code.order.has(view, atom), atom));
    let step = |(_, atom): (bool, usize)| code.order.atoms[atom].step;
    let partial: BTreeSet<_> = atoms().filter(|&(is_seen, _)| !is_seen).map(step).collect();
    let steps: BTreeSet<_> =
        atoms().filter(|&(is_seen, atom)| is_seen && !code.order.has(before, atom)).map(step).collect();
    let name = |step| format!("{}step {}", if partial.contains(&step) { "part of " } else { "" }, step + 1);
    steps.into_iter().map(|step| (step, name(step))).collect()
}

pub(super) fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &[String; COLUMNS]| {
        let cells = row.iter().enumerate();
        let cells = cells.map(|(column, cell)| format!("{cell:0$}  ", width(column)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
