//! Wasmtime's precompiled modules, `.cwasm`.
//!
//! References are 32-bit offsets into the collected heap, and a call with nothing live has no record.

mod facts;
mod tables;
#[cfg(test)]
mod tests;

use jitrig_link::{Object, ObjectFile};
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::facts::Facts;
use jitrig_model::image::{Access, Image, LandingPad, Segment, Symbol, SymbolKind};
use jitrig_model::listing::{FrameSize, MappedFunction, Record, StatedMap};
use jitrig_model::stack_map::{Location, MapRules, MissingRecord, StackMap};
use jitrig_targets::Abi;

use crate::opened::{Allowance, object_in};
use crate::{Maps, Producer};

const ENGINE: &str = ".wasmtime.engine";
const STACK_MAPS: &str = ".wasmtime.stackmap";
const EXCEPTIONS: &str = ".wasmtime.exceptions";
/// Before this, the maps are among data that only the same release can read.
const OLDEST_VERSION: u32 = 32;

pub(super) struct Wasmtime;

impl Producer for Wasmtime {
    fn name(&self) -> &'static str {
        "Wasmtime"
    }

    fn claims(&self, bytes: &[u8], object: Option<&Object>) -> bool {
        const OS_ABI: u8 = 200;
        matches!(bytes, [0x7f, b'E', b'L', b'F', _, _, _, OS_ABI, ..])
            || object.is_some_and(|object| object.section(ENGINE).is_some())
    }

    fn open(&self, file: &ObjectFile) -> Result<(Image, Box<dyn Maps>)> {
        let object = object_in(file)?;
        let version = tables::version(object.section(ENGINE).unwrap_or_default()).at(ENGINE)?;
        if version < OLDEST_VERSION {
            bail!(
                "Wasmtime {version} is not supported; its maps can be read from version {OLDEST_VERSION} on"
            );
        }
        let mut image = code_of(&object)?;
        let (text, abi) = (image.segments[0].range(), image.isa.abi());
        let records =
            object.section(STACK_MAPS).map(|bytes| tables::records(bytes, &mut Allowance::for_file(file)));
        let records = records.transpose().at(STACK_MAPS)?.unwrap_or_default();
        for record in &records {
            let address = text.start + u64::from(record.offset);
            if image.symbols.function_returning_to(address).is_none() {
                bail!("{STACK_MAPS}: the record at {:#x} is in no function", record.offset);
            }
            image.safepoints.push(stack_map(abi, address, record));
        }
        for (call, handler) in
            tables::handlers(object.section(EXCEPTIONS).unwrap_or_default()).unwrap_or_default()
        {
            let [call, address] = [call, handler].map(|offset| text.start + u64::from(offset));
            image.landing_pads.push(LandingPad { calls: call - 1..call, address, popped: 0 });
        }
        image.landing_pads.sort_by_key(|pad| pad.calls.start);
        Ok((image, Box::new(FrameSizes(records.iter().map(|record| record.frame_size).collect()))))
    }

    fn add_facts(&self, image: &Image, facts: &mut Facts) {
        if image.producer == Some(self.name()) {
            facts::add(image, facts);
        }
    }
}

/// Nothing in the file needs relocating.
fn code_of(object: &Object) -> Result<Image> {
    let mut image = Image::new(object.isa);
    image.rules = MapRules::STRICT.missing_record(MissingRecord::NoRoots);
    let (start, text) = (image.free_address(), object.section(".text").unwrap_or_default());
    image.segments.push(Segment::new(start, text.to_vec(), Access::CODE));
    for (name, code) in object.functions_in(".text").filter(|(_, code)| !code.is_empty()) {
        if code.end > text.len() as u64 {
            bail!("the function `{name}` lies outside .text");
        }
        let (address, size) = (start + code.start, code.end - code.start);
        image.symbols.add(Symbol { name: name.to_owned(), address, size, kind: SymbolKind::FUNCTION });
    }
    Ok(image)
}

/// Slots go by the frame pointer, since a callee pops its arguments.
fn stack_map(abi: &Abi, address: u64, record: &tables::Record) -> StackMap {
    let slot = |&offset: &i32| Location::Memory { base: abi.fp, offset: offset - record.frame_size };
    StackMap { address, narrow: record.slots.iter().map(slot).collect(), ..StackMap::default() }
}

/// One for each of the image's maps.
struct FrameSizes(Vec<i32>);

impl Maps for FrameSizes {
    fn list(&self, image: &Image, visit: &mut dyn FnMut(MappedFunction)) {
        let function = |map: &StackMap| {
            image.symbols.function_returning_to(map.address).map_or(0, |function| function.address)
        };
        let all = Vec::from_iter(image.safepoints.iter().zip(self.0.iter().copied()));
        for own in all.chunk_by(|(one, _), (next, _)| function(one) == function(next)) {
            let address = function(own[0].0);
            let record = |&(map, size): &(&StackMap, i32)| {
                Record::new(map.address - address, "safepoint")
                    .with("frame", size)
                    .with_roots(image.isa.abi(), &map.narrow)
            };
            let stated = |&(map, _): &(&StackMap, i32)| {
                // The size only places the slots. Code alone does not show sp, where callees pop their arguments.
                StatedMap::of_call(map.clone(), FrameSize::Unstated)
            };
            let (records, maps) = (own.iter().map(record).collect(), own.iter().map(stated).collect());
            visit(MappedFunction { address, format: "wasmtime", records, maps });
        }
    }
}
