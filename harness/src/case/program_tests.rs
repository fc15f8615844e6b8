//! The JIT's code, run under the check.

use std::path::Path;

use jitrig_check::roots::{Gc, RunPolicy};
use jitrig_jit::settings::{Deopt, MapFormat, Settings, Tier};
use jitrig_jit::{Executable, Statistics, language};
use jitrig_model::finding::Outcome;
use jitrig_targets::Isa;
use jitrig_vm::machine::Limits;
use rstest::rstest;

use super::program::check;

fn outcome(isa: Isa, source: &str, settings: Settings, gc: Gc) -> Outcome {
    let program = Executable::new(isa, &language::parse(source).unwrap(), "entry", &[], settings).unwrap();
    check(&program, None, &RunPolicy::new(gc, Limits::default())).unwrap()
}

/// Runs a program that must agree with the interpreter.
fn run(isa: Isa, source: &str, settings: Settings) -> (String, Statistics) {
    let outcome = outcome(isa, source, settings, Gc::Auto);
    assert_eq!(outcome.findings, []);
    (outcome.result.clone().unwrap(), Statistics::of(&outcome))
}

fn eager(maps: MapFormat) -> Settings {
    Settings { maps: Some(maps), optimise_after: Some(1), ..Settings::default() }
}

fn corpus_program(name: &str) -> &'static str {
    let case = jitrig_corpus::file(Path::new(&format!("programs/{name}.toml"))).unwrap();
    str::from_utf8(case).unwrap().split("'''").nth(1).unwrap()
}

#[rstest]
fn forced_deoptimisation_gives_the_same_result_everywhere(
    #[values((Isa::Arm, MapFormat::Llvm), (Isa::Arm64, MapFormat::Art), (Isa::X86_64, MapFormat::Jvm))]
    target: (Isa, MapFormat),
) {
    let settings = Settings { deopt: Some(Deopt::Each), ..eager(target.1) };
    let (result, statistics) = run(target.0, corpus_program("optimiser/register-pressure"), settings);
    assert_eq!(result, "101.625");
    assert_eq!(statistics.forced_runs, statistics.guards + statistics.optimised_safepoints);
    assert!(statistics.deoptimised.eager > 20 && statistics.deoptimised.lazy > 0, "{statistics:?}");
}

#[test]
fn the_baseline_tier_optimises_nothing() {
    let settings = Settings { tier: Some(Tier::Baseline), ..eager(MapFormat::Dart) };
    assert_eq!(run(Isa::Arm, corpus_program("language/trees"), settings).1.optimised, [""; 0]);
}

#[rstest]
fn frames_can_be_larger_than_an_offset_reaches(#[values(Isa::Arm, Isa::Arm64, Isa::X86_64)] isa: Isa) {
    let locals: String = (0..1030).map(|n| format!("var v{n} = n;")).collect();
    let source = format!(
        "fn wide(n) {{ {locals} var kept = [v0]; var other = [v1029]; return kept[0] + other[0]; }}
         fn entry() {{ return wide(1) + wide(2) + wide(3) + wide(0.5); }}"
    );
    let (result, statistics) = run(isa, &source, eager(MapFormat::Art));
    assert_eq!((result.as_str(), statistics.deoptimised.eager), ("13.0", 1));
}

/// What typed lists hold, with its bytes. The last has no load of its own.
const ELEMENTS: [(&str, u64); 10] = [
    ("Int8", 1),
    ("Uint8", 1),
    ("Int16", 2),
    ("Uint16", 2),
    ("Int32", 4),
    ("Uint32", 4),
    ("Float32", 4),
    ("Float64", 8),
    ("Float32x4", 16),
    ("Uint8Clamped", 1),
];

/// Each load out of range must deoptimise, and no other. So each is made by optimised code.
#[rstest]
fn typed_loads_check_exact_bounds_on_every_receiver(
    #[values(Isa::Arm, Isa::Arm64, Isa::X86_64)] isa: Isa,
    #[values(0, 1, 2, 3, 4, 5, 6, 7, 8)] element: usize,
) {
    let (method, size) = (format!("_get{}", ELEMENTS[element].0), ELEMENTS[element].1);
    let internal = ELEMENTS.map(|(name, bytes)| (format!("{name}List"), bytes));
    let external = ["ExternalUint8List", "ExternalUint8ClampedList"].map(|name| (name.to_owned(), 1));
    let receivers: Vec<_> = internal.into_iter().chain(external).collect();
    let mut source = String::new();
    // Four classes share a function, as many as an inline cache holds.
    for (group, receivers) in receivers.chunks(4).enumerate() {
        let each = |list: &dyn Fn(&str, u64) -> String| {
            receivers.iter().map(|(name, bytes)| list(name, *bytes)).collect::<Vec<_>>().join(", ")
        };
        let full = each(&|name, bytes| format!("fill({name}({}))", 32 / bytes));
        let short = each(&|name, bytes| format!("{name}({})", (size - 1) / bytes));
        source += &format!(
            "fn load{group}(list, offset) {{ return list.{method}(offset); }}
             fn group{group}() {{
               var lists = [{full}];
               var short = [{short}];
               var nulls = 0;
               for i in 0..4 {{ load{group}(lists[i], 0); }}
               for i in 0..12 {{
                 var list = lists[i & 3];
                 for n in 0..4 {{ load{group}(list, 1); }}
                 var seen = [load{group}(list, 0), load{group}(list, {last})];
                 if seen[0] == null || seen[1] == null {{ return null; }}
                 if load{group}(i < 8 ? list : short[i & 3], i < 4 ? {last} + 1 : i < 8 ? -1 : 0) == null {{
                   nulls += 1;
                 }}
               }}
               return nulls;
             }}",
            last = 32 - size,
        );
    }
    source +=
        "fn fill(list) { for i in 0..8 { list._setUint8(i < 4 ? i : i + 24, 129 + i * 9); } return list; }
               fn entry() { return [group0(), group1(), group2()]; }";
    let settings = Settings { optimise_after: Some(4), ..Settings::default() };
    let outcome = outcome(isa, &source, settings, Gc::Off);
    assert_eq!((&outcome.findings[..], outcome.result.as_deref()), (&[][..], Some("[12, 12, 12]")));
    let statistics = Statistics::of(&outcome);
    assert!(statistics.inlined.contains(&format!("_TypedList.{method}")));
    let times = |prefix| {
        let names = statistics.optimised.iter();
        names.filter(|name| name.starts_with(prefix)).count() as u64
    };
    // `fill` deoptimises too, as it meets new classes.
    assert_eq!(statistics.deoptimised.eager - (times("fill") - 1), 36);
    assert_eq!(times("load"), 36);
}
