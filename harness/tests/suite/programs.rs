//! `program` cases and `jitrig emit`.

use serde_json::json;

use crate::support::{Output, folder_with, jitrig, jitrig_in, run_case};

fn run_on_arm(case: &str, flags: &[&str]) -> Output {
    let path = format!("programs/{case}.toml");
    jitrig([&["run", &path, "--isa", "arm"], flags].concat())
}

#[test]
fn a_report_says_what_was_optimised_inlined_and_deoptimised() {
    let report = run_on_arm("optimiser/polymorphic", &["--maps", "art", "--format", "json"]);
    let jit = &report.exits(0).json()["runs"][0]["jit"];
    assert_eq!(jit["maps"], "art");
    assert_eq!(jit["optimised"], json!(["one", "price"]));
    assert_eq!(jit["inlined"], json!(["A.cost", "B.cost"]));
    assert_eq!(jit["deoptimised"], json!({ "eager": 1, "lazy": 0 }));
    run_on_arm("calls/relinking", &[]).says("deoptimised 1 eagerly and 7 lazily");
}

#[test]
fn the_profile_is_printed_as_hotspots_agent_does() {
    run_on_arm("calls/type-profile", &["--profile"])
        .exits(0)
        .says("A.f: edges [9, 5, 4]")
        .says("call of f at 49: polymorphic, B 3, C 3, A 3")
        .says("bci: 49 VirtualCallData \tcount(3) entries(2)")
        .says("\t1: stack(2) unknown")
        .says("\treturn type\tInstanceKlass for _StringBase (null seen)");
}

#[test]
fn a_result_other_than_the_expected_one_is_a_finding() {
    let case = "program = 'fn entry(n) { return n; }'\nargs = [0x7fffffffff]\nexpect.result = ";
    run_case(&format!("{case}'0x7fffffffff'"), &[]).exits(0).says("3 passed");
    run_case(&format!("{case}1"), &[]).exits(1).says("wrong-result");
}

#[test]
fn a_bad_program_or_setting_is_an_error() {
    let refuses = |case: &str, cause: &str| _ = run_case(case, &["--isa", "arm"]).exits(2).says(cause);
    refuses("program = 'fn entry() { x; }'", "case.toml: program: line 1, column 14");
    refuses("program = 'fn entry(n) {}'", "takes 1 argument, but `args` has 0");
    refuses("program = 'fn entry() {}'\njit.optimize_after = 1", "optimise_after");
    refuses("program = 'fn entry() {}'\ncallee_saved = []", "takes no `callee_saved`");
    refuses("isa = 'arm'\nasm = 'entry: bx lr'\njit.maps = 'art'", "only a `program` case");
}

#[test]
fn emit_shows_a_programs_sites_pool_and_maps() {
    let case = "programs/optimiser/derived-pointers.toml";
    jitrig(["emit", case, "--isa", "arm"])
        .exits(0)
        .says("= counter of edge 0")
        .says("; edge-counter, pool [")
        .says("mvnvs ip, #0x80000001")
        .says("copy@opt1 at ")
        .says("; llvm table: 03")
        .says(" from r8]");
}

#[test]
fn emit_shows_the_records_of_assembly() {
    let case = r#"
        isa = "x86-64"
        asm = "entry: push rax\ncall gc_poll\npolled: pop rax\nret"
        safepoint = [{ at = "polled", frame = 16, roots = ["sp+0"] }]"#;
    let folder = folder_with(&[("case.toml", case)]);
    let listing = jitrig_in(folder.path(), ["emit", "case.toml", "--format", "json"]).exits(0).json();
    let lines = &listing["functions"][0]["lines"];
    assert_eq!(lines[1]["instruction"], "call gc_poll");
    assert_eq!(lines[2]["notes"], json!(["safepoint: [sp+0]", "polled:"]));
    jitrig(["emit", "compressed/overlap-arm64.toml"]).exits(0).says("narrow sp+");
}
