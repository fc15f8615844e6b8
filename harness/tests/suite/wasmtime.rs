//! `jitrig verify` on Wasmtime's modules.

use std::fs;
use std::process::Command;

use rstest::rstest;
use serde_json::Value;

use crate::fixtures::runs;
use crate::support::{data, folder_with, jitrig_in, output};

fn verify(file: &str, code: i32) -> Value {
    jitrig_in(&data("wasmtime"), ["verify", "--format=json", file]).exits(code).json()["runs"][0].take()
}

#[rstest]
fn a_right_module_is_verified_whole(
    #[values(
        "sample-x86_64.cwasm",
        "sample-aarch64.cwasm",
        "plain-v36-x86_64.cwasm",
        "calls-x86_64.cwasm",
        "calls-aarch64.cwasm",
        "faults-x86_64.cwasm"
    )]
    file: &str,
) {
    let run = verify(file, 0);
    assert_eq!(run["safepoints"]["verified"], run["safepoints"]["total"], "{run}");
}

#[test]
fn what_version_43_leaves_out_of_its_maps_is_found() {
    let run = verify("faults-v43-x86_64.cwasm", 1);
    let name =
        |finding: &Value| finding["function"].as_str().unwrap().rsplit("::").next().unwrap().to_owned();
    let mut functions = Vec::from_iter(run["findings"].as_array().unwrap().iter().map(name));
    functions.dedup();
    assert_eq!(functions, ["selected", "replaced", "tried"]);
}

#[rstest]
fn each_root_that_is_deleted_is_found(#[values("sample-x86_64.cwasm", "sample-aarch64.cwasm")] file: &str) {
    let (folder, path) = (folder_with(&[]), data("wasmtime").join(file));
    let mut dump = Command::new("llvm-objcopy-19");
    output(
        dump.arg("--dump-section=.wasmtime.stackmap=maps")
            .args([&path, &folder.path().join("copy")])
            .current_dir(&folder),
    )
    .exits(0);
    let (whole, maps) = (fs::read(path).unwrap(), fs::read(folder.path().join("maps")).unwrap());
    let start = whole.windows(maps.len()).position(|part| part == maps).unwrap();
    let word = |index: usize| u32::from_le_bytes(*maps[4 * index..].first_chunk().unwrap()) as usize;
    let count = word(0);
    let mut words = vec!["verify".to_owned(), "--format=json".to_owned()];
    for bitmap in (0..count).map(|record| 1 + 2 * count + word(1 + count + record) + 2) {
        for bit in (0..32).filter(|bit| word(bitmap) >> bit & 1 == 1) {
            let (name, mut bytes) = (format!("{bitmap}-{bit}.cwasm"), whole.clone());
            bytes[start + 4 * bitmap + bit / 8] ^= 1 << (bit % 8);
            fs::write(folder.path().join(&name), bytes).unwrap();
            words.push(name);
        }
    }
    let report = jitrig_in(folder.path(), words).exits(1).json();
    let runs = runs(&report);
    let found = runs.iter().filter(|run| run["findings"][0]["kind"] == "missing-root").count();
    assert_eq!((found, runs.len()), (35, 35));
}
