//! What the end-to-end tests share.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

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
    output(Command::new(env!("CARGO_BIN_EXE_jitrig")).current_dir(folder).args(args))
}

/// Runs `jitrig` in the corpus's folder.
pub fn jitrig(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
    jitrig_in(&corpus(), args)
}

pub fn corpus() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus/cases")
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

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// The seed of each round of a seeded test.
pub fn rounds() -> std::ops::Range<u64> {
    let first = setting("JITRIG_FUZZ_SEED", 0);
    first..first + setting("JITRIG_FUZZ_ROUNDS", 1)
}
