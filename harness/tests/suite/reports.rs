//! Replay commands, saved cases, baselines, and each form of report.

use std::path::Path;
use std::process::Command;

use rstest::rstest;
use serde_json::Value;

use crate::fixtures::{MISSING_ROOT, returning, runs, sweep};
use crate::support::{JITRIG, corpus, folder_with, jitrig, jitrig_in, output, read, run_case};

const HOSTILE_NAME: &str = "-<b x=\"1\">&'$(a) \x1b[31m\n\u{ffff}]]>.toml";

fn failures(folder: &Path, args: &[&str]) -> Vec<Value> {
    let args = [&args[..1], &["--format=json"], &args[1..]].concat();
    let report = jitrig_in(folder, args).exits(1).json();
    runs(&report).iter().filter(|run| run["status"] == "fail").cloned().collect()
}

/// Pastes each failure's replay command into a shell, and expects that same run alone.
fn assert_replays(folder: &Path, args: &[&str]) {
    for run in failures(folder, args) {
        let function = r#"jitrig() { "$0" "$1" --format=json "${@:2}"; }"#;
        let script = format!("{function}; {}", run["replay"].as_str().unwrap());
        let mut shell = Command::new("bash");
        shell.current_dir(folder).args(["-c", &script, JITRIG]);
        assert_eq!(runs(&output(&mut shell).exits(1).json()), [run]);
    }
}

#[test]
fn a_replay_repeats_one_run_of_a_file() {
    let folder = folder_with(&[("a b.toml", &sweep(2)), (HOSTILE_NAME, MISSING_ROOT)]);
    assert_replays(folder.path(), &["run", "--gc=move", "--", "a b.toml", HOSTILE_NAME]);
}

#[test]
fn a_replay_repeats_one_built_in_run() {
    assert_replays(&corpus(), &["run", "--filter=missing-root/spill-arm", "--gc=off"]);
}

fn object() -> String {
    let case = read(corpus(), "llvm/tree-arm64.toml");
    let case: toml::Table = case.parse().unwrap();
    let object = corpus().join("llvm").join(case["object"].as_str().unwrap());
    object.to_str().unwrap().to_owned()
}

#[test]
fn a_replay_repeats_a_check() {
    assert_replays(&corpus(), &["check", &object(), "--arg=2", "--expect", "-1"]);
}

#[rstest]
#[case::sweep(&["run", "sweep.toml"])]
#[case::name(&["run", "--", HOSTILE_NAME])]
#[case::budget(&["run", "root.toml", "--budget=1"])]
#[case::built_in(&["run", "--filter=missing-root/spill-arm64", "--gc=off"])]
#[case::object(&["check", "a b.o", "--arg=2", "--expect=-1", "--runtime=vm.toml"])]
fn a_saved_case_fails_the_same_way_elsewhere(#[case] args: &[&str]) {
    let folder = folder_with(&[
        ("sweep.toml", &sweep(2)),
        ("root.toml", MISSING_ROOT),
        ("vm.toml", ""),
        (HOSTILE_NAME, MISSING_ROOT),
    ]);
    std::fs::copy(object(), folder.path().join("a b.o")).unwrap();
    let before = failures(folder.path(), &[&args[..1], &["--save=out"], &args[1..]].concat());
    let elsewhere = folder_with(&[]);
    std::fs::rename(folder.path().join("out"), elsewhere.path().join("moved")).unwrap();
    drop(folder);
    let after = jitrig_in(elsewhere.path(), ["run", "moved", "--format=json"]);
    let facts = |runs: &[Value]| {
        let facts = |run: &Value| ["isa", "status", "findings"].map(|key| without_lines(&run[key]));
        Vec::from_iter(runs.iter().map(facts))
    };
    assert_eq!(facts(runs(&after.exits(1).json())), facts(&before));
}

fn without_lines(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_lines).collect(),
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(key, _)| *key != "source");
            kept.map(|(key, field)| (key.clone(), without_lines(field))).collect()
        }
        other => other.clone(),
    }
}

#[test]
fn saving_never_overwrites() {
    let folder = folder_with(&[("a.toml", &returning(1, 2)), ("a-arm64.toml", "mine")]);
    let saved = || failures(folder.path(), &["run", "a.toml", "--save=."])[0]["saved"].clone();
    assert_eq!(saved(), saved());
    assert_eq!(read(&folder, "a-arm64.toml"), "mine");
    assert!(read(&folder, saved().as_str().unwrap()).contains("result = 2"));
}

#[test]
fn a_name_stays_text_in_every_report() {
    let folder = folder_with(&[(HOSTILE_NAME, MISSING_ROOT), ("b.toml", &returning(1, 1))]);
    let args = ["run", ".", "--junit=new/r.xml", "--html=r.html"];
    let text = jitrig_in(folder.path(), args).exits(1).stdout;
    assert!(text.contains("\\u{1b}[31m\\n") && !text.contains('\x1b'), "{text}");
    for page in [read(&folder, "new/r.xml"), read(&folder, "r.html")] {
        assert!(page.contains("&lt;b x=&quot;1&quot;&gt;&amp;"), "{page}");
        assert!(!page.contains("<b x") && !page.contains(['\x1b', '\u{ffff}']));
    }
    let count =
        "import sys, xml.etree.ElementTree as x; print(len(x.parse(sys.argv[1]).findall('.//failure')))";
    let mut python = Command::new("python3");
    python.current_dir(&folder).args(["-c", count, "new/r.xml"]);
    assert_eq!(output(&mut python).exits(0).stdout, "1\n");
    assert!(read(&folder, "r.html").contains(r#"<tr class="unlisted"><th>sp+8</th>"#));
}

#[rstest]
#[case("a.toml", "looks like an input")]
#[case("a.toml/r.xml", "cannot write it")]
#[case(".", "cannot write it")]
fn a_bad_report_path_is_refused_before_any_run(#[case] path: &str, #[case] cause: &str) {
    let folder = folder_with(&[("a.toml", &returning(1, 1))]);
    let refused = jitrig_in(folder.path(), ["run", "a.toml", "--junit", path]);
    assert_eq!(refused.exits(2).says(cause).stdout, "");
}

#[rstest]
#[case(&[("CLICOLOR_FORCE", "1")], true)]
#[case(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")], false)]
fn no_color_turns_colour_off(#[case] variables: &[(&str, &str)], #[case] has_colour: bool) {
    let folder = folder_with(&[("a.toml", &returning(1, 1))]);
    let mut command = Command::new(JITRIG);
    command.current_dir(&folder).args(["run", "."]).env_remove("NO_COLOR");
    let report = output(command.envs(variables.iter().copied())).exits(0);
    assert_eq!(report.stdout.contains('\x1b'), has_colour);
}

#[test]
fn the_text_ends_with_cases_by_isa() {
    let x86 = "isa = 'x86-64'\nhex = '31 c0 c3'\nexpect.result = 0\n";
    let folder =
        folder_with(&[("a-arm64.toml", &returning(1, 1)), ("a-x86-64.toml", x86), ("b.toml", &sweep(2))]);
    let text = jitrig_in(folder.path(), ["run", "."]).exits(1).stdout;
    let ending = "
case        arm64      x86-64
./
  a-*.toml  pass       pass
  b.toml    FAIL 2/3   -
total       FAIL 2/4   pass

2 failed, 3 passed; 0 of 0 safepoints reached
";
    assert!(text.ends_with(ending), "{text}");
}

#[test]
fn a_long_report_names_its_failures_again() {
    let report = run_case(&sweep(20), &[]).exits(1);
    report.says("FAIL  arm64  case.toml[i=10]\n20 failed, 1 passed");
}

#[test]
fn a_baseline_shows_each_kind_of_change() {
    let (good, bad) = (returning(1, 1), returning(1, 2));
    let polls = MISSING_ROOT.replace("ldr  x0, [x0]", "mov x0, #0");
    let skips_poll = polls.replace("allocated:", "allocated: b polled");
    let suite = |texts: [&str; 4], last| {
        let names = ["a.toml", "b.toml", "c.toml", "d.toml"];
        folder_with(&Vec::from_iter(names.into_iter().zip(texts).chain([(last, &good[..])])))
    };
    let old = suite([&good, &bad, &polls, &bad], "gone.toml");
    let new = suite([&bad, &good, &skips_poll, &bad], "added.toml");
    let report = jitrig_in(old.path(), ["run", ".", "--format=json"]).stdout;
    std::fs::write(new.path().join("old"), report).unwrap();
    jitrig_in(new.path(), ["run", ".", "--baseline=old"]).exits(1).says(
        "since the baseline:
  newly fails    arm64  ./a.toml
  newly passes   arm64  ./b.toml
  lost coverage  arm64  ./c.toml  (reached 1 of 2 safepoints, was 2 of 2; more are unreached in `entry`)
  no longer run  arm64  ./gone.toml

",
    );
}

#[rstest]
fn completions_offer_flags(#[values("bash", "zsh", "fish")] shell: &str) {
    let script = jitrig(["completions", shell]).exits(0).says("fail-fast").stdout;
    assert!(!script.contains("jitrig__worker"));
    assert!(script.contains("x86-64"));
}

#[test]
fn each_command_has_a_manual_page() {
    let folder = folder_with(&[]);
    jitrig_in(folder.path(), ["manual", "man1"]).exits(0);
    let page = |name: &str| std::fs::read_to_string(folder.path().join("man1").join(name));
    assert!(page("jitrig.1").unwrap().contains(r"jitrig\-verify(1)"));
    assert!(page("jitrig-verify.1").unwrap().contains(".nf\n  jitrig verify program"));
    assert!(page("jitrig-worker.1").is_err());
}

#[rstest]
fn help_has_examples(#[values("run", "check", "merge")] command: &str) {
    jitrig([command, "--help"]).exits(0).says(&format!("Examples:\n  jitrig {command}"));
}
