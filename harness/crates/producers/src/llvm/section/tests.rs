use jitrig_model::stack_map::{Derived, Location, StackMap};
use jitrig_targets::Isa;
use rstest::rstest;

use super::*;

const SP: u16 = 31;

fn word(value: Value) -> Operand {
    Operand { size: 8, value }
}

fn constant(value: i64) -> Operand {
    word(Value::Constant(value))
}

fn slot(offset: i32) -> Operand {
    word(Value::Indirect { base: SP, offset })
}

fn alloca(offset: i32) -> Operand {
    word(Value::Direct { base: SP, offset })
}

fn record(operands: &[Operand]) -> Record {
    Record { id: 7, offset: 16, operands: operands.to_vec(), live_outs: Vec::new() }
}

fn functions() -> Vec<Function> {
    let mut patchpoint = record(&[word(Value::Register(19)), constant(1 << 40)]);
    patchpoint.live_outs.push(LiveOut { register: 72, size: 8 });
    vec![Function {
        address: 0x1000,
        stack_size: None,
        records: vec![patchpoint, record(&[constant(-1), slot(8), alloca(-8)])],
    }]
}

/// The roots and the derived pairs of a statepoint with one deopt value, as text.
fn listed(operands: &[Operand]) -> String {
    let abi = Isa::Arm64.abi();
    let header = [constant(0), constant(0), constant(1), slot(800)];
    let record = record(&[&header, operands].concat());
    let safepoint = record.statepoint().unwrap().safepoint(abi, 0).unwrap();
    let roots = safepoint.roots.iter().map(|root| root.text(abi));
    let pair = |d: &Derived| format!("{}<{}", d.pointer.text(abi), d.base.text(abi));
    let all: Vec<_> = roots.chain(safepoint.derived.iter().map(pair)).collect();
    all.join(" ")
}

#[test]
fn concatenated_maps_read_back_as_written() {
    let twice = write(&functions()).unwrap().repeat(2);
    assert_eq!(read(&twice).unwrap(), [functions(), functions()].concat());
}

#[test]
fn every_truncation_is_an_error_with_an_offset() {
    let bytes = write(&functions()).unwrap();
    for length in 1..bytes.len() {
        let error = read(&bytes[..length]).unwrap_err().to_string();
        assert!(error.starts_with("at byte 0x"), "{error}");
    }
}

#[rstest]
#[case(0, 2, "the version is 2")]
#[case(12, 3, "the header counts 3 records, but the functions claim 2")]
#[case(64, 6, "at byte 0x40: a location has the unknown kind 6")]
#[case(84, 1, "names constant 1, but there are 1")]
fn a_malformed_field_is_named(#[case] at: usize, #[case] byte: u8, #[case] expected: &str) {
    let mut bytes = write(&functions()).unwrap();
    bytes[at] = byte;
    let error = read(&bytes).unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[rstest]
#[case::deopt_values_are_no_roots(&[], "")]
#[case::constants_are_no_roots(&[constant(0), constant(0)], "")]
#[case::derived_from_null(&[constant(0), slot(0)], "")]
#[case::repeats(&[slot(0), slot(0), slot(0), slot(0)], "sp+0")]
#[case::a_base_is_a_root(&[slot(0), slot(8)], "sp+0 sp+8<sp+0")]
#[case::allocas(&[slot(0), slot(0), alloca(8), alloca(16)], "sp+0 sp+8 sp+16")]
#[case::vector(
    &[Operand { size: 16, ..slot(0) }, Operand { size: 16, ..slot(16) }],
    "sp+0 sp+8 sp+16<sp+0 sp+24<sp+8"
)]
fn roots_of_a_statepoint(#[case] operands: &[Operand], #[case] expected: &str) {
    assert_eq!(listed(operands), expected);
}

#[rstest]
#[case::no_header(&[slot(0), slot(0)])]
#[case::unknown_flags(&[constant(0), constant(4), constant(0)])]
#[case::too_few_deopt_values(&[constant(0), constant(0), constant(1)])]
#[case::half_a_pair(&[constant(0), constant(0), constant(0), slot(0)])]
fn other_shapes_are_no_statepoints(#[case] operands: &[Operand]) {
    assert!(record(operands).statepoint().is_none());
}

#[test]
fn a_safepoint_survives_encoding() {
    let abi = Isa::Arm64.abi();
    let at = |text| Location::parse(Isa::Arm64, text).unwrap();
    let safepoint = StackMap {
        address: 0x1010,
        roots: vec![at("x19"), at("fp-8")],
        derived: vec![Derived { pointer: at("sp+0"), base: at("x19") }],
        ..StackMap::default()
    };
    let record = Record::for_safepoint(abi, 0x10, &safepoint);
    let decoded = record.statepoint().unwrap().safepoint(abi, 0x1010);
    assert_eq!(decoded.unwrap(), safepoint);
}

#[test]
fn a_location_of_four_bytes_is_a_compressed_reference() {
    let abi = Isa::Arm64.abi();
    let roots = vec![Location::Memory { base: abi.sp, offset: 4 }, Location::Register(abi.fp)];
    let mut record = Record::for_safepoint(abi, 0, &StackMap { roots: roots.clone(), ..StackMap::default() });
    record.operands[3..].iter_mut().for_each(|operand| operand.size = 4);
    let map = record.statepoint().unwrap().safepoint(abi, 0).unwrap();
    assert_eq!((map.roots, map.narrow), (Vec::new(), roots));
}
