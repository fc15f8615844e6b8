//! The assembler against llvm-mc, and its refusals.
//!
//! A file under `assembly/` is one program. llvm-mc assembles it and lld links it at [`BASE`].

use std::path::Path;
use std::process::Command;

use jitrig_targets::{AsmError, Assembly, CodeAddress, Flow, Isa, assemble, decode_alone, disassemble};
use rstest::rstest;

const BASE: u64 = 0x1000_0000;
const START: CodeAddress = CodeAddress::plain(BASE);
const IMPORT: u64 = BASE - 0x4_0000;

fn ours(isa: Isa, text: &str) -> Result<Assembly, AsmError> {
    assemble(isa, text, BASE, &mut |name| (name == "import").then_some(IMPORT))
}

/// Runs the first of `tool-19` and `tool` that is installed.
fn run(tool: &str, arguments: &[&str]) {
    let output = [format!("{tool}-19"), tool.to_owned()]
        .iter()
        .find_map(|name| Command::new(name).args(arguments).output().ok())
        .unwrap_or_else(|| panic!("{tool} is missing; run ci/setup"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn llvm(isa: Isa, source: &Path) -> Vec<u8> {
    let target: &[&str] = match isa {
        Isa::Arm => &["-triple=armv7a-linux-gnueabihf", "-mattr=+hwdiv,+hwdiv-arm,+vfp4,+neon"],
        Isa::Arm64 => &["-triple=aarch64-linux-gnu", "-mattr=+v8.5a"],
        _ => &["-triple=x86_64-linux-gnu", "-x86-asm-syntax=intel"],
    };
    let stem = Path::new(env!("CARGO_TARGET_TMPDIR")).join(source.file_stem().unwrap());
    let (object, binary) = (format!("{}.o", stem.display()), format!("{}.bin", stem.display()));
    run("llvm-mc", &[target, &["-filetype=obj", "-o", &object, source.to_str().unwrap()]].concat());
    let (text, import) = (format!("-Ttext={BASE:#x}"), format!("--defsym=import={IMPORT:#x}"));
    run("ld.lld", &[&object, &text, &import, "--no-relax", "--oformat=binary", "-o", &binary]);
    std::fs::read(binary).unwrap()
}

#[rstest]
#[case(Isa::Arm, "arm.s")]
#[case(Isa::Arm, "thumb.s")]
#[case(Isa::Arm64, "arm64.s")]
#[case(Isa::X86_64, "x86-64.s")]
#[case(Isa::X86_64, "directives.s")]
fn bytes_are_those_of_llvm_mc(#[case] isa: Isa, #[case] name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/assembly").join(name);
    let text = std::fs::read_to_string(&path).unwrap();
    let (expected, assembly) = (llvm(isa, &path), ours(isa, &text).unwrap());
    if let Some(at) = assembly.bytes.iter().zip(&expected).position(|(a, b)| a != b) {
        let line = assembly.lines.iter().rfind(|(start, _)| start - BASE <= at as u64);
        let show = |bytes: &[u8]| format!("{:02x?}", &bytes[at.saturating_sub(4)..bytes.len().min(at + 6)]);
        panic!(
            "{name}, byte {at}, after (address, line) {line:?}: ours {}, llvm-mc's {}",
            show(&assembly.bytes),
            show(&expected)
        );
    }
    assert_eq!(assembly.bytes.len(), expected.len());
}

#[rstest]
#[case(Isa::Arm, "add r0, r1,", "operand is missing")]
#[case(Isa::Arm, "ldrd r1, r2, [r0]", "operands")]
#[case(Isa::Arm, "add r0, r0, #0x101", "operands")]
#[case(Isa::Arm, "mov r0, #0x100000001", "32 bits")]
#[case(Isa::Arm, "mov r0, import", "operands")]
#[case(Isa::Arm, "movt r0, import", "operands")]
#[case(Isa::Arm, "! r0", "not an instruction")]
#[case(Isa::Arm, "movw r0, #0x10000", "operands")]
#[case(Isa::Arm, "ldr r0, [r1, #4096]", "operands")]
#[case(Isa::Arm64, "ldp x0, x0, [sp]", "operands")]
#[case(Isa::Arm64, "add x0, x0, import", "operands")]
#[case(Isa::Arm64, "ldr x0, [x1, import]", "operands")]
#[case(Isa::Arm64, "mov x0, #0x12345", "operands")]
#[case(Isa::Arm64, "tbz w0, #32, .", "no bit 32")]
#[case(Isa::Arm64, "b .+2", "not aligned")]
#[case(Isa::Arm64, "b 1f", "numeric label")]
#[case(Isa::Arm64, "bl missing", "no label `missing`")]
#[case(Isa::Arm64, "frob x0", "unknown instruction")]
#[case(Isa::X86_64, "mov ah, r8b", "REX")]
#[case(Isa::X86_64, "movzx rax, ah", "REX")]
#[case(Isa::X86_64, "push 0x80000000", "does not fit")]
#[case(Isa::X86_64, "add rax, 0x80000000", "operands")]
#[case(Isa::X86_64, "mov qword ptr [rax], 0x80000000", "operands")]
#[case(Isa::X86_64, "mov al, 256", "does not fit")]
#[case(Isa::X86_64, "mov rax, [rbx + 0x80000000]", "does not fit")]
#[case(Isa::X86_64, "mov [rax], 1", "operands")]
#[case(Isa::X86_64, "movq %rax, %rbx", "AT&T")]
#[case(Isa::X86_64, "a: a:", "defined twice")]
#[case(Isa::X86_64, "a = b; b = a; .quad a", "through itself")]
#[case(Isa::X86_64, "a: .space b - a + 1; b:", "keeps changing")]
#[case(Isa::X86_64, ".org 0", "backwards")]
#[case(Isa::X86_64, ".byte 1 / 0", "division by zero")]
#[case(Isa::X86_64, ".space 1 << 40", "limit of 320 MiB")]
#[case(Isa::X86_64, ".rept 1 << 40; nop; .endr", "expand to over")]
#[case(Isa::X86_64, ".macro m; m; .endm; m", "nest")]
#[case(Isa::X86_64, ".ascii \"é\\", "unknown escape")]
#[case(Isa::X86_64, "/* open", "no `*/`")]
fn a_bad_statement_is_refused_with_its_line(#[case] isa: Isa, #[case] text: &str, #[case] cause: &str) {
    let error = ours(isa, &format!("nop\r\n{text}")).unwrap_err();
    assert!(error.line == 2 && error.cause.contains(cause) && !error.out_of_reach, "{error}");
}

#[rstest]
#[case(Isa::Arm, "blne", (32 << 20) + 4, 4)]
#[case(Isa::Arm, "ldrb r0,", 4095 + 8, 1)]
#[case(Isa::Arm, "vldr d0,", 1020 + 8, 4)]
#[case(Isa::Arm64, "bl", (128 << 20) - 4, 4)]
#[case(Isa::Arm64, "b.ne", (1 << 20) - 4, 4)]
#[case(Isa::Arm64, "ldr x0,", (1 << 20) - 4, 4)]
#[case(Isa::Arm64, "tbz x0, #1,", (32 << 10) - 4, 4)]
#[case(Isa::X86_64, "loop", 127 + 2, 1)]
fn reach_ends_where_the_encoding_does(
    #[case] isa: Isa,
    #[case] start: &str,
    #[case] farthest: u64,
    #[case] step: u64,
) {
    let at = |distance| ours(isa, &format!("{start} far; .org {distance}; far:"));
    let reached = decode_alone(isa, &at(farthest).unwrap().bytes, START).unwrap();
    assert_eq!(reached.flow.target().map(CodeAddress::address).or(reached.literal), Some(BASE + farthest));
    assert!(at(farthest + step).unwrap_err().out_of_reach);
}

#[test]
fn data_sections_follow_the_code() {
    let assembly = ours(Isa::X86_64, "\u{feff}nop\n.data\nvalue: .long 1\n.text\nret").unwrap();
    assert_eq!(assembly.lines, [(BASE, 1), (BASE + 1, 5)]);
    assert_eq!(assembly.label("value"), Some(BASE + 16));
    assert_eq!(assembly.data.last(), Some(&(BASE + 2..BASE + 20)));
}

#[rstest]
#[case(Isa::Arm, "blne import", Flow::Call(Some(CodeAddress::plain(IMPORT))))]
#[case(Isa::Arm, "bxeq lr", Flow::ConditionalJump(None))]
#[case(Isa::Arm, "pop {r4, pc}", Flow::Return)]
#[case(Isa::Arm, "pop {pc}", Flow::Return)]
#[case(Isa::Arm, "ldr pc, [r0]", Flow::Jump(None))]
#[case(Isa::Arm, "str pc, [r0]", Flow::Next)]
#[case(Isa::Arm64, "tbnz x0, #40, .-8", Flow::ConditionalJump(Some(START.offset(-8))))]
#[case(Isa::Arm64, "brk #0", Flow::Breakpoint)]
#[case(Isa::Arm64, "udf #0", Flow::Undefined)]
#[case(Isa::X86_64, "jmp .", Flow::Jump(Some(START)))]
#[case(Isa::X86_64, "call [rax]", Flow::Call(None))]
#[case(Isa::X86_64, "ret 8", Flow::Return)]
#[case(Isa::X86_64, ".byte 6", Flow::Undefined)]
fn the_decoder_follows_control(#[case] isa: Isa, #[case] text: &str, #[case] flow: Flow) {
    let bytes = ours(isa, text).unwrap().bytes;
    let flows: Vec<_> = disassemble(isa, &bytes, START).map(|decoded| decoded.flow).collect();
    assert_eq!(flows, [flow]);
}

#[test]
fn skipped_text_counts_towards_the_limit_on_expansion() {
    let (values, long) = (",0".repeat(100_000), "x".repeat(1 << 20));
    let text = format!(".irp n{values}; .if 0; .ascii \"{long}\"; .endif; .endr");
    let error = assemble(Isa::X86_64, &text, 0x1000, &mut |_| None).unwrap_err();
    assert!(error.cause.contains("expand to over"), "{error}");
}
