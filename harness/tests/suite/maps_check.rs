//! The stack-map check, where a corpus case cannot say enough: long runs, deep stacks, and fields
//! of the report.

use rstest::rstest;
use serde_json::{Value, json};

use crate::support::{jitrig, run_case};

const ENTER: &str = "sub sp, sp, #48\n stp x19, x30, [sp, #32]\n";
const LEAVE: &str = "ldp x19, x30, [sp, #32]\n add sp, sp, #48\n ret\n";
const NEW: &str = "mov x0, #1\n mov x1, #8\n bl gc_alloc\n";

/// An ARM64 case whose frames all have the shape of `ENTER`. Records are a label and more keys.
fn case(asm: &str, records: &[(&str, &str)], result: u64) -> String {
    let record = |(at, keys): &(&str, &str)| {
        format!("[[safepoint]]\nat = '{at}'\nframe = 48\nsaved = {{ x19 = 'sp+32' }}\n{keys}\n")
    };
    let records: String = records.iter().map(record).collect();
    format!("isa = 'arm64'\nasm = '''\n{asm}\n'''\n{records}[expect]\nresult = {result}\n")
}

fn run(case: &str, gc: &str) -> Value {
    run_case(case, &["--gc", gc, "--format", "json"]).json()["runs"][0].take()
}

/// Each finding's kind, function and location.
fn verdict(run: &Value) -> Value {
    assert_ne!(run["status"], "error", "{run}");
    run["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|f| json!([f["kind"], f["function"], f["location"]]))
        .collect()
}

/// Polls 1,000 times with an object in sp+0. In round 700 it reads a copy made before the poll.
fn late_copy(roots: &str) -> String {
    let asm = format!(
        "entry: {ENTER} {NEW} made: str x0, [sp]\n mov x19, #0
        again: ldr x0, [sp]\n str x0, [sp, #8]\n bl gc_poll
        polled: add x19, x19, #1\n cmp x19, #700\n b.ne 1f\n ldr x0, [sp, #8]\n ldr x0, [x0]
        1: cmp x19, #1000\n b.ne again\n mov x0, #0\n {LEAVE}"
    );
    case(&asm, &[("made", ""), ("polled", roots)], 0)
}

#[rstest]
fn one_use_in_a_long_run_is_traced_to_its_visit(#[values("auto", "move")] gc: &str) {
    let failed = run(&late_copy("roots = ['sp+0']"), gc);
    assert_eq!(verdict(&failed), json!([["missing-root", "entry", "sp+8"]]));
    assert_eq!(failed["findings"][0]["visit"], 701);
    assert_eq!(verdict(&run(&late_copy("roots = ['sp+0', 'sp+8']"), gc)), json!([]));
}

#[rstest]
#[case("auto", 100..150)]
#[case("move", 1001..1002)]
#[case("off", 0..1)]
fn the_report_counts_visits_and_moves(#[case] gc: &str, #[case] moves: std::ops::Range<u64>) {
    let coverage = run(&late_copy("roots = ['sp+0', 'sp+8']"), gc)["safepoints"].take();
    assert_eq!((&coverage["reached"], &coverage["visits"]), (&json!(2), &json!(1001)));
    assert!(moves.contains(&coverage["moved"].as_u64().unwrap()), "{coverage}");
}

/// `entry` keeps an object in x19 and sp+0 under 3,000 frames that do not touch x19. At the bottom
/// `action` runs between polls, with the address of that slot in x20.
fn deep(outer_roots: &str, action: &str) -> String {
    let asm = format!(
        "entry: {ENTER} str x20, [sp, #24]\n {NEW} made: mov x19, x0\n str x0, [sp]\n mov x20, sp\n mov x0, #3000\n bl descend
        back: ldr x1, [sp]\n ldr x0, [x1]\n ldr x0, [x19]\n ldr x20, [sp, #24]\n {LEAVE}
        descend: stp x0, x30, [sp, #-16]!\n subs x0, x0, #1\n b.eq 1f\n bl descend
        nested: ldp xzr, x30, [sp], #16\n ret
        1: mov x0, #50\n 2: str x0, [sp]\n bl gc_poll
        polled: ldr x0, [sp]\n {action}\n subs x0, x0, #1\n b.ne 2b\n b nested"
    );
    let inner =
        "[[safepoint]]\nat = 'nested'\nframe = 16\n[[safepoint]]\nat = 'polled'\nframe = 16\n[expect]";
    case(&asm, &[("made", ""), ("back", outer_roots)], 0).replace("[expect]", inner)
}

#[rstest]
#[case::correct("roots = ['x19', 'sp+0']", "", json!([]))]
#[case::register_omitted("roots = ['sp+0']", "", json!([["missing-root", "entry", "x19"]]))]
#[case::slot_omitted("roots = ['x19']", "", json!([["missing-root", "entry", "sp+0"]]))]
#[case::outer_slot_spoilt_for_one_visit(
    "roots = ['x19', 'sp+0']",
    "cmp x0, #20\n b.ne 3f\n str x0, [x20]\n 3: cmp x0, #19\n b.ne 4f\n str x19, [x20]\n 4:",
    json!([["bad-root", "entry", "sp+0"]])
)]
fn skipping_unchanged_frames_hides_nothing(
    #[case] roots: &str,
    #[case] action: &str,
    #[case] expected: Value,
) {
    assert_eq!(verdict(&run(&deep(roots, action), "auto")), expected);
}

#[rstest]
#[case::inverted("mvn x19, x0", "mvn x0, x19")]
#[case::shifted("lsr x19, x0, #3", "lsl x0, x19, #3")]
#[case::biased("sub x19, x0, #2048", "add x0, x19, #2048")]
fn an_address_in_disguise_is_located(#[case] hide: &str, #[case] reveal: &str) {
    let asm =
        format!("entry: {ENTER} {NEW} made: {hide}\n bl gc_poll\n polled: {reveal}\n ldr x0, [x0]\n {LEAVE}");
    let failed = run(&case(&asm, &[("made", ""), ("polled", "")], 0), "auto");
    assert_eq!(verdict(&failed), json!([["missing-root", "entry", "x19"]]));
}

#[test]
fn a_short_run_shows_a_disguised_address_that_is_held_at_one_visit() {
    let asm = format!(
        "entry: {ENTER} {NEW} made: str x0, [sp]\n mov x19, #0
        again: ldr x0, [sp]\n mvn x0, x0\n str x0, [sp, #8]\n bl gc_poll
        polled: add x19, x19, #1\n cmp x19, #60\n b.ne again
        ldr x0, [sp, #8]\n mvn x0, x0\n ldr x0, [x0]\n {LEAVE}"
    );
    let records = [("made", ""), ("polled", "roots = ['sp+0']")];
    let failed = run(&case(&asm, &records, 0), "auto");
    assert_eq!(verdict(&failed), json!([["missing-root", "entry", "sp+8"]]));
}

#[rstest]
#[case::inside_the_other("add x19, x0, #8", "ldr x0, [x19]")]
#[case::outside_both("add x19, x0, #4096", "sub x0, x19, #4096\n ldr x0, [x0]")]
fn a_wrong_base_is_caught_though_both_objects_hold_zero(#[case] derive: &str, #[case] load: &str) {
    let asm = format!(
        "entry: {ENTER} {NEW} one: str x0, [sp]\n {NEW} two: str x0, [sp, #8]\n {derive}\n bl gc_poll\n polled: {load}\n {LEAVE}"
    );
    let paired_with = |base: &str| {
        let polled = format!("roots = ['sp+0', 'sp+8']\nderived = {{ x19 = '{base}' }}");
        verdict(&run(
            &case(&asm, &[("one", ""), ("two", "roots = ['sp+0']"), ("polled", &polled)], 0),
            "auto",
        ))
    };
    assert_eq!(paired_with("sp+0"), json!([["wrong-base", "entry", "x19"]]));
    assert_eq!(paired_with("sp+8"), json!([]));
}

#[rstest]
fn a_second_move_does_not_undo_a_wrong_base(#[values("auto", "move")] gc: &str) {
    let asm = format!(
        "entry: {ENTER} {NEW} one: str x0, [sp]\n {NEW} two: str x0, [sp, #8]\n add x19, x0, #8
        bl gc_poll\n first: bl gc_poll\n second: ldr x0, [x19]\n {LEAVE}"
    );
    let wrong = "roots = ['sp+0', 'sp+8']\nderived = { x19 = 'sp+0' }";
    let records = [("one", ""), ("two", "roots = ['sp+0']"), ("first", wrong), ("second", wrong)];
    assert_eq!(verdict(&run(&case(&asm, &records, 0), gc)), json!([["wrong-base", "entry", "x19"]]));
}

#[test]
fn a_reference_kept_only_in_a_global_is_named() {
    let asm = format!(
        "entry: {ENTER} {NEW} made: adr x1, cache\n str x0, [x1]\n bl gc_poll\n polled: ldr x0, cache\n ldr x0, [x0]\n {LEAVE} .balign 8\n cache: .quad 0"
    );
    let failed = run(&case(&asm, &[("made", ""), ("polled", "")], 0), "auto");
    assert_eq!(verdict(&failed), json!([["missing-root", "entry", "cache"]]));
}

#[rstest]
#[case("x9", json!([["clobbered-register", "entry", "x9"]]))]
#[case("x19", json!([]))]
fn an_import_clobbers_the_caller_saved_registers(#[case] register: &str, #[case] expected: Value) {
    let asm =
        format!("entry: {ENTER} mov {register}, #7\n bl gc_poll\n polled: mov x0, {register}\n {LEAVE}");
    assert_eq!(verdict(&run(&case(&asm, &[("polled", "")], 7), "auto")), expected);
}

#[test]
fn an_integer_that_poison_spoils_is_exempted_and_not_blamed() {
    // The integer is wherever the heap is at that moment, and only its own bits are used.
    let asm = format!(
        "entry: {ENTER} mov x19, #0\n again: {NEW} made: str x0, [sp, #8]\n mvn x0, x0\n str x0, [sp, #16]\n bl gc_poll
        polled: ldp x0, x1, [sp, #8]\n eor x0, x0, x1\n cmn x0, #1\n b.ne 1f\n add x19, x19, #1\n cmp x19, #200\n b.ne again
        1: mov x0, x19\n {LEAVE}"
    );
    let passed = run(&case(&asm, &[("made", ""), ("polled", "")], 200), "auto");
    assert_eq!(verdict(&passed), json!([]));
    assert!(passed["notes"][0].as_str().unwrap().contains("sp+8"), "{passed}");
}

#[test]
fn a_finding_names_the_safepoint_the_slot_and_the_use() {
    let asm = format!(
        "entry: {ENTER} {NEW} made: str x0, [sp, #16]\n bl gc_poll\n polled: ldr x0, [sp, #16]\n ldr x0, [x0]\n {LEAVE}"
    );
    let text = case(&asm, &[("made", ""), ("polled", "")], 0);
    let finding = run(&text, "auto")["findings"][0].take();
    assert_eq!(
        (&finding["offset"], &finding["used_at"]["function"], &finding["used_at"]["offset"]),
        (&json!(28), &json!("entry"), &json!(32))
    );
    (run_case(&text, &[]).exits(1))
        .says("the map here lists nothing")
        .says("ldr x0, [x0]")
        .says("help: list sp+16 in the map for entry+0x1c");
}

#[test]
fn unreached_safepoints_are_listed() {
    let asm = format!("entry: {ENTER} b 1f\n bl gc_poll\n never: 1: mov x0, #0\n {LEAVE}");
    run_case(&case(&asm, &[("never", "")], 0), &[]).exits(0).says("not reached: entry+0x10");
}

#[test]
fn a_check_that_reaches_no_safepoint_is_no_pass() {
    let skipping = "isa = 'x64'\nasm = 'entry: xor eax, eax; ret; call gc_poll; never: ret'
        safepoint = [{ at = 'never', frame = 8 }]\n";
    run_case(skipping, &[]).exits(2).says("reached no safepoint of 1 and no result is expected");
    run_case(&format!("{skipping}expect = {{ result = 0, safepoints = 1 }}"), &[]).exits(2);
    run_case(&format!("{skipping}expect.result = 0"), &[]).exits(0);
    run_case(skipping, &["--gc", "off"]).exits(0).says("no map was checked");
}

#[test]
fn a_call_that_returns_with_no_collection_counts_as_reached() {
    jitrig(["check", "llvm/obj/tree-arm64.o", "--arg", "0"]).exits(0).says("2 of 8 safepoints, 2 visits");
}

#[test]
fn a_visit_that_the_code_did_not_ask_for_is_traced() {
    let traced = jitrig(["trace", "maps/missing-root/quiet-callee-arm64.toml"]);
    traced.says("record check").says("visit 2");
}

#[test]
fn first_visits_move_however_much_has_been_moved_before() {
    let polls = String::from_iter((0..12).map(|n| format!("bl gc_poll\n p{n}:\n")));
    let asm = format!(
        "entry: {ENTER} mov x0, #0\n mov x1, #0x2000000\n bl gc_alloc\n made: mov x19, x0\n mov x9, #4
        again: str x9, [sp]\n {polls} ldr x9, [sp]\n subs x9, x9, #1\n b.ne again
        bl gc_poll\n last: ldr x0, [x19]\n {LEAVE}"
    );
    let names = Vec::from_iter((0..12).map(|n| format!("p{n}")).chain(["last".into()]));
    let listing = names.iter().map(|name| (name.as_str(), "roots = ['x19']"));
    let records = Vec::from_iter(listing.chain([("made", "")]));
    let passing = run(&case(&asm, &records, 0), "auto");
    assert_eq!((&passing["status"], &passing["safepoints"]["moved"]), (&json!("pass"), &json!(50)));
}

#[rstest]
#[case::silently_wrong("c5 f9 fe c1 c3", 2, "not checkable")]
#[case::unknown_to_unicorn("c5 fd fe c1 c3", 2, "not checkable")]
#[case::never_executed("31 c0 c3 c5 f9 fe c1", 0, "pass")]
#[case::undefined("0f 0b", 1, "undefined instruction")]
#[case::halt("f4", 1, "crash")]
#[case::division_by_zero("31 c9 f7 f1 c3", 1, "processor exception")]
#[case::system_call("0f 05 c3", 2, "system call")]
#[case::endless_recursion("48 81 ec f8 0f 00 00 e8 f4 ff ff ff", 1, "overflows the stack")]
fn what_the_emulator_cannot_run_is_not_blamed_on_the_code(
    #[case] hex: &str,
    #[case] code: i32,
    #[case] says: &str,
) {
    run_case(&format!("isa = 'x64'\nhex = '{hex}'\nexpect.result = 0"), &[]).exits(code).says(says);
}

#[test]
fn the_wall_clock_gives_an_error_and_the_budget_a_finding() {
    let endless = "isa = 'arm'\nasm = 'entry: b entry'";
    run_case(endless, &["--budget", "100000"]).exits(1).says("error[timeout]");
    run_case(endless, &["--budget", "18000000000000000000", "--timeout", "0.2"]).exits(2).says("wall clock");
}

#[rstest]
fn a_root_listed_one_slot_off_is_named_even_though_that_slot_goes_bad_later(
    #[values("auto", "move")] gc: &str,
) {
    let asm = format!(
        "entry: {ENTER} {NEW} made: str x0, [sp]\n str xzr, [sp, #8]\n mov x19, #2
        again: bl gc_poll
        polled: ldr x0, [sp]\n ldr x0, [x0]\n mov x9, #12345\n str x9, [sp, #8]
        subs x19, x19, #1\n b.ne again\n {LEAVE}"
    );
    let listing = |roots| verdict(&run(&case(&asm, &[("made", ""), ("polled", roots)], 0), gc));
    assert_eq!(
        listing("roots = ['sp+8']"),
        json!([["missing-root", "entry", "sp+0"], ["bad-root", "entry", "sp+8"]])
    );
    assert_eq!(listing("roots = ['sp+0']"), json!([]));
}

#[rstest]
fn a_null_derived_pointer_must_not_move_with_an_object(#[values("auto", "move")] gc: &str) {
    let asm = format!(
        "entry: {ENTER} {NEW} made: stp x0, xzr, [sp]\n mov x19, #0\n bl gc_poll
        polled: mov x0, #0\n cbz x19, 1f\n ldr x0, [x19]\n 1: {LEAVE}"
    );
    let based_on = |base: &str| {
        let record = format!("roots = ['sp+0', 'sp+8']\nderived = {{ x19 = '{base}' }}");
        verdict(&run(&case(&asm, &[("made", ""), ("polled", &record)], 0), gc))
    };
    assert_eq!(based_on("sp+0"), json!([["wrong-base", "entry", "x19"]]));
    assert_eq!(based_on("sp+8"), json!([]));
}

#[rstest]
fn a_callee_must_give_back_the_same_object_however_it_has_moved(#[values("auto", "move")] gc: &str) {
    let returning = |last: &str| {
        let asm = format!(
            "entry: {ENTER} {NEW} made: mov x19, x0\n bl helper
            helped: mov x0, #0\n {LEAVE}
            helper: {ENTER} {NEW} other: ldp x19, x30, [sp, #32]\n {last}\n add sp, sp, #48\n ret"
        );
        verdict(&run(&case(&asm, &[("made", ""), ("helped", "roots = ['x19']"), ("other", "")], 0), gc))
    };
    assert_eq!(returning("mov x19, x0"), json!([["clobbered-register", "helper", "x19"]]));
    assert_eq!(returning("nop"), json!([]));
}

/// An object is live across a safepoint, and `body` follows.
fn after_a_poll(isa: &str, body: &str, roots: &str) -> String {
    let (start, end) = match isa {
        "x86-64" => (
            "entry: push rax; mov edi, 0; mov esi, 8; call gc_alloc; made: mov [rsp], rax; call gc_poll",
            "pop rcx; ret",
        ),
        "arm64" => (
            "entry: stp xzr, x30, [sp, #-16]!; mov x0, #0; mov x1, #8; bl gc_alloc; made: str x0, [sp]; bl gc_poll",
            "ldp x2, x30, [sp], #16; ret",
        ),
        _ => (
            "entry: push {r0-r2, lr}; mov r0, #0; mov r1, #8; bl gc_alloc; made: str r0, [sp]; bl gc_poll",
            "pop {r1-r3, pc}",
        ),
    };
    let (isa, mode) = if isa == "thumb" { ("arm", ".thumb; ") } else { (isa, "") };
    let asm = format!("{mode}{start}; at: {body}; {end}").replace("; ", "\n");
    format!(
        "isa = '{isa}'\nasm = '''\n{asm}\n'''
         [[safepoint]]\nat = 'made'\nframe = 16\n[[safepoint]]\nat = 'at'\nframe = 16\nroots = [{roots}]\n"
    )
}

#[rstest]
#[case("x86-64", "rdtsc; mov esi, eax; rdtscp; add eax, esi; add eax, edx")]
#[case("arm64", "mrs x1, cntvct_el0; mrs x0, cntpct_el0; add x0, x0, x1")]
#[case("arm", "mrrc p15, 1, r2, r3, c14; mrrc p15, 0, r0, r1, c14; add r0, r2; add r0, r1")]
#[case("thumb", "mrrc p15, 1, r2, r3, c14; mrrc p15, 0, r0, r1, c14; add r0, r2; add r0, r1")]
fn a_clock_gains_the_same_at_each_reading(#[case] isa: &str, #[case] body: &str) {
    run_case(&after_a_poll(isa, body, "'sp+0'"), &[]).exits(0).says("result 3027");
}

#[rstest]
#[case("x86-64", "rdrand rax; 1: rdrand rsi; cmp rax, rsi; je 1b")]
#[case("x86-64", "xor eax, eax; rdseed ax; rdrand esi; add rax, rsi")]
#[case("arm64", "mrs x0, s3_3_c2_c4_0; mrs xzr, s3_3_c2_c4_0; mrs x1, s3_3_c2_c4_1; eor x0, x0, x1")]
fn random_numbers_are_the_same_in_every_run(#[case] isa: &str, #[case] body: &str) {
    let case = after_a_poll(isa, body, "'sp+0'");
    let result = || run_case(&case, &["--format=json"]).exits(0).json()["runs"][0]["result"].take();
    assert_ne!(result(), "0");
    assert_eq!(result(), result());
}

#[rstest]
#[case::alone("", "'sp+0'", 2, "differs from run to run")]
#[case::with_a_fault("ldr x1, [sp]; ldr x1, [x1]; ", "", 1, "missing-root")]
fn a_result_that_does_not_repeat_is_no_fault(
    #[case] before: &str,
    #[case] roots: &str,
    #[case] code: i32,
    #[case] text: &str,
) {
    let hosts_timer = format!("{before}mrs x0, cntv_tval_el0");
    run_case(&after_a_poll("arm64", &hosts_timer, roots), &[]).exits(code).says(text);
}

#[rstest]
#[case::first("itt eq; mrrceq p15, 1, r0, r1, c14; addeq r0, #1")]
#[case::always("itt al; mov r0, r1; mrrc p15, 1, r0, r1, c14")]
#[case::on_the_next_page("b 1f; .org 4094; 1: itt eq; mrrceq p15, 1, r0, r1, c14; addeq r0, #1")]
#[case::after_the_engines_block("itt eq; vmsreq fpscr, r2; mrrceq p15, 1, r0, r1, c14")]
fn a_clock_that_is_read_in_an_it_block_is_not_checkable(#[case] block: &str) {
    let body = format!("mov r2, #0; cmp r4, r4; {block}");
    run_case(&after_a_poll("thumb", &body, "'sp+0'"), &[]).exits(2).says("executes `itt");
}

#[test]
fn a_clock_is_read_just_when_its_condition_holds() {
    // Under each value of the flags, r12 counts the readings that are due, and lr gathers how far the clock is off.
    let read = |condition| {
        format!(
            "mrrc{condition} p15, 1, r0, r1, c14; add{condition} r12, r12, #1; mls r1, r12, r2, r0; orr lr, lr, r1; "
        )
    };
    let reads = String::from_iter("eq ne cs cc mi pl vs vc hi ls ge lt gt le".split(' ').map(read));
    let body = format!(
        "mov r0, #0; mov r12, #0; mov r3, #0; movw r2, #1009; mov lr, #0; 1: msr APSR_nzcvq, r3; {reads}\
         adds r3, r3, #0x10000000; bne 1b; add r0, lr, r12"
    );
    run_case(&after_a_poll("arm", &body, "'sp+0'"), &[]).exits(0).says("result 112;");
}

#[rstest]
#[case("x86-64", "mov rsi, [rsp]; rdtsc; add rax, [rsi]")]
#[case("arm64", "ldr x1, [sp]; mrs x0, cntvct_el0; ldr x1, [x1]; add x0, x0, x1")]
#[case("arm", "ldr r2, [sp]; mrrc p15, 1, r0, r1, c14; ldr r2, [r2]; add r0, r2")]
fn a_clock_hides_no_fault_of_the_map(#[case] isa: &str, #[case] body: &str) {
    run_case(&after_a_poll(isa, body, "'sp+0'"), &[]).exits(0);
    run_case(&after_a_poll(isa, body, ""), &[]).exits(1).says("missing-root");
}

#[test]
fn a_result_that_only_a_move_brings_about_is_wrong() {
    let case = "isa = 'x86-64'\nasm = '''\nentry: sub rsp, 24\n mov edi, 0\n mov esi, 8\n call gc_alloc
        made: mov [rsp], rax\n not rax\n mov [rsp+8], rax\n call gc_poll
        at: mov rax, [rsp+8]\n not rax\n cmp rax, [rsp]\n jne 1f\n ud2\n 1: mov eax, 1\n add rsp, 24\n ret\n'''
        [[safepoint]]\nat = 'made'\nframe = 32\n[[safepoint]]\nat = 'at'\nframe = 32\nroots = ['sp+0']\n";
    run_case(case, &[]).exits(1).says("the result is 1, but there is none if nothing moves");
}
