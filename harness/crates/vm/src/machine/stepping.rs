//! Single steps, stop addresses and logs of what ran. A run pays for them only once asked.
//!
//! Unicorn cannot stop inside a Thumb `it` block. So the host carries out the `it` itself, and hands
//! Unicorn each instruction of the block as if it were the last one.

use std::ops::Range;

use jitrig_targets::ItState;
use rustc_hash::FxHashMap;
use unicorn_engine::{HookType, MemType};

use super::engine::{self, Stop, Uc};
use super::it_blocks::{IT_BITS, clear_it_state};
use super::{AccessKind, Event, Machine};

/// One load or store by the guest. Unicorn splits those wider than 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryAccess {
    pub pc: u64,
    pub kind: AccessKind,
    pub address: u64,
    pub size: u64,
    /// What a store wrote; 0 for a load.
    pub value: u64,
    /// What was there before.
    pub old: u64,
}

/// An instruction that the guest fetched, whether or not its condition held.
#[derive(Clone, Copy, Debug)]
pub struct Executed {
    /// With the Thumb bit.
    pub pc: u64,
    /// As they were before it.
    pub flags: u64,
    pub it: ItState,
    /// How many accesses had been logged before it.
    pub accesses_before: usize,
}

#[derive(Default)]
pub(super) struct Stepping {
    hooked: bool,
    /// Each with its rank. Only those of at least `least_rank` pause a run.
    stops: FxHashMap<u64, usize>,
    least_rank: usize,
    /// Stop before the next instruction, wherever it is.
    single: bool,
    /// The instruction at which the run paused last, which must not pause it again.
    paused_at: Option<u64>,
    /// Whether the block hook has already run for the block that `paused_at` is in.
    mid_block: bool,
    /// The `it` instruction that the run has stopped for, as the state that it sets.
    opened_block: Option<ItState>,
    /// Whether the host is running one instruction of an `it` block.
    is_in_block: bool,
    pc: u64,
    /// Where the block that is running ends.
    pub block_end: u64,
    /// The instruction that was let run, unless it ends its block, and how long the log was then.
    under_way: Option<(u64, usize)>,
    log: Option<Vec<MemoryAccess>>,
    logs_instructions: bool,
    executed: Vec<Executed>,
    /// The code that the host has written, once someone has asked.
    pub code_writes: Option<Vec<Range<u64>>>,
}

impl MemoryAccess {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.size
    }
}

impl Stepping {
    pub fn is_on(&self) -> bool {
        self.hooked
    }

    /// Lets the run go on from `address` as if it had paused there.
    pub fn resume_at(&mut self, address: u64) {
        (self.paused_at, self.mid_block) = (Some(address), false);
    }

    /// Whether this block is only the rest of one that a pause cut short.
    pub fn resumes_at(&mut self, address: u64) -> bool {
        std::mem::take(&mut self.mid_block) && self.paused_at == Some(address)
    }

    pub fn pauses_at(&self, address: u64) -> bool {
        self.single || self.stops.get(&address).is_some_and(|&rank| rank >= self.least_rank)
    }

    fn note(&mut self, pc: u64, flags: u64, it: ItState) {
        let accesses_before = self.log.as_ref().map_or(0, Vec::len);
        self.executed.push(Executed { pc, flags, it, accesses_before });
    }
}

impl Machine {
    /// Runs one instruction and gives [`Event::Paused`] or another event.
    pub fn step(&mut self) -> Event {
        self.hook_instructions();
        self.pass_stop();
        self.state_mut().stepping.single = true;
        let event = self.run();
        self.state_mut().stepping.single = false;
        event
    }

    /// Lets the next instruction run even if it is at a stop address.
    pub fn pass_stop(&mut self) {
        let address = self.pc.address();
        let stepping = &mut self.state_mut().stepping;
        stepping.mid_block &= stepping.paused_at.replace(address) == Some(address);
    }

    /// Makes `run` give [`Event::Paused`] before these instructions, except the one it last paused at.
    pub fn set_stop_addresses(&mut self, addresses: impl IntoIterator<Item = u64>) {
        self.set_ranked_stops(addresses.into_iter().map(|address| (address, usize::MAX)));
    }

    /// Likewise, with a rank for each address.
    pub fn set_ranked_stops(&mut self, stops: impl IntoIterator<Item = (u64, usize)>) {
        self.hook_instructions();
        self.state_mut().stepping.stops = stops.into_iter().collect();
    }

    /// Lets runs pass the stops of a lower rank.
    pub fn pause_from_rank(&mut self, rank: usize) {
        self.state_mut().stepping.least_rank = rank;
    }

    /// Starts to log loads and stores.
    pub fn log_accesses(&mut self) {
        self.hook_instructions();
        if self.state().stepping.log.is_none() {
            self.state_mut().stepping.log = Some(Vec::new());
            let hook =
                self.stopped_uc().add_mem_hook(HookType::MEM_READ | HookType::MEM_WRITE, 1, 0, log_access);
            self.keep_hook(hook.expect("Unicorn has memory hooks"));
        }
    }

    /// The accesses logged since the last call.
    pub fn take_accesses(&mut self) -> Vec<MemoryAccess> {
        self.state_mut().stepping.log.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn log_instructions(&mut self, is_on: bool) {
        self.hook_instructions();
        self.state_mut().stepping.logs_instructions = is_on;
    }

    /// The instructions logged since the last call.
    pub fn take_executed(&mut self) -> Vec<Executed> {
        std::mem::take(&mut self.state_mut().stepping.executed)
    }

    /// The code that the host has written since the last call. The first call starts the record.
    pub fn take_code_writes(&mut self) -> Vec<Range<u64>> {
        let writes = &mut self.state_mut().stepping.code_writes;
        writes.replace(Vec::new()).unwrap_or_default()
    }

    pub(super) fn hook_instructions(&mut self) {
        if !std::mem::replace(&mut self.state_mut().stepping.hooked, true) {
            let hook = self.stopped_uc().add_code_hook(1, 0, enter_instruction);
            self.keep_hook(hook.expect("Unicorn has code hooks"));
        }
    }

    /// What is left of the `it` block that the next instruction is in.
    pub fn it_state(&self) -> ItState {
        let flags = if self.pc.is_thumb() { self.flags() } else { 0 };
        ItState((flags >> 25 & 3 | flags >> 8 & 0xfc) as u8)
    }

    pub(super) fn set_it_state(&mut self, ItState(bits): ItState) {
        let bits = u64::from(bits);
        self.set_flags(self.flags() & !IT_BITS | (bits & 3) << 25 | (bits & 0xfc) << 8);
    }

    /// [`Machine::run_slice`] for a machine that steps.
    pub(super) fn run_hooked_slice(&mut self) -> Option<Event> {
        self.state_mut().stepping.under_way = None;
        let it = self.it_state();
        if it.is_inside() {
            return self.run_in_block(it);
        }
        let event = self.run_slice();
        let Some(opened) = self.state_mut().stepping.opened_block.take() else {
            return event;
        };
        self.set_it_state(opened);
        self.pc = self.pc.offset(2);
        let address = self.pc.address();
        let stepping = &mut self.state_mut().stepping;
        stepping.paused_at = Some(address);
        stepping.pauses_at(address).then_some(Event::Paused)
    }

    fn run_in_block(&mut self, it: ItState) -> Option<Event> {
        const LAST_OF_BLOCK: u8 = 0b1000;
        let (pc, flags) = (self.pc, self.flags());
        self.set_it_state(ItState(it.0 & 0xf0 | LAST_OF_BLOCK));
        let stepping = &mut self.state_mut().stepping;
        let logged = stepping.executed.len();
        // No hook runs for an instruction whose condition fails.
        if stepping.logs_instructions {
            stepping.note(pc.bits(), flags, it);
        }
        (stepping.is_in_block, stepping.paused_at) = (true, Some(pc.address()));
        let event = self.run_slice();
        let has_run = self.pc != pc || event == Some(Event::Paused);
        self.set_it_state(if has_run { it.advanced() } else { it });
        let address = self.pc.address();
        let stepping = &mut self.state_mut().stepping;
        stepping.is_in_block = false;
        stepping.executed.truncate(logged + usize::from(has_run));
        event.filter(|&event| event != Event::Paused || stepping.pauses_at(address))
    }
}

fn enter_instruction(uc: &mut Uc, address: u64, size: u32) {
    if super::errata::before_instruction(uc, address) {
        return;
    }
    let state = uc.get_data_mut();
    let stepping = &mut state.stepping;
    stepping.pc = address;
    // On x86-64, Unicorn starts an instruction again if it stores into its own block.
    if let Some((_, logged)) = stepping.under_way.take().filter(|earlier| earlier.0 == address) {
        return stepping.log.iter_mut().for_each(|log| log.truncate(logged));
    }
    let resuming = stepping.paused_at.take() == Some(address);
    // Inside an `it` block Unicorn ignores a stop, so a pending one is asked for again.
    if state.interrupts.holds_up(address)
        || state.stop.is_some()
        || !resuming && (stepping.is_in_block || stepping.pauses_at(address))
    {
        return pause(uc, address);
    }
    if stepping.is_in_block {
        return;
    }
    if address + u64::from(size) < stepping.block_end {
        stepping.under_way = Some((address, stepping.log.as_ref().map_or(0, Vec::len)));
    }
    let is_narrow_thumb = state.cpu.thumb_flag != 0 && size == 2;
    if stepping.logs_instructions {
        let (register, thumb_flag) = (state.cpu.flags, state.cpu.thumb_flag);
        let flags = uc.reg_read(register).unwrap_or(0);
        let pc = address | u64::from(flags & thumb_flag != 0);
        uc.get_data_mut().stepping.note(pc, flags, ItState::default());
    }
    let state = uc.get_data_mut();
    if is_narrow_thumb && let Some(opened) = state.memory.bytes(address, 2).and_then(ItState::opened_by) {
        state.stepping.opened_block = Some(opened);
        pause(uc, address);
    }
}

fn pause(uc: &mut Uc, address: u64) {
    let stepping = &mut uc.get_data_mut().stepping;
    (stepping.paused_at, stepping.mid_block) = (Some(address), true);
    engine::stop(uc, Stop::Here(Event::Paused));
}

fn log_access(uc: &mut Uc, kind: MemType, arena_offset: u64, size: usize, value: i64) -> bool {
    clear_it_state(uc);
    let state = uc.get_data_mut();
    let kind = if kind == MemType::WRITE { AccessKind::Write } else { AccessKind::Read };
    // With the virtual TLB, memory hooks are given physical addresses.
    let address = state.memory.address_of(arena_offset);
    let old = state.memory.bytes_up_to(address, size as u64);
    let old = old.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
    let (pc, size, value) = (state.stepping.pc, size as u64, value as u64);
    state.stepping.log.get_or_insert_default().push(MemoryAccess { pc, kind, address, size, value, old });
    true
}
