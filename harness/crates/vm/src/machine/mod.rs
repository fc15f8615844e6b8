//! An emulated processor with an image loaded. The only user of Unicorn.
//!
//! The guest runs until something needs the host and the machine returns an [`Event`]; no runtime
//! or check runs inside a hook. Everything but the wall clock is deterministic.

mod arena;
mod calls;
mod cards;
mod cpu;
mod engine;
mod errata;
mod exits;
mod heap_writes;
mod interrupts;
mod it_blocks;
mod memory;
mod passed_records;
mod registers;
mod runner;
mod snapshot;
mod stepping;
#[cfg(test)]
mod tests;
mod vectors;

use std::time::Instant;

use jitrig_model::error::Result;
use jitrig_model::image::layout::HOST_RETURN;
use jitrig_model::image::{Image, Segment};
use jitrig_targets::{Abi, CodeAddress, Instruction, Isa, ItState};
use unicorn_engine::{UcHookId, uc_error};

pub use calls::{Call, Clobber, OnClobber, Pop};
use engine::{Engine, EnginePool, State, Stop, Uc};
use exits::Writes;
pub use memory::{HEAP_BYTES, Memory, STACK_BYTES, fill_words, read_word, write_word};
use registers::Mask;
pub use registers::Registers;
pub use snapshot::Snapshot;
pub use stepping::{Executed, MemoryAccess};

/// The guest work after which a run counts as endless. A unit is about one instruction.
pub const DEFAULT_BUDGET: u64 = 4_000_000_000;
/// Work between two looks at the clock.
const SLICE: u64 = 2_000_000;
/// Room above the first frame, where a caller's frame would be.
const STACK_HEADROOM: u64 = 256;

/// Why the guest stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// It called this import, which may be past the image's last. The return address is not yet popped.
    Import(usize),
    /// The function that [`Machine::call`] entered has returned.
    Returned,
    /// The pc has come to a record by a call or a patch area, during which no visit was made. The
    /// callee has popped this many bytes of arguments.
    PassedRecord {
        popped: u32,
    },
    Fault(Fault),
    /// The pc is at a breakpoint instruction.
    Breakpoint,
    /// The pc is past a system call.
    SystemCall,
    /// The pc is at an instruction that Unicorn gets wrong or lacks.
    Unreliable,
    /// A step is done, or the pc is at a stop address.
    Paused,
    /// The pc is at an interruptible instruction. The next run goes on with it.
    Interrupt,
    BudgetSpent,
    /// The wall clock ran out. That says nothing about the guest.
    DeadlinePassed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    /// Unicorn tells only the page. If it is mapped, this kind of access is forbidden there.
    Access {
        kind: AccessKind,
        page: u64,
        mapped: bool,
    },
    UndefinedInstruction,
    /// A call has returned, though it is the last instruction of its function.
    PastEnd,
    /// Any other processor exception, such as a division by zero, or a halt.
    Trap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessKind {
    Read,
    Write,
    Fetch,
}

/// When to give up on a run.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub budget: u64,
    pub deadline: Option<Instant>,
}

impl Default for Limits {
    fn default() -> Self {
        Limits { budget: DEFAULT_BUDGET, deadline: None }
    }
}

impl Limits {
    pub fn deadline_passed(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

/// Cheap to make: engines are pooled per thread.
pub struct Machine {
    isa: Isa,
    abi: &'static Abi,
    /// A handle to the engine of `parts`, which are `None` only while the machine is dropped.
    uc: Uc<'static>,
    parts: Option<(EnginePool, Engine)>,
    /// With the Thumb bit.
    pc: CodeAddress,
    /// Whether the engine has not stopped for the last import, and is still in its hook.
    is_waiting: bool,
    pub limits: Limits,
}

impl Machine {
    /// A machine with `image` loaded, an empty stack and no heap.
    pub fn new(image: &Image) -> Result<Self> {
        let abi = image.isa.abi();
        let (pool, engine) = EnginePool::acquire(image.isa)?;
        let mut machine = Machine {
            isa: image.isa,
            abi,
            uc: engine.uc.clone(),
            parts: Some((pool, engine)),
            pc: CodeAddress::plain(0),
            is_waiting: false,
            limits: Limits::default(),
        };
        image.segments.iter().try_for_each(|segment| machine.load(segment))?;
        machine.state_mut().overrides = image.overrides.iter().copied().collect();
        machine.interrupt_in(image.interruptible.iter().map(|range| range.code.clone()).collect());
        machine.state_mut().function_ends = image.function_ends.clone();
        machine.set_reg(abi.sp, machine.memory().stack().end - STACK_HEADROOM);
        machine.set_registers(&image.registers);
        if let Some(pointer) = image.thread_pointer {
            let register = machine.state().cpu.thread_pointer;
            machine.uc_mut().reg_write(register, pointer).expect("Unicorn has a thread pointer");
        }
        Ok(machine)
    }

    /// Maps a segment and copies its bytes in.
    pub fn load(&mut self, segment: &Segment) -> Result<()> {
        self.memory_mut().map(segment.range(), segment.access)?;
        // New code is no patch.
        let patches = self.state_mut().stepping.code_writes.take();
        // A page that two segments share may lie apart from the rest in the arena.
        let mut done = 0;
        while done < segment.bytes.len() {
            let (address, rest) = (segment.address + done as u64, &segment.bytes[done..]);
            let piece = &rest[..self.memory().bytes_up_to(address, rest.len() as u64).len()];
            self.write_code(address, piece).expect("the pages were just mapped");
            done += piece.len();
        }
        self.state_mut().stepping.code_writes = patches;
        Ok(())
    }

    #[inline]
    fn uc(&self) -> &Uc<'static> {
        &self.uc
    }

    #[inline]
    fn uc_mut(&mut self) -> &mut Uc<'static> {
        &mut self.uc
    }

    #[inline]
    fn state(&self) -> &State {
        self.uc().get_data()
    }

    #[inline]
    fn state_mut(&mut self) -> &mut State {
        self.uc_mut().get_data_mut()
    }

    #[inline]
    fn engine(&mut self) -> &mut Engine {
        &mut self.parts.as_mut().expect("the machine is alive").1
    }

    /// Keeps a hook until the machine is dropped. Hooks do not fire in code translated before them.
    fn keep_hook(&mut self, hook: UcHookId) {
        self.engine().temporary_hooks.push(hook);
        self.stopped_uc().ctl_flush_tb().expect("Unicorn can drop its translations");
        self.state_mut().notice_blocks();
        self.memory_mut().tlb_stale = true;
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    #[inline]
    pub fn abi(&self) -> &'static Abi {
        self.abi
    }

    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.state().memory
    }

    #[inline]
    pub fn memory_mut(&mut self) -> &mut Memory {
        &mut self.state_mut().memory
    }

    /// Whether any code may differ from what it was when it first ran.
    #[inline]
    pub fn has_changed_code(&self) -> bool {
        self.state().has_patched || self.memory().may_change_code
    }

    /// Writes bytes that may be code, whatever the page's permissions. `None` if they are unmapped.
    pub fn write_code(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        if bytes.is_empty() {
            return Some(());
        }
        let address = self.memory().plain(address);
        self.memory_mut().write(address, bytes)?;
        if self.stops() > 0 && self.memory().image_access(address).is_some_and(|access| access.execute) {
            self.refresh_tlb();
            self.stopped_uc().ctl_remove_cache(address, address + bytes.len() as u64).ok()?;
            self.state_mut().distrust_code(address..address + bytes.len() as u64);
            self.state_mut().has_patched = true;
            if let Some(writes) = &mut self.state_mut().stepping.code_writes {
                writes.push(address..address + bytes.len() as u64);
            }
        }
        Some(())
    }

    /// The instruction there, as if outside any `it` block.
    pub fn instruction_at(&self, at: CodeAddress) -> Option<Instruction> {
        let bytes = self.memory().bytes_up_to(at.address(), 16);
        jitrig_targets::decode_alone(self.isa, bytes, at)
    }

    /// Where the next instruction is.
    #[inline]
    pub fn pc(&self) -> CodeAddress {
        self.pc
    }

    pub fn set_pc(&mut self, pc: CodeAddress) {
        self.pc = pc;
    }

    /// Goes to a code pointer as the guest holds it.
    pub fn jump(&mut self, pointer: u64) {
        self.pc = CodeAddress::new(self.isa, pointer);
    }

    /// CPSR, NZCV or RFLAGS.
    pub fn flags(&self) -> u64 {
        self.uc().reg_read(self.state().cpu.flags).unwrap_or(0)
    }

    pub fn set_flags(&mut self, flags: u64) {
        let register = self.state().cpu.flags;
        // They may change how the next block is decoded.
        let _ = self.stopped_uc().reg_write(register, flags);
    }

    /// Prepares a call by the C convention that ends in [`Event::Returned`].
    pub fn call(&mut self, function: u64, args: &[u64]) {
        let abi = self.abi;
        let (in_registers, on_stack) = args.split_at(args.len().min(abi.args.len()));
        for (&reg, &value) in abi.args.iter().zip(in_registers) {
            self.set_reg(reg, value);
        }
        let room = (on_stack.len() as u64 * abi.word).next_multiple_of(abi.stack_alignment);
        let mut sp = self.reg(abi.sp).wrapping_sub(room);
        for (slot, &value) in (0..).zip(on_stack) {
            self.memory_mut().set_word(sp.wrapping_add(slot * abi.word), value);
        }
        match abi.link {
            Some(link) => self.set_reg(link, HOST_RETURN),
            None => {
                sp = sp.wrapping_sub(abi.word);
                self.memory_mut().set_word(sp, HOST_RETURN);
            }
        }
        self.set_reg(abi.sp, sp);
        self.jump(function);
    }

    /// Gives up the instruction at the pc, and calls `function` instead. `None` if sp points nowhere.
    pub fn divert(&mut self, function: CodeAddress, return_address: CodeAddress) -> Option<()> {
        let abi = self.abi;
        match abi.link {
            Some(link) => self.set_reg(link, return_address.bits()),
            None => {
                let sp = self.reg(abi.sp).wrapping_sub(abi.word);
                self.memory_mut().set_word(sp, return_address.bits())?;
                self.set_reg(abi.sp, sp);
            }
        }
        if self.it_state().is_inside() {
            self.set_it_state(ItState::default());
        }
        self.set_pc(function);
        self.state_mut().leaving = None;
        self.note_call_in();
        Some(())
    }

    /// Where the function that was just entered will return to.
    #[inline(always)]
    pub fn return_address(&self) -> Option<CodeAddress> {
        let abi = self.abi;
        let pointer = abi.link.map(|link| self.reg(link)).or_else(|| self.memory().word(self.reg(abi.sp)))?;
        Some(CodeAddress::new(self.isa, pointer))
    }

    /// Returns from the function that was just entered. `None` if sp points nowhere.
    #[inline(always)]
    pub fn leave_function(&mut self) -> Option<()> {
        let abi = self.abi;
        self.pc = self.return_address()?;
        if abi.link.is_none() {
            self.set_reg(abi.sp, self.reg(abi.sp).wrapping_add(abi.word));
        }
        self.note_import_call();
        Some(())
    }

    /// Guest work so far.
    #[inline]
    pub fn work(&self) -> u64 {
        self.state().work
    }

    /// Counts work that the host did for the guest.
    #[inline]
    pub fn charge(&mut self, work: u64) {
        self.state_mut().work += work;
    }

    /// How many times the guest has run and stopped.
    #[inline]
    pub fn stops(&self) -> u64 {
        self.state().stops
    }

    #[inline]
    fn refresh_tlb(&mut self) {
        if std::mem::take(&mut self.memory_mut().tlb_stale) {
            self.stopped_uc().ctl_flush_tlb().expect("Unicorn can flush its TLB");
        }
    }

    /// Runs from the pc until the guest needs the host.
    pub fn run(&mut self) -> Event {
        self.run_inline()
    }

    /// After a switch of stacks the processor mispredicts the return of each function that was
    /// running. So the loop of a whole run has as few as it can.
    #[inline(always)]
    pub(crate) fn run_inline(&mut self) -> Event {
        if let Some(event) = self.follow_host() {
            return event;
        }
        self.refresh_tlb();
        self.prepare_engine();
        loop {
            let is_stepping = self.state().stepping.is_on();
            let event = if is_stepping { self.run_interruptible_slice() } else { self.run_slice() };
            // Taken apart, the usual event stays in registers.
            match event {
                Some(Event::Import(import)) => return self.stopped(Event::Import(import)),
                Some(event) => return self.stopped(event),
                None => {}
            }
        }
    }

    #[inline(always)]
    fn stopped(&mut self, event: Event) -> Event {
        self.state_mut().stops += 1;
        registers::read(self.uc_mut(), Mask::MAX);
        // The host must see the whole of each frame, whether or not the code has touched its pages.
        let sp = self.reg(self.abi.sp);
        let State { memory, has_stored, registers, cpu, .. } = self.state_mut();
        registers.carried = registers.values[cpu.carrier.index()];
        memory.grow_stack(sp);
        memory.expect_values_from(if std::mem::take(has_stored) || memory.may_change_code { 0 } else { sp });
        event
    }

    #[inline(always)]
    fn run_slice(&mut self) -> Option<Event> {
        if self.state().work >= self.state().slice_end
            && let Some(event) = self.begin_slice()
        {
            return Some(event);
        }
        let status = self.run_engine();
        if let Some(Stop::Before(Event::Import(import), address)) = self.state().stop {
            (self.state_mut().stop, self.pc) = (None, CodeAddress::plain(address));
            return Some(Event::Import(import));
        }
        self.after_other_stop(status)
    }

    /// Gives the event that ends the run instead, if there is one.
    #[cold]
    fn begin_slice(&mut self) -> Option<Event> {
        let (limits, work) = (self.limits, self.work());
        if work >= limits.budget {
            return Some(Event::BudgetSpent);
        }
        if limits.deadline_passed() {
            return Some(Event::DeadlinePassed);
        }
        self.state_mut().slice_end = limits.budget.min(work + SLICE);
        self.drop_idle_watches();
        None
    }

    #[inline(never)]
    fn after_other_stop(&mut self, status: Result<(), uc_error>) -> Option<Event> {
        // If a stub has led to where there is no code, its register is still lent.
        registers::write_back(self.uc_mut());
        let stop = self.state_mut().stop.take();
        if !matches!(stop, Some(Stop::Before(..))) {
            // An exception may change registers that no effect names.
            self.state_mut().expect_writes(Writes::ANY);
        }
        let (event, pc) = match stop {
            Some(Stop::Before(Event::Returned, address)) => {
                self.pc = CodeAddress::plain(address);
                return Some(Event::Returned);
            }
            Some(Stop::Before(event, address)) => (Some(event), address),
            Some(Stop::SliceEnded(address)) => {
                self.hook_patch_areas();
                (None, address)
            }
            Some(Stop::StopsDisabled(address)) => {
                self.restore_stops();
                (None, address)
            }
            Some(Stop::Watch(address)) => {
                self.resume_watching(address);
                (None, address)
            }
            Some(Stop::Invalid) => (Some(self.unhooked_event(Err(uc_error::INSN_INVALID))), self.engine_pc()),
            Some(Stop::Here(Event::Breakpoint)) => {
                (Some(Event::Breakpoint), self.engine_pc().wrapping_sub(self.state().cpu.breakpoint_advance))
            }
            Some(Stop::Here(event)) => (Some(event), self.engine_pc()),
            None => (Some(self.unhooked_event(status)), self.engine_pc()),
        };
        self.pc = engine::code_at(self.uc(), pc);
        // What stops Unicorn right after an erratum may be its doing. If not, it will happen again.
        let follows_erratum = self.correct(pc);
        event.filter(|event| !(follows_erratum && matches!(event, Event::Fault(_) | Event::Unreliable)))
    }

    fn engine_pc(&self) -> u64 {
        self.uc().reg_read(self.state().cpu.pc).unwrap_or(0)
    }

    fn unhooked_event(&mut self, status: Result<(), uc_error>) -> Event {
        match status {
            Err(uc_error::EXCEPTION) => Event::Fault(self.state_mut().refused.take().unwrap_or(Fault::Trap)),
            Err(uc_error::INSN_INVALID) => {
                match self.instruction_at(engine::code_at(self.uc(), self.engine_pc())) {
                    // The decoder knows more extensions than Unicorn; real hardware may run this.
                    Some(known) if known.flow != jitrig_targets::Flow::Undefined => Event::Unreliable,
                    _ => Event::Fault(Fault::UndefinedInstruction),
                }
            }
            _ => Event::Fault(Fault::Trap),
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.stopped_uc();
        if let Some((pool, engine)) = self.parts.take() {
            pool.release(engine);
        }
    }
}
