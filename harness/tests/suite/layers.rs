//! The one-way order of the crates, and of the modules in `harness/src`.

use std::fs;

use rstest::rstest;
use walkdir::WalkDir;

use crate::support::harness;

/// Each crate, and those that it may use besides `targets`.
const CRATES: [(&str, &[&str]); 7] = [
    ("model", &[]),
    ("link", &["model"]),
    ("verify", &["model"]),
    ("vm", &["model"]),
    ("check", &["model", "vm"]),
    ("producers", &["model", "link", "vm"]),
    ("jit", &["model", "vm", "producers"]),
];

/// Each may use only those before it.
const MODULES: [&str; 6] = ["report", "case", "api", "suite", "tools", "cli"];

fn dependencies(name: &str, table: &str) -> Vec<String> {
    let text = fs::read_to_string(harness(&format!("crates/{name}/Cargo.toml"))).unwrap();
    let manifest: toml::Table = text.parse().unwrap();
    manifest.get(table).map_or(Vec::new(), |table| table.as_table().unwrap().keys().cloned().collect())
}

/// Fails at the first line of code under `folder` that has one of `words`, in any case.
fn assert_never_says(folder: &str, words: &[String]) {
    let entries = WalkDir::new(harness(folder)).into_iter().map(|entry| entry.unwrap().into_path());
    for path in entries.filter(|path| path.extension().is_some_and(|extension| extension == "rs")) {
        for line in fs::read_to_string(&path).unwrap().to_lowercase().lines() {
            let code = line.split("//").next().unwrap();
            assert!(!words.iter().any(|word| code.contains(word)), "{}: {line}", path.display());
        }
    }
}

#[test]
fn a_crate_uses_only_those_below_it() {
    assert_eq!(fs::read_dir(harness("crates")).unwrap().count(), CRATES.len());
    for (name, below) in CRATES {
        for table in ["dependencies", "dev-dependencies", "build-dependencies"] {
            for dependency in dependencies(name, table) {
                let is_allowed = match dependency.strip_prefix("jitrig-") {
                    // The machine's tests are written in assembly.
                    Some("link") if (name, table) == ("vm", "dev-dependencies") => true,
                    Some(ours) => ours == "targets" || below.contains(&ours),
                    None => dependency != "jitrig" && (name == "vm" || !dependency.starts_with("unicorn")),
                };
                assert!(is_allowed, "{name} has {dependency} among its {table}");
            }
        }
    }
}

#[test]
fn a_module_uses_only_those_before_it() {
    for (index, module) in MODULES.iter().enumerate() {
        let later = MODULES[index + 1..].iter();
        let paths = later.map(|later| format!("crate::{later}")).chain(["crate::{".to_owned()]);
        assert_never_says(&format!("src/{module}"), &Vec::from_iter(paths));
    }
}

#[rstest]
fn only_the_producers_name_a_compiler(
    #[values("../targets", "crates/model", "crates/link", "crates/verify", "crates/vm", "crates/check")]
    folder: &str,
) {
    let compilers = ["llvm", "caml", "hotspot", "jvm", "wasmtime", "cranelift", "pclntab"];
    assert_never_says(&format!("{folder}/src"), &compilers.map(str::to_owned));
}
