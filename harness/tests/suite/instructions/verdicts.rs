//! What a user is told of an instruction that cannot be run, and of its nearest neighbour that can.

use rstest::rstest;

use crate::support::{Output, run_case};

fn run(isa: &str, code: &str) -> Output {
    let ending = match isa {
        "arm" => "mov r0, #1; bx lr",
        "arm64" => "mov x0, #1; ret",
        _ => "mov eax, 1; ret; .balign 16; cell: .double 0.1, 7, 2",
    };
    run_case(
        &format!("format = 1\nisa = '{isa}'\nasm = 'entry: {code}; {ending}'\n[expect]\nresult = 1"),
        &[],
    )
}

#[rstest]
#[case("arm64", ".inst 0x04e0e3e0", "cntd x0", "mrs x0, dczid_el0")]
#[case("arm", ".inst 0xf2110d02", "vadd.f16", "vadd.f32 d0, d1, d2")]
#[case("x86-64", "vaddsd xmm0, xmm1, xmm2", "vaddsd", "addsd xmm0, xmm1")]
#[case("x86-64", "vmovups ymm0, [rsp]", "vmovups", "movups xmm0, [rsp]")]
#[case("x86-64", "shld [rip + cell], rax, 4", "shld", "shld [rip + cell], rax, cl")]
#[case("x86-64", "fld1; fsin", "fsin", "fld1; fsqrt")]
#[case("x86-64", "vzeroall", "vzeroall", "vzeroupper")]
#[case("x86-64", "fldz; fdiv st(0), st(0); fld1; fscale", "fscale", "fld1; fld1; fscale")]
#[case("x86-64", "cli", "cli", "clc")]
#[case(
    "x86-64",
    "fld qword ptr [rip + cell]; fld qword ptr [rip + cell + 8]; fprem",
    "fprem",
    "fld qword ptr [rip + cell + 16]; fld qword ptr [rip + cell + 8]; fprem"
)]
fn what_unicorn_cannot_run_is_not_checkable(
    #[case] isa: &str,
    #[case] refused: &str,
    #[case] name: &str,
    #[case] near_miss: &str,
) {
    run(isa, refused).exits(2).says("not checkable").says(name);
    run(isa, near_miss).exits(0);
}

#[rstest]
#[case("arm", "yield; udf #0")]
#[case("arm64", "yield; .inst 0")]
#[case("x86-64", "blsi eax, eax; ud2")]
fn an_undefined_instruction_after_a_corrected_one_is_a_crash(#[case] isa: &str, #[case] code: &str) {
    run(isa, code).exits(1).says("is an undefined instruction");
}
