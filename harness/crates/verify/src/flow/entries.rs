//! The edges to a function's side entries, which only its compiler knows of.

use std::ops::Range;

use jitrig_model::image::{Arrival, SideEntry};
use rustc_hash::FxHashMap;

use super::state::{Base, Slot, Value};
use super::step::Path;
use super::{ControlFlow, Observer, Point};
use crate::program::{Program, Target};

pub(super) fn resumptions(program: &Program, code: &Range<u64>) -> FxHashMap<u64, u64> {
    let resumption = |entry: &SideEntry| match entry.arrival {
        Arrival::AfterCall(return_address) => Some((return_address, entry.address)),
        _ => None,
    };
    program.side_entries(code).iter().filter_map(resumption).collect()
}

impl<'a> ControlFlow<'_, 'a> {
    /// `path` is at the function's start.
    pub(super) fn connect_side_entries(&mut self, path: &Path) {
        let program = self.program;
        let slot = |offset| Slot { base: Base::Entry, offset };
        for entry in program.side_entries(&self.code) {
            let (mut to, mut state) = (Point::new(path.point.at.at(entry.address)), path.state.clone());
            match entry.arrival {
                Arrival::Called => {}
                Arrival::AfterCall(_) => continue,
                Arrival::InFrame { sp, fp, .. } => {
                    (to.arrives, state.sp) = (true, slot(sp));
                    let fp = fp.map_or(Value::Unknown, |offset| Value::Frame(slot(offset)));
                    state.set(program, program.abi.frame_pointer(to.at), fp, 0);
                }
            }
            self.connect(path, to, &state, None);
        }
    }

    /// `path` has just made a call.
    pub(super) fn connect_resumption(&mut self, path: &Path, return_address: u64) {
        if let Some(&address) = self.resumptions.get(&return_address) {
            let to = Point { arrives: true, ..Point::new(path.point.at.at(address)) };
            self.connect(path, to, &path.state, None);
        }
    }

    /// Runs the block that leads into a side entry. It has no instruction.
    pub(super) fn arrive(&mut self, mut path: Path, observer: &mut impl Observer<'a>) {
        let (inside, address) = (Point::new(path.point.at), path.point.at.address());
        let mut record = self.program.record(address);
        for entry in self.program.side_entries(&(address..address + 1)) {
            if let Arrival::InFrame { has_record, .. } = entry.arrival {
                observer.forget();
                record = record.filter(|_| has_record);
            }
        }
        if record.is_none() || self.call(&mut path, Target::PatchArea, inside, observer).is_some() {
            let block = self.connect(&path, inside, &path.state, None);
            // The runtime sets the result registers last.
            self.blocks[block as usize].catches |= record.is_some();
        }
    }
}
