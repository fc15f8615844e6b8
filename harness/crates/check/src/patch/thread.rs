//! The thread whose code is patched: it can pause at chosen instructions, and go back.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;

use jitrig_model::error::{Error, Result};
use jitrig_model::finding::Kind;
use jitrig_model::image::Image;
use jitrig_model::text::count;
use jitrig_vm::machine::{self, Event, Limits};
use jitrig_vm::runtime::{NewRuntime, Runtime};
use jitrig_vm::{Guest, Halt, Heap};
use rustc_hash::FxHasher;

use super::byte_set::ByteSet;

/// Work between two readings of the log of accesses.
const SLICE: u64 = 100_000;
/// How much slower a watched instruction is, and what a pause costs, in units of work.
const WATCHED_COST: u64 = 20;
const PAUSE_COST: u64 = 1000;
const NAMED_CALLS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Totals {
    Returned(String),
    /// At a branch to itself, or a breakpoint that is retried.
    Waits {
        pc: u64,
    },
    Breakpoint {
        pc: u64,
    },
    Timeout,
    Fault(String),
    /// It did something that the harness cannot follow.
    Unjudged(String),
}

/// All that can be observed of a run.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Behaviour {
    pub ending: Totals,
    pub calls: Calls,
}

/// The calls to imports, with their arguments.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Calls {
    count: u64,
    hash: u64,
    first: Rc<Vec<String>>,
}

pub(super) struct Snapshot {
    machine: machine::Snapshot,
    heap: Heap,
    runtime: Box<dyn Runtime>,
    calls: Calls,
    work: u64,
}

struct Runner<'a> {
    guest: Guest<'a>,
    runtime: Box<dyn Runtime + 'a>,
}

pub(super) struct Thread<'a> {
    /// Pauses and logs accesses, which makes it slow.
    watched: Runner<'a>,
    /// Takes over when nothing is left to watch.
    fast: Runner<'a>,
    written: ByteSet,
    stops: BTreeSet<u64>,
    data_uses: BTreeSet<(u64, u64, u64)>,
    calls: Calls,
    /// The work of this run, and how much it may take.
    pub work: u64,
    pub budget: u64,
    /// What all runs together have cost.
    pub cost: u64,
}

impl Totals {
    pub fn is_return(&self) -> bool {
        matches!(self, Totals::Returned(_))
    }

    pub fn kind(&self) -> Kind {
        match self {
            Totals::Waits { .. } | Totals::Timeout => Kind::Timeout,
            _ => Kind::Crash,
        }
    }

    /// The end of a sentence about the thread.
    pub fn describe(&self, image: &Image) -> String {
        let place = |pc: &u64| image.symbols.describe(*pc);
        match self {
            Totals::Returned(result) => format!("returns {result}"),
            Totals::Waits { pc } => format!("still waits at {} after the last step", place(pc)),
            Totals::Breakpoint { pc } => format!("dies at the breakpoint at {}", place(pc)),
            Totals::Timeout => "never returns".to_owned(),
            Totals::Fault(cause) | Totals::Unjudged(cause) => format!("goes astray: {cause}"),
        }
    }
}

impl Calls {
    fn add(&mut self, guest: &Guest, runtime: &dyn Runtime, import: usize) {
        let Some(name) = guest.image.imports.get(import) else {
            return;
        };
        let args =
            runtime.signature(&guest.image, import).map(|signature| signature.args).unwrap_or_default();
        let args = args.iter().map(|arg| guest.entry_arg(arg));
        let mut hasher = FxHasher::default();
        (self.hash, import).hash(&mut hasher);
        args.clone().for_each(|arg| arg.hash(&mut hasher));
        (self.count, self.hash) = (self.count + 1, hasher.finish());
        if self.first.len() < NAMED_CALLS {
            let args: Vec<_> = args.map(|arg| format!("{arg:#x}")).collect();
            Rc::make_mut(&mut self.first).push(format!("{name}({})", args.join(", ")));
        }
    }
}

impl fmt::Display for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.first.join(", ");
        match self.count - self.first.len() as u64 {
            _ if self.count == 0 => write!(f, "calling no import"),
            0 => write!(f, "calling {names}"),
            more => write!(f, "calling {names} and making {}", count(more, "more call")),
        }
    }
}

impl Snapshot {
    pub fn size(&self) -> u64 {
        self.machine.size()
    }
}

fn fork(runtime: &dyn Runtime) -> Result<Box<dyn Runtime>> {
    (runtime.fork()).ok_or_else(|| Error::new("a patch cannot be checked under this runtime"))
}

impl<'a> Runner<'a> {
    fn new(image: &'a Image, new_runtime: NewRuntime<'a>, limits: Limits) -> Result<Self> {
        let mut runtime = new_runtime();
        let mut guest = Guest::new(image, &*runtime, limits)?;
        guest.start(&mut *runtime).map_err(|halt| match halt {
            Halt::Error(error) => error,
            _ => Error::new("the runtime cannot start the entry"),
        })?;
        guest.machine.allow_snapshots();
        Ok(Runner { guest, runtime })
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.runtime = fork(&*snapshot.runtime)?;
        self.guest.frames_rewritten();
        self.guest.heap.clone_from(&snapshot.heap);
        self.guest.machine.restore(&snapshot.machine)
    }

    /// Runs to the next event, within `budget` more work. Gives the event and the work taken.
    fn run(&mut self, budget: u64, calls: &mut Calls) -> Result<(Event, Option<Totals>, u64)> {
        let machine = &mut self.guest.machine;
        let before = machine.work();
        machine.limits.budget = before + budget;
        let event = machine.run();
        let pc = machine.pc() & !machine.isa().abi().mode_bit;
        if let Event::Import(import) = event {
            calls.add(&self.guest, &*self.runtime, import);
        }
        let ending = match event {
            Event::BudgetSpent => None,
            Event::Breakpoint => Some(Totals::Breakpoint { pc }),
            _ => match self.guest.serve(&mut *self.runtime, event) {
                Ok(result) => result.map(Totals::Returned),
                Err(Halt::Error(error)) if event == Event::DeadlinePassed => return Err(error),
                Err(Halt::Error(error)) => Some(Totals::Unjudged(error.to_string())),
                Err(Halt::Symptom(finding)) => Some(Totals::Fault(finding.message)),
                Err(Halt::MapFault(_)) => Some(Totals::Fault("a stack map is wrong".to_owned())),
            },
        };
        Ok((event, ending, self.guest.machine.work() - before))
    }
}

impl<'a> Thread<'a> {
    /// A thread at the entry, which reports its uses of `written` as data.
    pub fn new(
        image: &'a Image,
        new_runtime: NewRuntime<'a>,
        limits: Limits,
        written: ByteSet,
    ) -> Result<Self> {
        let mut watched = Runner::new(image, new_runtime, limits)?;
        watched.guest.machine.log_accesses();
        Ok(Thread {
            watched,
            fast: Runner::new(image, new_runtime, limits)?,
            written,
            stops: BTreeSet::new(),
            data_uses: BTreeSet::new(),
            calls: Calls::default(),
            work: 0,
            budget: limits.budget,
            cost: 0,
        })
    }

    pub fn also_stop_at(&mut self, addresses: impl IntoIterator<Item = u64>) {
        self.stops.extend(addresses);
        (self.watched.guest.machine).set_stop_addresses(self.stops.iter().copied());
    }

    /// With the Thumb bit.
    pub fn pc(&self) -> u64 {
        self.watched.guest.machine.pc()
    }

    pub fn address(&self) -> u64 {
        self.pc() & !self.watched.guest.image.isa.abi().mode_bit
    }

    pub fn instruction(&self) -> Option<jitrig_targets::Instruction> {
        self.watched.guest.machine.instruction_at(self.pc())
    }

    /// Grows at every safepoint that [`Thread::advance`] passes.
    pub fn safepoints(&self) -> u64 {
        self.watched.guest.visits()
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let written = self.watched.guest.machine.write_code(address, bytes);
        written.ok_or_else(|| Error::new(format_args!("{address:#x} is outside the image")))
    }

    /// Runs from the entry to the first stop, which may be the entry itself. `None` at a stop.
    pub fn start(&mut self) -> Result<Option<Totals>> {
        match self.stops.contains(&self.address()) {
            true => Ok(None),
            false => self.advance(),
        }
    }

    /// Runs past this stop to the next. `None` at a stop.
    pub fn advance(&mut self) -> Result<Option<Totals>> {
        while self.work < self.budget {
            let (event, ending, work) = self.watched.run(SLICE, &mut self.calls)?;
            self.work += work;
            self.cost += work * WATCHED_COST + PAUSE_COST;
            let uses = self.uses_of_written_bytes().map(|(pc, at)| (pc, at.start, at.end));
            let uses: Vec<_> = uses.collect();
            self.data_uses.extend(uses);
            if event == Event::Paused || ending.is_some() {
                return Ok(ending);
            }
        }
        Ok(Some(Totals::Timeout))
    }

    /// How the run would end with no more stops. The thread itself stays where it is.
    pub fn outcome(&mut self) -> Result<Behaviour> {
        let here = self.snapshot()?;
        self.fast.restore(&here)?;
        let (mut calls, mut left) = (here.calls, self.budget.saturating_sub(self.work));
        let ending = loop {
            let (_, ending, work) = self.fast.run(left, &mut calls)?;
            left = left.saturating_sub(work);
            self.cost += work;
            if let Some(ending) = ending.or((left == 0).then_some(Totals::Timeout)) {
                break ending;
            }
        };
        Ok(Behaviour { ending, calls })
    }

    pub fn behaviour(&self, ending: Totals) -> Behaviour {
        let calls = self.calls.clone();
        Behaviour { ending, calls }
    }

    /// The written bytes that the next instruction would use as data.
    pub fn try_instruction(&mut self) -> Result<Vec<Range<u64>>> {
        let here = self.snapshot()?;
        let machine = &mut self.watched.guest.machine;
        machine.limits.budget = machine.work() + SLICE;
        machine.step();
        let mut used: Vec<_> = self.uses_of_written_bytes().map(|(_, at)| at).collect();
        used.dedup();
        self.restore(&here)?;
        Ok(used)
    }

    fn uses_of_written_bytes(&mut self) -> impl Iterator<Item = (u64, Range<u64>)> {
        let accesses = self.watched.guest.machine.take_accesses().into_iter();
        let accesses = accesses.map(|access| (access.pc, access.address..access.address + access.size));
        accesses.filter(|(_, range)| self.written.overlaps(range))
    }

    /// The instructions that have used written bytes as data since the last call, and those bytes.
    pub fn take_data_uses(&mut self) -> impl Iterator<Item = (u64, Range<u64>)> {
        let uses = std::mem::take(&mut self.data_uses).into_iter();
        uses.map(|(pc, start, end)| (pc, start..end))
    }

    /// Equal for two states only if they will behave alike.
    pub fn fingerprint(&mut self) -> (u64, u64) {
        let mut hasher = FxHasher::default();
        (self.calls.hash, self.calls.count).hash(&mut hasher);
        (self.watched.guest.machine.fingerprint(), hasher.finish())
    }

    pub fn snapshot(&mut self) -> Result<Snapshot> {
        let machine = self.watched.guest.machine.snapshot()?;
        self.cost += machine.size() / 8;
        Ok(Snapshot {
            machine,
            heap: self.watched.guest.heap.clone(),
            runtime: fork(&*self.watched.runtime)?,
            calls: self.calls.clone(),
            work: self.work,
        })
    }

    pub fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        (self.calls, self.work) = (snapshot.calls.clone(), snapshot.work);
        self.watched.restore(snapshot)
    }
}
