//! `jitrig fuzz`.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use clap::Args;
use jitrig_jit::faults::FaultKind;
use jitrig_jit::settings::Tier;
use jitrig_model::error::Result;
use jitrig_model::text::count;
use serde_json::{Value, json};

use super::suite::SuiteFlags;
use crate::case::Source;
use crate::report::Run;
use crate::suite::cases::{Entry, Replay};
use crate::suite::{save, shell};
use crate::tools::fuzz;
use crate::tools::shrink::{self, Shrinker};

const DEFAULT_FOLDER: &str = "fuzz-failures";
/// One fault can fail every program. Past this many, they are saved as they are.
const MAX_SHRUNK: usize = 10;

#[derive(Args)]
#[command(after_help = "A failure is shrunk and saved in ./fuzz-failures, or where --save says.

Examples:
  jitrig fuzz --count 1000 --seed 7
  jitrig fuzz --count 100000 --shard 3/8 --junit fuzz.xml
  jitrig fuzz --count 1 --fault drop-root    See what a failure looks like")]
pub(super) struct Fuzz {
    /// How many programs
    #[arg(long, value_name = "N")]
    count: NonZeroU32,
    /// The number of the first program
    #[arg(long, value_name = "N", default_value = "0")]
    from: u32,
    /// Have the compiler make this mistake, to test the fuzzer
    #[arg(long, value_name = "KIND", hide_possible_values = true)]
    fault: Option<FaultKind>,
    #[command(flatten)]
    pub suite: SuiteFlags,
}

impl Fuzz {
    pub fn execute(mut self) -> Result<u8> {
        self.suite.run.flags.also_verifies = true;
        let settings = self.suite.run.flags.settings();
        let tiers = match settings.jit.tier {
            Some(tier) => vec![tier],
            None => vec![Tier::Baseline, Tier::Optimised],
        };
        let entries = || {
            (0..u64::from(self.count.get()) * tiers.len() as u64).map(|index| {
                let (number, tier) = (index / tiers.len() as u64, index as usize % tiers.len());
                self.entry(u64::from(self.from) + number, tiers[tier])
            })
        };
        let mut keeper = Keeper {
            folder: self.suite.save.as_deref().unwrap_or(DEFAULT_FOLDER.as_ref()),
            shrinker: Shrinker { settings, folder: PathBuf::new(), jobs: 1 },
            shrunk: 0,
            last: None,
        };
        (self.suite).execute_with(entries, |entry, _, run| keeper.keep(&entry.source, run))
    }

    fn entry(&self, number: u64, tier: Tier) -> Entry {
        let flags = self.suite.run.flags.settings();
        let seed = flags.seed.unwrap_or_default();
        let mut case = fuzz::case(seed, number);
        let mut words: Vec<OsString> = vec!["fuzz".into()];
        let mut repeat = |flag, value: &str| words.extend(shell::option(flag, value.as_ref()));
        repeat("from", &number.to_string());
        repeat("count", "1");

        let (tier, fault) = (json!(tier), json!(self.fault));
        let name = format!("fuzz-{seed}-{number}-{}", tier.as_str().unwrap_or_default());
        if let (Some(tier), None) = (tier.as_str(), flags.jit.tier) {
            repeat("tier", tier);
        }
        if let Some(kind) = fault.as_str() {
            repeat("fault", kind);
            case["jit"]["fault"] = json!({ "kind": kind });
        }
        let typed = [("maps", json!(flags.jit.maps)), ("deopt", json!(flags.jit.deopt))];
        for (key, value) in typed.into_iter().chain([("tier", tier)]) {
            if !value.is_null() {
                case["jit"][key] = value;
            }
        }
        let (identity, files) = (format!("{name} {fault}"), Vec::new());
        Entry::new(Source::from_document(name, case), identity, Replay::Command { words, files })
    }
}

/// Shrinks and saves failures.
struct Keeper<'a> {
    folder: &'a Path,
    shrinker: Shrinker,
    shrunk: usize,
    /// The last program that was saved and the kinds of its findings, then its file.
    last: Option<(Value, String)>,
}

impl Keeper<'_> {
    fn keep(&mut self, source: &Source, run: &mut Run) -> Result<()> {
        let mut document = source.document()?;
        // The other runs of a program mostly fail in the same way, and one case will do for all.
        let kinds = Vec::from_iter(run.outcome.findings.iter().map(|finding| finding.kind));
        let failure = json!([document["program"], kinds]);
        if let Some((_, path)) = self.last.as_ref().filter(|last| last.0 == failure) {
            run.outcome.notes.push(format!("{path} has this program's first such failure"));
            return Ok(());
        }
        let note = match self.shrunk < MAX_SHRUNK {
            false => format!("not shrunk, as {MAX_SHRUNK} failures have been; see `jitrig shrink`"),
            true => match self.shrinker.shrink(document.clone(), run) {
                Err(error) => format!("not shrunk: {error}"),
                Ok(shrunk) => {
                    (self.shrunk, document) = (self.shrunk + 1, shrunk.document);
                    let lines = shrink::lines(&document);
                    let stop = shrunk.stopped.map(|reason| format!(", then {reason}"));
                    format!("shrunk to {}{}", count(lines as u64, "line"), stop.unwrap_or_default())
                }
            },
        };
        run.outcome.notes.push(note);
        let path = save::save(self.folder, source, document, run, &self.shrinker.settings)?;
        run.saved = Some(path.display().to_string());
        self.last = Some((failure, path.display().to_string()));
        Ok(())
    }
}
