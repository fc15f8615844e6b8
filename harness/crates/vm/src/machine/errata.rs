//! Watches the instructions that Unicorn may run wrongly, and corrects or refuses each run of one.
//!
//! A block is searched for them once. Each gets a hook of its own, so other code runs as fast as ever.
//! A hook only looks and stops the engine: hooks are added and results corrected between two runs,
//! since translated code keeps the flags in its own way.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use jitrig_targets::errata::{Correction, Erratum, Processor, Verdict, errata};
use jitrig_targets::{CodeAddress, Reg};
use rustc_hash::FxHashMap;
use unicorn_engine::{RegisterX86, UcHookId};

use super::engine::{self, Stop, Uc};
use super::{Event, Machine, it_blocks, registers};

/// Unicorn goes through all its hooks each time that one fires. Beyond this many, idle ones are dropped.
const FEW_HOOKS: usize = 16;
/// What a stop costs, in units of work. A loop that only yields must still use up its budget.
const WORK_OF_A_STOP: u64 = 100;

#[derive(Default)]
pub(super) struct Watches {
    /// By address. One with no erratum is where a correction is due.
    places: FxHashMap<u64, Place>,
    /// The starts and ends of the errata, in order, for finding those that a patch changes.
    extents: BTreeMap<u64, u64>,
    unhooked: Vec<u64>,
    /// The address at which the running instruction is done, and what must be corrected there.
    due: Option<(u64, Vec<Correction>)>,
    /// Where the run goes on after a stop that the guest must not notice.
    resumed: Option<u64>,
    /// See [`Processor::readings`].
    pub readings: u64,
}

#[derive(Default)]
struct Place {
    /// With its bytes, since the guest can overwrite its code unnoticed.
    erratum: Option<(Erratum, Vec<u8>)>,
    hook: Option<UcHookId>,
    is_idle: Cell<bool>,
}

impl Watches {
    /// Whether this block is the rest of one that a watch stopped in.
    pub fn resumes_at(&mut self, address: u64) -> bool {
        self.resumed.take() == Some(address)
    }

    /// Forgets the errata that have some of these bytes.
    pub fn forget(&mut self, code: Range<u64>) {
        let nearby = code.start.saturating_sub(16)..code.end;
        for (start, _) in self.extents.extract_if(nearby, |_, end| *end > code.start) {
            self.places.entry(start).and_modify(|place| place.erratum = None);
        }
    }

    fn place(&mut self, address: u64) -> &mut Place {
        self.places.entry(address).or_insert_with(|| {
            self.unhooked.push(address);
            Place::default()
        })
    }
}

/// Stops the engine if places lack their hooks. A machine that steps has a hook everywhere.
fn stop_for_hooks(uc: &mut Uc, address: u64) -> bool {
    let state = uc.get_data();
    let stops = !state.watches.unhooked.is_empty() && !state.stepping.is_on();
    if stops {
        engine::stop(uc, Stop::Watch(address));
    }
    stops
}

/// Searches a block that is about to run for the first time.
pub(super) fn search_block(uc: &mut Uc, address: u64, size: u32) {
    let start = CodeAddress::with_mode(address, engine::mode(uc) != 0);
    let state = uc.get_data_mut();
    let within = |size| errata(state.isa, state.memory.bytes_up_to(address, size), start);
    let (mut found, end) = (within(size.into()), address + u64::from(size));
    if start.is_thumb() {
        // The engine may end a block inside an `it` block, and cannot stop there later.
        let spans_end = |erratum: &Erratum| erratum.extent.start < end && erratum.extent.end > end;
        found.extend(within(u64::from(size) + it_blocks::LONGEST_BLOCK).into_iter().filter(spans_end));
    }
    for erratum in found {
        let Range { start, end } = erratum.extent;
        let bytes = state.memory.bytes_up_to(start, end - start).to_vec();
        state.watches.extents.insert(start, end);
        state.watches.place(start).erratum = Some((erratum, bytes));
    }
    stop_for_hooks(uc, address);
}

/// Gives whether it has stopped the engine.
pub(super) fn before_instruction(uc: &mut Uc, address: u64) -> bool {
    let watches = &mut uc.get_data_mut().watches;
    if watches.due.as_ref().is_some_and(|(at, corrections)| *at == address && !corrections.is_empty()) {
        engine::stop(uc, Stop::Watch(address));
        return true;
    }
    watches.due = None;
    let state = uc.get_data();
    let Some(place) = state.watches.places.get(&address) else { return false };
    place.is_idle.set(false);
    let Some((erratum, bytes)) = &place.erratum else { return false };
    match erratum.verdict(&Before(uc)) {
        Verdict::Right => false,
        _ if state.memory.bytes_up_to(address, bytes.len() as u64) != bytes => false,
        Verdict::Wrong => {
            engine::stop(uc, Stop::Before(Event::Unreliable, address));
            true
        }
        Verdict::Corrected(corrections) => {
            let (end, needs_a_stop) = (erratum.extent.end, !corrections.is_empty());
            let watches = &mut uc.get_data_mut().watches;
            if needs_a_stop {
                watches.place(end).is_idle.set(false);
            }
            watches.due = Some((end, corrections));
            stop_for_hooks(uc, address)
        }
    }
}

struct Before<'a, 'b>(&'a Uc<'b>);

impl Processor for Before<'_, '_> {
    fn register(&self, reg: Reg) -> u64 {
        self.0.reg_read(self.0.get_data().cpu.register(reg)).unwrap_or(0)
    }

    fn vector(&self, number: u8) -> u128 {
        engine::read_wide(self.0, self.0.get_data().cpu.first_vector + i32::from(number))
    }

    fn x87(&self, n: u8) -> u128 {
        engine::read_wide(self.0, RegisterX86::ST0 as i32 + i32::from(n))
    }

    fn x87_control(&self) -> u16 {
        self.0.reg_read(RegisterX86::FPCW).unwrap_or(0) as u16
    }

    fn load(&self, address: u64, bytes: usize) -> Option<u128> {
        let memory = &self.0.get_data().memory;
        // Byte by byte, since neighbouring pages may lie apart in the arena.
        (0..bytes as u64).rev().try_fold(0, |value, n| {
            Some(value << 8 | u128::from(memory.bytes(address.wrapping_add(n), 1)?[0]))
        })
    }

    fn readings(&self) -> u64 {
        self.0.get_data().watches.readings
    }
}

impl Machine {
    /// How often the guest has read a clock or a random number.
    pub fn readings(&self) -> u64 {
        self.state().watches.readings
    }

    /// Finishes the watched instruction that ends at `pc`, if one has just run. Gives whether one had.
    pub(super) fn correct(&mut self, pc: u64) -> bool {
        let Some((_, corrections)) = self.state_mut().watches.due.take().filter(|(at, _)| *at == pc) else {
            return false;
        };
        let cpu = self.state().cpu;
        for correction in &corrections {
            match *correction {
                Correction::Register { reg, mask, value } => {
                    let old = Before(self.uc()).register(reg);
                    registers::write_one(self.uc_mut(), reg, old & !mask | value & mask);
                }
                Correction::Vector { number, mask, value } => {
                    let new = Before(self.uc()).vector(number) & !mask | value & mask;
                    let _ =
                        self.uc().reg_write_long(cpu.first_vector + i32::from(number), &new.to_le_bytes());
                }
                Correction::Reading => self.state_mut().watches.readings += 1,
                Correction::Memory { address, bytes, value } => {
                    for (n, byte) in (0..).zip(&value.to_le_bytes()[..bytes]) {
                        self.memory_mut().write(address.wrapping_add(n), &[*byte]);
                    }
                }
            }
        }
        self.charge(WORK_OF_A_STOP);
        true
    }

    /// Prepares to go on from a [`Stop::Watch`].
    pub(super) fn resume_watching(&mut self, pc: u64) {
        for address in std::mem::take(&mut self.state_mut().watches.unhooked) {
            let hook = self.stopped_uc().add_code_hook(address, address, |uc, address, _| {
                if !uc.get_data().stepping.is_on() {
                    before_instruction(uc, address);
                }
            });
            let hook = hook.expect("Unicorn has code hooks");
            self.engine().temporary_hooks.push(hook);
            self.state_mut().watches.place(address).hook = Some(hook);
            self.retranslate(address);
        }
        let state = self.state_mut();
        state.watches.resumed = Some(pc);
        state.notice_block(pc);
    }

    /// Drops the hooks that have not fired since the last call. Their blocks will be searched again.
    pub(super) fn drop_idle_watches(&mut self) {
        let state = self.state_mut();
        if state.watches.places.len() <= FEW_HOOKS || state.stepping.is_on() {
            return;
        }
        let idle = state.watches.places.extract_if(|_, place| place.is_idle.replace(true));
        for (address, hook) in
            Vec::from_iter(idle.filter_map(|(address, place)| Some((address, place.hook?))))
        {
            self.engine().temporary_hooks.retain(|&kept| kept != hook);
            self.stopped_uc().remove_hook(hook).expect("the hook was added");
            self.retranslate(address);
            self.state_mut().distrust_code(address..address + 1);
        }
    }

    fn retranslate(&mut self, address: u64) {
        if self.memory().image_access(address).is_some_and(|access| access.execute) {
            self.stopped_uc().ctl_remove_cache(address, address + 1).expect("the range is not empty");
        }
    }
}
