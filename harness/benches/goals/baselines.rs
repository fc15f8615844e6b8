//! The same work without jitrig: on Unicorn alone, and under `qemu-user`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use jitrig_targets::{Assembly, assemble};
use unicorn_engine::{Arch, Mode, Prot, RegisterARM, RegisterARM64, RegisterX86, TlbEntry, TlbType, Unicorn};

use crate::cases::{self, Target};
use crate::measure::{processor_seconds, usage, write};

const CODE: u64 = 0x1000_0000;
const STACK: u64 = 0x7000_0000;
const SIZE: u64 = 0x1_0000;

fn program(isa: &Target, text: &str, count: u64) -> String {
    format!("{}\n.globl _start\n{}\n{text}\n", isa.prelude, isa.start.replace("COUNT", &count.to_string()))
}

/// An engine at `_start`, that stops at the exit system call.
fn engine(isa: &Target, text: &str, count: u64) -> (Unicorn<'static, ()>, Assembly) {
    let (arch, mode, sp) = match isa.name {
        "arm" => (Arch::ARM, Mode::ARM, RegisterARM::SP as i32),
        "arm64" => (Arch::ARM64, Mode::ARM, RegisterARM64::SP as i32),
        _ => (Arch::X86, Mode::MODE_64, RegisterX86::RSP as i32),
    };
    let code = assemble(isa.name.parse().unwrap(), &program(isa, text, count), CODE, &mut |_| None).unwrap();
    let mut uc = Unicorn::new(arch, mode).unwrap();
    uc.mem_map(CODE, SIZE, Prot::READ | Prot::EXEC).unwrap();
    uc.mem_map(STACK, SIZE, Prot::READ | Prot::WRITE).unwrap();
    uc.mem_write(CODE, &code.bytes).unwrap();
    uc.reg_write(sp, STACK + SIZE / 2).unwrap();
    let done = code.label("done").unwrap();
    uc.add_code_hook(done, done, |uc, _, _| uc.emu_stop().unwrap()).unwrap();
    (uc, code)
}

/// Seconds for a call, a code hook that only counts, and a return, with Unicorn's fast settings.
pub fn bare_trap(isa: &Target, count: u64) -> f64 {
    let (mut uc, code) = engine(isa, isa.polls, count);
    uc.ctl_set_tlb_type(TlbType::VIRTUAL).unwrap();
    let perms = |page: u64| Prot::READ | if page >= STACK { Prot::WRITE } else { Prot::EXEC };
    uc.add_tlb_hook(1, 0, move |_, page, _| Some(TlbEntry { paddr: page, perms: perms(page) })).unwrap();
    let (poll, traps) = (code.label("gc_poll").unwrap(), std::rc::Rc::new(std::cell::Cell::new(0)));
    let counter = traps.clone();
    uc.add_code_hook(poll, poll, move |_, _, _| counter.set(counter.get() + 1)).unwrap();
    let elapsed = processor_seconds(|| uc.emu_start(CODE, 0, 0, 0).unwrap());
    assert!(traps.get() >= count);
    elapsed / count as f64
}

/// Seconds for an iteration of the counter loop.
pub fn default_unicorn(isa: &Target, count: u64) -> f64 {
    let (mut uc, _) = engine(isa, isa.counters, count);
    processor_seconds(|| uc.emu_start(CODE, 0, 0, 0).unwrap()) / count as f64
}

pub fn succeed(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

fn build(folder: &Path, isa: &Target, text: &str, count: u64) -> PathBuf {
    let source = write(folder, "program.s", &program(isa, text, count));
    let (object, executable) = (folder.join("program.o"), folder.join("program"));
    succeed(
        Command::new("llvm-mc-19")
            .args(["-filetype=obj", "-triple", isa.triple, "-o"])
            .args([&object, &source]),
    );
    succeed(Command::new("ld.lld-19").arg("-o").args([&executable, &object]));
    executable
}

/// Seconds for an iteration of the counter loop, without starting the process.
pub fn qemu_loop(folder: &Path, isa: &Target, count: u64) -> f64 {
    let [long, short] = [count, 1].map(|count| {
        let executable = build(folder, isa, isa.counters, count);
        usage(isa.qemu, &[], &executable).processor_seconds
    });
    (long - short) / count as f64
}

/// Seconds to assemble, link and run the small cases one after another.
pub fn qemu_cases(folder: &Path, count: u64) -> f64 {
    let start = Instant::now();
    for (isa, text) in (0..count).map(cases::small_text) {
        succeed(Command::new(isa.qemu).arg(build(folder, isa, &text, 3)));
    }
    start.elapsed().as_secs_f64()
}
