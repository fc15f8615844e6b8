//! What a visit leaves out to save time hides no fault.

use rstest::rstest;

use crate::support::run_case;

/// The kind of the first finding, or `pass`. Lines of `code` are parted by semicolons.
fn verdict(isa: &str, code: &str, rest: &str) -> String {
    let case = format!("isa = '{isa}'\nasm = '''\n{}\n'''\n{rest}", code.replace(';', "\n"));
    let run = run_case(&case, &["--format=json"]).json()["runs"][0].take();
    run["findings"][0]["kind"].as_str().or(run["status"].as_str()).unwrap().to_owned()
}

const ENTER: &str = "entry: sub sp, sp, #32; stp x19, x30, [sp, #16]";
const LEAVE: &str = "ldp x19, x30, [sp, #16]; add sp, sp, #32; ret";
const POLLED: &str = "expect.result = 1\n[[safepoint]]\nat = 'polled'\nframe = 32";

#[rstest]
#[case("cbz x19, other", "clobbered-register")]
#[case("cbnz x19, other", "pass")]
fn flags_are_spoilt_though_another_path_sets_them(#[case] branch: &str, #[case] expected: &str) {
    let code = format!(
        "{ENTER}; mov x19, #1; cmp x19, #1; bl gc_poll; polled: {branch}; join: cset x0, eq; {LEAVE}
         other: cmp x19, #1; b join"
    );
    assert_eq!(verdict("arm64", &code, POLLED), expected);
}

#[rstest]
#[case("tst r4, #1", "clobbered-register")]
#[case("cmp r4, #2", "pass")]
fn a_test_of_bits_leaves_the_spoilt_carry(#[case] test: &str, #[case] expected: &str) {
    let code = format!(
        "entry: push {{r4-r10, lr}}; mov r4, #1; cmp r4, #2; bl gc_poll; polled: {test}
         movcc r0, #1; movcs r0, #0; pop {{r4-r10, pc}}"
    );
    assert_eq!(verdict("arm", &code, POLLED), expected);
}

/// The second pass runs `new` in place of the instruction at `site`.
#[rstest]
fn code_that_has_changed_is_judged_as_it_is_now(
    #[values("ldr w1, [x1]; str w1, [x0]; mov x1, #4; bl flush_icache", "mov x2, #4; bl memcpy")] patch: &str,
    #[values(
        ("cmp x19, x19; bl gc_poll; polled: site: cmp x19, x19; cset x0, eq", "nop", "clobbered-register"),
        ("cmp x19, x19; bl gc_poll; polled: site: cmp x19, x19; cset x0, eq", "cmp xzr, xzr", "pass"),
        ("mov x0, #1; site: nop; bl gc_poll; polled: fmov x0, d16", "fmov d16, x0", "clobbered-register")
    )]
    case: (&str, &str, &str),
) {
    let (body, new, expected) = case;
    let code = format!(
        "{ENTER}; mov x19, #0; again: {body}; cbnz x19, done; mov x19, #1; adr x0, site; adr x1, new; {patch}; b again
         done: {LEAVE}; new: {new}"
    );
    assert_eq!(verdict("arm64", &code, POLLED), expected);
}

#[rstest]
#[case("nop", "bad-root")]
#[case("mov qword ptr [rsp + 56], 0", "pass")]
fn an_unaligned_call_leaves_unwritten_slots_recognisable(#[case] write: &str, #[case] expected: &str) {
    let code = format!(
        "entry: sub rsp, 24; call gc_poll; polled: sub rsp, 4; call floor; add rsp, 4; sub rsp, 64; {write}
         call gc_poll; deeper: add rsp, 88; mov eax, 1; ret"
    );
    let deeper = "[[safepoint]]\nat = 'deeper'\nframe = 96\nroots = ['sp+56']";
    assert_eq!(
        verdict("x86-64", &code, &format!("runtime.outside_heap = true\n{POLLED}\n{deeper}")),
        expected
    );
}

/// At one late visit, an outer frame's root is what `late` makes it, and the stack is as before.
#[rstest]
#[case::moved("add x19, x19, #8", "bad-root")]
#[case::overwritten("str x20, [x19]", "bad-root")]
#[case::unchanged("nop", "pass")]
fn a_root_behind_a_pointer_is_checked_in_a_frame_that_has_not_changed(
    #[case] late: &str,
    #[case] expected: &str,
) {
    let code = format!(
        "entry: stp x19, x20, [sp, #-32]!; str x30, [sp, #24]; sub sp, sp, #1024; mov x20, #3000
         again: adr x19, shadow; str xzr, [x19]; cmp x20, #1000; b.ne 1f; {late}; 1: bl inner
         called: subs x20, x20, #1; b.ne again; add sp, sp, #1024; ldr x30, [sp, #24]; ldp x19, x20, [sp], #32
         mov x0, #1; ret
         inner: sub sp, sp, #32; str x30, [sp, #24]; bl gc_poll; polled: ldr x30, [sp, #24]; add sp, sp, #32; ret
         .data; .balign 8; shadow: .quad 0, 5"
    );
    let called = "[[safepoint]]\nat = 'called'\nframe = 1056\nroots = ['x19+0']";
    assert_eq!(verdict("arm64", &code, &format!("{POLLED}\n{called}")), expected);
}

#[rstest]
#[case("'sp+0'", "missing-root")]
#[case("'sp+0', 'sp+8'", "pass")]
fn a_late_omission_shows_in_the_low_half_of_an_address(#[case] roots: &str, #[case] expected: &str) {
    let code = format!(
        "{ENTER}; mov x0, #0; mov x1, #8; bl gc_alloc; new: str x0, [sp]; mov x19, #1000
         again: ldr x0, [sp]; cmp x19, #300; csel x0, x0, xzr, eq; str x0, [sp, #8]; bl gc_poll
         polled: ldp x0, x1, [sp]; cmp x19, #300; ccmp w0, w1, #4, eq; b.ne differ; subs x19, x19, #1; b.ne again
         mov x0, #1; differ: {LEAVE}"
    );
    let records = format!("{POLLED}\nroots = [{roots}]\n[[safepoint]]\nat = 'new'\nframe = 32");
    assert_eq!(verdict("arm64", &code, &records), expected);
}

#[rstest]
#[case("#-16", true)]
#[case("#0", false)]
fn a_result_from_below_sp_gets_a_note(#[case] slot: &str, #[case] has_note: bool) {
    let code = format!("{ENTER}; str xzr, [sp, {slot}]; bl gc_poll; polled: ldr x0, [sp, {slot}]; {LEAVE}");
    let case = format!("isa = 'arm64'\nasm = '{code}'\n[[safepoint]]\nat = 'polled'\nframe = 32");
    assert_eq!(run_case(&case, &[]).stdout.contains("was below sp"), has_note);
}
