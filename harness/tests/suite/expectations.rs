//! Known failures and `--bless`.

use rstest::rstest;

use crate::fixtures::{MISSING_ROOT, returning, sweep};
use crate::support::{folder_with, jitrig_in, read, run_case};

#[rstest]
#[case::still_fails(2, "'spills'", 0, "1 passed (1 known failure)")]
#[case::passes_now(1, "'spills'", 1, "it passes now")]
#[case::on_this_isa(2, "{ aarch64 = 'spills' }", 0, "known failure: spills")]
#[case::on_another_isa(2, "{ arm = 'spills' }", 1, "wrong-result")]
#[case::no_reason(2, "true", 2, "expected a reason")]
fn a_known_failure_must_fail(
    #[case] expected: u32,
    #[case] known: &str,
    #[case] code: i32,
    #[case] text: &str,
) {
    let case = returning(1, expected) + &format!("known_failure = {known}\n");
    run_case(&case, &[]).exits(code).says(text);
}

fn blessed(name: &str, case: &str, code: i32) -> String {
    let folder = folder_with(&[(name, case)]);
    jitrig_in(folder.path(), ["run", name, "--bless"]).exits(code);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    read(&folder, name)
}

#[rstest]
#[case::result("[expect]\n# why\nresult   = 2 # two\n", "[expect]\n# why\nresult   = 1 # two\n")]
#[case::passing("[expect]\nresult = 0x1", "[expect]\nresult = 0x1")]
#[case::inline("expect = { result = 2 } # two\n", "expect = { result = 1 } # two\n")]
#[case::dotted("expect.result = 2\n", "expect.result = 1\n")]
#[case::fixed(
    "[expect]\n# above\nfinding = 'crash' # after\noffset = 4\n",
    "[expect]\n# above\n# after\nresult = 1\n"
)]
#[case::known(
    "[expect]\nresult = '0x1'\nknown_failure = 'x' # after\n",
    "[expect]\nresult = '0x1'\n# after\n"
)]
fn bless_changes_only_the_expectation(
    #[case] old: &str,
    #[case] new: &str,
    #[values(("", "\n"), ("\u{feff}", "\r\n"))] (mark, line_end): (&str, &str),
) {
    let case = |expect| {
        let code = returning(1, 1).replace("[expect]\nresult = 1\n", expect);
        format!("{mark}# A comment.\n{code}").replace('\n', line_end)
    };
    assert_eq!(blessed("a.toml", &case(old), 0), case(new));
}

#[test]
fn bless_records_a_finding() {
    let expect = "\n[expect]\nfinding = \"missing-root\"\n";
    assert_eq!(blessed("a.toml", MISSING_ROOT, 0), format!("{MISSING_ROOT}{expect}"));
}

#[test]
fn bless_rewrites_both_results_of_a_patch() {
    let case = |result, patched| {
        format!(
            "isa = 'arm64'\nasm = 'entry: mov x0, #1; ret'\n\
             [patch]\nsite = 'entry'\nsize = 4\nthreads = 'stopped'\n\
             steps = [{{ write = 'entry', asm = 'mov x0, #2' }}, {{ flush = 'entry', size = 4 }}]\n\
             [expect]\nresult = {result}\npatched = {patched}\n"
        )
    };
    assert_eq!(blessed("a.toml", &case(8, 9), 0), case(1, 2));
}

#[test]
fn bless_rewrites_json() {
    let case = r#"{"isa": "x86-64", "hex": "31 c0 c3", "expect": {"result": 7}}"#;
    assert!(blessed("a.json", case, 0).contains(r#""result": 0"#));
}

#[rstest]
#[case::sweep(sweep(2), 1)]
#[case::unreadable("isa = ".into(), 2)]
#[case::isas_disagree(
    "isa = ['arm64', 'x86-64']\nhex = 'c0 03 5f d6'\nargs = [3]\nexpect.result = 9\n".into(),
    1
)]
fn bless_leaves_what_it_cannot_make_pass(#[case] case: String, #[case] code: i32) {
    assert_eq!(blessed("a.toml", &case, code), case);
}
