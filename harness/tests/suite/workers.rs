//! Worker processes: their order, their deaths and their parent's.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use rstest::rstest;

use crate::fixtures::{ENDLESS, MISSING_ROOT, returning, runs, statuses, sweep};
use crate::support::{JITRIG, folder_with, jitrig_in, output, read, run_case, shell};

fn send(signal: &str, target: &str) {
    output(Command::new("bash").args(["-c", r#"kill -s "$0" -- "$1""#, signal, target])).exits(0);
}

/// A `jitrig run` of a.toml, b.toml and c.toml with one worker, which is stuck in b.toml.
struct Stuck {
    folder: tempfile::TempDir,
    parent: Child,
    stdout: BufReader<ChildStdout>,
    worker: String,
}

impl Stuck {
    fn new() -> Self {
        let good = returning(1, 1);
        let folder = folder_with(&[
            ("a.toml", &good),
            ("b.toml", ENDLESS),
            ("c.toml", &good),
            ("note-pid", "echo $$ > pid; exec \"$@\""),
        ]);
        let mut parent = Command::new(JITRIG)
            .current_dir(&folder)
            .args(["run", "a.toml", "b.toml", "c.toml", "--jobs=1", "--junit=r.xml"])
            .env("JITRIG_WORKER_WRAPPER", "sh note-pid")
            .process_group(0)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stdout = BufReader::new(parent.stdout.take().unwrap());
        // Nothing is printed until the first run has ended.
        stdout.fill_buf().unwrap();
        let pid = read(&folder, "pid");
        Stuck { worker: pid.trim().to_owned(), folder, parent, stdout }
    }

    /// Waits for the workers too, since they hold standard error open.
    fn finish(&mut self) -> (Option<i32>, String) {
        let mut text = String::new();
        self.stdout.read_to_string(&mut text).unwrap();
        let mut stderr = self.parent.stderr.take().unwrap();
        stderr.read_to_end(&mut Vec::new()).unwrap();
        (self.parent.wait().unwrap().code(), text)
    }
}

#[test]
fn a_killed_worker_costs_one_named_case() {
    let mut run = Stuck::new();
    send("KILL", &run.worker);
    let (code, text) = run.finish();
    assert_eq!(code, Some(2));
    assert!(text.contains("b.toml: the worker process died"), "{text}");
    assert!(text.contains("1 error, 2 passed"), "{text}");
}

#[test]
fn a_hung_worker_costs_one_named_case() {
    let folder = folder_with(&[("b.toml", &returning(1, 1))]);
    // Reading a pipe never ends while a silent writer holds it open.
    let script = "mkfifo a.toml; exec 3<>a.toml; jitrig run a.toml b.toml --jobs 1 --timeout 2";
    shell(folder.path(), script).exits(2).says("a.toml: the worker process hung").says("1 error, 1 passed");
}

#[rstest]
fn an_interrupted_run_leaves_a_partial_report(#[values("INT", "TERM")] signal: &str) {
    let mut run = Stuck::new();
    send(signal, &format!("-{}", run.parent.id()));
    let (code, text) = run.finish();
    assert_eq!(code, Some(2));
    assert!(
        text.ends_with("1 passed; 0 of 0 safepoints reached; this report is partial: interrupted\n"),
        "{text}"
    );
    let junit = read(&run.folder, "r.xml");
    assert!(junit.contains("partial") && junit.ends_with("</testsuites>\n"));
}

#[test]
fn a_busy_worker_ends_when_its_parent_is_killed() {
    let mut run = Stuck::new();
    run.parent.kill().unwrap();
    assert_eq!(run.finish().0, None);
    assert!(!run.folder.path().join("r.xml").exists());
}

#[test]
fn the_wall_clock_makes_an_error_and_no_finding() {
    let folder = folder_with(&[("a.toml", ENDLESS)]);
    let args = ["run", "a.toml", "--timeout=0.1", "--format=json"];
    let report = jitrig_in(folder.path(), args).exits(2).json();
    assert_eq!(statuses(&report), "a.toml=error");
}

#[rstest]
fn the_report_does_not_depend_on_jobs(#[values("text", "json")] format: &str) {
    let folder = folder_with(&[
        ("a.toml", &sweep(20)),
        ("b.toml", "no toml"),
        ("c.toml", MISSING_ROOT),
        ("d.toml", &returning(1, 1)),
    ]);
    let report = |jobs| {
        let args = ["run", ".", "--format", format, "--jobs", jobs];
        jitrig_in(folder.path(), args).exits(1).stdout
    };
    assert_eq!(report("1"), report("3"));
}

#[test]
fn a_worker_that_cannot_start_is_no_pass() {
    let folder = folder_with(&[("a.toml", &returning(1, 1))]);
    let script = "JITRIG_WORKER_WRAPPER=./absent jitrig run a.toml";
    shell(folder.path(), script).exits(2).says("cannot start \"./absent\"");
}

#[rstest]
fn a_case_can_come_from_standard_input(#[values(1, 4)] jobs: u32) {
    let folder = folder_with(&[("a.toml", &sweep(19))]);
    let script = format!("cat a.toml | jitrig run /dev/stdin --jobs {jobs}");
    shell(folder.path(), &script).exits(1).says("19 failed, 1 passed");
}

#[rstest]
fn a_command_that_reads_a_case_twice_refuses_a_pipe(#[values("run --bless", "shrink")] command: &str) {
    let folder = folder_with(&[("a.toml", MISSING_ROOT)]);
    shell(folder.path(), &format!("cat a.toml | jitrig {command} /dev/stdin")).exits(2).says("it is a pipe");
}

#[test]
fn a_folder_that_is_gone_when_its_turn_comes_is_no_pass() {
    let good = returning(1, 1);
    let folder = folder_with(&[("a.toml", &good), ("wrapper", "rm -r b; exec \"$@\"")]);
    let script = "mkdir b; cp a.toml b; JITRIG_WORKER_WRAPPER='sh wrapper' jitrig run . --jobs 1";
    shell(folder.path(), script).exits(2).says("./b: cannot open it");
}

#[rstest]
#[case::gone("rm a.toml")]
#[case::with_as_many_runs("sed -i 's/from = 0, to = 19/from = 1, to = 20/' a.toml")]
fn a_sweep_that_has_changed_when_the_next_worker_reads_it_is_no_pass(#[case] change: &str) {
    let wrapper = &format!("if [ -e started ]; then {change}; fi; touch started; exec \"$@\"");
    let passing = sweep(19).replace("#${i}", "#2 + 0 * ${i}");
    let folder = folder_with(&[("a.toml", &passing), ("wrapper", wrapper)]);
    let script = "JITRIG_WORKER_WRAPPER='sh wrapper' jitrig run a.toml --jobs 2";
    shell(folder.path(), script).exits(2).says("a.toml: it has changed");
}

#[cfg(target_os = "linux")]
#[test]
fn two_gigabytes_of_address_space_are_enough() {
    let folder = folder_with(&[("a.toml", MISSING_ROOT), ("b.toml", &returning(1, 1))]);
    let script = "ulimit -v 2000000; jitrig run . --jobs 2";
    shell(folder.path(), script).exits(1).says("1 failed, 1 passed");
}

#[test]
fn a_closed_pipe_is_silent_and_costs_no_file() {
    let folder = folder_with(&[("a.toml", &returning(1, 1)), ("b.toml", &returning(2, 2))]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(JITRIG);
    command.current_dir(&folder).args(["run", ".", "--junit=r.xml"]);
    assert_eq!(output(command.stdout(writer)).exits(0).stderr, "");
    let junit = read(&folder, "r.xml");
    assert!(junit.contains(r#"tests="2" failures="0" errors="0""#));
}

#[test]
fn code_that_aborts_unicorn_costs_one_variant_of_a_sweep() {
    let case = "isa = 'x86-64'\nhex = '${i} 31 c0 c3'\nexpect.result = 0\nsweep.i = ['90', 'f0 0f ab c0', '31 c0']\n";
    let report = run_case(case, &["--format=json"]).json();
    let runs = runs(&report).iter();
    let passed = Vec::from_iter(runs.map(|run| run["status"] == "pass"));
    assert_eq!(passed, [true, false, true]);
}

/// Thumb code that runs `before`, and then `cmp; itt eq; addeq; ldreq; b next` so many times.
fn it_blocks(before: &str, blocks: u32) -> String {
    format!(
        "isa = 'arm'\ngc = 'off'\nexpect.result = {blocks}\nasm = '''
        .thumb\n.thumb_func\nentry:\n{before}\nmov r0, #0
        .rept {blocks}\n.short 0x4280, 0xbf04, 0x3001, 0x9900, 0xe7ff\n.endr\nbx lr\n'''"
    )
}

#[test]
fn earlier_runs_leave_a_run_room_for_its_translations() {
    // Nine such runs fill the buffer.
    let folder = folder_with(&[("a.toml", &it_blocks("", 4037))]);
    let script = "for n in $(seq 11); do cp a.toml $n.toml; done; jitrig run . --jobs 1";
    shell(folder.path(), script).exits(0).says("12 passed");
}

#[rstest]
#[case::alone(6, "0x3001", 60_000)]
#[case::after_other_code(18_000, &["0x9900"; 30].join(", "), 16_000)]
fn it_blocks_may_overflow_the_translation_buffer(
    #[case] others: u32,
    #[case] other: &str,
    #[case] blocks: u32,
) {
    let case = it_blocks(&format!(".rept {others}\n.short {other}, 0xe7ff\n.endr"), blocks);
    shell(folder_with(&[("a.toml", &case)]).path(), "jitrig run a.toml").exits(0);
}
