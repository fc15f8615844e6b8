//! Which records a run has put to the test.

use std::collections::BTreeMap;

use jitrig_model::finding::{Coverage, ModuleCoverage};
use jitrig_model::image::layout::{IMAGE_START, IMPORT_START};
use jitrig_model::stack_map::suspended_in;

use crate::guest::Guest;
use crate::show;

impl Guest<'_> {
    pub fn coverage(&self) -> Coverage {
        let image = &self.image;
        let records = image
            .safepoints
            .iter()
            .zip(&self.records.visits)
            .map(|(record, &visits)| (record.address, visits > 0));
        // Records among the imports are for the runtime's own frames.
        let records = records.filter(|(address, _)| !(IMPORT_START..IMAGE_START).contains(address));
        let mut records =
            Vec::from_iter(records.chain(self.never_interrupted().map(|address| (address, false))));
        // A user's own code comes first.
        let is_library =
            |address| image.module_at(suspended_in(address)).is_none_or(|module| module.is_library);
        records.sort_by_cached_key(|&(address, _)| (is_library(address), suspended_in(address)));

        let (mut coverage, mut indices) = (Coverage::default(), BTreeMap::new());
        (coverage.visits, coverage.moved) = (self.visits(), self.heap.moves());
        for (address, is_reached) in records {
            coverage.total += 1;
            coverage.reached += u64::from(is_reached);
            coverage.unreached.extend((!is_reached).then(|| show::return_place(image, address)).flatten());
            if let Some(module) = image.module_at(suspended_in(address)) {
                let index = *indices.entry(&module.name).or_insert_with(|| {
                    coverage.modules.push(ModuleCoverage::new(&module.name, module.is_library));
                    coverage.modules.len() - 1
                });
                coverage.modules[index].count(address, is_reached);
            }
        }
        if coverage.modules.len() == 1 {
            coverage.modules.clear();
        }
        coverage
    }
}
