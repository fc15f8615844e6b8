//! An image's functions and records, and what is assumed of each callee.

use std::ops::Range;

use jitrig_model::facts::{Callee, Ending, Facts, Holds, Level};
use jitrig_model::image::{Image, SideEntry, Symbol, SymbolKind, layout};
use jitrig_model::reference::Compression;
use jitrig_model::stack_map::{Location, StackMap, interrupt_at, interrupted, suspended_in};
use jitrig_targets::{Abi, Reg, RegSet};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::scratch::Scratch;

/// An index into [`Program::functions`].
pub type FunctionId = usize;

/// Where a call goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Function(FunctionId),
    /// An import, or code that is not analysed.
    Foreign(u64),
    Indirect,
    /// Nowhere yet: nops with a record hold the place of a call.
    PatchArea,
    /// The collector, which stops the thread before an instruction.
    Interrupt,
}

/// A patch area is judged by its record, and changes nothing.
static PATCH_AREA: Callee = Callee {
    arguments: Some(Vec::new()),
    results: Vec::new(),
    ending: Ending::Returns,
    keeps: RegSet::GENERAL.union(RegSet::LANES),
    collects: Level::None,
};

static INTERRUPT: Callee = Callee {
    arguments: Some(Vec::new()),
    results: Vec::new(),
    ending: Ending::Returns,
    keeps: RegSet::GENERAL.union(RegSet::LANES),
    collects: Level::Error,
};

/// What a caller's control flow depends on. It is learnt from the callee's own analysis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Linkage {
    /// The bytes of arguments that it pops.
    pub pops: i32,
    pub scratch: Scratch,
    pub resumes_caller: bool,
}

pub struct Program<'a> {
    pub image: &'a Image,
    pub facts: &'a Facts,
    pub abi: &'static Abi,
    /// In address order.
    pub functions: Vec<&'a Symbol>,
    /// The return addresses and interruptible instructions that have a record, in the code's order.
    pub records: Vec<u64>,
    /// Whether four bytes can be a reference.
    pub has_narrow: bool,
    pub linkage: Vec<Linkage>,
    pub dead_ends: FxHashSet<Target>,
    /// The addresses that code or a symbol refers to, in order. A jump table ends at the next one.
    referenced: Vec<u64>,
    /// Where reserved bytes end that stand in for a call.
    pub patched_calls: FxHashSet<u64>,
    /// By function, a range of [`Program::records`].
    own_records: Vec<Range<usize>>,
    by_entry: FxHashMap<u64, FunctionId>,
    /// By [`Program::records`]. A function asks for them in order, which a hash table would scatter.
    maps: Vec<&'a StackMap>,
    /// What the segments and the imports span.
    statics: Vec<Range<u64>>,
}

impl<'a> Program<'a> {
    pub fn new(image: &'a Image, facts: &'a Facts) -> Self {
        let interrupts = (image.interruptible.iter())
            .flat_map(|range| range.instructions.iter().map(move |&pc| (interrupt_at(pc), &range.map)));
        let mut sorted =
            Vec::from_iter(image.safepoints.iter().map(|record| (record.address, record)).chain(interrupts));
        sorted.sort_by_key(|&(address, _)| in_code_order(address));
        let (records, maps): (Vec<u64>, Vec<&StackMap>) = sorted.into_iter().unzip();
        let has_narrow = facts.tagging.compression.is_some() || maps.iter().any(|map| !map.narrow.is_empty());
        let is_analysed = |symbol: &&Symbol| {
            matches!(symbol.kind, SymbolKind::Function { .. })
                && symbol.size > 0
                && facts.is_managed(symbol.address)
        };
        let functions = Vec::from_iter(image.symbols.functions().filter(is_analysed));
        let data = image.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Data);
        let site_ends =
            image.patch_sites.iter().filter(|site| site.stands_for_call).map(|site| site.extent.end);
        let imports = layout::IMPORT_START..layout::HOST_RETURN;
        let segments = image.segments.iter().map(|segment| segment.range());
        let mut program = Program {
            image,
            facts,
            abi: image.c_abi,
            linkage: vec![Linkage::default(); functions.len()],
            dead_ends: FxHashSet::default(),
            referenced: Vec::new(),
            own_records: Vec::new(),
            patched_calls: FxHashSet::default(),
            by_entry: functions.iter().enumerate().map(|(id, function)| (function.address, id)).collect(),
            statics: segments.chain([imports]).chain(facts.unmoving.iter().cloned()).collect(),
            functions,
            records,
            has_narrow,
            maps,
        };
        program.patched_calls = site_ends.filter(|&end| program.record(end).is_some()).collect();
        program.refer_to(data.map(|symbol| symbol.address));
        let mut passed = 0;
        for id in 0..program.functions.len() {
            let code = program.extent(id);
            let [first, end] = [code.start, code.end].map(|limit| {
                passed +=
                    program.records[passed..].iter().take_while(|&&at| suspended_in(at) < limit).count();
                passed
            });
            program.own_records.push(first..end);
        }
        program
    }

    pub fn refer_to(&mut self, addresses: impl Iterator<Item = u64>) {
        self.referenced.extend(addresses);
        self.referenced.sort();
        self.referenced.dedup();
    }

    pub fn referenced_after(&self, address: u64) -> Option<u64> {
        self.referenced.get(self.referenced.partition_point(|&other| other <= address)).copied()
    }

    pub fn sp(&self) -> Reg {
        self.image.convention.sp
    }

    pub fn word(&self) -> i32 {
        self.abi.word as i32
    }

    /// Whether a value of this many bytes can be a pointer.
    pub fn is_word(&self, bytes: u8) -> bool {
        u64::from(bytes) >= self.abi.word
    }

    /// The bytes of the smallest slot that can hold a reference.
    pub fn slot_size(&self) -> i32 {
        if self.has_narrow { Compression::BYTES as i32 } else { self.word() }
    }

    /// Whether a value of this many bytes can be a reference, in either form.
    pub fn fits_reference(&self, bytes: u8) -> bool {
        i32::from(bytes) >= self.slot_size()
    }

    /// Whether an access at this distance from a reference can be aligned. Where references are odd and
    /// other pointers even, that tells them apart.
    pub fn may_undo_tag(&self, offset: i64) -> bool {
        let is_odd = self.facts.tagging.references.iter().all(|tag| tag.value & 1 == 1);
        !is_odd || offset & 1 == 1 || self.facts.evidence.dereferenced == Level::None
    }

    pub fn is_static(&self, address: u64) -> bool {
        self.statics.iter().any(|range| range.start <= address && address <= range.end)
    }

    /// A function's bytes, up to the start of the next.
    pub fn extent(&self, id: FunctionId) -> Range<u64> {
        let function = self.functions[id];
        let next = self.functions.get(id + 1).map_or(u64::MAX, |next| next.address);
        function.address..next.min(function.address.saturating_add(function.size))
    }

    pub fn record(&self, return_address: u64) -> Option<&'a StackMap> {
        let wanted = in_code_order(return_address);
        let last =
            self.records.partition_point(|&address| in_code_order(address) <= wanted).checked_sub(1)?;
        (self.records[last] == return_address).then(|| self.maps[last])
    }

    pub fn records_of(&self, id: FunctionId) -> &[u64] {
        &self.records[self.own_records[id].clone()]
    }

    pub fn side_entries(&self, code: &Range<u64>) -> &'a [SideEntry] {
        let all = &self.image.side_entries;
        let [first, end] =
            [code.start, code.end].map(|limit| all.partition_point(|entry| entry.address < limit));
        &all[first..end]
    }

    pub fn target_at(&self, address: u64) -> Target {
        match self.by_entry.get(&address) {
            Some(&id) if !self.facts.callees.contains_key(&address) => Target::Function(id),
            _ => Target::Foreign(address),
        }
    }

    pub fn described(&self, target: Target) -> Option<&'a Callee> {
        match target {
            Target::Foreign(address) => self.facts.callees.get(&address),
            Target::PatchArea => Some(&PATCH_AREA),
            Target::Interrupt => Some(&INTERRUPT),
            _ => None,
        }
    }

    /// The address of a callee that is followed as a part of its caller.
    pub fn inlined(&self, target: Target) -> Option<u64> {
        let address = match target {
            Target::Function(id) => self.functions[id].address,
            Target::Foreign(address) => address,
            _ => return None,
        };
        let (_, &end) = self.facts.inlined.range(..=address).next_back()?;
        (address < end).then_some(address)
    }

    /// The record that a collector would read during a call.
    pub fn record_of_call(&self, target: Target, return_address: u64) -> Option<&'a StackMap> {
        let is_void = matches!(target, Target::Foreign(callee) if self.facts.voids_records.contains(&callee));
        self.record(return_address).filter(|_| !is_void)
    }

    pub fn ending(&self, target: Target) -> Ending {
        match self.described(target) {
            Some(callee) => callee.ending,
            None if self.dead_ends.contains(&target) => Ending::Never,
            None => Ending::Returns,
        }
    }

    /// Whether a call is known to end in a handler with no collection, whatever record it has.
    pub fn only_throws(&self, target: Target) -> bool {
        (self.described(target)).is_some_and(|c| c.ending == Ending::Throws && c.collects == Level::None)
    }

    /// The registers that a call defines, with what each then holds.
    pub fn results(&self, target: Target) -> impl Iterator<Item = (Reg, Holds)> + use<'a> {
        let described = self.described(target).map(|callee| &callee.results);
        let conventional = self.facts.results.iter().copied().filter(move |_| described.is_none());
        let private = self.scratch(target).results.minus(conventional.clone().collect());
        let undescribed = conventional.chain(private.iter()).map(|reg| (reg, Holds::Anything));
        described.into_iter().flatten().copied().chain(undescribed)
    }

    pub fn scratch(&self, target: Target) -> Scratch {
        match target {
            Target::Function(id) => self.linkage[id].scratch,
            _ => Scratch::default(),
        }
    }

    /// Whether nothing of use is left in the registers that a call neither keeps nor defines.
    pub fn leaves_junk(&self, target: Target) -> bool {
        !self.image.convention.varies_by_callee || self.described(target).is_some()
    }

    pub fn pops(&self, target: Target) -> i32 {
        match target {
            Target::Function(id) => self.linkage[id].pops,
            _ => 0,
        }
    }

    pub fn resumes_caller(&self, target: Target) -> bool {
        match target {
            Target::Function(id) => self.linkage[id].resumes_caller,
            _ => self.described(target).is_some_and(|callee| callee.ending == Ending::Returns),
        }
    }

    /// The registers that outlast a call.
    pub fn keeps(&self, target: Target, record: Option<&StackMap>) -> RegSet {
        let conventional = self.image.convention.callee_saved | self.abi.callee_saved_lanes;
        let listed = record.map_or(self.facts.kept_without_record, needed_registers);
        let own = match (self.described(target), target) {
            (Some(callee), _) => callee.keeps,
            (None, Target::Function(id)) => {
                let Scratch { preserved, saved, .. } = self.linkage[id].scratch;
                // An argument that merely comes back is a result, which no record need list.
                let returned = match record {
                    None => RegSet::EMPTY,
                    Some(_) if self.image.convention.varies_by_callee => preserved,
                    Some(_) => RegSet::from_iter(self.facts.results.iter().copied()).minus(saved),
                };
                conventional | preserved.minus(returned) | listed
            }
            (None, _) if record.is_none() => conventional | self.abi.callee_saved | listed,
            (None, _) => conventional | listed,
        };
        own | self.facts.reserved | self.sp() | Reg::THREAD_POINTER
    }

    /// What messages call a target.
    pub fn name(&self, target: Target) -> String {
        match target {
            Target::Function(id) => format!("`{}`", self.functions[id].name),
            Target::Foreign(address) => format!("`{}`", self.image.symbols.describe(address)),
            Target::Indirect => "a function pointer".to_owned(),
            Target::PatchArea => "a patch area".to_owned(),
            Target::Interrupt => "an interrupt".to_owned(),
        }
    }
}

/// The record after an instruction of one byte is suspended in the same place as an interrupt before it.
fn in_code_order(record: u64) -> u64 {
    suspended_in(record) << 1 | u64::from(interrupted(record).is_some())
}

/// The registers that a record's locations and frame rest on. It says that the callee keeps them,
/// which only a description refutes.
pub fn needed_registers(record: &StackMap) -> RegSet {
    let register = |location: Location| match location {
        Location::Register(reg) | Location::Memory { base: reg, .. } => reg,
    };
    let pointers = record.derived.iter().map(|derived| derived.pointer);
    let of_frame = record.frame.as_ref().map(|rule| rule.caller_sp.0);
    record.roots.iter().chain(&record.narrow).copied().chain(pointers).map(register).chain(of_frame).collect()
}

/// The caller's registers that a record finds in its frame.
pub fn saved_registers(record: Option<&StackMap>) -> RegSet {
    let rule = record.and_then(|record| record.frame.as_ref());
    rule.into_iter().flat_map(|rule| &rule.saved).map(|&(reg, _)| reg).collect()
}
