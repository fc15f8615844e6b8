//! Lists LLVM's records.

use jitrig_model::image::Image;
use jitrig_model::listing::{FrameSize, MappedFunction, Record, Site, StatedMap};
use jitrig_model::stack_map::{Derived, Location, StackMap};
use jitrig_targets::Abi;

use super::records::{Interpreted, Meaning};
use crate::Maps;
use crate::llvm::section::{self, Operand, Value};

pub(super) struct Functions(pub Vec<Interpreted>);

impl Maps for Functions {
    fn list(&self, image: &Image, visit: &mut dyn FnMut(MappedFunction)) {
        let abi = image.isa.abi();
        for mapped in &self.0 {
            let address = mapped.function.address;
            let start = image.symbols.function_at(address).map_or(address, |function| function.address);
            let (records, maps) = (records(abi, start, mapped), stated_maps(abi, mapped));
            visit(MappedFunction { address, format: "llvm", records, maps });
        }
    }

    fn claims(&self, image: &Image) -> Vec<(u64, Vec<StatedMap>)> {
        self.0.iter().map(|mapped| (mapped.function.address, stated_maps(image.isa.abi(), mapped))).collect()
    }
}

fn stated_maps(abi: &Abi, Interpreted { function, meanings }: &Interpreted) -> Vec<StatedMap> {
    let size = function.frame_size(abi);
    let stated = |(record, meaning): (&section::Record, &Meaning)| {
        let (map, site) = match meaning {
            Meaning::Statepoint { safepoint, reserved } if reserved.is_empty() => {
                (safepoint.clone(), Site::Call)
            }
            Meaning::Statepoint { safepoint, .. } => (safepoint.clone(), Site::ReservedCall),
            _ => {
                (StackMap { address: function.address_of(record), ..StackMap::default() }, Site::Instruction)
            }
        };
        StatedMap {
            map,
            site,
            frame_size: size.map_or(FrameSize::Unstated, FrameSize::WithoutArguments),
            has_c_convention: record.statepoint().is_some_and(|parts| parts.has_c_convention()),
            incoming: 0,
        }
    };
    function.records.iter().zip(meanings).map(stated).collect()
}

fn records(abi: &Abi, start_address: u64, mapped: &Interpreted) -> Vec<Record> {
    let function = &mapped.function;
    let operands = |all: &[Operand]| Vec::from_iter(all.iter().map(|o| operand_text(abi, o)));
    let record = |(record, meaning): (&section::Record, &Meaning)| {
        let start = |kind| {
            Record::new(function.address_of(record) - start_address, kind)
                .with("id", record.id.to_string())
                .with("frame", function.stack_size)
        };
        match meaning {
            Meaning::Statepoint { safepoint, reserved } => {
                let pair = |d: &Derived| format!("{} from {}", d.pointer.text(abi), d.base.text(abi));
                let deopt = record.statepoint().map_or(&[][..], |parts| parts.deopt);
                start("statepoint")
                    .with_roots(abi, &safepoint.roots)
                    .with("narrow", Vec::from_iter(safepoint.narrow.iter().map(|root| root.text(abi))))
                    .with("derived", Vec::from_iter(safepoint.derived.iter().map(pair)))
                    .with("deopt", operands(deopt))
                    .with("reserved", Some(reserved.end - reserved.start).filter(|&n| n > 0))
            }
            Meaning::Unreadable(_) => start("unreadable").with("values", operands(&record.operands)),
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
