//! A run that its owner takes forward a piece at a time.

use std::ops::Range;

use jitrig_check::patch::{self, Patcher, Recorder};
use jitrig_check::roots::RunPolicy;
use jitrig_model::error::Result;
use jitrig_model::finding::Landing;
use jitrig_model::image::Image;
use jitrig_targets::CodeAddress;
use jitrig_vm::machine::Event;
use jitrig_vm::runtime::Runtime;
use jitrig_vm::{Guest, Halt, Observer};

use crate::case::Prepared;

/// Work that is surely enough for one instruction.
const STEP_WORK: u64 = 1000;
/// Work between two readings of a log of accesses, which bounds its size.
pub(crate) const SLICE: u64 = 100_000;

/// A schedule counts as endless this long after its last landing.
const WORK_AFTER_SCHEDULE: u64 = 1_000_000;

pub(crate) struct Replay<'a> {
    pub guest: Guest<'a>,
    runtime: Box<dyn Runtime>,
    budget: u64,
    /// The result, or what ended the run early.
    pub ending: Option<Result<String, Halt>>,
    /// What is left of a patch's schedule, and how often the first one's place has been passed.
    schedule: &'a [Landing],
    passes: u64,
    /// Whether the next instruction has had its landing.
    has_landed: bool,
    /// What memory holds again once the next instruction has found stale bytes there.
    held: Vec<(u64, Vec<u8>)>,
    /// If the run is a patcher's, which serves its own events.
    pub patcher: Option<Recorder>,
}

impl<'a> Replay<'a> {
    /// Stands before the first instruction of `image`, which runs in the case's runtime.
    pub fn new(
        case: &Prepared,
        image: &'a Image,
        policy: &'a RunPolicy,
        observer: Option<Observer>,
    ) -> Result<Self> {
        let mut runtime = (case.new_runtime)();
        let mut guest = policy.guest(image, &*runtime)?;
        guest.observer = observer;
        let ending = guest.start(&mut *runtime).err().map(Err);
        Ok(Replay { ending, ..Replay::of(guest, runtime) })
    }

    /// Stands before the first instruction of a patcher. `image` is [`Patcher::image_for`]'s.
    pub fn of_patcher(
        case: &Prepared,
        image: &'a Image,
        patcher: &Patcher,
        race: Option<&[usize]>,
    ) -> Result<Self> {
        let mut runtime = (case.new_runtime)();
        let mut guest = Guest::new(image, &*runtime, case.limits)?;
        patch::initialise(&mut guest, &mut *runtime)?;
        let mut recorder = Recorder::new(&mut guest, &mut *runtime, patcher)?;
        match race {
            Some(order) => recorder.begin_race(&mut guest, &mut *runtime, order)?,
            None => recorder.begin(&mut guest),
        }
        Ok(Replay { patcher: Some(recorder), ..Replay::of(guest, runtime) })
    }

    fn of(guest: Guest<'a>, runtime: Box<dyn Runtime>) -> Self {
        Replay {
            budget: guest.machine.limits.budget,
            guest,
            runtime,
            ending: None,
            patcher: None,
            schedule: &[],
            passes: 0,
            has_landed: false,
            held: Vec::new(),
        }
    }

    /// Lets the stores of a patch land as a finding says.
    pub fn keep_to(&mut self, schedule: &'a [Landing]) {
        self.schedule = schedule;
        if !schedule.is_empty() {
            self.set_stops([]);
        }
    }

    /// Makes a run pause before these instructions. It may pause elsewhere too.
    pub fn set_stops(&mut self, addresses: impl IntoIterator<Item = u64>) {
        let isa = self.guest.image.isa;
        let landings = self.schedule.iter().map(|landing| CodeAddress::new(isa, landing.pc).address());
        self.guest.machine.set_stop_addresses(landings.chain(addresses));
    }

    /// Writes what the next instruction is to see, or in a race goes to the patcher that runs it. Gives
    /// whether the schedule has to do with it.
    pub fn land(&mut self) -> bool {
        if let Some(Err(error)) =
            self.patcher.as_mut().map(|patcher| patcher.switch(&mut self.guest, &mut *self.runtime))
        {
            self.ending = Some(Err(error.into()));
        }
        let machine = &mut self.guest.machine;
        let next = self.schedule.first().filter(|next| next.pc == machine.pc().bits());
        if let Some(landing) = next.filter(|_| !self.has_landed) {
            (self.has_landed, self.passes) = (true, self.passes + 1);
            if self.passes > landing.passes {
                for (address, bytes) in &landing.writes {
                    machine.write_code(*address, bytes);
                }
                for (address, bytes) in &landing.stale {
                    self.held.push((
                        *address,
                        machine.memory().bytes_up_to(*address, bytes.len() as u64).to_vec(),
                    ));
                    machine.write_code(*address, bytes);
                }
                (self.schedule, self.passes) = (&self.schedule[1..], 0);
                if self.schedule.is_empty() {
                    self.budget = self.budget.min(machine.work() + WORK_AFTER_SCHEDULE);
                }
            }
        }
        self.has_landed
    }

    /// The bytes that the next instruction finds stale.
    pub fn stale(&self) -> Vec<Range<u64>> {
        self.held.iter().map(|(address, bytes)| *address..address + bytes.len() as u64).collect()
    }

    pub fn is_running(&self) -> bool {
        self.ending.is_none()
    }

    /// The next instruction's address, without the Thumb bit.
    pub fn address(&self) -> u64 {
        self.guest.machine.pc().address()
    }

    pub fn work(&self) -> u64 {
        self.guest.machine.work()
    }

    /// Runs to the next event, or for about this much work and gives `None`.
    pub fn run_for(&mut self, work: u64) -> Option<Event> {
        if self.patcher.is_some() || self.land() {
            return Some(self.step());
        }
        self.guest.machine.limits.budget = self.budget.min(self.work().saturating_add(work));
        let event = self.guest.machine.run();
        self.unless_sliced(event)
    }

    pub fn step(&mut self) -> Event {
        if let Some(patcher) = &mut self.patcher {
            self.ending = match patcher.step(&mut self.guest, &mut *self.runtime) {
                Ok(ending) => ending,
                Err(error) => Some(Err(error.into())),
            };
            return Event::Paused;
        }
        self.land();
        self.has_landed = false;
        self.guest.machine.limits.budget = self.budget.min(self.work() + STEP_WORK);
        let event = self.guest.machine.step();
        for (address, bytes) in self.held.drain(..) {
            self.guest.machine.write_code(address, &bytes);
        }
        self.unless_sliced(event).unwrap_or(Event::Paused)
    }

    fn unless_sliced(&self, event: Event) -> Option<Event> {
        (event != Event::BudgetSpent || self.work() >= self.budget).then_some(event)
    }

    /// Lets the runtime deal with an event, which may end the run.
    pub fn serve(&mut self, event: Event) {
        if self.patcher.is_none() {
            self.ending = self.guest.serve(&mut *self.runtime, event).transpose();
        }
    }

    /// [`Replay::run_for`], then [`Replay::serve`].
    pub fn advance(&mut self, work: u64) -> Option<Event> {
        let event = self.run_for(work)?;
        self.serve(event);
        Some(event)
    }

    /// Fails if the wall clock ended the run.
    pub fn check_clock(&self) -> Result<()> {
        match &self.ending {
            Some(Err(Halt::Error(error))) if self.guest.machine.limits.deadline_passed() => {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }
}
