//! Patches under real threads: what the corpus cannot state of help, errors and reports.

use rstest::rstest;
use serde_json::Value;

use crate::fixtures::patch_case;
use crate::support::{Output, corpus, folder_with, jitrig, jitrig_in, read, run_case};

pub fn run(asm: &str, patch: &str) -> Output {
    run_case(&patch_case("arm64", asm, patch), &["--format", "json"])
}

fn findings(output: &Output) -> Vec<Value> {
    output.json()["runs"][0]["findings"].as_array().unwrap().clone()
}

const SLOT: &str = "entry: ldr x0, slot; ret; idle: ret; .balign 8; slot: .quad 1; spare: .quad 1";

#[rstest]
#[case("ic-one-record-no-barrier-arm64", "put a barrier between step")]
#[case(
    "protocols/trampoline-faulty-arm",
    "do step 3 (write new at destination), and then a barrier, before step 1"
)]
#[case("protocols/stub-reuse-faulty-arm64", "put `{ handshake = true }` before step 4")]
#[case("threads/reused-buffer-faulty-arm64", "add `{ sync = true }` before step 3")]
#[case("threads/two-locks-faulty-arm64", "take locks in one order")]
#[case("threads/guard-without-fence-faulty-x86-64", "run `cpuid`")]
#[case("threads/key-then-target-faulty-arm64", "put `dmb ish` before entry+0x10 (late)")]
#[case("protocols/lazy-resolver-faulty-arm", "its flags are not 0")]
fn the_help_names_the_cure(#[case] name: &str, #[case] cure: &str) {
    let findings = findings(&jitrig(["run", "--format", "json", &format!("patches/{name}.toml")]));
    assert!(findings[0]["help"].as_str().unwrap().contains(cure), "{}", findings[0]["help"]);
}

#[rstest]
#[case("ic ivau, x0; dsb ish", "no `dc cvau` has cleaned its line")]
#[case("dc cvau, x0; dmb ish; ic ivau, x0; dsb ish", "the barrier at fix+0x8 does not wait")]
#[case("dc cvau, x0; dsb ish; ic ivau, x0", "no `dsb ish` completes it")]
#[case("dc cvau, x0; dsb ish", "no `ic ivau` follows")]
#[case("mov x1, #4; b __clear_cache", "it takes an end, and no size")]
fn maintenance_that_does_not_count_is_named(#[case] flush: &str, #[case] reason: &str) {
    let asm = format!("entry: b next; next: mov x0, #1; ret; fix: str w1, [x0]; {flush}; isb; ret");
    run(&asm, "site = 'entry'\nsize = 4\nfunction = 'fix'\nargs = ['entry', 0xd503201f]")
        .exits(1)
        .says(reason);
}

#[rstest]
#[case("function = 'idle'", "the patcher stores nothing")]
#[case("steps = [{ write = 'spare', asm = '.quad 2' }]", "no run fetches or loads a byte")]
#[case("by_thread = true", "the thread stores to no byte")]
#[case("by_thread = true\nfunction = 'idle'", "give either")]
#[case("steps = [{ sync = false }]", "`sync = true`")]
#[case("steps = [{ barrier = true }]\nrival = { function = 'idle' }", "go with `function`")]
#[case("function = 'idle'\nrival = { steps = [{ barrier = true }] }", "its `steps` with `steps`")]
#[case("steps = [{ barrier = true }]\nrival = { steps = [] }", "rival: `steps` is empty")]
#[case("function = 'idle'\nrival = { function = 'idel' }", "rival: function")]
#[case("function = 'idle'\nbenign = ['miss']", "imports no `miss`")]
#[case("function = 'idle'\nmodel = 'week'", "weak")]
fn what_checks_nothing_or_makes_no_sense_is_an_error(#[case] patch: &str, #[case] cause: &str) {
    run(SLOT, patch).exits(2).says(cause);
}

#[test]
fn a_variable_that_nothing_defines_is_named() {
    run(&format!("{SLOT}; fix: ldr x1, =vm_flag; ldr w1, [x1]; ret"), "function = 'fix'")
        .exits(2)
        .says("`vm_flag`");
}

#[test]
fn a_case_that_names_a_collector_needs_its_records() {
    let asm = "entry: str x30, [sp, #-16]!; bl gc_poll; ldr x0, slot; ldr x30, [sp], #16; ret; .balign 8; slot: .quad 1";
    let case = patch_case("arm64", asm, "steps = [{ write = 'slot', asm = '.quad 2' }]");
    run_case(&case, &[]).exits(0).says("no stack map was checked");
    run_case(&format!("gc = 'move'\n{case}"), &[]).exits(1).says("missing-map");
}

#[test]
fn a_passing_result_excuses_no_call() {
    let asm = "entry: str x30, [sp, #-16]!; site: bl old; ldr x30, [sp], #16; ret; old: mov x0, #1; ret
               new: mov x0, #3; ret; between: b miss";
    let patch = "site = 'site'\nsize = 4
        steps = [{ write = 'site', asm = 'bl between' }, { write = 'site', asm = 'bl new' }, { flush = 'site', size = 4 }]";
    let rest = "[runtime.functions.miss]\ndoes = 'return'\nresult = 2\n[expect]\nduring = [2]";
    run(asm, &format!("{patch}\n{rest}")).exits(1).says("after calling miss()");
    run(asm, &format!("{patch}\nbenign = ['miss']\n{rest}")).exits(0);
}

#[test]
fn a_race_shows_its_shortest_interleaving() {
    let race =
        &findings(&jitrig(["run", "--format", "json", "patches/threads/increment-faulty-x86-64.toml"]))[0];
    let turns = race["timeline"].as_array().unwrap().iter();
    let verbs = Vec::from_iter(turns.map(|turn| turn["what"].as_str().unwrap().split(' ').nth(1).unwrap()));
    assert_eq!(verbs[..2], ["loads"; 2]);
    assert_eq!(verbs[2..], ["stores"; 2]);
}

#[test]
fn the_html_report_draws_a_timeline() {
    let case = read(corpus(), "patches/threads/reused-buffer-faulty-arm64.toml");
    let folder = folder_with(&[("case.toml", case.split("finding =").next().unwrap())]);
    jitrig_in(folder.path(), ["run", "case.toml", "--html", "out.html"]).exits(1);
    let page = read(&folder, "out.html");
    assert!(page.contains(r#"<th scope="col">patcher</th><th scope="col">thread</th>"#), "{page}");
    assert!(page.contains(r#"<td></td><td class="turn">buffer: mov x0, #7 (stale)</td>"#), "{page}");
}

#[test]
fn shrinking_drops_the_steps_that_are_beside_the_point() {
    let asm = "entry: ldr x1, a; ldr x2, b; cmp x1, x2; cset x0, ne; ret; .balign 8; a: .quad 1; b: .quad 1; c: .quad 1";
    let steps =
        "steps = [{ write = 'c', asm = '.quad 7' }, { barrier = true }, { write = 'a', asm = '.quad 2' },
                          { barrier = true }, { write = 'b', asm = '.quad 2' }]";
    let folder = folder_with(&[("case.toml", &patch_case("arm64", asm, steps))]);
    jitrig_in(folder.path(), ["shrink", "case.toml", "--output", "small.toml"]);
    let small: Value = toml::from_str(&read(&folder, "small.toml")).unwrap();
    assert_eq!(small["patch"]["steps"].as_array().unwrap().len(), 2, "{small}");
}

#[rstest]
#[case::swap_that_succeeds("mov w6, #0; casal w6, w4, [x2]", 0)]
#[case::swap_that_fails("mov w6, #7; casal w6, w4, [x2]", 1)]
#[case::release_and_acquire("stlr w4, [x2]; ldar w6, [x2]", 0)]
#[case::release_and_ldapr("stlr w4, [x2]; .inst 0xb8bfc046", 1)]
#[case::exclusive_that_succeeds("ldxr w6, [x2]; stlxr w7, w4, [x2]; ldar w6, [x2]", 0)]
#[case::exclusive_that_fails("clrex; stlxr w7, w4, [x2]; ldar w6, [x2]", 1)]
fn only_a_release_that_happens_orders_a_patcher_s_stores(#[case] between: &str, #[case] code: i32) {
    let asm = format!(
        "entry: ldr w2, flag; mov x0, #1; cbz w2, 1f; ldr w0, payload; 1: ret
         fix: mov w3, #2; mov w4, #1; str w3, [x0]; {between}; str w4, [x1]; ret; payload: .long 9; flag: .long 0; lock: .long 0"
    );
    run(&asm, "function = 'fix'\nargs = ['payload', 'flag', 'lock']").exits(code);
}

#[rstest]
#[case::one_access("str x1, [x0]", 0)]
#[case::a_pair("stp w1, wzr, [x0]", 1)]
fn a_pair_is_two_stores(#[case] store: &str, #[case] code: i32) {
    let asm = format!(
        "entry: ldr x2, word; lsr x3, x2, #32; add w0, w2, w3; ret; fix: {store}; ret; .balign 8; word: .long 0, 1"
    );
    run(&asm, "function = 'fix'\nargs = ['word', 2]").exits(code);
}

#[rstest]
fn a_flush_ignores_a_pointer_s_top_byte(
    #[values("add x1, x0, #4; b __clear_cache", "dc cvau, x0; dsb ish; ic ivau, x0; dsb ish; isb; ret")]
    flush: &str,
) {
    let asm = format!(
        "entry: b next; next: mov x0, #1; ret; fix: str w1, [x0]; movk x0, #0x2a00, lsl #48; {flush}"
    );
    run(&asm, "site = 'entry'\nsize = 4\nfunction = 'fix'\nargs = ['entry', 0xd503201f]").exits(0);
}

#[rstest]
#[case::code("site", true)]
#[case::data("word", false)]
fn a_run_says_when_its_thread_rewrites_code_that_nothing_judges(#[case] place: &str, #[case] says: bool) {
    let asm = format!("entry: adr x1, {place}; str wzr, [x1]; mov x0, #1; ret; site: nop; word: .long 1");
    let case = patch_case("arm64", &asm, "").replace("[patch]", "[expect]\nresult = 1");
    let notes = run_case(&case, &["--format", "json"]).exits(0).json()["runs"][0]["notes"].to_string();
    assert_eq!(notes.contains("by_thread"), says, "{notes}");
}

#[rstest]
#[case::in_hex("hex = '81000010 82000018 220000b9 01000014 1f2003d5 c0035fd6'", true)]
#[case::data_in_hex("hex = '81000010 82000018 220000b9 02000014 1f2003d5 c0035fd6'", false)]
#[case::in_a_buffer(
    "asm = 'entry: adr x1, buffer; ldr w2, form; str w2, [x1]; br x1; form: ret; buffer: .long 0'",
    true
)]
fn code_is_also_what_a_run_has_run(#[case] code: &str, #[case] says: bool) {
    let notes = run_case(&format!("format = 1\nisa = 'arm64'\n{code}"), &["--format", "json"]).json()["runs"]
        [0]["notes"]
        .to_string();
    assert_eq!(notes.contains("by_thread"), says, "{notes}");
}

#[test]
fn shrinking_keeps_what_its_output_replaces() {
    let case =
        patch_case("arm64", SLOT, "steps = [{ write = 'slot', asm = '.quad 2' }]\n[expect]\npatched = 3");
    let folder = folder_with(&[("case.toml", &case), ("other.toml", "# months of work")]);
    let shrink = || jitrig_in(folder.path(), ["shrink", "case.toml", "--output", "other.toml"]).exits(0);
    shrink().says("other.toml.~1~");
    shrink();
    assert_eq!(read(&folder, "other.toml.~1~"), "# months of work");
    assert!(!folder.path().join("other.toml.~2~").exists());
}

#[rstest]
#[case(32, "fails with EPERM, since the command 64 has not registered it")]
#[case(1, "orders loads and not fetches")]
fn a_membarrier_that_is_no_sync_is_named(#[case] command: u32, #[case] reason: &str) {
    let asm = format!(
        "entry: ldr w0, flag; cbnz w0, site; mov x0, #1; ret; site: mov x0, #7; ret; new: mov x0, #2; flag: .long 0
         fix: str x30, [sp, #-16]!; adr x0, site; ldr w1, new; str w1, [x0]; add x1, x0, #4; bl __clear_cache
         mov x0, #{command}; mov x1, #0; bl membarrier; adr x0, flag; str w0, [x0]; ldr x30, [sp], #16; ret"
    );
    run(&asm, "site = 'site'\nsize = 4\nmodel = 'weak'\nfunction = 'fix'").exits(1).says(reason);
}
