//! Files that are correct but unusual, and parts of files that cannot be loaded.

use rstest::rstest;

use super::{A32, ARM64, Build, START, THUMB, X86_64};

const CREL: &str = "-fpic -Wa,--crel,--allow-experimental-crel";

#[rstest]
fn compact_relocations_are_applied(#[values(X86_64, ARM64)] triple: &'static str) {
    let build = Build::new(triple);
    build.program(CREL).run("llvm-readelf-19 -S start.o | grep -q CREL");
    build.passes(&format!("start.o library.o tree.o {START}"));
}

#[test]
fn compact_relocations_are_refused_on_arm() {
    let report = Build::new(A32).program(CREL).jitrig(&format!("check start.o library.o tree.o {START}"));
    report.exits(2).says("start.o: .crel.text: relocations in a section of type 0x40000014");
}

#[test]
fn relocations_of_an_unknown_format_are_named() {
    let build = Build::new(X86_64);
    build.program(CREL).edit("start.o", &0x4000_0014_u32.to_le_bytes(), 0, &[0x77]);
    let report = build.jitrig(&format!("check start.o library.o tree.o {START}")).exits(2);
    report.says("start.o: .crel.text: relocations in a section of type 0x40000077");
}

#[test]
fn names_that_are_not_utf_8_stay_distinct() {
    let build = Build::new(ARM64);
    let text = ".globl entry, cafA, cafB\nentry: b cafB\n.section .textC, \"ax\"\n\
        cafA: mov x0, #1; ret\ncafB: mov x0, #2; b nowhereD";
    build.assemble(text, "");
    for (name, byte) in [("cafA", 0xe9), ("cafB", 0xe8), (".textC", 0xff), ("nowhereD", 0x80)] {
        build.edit("a.o", name.as_bytes(), name.len() - 1, &[byte]);
    }
    build.jitrig("run a.toml").exits(2).says("`nowhere\\x80`");
    build
        .write("a.toml", "object = 'a.o'\nentry = 'caf\\xe9'\nexpect.result = 1")
        .jitrig("run a.toml")
        .exits(0);
}

/// Each gives r0 the word at `value`, which is in another section, before or after the code.
#[rstest]
#[case(A32, "ldr r0, value", 1000)]
#[case(A32, "ldrh r0, value", 200)]
#[case(A32, ".reloc ., R_ARM_LDC_PC_G0, value; vldr d0, [pc, #-8]; vmov r0, s0", 900)]
#[case(A32, "adr r0, value; ldr r0, [r0]", 200)]
#[case(
    A32,
    ".reloc ., R_ARM_ALU_PC_G0_NC, value; sub r0, pc, #8; .reloc ., R_ARM_LDR_PC_G1, value; ldr r0, [r0, #-4]",
    70_000
)]
#[case(
    A32,
    ".reloc ., R_ARM_ALU_PC_G0_NC, value; sub r0, pc, #8; .reloc ., R_ARM_ALU_PC_G1_NC, value; sub r0, r0, #4
    .reloc ., R_ARM_ALU_PC_G2, value; add r0, r0, #0; ldr r0, [r0]",
    1_234_568
)]
#[case(THUMB, "ldr.w r0, value", 4000)]
#[case(THUMB, "nop; ldr.w r0, value", 4000)]
#[case(THUMB, "nop; adr.w r0, value; ldr r0, [r0]", 4000)]
#[case(
    THUMB,
    "movs r0, :upper8_15:value; lsls r0, #8; adds r0, :upper0_7:value; lsls r0, #8
    adds r0, :lower8_15:value; lsls r0, #8; adds r0, :lower0_7:value; ldr r0, [r0]",
    4000
)]
fn a_literal_in_another_section_is_reached(
    #[case] triple: &'static str,
    #[case] code: &str,
    #[case] gap: u32,
    #[values(false, true)] is_before: bool,
) {
    let code = format!(".section .text.b, \"ax\"; .balign 4; .type entry, %function; entry: {code}; bx lr");
    let data = format!(".section .text.a, \"ax\"; .balign 4; .space {gap}; value: .word 7, 0; .space {gap}");
    let (first, second) = if is_before { (data, code) } else { (code, data) };
    let text = format!(".syntax unified; .fpu vfpv3; .globl entry, value\n{first}\n{second}");
    Build::new(triple).assemble(&text, "expect.result = 7").jitrig("run a.toml").exits(0);
}

/// Each returns 7 for 0, and otherwise comes to a relocation that cannot be applied.
#[rstest]
#[case(X86_64, "mov $7, %eax; test %edi, %edi; jz 1f; mov $far, %al; 1: ret", "out of its reach")]
#[case(ARM64, "cbz x0, 1f; tbz x0, #1, far; 1: mov x0, #7; ret", "R_AARCH64_TSTBR14 against `far`")]
#[case(A32, "cmp r0, #0; beq 1f; ldr r0, far; 1: mov r0, #7; bx lr", "out of its reach")]
#[case(THUMB, "cbz r0, 1f; it ne; ldrne.w r0, far; 1: movs r0, #7; bx lr", "R_ARM_THM_PC12")]
#[case(
    A32,
    "cmp r0, #0; bne 1f; mov r0, #7; bx lr; .type other, %function; other: 1: adr r0, 2f; ldr r0, [r0]; bx lr; 2: .word far(sbrel)",
    "R_ARM_SBREL32"
)]
fn an_odd_relocation_stops_only_the_run_that_reaches_it(
    #[case] triple: &'static str,
    #[case] code: &str,
    #[case] cause: &str,
) {
    let text = format!(".globl entry; .type entry, %function; entry: {code}");
    let build = Build::new(triple);
    build.assemble(&text, "args = [0]\nexpect.result = 7").jitrig("run a.toml").exits(0);
    build.assemble(&text, "args = [1]").jitrig("run a.toml").exits(2).says("a.o: .text+").says(cause);
}

/// The first base and derived pointer of the record with the id 77, each a location of 12 bytes.
fn edit_roots(build: &Build, location: [u8; 6]) {
    build.statepoints("$HERE/two_paths.ll", "-O0", "a.o");
    let section = [3, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0];
    // After the header, the function, a record of three constants, and this one's own constants.
    let first = 16 + 24 + 64 + 16 + 3 * 12;
    build.edit("a.o", &section, first, &location).edit("a.o", &section, first + 12, &location);
}

#[rstest]
fn an_odd_record_stops_only_the_run_that_reaches_it(#[values(X86_64, ARM64)] triple: &'static str) {
    let build = Build::new(triple);
    edit_roots(&build, [1, 0, 8, 0, 70, 0]);
    build.passes("a.o --arg 5 --expect 5");
    for command in ["check a.o --arg 0", "maps --verify a.o"] {
        build.jitrig(command).exits(2).says("DWARF register 70");
    }
}

#[rstest]
#[case(X86_64, 0, 1)]
#[case(X86_64, 3, 0)]
#[case(ARM64, 0, 1)]
#[case(ARM64, 19, 0)]
fn a_statepoint_with_an_id_of_its_own_is_verified(
    #[case] triple: &'static str,
    #[case] register: u8,
    #[case] code: i32,
) {
    let build = Build::new(triple);
    edit_roots(&build, [1, 0, 8, 0, register, 0]);
    build.jitrig("maps --verify a.o").exits(code).says(&format!("2 records, {code} problem"));
}

#[rstest]
fn a_frame_table_need_not_be_aligned(
    #[values(X86_64, ARM64, A32)] triple: &'static str,
    #[values(1, 2, 4, 7)] bytes: u8,
) {
    let build = Build::new(triple);
    build.run(&format!(
        r#"{{ echo '@before = global [{bytes} x i8] c"{}"'; grep -v '^target' "$LLVM/src/tree32.ll"; }} >tree.ll
        llc-19 -mtriple=$T -filetype=obj tree.ll -o a.o"#,
        "x".repeat(bytes.into())
    ));
    build.jitrig("maps --verify a.o").exits(0).says("8 records");
}

#[test]
fn a_file_with_no_maps_is_an_error_among_others() {
    let build = Build::new(X86_64);
    build.program("-fpic").jitrig("maps --verify tree.o").exits(0);
    build.jitrig("maps --verify library.o tree.o").exits(2).says("library.o: there are no stack maps");
    build.run("llvm-ar-19 rc both.a library.o tree.o").jitrig("maps --verify both.a").exits(0);
}

#[rstest]
#[case(X86_64, "mov table+9000(%rip), %eax; ret")]
#[case(ARM64, "adrp x0, table; add x0, x0, :lo12:table; ldur x0, [x0, #-8]; ret")]
#[case(THUMB, "ldr r0, =table; str r0, [r0]; bx lr")]
fn a_variable_that_no_file_defines_is_named_wherever_it_is_used(
    #[case] triple: &'static str,
    #[case] code: &str,
    #[values("entry = 'user'", "patch.function = 'user'")] case: &str,
) {
    let back = code.rsplit("; ").next().unwrap();
    let text = format!(
        ".globl entry, user; .type entry, %function; .type user, %function; entry: {back}; user: {code}"
    );
    let report = Build::new(triple).assemble(&text, case).jitrig("run a.toml");
    report.exits(2).says("a variable that no file defines: `table`");
}
