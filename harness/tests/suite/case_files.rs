//! Case files as people and compilers write them, well and badly.

use rstest::rstest;

use crate::support::{folder_with, jitrig_in, run_case};

const CODE: &str =
    "isa = 'arm'\nasm = '''\nentry: push {r4, lr}\n bl gc_poll\npolled: mvn r0, #0\n pop {r4, pc}\n'''\n";
const RECORD: &str = "[[safepoint]]\nat = 'polled'\nframe = 8\n";

#[rstest]
#[case("isa = 'arm'", "there is no code")]
#[case("asm = 'entry: ret'", "`isa` is missing")]
#[case("isa = 'mips'\nhex = '00'", "unknown ISA `mips`")]
#[case("isa = 'arm'\nhex = '00'\nasm = ''", "both `asm` and `hex`")]
#[case("format = 2\nnew_key = 1", "reads format 1, not 2")]
#[case("isa = 'arm'\n\nhex = ", "line 3")]
#[case("object = 'absent.o'", "absent.o: cannot open it")]
#[case("CODE entyr = 'x'", "unknown key `entyr`; did you mean `entry`?")]
#[case("CODE entry = 'poled'", "did you mean `polled`?")]
#[case("CODE args = [4294967296]", "does not fit in a word")]
#[case("CODE RECORD rots = []", "safepoint[0].rots: unknown key `rots`; did you mean `roots`?")]
#[case("CODE RECORD roots = ['x19']", "`x19` is no general register of arm")]
#[case("CODE RECORD roots = ['sp+four']", "the offset in `sp+four`")]
#[case("CODE RECORD derived = { r4 = 'sp+0' }", "not among the roots")]
#[case("CODE RECORD RECORD ", "at the same address")]
#[case("CODE [[safepoint]]\nat = 'polled'", "`frame` is missing")]
#[case("CODE [[safepoint]]\nat = 'polled'\nframe = -8", "neither a size")]
#[case("CODE [[safepoint]]\nat = 'polled+4000'\nframe = 8", "no call can return there")]
#[case("CODE RECORD [expect]\nfinding = 'missing_root'", "did you mean `missing-root`?")]
#[case("isa = 'arm'\nasm = 'entry: bl gc_pol'", "gc_pol")]
fn a_bad_case_is_an_error_that_names_the_file_and_the_cause(#[case] text: &str, #[case] cause: &str) {
    run_case(&text.replace("CODE ", CODE).replace("RECORD ", RECORD), &[])
        .exits(2)
        .says("case.toml: ")
        .says(cause);
}

#[rstest]
#[case("result = -1", 0)]
#[case("result = 4294967295", 0)]
#[case("result = '0xFFFFFFFF'", 0)]
#[case("result = 1", 1)]
#[case("finding = 'crash'", 1)]
#[case("result = 1\nfinding = 'wrong-result'", 0)]
fn expectations_decide_the_exit_code(#[case] expect: &str, #[case] code: i32) {
    run_case(&format!("{CODE}{RECORD}[expect]\n{expect}"), &[]).exits(code);
}

#[test]
fn a_file_from_windows_reads_like_a_clean_one() {
    let clean = format!("{CODE}{RECORD}saved = {{ r4 = 'sp+0' }}\n");
    let saved =
        format!("\u{feff}\n{}", clean.replace("'arm'", "'ARM'").replace("r4 = 'sp+0'", "R4 = 'SP + 0'"))
            .replace('\n', "\r\n");
    let folder = folder_with(&[("a.toml", &clean), ("b c.TOML", &saved), ("notes.txt", "no case")]);
    let report = jitrig_in(folder.path(), ["run", ".", "--format", "json"]).exits(0).json();
    assert_eq!(report["summary"]["passed"], 2);
    assert_eq!(report["runs"][0]["safepoints"], report["runs"][1]["safepoints"]);
}

#[test]
fn a_failure_outranks_an_error_and_selecting_nothing_is_an_error() {
    let wrong = format!("{CODE}{RECORD}[expect]\nresult = 1");
    let folder = folder_with(&[("bad.toml", "?"), ("wrong.toml", &wrong)]);
    jitrig_in(folder.path(), ["run", "."]).exits(1);
    jitrig_in(folder.path(), ["run", "wrong.toml", "--isa", "amd64"]).exits(2);
}

#[rstest]
#[case::register("ff d3", "registers.rbx = 'gc_poll'")]
#[case::data("ff 13", "registers.rbx = 'table'\ndata.table = ['gc_poll']")]
#[case::pool("ff 13", "registers.rbx = 'pool_0'\npool.slots.0 = 'gc_poll'")]
#[case::described("ff d3", "registers.rbx = 'yield'\nruntime.functions.yield.does = 'poll'")]
fn hex_calls_the_import_that_a_word_names(#[case] call: &str, #[case] setup: &str) {
    let case = format!(
        "isa = 'x86-64'\nhex = '50 {call} 58 b8 05 00 00 00 c3'\n{setup}\n\
         safepoint = [{{ at = 'entry+3', frame = 16 }}]\nexpect.result = 5"
    );
    run_case(&case, &[]).exits(0).says("1 of 1 safepoint reached");
    run_case(&case.replace("entry+3", "entry+4"), &[]).exits(1).says("missing-map");
}

#[rstest]
#[case("run", "llvm/obj/tree-arm64.o", "not a case: use `jitrig verify` or `jitrig check`")]
#[case("check", "llvm/tree-arm64.toml", "not compiled code: use `jitrig run`")]
#[case("check", "llvm/obj", "it is a folder: name the objects in it")]
fn the_wrong_command_names_the_right_one(#[case] command: &str, #[case] path: &str, #[case] advice: &str) {
    assert_eq!(crate::support::jitrig([command, path]).exits(2).says(advice).stderr, "");
}
