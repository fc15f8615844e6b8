//! The Rust API, used as a dependent crate would.

use jitrig::{
    Call, Error, Gc, Image, ImageBuilder, Import, Isa, Kind, MapReader, MapRules, MissingRecord, Object,
    Report, Runtime, Safepoint, Stop, Tags,
};
use rstest::rstest;

use crate::fixtures::add_entry;
use crate::support::{corpus, folder_with};

/// Keeps its argument in an object, and that at sp+0 across a poll.
fn boxed(isa: Isa) -> (ImageBuilder, [u64; 2]) {
    let text = match isa {
        Isa::Arm => {
            "push {r4, lr}; sub sp, sp, #8; mov r4, r0; mov r0, #0; mov r1, #4; bl gc_alloc
             allocated: str r4, [r0]; str r0, [sp]; bl gc_poll
             polled: ldr r0, [sp]; ldr r0, [r0]; add sp, sp, #8; pop {r4, pc}"
        }
        Isa::Arm64 => {
            "sub sp, sp, #32; stp x19, x30, [sp, #16]; mov x19, x0; mov x0, #0; mov x1, #8
             bl gc_alloc
             allocated: str x19, [x0]; str x0, [sp]; bl gc_poll
             polled: ldr x0, [sp]; ldr x0, [x0]; ldp x19, x30, [sp, #16]; add sp, sp, #32; ret"
        }
        _ => {
            "push rbx; sub rsp, 16; mov rbx, rdi; mov edi, 0; mov esi, 8; call gc_alloc
             allocated: mov [rax], rbx; mov [rsp], rax; call gc_poll
             polled: mov rax, [rsp]; mov rax, [rax]; add rsp, 16; pop rbx; ret"
        }
    };
    let mut builder = Image::builder(isa);
    let label = add_entry(&mut builder, isa, text);
    (builder, ["allocated", "polled"].map(label))
}

fn run(builder: ImageBuilder) -> Result<Report, Error> {
    builder.build()?.check("entry").args([-5]).returns(-5).run()
}

fn kind(report: &Report) -> Option<Kind> {
    report.findings().first().map(|finding| finding.kind)
}

#[track_caller]
fn refused<T>(result: Result<T, Error>, cause: &str) {
    let error = result.err().expect("an error").to_string();
    assert!(error.contains(cause), "{error}");
}

#[rstest]
fn an_omitted_root_is_a_value_and_a_text(#[values(Isa::Arm, Isa::Arm64, Isa::X86_64)] isa: Isa) {
    let (mut faulty, [allocated, polled]) = boxed(isa);
    let start = faulty.address("entry").unwrap();
    let mut right = faulty.safepoint(Safepoint::at(allocated)).clone();
    right.safepoint(Safepoint::at(polled).root("sp+0"));
    run(right).unwrap().assert_passed();

    faulty.safepoint(Safepoint::at(polled));
    let report = run(faulty).unwrap();
    let finding = &report.findings()[0];
    assert!(!report.passed());
    assert_eq!(finding.kind, Kind::MissingRoot);
    assert_eq!(finding.function.as_deref(), Some("entry"));
    assert_eq!(finding.offset, Some(polled - start));
    assert_eq!(finding.location.as_deref(), Some("sp+0"));
    for text in [finding.to_string(), report.to_string()] {
        assert!(text.contains("error[missing-root]: ") && text.contains("help: "));
        assert!(!text.contains('\x1b'), "{text}");
    }
}

#[rstest]
#[case(32, None)]
#[case(48, Some(Kind::BadFrame))]
fn a_stated_frame_is_checked(#[case] size: u32, #[case] finding: Option<Kind>) {
    let (mut builder, [allocated, polled]) = boxed(Isa::Arm64);
    let map = Safepoint::at(polled).root("sp+0").frame(size);
    builder.safepoint(Safepoint::at(allocated));
    builder.safepoint(map.return_address("sp+24").saved("x19", "sp+16"));
    assert_eq!(kind(&run(builder).unwrap()), finding);
}

/// A byte for each root: its offset from sp.
struct Offsets(MapRules);

impl MapReader for Offsets {
    fn read(&self, bytes: &[u8], base: u64) -> Result<Vec<Safepoint>, Error> {
        if bytes.iter().any(|offset| offset % 8 != 0) {
            return Err(Error::new("an offset is misaligned"));
        }
        let roots = bytes.iter().map(|offset| format!("sp+{offset}"));
        Ok(vec![roots.fold(Safepoint::at(base), Safepoint::root)])
    }

    fn rules(&self) -> MapRules {
        self.0
    }
}

fn sparse() -> MapRules {
    MapRules::default().missing_record(MissingRecord::NoRoots)
}

#[rstest]
#[case(sparse(), &[0], None)]
#[case(sparse(), &[], Some(Kind::MissingRoot))]
#[case(sparse(), &[0, 0], Some(Kind::DuplicateRoot))]
#[case(sparse().allow_duplicates(), &[0, 0], None)]
#[case(MapRules::default(), &[0], Some(Kind::MissingMap))]
fn a_reader_brings_maps_and_rules(
    #[case] rules: MapRules,
    #[case] table: &[u8],
    #[case] finding: Option<Kind>,
) {
    let (mut builder, [_, polled]) = boxed(Isa::X86_64);
    builder.data("table", table).unwrap();
    let table = builder.bytes("table").unwrap_or_default();
    builder.maps(&Offsets(rules), &table, polled).unwrap();
    assert_eq!(kind(&run(builder).unwrap()), finding);
}

/// Pairs with the low bit set in references, and one global.
#[derive(Clone)]
struct Lisp {
    tags: Tags,
    fields: Vec<u64>,
    globals: Vec<u64>,
}

impl Runtime for Lisp {
    fn tags(&self) -> Tags {
        self.tags.clone()
    }

    fn imports(&self) -> Vec<Import> {
        let car = Import::new("car", 1).preserving_registers();
        vec![Import::new("cons", 2).safepoint(), car]
    }

    fn serve(&mut self, name: &str, call: &mut Call) -> Result<(), Stop> {
        let result = match (name, call.args()) {
            ("cons", &[head, tail]) => {
                let pair = call.allocate(16, 7)?;
                call.write_word(pair, head)?;
                call.write_word(pair + 8, tail)?;
                pair | 1
            }
            (_, &[pair]) if pair & 1 == 1 => call.read_word(pair - 1)?,
            _ => return Err(call.crash("that is no pair")),
        };
        call.set_result(result);
        Ok(())
    }

    fn fields(&self, pair: &Object) -> Vec<u64> {
        assert_eq!((pair.layout(), pair.bytes().len()), (7, 16));
        self.fields.clone()
    }

    fn global_roots(&self) -> Vec<u64> {
        self.globals.clone()
    }
}

/// Nests 42 in two pairs, which a global and the frame both hold across a poll.
fn lisp(roots: &[&str], change: impl FnOnce(&mut Lisp)) -> Result<Report, Error> {
    let mut builder = Image::builder(Isa::Arm64);
    let global = builder.data("global", &[0; 8])?;
    builder.register("x28", global)?;
    let text = "sub sp, sp, #16; str x30, [sp, #8]; mov x0, #42; mov x1, #0; bl cons
        mov x1, #0; bl cons; str x0, [sp]; str x0, [x28]; bl gc_poll
        polled: ldr x0, [sp]; bl car; bl car; mov x9, x0
        ldr x0, [x28]; bl car; bl car; add x0, x0, x9; ldr x30, [sp, #8]; add sp, sp, #16; ret";
    let polled = Safepoint::at(add_entry(&mut builder, Isa::Arm64, text)("polled"));
    builder.rules(sparse());
    builder.safepoint(roots.iter().fold(polled, Safepoint::root));
    let mut runtime =
        Lisp { tags: Tags::default().reference(1, 1), fields: vec![0, 8, 0], globals: vec![global] };
    change(&mut runtime);
    let image = builder.build()?;
    let check = image.check("entry").gc(Gc::Move).runtime(runtime);
    check.returns(84).run()
}

#[test]
fn a_runtime_keeps_arguments_fields_and_globals_current() {
    let report = lisp(&["sp+0"], |_| {}).unwrap();
    report.assert_passed();
    assert_eq!(report.outcome().safepoints.moved, 3);
}

#[test]
fn a_stale_reference_that_reaches_a_runtime_is_traced_to_its_map() {
    let report = lisp(&[], |_| {}).unwrap();
    assert_eq!(kind(&report), Some(Kind::MissingRoot), "{report}");
    assert_eq!(report.findings()[0].location.as_deref(), Some("sp+0"));
}

#[rstest]
#[case(|lisp: &mut Lisp| lisp.globals.clear(), "global")]
#[case(|lisp: &mut Lisp| lisp.fields = vec![8], "byte 0 of object 2")]
fn a_reference_that_a_runtime_omits_is_named(#[case] change: fn(&mut Lisp), #[case] place: &str) {
    let report = lisp(&["sp+0"], change).unwrap();
    assert!(report.findings()[0].message.contains(place), "{report}");
}

#[rstest]
#[case(|lisp: &mut Lisp| lisp.fields.push(u64::MAX), "of an object of 16 bytes")]
#[case(|lisp: &mut Lisp| lisp.globals.push(8), "a global root at 0x8")]
#[case(|lisp: &mut Lisp| lisp.tags = Tags::default().reference(1, 2), "outside its mask")]
fn an_impossible_runtime_is_an_error(#[case] change: fn(&mut Lisp), #[case] cause: &str) {
    refused(lisp(&["sp+0"], change), cause);
}

#[rstest]
#[case(Isa::Arm, "push {r4, lr}; site: bl .; pop {r4, pc}", 0, 28, -8)]
#[case(Isa::Arm64, "str x30, [sp, #-16]!; site: bl .; ldr x30, [sp], #16; ret", 0, 283, 0)]
#[case(Isa::X86_64, "push rbx; site: call site; pop rbx; ret", 1, 4, -4)]
fn a_call_is_relocated(
    #[case] isa: Isa,
    #[case] text: &str,
    #[case] field: u64,
    #[case] elf_type: u32,
    #[case] addend: i64,
) {
    let mut builder = Image::builder(isa);
    let field = add_entry(&mut builder, isa, text)("site") + field;
    let poll = builder.import("gc_poll").unwrap();
    refused(builder.relocate(field, elf_type, 0xf000_0000 << (isa.word() - 4), 0), "reach");
    builder.relocate(field, elf_type, poll, addend).unwrap();
    builder.safepoint(Safepoint::at(field + 4));
    let report = builder.build().unwrap().check("entry").run().unwrap();
    report.assert_passed();
    assert_eq!(report.outcome().safepoints.reached, 1);
}

#[test]
fn part_of_a_buffer_can_be_a_thumb_function() {
    let (nop, return_7) = ([0x00, 0xbf], [0x07, 0x20, 0x70, 0x47]);
    let mut builder = Image::builder(Isa::Arm);
    let start = builder.code(&[&nop[..], &return_7].concat()).unwrap();
    builder.name("seven", start + 3..start + 6).unwrap();
    let image = builder.build().unwrap();
    let check = |result| image.check("seven").gc(Gc::Off).returns(result).run();
    check(7).unwrap().assert_passed();
    assert_eq!(kind(&check(8).unwrap()), Some(Kind::WrongResult));
    refused(image.check("seven").run(), "nothing was checked");
    refused(check(1 << 40), "does not fit");
}

#[test]
fn bad_input_is_an_error() {
    let (mut builder, [allocated, _]) = boxed(Isa::Arm64);
    refused(builder.function("entry", &[0; 4]), "is taken");
    refused(builder.function("empty", &[]), "is empty");
    refused(builder.import("entry"), "is taken");
    refused(builder.name("long", allocated..u64::MAX), "outside the image");
    refused(builder.address("entri"), "`entry`");
    refused(builder.bytes("gc_poll"), "no bytes");
    refused(builder.write(u64::MAX, &[0]), "outside the image");
    refused(builder.relocate(u64::MAX, 283, 0, 0), "outside the image");
    refused(builder.relocate(allocated, 311, 0, 0), "no absolute or pc-relative");
    refused(builder.register("rax", 0), "no general register");
    refused(builder.callee_saved(&["sp"]), "stack pointer");
    refused(builder.maps(&Offsets(sparse()), &[3], 0), "misaligned");

    let with = |maps: &[Safepoint]| {
        let mut builder = builder.clone();
        for map in maps {
            builder.safepoint(map.clone());
        }
        builder.build()
    };
    let map = || Safepoint::at(allocated);
    refused(with(&[Safepoint::at(0)]), "no call can return there");
    refused(with(&[map(), map()]), "the same address");
    refused(with(&[map().root("x99")]), "entry+0x18: roots: `x99`");
    refused(with(&[map().frame(-8)]), "neither a size");
    refused(with(&[map().derived("x1", "x2")]), "not among the roots");
    refused(with(&[]).unwrap().check("gc_poll").run(), "not code");
    refused(Image::link(&[] as &[&str], "entry"), "");
    refused(Image::link(&["no such.o"], "entry"), "no such.o");
}

#[rstest]
#[case("llvm/obj/tree-arm64.o", None)]
#[case("llvm/obj/hidden_int-x86-64.o", Some(Kind::MissingRoot))]
fn objects_bring_their_own_maps(#[case] path: &str, #[case] finding: Option<Kind>) {
    let builder = Image::link(&[corpus().join(path)], "entry").unwrap();
    let report = builder.build().unwrap().check("entry").args([3]).run();
    assert_eq!(kind(&report.unwrap()), finding);
}

#[test]
fn a_case_file_is_held_to_its_expectation() {
    let case = |result| format!("isa = 'x64'\nhex = '31 c0 c3'\nexpect.result = {result}");
    let folder = folder_with(&[("0.toml", &case(0)), ("1.toml", &case(1)), ("bad.toml", "=")]);
    let run = |name| jitrig::run_case(folder.path().join(name));
    run("0.toml").unwrap()[0].assert_passed();
    assert_eq!(kind(&run("1.toml").unwrap()[0]), Some(Kind::WrongResult));
    refused(run("bad.toml"), "bad.toml");
}
