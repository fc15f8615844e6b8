//! The one model of code under test. Loaders and the JIT make it; the checks see nothing else.

mod code;
mod defect;
mod edit;
mod entries;
pub mod layout;
mod symbols;

use std::ops::Range;
use std::sync::Arc;

use jitrig_targets::{Abi, CodeAddress, Isa, Reg, RegSet};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Context, Result, bail};
use crate::source::Lines;
use crate::stack_map::{FrameLayout, FrameRule, Interruptible, MapRules, StackMap, UnwindRow, suspended_in};
pub use defect::Defect;
pub use entries::{Arrival, SideEntry};
pub use symbols::{Symbol, SymbolKind, Symbols};

/// Code and data at their final addresses, with all that is claimed about them.
#[derive(Clone, Debug)]
pub struct Image {
    pub isa: Isa,
    /// How C is called on the code's platform. Only code with the ISA's own can run.
    pub c_abi: &'static Abi,
    /// The name of the compiler, if the image is one whole file of its making.
    pub producer: Option<&'static str>,
    /// Disjoint. Segments that share a page share their permissions.
    pub segments: Vec<Segment>,
    pub symbols: Symbols,
    /// Import n is called at [`layout::import_address`]`(n)`.
    pub imports: Vec<String>,
    /// Defined functions that trap like imports: the address, and the import.
    pub overrides: Vec<(u64, usize)>,
    /// The functions that the compiler's own runtime calls before the entry, in that order.
    pub initialisers: Vec<String>,
    pub safepoints: Vec<StackMap>,
    /// Sorted and disjoint.
    pub interruptible: Vec<Interruptible>,
    /// The function that a load or store through null calls.
    pub null_trap: Option<CodeAddress>,
    pub rules: MapRules,
    /// Sorted and disjoint. Used where a safepoint has no frame rule of its own.
    pub unwind: Vec<UnwindRow>,
    /// Likewise, for frames that realign sp: the word that `caller_sp` names holds the caller's sp.
    pub indirect_unwind: Vec<UnwindRow>,
    /// Where the functions end whose size their file states.
    pub function_ends: Arc<FxHashSet<u64>>,
    /// Sorted by their calls, and disjoint.
    pub landing_pads: Vec<LandingPad>,
    /// In address order.
    pub side_entries: Vec<SideEntry>,
    /// Where the indirect jump or call at an address is known to go. A call has one target.
    pub indirect_targets: FxHashMap<u64, Vec<u64>>,
    pub convention: Convention,
    /// By return address.
    pub popping_calls: FxHashMap<u64, PoppingCall>,
    /// Bytes that the compiler reserved for patching.
    pub patch_sites: Vec<PatchSite>,
    /// What the directives of assembly text filled, in order.
    pub declared_data: Vec<Range<u64>>,
    /// Where assembly text has its code, since its one segment holds `.data` and `.bss` too.
    pub code_sections: Vec<Range<u64>>,
    /// Bytes that a patch changes only once the runtime's initialisers have run.
    pub late_writes: Vec<LateWrite>,
    /// Tables of the functions that a C library would run at start-up, in that order.
    pub constructors: Vec<Range<u64>>,
    /// The value of the thread pointer, if the code has thread-local data.
    pub thread_pointer: Option<u64>,
    /// What registers hold on entry.
    pub registers: Vec<(Reg, u64)>,
    /// Sorted and disjoint.
    pub modules: Vec<Module>,
    pub line_tables: Vec<Arc<dyn Lines>>,
    pub defects: Vec<Defect>,
    /// Sorted by function.
    pub frame_layouts: Vec<FrameLayout>,
    /// Functions, in order, that are written by hand and so have no maps.
    pub handwritten: Vec<Range<u64>>,
}

/// Code from one object, or from one module of a linked program.
#[derive(Clone, Debug)]
pub struct Module {
    pub name: Arc<str>,
    pub code: Range<u64>,
    pub is_library: bool,
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub address: u64,
    /// At least `bytes.len()`; the rest is zero.
    pub size: u64,
    pub bytes: Vec<u8>,
    pub access: Access,
}

/// What the guest may do with memory, besides reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub write: bool,
    pub execute: bool,
}

impl Access {
    pub const READ_ONLY: Access = Access { write: false, execute: false };
    pub const DATA: Access = Access { write: true, execute: false };
    pub const CODE: Access = Access { write: false, execute: true };
    /// A JIT's buffer, where data may stand amid the code.
    pub const WRITABLE_CODE: Access = Access { write: true, execute: true };
}

/// How the image's functions treat registers.
#[derive(Clone, Copy, Debug)]
pub struct Convention {
    /// The register that frames hang from. Dart on ARM64 does not use the hardware's.
    pub sp: Reg,
    pub callee_saved: RegSet,
    /// Whether inner functions must keep to it too. Compilers give theirs private conventions.
    pub binds_every_function: bool,
    /// Whether a callee that nothing describes may preserve, or return a value in, any register.
    pub varies_by_callee: bool,
}

/// A call whose convention can make the callee pop its arguments.
#[derive(Clone, Copy, Debug)]
pub struct PoppingCall {
    /// If not, that depends on how the code was compiled.
    pub is_sure: bool,
    /// From sp up to the caller's sp while no argument is pushed, if that is fixed.
    pub frame: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct PatchSite {
    /// The compiler's own number for the site.
    pub id: u64,
    pub extent: Range<u64>,
    /// Whether it is nops that stand for a call, whose map is at their end.
    pub stands_for_call: bool,
}

/// Where an exception from some calls goes on.
#[derive(Clone, Debug)]
pub struct LandingPad {
    pub calls: Range<u64>,
    pub address: u64,
    /// The bytes of pushed arguments that the unwinder pops first.
    pub popped: i32,
}

/// The segments hold `new`. Initialisers find `old` there, and the entry `new` again.
#[derive(Clone, Debug)]
pub struct LateWrite {
    pub address: u64,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

impl Segment {
    pub fn new(address: u64, bytes: Vec<u8>, access: Access) -> Self {
        Segment { address, size: bytes.len() as u64, bytes, access }
    }

    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.size
    }
}

impl Image {
    /// An empty image with the C convention and a case file's map rules.
    pub fn new(isa: Isa) -> Self {
        let abi = isa.abi();
        Image {
            isa,
            c_abi: abi,
            producer: None,
            segments: Vec::new(),
            symbols: Symbols::default(),
            imports: Vec::new(),
            overrides: Vec::new(),
            initialisers: Vec::new(),
            safepoints: Vec::new(),
            interruptible: Vec::new(),
            null_trap: None,
            rules: MapRules::STRICT,
            unwind: Vec::new(),
            landing_pads: Vec::new(),
            side_entries: Vec::new(),
            indirect_targets: FxHashMap::default(),
            indirect_unwind: Vec::new(),
            function_ends: Arc::default(),
            convention: Convention {
                sp: abi.sp,
                callee_saved: abi.callee_saved,
                binds_every_function: false,
                varies_by_callee: false,
            },
            popping_calls: FxHashMap::default(),
            patch_sites: Vec::new(),
            declared_data: Vec::new(),
            code_sections: Vec::new(),
            late_writes: Vec::new(),
            constructors: Vec::new(),
            thread_pointer: None,
            registers: Vec::new(),
            modules: Vec::new(),
            line_tables: Vec::new(),
            defects: Vec::new(),
            frame_layouts: Vec::new(),
            handwritten: Vec::new(),
        }
    }

    /// The address at which `name` is called, adding the import if it is new.
    pub fn import(&mut self, name: &str) -> Result<u64> {
        if let Some(known) = self.symbols.named(name).filter(|s| s.kind == SymbolKind::Import) {
            return Ok(known.address);
        }
        if self.imports.len() >= layout::MAX_IMPORTS {
            bail!("with `{name}` there are more than the limit of {} imports", layout::MAX_IMPORTS);
        }
        let address = layout::import_address(self.imports.len());
        self.imports.push(name.to_owned());
        self.symbols.add(Symbol {
            name: name.to_owned(),
            address,
            size: layout::IMPORT_STRIDE,
            kind: SymbolKind::Import,
        });
        Ok(address)
    }

    /// Makes calls to `name`, if the image defines it, go to the runtime instead.
    pub fn override_function(&mut self, name: &str) {
        let defined =
            self.symbols.named(name).filter(|symbol| matches!(symbol.kind, SymbolKind::Function { .. }));
        if let Some(function) = defined.filter(|_| !self.imports.iter().any(|import| import == name)) {
            self.overrides.push((function.address, self.imports.len()));
            self.imports.push(name.to_owned());
        }
    }

    /// Gives each patch site the symbol `patchpoint_ID`.
    pub fn name_patch_sites(&mut self) {
        for PatchSite { id, extent, .. } in &self.patch_sites {
            let name = format!("patchpoint_{id}");
            self.symbols.add(Symbol { name, address: extent.start, size: 0, kind: SymbolKind::Data });
        }
    }

    /// The address to call for the entry `name`.
    pub fn entry_point(&self, name: &str) -> Result<u64> {
        let symbol = self.symbols.require(name).at("the entry")?;
        if !self.is_code(symbol.address) {
            bail!("the entry `{name}` is not code that is defined here");
        }
        Ok(symbol.entry().bits())
    }

    /// Makes the function `name` the one that a load or store through null calls.
    pub fn set_null_trap(&mut self, name: &str) -> Result<()> {
        let symbol = self.symbols.require(name)?;
        if !self.is_code(symbol.address) {
            bail!("`{name}` is not code that is defined here");
        }
        self.null_trap = Some(symbol.entry());
        Ok(())
    }

    pub fn module_at(&self, address: u64) -> Option<&Module> {
        let module = self.modules.get(self.modules.partition_point(|module| module.code.end <= address));
        module.filter(|module| module.code.contains(&address))
    }

    /// Whether there is any map to check.
    pub fn has_maps(&self) -> bool {
        !self.safepoints.is_empty() || !self.interruptible.is_empty()
    }

    /// `value`, signed or not, as a word.
    pub fn word_for(&self, value: i64) -> Result<u64> {
        let (abi, word) = (self.isa.abi(), value as u64);
        if abi.truncate(word) != word && abi.signed(word) != value {
            bail!("{value} does not fit in a word of {}", self.isa);
        }
        Ok(abi.truncate(word))
    }

    /// The first page boundary past every segment, where more can be loaded.
    pub fn free_address(&self) -> u64 {
        let ends = self.segments.iter().map(|segment| segment.range().end);
        ends.fold(layout::IMAGE_START, u64::max).next_multiple_of(layout::PAGE)
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.range().contains(&address))
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.segment_at(address).is_some_and(|segment| segment.access.execute)
    }

    /// The initial bytes from `address` to the end of its segment's stored bytes.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let segment = self.segment_at(address)?;
        segment.bytes.get((address - segment.address) as usize..)
    }

    /// How to step out of a frame that is suspended at this return address, given its record.
    #[inline]
    pub fn frame_rule<'a>(
        &'a self,
        return_address: u64,
        record: Option<&'a StackMap>,
    ) -> Option<&'a FrameRule> {
        record.and_then(|record| record.frame.as_ref()).or_else(|| self.unwind_rule(return_address))
    }

    pub fn frame_layout(&self, function: u64) -> Option<&FrameLayout> {
        let index = self.frame_layouts.binary_search_by_key(&function, |layout| layout.function);
        index.ok().map(|index| &self.frame_layouts[index])
    }

    pub fn landing_pad(&self, return_address: u64) -> Option<&LandingPad> {
        let call = return_address.wrapping_sub(1);
        let pad = self.landing_pads.get(self.landing_pads.partition_point(|pad| pad.calls.end <= call))?;
        pad.calls.contains(&call).then_some(pad)
    }

    /// The unwind rule for a frame that is suspended at this return address.
    pub fn unwind_rule(&self, return_address: u64) -> Option<&FrameRule> {
        UnwindRow::covering(&self.unwind, suspended_in(return_address)).map(|row| &row.rule)
    }
}
