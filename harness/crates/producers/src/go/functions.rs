//! The table of functions, and the tables that give a value for each pc.

use std::ops::Range;

use jitrig_model::error::{Context, Result, bail};

use super::lines::Source;
use super::module::Module;
use crate::opened::Allowance;

const IS_ASSEMBLY: u8 = 4;

/// Tables are given by their offsets.
pub(super) struct Function {
    pub name: String,
    pub code: Range<u64>,
    pub argument_bytes: u32,
    pub is_assembly: bool,
    /// The offset at which it goes on when a deferred call has recovered from a panic, or 0.
    pub recovery: u32,
    pub source: Source,
    /// By pc, how far sp is below where it was on entry.
    pub sp_table: u32,
    /// By pc, which of the bitmaps hold.
    pub index_table: u32,
    pub argument_bitmaps: Option<u32>,
    pub local_bitmaps: Option<u32>,
    pub stack_objects: Option<u32>,
    pub argument_shapes: Option<u32>,
}

/// In the order of their addresses.
pub(super) fn read(module: &Module, allowance: &mut Allowance) -> Result<Vec<Function>> {
    let mut table = module.at(module.function_table, 0)?;
    let entries: Vec<[u32; 2]> =
        table.repeat(module.functions, |table| table.array(|table| table.u32("an entry")))?;
    let ends = entries.iter().skip(1).map(|&[start, _]| start).chain([table.u32("the end of the code")?]);
    let mut functions = Vec::new();
    for (index, (&[start, record], end)) in entries.iter().zip(ends).enumerate() {
        let code = module.text.saturating_add(start.into())..module.text.saturating_add(end.into());
        if start > end || module.at(code.start, 0)?.rest().len() < (end - start) as usize {
            bail!("function {index}: its code, at {:#x}, is out of order or not in the file", code.start);
        }
        let function = function(module, code, record).at(format_args!("function {index}"))?;
        allowance.spend(function.name.len())?;
        functions.extend((start < end).then_some(function));
    }
    Ok(functions)
}

fn function(module: &Module, code: Range<u64>, record: u32) -> Result<Function> {
    let mut record = module.at(module.function_table, record)?;
    let [_, name, argument_bytes, recovery, sp_table, file_table, line_table, pc_tables, unit] =
        record.array(|record| record.u32("its record"))?;
    record.bytes(if module.has_start_lines { 4 } else { 0 }, "its first line")?;
    let [_, flags, _, data_count] = record.array(|record| record.u8("its flags"))?;
    let pc_tables = record.bytes(4 * pc_tables as usize, "its tables")?.as_chunks().0;
    let data = record.bytes(4 * usize::from(data_count), "its data")?.as_chunks().0;
    let data =
        |index: usize| data.get(index).copied().map(u32::from_le_bytes).filter(|&offset| offset != u32::MAX);
    let name = module.name(module.names, name)?;
    Ok(Function {
        name: String::from_utf8_lossy(name).into_owned(),
        code,
        argument_bytes,
        is_assembly: flags & IS_ASSEMBLY != 0,
        recovery,
        source: Source { file_table, line_table, unit },
        sp_table,
        index_table: pc_tables.get(1).copied().map_or(0, u32::from_le_bytes),
        argument_bitmaps: data(0),
        local_bitmaps: data(1),
        stack_objects: data(2),
        argument_shapes: data(5),
    })
}

/// Each value, with the address up to which it holds.
pub(super) struct PcTable(Vec<(u64, i32)>);

impl PcTable {
    /// The offset 0 stands for an empty table.
    pub fn read(module: &Module, offset: u32, code: &Range<u64>) -> Result<Self> {
        let mut rows = Vec::new();
        let mut table = module.at(module.pc_tables, offset)?;
        let (mut value, mut end) = (-1_i32, code.start);
        // A row holds for an instruction or more, which also bounds the work on a table that is shared.
        while offset != 0 && end < code.end && rows.len() as u64 <= code.end - code.start {
            let zigzag = table.uleb128("a value")?;
            if zigzag == 0 && !rows.is_empty() {
                break;
            }
            value = value.wrapping_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
            end += module.quantum * u64::from(table.uleb128("a length")?);
            rows.push((end, value));
        }
        Ok(PcTable(rows))
    }

    /// -1 where the table says nothing.
    pub fn at(&self, pc: u64) -> i32 {
        self.0.get(self.0.partition_point(|&(end, _)| end <= pc)).map_or(-1, |&(_, value)| value)
    }
}
