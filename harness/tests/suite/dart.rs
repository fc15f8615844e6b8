//! Dart's snapshots. Each holds Dart's library, so they are compiled here, from `data/dart/frames.dart`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use jitrig_link::ObjectFile;
use jitrig_model::facts::Facts;
use jitrig_model::finding::{Finding, Kind};
use jitrig_model::image::Image;
use jitrig_model::stack_map::{Location, StackMap};
use jitrig_targets::{Effect, Flow, RegSet, Source, Sum};
use rstest::rstest;
use serde_json::Value;
use tempfile::TempDir;

use crate::producers::assert_withstands_damage;
use crate::support::{data, folder_with, harness, jitrig_in, output};

struct Compiled {
    named: Vec<u8>,
    stripped: Vec<u8>,
    /// Its stubs have no fast paths.
    slow: Vec<u8>,
    /// The compiler's own listing of the program's functions.
    dump: String,
}

static COMPILED: LazyLock<Compiled> = LazyLock::new(|| {
    let folder = folder_with(&[]);
    fs::copy(data("dart/frames.dart"), folder.path().join("frames.dart")).unwrap();
    let dart = |words: &str| {
        let script = harness("../ci/dart");
        output(Command::new(script).args(words.split(' ')).current_dir(&folder)).exits(0).stderr
    };
    dart("kernel frames.dart kernel");
    dart("snapshot kernel stripped --strip");
    dart("snapshot kernel slow --strip --use-slow-path");
    let dump = dart(
        "snapshot kernel named --disassemble --disassemble_relative --print_flow_graph_filter=frames.dart",
    );
    let [named, stripped, slow] =
        ["named", "stripped", "slow"].map(|name| fs::read(folder.path().join(name)).unwrap());
    Compiled { named, stripped, slow, dump }
});

/// A folder that has these bytes as `a.aot`.
fn holding(bytes: &[u8]) -> TempDir {
    let folder = folder_with(&[]);
    fs::write(folder.path().join("a.aot"), bytes).unwrap();
    folder
}

fn report(command: &str, bytes: &[u8]) -> Value {
    let words = command.split(' ').chain(["a.aot", "--format=json"]);
    jitrig_in(holding(bytes).path(), words).exits(0).json()
}

fn load() -> (Image, Facts) {
    let file = ObjectFile::read(&holding(&COMPILED.named).path().join("a.aot")).unwrap();
    let mut image = jitrig_producers::whole(&[file], None).remove(0).unwrap().image;
    let facts = jitrig_producers::facts(&mut image, None).unwrap();
    (image, facts)
}

fn findings(image: &Image, facts: &Facts) -> Vec<Finding> {
    jitrig_verify::verify(image, facts, 1, &|_, _| ()).findings
}

#[test]
fn the_records_are_those_that_the_compiler_prints() {
    let listing = report("maps", &COMPILED.named);
    let counts = |function: &Value| {
        let count = |one: &Value| (one["offset"].as_u64().unwrap(), one["roots"].as_array().unwrap().len());
        Vec::from_iter(function["records"].as_array().unwrap().iter().map(count))
    };
    let read = BTreeSet::from_iter(listing["functions"].as_array().unwrap().iter().map(counts));
    let tables = Vec::from_iter(COMPILED.dump.split("StackMaps for function").skip(1));
    assert!(tables.len() > 10);
    for table in tables {
        let records = table.lines().skip(1).map_while(|line| line.strip_prefix("0x")?.split_once(':'));
        let printed =
            records.map(|(pc, bits)| (u64::from_str_radix(pc, 16).unwrap(), bits.matches('1').count()));
        assert!(read.contains(&Vec::from_iter(printed)), "{}", table.split('}').next().unwrap());
    }
    assert_eq!(report("maps --verify", &COMPILED.stripped)["summary"], listing["summary"]);
}

#[rstest]
fn a_correct_snapshot_passes(#[values(&COMPILED.named, &COMPILED.stripped, &COMPILED.slow)] bytes: &[u8]) {
    let run = report("verify", bytes)["runs"][0].take();
    let [total, verified] = ["total", "verified"].map(|key| run["safepoints"][key].as_u64().unwrap());
    assert!(total > 5000 && total - verified < 10, "{}", run["unverified"]);
}

#[test]
fn a_snapshot_is_found_at_the_end_of_a_program() {
    let runtime = fs::read(data("ocaml5/sample-x86_64.o")).unwrap();
    let offset = (runtime.len() as u64).to_le_bytes();
    let program = [&runtime[..], &COMPILED.stripped, &offset, b"\xdc\xdc\xf6\xf6\0\0\0\0"].concat();
    let summary = |bytes| report("maps --verify", bytes)["summary"].take();
    assert_eq!(summary(&program), summary(&COMPILED.stripped));
}

/// Whether the code takes a root back and goes through it, with no branch or call between.
fn is_next_dereferenced(image: &Image, map: &StackMap, root: Location) -> bool {
    let function = image.symbols.function_returning_to(map.address).unwrap();
    let Location::Memory { base, offset } = root else { return false };
    let code = image.instructions(function);
    let following = code.iter().skip_while(|one| one.address < map.address);
    let mut copies = RegSet::EMPTY;
    for effect in following.take_while(|one| one.flow == Flow::Next).flat_map(|one| one.effects()) {
        match *effect {
            Effect::Load { address, .. } | Effect::Store { address, .. }
                if address.base.is_some_and(|reg| copies.contains(reg)) =>
            {
                return true;
            }
            Effect::Store { address, .. } if address == Sum::at(base, offset.into()) => return false,
            Effect::Load { to, address, .. } if address == Sum::at(base, offset.into()) => {
                copies = copies | to
            }
            Effect::Copy { to, from: Source::Register(from), .. } if copies.contains(from) => {
                copies = copies | to
            }
            _ => copies = copies.minus(effect.writes()),
        }
    }
    false
}

#[test]
fn a_root_that_is_deleted_from_each_function_is_found_there() {
    let (mut image, facts) = load();
    let (mut order, mut deleted) = (Vec::from_iter(0..image.safepoints.len()), BTreeSet::new());
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let (mut functions, mut maps) = (BTreeSet::new(), image.safepoints.clone());
    for index in order {
        let map = &image.safepoints[index];
        let function = image.symbols.function_returning_to(map.address).unwrap();
        if !functions.contains(&function.address)
            && let Some(root) = map.roots.iter().position(|&root| is_next_dereferenced(&image, map, root))
        {
            maps[index].roots.remove(root);
            functions.insert(function.address);
            deleted.insert((Some(function.name.clone()), Some(map.address - function.address)));
        }
    }
    image.safepoints = maps;
    let missing = findings(&image, &facts).into_iter().filter(|one| one.kind == Kind::MissingRoot);
    let found = BTreeSet::from_iter(missing.map(|one| (one.function, one.offset)));
    assert!(deleted.len() > 200);
    assert_eq!(found, deleted);
}

/// Each case empties the records at one kind of site, which is told by the instruction before it.
#[rstest]
#[case::a_register_at_a_stack_check("walk", "call qword ptr [r14")]
#[case::a_register_that_a_slow_path_pushes("box", "call stub _iso_stub_AllocateDouble")]
#[case::at_a_catch_entry("rescue", "ret")]
#[case::in_a_suspended_frame("pause", "call stub _iso_stub_Await")]
#[case::in_a_resumed_frame("weights", "ret")]
#[case::before_a_jump_table("choose", "call link")]
fn an_omission_is_found(#[case] name: &str, #[case] after: &str) {
    let (mut image, mut facts) = load();
    let function = image.symbols.named(name).unwrap().clone();
    let text = |one: &jitrig_targets::Instruction| one.text_naming(|to| image.symbols.describe(to));
    let code = image.instructions(&function);
    let sites = Vec::from_iter(code.iter().filter(|one| text(one).starts_with(after)).map(|one| one.end()));
    let is_chosen = |map: &&mut StackMap| sites.contains(&map.address) && !map.roots.is_empty();
    let map = image.safepoints.iter_mut().find(is_chosen).unwrap();
    map.roots.clear();
    let offset = map.address - function.address;
    facts.managed = Some(Vec::from_iter(std::iter::once(function.address..function.address + function.size)));
    let found = findings(&image, &facts).remove(0);
    assert_eq!((found.kind, found.offset), (Kind::MissingRoot, Some(offset)), "{}", found.message);
}

#[rstest]
#[case(
    "verify",
    "ace654289f",
    "0123456789",
    "from Dart: the snapshot version 01234567895abc240509fc941453ebc5 is"
)]
#[case("maps", " no-compressed-pointers", "    compressed-pointers", "compressed pointers are not supported")]
#[case("check", "x64", "x64", "from Dart, whose code jitrig cannot run; `jitrig verify`")]
fn what_cannot_be_done_is_named(
    #[case] command: &str,
    #[case] old: &str,
    #[case] new: &str,
    #[case] text: &str,
) {
    let mut bytes = COMPILED.stripped.clone();
    let at = bytes.windows(old.len()).position(|part| part == old.as_bytes()).unwrap();
    bytes[at..][..new.len()].copy_from_slice(new.as_bytes());
    jitrig_in(holding(&bytes).path(), [command, "a.aot"]).exits(2).says(text);
}

#[test]
fn a_damaged_snapshot_is_judged_or_refused() {
    let bytes = &COMPILED.stripped;
    let (image, _) = load();
    let code = &image.segments[0].bytes[..256];
    let text = bytes.windows(16).position(|part| part == &code[..16]).unwrap();
    let header = bytes.windows(4).rposition(|part| part == b"\xf5\xf5\xdc\xdc").unwrap();
    let objects = header + u32::from_le_bytes(*bytes[header + 4..].first_chunk().unwrap()) as usize;
    assert_withstands_damage(bytes, header..header + 256, 8);
    assert_withstands_damage(bytes, objects..objects + 40_000, 16);

    let (mut damaged, mut random) = (bytes.clone(), fastrand::Rng::with_seed(1));
    (0..3000)
        .for_each(|_| damaged[text + random.usize(40_000..image.segments[0].bytes.len())] = random.u8(..));
    jitrig_in(holding(&damaged).path(), ["verify", "a.aot"]).exits(1).says("safepoints verified");
}
