//! The static objects that generated code counts in and dispatches through.

use std::collections::BTreeMap;

use jitrig_producers::hotspot::CallProfile;
use jitrig_vm::Halt;
use rustc_hash::FxHashMap;

use crate::bytecode::{CallSite, ClassId, FunctionId, Program, SiteId};
use crate::interpreter::{Entry, Feedback, InlineCache};
use crate::natives::Heap;
use crate::objects::{FIRST_ELEMENT, NULL, Space, smi};
use crate::stubs::Import;

/// Words of a Function.
pub(crate) mod function {
    pub const ENTRY: u64 = 1;
    /// Calls and loop iterations, untagged.
    pub const USAGE: u64 = 2;
    pub const ID: u64 = 3;
}

/// Words of an ICData. Words 1 and 2 are the caller and the selector.
pub(crate) mod ic_data {
    pub const DESCRIPTOR: u64 = 3;
    pub const ENTRIES: u64 = 4;
    pub const TESTED: u64 = 6;
    /// Not in Dart, whose megamorphic calls have the cache in their pool.
    pub const MEGAMORPHIC: u64 = 7;
}

/// Words of a megamorphic cache.
pub(crate) mod cache {
    pub const BUCKETS: u64 = 1;
    pub const MASK: u64 = 2;
    pub const FILLED: u64 = 3;
}

const FIRST_CAPACITY: usize = 16;
/// The class in the header of the VM's own objects.
const INTERNAL: ClassId = ClassId(u16::MAX);

/// The cache's object, and each class in it with its Function.
type MegamorphicCache = (u64, Vec<(ClassId, u64)>);

/// Where those objects are. Each is made when code first needs it.
#[derive(Default)]
pub(crate) struct Metadata {
    functions: FxHashMap<FunctionId, u64>,
    /// One Array for each edge.
    counters: BTreeMap<FunctionId, Vec<u64>>,
    ic_data: BTreeMap<SiteId, u64>,
    profiles: BTreeMap<SiteId, u64>,
    caches: FxHashMap<(String, usize), MegamorphicCache>,
}

impl Metadata {
    pub fn function(&mut self, space: &mut Space, id: FunctionId) -> Result<u64, Halt> {
        if let Some(&known) = self.functions.get(&id) {
            return Ok(known);
        }
        let object = space.record(INTERNAL, &[Import::Link.address(), 0, id as u64])?;
        self.functions.insert(id, object);
        Ok(object)
    }

    pub fn new_counters(
        &mut self,
        space: &mut Space,
        id: FunctionId,
        edges: usize,
    ) -> Result<Vec<u64>, Halt> {
        let counters: Vec<u64> = (0..edges).map(|_| space.array(&[0])).collect::<Result<_, _>>()?;
        self.counters.insert(id, counters.clone());
        Ok(counters)
    }

    pub fn edge_counts(&self, space: &Space, id: FunctionId) -> Result<Vec<i64>, Halt> {
        let counters = self.counters.get(&id).into_iter().flatten();
        counters.map(|&array| space.get_smi(array, FIRST_ELEMENT)).collect()
    }

    pub fn descriptor(space: &mut Space, arguments: usize) -> Result<u64, Halt> {
        let count = smi(arguments as i64);
        space.array(&[count, count, NULL])
    }

    pub fn ic_data(&self, site: SiteId) -> u64 {
        self.ic_data[&site]
    }

    /// Replaces the site's ICData. A static call's names its callee, with this count.
    pub fn new_ic_data(
        &mut self,
        space: &mut Space,
        (id, site): (SiteId, &CallSite),
        callee: Option<(FunctionId, i64)>,
    ) -> Result<u64, Halt> {
        let entries = match callee {
            Some((callee, count)) => vec![self.function(space, callee)?, smi(count), 0, 0],
            None => vec![0; 3],
        };
        let words = [
            self.function(space, site.caller)?,
            space.string_object(&site.selector, -1)?,
            Metadata::descriptor(space, site.arguments)?,
            space.array(&entries)?,
            site.pc as u64,
            callee.is_none().into(),
            NULL,
        ];
        let object = space.record(INTERNAL, &words)?;
        self.ic_data.insert(id, object);
        Ok(object)
    }

    pub fn inline_cache(&self, space: &Space, site: SiteId) -> Result<InlineCache, Halt> {
        let data = self.ic_data(site);
        let (array, tested) = (space.get(data, ic_data::ENTRIES)?, space.get(data, ic_data::TESTED)?);
        let entry = |index: u64| {
            let target = FIRST_ELEMENT + index * (tested + 2) + tested;
            let class = if tested == 0 { 0 } else { space.get_smi(array, target - 1)? };
            Ok(Entry {
                class: ClassId(class as u16),
                target: space.get(space.get(array, target)?, function::ID)? as usize,
                count: space.get_smi(array, target + 1)?,
            })
        };
        let checks = space.length(array)? / (tested + 2) - 1;
        (0..checks).map(entry).collect::<Result<_, _>>().map(InlineCache)
    }

    /// Installs a longer copy of the entries. The new one's count is 0 until the stub finds it.
    pub fn add_check(
        &mut self,
        space: &mut Space,
        site: SiteId,
        class: ClassId,
        target: FunctionId,
    ) -> Result<(), Halt> {
        let data = self.ic_data(site);
        let old = space.get(data, ic_data::ENTRIES)?;
        let kept = (0..space.length(old)? - 3).map(|n| space.get(old, FIRST_ELEMENT + n));
        let mut words = kept.collect::<Result<Vec<_>, _>>()?;
        words.extend([smi(class.0.into()), self.function(space, target)?, 0, 0, 0, 0]);
        let longer = space.array(&words)?;
        space.set(data, ic_data::ENTRIES, longer)
    }

    /// Adds a class to the megamorphic cache of the site's selector, and points its ICData there.
    pub fn add_megamorphic(
        &mut self,
        space: &mut Space,
        (id, site): (SiteId, &CallSite),
        class: ClassId,
        target: FunctionId,
    ) -> Result<(), Halt> {
        let (target, data) = (self.function(space, target)?, self.ic_data(id));
        let (object, known) = self.caches.entry((site.selector.clone(), site.arguments)).or_default();
        if *object == 0 {
            *object = space.record(INTERNAL, &[0; 3])?;
        }
        space.set(data, ic_data::MEGAMORPHIC, *object)?;
        if known.contains(&(class, target)) {
            return Ok(());
        }
        known.push((class, target));
        let capacity = (known.len() * 4).div_ceil(3).next_power_of_two().max(FIRST_CAPACITY);
        let miss_handler = space.record(INTERNAL, &[Import::Miss.address()])?;
        let mut buckets = vec![[0, miss_handler]; capacity];
        for &(class, target) in known.iter() {
            let mut probes = (usize::from(class.0)..).map(|probe| probe % capacity);
            let free = probes.find(|&probe| buckets[probe][0] == 0);
            buckets[free.expect("a quarter are empty")] = [smi(class.0.into()), target];
        }
        let buckets = space.array(buckets.as_flattened())?;
        space.set(*object, cache::BUCKETS, buckets)?;
        space.set(*object, cache::MASK, smi(capacity as i64 - 1))?;
        space.set(*object, cache::FILLED, known.len() as u64)
    }

    pub fn new_profile(&mut self, space: &mut Space, id: SiteId, empty: &CallProfile) -> Result<u64, Halt> {
        let bytes = empty.encode();
        let address = space.reserve(bytes.len() as u64)?;
        space.write_bytes(address, &bytes)?;
        self.profiles.insert(id, address);
        Ok(address)
    }

    pub fn profile_address(&self, site: SiteId) -> u64 {
        self.profiles[&site]
    }

    pub fn profile(&self, space: &Space, site: SiteId) -> Result<CallProfile, Halt> {
        let bytes = space.guest.machine.memory().bytes_up_to(self.profiles[&site], 128);
        let layout = jitrig_producers::hotspot::Layout::new(space.word());
        Ok(CallProfile::decode(bytes, layout).map_err(jitrig_model::error::Error::new)?)
    }

    /// Everything that generated code has counted, without what is still empty.
    pub fn feedback(&self, space: &Space, program: &Program) -> Result<Feedback, Halt> {
        let mut feedback = Feedback::default();
        for &id in self.counters.keys() {
            feedback.edges.insert(id, self.edge_counts(space, id)?);
        }
        for &site in self.ic_data.keys() {
            let cache = self.inline_cache(space, site)?;
            if cache.0.iter().any(|entry| entry.count != 0) {
                feedback.caches.insert(site, cache);
            }
        }
        for &site in self.profiles.keys() {
            let profile = self.profile(space, site)?;
            if profile != program.sites[site].new_profile(space.word()) {
                feedback.profiles.insert(site, profile);
            }
        }
        Ok(feedback)
    }
}
