use goblin::elf::Elf;
use jitrig_link::{ObjectFile, Options};
use jitrig_model::error::Result;
use jitrig_model::image::Image;
use jitrig_model::image::layout::{IMAGE_START, PAGE};
use jitrig_model::image::{Access, Segment, Symbol, SymbolKind};
use jitrig_targets::CodeAddress;
use rstest::rstest;
use std::path::Path;

use crate::{empty_image, link_into};

fn corpus(name: &str) -> ObjectFile {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../corpus/cases/llvm/obj");
    ObjectFile { name: name.to_owned(), ..ObjectFile::read(&folder.join(name)).unwrap() }
}

fn load(files: &[ObjectFile]) -> Result<Image> {
    crate::load(files, &["entry"], None)
}

fn error_for(file: ObjectFile) -> String {
    let first_defect = |image: Image| image.defects[0].error.clone();
    load(&[file]).map_or_else(|error| error, first_defect).to_string()
}

/// The object with `bytes` written this far into the section.
fn edited(name: &str, section: &str, offset: usize, bytes: &[u8]) -> ObjectFile {
    let mut file = corpus(name);
    let elf = Elf::parse(&file.bytes).unwrap();
    let mut headers = elf.section_headers.iter();
    let header = headers.find(|header| &elf.shdr_strtab[header.sh_name] == section);
    let start = header.unwrap().sh_offset as usize + offset;
    file.bytes[start..][..bytes.len()].copy_from_slice(bytes);
    file
}

#[test]
fn code_is_read_only_on_pages_of_its_own() {
    let image = load(&[corpus("closures-x86-64.o")]).unwrap();
    let entry = image.symbols.require("entry").unwrap().address;
    assert_eq!(image.segment_at(entry).unwrap().access, Access::CODE);
    assert!(image.segments.iter().all(|s| s.address % PAGE == 0));
}

#[test]
fn an_image_s_symbols_resolve_undefined_names() {
    let files = [corpus("tree-arm64.o")];
    let mut image = empty_image(&files).unwrap();
    let ret = 0xd65f_03c0_u32.to_le_bytes().to_vec();
    (image.segments).push(Segment::new(IMAGE_START, ret, Access::CODE));
    image.symbols.add(Symbol {
        name: "gc_poll".to_owned(),
        address: IMAGE_START,
        size: 4,
        kind: SymbolKind::FUNCTION,
    });
    link_into(&mut image, &files, Options::default()).unwrap();
    assert_eq!(image.imports, ["gc_alloc"]);
    let total = image.instructions(image.symbols.require("total").unwrap());
    assert!(total.iter().any(|i| i.flow.target() == Some(CodeAddress::plain(IMAGE_START))));
}

#[rstest]
#[case(".rela.text", 8, &[99], ".text+0x10: unsupported relocation")]
#[case(".rela.text", 8, &[38], "unsupported relocation R_X86_64_RELATIVE64")]
#[case(".rela.text", 12, &[99], "symbol 99 does not exist")]
#[case(".rela.text", 4, &[1], "runs past the end of its section")]
#[case(".rela.text", 20, &[9], "against `gc_alloc`: the target is out of its reach")]
#[case(".symtab", 30, &[99, 0], "it lies in section 99, which does not exist")]
#[case(".llvm_stackmaps", 0, &[2], ".llvm_stackmaps: at byte 0x0: the version is 2")]
fn a_malformed_part_is_named(
    #[case] section: &str,
    #[case] offset: usize,
    #[case] bytes: &[u8],
    #[case] expected: &str,
) {
    let error = error_for(edited("alloca_root-x86-64.o", section, offset, bytes));
    assert!(error.starts_with("alloca_root-x86-64.o: "), "{error}");
    assert!(error.contains(expected), "{error}");
}

#[rstest]
#[case(b"\xce\xfa\xed\xfe\x0c\0\0\0", "Mach-O", "for armv7-linux-gnueabihf")]
#[case(b"\xca\xfe\xba\xbe\0\0\0\x02", "universal Mach-O", "or x86_64-linux-gnu")]
#[case(b"\xc4\x01\x05\0", "PE/COFF", "for armv7-linux-gnueabihf")]
#[case(b"MZ\x90\0", "PE file", "or x86_64-linux-gnu")]
#[case(b"BC\xc0\xde", "bitcode", "or x86_64-linux-gnu")]
#[case(b"\0asm\x01", "WebAssembly", "or x86_64-linux-gnu")]
#[case(b"\x7fELF\x01\x02\x01\0\0\0\0\0\0\0\0\0\0\x01\0\x28", "big-endian", "gnueabihf")]
#[case(b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x01\0\xf3\0", "RISC-V", "or x86_64-linux-gnu")]
#[case(b"!<thin>\n", "thin archive", "pass those")]
#[case(b"define i64 @f()", "not an ELF file", "archive")]
fn other_formats_are_refused_by_name(#[case] bytes: &[u8], #[case] name: &str, #[case] end: &str) {
    let error = error_for(ObjectFile { name: "x.o".to_owned(), bytes: bytes.to_vec() });
    assert!(error.contains(name) && error.ends_with(end), "{error}");
}

#[rstest]
#[case("tree-arm64.o", "tree-x86-64.o: it is x86-64 code, but the rest is arm64")]
#[case("deopt-x86-64.o", "tree-x86-64.o: `entry` is also defined in deopt-x86-64.o")]
fn files_that_do_not_belong_together_are_named(#[case] first: &str, #[case] expected: &str) {
    let error = load(&[corpus(first), corpus("tree-x86-64.o")]).unwrap_err();
    assert!(error.to_string().starts_with(expected), "{error}");
}

#[test]
fn every_truncation_is_an_error() {
    let whole = corpus("gcroot_tree-arm.o");
    for size in 4..whole.bytes.len() {
        let mut file = whole.clone();
        file.bytes.truncate(size);
        let error = error_for(file);
        assert!(error.contains("truncated"), "{size} bytes: {error}");
    }
}

#[rstest]
fn a_damaged_object_loads_or_is_named(
    #[values("closures-x86-64.o", "closures-arm64.o", "gcroot_tree_thumb-arm.o")] name: &str,
) {
    let whole = corpus(name);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut file = whole.clone();
        let at = random.usize(..file.bytes.len() - 8) & !3;
        let value = random.choice([0, 1, 0x7fff_ffff, u64::MAX, u64::MAX >> 1]).unwrap();
        let size = random.usize(1..=8);
        file.bytes[at..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
        if let Err(error) = load(&[file]) {
            assert!(error.to_string().starts_with(name), "{error}");
        }
    }
}
