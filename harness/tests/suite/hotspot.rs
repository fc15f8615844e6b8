//! `maps` and `verify` on the logs of HotSpot's compilers.

use std::fs;
use std::process::Command;

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixtures::runs;
use crate::support::{Output, data, folder_with, jitrig_in, output, prepare};

const C1: &str = "-XX:TieredStopAtLevel=1";
const C2: &str = "-XX:-TieredCompilation";

fn kept(name: &str) -> String {
    fs::read_to_string(data(&format!("hotspot/{name}.log"))).unwrap()
}

/// What the installed JDK prints.
fn log_of(flags: &[&str]) -> String {
    let folder = folder_with(&[]);
    prepare(folder.path(), r#"javac -d . "$HARNESS/tests/data/hotspot/Roots.java""#);
    let commands = ["quiet", "print,Roots*::*", "dontinline,Roots*::*", "exclude,Roots::main"];
    let mut java = Command::new("java");
    java.args(["-Xbatch", "-XX:+UnlockDiagnosticVMOptions"]).args(flags);
    java.args(commands.map(|command| format!("-XX:CompileCommand={command}")));
    output(java.args(["-cp", ".", "Roots"]).current_dir(&folder)).exits(0).stdout
}

fn on(log: impl AsRef<[u8]>, words: &str) -> Output {
    let folder = folder_with(&[]);
    fs::write(folder.path().join("a.log"), log).unwrap();
    jitrig_in(folder.path(), words.split(' ').chain(["a.log"]))
}

fn verified(log: impl AsRef<[u8]>, code: i32) -> Value {
    on(log, "verify --format json").exits(code).json()["runs"][0].take()
}

/// Changes the first map that lists anything, in the method's last block.
fn edited(log: &str, method: &str, change: impl Fn(&str) -> String) -> String {
    let block = log.rfind(&format!("{method} (")).unwrap();
    let mut starts = log[block..].match_indices("OopMap {").map(|(at, text)| block + at + text.len());
    let start = starts.find(|&start| !log[start..].starts_with('}')).unwrap();
    let end = start + log[start..].find('}').unwrap();
    format!("{}{}{}", &log[..start], change(&log[start..end]), &log[end..])
}

fn faults(run: &Value) -> Vec<(&str, &str)> {
    let findings = run["findings"].as_array().unwrap().iter();
    let mut all = Vec::from_iter(
        findings.map(|one| (one["kind"].as_str().unwrap(), one["function"].as_str().unwrap())),
    );
    all.dedup();
    all
}

fn assert_is_judged(log: &str) {
    let (maps, roots) =
        (log.matches("ImmutableOopMap").count(), log.matches("Oop ").count() + log.matches("_oop_").count());
    let summary = on(log, "maps --verify --format json").exits(0).json()["summary"].take();
    assert_eq!([&summary["records"], &summary["roots"]], [maps, roots]);
    let run = verified(log, 0);
    assert_eq!([&run["safepoints"]["total"], &run["safepoints"]["verified"]], [maps; 2]);
    assert_eq!([&run["suspects"], &run["unverified"]], [&json!([]); 2]);

    let methods = ["argument", "result", "field", "polled", "onStack", "element", "looping"];
    let methods =
        methods.map(|name| format!("Roots::{name}")).into_iter().chain(["Roots$Cell::afterCall".to_owned()]);
    for method in methods {
        let run = verified(edited(log, &method, |_| String::new()), 1);
        assert!(faults(&run).contains(&("missing-root", &method)), "{method}: {run}");
        assert!(faults(&run).iter().all(|(_, function)| *function == method), "{run}");
    }
}

#[rstest]
fn a_kept_log_passes_until_a_root_is_deleted(
    #[values("17-arm64-c1", "17-arm64-c2", "25-x86_64-c1", "25-x86_64-c2")] name: &str,
) {
    assert_is_judged(&kept(name));
}

#[rstest]
#[case(&[C1, "-XX:+UseG1GC"])]
#[case(&[C2, "-XX:+UseG1GC"])]
#[case(&[C1, "-XX:+UseSerialGC", "-XX:-UseCompressedOops"])]
#[case(&[C2, "-XX:+UseParallelGC", "-XX:-UseCompressedOops"])]
#[case::unshifted(&[C2, "-XX:+UseSerialGC", "-Xmx64m"])]
#[case::with_a_base(&[C2, "-XX:+UseSerialGC", "-Xmx64m", "-XX:HeapBaseMinAddress=64g"])]
#[case::shifted_by_four(&[C1, "-XX:+UseSerialGC", "-Xmx64m", "-XX:HeapBaseMinAddress=40g", "-XX:ObjectAlignmentInBytes=16"])]
fn a_fresh_log_passes_until_a_root_is_deleted(#[case] flags: &[&str]) {
    assert_is_judged(&log_of(flags));
}

#[rstest]
#[case::unwritten("Roots::argument", "[8]=Oop ", "bad-root")]
#[case::in_the_callers_frame("Roots::argument", "[256]=Oop ", "bad-root")]
#[case::twice("Roots::argument", "", "duplicate-root")]
#[case::a_number("Roots::polled", "rax=Oop ", "bad-root")]
fn a_wrong_entry_is_found(#[case] method: &str, #[case] entry: &str, #[case] kind: &str) {
    let add =
        |entries: &str| if kind == "bad-root" { format!("{entries}{entry}") } else { entries.repeat(2) };
    assert_eq!(faults(&verified(edited(&kept("25-x86_64-c2"), method, add), 1)), [(kind, method)]);
}

#[rstest]
fn a_root_that_only_a_handler_uses_is_needed(
    #[values("17-arm64-c1", "17-arm64-c2", "25-x86_64-c2")] name: &str,
) {
    let run = verified(edited(&kept(name), "Roots::caught", |_| String::new()), 1);
    assert_eq!(faults(&run), [("missing-root", "Roots::caught")]);
    assert!(run["findings"][0]["message"].as_str().unwrap().contains("the handler at"), "{run}");
}

#[test]
fn a_handlers_own_call_needs_its_roots() {
    let log = log_of(&[C1]);
    let start = log.rfind("Roots::caught (").unwrap();
    let end = log[start..].find("[Stub Code]").unwrap() + start;
    let pause = log[start..end].rfind("invokestatic pause").unwrap() + start;
    let entries = log[..pause].rfind("OopMap {").unwrap() + "OopMap {".len();
    let without = format!("{}{}", &log[..entries], &log[entries + log[entries..].find('}').unwrap()..]);
    assert_eq!(faults(&verified(without, 1)), [("missing-root", "Roots::caught")]);
}

#[test]
fn a_call_of_a_method_needs_a_map() {
    let log = edited(&kept("17-arm64-c2"), "Roots::argument", |_| "gone".to_owned());
    let run = verified(log.replace("ImmutableOopMap {gone}", ""), 1);
    assert_eq!(faults(&run), [("missing-map", "Roots::argument")]);
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let log = kept("25-x86_64-c1");
    let utf16 = Vec::from_iter(format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes));
    let expected = on(&log, "maps").exits(0).stdout;
    for saved in [
        log.replace('\n', "\r\n").into_bytes(),
        log.replace("\n\n", "\nthe program says 0x10: {hello}\n\n").into_bytes(),
        log.replace('\n', "\n12:00:01 ").into_bytes(),
        [b"\xff\x00 not text\n", log.as_bytes()].concat(),
        utf16,
    ] {
        assert_eq!(on(saved, "maps").exits(0).stdout, expected);
    }
}

#[test]
fn methods_may_have_had_one_address() {
    let log = kept("25-x86_64-c1");
    let run = verified(log.clone() + &edited(&log, "Roots::field", |_| String::new()), 1);
    assert_eq!(run["safepoints"]["verified"], 2 * log.matches("ImmutableOopMap").count());
    assert_eq!(faults(&run), [("missing-root", "Roots::field")]);
}

#[test]
fn a_method_that_is_cut_off_or_torn_is_not_verified() {
    let log = kept("17-arm64-c2");
    let cut = &log[..log.rfind("Oop }").unwrap()];
    let torn = edited(&log, "Roots::field", |entries| format!("hello\n{entries}"));
    let last_method = log.rfind("[MachCode]").unwrap();
    let before_any_map = &log[..last_method + log[last_method..].find("ImmutableOopMap").unwrap()];
    for (log, cause) in [
        (cut, "a map breaks off"),
        (before_any_map, "the log ends"),
        (&torn, "in `Roots::field`: a map breaks off"),
    ] {
        let run = verified(log, 0);
        assert!(run["unverified"][0]["reason"].as_str().unwrap().contains(cause), "{run}");
        on(log, "maps").exits(2).says(cause);
    }
}

#[test]
fn a_method_that_was_given_up_before_it_was_printed_is_verified() {
    let log = kept("25-x86_64-c1");
    let jumping = log.replacen(": 8984 2400 | c0fe ff55", ": e900 00f0 | fffe ff55", 4);
    assert_ne!(jumping, log);
    assert_eq!(verified(jumping, 0), verified(log, 0));
}

#[test]
fn a_log_is_found_in_a_folder() {
    let late = "The program has much to say first.\n".repeat(4000) + &kept("17-arm64-c1");
    let folder = folder_with(&[("out", &kept("25-x86_64-c2")), ("late.log", &late), ("other.log", "Hello")]);
    let report = jitrig_in(folder.path(), ["verify", ".", "--format", "json"]).exits(0).json();
    assert_eq!(runs(&report).len(), 2);
}

#[rstest]
#[case("check", "", "", "from HotSpot, whose code jitrig cannot run; `jitrig verify`")]
#[case("verify", "[MachCode]", "[Disassembly]", "hsdis")]
#[case("verify", "[MachCode]", "Code:", "JDK 12 or older")]
#[case("verify", "method (c2)", "method (JVMCI)", "the compiler JVMCI")]
#[case("verify", "d1", "ff", "neither ARM64 nor x86-64")]
fn what_cannot_be_read_is_named(
    #[case] command: &str,
    #[case] from: &str,
    #[case] to: &str,
    #[case] text: &str,
) {
    on(kept("17-arm64-c2").replace(from, to), command).exits(2).says("from HotSpot").says(text);
}

#[rstest]
fn a_damaged_log_is_judged_or_refused(#[values("17-arm64-c2", "25-x86_64-c1")] name: &str) {
    const COPIES: usize = 60;
    let (whole, folder, mut random) =
        (kept(name).into_bytes(), folder_with(&[]), fastrand::Rng::with_seed(1));
    for index in 0..COPIES {
        let mut bytes = whole.clone();
        for _ in 0..=index * 4 {
            let at = random.usize(..bytes.len());
            let is_digit = bytes[at].is_ascii_hexdigit();
            bytes[at] = if is_digit {
                random.digit(16) as u8
            } else if index % 2 == 0 {
                bytes[at]
            } else {
                random.u8(..)
            };
        }
        bytes.truncate(if index % 4 == 0 { random.usize(whole.len() / 8..whole.len()) } else { whole.len() });
        fs::write(folder.path().join(format!("{index}.log")), bytes).unwrap();
    }
    let report = jitrig_in(folder.path(), ["verify", ".", "--format", "json"]).json();
    assert_eq!(runs(&report).len(), COPIES);
    for message in runs(&report).iter().filter_map(|run| run["message"].as_str()) {
        assert!(message.contains("from HotSpot") || message.contains("none of its safepoints"), "{message}");
    }
}
