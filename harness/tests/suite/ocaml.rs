//! OCaml objects, with the real standard library. `corpus/cases/ocaml/build.sh` rebuilds them.

use rstest::rstest;

use crate::support::{Output, jitrig, ocaml_library, run_case};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn library_program(isa: &str) -> String {
    format!("{ROOT}/harness/tests/suite/ocaml/library-{isa}.o")
}

fn sample(flags: &str) -> Output {
    jitrig(["check", "ocaml/obj/sample-arm.o"].into_iter().chain(flags.split(' ')))
}

#[rstest]
fn a_program_on_the_standard_library_gives_its_native_result(#[values("arm", "arm64", "x86-64")] isa: &str) {
    let stdlib = ocaml_library(isa);
    let expected = include_str!("ocaml/expected.txt");
    let files = [stdlib.as_str(), &library_program(isa)];
    let flags = ["--arg", "6", "--expect", expected, "--format", "json"];
    let report = jitrig([&["check"], &files[..], &flags].concat()).exits(0).json();
    assert_eq!(report["runs"][0]["result"], expected);
    assert!(report["runs"][0]["safepoints"]["reached"].as_u64() > Some(300));
}

#[test]
fn a_missing_standard_library_is_named() {
    jitrig(["check", &library_program("arm64"), "--arg", "6"]).exits(2).says("stdlib.a");
}

#[rstest]
fn the_entry_is_named_as_in_the_source_or_as_its_symbol(
    #[values("tree", "Sample.tree", "camlSample__tree", "camlSample__tree_107")] entry: &str,
) {
    sample(&format!("--entry {entry} --arg 5 --expect 57")).exits(0);
}

#[rstest]
#[case("--entry tree --arg 5 --expect 58", 1, "wrong-result")]
#[case("--entry tre --arg 5", 2, "did you mean `tree`")]
#[case("--entry tree --arg 5 --arg 6", 2, "takes 1 argument")]
#[case("--entry tree --arg 1073741824", 2, "31-bit")]
#[case("--entry tree --runtime runtimes/low_tags.runtime.toml", 2, "built in")]
fn a_wrong_call_is_explained(#[case] flags: &str, #[case] code: i32, #[case] text: &str) {
    sample(flags).exits(code).says(text);
}

#[rstest]
#[case("functions.foreign_log = { does = 'remember', object = 'arg0' }", "cannot add a barrier")]
#[case("functions.foreign_log = { does = 'shade', value = 'arg0' }", "cannot add a barrier")]
#[case("cards = { shift = 9, dirty = 0 }", "cards: this program's runtime is built in")]
#[case("compressed = { shift = 0 }", "compressed: this program's runtime is built in")]
#[case("heap_only = true", "heap_only: this program's runtime is built in")]
#[case("null_trap = 'camlForeign__entry'", "null_trap: this program's runtime is built in")]
fn an_addition_cannot_change_the_collector(#[case] key: &str, #[case] cause: &str) {
    let object = format!("{ROOT}/corpus/cases/ocaml/obj/foreign-arm64.o");
    run_case(&format!("object = {object:?}\nargs = [6]\n[runtime]\n{key}"), &[]).exits(2).says(cause);
}

#[rstest]
fn an_uncaught_exception_is_a_crash(#[values("arm", "arm64", "x86-64")] isa: &str) {
    let object = format!("ocaml/obj/language-{isa}.o");
    jitrig(["check", &object, "--entry", "arrays", "--arg", "-5"])
        .exits(1)
        .says("crash")
        .says("Invalid_argument is not caught");
}

fn unlinked(command: &str, flags: &str) -> Output {
    let object = format!("{ROOT}/harness/tests/suite/ocaml/unlinked-x86-64.o");
    jitrig([command, &object].into_iter().chain(flags.split(' ')))
}

#[rstest]
#[case("--entry raises --arg 5 --expect 10", 0, "pass")]
#[case("--entry raises --arg 101", 2, "stdlib.a")]
fn a_missing_module_matters_only_when_it_is_used(#[case] flags: &str, #[case] code: i32, #[case] text: &str) {
    unlinked("check", flags).exits(code).says(text);
}

#[test]
fn the_entry_may_be_in_an_inner_module() {
    unlinked("check", "--entry Unlinked.Inner.triple --arg 5 --expect 15").exits(0);
}

#[test]
fn only_the_programs_own_safepoints_are_counted() {
    let report = unlinked("check", "--entry raises --arg 5 --format json").exits(0);
    assert_eq!(
        report.json()["runs"][0]["safepoints"]["total"],
        unlinked("maps", "--format json").json()["summary"]["records"]
    );
}

/// Checks the calculator, with the libraries that it needs.
fn calculator(isa: &str, flags: &[&str]) -> Output {
    let stdlib = ocaml_library(isa);
    let program = format!("{ROOT}/harness/tests/suite/ocaml/calculator-{isa}.a");
    let unix = stdlib.replace("stdlib.a", "unix.a");
    jitrig([&["check", &program, &unix, &stdlib, "--entry", "Calculator.entry"], flags].concat())
}

#[rstest]
fn a_lexer_and_a_parser_give_their_native_result(#[values("arm", "arm64", "x86-64")] isa: &str) {
    let flags = ["--arg", "6", "--expect", include_str!("ocaml/calculator.txt"), "--format", "json"];
    let report = calculator(isa, &flags).exits(0).json();
    let coverage = &report["runs"][0]["safepoints"];
    let modules = coverage["modules"].as_array().unwrap();
    for key in ["total", "reached"] {
        assert_eq!(coverage[key], modules.iter().map(|module| module[key].as_u64().unwrap()).sum::<u64>());
    }
    let lexer = modules.iter().find(|module| module["name"].as_str().unwrap().ends_with("(lexer.o)"));
    assert!(lexer.unwrap()["reached"].as_u64() > Some(10), "{coverage}");
}

#[test]
fn a_missing_primitive_can_be_taken_for_a_poll() {
    let error = calculator("arm64", &["--arg=-1"]).exits(2);
    error
        .says("unknown import `unix_getpid`")
        .says("[functions.unix_getpid]")
        .says("[functions.unix_accept]");
    calculator("arm64", &["--arg=-1", "--unknown-imports=poll"]).says("nothing describes `unix_getpid`");
}

#[rstest]
fn a_descriptor_for_a_backtrace_counts_in_no_run(#[values("arm", "arm64", "x86-64")] isa: &str) {
    let run = jitrig(["run", &format!("ocaml/foreign-{isa}.toml"), "--format=json"]).exits(0).json();
    let maps = jitrig(["maps", &format!("ocaml/obj/foreign-{isa}.o"), "--format=json"]).json();
    let coverage = &run["runs"][0]["safepoints"];
    assert_eq!(coverage["reached"], coverage["total"]);
    // One raises, and one is for a failed bounds check.
    assert_eq!(coverage["total"].as_u64().unwrap() + 2, maps["summary"]["records"]);
}

#[test]
fn a_linked_program_is_covered_module_by_module() {
    jitrig(["check", "ocaml/obj/whole-x86-64.o"])
        .exits(0)
        .says("reached: 2 of 2 in Whole, 1 of 1 in Provider");
}

#[test]
fn a_float_is_boxed_and_unboxed() {
    jitrig("check ocaml/obj/foreign-arm.o --entry scale --arg 3 --arg 0.25 --expect 0.75".split(' '))
        .exits(0);
}
