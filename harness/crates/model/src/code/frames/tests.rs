use rstest::rstest;

use super::*;
use jitrig_targets::assemble;

const BASE: u64 = 0x1000_0000;

/// The frame at the label `here`: the caller's sp, then each saved word's offset from it.
fn frame_here(isa: Isa, lines: &str) -> String {
    let text = lines.replace("; ", "\n");
    let assembly = assemble(isa, &text, BASE, &mut |_| Some(BASE - 0x1000)).unwrap();
    let here = assembly.label("here").unwrap();
    let entry = CodeAddress::with_mode(BASE, lines.contains(".thumb"));
    let rows = frames(isa, &assembly.bytes, entry);
    let Some((_, frame)) = rows.iter().find(|(code, _)| code.contains(&here)) else {
        return "unknown".to_owned();
    };
    let name = |reg| isa.abi().name(reg);
    let mut words = vec![format!("{}+{}", name(frame.caller_sp.0), frame.caller_sp.1)];
    words.extend(frame.return_address.map(|slot| format!("ra{slot}")));
    words.extend(frame.saved.iter().map(|&(reg, slot)| format!("{}{slot}", name(reg))));
    words.join(" ")
}

#[rstest]
#[case::pushes("push rbx; push rax; sub rsp, 32; here: call f", "rsp+56 ra-8 rbx-16")]
#[case::a_spill_is_no_save("push rbx; push rbx; here: call f", "rsp+24 ra-8 rbx-16")]
#[case::saved_by_a_move("sub rsp, 24; mov [rsp+8], r12; here: call f", "rsp+32 ra-8 r12-24")]
#[case::realigned("push rbp; mov rbp, rsp; and rsp, -64; here: call f", "rbp+16 ra-8 rbp-16")]
#[case::grown_on_one_path("push rbp; mov rbp, rsp; je here; sub rsp, 16; here: call f", "rbp+16 ra-8 rbp-16")]
#[case::a_callee_pops("push rax; call f; push rax; here: call f; pop rax; ret", "unknown")]
#[case::no_frame_pointer("sub rsp, rax; here: call f", "unknown")]
#[case::after_an_epilogue("push rbx; je here; pop rbx; ret; here: call f", "rsp+16 ra-8 rbx-16")]
#[case::after_a_call_that_never_returns("je here; push rbx; call f; here: jmp f", "rsp+8 ra-8")]
#[case::in_a_jump_table("push rbx; jmp rax; pop rbx; ret; here: call f", "rsp+16 ra-8 rbx-16")]
fn x86_64(#[case] code: &str, #[case] expected: &str) {
    assert_eq!(frame_here(Isa::X86_64, code), expected);
}

#[rstest]
#[case::leaf("here: ret", "sp+0")]
#[case::pairs("stp x30, x19, [sp, #-32]!; str d8, [sp, #16]; here: bl f", "sp+32 ra-32 x19-24")]
#[case::large("str x30, [sp, #-16]!; sub sp, sp, #2, lsl #12; here: bl f", "sp+8208 ra-16")]
#[case::dynamic(
    "stp x29, x30, [sp, #-16]!; mov x29, sp; sub x8, sp, x0; mov sp, x8; here: bl f",
    "x29+16 ra-8 x29-16"
)]
#[case::popped("str x30, [sp, #-16]!; ldr x30, [sp], #16; here: b f", "sp+0")]
fn arm64(#[case] code: &str, #[case] expected: &str) {
    assert_eq!(frame_here(Isa::Arm64, code), expected);
}

#[rstest]
#[case::lists("push {r4, lr}; vpush {d8, d9}; sub sp, sp, #8; here: bl f", "sp+32 ra-4 r4-8")]
#[case::conditional_return("push {r4, lr}; popeq {r4, lr}; bxeq lr; here: bl f", "sp+8 ra-4 r4-8")]
#[case::either_condition("push {r4, lr}; subeq sp, sp, #8; subne sp, sp, #8; here: bl f", "sp+16 ra-4 r4-8")]
#[case::conditional_frame("pushne {r4, lr}; here: blne f", "sp+8 ra-4 r4-8")]
#[case::grown_under_a_condition("push {r4, lr}; subeq sp, sp, #8; here: bl f", "unknown")]
#[case::epilogue_in_two_blocks(
    ".thumb; push {r4, lr}; it eq; popeq {r4, lr}; it eq; bxeq lr; here: bl f",
    "sp+8 ra-4 r4-8"
)]
#[case::thumb_it_block(
    ".thumb; push {r4, lr}; sub sp, #8; itt eq; addeq sp, #8; popeq {r4, pc}; here: bl f",
    "sp+16 ra-4 r4-8"
)]
#[case::thumb_frame_pointer(
    ".thumb; push {r4, r7, lr}; add r7, sp, #4; mov sp, r4; here: bl f",
    "r7+8 ra-4 r4-12 r7-8"
)]
fn arm(#[case] code: &str, #[case] expected: &str) {
    assert_eq!(frame_here(Isa::Arm, code), expected);
}
