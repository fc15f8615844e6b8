//! Runtimes that a file describes. The corpus has a program in each style.

use std::fs;
use std::process::Command;

use jitrig::{Call, Image, Import, Isa, Kind, Object, Runtime, Safepoint, Stop};
use rstest::rstest;

use crate::fixtures::add_entry;
use crate::support::{JITRIG, Output, corpus, folder_with, jitrig_in, output, run_case};

fn description(style: &str) -> String {
    fs::read_to_string(corpus().join(format!("runtimes/{style}.runtime.toml"))).unwrap()
}

fn check(style: &str, description: &str) -> Output {
    let object = corpus().join(format!("runtimes/obj/{style}-arm64.o"));
    let folder = folder_with(&[("my runtime.toml", description)]);
    let flags = ["--arg", "6", "--expect", "21", "--runtime", "my runtime.toml"];
    jitrig_in(folder.path(), ["check", object.to_str().unwrap()].into_iter().chain(flags))
}

#[test]
fn the_lines_shown_for_an_unknown_import_work_when_pasted() {
    let error = check("header", "").exits(2).says("unknown import `heap_allocate`");
    let lines = error.stdout.lines().skip_while(|line| !line.trim().starts_with("[functions."));
    let pasted: Vec<_> = lines.take(4).collect();
    check("header", &pasted.join("\n")).exits(0);
}

#[rstest]
#[case("descriptor", "arg0 + 8", "arg0 + 10")]
#[case("header", ">> 8", ">> 9")]
#[case("conservative", "\"conservative\"", "\"none\"")]
#[case("low_tags", "count = 2", "count = 1")]
#[case("nan_boxing", "count = \"arg0\"", "count = 1")]
#[case("outside_heap", "outside_heap = true", "")]
#[case("outside_heap", "interior = true", "")]
#[case("globals", "count = 2", "count = 1")]
#[case("globals", ", { at = \"thread + 8\" }", "")]
fn each_part_of_a_description_matters(#[case] style: &str, #[case] part: &str, #[case] instead: &str) {
    check(style, &description(style).replace(part, instead)).exits(1);
}

#[rstest]
#[case("size =", "sise =", "functions.heap_allocate.sise: unknown key `sise`; did you mean `size`?")]
#[case("\"allocate\"", "\"alloc\"", "did you mean `allocate`?")]
#[case("\"arg0\"", "\"arg0 +\"", "functions.heap_allocate: size: in `arg0 +`")]
#[case("from = 8", "count = 1", "it needs `count`")]
#[case("word[object]", "word[0x9000]", "layout: it reads 0x9000")]
#[case("layout", "clobbers = [\"rax\"]\nlayout", "`rax` is no general register of arm64")]
#[case("[functions", "tags = { mask = 1, value = 2 }\n[functions", "outside its mask")]
#[case("[functions", "roots = [{ at = 64 }]\n[functions", "roots: it reads 0x40")]
#[case("[functions", "data = { entry = 8 }\n[functions", "has its own `entry`")]
fn a_mistake_in_a_description_is_named(#[case] part: &str, #[case] instead: &str, #[case] text: &str) {
    check("header", &description("header").replace(part, instead)).exits(2).says(text);
}

#[test]
fn line_endings_and_a_byte_order_mark_change_nothing() {
    check("descriptor", &format!("\u{feff}{}", description("descriptor").replace('\n', "\r\n"))).exits(0);
}

/// Runs the guide's `console` blocks. `$ cat FILE` shows a file that the reader is to write; after
/// any other command, each line shown must be part of its output.
#[test]
fn the_guide_does_what_it_says() {
    let guide = include_str!("../../../docs/your-compiler.md");
    let folder = folder_with(&[]);
    let programs = std::path::Path::new(JITRIG).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let blocks = guide.split("```").filter_map(|block| block.strip_prefix("console"));
    let steps: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(steps.len() > 8);
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        if let Some(file) = command.strip_prefix("cat ") {
            fs::write(folder.path().join(file), shown).unwrap();
            continue;
        }
        let mut done =
            output(Command::new("sh").args(["-c", command]).env("PATH", &path).current_dir(&folder));
        if !shown.contains("error") {
            done = done.exits(0);
        }
        shown.lines().map(|line| line.trim_matches([' ', '…'])).fold(done, Output::says);
    }
}

const THREE_UNKNOWN: &str = "isa = 'x86-64'\nexpect.result = 0\nasm = '''
    entry: push rax\n call vm_log\n call gc_poll\n polled: call vm_yield\n yielded: xor eax, eax\n pop rcx\n ret
    call vm_throw\n'''\nsafepoint = [{ at = 'polled', frame = 16 }, { at = 'yielded', frame = 16 }]\n";

#[test]
fn the_first_unknown_import_gives_a_file_for_all() {
    let report = run_case(THREE_UNKNOWN, &["--format=json"]).exits(2).json();
    let message = report["runs"][0]["message"].as_str().unwrap();
    let file = &message[message.find("[functions").unwrap()..];
    assert_eq!(file.matches("[functions.").count(), 3);
    let case = format!("{THREE_UNKNOWN}{}", file.replace("[functions", "[runtime.functions"));
    run_case(&case, &[]).exits(0).says("2 of 2 safepoints");
}

#[rstest]
#[case("does = 'return', returns = 'double'", 2, "`result` is missing")]
#[case("does = 'return', returns = 'double', result = 'arg0 + 1'", 2, "is no number")]
#[case("does = 'return', result = 1.5", 2, "`1.5`")]
#[case("does = 'return', returns = 'never'", 1, "the result is a call of vm_log, not 0")]
fn how_a_function_returns_is_explained(#[case] keys: &str, #[case] code: i32, #[case] text: &str) {
    let case = format!("{THREE_UNKNOWN}runtime.functions.vm_log = {{ {keys} }}");
    run_case(&case, &[]).exits(code).says(text);
}

/// `scale` multiplies a double by a word, and `finish` ends the run with a double's whole part.
#[derive(Clone)]
struct Arithmetic;

impl Runtime for Arithmetic {
    fn imports(&self) -> Vec<Import> {
        let finish = Import::new("finish", 1).double(0).safepoint().never_returning();
        vec![Import::new("scale", 2).double(0).returning_double(), finish]
    }

    fn serve(&mut self, name: &str, call: &mut Call) -> Result<(), Stop> {
        let value = f64::from_bits(call.args()[0]);
        match name {
            "scale" => call.set_double_result(value * call.args()[1] as f64),
            _ => call.set_result(value as u64),
        }
        Ok(())
    }

    fn fields(&self, _object: &Object) -> Vec<u64> {
        Vec::new()
    }
}

#[rstest]
#[case(Isa::Arm, "push {r0, lr}; bl scale; bl finish; end:")]
#[case(Isa::Arm64, "stp x0, x30, [sp, #-16]!; bl scale; bl finish; end:")]
#[case(Isa::X86_64, "push rdi; call scale; call finish; end:")]
fn an_import_of_the_api_takes_doubles_and_may_never_return(
    #[case] isa: Isa,
    #[case] text: &str,
    #[values(None, Some("sp+0"))] integer_root: Option<&str>,
) {
    let mut builder = Image::builder(isa);
    let end = add_entry(&mut builder, isa, text)("end");
    builder.safepoint(integer_root.into_iter().fold(Safepoint::at(end), Safepoint::root));
    let image = builder.build().unwrap();
    let report =
        image.check("entry").args([6]).double_arg(2.5).returns(15).runtime(Arithmetic).run().unwrap();
    let kind = report.findings().first().map(|finding| finding.kind);
    assert_eq!(kind, integer_root.map(|_| Kind::BadRoot), "{report}");
}
