//! The evidence is worth something only if it is refused to faults that do harm.

use std::path::Path;

use rstest::rstest;

use super::*;
use crate::case::Origin;

fn prepared(name: &str) -> Prepared {
    let source = case::Source {
        name: name.to_owned(),
        origin: Origin::BuiltIn(Path::new(name).with_extension("toml")),
    };
    let settings = Settings::default();
    case::plan(&source, &settings)[0].prepare(&settings).unwrap()
}

/// The finding for each fault that the check catches, and that fault's evidence.
fn caught_in_maps(mut case: Prepared) -> Vec<(String, Option<BTreeSet<Evidence>>)> {
    let witness = Witness::of(&case).unwrap().unwrap();
    let (image, mut caught) = (&witness.run.image, Vec::new());
    case.limits.budget = 4 * witness.run.work + 1_000_000;
    for edit in maps::edits(image, &witness.frame_sizes) {
        let faulty = edit.applied(image);
        let findings = edit.check(&mut case, image).map_or(Vec::new(), |outcome| outcome.findings);
        if let Some(finding) = findings.first() {
            let evidence = witness.evidence(&case, edit.record, faulty).unwrap();
            caught.push((finding.message.clone(), evidence));
        }
    }
    caught
}

fn caught_in_patch(mut case: Prepared) -> Vec<(String, Option<BTreeSet<Evidence>>)> {
    let mut prepared = case.patch.take().unwrap();
    let original = patch::spelt_out(&case.image, &prepared.patch, &prepared.source, case.limits).unwrap();
    prepared.source = Source::Steps;
    let mut views = Views::of(&case, &original).unwrap();
    let mut caught = Vec::new();
    for edit in patches::edits(&original.steps) {
        prepared.patch = edit.applied(&original);
        if let Some(finding) = prepared.check(&case).map_or(Vec::new(), |outcome| outcome.findings).first() {
            caught.push((finding.message.clone(), views.evidence(&prepared.patch).unwrap()));
        }
    }
    caught
}

#[rstest]
fn no_fault_that_is_caught_has_evidence_of_being_harmless(
    #[values(
        "maps/missing-root/callee-saved-listed-arm",
        "maps/missing-root/two-copies-listed-x86-64",
        "llvm/interior-arm64",
        "patches/body-behind-a-jump-arm64",
        "patches/breakpoint-x86-64",
        "patches/ic-one-record-arm64"
    )]
    name: &str,
) {
    let case = prepared(name);
    let caught = if case.patch.is_some() { caught_in_patch(case) } else { caught_in_maps(case) };
    assert!(!caught.is_empty());
    for (finding, evidence) in caught {
        assert_eq!(evidence, None, "{finding}");
    }
}

#[test]
fn a_check_that_sees_nothing_is_reported_as_missing_faults() {
    let case = prepared("maps/missing-root/spill-listed-arm64");
    let witness = Witness::of(&case).unwrap().unwrap();
    let mut summary = Summary::default();
    let mut measure = Measure::new("blind", None);
    for edit in maps::edits(&case.image, &witness.frame_sizes) {
        let evidence = || witness.evidence(&case, edit.record, edit.applied(&case.image));
        let verdict = verdict(&case, Ok(Outcome::default()), evidence).unwrap();
        measure.mutants.push(edit.reported(&case.image, verdict));
    }
    let (measure, mut text) = (measure.concluded(), Vec::new());
    summary.count(&measure);
    measure.write(&mut text, 0, false).unwrap();
    assert_eq!(summary.exit_code(), 1);
    let text = String::from_utf8(text).unwrap();
    assert!(text.lines().any(|line| line.contains("missed") && line.contains("drop the root sp+")), "{text}");
}
