//! `jitrig maps`.

use rstest::rstest;
use serde_json::json;

use crate::support::{corpus, folder_with, jitrig, jitrig_in, prepare};

#[test]
fn a_record_is_printed_after_its_call() {
    (jitrig(["maps", "llvm/obj/alloca_root-arm64.o"]).exits(0))
        .says("bl gc_poll\n   +0x24  > statepoint  id 1; frame 32; roots sp+8\n")
        .says("1 function with maps, 2 records, 0 problems");
}

#[test]
fn json_has_the_records_and_a_summary() {
    let files = ["llvm/obj/mixed_records-x86-64.o", "llvm/obj/gcroot_tree-arm.o"];
    let document = jitrig([&["maps", "--format", "json"], &files[..]].concat()).exits(0).json();
    assert_eq!(document["summary"], json!({ "functions": 4, "records": 14, "roots": 11, "problems": 0 }));
    let records = document["functions"][0]["records"].as_array().unwrap();
    let kinds: Vec<_> = records.iter().map(|record| &record["kind"]).collect();
    let expected = "stackmap statepoint statepoint stackmap patchpoint statepoint";
    assert_eq!(kinds, Vec::from_iter(expected.split(' ')));
}

#[test]
fn verify_finds_the_one_miscompile_in_the_corpus() {
    let objects = std::fs::read_dir(corpus().join("llvm/obj")).unwrap();
    let objects = objects.map(|entry| entry.unwrap().path());
    let flags = ["maps", "--verify", "--format", "json"].map(Into::into);
    let document = jitrig(flags.into_iter().chain(objects)).exits(1).json();
    let [function] = &document["functions"].as_array().unwrap()[..] else {
        panic!("{document}");
    };
    assert!(function["file"].as_str().unwrap().ends_with("gcroot_tree_O0-arm.o"));
    assert_eq!(
        function["problems"][0]["message"],
        "the root sp-4 lies outside the frame of 24 bytes, below sp"
    );
}

#[test]
fn a_class_file_s_frames_are_printed() {
    let source = "class A { static int f(String s) { return s == null ? 0 : 1; } }";
    let folder = folder_with(&[("A.java", source)]);
    prepare(folder.path(), "javac A.java");
    (jitrig_in(folder.path(), ["maps", "A.class"]).exits(0))
        .says("> frame  instruction ireturn; locals java/lang/String; stack int")
        .says("1 function with maps, 2 records, 0 problems");
    let script = "jar cf A.jar A.class; jar cf none.jar A.java; { echo '#!/bin/sh'; cat A.jar; } >launcher";
    prepare(folder.path(), script);
    jitrig_in(folder.path(), ["maps", "--verify", "launcher"]).exits(0).says("2 records");
    jitrig_in(folder.path(), ["maps", "--verify", "launcher", "none.jar"])
        .exits(2)
        .says("none.jar: there are no");
}

#[rstest]
#[case("missing.o", "missing.o: cannot open it")]
#[case("text.o", "text.o: it is not an ELF file")]
#[case("empty.a", "empty.a: there are no stack maps to verify")]
fn a_file_that_cannot_be_verified_is_an_error(#[case] file: &str, #[case] expected: &str) {
    let folder = folder_with(&[("text.o", "text"), ("empty.a", "!<arch>\n")]);
    let output = jitrig_in(folder.path(), ["maps", "--verify", "--format", "json", file]);
    assert_eq!(output.exits(2).says(expected).json()["summary"]["records"], 0);
}
