//! `jitrig debug`, with the real gdb.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use rstest::rstest;

use crate::support::{JITRIG, Output, corpus, folder_with, output};

fn gdb_at(target: &str, commands: &[&str]) -> Output {
    let mut gdb = Command::new("gdb-multiarch");
    gdb.current_dir(corpus()).env("JITRIG", JITRIG).env_remove("DEBUGINFOD_URLS");
    gdb.args(["-nx", "-batch", "-ex", &format!("target remote {target}")]);
    output(gdb.args(commands.iter().flat_map(|command| ["-ex", command])))
}

fn gdb(case: &str, commands: &[&str]) -> Output {
    gdb_at(&format!("| \"$JITRIG\" debug {case}"), commands)
}

/// The server, and the address that it listens on.
fn listening(case: &std::path::Path) -> (Child, String) {
    let mut server = Command::new(JITRIG);
    server.args(["debug", "--port", "0"]).arg(case).stderr(Stdio::piped());
    let (mut server, mut line) = (server.spawn().unwrap(), String::new());
    BufReader::new(server.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    (server, line.split_whitespace().last().unwrap().to_owned())
}

#[rstest]
#[case("arm", "r0", "r1")]
#[case("arm64", "x0", "x1")]
#[case("x86-64", "rax", "rsi")]
fn gdb_breaks_steps_reads_and_stops_at_the_finding(
    #[case] isa: &str,
    #[case] result: &str,
    #[case] size: &str,
) {
    let commands = [
        "break *gc_alloc",
        "continue",
        &format!("printf \"size %d\\n\", ${size}"),
        "backtrace",
        "stepi",
        "printf \"returned %d\\n\", $pc == &allocated",
        "stepi 2",
        &format!("printf \"field %d\\n\", *(int *) ${result}"),
        "continue",
        "printf \"past the poll %d\\n\", $pc > &polled",
        "continue",
    ];
    gdb(&format!("maps/missing-root/spill-{isa}.toml"), &commands)
        .says(" in entry ()")
        .says("size 16")
        .says(" in jitrig ()")
        .says("returned 1")
        .says("field 42")
        .says("error[missing-root]: `entry` uses a reference")
        .says("SIGSEGV")
        .says("past the poll 1")
        .says("exited with code 01");
}

#[rstest]
#[case("arm", "r0")]
#[case("arm64", "x0")]
#[case("x86-64", "rax")]
fn gdb_writes_registers_and_memory(#[case] isa: &str, #[case] result: &str) {
    let case = format!("maps/missing-root/spill-listed-{isa}.toml");
    let field = ["break *polled", "continue", "set **(int **) $sp = 7", "continue"];
    gdb(&case, &field).says("the entry returns 7").says("exited normally");
    let register = format!("set ${result} = 9");
    gdb(&case, &["break *polled", "continue", "stepi 2", &register, "continue"]).says("the entry returns 9");
}

#[test]
fn a_backtrace_goes_through_thumb_code_and_frames_with_no_frame_pointer() {
    for case in ["llvm/gcroot_tree_thumb-arm.toml", "llvm/tree-x86-64.toml"] {
        let output = gdb(case, &["break *gc_alloc", "continue", "backtrace"]);
        assert!(!output.stdout.contains("??"), "{}", output.stdout);
        output.says(" in make ()").says(" in jitrig ()");
    }
}

#[test]
fn a_stale_comparison_stops_the_run_though_it_does_not_fault() {
    gdb("llvm/stale_compare-x86-64.toml", &["continue", "x/i $pc", "continue"])
        .says("SIGABRT")
        .says("cmp    %rcx,%rbx")
        .says("the entry returns -1");
}

#[test]
fn a_patch_lands_by_hand_or_as_its_failing_schedule_has_it() {
    gdb("patches/nop-to-call-arm64.toml", &["monitor patch", "monitor finding", "continue"])
        .says("step 1: write `bl new` at site")
        .says("the run has no finding")
        .says("the entry returns 2");
    gdb("patches/ic-two-slots-arm64.toml", &["continue", "print $x0"]).says("error[torn-patch]").says("= 21");
}

#[test]
fn a_port_is_on_the_loopback_interface() {
    let (mut server, address) = listening(&corpus().join("maps/missing-root/spill-listed-arm64.toml"));
    let output = gdb_at(&address, &["continue"]);
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    output.says("the entry returns 42");
    assert!(server.wait().unwrap().success());
}

/// By hand, since gdb in batch mode cannot be told when to press Ctrl-C.
#[test]
fn an_interrupt_stops_a_running_guest() {
    let case = "format = 1\nisa = 'arm64'\nasm = 'entry: mov x0, #0; ret'\nexpect.result = 0";
    let folder = folder_with(&[("case.toml", case)]);
    let (mut server, address) = listening(&folder.path().join("case.toml"));
    let mut stream = TcpStream::connect(address).unwrap();
    let mut ask = |packet: &str, then: &str| {
        let sum = packet.bytes().fold(0, u8::wrapping_add);
        write!(stream, "${packet}#{sum:02x}{then}").unwrap();
        let (mut reply, mut byte) = (String::new(), [0]);
        while !reply.ends_with('#') {
            stream.read_exact(&mut byte).unwrap();
            reply.push(byte[0].into());
        }
        reply.rsplit('$').next().unwrap().to_owned()
    };
    // The entry becomes a branch to itself.
    assert_eq!(ask("M10000000,4:00000014", ""), "OK#");
    assert_eq!(ask("c", "\x03"), "S02#");
    drop(stream);
    assert!(server.wait().unwrap().success());
}

#[test]
fn gdb_stops_in_a_patcher_and_then_at_a_fault_that_no_run_shows() {
    let commands = ["break *install_unflushed", "continue", "stepi", "delete", "continue", "continue"];
    let session = gdb("patches/c-install-unflushed-arm64.toml", &commands);
    session
        .says("Breakpoint 1, ")
        .says("in install_unflushed ()")
        .says("error[missing-flush]")
        .says("exited with code 01");
}

#[test]
fn gdb_stops_where_a_patcher_crashes() {
    gdb("patches/rules/patcher-without-init-arm64.toml", &["continue"])
        .says("error[crash]: the patcher")
        .says("in set ()");
}

#[test]
fn gdb_follows_a_race_from_one_patcher_to_the_other() {
    let commands = ["break *swap+12", "continue", "continue", "delete", "continue"];
    gdb("patches/sequences/entry-swap-race-arm64.toml", &commands)
        .says("the patcher runs")
        .says("the rival runs")
        .says("error[patch-race]");
}

#[test]
fn gdb_disassembles_all_of_armv7() {
    let folder =
        folder_with(&[("a.toml", "isa = 'arm'\nasm = 'entry: movw r0, #1; bx lr'\nexpect.result = 1")]);
    gdb(&format!("'{}'", folder.path().join("a.toml").display()), &["x/2i $pc"]).says("movw").says("bx");
}
