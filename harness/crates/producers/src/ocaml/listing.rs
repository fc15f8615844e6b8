//! Lists frame tables.

use std::collections::BTreeMap;

use jitrig_model::image::Image;
use jitrig_model::listing::{FrameSize, MappedFunction, Record, Site, StatedMap};
use jitrig_model::stack_map::StackMap;

use super::stack_maps::descriptor_safepoint;
use crate::Maps;
use crate::ocaml::frame_table::Descriptor;

pub(super) struct FrameTables(pub Vec<Descriptor>);

impl Maps for FrameTables {
    fn list(&self, image: &Image, visit: &mut dyn FnMut(MappedFunction)) {
        let mut by_function: BTreeMap<u64, Vec<&Descriptor>> = BTreeMap::new();
        for descriptor in &self.0 {
            let function = image.symbols.function_returning_to(descriptor.return_address);
            let start = function.map_or(descriptor.return_address, |function| function.address);
            by_function.entry(start).or_default().push(descriptor);
        }
        for (address, mut descriptors) in by_function {
            descriptors.sort_by_key(|descriptor| descriptor.return_address);
            let records = descriptors.iter().map(|descriptor| record(image, address, descriptor)).collect();
            let maps = descriptors.iter().map(|descriptor| stated_map(image, descriptor)).collect();
            visit(MappedFunction { address, format: "ocaml", records, maps });
        }
    }

    fn claims(&self, image: &Image) -> Vec<(u64, Vec<StatedMap>)> {
        let function = |address| {
            image.symbols.function_returning_to(address).map_or(address, |function| function.address)
        };
        let callbacks = self.0.iter().filter(|descriptor| descriptor.is_callback());
        callbacks.map(|mark| (function(mark.return_address), vec![stated_map(image, mark)])).collect()
    }
}

fn record(image: &Image, function: u64, descriptor: &Descriptor) -> Record {
    if descriptor.is_callback() {
        return Record::new(descriptor.return_address - function, "callback");
    }
    Record::new(descriptor.return_address - function, "descriptor")
        .with("frame", descriptor.frame_size)
        .with_roots(image.isa.abi(), &descriptor.roots)
        .with("allocations", descriptor.allocations.clone())
}

fn stated_map(image: &Image, descriptor: &Descriptor) -> StatedMap {
    if descriptor.is_callback() {
        let map = StackMap { address: descriptor.return_address, ..StackMap::default() };
        return StatedMap { site: Site::Instruction, ..StatedMap::of_call(map, FrameSize::Unstated) };
    }
    let map = descriptor_safepoint(image, descriptor);
    let size = map.frame.as_ref().map_or(0, |rule| rule.caller_sp.1);
    StatedMap::of_call(map, FrameSize::Whole(size))
}
