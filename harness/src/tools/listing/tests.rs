use std::path::Path;

use jitrig_link::ObjectFile;
use jitrig_model::listing::{FrameSize, StatedMap};
use jitrig_model::stack_map::Location;
use jitrig_targets::Isa;
use jitrig_verify::check_records;
use rstest::rstest;

/// The problems in the object's last function, once its records are edited.
fn problems(name: &str, edit: impl FnOnce(&mut [StatedMap], Isa)) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus/cases/llvm/obj");
    let file = ObjectFile::read(&folder.join(name)).unwrap();
    let unit = jitrig_producers::units(&file).unwrap().next().unwrap().unwrap();
    let mut functions = Vec::new();
    unit.list(&mut |function| functions.push(function));
    let mut mapped = functions.pop().unwrap();
    edit(&mut mapped.maps, unit.image.isa);
    let function = unit.image.symbols.function_at(mapped.address).unwrap();
    let findings = check_records(&unit.image, function, &mapped.maps);
    Vec::from_iter(findings.into_iter().map(|finding| finding.message)).join("\n")
}

fn resize(record: &mut StatedMap, change: i64) {
    match &mut record.frame_size {
        FrameSize::Whole(size) => *size += change,
        FrameSize::WithoutArguments(size) => *size = size.wrapping_add_signed(change),
        FrameSize::Unstated => panic!("the record states no size"),
    }
}

fn assert_says(problems: &str, expected: &str) {
    assert_eq!(problems.is_empty(), expected.is_empty(), "{problems}");
    assert!(problems.contains(expected), "{problems}");
}

#[rstest]
#[case("alloca_root-arm64.o", "sp+0", "")]
#[case("alloca_root-arm64.o", "x19", "")]
#[case("alloca_root-arm64.o", "sp-8", "outside the frame of 32 bytes, below sp")]
#[case("alloca_root-arm64.o", "sp+32", "outside the frame of 32 bytes, in its caller's")]
#[case("alloca_root-arm64.o", "sp+4", "not aligned")]
#[case("alloca_root-arm64.o", "sp+16", "where the return address is kept")]
#[case("alloca_root-arm64.o", "sp+24", "where the caller's x19 is kept")]
#[case("alloca_root-arm64.o", "x3", "the call does not preserve")]
#[case("tree-x86-64.o", "rbp-8", "")]
#[case("tree-x86-64.o", "rbp+8", "where the return address is kept")]
#[case("tree-x86-64.o", "rbp-800", "below sp")]
fn a_root_lies_in_the_frame(#[case] name: &str, #[case] root: &str, #[case] expected: &str) {
    let problems =
        problems(name, |records, isa| records[0].map.roots.push(Location::parse(isa, root).unwrap()));
    assert_says(&problems, expected);
}

#[rstest]
#[case("tree-arm64.o", 4, "it follows `")]
#[case("tree-x86-64.o", -1, "no instruction ends there")]
#[case("tree-x86-64.o", 4096, "outside the function")]
fn a_record_follows_a_call(#[case] name: &str, #[case] shift: i32, #[case] expected: &str) {
    let problems = problems(name, |records, _| {
        let address = &mut records[0].map.address;
        *address = address.wrapping_add_signed(shift.into());
    });
    assert_says(&problems, expected);
}

#[rstest]
fn a_frame_has_its_stated_size(
    #[values("tree-arm64.o", "tree-x86-64.o", "alloca_root-x86-64.o", "stack_args-x86-64.o")] name: &str,
    #[values(-8, 0, 16)] change: i64,
) {
    let problems = problems(name, |records, _| records.iter_mut().for_each(|record| resize(record, change)));
    assert_says(&problems, if change == 0 { "" } else { "but unwinding shows" });
}

#[rstest]
#[case(|_: &mut StatedMap| {}, "")]
#[case(|d: &mut StatedMap| resize(d, 8), "but unwinding shows")]
#[case(|d: &mut StatedMap| d.map.address += 2, "not at a call's return address")]
fn a_frame_table_is_checked_against_the_code(#[case] edit: fn(&mut StatedMap), #[case] expected: &str) {
    assert_says(&problems("gcroot_tree_thumb-arm.o", |records, _| edit(&mut records[0])), expected);
}
