//! The evidence is worth something only if it is refused to faults that do harm.

use std::path::Path;

use rstest::rstest;

use super::*;
use crate::case::Origin;

/// The first run with this name, which may end in a sweep's values.
fn prepared(name: &str) -> Prepared {
    let file = name.split('[').next().unwrap();
    let source = case::Source {
        name: file.to_owned(),
        origin: Origin::BuiltIn(Path::new(file).with_extension("toml")),
    };
    let settings = Settings::default();
    let runs = case::plan(&source, &settings);
    runs.iter().find(|run| run.name.starts_with(name)).unwrap().prepare(&settings).unwrap()
}

/// The finding for each fault that the check catches, and that fault's evidence.
fn caught_in_maps(mut case: Prepared) -> Vec<(String, Option<BTreeSet<Evidence>>)> {
    let witness = Witness::of(&case).unwrap().unwrap();
    let (image, mut caught) = (&witness.run.image, Vec::new());
    case.limits.budget = 4 * witness.run.work + 1_000_000;
    for edit in maps::edits(image, &witness.frame_sizes) {
        let faulty = edit.applied(image);
        let findings = maps::check(&mut case, image, &[(edit.record, edit.applied(image))])
            .map_or(Vec::new(), |outcome| outcome.findings);
        if let Some(finding) = findings.first() {
            let evidence = witness.evidence(&case, edit.record, faulty).unwrap();
            caught.push((finding.message.clone(), evidence));
        }
    }
    caught
}

fn caught_in_patch(mut case: Prepared) -> Vec<(String, Option<BTreeSet<Evidence>>)> {
    let mut prepared = case.patch.take().unwrap();
    let original = prepared.subject(&case).spelt_out(&prepared.patch, &prepared.source).unwrap().1;
    prepared.source = StepSource::Steps;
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
        "maps/bad-frame/size-late-exact-arm",
        "llvm/interior-arm64",
        "patches/patcher-stores-to-a-variable-arm64",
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
    let names_it = |line: &str| line.contains("missed") && line.contains("drop the root sp+");
    assert!(text.lines().any(names_it), "{text}");
    let run = measure.as_run();
    assert!(run.status == Status::Fail && run.outcome.notes.iter().any(|note| names_it(note)), "{run:?}");
}

#[test]
fn a_wrong_frame_size_is_caught_after_a_deoptimisation() {
    let mut case = prepared("programs/calls/inline-cache[tier=optimised]");
    case.program = None;
    let witness = Witness::of(&case).unwrap().unwrap();
    let image = &witness.run.image;
    let is_in_last_callee = |edit: &&maps::Edit| {
        let place = jitrig_vm::show::return_place(image, image.safepoints[edit.record].address);
        edit.change.fault() == Fault::FrameSize && place.is_some_and(|place| place.function == "F.id")
    };
    let edits = maps::edits(image, &witness.frame_sizes);
    let kind = |edit: &maps::Edit| {
        maps::check(&mut case, image, &[(edit.record, edit.applied(image))])
            .unwrap()
            .findings
            .first()
            .map(|f| f.kind)
    };
    let kinds = Vec::from_iter(edits.iter().filter(is_in_last_callee).map(kind));
    assert_eq!(kinds, [Some(jitrig_model::finding::Kind::BadFrame); 2]);
}

#[rstest]
#[case::left_by_an_earlier_call(39976, Some([Evidence::NoObject].into()))]
#[case::the_frames_own(40024, None)]
fn a_return_address_is_harmless_as_a_root_only_where_no_frame_keeps_it(
    #[case] offset: i32,
    #[case] evidence: Option<BTreeSet<Evidence>>,
) {
    let case = prepared("llvm/evaluator-x86-64");
    let witness = Witness::of(&case).unwrap().unwrap();
    let address = case.image.symbols.place("large_frame+0x8f").unwrap();
    let record = case.image.safepoints.iter().position(|record| record.address == address).unwrap();
    let root = jitrig_model::stack_map::Location::Memory { base: case.image.convention.sp, offset };
    let faulty = maps::Edit { record, change: maps::Change::Add(root) }.applied(&case.image);
    assert_eq!(witness.evidence(&case, record, faulty).unwrap(), evidence);
}
