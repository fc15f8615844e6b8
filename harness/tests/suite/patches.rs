//! `[patch]` cases: exactly which kinds each fault gets, and what the corpus cannot state.

use rstest::rstest;
use serde_json::Value;

use crate::fixtures::patch_case;
use crate::support::{Output, jitrig, run_case};

fn run(isa: &str, asm: &str, patch: &str) -> Output {
    run_case(&patch_case(isa, asm, patch), &["--format", "json"])
}

fn only_run(output: &Output) -> Value {
    let run = output.json()["runs"][0].clone();
    assert_ne!(run["status"], "error", "{run}");
    run
}

fn kinds(output: &Output) -> String {
    let run = only_run(output);
    let findings = run["findings"].as_array().unwrap().iter();
    let kinds: Vec<_> = findings.map(|f| f["kind"].as_str().unwrap()).collect();
    kinds.join(" ")
}

const OLD_AND_NEW: &str = "old: mov x0, #1; ret; new: mov x0, #2; ret";

/// An ARM64 entry that runs `body` this many times, and then `old` and `new`.
fn arm64_loop(passes: u32, body: &str) -> String {
    format!(
        "entry: stp x19, x20, [sp, #-32]!; str x30, [sp, #16]; ldr w19, ={passes}; mov x20, #0
         again: {body}; add x20, x20, x20, lsl #1; add x20, x20, x0; subs x19, x19, #1; b.ne again
         mov x0, x20; ldr x30, [sp, #16]; ldp x19, x20, [sp], #32; ret; .ltorg; {OLD_AND_NEW}"
    )
}

const RETARGET: &str = "site = 'site'
size = 4
steps = [{ write = 'site', asm = 'bl new' }, { flush = 'site', size = 4 }]";

#[rstest]
#[case("body-not-flushed-arm64", "missing-flush")]
#[case("body-flushed-after-the-jump-arm", "missing-flush")]
#[case("flush-starts-late-arm64", "missing-flush")]
#[case("ic-two-slots-arm", "torn-patch")]
#[case("movw-movt-running-arm", "torn-patch unsafe-swap")]
#[case("conditional-under-the-strict-profile-arm64", "unsafe-swap")]
#[case("one-instruction-too-many-x86-64", "patch-overrun")]
#[case("lazy-deopt-overruns-x86-64", "live-return")]
#[case("breakpoint-unhandled-x86-64", "torn-patch crash")]
#[case("c-conditional-out-of-reach-arm64", "branch-range")]
fn a_fault_gets_its_own_kinds_and_no_others(#[case] name: &str, #[case] expected: &str) {
    let output = jitrig(["run", "--format", "json", &format!("patches/{name}.toml")]);
    assert_eq!(kinds(&output), expected);
}

#[test]
fn the_story_shows_old_new_and_mixed_side_by_side() {
    let run = only_run(&jitrig(["run", "--format", "json", "patches/movw-movt-running-arm.toml"]));
    let story = [
        "pass 1     old          new          the thread gets",
        "entry      movw r0, #1  movw r0, #2  movw r0, #2      sees part of step 1",
        "entry+0x4  movt r0, #1  movt r0, #2  movt r0, #1",
    ];
    assert_eq!(run["findings"][0]["story"], Value::from(&story[..]));
}

#[test]
fn one_store_has_a_schedule_before_each_pass_and_one_after() {
    let run = only_run(&run("arm64", &arm64_loop(100, "site: bl old"), RETARGET).exits(0));
    assert_eq!(run["schedules"], 101);
    assert_eq!(run["complete"], true);
}

#[test]
fn a_search_that_hits_the_bound_is_no_pass() {
    let bytes: Vec<_> = (0..16).map(|n| format!("{{ write = 'slot+{n}', hex = '01' }}")).collect();
    let asm = "entry: adr x1, slot; ldp x1, x2, [x1]; mov x0, #0; ret; slot: .quad 0, 0";
    let patch = format!("steps = [{}]", bytes.join(", "));
    run("arm64", asm, &patch).exits(2).says("incomplete");
}

#[rstest]
#[case::calls_differ("bl gc_poll", "torn-patch")]
#[case::calls_agree("nop", "")]
fn calls_to_imports_are_behaviour(#[case] detour: &str, #[case] expected: &str) {
    let rest = format!("; detour: str x30, [sp, #-16]!; {detour}; ldr x30, [sp], #16; b old");
    let patch = RETARGET.replace("[{", "[{ write = 'site', asm = 'bl detour' }, {");
    let output = run("arm64", &(arm64_loop(3, "site: bl old") + &rest), &patch);
    assert_eq!(kinds(&output), expected);
}

#[test]
fn each_schedule_has_its_own_heap_and_data() {
    let body = "mov x0, #0; mov x1, #8; bl gc_alloc; ldr x1, [x0]; str x19, [x0]
                adr x2, total; ldr x3, [x2]; site: bl old; add x0, x0, x1; add x0, x0, x3; str x0, [x2]";
    let asm = arm64_loop(5, body) + "; .balign 8; total: .quad 0";
    let patch = RETARGET.replace("[{", "[{ write = 'site', asm = 'bl same' }, {");
    assert_eq!(kinds(&run("arm64", &(asm + "; same: b new"), &patch)), "");
}

#[rstest]
#[case::released("00", "")]
#[case::held("01", "timeout")]
fn a_thread_may_spin_until_a_later_step(#[case] last: &str, #[case] expected: &str) {
    let asm = "entry: site: cmp byte ptr [rip + lock], 0; je go; jmp site
               go: mov eax, [rip + value]; ret; .balign 8; value: .long 1; lock: .byte 0";
    let patch = format!(
        "steps = [{{ write = 'lock', hex = '01' }}, {{ write = 'value', hex = '02' }}, {{ write = 'lock', hex = '{last}' }}]"
    );
    let asm = if last == "01" { asm.replace("jmp site", "jmp .") } else { asm.to_owned() };
    let text = format!("budget = 100000\n{}", patch_case("x86-64", &asm, &patch));
    assert_eq!(kinds(&run_case(&text, &["--format", "json"])), expected);
}

#[test]
fn a_thread_that_still_waits_after_the_last_step_times_out() {
    let patch = RETARGET.replace("bl new", "b site");
    assert_eq!(kinds(&run("arm64", &arm64_loop(2, "site: bl old"), &patch)), "timeout");
}

#[rstest]
#[case::with_a_barrier("{ barrier = true }, ", "")]
#[case::without("", "torn-patch")]
fn data_that_only_a_passing_state_loads_is_data(#[case] barrier: &str, #[case] expected: &str) {
    let asm = arm64_loop(2, "site: bl old") + "; stub: ldr x16, slot; br x16; .balign 8; slot: .quad 0";
    let first = format!(
        "[{{ write = 'slot', asm = '.quad new' }}, {barrier}{{ write = 'site', asm = 'bl stub' }}, {{"
    );
    assert_eq!(kinds(&run("arm64", &asm, &RETARGET.replace("[{", &first))), expected);
}

#[rstest]
#[case::stopped_with_a_safepoint("stopped", "call gc_poll", "live-return")]
#[case::stopped_without("stopped", "nop", "")]
#[case::running("running", "nop", "live-return torn-patch unsafe-swap")]
fn a_frame_is_suspended_only_where_the_patch_can_land(
    #[case] threads: &str,
    #[case] inner: &str,
    #[case] expected: &str,
) {
    let asm = format!(
        "entry: push rbx; lea rbx, [rip + inner]; site: call rbx; xor eax, eax; nop; pop rbx; ret
         inner: push rax; {inner}; pop rax; ret"
    );
    let patch = format!(
        "site = 'site'\nsize = 5\nthreads = '{threads}'\nsteps = [{{ write = 'site', asm = 'mov eax, 2' }}]"
    );
    assert_eq!(kinds(&run("x86-64", &asm, &patch)), expected);
}

#[test]
fn a_wide_store_that_keeps_what_follows_a_call_is_safe() {
    let asm = "entry: push rax; site: call gc_poll; pop rcx; xor eax, eax; ret";
    let patch = "site = 'site'\nsize = 8\nsteps = [{ write = 'site', hex = '0f 1f 44 00 00 59 31 c0' }]";
    assert_eq!(kinds(&run("x86-64", asm, patch)), "");
}

#[rstest]
#[case::harmless_until_the_opcode_changes("cmp eax, 0x11111111", "")]
#[case::in_effect("mov eax, 0x11111111", "torn-patch unsafe-swap")]
fn a_torn_field_is_a_fault_only_if_it_has_an_effect(#[case] old: &str, #[case] expected: &str) {
    let asm = format!("entry: xor eax, eax; jmp site; .org 61; site: {old}; ret");
    let steps = "{ write = 'site+1', hex = '22222222' }, { write = 'site', hex = 'b8' }";
    let patch = format!("site = 'site'\nsize = 5\nsteps = [{steps}]");
    assert_eq!(kinds(&run("x86-64", &asm, &patch)), expected);
}

#[rstest]
#[case(".quad new", "")]
#[case("nop", "patch-overrun missing-flush")]
fn bytes_that_nothing_uses_are_what_they_are_written_as(#[case] text: &str, #[case] expected: &str) {
    let asm = arm64_loop(1, "site: bl old") + "; .balign 8; spare: .space 8";
    let patch = RETARGET.replace("[{", &format!("[{{ write = 'spare', asm = '{text}' }}, {{"));
    assert_eq!(kinds(&run("arm64", &asm, &patch)), expected);
}

#[test]
fn patched_code_that_crashes_by_itself_is_not_torn() {
    let patch = RETARGET.replace("bl new", "brk #0");
    assert_eq!(kinds(&run("arm64", &arm64_loop(2, "site: bl old"), &patch)), "crash");
}

#[test]
fn every_schedule_runs_a_described_runtime_s_initialisers() {
    let asm = arm64_loop(2, "site: bl old") + "; prepare: mov x0, #7; ret";
    let patch = format!("{RETARGET}\n[runtime]\ninit = ['prepare']\n[expect]\nresult = 4\npatched = 8");
    let run = only_run(&run("arm64", &asm, &patch).exits(0));
    assert_eq!(run["schedules"], 3);
}

#[rstest]
#[case::one_site("site = 'site'\nsize = 12", "live-return")]
#[case::two_sites("extents = [{ at = 'site', size = 4 }, { at = 'site+8', size = 4 }]", "")]
fn a_safepoint_may_lie_between_sites_but_not_in_one(#[case] extents: &str, #[case] expected: &str) {
    let asm = "entry: push {r4, lr}; site: mov r4, #1; bl gc_poll; add r0, r4, #10; pop {r4, pc}";
    let steps = "{ write = 'site', asm = 'mov r4, #2' }, { write = 'site+8', asm = 'add r0, r4, #20' }";
    let patch = format!("{extents}\nthreads = 'stopped'\nsteps = [{steps}, {{ flush = 'site', size = 12 }}]");
    assert_eq!(kinds(&run("arm", asm, &patch)), expected);
}

#[test]
fn the_maps_of_the_patched_code_are_checked() {
    let asm =
        "entry: str x30, [sp, #-16]!; bl gc_poll; polled: site: nop; ldr x30, [sp], #16; mov x0, #0; ret";
    let record = "\n[[safepoint]]\nat = 'polled'\nframe = 16\nreturn_address = 'sp+0'";
    let patch = RETARGET.replace("bl new", "bl gc_poll") + record;
    assert_eq!(kinds(&run("arm64", asm, &patch)), "missing-map");
}

#[rstest]
#[case::whole("dc cvau, x0; dsb ish; ic ivau, x0; dsb ish; isb", "")]
#[case::no_clean("dsb ish; ic ivau, x0; dsb ish; isb", "missing-flush")]
#[case::no_wait_between("dc cvau, x0; ic ivau, x0; dsb ish; isb", "missing-flush")]
#[case::no_invalidation("dc cvau, x0; dsb ish; isb", "missing-flush")]
#[case::no_wait_after("dc cvau, x0; dsb ish; ic ivau, x0; isb", "missing-flush")]
#[case::no_isb("dc cvau, x0; dsb ish; ic ivau, x0; dsb ish", "missing-flush")]
#[case::library("mov x1, #4; b flush_icache", "")]
#[case::wild_store("mov x0, #0; str x0, [x0]", "crash")]
fn a_flush_by_hand_needs_every_part(#[case] flush: &str, #[case] expected: &str) {
    let asm = arm64_loop(2, "site: bl old") + &format!("; fix: str w1, [x0]; {flush}; ret");
    let patch = "site = 'site'\nsize = 4\nfunction = 'fix'\nargs = ['site', 0xd503201f]";
    assert_eq!(kinds(&run("arm64", &asm, patch)), expected);
}

#[rstest]
#[case::one_store("mov dword ptr [rip + site + 1], 0x202", "")]
#[case::two_stores("mov byte ptr [rip + site + 1], 2; mov byte ptr [rip + site + 2], 2", "torn-patch")]
fn a_patcher_may_share_a_page_with_its_site(#[case] stores: &str, #[case] expected: &str) {
    let asm = format!(
        "fix: inc dword ptr [rip + count]; {stores}; ret; entry: site: mov eax, 0x101; ret; count: .long 0"
    );
    let output = run("x86-64", &asm, "site = 'site'\nsize = 5\nfunction = 'fix'");
    assert_eq!(kinds(&output), expected);
}

#[rstest]
#[case("near", "")]
#[case("far", "branch-range")]
fn a_thumb_offset_that_is_cut_to_fit_is_out_of_range(#[case] target: &str, #[case] expected: &str) {
    let asm = ".syntax unified; .thumb; .thumb_func; entry: site: b.n old; old: movs r0, #1; bx lr
        .thumb_func; fix: bic r0, #1; subs r1, r1, r0; subs r1, #4; ubfx r1, r1, #1, #11; orr r1, r1, #0xe000
        strh r1, [r0]; push {r4, lr}; movs r1, #2; bl flush_icache; pop {r4, pc}
        .thumb_func; near: movs r0, #2; bx lr; .space 4092; .thumb_func; far: movs r0, #2; bx lr";
    let patch = format!("site = 'site'\nsize = 2\nfunction = 'fix'\nargs = ['site', '{target}']");
    assert_eq!(kinds(&run("arm", asm, &patch)), expected);
}

#[rstest]
#[case("b new", "")]
#[case("movs r0, #2", "unsafe-swap")]
fn thumb_code_has_its_own_list(#[case] new: &str, #[case] expected: &str) {
    let asm =
        ".syntax unified; .thumb; .thumb_func; entry: movs r0, #1; site: nop; bx lr; new: movs r0, #2; bx lr";
    let patch = RETARGET.replace("bl new", new).replace('4', "2");
    assert_eq!(kinds(&run("arm", asm, &patch)), expected);
}

#[rstest]
#[case(
    "{ write = 'sight', hex = '00' }",
    "step 1: there is no label or symbol `sight`; did you mean `site`?"
)]
#[case("{ write = 'site', asm = 'bl knew' }", "knew")]
#[case("{ write = 'site+4096', hex = '00' }", "outside the image")]
#[case("{ write = 'site-4096', asm = 'nop' }", "outside the image")]
#[case("{ write = 'new+6', hex = '00000000' }", "outside the image")]
#[case("{ write = 'site', hex = '' }", "nothing to write")]
#[case("{ flush = 'site' }", "`flush` with `size`")]
#[case("{ wirte = 'site' }", "did you mean `write`?")]
#[case("", "`steps` is empty")]
fn a_bad_step_is_an_error(#[case] step: &str, #[case] cause: &str) {
    let patch = format!("site = 'site'\nsize = 4\nsteps = [{step}]");
    run("arm64", &arm64_loop(1, "site: bl old"), &patch).exits(2).says(cause);
}

#[test]
fn a_sweep_fills_in_a_pool_data_and_registers() {
    let text = "format = 1
        isa = 'arm'
        asm = '''entry: ldr r0, =11 + 4 * ${index}
                 ldr r0, [r10, r0]
                 ldr r0, [r0, #4]
                 add r0, r0, r1
                 bx lr'''
        sweep = { index = [0, 1022, 263166] }
        data = { record = [0, 40] }
        pool = { slots = { '${index}' = 'record' } }
        registers = { r1 = 2 }
        expect = { result = 42 }";
    run_case(text, &[]).exits(0).says("[index=263166]").says("3 passed");
}

#[rstest]
#[case::harmless("mrs x0, cntvct_el0", "")]
#[case::torn("eor x0, x5, x5, lsr 1; mrs x1, cntvct_el0; eor x0, x0, x1; and x0, x0, #1", "torn-patch")]
fn every_schedule_reads_the_same_clock(#[case] result: &str, #[case] found: &str) {
    let asm = format!(
        "entry: mov x5, #0; a: nop; b: nop; c: {result}; ret; one: orr x5, x5, #1; b b; two: orr x5, x5, #2; b c"
    );
    let patch = "extents = [{ at = 'a', size = 4 }, { at = 'b', size = 4 }]
        steps = [{ write = 'a', asm = 'b one' }, { write = 'b', asm = 'b two' }, { flush = 'a', size = 8 }]";
    assert_eq!(kinds(&run("arm64", &asm, patch)), found);
}

/// About 8,000 passes, of which all but the last leave the same registers.
const CLOCK_WAIT: &str =
    "mrs x1, cntvct_el0; lsr x1, x1, #23; mov x2, #20; 1: subs x2, x2, #1; b.ne 1b; cbz x1, wait";

#[rstest]
#[case::after_the_patch("nop", "b wait", "mov x0, #0", "")]
#[case::before_the_patch("b wait", "nop", "mov x0, #0", "")]
#[case::before_a_crash("b wait", "nop", "mov x0, #0; ldr x0, [x0]", "crash")]
fn a_wait_on_a_clock_is_no_endless_spin(
    #[case] old: &str,
    #[case] new: &str,
    #[case] then: &str,
    #[case] found: &str,
) {
    let asm = format!("entry: a: {old}; b done; wait: {CLOCK_WAIT}; {then}; done: mov x0, #0; ret");
    let patch = format!(
        "extents = [{{ at = 'a', size = 4 }}]\nsteps = [{{ write = 'a', asm = '{new}' }}, {{ flush = 'a', size = 4 }}]"
    );
    assert_eq!(kinds(&run("arm64", &asm, &patch)), found);
}

#[rstest]
#[case::on_a_clock(CLOCK_WAIT, "")]
#[case::counted("mov x1, #0x40000; 1: subs x1, x1, #1; b.ne 1b", "")]
#[case::then_a_crash("mov x1, #0x40000; 1: subs x1, x1, #1; b.ne 1b; ldr x1, [x1]", "goes astray")]
#[case::endless("add x1, x1, #1; b wait", "never returns")]
fn a_schedule_may_take_far_longer_than_the_old_and_the_new_code(
    #[case] wait: &str,
    #[case] found: &str,
    #[values("", "{ write = 'c', asm = 'b c+4' }, { flush = 'c', size = 4 }")] step_out_of_sight: &str,
) {
    let asm = format!(
        "entry: mov x3, #0; a: b b; one: mov x3, #1; b: b done; two: cbnz x3, done; wait: {wait}; done: mov x0, #0; c: nop; ret"
    );
    let patch = format!(
        "extents = [{{ at = 'a', size = 4 }}, {{ at = 'b', size = 4 }}, {{ at = 'c', size = 4 }}]
        steps = [{{ write = 'a', asm = 'b one' }}, {{ flush = 'a', size = 4 }},
                 {{ write = 'b', asm = 'b two' }}, {{ flush = 'b', size = 4 }}, {step_out_of_sight}]"
    );
    let run = run("arm64", &asm, &patch);
    assert_eq!(kinds(&run), if found.is_empty() { "" } else { "torn-patch" });
    run.says(found);
}

#[rstest]
#[case("nop", "")]
#[case("ldr x1, [x1]", "crash")]
fn a_waived_endless_loop_leaves_a_long_one_its_time(#[case] then: &str, #[case] found: &str) {
    // Landing before the second pass never returns, and before the third takes long.
    let asm = format!(
        "entry: mov x6, #3; mov x3, #0; a: b old; cbz x3, done; cmp x3, #1; 1: b.eq 1b
        mov x1, #0x100000; 2: subs x1, x1, #1; b.ne 2b; {then}
        old: add x3, x3, #1; done: subs x6, x6, #1; b.ne a; mov x0, #0; ret"
    );
    let patch = "extents = [{ at = 'a', size = 4 }]\nallow = ['timeout']
        steps = [{ write = 'a', asm = 'nop' }, { flush = 'a', size = 4 }]";
    assert_eq!(kinds(&run("arm64", &asm, patch)), found);
}

#[rstest]
#[case(1, "")]
#[case(9, "torn-patch")]
fn a_delay_on_a_clock_is_not_the_wait_for_the_patch(#[case] interim: u32, #[case] found: &str) {
    let asm = format!(
        "entry: s: nop; mrs x1, cntvct_el0; lsr x1, x1, #14; cbz x1, entry; a: b a
        interim: mov x0, #{interim}; ret; new: mov x0, #1; ret"
    );
    let patch = "extents = [{ at = 's', size = 4 }, { at = 'a', size = 4 }]
        steps = [{ write = 'a', asm = 'b interim' }, { flush = 'a', size = 4 }, { write = 'a', asm = 'b new' },
                 { flush = 'a', size = 4 }, { write = 's', asm = 'b s+4' }, { flush = 's', size = 4 }]";
    assert_eq!(kinds(&run("arm64", &asm, patch)), found);
}

#[rstest]
#[case("mrs x1, cntvct_el0", true)]
#[case("nop", false)]
fn a_stub_may_read_a_clock_while_it_waits_for_a_later_step(#[case] reading: &str, #[case] is_noted: bool) {
    let asm = format!(
        "entry: site: b old; spin: {reading}; mov x1, #0; b site; old: mov x0, #1; ret; new: mov x0, #2; ret"
    );
    let patch = "extents = [{ at = 'site', size = 4 }]
        steps = [{ write = 'site', asm = 'b spin' }, { flush = 'site', size = 4 }, { write = 'site', asm = 'b new' }, { flush = 'site', size = 4 }]";
    let run = run("arm64", &asm, patch);
    assert_eq!((kinds(&run).as_str(), run.stdout.contains("what follows a deadline")), ("", is_noted));
}
