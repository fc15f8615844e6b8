//! Reads a `CodeInfo`.

use jitrig_model::bytes::{Decoded, Malformed, Reader, bit};

use super::{DexLocation, InlineFrame, InvokeType, SLOT_BYTES, StackMap, Widths, index_bits, kind};

/// Reads the `CodeInfo` at the start of `bytes`.
///
/// Counts of dex registers are not stored. `registers` is the outermost method's, and `resolve`
/// gives that of an inlined method from its index and invoke type, or `None` if there is no such
/// method.
pub fn decode(
    bytes: &[u8],
    registers: usize,
    mut resolve: impl FnMut(u32, InvokeType) -> Option<usize>,
) -> Decoded<Vec<StackMap>> {
    let size = Reader::new(bytes).u32("the size")?;
    let mut reader = Reader::new(bytes).part(size as usize, "the CodeInfo")?;
    reader.u32("the size")?;
    let encoding = reader.u16("the encoding")?;
    let widths = Widths::from_encoding(encoding)
        .ok_or_else(|| Malformed::at(4, format_args!("{encoding:#06x} is no valid encoding")))?;
    let locations = reader.u32("the count of locations")?;
    let maps = reader.u32("the count of stack maps")?;
    let mask_bytes = reader.u32("the size of a stack mask")? as usize;
    let catalog = reader.repeat(locations, location)?;

    let record_bytes = widths.register_mask
        + mask_bytes
        + widths.dex_pc
        + widths.native_pc
        + widths.register_map
        + widths.inline_info;
    let all_records = record_bytes.saturating_mul(maps as usize);
    let mut records = reader.part(all_records, "the table of stack maps")?;
    let tail = Tail { reader, catalog };
    records.repeat(maps, |record| {
        let register_mask = record.uint(widths.register_mask, "a register mask")? as u32;
        let mask = record.bytes(mask_bytes, "a stack mask")?;
        let slots = (0..mask_bytes * 8).filter(|&slot| bit(mask, slot));
        Ok(StackMap {
            register_mask,
            stack_mask: slots.map(|slot| slot as u32).collect(),
            dex_pc: record.uint(widths.dex_pc, "a dex pc")? as u32,
            native_pc: record.uint(widths.native_pc, "a native pc")? as u32,
            registers: match tail.follow(record, widths.register_map)? {
                Some(map) => tail.register_map(map, registers)?,
                None => Vec::new(),
            },
            inlined: match tail.follow(record, widths.inline_info)? {
                Some(info) => tail.inline_info(info, &mut resolve)?,
                None => Vec::new(),
            },
        })
    })
}

fn location(reader: &mut Reader) -> Decoded<DexLocation> {
    let start = reader.offset();
    let first = reader.u8("a location")?;
    let short = first >> kind::BITS;
    Ok(match first & ((1 << kind::BITS) - 1) {
        kind::STACK => DexLocation::Stack(i32::from(short) * SLOT_BYTES),
        kind::REGISTER => DexLocation::Register(short),
        kind::FPU_REGISTER => DexLocation::FpuRegister(short),
        kind::CONSTANT => DexLocation::Constant(short.into()),
        kind::LARGE_STACK => DexLocation::Stack(
            (reader.i32("a stack slot")?.checked_mul(SLOT_BYTES))
                .ok_or_else(|| Malformed::at(start, "the stack offset exceeds 32 bits"))?,
        ),
        kind::LARGE_CONSTANT => DexLocation::Constant(reader.i32("a constant")?),
        other => {
            let cause = format_args!("{other} is no kind of location");
            return Err(Malformed::at(start, cause));
        }
    })
}

/// The dex register maps and inline infos, whose offsets share one base.
struct Tail<'a> {
    reader: Reader<'a>,
    catalog: Vec<DexLocation>,
}

impl<'a> Tail<'a> {
    /// Reads an offset from `field`, and goes there unless it is all ones.
    fn follow(&self, field: &mut Reader, width: usize) -> Decoded<Option<Reader<'a>>> {
        let start = field.offset();
        let offset = field.uint(width, "an offset")?;
        if offset == (1 << (8 * width)) - 1 {
            return Ok(None);
        }
        let mut target = self.reader.clone();
        let past_end = |_| Malformed::at(start, format_args!("offset {offset} is past the end"));
        target.bytes(offset as usize, "").map_err(past_end)?;
        Ok(Some(target))
    }

    fn register_map(&self, mut map: Reader, count: usize) -> Decoded<Vec<Option<DexLocation>>> {
        let mask = map.bytes(count.div_ceil(8), "a live mask")?;
        let live: Vec<usize> = (0..count).filter(|&register| bit(mask, register)).collect();
        let (start, bits) = (map.offset(), index_bits(self.catalog.len()));
        let indices = map.bytes((live.len() * bits).div_ceil(8), "a dex register map")?;
        let mut registers = vec![None; count];
        for (nth, register) in live.into_iter().enumerate() {
            let index: usize = (0..bits).map(|k| usize::from(bit(indices, nth * bits + k)) << k).sum();
            registers[register] = Some(*self.catalog.get(index).ok_or_else(|| {
                let cause = format_args!("location {index} is not in the catalog");
                Malformed::at(start + nth * bits / 8, cause)
            })?);
        }
        Ok(registers)
    }

    fn inline_info(
        &self,
        mut info: Reader,
        resolve: &mut impl FnMut(u32, InvokeType) -> Option<usize>,
    ) -> Decoded<Vec<InlineFrame>> {
        if info.rest().first() == Some(&0) {
            return Err(info.error("an inline info has no frames"));
        }
        let depth = info.u8("an inline depth")?;
        info.repeat(depth, |entry| {
            let start = entry.offset();
            let method_index = entry.u32("a method index")?;
            let dex_pc = entry.u32("a dex pc")?;
            let code = entry.u8("an invoke type")?;
            let &invoke_type = InvokeType::ALL
                .get(usize::from(code))
                .ok_or_else(|| Malformed::at(entry.offset() - 1, format_args!("{code} is no invoke type")))?;
            let registers = match self.follow(entry, 4)? {
                Some(map) => {
                    let count = resolve(method_index, invoke_type).ok_or_else(|| {
                        let cause = format_args!("there is no {invoke_type} method {method_index}");
                        Malformed::at(start, cause)
                    })?;
                    self.register_map(map, count)?
                }
                None => Vec::new(),
            };
            Ok(InlineFrame { method_index, dex_pc, invoke_type, registers })
        })
    }
}
