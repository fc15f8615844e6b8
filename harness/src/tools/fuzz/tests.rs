use std::collections::BTreeSet;

use jitrig_jit::Executable;
use jitrig_jit::language::parse;
use jitrig_targets::Isa;

use super::case;

fn program(seed: u64, number: u64) -> String {
    case(seed, number)["program"].as_str().unwrap().to_owned()
}

fn interpret(source: &str) -> String {
    let result =
        parse(source).and_then(|module| Executable::new(Isa::Arm, &module, "entry", &[], Default::default()));
    result.unwrap_or_else(|error| panic!("{error}\n{source}")).result
}

#[test]
fn programs_end_with_no_mistake_and_mean_the_same_when_reprinted() {
    for source in (0..100).map(|number| program(1, number)) {
        let reprinted = parse(&source).unwrap().to_string();
        assert_eq!(interpret(&reprinted), interpret(&source), "{source}");
    }
}

#[test]
fn neighbouring_seeds_share_no_programs() {
    let programs = (0..4).flat_map(|seed| (0..50).map(move |number| program(seed, number)));
    assert_eq!(BTreeSet::from_iter(programs).len(), 200);
}

#[test]
fn a_few_thousand_programs_hold_every_trigger() {
    let cases = String::from_iter((0..3000).map(|number| case(0, number).to_string()));
    let triggers = [
        "var pad500 ",
        "p500,",
        r#""pool_padding":262"#,
        r#""deopt":"each""#,
        "class C5",
        "super.m",
        "interface",
        "._getFloat32x4(",
        "ExternalUint8ClampedList(",
        "1073741824",
        "4611686018427387904",
        "redirectEntry",
        "continue",
        "upset(1, ",
    ];
    let missing = Vec::from_iter(triggers.into_iter().filter(|text| !cases.contains(text)));
    assert_eq!(missing, [""; 0]);
}
