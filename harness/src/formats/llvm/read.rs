//! Bytes to records.

use super::*;
use crate::error::{Result, bail};

/// Reads a whole section. A linker concatenates its inputs' maps, each with its own header.
pub(crate) fn read(bytes: &[u8]) -> Result<Vec<Function>> {
    let mut reader = Reader { bytes, at: 0 };
    let mut functions = Vec::new();
    while reader.at < bytes.len() {
        functions.extend(reader.map()?);
    }
    Ok(functions)
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Reader<'_> {
    fn map(&mut self) -> Result<Vec<Function>> {
        let start = self.at;
        let [version, ..] = self.take::<4>("a header")?;
        if version != VERSION {
            bail!("offset {start:#x}: the version is {version}; only {VERSION} is supported");
        }
        let function_count = self.u32("a header")?;
        let constant_count = self.u32("a header")?;
        let record_count = self.u32("a header")?;

        let mut heads = Vec::new();
        for _ in 0..function_count {
            let mut field = || self.u64("the function table");
            heads.push((field()?, field()?, field()?));
        }
        let claimed: u128 = heads.iter().map(|head| u128::from(head.2)).sum();
        if claimed != record_count.into() {
            bail!(
                "offset {start:#x}: the header counts {record_count} records, but the functions claim {claimed}"
            );
        }
        let constants = (0..constant_count)
            .map(|_| self.u64("the constant table"))
            .collect::<Result<Vec<_>>>()?;

        let function = |(address, stack_size, records): (u64, u64, u64)| {
            Ok(Function {
                address,
                stack_size: (stack_size != DYNAMIC_SIZE).then_some(stack_size),
                records: (0..records)
                    .map(|_| self.record(&constants))
                    .collect::<Result<_>>()?,
            })
        };
        heads.into_iter().map(function).collect()
    }

    fn record(&mut self, constants: &[u64]) -> Result<Record> {
        let id = self.u64("a record")?;
        let offset = self.u32("a record")?;
        self.u16("a record")?;
        let operands = (0..self.u16("a record")?)
            .map(|_| self.operand(constants))
            .collect::<Result<_>>()?;
        self.align()?;
        self.u16("a record")?;
        let live_outs = (0..self.u16("a record")?)
            .map(|_| {
                let register = self.u16("a live-out")?;
                let [_, size] = self.take("a live-out")?;
                Ok(LiveOut { register, size })
            })
            .collect::<Result<_>>()?;
        self.align()?;
        Ok(Record {
            id,
            offset,
            operands,
            live_outs,
        })
    }

    fn operand(&mut self, constants: &[u64]) -> Result<Operand> {
        let start = self.at;
        let [kind, _] = self.take("a location")?;
        let size = self.u16("a location")?;
        let base = self.u16("a location")?;
        self.u16("a location")?;
        let offset = self.u32("a location")? as i32;
        let value = match kind {
            REGISTER => Value::Register(base),
            DIRECT => Value::Direct { base, offset },
            INDIRECT => Value::Indirect { base, offset },
            CONSTANT => Value::Constant(offset.into()),
            CONSTANT_INDEX => match constants.get(offset as u32 as usize) {
                Some(&constant) => Value::Constant(constant as i64),
                None => bail!(
                    "offset {start:#x}: a location names constant {offset}, but there are {}",
                    constants.len()
                ),
            },
            _ => bail!("offset {start:#x}: a location has the unknown kind {kind}"),
        };
        Ok(Operand { size, value })
    }

    /// Everything in a record is a multiple of four bytes.
    fn align(&mut self) -> Result<()> {
        if !self.at.is_multiple_of(8) {
            self.u32("a record's padding")?;
        }
        Ok(())
    }

    fn take<const N: usize>(&mut self, part: &str) -> Result<[u8; N]> {
        let Some(bytes) = self.bytes[self.at..].first_chunk() else {
            bail!("offset {:#x}: the section ends inside {part}", self.at);
        };
        self.at += N;
        Ok(*bytes)
    }

    fn u16(&mut self, part: &str) -> Result<u16> {
        self.take(part).map(u16::from_le_bytes)
    }

    fn u32(&mut self, part: &str) -> Result<u32> {
        self.take(part).map(u32::from_le_bytes)
    }

    fn u64(&mut self, part: &str) -> Result<u64> {
        self.take(part).map(u64::from_le_bytes)
    }
}
