//! Small cases for tests of the runner.

use jitrig::{ImageBuilder, Isa};
use serde_json::Value;

pub fn returning(value: u32, expected: u32) -> String {
    format!(
        "isa = 'arm64'\nasm = '''\nentry:\n  mov x0, #{value}\n  ret\n'''\n\
         [expect]\nresult = {expected}\n"
    )
}

/// Runs until something stops it.
pub const ENDLESS: &str = "isa = 'arm64'\nbudget = 9000000000000000000\nasm = 'entry: b entry'\n";

/// Uses a spilled reference after a safepoint whose map omits it.
pub const MISSING_ROOT: &str = r#"
isa = "arm64"
asm = """
entry:
    str  x30, [sp, #-16]!
    mov  x0, #0
    mov  x1, #8
    bl   gc_alloc
allocated:
    str  x0, [sp, #8]
    bl   gc_poll
polled:
    ldr  x0, [sp, #8]
    ldr  x0, [x0]
    ldr  x30, [sp], #16
    ret
"""
safepoint = [
  { at = "allocated", frame = 16, return_address = "sp+0" },
  { at = "polled", frame = 16, return_address = "sp+0" },
]
"#;

/// Returns `i` for each `i` up to `last`, and expects 2.
pub fn sweep(last: u32) -> String {
    returning(0, 2).replace("#0", "#${i}") + &format!("[sweep]\ni = {{ from = 0, to = {last} }}\n")
}

/// A case from `;`-parted assembly and the keys of `[patch]`.
pub fn patch_case(isa: &str, asm: &str, patch: &str) -> String {
    format!("format = 1\nisa = '{isa}'\nasm = '''\n{}\n'''\n[patch]\n{patch}", asm.replace(';', "\n"))
}

/// Adds `text` as the function `entry`, and gives the addresses of its labels.
pub fn add_entry(builder: &mut ImageBuilder, isa: Isa, text: &str) -> impl Fn(&str) -> u64 + use<> {
    let start = builder.next_address();
    let mut resolve = |name: &str| builder.address(name).or_else(|_| builder.import(name)).ok();
    let assembly = jitrig_targets::assemble(isa, text, start, &mut resolve).unwrap();
    assert_eq!(builder.function("entry", &assembly.bytes), Ok(start));
    move |label| assembly.label(label).unwrap()
}

pub fn runs(report: &Value) -> &[Value] {
    report["runs"].as_array().unwrap()
}

/// `case=status` for each run.
pub fn statuses(report: &Value) -> String {
    let status = |run: &Value| format!("{}={}", run["case"], run["status"]).replace('"', "");
    Vec::from_iter(runs(report).iter().map(status)).join(" ")
}

/// With tags, a value that only a later map lists may be an integer.
pub const SUSPECT: &str = r#"
isa = "arm64"
runtime = { tags = { mask = 1, value = 1 } }
asm = """
entry:
    stp  x30, x0, [sp, #-16]!
    bl   gc_poll
first:
    bl   gc_poll
second:
    ldp  x30, x0, [sp], #16
    ret
"""
safepoint = [
  { at = "first", frame = 16, return_address = "sp+0" },
  { at = "second", frame = 16, return_address = "sp+0", roots = ["sp+8"] },
]
"#;
