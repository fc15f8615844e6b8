//! Dart's stack maps, and its snapshots that are compiled ahead of time, stripped or not.
//!
//! A snapshot's objects are not read. What they would say of handlers and jump tables is taken from the code.

mod facts;
mod outline;
mod records;
mod registers;
mod snapshot;
mod table;

use jitrig_link::{Object, ObjectFile};
use jitrig_model::error::{Context, Result};
use jitrig_model::facts::Facts;
use jitrig_model::image::{Image, Symbol, SymbolKind, layout};
use jitrig_model::stack_map::{MapRules, MissingRecord};
use jitrig_targets::RegSet;
use rustc_hash::FxHashMap;

use crate::opened::{Allowance, object_in};
use crate::{Maps, Producer};
use records::Records;
use snapshot::Snapshot;
pub use table::{Stackmap, decode, encode};

/// How far the code is moved up, since it is linked among addresses that are small integers too.
const LOAD_BIAS: u64 = layout::IMAGE_START;

pub(crate) struct Dart;

impl Producer for Dart {
    fn name(&self) -> &'static str {
        "Dart"
    }

    fn claims(&self, bytes: &[u8], object: Option<&Object>) -> bool {
        object.is_some_and(|object| snapshot::is_in(object) || snapshot::appended_to(bytes).is_some())
    }

    fn open(&self, file: &ObjectFile) -> Result<(Image, Box<dyn Maps>)> {
        let appended = snapshot::appended_to(&file.bytes)
            .map(|bytes| ObjectFile { name: file.name.clone(), bytes: bytes.to_vec() });
        let file = appended.as_ref().unwrap_or(file);
        let (object, mut allowance) = (object_in(file)?, Allowance::for_file(file));
        let Snapshot { mut text, functions } = Snapshot::read(&object, &mut allowance)?;
        let mut image = Image::new(object.isa);
        // A stub has no maps, and every word of its frame is a root.
        image.rules = MapRules::STRICT.missing_record(MissingRecord::FaultInMappedFunctions);
        image.convention.callee_saved = RegSet::from(image.c_abi.fp);
        text.address += LOAD_BIAS;
        image.segments.push(text);
        let names = FxHashMap::from_iter(object.functions_in(".text").map(|(name, code)| (code.start, name)));
        let mut records = Records::default();
        for snapshot::Function { code, maps } in functions {
            let name =
                names.get(&code.start).map_or_else(|| format!("sub_{:x}", code.start), |&name| name.into());
            let (address, size) = (code.start + LOAD_BIAS, code.end - code.start);
            let function = Symbol { name, address, size, kind: SymbolKind::FUNCTION };
            if !maps.is_empty() {
                let added = records.add(&mut image, &function, &maps, &mut allowance);
                added.at(format_args!("`{}`", function.name))?;
            }
            image.symbols.add(function);
        }
        Ok((image, Box::new(records)))
    }

    fn add_facts(&self, image: &Image, facts: &mut Facts) {
        if image.producer == Some(self.name()) {
            facts::add(image, facts);
        }
    }
}
