//! The static verifier on callees that have conventions of their own.

use rstest::rstest;

use crate::verify_rules::{judge, kinds};

/// The errors in `body`, which calls `stub`. That has a frame, and may have a call that returns to `inner`.
fn findings(body: &str, stub: &str, records: &[&str]) -> Vec<String> {
    let stub = format!(
        "stub: sub sp, sp, #32; str x30, [sp, #24]; {stub}; ldr x30, [sp, #24]; add sp, sp, #32; ret"
    );
    kinds(&judge("arm64", &format!("{body}|{stub}"), records, ""), "findings")
}

#[rstest]
#[case::kept_for_the_caller("roots = ['R']", "saved = { R = 'sp+8' }", &[])]
#[case::kept_as_its_own("", "roots = ['sp+8']", &[])]
#[case::omitted_by_the_caller("", "saved = { R = 'sp+8' }", &["missing-root R"])]
#[case::omitted_by_the_stub("roots = ['R']", "", &["missing-root sp+8"])]
#[case::another_copy("roots = ['R']", "saved = { R = 'sp+0' }", &["missing-root sp+8"])]
fn a_reference_that_a_stub_saves_is_listed_by_one_map_or_the_other(
    #[values("x0", "x1", "x9")] reg: &str,
    #[case] outer: &str,
    #[case] inner: &str,
    #[case] expected: &[&str],
) {
    let named = |text: &str| text.replace('R', reg);
    let (body, stub) =
        ("mov R, x0; bl stub; at: ldr x0, [R]", "stp R, R, [sp]; bl gc_poll; inner: ldr R, [sp, #8]");
    let found = findings(
        &named(body),
        &named(stub),
        &[&named(&format!("at: {outer}")), &named(&format!("inner: {inner}"))],
    );
    assert_eq!(found, Vec::from_iter(expected.iter().map(|text| named(text))));
}

#[rstest]
#[case::by_itself("mov x9, #1", &["bad-root x9"])]
#[case::by_its_callee("bl floor", &["bad-root x9"])]
#[case::by_unknown_code("blr x19; nop", &[])]
#[case::another("mov x10, #1", &[])]
fn a_listed_register_that_the_callee_overwrites_is_no_root(#[case] stub: &str, #[case] expected: &[&str]) {
    assert_eq!(findings("mov x9, x0; bl stub; at: ldr x0, [x9]", stub, &["at: roots = ['x9']"]), expected);
}

#[rstest]
fn a_result_is_followed_in_any_register(#[values("x1", "x9")] reg: &str) {
    let body = format!(
        "mov {reg}, x0; bl stub; at: str {reg}, [sp]; bl gc_poll; polled: ldr x0, [sp]; ldr x0, [x0]"
    );
    let stub = format!("bl gc_alloc; new: str x0, [sp]; bl gc_poll; inner: ldr {reg}, [sp]; mov x0, #0");
    let with = |outer: &str, inner: &str| findings(&body, &stub, &["at:", "new:", outer, inner]);
    assert!(with("polled: roots = ['sp+0']", "inner: roots = ['sp+0']").is_empty());
    for omitted in [with("polled:", "inner: roots = ['sp+0']"), with("polled: roots = ['sp+0']", "inner:")] {
        assert_eq!(omitted, ["missing-root sp+0"]);
    }
}

#[rstest]
fn an_argument_that_merely_comes_back_is_a_result(#[values("x0", "x1")] reg: &str) {
    assert!(findings(&format!("mov {reg}, x0; bl stub; at: ldr x0, [{reg}]"), "nop", &["at:"]).is_empty());
}

#[rstest]
#[case("at:", &["missing-root sp+8"])]
#[case("at: roots = ['sp+8']", &[])]
fn a_new_object_is_still_one_after_a_barrier(#[case] record: &str, #[case] expected: &[&str]) {
    let body = "bl stub; str x0, [sp, #8]; bl gc_poll; at: ldr x0, [sp, #8]; ldr x0, [x0]";
    assert_eq!(findings(body, "nop", &[record]), expected);
}

#[rstest]
#[case("x9", &["missing-root sp+0"])]
#[case("x10", &[])]
fn an_argument_is_followed_in_any_register(#[case] read: &str, #[case] expected: &[&str]) {
    let stub = format!("ldr x0, [{read}]");
    assert_eq!(findings("bl gc_poll; at: ldr x9, [sp]; bl stub; nop", &stub, &["at:"]), expected);
}

#[rstest]
#[case("cbz x19, 1f; mov x9, #0; 1: nop", &[])]
#[case("cbz x19, 1f; mov x9, #1; 1: nop", &["bad-root sp+0"])]
fn a_stub_may_give_a_reference_back_or_null(#[case] stub: &str, #[case] expected: &[&str]) {
    let body = "mov x9, x0; bl stub; str x9, [sp]; bl gc_poll; at: mov x0, #0";
    assert_eq!(findings(body, stub, &["at: roots = ['sp+0']"]), expected);
}

#[rstest]
#[case("at: roots = ['sp+8']", &[])]
#[case("at:", &["missing-root sp+8"])]
fn outlined_code_works_on_its_callers_frame(#[case] record: &str, #[case] expected: &[&str]) {
    let body = "bl OUTLINED_FUNCTION_0; bl gc_poll; at: bl OUTLINED_FUNCTION_1; nop\
                |OUTLINED_FUNCTION_0: str x0, [sp, #8]; ret; OUTLINED_FUNCTION_1: ldr x0, [sp, #8]; b memset";
    assert_eq!(kinds(&judge("arm64", body, &[record], ""), "findings"), expected);
}

#[test]
fn a_stub_that_is_called_through_a_table_may_keep_every_register() {
    let body = "mov x9, x0; blr x19; str x9, [sp]; bl gc_poll; at: mov x0, #0";
    let run = judge("arm64", body, &["at: roots = ['sp+0']"], "");
    assert!(kinds(&run, "findings").is_empty());
    assert_eq!(kinds(&run, "suspects"), ["bad-root sp+0"]);
}

#[rstest]
#[case("sp+0", &[])]
#[case("sp+8", &["bad-root sp+8"])]
fn a_function_pops_what_the_one_that_it_jumps_to_pops(#[case] root: &str, #[case] expected: &[&str]) {
    let body =
        "push 0; call first; call gc_poll; at: xor eax, eax|first: jmp second; .globl second; second: ret 8";
    assert_eq!(
        kinds(&judge("x86-64", body, &[&format!("at: roots = ['{root}']")], ""), "findings"),
        expected
    );
}
