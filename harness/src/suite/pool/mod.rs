//! Does a job in worker processes, since Unicorn and Keystone can both end the one they run in.
//!
//! Invariant: outputs come in the order of the inputs and of their steps, however many workers
//! there are. A worker that dies or hangs costs the one step that it was in.

mod process;
mod protocol;
mod worker;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::Hash;
use std::iter::Peekable;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jitrig_model::error::{Context, Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::case::Source;
use process::{Launcher, Process};
use protocol::{Reply, Request, Share};
pub(crate) use worker::serve;

/// Outputs and unfinished inputs kept while an earlier step still runs.
const MAX_HELD: usize = 8192;
/// A worker is sent about this much work ahead, so that it never waits for us.
const LOOKAHEAD: Duration = Duration::from_millis(48);
const MAX_QUEUED: usize = 320;
/// At most this many tasks are queued for each that is still to be handed out.
const TAPER: usize = 4;
/// While every worker has plenty to do, replies are left to gather for up to this long. Each waking
/// takes a core from a worker, and finds its caches cold.
const MAX_NAP: Duration = Duration::from_millis(16);
/// A worker's first tasks are slow, and would give too long a nap. They also keep its queue short.
const LEAST_QUEUED_FOR_A_NAP: u32 = 32;
/// How long past its timeout a step may take to stop by itself.
const GRACE: Duration = Duration::from_secs(2);

/// Work for a [`Pool`]. The value is sent once to each worker, where `cli/worker.rs` names it.
pub(crate) trait Job: Serialize + DeserializeOwned {
    const NAME: &str;
    type Input: Serialize + DeserializeOwned;
    type Step;
    /// What [`Job::lost`] needs to know of a step.
    type Label: Serialize + DeserializeOwned + Hash;
    type Output: Serialize + DeserializeOwned;

    fn source(input: &Self::Input) -> &Source;
    /// Several workers may share the steps, and each makes the plan for itself.
    fn plan(&self, input: &Self::Input) -> Vec<Self::Step>;
    fn label(&self, step: &Self::Step) -> Self::Label;
    fn perform(&self, input: &Self::Input, step: &Self::Step) -> Self::Output;
    /// Stands in for a step whose worker died or hung; with no label, for the plan.
    fn lost(&self, input: &Self::Input, step: Option<Self::Label>, cause: Error) -> Self::Output;
    /// The wall-clock time allowed for a plan, and for each step.
    fn timeout(&self) -> Option<Duration>;
}

/// One step's output.
pub(crate) struct Finished<J: Job> {
    pub input: Rc<J::Input>,
    /// Which input it came from, counting from 0.
    pub number: u64,
    pub output: J::Output,
    pub took: Duration,
}

/// An input's number, and the first of some of its steps.
type TaskId = (u64, usize);

/// Consecutive steps of one input, which go to one worker.
struct Task<J: Job> {
    input: Rc<J::Input>,
    /// The steps still to do; `None` until a worker has made the plan.
    share: Option<Share>,
    outputs: VecDeque<(J::Output, Duration)>,
    took: Duration,
}

impl<J: Job> Task<J> {
    fn new(input: Rc<J::Input>, share: Option<Share>) -> Self {
        Task { input, share, outputs: VecDeque::new(), took: Duration::ZERO }
    }

    fn is_done(&self) -> bool {
        self.share.as_ref().is_some_and(|share| share.steps.is_empty())
    }

    fn end_step(&mut self) {
        self.share.iter_mut().for_each(|share| share.steps.start += 1);
    }

    fn hold(&mut self, output: J::Output, took: Duration, held: &mut usize) {
        // Most tasks have one step, and a queue would make room for four.
        self.outputs.reserve_exact(usize::from(self.outputs.capacity() == 0));
        self.outputs.push_back((output, took));
        self.took += took;
        *held += 1;
    }

    fn give_up(&mut self) {
        self.share = Some(Share::default());
    }
}

struct Worker<J: Job> {
    process: Process,
    queue: VecDeque<TaskId>,
    step: Option<J::Label>,
    panic: Option<String>,
}

impl<J: Job> Worker<J> {
    fn new(process: Process) -> Self {
        Worker { process, queue: VecDeque::new(), step: None, panic: None }
    }
}

/// An iterator over a job's outputs. It takes inputs lazily, and its workers end with it.
///
/// After Ctrl-C or SIGTERM, or if no worker can be started, it gives the outputs that it has and
/// ends early; [`Pool::stopped`] then says why.
pub(crate) struct Pool<'a, J: Job> {
    job: &'a J,
    inputs: Peekable<Box<dyn Iterator<Item = J::Input> + 'a>>,
    taken: u64,
    tasks: BTreeMap<TaskId, Task<J>>,
    unassigned: BTreeSet<TaskId>,
    held_outputs: usize,
    launcher: Launcher,
    workers: Vec<Worker<J>>,
    jobs: usize,
    /// A running mean of the time that a task takes.
    typical: Duration,
    /// The least time that a task has taken since we last waited.
    quickest: Option<Duration>,
    interrupted: Arc<AtomicBool>,
    stopped: Option<String>,
}

impl<'a, J: Job> Pool<'a, J> {
    pub fn new(job: &'a J, inputs: impl Iterator<Item = J::Input> + 'a, jobs: usize) -> Result<Self> {
        let launcher = Launcher::new(J::NAME, protocol::line(job)?)?;
        let workers = Vec::from_iter(launcher.fork::<J>().map(Worker::new));
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, interrupted.clone()).at("cannot catch Ctrl-C")?;
        }
        let inputs: Box<dyn Iterator<Item = J::Input>> = Box::new(inputs.fuse());
        Ok(Pool {
            job,
            inputs: inputs.peekable(),
            taken: 0,
            tasks: BTreeMap::new(),
            unassigned: BTreeSet::new(),
            held_outputs: 0,
            launcher,
            workers,
            jobs: jobs.max(1),
            typical: LOOKAHEAD,
            quickest: None,
            interrupted,
            stopped: None,
        })
    }

    /// Why some inputs were left undone.
    pub fn stopped(&self) -> Option<&str> {
        self.stopped.as_deref()
    }

    /// The next output, if it needs no waiting for.
    pub fn next_ready(&mut self) -> Option<Finished<J>> {
        while let Some(mut first) = self.tasks.first_entry() {
            if let Some((output, took)) = first.get_mut().outputs.pop_front() {
                self.held_outputs -= 1;
                return Some(Finished {
                    input: first.get().input.clone(),
                    number: first.key().0,
                    output,
                    took,
                });
            }
            if !first.get().is_done() && self.stopped.is_none() {
                break;
            }
            first.remove();
        }
        None
    }

    /// How many tasks a worker should have, so that slow ones are not stuck behind each other.
    fn depth(&self) -> usize {
        let ahead = LOOKAHEAD.as_micros() / self.typical.as_micros().max(1);
        (ahead as usize).clamp(1, MAX_QUEUED)
    }

    fn assign(&mut self) -> Result<()> {
        let depth = self.depth();
        loop {
            // Queues shorten as the tasks run out, so that a slow worker is not left with many.
            let fair_depth = |pool: &Self| 1 + TAPER * pool.unassigned.len() / pool.workers.len().max(1);
            while fair_depth(self) < depth
                && let Some(id) = self.take_input()
            {
                self.unassigned.insert(id);
            }
            let depth = depth.min(fair_depth(self));
            let least_busy =
                (self.workers.iter().enumerate()).map(|(index, worker)| (worker.queue.len(), index)).min();
            let may_grow = self.workers.len() < self.jobs;
            let chosen = match least_busy {
                Some((0, index)) => Some(index),
                Some((queued, index)) if !may_grow && queued < depth => Some(index),
                _ if may_grow => None,
                _ => return Ok(()),
            };
            let Some(id) = self.unassigned.pop_first().or_else(|| self.take_input()) else {
                return Ok(());
            };
            let Some(index) = chosen else {
                self.unassigned.insert(id);
                self.add_worker()?;
                continue;
            };
            let (task, worker) = (&self.tasks[&id], &mut self.workers[index]);
            if worker.queue.is_empty() {
                worker.process.restart_clock();
            }
            worker.queue.push_back(id);
            let request: Request<_> = (id.0, task.share.clone(), &*task.input);
            worker.process.send(&request)?;
        }
    }

    fn take_input(&mut self) -> Option<TaskId> {
        if self.tasks.len() + self.held_outputs >= MAX_HELD {
            return None;
        }
        let (id, input) = ((self.taken, 0), self.inputs.next()?);
        self.taken += 1;
        self.tasks.insert(id, Task::new(Rc::new(input), None));
        Some(id)
    }

    fn add_worker(&mut self) -> Result<()> {
        match self.launcher.launch() {
            Ok(process) => self.workers.push(Worker::new(process)),
            Err(error) if self.workers.is_empty() => return Err(error),
            // Out of processes or descriptors: the workers that we have will do.
            Err(_) => self.jobs = self.workers.len(),
        }
        Ok(())
    }

    /// Waits a little for replies, and takes those that have come.
    fn listen(&mut self) {
        for worker in &mut self.workers {
            worker.process.flush();
        }
        // One slow task raises the mean, and a nap that went by it would leave the workers idle.
        let waiting = self.workers.iter().map(|worker| worker.queue.len().saturating_sub(1) as u32).min();
        if let (Some(quickest), Some(waiting)) = (self.quickest.take(), waiting)
            && waiting >= LEAST_QUEUED_FOR_A_NAP
        {
            std::thread::sleep(MAX_NAP.min(quickest * waiting / 2));
        }
        super::heap::count_anew();
        process::wait_for_any(self.workers.iter().map(|worker| &worker.process));
        for mut worker in std::mem::take(&mut self.workers) {
            match self.hear(&mut worker) {
                Ok(()) => self.workers.push(worker),
                Err(cause) => self.bury(worker, cause),
            }
        }
        let is_idle = self.unassigned.is_empty() && self.workers.iter().all(|worker| worker.queue.is_empty());
        if is_idle && self.inputs.peek().is_none() {
            self.workers.iter().for_each(|worker| worker.process.kill());
        }
    }

    /// An error says why the worker is of no more use.
    fn hear(&mut self, worker: &mut Worker<J>) -> Result<()> {
        let (lines, is_open) = worker.process.receive();
        let unreadable = "the worker's reply is unreadable";
        for reply in serde_json::Deserializer::from_str(str::from_utf8(&lines).at(unreadable)?).into_iter() {
            self.accept(worker, reply.at(unreadable)?);
        }
        let overdue = |timeout: &Duration| {
            !worker.queue.is_empty() && worker.process.silence() > timeout.saturating_add(GRACE)
        };
        Err(Error::new(match self.job.timeout().filter(overdue) {
            _ if !is_open => match worker.panic.take() {
                Some(panic) => format!("the worker process died of a fault in jitrig: {panic}"),
                None => format!("the worker process died ({})", worker.process.end()),
            },
            Some(timeout) => {
                format!(
                    "the worker process hung or had too much to do, and was stopped after the --timeout of {timeout:?}"
                )
            }
            None => return Ok(()),
        }))
    }

    fn accept(&mut self, worker: &mut Worker<J>, reply: Reply<J::Label, J::Output>) {
        let Some(&id) = worker.queue.front() else {
            return;
        };
        let task = self.tasks.get_mut(&id).expect("a queued task is not done");
        let mut others = Vec::new();
        match reply {
            Reply::Planned(own) => {
                let other =
                    |share: Share| ((id.0, share.steps.start), Task::new(task.input.clone(), Some(share)));
                others.extend(own.following().map(other));
                task.share = Some(own);
            }
            Reply::Changed => {
                let cause = "it has changed, or can no longer be read, so some of its runs were not done";
                task.give_up();
                let output = self.job.lost(&task.input, None, Error::new(cause));
                task.hold(output, Duration::ZERO, &mut self.held_outputs);
            }
            Reply::Begin(label) => worker.step = Some(label),
            Reply::Only(label) => {
                task.share = Some(Share { steps: 0..1, ..Share::default() });
                worker.step = Some(label);
            }
            Reply::Output(output, nanoseconds) => {
                worker.step = None;
                task.end_step();
                task.hold(output, Duration::from_nanos(nanoseconds), &mut self.held_outputs);
            }
            Reply::Panic(message) => worker.panic = Some(message),
        }
        if task.is_done() {
            worker.queue.pop_front();
            // Capped, so that one slow task does not stall the pipeline for long after it.
            self.typical = (self.typical * 3 + task.took.min(4 * LOOKAHEAD)) / 4;
            self.quickest = Some(self.quickest.map_or(task.took, |least| least.min(task.took)));
        }
        self.unassigned.extend(others.iter().map(|(id, _)| id));
        self.tasks.extend(others);
    }

    /// Charges the step that the worker was in, and hands the rest of its queue to others.
    fn bury(&mut self, mut worker: Worker<J>, cause: Error) {
        let Some(id) = worker.queue.pop_front() else {
            return;
        };
        let task = self.tasks.get_mut(&id).expect("a queued task is not done");
        match worker.step {
            Some(_) => task.end_step(),
            None => task.give_up(),
        }
        let output = self.job.lost(&task.input, worker.step, cause);
        task.hold(output, worker.process.silence(), &mut self.held_outputs);
        if !task.is_done() {
            self.unassigned.insert(id);
        }
        self.unassigned.extend(worker.queue);
    }

    fn stop(&mut self, reason: String) {
        self.workers.clear();
        self.stopped = Some(reason);
    }
}

impl<J: Job> Iterator for Pool<'_, J> {
    type Item = Finished<J>;

    fn next(&mut self) -> Option<Finished<J>> {
        loop {
            if let Some(finished) = self.next_ready() {
                return Some(finished);
            }
            if self.stopped.is_some() {
                return None;
            }
            match self.assign() {
                Err(error) => self.stop(error.to_string()),
                Ok(()) if self.tasks.is_empty() => return None,
                Ok(()) if self.interrupted.load(Ordering::Relaxed) => self.stop("interrupted".into()),
                Ok(()) => self.listen(),
            }
        }
    }
}
