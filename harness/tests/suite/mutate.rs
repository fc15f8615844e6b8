//! `jitrig mutate`.

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixtures::runs;
use crate::support::{corpus, data, folder_with, jitrig, jitrig_in, read};

fn mutated(args: &[&str]) -> Value {
    jitrig([&["mutate", "--format", "json"], args].concat()).exits(0).json()
}

fn mutants(report: &Value) -> impl Iterator<Item = &Value> {
    runs(report).iter().flat_map(|run| run["mutants"].as_array().unwrap())
}

#[track_caller]
fn mutant<'a>(report: &'a Value, change: &str) -> &'a Value {
    let is_it = |one: &&Value| one["change"].as_str().unwrap().starts_with(change);
    mutants(report).filter(is_it).last().unwrap()
}

#[rstest]
fn each_fault_in_a_map_is_caught_as_its_own_kind(#[values("arm", "arm64", "x86-64")] isa: &str) {
    let report = mutated(&[&format!("maps/missing-root/spill-listed-{isa}.toml")]);
    for (change, finding) in [
        ("drop the root sp+0", "missing-root"),
        ("add the root sp+8", "bad-root"),
        ("repeat the root sp+0", "duplicate-root"),
        ("shift the root sp+0", "bad-root"),
        ("shift the record's pc", "missing-map"),
        ("change the frame size", "bad-frame"),
    ] {
        assert_eq!(mutant(&report, change)["by"], finding, "{change}");
    }
    assert_eq!(report["summary"]["caught"], mutants(&report).count());
}

#[test]
fn a_dead_root_and_a_spare_copy_are_harmless_with_their_evidence() {
    let dead = read(corpus(), "maps/missing-root/spill-dead-arm64.toml");
    let listed = dead.replace(r#"["sp+0"]"#, r#"["sp+0", "sp+8"]"#);
    let folder = folder_with(&[("dead.toml", &dead), ("listed.toml", &listed)]);
    let report = mutated(&[folder.path().to_str().unwrap()]);
    assert_eq!(mutant(&report, "drop the root sp+8")["evidence"], json!(["never-used"]));
    jitrig_in(folder.path(), ["mutate", "dead.toml", "--all"])
        .exits(0)
        .says("add the root sp+8: the added root holds a current object");
}

#[test]
fn a_flush_matters_on_arm64_and_not_on_x86_64() {
    let arm64 = mutated(&["patches/nop-to-call-arm64.toml"]);
    assert_eq!(mutant(&arm64, "drop step 2")["by"], "missing-flush");
    assert_eq!(mutant(&arm64, "do step 2")["by"], "missing-flush");
    assert_eq!(mutant(&arm64, "split step 1")["verdict"], "caught");
    let flushed = r#"
        format = 1
        isa = "x86-64"
        asm = "entry: mov eax, 1\n ret"
        [patch]
        site = "entry"
        size = 5
        steps = [{ write = "entry+1", hex = "02" }, { flush = "entry", size = 5 }]
    "#;
    let folder = folder_with(&[("case.toml", flushed)]);
    let x86 = mutated(&[folder.path().to_str().unwrap()]);
    assert_eq!(mutant(&x86, "drop step")["evidence"], json!(["coherent"]));
}

#[test]
fn auto_catches_what_move_catches_and_neither_misses() {
    let caught = |gc: &str| {
        let cases = [
            "llvm/exterior-arm64.toml",
            "llvm/closures-x86-64.toml",
            "llvm/gcroot_tree-arm.toml",
            "maps/wrong-base",
        ];
        let report = mutated(&[&["--gc", gc, "--count", "14"], &cases[..]].concat());
        assert_eq!(report["summary"]["missed"], 0);
        assert!(mutants(&report).any(|one| one["fault"] == "swap-base" && one["by"] == "wrong-base"));
        Vec::from_iter(mutants(&report).map(|one| (one["change"].clone(), one["verdict"].clone())))
    };
    assert_eq!(caught("auto"), caught("move"));
}

#[test]
fn a_sample_is_stated_and_depends_only_on_the_seed() {
    let sample = |seed: &str, jobs: &str| {
        let flags = ["--arg", "3", "--count", "6", "--all", "--seed", seed, "--jobs", jobs];
        jitrig([&["mutate", "llvm/obj/tree-arm64.o"], &flags[..]].concat())
            .exits(0)
            .says("a sample of 6 of ")
            .stdout
    };
    assert_eq!(sample("1", "1"), sample("1", "2"));
    assert_ne!(sample("1", "1").replace("seed 1", "seed 2"), sample("2", "1"));
}

#[test]
fn safepoints_that_the_test_does_not_reach_are_named() {
    jitrig(["mutate", "llvm/evaluator-arm64.toml", "--count", "1"])
        .exits(0)
        .says("not reached, so a fault there would pass: evaluate+0x")
        .says("safepoints not reached");
}

#[test]
fn input_that_fails_or_has_nothing_to_mutate_exits_2() {
    jitrig(["mutate", "llvm/obj/hidden_int-arm64.o", "--arg", "5"])
        .exits(2)
        .says("it must pass before it is mutated");
    jitrig(["mutate", "maps/missing-root/spill-arm.toml"]).exits(2).says("no fault could be seeded");
    jitrig(["mutate", "maps/missing-root/spill-listed-arm.toml", "--gc", "off"])
        .exits(2)
        .says("the collector is off");
    jitrig(["mutate", "maps/missing-root/spill-listed-arm.toml", "--fault", "drop-value"])
        .exits(2)
        .says("needs --static");
    jitrig(["mutate", "missing.toml"]).exits(2).says("missing.toml");
}

#[test]
fn a_static_measure_says_that_its_input_fails_already() {
    jitrig(["mutate", "--static", "llvm/obj/missing_live-arm64.o"]).says("`verify` fails it already");
}

#[test]
fn a_program_gets_faults_in_its_maps_and_from_its_compiler() {
    let report = mutated(&["programs/optimiser/invoke-types.toml", "--isa", "arm64", "--count", "9"]);
    for (fault, finding) in
        [("invoke-type", "wrong-call-stack"), ("pool-index", "wrong-profile"), ("shift-pc", "missing-map")]
    {
        assert!(
            mutants(&report).any(|one| one["fault"] == fault && one["by"] == finding),
            "{fault}: {report:#}"
        );
    }
    assert!(mutants(&report).any(|one| one["evidence"] == json!(["never-reached"])));
}

#[rstest]
fn verify_is_measured_on_code_that_cannot_run(
    #[values("hotspot/17-arm64-c1.log", "wasmtime/sample-x86_64.cwasm")] file: &str,
) {
    let path = data(file).display().to_string();
    let report = mutated(&["--static", &path, "--fault", "drop-root", "--count", "8"]);
    let found = &report["summary"]["static"]["total"]["all"];
    assert!(found["faults"] == 8 && found["errors"].as_u64() > Some(0), "{found}");
}

#[test]
fn junit_has_each_run_and_trouble_has_its_replay() {
    let folder = folder_with(&[]);
    let junit = folder.path().join("mutate.xml");
    let objects = ["llvm/obj/tree-arm64.o", "llvm/obj/hidden_int-arm64.o"];
    let flags = ["--arg", "3", "--count", "2", "--junit", junit.to_str().unwrap()];
    let replay =
        format!("mutate {} --filter {} --exact --isa arm64 --count 2 --arg 3", objects.join(" "), objects[1]);
    jitrig([&["mutate"], &objects[..], &flags].concat()).exits(2).says(&format!("replay: jitrig {replay}\n"));
    let xml = std::fs::read_to_string(junit).unwrap();
    assert!(xml.contains(r#"tests="2" failures="0" errors="1""#), "{xml}");
    let again = jitrig(replay.split(' ')).exits(2).says("it must pass before it is mutated");
    assert!(!again.stdout.contains("pass  arm64"), "{}", again.stdout);
}

#[test]
fn a_patchers_store_to_a_variable_is_not_what_catches_its_faults() {
    let report = mutated(&["patches/patcher-stores-to-a-variable-arm64.toml"]);
    assert_eq!(mutant(&report, "drop step 3")["by"], "missing-flush");
    assert_eq!(mutant(&report, "split step 2")["verdict"], "harmless");
}

#[test]
fn only_a_call_that_collects_needs_its_record() {
    let report = mutated(&["maps/missing-root/quiet-callee-out-parameter-arm64", "--fault=shift-pc"]);
    let verdicts = Vec::from_iter(mutants(&report).map(|one| json!([one["by"], one["evidence"]])));
    assert_eq!(verdicts, [json!(["missing-map", null]), json!([null, ["no-collection"]])]);
}
