//! Go's linked programs, from 1.18 on, stripped or not.
//!
//! A map holds for a range of instructions, so the safepoints are found by decoding the calls.

mod frames;
mod functions;
mod module;

use jitrig_link::{Container, Object, ObjectFile};
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::{Image, Symbol, SymbolKind};
use jitrig_model::listing::{FrameSize, MappedFunction, Record, StatedMap};
use jitrig_model::stack_map::{MapRules, MissingRecord, StackMap, StackObject, UnwindRow};
use jitrig_targets::RegSet;

use crate::opened::{Allowance, object_in};
use crate::{Maps, Producer};
use frames::{FunctionMaps, Reading};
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
        image.convention.callee_saved = RegSet::EMPTY;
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
            let mut reading = Reading { image: &image, module: &module, allowance: &mut allowance };
            let Some((maps, calls, objects)) =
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
            image.safepoints.extend(calls);
            image.stack_objects.extend(objects);
            all.push(maps);
        }
        Ok((image, Box::new(Functions(all))))
    }
}

/// What the compiler writes for the linker, in a format of their own.
fn is_package(bytes: &[u8]) -> bool {
    bytes.starts_with(b"!<arch>\n__.PKGDEF") || bytes.starts_with(b"go object ")
}

struct Functions(Vec<FunctionMaps>);

impl Maps for Functions {
    fn list(&self, image: &Image, visit: &mut dyn FnMut(MappedFunction)) {
        let (mut maps, mut objects) = (image.safepoints.iter(), &image.stack_objects[..]);
        for &FunctionMaps { address, calls, incoming } in &self.0 {
            let own_objects =
                objects.split_off(..objects.partition_point(|object| object.function == address));
            let (mut records, mut stated) = (Vec::new(), Vec::new());
            for map in maps.by_ref().take(calls) {
                let size = map.frame.as_ref().map_or(0, |rule| rule.caller_sp.1);
                records.push(record(image, address, map, size, own_objects.unwrap_or_default()));
                stated
                    .push(StatedMap { incoming, ..StatedMap::of_call(map.clone(), FrameSize::Whole(size)) });
            }
            visit(MappedFunction { address, format: "go", records, maps: stated });
        }
    }
}

fn record(image: &Image, function: u64, map: &StackMap, size: i64, objects: &[StackObject]) -> Record {
    let extent = |StackObject { bytes, .. }: &StackObject| {
        format!("sp{:+}..sp{:+}", size + bytes.start, size + bytes.end)
    };
    // Until the frame is made, its variables are not there.
    let objects = objects.iter().filter(|object| size + object.bytes.start >= 0);
    Record::new(map.address - function, "call")
        .with("frame", size)
        .with_roots(image.isa.abi(), &map.roots)
        .with("objects", Vec::from_iter(objects.map(extent)))
}
