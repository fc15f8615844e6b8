//! `jitrig trace`.

use rstest::rstest;
use serde_json::Value;

use crate::support::{corpus, folder_with, jitrig, jitrig_in, read};

fn traced(args: &[&str], code: i32) -> Value {
    jitrig([&["trace", "--format", "json"], args].concat()).exits(code).json()
}

fn field<'a>(list: &'a Value, name: &str) -> Vec<&'a str> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item[name].as_str().unwrap_or_default()).collect()
}

#[rstest]
fn the_faulty_value_is_followed_from_its_allocation_to_its_use(
    #[values("arm", "arm64", "x86-64")] isa: &str,
) {
    let report = traced(&[&format!("maps/missing-root/spill-{isa}.toml")], 0);
    let (value, finding) = (&report["trace"]["value"], &report["runs"][0]["findings"][0]);
    assert_eq!((&value["location"], &value["holds"]), (&"sp+0".into(), &"object 1".into()));
    assert_eq!(field(&value["life"], "stage"), ["made", "copied", "fault", "copied", "used"]);
    assert_eq!(field(&value["life"], "import"), ["gc_alloc", "", "gc_poll", "", ""]);
    let used_at = format!("entry+{:#x}", finding["used_at"]["offset"].as_u64().unwrap());
    assert_eq!(field(&value["life"], "place").last(), Some(&&*used_at));
    assert_eq!(field(&report["trace"]["steps"], "place").last(), Some(&&*used_at));
    assert_eq!(report["trace"]["complete"], true);
}

#[test]
fn text_has_registers_visits_and_the_finding_and_a_failure_exits_1() {
    jitrig(["trace", "llvm/obj/hidden_int-arm64.o", "--arg", "7"])
        .exits(1)
        .says("x19 = 7")
        .says("visit 2: the map lists nothing; every object moves")
        .says("the map for entry+0x10 leaves x19 out")
        .says("error[missing-root]");
}

#[test]
fn a_use_that_does_not_fault_ends_the_trace() {
    let report = traced(&["llvm/stale_compare-x86-64.toml", "--last", "1"], 0);
    assert_eq!(field(&report["trace"]["steps"], "instruction"), ["cmp rbx, rcx"]);
    assert_eq!(report["trace"]["complete"], false);
}

#[test]
fn a_long_run_shows_its_last_steps_and_a_visit_long_before_them() {
    let short = read(corpus(), "maps/missing-root/spill-arm64.toml");
    let delay = |label: &str| format!("mov x10, #0x40000\n{label}: subs x10, x10, #1\nb.ne {label}\n");
    let long = (short.replace("    bl   gc_poll\n", &format!("{}bl gc_poll\n", delay("first"))))
        .replace("polled:\n", &format!("polled:\n{}", delay("second")))
        .replace("offset = 0x24", "");
    let folder = folder_with(&[("long.toml", &long)]);
    let output = jitrig_in(folder.path(), ["trace", "long.toml", "--last", "4", "--format", "json"]);
    let trace = &output.exits(0).json()["trace"];
    let code = field(&trace["steps"], "instruction");
    assert_eq!((code.len(), code[0], code[3]), (4, "subs x10, x10, #1", "ldr x0, [x0]"));
    assert_eq!(trace["steps"][0]["changes"]["x10"], "0");
    assert_eq!(field(&trace["value"]["life"], "stage"), ["made", "fault", "copied", "used"]);
}

#[test]
fn a_torn_patch_is_traced_through_its_failing_schedule() {
    jitrig(["trace", "patches/ic-two-slots-arm64.toml"])
        .exits(0)
        .says("steps of the failing schedule")
        .says("first sees the patch new at target")
        .says("x0 = 21")
        .says("step 2: barrier")
        .says("returns 21");
}

#[test]
fn source_lines_come_from_dwarf() {
    let report = traced(&["ocaml/sample-arm64.toml", "--last", "300"], 0);
    let sources = field(&report["trace"]["steps"], "source");
    assert!(sources.iter().any(|source| source.contains("sample.ml:")), "{sources:?}");
}

#[test]
fn of_several_runs_the_failing_one_is_traced() {
    let case = "format = 1\nisa = 'arm64'\nasm = '''entry: mov x0, #${n}\nret'''\n[sweep]\nn = [1, 2, 3]\n[expect]\nresult = 1";
    let folder = folder_with(&[("case.toml", case)]);
    jitrig_in(folder.path(), ["trace", "case.toml"]).exits(1).says("x0 = 2");
    jitrig_in(folder.path(), ["trace", "case.toml", "--filter", "n=3"]).exits(1).says("x0 = 3");
    jitrig_in(folder.path(), ["trace", "case.toml", "--isa", "arm"]).exits(2).says("no case selected");
}

#[test]
fn a_built_in_case_goes_by_its_name_and_bad_input_exits_2() {
    let folder = folder_with(&[("bad.toml", "format = 1\nasn = ''")]);
    let trace = |args: &[&str]| jitrig_in(folder.path(), [&["trace"], args].concat());
    trace(&["maps/runaway/endless-loop-arm"]).exits(0).says("error[timeout]");
    trace(&["bad.toml"]).exits(2).says("bad.toml").says("`asm`");
    trace(&["missing.toml"]).exits(2).says("missing.toml");
    trace(&["maps/runaway/endless-loop-arm", "--arg", "1"]).exits(2).says("go with objects");
}

#[test]
fn a_program_shows_its_patches_and_the_moves_of_its_faulty_value() {
    let report = traced(&["programs/faults/drop-root.toml", "--isa", "x86-64"], 0);
    assert!(field(&report["trace"]["value"]["life"], "stage").contains(&"moved"));
    let output = jitrig(["trace", "programs/patching/entry-swap.toml", "--isa", "arm", "--last", "5000"]);
    let output = output.exits(0).says("bx ip` at old");
    assert!(!output.stdout.contains("bytes at replacement"), "new code is no patch");
}

#[test]
fn a_failure_that_needs_a_forced_deoptimisation_is_traced_with_it() {
    let case = "program = '''
        fn add(a, b) { return a + b; }
        fn entry() { var sum = 0; for i in 0..4 { sum = add(sum, i + 5); } return sum; }'''
        jit = { optimise_after = 1, fault = { kind = 'inline-value', function = 'add', nth = 2 } }";
    let folder = folder_with(&[("case.toml", case)]);
    let last_place = |deopt: &str, code: i32| {
        let args = ["trace", "case.toml", "--isa", "arm64", "--format", "json", "--deopt", deopt];
        let report = jitrig_in(folder.path(), args).exits(code).json();
        field(&report["trace"]["steps"], "place").pop().unwrap().to_owned()
    };
    assert!(last_place("each", 1).starts_with("add"));
    assert!(last_place("natural", 0).starts_with("stub:invoke"));
}

#[test]
fn a_patcher_is_traced_with_its_steps_and_inside_an_it_block() {
    let report = traced(&["patches/rules/it-block-barrier-arm.toml"], 0);
    let lines = &report["trace"]["patch"]["patcher"];
    let barrier = field(lines, "instruction").iter().position(|text| text.starts_with("dmb")).unwrap();
    assert_eq!(lines[barrier]["events"][0], "barrier");
    assert_eq!(field(lines, "place")[0], "publish+0x0");
}

#[test]
fn a_race_is_traced_move_by_move() {
    let report = traced(&["patches/threads/increment-faulty-x86-64.toml"], 0);
    let patch = &report["trace"]["patch"];
    let access = |line: &serde_json::Value| {
        Some(format!("{} {}", line["who"].as_str()?, line["events"][0].as_str()?.split(' ').next()?))
    };
    let accesses = Vec::from_iter(patch["patcher"].as_array().unwrap().iter().filter_map(access));
    assert_eq!(accesses, ["patcher loads", "rival loads", "patcher stores", "rival stores"]);
    assert_eq!(patch["traced"], "after-race");
}

#[test]
fn a_stale_fetch_is_replayed() {
    jitrig(["trace", "patches/threads/reused-buffer-faulty-arm64.toml"]).says("finds the stale `mov x0, #7`");
    let report = traced(&["patches/protocols/entry-barrier-faulty-arm64.toml"], 0);
    assert_eq!(field(&report["trace"]["steps"], "instruction")[2..], ["mov x0, #7", "ret"]);
}
