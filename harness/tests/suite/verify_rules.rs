//! The static verifier's analysis: each rule with a fault that it finds and a near miss that it passes.

use std::path::Path;

use rstest::rstest;
use serde_json::Value;

use crate::support::{corpus, folder_with, harness, jitrig, jitrig_in, ocaml_library};

fn verify(files: &[&Path]) -> Vec<Value> {
    let words = ["verify", "--format=json"].map(Path::new);
    jitrig(words.iter().chain(files)).json()["runs"].as_array().unwrap().clone()
}

/// `kind location` of each error or suspect.
pub fn kinds(run: &Value, level: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let each = run[level].as_array().unwrap().iter();
    each.map(|finding| format!("{} {}", text(&finding["kind"]), text(&finding["location"])).trim().to_owned())
        .collect()
}

fn is_whole(run: &Value) -> bool {
    run["safepoints"]["verified"] == run["safepoints"]["total"]
}

/// A function that allocates an object into sp+0 of a 32-byte frame, and goes on with `body`.
/// `records` are `LABEL: KEYS`, and the body leaves by `out`.
pub fn judge(isa: &str, body: &str, records: &[&str], runtime: &str) -> Value {
    let (start, end) = match isa {
        "arm64" => (
            "entry: sub sp, sp, #32; str x30, [sp, #24]; mov x0, #1; mov x1, #8; bl gc_alloc; made: str x0, [sp]",
            "out: ldr x30, [sp, #24]; add sp, sp, #32; ret",
        ),
        "x86-64" => (
            "entry: sub rsp, 24; mov edi, 1; mov esi, 8; call gc_alloc; made: mov [rsp], rax",
            "out: add rsp, 24; ret",
        ),
        _ => (
            "entry: sub sp, sp, #32; str lr, [sp, #28]; mov r0, #1; mov r1, #8; bl gc_alloc; made: str r0, [sp]",
            "out: ldr lr, [sp, #28]; add sp, sp, #32; bx lr",
        ),
    };
    let (isa, mode) = if isa == "thumb" { ("arm", ".thumb\n") } else { (isa, "") };
    let (body, after) = body.split_once('|').unwrap_or((body, ""));
    let code = format!("{mode}{start}; {body}; {end}; {after}").replace("; ", "\n");
    let record = |record: &&str| {
        let (at, keys) = record.split_once(':').unwrap();
        let frame = if keys.contains("frame") { "" } else { "frame = 32" };
        format!("[[safepoint]]\nat = '{at}'\n{frame}\n{keys}\n")
    };
    let records: String = ["made:"].iter().chain(records).map(record).collect();
    let folder = folder_with(&[(
        "case.toml",
        &format!("isa = '{isa}'\nasm = '''\n{code}\n'''\n{runtime}\n{records}"),
    )]);
    let run = jitrig_in(folder.path(), ["verify", "case.toml", "--format=json"]).json()["runs"][0].take();
    assert_ne!(run["status"], "error", "{run}");
    run
}

#[rstest]
#[case::dereferenced("arm64", "bl gc_poll; at: ldr x1, [sp]; ldr x0, [x1]")]
#[case::stored("arm64", "bl gc_poll; at: ldr x1, [sp]; str x1, [x19]")]
#[case::returned("arm64", "bl gc_poll; at: ldr x0, [sp]")]
#[case::compared("arm64", "bl gc_poll; at: ldr x1, [sp]; ldr x2, [x19]; cmp x1, x2; cset x0, eq")]
#[case::compared_on_a_condition(
    "arm64",
    "bl gc_poll; at: ldr x1, [sp]; ldr x2, [x19]; cmp x20, #1; ccmp x1, x2, #0, eq; cset x0, eq"
)]
#[case::by_a_callee("arm64", "bl gc_poll; at: ldr x3, [sp]; bl get|get: ldr x0, [x3]; ret")]
#[case::by_memcpy(
    "arm64",
    "bl gc_poll; at: ldr x1, [sp]; add x1, x1, #8; mov x0, x19; mov x2, #8; bl memcpy"
)]
#[case::in_a_vector("x86-64", "call gc_poll; at: movups xmm0, [rsp]; movq rax, xmm0; mov rax, [rax]")]
#[case::next_time_round(
    "x86-64",
    "again: mov rax, [rsp]; mov rax, [rax]; call gc_poll; at: dec rbx; jnz again"
)]
#[case::under_a_condition(
    "thumb",
    "bl gc_poll; at: cmp r4, #0; ite eq; moveq r1, r5; ldrne r1, [sp]; ldr r0, [r1]"
)]
#[case::absolute_table(
    "x86-64",
    "cmp ebx, 1; ja out; mov eax, ebx; lea rcx, [rip + table]; jmp qword ptr [rcx + rax*8]; \
     rare: call gc_poll; at: mov rax, [rsp]; mov rax, [rax]|table: .quad out, rare"
)]
#[case::named_targets(
    "x86-64",
    "and ebx, 1; lea rdx, [rip + table]; movsxd rcx, dword ptr [rdx + rbx*4]; add rcx, rdx; jmp rcx; \
     table: .long out - table, rare - table; rare: call gc_poll; at: mov rax, [rsp]; mov rax, [rax]"
)]
#[case::unbounded_table_before_zeros(
    "x86-64",
    "test r12, r12; jz out; lea rdx, [rip + table]; movsxd rcx, dword ptr [rdx + rbx*4]; add rcx, rdx; jmp rcx; \
     table: .long out - table, rare - table, 0; rare: call gc_poll; at: mov rax, [rsp]; mov rax, [rax]"
)]
#[case::byte_table(
    "arm64",
    "cmp x19, #1; b.hi out; adr x9, table; ldrb w9, [x9, x19]; adr x10, near; add x10, x10, x9, lsl #2; br x10; \
     near: b out; bl gc_poll; at: ldr x1, [sp]; ldr x0, [x1]|table: .byte 0, 1"
)]
#[case::table_of_branches(
    "arm",
    "add pc, pc, r4, lsl #2; nop; b out; b rare; rare: bl gc_poll; at: ldr r1, [sp]; ldr r0, [r1]"
)]
#[case::table_branch(
    "thumb",
    "tbb [pc, r4]; .byte 1, 2; b.n out; bl gc_poll; at: ldr r1, [sp]; ldr r0, [r1]"
)]
#[case::patch_area("arm64", "nop; nop; at: ldr x1, [sp]; ldr x0, [x1]")]
fn an_omitted_reference_is_found_however_it_is_used(#[case] isa: &str, #[case] body: &str) {
    let (omitted, listed) = (judge(isa, body, &["at:"], ""), judge(isa, body, &["at: roots = ['sp+0']"], ""));
    assert_eq!(kinds(&omitted, "findings"), ["missing-root sp+0"]);
    assert!(omitted["findings"][0]["used_at"].is_object());
    assert!(
        kinds(&listed, "findings").is_empty() && kinds(&listed, "suspects").is_empty() && is_whole(&listed)
    );
}

#[rstest]
#[case::dead("arm64", "bl gc_poll; at: mov x0, #0")]
#[case::tested_for_null("arm64", "bl gc_poll; at: ldr x1, [sp]; cmp x1, #0; cset x0, eq")]
#[case::reused_as_null("x86-64", "call gc_poll; at: mov rax, [rsp]; test rax, rax; jz out; xor eax, eax")]
#[case::selected_if_null("arm64", "bl gc_poll; at: ldr x1, [sp]; cmp x1, #0; csel x0, x1, x19, eq")]
#[case::low_bits("arm64", "bl gc_poll; at: ldr x1, [sp]; and x0, x1, #15")]
#[case::overwritten("x86-64", "call gc_poll; at: mov [rsp], rbx; mov rax, [rsp]; mov rax, [rax]")]
#[case::unread_argument("arm64", "bl gc_poll; at: ldr x3, [sp]; bl get|get: mov x0, #1; ret")]
#[case::either_arm_writes(
    "arm",
    "bl gc_poll; at: ldr r1, [sp]; cmp r4, #0; moveq r1, r5; movne r1, r6; ldr r0, [r1]"
)]
#[case::no_fourth_outcome(
    "x86-64",
    "call gc_poll; at: cmp rbx, 5; jb out; je out; ja out; mov rax, [rsp]; mov rax, [rax]"
)]
#[case::handed_back(
    "arm64",
    "bl same; mov x0, #5; bl same; str x0, [sp]; bl gc_poll; at: ldr x0, [sp]|same: ret"
)]
#[case::after_a_dead_end("arm64", "cbz x19, use; bl panic; at:; use: ldr x1, [sp]; ldr x0, [x1]")]
fn an_omitted_copy_that_nothing_needs_is_no_fault(#[case] isa: &str, #[case] body: &str) {
    let run = judge(isa, body, &["at:"], "");
    assert!(
        kinds(&run, "findings").is_empty() && kinds(&run, "suspects").is_empty() && is_whole(&run),
        "{run}"
    );
}

#[rstest]
#[case::its_target("b.eq use; b out", &[])]
#[case::its_other_way("b.ne out; b use", &[])]
#[case::further_on("b.eq hop; b out; hop: bl memset; b use", &[])]
#[case::no_label("b.eq hop; b out; hop: b out", &["missing-root sp+0"])]
#[case::data_is_no_branch("b.eq hop; b out; hop: bl abort; b use", &["missing-root sp+0"])]
fn a_branch_that_is_never_taken_still_shows_a_dead_end(#[case] branch: &str, #[case] found: &[&str]) {
    let body = format!(
        "cmp x19, #0; b.eq fail; {branch}; fail: bl panic; at:; use: ldr x1, [sp]; ldr x0, [x1]; str x0, [x20]"
    );
    assert_eq!(kinds(&judge("arm64", &body, &["at:"], ""), "findings"), found);
}

#[rstest]
#[case::on_a_path_that_is_never_taken("beq hop; b out; hop: cmp r6, #0; bleq abort; b use", &[])]
#[case::that_is_always_made("blne abort; b use", &[])]
#[case::or_return("ldrne lr, [sp, #28]; addne sp, sp, #32; bxne lr; b use", &[])]
#[case::no_label("blne abort; b out", &["missing-root sp+0"])]
fn labels_are_found_past_a_conditional_abort(#[case] branch: &str, #[case] found: &[&str]) {
    let body = format!(
        "cmp r4, #0; beq fail; {branch}; fail: bl panic; at:; use: ldr r1, [sp]; ldr r0, [r1]; str r0, [r5]"
    );
    assert_eq!(kinds(&judge("arm", &body, &["at:"], ""), "findings"), found);
}

#[rstest]
#[case::unwritten("cbz x19, poll; str xzr, [sp, #8]", "str xzr, [sp, #8]")]
#[case::clobbered("bl memset; str x9, [sp, #8]", "mov x0, x19; bl memset; str x0, [sp, #8]")]
#[case::constant("mov x9, #5; str x9, [sp, #8]", "adr x9, entry; str x9, [sp, #8]")]
#[case::computed("lsl x9, x19, #3; str x9, [sp, #8]", "ldr x9, [x19]; str x9, [sp, #8]")]
#[case::zero_by_its_flags(
    "ands x9, x19, #6; b.eq out; str x9, [sp, #8]",
    "ands x9, x19, #6; b.ne out; str x9, [sp, #8]"
)]
#[case::zero_by_a_test(
    "and x9, x19, #6; cbz x9, out; str x9, [sp, #8]",
    "and x9, x19, #6; cbnz x9, out; str x9, [sp, #8]"
)]
#[case::narrow("str x0, [sp, #8]; str w19, [sp, #8]", "stp wzr, wzr, [sp, #8]")]
#[case::interior("add x9, x0, #8; str x9, [sp, #8]", "add x9, x0, #8; sub x9, x9, #8; str x9, [sp, #8]")]
#[case::written_by_a_callee("mov x0, x19; bl memset", "add x0, sp, #8; bl memset")]
fn a_root_holds_a_reference_on_every_path(#[case] faulty: &str, #[case] right: &str) {
    let findings = |body| {
        kinds(
            &judge(
                "arm64",
                &format!("{body}; poll: bl gc_poll; at: mov x0, #0"),
                &["at: roots = ['sp+8']"],
                "",
            ),
            "findings",
        )
    };
    assert_eq!(findings(faulty), ["bad-root sp+8"]);
    assert!(findings(right).is_empty());
}

#[test]
fn a_value_that_is_shown_to_be_an_integer_may_be_omitted() {
    let body = |test| {
        format!(
            "ldr x9, [x0]; str x9, [sp]; bl gc_poll; first: ldr x9, [sp]; {test} x9, #0, out; bl gc_poll; at: ldr x9, [sp]; str x9, [x19]"
        )
    };
    let findings = |test| {
        kinds(
            &judge(
                "arm64",
                &body(test),
                &["first: roots = ['sp+0']", "at:"],
                "runtime.tags = { mask = 1, value = 1 }",
            ),
            "findings",
        )
    };
    assert_eq!(findings("tbz"), ["missing-root sp+0"]);
    assert!(findings("tbnz").is_empty());
}

/// The word is omitted only on the path that `test` does not branch from.
#[rstest]
#[case::untested("x86-64", "test ebx, ebx; jz out", "findings")]
#[case::low_half("x86-64", "mov ecx, eax; and ecx, 1; jnz out", "suspects")]
#[case::in_memory("x86-64", "test byte ptr [rsp], 1; jnz out", "suspects")]
#[case::shifted_out("x86-64", "sar rax, 1; jc out", "suspects")]
#[case::both_at_once("arm64", "orr x9, x0, x19; tbnz x9, #0, out", "suspects")]
#[case::on_a_condition("arm64", "cmp x19, #1; ccmp x0, #0, #0, eq; b.ne out", "suspects")]
#[case::before_a_condition("arm64", "cmp x0, #0; ccmp x19, #0, #0, eq; b.ne out", "suspects")]
#[case::while_moved("thumb", "movs r1, r0; bne out", "suspects")]
#[case::not_above_null("arm64", "cmp x0, #0; b.hi out", "")]
#[case::nil_in_a_register("arm64", "cmp x0, x28; b.eq 1f; b out; 1:", "")]
#[case::other_than_nil("arm64", "cmp x0, x28; b.eq out", "findings")]
fn a_test_that_is_not_understood_may_have_shown_an_integer(
    #[case] isa: &str,
    #[case] test: &str,
    #[case] level: &str,
) {
    let call = if isa == "x86-64" { "call" } else { "bl" };
    let body = format!("{test}; {call} gc_poll; at: {call} gc_poll; later: {call} gc_poll; last:");
    let records = ["at:", "later: roots = ['sp+0']", "last:"];
    let run = judge(isa, &body, &records, "runtime.tags = { mask = 1, value = 1 }");
    for each in ["findings", "suspects"] {
        assert_eq!(kinds(&run, each).contains(&"missing-root sp+0".to_owned()), each == level, "{run}");
    }
}

#[rstest]
#[case::subtracted("sub x0, x1, x2; clz x0, x0", 0x2c)]
#[case::compared("cmp x1, x2; mov x0, #0; b.eq out", 0x2c)]
fn a_comparison_with_a_new_address_is_the_use(#[case] comparison: &str, #[case] offset: u64) {
    let body = format!("str x0, [sp, #8]; bl gc_poll; at: ldr x1, [sp]; ldr x2, [sp, #8]; nop; {comparison}");
    let run = judge("arm64", &body, &["at: roots = ['sp+8']"], "");
    assert_eq!(kinds(&run, "findings"), ["missing-root sp+0"]);
    assert_eq!(run["findings"][0]["used_at"]["offset"], offset);
    assert!(kinds(&judge("arm64", &body, &["at: roots = ['sp+0', 'sp+8']"], ""), "findings").is_empty());
}

#[rstest]
#[case::rebased("sub x9, x20, x21; add x20, x0, x9", &[])]
#[case::by_a_helper("bl field; mov x20, x0", &[])]
#[case::in_the_old_object("nop", &["wrong-base x20"])]
fn a_base_is_wrong_only_if_the_pointer_is_seen_to_be_in_another_object(
    #[case] moved: &str,
    #[case] expected: &[&str],
) {
    let body = format!(
        "mov x21, x0; add x20, x0, #8; bl gc_alloc; new: str x0, [sp]; {moved}; bl gc_poll; at: ldr x0, [x20]\
         |field: add x0, x0, #8; ret"
    );
    let records = [
        "new: roots = ['x21']\nderived = { x20 = 'x21' }",
        "at: roots = ['sp+0']\nderived = { x20 = 'sp+0' }",
    ];
    assert_eq!(kinds(&judge("arm64", &body, &records, ""), "findings"), expected);
}

#[rstest]
#[case::pushed("mov ecx, 2; 1: push 0; dec ecx; jnz 1b", &[])]
#[case::counted_up("sub rsp, 16; mov rcx, -16; 1: mov qword ptr [rbp + rcx], 0; add rcx, 8; jnz 1b", &[])]
#[case::left("sub rsp, 16", &["bad-root sp+8"])]
fn a_loop_may_clear_the_frame(#[case] clear: &str, #[case] expected: &[&str]) {
    let body = format!("mov rbp, rsp; {clear}; call gc_poll; at: mov rsp, rbp");
    let run = judge("x86-64", &body, &["at: frame = 'rbp+32'\nroots = ['rbp-8']"], "");
    assert_eq!(kinds(&run, "findings"), expected);
}

#[rstest]
#[case("poll", &["missing-map"])]
#[case("return", &[])]
fn a_call_that_collects_needs_a_record_though_it_never_returns(
    #[case] does: &str,
    #[case] expected: &[&str],
) {
    let runtime = format!("runtime.functions.raise = {{ does = '{does}', returns = 'never' }}");
    assert_eq!(kinds(&judge("arm64", "bl raise", &[], &runtime), "findings"), expected);
}

#[test]
fn a_function_that_collects_is_named_if_it_cannot_be_followed_and_has_no_record() {
    let run = judge("arm64", "nop|.globl lost; lost: sub sp, sp, #32; bl gc_poll; br x19", &[], "");
    assert_eq!(run["unverified"][0]["function"], "lost");
}

#[rstest]
#[case("roots = ['sp+0']", &[])]
#[case("", &["missing-root sp+0"])]
fn a_fence_leaves_a_slot_as_it_was(#[case] roots: &str, #[case] expected: &[&str]) {
    let body = "lock or dword ptr [rsp], 0; call gc_poll; at: mov rax, [rsp]; mov rax, [rax]";
    assert_eq!(kinds(&judge("x86-64", body, &[&format!("at: {roots}")], ""), "findings"), expected);
}

/// The table's third word leads to a use of what no map lists.
#[rstest]
#[case(1, &[])]
#[case(2, &["missing-root sp+0"])]
fn a_jump_table_has_the_tighter_of_two_bounds(#[case] last: u8, #[case] expected: &[&str]) {
    let body = format!(
        "call gc_poll; at: and ebx, 7; cmp ebx, {last}; ja out; lea rcx, [rip + table]; xor eax, eax; jmp [rcx + rbx * 8]; \
         stale: mov rax, [rsp]; mov rax, [rax]|table: .quad out, out, stale"
    );
    assert_eq!(kinds(&judge("x86-64", &body, &["at:"], ""), "findings"), expected);
}

#[test]
fn a_reference_does_not_outlast_a_safepoint_in_a_register_that_is_not_kept() {
    let findings = |body| kinds(&judge("x86-64", body, &["at: roots = ['sp+0']"], ""), "findings");
    assert_eq!(findings("mov rcx, rax; call gc_poll; at: mov rax, [rcx]"), ["missing-root rcx"]);
    assert!(findings("mov rcx, rax; call gc_poll; at: mov rcx, [rsp]; mov rax, [rcx]").is_empty());
}

#[test]
fn arithmetic_on_a_static_object_is_only_a_suspect() {
    let run = |body| {
        let body = format!("{body}; str x9, [sp]; bl gc_poll; at: mov x0, #0");
        judge("arm64", &body, &["at: roots = ['sp+0']"], "runtime.tags = { mask = 1, value = 1 }")
    };
    let guarded = run("adr x9, entry; add x9, x9, #1; tbnz x9, #0, out; mov x10, #2; sub x9, x10, x9");
    assert!(kinds(&guarded, "findings").is_empty());
    assert_eq!(kinds(&guarded, "suspects"), ["bad-root sp+0"]);
    assert_eq!(kinds(&run("mov x9, #5"), "findings"), ["bad-root sp+0"]);
}

#[test]
fn a_pointer_that_has_lost_its_tag_is_no_root() {
    let findings = |last| {
        let body = format!("and rax, -8; mov [rsp + 8], rax; call gc_poll; at: mov rax, [rsp + 8]; {last}");
        kinds(
            &judge("x86-64", &body, &["at: roots = ['sp+8']"], "runtime.tags = { mask = 7, value = 1 }"),
            "findings",
        )
    };
    assert_eq!(findings("mov rax, [rax]"), ["bad-root sp+8"]);
    assert!(findings("and eax, 15").is_empty());
}

#[test]
fn a_slot_that_a_callee_may_have_overwritten_is_only_a_suspect() {
    let run = judge("arm64", "mov x0, sp; bl fill; at: ldr x1, [sp]; ldr x0, [x1]", &["at:"], "");
    assert!(kinds(&run, "findings").is_empty());
    assert_eq!(kinds(&run, "suspects"), ["missing-root sp+0"]);
}

#[rstest]
#[case("bl gc_poll; at: br x19", "the targets of an indirect jump are not known")]
#[case("bl gc_poll; at: .inst 0x04a03000", "are not known")]
#[case("cbz x19, poll; sub sp, sp, #16; poll: bl gc_poll; at: nop", "sp has two values")]
fn what_cannot_be_followed_is_not_verified(#[case] body: &str, #[case] reason: &str) {
    let other = "other: sub sp, sp, #32; str x30, [sp, #24]; bl gc_poll; fine: ldr x30, [sp, #24]; add sp, sp, #32; ret";
    let run = judge("arm64", &format!("{body}|{other}"), &["at:", "fine:"], "");
    assert_eq!(run["safepoints"]["verified"], 1);
    assert!(run["unverified"][0]["reason"].as_str().unwrap().contains(reason), "{run}");
}

#[rstest]
#[case("cursor-arm64.o", &["missing-root x10"], 0)]
#[case("cursor-x86-64.o", &[], 0)]
#[case("ints-x86-64.o", &[], 1)]
#[case("bounds-x86-64.o", &[], 1)]
fn ocaml_is_blamed_only_for_a_pointer(
    #[case] file: &str,
    #[case] errors: &[&str],
    #[case] least_suspects: usize,
) {
    let run = &verify(&[&harness("tests/suite/ocaml/faults").join(file)])[0];
    assert_eq!(kinds(run, "findings"), errors);
    assert!(kinds(run, "suspects").len() >= least_suspects && is_whole(run));
}

#[rstest]
fn ocamls_standard_library_is_verified_whole(#[values("arm", "arm64", "x86-64")] isa: &str) {
    let run = &verify(&[Path::new(&ocaml_library(isa))])[0];
    assert!(run["status"] == "pass" && is_whole(run), "{} {}", run["findings"], run["unverified"]);
}

#[rstest]
#[case::x86_64(
    "x86-64",
    "lea r11, [rsp - 65536]; probe: sub rsp, 4096; mov [rsp], esp; cmp r11, rsp; jne probe; add rsp, 65536; \
     call gc_poll; at: mov rax, [rsp]; mov rax, [rax]"
)]
#[case::arm64(
    "arm64",
    "sub x9, sp, #16, lsl #12; probe: sub sp, sp, #1, lsl #12; str xzr, [sp]; cmp sp, x9; b.ne probe; \
     add sp, sp, #16, lsl #12; bl gc_poll; at: ldr x1, [sp]; ldr x0, [x1]"
)]
fn the_frame_is_known_after_a_loop_that_probes_the_stack(#[case] isa: &str, #[case] body: &str) {
    assert_eq!(kinds(&judge(isa, body, &["at:"], ""), "findings"), ["missing-root sp+0"]);
    let right = judge(isa, body, &["at: roots = ['sp+0']"], "");
    assert!(right["status"] == "pass" && is_whole(&right), "{right}");
}

#[rstest]
#[case("", &[])]
#[case("runtime = { heap_only = true }", &["bad-root sp+8"])]
fn static_data_is_a_root_unless_the_runtime_forbids_it(#[case] runtime: &str, #[case] expected: &[&str]) {
    let body = "adr x9, constant; str x9, [sp, #8]; bl gc_poll; at: mov x0, #0|.balign 8; constant: .quad 7";
    assert_eq!(kinds(&judge("arm64", body, &["at: roots = ['sp+8']"], runtime), "findings"), expected);
}

#[rstest]
#[case("x8", &[])]
#[case("x9", &["bad-root sp+8"])]
fn a_callee_may_write_a_large_result(#[case] register: &str, #[case] expected: &[&str]) {
    let body =
        format!("add {register}, sp, #8; bl make; bl gc_poll; at: mov x0, #0|make: str xzr, [x8]; ret");
    assert_eq!(kinds(&judge("arm64", &body, &["at: roots = ['sp+8']"], ""), "findings"), expected);
}

#[rstest]
#[case::subtracted("sub rcx, rax", &[])]
#[case::negated("neg rax; add rcx, rax", &[])]
#[case::negated_first("neg rax; lea rcx, [rax + rcx]", &[])]
#[case::inverted("not rax; add rcx, rax", &[])]
#[case::negated_and_moved("neg rax; test ebx, ebx; jz 1f; add rax, 8; 1: add rcx, rax", &[])]
#[case::still_a_pointer("movzx eax, bl; neg rax; add rcx, rax", &["missing-root sp+8"])]
fn the_distance_between_two_pointers_is_no_pointer(#[case] difference: &str, #[case] expected: &[&str]) {
    let body = format!(
        "lea rcx, [rax + 8]; {difference}; mov [rsp + 8], rcx; call gc_poll; at: mov rax, [rsp + 8]; mov al, [rax + rbx]"
    );
    assert_eq!(kinds(&judge("x86-64", &body, &["at:"], ""), "findings"), expected);
}

#[rstest]
fn a_pointer_less_an_unknown_number_is_a_pointer(
    #[values("sub rax, rbx", "neg rbx; add rax, rbx")] less: &str,
) {
    let body = format!("call gc_poll; at: mov rax, [rsp]; {less}; mov rax, [rax + 32]");
    let omitted = judge("x86-64", &body, &["at:"], "");
    assert_eq!(kinds(&omitted, "findings"), ["missing-root sp+0"]);
    assert!(omitted["findings"][0]["used_at"].is_object());
    assert!(kinds(&judge("x86-64", &body, &["at: roots = ['sp+0']"], ""), "findings").is_empty());
}

const USE: &str = "ldr x1, [sp]; ldr x0, [x1]";

/// `trap` is the body of the function that an access through null calls.
#[rstest]
#[case::resumed("ldr x9, [x19]; at:", "ret", "", &["missing-root sp+0"])]
#[case::listed("ldr x9, [x19]; at:", "ret", "roots = ['sp+0']", &[])]
#[case::by_a_tail_call("ldr x9, [x19]; at:", "b gc_poll", "", &["missing-root sp+0"])]
#[case::by_a_shared_stub("ldr x9, [x19]; at:", "b shared; .globl shared; shared: ret", "", &["missing-root sp+0"])]
#[case::emulated("ldr x9, [x19]; at: str x9, [sp]", "mov x9, #0; ret", "", &[])]
#[case::no_result("ldr x9, [x19]; at: str x0, [sp]", "ret", "", &["missing-root x0"])]
#[case::thrown("ldr x9, [x19]; at:", "bl abort", "", &[])]
#[case::redirected("ldr x9, [x19]; at:", "adr x30, out; ret", "", &[])]
#[case::junk_for_the_handler("ldr x9, [x19]; at:", "bl abort", "roots = ['sp+8']", &["bad-root sp+8"])]
#[case::in_the_frame("ldr x9, [sp]; at:", "ret", "", &[])]
#[case::its_base_is_the_null("ldr x19, [sp]; add x9, x19, #8; ldar x9, [x9]; at:", "ret", "", &[])]
#[case::is_itself_the_null("ldr x19, [sp]; ldr x9, [x19]; at:", "ret", "", &[])]
fn an_access_with_a_record_may_call_the_trap(
    #[case] access: &str,
    #[case] trap: &str,
    #[case] roots: &str,
    #[case] expected: &[&str],
) {
    let (body, record) = (format!("{access}; {USE}|trap: {trap}"), format!("at: {roots}"));
    let run = judge("arm64", &body, &[&record], "runtime.null_trap = 'trap'");
    assert_eq!(kinds(&run, "findings"), expected);
    assert_eq!(is_whole(&run), access != "ldr x9, [sp]; at:");
}

#[rstest]
#[case::null("mov x9, #0", &["missing-map"])]
#[case::unknown("ldr x9, [x19]", &[])]
#[case::checked("mov x9, #0; mov x10, x9; cbz x10, out", &[])]
#[case::tagged("mov x9, #3; tbnz x9, #0, out", &[])]
#[case::copied_after_a_check("mov x10, #0; cbz x10, out; add x9, x10, #8", &[])]
#[case::far("mov x9, #4096", &[])]
fn an_access_through_null_needs_a_record(#[case] before: &str, #[case] expected: &[&str]) {
    let trap = "trap: sub sp, sp, #32; str x30, [sp, #24]; bl gc_poll; at: b out";
    let run =
        judge("arm64", &format!("{before}; ldr x0, [x9]|{trap}"), &["at:"], "runtime.null_trap = 'trap'");
    assert_eq!(kinds(&run, "findings"), expected);
}

#[rstest]
#[case::either_may_be_null("mov rsi, [rsp]; movsq; at: mov rax, [rsp]", &["missing-root sp+0"])]
#[case::one_pointer("mov rsi, [rsp]; inc qword ptr [rsi]; at: mov rax, [rsp]", &[])]
fn only_a_lone_pointer_is_known_to_be_the_null(#[case] access: &str, #[case] expected: &[&str]) {
    let run = judge(
        "x86-64",
        &format!("{access}; mov rax, [rax]|trap: ret"),
        &["at:"],
        "runtime.null_trap = 'trap'",
    );
    assert_eq!(kinds(&run, "findings"), expected);
}

#[test]
fn a_trap_that_lies_in_another_file_leaves_its_records_unverified() {
    let run = judge("arm64", &format!("ldr x9, [x19]; at: {USE}"), &["at:"], "runtime.null_trap = 'trap'");
    assert!(run["status"] == "pass" && !is_whole(&run), "{run}");
}

#[rstest]
#[case::in_another_register("set = { x2 = 'object' }", "", &["missing-root sp+8"])]
#[case::tagged_by_hand("set = { x2 = 'object + 1' }", "tags = [{ mask = 1, value = 1 }]", &["missing-root sp+8"])]
#[case::second_tag("set = { x2 = 'object + 1' }", "tags = [{ mask = 3, value = 3 }, { mask = 3, value = 1 }]", &["missing-root sp+8"])]
#[case::interior("set = { x2 = 'object + 4' }", "interior = true", &["missing-root sp+8"])]
#[case::truncated("set = { x2 = 'object & 0xffffffff' }", "", &[])]
#[case::its_end("set = { x2 = 'object + 8' }", "", &[])]
#[case::its_size("set = { x2 = 'arg0' }", "", &[])]
fn an_allocator_gives_a_reference_wherever_it_puts_it(
    #[case] keys: &str,
    #[case] tags: &str,
    #[case] expected: &[&str],
) {
    let runtime = format!(
        "[runtime]\n{tags}\nfunctions.new = {{ does = 'allocate', size = 8, layout = 'none', {keys} }}"
    );
    let body = "bl new; got: str x2, [sp, #8]; bl gc_poll; at: ldr x1, [sp, #8]; ldur x0, [x1, #-1]";
    assert_eq!(kinds(&judge("arm64", body, &["got:", "at:"], &runtime), "findings"), expected);
}

/// Each of these is right, and has a twin with the fault that its run finds.
#[rstest]
#[case::narrow_slot("compressed/slot-listed", "compressed/slot")]
#[case::narrow_register("compressed/register-listed", "compressed/register")]
#[case::listed_as_full("compressed/slot-listed", "compressed/listed-as-full")]
#[case::listed_as_narrow("compressed/slot-listed", "compressed/full-listed-as-narrow")]
#[case::interrupted("maps/interruptible/temporary", "maps/interruptible/temporary-omitted")]
#[case::below_stack("maps/interruptible/below-stack-safe", "maps/interruptible/below-stack")]
#[case::trap_omits("maps/null-trap/returns", "maps/null-trap/omitted")]
#[case::trap_unmapped("maps/null-trap/returns", "maps/null-trap/unmapped")]
fn compressed_interruptible_and_trapping_code_is_judged_as_a_run_judges_it(
    #[case] right: &str,
    #[case] faulty: &str,
    #[values("arm", "thumb-arm", "arm64", "x86-64")] isa: &str,
) {
    let [right, faulty] = [right, faulty].map(|name| corpus().join(format!("{name}-{isa}.toml")));
    let runs = verify(&[&right, &faulty]);
    assert!(runs[0]["status"] == "pass" && is_whole(&runs[0]), "{}", runs[0]);
    let case: Value = toml::from_str(&std::fs::read_to_string(faulty).unwrap()).unwrap();
    let (expected, mut found) = (&case["expect"], runs[1]["findings"].as_array().unwrap().iter());
    let is_expected = |finding: &Value| {
        finding["kind"] == expected["finding"]
            && ["offset", "location"].iter().all(|&key| finding[key] == expected[key])
    };
    assert!(found.any(is_expected), "{}", runs[1]);
}

/// The runs of the corpus are the oracle: each case's own expectation says whether its maps are right.
#[test]
fn the_corpus_has_no_false_error_and_most_of_its_faults_are_found() {
    const MAP_KINDS: [&str; 7] = [
        "missing-root",
        "bad-root",
        "wrong-base",
        "duplicate-root",
        "missing-map",
        "bad-frame",
        "below-stack",
    ];
    let folders = ["barriers", "compressed", "llvm", "maps", "ocaml", "programs", "runtimes"]
        .map(|name| corpus().join(name));
    let runs = verify(&folders.each_ref().map(|folder| folder.as_path()));
    let cases = runs.iter().filter(|run| run["case"].as_str().unwrap().ends_with(".toml")).map(|run| {
        let path = Path::new(run["case"].as_str().unwrap());
        let case: toml::Table = std::fs::read_to_string(path).unwrap().parse().unwrap();
        let expected =
            case.get("expect").and_then(|expect| Some(expect.get("finding")?.as_str()?.to_owned()));
        (run, expected, case.get("object").map(|object| path.with_file_name(object.to_string())))
    });
    let (right, faulty): (Vec<_>, Vec<_>) = cases.partition(|(_, expected, _)| expected.is_none());
    for (run, _, object) in &right {
        let shares_faulty_code = object.is_some() && faulty.iter().any(|(_, _, other)| other == object);
        assert!(
            shares_faulty_code || kinds(run, "findings").is_empty(),
            "{} {}",
            run["case"],
            run["findings"]
        );
    }
    let of_maps =
        Vec::from_iter(faulty.iter().filter(|(_, kind, _)| MAP_KINDS.contains(&kind.as_deref().unwrap())));
    let found = of_maps.iter().filter(|(run, ..)| !kinds(run, "findings").is_empty()).count();
    assert!(right.len() > 200 && 100 * found >= 85 * of_maps.len(), "{found} of {}", of_maps.len());
}
