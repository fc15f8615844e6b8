//! Rewrites the corpus's `asm` cases in ways that must not change a verdict, and compares.
//!
//! Invariant: a rewritten case has the status, the result and the findings of the original, each
//! finding at the same line of the source and the same location. The rewriting knows nothing of how
//! the checks work, so it does not share their blind spots.
//!
//! A round rewrites a quarter of the cases. `JITRIG_FUZZ_ROUNDS` asks for more rounds, and `JITRIG_FUZZ_SEED`
//! for others.

mod case;
mod imports;
mod thumb;
mod vectors;
mod wrappers;

use std::collections::BTreeMap;
use std::fs;

use case::{Case, Verdict};
use fastrand::Rng;

use crate::fixtures::runs;
use crate::support::{corpus, jitrig_in, rounds};

struct Transformation {
    name: &'static str,
    /// `None` if the case gives it nothing to do, or would then mean something else.
    apply: fn(Case, &mut Rng) -> Option<Case>,
    /// The fewest faulty cases that it must apply to in a round, and the fewest correct ones.
    least: usize,
}

/// In the order in which they combine.
const TRANSFORMATIONS: [Transformation; 6] = [
    Transformation { name: "vector", apply: vectors::route, least: 8 },
    Transformation { name: "shift", apply: wrappers::shift_sp, least: 25 },
    Transformation { name: "warm-up", apply: wrappers::warm_up, least: 25 },
    Transformation { name: "thumb", apply: thumb::convert, least: 1 },
    Transformation { name: "described", apply: imports::describe, least: 8 },
    Transformation { name: "move", apply: always_move, least: 8 },
];

fn always_move(mut case: Case, _: &mut Rng) -> Option<Case> {
    (!case.is_patch() && case.keys.insert("gc".into(), "move".into()).is_none()).then_some(case)
}

/// A rewritten case.
struct Variant {
    original: usize,
    applied: Vec<&'static str>,
    case: Case,
}

/// A quarter of the cases, each with a random half of the transformations.
fn variants(originals: &[Case], rng: &mut Rng) -> Vec<Variant> {
    let vary = |(original, case): (usize, &Case)| {
        if rng.u8(..4) > 0 {
            return None;
        }
        let mut variant = Variant { original, applied: Vec::new(), case: case.clone() };
        for Transformation { name, apply, .. } in &TRANSFORMATIONS {
            if let Some(case) = rng.bool().then(|| apply(variant.case.clone(), rng)).flatten() {
                variant.case = case;
                variant.applied.push(name);
            }
        }
        (!variant.applied.is_empty()).then_some(variant)
    };
    originals.iter().enumerate().filter_map(vary).collect()
}

fn verdicts(cases: &[&Case]) -> Vec<Verdict> {
    let folder = tempfile::tempdir().unwrap();
    for (index, case) in cases.iter().enumerate() {
        fs::write(folder.path().join(format!("{index:05}.toml")), case.text()).unwrap();
    }
    let report = jitrig_in(folder.path(), ["run", ".", "--format", "json"]).json();
    let runs = runs(&report);
    assert_eq!(runs.len(), cases.len());
    cases.iter().zip(runs).map(|(case, run)| case.verdict(run)).collect()
}

#[test]
fn transformations_change_no_verdict() {
    let originals = Case::all_in(&corpus());
    let mut expected = BTreeMap::new();
    let kept = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("invariance");
    let (mut counts, mut differences) = (BTreeMap::<_, [usize; 2]>::new(), Vec::new());
    for round in rounds() {
        let variants = variants(&originals, &mut Rng::with_seed(round));
        let new =
            variants.iter().map(|variant| variant.original).filter(|index| !expected.contains_key(index));
        let (indices, cases): (Vec<_>, Vec<_>) = new.map(|index| (index, &originals[index])).unzip();
        if !cases.is_empty() {
            expected.extend(indices.into_iter().zip(verdicts(&cases)));
        }
        let found = verdicts(&Vec::from_iter(variants.iter().map(|variant| &variant.case)));
        for (index, (Variant { original, applied, case }, found)) in variants.iter().zip(found).enumerate() {
            let expected = &expected[original];
            for name in applied {
                counts.entry(*name).or_default()[usize::from(expected.is_fault())] += 1;
            }
            if !found.agrees_with(expected) {
                let path = kept.join(format!("{round}-{index}.toml"));
                fs::create_dir_all(&kept).and_then(|()| fs::write(&path, case.text())).unwrap();
                let (name, path) = (&case.name, path.display());
                differences.push(format!("{name} {applied:?}: {path}\n  was {expected:?}\n  is  {found:?}"));
            }
        }
    }
    println!("{} cases; applied to [correct, faulty]: {counts:?}", originals.len());
    assert!(differences.is_empty(), "{} verdicts changed:\n{}", differences.len(), differences.join("\n"));
    for Transformation { name, least, .. } in &TRANSFORMATIONS {
        let applied = counts.get(name).copied().unwrap_or_default();
        assert!(
            applied.iter().all(|&count| count >= least * rounds().count()),
            "`{name}` applied to only {applied:?}"
        );
    }
}
