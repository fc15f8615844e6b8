//! The inside of a worker process.

use std::hash::BuildHasher;
use std::io::{self, BufRead, BufReader, BufWriter, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::process::parent_id;
use std::time::{Duration, Instant};

use jitrig_model::error::{Context, Error, Result};
use rustc_hash::FxBuildHasher;
use serde::de::DeserializeOwned;

use super::Job;
use super::protocol::{self, Outline, Pipes, Reply, Request, Share};

/// Answers the pool in the process `parent` on standard output, until either ends.
#[expect(unsafe_code, reason = "the standard library cannot name an inherited descriptor")]
pub(crate) fn serve<J: Job>(parent: u32, requests: u32) -> Result<()> {
    // SAFETY: the parent has left it open for this, and it is only duplicated.
    let requests =
        unsafe { BorrowedFd::borrow_raw(RawFd::try_from(requests).at("cannot reach the parent")?) };
    let own = |end: BorrowedFd| end.try_clone_to_owned().at("cannot reach the parent");
    serve_on::<J>(Pipes { input: own(requests)?.into(), output: own(io::stdout().as_fd())?.into() }, parent)
}

pub(super) fn serve_on<J: Job>(pipes: Pipes, parent: u32) -> Result<()> {
    // A C library's printing would garble the replies, or the report.
    nix::unistd::dup2_stdout(io::stderr()).at("cannot redirect standard output")?;
    report_panics_to(pipes.output.try_clone().at("cannot reach the parent")?);
    end_with(parent).at("cannot watch the parent")?;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    crate::suite::heap::start_on_huge_page();
    match answer::<J>(&pipes) {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(Error::new(error)),
        // Any other failure means that the parent has gone, and nobody is left to tell.
        _ => Ok(()),
    }
}

/// A panic may leave an engine in any state, so the process ends with it.
fn report_panics_to(replies: PipeWriter) {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::env::var_os("RUST_BACKTRACE").is_some() {
            print(panic);
        }
        let reply = Reply::<(), ()>::Panic(panic.to_string().replace('\n', " "));
        let _ = (&replies).write_all(&protocol::line(&reply).unwrap_or_default());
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

fn outline_of<J: Job>(job: &J, plan: &[J::Step]) -> Outline {
    let labels = FxBuildHasher.hash_one(Vec::from_iter(plan.iter().map(|step| job.label(step))));
    Outline { steps: plan.len(), labels }
}

fn answer<J: Job>(pipes: &Pipes) -> io::Result<()> {
    let (mut requests, mut replies) = (BufReader::new(&pipes.input), BufWriter::new(&pipes.output));
    let send = |replies: &mut BufWriter<_>, reply: Reply<J::Label, J::Output>| {
        replies.write_all(&protocol::line(&reply).map_err(io::Error::other)?)
    };
    let job: J = read(&mut requests)?;
    let (mut planned, mut plan, mut outline) = (None, Vec::new(), None);
    loop {
        let (number, share, input): Request<J::Input> = read(&mut requests)?;
        let mut started = Instant::now();
        if planned.replace(number) != Some(number) {
            plan.clear();
            (plan, outline) = (job.plan(&input), None);
        }
        let mut outline = || *outline.get_or_insert_with(|| outline_of(&job, &plan));
        let is_only = share.is_none() && plan.len() == 1;
        let steps = match share {
            Some(share) if share.of == outline() => share.steps,
            Some(_) => send(&mut replies, Reply::Changed).map(|()| 0..0)?,
            None if is_only => 0..1,
            None => {
                let mut share = Share::first(outline());
                if share.steps.end < plan.len() && J::source(&input).is_pipe() {
                    share.steps.end = plan.len();
                }
                send(&mut replies, Reply::Planned(share.clone()))?;
                share.steps
            }
        };
        for step in &plan[steps] {
            let begin = if is_only { Reply::Only } else { Reply::Begin };
            send(&mut replies, begin(job.label(step)))?;
            replies.flush()?;
            let output = job.perform(&input, step);
            send(&mut replies, Reply::Output(output, started.elapsed().as_nanos() as u64))?;
            started = Instant::now();
        }
        replies.flush()?;
    }
}
