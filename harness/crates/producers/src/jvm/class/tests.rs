use std::io::{Cursor, Write};

use rstest::rstest;
use zip::write::{SimpleFileOptions, ZipWriter};

use super::*;
use crate::testing::{assert_refuses_truncations, hex};

/// `0: iload_0, 1: ifeq 10, 4: new, 7: pop, 8: nop, 9: nop, 10: return`
const CODE: &str = "1a 990009 bb0002 57 00 00 b1";

/// Class `C` with `static void f(int, D)`. Constant 2 is a Class, and constant 1 is not.
fn class(version: u8, code: &str, handler: Option<u8>, table: Option<&str>) -> Vec<u8> {
    let sized =
        |size: usize, body: Vec<u8>| [&body.len().to_be_bytes()[size_of::<usize>() - size..], &body].concat();
    let text = |text: &str| [vec![1], sized(2, text.into())].concat();
    let handlers = handler.map_or("0000".into(), |at| format!("0001 0000 0001 00{at:02x} 0000"));
    let tables = match table {
        Some(table) => [hex("0001 0006"), sized(4, hex(table))].concat(),
        None => hex("0000"),
    };
    let body = [hex("0001 0003"), sized(4, hex(code)), hex(&handlers), tables];
    [
        hex(&format!("cafebabe 0000 00{version:02x} 0007")),
        text("C"),
        hex("07 0001"),
        ["f", "(ILD;)V", "Code", "StackMapTable"].map(text).concat(),
        hex("0001 0002 0000 0000 0000  0001 0008 0003 0004 0001 0005"),
        sized(4, body.concat()),
        hex("0000"),
    ]
    .concat()
}

fn problems(bytes: &[u8]) -> Result<Vec<String>> {
    let mut found = Vec::new();
    read(bytes, true, |maps| {
        assert_eq!(maps.name(), "C.f(ILD;)V");
        let text = |problem: &Problem| format!("{:?} {}", problem.offset, problem.message);
        found.extend(maps.problems.iter().map(text));
    })?;
    Ok(found)
}

fn jar(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[rstest]
#[case("0001 0a", None)]
#[case("0001 fc 000a 07 0002", None)]
#[case("0002 47 08 0004 02", None)]
#[case("0001 f9 000a", None)]
#[case("0002 02 07", Some("Some(2) the frame is not at the start of an instruction"))]
#[case("0002 0a 00", Some("Some(11) the frame is past the end of the code"))]
#[case("0001 fc 000a 04", Some("Some(10) the frame needs 4 slots, and max_locals is 3"))]
#[case("0001 4a 03", Some("Some(10) the frame needs 2 slots, and max_stack is 1"))]
#[case("0001 4a 07 0001", Some("Some(10) the frame names constant #1, which is no Class"))]
#[case("0001 4a 07 0007", Some("Some(10) the frame names constant #7, which is no Class"))]
#[case("0001 4a 08 0007", Some("there is no `new` at 7"))]
#[case("0001 09", Some("Some(10) there is no frame at the target of the branch at 1"))]
#[case("0001 f8 000a", Some("offset 10 chops 3 of 2 locals"))]
#[case("0002 0a", Some("None the StackMapTable is malformed at byte 0x"))]
fn a_table_has_at_most_its_one_problem(#[case] table: &str, #[case] expected: Option<&str>) {
    let found = problems(&class(61, CODE, None, Some(table))).unwrap();
    assert_eq!(found.len(), expected.iter().len(), "{found:?}");
    assert!(found.iter().zip(expected).all(|(found, part)| found.contains(part)), "{found:?}");
}

#[rstest]
#[case(49, CODE, None, "")]
#[case(50, CODE, None, "")]
#[case(51, CODE, None, "Some(10) there is no frame at the target of the branch at 1")]
#[case(61, "00 b1", None, "")]
#[case(61, "00 b1", Some(1), "Some(1) there is no frame at this exception handler")]
#[case(61, "b1 b1", None, "Some(1) there is no frame after an unconditional transfer")]
#[case(61, "a7 0001", None, "Some(0) the branch goes to 1, which is no instruction")]
#[case(61, "00 fe", None, "Some(1) the code is malformed: 0xfe is no opcode")]
fn frames_are_required_from_version_51(
    #[case] version: u8,
    #[case] code: &str,
    #[case] handler: Option<u8>,
    #[case] expected: &str,
) {
    assert_eq!(problems(&class(version, code, handler, None)).unwrap().concat(), expected);
}

#[test]
fn a_class_that_only_a_descriptor_names_is_shown_by_name() {
    let mut shown = Vec::new();
    let bytes = class(61, CODE, None, Some("0001 fc 000a 07 0002"));
    read(&bytes, false, |maps| {
        shown = maps.type_names(&maps.frames[0].locals);
        shown.push(maps.instruction(&maps.frames[0]).into());
    })
    .unwrap();
    assert_eq!(shown, ["int", "D", "C", "return"]);
}

#[test]
fn every_truncation_of_a_class_is_refused() {
    let bytes = class(61, CODE, Some(10), Some("0001 0a"));
    assert_refuses_truncations(&bytes, |cut| ClassFile::parse(cut).map(drop));
}

#[test]
fn an_unreadable_entry_is_named_and_hides_no_other() {
    let good = class(61, CODE, None, Some("0001 0a"));
    let jar = jar(&[("Cut.class", &good[..20]), ("notes.txt", b"?"), ("C.class", &good)]);
    let mut methods = 0;
    let error = read(&jar, true, |_| methods += 1).unwrap_err();
    assert!(error.to_string().starts_with("Cut.class: at byte 0x"), "{error}");
    assert_eq!(methods, 1);
}

#[rstest]
#[case(1, 33 << 20, "past the limit of 32 MiB")]
#[case(40, 30 << 20, "past the limit of 1024 MiB")]
#[case(1, 100, "more than the 100 bytes")]
fn a_zip_bomb_is_refused(#[case] entries: usize, #[case] stated: u32, #[case] cause: &str) {
    let names: Vec<_> = (0..entries).map(|n| format!("{n}.class")).collect();
    let entries: Vec<_> = names.iter().map(|name| (&name[..], &[0; 1000][..])).collect();
    let mut jar = jar(&entries);
    for at in 0..jar.len() {
        if jar[at..].starts_with(b"PK\x01\x02") {
            jar[at + 24..at + 28].copy_from_slice(&stated.to_le_bytes());
        }
    }
    let error = problems(&jar).unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn a_universal_mach_o_file_is_not_java() {
    assert!(!is_java(&hex("cafebabe 00000002 01000007")));
    assert!(is_java(&hex("cafebabe 0000003d")));
}
