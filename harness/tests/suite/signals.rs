//! Interrupts and the trap for null, where a corpus case cannot say enough.

use jitrig::{Call, Image, Import, Isa, Kind, Object, Runtime, Safepoint, Stop};
use rstest::rstest;
use serde_json::json;

use crate::support::{jitrig, run_case};

/// An ARM64 case whose code from `a` to `b` is interruptible, and has no frame.
fn leaf(code: &str, more: &str) -> String {
    format!(
        "isa = 'arm64'\nasm = '''\nentry: {code}\n'''\n{more}
        [[interruptible]]\nfrom = 'a'\nto = 'b'\nframe = 0\nreturn_address = 'x30'\n"
    )
}

#[test]
fn each_instruction_is_a_safepoint_and_each_pass_a_visit() {
    let code = "mov x0, #5\n a: subs x0, x0, #1\n b.ne a\n b b\n nop\n .word 0\n b: ret";
    let report = run_case(&leaf(code, ""), &["--format=json"]).exits(0).json();
    let coverage = &report["runs"][0]["safepoints"];
    assert_eq!([&coverage["total"], &coverage["reached"], &coverage["visits"]], [4, 3, 11]);
    assert_eq!(
        coverage["unreached"],
        json!([{ "function": "entry", "offset": 16, "source": "case.toml:7" }])
    );
}

#[test]
fn vector_registers_and_an_exclusive_load_survive() {
    let code = "adr x1, cell\n mov x0, #7\n fmov d3, x0\n a: ldxr x2, [x1]\n stxr w3, x2, [x1]\n fmov x0, d3
        add x0, x0, x3\n b: ret\n .data\n cell: .quad 0";
    run_case(&leaf(code, "expect.result = 7"), &[]).exits(0);
}

#[rstest]
#[case::no_expected_result("str x0, [sp, #-16]\n a: nop\n ldr x0, [sp, #-16]\n b: ret", "sp-16", 4, 1)]
#[case::part_of_a_word("strb w0, [sp, #-3]\n a: nop\n ldrb w0, [sp, #-3]\n b: ret", "sp-3", 4, 1)]
#[case::beside_dead_words(
    "stp x0, x0, [sp, #-32]\n stp x0, x0, [sp, #-16]\n a: ldr x0, [sp, #-24]\n b: ret",
    "sp-24",
    8,
    1
)]
#[case::freed_early("str x0, [sp, #-16]!\n add sp, sp, #16\n a: ldr x0, [sp, #-16]\n b: ret", "sp-16", 8, 1)]
#[case::on_the_last_pass(
    "mov x1, #2000\n 1: str x1, [sp, #-8]\n a: subs x1, x1, #1\n b: b.ne 1b\n ldr x0, [sp, #-8]\n ret",
    "sp-8",
    8,
    2000
)]
fn a_value_below_sp_is_named_at_the_first_interrupt_that_costs_it(
    #[case] code: &str,
    #[case] location: &str,
    #[case] offset: u64,
    #[case] visit: u64,
    #[values("auto", "move")] gc: &str,
) {
    let report = run_case(&leaf(code, "args = [3]"), &["--gc", gc, "--format=json"]).exits(1).json();
    let finding = &report["runs"][0]["findings"][0];
    let place = json!([finding["kind"], finding["location"], finding["offset"], finding["visit"]]);
    assert_eq!(place, json!(["below-stack", location, offset, visit]));
}

#[test]
fn a_dead_value_below_sp_is_no_fault() {
    run_case(&leaf("str x0, [sp, #-16]\n a: mov x0, #1\n b: ret", ""), &[]).exits(0);
}

#[test]
fn an_endless_loop_of_interrupts_is_a_timeout() {
    run_case(&leaf("a: b a\n b:", "budget = 100000"), &[]).exits(1).says("error[timeout]");
}

#[rstest]
#[case(
    "from = 'entry'\nto = 'b'\nframe = 0",
    "interruptible[1] (from `a`): it overlaps the range from entry"
)]
#[case("from = 'b'\nto = 'a'\nframe = 0", "it ends before it starts")]
#[case("from = 'b'\nto = 'b+4096'\nframe = 0", "it is not all code")]
#[case("from = 'b'\nto = 'b+4'", "`frame` is missing")]
#[case("at = 'b'\nframe = 0", "it needs `from` and `to`")]
fn a_bad_range_is_refused(#[case] keys: &str, #[case] cause: &str) {
    run_case(&leaf("nop\n a: nop\n b: ret", &format!("[[interruptible]]\n{keys}")), &[]).exits(2).says(cause);
}

#[test]
fn a_suspended_caller_needs_a_record_of_its_own() {
    let code = "str x30, [sp, #-16]!\n c: bl a\n ldr x30, [sp], #16\n d: ret\n a: ret\n b:";
    let caller = "[[interruptible]]\nfrom = 'c'\nto = 'd'\nframe = 16\nreturn_address = 'sp+0'";
    run_case(&leaf(code, caller), &[]).exits(1).says("error[missing-map]");
}

#[rstest]
#[case::last_byte("mov x1, #4095\n ldrb w0, [x1]", Some(9))]
#[case::no_effect("mov x1, #8\n ldp x0, x2, [x1], #16\n add x0, x0, x1", Some(17))]
#[case::jump("mov x1, #0\n br x1", None)]
#[case::other_page("mov x1, #-8\n ldr x0, [x1]", None)]
fn only_an_access_in_the_first_page_is_trapped(#[case] code: &str, #[case] result: Option<u64>) {
    let expect = result.map_or("finding = 'crash'".into(), |result| format!("result = {result}"));
    let case = format!(
        "isa = 'arm64'\nruntime.null_trap = 'trap'\nexpect.{expect}
        asm = '''\nentry: mov x9, x30\n {code}\n ret x9\n trap: mov x0, #9\n ret\n'''"
    );
    run_case(&case, &[]).exits(0);
}

#[test]
fn flags_survive_a_trap_on_x86_64() {
    let case = "isa = 'x86-64'\nruntime.null_trap = 'trap'\nexpect.result = 1\nasm = '''
        entry: xor eax, eax\n mov ecx, 3\n cmp ecx, 5\n add rcx, [rax]\n setb al\n ret\n trap: ret\n'''";
    run_case(case, &[]).exits(0);
}

#[rstest]
#[case("trp", "did you mean `trap`")]
#[case("gc_poll", "not code that is defined here")]
fn a_bad_trap_is_refused(#[case] name: &str, #[case] cause: &str) {
    let case = format!("isa = 'arm'\nruntime.null_trap = '{name}'\nasm = 'entry: bl gc_poll; trap: bx lr'");
    run_case(&case, &[]).exits(2).says("runtime: null_trap").says(cause);
}

#[rstest]
#[case("interruptible/below-stack-arm.toml", "the interrupt overwrites sp-8")]
#[case("interruptible/below-stack-x86-64.toml", "entry+0x16  mov rax, qword ptr [rsp - 0x88]  used")]
#[case("interruptible/it-block-omitted-thumb-arm.toml", "leaves r3 out")]
#[case("null-trap/unmapped-x86-64.toml", "faults, and calls `on_null` instead")]
fn a_trace_shows_them(#[case] case: &str, #[case] text: &str) {
    jitrig(["trace", &format!("maps/{case}")]).exits(0).says(text);
}

#[test]
fn no_seeded_fault_is_missed() {
    let report = jitrig(["mutate", "maps/interruptible", "maps/null-trap", "--all", "--isa=x86-64"]);
    report.exits(0).says("stretch the range from").says("drop the root sp-8");
}

#[rstest]
fn a_parked_register_is_caught_below_the_stack(#[values("arm", "thumb-arm", "arm64", "x86-64")] isa: &str) {
    let case = format!("maps/interruptible/temporary-{isa}.toml");
    let report = jitrig(["mutate", &case, "--fault=park-register", "--format=json"]).exits(0).json();
    let mutants = report["runs"][0]["mutants"].as_array().unwrap();
    assert!(mutants.iter().any(|mutant| mutant["by"] == "below-stack"), "{report}");
}

#[derive(Clone)]
struct Trapping;

impl Runtime for Trapping {
    fn imports(&self) -> Vec<Import> {
        Vec::new()
    }

    fn serve(&mut self, _name: &str, _call: &mut Call) -> Result<(), Stop> {
        Ok(())
    }

    fn fields(&self, _object: &Object) -> Vec<u64> {
        Vec::new()
    }

    fn null_trap(&self) -> Option<String> {
        Some("trap".into())
    }
}

#[test]
fn the_api_verifies_the_record_of_a_trap() {
    let mut builder = Image::builder(Isa::X86_64);
    let entry = builder.function("entry", &[0x8b, 0x07, 0xc3]).unwrap();
    builder.function("trap", &[0xc3]).unwrap();
    builder.safepoint(Safepoint::at(entry + 2));
    let image = builder.build().unwrap();
    assert!(image.verify().run().is_err());
    image.verify().runtime(Trapping).run().unwrap().assert_passed();
}

#[rstest]
#[case(true, None)]
#[case(false, Some(Kind::MissingMap))]
fn the_api_interrupts_a_trap(#[case] has_record: bool, #[case] kind: Option<Kind>) {
    let mut builder = Image::builder(Isa::X86_64);
    let mut add = |name, text| {
        let code = jitrig_targets::assemble(Isa::X86_64, text, 0, &mut |_| None).unwrap().bytes;
        builder.function(name, &code).unwrap()
    };
    let (entry, trap) = (add("entry", "mov eax, [rdi]; ret"), add("trap", "addsd xmm0, xmm0; ret"));
    builder.interruptible(Safepoint::at(trap), trap + 5);
    if has_record {
        builder.safepoint(Safepoint::at(entry + 2));
    }
    let image = builder.build().unwrap();
    let check = image.check("entry").args([0]).double_arg(1.25).returns_double(2.5).runtime(Trapping);
    assert_eq!(check.run().unwrap().findings().first().map(|finding| finding.kind), kind);
}
