//! What a run counts: edges, inline caches and type profiles.

use std::collections::BTreeMap;

use jitrig_producers::hotspot::CallProfile;

use crate::bytecode::{ClassId, FunctionId, MAX_POLYMORPHISM, SiteId};

/// Only what has run is present.
#[derive(Debug, Default)]
pub(crate) struct Feedback {
    pub edges: BTreeMap<FunctionId, Vec<i64>>,
    pub caches: BTreeMap<SiteId, InlineCache>,
    pub profiles: BTreeMap<SiteId, CallProfile>,
}

/// A static call has one entry, for [`ClassId::ILLEGAL`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct InlineCache(pub Vec<Entry>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub class: ClassId,
    pub target: FunctionId,
    pub count: i64,
}

impl InlineCache {
    pub fn is_megamorphic(&self) -> bool {
        self.0.len() > MAX_POLYMORPHISM
    }

    pub(super) fn count(&mut self, class: ClassId, target: FunctionId) {
        if self.is_megamorphic() {
            return;
        }
        match self.0.iter_mut().find(|entry| entry.class == class) {
            Some(entry) => entry.count += 1,
            None => self.0.push(Entry { class, target, count: 1 }),
        }
    }
}
