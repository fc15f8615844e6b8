//! Compiles programs with LLVM, in the forms that people ship, and checks them.

mod containers;
mod conventions;
mod oddities;

use rstest::rstest;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Output, jitrig_in, prepare};

const X86_64: &str = "x86_64-linux-gnu";
const ARM64: &str = "aarch64-linux-gnu";
const A32: &str = "armv7-linux-gnueabihf";
const THUMB: &str = "thumbv7-linux-gnueabihf";

/// What `start.c` returns for 5, on top of the tree's 57.
const START: &str = "--entry start --arg 5 --expect 1111168";

/// A folder to compile in.
struct Build {
    folder: TempDir,
    triple: &'static str,
}

impl Build {
    fn new(triple: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Build { folder, triple }
    }

    /// Runs a shell command, with `$T` the triple, `$HERE` this folder and `$LLVM` the corpus's.
    fn run(&self, command: &str) -> &Self {
        let (triple, here) = (self.triple, "$HARNESS/tests/suite/llvm");
        prepare(self.folder.path(), &format!("T={triple} HERE={here} LLVM=$CORPUS/llvm\n{command}"));
        self
    }

    fn statepoints(&self, source: &str, flags: &str, object: &str) -> &Self {
        self.run(&format!(
            r#""$LLVM/statepoints.sh" "{source}" $T | llc-19 -mtriple=$T -filetype=obj {flags} -o {object}"#
        ))
    }

    /// `start.o` and `library.o`, which have no maps, and `tree.o`, which has.
    fn program(&self, flags: &str) -> &Self {
        // Clang does not take the mode from the triple.
        let mode = if self.triple == THUMB { "-mthumb" } else { "" };
        self.run(&format!(r#"clang-19 --target=$T {mode} -O2 -c {flags} "$HERE/start.c" "$HERE/library.c""#));
        if [A32, THUMB].contains(&self.triple) {
            // A32 whatever the rest is, so that Thumb code calls across modes.
            self.run(&format!(
                r#"cp "$LLVM/src/tree32.ll" . && llc-19 -mtriple={A32} -filetype=obj tree32.ll -o tree.o"#
            ))
        } else {
            self.statepoints("$LLVM/src/tree.ll", "-relocation-model=pic", "tree.o")
        }
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.folder.path().join(name), bytes).unwrap();
        self
    }

    /// Overwrites bytes of a file, `offset` past the start of the first place that holds `find`.
    fn edit(&self, name: &str, find: &[u8], offset: usize, new: &[u8]) -> &Self {
        let mut bytes = std::fs::read(self.folder.path().join(name)).unwrap();
        let start = bytes.windows(find.len()).position(|part| part == find).unwrap() + offset;
        bytes[start..][..new.len()].copy_from_slice(new);
        self.write(name, bytes)
    }

    /// Assembles `a.o`, and writes a case for it with these further lines.
    fn assemble(&self, text: &str, case: &str) -> &Self {
        self.write("a.s", text).write("a.toml", format!("object = 'a.o'\n{case}"));
        self.run("llvm-mc-19 -triple=$T -filetype=obj a.s -o a.o")
    }

    fn jitrig(&self, args: &str) -> Output {
        jitrig_in(self.folder.path(), args.split(' '))
    }

    /// Checks the files as one program, and returns its run.
    #[track_caller]
    fn passes(&self, args: &str) -> Value {
        let report = self.jitrig(&format!("check --format json {args}"));
        let report = report.exits(0).json();
        assert_eq!(report["summary"]["passed"], 1);
        report["runs"][0].clone()
    }
}

#[rstest]
fn no_flag_raises_a_false_alarm(
    #[values(X86_64, ARM64)] triple: &'static str,
    #[values(("evaluator.c", 97404), ("avl.c", 467878))] program: (&str, u64),
) {
    let (source, result) = program;
    let build = Build::new(triple);
    build.run(&format!(
        r#""$LLVM/statepoints.sh" "$LLVM/src/{source}" $T >unwind.ll
        opt-19 -S -passes=forceattrs -force-attribute=nounwind -force-remove-attribute=uwtable unwind.ll >nounwind.ll"#
    ));
    let in_registers = "-max-registers-for-gc-values=8 -fixup-allow-gcptr-in-csr";
    let variants = [
        "unwind.ll -O0 -frame-pointer=all".to_owned(),
        "unwind.ll -O3 -code-model=large".to_owned(),
        "nounwind.ll -O0 -relocation-model=pic".to_owned(),
        format!("nounwind.ll -O2 {in_registers}"),
    ];
    for flags in variants {
        build.run(&format!("llc-19 -filetype=obj {flags} -o a.o"));
        build.passes(&format!("a.o --arg 5 --expect {result}"));
        build.jitrig("maps --verify a.o").exits(0);
    }
}

#[rstest]
#[case(X86_64, "-fno-pic -fno-asynchronous-unwind-tables")]
#[case(X86_64, "-fpie -fstack-protector-all")]
#[case(X86_64, "-fpic -fno-plt -ffunction-sections -fdata-sections")]
#[case(X86_64, "-fpic -mtls-dialect=gnu2")]
#[case(X86_64, "-fpic -mcmodel=large")]
#[case(ARM64, "-fno-pic -fno-asynchronous-unwind-tables -fno-unwind-tables")]
#[case(ARM64, "-fpic -mbranch-protection=standard -fstack-protector-all")]
#[case(ARM64, "-fpic -mcmodel=tiny")]
#[case(ARM64, "-fno-pic -mcmodel=large -ftls-model=local-exec")]
#[case(A32, "-fno-pic -mtp=soft")]
#[case(A32, "-fpic -g")]
#[case(THUMB, "-fno-pic")]
#[case(THUMB, "-fpic -ffunction-sections")]
fn objects_are_linked(#[case] triple: &'static str, #[case] flags: &str) {
    let build = Build::new(triple);
    (build.program(flags)).passes(&format!("start.o library.o tree.o {START}"));
}

#[rstest]
fn linked_files_are_loaded(#[values(X86_64, ARM64, A32, THUMB)] triple: &'static str) {
    let build = Build::new(triple);
    build.program("-fpic");
    build.run(
        r#"clang-19 --target=$T -O2 -fpic -c "$HERE/runtime.c"
        clang-19 --target=$T -O2 -fno-pic -DDYNAMIC -c "$HERE/start.c" -o fixed.o
        link() { ld.lld-19 -z notext -z undefs --allow-shlib-undefined "$@"; }
        link -shared -z pack-relative-relocs start.o library.o tree.o -o whole.so
        link -shared library.o -o library.so
        link -shared tree.o -o tree.so
        link -e start -pie start.o library.o tree.o runtime.o -o pie
        link -e start fixed.o tree.o library.so -o dynamic"#,
    );
    for files in ["whole.so", "fixed.o library.so tree.so", "pie", "dynamic library.so"] {
        let run = build.passes(&format!("{files} {START}"));
        assert_eq!(run["safepoints"]["reached"], 8, "{files}");
    }
}

#[rstest]
fn a_variable_that_no_file_defines_is_named(#[values(X86_64, ARM64, THUMB)] triple: &'static str) {
    let build = Build::new(triple);
    build
        .program("-fpic")
        .run(r#"echo 'long bump(long by) { return by; }' | clang-19 --target=$T -c -xc - -o bump.o"#);
    let report = build.jitrig(&format!("check start.o bump.o tree.o {START}"));
    report.exits(2).says("a variable that no file defines: `scale`");
}

#[test]
fn an_archive_gives_the_members_that_are_needed() {
    let build = Build::new(X86_64);
    build.program("-fpic").run(
        r#"cp "$LLVM/obj/hidden_int-x86-64.o" unused.o
        llvm-ar-19 rcS all.a library.o tree.o start.o unused.o"#,
    );
    let run = build.passes(&format!("all.a {START}"));
    assert_eq!(run["safepoints"]["total"], 8);
    let misspelt = build.jitrig("check all.a --entry strat").exits(2);
    misspelt.says("no member defines `strat`; did you mean `start`?");
    let listing = build.jitrig("maps all.a").exits(0);
    listing.says("all.a(tree.o): make").says("all.a(unused.o): entry");
}

#[rstest]
fn only_the_kept_copy_of_a_function_has_maps(#[values(X86_64, ARM64)] triple: &'static str) {
    let build = Build::new(triple);
    build
        .statepoints("$HERE/weak_copy.ll", "-relocation-model=pic", "weak.o")
        .statepoints("$HERE/strong_copy.ll", "-relocation-model=pic", "strong.o")
        .run("ld.lld-19 -shared -z notext weak.o strong.o -o both.so")
        .run("llvm-objcopy-19 --strip-all --keep-section=.llvm_stackmaps both.so stripped.so");
    for files in ["weak.o strong.o", "strong.o weak.o", "both.so", "stripped.so"] {
        let run = build.passes(&format!("{files} --arg 4 --expect 8"));
        assert_eq!(run["safepoints"]["reached"], 5, "{files}");
    }
    build.jitrig("maps --verify both.so").exits(0);
}

#[rstest]
fn patch_sites_have_their_extents(#[values(X86_64, ARM64)] triple: &'static str) {
    let build = Build::new(triple);
    build.statepoints("$HERE/sites.ll", "-O2", "sites.o");
    let document = build.jitrig("maps --format json sites.o").exits(0).json();
    let functions = document["functions"].as_array().unwrap().iter();
    let records = functions.flat_map(|function| function["records"].as_array().unwrap());
    let sites: Vec<_> = records
        .map(|record| format!("{} {}", record["kind"].as_str().unwrap(), record["reserved"]))
        .collect();
    assert_eq!(sites, ["stackmap 8", "patchpoint 20", "patchpoint 16", "statepoint 16"]);
}

#[test]
fn a_wrong_unwind_table_in_dead_code_is_no_problem() {
    let build = Build::new(X86_64);
    build.run(r#"opt-19 -passes=rewrite-statepoints-for-gc "$HERE/dead.ll" | llc-19 -O0 -mtriple=$T -filetype=obj -o dead.o"#);
    build.jitrig("verify dead.o").exits(0).says("1 of 2 safepoints verified");
    build.jitrig("maps --verify dead.o").exits(0).says("2 records, 0 problems");
}

#[rstest]
fn a_finding_has_its_source_line(#[values("-gdwarf-4", "-gdwarf-5")] debug: &str) {
    let build = Build::new(ARM64);
    build.run(&format!(
        r#"cp "$HERE/hidden.c" .
        "$LLVM/statepoints.sh" hidden.c $T 'function(mem2reg)' {debug} -I "$LLVM/src" |
            llc-19 -filetype=obj -relocation-model=pic -o hidden.o
        ld.lld-19 -shared -z notext hidden.o -o hidden.so"#
    ));
    for file in ["hidden.o", "hidden.so"] {
        let report = build.jitrig(&format!("check --format json {file}"));
        let finding = &report.exits(1).json()["runs"][0]["findings"][0];
        assert_eq!(finding["source"], "hidden.c:6", "{finding}");
        assert_eq!(finding["used_at"]["source"], "hidden.c:7", "{finding}");

        let log = build.jitrig(&format!("check --sarif /dev/stderr {file}")).exits(1).stderr;
        let log: serde_json::Value = serde_json::from_str(&log).unwrap();
        let result = &log["runs"][0]["results"][0];
        let last = result["codeFlows"][0]["threadFlows"][0]["locations"].as_array().unwrap().last().unwrap();
        for (location, line) in [(&result["locations"][0], 6), (&last["location"], 7)] {
            assert_eq!(location["physicalLocation"]["artifactLocation"]["uri"], "hidden.c");
            assert_eq!(location["physicalLocation"]["region"]["startLine"], line);
        }
    }
}

#[rstest]
fn a_source_is_found_from_where_it_was_compiled(
    #[values("-gdwarf-4", "-gdwarf-5")] debug: &str,
    #[values(("src", "hidden.c"), ("build", "../src/hidden.c"))] compiled: (&str, &str),
) {
    let (build, (folder, source)) = (Build::new(ARM64), compiled);
    build.run(&format!(
        r#"mkdir -p old/src old/build && cp "$HERE/hidden.c" old/src && cd old/{folder}
        "$LLVM/statepoints.sh" {source} $T 'function(mem2reg)' {debug} -I "$LLVM/src" |
            llc-19 -filetype=obj -relocation-model=pic -o ../../hidden.o
        cd ../.. && ld.lld-19 -shared -z notext hidden.o -o hidden.so"#
    ));
    for (change, found) in
        [("true", "old/src/hidden.c"), ("mv old/src .", "src/hidden.c"), ("rm -r src", source)]
    {
        build.run(change);
        for file in ["hidden.o", "hidden.so"] {
            build.jitrig(&format!("check {file}")).exits(1).says(&format!("--> {found}:6"));
        }
    }
}

/// Runs an entry of `helpers.c`, which has no safepoints, as a case.
fn run_helpers(triple: &'static str, entry: &str, rest: &str) -> Output {
    let build = Build::new(triple);
    build.run(r#"clang-19 --target=$T -O1 -c "$HERE/helpers.c""#);
    let case = format!("format = 1\nobject = 'helpers.o'\nentry = '{entry}'\n{rest}");
    build.write("case.toml", case).jitrig("run case.toml")
}

#[rstest]
fn the_compilers_own_helpers_are_supplied(
    #[values(X86_64, ARM64, THUMB, "armv7-none-eabihf")] triple: &'static str,
) {
    run_helpers(triple, "helpers", "expect.result = 14").exits(0);
}

#[test]
fn a_helper_that_divides_by_zero_is_a_crash() {
    let run = run_helpers(A32, "quotient", "args = [0]");
    run.exits(1).says("divides by zero");
}

#[test]
fn an_undefined_variable_is_named_when_an_import_reads_it() {
    let run = run_helpers(ARM64, "copies_undefined", "args = [8]");
    run.exits(2).says("no file defines: `nowhere`");
}

#[test]
fn an_entry_that_is_given_no_argument_gets_zero() {
    let build = Build::new(X86_64);
    build.statepoints("$LLVM/src/alloca_root.ll", "", "root.o");
    assert_eq!(build.passes("root.o")["result"], "0");
}

#[rstest]
#[case("check pipe", "it is a pipe")]
#[case("maps pipe", "it is empty")]
fn a_pipe_with_no_writer_is_not_waited_for(#[case] args: &str, #[case] text: &str) {
    let build = Build::new(X86_64);
    build.run("mkfifo pipe").jitrig(args).exits(2).says(text);
}
