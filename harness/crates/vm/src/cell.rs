//! The places that can hold a reference, each read and written as a whole, uncompressed word.

use jitrig_model::reference::Compression;
use jitrig_targets::Reg;

use crate::guest::Guest;
use crate::machine::read_word;
use crate::stack::Storage;

/// Some storage, and how a reference is kept there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell {
    pub at: Storage,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    Word,
    /// The word that starts at this byte of a vector lane.
    InLane(u8),
    /// Compressed, in four bytes of memory or the low half of a register.
    Narrow,
    /// Likewise, in a register or where one is saved. A store clears the high half.
    NarrowRegister,
    NarrowInLane(u8),
}

impl From<Storage> for Cell {
    #[inline]
    fn from(at: Storage) -> Self {
        Cell { at, form: Form::Word }
    }
}

impl Form {
    #[inline]
    pub fn is_narrow(self) -> bool {
        !matches!(self, Form::Word | Form::InLane(_))
    }
}

impl Cell {
    fn lane(self) -> u8 {
        self.at.register().and_then(Reg::lane_number).expect("the cell is in a lane")
    }

    /// The bytes that it takes, in memory.
    #[inline]
    pub fn size(self, word: u64) -> u64 {
        if self.form == Form::Narrow { Compression::BYTES } else { word }
    }
}

const LOW_HALF: u64 = u32::MAX as u64;

impl Guest<'_> {
    #[inline(always)]
    pub fn load(&self, cell: Cell) -> Option<u64> {
        self.bits(cell).map(|bits| if cell.form.is_narrow() { self.heap.widen(bits) } else { bits })
    }

    /// What it holds, which may be compressed.
    #[inline(always)]
    pub fn bits(&self, cell: Cell) -> Option<u64> {
        if cell.form == Form::Word { self.read(cell.at) } else { self.part(cell) }
    }

    fn part(&self, cell: Cell) -> Option<u64> {
        let bits = match (cell.form, cell.at.address()) {
            (Form::InLane(byte) | Form::NarrowInLane(byte), _) => {
                self.machine.lane(cell.lane()) >> (8 * byte)
            }
            (Form::Narrow, Some(address)) => {
                read_word(self.machine.memory().bytes(address, Compression::BYTES)?)
            }
            _ => self.read(cell.at)?,
        };
        Some(bits & self.mask(cell.form))
    }

    fn mask(&self, form: Form) -> u64 {
        if form.is_narrow() { LOW_HALF } else { self.machine.abi().truncate(u64::MAX) }
    }

    #[inline]
    pub fn store(&mut self, cell: Cell, word: u64) {
        if cell.form == Form::Word {
            return self.write(cell.at, word);
        }
        let mask = self.mask(cell.form);
        let bits = if cell.form.is_narrow() { self.heap.compress(word) } else { word & mask };
        match (cell.form, cell.at.register()) {
            (Form::InLane(byte) | Form::NarrowInLane(byte), _) => {
                let others = self.machine.lane(cell.lane()) & !(mask << (8 * byte));
                self.machine.set_lane(cell.lane(), others | bits << (8 * byte));
            }
            (Form::Narrow, Some(reg)) => self.machine.set_reg(reg, self.machine.reg(reg) & !mask | bits),
            (Form::Narrow, None) => drop(self.machine.write_code(cell.at.0, &(bits as u32).to_le_bytes())),
            _ => self.write(cell.at, bits),
        }
    }
}
