//! The inside of a worker process.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::time::{Duration, Instant};

use jitrig_model::error::{Context, Error, Result};
use serde::de::DeserializeOwned;

use super::Job;
use super::protocol::{self, Reply, Request};

/// Answers the pool in the process `parent`, whose socket is standard output, until either ends.
pub(crate) fn serve<J: Job>(parent: u32) -> Result<()> {
    serve_on::<J>(io::stdout().as_fd().try_clone_to_owned().at("cannot reach the parent")?.into(), parent)
}

pub(super) fn serve_on<J: Job>(socket: UnixStream, parent: u32) -> Result<()> {
    // A C library's printing would garble the socket, or the report.
    nix::unistd::dup2_stdout(io::stderr()).at("cannot redirect standard output")?;
    report_panics_to(socket.try_clone().at("cannot reach the parent")?);
    end_with(parent).at("cannot watch the parent")?;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    start_heap_on_huge_page();
    match answer::<J>(&socket) {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(Error::new(error)),
        // Any other failure means that the parent has gone, and nobody is left to tell.
        _ => Ok(()),
    }
}

/// Unicorn and Keystone touch hundreds of new pages, whose faults would be a fifth of a small run.
/// So the C library's heap goes on in one huge page. If it does not go along, nothing comes of this.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the standard library knows neither this heap nor the kernel's advice")]
fn start_heap_on_huge_page() {
    use nix::libc::{MADV_HUGEPAGE, free, madvise, malloc, realloc};
    use nix::sys::prctl::{get_thp_disable, set_thp_disable};
    use std::hint::black_box;
    const HUGE_PAGE: usize = 2 << 20;
    let were_off = get_thp_disable().unwrap_or(false);
    let _ = set_thp_disable(false);
    // SAFETY: the page lies inside `room`, which nothing else knows of.
    unsafe {
        // Once it has unmapped a block, glibc takes smaller ones from the heap, and keeps them when freed.
        free(black_box(malloc(4 * HUGE_PAGE)));
        let room = black_box(malloc(3 * HUGE_PAGE));
        if !room.is_null() {
            let page = room.byte_add(room.align_offset(HUGE_PAGE));
            madvise(page, HUGE_PAGE, MADV_HUGEPAGE);
            page.cast::<u8>().write_volatile(0);
            // What comes before the page stays allocated, and is never touched.
            black_box(realloc(room, page.addr() - room.addr() + 1));
        }
    }
    let _ = set_thp_disable(were_off);
}

/// A panic may leave an engine in any state, so the process ends with it.
fn report_panics_to(socket: UnixStream) {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::env::var_os("RUST_BACKTRACE").is_some() {
            print(panic);
        }
        let reply = Reply::<(), ()>::Panic(panic.to_string().replace('\n', " "));
        let _ = (&socket).write_all(&protocol::line(&reply).unwrap_or_default());
        std::process::exit(101);
    }));
}

/// A busy worker reads nothing, and would not notice that its parent was killed.
fn end_with(parent: u32) -> io::Result<()> {
    // A second thread would slow every allocation down.
    #[cfg(target_os = "linux")]
    if nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL).is_ok() && parent_id() == parent {
        return Ok(());
    }
    let watch = move || {
        while parent_id() == parent {
            std::thread::sleep(Duration::from_millis(100));
        }
        signal_hook::low_level::exit(2)
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}

fn read<T: DeserializeOwned>(requests: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    requests.read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

fn answer<J: Job>(socket: &UnixStream) -> io::Result<()> {
    let (mut requests, mut replies) = (BufReader::new(socket), BufWriter::new(socket));
    let send = |replies: &mut BufWriter<_>, reply: Reply<J::Label, J::Output>| {
        replies.write_all(&protocol::line(&reply).map_err(io::Error::other)?)
    };
    let job: J = read(&mut requests)?;
    let (mut planned, mut plan) = (None, Vec::new());
    loop {
        let request: Request<J::Input> = read(&mut requests)?;
        let mut started = Instant::now();
        if planned.replace(request.number) != Some(request.number) {
            plan.clear();
            plan = job.plan(&request.input);
        }
        send(&mut replies, Reply::Planned(plan.len()))?;
        let steps = (request.steps).or_else(|| protocol::shares(plan.len()).next());
        for step in steps.into_iter().flatten().map_while(|at| plan.get(at)) {
            send(&mut replies, Reply::Begin(job.label(step)))?;
            replies.flush()?;
            let output = job.perform(&request.input, step);
            send(&mut replies, Reply::Output(output, started.elapsed()))?;
            started = Instant::now();
        }
        replies.flush()?;
    }
}
