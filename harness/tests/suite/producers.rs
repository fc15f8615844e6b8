//! The compilers whose files are read as their stock tools write them.

use std::fs;

use rstest::rstest;
use serde_json::json;

use crate::support::{data, folder_with, jitrig_in, prepare};

/// Lists and verifies damaged and truncated copies of a file, whose tables lie in `busy`. Each is judged or refused.
pub fn assert_withstands_damage(whole: &[u8], busy: std::ops::Range<usize>, copies: usize) {
    let (folder, mut random) = (folder_with(&[]), fastrand::Rng::with_seed(1));
    let names = Vec::from_iter((0..copies).map(|index| format!("{index}.bin")));
    for (index, name) in names.iter().enumerate() {
        let mut bytes = whole.to_vec();
        for _ in 0..3 {
            let at = random.usize(busy.start..busy.end - 4) & !3;
            let value = random.choice([0, 1, 0x100, 0x7fff_ffff, 0x8000_0000, u32::MAX]).unwrap();
            bytes[at..][..4].copy_from_slice(&value.to_le_bytes());
        }
        bytes.truncate(if index % 8 == 0 { random.usize(..whole.len()) } else { whole.len() });
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    for (command, summary) in [("maps --verify", "with maps"), ("verify", "safepoints verified")] {
        let report = jitrig_in(folder.path(), command.split(' ').chain(names.iter().map(String::as_str)));
        let is_lost = report.stdout.contains("worker") || report.stdout.contains("panicked");
        assert!(
            matches!(report.code, 1 | 2) && report.stdout.contains(summary) && !is_lost,
            "{}",
            report.stdout
        );
    }
}

/// The counts are those of each compiler's own dump.
#[rstest]
#[case("ocaml5/sample-x86_64.o", 20, 60, 190)]
#[case("ocaml5/sample-x86_64-fp.o", 20, 60, 190)]
#[case("ocaml5/sample-arm64.o", 20, 60, 190)]
#[case("wasmtime/plain-v36-x86_64.cwasm", 10, 29, 34)]
#[case("wasmtime/sample-x86_64.cwasm", 11, 31, 35)]
#[case("wasmtime/sample-aarch64.cwasm", 11, 31, 35)]
fn every_record_and_root_is_read(
    #[case] file: &str,
    #[case] functions: u64,
    #[case] records: u64,
    #[case] roots: u64,
) {
    let report = jitrig_in(&data(""), ["maps", "--verify", "--format", "json", file]).exits(0).json();
    assert_eq!(
        report["summary"],
        json!({ "functions": functions, "records": records, "roots": roots, "problems": 0 })
    );
}

#[rstest]
fn a_damaged_file_is_judged_or_refused(
    #[values("ocaml5/sample-arm64.o", "wasmtime/sample-x86_64.cwasm")] file: &str,
) {
    let bytes = fs::read(data(file)).unwrap();
    assert_withstands_damage(&bytes, bytes.len() / 2..bytes.len(), 100);
}

#[rstest]
#[case("maps plain-v30-x86_64.cwasm", "Wasmtime 30 is not supported")]
#[case("check sample-x86_64.cwasm", "from Wasmtime, whose code jitrig cannot run; `jitrig verify`")]
fn what_cannot_be_done_with_a_module_is_named(#[case] command: &str, #[case] text: &str) {
    jitrig_in(&data("wasmtime"), command.split(' ')).exits(2).says(text);
}

#[test]
fn a_log_and_a_snapshot_are_known_by_their_makers() {
    let source =
        ".globl _kDartIsolateSnapshotInstructions, entry; _kDartIsolateSnapshotInstructions: entry: ret";
    let folder =
        folder_with(&[("a.log", "Hello\nCompiled method (c2) 332 37 A::b (2 bytes)\n"), ("a.s", source)]);
    let script =
        "llvm-mc-19 -triple=x86_64-linux-gnu -filetype=obj a.s -o a.o; ld.lld-19 -shared a.o -o a.aot";
    prepare(folder.path(), script);
    for command in ["check", "maps", "verify"] {
        jitrig_in(folder.path(), [command, "a.log"]).exits(2).says("from HotSpot");
        jitrig_in(folder.path(), [command, "a.aot"]).exits(2).says("from Dart");
    }
}

#[rstest]
fn code_from_ocaml_5_is_verified_whole(
    #[values("sample-x86_64.o", "sample-x86_64-fp.o", "sample-arm64.o")] file: &str,
) {
    jitrig_in(&data("ocaml5"), ["verify", file]).exits(0).says("60 of 60 safepoints verified");
}

/// The results are those of the program linked with OCaml's own runtime.
#[rstest]
fn code_from_ocaml_5_runs(
    #[values("alone-x86_64.o", "alone-arm64.o")] file: &str,
    #[values(("stores", "30"), ("wide", "410"), ("effects", "1033"))] call: (&str, &str),
    #[values("auto", "move")] gc: &str,
) {
    jitrig_in(
        &data("ocaml5"),
        ["check", file, "--entry", call.0, "--arg", "5", "--expect", call.1, "--gc", gc],
    )
    .exits(0);
}

#[test]
fn a_root_that_is_dropped_from_a_suspended_fiber_is_found() {
    let command = "mutate alone-arm64.o --entry effects --arg 5 --fault drop-root --count 100";
    jitrig_in(&data("ocaml5"), command.split(' ')).exits(0).says(" 0 missed");
}
