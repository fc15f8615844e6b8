//! Runs a user's patcher an instruction at a time, and writes down its steps.

mod atomics;
mod caches;
mod instructions;
mod kernel;
mod library;
mod memory;
pub(super) mod race;
mod race_replay;

use std::collections::BTreeMap;
use std::ops::Range;

use jitrig_model::error::Result;
use jitrig_model::finding::Kind;
use jitrig_model::image::layout::PAGE;
use jitrig_model::image::{Access, Image, Segment};
use jitrig_targets::patch::rules::SwapProfile;
use jitrig_vm::machine::{AccessKind, Event, Fault, Limits, MemoryAccess};
use jitrig_vm::runtime::{NewRuntime, Runtime};
use jitrig_vm::{Guest, Halt};

use super::byte_set::{ByteSet, overlap};
use super::order::Writes;
use super::plan::Step;
use super::thread::{check_clock, initialise};
use caches::Caches;
use kernel::Process;
pub use library::{NAMES as PATCHER_LIBRARY, allocates, maps_pages};
use race_replay::RaceReplay;
pub use race_replay::RaceStep;

/// How far above the code its second, writable mapping lies. An offset computed from there must
/// not wrap to the right one, so this is an odd number of pages.
pub const ALIAS_DISTANCE: u64 = 0x3012_3000;
const ERRNO_BYTES: u64 = 4;
pub(super) const MAX_INSTRUCTIONS: u64 = 2_000_000;

#[derive(Clone, Debug)]
pub struct PatcherCall {
    pub function: u64,
    pub args: Vec<u64>,
}

/// Who patches, and the system that they run on.
#[derive(Clone, Debug)]
pub struct Patcher {
    /// The patcher, and its rival if it has one. With none, the entry's own thread patches.
    pub calls: Vec<PatcherCall>,
    /// What the first must return.
    pub returns: Option<String>,
    /// Functions of its objects that run first.
    pub constructors: Vec<u64>,
    /// Zeroed data of the image, which holds `errno` and then what it allocates.
    pub arena: Range<u64>,
    /// Zeroed pages of the image, which `mmap` gives out.
    pub mappable: Range<u64>,
    /// Bytes in a cache line.
    pub line: u64,
    /// Code is read-only until the patcher changes that.
    pub is_protected: bool,
    pub has_alias: bool,
    pub profile: SwapProfile,
}

#[derive(Default)]
pub(super) struct Recording {
    pub steps: Vec<Step>,
    /// The bytes that they write.
    written: usize,
    pub loaded: ByteSet,
    /// Each page that it made unexecutable for a while, and how many steps it had taken by the end of that.
    pub was_unexecutable: Vec<(u64, usize)>,
    /// Whether it flushed by hand and has run no `isb` since.
    pub lacks_refetch: bool,
    /// Why the first cache maintenance that did not count did not.
    pub futile: Option<String>,
    /// Likewise for the first `membarrier` that was no sync.
    pub futile_sync: Option<String>,
    /// What each call returned.
    pub results: Vec<String>,
    pub failure: Option<Failure>,
    pub process: Process,
}

/// Why a patcher did not return.
#[derive(Clone)]
pub(super) struct Failure {
    pub kind: Kind,
    pub pc: u64,
    pub what: String,
}

/// What came of one instruction of a patcher.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    Ran,
    /// It stands at a lock that is held.
    Blocked,
    Returned,
    Failed,
}

/// What a patcher has done so far.
pub struct Recorder {
    patcher: Patcher,
    pub(super) recording: Recording,
    caches: Caches,
    /// Whether each page was writable before its protection was first set.
    first_writable: BTreeMap<u64, bool>,
    /// The index of the step after its last release, until a barrier comes.
    after_release: Option<usize>,
    /// How many instructions it has run.
    ran: u64,
    /// The last instruction of the patcher's own.
    pc: u64,
    /// What its last instruction loaded and stored, and the import that it called.
    accesses: Vec<MemoryAccess>,
    import: Option<usize>,
    /// Whether it has used something that only a patcher's system has.
    pub(super) has_left_runtime: bool,
    /// Whether its last instruction was a compare-and-swap that failed.
    has_missed: bool,
    /// `errno` and the thread-local data, as each patcher first finds its own.
    private: Writes,
    race: Option<Box<RaceReplay>>,
}

/// A recorder with the guest that it runs in.
pub(super) struct Turn<'a, 'image> {
    pub state: &'a mut Recorder,
    pub guest: &'a mut Guest<'image>,
    pub runtime: &'a mut dyn Runtime,
}

impl Patcher {
    /// A flush that the code defines is under test, and no service stands in for it.
    pub fn image_for(&self, image: &Image) -> Image {
        let mut image = image.clone();
        let is_flush = |import: usize| matches!(&*image.imports[import], "flush_icache" | "__clear_cache");
        image.overrides.retain(|&(_, import)| !is_flush(import));
        image
    }
}

/// Runs `work` on a guest whose initialisers and constructors have run.
pub(super) fn with_turn<T>(
    image: &Image,
    new_runtime: NewRuntime,
    patcher: &Patcher,
    limits: Limits,
    work: impl FnOnce(&mut Turn) -> Result<T>,
) -> Result<(T, Recorder)> {
    let (image, mut runtime) = (patcher.image_for(image), new_runtime());
    let mut guest = Guest::new(&image, &*runtime, limits)?;
    initialise(&mut guest, &mut *runtime)?;
    let mut state = Recorder::new(&mut guest, &mut *runtime, patcher)?;
    let found = work(&mut Turn { state: &mut state, guest: &mut guest, runtime: &mut *runtime })?;
    Ok((found, state))
}

/// The patcher's calls, one after the other.
pub(super) fn record(
    image: &Image,
    new_runtime: NewRuntime,
    patcher: &Patcher,
    limits: Limits,
) -> Result<Recording> {
    let calls = |turn: &mut Turn| patcher.calls.iter().try_for_each(|call| turn.run(call));
    Ok(with_turn(image, new_runtime, patcher, limits, calls)?.1.recording)
}

impl Recorder {
    /// Sets the patcher's system up in a guest that is about to run the entry, and runs the constructors.
    pub fn new(guest: &mut Guest, runtime: &mut dyn Runtime, patcher: &Patcher) -> Result<Recorder> {
        let (image, machine) = (&guest.image, &mut guest.machine);
        for code in image.segments.iter().filter(|segment| segment.access.execute) {
            let sections =
                Vec::from_iter(image.code_sections.iter().filter(|one| overlap(one, &code.range())).cloned());
            let access = Access { write: !patcher.is_protected, execute: true };
            for section in if sections.is_empty() { vec![code.range()] } else { sections } {
                machine.memory_mut().protect(section, access);
            }
            if patcher.has_alias {
                let bytes = machine.memory().bytes_up_to(code.address, code.size).to_vec();
                machine.load(&Segment {
                    size: code.size,
                    ..Segment::new(code.address + ALIAS_DISTANCE, bytes, Access::DATA)
                })?;
            }
        }
        machine.allow_snapshots();
        machine.log_accesses();
        let mut state = Recorder {
            patcher: patcher.clone(),
            recording: Recording::default(),
            caches: Caches::new(patcher.line),
            first_writable: BTreeMap::new(),
            after_release: None,
            ran: 0,
            pc: 0,
            accesses: Vec::new(),
            import: None,
            has_left_runtime: false,
            has_missed: false,
            private: Vec::new(),
            race: None,
        };
        if !patcher.calls.is_empty() {
            machine.leave_function();
            let mut turn = Turn { state: &mut state, guest, runtime };
            for &function in &patcher.constructors {
                turn.run(&PatcherCall { function, args: Vec::new() })?;
            }
            state.recording.results.clear();
            let local = guest.image.thread_pointer.and_then(|pointer| guest.image.segment_at(pointer));
            let errno = patcher.arena.start..patcher.arena.start + ERRNO_BYTES;
            let held = |at: Range<u64>| {
                (at.start, guest.machine.memory().bytes_up_to(at.start, at.end - at.start).to_vec())
            };
            state.private = [errno].into_iter().chain(local.map(Segment::range)).map(held).collect();
        }
        Ok(state)
    }

    pub fn steps(&self) -> &[Step] {
        &self.recording.steps
    }

    /// Starts the first of the patcher's calls, for [`Recorder::step`].
    pub fn begin(&mut self, guest: &mut Guest) {
        if let Some(call) = self.patcher.calls.get(self.recording.results.len()) {
            self.enter(call, guest);
        }
    }

    fn enter(&self, call: &PatcherCall, guest: &mut Guest) {
        for (address, bytes) in &self.private {
            guest.machine.write_code(*address, bytes);
        }
        guest.machine.call(call.function, &call.args);
    }

    /// Runs one instruction, and the import that it calls if it does. Once the last call has ended,
    /// gives what the first returned, or else the fault.
    pub fn step(
        &mut self,
        guest: &mut Guest,
        runtime: &mut dyn Runtime,
    ) -> Result<Option<Result<String, Halt>>> {
        self.switch(guest, runtime)?;
        if let Some(mut race) = self.race.take() {
            let ending = race.step(&mut Turn { state: self, guest, runtime });
            self.race = Some(race);
            return ending;
        }
        let mut turn = Turn { state: self, guest, runtime };
        match turn.step_alone()? {
            Progress::Returned => self.begin(guest),
            _ if turn.state.ran >= MAX_INSTRUCTIONS * turn.state.patcher.calls.len() as u64 => turn.run_out(),
            _ => {}
        }
        let Recording { failure, results, .. } = &self.recording;
        let failure =
            failure.as_ref().map(|failure| Err(super::recorded::failure(&guest.image, failure).into()));
        Ok(failure.or_else(|| (results.len() == self.patcher.calls.len()).then(|| Ok(results[0].clone()))))
    }

    /// The import that the last instruction called.
    pub fn import(&self) -> Option<usize> {
        self.import
    }
}

impl Turn<'_, '_> {
    fn run(&mut self, call: &PatcherCall) -> Result<()> {
        if self.state.recording.failure.is_some() {
            return Ok(());
        }
        self.barrier_after_writes();
        let sp = self.guest.image.isa.abi().sp;
        let base = self.guest.machine.reg(sp);
        self.state.enter(call, self.guest);
        for _ in 0..MAX_INSTRUCTIONS {
            if self.step_alone()? != Progress::Ran {
                self.guest.machine.set_reg(sp, base);
                return Ok(());
            }
        }
        self.run_out();
        Ok(())
    }

    pub fn run_out(&mut self) {
        self.fail(Kind::Timeout, "is still running when its budget is spent".to_owned());
    }

    /// With no other patcher, nothing unlocks a lock that is held.
    pub fn step_alone(&mut self) -> Result<Progress> {
        let progress = self.step()?;
        if progress == Progress::Blocked {
            self.fail(Kind::Timeout, "waits for a mutex that is never unlocked".to_owned());
        }
        Ok(progress)
    }

    fn step(&mut self) -> Result<Progress> {
        (self.state.import, self.state.ran) = (None, self.state.ran + 1);
        check_clock(self.guest)?;
        let event = self.run_instruction()?;
        jitrig_vm::unloaded(&self.guest.image, &self.guest.machine, event).map_or(Ok(()), Err)?;
        match event {
            Event::Paused => {}
            Event::Import(import) if import < self.guest.image.imports.len() => {
                self.state.import = Some(import);
                if !self.call(import)? {
                    return Ok(Progress::Blocked);
                }
            }
            Event::SystemCall => self.system_call()?,
            Event::Returned => {
                let result =
                    self.guest.result_text(self.guest.machine.reg(self.guest.image.isa.abi().result));
                self.state.recording.results.push(result);
                if let Some(reason) = self.state.caches.unfinished() {
                    self.note_futile(reason);
                }
                return Ok(Progress::Returned);
            }
            Event::BudgetSpent => self.run_out(),
            _ => match (self.guest.halt_for(event), event) {
                (Halt::Error(error), _) => return Err(error),
                (_, Event::Fault(Fault::Access { kind, page, mapped })) => self.fault(kind, page, mapped),
                _ => self.fail(Kind::Crash, "traps".to_owned()),
            },
        }
        Ok(if self.state.recording.failure.is_some() { Progress::Failed } else { Progress::Ran })
    }

    fn fault(&mut self, kind: AccessKind, address: u64, is_mapped: bool) {
        let verb = match kind {
            AccessKind::Read => "loads from",
            AccessKind::Write => "stores to",
            AccessKind::Fetch => "jumps to",
        };
        let state = if is_mapped { "protected" } else { "unmapped" };
        self.fail(Kind::Crash, format!("{verb} the {state} page at {:#x}", address / PAGE * PAGE));
    }

    pub fn fail(&mut self, kind: Kind, what: String) {
        let pc = self.state.pc;
        self.state.recording.failure.get_or_insert(Failure { kind, pc, what });
    }

    fn note_futile(&mut self, reason: String) {
        self.state.recording.futile.get_or_insert(reason);
    }

    /// Where the patcher is, for a message.
    fn here(&self) -> String {
        super::places::code(&self.guest.image, self.state.pc)
    }
}
