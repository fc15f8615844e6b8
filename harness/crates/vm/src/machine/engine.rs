//! Unicorn engines, their hooks, and their reuse from run to run.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::c_void;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use jitrig_model::error::{Context, Result};
use jitrig_model::image::layout::{HOST_RETURN, IMAGE_START, IMPORT_START, IMPORT_STRIDE, PAGE};
use jitrig_targets::{CodeAddress, Isa, Reg, RegSet};
use rustc_hash::{FxHashMap, FxHashSet};
use unicorn_engine::{
    Context as CpuState, ControlType, MemType, Prot, TlbEntry, TlbType, UcHookId, Unicorn, uc_error,
};

use super::arena::{Arena, Lease};
use super::calls::{self, CallWatch, Clobber};
use super::cpu::{Cpu, SystemCall};
use super::errata::{self, Watches};
use super::exits::{self, Exit, Exits, Leaving, Writes};
use super::interrupts::Interrupts;
use super::it_blocks;
use super::memory::{ARENA_BYTES, IMPORT_BYTES, Memory, STACK_OFFSET};
use super::passed_records::PassedRecords;
use super::registers::{self, RegisterFile};
use super::runner::{self, Runner, WayBack};
use super::stepping::Stepping;
use super::vectors::Lanes;
use super::{AccessKind, Event, Fault};

pub(super) type Uc<'a> = Unicorn<'a, State>;

/// Unicorn's default of 1 GiB an engine ends the process where memory is capped.
const TRANSLATION_BUFFER_BYTES: u32 = 32 << 20;
/// A pool that dirtied more than this gives its memory back.
const KEEP_BYTES: u64 = 32 << 20;
/// A flush clears a table of 512 KiB, and the processor's cache with it, so small runs share one. But
/// only a flush frees the translation buffer, which would otherwise come to take up its whole size in memory.
const WORK_BETWEEN_FLUSHES: u64 = 16_384;
const RECENT_BLOCKS: usize = 1024;
/// A translated block lies on at most two pages.
pub(super) const MAX_BLOCK_BYTES: u64 = 2 * PAGE;
/// A recent block's key has its [`Exit`] from this bit up.
const EXIT_SHIFT: u32 = 62;

/// What the hooks and the machine share.
pub(super) struct State {
    pub isa: Isa,
    pub cpu: &'static Cpu,
    pub memory: Memory,
    pub registers: RegisterFile,
    /// Whether the guest may have stored since it last stopped.
    pub has_stored: bool,
    /// Whether the host has written code since the guest first ran.
    pub has_patched: bool,
    /// Why a hook stopped the run.
    pub stop: Option<Stop>,
    pub way_back: WayBack,
    /// The last access that the TLB hook refused. Probes are refused too, so it may be old.
    pub refused: Option<Fault>,
    pub work: u64,
    /// When `work` gets here the run stops, so that the host can look at the budget and the clock.
    pub slice_end: u64,
    pub stops: u64,
    /// Functions of the image that trap like imports.
    pub overrides: FxHashMap<u64, usize>,
    pub function_ends: Arc<FxHashSet<u64>>,
    pub calls: Option<Box<CallWatch>>,
    pub exits: Exits,
    pub leaving: Option<Leaving>,
    pub clobber: Option<Clobber>,
    pub passed_records: PassedRecords,
    /// The lanes that the blocks run so far may write, if calls have been watched throughout.
    pub written_lanes: RegSet,
    pub stepping: Stepping,
    pub it_blocks: it_blocks::Translated,
    /// Whether the run is to end as soon as its first block is translated.
    pub only_translates: bool,
    pub interrupts: Interrupts,
    pub watches: Watches,
    /// The start and size of blocks that have been searched for errata, and a direct-mapped cache of them.
    pub trusted: BTreeSet<(u64, u32)>,
    recent: Box<[Recent; RECENT_BLOCKS]>,
}

#[derive(Clone, Copy, Debug)]
struct Recent {
    key: u64,
    writes: Writes,
}

impl Recent {
    const NONE: Recent = Recent { key: u64::MAX, writes: Writes::ANY };
}

pub(super) enum Stop {
    /// The event, and the address of the block that was about to run.
    Before(Event, u64),
    /// The engine's pc is exact.
    Here(Event),
    /// The machine has something to do before the block at this address runs.
    SliceEnded(u64),
    /// Before a block, for [`super::Machine::restore_stops`].
    StopsDisabled(u64),
    /// An erratum needs a hook or a correction before this instruction.
    Watch(u64),
    /// The instruction at the pc is one that Unicorn lacks, or is none.
    Invalid,
}

impl State {
    fn new(isa: Isa, arena: &Rc<Arena>) -> Self {
        State {
            isa,
            cpu: Cpu::of(isa),
            memory: Memory::new(Lease(arena.clone()), isa),
            registers: RegisterFile::new(isa.abi().registers()),
            has_stored: false,
            has_patched: false,
            stop: None,
            way_back: std::ptr::null(),
            refused: None,
            work: 0,
            slice_end: 0,
            stops: 0,
            overrides: FxHashMap::default(),
            function_ends: Arc::default(),
            calls: None,
            exits: Exits::default(),
            leaving: None,
            clobber: None,
            passed_records: PassedRecords::default(),
            written_lanes: RegSet::EMPTY,
            stepping: Stepping::default(),
            it_blocks: it_blocks::Translated::default(),
            only_translates: false,
            watches: Watches::default(),
            interrupts: Interrupts::default(),
            trusted: BTreeSet::new(),
            recent: vec![Recent::NONE; RECENT_BLOCKS].try_into().expect("it has that length"),
        }
    }

    #[inline]
    pub fn expect_writes(&mut self, writes: Writes) {
        self.registers.outdate(writes.registers);
        self.has_stored |= writes.memory;
    }

    /// Sends the next entry to each block through the slow path.
    pub fn notice_blocks(&mut self) {
        self.recent.fill(Recent::NONE);
        self.it_blocks.clear();
    }

    /// Likewise for one block.
    pub fn notice_block(&mut self, address: u64) {
        self.recent[block_key(address, 0).0] = Recent::NONE;
    }

    /// Forgets what is known about the blocks that hold these bytes, which have changed.
    pub fn distrust_code(&mut self, code: Range<u64>) {
        self.it_blocks.clear();
        let nearby = (code.start.saturating_sub(MAX_BLOCK_BYTES), 0)..(code.end, 0);
        let changed = self.trusted.extract_if(nearby, |&(start, size)| start + u64::from(size) > code.start);
        changed.for_each(|(start, _)| self.recent[block_key(start, 0).0] = Recent::NONE);
        self.watches.forget(code.clone());
        self.exits.forget(code).for_each(|start| self.recent[block_key(start, 0).0] = Recent::NONE);
    }
}

pub(super) struct Engine {
    pub uc: Uc<'static>,
    pub runner: Runner,
    power_on: CpuState,
    work_since_flush: u64,
    /// Hooks that slow a run down, and so last only for the run that added them.
    pub temporary_hooks: Vec<UcHookId>,
}

/// One arena and the engines that have run in it.
pub(super) struct EnginePool {
    idle: Vec<Engine>,
    arena: Rc<Arena>,
}

thread_local! {
    static POOLS: RefCell<Vec<EnginePool>> = const { RefCell::new(Vec::new()) };
}

impl EnginePool {
    /// A pool that no machine is using, and its engine for `isa` in the power-on state.
    pub fn acquire(isa: Isa) -> Result<(EnginePool, Engine)> {
        let mut pool = match POOLS.with_borrow_mut(Vec::pop) {
            Some(pool) => pool,
            None => EnginePool { idle: Vec::new(), arena: Rc::new(Arena::reserve(ARENA_BYTES)?) },
        };
        let engine = match pool.idle.iter().position(|engine| engine.uc.get_data().isa == isa) {
            Some(index) => pool.idle.swap_remove(index).reset(&pool.arena),
            None => Engine::open(isa, &pool.arena),
        };
        Ok((pool, engine.at("cannot start Unicorn")?))
    }

    pub fn release(mut self, mut engine: Engine) {
        let memory = &mut engine.uc.get_data_mut().memory;
        if memory.peak + memory.regions_end <= KEEP_BYTES {
            memory.arena.bytes_mut(IMPORT_BYTES..memory.regions_end).fill(0);
            self.idle.push(engine);
            // While the thread ends there is nowhere to keep it.
            let _ = POOLS.try_with(|pools| pools.borrow_mut().push(self));
        }
    }
}

impl Engine {
    fn open(isa: Isa, arena: &Rc<Arena>) -> Result<Self, uc_error> {
        let cpu = Cpu::of(isa);
        let mut uc = Unicorn::new_with_data(cpu.arch, cpu.mode, State::new(isa, arena))?;
        set_translation_buffer(&uc)?;
        uc.ctl_set_cpu_model(cpu.model)?;
        if isa.abi().link.is_some() {
            // Both ARMs default to 1 KiB pages, which means four times the TLB misses.
            uc.ctl_set_page_size(PAGE as u32)?;
        }
        uc.ctl_set_tlb_type(TlbType::VIRTUAL)?;
        uc.ctl_exits_enable()?;
        map(&mut uc, arena, 0..STACK_OFFSET, Prot::ALL)?;
        map(&mut uc, arena, STACK_OFFSET..ARENA_BYTES, Prot::READ | Prot::WRITE)?;
        uc.add_tlb_hook(1, 0, translate)?;
        uc.add_block_hook(1, 0, enter_block)?;
        uc.add_intr_hook(exception)?;
        if let SystemCall::Instruction(instruction) = cpu.system_call {
            uc.add_insn_sys_hook(instruction, 1, 0, |uc| stop(uc, Stop::Here(Event::SystemCall)))?;
        }
        for &(register, value) in cpu.setup {
            uc.reg_write(register, value)?;
        }
        Ok(Engine {
            runner: Runner::new(uc.clone())?,
            power_on: uc.context_init()?,
            work_since_flush: 0,
            uc,
            temporary_hooks: Vec::new(),
        })
    }

    fn reset(mut self, arena: &Rc<Arena>) -> Result<Self, uc_error> {
        for hook in self.temporary_hooks.drain(..) {
            self.uc.remove_hook(hook)?;
        }
        let code_bytes = self.uc.get_data().memory.regions_end;
        self.uc.context_restore(&self.power_on)?;
        self.work_since_flush = self.work_since_flush.saturating_add(self.uc.get_data().work);
        if self.work_since_flush > WORK_BETWEEN_FLUSHES {
            self.work_since_flush = 0;
            self.uc.ctl_flush_tb()?;
        } else {
            // Unicorn translates only the range's start. That is the arena's, and all code follows it there.
            self.uc.ctl_remove_cache(IMPORT_START, IMPORT_START + code_bytes)?;
        }
        *self.uc.get_data_mut() = State::new(self.uc.get_data().isa, arena);
        Ok(self)
    }
}

#[expect(unsafe_code, reason = "the binding does not wrap this control")]
fn set_translation_buffer(uc: &Uc) -> Result<(), uc_error> {
    let control = ControlType(ControlType::TCG_BUFFER_SIZE.0 | ControlType::IO_WRITE.0);
    // SAFETY: the handle is open, and this control takes one `uint32_t`.
    unsafe { unicorn_engine::uc_ctl(uc.get_handle(), control, TRANSLATION_BUFFER_BYTES) }.into()
}

#[expect(unsafe_code, reason = "host memory lets the checks read a word in a nanosecond")]
fn map(uc: &mut Uc, arena: &Arena, range: Range<u64>, prot: Prot) -> Result<(), uc_error> {
    // SAFETY: the range is inside the arena, which the engine's state keeps alive.
    unsafe { uc.mem_map_ptr(range.start, range.end - range.start, prot, arena.pointer(&range)) }
}

#[derive(Clone, Copy)]
pub(super) enum Transfer {
    FromEngine,
    ToEngine,
}

/// Copies the 16-byte registers in `mask`.
#[expect(unsafe_code, reason = "the binding's batch functions allocate three vectors each time")]
pub(super) fn transfer_vectors(uc: &Uc, direction: Transfer, mask: u32, lanes: &mut Lanes) {
    let (mut ids, mut values) = ([0; Reg::LIMIT], [std::ptr::null_mut::<c_void>(); Reg::LIMIT]);
    let (first, lanes, mut count) = (uc.get_data().cpu.first_vector, lanes.as_mut_ptr(), 0);
    for number in RegSet::of_general_bits(mask).iter() {
        (ids[count], values[count]) =
            (first + i32::from(number.0), lanes.wrapping_add(2 * number.index()).cast());
        count += 1;
    }
    let (handle, count) = (uc.get_handle(), count as i32);
    // SAFETY: each pointer is to two of the lanes, of which there are two for each bit of `mask`.
    let status = unsafe {
        match direction {
            Transfer::FromEngine => {
                unicorn_engine::uc_reg_read_batch(handle, ids.as_ptr(), values.as_mut_ptr(), count)
            }
            Transfer::ToEngine => {
                unicorn_engine::uc_reg_write_batch(handle, ids.as_ptr(), values.as_ptr(), count)
            }
        }
    };
    debug_assert_eq!(status, uc_error::OK);
}

/// A register of 10 or 16 bytes, by Unicorn's name for it. The binding's function allocates.
#[expect(unsafe_code, reason = "this runs before each SSE addition")]
pub(super) fn read_wide(uc: &Uc, register: i32) -> u128 {
    let (mut value, mut size) = (0_u128, size_of::<u128>());
    // SAFETY: the handle is open, and Unicorn writes at most `size` bytes.
    let status = unsafe {
        unicorn_engine::uc_reg_read2(uc.get_handle(), register, (&raw mut value).cast(), &mut size)
    };
    debug_assert_eq!(status, uc_error::OK);
    value
}

/// 1 while Thumb code runs, else 0.
pub(super) fn mode(uc: &Uc) -> u64 {
    let cpu = uc.get_data().cpu;
    u64::from(cpu.thumb_flag != 0 && uc.reg_read(cpu.flags).unwrap_or(0) & cpu.thumb_flag != 0)
}

/// `address`, in the encoding that is running.
pub(super) fn code_at(uc: &Uc, address: u64) -> CodeAddress {
    CodeAddress::with_mode(address, mode(uc) != 0)
}

#[inline]
pub(super) fn stop(uc: &mut Uc, why: Stop) {
    uc.get_data_mut().stop = Some(why);
    let _ = uc.emu_stop();
}

fn translate(uc: &mut Uc, page: u64, kind: MemType) -> Option<TlbEntry> {
    let state = uc.get_data_mut();
    let page = if kind == MemType::FETCH { page } else { state.memory.plain(page) };
    let found = state.memory.translate(page, kind == MemType::WRITE);
    // An import that is read is a variable that nothing defines.
    let is_readable = !(IMPORT_START..IMAGE_START).contains(&page);
    let (kind, allowed) = match kind {
        MemType::WRITE => (AccessKind::Write, found.is_some_and(|(_, access)| access.write)),
        MemType::FETCH => (AccessKind::Fetch, found.is_some_and(|(_, access)| access.execute)),
        _ => (AccessKind::Read, found.is_some() && is_readable),
    };
    if !allowed {
        state.refused = Some(Fault::Access { kind, page, mapped: found.is_some() });
        return None;
    }
    let (paddr, access) = found?;
    if !is_readable {
        let (start, stub) = (paddr / PAGE * PAGE, state.cpu.stub.map(u32::to_le_bytes));
        let (words, _) = state.memory.arena.bytes_mut(start..start + PAGE).as_chunks_mut();
        if !words.starts_with(&stub) {
            words.as_chunks_mut().0.fill(stub);
        }
    }
    if kind != AccessKind::Fetch {
        it_blocks::clear_it_state(uc);
    }
    // Stores are twelve times faster on a page that cannot be executed.
    let grant = |granted: bool, prot: Prot| if granted { prot } else { Prot::NONE };
    let perms =
        grant(is_readable, Prot::READ) | grant(access.write, Prot::WRITE) | grant(access.execute, Prot::EXEC);
    Some(TlbEntry { paddr, perms })
}

fn exception(uc: &mut Uc, number: u32) {
    let cpu = uc.get_data().cpu;
    if cpu.undefined_exception == Some(number) {
        return stop(uc, Stop::Invalid);
    }
    let event = if number == cpu.breakpoint_exception {
        Event::Breakpoint
    } else if cpu.system_call == SystemCall::Exception(number) {
        Event::SystemCall
    } else {
        Event::Fault(Fault::Trap)
    };
    stop(uc, Stop::Here(event));
}

fn block_key(address: u64, size: u32) -> (usize, u64) {
    ((address ^ address >> 10) as usize % RECENT_BLOCKS, address ^ u64::from(size) << 48)
}

/// About one unit an instruction, plus the cost of a branch.
fn block_work(size: u32) -> u64 {
    4 + u64::from(size / 4)
}

/// Runs before every basic block, so the common case is four comparisons.
#[inline]
fn enter_block(uc: &mut Uc, address: u64, size: u32) {
    let state = uc.get_data_mut();
    let (slot, key) = block_key(address, size);
    if state.registers.is_ahead() {
        enter_block_from_stub(uc, address, size);
    } else if state.recent[slot].key == key && state.work < state.slice_end && state.leaving.is_none() {
        state.work += block_work(size);
        state.expect_writes(state.recent[slot].writes);
    } else {
        enter_block_slowly(uc, address, size);
    }
}

#[inline(never)]
fn enter_block_from_stub(uc: &mut Uc, address: u64, size: u32) {
    registers::write_back(uc);
    enter_block(uc, address, size);
}

#[inline(never)]
fn enter_block_slowly(uc: &mut Uc, address: u64, size: u32) {
    if uc.get_data().only_translates {
        let _ = uc.emu_stop();
        return;
    }
    let ((slot, key), cpu) = (block_key(address, size), uc.get_data().cpu);
    let is_recent = (uc.get_data().recent[slot].key ^ key) << (64 - EXIT_SHIFT) == 0;
    // Taken for Thumb code, a stub is no jump.
    let is_stub = (IMPORT_START..IMAGE_START).contains(&address) && mode(uc) == 0;
    if !is_recent && !is_stub && cpu.thumb_flag != 0 && it_blocks::disables_stops(uc, address, size.into()) {
        return stop(uc, Stop::StopsDisabled(address));
    }
    let state = uc.get_data_mut();
    state.stepping.block_end = address + u64::from(size);
    if !state.watches.resumes_at(address) {
        if state.stepping.resumes_at(address) {
            return state.expect_writes(Writes::ANY);
        }
        if state.work >= state.slice_end {
            return stop(uc, Stop::SliceEnded(address));
        }
        state.work += block_work(size);
        if let Some(event) = state.leaving.take().and_then(|from| calls::follow(uc, from, address)) {
            uc.get_data_mut().work -= block_work(size);
            return stop(uc, Stop::Before(event, address));
        }
    }
    let state = uc.get_data_mut();
    let leaving = |exit| {
        (exit != Exit::Plain).then_some(Leaving { start: address, end: address + u64::from(size), exit })
    };
    if is_recent {
        state.leaving = leaving(Exit::REMEMBERED[(state.recent[slot].key >> EXIT_SHIFT) as usize]);
        return state.expect_writes(state.recent[slot].writes);
    }
    if let Some(event) = trap_at(state, address) {
        state.stop = Some(Stop::Before(event, address));
        if let Event::Import(_) = event {
            if is_stub && !state.stepping.is_on() && runner::wait(uc) {
                return;
            }
            // Given a pc, Unicorn does not work one out from the translated code.
            let _ = uc.reg_write(cpu.pc, address);
        }
        let _ = uc.emu_stop();
        return;
    }
    if state.trusted.insert((address, size)) {
        errata::search_block(uc, address, size);
    }
    let (mut exit, mut writes) = (Exit::Plain, Writes::ANY);
    if uc.get_data().calls.is_some() {
        let mode = mode(uc);
        (exit, writes) = exits::of_block(uc.get_data_mut(), address..address + u64::from(size), mode);
    }
    let state = uc.get_data_mut();
    state.expect_writes(writes);
    if state.passed_records.lacks_hooks() {
        state.work -= block_work(size);
        return stop(uc, Stop::SliceEnded(address));
    }
    state.leaving = leaving(exit);
    if Exit::REMEMBERED.contains(&exit) && !state.stepping.is_on() {
        state.recent[slot] = Recent { key: key | (exit as u64) << EXIT_SHIFT, writes };
    }
}

#[inline]
pub(super) fn trap_at(state: &State, address: u64) -> Option<Event> {
    if !(IMPORT_START..IMAGE_START).contains(&address) {
        return state.overrides.get(&address).map(|&import| Event::Import(import));
    }
    Some(if address == HOST_RETURN {
        Event::Returned
    } else if address.is_multiple_of(IMPORT_STRIDE) {
        Event::Import(((address - IMPORT_START) / IMPORT_STRIDE) as usize)
    } else {
        Event::Fault(Fault::Access { kind: AccessKind::Fetch, page: address / PAGE * PAGE, mapped: false })
    })
}
