//! `jitrig verify` as a command: its inputs, reports and exit codes. Also `mutate --static` and the API.

use std::fs;
use std::path::Path;

use jitrig::{Call, Image, Import, Isa, Kind, Object, Runtime, Safepoint, Stop};
use rstest::rstest;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixtures::{MISSING_ROOT, SUSPECT, returning, runs, statuses};
use crate::support::{Output, corpus, folder_with, jitrig, jitrig_in, prepare, read};

const RIGHT: &str = "llvm/obj/tree-arm64.o";
const FAULTY: &str = "llvm/obj/missing_live-arm64.o";

fn verify(folder: &TempDir, words: &str) -> Output {
    jitrig_in(folder.path(), ["verify"].into_iter().chain(words.split(' ')))
}

fn report(folder: &TempDir, words: &str, code: i32) -> Value {
    verify(folder, &format!("{words} --format json")).exits(code).json()
}

/// A folder with `right.o`, `faulty.o` and `plain.o`, which has no maps, after `script` has run in it.
fn objects(script: &str) -> TempDir {
    let folder = folder_with(&[("plain.s", "plain: ret")]);
    for (from, to) in [(RIGHT, "right.o"), (FAULTY, "faulty.o")] {
        fs::copy(corpus().join(from), folder.path().join(to)).unwrap();
    }
    let script = format!("llvm-mc-19 -filetype=obj -triple aarch64-linux-gnu plain.s -o plain.o\n{script}");
    prepare(folder.path(), &script);
    folder
}

fn place(finding: &Value) -> Value {
    json!([finding["kind"], finding["function"], finding["offset"], finding["location"], finding["used_at"]])
}

fn records(folder: &Path, file: &str) -> Value {
    jitrig_in(folder, ["maps", file, "--format=json"]).json()["summary"]["records"].take()
}

fn mended() -> String {
    MISSING_ROOT.replace(r#""polled", frame"#, r#""polled", roots = ["sp+8"], frame"#)
}

/// Its second function has a record, and leaves by an instruction that does not exist.
fn half_readable() -> String {
    let asm =
        "    ret\n.type odd, %function\nodd: str x30, [sp, #-16]!\n bl gc_poll\nlost: .word 0xffffffff\n";
    mended()
        .replace("    ret\n", asm)
        .replace("\n]", "\n{ at = 'lost', frame = 16, return_address = 'sp+0' }]")
}

#[test]
fn a_finding_has_the_place_that_a_run_gives() {
    let run = jitrig(["check", FAULTY, "--arg=5", "--format=json"]).exits(1).json();
    let verified = jitrig(["verify", FAULTY, "--format=json"]).exits(1).json();
    assert_eq!(place(&verified["runs"][0]["findings"][0]), place(&run["runs"][0]["findings"][0]));
    assert_eq!(verified["summary"], run["summary"]);
}

#[rstest]
fn the_total_is_what_maps_calls_records(
    #[values(RIGHT, "llvm/obj/mixed_records-x86-64.o", "ocaml/obj/sample-arm.o")] file: &str,
) {
    let run = jitrig(["verify", file, "--format=json"]).exits(0).json()["runs"][0].take();
    let left = run["unverified"].as_array().unwrap().iter().map(|one| one["safepoints"].as_u64().unwrap());
    assert_eq!(run["safepoints"]["total"], records(&corpus(), file));
    assert_eq!(
        run["safepoints"]["total"],
        run["safepoints"]["verified"].as_u64().unwrap() + left.sum::<u64>()
    );
}

#[rstest]
#[case::no_maps("plain.o", "no stack maps")]
#[case::not_code("plain.s", "not an ELF file")]
#[case::absent("absent.o", "cannot open it")]
#[case::truncated("short.o", "short.o")]
#[case::empty_archive("empty.a", "no code")]
fn what_cannot_be_verified_is_an_error_also_among_others(#[case] file: &str, #[case] cause: &str) {
    let folder = objects("head -c 100 right.o > short.o; llvm-ar-19 rc empty.a");
    verify(&folder, file).exits(2).says(cause);
    let both = report(&folder, &format!("right.o {file}"), 2);
    assert_eq!(statuses(&both), format!("right.o=pass {file}=error"));
    assert_eq!([&both["runs"][1]["suspects"], &both["runs"][1]["unverified"]], [&json!([]); 2]);
    verify(&folder, &format!("faulty.o {file}")).exits(1);
}

#[test]
fn a_linked_file_needs_no_entry() {
    let folder = objects(
        "ld.lld-19 -shared -z notext faulty.o -o faulty.so
        ld.lld-19 -pie -z notext -z undefs -e 0 right.o -o right",
    );
    assert_eq!(statuses(&report(&folder, "right faulty.so", 1)), "right=pass faulty.so=fail");
}

#[test]
fn an_archive_is_one_run_of_all_its_members_even_if_they_clash() {
    let folder = objects(r#"llvm-ar-19 rc all.a right.o plain.o faulty.o "$CORPUS/llvm/obj/avl-arm64.o""#);
    let all = report(&folder, "all.a", 1);
    let [run] = runs(&all) else { panic!("{all}") };
    assert_eq!(run["findings"][0]["function"], "sum2");
    assert_eq!(run["safepoints"]["verified"], records(folder.path(), "all.a"));
    let told = verify(&folder, "all.a --sarif /dev/stderr");
    assert!([told.stdout, told.stderr].iter().all(|text| text.contains("in all.a(faulty.o)")));
}

#[test]
fn a_damaged_member_is_named_and_costs_no_other() {
    let folder = objects(
        "head -c 100 right.o > short.o; llvm-ar-19 rcS a.a short.o right.o; llvm-ar-19 rcS b.a short.o faulty.o",
    );
    let report = report(&folder, "a.a b.a", 1);
    assert_eq!(statuses(&report), "a.a=error b.a=fail");
    assert!(report["runs"][0]["message"].as_str().unwrap().contains("a.a(short.o)"), "{report}");
    assert_eq!(report["runs"][0]["safepoints"]["verified"], records(folder.path(), "right.o"));
}

#[test]
fn a_folder_gives_its_code_and_cases_and_nothing_else() {
    let folder = objects(
        r"rm plain.o faulty.o; mkdir in; mv right.o in/program; printf '\0\1\2' > data.bin; touch a.runtime.toml a.waivers.toml",
    );
    fs::write(folder.path().join("case.toml"), mended()).unwrap();
    assert_eq!(statuses(&report(&folder, ".", 0)), "./case.toml=pass ./in/program=pass");
    verify(&folder_with(&[("notes.txt", "")]), ".").exits(2).says("no code or case file");
}

#[test]
fn a_case_needs_no_entry_and_its_expectation_is_ignored() {
    let expecting = format!("{}[expect]\nfinding = 'missing-root'", MISSING_ROOT.replace("entry", "other"));
    let folder = folder_with(&[("a.toml", &expecting), ("b.toml", &mended()), ("c.toml", &returning(1, 1))]);
    assert_eq!(statuses(&report(&folder, "a.toml b.toml c.toml", 1)), "a.toml=fail b.toml=pass c.toml=error");
}

#[test]
fn a_program_is_verified_on_each_isa_in_both_tiers_whether_or_not_it_is_called() {
    let program = "program = 'fn pair(a, b) { return [[a], [b]]; }'\n";
    let faulty = format!("{program}[jit]\nfault = {{ kind = 'frame-size', function = 'pair' }}");
    let folder = folder_with(&[("a.toml", program), ("b.toml", &faulty)]);
    let totals = |words| {
        Vec::from_iter(runs(&report(&folder, words, 0)).iter().map(|run| run["safepoints"]["total"].as_u64()))
    };
    let (both, baseline) = (totals("a.toml"), totals("a.toml --tier baseline --isa arm"));
    assert!(both.len() == 3 && baseline.len() == 1 && both[0] > baseline[0], "{both:?} {baseline:?}");
    assert_eq!(report(&folder, "b.toml", 1)["summary"]["failed"], 3);
}

#[test]
fn an_isa_selects_files_and_jobs_change_nothing() {
    let files = [RIGHT, FAULTY, "llvm/obj/tree-x86-64.o", "ocaml/obj/language-arm64.o"];
    let with = |flags: &[&str]| jitrig([&["verify", "--format=json"], &files[..], flags].concat());
    assert_eq!(statuses(&with(&["--isa=x86-64"]).exits(0).json()), "llvm/obj/tree-x86-64.o=pass");
    with(&["--isa=arm"]).exits(2);
    assert_eq!(with(&["--jobs=1"]).stdout, with(&["--jobs=3"]).stdout);
}

#[test]
fn a_runtime_file_says_what_an_import_returns() {
    let runtime = "[functions.make]\ndoes = 'allocate'\nsize = 'arg1'\nlayout = 'conservative'";
    let case = MISSING_ROOT.replace("gc_alloc", "make");
    let folder = folder_with(&[("a.toml", &case), ("vm.toml", runtime), ("bad.toml", "what = 1")]);
    verify(&folder, "a.toml").exits(0);
    verify(&folder, "a.toml --runtime vm.toml").exits(1).says("missing-root");
    verify(&folder, "a.toml --runtime bad.toml").exits(2).says("bad.toml");
}

#[test]
fn suspects_are_always_counted_and_printed_on_request() {
    let folder = folder_with(&[("a.toml", SUSPECT)]);
    let plain =
        verify(&folder, "a.toml").exits(0).says("no fault found; 2 of 2 safepoints verified; 1 suspect");
    assert!(!plain.stdout.contains("suspect["));
    verify(&folder, "a.toml --suspects").exits(0).says("suspect[missing-root]");
    assert_eq!(report(&folder, "a.toml", 0)["runs"][0]["suspects"][0]["location"], "sp+8");
}

#[test]
fn every_report_says_what_was_not_verified() {
    let folder = folder_with(&[("a.toml", &half_readable()), ("b.toml", SUSPECT), ("c.toml", MISSING_ROOT)]);
    verify(&folder, "a.toml").exits(0).says("2 of 3 safepoints verified").says("not verified, 1 safepoint: ");
    assert_eq!(report(&folder, "a.toml", 0)["runs"][0]["unverified"][0]["function"], "odd");

    verify(&folder, ". --html r.html --junit r.xml").exits(1);
    let [page, junit] = ["r.html", "r.xml"].map(|name| read(&folder, name));
    for part in ["<caption>Not verified", "<td>odd</td>", "1 suspect, with weaker evidence", "<caption>Frame"]
    {
        assert!(page.contains(part), "{part}: {page}");
    }
    assert!(
        junit.contains(r#"tests="3" failures="1""#) && junit.contains(r#"type="missing-root""#),
        "{junit}"
    );
}

#[test]
fn a_file_with_no_verified_safepoint_is_an_error() {
    let folder = folder_with(&[("a.toml", &mended().replace("    mov  x0, #0", ".word 0xffffffff"))]);
    verify(&folder, "a.toml").exits(2).says("none of its safepoints could be verified");
}

#[rstest]
#[case::exact("entry", "missing-root", 0, "1 waived")]
#[case::pattern("en*", "missing-root", 0, "1 waived")]
#[case::other_function("entry_2", "missing-root", 1, "the waiver of missing-root in `entry_2` is unused")]
#[case::other_kind("entry", "bad-root", 1, "the waiver of bad-root in `entry` is unused")]
#[case::no_kind("entry", "root", 2, "w.toml: waive[0].kind")]
fn a_waiver_goes_by_function_and_kind(
    #[case] function: &str,
    #[case] kind: &str,
    #[case] code: i32,
    #[case] says: &str,
) {
    let waivers = format!("[[waive]]\nfunction = '{function}'\nkind = '{kind}'\nreason = 'known'");
    let folder = folder_with(&[("a.toml", MISSING_ROOT), ("w.toml", &waivers)]);
    verify(&folder, ". --waivers w.toml").exits(code).says(says);
}

#[test]
fn no_report_replaces_an_input() {
    let folder = objects("mv right.o program");
    verify(&folder, "program --html program").exits(2);
    verify(&folder, "program").exits(0);
}

/// `entry` omits so many slots, and then lists one that it has not written if `has_bad_root`.
fn omitting(slots: usize, has_bad_root: bool) -> String {
    let each = |code: &str| String::from_iter((0..slots).map(|n| code.replace('N', &(8 * n).to_string())));
    let (stores, uses) = (each("str x0, [sp, #N]\n"), each("ldr x1, [sp, #N]\nldr x0, [x1]\n"));
    let roots = if has_bad_root { "'sp+1000'" } else { "" };
    format!(
        "isa = 'arm64'\nasm = '''\nentry: sub sp, sp, #1024\nstr x30, [sp, #1016]\nbl gc_alloc\nnew: {stores}bl gc_poll
         at: {uses}ldr x30, [sp, #1016]\nadd sp, sp, #1024\nret'''
         safepoint = [{{ at = 'new', frame = 1024 }}, {{ at = 'at', frame = 1024, roots = [{roots}] }}]"
    )
}

#[rstest]
#[case(true, 1)]
#[case(false, 0)]
fn many_waived_findings_hide_no_other(#[case] has_bad_root: bool, #[case] code: i32) {
    let waiver = "[[waive]]\nfunction = 'entry'\nkind = 'missing-root'";
    let folder = folder_with(&[("a.toml", &omitting(70, has_bad_root)), ("a.waivers.toml", waiver)]);
    verify(&folder, "a.toml --waivers a.waivers.toml").exits(code).says("64 waived");
}

#[test]
fn a_baseline_shows_a_new_fault_in_a_file_that_failed_already() {
    let folder = folder_with(&[("a.toml", &omitting(1, false))]);
    fs::write(folder.path().join("old.json"), report(&folder, "a.toml", 1).to_string()).unwrap();
    verify(&folder, "a.toml --baseline old.json").says("nothing changed");
    fs::write(folder.path().join("a.toml"), omitting(1, true)).unwrap();
    verify(&folder, "a.toml --baseline old.json")
        .says("new finding    arm64  a.toml  (bad-root in `entry`)\n\n");
}

#[test]
fn a_baseline_shows_that_less_is_verified() {
    let whole = half_readable().replace(".word 0xffffffff", "ldr x30, [sp], #16\n ret");
    let folder = folder_with(&[("a.toml", &whole)]);
    fs::write(folder.path().join("old.json"), report(&folder, "a.toml", 0).to_string()).unwrap();
    fs::write(folder.path().join("a.toml"), half_readable()).unwrap();
    verify(&folder, "a.toml --baseline old.json").exits(0).says("verified 2 safepoints, was 3");
}

#[test]
fn what_cannot_be_run_is_sent_to_verify() {
    jitrig(["check", RIGHT, "--entry=absent"]).exits(2).says("jitrig verify");
}

#[test]
fn a_report_can_be_merged() {
    let folder = folder_with(&[("a.toml", &half_readable()), ("b.toml", SUSPECT)]);
    let whole = report(&folder, ".", 0);
    fs::write(folder.path().join("r.json"), whole.to_string()).unwrap();
    assert_eq!(jitrig_in(folder.path(), ["merge", "r.json", "--format=json"]).exits(0).json(), whole);
}

#[test]
fn mutating_puts_what_verify_finds_beside_what_a_run_does() {
    let folder = folder_with(&[("a.toml", &mended())]);
    let words = ["mutate", "--static", "a.toml", "--fault=drop-root,drop-value", "--format=json"];
    let report = jitrig_in(folder.path(), words).exits(0).json();
    let one = json!({ "faults": 1, "errors": 1, "suspects": 0 });
    let row = json!({ "all": one, "run_fails": one });
    assert_eq!(report["summary"]["static"]["by_fault"], json!({ "drop-root": row, "drop-value": row }));
}

#[test]
fn a_value_is_dropped_from_every_map_that_lists_it() {
    let listed = SUSPECT.replace(r#""first", frame"#, r#""first", roots = ["sp+8"], frame"#);
    let folder = folder_with(&[("a.toml", &listed)]);
    let report = jitrig_in(folder.path(), ["mutate", "--static", "a.toml", "--format=json"]).exits(0).json();
    let faults = |kind: &str| &report["summary"]["static"]["by_fault"][kind]["all"]["faults"];
    assert_eq!([faults("drop-root"), faults("drop-value")], [2, 1]);
}

#[test]
fn what_cannot_run_is_mutated_by_a_seeded_sample() {
    let folder = objects("llvm-ar-19 rc lib.a right.o");
    let mutants = |seed: &str| {
        let words = ["mutate", "--static", "lib.a", "--entry=absent", "--count=12", "--format=json", seed];
        jitrig_in(folder.path(), words).exits(0).json()["runs"][0]["mutants"].as_array().unwrap().clone()
    };
    let first = mutants("--seed=1");
    assert!(first.len() == 12 && first.iter().all(|mutant| mutant["verdict"] == "not-run"), "{first:?}");
    assert!(first.iter().any(|mutant| mutant["verify"] == "error"));
    assert!(first == mutants("--seed=1") && first != mutants("--seed=2"));
}

#[test]
fn a_fuzzed_program_is_mutated_in_the_maps_that_its_run_compiles() {
    let words = "mutate --static --fuzzed 1 --isa x86-64 --fault frame-size --count 4 --format json";
    let report = jitrig(words.split(' ')).exits(0).json();
    let total = &report["summary"]["static"]["total"];
    assert_eq!(total["all"]["errors"], 4);
    assert_ne!(total["run_fails"]["faults"], 0);
}

#[derive(Clone)]
struct Allocates;

impl Runtime for Allocates {
    fn imports(&self) -> Vec<Import> {
        vec![Import::new("make", 0).allocator()]
    }

    fn serve(&mut self, _: &str, _: &mut Call) -> Result<(), Stop> {
        unreachable!("nothing runs")
    }

    fn fields(&self, _: &Object) -> Vec<u64> {
        unreachable!("nothing runs")
    }
}

/// Keeps the result of one call of `make` across another, whose map has `roots`.
fn image(roots: &[&str]) -> Image {
    let mut builder = Image::builder(Isa::Arm64);
    let (make, start) = (builder.import("make").unwrap(), builder.next_address());
    let text = "str x30, [sp, #-16]!\n bl make\n str x0, [sp, #8]\n bl make
        ldr x0, [sp, #8]\n ldr x0, [x0]\n ldr x30, [sp], #16\n ret";
    let code = jitrig_targets::assemble(Isa::Arm64, text, start, &mut |_| Some(make)).unwrap();
    builder.function("keep", &code.bytes).unwrap();
    builder.safepoint(Safepoint::at(start + 8));
    builder.safepoint(roots.iter().fold(Safepoint::at(start + 16), |map, &root| map.root(root)));
    builder.build().unwrap()
}

#[test]
fn the_api_verifies_an_image_with_what_its_runtime_says() {
    let right = image(&["sp+8"]).verify().runtime(Allocates).run().unwrap();
    assert!(right.passed() && right.suspects().is_empty() && right.unverified().is_empty(), "{right}");
    assert_eq!(right.outcome().safepoints.verified, Some(2));

    image(&[]).verify().run().unwrap().assert_passed();
    let faulty = image(&[]).verify().runtime(Allocates).run().unwrap();
    let found = faulty.findings().iter().map(|finding| (finding.kind, finding.location.as_deref()));
    assert_eq!(Vec::from_iter(found), [(Kind::MissingRoot, Some("sp+8"))]);

    let empty = Image::builder(Isa::Arm64).build().unwrap().verify().run();
    assert!(empty.unwrap_err().to_string().contains("no stack maps"));
}
