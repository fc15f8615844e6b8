//! Joins the reports of a suite's shards, and of lanes that ran different cases or ISAs.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use jitrig_model::error::{Result, bail};
use jitrig_targets::Isa;

use super::json::{self, Report};
use super::{Run, Status};

/// Missing shards that are named.
const MAX_NAMED: usize = 8;

pub(crate) struct Merged {
    /// In the order that one unsharded run gives.
    pub runs: Vec<Run>,
    /// Why some runs are missing.
    pub partial: Option<String>,
}

/// The reports that came from one command line, but for `--shard`.
struct Suite<'a> {
    /// The suite's hash and its number of shards, if it has shards.
    identity: Option<(String, u64)>,
    shards: BTreeMap<u64, &'a Path>,
    first: &'a Path,
    runs: Vec<Run>,
}

pub(crate) fn merge(paths: &[PathBuf]) -> Result<Merged> {
    let (mut suites, mut gaps) = (Vec::<Suite>::new(), Vec::new());
    for path in paths {
        let report: Report<Run> = json::read(path)?;
        if let Some(reason) = report.partial {
            gaps.push(format!("{} is partial ({reason})", path.display()));
        }
        let identity = (report.shard.as_ref()).map(|part| (part.suite.clone(), part.shard.count));
        let is_same = |suite: &Suite| identity.is_some() && suite.identity == identity;
        let index = suites.iter().position(is_same).unwrap_or(suites.len());
        if index == suites.len() {
            suites.push(Suite { identity, shards: BTreeMap::new(), first: path, runs: Vec::new() });
        }
        if let Some(part) = report.shard
            && let Some(other) = suites[index].shards.insert(part.shard.index, path)
        {
            let (path, other) = (path.display(), other.display());
            bail!("{path}: shard {} is repeated: {other} has it too", part.shard);
        }
        suites[index].runs.extend(report.runs);
    }
    refuse_repeated_runs(&suites)?;
    gaps.extend(suites.iter().filter_map(|suite| suite.missing(suites.len() > 1)));
    let mut runs = Vec::new();
    for mut suite in suites {
        suite.runs.sort_by_key(|run| run.order);
        suite.runs.iter_mut().for_each(|run| run.order = None);
        runs.append(&mut suite.runs);
    }
    let partial = (!gaps.is_empty()).then(|| gaps.join("; "));
    Ok(Merged { runs, partial })
}

/// A case that cannot be read has no ISA, and so is in every ISA's lane.
fn refuse_repeated_runs(suites: &[Suite]) -> Result<()> {
    let mut seen: HashMap<(&str, Option<Isa>), usize> = HashMap::new();
    for (index, suite) in suites.iter().enumerate() {
        let is_unread = |run: &&Run| run.isa.is_none() && run.status == Status::Error;
        for run in suite.runs.iter().filter(|run| !is_unread(run)) {
            let earlier = *seen.entry((&run.case, run.isa)).or_insert(index);
            if earlier != index {
                bail!(
                    "{}: the run of {} on {} is repeated: it is also in the suite of {}",
                    suite.first.display(),
                    run.case,
                    run.isa.map_or("no ISA", Isa::name),
                    suites[earlier].first.display()
                );
            }
        }
    }
    Ok(())
}

impl Suite<'_> {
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
            gap += &format!(" from the suite of {first} (shards must have the same cases and flags)");
        }
        Some(gap)
    }
}
