//! `jitrig merge` on the reports of `verify` and `mutate`.

use rstest::rstest;
use tempfile::TempDir;

use crate::fixtures::{MISSING_ROOT, SUSPECT, returning, runs};
use crate::support::{Output, corpus, folder_with, jitrig_in};

const WAIVERS: &str = "waive = [
  { function = 'entry', kind = 'missing-root', reason = 'known' },
  { function = 'gone', kind = 'bad-root' },
]";
const MUTATE: &str = "mutate maps/wrong-base --count 2 --filter paired";

fn cases() -> TempDir {
    let names = ["a.toml", "b.toml", "c.toml", "d.toml", "no-maps.toml", "own.waivers.toml"];
    let texts = [MISSING_ROOT, SUSPECT, MISSING_ROOT, SUSPECT, &returning(1, 1), WAIVERS];
    folder_with(&Vec::from_iter(names.into_iter().zip(texts)))
}

fn jitrig(folder: &TempDir, words: &str) -> Output {
    jitrig_in(folder.path(), words.split(' '))
}

fn keep(folder: &TempDir, name: &str, words: &str) {
    std::fs::write(folder.path().join(name), jitrig(folder, &format!("{words} --format json")).stdout)
        .unwrap();
}

#[rstest]
#[case("verify .", "--suspects")]
#[case("verify . --waivers own.waivers.toml", "--sarif /dev/stderr")]
#[case(MUTATE, "--all")]
#[case("mutate no-maps.toml maps/missing-root/quiet-callee-result-arm64 --count 2", "--format text")]
#[case(&format!("{MUTATE} --static"), "--all")]
fn merged_shards_equal_one_run(#[case] command: &str, #[case] flag: &str) {
    let folder = cases();
    for index in 1..=7 {
        keep(&folder, &index.to_string(), &format!("{command} --shard {index}/7"));
    }
    for form in [flag, "--format json"] {
        let whole = jitrig(&folder, &format!("{command} {form}"));
        let merged = jitrig(&folder, &format!("merge 7 3 1 2 6 4 5 {form}")).exits(whole.code);
        assert_eq!((merged.stdout, merged.stderr), (whole.stdout, whole.stderr));
    }
    let part = jitrig(&folder, "merge 1 2 3 4 5 6 --format json").says("shard 7/7 is missing");
    assert!(part.code != 0 && !runs(&part.json()).is_empty() && part.json().get("notes").is_none());
}

#[test]
fn a_waiver_is_unused_only_if_no_shard_uses_it() {
    let (folder, verify) = (cases(), "verify a.toml --waivers own.waivers.toml");
    for index in 1..=2 {
        let shard = format!("{verify} --shard {index}/2");
        assert!(!jitrig(&folder, &shard).exits(0).stdout.contains("unused"));
        keep(&folder, &index.to_string(), &shard);
    }
    let notes = jitrig(&folder, "merge 1 2 --format json").exits(0).json()["notes"].take();
    assert_eq!(notes, serde_json::json!(["the waiver of bad-root in `gone` is unused"]));
}

#[test]
fn what_is_verified_and_what_is_run_are_counted_apart() {
    let folder = cases();
    keep(&folder, "verified", "verify b.toml");
    keep(&folder, "ran", "run a.toml");
    let ending = "2 of 2 safepoints verified; 1 suspect; 2 of 2 safepoints reached\n";
    jitrig(&folder, "merge verified ran").exits(1).says(ending);
}

#[rstest]
#[case("verify b.toml", "", "2: a report of `verify`, `check`, `run` or `fuzz` cannot be merged with 1")]
#[case(&format!("{MUTATE} --isa arm --seed 5"), "", "`mutate --seed 5` cannot be merged")]
#[case(&format!("{MUTATE} --isa arm --static"), "", "`mutate --static` cannot be merged")]
#[case(&format!("{MUTATE} --isa arm64"), "", "on arm64 is repeated")]
#[case(&format!("{MUTATE} --isa arm"), " --html page.html", "do not go with reports of `mutate`")]
fn reports_that_do_not_belong_together_are_refused(
    #[case] other: &str,
    #[case] flags: &str,
    #[case] cause: &str,
) {
    let folder = cases();
    keep(&folder, "1", &format!("{MUTATE} --isa arm64"));
    keep(&folder, "2", other);
    assert_eq!(jitrig(&folder, &format!("merge 1 2{flags}")).exits(2).says(cause).stdout, "");
}

#[test]
fn a_shard_of_mutate_may_be_empty_but_not_its_suite() {
    let folder = cases();
    jitrig(&folder, &format!("{MUTATE} --shard 1/100000")).exits(0);
    jitrig(&folder, "mutate maps/wrong-base --filter misspelt --shard 1/2").exits(2);
    for shard in ["1/2", "2/2"] {
        jitrig(&folder, &format!("mutate no-maps.toml --shard {shard}")).exits(2).says("no fault could be");
    }
}

#[rstest]
fn a_shard_of_verify_may_be_empty_but_not_its_suite(
    #[values("llvm/obj/tree-arm64.o", "llvm/tree-arm64.toml")] file: &str,
    #[values("--shard=1/2", "--shard=2/2")] shard: &str,
) {
    crate::support::jitrig(["verify", file, shard, "--isa=arm64"]).exits(0);
    crate::support::jitrig(["verify", file, shard, "--isa=arm"]).exits(2).says("no case selected");
}

#[rstest]
#[case("verify b.toml", "verify d.toml --isa arm")]
#[case("verify b.toml", "verify d.toml --isa arm --shard 1/1")]
#[case(MUTATE, "mutate a.toml --filter misspelt")]
#[case(MUTATE, "mutate no-maps.toml")]
fn a_lane_that_checked_nothing_does_not_vanish(#[case] good: &str, #[case] idle: &str) {
    let folder = cases();
    keep(&folder, "good", good);
    keep(&folder, "idle", idle);
    jitrig(&folder, "merge good").exits(0);
    jitrig(&folder, "merge idle good").exits(2).says("the suite of idle checked nothing");
}

/// Keeps both shards of a command on each of three builds, of which the last two are the same.
fn shards_of_builds(command: &str) -> TempDir {
    let folder = folder_with(&[]);
    let builds =
        [("debug", "missing_live", "[4]\n"), ("release", "tree", "[5]\n"), ("copy", "tree", "[5]\r\n")];
    for (build, object, args) in builds {
        let (path, object) = (folder.path().join(build), format!("llvm/obj/{object}-arm64.o"));
        std::fs::create_dir(&path).unwrap();
        std::fs::copy(corpus().join(object), path.join("vm.o")).unwrap();
        std::fs::write(path.join("vm.toml"), format!("object = 'vm.o'\nargs = {args}")).unwrap();
        for index in 1..=2 {
            let shard = format!("{} --shard {index}/2", command.replace("DIR", build));
            keep(&folder, &format!("{build}{index}"), &shard);
        }
    }
    folder
}

#[test]
fn cases_with_other_runtime_files_are_told_apart() {
    let case =
        "isa = 'arm64'\nasm = 'entry: mov x0, #1; ret'\nexpect.result = 1\nruntime = 'vm.runtime.toml'";
    let folder = folder_with(&[("a.toml", case)]);
    for (name, runtime, shard) in [("old", "", 1), ("same", "", 2), ("new", "heap_only = true", 2)] {
        std::fs::write(folder.path().join("vm.runtime.toml"), runtime).unwrap();
        keep(&folder, name, &format!("run a.toml --shard {shard}/2"));
    }
    jitrig(&folder, "merge old same").exits(0);
    jitrig(&folder, "merge old new").exits(2).says("is missing");
}

#[rstest]
fn files_with_the_same_names_are_told_apart(#[values("verify DIR/vm.o", "run DIR")] command: &str) {
    let folder = shards_of_builds(command);
    jitrig(&folder, "merge debug1 debug2 release1 release2").exits(1);
    for mixed in ["debug1 release2", "debug2 release1"] {
        assert_ne!(jitrig(&folder, &format!("merge {mixed}")).says("is missing").code, 0);
    }
    jitrig(&folder, "merge release1 copy2").exits(0);
}

#[test]
fn each_shard_of_check_may_build_its_own_object() {
    let folder = shards_of_builds("check DIR/vm.o --arg 5");
    let merge = |mixed| jitrig(&folder, &format!("merge {mixed}")).says("had different objects").code;
    let mut codes = ["debug1 release2", "debug2 release1"].map(merge);
    codes.sort_unstable();
    assert_eq!(codes, [0, 1]);
    assert!(!jitrig(&folder, "merge release1 copy2").exits(0).stdout.contains("different objects"));
}

#[test]
fn two_whole_builds_of_check_are_two_lanes() {
    let folder = shards_of_builds("check DIR/vm.o --arg 5");
    let both = jitrig(&folder, "merge debug1 release2 release1 debug2").exits(1).says("1 failed, 1 passed");
    assert!(!both.stdout.contains("different objects"));
    assert_ne!(jitrig(&folder, "merge debug1 release1 release2").says("shard 2/2 is missing").code, 0);
}

#[test]
fn shards_of_mutate_say_that_their_objects_differ() {
    let folder = folder_with(&[]);
    for (index, object) in [(1, "tree"), (2, "avl")] {
        std::fs::copy(corpus().join(format!("llvm/obj/{object}-arm64.o")), folder.path().join("vm.o"))
            .unwrap();
        keep(&folder, &index.to_string(), &format!("mutate vm.o --arg 2 --count 1 --shard {index}/2"));
    }
    jitrig(&folder, "merge 1 2").says("had different objects");
}

#[test]
fn a_shard_need_not_name_its_build() {
    let folder = cases();
    keep(&folder, "1", "run b.toml --shard 1/2");
    keep_edited(&folder, "run b.toml --shard 2/2", |report| {
        report["shard"].as_object_mut().unwrap().remove("build").unwrap();
    });
    assert_eq!(jitrig(&folder, "merge 1 edited").stdout, jitrig(&folder, "run b.toml").stdout);
}

/// Keeps a command's report as `edited`, after a change.
fn keep_edited(folder: &TempDir, words: &str, edit: impl FnOnce(&mut serde_json::Value)) {
    let mut report = jitrig(folder, &format!("{words} --format json")).json();
    edit(&mut report);
    std::fs::write(folder.path().join("edited"), report.to_string()).unwrap();
}

#[rstest]
fn a_report_of_mutate_that_has_lost_a_run_is_refused(#[values("", " --static")] flag: &str) {
    let folder = cases();
    keep_edited(&folder, &format!("{MUTATE}{flag}"), |report| {
        drop(report["runs"].as_array_mut().unwrap().pop())
    });
    jitrig(&folder, "merge edited").exits(2).says("edited: its summary does not count");
}

#[test]
fn a_missed_fault_outranks_a_missing_shard() {
    let folder = cases();
    keep_edited(&folder, &format!("{MUTATE} --fault swap-base --shard 1/1"), |report| {
        report["shard"]["count"] = 2.into();
        report["runs"][0]["mutants"][0]["verdict"] = "missed".into();
        report["summary"] = serde_json::json!({ "missed": 1 });
    });
    jitrig(&folder, "merge edited").exits(1).says("shard 2/2 is missing");
}
