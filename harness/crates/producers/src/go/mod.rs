//! Go's linked programs, from 1.18 on, stripped or not.
//!
//! A map holds for a range of instructions, so the safepoints are found by decoding the calls.

mod facts;
mod frames;
mod functions;
mod lines;
mod module;

use std::ops::Range;
use std::sync::Arc;

use jitrig_link::{Container, Object, ObjectFile};
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::facts::Facts;
use jitrig_model::image::{Image, LandingPad, Symbol, SymbolKind};
use jitrig_model::listing::{FrameSize, MappedFunction, Record, StatedMap};
use jitrig_model::stack_map::{MapRules, MissingRecord, StackMap, UnwindRow};

use crate::opened::{Allowance, object_in};
use crate::{Maps, Producer};
use frames::{FunctionMaps, Reading};
use functions::Function;
use lines::Sources;
use module::Module;

pub(super) struct Go;

impl Producer for Go {
    fn name(&self) -> &'static str {
        "Go"
    }

    fn claims(&self, bytes: &[u8], object: Option<&Object>) -> bool {
        const SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo"];
        /// PE has no section of Go's own.
        const BUILD_INFO: &[u8] = b"\xff Go buildinf:";
        let is_program = |object: &Object| match object.container {
            Container::Coff => object
                .section(".data")
                .is_some_and(|data| data.chunks(16).any(|line| line.starts_with(BUILD_INFO))),
            _ => SECTIONS.iter().any(|name| object.section(name).is_some()),
        };
        is_package(bytes) || object.is_some_and(is_program)
    }

    fn open(&self, file: &ObjectFile) -> Result<(Image, Box<dyn Maps>)> {
        let object = (!is_package(&file.bytes)).then(|| object_in(file)).transpose()?;
        let Some(object) = object.filter(Object::is_linked) else {
            bail!("only a linked program can be read; pass what `go build` makes of a main package");
        };
        let mut image = Image::new(object.isa);
        image.rules = MapRules::STRICT.missing_record(MissingRecord::NoRoots);
        image.convention.callee_saved = facts::callee_saved(object.isa);
        let segments = object.segments()?;
        let module = Module::find(object.isa, &segments)?;
        let mut allowance = Allowance::for_file(file);
        let functions = functions::read(&module, &mut allowance).at("the table of functions")?;
        image.segments.clone_from(&segments);
        for function in &functions {
            let (address, size) = (function.code.start, function.code.end - function.code.start);
            image.symbols.add(Symbol {
                name: function.name.clone(),
                address,
                size,
                kind: SymbolKind::FUNCTION,
            });
        }
        let mut all = Vec::new();
        for function in &functions {
            let mut reading =
                Reading { image: &image, module: &module, functions: &functions, allowance: &mut allowance };
            let Some((maps, calls, layout)) =
                reading.function(function).at(format_args!("`{}`", function.name))?
            else {
                image.handwritten.push(function.code.clone());
                continue;
            };
            // The table of sp is the unwind table, and also covers where a recovered panic resumes.
            let row = |map: &StackMap| {
                Some(UnwindRow {
                    code: map.address - 1..map.address,
                    rule: map.frame.clone()?,
                    is_inferred: false,
                })
            };
            image.unwind.extend(calls.iter().filter_map(row));
            image.landing_pads.extend(recoveries(function, &calls));
            image.safepoints.extend(calls);
            image.frame_layouts.push(layout);
            all.push(maps);
        }
        image.line_tables.push(Arc::new(Sources::new(&module, &functions)));
        Ok((image, Box::new(Functions(all))))
    }

    fn add_facts(&self, image: &Image, facts: &mut Facts) {
        if image.producer == Some(self.name()) {
            facts::add(image, facts);
        }
    }
}

/// Any call from a function's whole frame may panic, and go on where the function runs what it deferred.
fn recoveries(function: &Function, calls: &[StackMap]) -> Vec<LandingPad> {
    let address = function.code.start + u64::from(function.recovery);
    let Some(landing) = calls.iter().find(|call| function.recovery != 0 && call.address > address) else {
        return Vec::new();
    };
    let framed = calls.iter().filter(|call| call.frame == landing.frame && call.address != landing.address);
    framed.map(|call| LandingPad { calls: call.address - 1..call.address, address, popped: 0 }).collect()
}

/// What the compiler writes for the linker, in a format of their own.
fn is_package(bytes: &[u8]) -> bool {
    bytes.starts_with(b"!<arch>\n__.PKGDEF") || bytes.starts_with(b"go object ")
}

struct Functions(Vec<FunctionMaps>);

impl Maps for Functions {
    fn list(&self, image: &Image, visit: &mut dyn FnMut(MappedFunction)) {
        let mut maps = image.safepoints.iter();
        for (&FunctionMaps { address, calls, incoming }, layout) in self.0.iter().zip(&image.frame_layouts) {
            let (mut records, mut stated) = (Vec::new(), Vec::new());
            for map in maps.by_ref().take(calls) {
                let size = map.frame.as_ref().map_or(0, |rule| rule.caller_sp.1);
                records.push(record(image, address, map, size, &layout.objects));
                stated
                    .push(StatedMap { incoming, ..StatedMap::of_call(map.clone(), FrameSize::Whole(size)) });
            }
            visit(MappedFunction { address, format: "go", records, maps: stated });
        }
    }
}

fn record(image: &Image, function: u64, map: &StackMap, size: i64, objects: &[Range<i32>]) -> Record {
    let extent = |bytes: &Range<i32>| {
        format!("sp{:+}..sp{:+}", size + i64::from(bytes.start), size + i64::from(bytes.end))
    };
    // Until the frame is made, its variables are not there.
    let objects = objects.iter().filter(|object| size + i64::from(object.start) >= 0);
    Record::new(map.address - function, "call")
        .with("frame", size)
        .with_roots(image.isa.abi(), &map.roots)
        .with("objects", Vec::from_iter(objects.map(extent)))
}
