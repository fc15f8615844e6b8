use std::collections::BTreeSet;
use std::mem::discriminant;

use jitrig_model::stack_map::Location;
use jitrig_producers::art::InvokeType;
use jitrig_producers::jvm;
use jitrig_vm::machine::DEFAULT_BUDGET;
use rstest::rstest;

use super::*;
use crate::bytecode::{ClassId, types};
use crate::settings::MapFormat;

const LIMITS: Limits = Limits { budget: DEFAULT_BUDGET, deadline: None };

fn executable(isa: Isa, source: &str, settings: Settings) -> Result<Executable> {
    Executable::new(isa, &language::parse(source)?, "entry", &[], settings)
}

fn interpret(source: &str) -> Result<String> {
    Ok(executable(Isa::Arm, source, Settings::default())?.result)
}

fn eager(maps: MapFormat) -> Settings {
    Settings { maps: Some(maps), optimise_after: Some(1), ..Settings::default() }
}

fn corpus_program(case: &str) -> &str {
    case.split("'''").nth(1).unwrap()
}

macro_rules! program {
    ($name:literal) => {
        corpus_program(include_str!(concat!("../../../../corpus/cases/programs/", $name, ".toml")))
    };
}

#[rstest]
#[case("1 + 2 * 3 - 4 / 2", "5")]
#[case("1 | 2 & 3 == 3", "true")]
#[case("1 << 65", "2")]
#[case("-9223372036854775808 / -1", "-9223372036854775808")]
#[case("0xffff_ffff_ffff_ffff", "-1")]
#[case("7 / 2.0", "3.5")]
#[case("1 == 1.0 && [] != []", "true")]
#[case("true || 1 / 0 == 0", "true")]
#[case("\"a\" == \"a\"", "true")]
#[case("Float32x4(1, 2.5, 3, 4)", "Float32x4[1.0, 2.5, 3.0, 4.0]")]
#[case("[[[[[1]]]]]", "[[[[Instance of _List]]]]")]
fn expressions_have_their_documented_values(#[case] expression: &str, #[case] value: &str) {
    assert_eq!(interpret(&format!("fn entry() {{ return {expression}; }}")).unwrap(), value);
}

#[rstest]
#[case("fn entry() { return 1 }", "line 1, column 23: expected `;`, found `}`")]
#[case(
    "fn entry() {\n  var count = 1;\n  return cuont;\n}",
    "line 3, column 10: there is no variable `cuont`"
)]
#[case("fn entry() { return 1;", "expected `}`, found the end of the program")]
#[case("fn entry() { return \"a; }", "column 21: this string does not end")]
#[case("fn entry() { return 99999999999999999999; }", "is not a 64-bit number")]
#[case("fn entry() { return é; }", "unexpected character `é`")]
#[case("fn entry() { break; }", "not inside a loop")]
#[case("fn entry() { return List(); }", "`List` takes 1 argument, not 0")]
#[case("fn entry() { return new _List(); }", "built-in class")]
#[case("class A extends _List {}", "cannot be extended")]
#[case("fn f(a, a) {}", "`a` is declared twice")]
#[case("fn f() {} fn f() {}", "column 11: `f` is declared twice")]
#[case("fn int(a) native;", "only the core library")]
#[case("fn main() {}", "no function `entry`")]
#[case("fn entry() { return null.size(); }", "column 25: Null has no method `size`")]
#[case("fn entry() {\n return [1][1]; }", "line 2, column 12: index 1 is outside 0..1")]
#[case("fn entry() { if 1 {} }", "expected true or false")]
#[case("fn entry() { return 1 % 0; }", "division by zero")]
#[case("fn entry() { return entry(); }", "calls nest too deeply")]
#[case("fn entry() { while true { Float64List(65536); } }", "allocates more than")]
#[case("fn entry() { readCounter(\"entry\", 1); }", "edges are 0..1, not 1")]
fn mistakes_are_errors_with_a_place(#[case] source: &str, #[case] message: &str) {
    let error = interpret(source).unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

#[test]
fn every_way_of_nesting_is_limited() {
    let chain = " + 1".repeat(30);
    let shapes = [
        ("(", ")"),
        ("[", "]"),
        ("!", ""),
        ("", " + 1"),
        ("", ".f"),
        ("true ? 1 : ", ""),
        ("(", &format!("{chain})")),
    ];
    for (before, after) in shapes {
        let nested = |depth| {
            let (before, after) = (before.repeat(depth), after.repeat(depth));
            language::parse(&format!("fn f() {{ return {before}1{after}; }}"))
        };
        assert!(nested(3).is_ok());
        let deep = if after.len() > 9 { 4 } else { 101 };
        assert!(nested(deep).unwrap_err().to_string().contains("nest more than 100 deep"));
    }
    assert_eq!(interpret(&format!("fn entry() {{ return 0{}; }}", " + 1".repeat(95))).unwrap(), "95");
}

#[test]
fn line_endings_and_a_byte_order_mark_change_nothing() {
    let source = program!("language/control-flow");
    let altered = format!("\u{feff}{}", source.replace('\n', "\r\n"));
    assert_eq!(language::parse(&altered), language::parse(source));
}

#[test]
fn the_core_librarys_classes_have_their_fixed_ids() {
    let program = Program::new(&Module::default()).unwrap();
    assert_eq!(program.class(ClassId::SMI).name, "_Smi");
    assert_eq!(program.class(ClassId::IMMUTABLE_LIST).name, "_ImmutableList");
    for (id, class) in (0..).map(ClassId).zip(&program.classes) {
        if let Some(element) = id.element() {
            let external = if id.is_external() { "External" } else { "" };
            assert_eq!(class.name, format!("_{external}{element:?}List"));
        }
        assert_eq!(id.is_built_in(), !class.methods.contains_key("init"));
    }
}

#[test]
fn typed_frames_use_every_type_and_every_kind_of_frame() {
    let program = Program::new(&language::parse(program!("language/typed-frames")).unwrap()).unwrap();
    let (mut kinds, mut seen) = (BTreeSet::new(), std::collections::HashSet::new());
    for function in program.functions.iter().filter(|function| !function.in_core) {
        let typed = types::infer(&program, function, &bytecode::live_locals(function));
        let table = jvm::encode(&typed.frames, &typed.initial);
        for (index, frame) in typed.frames.iter().enumerate() {
            seen.extend(frame.locals.iter().chain(&frame.stack).map(discriminant));
            let first_byte = table[jvm::encode(&typed.frames[..index], &typed.initial).len()];
            kinds.insert([64, 128, 248, 251, 252, 255].partition_point(|&end| end <= first_byte));
        }
    }
    assert_eq!((kinds.len(), seen.len()), (7, 9), "{kinds:?}");
}

#[test]
fn inline_info_uses_every_invoke_type() {
    let settings = Settings { optimise_after: Some(4), ..Settings::default() };
    let program = executable(Isa::Arm64, program!("optimiser/invoke-types"), settings).unwrap();
    let notes = program.compiled(LIMITS).unwrap().1.0.into_values().flatten();
    let frames: String = notes.filter(|note| note.starts_with("frames:")).collect();
    for invoke in InvokeType::ALL {
        assert!(frames.contains(&format!("({invoke})")), "{invoke}");
    }
}

#[rstest]
fn the_allocator_keeps_to_what_the_format_can_say(
    #[values(Isa::Arm, Isa::Arm64, Isa::X86_64)] isa: Isa,
    #[values((MapFormat::Dart, false, false), (MapFormat::Art, true, false), (MapFormat::Llvm, true, true))]
    format: (MapFormat, bool, bool),
) {
    let program = executable(isa, program!("optimiser/derived-pointers"), eager(format.0)).unwrap();
    let records = program.compiled(LIMITS).unwrap().0.safepoints;
    let mut roots = records.iter().flat_map(|record| &record.roots);
    assert_eq!(roots.any(|root| matches!(root, Location::Register(_))), format.1);
    assert_eq!(records.iter().any(|record| !record.derived.is_empty()), format.2);
}
