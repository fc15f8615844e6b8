//! Feeds every parser spoilt input. It may refuse or accept, but not panic, hang or eat memory.
//!
//! Inputs go to the real command in batches, under limits on memory and processor time, since a
//! stack overflow or a failed allocation cannot be caught in this process. `JITRIG_FUZZ_ROUNDS` asks
//! for more batches, and `JITRIG_FUZZ_SEED` for others.

mod mutate;
mod seeds;

use std::fs;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use jitrig::Isa;
use jitrig_targets::CodeAddress;
use mutate::pick;
use rstest::rstest;

use crate::support::{JITRIG, jitrig, output, rounds, run_case};

const RUN: &str = "run --jobs 1 --budget 100000";
const VERIFY: &str = "verify --jobs 1";
const CHECK: &str = "check --jobs 1 --budget 100000 --arg 3";

/// What went wrong, if `jitrig COMMAND FILES` did not end in good order.
fn breakage(folder: &Path, command: &str, files: &[String]) -> Option<String> {
    // macOS has no limit on address space.
    let script = format!(r#"ulimit -v 2000000 2>/dev/null; ulimit -t 30; exec "$0" {command} "$@""#);
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, JITRIG]);
    let done = output(shell.args(files).current_dir(folder).env("RUST_BACKTRACE", "0"));
    assert!(!done.stderr.contains("Usage:"), "{}", done.stderr);
    let died = done.stdout.lines().find(|line| line.contains("the worker process"));
    let is_orderly = (0..=2).contains(&done.code) && died.is_none();
    let said = || format!("{:.400} {:.400}", died.unwrap_or_default(), done.stderr.trim());
    (!is_orderly).then(|| format!("exit {}: {}", done.code, said()))
}

/// Writes the files of one input.
struct Input<'a> {
    folder: &'a Path,
    number: usize,
}

impl Input<'_> {
    fn file(&self, extension: &str, bytes: impl AsRef<[u8]>) -> String {
        let name = format!("{}.{extension}", self.number);
        fs::write(self.folder.join(&name), bytes).unwrap();
        name
    }
}

/// How many inputs a round has, and whether one command can take them all.
#[derive(Clone, Copy)]
enum Batch {
    Together(usize),
    Apart(usize),
}

/// `make` gives the name of an input's file. Files that break a command are kept, and named.
fn fuzz(commands: &[&str], batch: Batch, mut make: impl FnMut(&mut Rng, Input) -> String) {
    let (count, at_once) = match batch {
        Batch::Together(count) => (count, count),
        Batch::Apart(count) => (count, 1),
    };
    let mut faults = Vec::new();
    for seed in rounds() {
        let (mut rng, mut temporary) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let (folder, known) = (temporary.path(), faults.len());
        let files = Vec::from_iter((0..count).map(|number| make(&mut rng, Input { folder, number })));
        let with_files = |command| files.chunks(at_once).map(move |files| (command, files));
        for (command, files) in commands.iter().flat_map(with_files) {
            let Some(together) = breakage(folder, command, files) else {
                continue;
            };
            let alone = files.chunks(1).filter_map(|file| {
                let fault = breakage(folder, command, file)?;
                Some(format!("{}: {fault}", folder.join(&file[0]).display()))
            });
            let mut culprits = Vec::from_iter(alone);
            if culprits.is_empty() {
                culprits.push(format!("all of {}: {together}", folder.display()));
            }
            faults.extend(culprits.iter().map(|culprit| format!("seed {seed}: {command} {culprit}")));
        }
        temporary.disable_cleanup(faults.len() > known);
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

fn spoilt_text(rng: &mut Rng, seeds: &[impl AsRef<str>]) -> String {
    let (seed, donor) = (pick(rng, seeds), pick(rng, seeds));
    mutate::text(rng, seed.as_ref(), donor.as_ref())
}

fn spoilt_bytes(rng: &mut Rng, seeds: &[Vec<u8>]) -> Vec<u8> {
    let seed = pick(rng, seeds);
    mutate::binary(rng, seed)
}

/// These are thousands of runs each, so they are only read and listed.
fn is_many_runs(case: &seeds::Case) -> bool {
    case.text.contains("[sweep]") || case.text.contains("[sequence]")
}

#[rstest]
#[case::maps("[[safepoint]]", RUN)]
#[case::verified_maps("[[safepoint]]", VERIFY)]
#[case::json("\"safepoint\"", RUN)]
#[case::hex("\nhex = ", RUN)]
#[case::programs("\nprogram = ", RUN)]
#[case::patches("[patch]", RUN)]
#[case::sweeps("[sweep]", "run --list")]
#[case::sequences("[sequence]", "run --list")]
fn case_files(#[case] marker: &str, #[case] command: &str) {
    let mut cases = seeds::cases();
    cases.retain(|case| case.text.contains(marker) && (command.ends_with("--list") || !is_many_runs(case)));
    fuzz(&[command], Batch::Together(30), |rng, input| {
        let (case, donor) = (pick(rng, &cases), pick(rng, &cases));
        input.file(&case.extension, mutate::text(rng, &case.text, &donor.text))
    });
}

#[test]
fn assembly() {
    let seeds = seeds::assembly();
    fuzz(&[RUN], Batch::Together(30), |rng, input| input.file("toml", spoilt_text(rng, &seeds)));
}

/// A good case, with one of its files spoilt.
#[rstest]
#[case::runtimes(".runtime.toml")]
#[case::objects(".o")]
fn files_that_cases_name(#[case] suffix: &str) {
    let cases = seeds::cases();
    let mut named = Vec::new();
    for case in cases.iter().filter(|case| !is_many_runs(case)) {
        let paths = case.files.iter().filter(|path| path.ends_with(suffix));
        named.extend(paths.map(|path| (case, path)));
    }
    fuzz(&[RUN, VERIFY], Batch::Together(30), |rng, input| {
        let ((case, path), (_, donor)) = (pick(rng, &named), pick(rng, &named));
        let spoilt = match [path, donor].map(fs::read_to_string) {
            [Ok(seed), Ok(donor)] => mutate::text(rng, &seed, &donor).into(),
            _ => mutate::binary(rng, &fs::read(path).unwrap()),
        };
        let name = input.file(&suffix[1..], spoilt);
        input.file("toml", case.text.replace(*path, &name))
    });
}

/// With LLVM's and OCaml's tables, unwind tables and relocations.
#[test]
fn objects() {
    let seeds = seeds::objects();
    fuzz(&["maps", "maps --verify", VERIFY], Batch::Together(100), |rng, input| {
        input.file("o", spoilt_bytes(rng, &seeds))
    });
}

#[test]
fn archives_and_linked_files() {
    let seeds = seeds::made_by(
        r#"for isa in arm64 x86-64; do
            tree="$CORPUS/llvm/obj/tree-$isa.o"
            llvm-ar-19 rc $isa.a "$tree" "$CORPUS/llvm/obj/exterior-$isa.o"
            ld.lld-19 -shared -z notext "$tree" -o $isa.so
            ld.lld-19 -pie -z notext -z undefs --pack-dyn-relocs=relr -e entry "$tree" -o $isa.pie
        done
        ld.lld-19 -shared -z notext "$CORPUS/llvm/obj/gcroot_tree_thumb-arm.o" -o arm.so
        clang-19 -c -g -O1 --target=aarch64-linux-gnu "$HARNESS/tests/suite/llvm/library.c""#,
    );
    fuzz(&["maps --verify", CHECK, VERIFY], Batch::Together(40), |rng, input| {
        input.file("bin", spoilt_bytes(rng, &seeds))
    });
}

#[test]
fn class_files() {
    let seeds = seeds::made_by(
        r#"javac -d . "$HARNESS/tests/suite/bad_input/Frames.java"
        jar --create --no-manifest --no-compress --date 2020-01-01T00:00:00Z --file a.jar Frames.class"#,
    );
    fuzz(&["maps", "maps --verify"], Batch::Together(200), |rng, input| {
        input.file("class", spoilt_bytes(rng, &seeds))
    });
}

/// Random bytes try the disassembler, and compiled code the patterns.
#[rstest]
fn raw_code(#[values("arm", "arm64", "x86-64")] isa: &str) {
    let seeds = seeds::objects();
    let commands = ["dart-2013", "dart-3"].map(|name| format!("sites --isa {isa} --dialect {name}"));
    fuzz(&commands.each_ref().map(String::as_str), Batch::Together(1), |rng, input| {
        let mut code = vec![0; 32 << 10];
        rng.fill(&mut code);
        code.extend(spoilt_bytes(rng, &seeds));
        input.file("bin", code)
    });
}

/// Capstone's binding aborts on an operand that it has no name for. An odd address means Thumb.
#[rstest]
#[case(Isa::Arm, 0)]
#[case(Isa::Arm, 1)]
#[case(Isa::Arm64, 0)]
#[case(Isa::X86_64, 0)]
fn any_bytes_disassemble(#[case] isa: Isa, #[case] address: u64) {
    let mut code = vec![0; 32 << 10];
    for seed in rounds() {
        Rng::with_seed(seed).fill(&mut code);
        let instructions = jitrig_targets::disassemble(isa, &code, CodeAddress::new(isa, address));
        assert_eq!(instructions.map(|i| i.len).sum::<usize>(), code.len());
    }
}

#[test]
fn reports() {
    let report = |shard| jitrig(["run", "maps/inputs", "--format=json", shard]).json();
    let seeds = ["--shard=1/1", "--shard=1/2"].map(|shard| format!("{:#}", report(shard)));
    fuzz(&["merge --junit junit.xml --html report.html"], Batch::Apart(20), |rng, input| {
        input.file("json", spoilt_text(rng, &seeds))
    });
}

/// Each of these would take gigabytes.
#[rstest]
#[case::many_uses(100_000, "")]
#[case::many_variants(1, "j = { from = 1, to = 10000 }")]
fn a_sweep_that_would_fill_memory_is_refused(#[case] uses: usize, #[case] more: &str) {
    let (uses, value) = ("${i}".repeat(uses), "a".repeat(300_000));
    let case = format!("hex = '{uses} ${{j}}'\n[sweep]\ni = ['{value}']\n{more}");
    run_case(&case, &[]).exits(2).says("past the limit of 64 MiB");
}
