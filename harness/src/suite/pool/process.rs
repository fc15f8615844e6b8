//! A worker process as its parent sees it. Nothing here blocks on a worker that has hung.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jitrig_model::error::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, setpgid};
use serde::Serialize;

use super::protocol::{self, Pipes};
use super::{Job, worker};

/// Names a command that starts this binary where the host cannot, such as `qemu-aarch64`.
const WRAPPER_VARIABLE: &str = "JITRIG_WORKER_WRAPPER";
/// How often a waiting pool looks at the clock.
const TICK_MILLISECONDS: u8 = 100;
/// With less room, what has gathered takes many small reads.
const USUAL_REPLY_BYTES: usize = 16 << 10;

pub(super) struct Launcher {
    binary: PathBuf,
    job_name: &'static str,
    job: Vec<u8>,
}

impl Launcher {
    pub fn new(job_name: &'static str, job: Vec<u8>) -> Result<Self> {
        Ok(Launcher { binary: std::env::current_exe().at("cannot find the jitrig binary")?, job_name, job })
    }

    pub fn launch(&self) -> Result<Process> {
        let wrapper = std::env::var(WRAPPER_VARIABLE).unwrap_or_default();
        let mut words = wrapper.split_whitespace();
        let mut command = match words.next() {
            Some(program) => {
                let mut command = Command::new(program);
                command.args(words).arg(&self.binary);
                command
            }
            None => Command::new(&self.binary),
        };
        let failure = format!("cannot start {:?} as a worker", command.get_program());
        let (ours, theirs) = connect().at(&failure)?;
        fcntl(&theirs.input, FcntlArg::F_SETFD(FdFlag::empty())).at(&failure)?;
        // Standard input stays ours, for a case piped to /dev/stdin. In a group of its own, a
        // worker does not get the terminal's Ctrl-C and so is not blamed for dying of it.
        let child = command
            .args(["worker", self.job_name, &std::process::id().to_string()])
            .arg(theirs.input.as_raw_fd().to_string())
            .stdout(theirs.output)
            .process_group(0)
            .spawn()
            .at(&failure)?;
        Ok(self.adopt(Pid::from_raw(child.id() as i32), ours))
    }

    /// A copy of this process as a worker, which saves a small run a fifth of its time. Only the very
    /// first worker can be one: others would inherit signal handlers, threads and pipes.
    #[expect(unsafe_code, reason = "the standard library cannot fork")]
    pub fn fork<J: Job>(&self) -> Option<Process> {
        static IS_FIRST: AtomicBool = AtomicBool::new(true);
        // A folder has two links, and one for each folder in it.
        let is_one_thread = || std::fs::metadata("/proc/self/task").is_ok_and(|tasks| tasks.nlink() == 3);
        let is_wrapped = std::env::var_os(WRAPPER_VARIABLE).is_some();
        if !IS_FIRST.swap(false, Ordering::Relaxed) || is_wrapped || !is_one_thread() {
            return None;
        }
        let (parent, (ours, theirs)) = (std::process::id(), connect().ok()?);
        // SAFETY: no other thread exists, so the child finds no lock held.
        match unsafe { fork() }.ok()? {
            ForkResult::Parent { child } => Some(self.adopt(child, ours)),
            ForkResult::Child => {
                drop(ours);
                let _ = setpgid(Pid::this(), Pid::this());
                signal_hook::low_level::exit(if worker::serve_on::<J>(theirs, parent).is_ok() {
                    0
                } else {
                    2
                })
            }
        }
    }

    fn adopt(&self, pid: Pid, pipes: Pipes) -> Process {
        let (unsent, last_heard) = (self.job.clone(), Instant::now());
        Process { pid: Some(pid), pipes, unsent, partial_line: Vec::new(), last_heard }
    }
}

/// Our ends, which never block, and the worker's. A socket would keep each reply apart, at a cost to us.
fn connect() -> io::Result<(Pipes, Pipes)> {
    let (requests, replies) = (io::pipe()?, io::pipe()?);
    let ours = Pipes { input: replies.0, output: requests.1 };
    for end in [ours.input.as_fd(), ours.output.as_fd()] {
        fcntl(end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    }
    Ok((ours, Pipes { input: requests.0, output: replies.1 }))
}

pub(super) struct Process {
    /// `None` once it has ended.
    pid: Option<Pid>,
    pipes: Pipes,
    unsent: Vec<u8>,
    partial_line: Vec<u8>,
    last_heard: Instant,
}

impl Process {
    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        protocol::write_line(&mut self.unsent, message)
    }

    /// Writes what fits. If the worker has died, [`Process::receive`] says so.
    pub fn flush(&mut self) {
        if !self.unsent.is_empty()
            && let Ok(written) = self.pipes.output.write(&self.unsent)
        {
            self.unsent.drain(..written);
        }
    }

    /// The whole lines that have come, and whether more can.
    pub fn receive(&mut self) -> (Vec<u8>, bool) {
        let old = self.partial_line.len();
        self.partial_line.reserve(USUAL_REPLY_BYTES);
        let read = self.pipes.input.read_to_end(&mut self.partial_line);
        let is_open = read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let Some(end) = self.partial_line[old..].iter().rposition(|&b| b == b'\n') else {
            return (Vec::new(), is_open);
        };
        self.restart_clock();
        let rest = self.partial_line.split_off(old + end + 1);
        (std::mem::replace(&mut self.partial_line, rest), is_open)
    }

    pub fn restart_clock(&mut self) {
        self.last_heard = Instant::now();
    }

    pub fn silence(&self) -> Duration {
        self.last_heard.elapsed()
    }

    /// Does not wait for it. The kernel takes a tenth of a small run's time to clear a worker away.
    pub fn kill(&self) {
        self.pid.into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
    }

    /// Kills the process unless it has ended, and says how it did.
    pub fn end(&mut self) -> String {
        self.kill();
        match self.pid.take().map(|pid| waitpid(pid, None)) {
            Some(Ok(WaitStatus::Exited(_, code))) => format!("exit status: {code}"),
            Some(Ok(WaitStatus::Signaled(_, signal, _))) => format!("signal: {} ({signal})", signal as i32),
            Some(Err(error)) => error.to_string(),
            _ => "it had ended".into(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

/// Returns when a process can be read or written, a signal comes, or a tick has passed.
pub(super) fn wait_for_any<'a>(processes: impl Iterator<Item = &'a Process>) {
    let watch = |process: &'a Process| {
        let Pipes { input, output } = &process.pipes;
        let room = (!process.unsent.is_empty()).then(|| PollFd::new(output.as_fd(), PollFlags::POLLOUT));
        room.into_iter().chain([PollFd::new(input.as_fd(), PollFlags::POLLIN)])
    };
    // Callers try every process afterwards, so an interrupted wait is as good as any.
    let _ = poll(&mut Vec::from_iter(processes.flat_map(watch)), TICK_MILLISECONDS);
}
