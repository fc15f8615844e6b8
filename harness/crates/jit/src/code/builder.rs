//! The shape that all compiled functions share: prologue, pool, calls, and the patch buffer.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use jitrig_model::error::{Context, Error};
use jitrig_model::image::layout::PAGE;
use jitrig_model::image::{Access, Segment, Symbol, SymbolKind};
use jitrig_targets::Reg;
use jitrig_targets::dart::masm::{Label, Macro};
use jitrig_targets::dart::{self, CallKind, Emitter};
use jitrig_vm::Halt;
use rustc_hash::FxHashMap;

use super::assembler::Assembled;
use super::{Assembler, Code, Descriptor, FrameMap, maps};
use crate::Unit;
use crate::bytecode::{ClassId, FunctionId, SiteId};
use crate::faults::{FaultKind, Seeder};
use crate::metadata::Metadata;
use crate::objects::{CODE, FALSE, FIRST_ELEMENT, FIRST_FIELD, NULL, Space, TRUE, smi};
use crate::stubs::Import;

/// What a compilation reads and adds to.
pub(crate) struct Compiler<'a, 'g> {
    pub unit: &'a Unit,
    pub space: Space<'a, 'g>,
    pub metadata: &'a mut Metadata,
    pub seeder: &'a mut Seeder,
    /// Where the next code and the next pool go.
    pub free: &'a mut (u64, u64),
}

pub(crate) struct Builder<'c, 'a, 'g> {
    pub compiler: &'c mut Compiler<'a, 'g>,
    pub emitter: &'static dyn Emitter,
    asm: Assembler,
    code: Code,
    pool: BTreeMap<u32, u64>,
    shared_slots: FxHashMap<u64, u32>,
    next_slot: u32,
    patch_point: Label,
    body: Label,
    sites: Vec<(Label, Descriptor, FrameMap)>,
}

impl Deref for Builder<'_, '_, '_> {
    type Target = Assembler;

    fn deref(&self) -> &Assembler {
        &self.asm
    }
}

impl DerefMut for Builder<'_, '_, '_> {
    fn deref_mut(&mut self) -> &mut Assembler {
        &mut self.asm
    }
}

impl<'c, 'a, 'g> Builder<'c, 'a, 'g> {
    /// Starts a function whose frame has these spill slots, the first of which keep `saved`.
    pub fn new(
        compiler: &'c mut Compiler<'a, 'g>,
        function: FunctionId,
        name: String,
        slots: usize,
        saved: Vec<Reg>,
    ) -> Self {
        let unit = compiler.unit;
        let mut asm = Assembler::new(unit.isa);
        let (roles, (entry, pool_address)) = (asm.roles, *compiler.free);
        let pool = pool_address + roles.pool.tag;
        asm.emit(roles.entry_pool.map(|register| Macro::Set(register, pool as i64)));
        let patch_point = asm.here();
        asm.emit([Macro::EnterFrame(entry), Macro::Set(roles.pool.register, pool as i64)]);
        asm.emit(saved.iter().copied().map(Macro::Push));
        asm.drop_words(saved.len() as i64 - slots as i64);
        let mut builder = Builder {
            compiler,
            emitter: dart::emitter(unit.isa),
            body: asm.here(),
            asm,
            code: Code { function, name, entry, pool, saved, ..Code::default() },
            pool: BTreeMap::new(),
            shared_slots: FxHashMap::default(),
            next_slot: 0,
            patch_point,
            sites: Vec::new(),
        };
        if roles.reserved_slots > 0 {
            for (object, note) in [(NULL, "null"), (TRUE, "true"), (FALSE, "false")] {
                builder.shared_slot(object, || note.to_owned());
            }
        }
        let is_padded = !unit.program.functions[function].in_core;
        let padding = if is_padded { unit.settings.pool_padding } else { 0 };
        builder.next_slot = roles.reserved_slots.max(padding);
        builder
    }

    pub fn strikes(&mut self, kind: FaultKind) -> bool {
        let function = &self.compiler.unit.program.functions[self.code.function];
        self.compiler.seeder.strikes(kind, &function.full_name)
    }

    fn fill(&mut self, slot: u32, word: u64, note: String) -> u32 {
        self.pool.insert(slot, word);
        self.code.pool_notes.insert(slot, note);
        slot
    }

    /// A pool slot of its own for `word`.
    pub fn own_slot(&mut self, word: u64, note: String) -> u32 {
        self.next_slot += 1;
        self.fill(self.next_slot - 1, word, note)
    }

    pub fn shared_slot(&mut self, word: u64, note: impl FnOnce() -> String) -> u32 {
        if let Some(&slot) = self.shared_slots.get(&word) {
            return slot;
        }
        let slot = self.own_slot(word, note());
        self.shared_slots.insert(word, slot);
        slot
    }

    /// Loads a Smi as a constant, and a static object from the pool.
    pub fn load_constant(&mut self, to: Reg, word: u64, note: impl FnOnce() -> String) -> Result<(), Halt> {
        if word & 1 == 0 {
            self.emit([Macro::Set(to, word as i64)]);
        } else {
            let slot = self.shared_slot(word, note);
            let load = self.emitter.pool_load(to, slot).at("the pool")?;
            self.sequence(load);
        }
        Ok(())
    }

    fn patchable_call(&mut self, kind: CallKind, target: u64, selector: &str) -> Result<(), Halt> {
        let note = format!("target of the call of {selector}");
        let slot = match self.emitter.call_through(self.next_slot) {
            Ok(_) => self.own_slot(target, note),
            // A target's load has a fixed form, with less reach than others. Use the padding.
            Err(_) => {
                let mut low = self.roles.reserved_slots + self.pool.len() as u32..;
                let free = low.find(|slot| !self.pool.contains_key(slot));
                self.fill(free.expect("the range has no end"), target, note)
            }
        };
        let call = self.emitter.call(kind, slot).at("the pool")?;
        self.sequence(call);
        Ok(())
    }

    /// A call through the site's ICData and this stub.
    pub fn cached_call(&mut self, site: SiteId, stub: u64) -> Result<(), Halt> {
        let call = &self.compiler.unit.program.sites[site];
        let data = self.compiler.metadata.ic_data(site);
        let ic_data = self.own_slot(data, format!("ICData for {}", call.selector));
        let kind = match call.callee {
            Some(_) => CallKind::UnoptimisedStatic { ic_data },
            None => CallKind::Ic { ic_data },
        };
        self.patchable_call(kind, stub, &call.selector)
    }

    /// A call that its first execution links to the callee's entry.
    pub fn direct_call(&mut self, callee: FunctionId) -> Result<(), Halt> {
        let callee = &self.compiler.unit.program.functions[callee];
        let descriptor = Metadata::descriptor(&mut self.compiler.space, callee.parameters)?;
        let descriptor = self.own_slot(descriptor, "arguments descriptor".to_owned());
        let kind = CallKind::OptimisedStatic { descriptor };
        self.patchable_call(kind, Import::Link.address(), &callee.full_name)
    }

    pub fn call_runtime(&mut self) {
        self.emit([Macro::Call(Import::Runtime.address())]);
    }

    /// Describes the call that was just emitted.
    pub fn returns_here(&mut self, descriptor: Descriptor, map: FrameMap) {
        let label = self.here();
        self.sites.push((label, descriptor, map));
    }

    /// Assembles the function and puts it, its pool and its maps into the guest.
    pub fn finish(mut self, slots: usize) -> Result<(Code, std::rc::Rc<Assembled>), Halt> {
        let link = Import::Link.address();
        let link_slot = self.shared_slot(link, || "target of the entry jump".to_owned());
        let buffer = self.here();
        let jump = self.emitter.entry_jump(link, link_slot).at("the pool")?;
        let lazy_deopt_jump = self.sequence(jump);
        self.emit([Macro::JumpTo(Import::LazyDeopt.address())]);

        let Builder { compiler, asm, mut code, .. } = self;
        let (word, pool_address) = (asm.word as u64, compiler.free.1);
        let assembled = asm.assemble(code.entry)?;
        code.patch_point = assembled.address(self.patch_point);
        code.body = assembled.address(self.body)..assembled.address(buffer);
        code.lazy_deopt_jump = assembled.address(lazy_deopt_jump);
        code.end = code.entry + assembled.bytes.len() as u64;
        if code.end > CODE.end {
            return Err(Error::new("the program compiles to too much code").into());
        }

        let pool_size = (FIRST_ELEMENT + u64::from(self.next_slot)) * word;
        let (space, pool_end) = (&mut compiler.space, pool_address + pool_size);
        let mapped = space.guest.machine.memory_mut().map(pool_address..pool_end, Access::DATA);
        mapped.at("the object pools")?;
        let pool = space.stamp(pool_address, ClassId::LIST, pool_size)?;
        space.set(pool, FIRST_FIELD, smi(self.next_slot.into()))?;
        for (slot, word) in self.pool {
            space.set(pool, FIRST_ELEMENT + u64::from(slot), word)?;
        }
        *compiler.free = (code.end.next_multiple_of(PAGE), pool_end.next_multiple_of(PAGE));

        let mut frames = Vec::new();
        for (label, descriptor, map) in self.sites {
            code.descriptors.insert(assembled.address(label), descriptor);
            frames.push((assembled.address(label), map));
        }
        let safepoints = maps::encode_and_read_back(compiler, &mut code, slots, frames)?;
        let symbol = Symbol {
            name: code.name.clone(),
            address: code.entry,
            size: code.end - code.entry,
            kind: SymbolKind::FUNCTION,
        };
        let segment = Segment::new(code.entry, assembled.bytes.clone(), Access::CODE);
        compiler.space.guest.install(segment, vec![symbol], safepoints)?;
        Ok((code, assembled))
    }
}
