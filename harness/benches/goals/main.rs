//! Measures each performance goal beside its baseline, in one run, and prints a Markdown table.

mod baselines;
mod cases;
mod measure;
mod verifying;

use std::path::Path;

use measure::{Usage, best_of, jitrig, least_in_turn, quickest_in_turn, small_and_large, write};

/// The variable that names a binary to compare with, on the patch cases that both pass.
const EARLIER_RELEASE: &str = "JITRIG_EARLIER_RELEASE";

/// A ratio, and the bound that it should keep.
struct Row {
    work: String,
    ours: String,
    baseline: String,
    ratio: f64,
    goal: Goal,
}

#[derive(Clone, Copy)]
enum Goal {
    /// The ratio is ours over the baseline.
    AtMost(f64),
    /// The ratio is the baseline over ours.
    FasterBy(f64),
}

impl Row {
    fn new(work: &str, ours: f64, baseline: f64, goal: Goal, show: fn(f64) -> String) -> Self {
        let ratio = match goal {
            Goal::AtMost(_) => ours / baseline,
            Goal::FasterBy(_) => baseline / ours,
        };
        Row { work: work.into(), ours: show(ours), baseline: show(baseline), ratio, goal }
    }

    fn print(&self) {
        let (measured, goal, met) = match self.goal {
            Goal::AtMost(bound) => {
                (format!("{:.2}×", self.ratio), format!("at most {bound}×"), self.ratio <= bound)
            }
            Goal::FasterBy(bound) => {
                (format!("{:.2}× faster", self.ratio), format!("at least {bound}×"), self.ratio >= bound)
            }
        };
        let verdict = if met { "met" } else { "**missed**" };
        println!("| {} | {} | {} | {measured} | {goal} | {verdict} |", self.work, self.ours, self.baseline);
    }
}

fn time(seconds: f64) -> String {
    match seconds {
        ..1e-6 => format!("{:.1} ns", seconds * 1e9),
        ..1e-3 => format!("{:.2} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

fn megabytes(bytes: f64) -> String {
    format!("{:.0} MB", bytes / 1e6)
}

/// For a run of a few hundredths of a second. After a pause the first three or so take up to three times as
/// long on a virtual machine, whose host has taken the free pages back.
fn short_run(folder: &Path, case: &str) -> Usage {
    let path = write(folder, "case.toml", case);
    best_of(10, || jitrig(&path, &[]))
}

/// The processor time of an iteration, less that of starting the process.
fn per_iteration(folder: &Path, iterations: u64, case: impl Fn(u64) -> String) -> f64 {
    let [long, short] = [iterations, 1].map(|count| jitrig(&write(folder, "case.toml", &case(count)), &[]));
    (long.processor_seconds - short.processor_seconds) / iterations as f64
}

fn visit(folder: &Path) -> Vec<Row> {
    const VISITS: u64 = 4_000_000;
    let row = |isa: &'static cases::Target| {
        let [ours, trap] =
            least_in_turn([&|| per_iteration(folder, VISITS, |n| cases::polls(isa, n)), &|| {
                baselines::bare_trap(isa, 5 * VISITS)
            }]);
        let work = format!("A checked visit, shallow stack, {}; a bare trap", isa.name);
        Row::new(&work, ours, trap, Goal::AtMost(20.0), time)
    };
    cases::TARGETS.iter().map(row).collect()
}

fn list(folder: &Path) -> Vec<Row> {
    let case = cases::live_list(20_000);
    let moving = jitrig(&write(folder, "case.toml", &case), &["--gc", "move"]);
    let work = "A 20,000-node live list; `--gc move`";
    vec![Row::new(work, short_run(folder, &case).seconds, moving.seconds, Goal::FasterBy(100.0), time)]
}

fn scaling(folder: &Path) -> Vec<Row> {
    let rows = |what: &str, size: u64, case: fn(u64) -> String| {
        let paths = [size, 10 * size].map(|size| write(folder, &format!("{size}.toml"), &case(size)));
        let [small, large] = small_and_large(&|| jitrig(&paths[0], &[]), &|| jitrig(&paths[1], &[]));
        let work = |of: &str| format!("10× {what} (from {size}), {of}; 1×");
        [
            Row::new(&work("time"), large.seconds, small.seconds, Goal::AtMost(13.0), time),
            Row::new(&work("memory"), large.bytes, small.bytes, Goal::AtMost(13.0), megabytes),
        ]
    };
    [
        rows("the live heap", 100_000, cases::live_list),
        rows("the live heap with a write barrier", 100_000, cases::remembered_list),
        rows("the recursion depth", 20_000, cases::recursion),
        rows("the functions", 1_000, cases::functions),
        rows("a patched loop's passes", 1_000, cases::patched_loop),
        rows("the installed instructions", 4_096, cases::installed_method),
        rows("a patcher's stores to one word", 1_000, cases::stores_to_one_word),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn counters(folder: &Path) -> Vec<Row> {
    const ITERATIONS: u64 = 50_000_000;
    let rows = |isa: &'static cases::Target| {
        let work = |baseline: &str| format!("A counter-heavy loop, an iteration, {}; {baseline}", isa.name);
        let [ours, unicorn, qemu] = least_in_turn([
            &|| per_iteration(folder, ITERATIONS, |n| cases::counters(isa, n)),
            &|| baselines::default_unicorn(isa, ITERATIONS / 10),
            &|| baselines::qemu_loop(folder, isa, 4 * ITERATIONS),
        ]);
        [
            Row::new(&work("default Unicorn"), ours, unicorn, Goal::FasterBy(5.0), time),
            Row::new(&work("`qemu-user`"), ours, qemu, Goal::AtMost(8.0), time),
        ]
    };
    cases::TARGETS.iter().flat_map(rows).collect()
}

fn small_cases(folder: &Path, count: u64) -> std::path::PathBuf {
    let suite = folder.join(format!("suite-{count}"));
    for n in 0..count {
        write(&suite.join((n / 1000).to_string()), &format!("{n}.toml"), &cases::small(n));
    }
    suite
}

fn small(folder: &Path) -> Vec<Row> {
    let suite = small_cases(folder, 1_000);
    let ours = best_of(3, || jitrig(&suite, &["--jobs", "1"]));
    let work = "1,000 small cases, one job; assemble, link and `qemu-user`";
    vec![Row::new(work, ours.seconds, baselines::qemu_cases(folder, 1_000), Goal::FasterBy(30.0), time)]
}

fn jobs(folder: &Path) -> Vec<Row> {
    let suite = small_cases(folder, 10_000);
    let with = |jobs| jitrig(&suite, &["--jobs", jobs]);
    // The goal is within 5% of the most that two cores can give, and fewer rounds err by as much.
    let [two, one] = quickest_in_turn(100..=100, [&|| with("2"), &|| with("1")]).map(|usage| usage.seconds);
    vec![Row::new("10,000 small cases, two jobs; one", two, one, Goal::FasterBy(1.8), time)]
}

fn memory(folder: &Path) -> Vec<Row> {
    let [many, few] =
        [100_000, 10_000].map(|count| jitrig(&small_cases(folder, count), &["--jobs", "2"]).bytes);
    vec![
        Row::new("100,000 cases, the largest process; 10,000", many, few, Goal::AtMost(1.1), megabytes),
        Row::new("The same; the limit", many, 200e6, Goal::AtMost(1.0), megabytes),
    ]
}

fn patches(folder: &Path) -> Vec<Row> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus/cases/patches");
    let is_case = |path: &std::path::PathBuf| path.extension().is_some_and(|extension| extension == "toml");
    let paths =
        walkdir::WalkDir::new(corpus).into_iter().map(|entry| entry.unwrap().into_path()).filter(is_case);
    let probes = short_run(folder, &cases::probes(64)).seconds;
    let mut rows =
        vec![Row::new("64 counting probes with one flush; the limit", probes, 1.0, Goal::AtMost(1.0), time)];
    let Some(earlier) = std::env::var_os(EARLIER_RELEASE) else {
        eprintln!(
            "the median patch case is not measured: set {EARLIER_RELEASE} to the path of an earlier release's binary"
        );
        return rows;
    };
    // How a binary came into the page cache moves its start by a quarter, so both are fresh copies.
    let binaries =
        [("ours", env!("CARGO_BIN_EXE_jitrig").into()), ("earlier", earlier)].map(|(name, binary)| {
            std::fs::copy(binary, folder.join(name)).unwrap();
            folder.join(name).into_os_string()
        });
    let both = |path: std::path::PathBuf| {
        let [ours, theirs] = binaries.each_ref().map(|binary| measure::passing_run(binary, &path));
        ours.zip(theirs)
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = paths.filter_map(both).unzip();
    assert!(!ours.is_empty(), "{EARLIER_RELEASE} passes no patch case");
    let work = format!("The median of {} patch cases, process included; the earlier release", ours.len());
    let [ours, theirs] = [ours, theirs].map(|mut seconds| {
        seconds.sort_by(f64::total_cmp);
        seconds[seconds.len() / 2]
    });
    rows.push(Row::new(&work, ours, theirs, Goal::AtMost(0.4), time));
    rows
}

type Measurement = fn(&Path) -> Vec<Row>;

const MEASUREMENTS: &[(&str, Measurement)] = &[
    ("visit", visit),
    ("list", list),
    ("scaling", scaling),
    ("counters", counters),
    ("small", small),
    ("jobs", jobs),
    ("memory", memory),
    ("patches", patches),
    ("verify", verifying::whole_compiler),
    ("verify-scaling", verifying::scaling),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let folder = tempfile::tempdir().unwrap();
    println!("| Work; baseline | jitrig | Baseline | Ratio | Goal | |\n|---|---|---|---|---|---|");
    for (name, measure) in MEASUREMENTS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            measure(folder.path()).iter().for_each(Row::print);
        }
    }
}
