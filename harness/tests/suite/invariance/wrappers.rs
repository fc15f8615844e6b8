//! New entries that do something harmless and then go to the old one.

use fastrand::Rng;
use jitrig::Isa;
use toml::{Table, Value};

use super::case::{Case, Line};

const PAGE: u64 = 4096;

/// An ISA's text for each step. `N` stands for a number and `L` for a label.
struct Syntax {
    trap: &'static str,
    /// Saves the return address, with sp kept aligned, and the reverse, which returns.
    frame: [&'static str; 2],
    /// The size of that frame, and where it has the return address, from its top.
    frame_bytes: (u64, u64),
    /// Saves all that a call may change, and the reverse.
    save: [&'static str; 2],
    saved_bytes: u64,
    lower_sp: &'static str,
    raise_sp: &'static str,
    call: &'static str,
    jump: &'static str,
    /// Sets the word at sp, and counts it down, going to `L` until it is zero.
    counter: [&'static str; 2],
    /// Sets the arguments of `gc_alloc`, for N raw bytes.
    size: &'static str,
    /// Puts the result in the word at sp+8.
    keep: &'static str,
}

const ARM: Syntax = Syntax {
    trap: "udf #0",
    frame: ["push {lr}; sub sp, sp, #4", "add sp, sp, #4; pop {pc}"],
    frame_bytes: (8, 4),
    save: ["push {r0, r1, r2, r3, r12, lr}", "pop {r0, r1, r2, r3, r12, lr}"],
    saved_bytes: 24,
    lower_sp: "sub sp, sp, #N & 0xff00; sub sp, sp, #N & 0xff",
    raise_sp: "add sp, sp, #N & 0xff00; add sp, sp, #N & 0xff",
    call: "bl L",
    jump: "b L",
    counter: [
        "movw r0, #N & 0xffff; movt r0, #N >> 16; str r0, [sp]",
        "ldr r0, [sp]; subs r0, r0, #1; str r0, [sp]; bne L",
    ],
    size: "mov r0, #0; movw r1, #N & 0xffff; movt r1, #N >> 16",
    keep: "str r0, [sp, #8]",
};

const ARM64: Syntax = Syntax {
    trap: "udf #0",
    frame: ["str x30, [sp, #-16]!", "ldr x30, [sp], #16; ret"],
    frame_bytes: (16, 16),
    save: [
        ".irp n, 30,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18; str x\\n, [sp, #-16]!; .endr",
        ".irp n, 18,17,16,15,14,13,12,11,10,9,8,7,6,5,4,3,2,1,0,30; ldr x\\n, [sp], #16; .endr",
    ],
    saved_bytes: 320,
    lower_sp: "sub sp, sp, #N",
    raise_sp: "add sp, sp, #N",
    call: "bl L",
    jump: "b L",
    counter: [
        "mov x0, #N & 0xffff; movk x0, #N >> 16, lsl #16; str x0, [sp]",
        "ldr x0, [sp]; subs x0, x0, #1; str x0, [sp]; b.ne L",
    ],
    size: "mov x0, #0; mov x1, #N & 0xffff; movk x1, #N >> 16, lsl #16",
    keep: "str x0, [sp, #8]",
};

const X86_64: Syntax = Syntax {
    trap: "ud2",
    frame: ["sub rsp, 8", "add rsp, 8; ret"],
    frame_bytes: (16, 8),
    save: [
        ".irp r, rax,rcx,rdx,rsi,rdi,r8,r9,r10,r11; push \\r; .endr",
        ".irp r, r11,r10,r9,r8,rdi,rsi,rdx,rcx,rax; pop \\r; .endr",
    ],
    saved_bytes: 80,
    lower_sp: "sub rsp, N",
    raise_sp: "add rsp, N",
    call: "call L",
    jump: "jmp L",
    counter: ["mov qword ptr [rsp], N", "dec qword ptr [rsp]; jnz L"],
    size: "mov edi, 0; mov esi, N",
    keep: "mov [rsp + 8], rax",
};

/// A function being added to a case.
struct Wrapper {
    case: Case,
    name: &'static str,
    syntax: &'static Syntax,
    labels: usize,
}

impl Wrapper {
    fn new(case: Case, name: &'static str) -> Wrapper {
        let syntax = match case.isa {
            Isa::Arm => &ARM,
            Isa::Arm64 => &ARM64,
            _ => &X86_64,
        };
        let labels = case.assembled().map_or(Vec::new(), |assembly| assembly.labels);
        let is_thumb = labels.iter().any(|label| label.name == case.entry() && label.thumb);
        let mut wrapper = Wrapper { case, name, syntax, labels: 0 };
        // The old entry stays a function, even if it is only jumped to.
        wrapper.add(&format!(".type {}, %function", wrapper.case.entry()));
        // Code that runs off its end must still go wrong.
        wrapper.add(&format!(".text; .balign 4; {}; .balign 4", syntax.trap));
        if is_thumb {
            wrapper.add(".thumb");
        }
        wrapper.add(&format!("{name}:"));
        wrapper
    }

    fn add(&mut self, statements: &str) {
        self.case.lines.extend(statements.split("; ").map(|text| Line { text: text.into(), origin: None }));
    }

    fn with_number(&mut self, statements: &str, number: u64) {
        self.add(&statements.replace('N', &number.to_string()));
    }

    fn with_label(&mut self, statements: &str, label: &str) {
        self.add(&statements.replace('L', label));
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        let label = format!("{}_{}", self.name, self.labels);
        self.add(&format!("{label}:"));
        label
    }

    /// A call with a record. The return address lies `below_top` bytes down the frame.
    fn call(&mut self, callee: &str, (frame, below_top): (u64, u64), roots: &[&str]) {
        self.with_label(self.syntax.call, callee);
        let (at, slot) = (self.label(), frame - below_top);
        let record = format!("at = '{at}'\nframe = {frame}\nreturn_address = 'sp+{slot}'\nroots = {roots:?}");
        if !self.case.is_patch() || self.case.keys.contains_key("safepoint") {
            let records = self.case.keys.entry("safepoint").or_insert(Value::Array(Vec::new()));
            records.as_array_mut().unwrap().push(record.parse::<Table>().unwrap().into());
        }
    }

    fn repeat(&mut self, times: u64, body: impl FnOnce(&mut Self)) {
        self.with_number(self.syntax.counter[0], times);
        let again = self.label();
        body(self);
        self.with_label(self.syntax.counter[1], &again);
    }

    /// `work` is what the wrapper may take from a case's own budget.
    fn finish(mut self, work: i64) -> Option<Case> {
        self.case.keys.insert("entry".into(), self.name.into());
        if let Some(Value::Integer(budget)) = self.case.keys.get_mut("budget") {
            *budget += work;
        }
        Some(self.case)
    }
}

/// Calls the entry with sp anywhere in its page. Half of the shifts bring the first frames to the
/// page's lower end.
pub fn shift_sp(case: Case, rng: &mut Rng) -> Option<Case> {
    let abi = case.isa.abi();
    let arguments = case.keys.get("args").and_then(Value::as_array).map_or(0, Vec::len);
    let entry = case.entry().to_owned();
    // The wrapper could not find its way back.
    let loses_sp = case.name.contains("clobbered-register/sp-");
    if arguments > abi.args.len() || loses_sp {
        return None;
    }
    let least = if rng.bool() { 0 } else { PAGE - 512 };
    let shift = rng.u64(least..PAGE) & !(abi.stack_alignment - 1);
    let mut wrapper = Wrapper::new(case, "shifted");
    let Syntax { frame, frame_bytes: (size, below_top), lower_sp, raise_sp, .. } = *wrapper.syntax;
    wrapper.add(frame[0]);
    wrapper.with_number(lower_sp, shift);
    wrapper.call(&entry, (size + shift, below_top), &[]);
    wrapper.with_number(raise_sp, shift);
    wrapper.add(frame[1]);
    wrapper.finish(100)
}

/// Runs many blocks, visits many times and keeps a large object over several new safepoints, which
/// spends whatever a check allows itself early in a run. Then it jumps to the entry.
pub fn warm_up(case: Case, rng: &mut Rng) -> Option<Case> {
    let (entry, collects, abi) = (case.entry().to_owned(), !case.is_patch(), case.isa.abi());
    // The wrapper saves no vector register.
    if case.keys.get("args").and_then(Value::as_array).is_some_and(|args| args.iter().any(Value::is_float)) {
        return None;
    }
    // Another runtime may take the default allocator's results for no references.
    let allocates = !case.keys.contains_key("runtime");
    let mut wrapper = Wrapper::new(case, "warmed");
    let Syntax { save, saved_bytes, frame_bytes, lower_sp, raise_sp, jump, size, keep, .. } = *wrapper.syntax;
    // Far down, since a slot that the entry forgets to write would inherit what is left here.
    let depth = PAGE - 16;
    let frame = (depth + saved_bytes + 16, abi.link.map_or(0, |_| depth) + frame_bytes.1);
    wrapper.with_number(lower_sp, depth);
    wrapper.add(save[0]);
    wrapper.with_number(lower_sp, 16);
    wrapper.repeat(if collects { rng.u64(25_000..50_000) } else { rng.u64(100..300) }, |_| {});
    if collects {
        wrapper.repeat(rng.u64(150..300), |wrapper| wrapper.call("gc_poll", frame, &[]));
    }
    if collects && allocates {
        wrapper.with_number(size, rng.u64(1 << 19..1 << 20));
        wrapper.call("gc_alloc", frame, &[]);
        wrapper.add(keep);
        wrapper.repeat(4, |wrapper| (0..4).for_each(|_| wrapper.call("gc_poll", frame, &["sp+8"])));
    }
    wrapper.with_number(raise_sp, 16);
    wrapper.add(save[1]);
    wrapper.with_number(raise_sp, depth);
    wrapper.with_label(jump, &entry);
    wrapper.finish(10_000_000)
}
