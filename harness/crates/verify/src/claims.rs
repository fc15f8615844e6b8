//! Completes a verdict with what a file's records claim besides their maps.

use std::collections::BTreeSet;

use jitrig_model::finding::{Finding, Kind};
use jitrig_model::image::{Image, Symbol};
use jitrig_model::listing::{Site, StatedMap};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::parallel::Pool;
use crate::records::check_records;
use crate::verdict::{Unverified, Verdict};

impl Verdict {
    /// `claims` are records, with the address of their function. One that the image has replaced
    /// claims nothing, and nor does one in code that could not be loaded.
    pub fn add_claims(&mut self, image: &Image, claims: &[(u64, Vec<StatedMap>)], threads: usize) {
        if claims.is_empty() {
            return;
        }
        let maps = FxHashMap::from_iter(image.safepoints.iter().map(|map| (map.address, map)));
        let defects = BTreeSet::from_iter(image.defects.iter().map(|defect| defect.code.start));
        let stands = |record: &&StatedMap| maps.get(&record.map.address) == Some(&&record.map);
        let found = Pool { threads }.map(claims, |(address, records)| {
            let standing = Vec::from_iter(records.iter().filter(stands).cloned());
            let function = image.symbols.function_at(*address).filter(|function| {
                let code = function.address..function.address + function.size;
                !standing.is_empty() && defects.range(code).next().is_none()
            });
            let Some(function) = function else { return Vec::new() };
            let mut found = check_records(image, function, &standing);
            found.retain(|one| !self.excuses(function, one));
            for one in &mut found {
                one.message = format!("at {}+{:#x}, {}", function.name, one.offset.unwrap_or(0), one.message);
            }
            found
        });
        let known = FxHashSet::from_iter(
            self.findings.iter().map(|one| (one.kind, one.function.clone(), one.offset)),
        );
        let new = found.into_iter().flatten();
        self.findings
            .extend(new.filter(|one| !known.contains(&(one.kind, one.function.clone(), one.offset))));

        for (address, records) in claims {
            let is_no_map = |record: &&StatedMap| record.site == Site::Instruction;
            let safepoints @ 1.. = records.iter().filter(is_no_map).count() as u64 else { continue };
            let function = image.symbols.function_at(*address).map(|function| function.name.clone());
            self.total += safepoints;
            self.unverified.push(Unverified {
                function: function.unwrap_or_else(|| format!("{address:#x}")),
                reason: "the record does not say which of its values are references".to_owned(),
                safepoints,
            });
        }
    }

    /// Whether a finding of [`check_records`] is in dead code, where an unwind table need not be right.
    pub fn excuses(&self, function: &Symbol, finding: &Finding) -> bool {
        let is_dead = |offset| self.unreached.contains(&(function.address + offset));
        finding.kind != Kind::MissingMap && finding.offset.is_some_and(is_dead)
    }

    /// Adds the verdict on other code.
    pub fn absorb(&mut self, other: Verdict) {
        self.findings.extend(other.findings);
        self.suspects.extend(other.suspects);
        self.unverified.extend(other.unverified);
        self.total += other.total;
        self.verified += other.verified;
    }
}
