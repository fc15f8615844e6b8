//! `--sarif`. Source lines are tested with LLVM's output.

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixtures::{MISSING_ROOT, SUSPECT, returning, sweep};
use crate::support::{corpus, folder_with, jitrig_in, read};

/// The one run of the log that a command writes among these files.
fn log(files: &[(&str, &str)], args: &[&str], code: i32) -> Value {
    let folder = folder_with(files);
    jitrig_in(folder.path(), [args, &["--sarif=out.sarif"]].concat()).exits(code);
    let mut log: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("out.sarif")).unwrap()).unwrap();
    assert_eq!(
        (&log["version"], &log["runs"][0]["invocations"][0]["exitCode"]),
        (&json!("2.1.0"), &json!(code))
    );
    log["runs"][0].take()
}

fn each(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|one| one.pointer(pointer).cloned().unwrap_or_default()).collect()
}

const URI: &str = "/locations/0/physicalLocation/artifactLocation/uri";

#[rstest]
#[case("run", json!(["entry+0x14", "entry+0x1c"]))]
#[case("verify", json!(["entry+0xc", "entry+0x14", "entry+0x1c"]))]
fn a_finding_has_its_rule_place_and_path(#[case] command: &str, #[case] path: Value) {
    let log = log(&[("a #é.toml", MISSING_ROOT)], &[command, "."], 1);
    assert_eq!(each(&log["results"], URI), json!(["a%20%23%C3%A9.toml"]));
    let (result, rule) = (&log["results"][0], &log["tool"]["driver"]["rules"][0]);
    assert_eq!([&result["ruleId"], &rule["id"], &result["level"]], ["missing-root", "missing-root", "error"]);
    assert!(rule["help"]["text"].as_str().unwrap().contains("List the location"));
    assert_eq!(result["locations"][0]["logicalLocations"][0]["name"], "entry");
    assert_eq!(
        (&result["properties"]["offset"], &result["properties"]["location"]),
        (&json!(24), &json!("sp+8"))
    );
    let steps = result["codeFlows"][0]["threadFlows"][0]["locations"].as_array().unwrap();
    let essential = steps.iter().filter(|step| step["importance"] == "essential").cloned().collect();
    let places = each(&essential, "/location/physicalLocation/address/fullyQualifiedName");
    assert_eq!(places, path);
    assert_eq!(log["invocations"][0]["executionSuccessful"], true);
}

#[test]
fn a_fingerprint_outlasts_a_change_of_offsets_and_tells_files_apart() {
    let moved = MISSING_ROOT.replace("entry:", "entry: nop");
    let prints = |text, paths: [&str; 2]| {
        let log = log(&[("a.toml", text), ("b.toml", text)], &["verify", paths[0], paths[1]], 1);
        each(&log["results"], "/partialFingerprints")
    };
    let before = prints(MISSING_ROOT, ["a.toml", "b.toml"]);
    assert_eq!(before, prints(&moved, ["./a.toml", "./b.toml"]));
    assert_ne!(before[0], before[1]);
}

#[rstest]
#[case(&[], json!([]))]
#[case(&["--suspects"], json!(["warning"]))]
fn suspects_are_warnings_if_asked_for(#[case] flags: &[&str], #[case] levels: Value) {
    let log = log(&[("a.toml", SUSPECT)], &[&["verify", "."], flags].concat(), 0);
    assert_eq!(each(&log["results"], "/level"), levels);
}

#[test]
fn what_is_waived_or_known_is_suppressed_and_what_is_expected_is_left_out() {
    let waivers = "waive = [{ function = 'entry', kind = 'missing-root', reason = 'soon' }]";
    let waived = log(&[("a.toml", MISSING_ROOT), ("w", waivers)], &["verify", "a.toml", "--waivers=w"], 0);
    assert_eq!(
        each(&waived["results"], "/suppressions"),
        json!([[{ "kind": "external", "justification": "soon" }]])
    );

    let [known, expected] = ["known_failure = 'later'", "finding = 'missing-root'"]
        .map(|key| format!("{MISSING_ROOT}expect.{key}"));
    let ran = log(&[("a.toml", &known), ("b.toml", &expected)], &["run", "."], 0);
    assert_eq!(
        each(&ran["results"], "/suppressions"),
        json!([[{ "kind": "inSource", "justification": "later" }]])
    );
}

#[test]
fn every_failing_run_has_a_result_and_an_error_is_a_notification() {
    let unmet = returning(1, 1) + "finding = 'crash'";
    let log = log(&[("a.toml", &unmet), ("b.toml", &sweep(0)), ("c.toml", "isa = 1")], &["run", "."], 1);
    assert_eq!(each(&log["results"], "/ruleId"), json!(["unmet-expectation", "wrong-result"]));
    assert_eq!(each(&log["results"], "/ruleId"), each(&log["tool"]["driver"]["rules"], "/id"));
    assert_eq!(each(&log["results"], URI), json!(["a.toml", "b.toml"]));
    let invocation = &log["invocations"][0];
    assert_eq!(each(&invocation["toolExecutionNotifications"], URI), json!(["c.toml"]));
    assert_eq!(invocation["executionSuccessful"], false);
}

#[test]
fn selecting_nothing_is_no_success() {
    let log = log(&[("a.toml", MISSING_ROOT)], &["run", ".", "--isa=arm"], 2);
    assert_eq!(each(&log["invocations"][0]["toolExecutionNotifications"], "/level"), json!(["error"]));
}

#[test]
fn a_race_has_a_thread_for_each_patcher() {
    let case = read(corpus(), "patches/threads/two-fixers-faulty-arm64.toml");
    let log = log(&[("a.toml", &case.replace("finding = \"patch-race\"", ""))], &["run", "."], 1);
    assert_eq!(each(&log["results"][0]["codeFlows"][0]["threadFlows"], "/id"), json!(["patcher", "rival"]));
}

#[test]
fn a_log_called_json_is_replaced_and_is_no_case() {
    let folder = folder_with(&[("a.toml", &returning(1, 1))]);
    for _ in 0..2 {
        jitrig_in(folder.path(), ["run", ".", "--sarif=log.json"]).exits(0).says("\n1 passed");
    }
    jitrig_in(folder.path(), ["run", ".", "--sarif=a.toml"]).exits(2).says("looks like an input");
}

#[rstest]
fn an_early_error_takes_the_place_of_earlier_reports(
    #[values("verify a.toml --waivers=absent", "run a.toml --baseline=absent", "merge absent")] command: &str,
) {
    let folder = folder_with(&[("a.toml", SUSPECT)]);
    let with_reports = |command: &str| {
        jitrig_in(
            folder.path(),
            command.split(' ').chain(["--sarif=r.sarif", "--junit=r.xml", "--html=r.html"]),
        )
    };
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    for _ in ["with no earlier report", "after a pass"] {
        with_reports(command).exits(2);
        assert!(read("r.sarif").contains(r#""executionSuccessful":false,"exitCode":2"#));
        assert!(["r.sarif", "r.xml", "r.html"].iter().all(|name| read(name).contains("absent: cannot open")));
        with_reports("verify a.toml").exits(0);
    }
    jitrig_in(folder.path(), command.split(' ').chain(["--sarif=a.toml"])).exits(2);
    assert_eq!(read("a.toml"), SUSPECT);
}

#[rstest]
fn a_finding_in_asm_has_its_line_of_the_case(
    #[values("run", "verify")] command: &str,
    #[values("\n", "\r\n")] newline: &str,
) {
    let line_of = |code| MISSING_ROOT.lines().position(|line| line.contains(code)).unwrap() + 1;
    let log = log(&[("a.toml", &MISSING_ROOT.replace('\n', newline))], &[command, "."], 1);
    assert_eq!(each(&log["results"], URI), json!(["a.toml"]));
    for (key, code) in [("locations", "gc_poll"), ("relatedLocations", "[x0]")] {
        let lines = each(&log["results"], &format!("/{key}/0/physicalLocation/region/startLine"));
        assert_eq!(lines, json!([line_of(code)]));
    }
}

#[test]
fn lines_that_escapes_make_are_no_lines_of_the_case() {
    let log = log(&[("a.toml", &MISSING_ROOT.replace("entry:", r"\n\nentry:"))], &["run", "."], 1);
    assert_eq!(each(&log["results"], "/locations/0/physicalLocation/region"), json!([null]));
}

#[test]
fn odd_paths_name_the_right_file() {
    let (folder, other) = (folder_with(&[("v[i=3]", MISSING_ROOT)]), folder_with(&[]));
    std::os::unix::fs::symlink(folder.path(), other.path().join("link")).unwrap();
    let linked = other.path().join("link/v[i=3]");
    let log =
        jitrig_in(folder.path(), ["run", linked.to_str().unwrap(), "--sarif=/dev/stderr"]).exits(1).stderr;
    assert!(log.contains(r#""uri":"v%5Bi%3D3%5D""#) && !log.contains("file://"), "{log}");
    jitrig_in(folder.path(), ["run", "v[i=3]", "--sarif=new/"]).exits(2).says("cannot write it");
    assert!(!folder.path().join("new").exists());
}
