//! Source lines, from the tables that the runtime keeps for its tracebacks.

use std::ops::Range;

use jitrig_model::image::Image;
use jitrig_model::source::{Lines, SourceLine};

use super::functions::{Function, PcTable};
use super::module::Module;

/// A function's tables of files and lines by pc. Files count from its unit's first.
#[derive(Clone, Copy, Debug)]
pub(super) struct Source {
    pub file_table: u32,
    pub line_table: u32,
    pub unit: u32,
}

#[derive(Debug)]
pub(super) struct Sources {
    /// Without its segments, which the image has.
    module: Module<'static>,
    functions: Vec<(Range<u64>, Source)>,
}

impl Sources {
    pub fn new(module: &Module, functions: &[Function]) -> Self {
        let functions = functions.iter().map(|function| (function.code.clone(), function.source)).collect();
        Sources { module: module.with_segments(&[]), functions }
    }
}

impl Lines for Sources {
    fn at<'a>(&'a self, image: &'a Image, address: u64) -> Option<SourceLine<'a>> {
        let module = self.module.with_segments(&image.segments);
        let next = self.functions.get(self.functions.partition_point(|(code, _)| code.end <= address));
        let (code, source) = next.filter(|(code, _)| code.contains(&address))?;
        let value = |table| {
            u32::try_from(PcTable::read(&module, table, &(code.start..address + 1)).ok()?.at(address)).ok()
        };
        let entry = source.unit.checked_add(value(source.file_table)?)?.checked_mul(4)?;
        let name = module.at(module.units, entry).ok()?.u32("a file").ok()?;
        let file = str::from_utf8(module.name(module.files, name).ok()?).ok()?;
        Some(SourceLine { file, line: value(source.line_table)?.into() })
    }
}
