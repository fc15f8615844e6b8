//! The locations that one frame's record lists, and whether each may be a root.

use jitrig_model::error::Error;
use jitrig_model::stack_map::{Location, StackMap};
use jitrig_vm::{Cause, Cell, Form, Frame, Guest, Halt, Storage, Walk, WordKind};

use super::RunPolicy;
use super::frame_cache::CheckedFrame;

#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub place: Storage,
    pub form: Form,
    /// The listing frame's return address.
    pub pc: u64,
    pub location: Location,
    /// For a derived pointer, where its base is.
    pub base: Option<Storage>,
}

impl Listed {
    #[inline]
    pub fn cell(&self) -> Cell {
        Cell { at: self.place, form: self.form }
    }

    /// Whether it has a byte at or above `place`, which is not below it.
    #[inline]
    pub fn reaches(&self, place: Storage, word: u64) -> bool {
        self.place == place || self.place.address().is_some_and(|at| at + self.cell().size(word) > place.0)
    }
}

pub(super) struct Lister<'l, 'a> {
    pub guest: &'l Guest<'a>,
    pub policy: &'l RunPolicy,
}

impl Lister<'_, '_> {
    /// Lists one record's locations. Gives whether a derived pointer is inside another's object.
    #[inline]
    pub fn list_frame(&self, walk: &Walk, record: &StackMap, listed: &mut Vec<Listed>) -> Result<bool, Halt> {
        let frame = &walk.frame;
        for &location in &record.roots {
            walk.rely_on(self.guest, location)?;
            let place = frame.place(self.guest, location);
            listed.push(Listed { place, form: Form::Word, pc: frame.pc, location, base: None });
        }
        for &location in &record.narrow {
            if self.guest.heap.tagging.compression.is_none() {
                return Err(self.uncompressed(frame.pc));
            }
            walk.rely_on(self.guest, location)?;
            let form = if let Location::Register(_) = location { Form::NarrowRegister } else { Form::Narrow };
            listed.push(Listed {
                place: frame.place(self.guest, location),
                form,
                pc: frame.pc,
                location,
                base: None,
            });
        }
        let mut in_other_object = false;
        for derived in &record.derived {
            walk.rely_on(self.guest, derived.pointer)?;
            let (place, base) =
                (frame.place(self.guest, derived.pointer), frame.place(self.guest, derived.base));
            let target =
                |place: Storage| self.guest.read(place).and_then(|word| self.guest.heap.target(word));
            in_other_object |= target(place).is_some_and(|inside| Some(inside) != target(base));
            listed.push(Listed {
                place,
                form: Form::Word,
                pc: frame.pc,
                location: derived.pointer,
                base: Some(base),
            });
        }
        Ok(in_other_object)
    }

    /// Lists the registers of a remembered frame, and of those outside it. Gives whether all are good.
    pub fn list_registers(&self, frame: &Frame, checked: &CheckedFrame, listed: &mut Vec<Listed>) -> bool {
        let roots = checked.roots | checked.narrow;
        (roots | checked.derived).iter().all(|reg| {
            let (location, place) = (Location::Register(reg), frame.places[reg.index()]);
            let form = if checked.narrow.contains(reg) { Form::NarrowRegister } else { Form::Word };
            let base = (!roots.contains(reg)).then_some(place);
            listed.push(Listed { place, form, pc: frame.pc, location, base });
            base.is_some() || self.bad_value(Cell { at: place, form }).is_none()
        })
    }

    #[cold]
    fn uncompressed(&self, pc: u64) -> Halt {
        let place = jitrig_vm::show::return_place(&self.guest.image, pc);
        let place = place.map_or_else(|| format!("{pc:#x}"), |place| place.to_string());
        Error::new(format_args!(
            "the map for {place} lists compressed references; say how they are made with `compressed = {{ shift = N }}` in the runtime"
        ))
        .into()
    }

    /// The bits in `cell` and what they are, unless a root may hold that.
    fn bad_value(&self, cell: Cell) -> Option<(u64, WordKind)> {
        self.bad_bits(cell, self.guest.bits(cell)?)
    }

    #[inline(always)]
    fn bad_bits(&self, cell: Cell, word: u64) -> Option<(u64, WordKind)> {
        let (heap, memory, place) = (&self.guest.heap, self.guest.machine.memory(), cell.at);
        let value = match cell.form {
            Form::Word => heap.classify(memory, word),
            _ => heap.classify_narrow(memory, word),
        };
        let is_result = || place.register().is_some_and(|reg| self.guest.results.contains(reg));
        (!matches!(value, WordKind::Unmoving | WordKind::Object(_))
            && !self.policy.tolerates_bad_roots
            && !is_result())
        .then_some((word, value))
    }

    #[inline]
    pub fn listing_fault(&self, frame: &Frame, return_place: Storage, entry: &Listed) -> Option<Cause> {
        let location = || frame.normalised(self.guest, entry.location);
        let bits = self.guest.bits(entry.cell());
        if matches!(entry.location, Location::Memory { .. }) {
            let below_sp = (self.guest.machine.memory().stack().start..frame.bottom(self.guest))
                .contains(&entry.place.0);
            if below_sp || bits.is_none() || entry.place == return_place {
                return Some(Cause::RootOutsideFrame { location: location() });
            }
        }
        let (word, value) = self.bad_bits(entry.cell(), bits.filter(|_| entry.base.is_none())?)?;
        Some(Cause::BadRoot { location: location(), word, value })
    }
}
