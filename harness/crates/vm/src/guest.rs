//! One run of an image: the machine and the heap, as a runtime uses them.

use std::any::Any;
use std::borrow::Cow;
use std::rc::Rc;

use jitrig_model::error::{Error, Result};
use jitrig_model::finding::{Finding, Kind};
use jitrig_model::image::{Image, Segment, Symbol};
use jitrig_model::stack_map::StackMap;
use jitrig_targets::{Reg, RegSet};
use rustc_hash::FxHashSet;

use crate::heap::{Heap, WordKind};
use crate::machine::{AccessKind, Event, Fault, Limits, Machine, Registers, STACK_BYTES};
use crate::map_fault::MapFault;
use crate::monitor::{Barrier, Monitor, NoCollector};
use crate::runtime::Runtime;
use crate::signals::Parked;
use crate::spoil::{FILLER, Spoiler};
use crate::stack::Records;
use crate::{show, unloaded};

/// Why a run ended early.
#[derive(Clone, Debug)]
pub enum Halt {
    /// A symptom, which the check tries to explain by a stack map before it reports it.
    Symptom(Box<Finding>),
    /// A map was caught being wrong.
    MapFault(Box<MapFault>),
    /// The run cannot be judged.
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Halt::Error(error)
    }
}

impl From<Finding> for Halt {
    fn from(finding: Finding) -> Self {
        Halt::Symptom(Box::new(finding))
    }
}

/// The guest work that a call to the host counts as, so that a loop of them ends in good time.
const IMPORT_WORK: u64 = 400;

/// Looks at a guest as a visit begins, before anything is checked, poisoned or moved.
pub type Observer = Rc<dyn Fn(&mut Guest)>;

pub struct Guest<'a> {
    pub machine: Machine,
    /// With the code and records that the runtime has installed.
    pub image: Cow<'a, Image>,
    /// The image's [`jitrig_model::image::Convention::sp`], which a visit needs at every turn.
    pub sp: Reg,
    pub heap: Heap,
    /// References that the host holds. Moves update them.
    pub handles: Vec<u64>,
    pub observer: Option<Observer>,
    /// If set, gets each write barrier that is called.
    pub barrier_log: Option<Vec<Barrier>>,
    pub records: Records,
    /// Each takes the place of the record that the runtime adds for its return address.
    pub substitutes: Vec<(u64, StackMap)>,
    pub parked: Option<Parked>,
    /// `None` only while it is being called.
    monitor: Option<Box<dyn Monitor>>,
    visits: u64,
    /// Whether the visit in progress is an interrupt.
    pub(crate) is_interrupted: bool,
    /// The interrupts met so far that come between an exclusive load and its store.
    pub(crate) in_exclusive_pairs: FxHashSet<u64>,
    /// The whole run's. The machine's own may be that of a slice.
    budget: u64,
    /// See [`Runtime::missing_data`].
    missing_data: Option<Error>,
    /// The registers on entry to the call in progress, with sp as it must be after the return.
    entry: Registers,
    entry_pc: u64,
    pub(crate) entry_filler: Registers,
    pub spoiler: Spoiler,
    /// During a visit that is made as a call returns, the registers that may hold its results.
    pub results: RegSet,
    /// How many low bytes of the entry's result count, and whether they are signed.
    pub result_width: (u64, bool),
    /// The result's whole word, once there is one.
    pub result_word: Option<u64>,
    pub(crate) early_result: Option<String>,
    /// Calls to imports so far, and the last one: its index and return address.
    pub import_calls: u64,
    pub last_import: (usize, u64),
}

impl<'a> Guest<'a> {
    /// A guest that no check watches, until [`Guest::set_monitor`].
    pub fn new(image: &'a Image, runtime: &dyn Runtime, limits: Limits) -> Result<Self> {
        let abi = image.isa.abi();
        let mut machine = Machine::new(image)?;
        machine.limits = limits;
        let tagging = runtime.tagging();
        let fill = tagging.tagged(machine.memory().stack_fill());
        // Each half of an unwritten word must look like a compressed reference too.
        let high_half = tagging.compression.map(|_| abi.truncate(tagging.tagged(fill >> 32) << 32));
        machine.memory_mut().set_stack_fill(high_half.map_or(fill, |high| high | fill & u64::from(u32::MAX)));
        let cards = runtime.barrier_rules().cards;
        cards.into_iter().for_each(|cards| machine.memory_mut().map_cards(image.isa, cards));
        for n in abi.callee_saved_doubles.clone() {
            machine.set_lane(n * abi.lanes_per_register, FILLER + u64::from(n));
        }
        machine.watch_records(image.safepoints.iter().map(|record| record.address));
        let mut guest = Guest {
            heap: Heap::new(image.isa, tagging, cards, machine.memory_mut()),
            machine,
            image: Cow::Borrowed(image),
            sp: image.convention.sp,
            handles: Vec::new(),
            observer: None,
            barrier_log: None,
            substitutes: Vec::new(),
            parked: None,
            records: Records::new(&image.safepoints),
            monitor: Some(Box::new(NoCollector::default())),
            visits: 0,
            is_interrupted: false,
            in_exclusive_pairs: FxHashSet::default(),
            budget: limits.budget,
            missing_data: runtime.missing_data(image),
            entry: [0; Reg::LIMIT],
            entry_pc: 0,
            entry_filler: [0; Reg::LIMIT],
            spoiler: Spoiler::default(),
            results: RegSet::EMPTY,
            result_width: (abi.word, true),
            result_word: None,
            early_result: None,
            import_calls: 0,
            last_import: (0, 0),
        };
        guest.vary_spoiling(0);
        guest.entry_filler = *guest.machine.filler();
        guest.machine.fill(abi.registers().without(abi.sp));
        guest.machine.set_registers(&image.registers);
        Ok(guest)
    }

    pub fn set_monitor(&mut self, monitor: impl Monitor) {
        self.monitor = Some(Box::new(monitor));
    }

    /// The monitor, if it is of this type.
    pub fn monitor<M: Monitor>(&self) -> Option<&M> {
        (self.monitor.as_deref()? as &dyn Any).downcast_ref()
    }

    #[inline]
    pub(crate) fn with_monitor<T>(&mut self, tell: impl FnOnce(&mut dyn Monitor, &mut Self) -> T) -> T {
        let mut monitor = self.monitor.take().expect("a monitor does not call itself");
        let answer = tell(&mut *monitor, self);
        self.monitor = Some(monitor);
        answer
    }

    /// Sets up the runtime's first call.
    pub fn start(&mut self, runtime: &mut dyn Runtime) -> Result<(), Halt> {
        for write in &self.image.late_writes {
            self.machine.write_code(write.address, &write.old);
        }
        runtime.start(self)?;
        self.begin_call(runtime);
        Ok(())
    }

    fn begin_call(&mut self, runtime: &dyn Runtime) {
        for write in self.image.late_writes.iter().filter(|_| runtime.is_at_entry()) {
            self.machine.write_code(write.address, &write.new);
        }
        let abi = self.machine.abi();
        (self.entry, self.entry_pc) = (*self.machine.registers(), self.machine.pc().bits());
        if abi.link.is_none() {
            self.entry[abi.sp.index()] += abi.word;
        }
        self.with_monitor(|monitor, guest| monitor.call_begins(guest));
    }

    /// sp as it must be when the call in progress has returned.
    #[inline]
    pub fn stack_base(&self) -> u64 {
        self.entry[self.sp.index()]
    }

    /// Lets the monitor check the maps of every suspended frame, and move every object.
    #[inline]
    pub fn safepoint(&mut self, runtime: &dyn Runtime) -> Result<(), Halt> {
        self.visits += 1;
        self.machine.note_visit();
        let sp = self.machine.reg(self.sp);
        self.machine.memory_mut().grow_stack(sp);
        if let Some(observer) = self.observer.clone() {
            observer(self);
        }
        self.with_monitor(|monitor, guest| monitor.safepoint(guest, runtime))?;
        if !self.is_past_call() {
            self.machine.memory_mut().clean_cards();
        }
        Ok(())
    }

    /// Checks a record whose call has returned with no collection, as if one had come at its very end.
    fn visit_passed_record(&mut self, runtime: &mut dyn Runtime, popped: u64) -> Result<(), Halt> {
        let (abi, convention) = (self.machine.abi(), self.image.convention);
        runtime.before_collection(self);
        self.results = match convention.binds_every_function {
            // What an import has just spoilt is not the map's doing either.
            true => {
                let spoilt = abi.caller_saved().minus(self.machine.unfilled());
                spoilt | abi.result | abi.second_result | abi.result_lanes
            }
            // A compiler may return values in any register that it does not preserve.
            false => (abi.registers() | abi.lanes).minus(convention.callee_saved | abi.callee_saved_lanes),
        };
        let sp = self.machine.reg(convention.sp);
        self.machine.set_reg(convention.sp, sp - popped);
        self.safepoint(runtime)?;
        self.machine.set_reg(convention.sp, sp);
        self.results = RegSet::EMPTY;
        Ok(())
    }

    /// Whether the visit in progress is one that the code did not ask for.
    #[inline]
    pub fn is_past_call(&self) -> bool {
        !self.results.is_empty()
    }

    /// The registers, other than `except`, that point to where the heap is or was.
    #[inline]
    pub fn heap_like_registers(&self, except: RegSet) -> RegSet {
        let candidates = self.machine.unfilled().minus(except).iter();
        let found = candidates.filter(|&reg| self.heap.may_move(self.machine.reg(reg)));
        RegSet::of_general_bits(found.fold(0, |bits, reg| bits | 1 << reg.0))
    }

    /// Runs to the end and gives the result.
    pub fn run(&mut self, runtime: &mut dyn Runtime) -> Result<String, Halt> {
        loop {
            let event = self.machine.run_inline();
            if let Some(result) = self.serve(runtime, event)? {
                return Ok(result);
            }
        }
    }

    /// Runs until this many visits have been made, or to the end.
    pub fn run_to_visit(&mut self, runtime: &mut dyn Runtime, visit: u64) -> Result<(), Halt> {
        while self.visits < visit {
            let event = self.machine.run();
            if self.serve(runtime, event)?.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Deals with what the machine stopped for. Gives the result if the run is over.
    #[inline(always)]
    pub fn serve(&mut self, runtime: &mut dyn Runtime, event: Event) -> Result<Option<String>, Halt> {
        match event {
            Event::Import(import) if import < self.image.imports.len() => {
                let is_over = self.serve_import(runtime, import)?;
                Ok(if is_over { self.early_result.take() } else { None })
            }
            _ => self.serve_other(runtime, event),
        }
    }

    /// Gives whether the import has ended the run.
    #[inline(always)]
    fn serve_import(&mut self, runtime: &mut dyn Runtime, import: usize) -> Result<bool, Halt> {
        self.enter_import(import)?;
        let visits = self.visits;
        runtime.import(self, import)?;
        if self.early_result.is_some() {
            self.end_early(runtime, self.visits > visits)?;
        }
        Ok(self.early_result.is_some())
    }

    /// Makes the checks that a return would have brought, had the import not ended the run.
    #[cold]
    fn end_early(&mut self, runtime: &mut dyn Runtime, was_visited: bool) -> Result<(), Halt> {
        if !was_visited && self.record_at(self.innermost()).is_some() {
            self.visit_passed_record(runtime, 0)?;
        }
        self.with_monitor(|monitor, guest| monitor.call_ends(guest, runtime))
    }

    fn serve_other(&mut self, runtime: &mut dyn Runtime, event: Event) -> Result<Option<String>, Halt> {
        match event {
            Event::Paused => Ok(None),
            Event::PassedRecord { popped } => self.visit_passed_record(runtime, popped.into()).map(|()| None),
            Event::Returned => {
                self.check_preserved_registers()?;
                self.with_monitor(|monitor, guest| monitor.call_ends(guest, runtime))?;
                let result = runtime.returned(self)?;
                if result.is_none() {
                    self.begin_call(runtime);
                }
                Ok(result)
            }
            Event::Interrupt => self.interrupt(runtime).map(|()| None),
            _ => self.trap(event).map(|()| None).ok_or_else(|| self.halt_for(event)),
        }
    }

    #[inline(always)]
    fn enter_import(&mut self, import: usize) -> Result<(), Halt> {
        let abi = self.machine.abi();
        self.machine.charge(IMPORT_WORK);
        let left = self.machine.leave_function();
        self.import_calls += 1;
        self.last_import = (import, self.machine.pc().address());
        let sp = self.machine.reg(abi.sp);
        if left.is_none() || abi.enforces_stack_alignment && sp & (abi.stack_alignment - 1) != 0 {
            let cause = left.map_or("outside the stack", |()| "misaligned, which faults on real hardware");
            return Err(self.called_with_bad_sp(import, cause, sp));
        }
        Ok(())
    }

    #[cold]
    fn called_with_bad_sp(&self, import: usize, cause: &str, sp: u64) -> Halt {
        let name = &self.image.imports[import];
        self.fault_in_import(Kind::Crash, format!("`{name}` is called with sp {cause} ({sp:#x})"))
    }

    fn check_preserved_registers(&self) -> Result<(), Halt> {
        let (abi, convention) = (self.machine.abi(), self.image.convention);
        let changed = |reg: &Reg| {
            let before = self.entry[reg.index()];
            self.machine.reg(*reg) != before && !self.heap.is_heap_like(before)
        };
        let follows_c = convention.callee_saved == abi.callee_saved;
        let double = |n: &u8| follows_c && self.machine.double(*n) != FILLER + u64::from(*n);
        let register =
            convention.callee_saved.with(abi.sp).iter().find(changed).map(|reg| show::register(abi, reg));
        let Some(name) =
            register.or_else(|| abi.callee_saved_doubles.clone().find(double).map(|n| format!("d{n}")))
        else {
            return Ok(());
        };
        Err(show::clobbered_register(self, self.entry_pc, name).into())
    }

    /// What an event means that no runtime can serve.
    pub fn halt_for(&self, event: Event) -> Halt {
        let pc = self.machine.pc().address();
        let here = self.image.symbols.describe(pc);
        let crash =
            |what: String| Halt::from(show::finding_at(self, Kind::Crash, pc, format!("{here} {what}")));
        match event {
            Event::Fault(Fault::Access { kind: AccessKind::Fetch, .. }) | Event::Import(_) => {
                let message = format!("the code jumps to {pc:#x}, where there is no code");
                match self.machine.last_block_watched().and_then(|end| show::instruction_ending_at(self, end))
                {
                    Some(jump) => show::finding_at(self, Kind::Crash, jump, message).into(),
                    None => Finding::new(Kind::Crash, message).into(),
                }
            }
            Event::Fault(Fault::Access { kind, page, mapped }) => {
                if let Some(error) = self.undefined_variable(&here, page) {
                    return error.into();
                }
                let stack = self.machine.memory().stack();
                let verb = if kind == AccessKind::Read { "reads" } else { "writes" };
                crash(if (stack.start - (1 << 20)..stack.start).contains(&page) {
                    format!("overflows the stack of {} MiB", STACK_BYTES >> 20)
                } else {
                    let state = if mapped { "read-only" } else { "unmapped" };
                    format!("{verb} {state} memory, in the page at {page:#x}")
                })
            }
            Event::Fault(Fault::UndefinedInstruction) => crash("is an undefined instruction".into()),
            Event::Fault(Fault::PastEnd) => {
                let call = show::instruction_ending_at(self, pc).unwrap_or(pc);
                let place = self.image.symbols.describe(call);
                let message = format!("the call at {place} returns, and its function has no code after it");
                let help = "the compiler took the callee never to return; if it is an import, describe it with `returns = \"never\"`";
                show::finding_at(self, Kind::Crash, call, message).with_help(help).into()
            }
            Event::Breakpoint => match unloaded::unloaded(&self.image, &self.machine, event) {
                Some(error) => error.into(),
                None => crash("is a breakpoint".into()),
            },
            Event::BudgetSpent => {
                let message =
                    format!("the run is still at {here} after its budget of {} instructions", self.budget);
                let help = "if the run is only long, raise the budget with `--budget` or the case's `budget`";
                show::finding_at(self, Kind::Timeout, pc, message).with_help(help).into()
            }
            Event::SystemCall => {
                Error::new(format_args!("not checkable: there is a system call before {here}")).into()
            }
            Event::Unreliable => {
                let text = self
                    .machine
                    .instruction_at(self.machine.pc())
                    .map(|instruction| instruction.text())
                    .unwrap_or_default();
                Error::new(format_args!(
                    "not checkable: {here} executes `{text}`, which Unicorn lacks or gets wrong; compile without it, or without its extension"
                ))
                .into()
            }
            Event::DeadlinePassed => {
                Error::new("stopped by the wall clock, with no verdict; see --timeout").into()
            }
            Event::Fault(Fault::Trap)
            | Event::Returned
            | Event::PassedRecord { .. }
            | Event::Paused
            | Event::Interrupt => crash("raises a processor exception".into()),
        }
    }

    /// The error for a use of `address`, if that is or lies near a variable that no file defines.
    pub(crate) fn undefined_variable(&self, user: &str, address: u64) -> Option<Error> {
        let known = self.missing_data.clone().filter(|_| unloaded::AROUND_IMPORTS.contains(&address));
        known.or_else(|| unloaded::undefined_variable(&self.image, user, address))
    }

    /// A word as a result: a signed number, or the object's number, which no move changes.
    pub fn result_text(&mut self, word: u64) -> String {
        let (abi, (bytes, is_signed)) = (self.machine.abi(), self.result_width);
        // An entry that returns nothing leaves whatever its last import did.
        let result = abi.result.index();
        let word = if word == self.machine.filler()[result] { self.entry_filler[result] } else { word };
        self.result_word = Some(word);
        match self.heap.classify(self.machine.memory(), word) {
            WordKind::Object(index) | WordKind::Interior(index) if bytes == abi.word => {
                format!("object {}", self.heap.objects[index].id)
            }
            _ => show::low_bytes(word, bytes, is_signed),
        }
    }

    /// Adds code or data, with its names and records, to the running image.
    pub fn install(
        &mut self,
        segment: Segment,
        symbols: Vec<Symbol>,
        safepoints: Vec<StackMap>,
    ) -> Result<()> {
        self.machine.load(&segment)?;
        let image = self.image.to_mut();
        image.segments.push(segment);
        symbols.into_iter().for_each(|symbol| image.symbols.add(symbol));
        self.add_safepoints(safepoints);
        Ok(())
    }

    /// Adds records. One for an address that has a record replaces it.
    pub fn add_safepoints(&mut self, safepoints: Vec<StackMap>) {
        for safepoint in safepoints {
            let safepoint = match self.substitutes.iter().find(|(address, _)| *address == safepoint.address) {
                Some((_, substitute)) => substitute.clone(),
                _ => safepoint,
            };
            self.machine.watch_records([safepoint.address]);
            self.records.add(&mut self.image.to_mut().safepoints, safepoint);
        }
    }

    /// Tells the check that the host has rebuilt frames. It tells the machine of their calls itself.
    pub fn frames_rewritten(&mut self) {
        self.with_monitor(|monitor, _| monitor.frames_rewritten());
    }

    /// Safepoint visits so far.
    #[inline]
    pub fn visits(&self) -> u64 {
        self.visits
    }

    /// The record for a frame that is suspended at this return address.
    pub fn record_at(&self, pc: u64) -> Option<&StackMap> {
        self.records.at(pc).map(|n| &self.image.safepoints[n])
    }

    /// How many visits have moved every object.
    pub fn moves(&self) -> u64 {
        self.heap.moves()
    }
}
