//! The thread whose code is patched: it can pause at chosen instructions, and go back.

mod learning;

use std::ops::Range;

use jitrig_targets::{CodeAddress, Instruction, RegSet};
use rustc_hash::FxHashSet;

use super::behaviour::{Behaviour, Calls, Ending};
use super::byte_set::ByteSet;
use super::plan::Patch;
use super::reference_runs::DataUse;
use super::steps::MAX_RUN;
use jitrig_model::error::{Error, Result};
use jitrig_model::image::Image;
use jitrig_model::stack_map::Location;
use jitrig_vm::machine::{self, AccessKind, Event, Executed, Limits, MemoryAccess};
use jitrig_vm::runtime::{NewRuntime, Runtime};
use jitrig_vm::{Guest, Halt, Heap};
use learning::Learning;

/// Work between two readings of the logs.
const SLICE: u64 = 100_000;
/// How much slower a watched instruction is, and what a pause costs, in units of work.
const WATCHED_COST: u64 = 20;
const PAUSE_COST: u64 = 1000;
/// About what it costs to start a second engine.
const ENGINE_COST: u64 = 1_000_000;

pub(super) struct Snapshot {
    machine: machine::Snapshot,
    heap: Heap,
    runtime: Box<dyn Runtime>,
    calls: Calls,
    work: u64,
    safepoints: u64,
}

/// What the thread has done since it was last asked.
#[derive(Default)]
pub(super) struct Log {
    pub executed: Vec<Executed>,
    pub accesses: Vec<MemoryAccess>,
    /// The call to an import that it ends in.
    pub import: Option<ImportCall>,
}

pub(super) struct ImportCall {
    /// The registers that hold its arguments.
    pub arguments: RegSet,
    /// What it copies, and where to.
    pub copies: Option<(Range<u64>, u64)>,
}

/// Equal for two states only if they behave alike under equal views.
pub(super) type Fingerprint = [u64; 3];

struct Runner<'a> {
    guest: Guest<'a>,
    runtime: Box<dyn Runtime + 'a>,
}

pub(super) struct Thread<'a> {
    image: &'a Image,
    new_runtime: NewRuntime<'a>,
    limits: Limits,
    /// Pauses and logs accesses, which makes it slow.
    watched: Runner<'a>,
    /// Takes over when nothing is left to watch, once that pays.
    fast: Option<Runner<'a>>,
    written: ByteSet,
    /// The written bytes that the thread never stores to, which its view therefore decides.
    decided: Vec<Range<u64>>,
    /// The imports whose calls are no behaviour.
    benign: Vec<usize>,
    /// The code in which each instruction is a safepoint.
    interruptible: ByteSet,
    learning: Option<Learning>,
    log: Log,
    calls: Calls,
    safepoints: u64,
    /// Of all runs so far.
    pub data_use: DataUse,
    /// The work of this run, and how much it may take.
    pub work: u64,
    pub budget: u64,
    /// Where runs have spent their budget, and were then given longer in vain.
    endless_loops: FxHashSet<u64>,
    /// What all runs together have cost.
    pub cost: u64,
}

impl Snapshot {
    pub fn size(&self) -> u64 {
        self.machine.size()
    }
}

fn fork(runtime: &dyn Runtime) -> Result<Box<dyn Runtime>> {
    (runtime.fork()).ok_or_else(|| Error::new("a patch cannot be checked under this runtime"))
}

/// The machine looks at the clock only after much work, and single steps take little.
pub(super) fn check_clock(guest: &Guest) -> Result<()> {
    match guest.machine.limits.deadline_passed().then(|| guest.halt_for(Event::DeadlinePassed)) {
        Some(Halt::Error(error)) => Err(error),
        _ => Ok(()),
    }
}

/// Runs the runtime's initialisers, and leaves the guest about to run the entry.
pub fn initialise(guest: &mut Guest, runtime: &mut dyn Runtime) -> Result<()> {
    let mut run = || {
        guest.start(runtime)?;
        while !runtime.is_at_entry() {
            let event = guest.machine.run();
            guest.serve(runtime, event)?;
        }
        Ok(())
    };
    run().map_err(|halt| match halt {
        Halt::Error(error) => error,
        _ => Error::new("the runtime cannot start the entry"),
    })
}

impl<'a> Runner<'a> {
    /// Until the run ends, or the machine's work comes to `end`.
    fn run_until(&mut self, end: u64, mut calls: Calls, benign: &[usize]) -> Result<Behaviour> {
        self.guest.machine.limits.budget = end;
        while self.guest.machine.work() < end {
            let event = self.guest.machine.run();
            if let Some(ending) = self.serve(event, &mut calls, benign)? {
                return Ok(Behaviour { ending, calls });
            }
        }
        Ok(Behaviour { ending: Ending::Timeout, calls })
    }

    fn new(image: &'a Image, new_runtime: NewRuntime<'a>, limits: Limits) -> Result<Self> {
        let mut runtime = new_runtime();
        let mut guest = Guest::new(image, &*runtime, limits)?;
        initialise(&mut guest, &mut *runtime)?;
        guest.machine.allow_snapshots();
        Ok(Runner { guest, runtime })
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.runtime = fork(&*snapshot.runtime)?;
        self.guest.frames_rewritten();
        self.guest.heap.clone_from(&snapshot.heap);
        self.guest.machine.restore(&snapshot.machine)
    }

    /// The machine stands at this import.
    fn import_call(&self, import: usize) -> Option<ImportCall> {
        let (image, abi) = (&self.guest.image, self.guest.image.isa.abi());
        let (name, args) = (image.imports.get(import)?, self.runtime.signature(image, import)?.args);
        let copies = name.contains("memcpy") || name.contains("memmove");
        let register = |at| if let Location::Register(reg) = at { Some(reg) } else { None };
        let [to, from, size] = [0, 1, 2].map(|n| self.guest.machine.reg(abi.args[n]));
        Some(ImportCall {
            arguments: args.iter().filter_map(|arg| register(arg.at)).collect(),
            copies: copies.then(|| (from..from.saturating_add(size), to)),
        })
    }

    /// Deals with what the machine stopped for.
    fn serve(&mut self, event: Event, calls: &mut Calls, benign: &[usize]) -> Result<Option<Ending>> {
        let guest = &mut self.guest;
        if let Event::Import(import) = event
            && let Some(name) = guest.image.imports.get(import).filter(|_| !benign.contains(&import))
        {
            let args =
                self.runtime.signature(&guest.image, import).into_iter().flat_map(|signature| signature.args);
            calls.add(name, &Vec::from_iter(args.map(|arg| guest.entry_arg(&arg))));
        }
        let pc = guest.machine.pc().address();
        Ok(match event {
            Event::BudgetSpent => None,
            Event::Breakpoint => Some(Ending::Breakpoint { pc }),
            _ => match guest.serve(&mut *self.runtime, event) {
                Ok(result) => result.map(Ending::Returned),
                Err(Halt::Error(error)) if event == Event::DeadlinePassed => return Err(error),
                Err(Halt::Error(error)) => Some(Ending::Unjudged(error.to_string())),
                Err(Halt::Symptom(finding)) => Some(Ending::Fault(finding.message)),
                Err(Halt::MapFault(_)) => Some(Ending::Fault("a stack map is wrong".to_owned())),
            },
        })
    }
}

impl<'a> Thread<'a> {
    /// A thread at the entry, which notes its uses of what `patch` writes as data.
    pub fn new(image: &'a Image, new_runtime: NewRuntime<'a>, limits: Limits, patch: &Patch) -> Result<Self> {
        let mut watched = Runner::new(image, new_runtime, limits)?;
        watched.guest.machine.log_accesses();
        let is_benign = |&import: &usize| patch.benign.contains(&image.imports[import]);
        Ok(Thread {
            image,
            new_runtime,
            limits,
            watched,
            fast: None,
            written: patch.written(),
            decided: Vec::new(),
            benign: (0..image.imports.len()).filter(is_benign).collect(),
            interruptible: ByteSet::default(),
            learning: None,
            log: Log::default(),
            calls: Calls::default(),
            safepoints: 0,
            data_use: DataUse::default(),
            work: 0,
            budget: limits.budget,
            endless_loops: FxHashSet::default(),
            cost: 0,
        })
    }

    /// Sets where it pauses, each with a rank, and leaves what a view decides out of fingerprints.
    pub fn watch(&mut self, stops: impl IntoIterator<Item = (u64, usize)>) {
        self.watched.guest.machine.set_ranked_stops(stops);
        self.stop_learning();
        self.decided = self.written.without(&self.data_use.stored).runs().collect();
    }

    /// Lets it pass the stops of a lower rank.
    pub fn pause_from_rank(&mut self, rank: usize) {
        self.watched.guest.machine.pause_from_rank(rank);
    }

    pub fn log_instructions(&mut self, is_on: bool) {
        self.watched
            .guest
            .machine
            .log_instructions(is_on || self.learning.is_some() || !self.interruptible.is_empty());
    }

    /// Makes each arrival at an interruptible instruction of `image` count as a safepoint.
    pub fn count_interrupts(&mut self, image: &Image) {
        self.interruptible = image.interruptible.iter().map(|range| range.code.clone()).collect();
        self.log_instructions(false);
    }

    /// How many safepoints of that kind the last slice has come to.
    fn interrupts(&self) -> u64 {
        let mut ran = self.log.executed.iter().map(|ran| ran.pc);
        let last = (ran.next().is_some() || self.log.import.is_some()).then(|| self.pc());
        let is_interruptible =
            |&pc: &u64| self.interruptible.contains(CodeAddress::new(self.image.isa, pc).address());
        if self.interruptible.is_empty() {
            0
        } else {
            ran.chain(last).filter(is_interruptible).count() as u64
        }
    }

    /// The log of the last slice.
    pub fn take_log(&mut self) -> Log {
        std::mem::take(&mut self.log)
    }

    /// With the Thumb bit.
    pub fn pc(&self) -> u64 {
        self.watched.guest.machine.pc().bits()
    }

    pub fn address(&self) -> u64 {
        CodeAddress::new(self.image.isa, self.pc()).address()
    }

    /// Whether the next instruction is in a Thumb `it` block.
    pub fn is_in_it_block(&self) -> bool {
        self.watched.guest.machine.it_state().is_inside()
    }

    pub fn instruction_at(&self, pc: u64) -> Option<Instruction> {
        self.watched.guest.machine.instruction_at(CodeAddress::new(self.image.isa, pc))
    }

    /// How many safepoints this run has passed.
    pub fn safepoints(&self) -> u64 {
        self.safepoints
    }

    pub fn read(&self, range: &Range<u64>) -> Vec<u8> {
        self.watched.guest.machine.memory().bytes_up_to(range.start, range.end - range.start).to_vec()
    }

    pub fn write(&mut self, writes: &[(u64, Vec<u8>)]) -> Result<()> {
        writes.iter().try_for_each(|(address, bytes)| self.write_at(*address, bytes))
    }

    /// Lands the whole patch.
    pub fn apply(&mut self, patch: &Patch) -> Result<()> {
        patch.writes().try_for_each(|(_, write)| self.write_at(write.address, &write.bytes))
    }

    fn write_at(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let written = self.watched.guest.machine.write_code(address, bytes);
        written.ok_or_else(|| Error::new(format_args!("{address:#x} is outside the image")))
    }

    /// Lets the next instruction run even if it is at a stop.
    pub fn pass_stop(&mut self) {
        self.watched.guest.machine.pass_stop();
    }

    /// Runs past this stop to the next. `None` at a stop.
    pub fn advance(&mut self) -> Result<Option<Ending>> {
        self.advance_until(u64::MAX, |_| Ok(()))
    }

    /// Likewise, but pauses anywhere once the run has taken `work`. Each slice's log goes to `read`.
    pub fn advance_until(
        &mut self,
        work: u64,
        mut read: impl FnMut(&Log) -> Result<()>,
    ) -> Result<Option<Ending>> {
        self.pass_stop();
        loop {
            let (event, ending) = self.run(Some(work.saturating_sub(self.work).clamp(1, SLICE)))?;
            read(&self.log)?;
            let ending = self.or_timeout(ending);
            if event == Event::Paused || ending.is_some() || self.work >= work {
                return Ok(ending);
            }
        }
    }

    /// Runs to the next event, or for about this much work.
    pub fn run_slice(&mut self, work: u64) -> Result<Option<Ending>> {
        let ending = self.run(Some(work.min(SLICE)))?.1;
        Ok(self.or_timeout(ending))
    }

    /// Runs one instruction, which finds `stale` in place of what memory holds.
    pub fn step_with(&mut self, stale: &[(u64, Vec<u8>)]) -> Result<Option<Ending>> {
        let held = |(at, bytes): &(u64, Vec<u8>)| (*at, self.read(&(*at..at + bytes.len() as u64)));
        let held: Vec<_> = stale.iter().map(held).collect();
        self.write(stale)?;
        let ending = self.run(None)?.1;
        self.write(&held)?;
        Ok(self.or_timeout(ending))
    }

    /// Runs for this much work, or else one instruction.
    fn run(&mut self, work: Option<u64>) -> Result<(Event, Option<Ending>)> {
        check_clock(&self.watched.guest)?;
        let visits = self.watched.guest.visits();
        let machine = &mut self.watched.guest.machine;
        let before = machine.work();
        machine.limits.budget = before + work.unwrap_or(SLICE);
        let event = if work.is_some() { machine.run() } else { machine.step() };
        self.log = Log { executed: machine.take_executed(), accesses: machine.take_accesses(), import: None };
        if let Event::Import(import) = event {
            self.log.import = self.watched.import_call(import);
        }
        for access in self.log.accesses.iter().filter(|access| self.written.overlaps(&access.range())) {
            self.data_use.users.insert(access.pc);
            self.data_use.bytes.insert(access.range());
            if access.kind == AccessKind::Write {
                self.data_use.stored.insert(access.range());
            }
        }
        let pc = self.pc();
        self.learn_from_log();
        let ending = self.watched.serve(event, &mut self.calls, &self.benign)?;
        self.learn_from_event(event, pc, ending.as_ref());
        let work = self.watched.guest.machine.work() - before;
        self.safepoints += self.watched.guest.visits() - visits + self.interrupts();
        (self.work, self.cost) = (self.work + work, self.cost + work * WATCHED_COST + PAUSE_COST);
        Ok((event, ending))
    }

    /// Runs to the end with no more stops. The thread is good only for a restore afterwards.
    pub fn finish(&mut self) -> Result<Behaviour> {
        self.pause_from_rank(usize::MAX);
        while self.fast.is_none() && self.cost < ENGINE_COST {
            if let Some(ending) = self.run_slice(ENGINE_COST / WATCHED_COST)? {
                return Ok(self.behaviour(ending));
            }
        }
        let behaviour = self.run_ahead(self.budget)?;
        let overdue = self.fast.as_ref().filter(|_| behaviour.ending == Ending::Timeout);
        match overdue.map(|fast| fast.guest.machine.pc().bits()) {
            Some(pc) if self.extends_budget(pc) => self.run_ahead(self.budget),
            _ => Ok(behaviour),
        }
    }

    /// How the run would end within `budget` if memory stayed as it is. The thread does not move.
    fn run_ahead(&mut self, budget: u64) -> Result<Behaviour> {
        let here = self.snapshot()?;
        let fast = match &mut self.fast {
            Some(fast) => fast,
            none => none.insert(Runner::new(self.image, self.new_runtime, self.limits)?),
        };
        fast.restore(&here)?;
        let start = fast.guest.machine.work();
        let behaviour = fast.run_until(start + budget.saturating_sub(self.work), here.calls, &self.benign)?;
        self.cost += fast.guest.machine.work() - start;
        Ok(behaviour)
    }

    /// A path that only a mixture takes may be far longer than the old run and the new. So the first run to
    /// spend its budget at `pc` is tried for as long as any may take, and if it then ends, all get that long.
    fn extends_budget(&mut self, pc: u64) -> bool {
        let (longest, cost) = (self.limits.budget.min(MAX_RUN), self.cost);
        if self.budget >= longest || !self.endless_loops.insert(pc) {
            return false;
        }
        let ending = self.run_ahead(longest).map(|behaviour| behaviour.ending);
        self.cost = cost;
        if !matches!(ending, Err(_) | Ok(Ending::Timeout | Ending::Unjudged(_))) {
            self.budget = longest;
        }
        self.budget == longest
    }

    fn or_timeout(&mut self, ending: Option<Ending>) -> Option<Ending> {
        ending.or_else(|| {
            (self.work >= self.budget && !self.extends_budget(self.pc())).then_some(Ending::Timeout)
        })
    }

    pub fn behaviour(&self, ending: Ending) -> Behaviour {
        Behaviour { ending, calls: self.calls.clone() }
    }

    /// The written bytes that the next instruction would use as data, after these writes.
    pub fn try_instruction(&mut self, writes: &[(u64, Vec<u8>)]) -> Result<Vec<Range<u64>>> {
        let here = self.snapshot()?;
        self.write(writes)?;
        let machine = &mut self.watched.guest.machine;
        machine.limits.budget = machine.work() + SLICE;
        machine.step();
        machine.take_executed();
        let used = machine.take_accesses().into_iter().map(|access| access.range());
        let mut used: Vec<_> = used.filter(|range| self.written.overlaps(range)).collect();
        used.dedup();
        self.restore(&here)?;
        Ok(used)
    }

    /// Leaves out what is dead, if it has been told to.
    pub fn fingerprint(&mut self) -> Fingerprint {
        let pc = self.pc();
        let Some(dead) = self.learning.as_mut().and_then(|learning| learning.ignored_at(pc)) else {
            let [core, memory] = self.state_fingerprint();
            return [core, memory, self.calls.digest()];
        };
        let machine = &mut self.watched.guest.machine;
        let bytes: Vec<_> =
            ByteSet::from_iter(dead.bytes.runs().chain(self.decided.iter().cloned())).runs().collect();
        [
            machine.core_fingerprint(dead.registers, &bytes),
            machine.memory_fingerprint(&bytes),
            self.calls.digest(),
        ]
    }

    /// Of all its state, but for the calls that it has made and its [`Thread::readings`].
    pub fn state_fingerprint(&mut self) -> [u64; 2] {
        let machine = &mut self.watched.guest.machine;
        [machine.core_fingerprint(RegSet::EMPTY, &[]), machine.memory_fingerprint(&self.decided)]
    }

    /// Most readings of a clock decide nothing, and to tell schedules apart by them would swamp a search.
    pub fn readings(&self) -> u64 {
        self.watched.guest.machine.readings()
    }

    pub fn calls_digest(&self) -> u64 {
        self.calls.digest()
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
            safepoints: self.safepoints,
        })
    }

    pub fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        (self.calls, self.work, self.safepoints) =
            (snapshot.calls.clone(), snapshot.work, snapshot.safepoints);
        self.watched.restore(snapshot)
    }
}
