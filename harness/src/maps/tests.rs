use std::path::Path;

use rstest::rstest;

use super::verify::Verifier;
use super::*;
use crate::formats::ocaml::{self, Descriptor};
use crate::image::Location;
use crate::load::objects::{MappedFunction, Meaning, Unit};

fn unit(name: &str) -> Unit {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus/cases/llvm/obj");
    let file = ObjectFile::read(&folder.join(name)).unwrap();
    objects::units(&file).unwrap().next().unwrap().unwrap()
}

fn messages(problems: Vec<Problem>) -> String {
    Vec::from_iter(problems.into_iter().map(|problem| problem.message)).join("\n")
}

/// The problems in the object's last function, `entry`, once its records are edited.
fn llvm_problems(name: &str, edit: impl FnOnce(&mut MappedFunction, crate::Isa)) -> String {
    let Unit { image, mut llvm, .. } = unit(name);
    let mapped = llvm.last_mut().unwrap();
    edit(mapped, image.isa);
    let function = image.symbols.require("entry").unwrap();
    messages(Verifier::new(&image, function).llvm(mapped))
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
    let problems = llvm_problems(name, |mapped, isa| {
        if let Meaning::Statepoint { safepoint, .. } = &mut mapped.meanings[0] {
            safepoint.roots.push(Location::parse(isa, root).unwrap());
        }
    });
    assert_says(&problems, expected);
}

#[rstest]
#[case("tree-arm64.o", 4, "it follows `")]
#[case("tree-x86-64.o", -1, "no instruction ends there")]
#[case("tree-x86-64.o", 4096, "outside the function")]
fn a_record_follows_a_call(#[case] name: &str, #[case] shift: i32, #[case] expected: &str) {
    let problems = llvm_problems(name, |mapped, _| {
        let offset = &mut mapped.function.records[0].offset;
        *offset = offset.wrapping_add_signed(shift);
    });
    assert_says(&problems, expected);
}

#[rstest]
fn a_frame_has_its_stated_size(
    #[values("tree-arm64.o", "tree-x86-64.o", "alloca_root-x86-64.o", "stack_args-x86-64.o")] name: &str,
    #[values(-8, 0, 16)] change: i64,
) {
    let problems = llvm_problems(name, |mapped, _| {
        let size = mapped.function.stack_size.as_mut().unwrap();
        *size = size.wrapping_add_signed(change);
    });
    assert_says(&problems, if change == 0 { "" } else { "but unwinding shows" });
}

#[rstest]
#[case(|_: &mut Descriptor| {}, "")]
#[case(|d: &mut Descriptor| d.frame_size += 8, "but unwinding shows")]
#[case(|d: &mut Descriptor| d.return_address += 2, "not at a call's return address")]
fn a_frame_table_is_checked_against_the_code(#[case] edit: fn(&mut Descriptor), #[case] expected: &str) {
    let image = unit("gcroot_tree_thumb-arm.o").image;
    let mut descriptor = ocaml::descriptors(&image).unwrap().remove(0);
    let function = image.symbols.function_returning_to(descriptor.return_address);
    edit(&mut descriptor);
    let problems = Verifier::new(&image, function.unwrap()).frame_table(&[descriptor]);
    assert_says(&messages(problems), expected);
}
