//! Times commands and takes their peak memory.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

#[derive(Clone, Copy)]
pub struct Usage {
    pub seconds: f64,
    /// On all cores, the kernel's share included.
    pub processor_seconds: f64,
    /// The peak resident memory of the largest process.
    pub bytes: f64,
}

pub fn write(folder: &Path, name: &str, text: &str) -> PathBuf {
    std::fs::create_dir_all(folder).unwrap();
    std::fs::write(folder.join(name), text).unwrap();
    folder.join(name)
}

pub fn jitrig(path: &Path, flags: &[&str]) -> Usage {
    usage(env!("CARGO_BIN_EXE_jitrig"), &[&["run"], flags].concat(), path)
}

/// The time of a run that is too short for a wrapper to be left out of account. `None` if it fails.
pub fn passing_run(binary: &OsStr, case: &Path) -> Option<f64> {
    let mut command = Command::new(binary);
    command.arg("run").arg(case).stdout(Stdio::null()).stderr(Stdio::null());
    let mut passes = || command.status().unwrap().success();
    passes().then(|| seconds(|| assert!(passes())))
}

/// A command that fails ends the benchmark.
pub fn usage(program: &str, words: &[&str], path: &Path) -> Usage {
    let mut command = Command::new("/usr/bin/time");
    command.args(["-f", "%U %S %M", program]).args(words).arg(path);
    let start = Instant::now();
    let output = command.stdout(Stdio::null()).output().unwrap();
    let seconds = start.elapsed().as_secs_f64();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {errors}");
    let figures =
        Vec::from_iter(errors.lines().last().unwrap().split(' ').map(|n| n.parse::<f64>().unwrap()));
    Usage { seconds, processor_seconds: figures[0] + figures[1], bytes: figures[2] * 1024.0 }
}

pub fn best_of(times: usize, measure: impl Fn() -> Usage) -> Usage {
    (0..times).map(|_| measure()).min_by(|a, b| a.seconds.total_cmp(&b.seconds)).unwrap()
}

const ROUNDS: RangeInclusive<usize> = 5..=20;
/// Noise only adds time, so the least is believed once the third least is within this factor of it.
const AGREEMENT: f64 = 1.03;

/// The least of each, taken in turn, so that a slow spell of the machine falls on all alike.
fn in_turn<T: Copy, const N: usize>(
    rounds: RangeInclusive<usize>,
    measures: [&dyn Fn() -> T; N],
    size: fn(&T) -> f64,
) -> [T; N] {
    let mut sides = measures.map(|_| Vec::new());
    for round in 1..=*rounds.end() {
        for (side, measure) in sides.iter_mut().zip(measures) {
            side.push(measure());
            side.sort_by(|a, b| size(a).total_cmp(&size(b)));
        }
        if rounds.contains(&round) && sides.iter().all(|side| size(&side[2]) <= AGREEMENT * size(&side[0])) {
            break;
        }
    }
    sides.map(|side| side[0])
}

pub fn least_in_turn<const N: usize>(measures: [&dyn Fn() -> f64; N]) -> [f64; N] {
    in_turn(ROUNDS, measures, |&seconds| seconds)
}

/// For commands of which one takes two cores. They need more rounds, since a shared machine is seldom quiet on both at once.
pub fn quickest_in_turn<const N: usize>(
    rounds: RangeInclusive<usize>,
    measures: [&dyn Fn() -> Usage; N],
) -> [Usage; N] {
    in_turn(rounds, measures, |usage| usage.seconds)
}

/// The work of one size and of ten times that. The small one is the mean of ten runs in a row, since
/// a single one could fit into a quiet moment that the large one cannot.
pub fn small_and_large(small: &dyn Fn() -> Usage, large: &dyn Fn() -> Usage) -> [Usage; 2] {
    let mean_of_ten = || {
        let runs: [Usage; 10] = std::array::from_fn(|_| small());
        Usage { seconds: runs.iter().map(|run| run.seconds).sum::<f64>() / 10.0, ..runs[0] }
    };
    in_turn(ROUNDS, [&mean_of_ten, large], |usage| usage.seconds)
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The processor time of work on this thread.
pub fn processor_seconds(work: impl FnOnce()) -> f64 {
    let nanoseconds = || {
        let figures = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        figures.split(' ').next().unwrap().parse::<f64>().unwrap()
    };
    let start = nanoseconds();
    work();
    (nanoseconds() - start) / 1e9
}
