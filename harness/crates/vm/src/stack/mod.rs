//! Steps from frame to frame by the maps' own descriptions. `callers` judges each step.

mod callers;
mod frame;
mod recover;
mod second;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::Range;

use jitrig_model::error::Error;
use jitrig_model::image::layout::{HOST_RETURN, IMAGE_END};
use jitrig_model::stack_map::{FrameRule, Location, MissingRecord, StackMap, UnwindRow, suspended_in};
use jitrig_targets::{Reg, RegSet};
use rustc_hash::FxHashMap;

use crate::guest::{Guest, Halt};
use crate::machine::Call;
use crate::map_fault::{Cause, MapFault};
use crate::show;
use callers::{InferredFrames, Step};
use frame::IN_REGISTERS;
pub use frame::{Frame, Storage};
use recover::Kept;

/// Steps that lead to no higher sp, after which a walk counts as going round in circles.
const MAX_STEPS_DOWN: usize = 1 << 16;

/// The image's records by return address, and how many visits found a frame at each.
pub struct Records {
    index: FxHashMap<u64, usize>,
    pub visits: Vec<u32>,
    /// The starts of the functions that have a record; worked out when first needed.
    mapped_functions: OnceCell<rustc_hash::FxHashSet<u64>>,
    /// Likewise the addresses at which a symbol starts or a segment ends.
    boundaries: OnceCell<BTreeSet<u64>>,
    inferred: InferredFrames,
}

impl Records {
    pub fn new(safepoints: &[StackMap]) -> Self {
        Records {
            index: safepoints.iter().enumerate().map(|(index, record)| (record.address, index)).collect(),
            visits: vec![0; safepoints.len()],
            mapped_functions: Default::default(),
            boundaries: OnceCell::new(),
            inferred: InferredFrames::default(),
        }
    }

    pub fn add(&mut self, all: &mut Vec<StackMap>, record: StackMap) {
        let index = *self.index.entry(record.address).or_insert(all.len());
        self.mapped_functions.take();
        if index == all.len() {
            all.push(record);
            self.visits.push(0);
        } else {
            all[index] = record;
        }
    }

    #[inline]
    pub fn at(&self, return_address: u64) -> Option<usize> {
        self.index.get(&return_address).copied()
    }
}

/// A walk from the innermost frame outwards.
#[derive(Default)]
pub struct Walk {
    pub frame: Frame,
    /// How many watched calls are outside the one that `frame` is making.
    outer_calls: usize,
    /// Whether the code under test vouches for the rule that [`Walk::describe`] gave last.
    is_stated: bool,
    /// Whether it is a record's own, which may count popped arguments in either frame.
    is_recorded: bool,
    /// The registers that that rule cannot account for.
    unaccounted: RegSet,
    /// Registers that some frame changed without saying where it saved them.
    lost: RegSet,
    /// Each such register and frame, and whether the frame's rule is stated.
    lost_by: Vec<(Reg, u64, bool)>,
    /// Registers that some frame has saved, and that may therefore be elsewhere.
    displaced: RegSet,
    steps_down: usize,
    /// The frames on stacks that the walk has left.
    pub other_stacks: Vec<Range<u64>>,
    /// Where its frames start on the stack that it is on.
    pub bottom: u64,
    /// References that watched calls must give back: the call, the register, and where it is now.
    pub moved_saved_registers: Vec<(usize, Reg, Storage)>,
}

impl Walk {
    /// Goes to the innermost frame.
    #[inline(always)]
    pub fn start(&mut self, guest: &Guest) {
        let pc = guest.innermost();
        let sp = guest.machine.reg(guest.sp);
        let watch = guest.machine.call_watch().filter(|watch| watch.accounts_for(pc));
        let calls = watch.map_or(&[][..], |watch| watch.calls());
        let is_making_last = calls.last().is_some_and(|call| call.return_address == pc && call.sp == sp);
        (self.frame.pc, self.frame.sp) = (pc, sp);
        if !std::mem::take(&mut self.displaced).is_empty() {
            self.frame.places = IN_REGISTERS;
        }
        self.outer_calls = calls.len() - usize::from(is_making_last);
        (self.lost, self.steps_down, self.bottom) = (RegSet::EMPTY, 0, self.frame.bottom(guest));
        self.lost_by.clear();
        self.other_stacks.clear();
        self.moved_saved_registers.clear();
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.frame.pc == HOST_RETURN
    }

    /// How to step out of the frame, given the index of its record if it has one. A rule that
    /// the image does not hold is put in `worked_out`.
    #[inline(always)]
    pub fn describe<'g>(
        &mut self,
        guest: &'g Guest,
        record: Option<usize>,
        worked_out: &'g mut Option<FrameRule>,
    ) -> Result<&'g FrameRule, Halt> {
        let pc = self.frame.pc;
        if !guest.is_on_main_stack(self.frame.sp) && guest.heap.is_heap_like(self.frame.sp) {
            return Err(self.unwalkable(
                guest,
                pc,
                "is on a stack inside a heap object, which would move; put the stack in data",
            ));
        }
        if record.is_none() && guest.needs_record(pc) {
            return Err(guest.map_fault(pc, Cause::MissingMap));
        }
        (self.is_stated, self.unaccounted) = (true, RegSet::EMPTY);
        let recorded = record.and_then(|index| guest.image.safepoints[index].frame.as_ref());
        self.is_recorded = recorded.is_some();
        match recorded {
            Some(rule) => Ok(rule),
            None => Ok(match self.unwind(guest, record.is_some())? {
                Cow::Borrowed(rule) => rule,
                Cow::Owned(rule) => worked_out.insert(rule),
            }),
        }
    }

    /// The rule for a frame that no record describes. A table counts as stated where a map rests on it.
    fn unwind<'g>(&mut self, guest: &'g Guest, has_record: bool) -> Result<Cow<'g, FrameRule>, Halt> {
        let (image, frame) = (&*guest.image, &self.frame);
        let row = UnwindRow::covering(&image.unwind, frame.instruction());
        let indirect = || {
            let rule = &UnwindRow::covering(&image.indirect_unwind, frame.instruction())?.rule;
            let caller_sp = guest.machine.memory().word(frame.caller_sp(guest, rule))?;
            let size = caller_sp.wrapping_sub(frame.sp) as i64;
            Some(Cow::Owned(FrameRule { caller_sp: (image.convention.sp, size), ..rule.clone() }))
        };
        self.is_stated = has_record && row.is_some_and(|row| !row.is_inferred);
        let rule = row.map(|row| Cow::Borrowed(&row.rule)).or_else(indirect);
        match rule {
            Some(rule) if self.is_stated || self.leads_to_caller(guest, &rule, false) => Ok(rule),
            doubted => self.recover(guest, doubted),
        }
    }

    #[inline]
    fn leads_to_caller(&self, guest: &Guest, rule: &FrameRule, asks_code: bool) -> bool {
        let step = Step { asks_code, ..Step::by(guest, &self.frame, rule) };
        !self.lost.contains(rule.caller_sp.0)
            && guest.judge_step(&self.frame, &step, self.outer_calls).is_ok()
    }

    #[inline(never)]
    fn recover<'g>(
        &mut self,
        guest: &Guest,
        doubted: Option<Cow<'g, FrameRule>>,
    ) -> Result<Cow<'g, FrameRule>, Halt> {
        let call = guest.call_that_made(&self.frame, self.outer_calls);
        if let Some((rule, unaccounted)) = call.and_then(|call| guest.recover_rule(&self.frame, call))
            && self.leads_to_caller(guest, &rule, false)
        {
            self.unaccounted = unaccounted;
            return Ok(Cow::Owned(rule));
        }
        let why = "has no unwind information that leads to its caller; compile it with unwind tables";
        let rule = doubted.filter(|rule| self.leads_to_caller(guest, rule, true));
        rule.ok_or_else(|| self.unwalkable(guest, self.frame.pc, why))
    }

    #[cold]
    fn unwalkable(&self, guest: &Guest, pc: u64, why: &str) -> Halt {
        let place = show::return_place(&guest.image, pc);
        let place = place.map_or_else(|| format!("{pc:#x}"), |place| place.to_string());
        Error::new(format_args!("not checkable: the frame at {place} {why}")).into()
    }

    /// Fails if the frame relies on a register that an inner frame lost.
    #[inline(always)]
    pub fn rely_on(&self, guest: &Guest, location: Location) -> Result<(), Halt> {
        let (Location::Register(register) | Location::Memory { base: register, .. }) = location;
        match !self.lost.is_empty() && self.lost.contains(register) {
            true => Err(self.blame_loss(guest, register)),
            false => Ok(()),
        }
    }

    #[cold]
    fn blame_loss(&self, guest: &Guest, register: Reg) -> Halt {
        match self.lost_by.iter().rfind(|(reg, ..)| *reg == register) {
            Some(&(_, pc, false)) => {
                let name = show::register(guest.machine.abi(), register);
                let why = format!(
                    "has no unwind information that says where its caller's {name} is, which an outer frame needs; compile it with unwind tables"
                );
                self.unwalkable(guest, pc, &why)
            }
            lost => guest.map_fault(
                lost.map_or(self.frame.pc, |&(_, pc, _)| pc),
                Cause::SavedRegister { register, location: None },
            ),
        }
    }

    /// Moves to the caller's frame. Gives the registers that the frame has saved.
    #[inline(always)]
    pub fn step(&mut self, guest: &Guest, rule: &FrameRule) -> Result<RegSet, Halt> {
        self.rely_on(guest, Location::Register(rule.caller_sp.0))?;
        let step = Step::by(guest, &self.frame, rule);
        let call = guest.judge_step(&self.frame, &step, self.outer_calls)?;
        self.steps_down += usize::from(step.caller_sp <= self.frame.sp);
        if self.steps_down > MAX_STEPS_DOWN {
            return Err(guest.map_fault(self.frame.pc, Cause::FrameSize { stated: 0, truth: None }));
        }
        if let Some((top, bottom)) = guest.switch_in(&self.frame, rule, &step) {
            self.other_stacks.push(std::mem::replace(&mut self.bottom, bottom)..top);
        }

        // A slot may be addressed from a register that is itself restored, so resolve all first.
        let mut places = self.frame.places;
        let mut saved = RegSet::of_general_bits(rule.saved.iter().fold(0, |saved, &(reg, place)| {
            places[reg.index()] = self.frame.saved_place(guest, place, step.caller_sp);
            saved | 1 << reg.0
        }));
        self.lost = self.lost.minus(saved);
        let mut caller_sp = step.caller_sp;
        match call {
            Some(call) => {
                self.outer_calls = call;
                // A tail call may have moved the frame, and the caller's map counts from sp at its call.
                if !self.is_recorded {
                    caller_sp = guest.watched_calls()[call].sp;
                }
                saved = self.check_saved(guest, call, &mut places, saved)?;
            }
            None if !self.is_recorded && self.outer_calls > 0 && guest.pops_arguments(&self.frame) => {
                return Err(self.unwalkable(
                    guest,
                    self.frame.pc,
                    "was moved by a tail call, so its caller's sp is unknown",
                ));
            }
            None => {
                let outer = &guest.watched_calls()[..self.outer_calls];
                self.outer_calls =
                    outer.iter().rposition(|call| call.sp >= step.caller_sp).map_or(0, |n| n + 1);
            }
        }
        (self.frame.pc, self.frame.sp) = (step.caller_pc, caller_sp);
        if !saved.is_empty() && !self.is_done() {
            (self.frame.places, self.displaced) = (places, self.displaced | saved);
        }
        Ok(saved)
    }

    /// Holds the caller's registers at `places` against what they were at the nth watched call.
    #[inline(always)]
    fn check_saved(
        &mut self,
        guest: &Guest,
        index: usize,
        places: &mut [Storage; Reg::LIMIT],
        mut saved: RegSet,
    ) -> Result<RegSet, Halt> {
        let Some(watch) = guest.machine.call_watch() else { return Ok(saved) };
        let (heap, is_whole) = (&guest.heap, (self.lost | self.unaccounted).is_empty());
        // A register that held its filler at the call, and still does, needs no look.
        let others = guest.machine.unfilled() | self.displaced | saved | self.unaccounted;
        for (register, then) in watch.registers(index, others) {
            let place = &mut places[register.index()];
            let is_plain = !heap.is_current(then) && heap.current_narrow(then).is_none();
            if !(is_whole && is_plain && guest.read(*place) == Some(then)) {
                self.check_odd_saved(guest, (index, register, then), place, &mut saved)?;
            }
        }
        Ok(saved)
    }

    /// One of those registers, which holds a reference or is not what it was.
    #[inline(never)]
    fn check_odd_saved(
        &mut self,
        guest: &Guest,
        (index, register, then): (usize, Reg, u64),
        place: &mut Storage,
        saved: &mut RegSet,
    ) -> Result<(), Halt> {
        let (call, pc) = (&guest.watched_calls()[index], self.frame.pc);
        let now = guest.read(*place).filter(|_| !self.unaccounted.contains(register));
        if self.lost.contains(register) {
            return Ok(());
        }
        if now == Some(then) {
            if guest.heap.is_current(then) || guest.heap.current_narrow(then).is_some() {
                self.moved_saved_registers.push((index, register, *place));
            }
            return Ok(());
        }
        if now.is_some_and(|now| guest.could_have_become(call, then, now)) {
            return Ok(());
        }
        if self.is_stated && saved.contains(register) {
            let location = self.frame.locate(guest, *place);
            return Err(guest.map_fault(pc, Cause::SavedRegister { register, location }));
        }
        if !self.is_stated
            && let Kept::At(slot) = guest.find_kept(&self.frame, call.sp, register, then)
        {
            (*place, *saved) = (Storage::memory(slot), saved.with(register));
            self.moved_saved_registers.push((index, register, *place));
            return Ok(());
        }
        // That harms no one unless an outer frame keeps something in it that we need.
        self.lost = self.lost.with(register);
        self.lost_by.push((register, pc, self.is_stated));
        Ok(())
    }
}

impl Guest<'_> {
    #[inline(always)]
    pub fn read(&self, place: Storage) -> Option<u64> {
        match place.register() {
            Some(reg) => Some(self.machine.reg(reg)),
            None => self.machine.memory().word(place.0),
        }
    }

    #[inline]
    pub fn write(&mut self, place: Storage, word: u64) {
        match place.register() {
            Some(reg) => self.machine.set_reg(reg, word),
            // A root may lie inside an instruction.
            None if place.0 < IMAGE_END => {
                self.machine.write_code(place.0, &word.to_le_bytes()[..self.machine.abi().word as usize]);
            }
            None => drop(self.machine.memory_mut().set_word(place.0, word)),
        }
    }

    /// Every suspended frame, innermost first. A register that is lost to one is at no mapped address.
    pub fn frames(&self) -> Result<Vec<Frame>, Halt> {
        let (mut walk, mut frames) = (Walk::default(), Vec::new());
        walk.start(self);
        while !walk.is_done() {
            let mut frame = walk.frame.clone();
            // What a lost register holds now belongs to the inner frame that changed it.
            walk.lost.iter().for_each(|reg| frame.places[reg.index()] = Storage::memory(0));
            frames.push(frame);
            let mut worked_out = None;
            let rule = walk.describe(self, self.records.at(walk.frame.pc), &mut worked_out)?;
            walk.step(self, rule)?;
        }
        Ok(frames)
    }

    #[cold]
    pub fn map_fault(&self, pc: u64, cause: Cause) -> Halt {
        Halt::MapFault(Box::new(MapFault { pc, visit: self.visits(), cause, frame: Vec::new() }))
    }

    fn needs_record(&self, pc: u64) -> bool {
        let function =
            |address: u64| self.image.symbols.function_at(suspended_in(address)).map(|f| f.address);
        match self.image.rules.missing_record {
            MissingRecord::NoRoots => false,
            MissingRecord::FaultInMappedFunctions => {
                let all =
                    || self.image.safepoints.iter().filter_map(|record| function(record.address)).collect();
                function(pc)
                    .is_some_and(|start| self.records.mapped_functions.get_or_init(all).contains(&start))
            }
            _ => true,
        }
    }

    /// Whether `now` is what a register held at `call`, allowing for what visits since have done.
    fn could_have_become(&self, call: &Call, then: u64, now: u64) -> bool {
        let visited_since = call.stops + 1 < self.machine.stops();
        let movable = |word: u64| self.heap.may_move(word) || self.heap.far_pointers.contains(&word);
        // A made-up value can look like a compressed reference, but no visit moves it.
        visited_since && movable(then) && movable(now) && self.register_filled_with(then).is_none()
    }
}
