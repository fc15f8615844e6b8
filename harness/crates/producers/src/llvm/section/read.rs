//! Bytes to records.

use jitrig_model::bytes::{Decoded, Malformed, Reader};

use super::*;

/// Reads a whole section. A linker concatenates its inputs' maps, each with its own header.
pub fn read(bytes: &[u8]) -> Decoded<Vec<Function>> {
    let mut reader = Reader::new(bytes);
    let mut functions = Vec::new();
    while !reader.is_empty() {
        functions.extend(map(&mut reader)?);
    }
    Ok(functions)
}

fn map(reader: &mut Reader) -> Decoded<Vec<Function>> {
    let start = reader.offset();
    let version = reader.u32("a header")? as u8;
    if version != VERSION {
        let cause = format_args!("the version is {version}; only {VERSION} is supported");
        return Err(Malformed::at(start, cause));
    }
    let function_count = reader.u32("the count of functions")?;
    let constant_count = reader.u32("the count of constants")?;
    let record_count = reader.u32("the count of records")?;
    let heads = reader.repeat(function_count, |reader| {
        let mut field = || reader.u64("a function");
        Ok((field()?, field()?, field()?))
    })?;
    let claimed: u128 = heads.iter().map(|head| u128::from(head.2)).sum();
    if claimed != u128::from(record_count) {
        let cause =
            format_args!("the header counts {record_count} records, but the functions claim {claimed}");
        return Err(Malformed::at(start, cause));
    }
    let constants = reader.repeat(constant_count, |reader| reader.u64("a constant"))?;
    let function = |(address, stack_size, records): (u64, u64, u64)| {
        Ok(Function {
            address,
            stack_size: (stack_size != DYNAMIC_SIZE).then_some(stack_size),
            records: reader.repeat(records, |reader| record(reader, &constants))?,
        })
    };
    heads.into_iter().map(function).collect()
}

fn record(reader: &mut Reader, constants: &[u64]) -> Decoded<Record> {
    let id = reader.u64("a record's id")?;
    let offset = reader.u32("a record's offset")?;
    // Both counts follow two spare bytes.
    let count = reader.u32("a count of locations")? >> 16;
    let operands = reader.repeat(count, |reader| operand(reader, constants))?;
    reader.align(8)?;
    let count = reader.u32("a count of live-outs")? >> 16;
    let live_outs = reader.repeat(count, |reader| {
        Ok(LiveOut { register: reader.u16("a live-out")?, size: (reader.u16("a live-out")? >> 8) as u8 })
    })?;
    reader.align(8)?;
    Ok(Record { id, offset, operands, live_outs })
}

fn operand(reader: &mut Reader, constants: &[u64]) -> Decoded<Operand> {
    let start = reader.offset();
    let kind = reader.u16("a location")? as u8;
    let size = reader.u16("a location")?;
    let base = reader.u32("a location")? as u16;
    let offset = reader.i32("a location")?;
    let value = match kind {
        REGISTER => Value::Register(base),
        DIRECT => Value::Direct { base, offset },
        INDIRECT => Value::Indirect { base, offset },
        CONSTANT => Value::Constant(offset.into()),
        CONSTANT_INDEX => {
            let count = constants.len();
            let cause = format_args!("a location names constant {offset}, but there are {count}");
            let constant = constants.get(offset as u32 as usize);
            Value::Constant(*constant.ok_or_else(|| Malformed::at(start, cause))? as i64)
        }
        _ => {
            let cause = format_args!("a location has the unknown kind {kind}");
            return Err(Malformed::at(start, cause));
        }
    };
    Ok(Operand { size, value })
}
