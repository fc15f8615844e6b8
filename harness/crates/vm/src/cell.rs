//! The places that can hold a reference, each read and written as a whole word.

use jitrig_targets::Reg;

use crate::guest::Guest;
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
}

impl From<Storage> for Cell {
    #[inline]
    fn from(at: Storage) -> Self {
        Cell { at, form: Form::Word }
    }
}

impl Cell {
    fn lane(self) -> u8 {
        self.at.register().and_then(Reg::lane_number).expect("the cell is in a lane")
    }
}

impl Guest<'_> {
    #[inline]
    pub fn load(&self, cell: Cell) -> Option<u64> {
        match cell.form {
            Form::Word => self.read(cell.at),
            Form::InLane(byte) => {
                Some(self.image.isa.abi().truncate(self.machine.lane(cell.lane()) >> (8 * byte)))
            }
        }
    }

    #[inline]
    pub fn store(&mut self, cell: Cell, word: u64) {
        match cell.form {
            Form::Word => self.write(cell.at, word),
            Form::InLane(byte) => {
                let mask = self.image.isa.abi().truncate(u64::MAX) << (8 * byte);
                let others = self.machine.lane(cell.lane()) & !mask;
                self.machine.set_lane(cell.lane(), others | word << (8 * byte) & mask);
            }
        }
    }
}
