//! What the end-to-end tests share.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub const JITRIG: &str = env!("CARGO_BIN_EXE_jitrig");

pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}\n{}{}", self.stdout, self.stderr))
    }

    /// Asserts the exit code, showing the output if it differs.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that either stream has `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

pub fn output(command: &mut Command) -> Output {
    let done =
        command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; run ci/setup test"));
    Output {
        code: done.status.code().unwrap_or(-1),
        stdout: String::from_utf8_lossy(&done.stdout).into(),
        stderr: String::from_utf8_lossy(&done.stderr).into(),
    }
}

pub fn jitrig_in(folder: &Path, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
    output(Command::new(JITRIG).current_dir(folder).args(args))
}

/// Runs `jitrig` in the corpus's folder.
pub fn jitrig(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
    jitrig_in(&corpus(), args)
}

/// Runs a script of bash, in which `jitrig` is the command under test.
pub fn shell(folder: &Path, script: &str) -> Output {
    let script = format!(r#"jitrig() {{ "$0" "$@"; }}; {script}"#);
    output(Command::new("bash").current_dir(folder).args(["-c", &script, JITRIG]))
}

/// Runs a script that makes files, and of which no command may fail. `$HARNESS` and `$CORPUS` are those folders.
pub fn prepare(folder: &Path, script: &str) {
    let mut shell = Command::new("sh");
    shell.env("HARNESS", harness("")).env("CORPUS", corpus());
    output(shell.args(["-ec", script]).current_dir(folder)).exits(0);
}

/// A path from this package's folder.
pub fn harness(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn corpus() -> PathBuf {
    harness("../corpus/cases")
}

pub fn data(path: &str) -> PathBuf {
    harness("tests/data").join(path)
}

/// The path of OCaml's `stdlib.a`.
pub fn ocaml_library(isa: &str) -> String {
    output(Command::new(harness("../ci/ocaml")).args(["library", isa])).exits(0).stdout.trim().to_owned()
}

#[track_caller]
pub fn read(folder: impl AsRef<Path>, name: &str) -> String {
    std::fs::read_to_string(folder.as_ref().join(name)).unwrap()
}

/// A temporary folder that holds these files.
pub fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

/// Runs one TOML case.
pub fn run_case(text: &str, flags: &[&str]) -> Output {
    jitrig_in(folder_with(&[("case.toml", text)]).path(), [&["run", "case.toml"], flags].concat())
}

/// A number from the environment.
pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

/// The seed of each round of a seeded test.
pub fn rounds() -> std::ops::Range<u64> {
    let first = setting("JITRIG_FUZZ_SEED").unwrap_or(0);
    first..first + setting("JITRIG_FUZZ_ROUNDS").unwrap_or(1)
}
