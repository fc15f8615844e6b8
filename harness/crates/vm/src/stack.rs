//! Steps from frame to frame by the maps' own descriptions, and holds each step against the calls
//! that were really made.

use jitrig_model::error::Error;
use jitrig_model::image::layout::HOST_RETURN;
use jitrig_model::stack_map::{FrameRule, Location, MissingRecord, Saved, StackMap};
use jitrig_targets::{Reg, RegSet};
use rustc_hash::FxHashMap;

use crate::guest::{Guest, Halt};
use crate::machine::Call;
use crate::map_fault::{Cause, MapFault};

/// Where a value is now: a register's number, or an address. No address is that low.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Storage(pub u64);

impl Storage {
    #[inline]
    pub fn register(self) -> Option<Reg> {
        (self.0 < Reg::LIMIT as u64).then_some(Reg(self.0 as u8))
    }

    #[inline]
    pub fn address(self) -> Option<u64> {
        self.register().is_none().then_some(self.0)
    }

    pub fn of_register(reg: Reg) -> Storage {
        Storage(reg.0.into())
    }

    #[inline]
    pub fn memory(address: u64) -> Storage {
        Storage(address.max(Reg::LIMIT as u64))
    }
}

/// The image's records by return address, and how many visits found a frame at each.
pub struct Records {
    index: FxHashMap<u64, usize>,
    pub visits: Vec<u32>,
    /// The starts of the functions that have a record; worked out when first needed.
    mapped_functions: std::cell::OnceCell<rustc_hash::FxHashSet<u64>>,
}

impl Records {
    pub fn new(safepoints: &[StackMap]) -> Self {
        Records {
            index: safepoints.iter().enumerate().map(|(index, record)| (record.address, index)).collect(),
            visits: vec![0; safepoints.len()],
            mapped_functions: Default::default(),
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

/// A suspended frame, with its registers as it will have them when its call returns.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The return address, without the Thumb bit.
    pub pc: u64,
    pub sp: u64,
    pub places: [Storage; Reg::LIMIT],
}

impl Frame {
    #[inline]
    pub fn register(&self, guest: &Guest, reg: Reg) -> u64 {
        if reg == guest.image.convention.sp {
            self.sp
        } else {
            guest.read(self.places[reg.index()]).unwrap_or(0)
        }
    }

    #[inline]
    pub fn place(&self, guest: &Guest, location: Location) -> Storage {
        match location {
            Location::Register(reg) => self.places[reg.index()],
            Location::Memory { base, offset } => {
                let address = self.register(guest, base).wrapping_add_signed(offset.into());
                Storage::memory(guest.image.isa.abi().truncate(address))
            }
        }
    }

    /// How findings name `location`: a register, or an offset from sp.
    pub fn normalised(&self, guest: &Guest, location: Location) -> Location {
        match location {
            Location::Memory { .. } => self.slot(guest, self.place(guest, location)).unwrap_or(location),
            register => register,
        }
    }

    pub fn slot(&self, guest: &Guest, place: Storage) -> Option<Location> {
        let offset = i32::try_from(place.0.wrapping_sub(self.sp) as i64).ok()?;
        Some(Location::Memory { base: guest.image.convention.sp, offset })
    }

    #[inline]
    pub fn caller_sp(&self, guest: &Guest, rule: &FrameRule) -> u64 {
        self.register(guest, rule.caller_sp.0).wrapping_add_signed(rule.caller_sp.1)
    }

    /// Where the frame keeps its return address.
    #[inline]
    pub fn return_place(&self, guest: &Guest, rule: &FrameRule) -> Storage {
        self.saved_place(guest, rule.return_address, self.caller_sp(guest, rule))
    }

    #[inline]
    pub fn saved_place(&self, guest: &Guest, saved: Saved, caller_sp: u64) -> Storage {
        match saved {
            Saved::At(location) => self.place(guest, location),
            Saved::FromCallerSp(offset) => Storage::memory(caller_sp.wrapping_add_signed(offset.into())),
        }
    }
}

/// A walk from the innermost frame outwards.
pub struct Walk {
    pub frame: Frame,
    /// How many watched calls are outside the one that `frame` is making.
    outer_calls: Option<usize>,
    /// Registers that some frame changed without saying where it saved them, and each such frame.
    lost: RegSet,
    lost_by: Vec<(Reg, u64)>,
    /// Frames in a row that took no stack. There is a limit, so that a cycle ends.
    empty_frames: usize,
    /// Whether the last step was held against a real call.
    pub was_watched: bool,
    /// References that watched calls must give back: the call, the register, and where it is now.
    pub moved_saved_registers: Vec<(usize, Reg, Storage)>,
}

impl Walk {
    #[inline]
    pub fn new(guest: &Guest) -> Self {
        let pc = guest.machine.pc() & !guest.image.isa.abi().mode_bit;
        let sp = guest.machine.reg(guest.image.convention.sp);
        let calls =
            guest.machine.calls().filter(|calls| calls.last().is_some_and(|call| call.return_address == pc));
        Walk {
            frame: Frame { pc, sp, places: std::array::from_fn(|number| Storage(number as u64)) },
            outer_calls: calls.map(|calls| calls.len() - 1),
            lost: RegSet::EMPTY,
            lost_by: Vec::new(),
            empty_frames: 0,
            was_watched: false,
            moved_saved_registers: Vec::new(),
        }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.frame.pc == HOST_RETURN
    }

    /// The frame's record, if it has one, and how to step out of it.
    #[inline]
    pub fn describe<'g>(&self, guest: &'g Guest) -> Result<(Option<usize>, &'g FrameRule), Halt> {
        let pc = self.frame.pc;
        let record = guest.records.at(pc);
        if record.is_none() && guest.needs_record(pc) {
            return Err(guest.map_fault(pc, Cause::MissingMap));
        }
        match guest.image.frame_rule(pc, record.map(|index| &guest.image.safepoints[index])) {
            Some(rule) => Ok((record, rule)),
            None => {
                let place = guest.image.symbols.describe(pc);
                Err(Error::new(format_args!("there is no unwind information for the frame at {place}"))
                    .into())
            }
        }
    }

    /// Fails if the frame relies on a register that an inner frame lost.
    #[inline]
    pub fn rely_on(&self, guest: &Guest, location: Location) -> Result<(), Halt> {
        let (Location::Register(register) | Location::Memory { base: register, .. }) = location;
        if !self.lost.contains(register) {
            return Ok(());
        }
        let lost = self.lost_by.iter().rfind(|(reg, _)| *reg == register);
        Err(guest.map_fault(
            lost.map_or(self.frame.pc, |(_, pc)| *pc),
            Cause::SavedRegister { register, location: None },
        ))
    }

    /// Moves to the caller's frame.
    #[inline]
    pub fn step(&mut self, guest: &Guest, rule: &FrameRule) -> Result<(), Halt> {
        self.rely_on(guest, Location::Register(rule.caller_sp.0))?;
        let frame = &self.frame;
        let (pc, sp, caller_sp) = (frame.pc, frame.sp, frame.caller_sp(guest, rule));
        let return_place = frame.saved_place(guest, rule.return_address, caller_sp);
        let word = guest.read(return_place);
        let caller_pc = word.unwrap_or(0) & !guest.image.isa.abi().mode_bit;
        self.empty_frames = if caller_sp == sp { self.empty_frames + 1 } else { 0 };

        let base = guest.stack_base();
        let inside = (sp..=base).contains(&caller_sp) && self.empty_frames < Reg::LIMIT;
        let size_fits = inside && (caller_pc != HOST_RETURN || caller_sp == base);
        let call = self.true_call(guest, caller_pc, caller_sp);
        let (size_right, return_right) = match call {
            Some(call) => (call.sp == caller_sp, call.return_address == caller_pc),
            None => (size_fits, guest.could_return_to(caller_pc)),
        };
        if !size_right {
            let truth = call.map(|call| call.sp.wrapping_sub(sp) as i64);
            return Err(
                guest.map_fault(pc, Cause::FrameSize { stated: caller_sp.wrapping_sub(sp) as i64, truth })
            );
        }
        let locate = |place: Storage| match place.register() {
            Some(reg) => Some(Location::Register(reg)),
            None => Frame { pc, sp, places: [place; Reg::LIMIT] }.slot(guest, place),
        };
        if !return_right {
            return Err(guest.map_fault(pc, Cause::ReturnAddress { location: locate(return_place), word }));
        }

        // A slot may be addressed from a register that is itself restored, so resolve all first.
        let mut places = [Storage(0); Reg::LIMIT];
        let mut stated = RegSet::EMPTY;
        for &(reg, saved) in &rule.saved {
            places[reg.index()] = self.frame.saved_place(guest, saved, caller_sp);
            stated = stated.with(reg);
        }
        for reg in stated.iter() {
            self.frame.places[reg.index()] = places[reg.index()];
        }
        (self.frame.pc, self.frame.sp) = (caller_pc, caller_sp);
        self.lost = self.lost.minus(stated);

        self.was_watched = call.is_some();
        let Some((call, index)) = call.zip(self.outer_calls) else { return Ok(()) };
        for register in guest.image.convention.callee_saved.minus(self.lost).iter() {
            let place = self.frame.places[register.index()];
            if let Some(now) = guest.read(place).filter(|&now| guest.could_have_become(call, register, now)) {
                if now == call.registers[register.index()] && guest.heap.is_current(now) {
                    self.moved_saved_registers.push((index, register, place));
                }
                continue;
            }
            if stated.contains(register) {
                return Err(guest.map_fault(pc, Cause::SavedRegister { register, location: locate(place) }));
            }
            // That harms no one unless an outer frame keeps something in it that we need.
            self.lost = self.lost.with(register);
            self.lost_by.push((register, pc));
        }
        Ok(())
    }

    /// The call that really made the current frame, if that is known.
    #[inline]
    fn true_call<'g>(&mut self, guest: &'g Guest, caller_pc: u64, caller_sp: u64) -> Option<&'g Call> {
        let calls = &guest.machine.calls()?[..self.outer_calls?];
        let claimed = |call: &Call| call.return_address == caller_pc && call.sp == caller_sp;
        // A call whose frame is gone may be one that an exception skipped.
        let found =
            calls.iter().rposition(|call| claimed(call) || !call.frame_popped && call.sp > self.frame.sp);
        let index = found.or(calls.len().checked_sub(1))?;
        let call = &calls[index];
        // Code may make up a return address, and then no call was seen.
        let made_up = caller_sp < call.sp
            && caller_sp > self.frame.sp
            && guest.records.at(caller_pc).is_some()
            && !calls.iter().any(|call| call.return_address == caller_pc)
            && caller_pc != self.frame.pc
            && !crate::show::follows_call(guest, caller_pc);
        if made_up {
            return None;
        }
        self.outer_calls = Some(index);
        Some(call)
    }
}

impl Guest<'_> {
    #[inline]
    pub fn read(&self, place: Storage) -> Option<u64> {
        place
            .register()
            .map_or_else(|| self.machine.memory().word(place.0), |reg| Some(self.machine.reg(reg)))
    }

    #[inline]
    pub fn write(&mut self, place: Storage, word: u64) {
        match place.register() {
            Some(reg) => self.machine.set_reg(reg, word),
            None => drop(self.machine.memory_mut().set_word(place.0, word)),
        }
    }

    /// Every suspended frame, innermost first.
    pub fn frames(&self) -> Result<Vec<Frame>, Halt> {
        let (mut walk, mut frames) = (Walk::new(self), Vec::new());
        while !walk.is_done() {
            frames.push(walk.frame.clone());
            let (_, rule) = walk.describe(self)?;
            walk.step(self, rule)?;
        }
        Ok(frames)
    }

    #[cold]
    pub fn map_fault(&self, pc: u64, cause: Cause) -> Halt {
        Halt::MapFault(Box::new(MapFault { pc, visit: self.visits(), cause, frame: Vec::new() }))
    }

    fn needs_record(&self, pc: u64) -> bool {
        let function = |address: u64| self.image.symbols.function_returning_to(address).map(|f| f.address);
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

    #[inline]
    fn could_return_to(&self, pc: u64) -> bool {
        pc == HOST_RETURN
            || self.records.at(pc).is_some()
            || self.machine.memory().image_access(pc.wrapping_sub(1)).is_some_and(|access| access.execute)
    }

    /// Whether `now` is what `register` held at `call`, allowing for what visits since have done.
    fn could_have_become(&self, call: &Call, register: Reg, now: u64) -> bool {
        let then = call.registers[register.index()];
        let visited_since = call.stops + 1 < self.machine.stops();
        let movable = |word: u64| self.heap.is_heap_like(word) || self.heap.far_pointers.contains(&word);
        now == then || visited_since && movable(then) && movable(now)
    }
}
