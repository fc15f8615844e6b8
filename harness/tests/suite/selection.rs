//! Which runs are done: filters, `--list`, `--fail-fast`, shards and their merging.

use std::path::Path;

use rstest::rstest;
use tempfile::TempDir;

use crate::fixtures::{returning, runs, statuses, sweep};
use crate::support::{JITRIG, Output, folder_with, jitrig, jitrig_in, output};

fn suite() -> TempDir {
    folder_with(&[
        ("add.toml", &returning(1, 1)),
        ("add-wrong.toml", &returning(1, 2)),
        ("sweep.toml", &sweep(2)),
    ])
}

fn run(folder: impl AsRef<Path>, flags: &[&str]) -> Output {
    jitrig_in(folder.as_ref(), [&["run", ".", "--format=json"], flags].concat())
}

#[rstest]
#[case(&["--filter=add"], "./add-wrong.toml=fail ./add.toml=pass")]
#[case(&["--filter=add", "--skip=wrong"], "./add.toml=pass")]
#[case(&["--filter=wrong", "--filter=i=2"], "./add-wrong.toml=fail ./sweep.toml[i=2]=pass")]
#[case(&["--filter=./add.toml", "--filter=sweep", "--exact"], "./add.toml=pass")]
#[case(&["--skip=wrong", "--fail-fast", "--jobs=3"], "./add.toml=pass ./sweep.toml[i=0]=fail")]
fn flags_select_runs(#[case] flags: &[&str], #[case] expected: &str) {
    assert_eq!(statuses(&run(suite(), flags).json()), expected);
}

#[rstest]
fn selecting_nothing_is_said_in_words(
    #[values("--filter=absent", "--isa=arm")] flag: &str,
    #[values("--format=text", "--format=json", "--list", "--shard=1/2")] mode: &str,
) {
    jitrig_in(suite().path(), ["run", ".", flag, mode]).exits(2).says("no case selected");
}

#[test]
fn a_list_names_runs_without_doing_them() {
    let listed = jitrig_in(suite().path(), ["run", ".", "--list", "--filter=add"]).exits(0);
    assert_eq!(listed.stdout, "arm64  ./add-wrong.toml\narm64  ./add.toml\n");
    assert_eq!(runs(&run(suite(), &["--list"]).json()).len(), 5);
}

/// Writes the shards' reports into a folder of their own, as 1, 2 and so on.
fn shards(suite: &TempDir, count: u32, flags: &[&str]) -> TempDir {
    let reports = folder_with(&[]);
    for index in 1..=count {
        let shard = run(suite, &[&[&format!("--shard={index}/{count}")[..]], flags].concat());
        assert_ne!(shard.code, 2, "{}", shard.stderr);
        std::fs::write(reports.path().join(index.to_string()), shard.stdout).unwrap();
    }
    reports
}

#[test]
fn merged_shards_equal_one_run_even_if_some_are_empty() {
    let suite = suite();
    let reports = shards(&suite, 6, &[]);
    let args = ["merge", "6", "2", "3", "1", "5", "4", "--format=json"];
    assert_eq!(jitrig_in(reports.path(), args).exits(1).stdout, run(&suite, &[]).stdout);
}

#[test]
fn a_run_keeps_its_shard_when_the_suite_grows_or_moves() {
    let (small, large) = (folder_with(&[("z.toml", &sweep(30))]), suite());
    std::fs::write(large.path().join("z.toml"), sweep(30)).unwrap();
    let listed = |folder: &TempDir| {
        let folder = folder.path().to_str().unwrap();
        let args = ["run", folder, "--list", "--shard=2/3", "--filter=z.toml"];
        jitrig(args).exits(0).stdout.replace(folder, "")
    };
    assert!((5..20).contains(&listed(&small).lines().count()));
    assert_eq!(listed(&small), listed(&large));
}

#[test]
fn merge_refuses_to_pass_an_incomplete_set() {
    let (suite, passing) = (suite(), ["--filter=add.toml"]);
    let reports = shards(&suite, 2, &passing);
    let keep = |name, output: Output| std::fs::write(reports.path().join(name), output.stdout).unwrap();
    keep("other", run(&suite, &["--shard=2/2", "--filter=i=2"]));
    keep("whole", run(&suite, &passing));
    keep("stopped", run(&suite, &["--fail-fast"]));
    keep("text", jitrig_in(suite.path(), ["run", "."]));
    let merge = |names: &[&str]| jitrig_in(reports.path(), [&["merge"], names].concat());
    merge(&["1", "2"]).exits(0);
    merge(&["1"]).exits(2).says("shard 2/2 is missing");
    merge(&["1", "other"]).exits(2).says("the same cases and flags");
    merge(&["1", "2", "1"]).exits(2).says("shard 1/2 is repeated");
    merge(&["1", "2", "whole"]).exits(2).says("./add.toml on arm64 is repeated");
    merge(&["stopped"]).exits(1).says("stopped is partial");
    merge(&["text"]).exits(2).says("text: it is not a report");
}

#[test]
fn what_a_run_writes_among_its_cases_is_not_run() {
    let folder = folder_with(&[("a.toml", &returning(1, 2))]);
    std::fs::create_dir(folder.path().join("saved")).unwrap();
    let report = |name: &str, flags: &[&str]| {
        let path = folder.path().join(name);
        let mut command = std::process::Command::new(JITRIG);
        command.current_dir(&folder).args(["run", ".", "--format=json", "--jobs=1"]).args(flags);
        output(command.stdout(std::fs::File::create(&path).unwrap())).exits(1);
        statuses(&serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
    };
    assert_eq!(report("1.json", &[]), "./a.toml=fail");
    assert_eq!(report("2.json", &["--save=saved"]), "./a.toml=fail");
}
