//! OCaml objects, with the real standard library. `corpus/cases/ocaml/build.sh` rebuilds them.

use std::path::Path;
use std::process::Command;

use rstest::rstest;

use crate::support::{Output, jitrig, output};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn library_program(isa: &str) -> String {
    format!("{ROOT}/harness/tests/suite/ocaml/library-{isa}.o")
}

fn sample(flags: &str) -> Output {
    jitrig(["check", "ocaml/obj/sample-arm.o"].into_iter().chain(flags.split(' ')))
}

#[rstest]
fn a_program_on_the_standard_library_gives_its_native_result(#[values("arm", "arm64", "x86-64")] isa: &str) {
    let library = output(Command::new(Path::new(ROOT).join("ci/ocaml")).args(["library", isa])).exits(0);
    let expected = include_str!("ocaml/expected.txt");
    let files = [library.stdout.trim(), &library_program(isa)];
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
#[case("--entry tree --runtime runtimes/header.runtime.toml", 2, "built in")]
fn a_wrong_call_is_explained(#[case] flags: &str, #[case] code: i32, #[case] text: &str) {
    sample(flags).exits(code).says(text);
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
