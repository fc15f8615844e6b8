//! Lists the maps of machine code.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use jitrig_model::error::Error;
use jitrig_model::image::{Image, Symbol, SymbolKind};
use jitrig_model::listing::{Function, Line, Problem, Summary};
use jitrig_producers::Unit;
use jitrig_verify::check_records;

/// Gives the defects in functions that have maps, which are not verified.
pub(super) fn read(
    unit: &Unit,
    verify: bool,
    summary: &mut Summary,
    visit: &mut dyn FnMut(Function),
) -> Vec<Error> {
    let image = &unit.image;
    let defects = BTreeMap::from_iter(image.defects.iter().map(|defect| (defect.code.start, &defect.error)));
    let mut errors = Vec::new();
    // Only a problem is worth following the paths for.
    let paths = LazyCell::new(|| {
        let mut image = image.clone();
        let facts = jitrig_producers::facts(&mut image, None).ok()?;
        Some(jitrig_verify::verify(&image, &facts, 1, &|_, _| ()))
    });
    unit.list(&mut |mapped| {
        let symbol = function_or_stand_in(image, mapped.address);
        let defect = defects.range(symbol.address..symbol.address + symbol.size).next();
        errors.extend(defect.map(|(_, &error)| error.clone()));
        let mut findings =
            if verify && defect.is_none() { check_records(image, &symbol, &mapped.maps) } else { Vec::new() };
        findings.retain(|finding| !paths.as_ref().is_some_and(|paths| paths.excuses(&symbol, finding)));
        // Such a record is in the runtime, and marks where it calls the code that has maps.
        summary.functions += u64::from(
            mapped.records.is_empty() || mapped.records.iter().any(|record| record.kind != "callback"),
        );
        summary.records += mapped.records.len() as u64;
        summary.roots += mapped.maps.iter().map(|stated| stated.map.listed() as u64).sum::<u64>();
        summary.problems += findings.len() as u64;
        if !verify || !findings.is_empty() {
            let problems = findings.into_iter().map(|f| Problem { offset: f.offset, message: f.message });
            visit(Function {
                file: unit.name.clone(),
                code: code(image, &symbol),
                name: symbol.name,
                maps: mapped.format,
                records: mapped.records,
                problems: problems.collect(),
            });
        }
    });
    errors
}

fn code(image: &Image, function: &Symbol) -> Vec<Line> {
    let lines = image.instructions(function).into_iter().map(|instruction| {
        let text = instruction.text_naming(|target| image.symbols.describe(target));
        Line { offset: instruction.address - function.address, text }
    });
    lines.collect()
}

/// A record outside every function is shown in an empty one, named after its address.
fn function_or_stand_in(image: &Image, address: u64) -> Symbol {
    let stand_in = || Symbol { name: format!("{address:#x}"), address, size: 0, kind: SymbolKind::FUNCTION };
    (image.symbols.function_at(address).cloned()).unwrap_or_else(stand_in)
}
