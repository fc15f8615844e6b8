//! `jitrig fuzz` and `jitrig shrink`.

use std::fs;
use std::path::Path;

use rstest::rstest;
use serde_json::{Value, json};

use crate::support::{Output, corpus, folder_with, jitrig_in, read};

fn jitrig(folder: &Path, words: &str) -> Output {
    jitrig_in(folder, words.split(' '))
}

fn runs(folder: &Path, words: &str, code: i32) -> Vec<Value> {
    let output = jitrig(folder, &format!("{words} --format json"));
    output.exits(code).json()["runs"].as_array().unwrap().clone()
}

#[test]
fn each_program_passes_on_three_isas_and_both_tiers() {
    let folder = folder_with(&[]);
    let runs = runs(folder.path(), "fuzz --count 4 --seed 3", 0);
    assert_eq!(runs.len(), 4 * 3 * 2);
    assert!(runs.iter().all(|run| run["safepoints"]["visits"] != 0));
    let is_all_verified =
        |run: &Value| run["safepoints"]["verified"].as_u64() >= run["safepoints"]["total"].as_u64();
    assert!(runs.iter().all(is_all_verified));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn shards_and_single_programs_give_the_runs_of_the_whole() {
    let folder = folder_with(&[]);
    let results = |parts: &[&str]| {
        let each = |part| runs(folder.path(), &format!("fuzz --seed 5 --isa arm {part}"), 0);
        let all = parts.iter().flat_map(each);
        let mut results = Vec::from_iter(all.map(|run| format!("{}{}", run["case"], run["result"])));
        results.sort();
        results
    };
    let whole = results(&["--count 4"]);
    assert_eq!(results(&["--count 4 --shard 1/2", "--count 4 --shard 2/2"]), whole);
    assert_eq!(results(&["--count 3", "--from 3 --count 1"]), whole);
}

#[test]
fn a_fault_in_the_compiler_is_found_shrunk_and_saved() {
    let folder = folder_with(&[]);
    let here = folder.path();
    fs::create_dir(here.join("fuzz-failures")).unwrap();
    let taken = here.join("fuzz-failures/fuzz-0-8-baseline-arm.toml");
    fs::write(&taken, "mine").unwrap();

    let found = runs(here, "fuzz --from 8 --count 1 --fault cache-count --fail-fast", 1).remove(0);
    assert_eq!(found["findings"][0]["kind"], "wrong-profile");
    assert_eq!(fs::read_to_string(taken).unwrap(), "mine");

    let saved = found["saved"].as_str().unwrap();
    let text = fs::read_to_string(here.join(saved)).unwrap();
    assert!(text.lines().count() < 20, "{text}");
    let again = runs(here, &format!("run {saved}"), 1);
    assert_eq!(again[0]["findings"][0]["kind"], "wrong-profile");

    let replay = found["replay"].as_str().unwrap().strip_prefix("jitrig ").unwrap();
    let listed = runs(here, &format!("{replay} --list"), 0);
    assert_eq!(listed, [json!({ "case": found["case"], "isa": "arm" })]);
    assert!(replay.contains("--fault cache-count"), "{replay}");
}

/// The second map omits `sp+16`. Dropping it from the first would give the same finding sooner.
const OMITS_A_ROOT: &str = r#"
isa = "arm64"
asm = """
entry:
    stp  x19, x30, [sp, #-32]!
    mov  x9, #1
    add  x9, x9, x9
    mov  x0, #0
    mov  x1, #8
    bl   gc_alloc
    str  x0, [sp, #16]
    bl   gc_poll
right:
    bl   idle
    bl   gc_poll
    ldr  x0, [sp, #16]
    ldr  x0, [x0]
    ldp  x19, x30, [sp], #32
    ret
idle:
    ret
"""
safepoint = [
  { at = "entry+24", frame = 32, return_address = "sp+8" },
  { at = "right", frame = 32, return_address = "sp+8", roots = ["sp+16"] },
  { at = "right+8", frame = 32, return_address = "sp+8" },
]
"#;

fn shrunk(case: &str, flags: &str) -> Value {
    let folder = folder_with(&[("case.toml", case)]);
    let words = format!("shrink case.toml --format json {flags}");
    jitrig(folder.path(), words.trim()).exits(0).json()["reduced"].take()
}

#[test]
fn assembly_loses_lines_and_safepoints_but_keeps_the_faulty_map() {
    let reduced = shrunk(OMITS_A_ROOT, "");
    let asm = reduced["asm"].as_str().unwrap();
    assert!(["x9", "idle", "right"].iter().all(|gone| !asm.contains(gone)), "{asm}");
    let places = reduced["safepoint"].as_array().unwrap().iter().map(|record| &record["at"]);
    assert_eq!(Vec::from_iter(places), ["safepoint_8", "fault_13"]);
    assert_eq!(shrunk(OMITS_A_ROOT, "--jobs 3"), reduced);
}

#[rstest]
fn an_expected_finding_is_still_expected_at_its_new_place(#[values("toml", "json")] ending: &str) {
    let case = format!("{OMITS_A_ROOT}[expect]\nfinding = 'missing-root'\noffset = 40\n");
    let folder = folder_with(&[("case.toml", &case)]);
    jitrig(folder.path(), &format!("shrink case.toml -o new/small.{ending}")).exits(0);
    let run = runs(folder.path(), "run new", 0).remove(0);
    assert!(run["findings"][0]["offset"].as_u64().unwrap() < 40);
    assert_eq!(read(&folder, "case.toml"), case);
}

#[test]
fn an_interior_pointer_does_not_become_an_unwritten_slot() {
    let case = read(corpus(), "maps/bad-root/interior-arm64.toml");
    let reduced = shrunk(&case, "");
    let asm = reduced["asm"].as_str().unwrap();
    assert!(asm.contains("gc_alloc") && !asm.contains("ret"), "{asm}");
}

#[test]
fn a_wrong_result_stays_the_same_and_endless_candidates_are_passed_over() {
    let asm = "entry:\nmov ecx, 3\nmov eax, 7\nagain:\ninc eax\nnop\ndec ecx\njnz again\nret\n";
    let case = format!("isa = 'x86-64'\nasm = '''{asm}'''\nexpect.result = 1");
    assert_eq!(shrunk(&case, "")["asm"], asm.replace("nop\n", ""));
}

#[test]
fn a_program_loses_functions_statements_and_expressions() {
    let case = r#"
        program = """
        class Unused { var a; fn f() { return 1; } }
        fn spare(n) { return n * 2; }
        fn answer(a, b) { if a < b { return (40 + b) * 1; } return spare(a); }
        fn entry() { var x = [1, 2, 3]; for i in 0..3 { x[i] = spare(i); } return answer(1, 2); }
        """
        expect.result = 41
    "#;
    let reduced = shrunk(case, "--isa x86-64 --gc move");
    let program = reduced["program"].as_str().unwrap();
    assert!(program.len() < 80 && program.contains("40 + b"), "{program}");
    assert_eq!(json!([reduced["isa"], reduced["gc"]]), json!(["x86-64", "move"]));
}

#[rstest]
#[case(
    "isa = 'arm'\nasm = 'entry: mov r0, #1; bx lr'\nexpect.result = 1",
    "",
    "case.toml: it has no finding"
)]
#[case("isa = 'arm'\nasm = 'entry: bogus'", "", "case.toml: asm: line 1")]
#[case("isa = 'x86-64'\nhex = '0f0b'", "", "only a `program` or `asm` case")]
#[case(OMITS_A_ROOT, " --isa arm", "no run is selected")]
#[case(OMITS_A_ROOT, " -o ./case.toml", "names the case itself")]
fn what_cannot_be_shrunk_is_refused(#[case] case: &str, #[case] flags: &str, #[case] cause: &str) {
    let folder = folder_with(&[("case.toml", case)]);
    jitrig(folder.path(), &format!("shrink case.toml{flags}")).exits(2).says(cause);
    assert_eq!(read(&folder, "case.toml"), case);
}
