//! Write barriers, compressed references and `heap_only`, beyond the corpus's pairs.

use jitrig::{Barriers, Call, Gc, Image, Import, Isa, Kind, Object, Runtime, Safepoint, Stop, Tags};
use rstest::rstest;

use crate::fixtures::add_entry;
use crate::support::{jitrig, run_case};

#[rstest]
#[case("heap_only = true\noutside_heap = true", "exclude each other")]
#[case("compressed = { shift = 4 }", "the shift 4 is not from 0 to 3")]
#[case("compressed = { shift = 1 }\ntags = { mask = 1, value = 1 }", "the shift must be 0")]
#[case("compressed = { shift = 3 }\nheader = 4", "a multiple of 8 bytes")]
#[case("compressed = { shift = 0 }\ntags = { mask = '0xffff_0000_0000_0000', value = 0 }", "low 32 bits")]
#[case("cards = { shift = 2, dirty = 0 }", "cards: the shift 2 is not from 3 to 24")]
#[case("set = { x27 = 'heap_base' }", "heap_base")]
#[case("functions.f = { does = 'remember', value = 'arg0' }", "`object` or `slot`")]
#[case("functions.f = { does = 'shade' }", "`value` or `slot`")]
#[case("functions.f = { does = 'shade', object = 'arg0', value = 'arg0' }", "`object` goes with")]
#[case("functions.f = { does = 'remember', object = 'arg0', size = 8 }", "`slot`, which is missing")]
#[case("functions.f = { does = 'return', slot = 'arg0' }", "go with does = \"remember\"")]
#[case(
    "functions.gc_poll = { does = 'allocate', size = 8, layout = { count = 1, narrow = true } }",
    "needs `compressed`"
)]
#[case("", "lists compressed references")]
fn a_runtime_that_contradicts_itself_is_refused(#[case] runtime: &str, #[case] cause: &str) {
    let case = "isa = 'arm64'
        asm = 'entry: stp xzr, x30, [sp, #-16]!; bl gc_poll; polled: ldp x0, x30, [sp], #16; ret'
        safepoint = [{ at = 'polled', frame = 16, narrow = ['sp+0'] }]";
    run_case(&format!("{case}\n[runtime]\n{runtime}"), &[]).exits(2).says(cause);
}

#[rstest]
#[case("barriers/card-marked-thumb-arm.toml", "drop-write-barrier", "missing-barrier")]
#[case("barriers/remembered-x86-64.toml", "drop-write-barrier", "missing-barrier")]
#[case("barriers/shaded-arm64.toml", "drop-write-barrier", "missing-barrier")]
#[case("compressed/slot-listed-arm.toml", "drop-root", "missing-root")]
#[case("compressed/register-listed-arm64.toml", "swap-width", "bad-root")]
fn mutate_seeds_their_faults(#[case] case: &str, #[case] fault: &str, #[case] by: &str) {
    let report = jitrig(["mutate", case, "--format", "json"]).exits(0).json();
    let mut mutants = report["runs"][0]["mutants"].as_array().unwrap().iter();
    assert!(mutants.any(|mutant| mutant["fault"] == fault && mutant["by"] == by), "{report}");
}

#[test]
fn a_barrier_that_covers_nothing_may_be_dropped() {
    let report = jitrig(["mutate", "barriers/new-object-arm64.toml", "--format", "json"]).exits(0).json();
    let mut mutants = report["runs"][0]["mutants"].as_array().unwrap().iter();
    assert!(mutants.any(|mutant| mutant["evidence"][0] == "redundant"), "{report}");
}

#[rstest]
#[case("barriers/forgotten-arm64.toml", "is stored in byte 0 of object 1")]
#[case("compressed/slot-x86-64.toml", "object 1, compressed")]
fn their_findings_are_traced(#[case] case: &str, #[case] text: &str) {
    jitrig(["trace", case]).says(text).says("<gc_poll>");
}

/// Objects of one compressed field, whose stores must be remembered and whose old values shaded.
#[derive(Clone)]
struct Generational;

impl Runtime for Generational {
    fn tags(&self) -> Tags {
        Tags::default().compressed(3).heap_only()
    }

    fn barriers(&self) -> Barriers {
        Barriers::default().remember().shade().cards(9, 1)
    }

    fn imports(&self) -> Vec<Import> {
        let barriers =
            ["by_object", "by_slot", "shade", "nothing"].map(|name| Import::new(name, 1).reference(0));
        barriers.into_iter().chain([Import::new("new", 0).safepoint()]).collect()
    }

    fn serve(&mut self, name: &str, call: &mut Call) -> Result<(), Stop> {
        match name {
            "new" => call.allocate(4, 0).map(|object| call.set_result(object))?,
            "by_object" => call.remember_object(call.args()[0], None),
            "by_slot" => call.remember_slots(call.args()[0], 4, Some(call.args()[0])),
            "shade" => call.shade(call.args()[0]),
            _ => {}
        }
        Ok(())
    }

    fn fields(&self, _object: &Object) -> Vec<u64> {
        Vec::new()
    }

    fn narrow_fields(&self, _object: &Object) -> Vec<u64> {
        vec![0]
    }
}

#[rstest]
#[case("bl by_object", "shade", true, None)]
#[case("bl by_slot", "shade", true, None)]
#[case("lsr x1, x0, #9; mov w2, #1; strb w2, [x28, x1]", "shade", true, None)]
#[case("bl nothing", "shade", true, Some(Kind::MissingBarrier))]
#[case("bl by_object", "nothing", true, Some(Kind::MissingBarrier))]
#[case("bl by_object", "shade", false, Some(Kind::MissingRoot))]
fn the_api_has_them_too(
    #[case] remember: &str,
    #[case] shade: &str,
    #[case] is_listed: bool,
    #[case] kind: Option<Kind>,
    #[values(Gc::Auto, Gc::Move)] gc: Gc,
) {
    let widen = "ldr w9, [sp]; add x0, x27, x9, lsl #3";
    let text = format!(
        "stp xzr, x30, [sp, #-16]!; bl new
         made: sub x0, x0, x27; lsr x0, x0, #3; str w0, [sp]; bl gc_poll
         old: {widen}; str w9, [x0]; {remember}; bl gc_poll
         linked: {widen}; str wzr, [x0]; bl {shade}; bl gc_poll
         cleared: ldp x0, x30, [sp], #16; mov x0, #0; ret"
    );
    let mut builder = Image::builder(Isa::Arm64);
    let address = add_entry(&mut builder, Isa::Arm64, &text);
    builder.register("x27", Generational.tags().heap_base(Isa::Arm64).unwrap()).unwrap();
    builder.register("x28", Barriers::card_table(Isa::Arm64)).unwrap();
    for label in ["made", "old", "linked", "cleared"] {
        let map = Safepoint::at(address(label)).frame(16);
        builder.safepoint(if is_listed { map.narrow("sp+0") } else { map });
    }
    let image = builder.build().unwrap();
    let report = image.check("entry").runtime(Generational).gc(gc).returns(0).run().unwrap();
    assert_eq!(report.findings().first().map(|finding| finding.kind), kind, "{report}");
}
