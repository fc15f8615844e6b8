//! Writes a `CodeInfo`, byte for byte as ART does.

use jitrig_model::bytes::{pack_bits, push_uint};
use jitrig_model::error::{Result, bail};
use rustc_hash::FxHashMap;

use super::{DexLocation, HEADER_BYTES, SLOT_BYTES, StackMap, Widths, index_bits, kind};

/// All ones at whatever width it is cut to.
const NONE: u32 = u32::MAX;

/// Fails on what the format cannot say, such as a misaligned slot.
pub fn encode(maps: &[StackMap]) -> Result<Vec<u8>> {
    let catalog = Catalog::of(maps)?;
    let mut register_maps = Vec::new();
    let mut inline_infos = Vec::new();
    let mut shared = FxHashMap::default();
    let mut offsets = Vec::new();
    for map in maps {
        let registers = *shared
            .entry(&map.registers)
            .or_insert_with(|| catalog.push_register_map(&mut register_maps, &map.registers));
        let inline_info = (!map.inlined.is_empty()).then_some(inline_infos.len());
        offsets.push((registers, inline_info));
        match u8::try_from(map.inlined.len()) {
            Ok(0) => {}
            Ok(depth) => inline_infos.push(depth),
            Err(_) => bail!("ART's inline info holds at most 255 frames"),
        }
        for frame in &map.inlined {
            let registers = catalog.push_register_map(&mut register_maps, &frame.registers);
            inline_infos.extend(frame.method_index.to_le_bytes());
            inline_infos.extend(frame.dex_pc.to_le_bytes());
            inline_infos.push(frame.invoke_type as u8);
            inline_infos.extend(registers.to_le_bytes());
        }
    }

    let widest = |field: fn(&StackMap) -> u32| width(maps.iter().map(field).max().unwrap_or(0));
    // The `+ 1` keeps real offsets clear of NONE.
    let widths = Widths {
        inline_info: match inline_infos.len() {
            0 => 0,
            size => width((register_maps.len() + size + 1) as u32),
        },
        register_map: width(register_maps.len() as u32 + 1),
        dex_pc: widest(|map| map.dex_pc),
        native_pc: widest(|map| map.native_pc),
        register_mask: widest(|map| map.register_mask),
    };
    let highest_slot = maps.iter().filter_map(|map| map.stack_mask.last()).max();
    let mask_bytes = highest_slot.map_or(0, |slot| slot / 8 + 1);

    let mut body = catalog.bytes;
    for (map, (registers, inline_info)) in maps.iter().zip(offsets) {
        let inline_info = inline_info.map_or(NONE, |at| (register_maps.len() + at) as u32);
        let slots = (0..mask_bytes * 8).map(|slot| map.stack_mask.contains(&slot));
        push_uint(&mut body, map.register_mask, widths.register_mask);
        body.extend(pack_bits(slots));
        push_uint(&mut body, map.dex_pc, widths.dex_pc);
        push_uint(&mut body, map.native_pc, widths.native_pc);
        push_uint(&mut body, registers, widths.register_map);
        push_uint(&mut body, inline_info, widths.inline_info);
    }
    body.extend(register_maps);
    body.extend(inline_infos);

    let mut out = Vec::new();
    push_uint(&mut out, (HEADER_BYTES + body.len()) as u64, 4);
    push_uint(&mut out, widths.encoding(), 2);
    push_uint(&mut out, catalog.indices.len() as u64, 4);
    push_uint(&mut out, maps.len() as u64, 4);
    push_uint(&mut out, mask_bytes, 4);
    out.extend(body);
    Ok(out)
}

/// The fewest bytes that hold `value`.
fn width(value: u32) -> usize {
    (u32::BITS - value.leading_zeros()).div_ceil(8) as usize
}

/// A method's distinct locations, in order of first use.
#[derive(Default)]
struct Catalog {
    indices: FxHashMap<DexLocation, usize>,
    bytes: Vec<u8>,
}

impl Catalog {
    fn of(maps: &[StackMap]) -> Result<Catalog> {
        let mut catalog = Catalog::default();
        for map in maps {
            let inlined = map.inlined.iter().flat_map(|frame| &frame.registers);
            for &location in map.registers.iter().chain(inlined).flatten() {
                if !catalog.indices.contains_key(&location) {
                    catalog.add(location)?;
                }
            }
        }
        Ok(catalog)
    }

    fn add(&mut self, location: DexLocation) -> Result<()> {
        let (short, large, value) = match location {
            DexLocation::Stack(offset) if offset % SLOT_BYTES != 0 => {
                bail!("ART's maps cannot name the misaligned stack offset {offset}")
            }
            DexLocation::Stack(at) => (kind::STACK, Some(kind::LARGE_STACK), at / SLOT_BYTES),
            DexLocation::Constant(value) => (kind::CONSTANT, Some(kind::LARGE_CONSTANT), value),
            DexLocation::Register(number) => (kind::REGISTER, None, number.into()),
            DexLocation::FpuRegister(number) => (kind::FPU_REGISTER, None, number.into()),
        };
        match (value, large) {
            (0..32, _) => self.bytes.push((value as u8) << kind::BITS | short),
            (_, Some(large)) => {
                self.bytes.push(large);
                self.bytes.extend(value.to_le_bytes());
            }
            (_, None) => bail!("ART's maps cannot name register {value}"),
        }
        self.indices.insert(location, self.indices.len());
        Ok(())
    }

    /// Appends a dex register map, and returns its offset.
    fn push_register_map(&self, out: &mut Vec<u8>, registers: &[Option<DexLocation>]) -> u32 {
        if registers.is_empty() {
            return NONE;
        }
        let offset = out.len() as u32;
        let bits = index_bits(self.indices.len());
        let indices = registers.iter().flatten().map(|live| self.indices[live]);
        out.extend(pack_bits(registers.iter().map(Option::is_some)));
        out.extend(pack_bits(indices.flat_map(|index| (0..bits).map(move |k| index >> k & 1 != 0))));
        offset
    }
}
