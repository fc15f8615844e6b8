//! Code that could not be loaded, which refuses nothing until it is needed.

use std::ops::Range;

use jitrig_targets::relocation::breakpoint;
use rustc_hash::FxHashSet;

use super::Image;
use crate::error::{Error, Result};

/// Instructions whose relocation or map is not understood. They can be neither run nor verified.
#[derive(Clone, Debug)]
pub struct Defect {
    pub code: Range<u64>,
    /// Names the file and the place.
    pub error: Error,
}

impl Image {
    /// Fills each defect with breakpoints, so that a run cannot pass through one.
    pub fn trap_defects(&mut self) -> Result<()> {
        for code in FxHashSet::from_iter(self.defects.iter().map(|defect| defect.code.clone())) {
            let is_thumb = self.symbols.function_at(code.start).is_some_and(|f| f.entry().is_thumb());
            let fill = breakpoint(self.isa, is_thumb).iter().copied().cycle();
            self.write(code.start, &Vec::from_iter(fill.take((code.end - code.start) as usize)))?;
        }
        Ok(())
    }

    pub fn defect_at(&self, address: u64) -> Option<&Defect> {
        self.defects.iter().find(|defect| defect.code.contains(&address))
    }
}
