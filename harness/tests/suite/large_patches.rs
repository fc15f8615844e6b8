//! Patches with many sites, passes or stores: the search keeps in proportion, and misses nothing for it.

use rstest::rstest;

use crate::fixtures::patch_case;
use crate::protocols::run;
use crate::support::run_case;

const PROBES: &str = "site = 'site'\nsize = 256
    steps = [{ write = 'site', asm = '.rept 64; bl probe; .endr' }, { flush = 'site', size = 256 }]";
/// Adds 1 to the caller's own count, which it leaves in w3.
const COUNT: &str =
    "adr x1, site + 4; sub x1, x30, x1; adr x2, counts; ldr w3, [x2, x1]; add w3, w3, #1; str w3, [x2, x1]";
const COUNTS: &str = ".data; counts: .space 256; copy: .space 8";
const BY_WAY_OF: &str = "site = 'site'\nsize = 4
    steps = [{ write = 'site', asm = 'bl between' }, { write = 'site', asm = 'bl new' }, { flush = 'site', size = 4 }]";

fn probed_loop(passes: u32, after: &str) -> String {
    format!(
        "entry: stp x19, x30, [sp, #-16]!; mov x19, #{passes}; site: .rept 64; nop; .endr; bl gc_poll; subs x19, x19, #1; b.ne site
         mov x0, #0; {after}; ldp x19, x30, [sp], #16; ret; probe: {COUNT}; ret; {COUNTS}"
    )
}

fn long_loop(passes: u32, functions: &str) -> String {
    format!(
        "entry: stp x19, x30, [sp, #-16]!; mov x19, #{passes}; mov x0, #0; mov x9, #0; site: bl old; subs x19, x19, #1; b.ne site
         ldp x19, x30, [sp], #16; ret; {functions}"
    )
}

#[rstest]
fn probes_that_count_in_a_loop_get_a_complete_verdict(#[values("ordered", "weak")] model: &str) {
    let output = run(&probed_loop(3, "nop"), &format!("model = '{model}'\n{PROBES}")).exits(0);
    assert_eq!(output.json()["runs"][0]["complete"], true);
}

#[rstest]
#[case::by_a_branch("ldr w1, counts + 40; ldr w2, counts + 200; cmp w1, w2; b.eq 1f; udf #0; 1:")]
#[case::by_an_address(
    "ldr w1, counts + 40; ldr w2, counts + 200; sub x1, x1, x2; lsl x1, x1, #40; ldr x1, [sp, x1]"
)]
#[case::by_the_stack(
    "ldr w1, counts + 40; str x1, [sp, #-16]!; ldr w2, counts + 200; ldr x1, [sp], #16; sub x0, x1, x2"
)]
#[case::by_an_import("adr x0, counts + 40; adr x1, counts + 200; mov x2, #4; bl memcmp")]
fn a_count_that_has_an_effect_is_not_ignored(#[case] after: &str) {
    run(&probed_loop(1, after), PROBES).exits(1).says("torn-patch");
}

#[test]
fn a_count_that_only_a_passing_state_reads_is_not_ignored() {
    let asm = probed_loop(1, "last: nop")
        .replace("probe:", "check: ldr w1, counts + 240; ldr w2, counts + 248; sub x0, x1, x2; ret; probe:");
    let patch = "extents = [{ at = 'site', size = 256 }, { at = 'last', size = 4 }]
        steps = [{ write = 'site', asm = '.rept 64; bl probe; .endr' }, { write = 'last', asm = 'bl check' },
                 { write = 'last', asm = 'nop' }, { flush = 'site', size = 256 }, { flush = 'last', size = 4 }]";
    run(&asm, patch).exits(1).says("torn-patch");
}

#[rstest]
#[case::counted("nop", 0)]
#[case::divided(
    "mov ecx, [rip + counts + 480]; sub ecx, [rip + counts + 496]; inc ecx; xor edx, edx; div ecx",
    1
)]
fn a_quotient_that_nothing_uses_can_still_trap(#[case] after: &str, #[case] code: i32) {
    let asm = format!(
        "entry: push rbx; mov ebx, 2; .balign 8; site: .rept 64; .byte 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0; .endr; dec ebx; jnz site
         {after}; xor eax, eax; pop rbx; ret
         probe: lea rcx, [rip + site + 8]; mov rdx, [rsp]; sub rdx, rcx; lea rcx, [rip + counts]; inc qword ptr [rcx + rdx]; ret
         .data; counts: .space 512"
    );
    let patch = "site = 'site'\nsize = 512\nsteps = [{ write = 'site', asm = '.rept 64; .byte 0x2e, 0x2e, 0x2e; call probe; .endr' }]";
    run_case(&patch_case("x86-64", &asm, patch), &[]).exits(code);
}

#[rstest]
#[case::keeps_no_trace("old: ret; between: nop; new: ret", false)]
#[case::keeps_a_dead_count("old: ret; between: add x9, x9, #1; new: add x9, x9, #2; ret", false)]
#[case::keeps_a_sum("old: add x0, x0, #1; ret; between: nop; new: add x0, x0, #2; ret", true)]
fn a_long_loop_is_abridged_only_if_its_landings_keep_apart(
    #[case] functions: &str,
    #[case] is_abridged: bool,
) {
    let report = run(&long_loop(3000, functions), BY_WAY_OF).exits(0).json();
    assert_eq!(report["runs"][0]["complete"], true);
    assert_eq!(report["runs"][0]["notes"].to_string().contains("the loop is long"), is_abridged);
}

#[test]
fn a_fault_that_takes_many_passes_in_between_is_found() {
    let functions = "old: ret; between: add x9, x9, #1; cmp x9, #40; b.ne new; udf #0; new: ret";
    run(&long_loop(300, functions), BY_WAY_OF).exits(1).says("torn-patch");
}

#[rstest]
#[case::silent("ret", 0)]
#[case::one_is_seen("cbnz x9, 1f; mov x9, #1; 1: ret", 0)]
#[case::counted("add x0, x0, #1; ret", 1)]
fn many_probes_with_one_flush_get_a_complete_verdict(#[case] probe: &str, #[case] code: i32) {
    let asm = format!(
        "entry: str x30, [sp, #-16]!; mov x0, #0; mov x9, #0; site: .rept 64; nop; .endr; ldr x30, [sp], #16; ret; probe: {probe}"
    );
    let steps =
        "steps = [{ write = 'site', asm = '.rept 64; bl probe; .endr' }, { flush = 'site', size = 256 }]";
    run(&asm, &format!("site = 'site'\nsize = 256\n{steps}")).exits(code);
}

#[rstest]
#[case::in_no_pass(0, 0)]
#[case::in_one_late_pass(40, 1)]
fn every_pass_of_a_long_loop_gets_its_schedules(#[case] left: u32, #[case] code: i32) {
    let asm = format!(
        "entry: mov x0, #0; mov x3, #1500; again: ldr x1, a; ldr x2, b; add x0, x0, x1; cmp x3, #{left}; b.ne next
         cmp x1, x2; b.ls next; cmp x1, x4; b.eq next; udf #0; next: mov x4, x1; subs x3, x3, #1; b.ne again; ret; .balign 8; a: .quad 1; b: .quad 1"
    );
    run(&asm, "steps = [{ write = 'a', asm = '.quad 2' }, { write = 'b', asm = '.quad 2' }]")
        .exits(code)
        .says("the loop is long");
}

#[test]
fn each_of_many_stores_to_one_word_is_one_schedule() {
    let asm = "entry: ldr x1, slot; mov x0, #7; ret; count: str x1, [x0]; subs x1, x1, #1; b.ne count; ret; .balign 8; slot: .quad 0";
    let report = run(asm, "function = 'count'\nargs = ['slot', 5000]").exits(0).json();
    assert_eq!(report["runs"][0]["schedules"], 5001);
}
