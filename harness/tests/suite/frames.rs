//! The stack walk and the call watch, where a corpus case cannot say enough: what is not checkable,
//! and that nothing depends on how long the program has run.

use std::fs;

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixtures::runs;
use crate::support::{corpus, folder_with, jitrig_in, run_case};

/// The case with a long loop, and then a jump, before its entry.
fn after_a_warm_up(case: &str) -> String {
    let mut case: toml::Table = case.parse().unwrap();
    let asm = case["asm"].as_str().unwrap();
    let warm_up = match case["isa"].as_str().unwrap() {
        "arm" => "movw r12, #30000\n 9: subs r12, r12, #1\n bne 9b\n b entry",
        "arm64" => "mov x16, #30000\n 9: subs x16, x16, #1\n b.ne 9b\n b entry",
        _ => "mov r11, 30000\n 9: dec r11\n jnz 9b\n jmp entry",
    };
    case["asm"] = format!("{asm}\n.text\n.balign 4\nwarm_up: {warm_up}").into();
    case.insert("entry".into(), "warm_up".into());
    case.to_string()
}

#[rstest]
fn a_warm_up_changes_no_verdict(
    #[values("control", "bad-frame", "clobbered-register", "missing-map")] topic: &str,
) {
    let folder = folder_with(&[]);
    let cases = Vec::from_iter(corpus().join("maps").join(topic).read_dir().unwrap().flatten());
    for case in &cases {
        let late = after_a_warm_up(&fs::read_to_string(case.path()).unwrap());
        fs::write(folder.path().join(case.file_name()), late).unwrap();
    }
    let report = jitrig_in(folder.path(), ["run", ".", "--format=json"]).exits(0).json();
    assert_eq!(report["summary"]["passed"], cases.len());
}

#[rstest]
fn a_saved_register_that_cannot_be_told_from_a_copy_is_not_checkable(
    #[values("arm", "thumb-arm", "arm64", "x86-64")] isa: &str,
    #[values("auto", "move")] gc: &str,
) {
    let folder = corpus().join("maps/unwinding");
    let case = fs::read_to_string(folder.join(format!("no-table-{isa}.toml"))).unwrap();
    let mut case: toml::Table = case.parse().unwrap();
    case["object"] = folder.join(case["object"].as_str().unwrap()).to_str().unwrap().into();
    case["sweep"]["helper"] = vec!["copying"].into();
    run_case(&case.to_string(), &["--gc", gc])
        .exits(2)
        .says("no unwind information that says where its caller's");
}

/// `entry` makes an object and resumes a coroutine twice, which runs `body` and yields in between.
fn coroutine(body: &str, after: &str, records: &str) -> String {
    format!(
        "isa = 'arm64'\nexpect.result = 0\nsafepoint = [{records}]\nasm = '''
        entry: stp x19, x30, [sp, #-16]!\n adr x9, start\n adr x10, top - 16\n str x9, [x10, #8]
            adr x9, other\n str x10, [x9]\n mov x19, #1\n bl swap
        first: bl gc_poll
        polled: bl swap
        second: mov x0, #0\n ldp x19, x30, [sp], #16\n ret
        swap: stp x19, x30, [sp, #-16]!\n adr x9, other\n ldr x10, [x9]\n mov x11, sp\n str x11, [x9]
            mov sp, x10\n ldp x19, x30, [sp], #16\n ret
        start: stp xzr, xzr, [sp, #-16]!\n mov x19, #2\n {body}\n bl swap\n {after}\n bl swap\n brk #0
        .data\n .balign 16\n other: .quad 0, 0\n stack: .space 512\n top:\n'''"
    )
}

const POLLED: &str = "{ at = 'polled', frame = 16, saved = { x19 = 'sp+0' } }";

#[test]
fn a_switch_of_stacks_is_no_clobber() {
    run_case(&coroutine("", "", POLLED), &[]).exits(0);
}

#[test]
fn a_second_stack_that_leads_to_no_caller_is_not_checkable() {
    let case = coroutine("bl gc_poll\n inner:", "", &format!("{POLLED}, {{ at = 'inner', frame = 16 }}"));
    run_case(&case, &[]).exits(2).says("is on a second stack");
}

#[test]
fn a_reference_on_a_suspended_stack_is_no_maps_fault() {
    let case = coroutine(
        "str x12, [sp]",
        "ldr x0, [sp]\n ldr x0, [x0]",
        &format!("{POLLED}, {}", POLLED.replace("polled", "made")),
    );
    let case = case.replacen("-16]!", "-16]!\n mov x0, #0\n mov x1, #8\n bl gc_alloc\n made: mov x12, x0", 1);
    run_case(&case, &[]).exits(2).says("a second stack that is suspended");
}

#[test]
fn a_stack_in_the_heap_is_not_checkable() {
    let case = "isa = 'arm64'\nasm = '''
        entry: stp x19, x30, [sp, #-16]!\n mov x0, #0\n mov x1, #512\n bl gc_alloc
        made: mov x19, sp\n add sp, x0, #256\n bl gc_poll\n polled: brk #0\n'''
        safepoint = [{ at = 'made', frame = 16 }, { at = 'polled', frame = 'x19+16' }]";
    run_case(case, &[]).exits(2).says("on a stack inside a heap object");
}

#[rstest]
#[case("sp+0", json!([]))]
#[case("sp+8", json!(["bad-frame"]))]
fn the_innermost_frames_of_a_very_deep_stack_are_judged(#[case] slot: &str, #[case] kinds: Value) {
    let case = format!(
        "isa = 'arm64'\nargs = [270000]\nexpect.result = 0\nasm = '''
        entry: stp x19, x30, [sp, #-16]!\n mov x19, x0\n subs x0, x0, #1\n b.eq 1f\n bl entry
        nested: ldp x19, x30, [sp], #16\n mov x0, #0\n ret\n 1: bl gc_poll\n polled: b nested\n'''
        safepoint = [{{ at = 'nested', frame = 16, saved = {{ x19 = 'sp+0' }} }},
            {{ at = 'polled', frame = 16, saved = {{ x19 = '{slot}' }} }}]"
    );
    let report = run_case(&case, &["--format=json"]).json();
    let findings = runs(&report)[0]["findings"].as_array().unwrap().iter();
    assert_eq!(Value::from_iter(findings.map(|finding| finding["kind"].clone())), kinds);
    assert_eq!(report["summary"]["errors"], 0);
}
