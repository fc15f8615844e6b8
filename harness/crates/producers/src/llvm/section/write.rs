//! Records to bytes.

use jitrig_model::error::{Result, bail};
use rustc_hash::FxHashMap;

use super::*;

/// Writes one map.
pub fn write(functions: &[Function]) -> Result<Vec<u8>> {
    let mut body = Body::default();
    let mut record_count = 0u32;
    for record in functions.iter().flat_map(|function| &function.records) {
        body.record(record)?;
        record_count += 1;
    }

    let mut bytes = vec![VERSION, 0, 0, 0];
    let counts = [functions.len() as u32, body.constants.len() as u32, record_count];
    bytes.extend(counts.into_iter().flat_map(u32::to_le_bytes));
    for function in functions {
        let fields =
            [function.address, function.stack_size.unwrap_or(DYNAMIC_SIZE), function.records.len() as u64];
        bytes.extend(fields.into_iter().flat_map(u64::to_le_bytes));
    }
    bytes.extend(body.constants.into_iter().flat_map(i64::to_le_bytes));
    bytes.extend(body.records);
    Ok(bytes)
}

#[derive(Default)]
struct Body {
    constants: Vec<i64>,
    constant_indices: FxHashMap<i64, i32>,
    records: Vec<u8>,
}

impl Body {
    fn record(&mut self, record: &Record) -> Result<()> {
        self.records.extend(record.id.to_le_bytes());
        self.records.extend(record.offset.to_le_bytes());
        self.count(record.operands.len(), "locations")?;
        for operand in &record.operands {
            self.operand(operand);
        }
        self.align();
        self.count(record.live_outs.len(), "live-outs")?;
        for live_out in &record.live_outs {
            self.records.extend(live_out.register.to_le_bytes());
            self.records.extend([0, live_out.size]);
        }
        self.align();
        Ok(())
    }

    fn operand(&mut self, operand: &Operand) {
        let (kind, register, offset) = match operand.value {
            Value::Register(register) => (REGISTER, register, 0),
            Value::Direct { base, offset } => (DIRECT, base, offset),
            Value::Indirect { base, offset } => (INDIRECT, base, offset),
            Value::Constant(constant) => match i32::try_from(constant) {
                Ok(small) => (CONSTANT, 0, small),
                Err(_) => (CONSTANT_INDEX, 0, self.constant_index(constant)),
            },
        };
        let halves = [kind.into(), operand.size, register, 0];
        self.records.extend(halves.into_iter().flat_map(u16::to_le_bytes));
        self.records.extend(offset.to_le_bytes());
    }

    fn constant_index(&mut self, constant: i64) -> i32 {
        *self.constant_indices.entry(constant).or_insert_with(|| {
            self.constants.push(constant);
            self.constants.len() as i32 - 1
        })
    }

    /// Both of a record's counts follow two spare bytes.
    fn count(&mut self, count: usize, of: &str) -> Result<()> {
        let Ok(count) = u16::try_from(count) else {
            bail!("a record holds at most {} {of}, not {count}", u16::MAX);
        };
        self.records.extend([0, 0]);
        self.records.extend(count.to_le_bytes());
        Ok(())
    }

    fn align(&mut self) {
        self.records.resize(self.records.len().next_multiple_of(8), 0);
    }
}
