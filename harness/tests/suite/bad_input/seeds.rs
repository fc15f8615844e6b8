//! Good input of every kind, to be spoilt.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{corpus, harness, prepare};

fn files(folder: &Path, suffixes: &[&str]) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter();
    let paths = entries.map(|entry| entry.unwrap().into_path());
    let is_wanted = |path: &PathBuf| {
        let path = path.to_string_lossy();
        suffixes.iter().any(|suffix| path.ends_with(suffix))
    };
    paths.filter(is_wanted).collect()
}

pub struct Case {
    /// With absolute paths, so that it can be put anywhere.
    pub text: String,
    pub extension: String,
    /// The objects and runtime files that it names.
    pub files: Vec<String>,
}

pub fn cases() -> Vec<Case> {
    let case = |path: PathBuf| {
        let (mut text, mut files) = (fs::read_to_string(&path).unwrap(), Vec::new());
        for quoted in text.clone().split('"').filter(|quoted| quoted.len() < 100) {
            let file = path.with_file_name(quoted);
            if file.is_file() {
                files.push(file.display().to_string());
                text = text.replace(&format!("\"{quoted}\""), &format!("{file:?}"));
            }
        }
        let extension = path.extension().unwrap().display().to_string();
        Case { text, extension, files }
    };
    let mut paths = files(&corpus(), &[".toml", ".json"]);
    paths.retain(|path| !path.to_string_lossy().ends_with(".runtime.toml"));
    paths.into_iter().map(case).collect()
}

/// The assembler's own samples, which use every directive, as cases.
pub fn assembly() -> Vec<String> {
    let folder = harness("../targets/tests/assembly");
    let case = |path: PathBuf| {
        let isas = match path.file_stem().unwrap().to_str().unwrap() {
            "thumb" => "'arm'".to_owned(),
            "directives" => "'x86-64'".to_owned(),
            isa => format!("'{isa}'"),
        };
        let text = fs::read_to_string(&path).unwrap();
        format!("isa = {isas}\nasm = '''\nentry:\n{text}'''")
    };
    files(&folder, &[".s"]).into_iter().map(case).collect()
}

fn read_all(paths: Vec<PathBuf>) -> Vec<Vec<u8>> {
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

pub fn objects() -> Vec<Vec<u8>> {
    read_all(files(&corpus(), &[".o"]))
}

/// The files that `script` makes.
pub fn made_by(script: &str) -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    prepare(folder.path(), script);
    let mut paths = files(folder.path(), &[""]);
    paths.retain(|path| path.is_file());
    read_all(paths)
}
