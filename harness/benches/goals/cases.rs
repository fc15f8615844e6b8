//! The work that is measured. jitrig and each baseline run the same text.

use std::fmt::Write;

pub struct Target {
    pub name: &'static str,
    pub triple: &'static str,
    pub qemu: &'static str,
    pub prelude: &'static str,
    /// `entry(n)` keeps an object in a slot and polls n times.
    pub polls: &'static str,
    pub poll_maps: &'static str,
    /// `entry(n)` bumps four edge counters n times, and returns the first.
    pub counters: &'static str,
    /// Calls `entry(COUNT)` and exits; and has the imports, doing as little as they can.
    pub start: &'static str,
}

pub static TARGETS: [Target; 3] = [
    Target {
        name: "arm",
        triple: "armv7-linux-gnueabihf",
        qemu: "qemu-arm",
        prelude: "",
        polls: "entry: push {r0, r1, r4, lr}\n mov r4, r0\n mov r0, #0\n mov r1, #8\n bl gc_alloc
            allocated: str r0, [sp]\n again: bl gc_poll\n polled: subs r4, r4, #1\n bne again
            mov r0, #0\n pop {r1, r2, r4, pc}",
        poll_maps: "frame = 16\nsaved = { r4 = 'sp+8' }",
        counters: "entry: sub sp, sp, #32\n mov r1, #0\n str r1, [sp]\n again:
            .irp slot, 0, 8, 16, 24\n ldr ip, [sp, #\\slot]\n adds ip, ip, #2\n mvnvs ip, #0x80000001\n str ip, [sp, #\\slot]\n .endr
            subs r0, r0, #1\n bne again\n ldr r0, [sp]\n add sp, sp, #32\n bx lr",
        start: "_start: ldr r0, =COUNT\n bl entry\n done: mov r0, #0\n mov r7, #1\n svc #0\n .ltorg
            gc_alloc: sub r0, sp, #256\n gc_poll: bx lr",
    },
    Target {
        name: "arm64",
        triple: "aarch64-linux-gnu",
        qemu: "qemu-aarch64",
        prelude: "",
        polls: "entry: sub sp, sp, #32\n stp x19, x30, [sp, #16]\n mov x19, x0\n mov x0, #0\n mov x1, #8\n bl gc_alloc
            allocated: str x0, [sp]\n again: bl gc_poll\n polled: subs x19, x19, #1\n b.ne again
            mov x0, #0\n ldp x19, x30, [sp, #16]\n add sp, sp, #32\n ret",
        poll_maps: "frame = 32\nsaved = { x19 = 'sp+16' }",
        counters: "entry: sub sp, sp, #32\n str xzr, [sp]\n again:
            .irp slot, 0, 8, 16, 24\n ldr x16, [sp, #\\slot]\n add x16, x16, #2\n str x16, [sp, #\\slot]\n .endr
            subs x0, x0, #1\n b.ne again\n ldr x0, [sp]\n add sp, sp, #32\n ret",
        start: "_start: ldr x0, =COUNT\n bl entry\n done: mov x0, #0\n mov x8, #93\n svc #0\n .ltorg
            gc_alloc: sub x0, sp, #256\n gc_poll: ret",
    },
    Target {
        name: "x86-64",
        triple: "x86_64-linux-gnu",
        qemu: "qemu-x86_64",
        prelude: ".intel_syntax noprefix",
        polls: "entry: push rbx\n sub rsp, 16\n mov rbx, rdi\n mov edi, 0\n mov esi, 8\n call gc_alloc
            allocated: mov [rsp], rax\n again: call gc_poll\n polled: dec rbx\n jnz again
            mov eax, 0\n add rsp, 16\n pop rbx\n ret",
        poll_maps: "frame = 32\nsaved = { rbx = 'sp+16' }",
        counters: "entry: sub rsp, 32\n mov qword ptr [rsp], 0\n again:
            .irp slot, 0, 8, 16, 24\n add qword ptr [rsp + \\slot], 2\n .endr
            dec rdi\n jnz again\n mov rax, [rsp]\n add rsp, 32\n ret",
        start: "_start: mov rdi, COUNT\n call entry\n done: mov edi, 0\n mov eax, 60\n syscall
            gc_alloc: lea rax, [rsp - 256]\n gc_poll: ret",
    },
];

fn case(isa: &str, arg: u64, asm: &str, maps: &str, result: u64) -> String {
    format!(
        "format = 1\nisa = '{isa}'\nargs = [{arg}]\nasm = '''\n{asm}\n'''\n{maps}\n[expect]\nresult = {result}\n"
    )
}

fn record(at: &str, frame: &str, roots: &str) -> String {
    format!("[[safepoint]]\nat = '{at}'\n{frame}\nroots = [{roots}]\n")
}

pub fn polls(isa: &Target, count: u64) -> String {
    let maps = record("allocated", isa.poll_maps, "") + &record("polled", isa.poll_maps, "'sp+0'");
    case(isa.name, count, isa.polls, &maps, 0)
}

pub fn counters(isa: &Target, count: u64) -> String {
    case(isa.name, count, isa.counters, "", 2 * count)
}

/// Cases that differ in their text, on each ISA in turn.
pub fn small_text(n: u64) -> (&'static Target, String) {
    let isa = &TARGETS[n as usize % TARGETS.len()];
    (
        isa,
        isa.polls
            .replace("#8\n", &format!("#{}\n", 8 + n % 240))
            .replace("esi, 8\n", &format!("esi, {}\n", 8 + n)),
    )
}

pub fn small(n: u64) -> String {
    let (isa, text) = small_text(n);
    polls(isa, 3).replace(isa.polls, &text)
}

const FRAME: &str = "frame = 32\nsaved = { x19 = 'sp+16' }";
const ENTER: &str = "sub sp, sp, #32\n stp x19, x30, [sp, #16]\n";
const LEAVE: &str = "ldp x19, x30, [sp, #16]\n add sp, sp, #32\n ret\n";
const NEW_NODE: &str = "mov x0, #1\n mov x1, #8\n bl gc_alloc\n";
const COUNT_NODES: &str = "mov x0, #0\n ldr x1, [sp]\n 1: add x0, x0, #1\n ldr x1, [x1]\n cbnz x1, 1b\n";

/// Builds a list that stays live, and counts it.
pub fn live_list(nodes: u64) -> String {
    let asm = format!(
        "entry: {ENTER} mov x19, x0\n str xzr, [sp]\n again: {NEW_NODE} allocated: ldr x1, [sp]\n str x1, [x0]\n str x0, [sp]
        subs x19, x19, #1\n b.ne again\n {COUNT_NODES} {LEAVE}"
    );
    case("arm64", nodes, &asm, &record("allocated", FRAME, "'sp+0'"), nodes)
}

/// Each node is linked from the one before, with a write barrier.
pub fn remembered_list(nodes: u64) -> String {
    let asm = format!(
        "entry: {ENTER} mov x19, x0\n {NEW_NODE} first: stp x0, x0, [sp]\n again: {NEW_NODE} allocated: ldr x1, [sp, #8]
        str x0, [x1]\n str x0, [sp, #8]\n mov x0, x1\n bl remember\n subs x19, x19, #1\n b.ne again\n {COUNT_NODES} {LEAVE}"
    );
    let maps = record("first", FRAME, "")
        + &record("allocated", FRAME, "'sp+0', 'sp+8'")
        + "[runtime.functions]\nremember = { does = 'remember', slot = 'arg0' }\n";
    case("arm64", nodes, &asm, &maps, nodes + 1)
}

/// Each frame holds an object, and visits a safepoint on the way down and on the way up.
pub fn recursion(depth: u64) -> String {
    let asm = format!(
        "entry: cbz x0, bottom\n {ENTER} mov x19, x0\n {NEW_NODE} allocated: str x0, [sp]\n mov x1, #1\n str x1, [x0, #8]
        sub x0, x19, #1\n bl entry\n recursed: mov x19, x0\n bl gc_poll
        polled: ldr x0, [sp]\n ldr x0, [x0, #8]\n add x0, x0, x19\n {LEAVE} bottom: ret"
    );
    let maps = record("allocated", FRAME, "")
        + &record("recursed", FRAME, "'sp+0'")
        + &record("polled", FRAME, "'sp+0'");
    case("arm64", depth, &asm, &maps, depth)
}

/// Each function adds a node to one list.
pub fn functions(count: u64) -> String {
    let (mut calls, mut bodies, mut maps) = (String::new(), String::new(), String::new());
    for n in 0..count {
        writeln!(calls, "bl f{n}\n called{n}:").unwrap();
        writeln!(
            bodies,
            "f{n}: {ENTER} str x0, [sp]\n {NEW_NODE} allocated{n}: ldr x1, [sp]\n str x1, [x0]\n {LEAVE}"
        )
        .unwrap();
        maps +=
            &(record(&format!("called{n}"), FRAME, "") + &record(&format!("allocated{n}"), FRAME, "'sp+0'"));
    }
    case(
        "arm64",
        0,
        &format!("entry: {ENTER} {calls} str x0, [sp]\n {COUNT_NODES} {LEAVE} {bodies}"),
        &maps,
        count,
    )
}

fn patch_case(asm: &str, patch: &str) -> String {
    format!("format = 1\nisa = 'arm64'\nasm = '''\n{}\n'''\n[patch]\n{patch}", asm.replace(';', "\n"))
}

/// A call in a loop is retargeted by way of a third form, and the result tells in which pass.
pub fn patched_loop(passes: u64) -> String {
    let asm = format!(
        "entry: stp x19, x30, [sp, #-16]!; ldr w19, ={passes}; mov x0, #0; site: bl old; subs x19, x19, #1; b.ne site
         ldp x19, x30, [sp], #16; ret; old: add x0, x0, #1; ret; between: nop; new: add x0, x0, #2; ret"
    );
    let steps = "{ write = 'site', asm = 'bl between' }, { write = 'site', asm = 'bl new' }, { flush = 'site', size = 4 }";
    patch_case(&asm, &format!("site = 'site'\nsize = 4\nsteps = [{steps}]"))
}

/// A method of this many instructions is installed behind a jump.
pub fn installed_method(instructions: u64) -> String {
    let size = 4 * instructions + 4;
    let patch = format!(
        "extents = [{{ at = 'site', size = 4 }}, {{ at = 'body', size = {size} }}]
         steps = [{{ write = 'body', asm = '.fill {instructions}, 4, 0x91000400; ret' }}, {{ flush = 'body', size = {size} }},
                  {{ write = 'site', asm = 'b body' }}, {{ flush = 'site', size = 4 }}]"
    );
    patch_case(&format!("entry: mov x0, #0; site: nop; ret; body: .space {size}"), &patch)
}

/// A patcher counts down in a word that the entry loads.
pub fn stores_to_one_word(stores: u64) -> String {
    let asm = "entry: ldr x1, slot; mov x0, #7; ret; count: str x1, [x0]; subs x1, x1, #1; b.ne count; ret
               .data; .balign 4096; slot: .quad 0";
    patch_case(asm, &format!("function = 'count'\nargs = ['slot', {stores}]"))
}

/// This many nops become calls, with one flush at the end.
pub fn probes(count: u64) -> String {
    let asm = format!(
        "entry: str x30, [sp, #-16]!; site: .rept {count}; nop; .endr; mov x0, #1; ldr x30, [sp], #16; ret
         probe: adr x1, site + 4; sub x1, x30, x1; adr x2, counts; ldr w3, [x2, x1]; add w3, w3, #1; str w3, [x2, x1]; ret
         .data; counts: .space 4 * {count}"
    );
    let size = 4 * count;
    let steps = format!(
        "{{ write = 'site', asm = '.rept {count}; bl probe; .endr' }}, {{ flush = 'site', size = {size} }}"
    );
    patch_case(&asm, &format!("site = 'site'\nsize = {size}\nsteps = [{steps}]"))
}
