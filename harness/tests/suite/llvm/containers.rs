//! LLVM's objects for macOS and Windows.

use rstest::rstest;

use super::Build;
use crate::producers::assert_withstands_damage;

const MAC_X86_64: &str = "x86_64-apple-macos";
const MAC_ARM64: &str = "arm64-apple-macos";
const WINDOWS_X86_64: &str = "x86_64-pc-windows-msvc";
const WINDOWS_ARM64: &str = "aarch64-pc-windows-msvc";

#[rstest]
fn a_mach_o_object_runs(
    #[values(MAC_X86_64, MAC_ARM64)] triple: &'static str,
    #[values(("closures.ll", 10042), ("invoke.ll", 17), ("evaluator.c", 97404))] program: (&str, u64),
) {
    let build = Build::new(triple);
    build.statepoints(&format!("$LLVM/src/{}", program.0), "-O2", "a.o");
    build.passes(&format!("a.o --arg 5 --expect {}", program.1));
    build.jitrig("verify a.o").exits(0);
}

#[rstest]
fn mach_o_data_is_linked_across_an_archive(#[values(MAC_X86_64, MAC_ARM64)] triple: &'static str) {
    let data =
        "int table[3] = {1, 20, 300}; int *last = &table[2]; long common; short small[4] = {0, 0, 4000};";
    let user = "extern int table[], *last; extern long common; extern short small[]; static volatile char flags[9];
        static const char *volatile text = &\"abc\"[1];
        long entry(long n) { flags[3] = 5; common = n; return table[1] + *last + small[2] + flags[3] + *text + common; }";
    let build = Build::new(triple);
    build
        .write("data.c", data)
        .write("user.c", user)
        .write("a.toml", "object = ['user.o', 'data.a']\nargs = [2]\nexpect.result = 4425");
    build.run("clang-19 --target=$T -O2 -g -fcommon -c data.c user.c; llvm-ar-19 rc data.a data.o");
    build.jitrig("run a.toml").exits(0);
}

#[rstest]
fn a_missing_root_is_found_in_a_mach_o_object(#[values(MAC_X86_64, MAC_ARM64)] triple: &'static str) {
    let build = Build::new(triple);
    build.statepoints("$LLVM/src/hidden_int.ll", "-O2", "a.o");
    build.jitrig("check a.o --arg 5").exits(1).says("error[missing-root]: `entry`");
}

#[rstest]
fn a_coff_object_is_verified_and_never_run(#[values(WINDOWS_X86_64, WINDOWS_ARM64)] triple: &'static str) {
    let build = Build::new(triple);
    let in_registers = "-O2 -max-registers-for-gc-values=8 -fixup-allow-gcptr-in-csr";
    build.statepoints("$LLVM/src/evaluator.c", in_registers, "right.o").statepoints(
        "$LLVM/src/hidden_int.ll",
        "-O2",
        "wrong.o",
    );
    build.jitrig("maps --verify right.o").exits(0).says("26 records");
    build.jitrig("verify right.o").exits(0);
    build.jitrig("verify wrong.o").exits(1).says("missing-root");
    build.jitrig("check right.o").exits(2).says("a COFF object from LLVM for Windows");
}

#[rstest]
#[case(
    MAC_ARM64,
    "ld64.lld-19 -arch arm64 -platform_version macos 11 11 -e _entry a.o -o linked",
    "a linked Mach-O file"
)]
#[case(WINDOWS_X86_64, "lld-link-19 /entry:entry /subsystem:console a.o /out:linked", "a linked PE file")]
fn a_linked_file_is_refused_by_name(#[case] triple: &'static str, #[case] link: &str, #[case] text: &str) {
    let build = Build::new(triple);
    build.write("a.c", "int entry(void) { return 0; }").run("clang-19 --target=$T -c a.c -o a.o").run(link);
    for command in ["check linked", "maps linked", "verify linked"] {
        build.jitrig(command).exits(2).says(text);
    }
}

#[rstest]
fn a_damaged_object_is_judged_or_refused(
    #[values(MAC_X86_64, MAC_ARM64, WINDOWS_X86_64, WINDOWS_ARM64)] triple: &'static str,
) {
    let build = Build::new(triple);
    build.statepoints("$LLVM/src/closures.ll", "-O2", "a.o");
    let bytes = std::fs::read(build.folder.path().join("a.o")).unwrap();
    assert_withstands_damage(&bytes, 0..bytes.len(), 400);
}
