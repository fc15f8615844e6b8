//! The built-in corpus passes, with the collector's shortcuts and without them.
//!
//! What is demanded is read from the case files here, so a runner that drops a run cannot hide it.

use std::collections::{BTreeMap, BTreeSet};

use rstest::rstest;
use serde_json::Value;
use walkdir::WalkDir;

use crate::fixtures::runs;
use crate::support::{corpus, jitrig};

const ISAS: usize = 3;
const PLACE_KEYS: [&str; 3] = ["function", "offset", "location"];

/// Every case file's keys, by its path in the corpus.
fn case_files() -> BTreeMap<String, Value> {
    let paths = WalkDir::new(corpus()).into_iter().map(|entry| entry.unwrap().into_path());
    let cases = paths.filter_map(|path| {
        let name = path.strip_prefix(corpus()).unwrap().to_str().unwrap().to_owned();
        let text = || std::fs::read_to_string(&path).unwrap();
        let case = match name.rsplit_once('.')? {
            (stem, _) if stem.ends_with(".runtime") => return None,
            (_, "toml") => toml::from_str(&text()).unwrap(),
            (_, "json") => serde_json::from_str(&text()).unwrap(),
            _ => return None,
        };
        Some((name, case))
    });
    cases.collect()
}

/// One for each ISA and each combination of the sweep's values.
fn runs_of(case: &Value) -> usize {
    let isas = match &case["isa"] {
        Value::Array(isas) => isas.len(),
        Value::Null if case["object"].is_null() => ISAS,
        _ => 1,
    };
    let values = |parameter: &Value| match parameter.as_array() {
        Some(list) => list.len(),
        None => {
            let (from, to) = (parameter["from"].as_i64().unwrap(), parameter["to"].as_i64().unwrap());
            (from..=to).step_by(parameter["step"].as_u64().unwrap_or(1) as usize).count()
        }
    };
    isas * case["sweep"].as_object().map_or(1, |sweep| sweep.values().map(values).product())
}

/// The keys of `[expect]` that the case leaves out, though its finding has one value for them.
fn unpinned(case: &Value, runs: &[&Value]) -> Vec<String> {
    let expect = &case["expect"];
    let findings = runs.iter().flat_map(|run| run["findings"].as_array().unwrap());
    let expected = Vec::from_iter(findings.filter(|finding| finding["kind"] == expect["finding"]));
    let left_out = PLACE_KEYS.iter().filter(|&&key| expect[key].is_null());
    let pin = |&key: &&str| {
        let value = &expected.first()?[key];
        let is_shared = !value.is_null() && expected.iter().all(|finding| finding[key] == *value);
        is_shared.then(|| format!("{key} = {value}"))
    };
    left_out.filter_map(pin).collect()
}

#[rstest]
fn every_run_of_the_corpus_passes_and_pins_its_finding(#[values("auto", "move")] gc: &str) {
    let report = jitrig(["run", "--gc", gc, "--format", "json"]).json();
    let runs = runs(&report);
    let unexpected = runs.iter().filter(|run| run["status"] != "pass");
    assert_eq!(unexpected.map(ToString::to_string).collect::<Vec<_>>(), [""; 0]);

    let cases = case_files();
    assert!(!cases.is_empty());
    assert_eq!(runs.len(), cases.values().map(runs_of).sum::<usize>());
    assert_eq!(report["summary"]["passed"], runs.len());
    let mut loose = Vec::new();
    for (name, case) in &cases {
        let is_own = |run: &&Value| run["case"].as_str().unwrap().split('[').next() == Some(name);
        let own = Vec::from_iter(runs.iter().filter(is_own));
        let distinct = BTreeSet::from_iter(own.iter().map(|run| (run["case"].as_str(), run["isa"].as_str())));
        assert_eq!(distinct.len(), runs_of(case), "the runs of {name}");
        loose.extend(unpinned(case, &own).iter().map(|pin| format!("{name}: {pin}")));
    }
    // A place that depends on the mode is pinned by neither.
    assert!(gc == "move" || loose.is_empty(), "add to [expect]:\n{}", loose.join("\n"));
}
