//! Single steps, stop addresses and a log of memory accesses. A run pays for them only once asked.

use std::ops::Range;

use rustc_hash::FxHashSet;
use unicorn_engine::{HookType, MemType};

use super::engine::{self, Stop, Uc};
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
}

#[derive(Default)]
pub(super) struct Stepping {
    hooked: bool,
    stops: FxHashSet<u64>,
    /// Stop before the next instruction, wherever it is.
    single: bool,
    /// The instruction at which the run paused last, which must not pause it again.
    paused_at: Option<u64>,
    /// Whether the block hook has already run for the block that `paused_at` is in.
    mid_block: bool,
    pc: u64,
    log: Option<Vec<MemoryAccess>>,
    /// The code that the host has written, once someone has asked.
    pub code_writes: Option<Vec<Range<u64>>>,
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
}

impl Machine {
    /// Runs one instruction (a whole `it` block in Thumb) and gives [`Event::Paused`] or another event.
    pub fn step(&mut self) -> Event {
        self.hook_instructions();
        let pc = self.pc & !self.isa.abi().mode_bit;
        let stepping = &mut self.state_mut().stepping;
        stepping.mid_block &= stepping.paused_at == Some(pc);
        (stepping.single, stepping.paused_at) = (true, Some(pc));
        let event = self.run();
        self.state_mut().stepping.single = false;
        event
    }

    /// Makes `run` give [`Event::Paused`] before these instructions, except the one it last paused at.
    pub fn set_stop_addresses(&mut self, addresses: impl IntoIterator<Item = u64>) {
        self.hook_instructions();
        self.state_mut().stepping.stops = addresses.into_iter().collect();
    }

    /// Starts to log loads and stores.
    pub fn log_accesses(&mut self) {
        self.hook_instructions();
        if self.state().stepping.log.is_none() {
            self.state_mut().stepping.log = Some(Vec::new());
            let hook = self.uc_mut().add_mem_hook(HookType::MEM_READ | HookType::MEM_WRITE, 1, 0, log_access);
            self.keep_hook(hook.expect("Unicorn has memory hooks"));
        }
    }

    /// The accesses logged since the last call.
    pub fn take_accesses(&mut self) -> Vec<MemoryAccess> {
        self.state_mut().stepping.log.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The code that the host has written since the last call. The first call starts the record.
    pub fn take_code_writes(&mut self) -> Vec<Range<u64>> {
        let writes = &mut self.state_mut().stepping.code_writes;
        writes.replace(Vec::new()).unwrap_or_default()
    }

    fn hook_instructions(&mut self) {
        if !std::mem::replace(&mut self.state_mut().stepping.hooked, true) {
            let hook = self.uc_mut().add_code_hook(1, 0, enter_instruction);
            self.keep_hook(hook.expect("Unicorn has code hooks"));
        }
    }
}

fn enter_instruction(uc: &mut Uc, address: u64, _size: u32) {
    let state = uc.get_data_mut();
    let stepping = &mut state.stepping;
    stepping.pc = address;
    let resuming = stepping.paused_at.take() == Some(address);
    // Inside an `it` block Unicorn ignores a stop, so a pending one is asked for again.
    if state.stop.is_some() || !resuming && (stepping.single || stepping.stops.contains(&address)) {
        (stepping.paused_at, stepping.mid_block) = (Some(address), true);
        engine::stop(uc, Stop::Here(Event::Paused));
    }
}

fn log_access(uc: &mut Uc, kind: MemType, arena_offset: u64, size: usize, value: i64) -> bool {
    let state = uc.get_data_mut();
    let kind = if kind == MemType::WRITE { AccessKind::Write } else { AccessKind::Read };
    // With the virtual TLB, memory hooks are given physical addresses.
    let address = state.memory.address_of(arena_offset);
    let access =
        MemoryAccess { pc: state.stepping.pc, kind, address, size: size as u64, value: value as u64 };
    state.stepping.log.get_or_insert_default().push(access);
    true
}
