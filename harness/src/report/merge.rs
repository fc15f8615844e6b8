//! Joins the reports of a suite's shards, and of lanes that ran different cases or ISAs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use jitrig_model::error::{Result, bail};
use jitrig_targets::Isa;
use serde::de::DeserializeOwned;

use super::json::{Document, MISCOUNTED};
use super::shard::{Fingerprint, ShardOfSuite};
use super::{Run, Status};

/// Missing shards that are named.
const MAX_NAMED: usize = 8;

/// What a report lists: a run, or what `mutate` made of one.
pub(crate) trait Listed: DeserializeOwned {
    /// Its case and ISA. `None` for a case that cannot be read, which is in every ISA's lane.
    fn name(&self) -> Option<(&str, Option<Isa>)>;
    /// Its place in the whole suite, if it is from a shard.
    fn take_order(&mut self) -> Option<(u64, usize)>;
    fn status(&self) -> Status;
    /// Whether a report's `summary` is that of its `runs`, beyond what [`Document::read`] has checked.
    fn add_up_to(_runs: &[Self], _summary: &serde_json::Value) -> bool {
        true
    }
}

impl Listed for Run {
    fn name(&self) -> Option<(&str, Option<Isa>)> {
        (self.isa.is_some() || self.status != Status::Error).then_some((&self.case, self.isa))
    }

    fn take_order(&mut self) -> Option<(u64, usize)> {
        self.order.take()
    }

    fn status(&self) -> Status {
        self.status
    }
}

pub(crate) struct Merged<R> {
    /// In the order that one unsharded run gives.
    pub runs: Vec<R>,
    /// Why some runs are missing.
    pub partial: Option<String>,
    /// Those that every report has, and remarks on the shards.
    pub notes: Vec<String>,
}

/// The reports that came from one command line, but for `--shard`.
struct Suite<'a, R> {
    /// The suite's fingerprint and its number of shards, if it has shards.
    identity: Option<(Fingerprint, u64)>,
    builds: BTreeMap<String, &'a Path>,
    shards: BTreeMap<u64, &'a Path>,
    first: &'a Path,
    runs: Vec<R>,
}

pub(crate) fn merge<R: Listed>(documents: Vec<Document>) -> Result<Merged<R>> {
    let (mut suites, mut gaps, mut notes) = (Vec::<Suite<R>>::new(), Vec::new(), None::<Vec<String>>);
    let reports = documents.into_iter().map(|document| Ok((document.path, document.parse::<R>()?)));
    let reports = reports.collect::<Result<Vec<_>>>()?;
    let rebuilt = repeated_suites(reports.iter().filter_map(|(_, report)| report.shard.as_ref()));
    for (path, report) in reports {
        if !R::add_up_to(&report.runs, &report.summary) {
            bail!("{}: {MISCOUNTED}", path.display());
        }
        let own = report.shard.as_ref().map_or(&report.notes, |part| &part.notes);
        notes.get_or_insert_with(|| own.clone()).retain(|note| own.contains(note));
        if let Some(reason) = report.partial {
            gaps.push(format!("{} is partial ({reason})", path.display()));
        }
        let identity = report.shard.as_ref().map(|part| {
            let build = part.suite.build.clone().filter(|_| rebuilt.contains(&part.suite.suite));
            (Fingerprint { build, ..part.suite.clone() }, part.shard.count)
        });
        let is_same = |suite: &Suite<R>| identity.is_some() && suite.identity == identity;
        let index = suites.iter().position(is_same).unwrap_or(suites.len());
        if index == suites.len() {
            let (builds, shards) = Default::default();
            suites.push(Suite { identity, builds, shards, first: path, runs: Vec::new() });
        }
        if let Some(part) = report.shard {
            if let Some(other) = suites[index].shards.insert(part.shard.index, path) {
                bail!("{}: shard {} is repeated: {} has it too", path.display(), part.shard, other.display());
            }
            suites[index].builds.extend(part.suite.build.map(|build| (build, path)));
        }
        suites[index].runs.extend(report.runs);
    }
    refuse_repeated_runs(&suites)?;
    // The totals tell if a lone suite checked nothing. Beside others, it would vanish in them.
    let has_rivals = suites.len() > 1;
    for suite in &suites {
        gaps.extend(suite.missing(has_rivals).or_else(|| suite.idle().filter(|_| has_rivals)));
    }
    let mut notes = notes.filter(|_| gaps.is_empty()).unwrap_or_default();
    notes.extend(suites.iter().filter_map(Suite::mixed_builds));
    let mut runs = Vec::new();
    for suite in suites {
        let mut ordered = Vec::from_iter(suite.runs.into_iter().map(|mut run| (run.take_order(), run)));
        ordered.sort_by_key(|&(order, _)| order);
        runs.extend(ordered.into_iter().map(|(_, run)| run));
    }
    Ok(Merged { runs, partial: (!gaps.is_empty()).then(|| gaps.join("; ")), notes })
}

/// The hashes of the suites that have a shard twice. Each build of their objects is then a suite of its own.
fn repeated_suites<'a>(parts: impl Iterator<Item = &'a ShardOfSuite>) -> HashSet<String> {
    let mut seen = HashSet::new();
    let repeated = parts.filter(|part| !seen.insert((&part.suite.suite, part.shard.index, part.shard.count)));
    repeated.map(|part| part.suite.suite.clone()).collect()
}

fn refuse_repeated_runs<R: Listed>(suites: &[Suite<R>]) -> Result<()> {
    let mut seen = HashMap::new();
    for (index, suite) in suites.iter().enumerate() {
        for (case, isa) in suite.runs.iter().filter_map(R::name) {
            let earlier = *seen.entry((case, isa)).or_insert(index);
            if earlier != index {
                bail!(
                    "{}: the run of {case} on {} is repeated: it is also in the suite of {}; \
                     one report cannot hold two verdicts on it, whether on two builds or from `verify` and `run`",
                    suite.first.display(),
                    isa.map_or("no ISA", Isa::name),
                    suites[earlier].first.display()
                );
            }
        }
    }
    Ok(())
}

impl<R: Listed> Suite<'_, R> {
    fn mixed_builds(&self) -> Option<String> {
        let paths = Vec::from_iter(self.builds.values().take(2).map(|path| path.display()));
        let [one, other] = &paths[..] else { return None };
        Some(format!(
            "{one} and {other} had different objects of the same names, so no one build was checked whole"
        ))
    }

    fn idle(&self) -> Option<String> {
        let is_idle = self.runs.iter().all(|run| run.status() == Status::Skip);
        is_idle.then(|| format!("the suite of {} checked nothing", self.first.display()))
    }

    fn missing(&self, has_rivals: bool) -> Option<String> {
        let (_, count) = self.identity.as_ref()?;
        let absent = (1..=*count).filter(|index| !self.shards.contains_key(index));
        let mut named = Vec::from_iter(absent.take(MAX_NAMED + 1).map(|k| format!("{k}/{count}")));
        if let Some(last) = named.get_mut(MAX_NAMED) {
            *last = "and more".into();
        }
        let mut gap = match &named[..] {
            [] => return None,
            [one] => format!("shard {one} is missing"),
            _ => format!("shards {} are missing", named.join(", ")),
        };
        if has_rivals {
            let first = self.first.display();
            gap += &format!(
                " from the suite of {first} (shards must have the same cases and flags, and equal files)"
            );
        }
        Some(gap)
    }
}
