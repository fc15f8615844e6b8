//! Calling conventions other than C's, at calls whose callee `verify` cannot see.

use rstest::rstest;

use super::{ARM64, Build, X86_64};

/// Compiles `a.o`, after `edit` has been made to the source.
fn compile(triple: &'static str, convention: &str, edit: &str, flags: &str) -> Build {
    let build = Build::new(triple);
    build.run(&format!(r#"sed -e '{edit}' -e 's/ CC / {convention} /' "$HERE/conventions.ll" >a.ll"#));
    build.statepoints("a.ll", flags, "a.o");
    build
}

/// Not at `-O0`, where LLVM 19 for ARM64 reloads a slot before it has taken back what the callee popped.
#[rstest]
fn correct_code_is_verified_whole_and_a_lost_root_is_found(
    #[values(X86_64, ARM64)] triple: &'static str,
    #[values(("tailcc", ""), ("fastcc", ""), ("fastcc", "-tailcallopt"))] convention: (&str, &str),
    #[values("-O2", "-O2 -frame-pointer=all")] level: &str,
) {
    let build = compile(triple, convention.0, "", &format!("{level} {}", convention.1));
    build.passes("a.o --arg 5 --expect 20");
    build.jitrig("verify a.o").exits(0).says("10 of 10 safepoints verified; 0 suspects");

    let mutants =
        build.jitrig("mutate --static --fault drop-root --gc move a.o --arg 5 --format json").json();
    // The first two of `entry` are at the calls in question.
    let of_entry =
        mutants["runs"][0]["mutants"].as_array().unwrap().iter().filter(|one| one["function"] == "entry");
    assert_eq!(Vec::from_iter(of_entry.take(2).map(|one| &one["verify"])), ["error", "error"]);
}

#[test]
fn a_callee_that_pops_with_no_record_to_say_so_is_not_blamed_on_the_maps() {
    let leaf = r#"/%b = call/s/$/ "gc-leaf-function"/"#;
    let report = compile(X86_64, "tailcc", leaf, "-O2").jitrig("verify a.o").exits(0);
    report.says("sp does not balance, as if a callee popped its arguments (entry)");
}

#[rstest]
fn what_a_callee_keeps_raises_no_false_alarm(
    #[values(X86_64, ARM64)] triple: &'static str,
    #[values("", "-max-registers-for-gc-values=8 -fixup-allow-gcptr-in-csr")] flags: &str,
) {
    let build = Build::new(triple);
    build.statepoints("$HERE/callees.ll", flags, "a.o").passes("a.o --arg 5 --expect 26");
    build.jitrig("verify a.o").exits(0).says("9 of 9 safepoints verified; 0 suspects");
}

#[rstest]
fn outlined_code_is_followed_as_its_callers(#[values(X86_64, ARM64)] triple: &'static str) {
    let build = Build::new(triple);
    build.run(
        r#""$LLVM/statepoints.sh" "$LLVM/src/avl.c" $T 'default<Oz>' -Oz >a.ll
        sed -E 's/^(define .*) gc "/\1 noredzone gc "/' a.ll |
            llc-19 -filetype=obj -enable-machine-outliner -outliner-benefit-threshold=0 -o a.o
        llvm-nm-19 a.o | grep -q OUTLINED_FUNCTION"#,
    );
    build.passes("a.o --arg 5 --expect 467878");
    build.jitrig("verify a.o").exits(0).says("; 0 suspects");
}
