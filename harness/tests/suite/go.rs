//! Go's programs, built from our own source by the packaged compiler.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use jitrig_link::ObjectFile;
use jitrig_model::finding::Kind;
use jitrig_model::image::Image;
use jitrig_model::stack_map::{Location, StackMap};
use jitrig_targets::{Effect, Flow, RegSet};
use rstest::rstest;
use serde_json::{Value, json};

use crate::producers::assert_withstands_damage;
use crate::support::{data, folder_with, jitrig_in, output};

/// Builds the stripped program `main` in a new folder.
fn go_program(system: &str, architecture: &str) -> tempfile::TempDir {
    compiled_with("", system, architecture)
}

fn compiled_with(flags: &str, system: &str, architecture: &str) -> tempfile::TempDir {
    let folder = folder_with(&[]);
    let mut go = Command::new("go");
    go.args(["build", "-ldflags=-s -w", &format!("-gcflags={flags}"), "-o", "main"])
        .args(["go/main.go", "go/features.go"].map(data))
        .current_dir(&folder);
    go.env("GOCACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("go"));
    output(go.envs([("GOOS", system), ("GOARCH", architecture), ("CGO_ENABLED", "0")])).exits(0);
    folder
}

#[rstest]
#[case("linux", "arm")]
#[case("darwin", "arm64")]
#[case("windows", "amd64")]
fn a_go_program_lists_what_is_live_at_each_call(#[case] system: &str, #[case] architecture: &str) {
    let folder = go_program(system, architecture);
    let report = jitrig_in(folder.path(), ["maps", "--format", "json", "main"]).exits(0).json();
    let lengths = |name: &str, field: &str| {
        let function =
            report["functions"].as_array().unwrap().iter().find(|function| function["name"] == name);
        let length = |record: &Value| record[field].as_array().unwrap().len();
        Vec::from_iter(function.unwrap()["records"].as_array().unwrap().iter().map(length))
    };
    // The last call is the one that grows the stack, before there is a frame.
    assert_eq!(lengths("main.keep", "roots"), [2, 1, 1]);
    assert_eq!(lengths("main.onStack", "objects"), [1, 0]);
    jitrig_in(folder.path(), ["maps", "--verify", "main"]).exits(0);
    jitrig_in(folder.path(), ["check", "main"]).exits(2).says("from Go, whose code jitrig cannot run");
}

#[test]
fn a_go_program_that_is_old_or_damaged_is_judged_or_refused() {
    let folder = go_program("linux", "arm");
    let mut bytes = fs::read(folder.path().join("main")).unwrap();
    let header = bytes.windows(7).position(|part| part == b"\xff\xff\xff\0\0\x04\x04").unwrap() - 1;
    let offset =
        |index: usize| u32::from_le_bytes(*bytes[header + 8 + 4 * index..].first_chunk().unwrap()) as usize;
    let function_table = header + offset(7);
    assert_withstands_damage(&bytes, function_table..function_table + 12 * offset(0), 8);
    bytes[header] = 0xfa;
    fs::write(folder.path().join("main"), bytes).unwrap();
    jitrig_in(folder.path(), ["maps", "main"]).exits(2).says("Go before 1.18 is not supported");
}

fn verified(folder: &Path, code: i32) -> Value {
    jitrig_in(folder, ["verify", "--format=json", "main"]).exits(code).json()["runs"][0].take()
}

#[rstest]
#[case("linux", "arm")]
#[case("darwin", "arm64")]
#[case("windows", "amd64")]
fn a_correct_program_is_verified(#[case] system: &str, #[case] architecture: &str) {
    let run = verified(go_program(system, architecture).path(), 0);
    let count = |name: &str| run["safepoints"][name].as_u64().unwrap();
    assert!(100 * count("verified") >= 99 * count("total"), "{}", run["safepoints"]);
    let functions =
        |list: &str| run[list].as_array().unwrap().iter().map(|one| one["function"].as_str().unwrap());
    assert!(functions("unverified").any(|name| name == "runtime.memmove"));
    let doubted =
        functions("unverified").chain(functions("suspects")).filter(|name| name.starts_with("main."));
    assert_eq!(BTreeSet::from_iter(doubted), ["main.peek"].into());
}

#[rstest]
fn a_program_that_is_built_for_debugging_has_no_error(#[values("-N -l", "-d=checkptr")] flags: &str) {
    verified(compiled_with(flags, "linux", "amd64").path(), 0);
}

/// The bitmaps of `wide`'s arguments are the only ones of 19 bits that start with all of them set.
#[rstest]
#[case("linux", "arm", "sp+4")]
#[case("darwin", "arm64", "sp+8")]
#[case("windows", "amd64", "sp+8")]
fn a_bit_that_is_cleared_in_the_file_is_found_with_its_line(
    #[case] system: &str,
    #[case] architecture: &str,
    #[case] at_entry: &str,
) {
    let folder = go_program(system, architecture);
    let mut bytes = fs::read(folder.path().join("main")).unwrap();
    let bitmap = bytes.windows(10).position(|part| part == b"\0\0\0\x13\0\0\0\xff\xff\x07").unwrap() + 7;
    bytes[bitmap] = 0xfe;
    fs::write(folder.path().join("main"), bytes).unwrap();
    let run = verified(folder.path(), 1);
    let findings = run["findings"].as_array().unwrap();
    let line = |place: &Value| place["source"].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
    let found =
        findings.iter().map(|one| json!([one["kind"], one["function"], line(one), line(&one["used_at"])]));
    // One call is in its body, and one grows the stack.
    let expected = ["features.go:12", "features.go:11"]
        .map(|call| json!(["missing-root", "main.wide", call, "features.go:13"]));
    assert_eq!(Vec::from_iter(found), expected);
    assert_eq!(findings[1]["location"], at_entry);
}

/// Whether the code that follows a call reloads a slot and uses it as an address, before any jump.
fn is_dereferenced(image: &Image, map: &StackMap, root: Location) -> bool {
    let function = image.symbols.function_returning_to(map.address).unwrap();
    let (sp, instructions, mut holders) = (image.convention.sp, image.instructions(function), RegSet::EMPTY);
    let following = instructions.iter().skip_while(|instruction| instruction.address < map.address);
    let straight = following.take_while(|one| matches!(one.flow, Flow::Next | Flow::ConditionalJump(_)));
    for effect in straight.flat_map(|instruction| instruction.effects()) {
        let (Effect::Load { address, .. } | Effect::Store { address, .. }) = effect else {
            holders = holders.minus(effect.writes());
            continue;
        };
        if address.base.is_some_and(|base| holders.contains(base)) {
            return true;
        }
        let is_root =
            address.base == Some(sp) && root == Location::Memory { base: sp, offset: address.offset as i32 };
        holders = if is_root { holders | effect.writes() } else { holders.minus(effect.writes()) };
    }
    false
}

/// Changes one map in each function, the runtime's too, and gives the share of them that then have such a fault.
fn percentage_found(
    architecture: &str,
    kind: Kind,
    change: impl Fn(&Image, &StackMap) -> Option<StackMap>,
) -> usize {
    let file = ObjectFile::read(&go_program("linux", architecture).path().join("main")).unwrap();
    let mut image = jitrig_producers::whole(&[file], None).remove(0).unwrap().image;
    let mut facts = jitrig_producers::facts(&mut image, None).unwrap();
    facts.hides_references.clear();
    let (mut order, mut changed) = (Vec::from_iter(0..image.safepoints.len()), Vec::new());
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let is_judged = |&index: &usize| {
        let end = image.safepoints[index].address;
        let instructions = image.instructions(image.symbols.function_returning_to(end).unwrap());
        let callee = instructions.iter().find(|call| call.end() == end).and_then(|call| call.flow.target());
        !callee.is_some_and(|callee| facts.voids_records.contains(&callee.address()))
    };
    order.truncate(order.len() / 4);
    order.retain(is_judged);
    for index in order {
        let function = image.symbols.function_returning_to(image.safepoints[index].address).unwrap().clone();
        if changed.iter().all(|(name, _)| *name != function.name)
            && let Some(map) = change(&image, &image.safepoints[index])
        {
            changed.push((function.name, map.address - function.address));
            image.safepoints[index] = map;
        }
    }
    let findings = jitrig_verify::verify(&image, &facts, 1, &|_, _| ()).findings;
    let places =
        findings.into_iter().filter(|one| one.kind == kind).filter_map(|one| one.function.zip(one.offset));
    let places = Vec::from_iter(places);
    assert!(changed.len() > 100);
    100 * changed.iter().filter(|place| places.contains(place)).count() / changed.len()
}

#[rstest]
fn deleted_roots_that_are_dereferenced_are_errors(#[values("arm", "arm64", "amd64")] architecture: &str) {
    let found = percentage_found(architecture, Kind::MissingRoot, |image, map| {
        let mut changed = map.clone();
        changed.roots.remove(map.roots.iter().position(|&root| is_dereferenced(image, map, root))?);
        Some(changed)
    });
    // This is nearly all the runtime, whose short functions show less of their arguments than most.
    assert!(found >= 85, "{found}%");
}

#[test]
fn a_wrong_size_of_frame_is_an_error() {
    let found = percentage_found("arm64", Kind::BadFrame, |_, map| {
        let mut changed = map.clone();
        changed.frame.as_mut()?.caller_sp.1 += 16;
        Some(changed)
    });
    assert!(found >= 95, "{found}%");
}

#[test]
fn a_program_with_random_damage_is_judged_or_refused() {
    let (folder, mut random) = (go_program("linux", "arm"), fastrand::Rng::with_seed(1));
    let whole = fs::read(folder.path().join("main")).unwrap();
    for count in [3, 30, 300, 3000] {
        let mut bytes = whole.clone();
        // Most of the first half is code, and the tables follow it.
        let end = if count < 300 { whole.len() } else { whole.len() / 3 };
        (0..count).for_each(|_| bytes[random.usize(0x1000..end)] = random.u8(..));
        fs::write(folder.path().join("main"), bytes).unwrap();
        let report = jitrig_in(folder.path(), ["verify", "--format=json", "main"]);
        assert!(matches!(report.code, 0..=2) && report.stderr.is_empty(), "{}", report.stderr);
        assert_eq!(report.json()["runs"].as_array().unwrap().len(), 1);
    }
}
