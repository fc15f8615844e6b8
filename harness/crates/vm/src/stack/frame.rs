//! A suspended frame, and where its values are.

use jitrig_model::stack_map::{FrameRule, Location, Saved, interrupted};
use jitrig_targets::Reg;

use crate::guest::Guest;
use crate::machine::STACK_BYTES;

/// The places of the innermost frame's registers.
pub(super) const IN_REGISTERS: [Storage; Reg::LIMIT] = {
    let (mut places, mut number) = ([Storage(0); Reg::LIMIT], 0);
    while number < Reg::LIMIT {
        places[number] = Storage(number as u64);
        number += 1;
    }
    places
};

/// Where a value is now: a register's number, or an address. No address is that low.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Storage(pub u64);

impl Storage {
    #[inline]
    pub fn register(self) -> Option<Reg> {
        (self.0 < Reg::COUNT as u64).then_some(Reg(self.0 as u8))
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
        Storage(address.max(Reg::COUNT as u64))
    }
}

/// A suspended frame, with its registers as it will have them when its call returns.
#[derive(Clone, Debug)]
pub struct Frame {
    /// As its record has it: a return address without the Thumb bit, or an interrupt.
    pub pc: u64,
    pub sp: u64,
    pub places: [Storage; Reg::LIMIT],
}

impl Default for Frame {
    fn default() -> Self {
        Frame { pc: 0, sp: 0, places: IN_REGISTERS }
    }
}

impl Frame {
    /// Its lowest address. The red zone outlives an interrupt, but not a call.
    #[inline]
    pub fn bottom(&self, guest: &Guest) -> u64 {
        match interrupted(self.pc) {
            Some(_) if guest.is_on_main_stack(self.sp) => self.sp - guest.machine.abi().red_zone,
            _ => self.sp,
        }
    }

    #[inline(always)]
    pub fn register(&self, guest: &Guest, reg: Reg) -> u64 {
        if reg == guest.sp { self.sp } else { guest.read(self.places[reg.index()]).unwrap_or(0) }
    }

    #[inline(always)]
    pub fn place(&self, guest: &Guest, location: Location) -> Storage {
        match location {
            Location::Register(reg) => self.places[reg.index()],
            Location::Memory { base, offset } => {
                let address = self.register(guest, base).wrapping_add_signed(offset.into());
                Storage::memory(guest.machine.abi().truncate(address))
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

    /// A word by its offset from sp, or if it is on another stack, from the register that leads there.
    pub fn slot(&self, guest: &Guest, place: Storage) -> Option<Location> {
        let from = |base: Reg| {
            let offset = i32::try_from(place.0.wrapping_sub(self.register(guest, base)) as i64).ok()?;
            Some((u64::from(offset.unsigned_abs()), Location::Memory { base, offset }))
        };
        let from_sp = from(guest.sp);
        let near = |&(distance, _): &(u64, Location)| distance <= STACK_BYTES;
        let from_anchor = || from(guest.image.frame_rule(self.pc, guest.record_at(self.pc))?.caller_sp.0);
        from_sp.filter(near).or_else(|| from_anchor().filter(near)).or(from_sp).map(|(_, location)| location)
    }

    #[inline(always)]
    pub fn caller_sp(&self, guest: &Guest, rule: &FrameRule) -> u64 {
        self.register(guest, rule.caller_sp.0).wrapping_add_signed(rule.caller_sp.1)
    }

    /// Where the frame keeps its return address.
    #[inline(always)]
    pub fn return_place(&self, guest: &Guest, rule: &FrameRule) -> Storage {
        self.saved_place(guest, rule.return_address, self.caller_sp(guest, rule))
    }

    #[inline(always)]
    pub fn saved_place(&self, guest: &Guest, saved: Saved, caller_sp: u64) -> Storage {
        match saved {
            Saved::At(location) => self.place(guest, location),
            Saved::FromCallerSp(offset) => Storage::memory(caller_sp.wrapping_add_signed(offset.into())),
        }
    }
}
