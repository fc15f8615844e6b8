//! Makes a failing case smaller while it fails in the same way.
//!
//! Invariant: a candidate replaces the case only if it is smaller and has the same symptom, and of
//! several such, the first in a fixed order wins. So shrinking ends, and its result does not depend
//! on the number of workers. That result is a local minimum, not the smallest case there is.

mod asm;
mod program;
mod symptom;
mod walk;

use std::path::PathBuf;

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::{Finding, Kind};
use serde_json::Value;

use crate::case::{Origin, Settings, Source};
use crate::report::Run;
use crate::suite::cases::{Cases, Entry, Filter, Replay, run_of};
use crate::suite::pool::Pool;
use crate::suite::save;
pub(crate) use symptom::Symptom;

/// A candidate may loop for ever, so it gets the first of these that the case itself fits in.
const BUDGETS: [u64; 3] = [100_000, 3_000_000, 100_000_000];

/// One way to make a case smaller: gives the `n`th candidate, or `None` past the last.
type Pass = Box<dyn Fn(&Value, usize) -> Option<Value>>;

pub(crate) struct Shrinker {
    pub settings: Settings,
    /// What the case's paths are relative to.
    pub folder: PathBuf,
    pub jobs: usize,
}

pub(crate) struct Shrunk {
    pub document: Value,
    /// How it fails now.
    pub run: Run,
    /// Why shrinking stopped short, if it did.
    pub stopped: Option<String>,
}

/// The `program` or `asm` of a case.
fn code(document: &Value) -> Option<&str> {
    document["program"].as_str().or(document["asm"].as_str())
}

/// How long its code is.
pub(crate) fn lines(document: &Value) -> usize {
    code(document).map_or(0, |code| code.lines().count())
}

/// A job that runs whatever it is given.
pub(crate) fn every_run(settings: Settings, filter: Filter) -> Cases {
    Cases { settings, flags: Vec::new(), filter, shard: None, list: false }
}

impl Shrinker {
    /// Shrinks `document`, which has no sweep and gave `run`. The result holds its settings.
    pub fn shrink(&self, mut document: Value, run: &Run) -> Result<Shrunk> {
        if code(&document).is_none() || document.get("sequence").is_some() {
            bail!("only a `program` or `asm` case can be shrunk");
        }
        save::pin(&mut document, run, &self.settings);
        let symptom = Symptom::of(&document, run)?;
        let expect = document["expect"].clone();
        if let Some(expect) = document.get_mut("expect").and_then(Value::as_object_mut) {
            expect.retain(|key, _| !["function", "offset", "location", "safepoints"].contains(&key.as_str()));
        }
        let mut search = Search {
            shrinker: self,
            symptom,
            budget: None,
            best: Shrunk { document, run: run.clone(), stopped: None },
        };
        search.prepare()?;
        search.within_small_budget()?;
        if let Some(finding) = search.symptom.finding(&search.best.run) {
            restate(&mut search.best.document, &expect, finding);
        }
        Ok(search.best)
    }
}

/// Gives an expected finding the place that it has now, in as much detail as `before` had.
fn restate(document: &mut Value, before: &Value, finding: &Finding) {
    let now = serde_json::json!(finding);
    if before["finding"] == now["kind"] {
        for key in ["function", "offset", "location"] {
            if !before[key].is_null() && !now[key].is_null() {
                document["expect"][key] = now[key].clone();
            }
        }
    }
}

struct Search<'a> {
    shrinker: &'a Shrinker,
    symptom: Symptom,
    /// In place of the case's own.
    budget: Option<u64>,
    best: Shrunk,
}

impl Search<'_> {
    /// Rewrites the case in the form that the passes work on.
    fn prepare(&mut self) -> Result<()> {
        let document = &self.best.document;
        let finding = self.symptom.finding(&self.best.run);
        let (prepared, anchor) = match (document.get("asm"), self.best.run.isa) {
            (Some(_), Some(isa)) => asm::with_labels(document, isa, finding)?,
            _ => (program::reprinted(document)?, None),
        };
        self.symptom.anchor = anchor;
        // A label cannot go inside a macro, for one.
        if self.adopt_first([prepared].into_iter())?.is_none() {
            self.symptom.anchor = None;
        }
        Ok(())
    }

    fn within_small_budget(&mut self) -> Result<()> {
        let start = self.best.document.clone();
        let own = start["budget"].as_u64().unwrap_or(u64::MAX);
        for budget in BUDGETS.into_iter().filter(|&budget| budget < own) {
            self.budget = Some(budget);
            if self.adopt_first([start.clone()].into_iter())?.is_none() {
                continue;
            }
            self.exhaust_passes()?;
            // What runs out of a small budget may only be slow, so the case's own has the last word.
            self.budget = None;
            let reduced = self.best.document.clone();
            if self.adopt_first([reduced].into_iter())?.is_some() || self.is_stopped_with_a_verdict() {
                return Ok(());
            }
            self.best.document = start.clone();
        }
        self.budget = None;
        self.exhaust_passes()
    }

    fn is_stopped_with_a_verdict(&self) -> bool {
        let finding = self.symptom.finding(&self.best.run);
        self.best.stopped.is_some() && finding.is_none_or(|finding| finding.kind != Kind::Timeout)
    }

    fn exhaust_passes(&mut self) -> Result<()> {
        loop {
            let before = self.best.document.clone();
            let lines = lines(&before);
            let passes = match before.get("asm") {
                Some(_) => asm::passes(lines, before["patch"]["steps"].as_array().map_or(0, Vec::len)),
                None => program::passes(lines),
            };
            for pass in [Box::new(without_a_setting) as Pass].iter().chain(&passes) {
                self.exhaust(pass)?;
            }
            if self.best.document == before {
                return Ok(());
            }
        }
    }

    fn exhaust(&mut self, pass: &Pass) -> Result<()> {
        // After a success, the next candidate has taken the number of the one that was adopted.
        let mut from = 0;
        loop {
            let current = self.best.document.clone();
            let limit = size(&current);
            let mut numbers = Vec::new();
            let candidates = (from..).map_while(|n| Some((n, pass(&current, n)?)));
            let smaller = candidates.filter(|(_, candidate)| size(candidate) < limit);
            let adopted = self.adopt_first(smaller.map(|(n, candidate)| {
                numbers.push(n);
                candidate
            }))?;
            match adopted {
                Some(index) => from = numbers[index],
                None => return Ok(()),
            }
        }
    }

    /// Runs candidates until one has the symptom, keeps that one, and gives its index.
    fn adopt_first(&mut self, candidates: impl Iterator<Item = Value>) -> Result<Option<usize>> {
        if self.best.stopped.is_some() {
            return Ok(None);
        }
        let settings =
            Settings { budget: self.budget, timeout: self.shrinker.settings.timeout, ..Settings::default() };
        let (name, folder) = (self.best.run.case.clone(), &self.shrinker.folder);
        let entries = candidates.map(|document| {
            let (name, folder) = (name.clone(), folder.clone());
            let origin = Origin::Document { document, folder };
            Entry::new(Source { name, origin }, "", Replay::Run)
        });
        let job = every_run(settings, Filter::default());
        let mut pool = Pool::new(&job, entries, self.shrinker.jobs)?;
        for finished in pool.by_ref() {
            let document = finished.input.source.document()?;
            if let Some(run) = run_of(finished.output)
                && self.symptom.shows(&document, &run)
            {
                (self.best.document, self.best.run) = (document, run);
                return Ok(Some(finished.number as usize));
            }
        }
        self.best.stopped = pool.stopped().map(str::to_owned);
        Ok(None)
    }
}

/// Orders cases by length, and then by text, in which digits come before names.
fn size(document: &Value) -> (usize, String) {
    let text = document.to_string();
    (text.len(), text)
}

/// Drops what may be beside the point. The tier and the map format say what is under test.
fn without_a_setting(document: &Value, n: usize) -> Option<Value> {
    const SETTINGS: [(&str, &str); 5] = [
        ("/expect", "result"),
        ("/jit", "deopt"),
        ("/jit", "pool_padding"),
        ("/jit", "counters"),
        ("", "args"),
    ];
    let (table, key) = SETTINGS.get(n)?;
    let mut candidate = document.clone();
    if let Some(Value::Object(table)) = candidate.pointer_mut(table) {
        table.shift_remove(*key);
    }
    let tables = candidate.as_object_mut()?;
    tables.retain(|_, value| value.as_object().is_none_or(|table| !table.is_empty()));
    Some(candidate)
}

/// How many neighbours to remove at once from a list of about `length`: many, and then fewer.
fn run_lengths(length: usize) -> impl Iterator<Item = usize> {
    (0..=length.max(1).ilog2()).rev().map(|power| 1 << power)
}

/// Counts the chances that a pass meets, to find its `n`th.
struct Countdown(Option<usize>);

impl Countdown {
    /// If the one wanted is among the next `count` chances, which of them it is.
    fn among(&mut self, count: usize) -> Option<usize> {
        let left = self.0?;
        self.0 = left.checked_sub(count);
        self.0.is_none().then_some(left)
    }

    /// Each run of `length` items is a chance to remove it.
    fn remove<T>(&mut self, items: &mut Vec<T>, length: usize) {
        // A shorter list is left to a pass with shorter runs.
        if items.len() > length / 2
            && let Some(run) = self.among(items.len().div_ceil(length))
        {
            items.drain(run * length..items.len().min((run + 1) * length));
        }
    }

    fn has_ended(&self) -> bool {
        self.0.is_none()
    }
}
