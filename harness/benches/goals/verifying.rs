//! The goals of `jitrig verify`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::baselines::succeed;
use crate::measure::{Usage, quickest_in_turn, small_and_large, usage, write};
use crate::{Goal, Row, megabytes, time};

fn verify(file: &Path, jobs: &str) -> Usage {
    usage(env!("CARGO_BIN_EXE_jitrig"), &["verify", "--jobs", jobs], file)
}

pub fn whole_compiler(_: &Path) -> Vec<Row> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../ci/ocaml");
    let found = Command::new(script).args(["compiler", "x86-64"]).output().unwrap();
    assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
    let compiler = PathBuf::from(String::from_utf8(found.stdout).unwrap().trim_end());
    let objdump = || usage("x86_64-linux-gnu-objdump", &["-d"], &compiler);
    let [one, two, objdump] =
        quickest_in_turn(20..=60, [&|| verify(&compiler, "1"), &|| verify(&compiler, "2"), &objdump]);
    let work = |rest: &str| format!("Verifying `ocamlopt.opt`, {rest}");
    vec![
        Row::new(
            &work("processor time; `objdump -d`"),
            two.processor_seconds,
            objdump.processor_seconds,
            Goal::AtMost(3.0),
            time,
        ),
        Row::new(&work("memory; the limit"), two.bytes, 500e6, Goal::AtMost(1.0), megabytes),
        Row::new(&work("two jobs; one"), two.seconds, one.seconds, Goal::FasterBy(1.7), time),
    ]
}

pub fn scaling(folder: &Path) -> Vec<Row> {
    let rows = |what: &str, small: (u64, u64), large: (u64, u64)| {
        let [small, large] = [small, large].map(|(functions, steps)| object(folder, functions, steps));
        let [small, large] = small_and_large(&|| verify(&small, "1"), &|| verify(&large, "1"));
        let work = |of: &str| format!("Verifying 10× {what}, {of}; 1×");
        [
            Row::new(&work("time"), large.seconds, small.seconds, Goal::AtMost(13.0), time),
            Row::new(&work("memory"), large.bytes, small.bytes, Goal::AtMost(13.0), megabytes),
        ]
    };
    let functions = rows("the functions (from 2000)", (2_000, 8), (20_000, 8));
    let blocks = rows("a function's blocks and slots (from 1600 and 800)", (20, 800), (20, 8_000));
    functions.into_iter().chain(blocks).collect()
}

/// Each function is a loop of `steps`. A step has two blocks and a slot of its own: it allocates,
/// and may link the new object to that of the step before. The maps are a frame table.
fn object(folder: &Path, functions: u64, steps: u64) -> PathBuf {
    let (mut code, mut table, frame) = (String::new(), String::new(), 8 * (steps | 1));
    for f in 0..functions {
        writeln!(code, ".type f{f}, @function\nf{f}: sub rsp, {frame}\n.Lagain{f}:").unwrap();
        for step in 0..steps {
            let (label, slot) = (format!(".L{f}_{step}"), 8 * step);
            writeln!(code, "mov edi, 1\nmov esi, 8\ncall gc_alloc\n{label}: mov [rsp + {slot}], rax")
                .unwrap();
            let mut roots = "0".to_owned();
            if let Some(before) = slot.checked_sub(8) {
                writeln!(
                    code,
                    "mov rcx, [rsp + {before}]\ncmp qword ptr [rcx], 0\nje 1f\nmov [rax], rcx\n1:"
                )
                .unwrap();
                roots = format!("1, {before}");
            }
            writeln!(table, ".quad {label}\n.short {frame}, {roots}\n.balign 8").unwrap();
        }
        writeln!(code, "cmp qword ptr [rax], 0\nje .Lagain{f}\nadd rsp, {frame}\nret\n.size f{f}, . - f{f}")
            .unwrap();
    }
    let records = functions * steps;
    let text = format!(
        ".intel_syntax noprefix\n{code}.data\n.globl camlBench__frametable\ncamlBench__frametable: .quad {records}\n{table}"
    );
    let (source, object) =
        (write(folder, "maps.s", &text), folder.join(format!("maps-{functions}-{steps}.o")));
    succeed(
        Command::new("llvm-mc-19")
            .args(["-filetype=obj", "-triple", "x86_64-linux-gnu", "-o"])
            .args([&object, &source]),
    );
    object
}
