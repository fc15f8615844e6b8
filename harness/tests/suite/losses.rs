//! The runner loses no file, no edit and no key, and spends no memory on what it will refuse.

use std::fs;
use std::os::unix::fs::symlink;

use rstest::rstest;

use crate::fixtures::{MISSING_ROOT, returning, sweep};
use crate::support::{corpus, folder_with, jitrig_in, read, run_case, shell};

#[rstest]
#[case::letter_case("run . --junit A.TOML", "A.TOML")]
#[case::unselected("run a.toml --html A.TOML", "A.TOML")]
#[case::link("run a.toml --junit link.xml", "a.toml")]
#[case::hard_link("run a.toml --junit hard.xml", "hard.xml")]
#[case::through_a_new_folder("run plain --junit new/../plain", "plain")]
#[case::no_ending("run plain --html plain", "plain")]
#[case::behind_a_link("run cases --junit plain", "plain")]
#[case::named_by_a_case("run root.toml --junit vm", "vm")]
#[case::object("check program --junit program", "program")]
#[case::runtime("check program --runtime vm --html vm", "vm")]
#[case::baseline("run a.toml --baseline old --junit old", "old")]
#[case::merge("merge old --html old", "old")]
#[case::mutate("mutate plain --junit plain", "plain")]
#[case::fuzz("fuzz --count 1 --junit link.xml", "a.toml")]
#[case::shrink("shrink root.toml -o vm", "vm")]
#[case::before_a_bless("run a.toml --bless --junit hard.xml", "a.toml")]
fn no_output_replaces_an_input(#[case] command: &str, #[case] input: &str) {
    let (case, root) = (returning(1, 2), format!("runtime = 'vm'\n{MISSING_ROOT}"));
    let files = [("a.toml", &*case), ("A.TOML", &case), ("plain", &case), ("root.toml", &root), ("vm", "#")];
    let folder = folder_with(&files);
    let at = |name| folder.path().join(name);
    fs::copy(corpus().join("llvm/obj/tree-arm64.o"), at("program")).unwrap();
    fs::write(at("old"), jitrig_in(folder.path(), ["run", "a.toml", "--format=json"]).stdout).unwrap();
    fs::create_dir(at("cases")).unwrap();
    fs::hard_link(at("a.toml"), at("hard.xml")).unwrap();
    symlink("a.toml", at("link.xml")).unwrap();
    symlink("../plain", at("cases/b.toml")).unwrap();
    let before = fs::read(at(input)).unwrap();
    assert_eq!(jitrig_in(folder.path(), command.split(' ')).exits(2).says("input").stdout, "");
    assert_eq!(fs::read(at(input)).unwrap(), before);
}

#[rstest]
fn a_report_replaces_a_file_that_is_no_input(#[values("<?xml", "old", "")] old: &str) {
    let folder = folder_with(&[("a.toml", &returning(1, 1)), ("r.xml", old)]);
    shell(folder.path(), "jitrig run . --junit r.xml && cat r.xml").exits(0).says("<testcase");
}

#[rstest]
#[case("jitrig run . --junit r --html r")]
#[case("jitrig run . --junit new/r --html ./new/../new/r")]
#[case("ln -s r link; jitrig run . --junit r --html link")]
#[case("jitrig run . --junit r > r")]
fn two_reports_cannot_share_a_file(#[case] line: &str) {
    shell(folder_with(&[("a.toml", &returning(1, 1))]).path(), line).exits(2).says("give each its own");
}

#[test]
fn two_reports_may_share_a_stream() {
    let folder = folder_with(&[("a.toml", &returning(1, 1))]);
    let line = "jitrig run . --junit /dev/stdout --html /dev/stdout";
    shell(folder.path(), line).exits(0).says("<testcase").says("</html>");
}

#[cfg(target_os = "linux")]
#[rstest]
#[case::full("run sweep.toml --html r.html", "> /dev/full", 1, 400)]
#[case::json("run sweep.toml --html r.html --format json", "> /dev/full 2>&1", 1, 400)]
#[case::closed("run sweep.toml --html r.html", ">&-", 1, 400)]
#[case::unread("run sweep.toml --html r.html", "| true", 0, 400)]
#[case::passing("run sweep.toml --html r.html --filter i=2]", "> /dev/full", 2, 1)]
#[case::mutate("mutate maps/missing-root/spill-listed-arm", "> /dev/full 2>&1", 2, 1)]
fn the_files_outlive_standard_output(
    #[case] command: &str,
    #[case] redirection: &str,
    #[case] code: i32,
    #[case] runs: usize,
) {
    let folder = folder_with(&[("sweep.toml", &sweep(399))]);
    shell(folder.path(), &format!("jitrig {command} --junit r.xml {redirection}")).exits(code);
    assert_eq!(read(&folder, "r.xml").matches("<testcase").count(), runs);
    assert_eq!(folder.path().join("r.html").exists(), command.contains("--html"));
}

#[cfg(target_os = "linux")]
#[rstest]
fn the_exit_code_outlives_standard_error(#[values("maps", "emit", "check", "verify")] command: &str) {
    shell(&corpus(), &format!("jitrig {command} absent.o 2> /dev/full")).exits(2);
}

#[rstest]
#[case::top(
    "a.json",
    r#"{"isa": "arm", "hex": "00", "expect": {"result": 8}, "expect": {}}"#,
    "`expect` at line 1"
)]
#[case::nested("a.json", "{\"safepoint\": [{\"at\": \"a\",\n\"\\u0061t\": \"b\"}]}", "`at` at line 2")]
#[case::runtime("a.toml", "isa = 'arm'\nhex = '00'\nruntime = 'vm.JSON'", "`header` at line 1")]
#[case::sweep("a.toml", "sweep.k = ['isa']\nisa = 'arm'\n'${k}' = 'arm64'", "`isa`")]
fn a_duplicate_key_is_refused(#[case] name: &str, #[case] case: &str, #[case] cause: &str) {
    let folder = folder_with(&[(name, case), ("vm.JSON", r#"{"header": 8, "header": 0}"#)]);
    jitrig_in(folder.path(), ["run", name]).exits(2).says(&format!("duplicate key {cause}"));
}

#[rstest]
#[case(&returning(1, 1), "function = 'entry'", Some("function"))]
#[case(&returning(1, 1), "offset = 4", Some("offset"))]
#[case(&returning(1, 1), "location = 'x0'", Some("location"))]
#[case(&returning(1, 1), "known_failure = { arm = 'why' }", Some("known_failure"))]
#[case(MISSING_ROOT, "expect = { finding = 'missing-root', safepoints = 9 }", Some("safepoints"))]
#[case("isa = 'arm'\nprogram = 'fn entry() { return 1; }'\n", "expect.patched = 2", Some("patched"))]
#[case(MISSING_ROOT, "expect = { finding = 'missing-root', location = 'sp+8' }", None)]
#[case(&returning(1, 2), "known_failure = { arm64 = 'why' }", None)]
fn a_key_with_no_effect_gets_a_note(#[case] case: &str, #[case] line: &str, #[case] idle: Option<&str>) {
    let text = run_case(&format!("{case}{line}"), &[]).exits(0).stdout;
    let noted = text.split("`expect.").skip(1).filter_map(|rest| Some(rest.split_once("` has no effect")?.0));
    assert_eq!(Vec::from_iter(noted), idle.as_slice(), "{text}");
}

/// Forty of each would take twelve gigabytes, and the process may map two.
#[rstest]
#[case::steps("[patch]\nsteps = [", "{ write = 'big', asm = '.space 300 << 20, 1' },", "]", "limit of 1 MiB")]
#[case::small_steps(
    "[patch]\nsteps = [",
    "{ write = 'big', asm = '.space 1 << 19' },",
    "]",
    "step 3: the patch writes"
)]
#[case::arguments(
    "[patch]\nfunction = 'entry'\nargs = [",
    "{ size = 300_000_000 },",
    "]",
    "argument 1: with it the image"
)]
#[case::data("[data]\n", "dN = { asm = '.space 300 << 20, 1' }\n", "", "there is room for")]
#[case::objects("[patch]\nfunction = 'entry'\nobjects = [", "'big.o',", "]", "limit of 1024 MiB")]
fn a_limit_applies_before_memory_is_spent(
    #[case] start: &str,
    #[case] item: &str,
    #[case] end: &str,
    #[case] cause: &str,
) {
    let items = String::from_iter((0..40).map(|n| item.replace("dN", &format!("d{n}"))));
    let case = format!("isa = 'arm64'\nasm = 'entry: ret; big: .space 300 << 20'\n{start}{items}{end}");
    let folder = folder_with(&[("a.toml", &case)]);
    fs::File::create(folder.path().join("big.o")).unwrap().set_len(250 << 20).unwrap();
    shell(folder.path(), "ulimit -v 2000000 2>/dev/null; jitrig run a.toml").exits(2).says(cause);
}

#[rstest]
#[case(16_000, 0, "result 1")]
#[case(16_001, 2, "line 16002: with `f16000` there are more than the limit of 16000 imports")]
fn the_limit_on_imports_is_named(#[case] imports: u32, #[case] code: i32, #[case] text: &str) {
    let table = String::from_iter((0..imports).map(|n| format!(".quad f{n}\n")));
    let case = format!("isa = 'arm64'\nexpect.result = 1\nasm = '''\nentry: mov x0, #1; ret\n{table}'''");
    run_case(&case, &[]).exits(code).says(text);
}
