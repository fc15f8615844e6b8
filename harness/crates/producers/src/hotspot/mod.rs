//! HotSpot's compilers C1 and C2, from the log in which a stock JVM prints their methods.

mod code;
mod entries;
mod facts;
mod layout;
mod log;
mod oop_map;
mod patches;
mod profile;
mod prologue;
mod stubs;
mod types;

use jitrig_link::{Object, ObjectFile};
use jitrig_model::error::{Error, Result, bail};
use jitrig_model::facts::Facts;
use jitrig_model::image::{Defect, Image, Symbol, SymbolKind};
use jitrig_model::listing::{FrameSize, MappedFunction, Record, Site, StatedMap};
use jitrig_model::stack_map::{Derived, Interruptible, StackMap, UnwindRow, interrupt_at};
use jitrig_targets::{Abi, RegSet};
use rustc_hash::FxHashSet;

use crate::{Maps, Producer};
use code::{Method, Place, Safepoint};
pub use profile::{ARGUMENT_LIMIT, Argument, CallProfile, Layout, NULL_SEEN, Row, TYPE_UNKNOWN, TypeCell};

pub(crate) struct HotSpot;

impl Producer for HotSpot {
    fn name(&self) -> &'static str {
        "HotSpot"
    }

    fn claims(&self, bytes: &[u8], object: Option<&Object>) -> bool {
        object.is_none() && !bytes.starts_with(b"!<") && log::has_methods(&log::text(bytes))
    }

    fn open(&self, file: &ObjectFile) -> Result<(Image, Box<dyn Maps>)> {
        let text = log::text(&file.bytes);
        let mut blocks = log::blocks(&text)?;
        let Some(isa) = code::isa_of(&blocks) else {
            match blocks.iter().all(|block| block.damage.is_some()) {
                true => bail!("{}", blocks[0].damage.as_deref().unwrap_or_default()),
                false => bail!("its code is neither ARM64 nor x86-64"),
            }
        };
        layout::separate(&mut blocks)?;
        let methods = Vec::from_iter(blocks.iter_mut().map(|block| Method::read(isa, block)));
        let mut image = Image::new(isa);
        image.convention.callee_saved = RegSet::from(isa.abi().fp);
        image.segments = layout::segments(&blocks)?;
        for (block, method) in blocks.iter().zip(&methods) {
            add_method(&mut image, block.name, method);
            if let Some(damage) = &block.damage {
                let error = Error::new(format_args!("{}: {damage}", file.name));
                image.defects.push(Defect { code: method.code.clone(), error });
            }
        }
        let mut named = FxHashSet::default();
        for (address, name) in methods.iter().flat_map(|method| &method.callees) {
            if named.insert(*address) && image.symbols.function_at(*address).is_none() {
                let (name, address) = (name.clone(), *address);
                image.symbols.add(Symbol { name, address, size: 1, kind: SymbolKind::Import });
            }
        }
        image.interruptible.sort_by_key(|poll| poll.code.start);
        image.side_entries.sort_by_key(|entry| entry.address);
        image.unwind.sort_by_key(|row| row.code.start);
        Ok((
            image,
            Box::new(Methods {
                all: methods,
                has_narrow_fields: blocks.iter().any(types::shows_compression),
            }),
        ))
    }
}

fn add_method(image: &mut Image, name: &str, method: &Method) {
    let (address, size) = (method.code.start, method.code.end - method.code.start);
    image.symbols.add(Symbol { name: name.to_owned(), address, size, kind: SymbolKind::FUNCTION });
    image.indirect_targets.extend(method.jump_tables.iter().cloned());
    image.side_entries.extend(&method.side_entries);
    for Safepoint { map, place } in &method.safepoints {
        // Only the paths, which `verify` follows, show the frame in the code of stubs and handlers.
        let row = |rule| UnwindRow { code: map.address - 1..map.address, rule, is_inferred: false };
        image.unwind.extend(map.frame.clone().map(row));
        match *place {
            Place::Call | Place::Nop => image.safepoints.push(map.clone()),
            Place::Poll { end } => image.interruptible.push(Interruptible {
                code: map.address..end,
                instructions: vec![map.address],
                map: StackMap { address: interrupt_at(map.address), ..map.clone() },
            }),
        }
    }
}

struct Methods {
    all: Vec<Method>,
    has_narrow_fields: bool,
}

impl Maps for Methods {
    fn list(&self, image: &Image, visit: &mut dyn FnMut(MappedFunction)) {
        let damaged = FxHashSet::from_iter(image.defects.iter().map(|defect| defect.code.start));
        let may_have_maps =
            |method: &&Method| !method.safepoints.is_empty() || damaged.contains(&method.code.start);
        for method in self.all.iter().filter(may_have_maps) {
            let stated = |Safepoint { map, place }: &Safepoint| StatedMap {
                site: match place {
                    Place::Call => Site::Call,
                    Place::Poll { .. } => Site::Instruction,
                    Place::Nop => Site::ReservedCall,
                },
                incoming: method.incoming,
                ..StatedMap::of_call(map.clone(), FrameSize::Whole(method.frame_size.into()))
            };
            visit(MappedFunction {
                address: method.code.start,
                format: "hotspot",
                records: method.safepoints.iter().map(|one| record(image.isa.abi(), method, one)).collect(),
                maps: method.safepoints.iter().map(stated).collect(),
            });
        }
    }

    fn add_facts(&self, image: &Image, facts: &mut Facts) {
        facts::add(image, &self.all, self.has_narrow_fields, facts);
    }
}

fn record(abi: &Abi, method: &Method, Safepoint { map, place }: &Safepoint) -> Record {
    let pair = |pair: &Derived| format!("{} from {}", pair.pointer.text(abi), pair.base.text(abi));
    Record::new(
        map.address - method.code.start,
        if matches!(place, Place::Poll { .. }) { "poll" } else { "call" },
    )
    .with("frame", method.frame_size)
    .with_roots(abi, &map.roots)
    .with("narrow", Vec::from_iter(map.narrow.iter().map(|root| root.text(abi))))
    .with("derived", Vec::from_iter(map.derived.iter().map(pair)))
}
