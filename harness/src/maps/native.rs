//! Lists LLVM's stack maps and OCaml's frame tables.

use std::collections::BTreeMap;

use jitrig_targets::Abi;

use super::verify::Verifier;
use super::{Function, Line, Problem, Record, Summary};
use crate::error::{Context, Result};
use crate::formats::llvm::{self, Operand, Value};
use crate::formats::ocaml::{self, Descriptor};
use crate::image::{Derived, Image, Location, Symbol, SymbolKind};
use crate::load::objects::{MappedFunction, Meaning, Unit};

pub(super) fn read(
    unit: &Unit,
    verify: bool,
    summary: &mut Summary,
    visit: &mut dyn FnMut(Function),
) -> Result<()> {
    let image = &unit.image;
    let mut show = |symbol: &Symbol, maps, records: Vec<Record>, problems: Vec<Problem>| {
        summary.functions += 1;
        summary.records += records.len() as u64;
        summary.problems += problems.len() as u64;
        if !verify || !problems.is_empty() {
            let code = image.instructions(symbol).into_iter().map(|instruction| {
                let text = match instruction.flow.target() {
                    Some(target) => name_target(image, &instruction.text(), target),
                    None => instruction.text(),
                };
                Line { offset: instruction.address - symbol.address, text }
            });
            visit(Function {
                file: unit.name.clone(),
                name: symbol.name.clone(),
                maps,
                records,
                code: code.collect(),
                problems,
            });
        }
    };
    for mapped in &unit.llvm {
        let symbol = function_or_stand_in(image, mapped.function.address);
        let problems = verify.then(|| Verifier::new(image, &symbol).llvm(mapped));
        let records = llvm_records(image.isa.abi(), &symbol, mapped);
        show(&symbol, "llvm", records, problems.unwrap_or_default());
    }
    let mut by_function: BTreeMap<u64, Vec<Descriptor>> = BTreeMap::new();
    for descriptor in ocaml::descriptors(image).at(&unit.name)? {
        let function = image.symbols.function_returning_to(descriptor.return_address);
        let start = function.map_or(descriptor.return_address, |function| function.address);
        by_function.entry(start).or_default().push(descriptor);
    }
    for (start, mut descriptors) in by_function {
        descriptors.sort_by_key(|descriptor| descriptor.return_address);
        let symbol = function_or_stand_in(image, start);
        let problems = verify.then(|| Verifier::new(image, &symbol).frame_table(&descriptors));
        let record = |descriptor| descriptor_record(image.isa.abi(), start, descriptor);
        let records = descriptors.iter().map(record).collect();
        show(&symbol, "ocaml", records, problems.unwrap_or_default());
    }
    Ok(())
}

/// A record outside every function is shown in an empty one, named after its address.
fn function_or_stand_in(image: &Image, address: u64) -> Symbol {
    let stand_in = || Symbol { name: format!("{address:#x}"), address, size: 0, kind: SymbolKind::FUNCTION };
    (image.symbols.function_at(address).cloned()).unwrap_or_else(stand_in)
}

/// A direct branch's last operand is its target.
fn name_target(image: &Image, text: &str, target: u64) -> String {
    let (start, _) = text.rsplit_once(' ').unwrap_or((text, ""));
    let place = image.symbols.describe(target & !image.isa.abi().mode_bit);
    format!("{start} {place}")
}

fn llvm_records(abi: &Abi, symbol: &Symbol, mapped: &MappedFunction) -> Vec<Record> {
    let function = &mapped.function;
    let operands = |all: &[Operand]| Vec::from_iter(all.iter().map(|o| operand_text(abi, o)));
    let record = |(record, meaning): (&llvm::Record, &Meaning)| {
        let start = |kind| {
            Record::new(function.address_of(record) - symbol.address, kind)
                .with("id", record.id.to_string())
                .with("frame", function.stack_size)
        };
        match meaning {
            Meaning::Statepoint { safepoint, reserved } => {
                let pair = |d: &Derived| format!("{} from {}", d.pointer.text(abi), d.base.text(abi));
                let deopt = record.statepoint().map_or(&[][..], |parts| parts.deopt);
                start("statepoint")
                    .with("roots", locations(abi, &safepoint.roots))
                    .with("derived", Vec::from_iter(safepoint.derived.iter().map(pair)))
                    .with("deopt", operands(deopt))
                    .with("reserved", Some(reserved.end - reserved.start).filter(|&n| n > 0))
            }
            Meaning::Stackmap(extent) => start("stackmap")
                .with("values", operands(&record.operands))
                .with("reserved", extent.end - extent.start),
            Meaning::Patchpoint(extent) => {
                let live = record.live_outs.iter().map(|l| register_text(abi, l.register));
                start("patchpoint")
                    .with("values", operands(&record.operands))
                    .with("live_outs", Vec::from_iter(live))
                    .with("reserved", extent.end - extent.start)
            }
        }
    };
    (function.records.iter().zip(&mapped.meanings).map(record)).collect()
}

fn descriptor_record(abi: &Abi, function: u64, descriptor: &Descriptor) -> Record {
    Record::new(descriptor.return_address - function, "descriptor")
        .with("frame", descriptor.frame_size)
        .with("roots", locations(abi, &descriptor.roots))
        .with("allocations", descriptor.allocations.clone())
}

fn locations(abi: &Abi, all: &[Location]) -> Vec<String> {
    all.iter().map(|location| location.text(abi)).collect()
}

fn operand_text(abi: &Abi, operand: &Operand) -> String {
    match operand.value {
        Value::Register(number) => register_text(abi, number),
        Value::Direct { base, offset } => format!("&{}{offset:+}", register_text(abi, base)),
        Value::Indirect { base, offset } => format!("{}{offset:+}", register_text(abi, base)),
        Value::Constant(constant) => constant.to_string(),
    }
}

fn register_text(abi: &Abi, number: u16) -> String {
    match abi.dwarf(number) {
        Some(reg) => Location::Register(reg).text(abi),
        None => format!("dwarf{number}"),
    }
}
