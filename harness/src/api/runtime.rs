//! A user's runtime, and how it stands in for the check's own.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::ops::Range;

use jitrig_model::barrier::BarrierRules;
use jitrig_model::error::{Context, Error, Result, bail};
use jitrig_model::facts::{Callee, Facts};
use jitrig_model::image::Image;
use jitrig_model::reference::{Compression, Tag, Tagging};
use jitrig_model::signature::{EntryCall, Role, Signature, Type};
use jitrig_targets::{Abi, Isa, RegSet};
use jitrig_vm::machine::Memory;
use jitrig_vm::runtime::{self, Field, FieldGroup, StandardRuntime};
use jitrig_vm::{Guest, Halt};

use super::{Barriers, Call, Stop};

/// Your VM's side of a run: its tags, imports, object layout and global roots.
///
/// A failing run is replayed many times, each with a fresh clone. So a runtime must do the same thing
/// whenever the guest does, and must not remember an object's address from one call to the next.
///
/// ```
/// use jitrig::{Call, Import, Object, Runtime, Stop, Tags};
///
/// /// Pairs, whose references have their low bit set.
/// #[derive(Clone)]
/// struct Lisp;
///
/// impl Runtime for Lisp {
///     fn tags(&self) -> Tags {
///         Tags::default().reference(1, 1)
///     }
///
///     fn imports(&self) -> Vec<Import> {
///         vec![Import::new("cons", 2).allocator()]
///     }
///
///     fn serve(&mut self, _name: &str, call: &mut Call) -> Result<(), Stop> {
///         let (head, tail) = (call.args()[0], call.args()[1]);
///         let pair = call.allocate(16, 0)?;
///         call.write_word(pair, head)?;
///         call.write_word(pair + 8, tail)?;
///         call.set_result(pair | 1);
///         Ok(())
///     }
///
///     fn fields(&self, _pair: &Object) -> Vec<u64> {
///         vec![0, 8]
///     }
/// }
/// ```
pub trait Runtime {
    /// How a word says that it is a reference.
    fn tags(&self) -> Tags {
        Tags::default()
    }

    /// The functions that it serves, even if the image defines them. The default runtime serves the
    /// rest of its own, but for `gc_alloc`.
    fn imports(&self) -> Vec<Import>;

    /// Does the work of the import `name`.
    ///
    /// # Errors
    ///
    /// To end the run.
    fn serve(&mut self, name: &str, call: &mut Call) -> Result<(), Stop>;

    /// The words of `object` that may hold references, as offsets from its first byte.
    fn fields(&self, object: &Object) -> Vec<u64>;

    /// Likewise for its compressed references, of four bytes each. See [`Tags::compressed`].
    fn narrow_fields(&self, _object: &Object) -> Vec<u64> {
        Vec::new()
    }

    /// The write barriers that its collector needs.
    fn barriers(&self) -> Barriers {
        Barriers::default()
    }

    /// The addresses of the words in the image's data that may hold references.
    fn global_roots(&self) -> Vec<u64> {
        Vec::new()
    }

    /// The function of the image that a load or store calls if it faults at an address below 4096.
    /// Its return address is that of the next instruction.
    fn null_trap(&self) -> Option<String> {
        None
    }
}

/// How a word says that it is a reference. By default every word but 0 is an untagged one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Tags {
    references: Vec<(u64, u64)>,
    header: u32,
    heap_only: bool,
    shift: Option<u8>,
}

impl Tags {
    /// Makes a reference of each word where `word & mask == value`; its address is `word & !mask`. A
    /// word that matches no such tag is an immediate.
    pub fn reference(mut self, mask: u64, value: u64) -> Self {
        self.references.push((mask, value));
        self
    }

    /// Says that references point this many bytes past an object's first.
    pub fn header(mut self, bytes: u32) -> Self {
        self.header = bytes;
        self
    }

    /// Forbids a root or field to hold the address of code or static data.
    pub fn heap_only(mut self) -> Self {
        self.heap_only = true;
        self
    }

    /// Allows compressed references, of 32 bits: 0 for null, or `(reference - heap_base) >> shift`.
    /// The shift is from 0 to 3, and 0 if there are tags.
    pub fn compressed(mut self, shift: u8) -> Self {
        self.shift = Some(shift);
        self
    }

    /// What compressed references count from, if there are any. It is the same in every run.
    pub fn heap_base(&self, isa: Isa) -> Option<u64> {
        self.shift.map(|shift| Compression::new(isa, shift).base)
    }

    fn tagging(&self, image: &Image) -> Result<Tagging> {
        let mut tagging = Tagging {
            header: self.header.into(),
            heap_only: self.heap_only,
            compression: self.shift.map(|shift| Compression::new(image.isa, shift)),
            ..Tagging::default()
        };
        if !self.references.is_empty() {
            let tag =
                |&(mask, value): &(u64, u64)| Tag::checked(image, mask as i64, value as i64, tagging.header);
            tagging.references = self.references.iter().map(tag).collect::<Result<_>>()?;
        }
        tagging.checked()
    }
}

/// A function that a [`Runtime`] serves.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Import {
    name: String,
    args: Vec<Type>,
    is_safepoint: bool,
    result: Option<Type>,
    preserves_registers: bool,
}

impl Import {
    /// A C function with this many word-sized arguments.
    pub fn new(name: impl Into<String>, args: u8) -> Self {
        Import {
            name: name.into(),
            args: vec![Type::Any; args.into()],
            is_safepoint: false,
            result: Some(Type::Any),
            preserves_registers: false,
        }
    }

    /// Checks the maps, and lets every object move, before each call is served.
    pub fn safepoint(mut self) -> Self {
        self.is_safepoint = true;
        self
    }

    /// Makes it a [`safepoint`](Self::safepoint) that returns a new object. To
    /// [`Image::verify`](crate::Image::verify), that shows that the result is a reference.
    pub fn allocator(mut self) -> Self {
        self.result = Some(Type::Ref);
        self.safepoint()
    }

    /// Says that the argument at `index`, from 0, is a reference. To pass a stale one is then a use of it.
    pub fn reference(self, index: u8) -> Self {
        self.with_arg(index, Type::Ref)
    }

    /// Says that the argument at `index` is a double. [`Call::args`] has its bits, for [`f64::from_bits`].
    pub fn double(self, index: u8) -> Self {
        self.with_arg(index, Type::Double)
    }

    fn with_arg(mut self, index: u8, holds: Type) -> Self {
        self.args.resize(self.args.len().max(usize::from(index) + 1), Type::Any);
        self.args[usize::from(index)] = holds;
        self
    }

    /// Says that its result is a double, which [`Call::set_double_result`] gives.
    pub fn returning_double(mut self) -> Self {
        self.result = Some(Type::Double);
        self
    }

    /// Says that it never returns, so that no code need follow a call. Once it is served the run is
    /// over, and what [`Call::set_result`] was given is the run's result.
    pub fn never_returning(mut self) -> Self {
        self.result = None;
        self
    }

    /// Keeps the registers that a C function may change, which are otherwise spoilt.
    pub fn preserving_registers(mut self) -> Self {
        self.preserves_registers = true;
        self
    }

    fn signature(&self, abi: &Abi, clobbers: RegSet) -> Signature {
        let role = match self.result {
            None if self.is_safepoint => Role::LastSafepoint,
            None => Role::NeverReturns,
            Some(_) if self.is_safepoint => Role::Safepoint,
            Some(_) => Role::Plain,
        };
        Signature {
            clobbers: if self.preserves_registers { RegSet::EMPTY } else { clobbers },
            ..Signature::c(abi, role, &self.args, self.result)
        }
    }
}

/// An object that the collector is tracing.
pub struct Object<'a> {
    memory: &'a Memory,
    object: &'a jitrig_vm::Object,
}

impl Object<'_> {
    /// What [`Call::allocate`] was given.
    pub fn layout(&self) -> u64 {
        self.object.layout
    }

    /// Its contents, header included.
    pub fn bytes(&self) -> &[u8] {
        let bytes = self.read(self.object.address, self.object.size.into());
        bytes.unwrap_or_default()
    }

    /// Other guest memory, such as a type descriptor, if it is mapped.
    pub fn read(&self, address: u64, len: u64) -> Option<&[u8]> {
        self.memory.bytes(address, len)
    }
}

/// The registers that an import may spoil.
fn clobbers(image: &Image) -> RegSet {
    let reserved = image.registers.iter().map(|&(register, _)| register);
    image.isa.abi().clobbered_by_call().minus(reserved.collect())
}

pub(super) fn add_facts(image: &mut Image, runtime: &dyn Runtime, facts: &mut Facts) -> Result<()> {
    // The trap may be in another image. The records for it are then not verified.
    runtime.null_trap().iter().for_each(|name| _ = image.set_null_trap(name));
    facts.set_tagging(runtime.tags().tagging(image).at("the runtime's tags")?);
    for import in runtime.imports() {
        let callee = Callee::of(&import.signature(image.isa.abi(), clobbers(image)));
        facts.callees.extend(image.symbols.named(&import.name).map(|symbol| (symbol.address, callee)));
    }
    Ok(())
}

/// What every run shares.
pub(super) struct Model {
    tagging: Tagging,
    barrier_rules: BarrierRules,
    /// By the image's imports.
    signatures: Vec<Option<Signature>>,
    /// Those that the user serves.
    own: Vec<Option<Import>>,
    standard: StandardRuntime,
    /// The first impossible thing that the runtime said while objects were traced.
    mistake: OnceCell<String>,
}

impl Model {
    /// Binds `image`'s imports to `runtime`'s.
    pub fn new(image: &mut Image, runtime: &dyn Runtime, entry: EntryCall) -> Result<Self> {
        let served = runtime.imports();
        for import in &served {
            image.override_function(&import.name);
        }
        runtime
            .null_trap()
            .iter()
            .try_for_each(|name| image.set_null_trap(name))
            .at("the runtime's null trap")?;
        let (abi, clobbers) = (image.isa.abi(), clobbers(image));
        let own = |name: &String| served.iter().find(|import| import.name == *name);
        let signature = |name: &String| match own(name) {
            Some(import) => Some(import.signature(abi, clobbers)),
            // The default runtime would trace its objects by its own layout.
            None if name == "gc_alloc" || StandardRuntime::names().all(|known| known != name) => None,
            None => StandardRuntime::signature_of(image, name).map(|own| Signature { clobbers, ..own }),
        };
        Ok(Model {
            tagging: runtime.tags().tagging(image).at("the runtime's tags")?,
            barrier_rules: runtime.barriers().rules()?,
            signatures: image.imports.iter().map(signature).collect(),
            own: image.imports.iter().map(|name| own(name).cloned()).collect(),
            standard: StandardRuntime::new(image, entry)?,
            mistake: OnceCell::new(),
        })
    }

    pub fn adapt<'a>(&'a self, own: Box<dyn Runtime + 'a>) -> Box<dyn runtime::Runtime + 'a> {
        Box::new(Adapter { model: self, standard: self.standard.clone(), own })
    }

    /// Fails if the runtime was at fault in any run, since no finding can then be trusted.
    pub fn vouch(&self) -> Result<()> {
        match self.mistake.get() {
            Some(mistake) => bail!("the runtime lists {mistake}"),
            None => Ok(()),
        }
    }
}

struct Adapter<'a> {
    model: &'a Model,
    standard: StandardRuntime,
    own: Box<dyn Runtime + 'a>,
}

impl runtime::Runtime for Adapter<'_> {
    fn tagging(&self) -> Tagging {
        self.model.tagging.clone()
    }

    fn barrier_rules(&self) -> BarrierRules {
        self.model.barrier_rules
    }

    fn start(&mut self, guest: &mut Guest) -> Result<(), Halt> {
        self.standard.start(guest)
    }

    fn signature(&self, _image: &Image, import: usize) -> Option<Signature> {
        self.model.signatures[import].clone()
    }

    fn import(&mut self, guest: &mut Guest, import: usize) -> Result<(), Halt> {
        let Some(signature) = &self.model.signatures[import] else {
            return Err(Error::new(format_args!(
                "the call before {} is to `{}`, which is not among the runtime's imports",
                guest.image.symbols.describe(guest.machine.pc().address()),
                guest.image.imports[import]
            ))
            .into());
        };
        guest.check_reference_args(&signature.args)?;
        let (mut args, own) = (guest.call_args(&signature.args), self.model.own[import].as_ref());
        if own.map_or(signature.role == Role::Safepoint, |own| own.is_safepoint) {
            guest.safepoint_holding(self, &signature.args, &mut args)?;
        } else if own.is_none() {
            return self.standard.import(guest, import);
        }
        let mut call = Call { guest, import, args: &args, results: Vec::new(), barriers: Vec::new() };
        if let Some(own) = own {
            self.own.serve(&own.name, &mut call).map_err(|Stop(halt)| halt)?;
        }
        let Call { results, barriers, .. } = call;
        barriers.into_iter().for_each(|barrier| guest.barrier(self, barrier));
        guest.spoil_registers(signature.clobbers);
        for &(register, value) in &results {
            match register.is_general() {
                true => guest.machine.set_reg(register, value),
                false => guest.machine.set_double(0, value),
            }
        }
        if !signature.role.returns() {
            guest.end_in_import(results.iter().map(|&(register, _)| register).collect());
        }
        Ok(())
    }

    fn returned(&mut self, guest: &mut Guest) -> Result<Option<String>, Halt> {
        self.standard.returned(guest)
    }

    fn fields(
        &self,
        memory: &Memory,
        object: &jitrig_vm::Object,
        within: Range<u64>,
        fields: &mut Vec<Field>,
    ) {
        let own = Object { memory, object };
        let wide = distinct(self.own.fields(&own)).into_iter().map(Field::Reference);
        for field in wide.chain(distinct(self.own.narrow_fields(&own)).into_iter().map(Field::Narrow)) {
            let (offset, size) = (field.offset(), object.size);
            if offset.saturating_add(field.size(memory.word_size())) > size.into() {
                self.model
                    .mistake
                    .get_or_init(|| format!("a field at byte {offset} of an object of {size} bytes"));
            } else if matches!(field, Field::Narrow(_)) && self.model.tagging.compression.is_none() {
                self.model.mistake.get_or_init(|| "a narrow field, and its tags are not `compressed`".into());
            } else if within.contains(&offset) {
                fields.push(field);
            }
        }
    }

    fn field_groups(&self, memory: &Memory, object: &jitrig_vm::Object) -> Vec<FieldGroup> {
        let own = Object { memory, object };
        let pattern =
            rustc_hash::FxBuildHasher.hash_one((self.own.fields(&own), self.own.narrow_fields(&own)));
        vec![FieldGroup { offsets: object.offsets(), pattern }]
    }

    fn global_roots(&self, memory: &Memory, roots: &mut Vec<u64>) {
        for address in distinct(self.own.global_roots()) {
            if memory.image_access(address).is_some() && memory.word(address).is_some() {
                roots.push(address);
            } else {
                let mistake = || format!("a global root at {address:#x}, outside the image");
                self.model.mistake.get_or_init(mistake);
            }
        }
    }
}

/// A word that was listed twice would be moved twice.
fn distinct(mut places: Vec<u64>) -> Vec<u64> {
    places.sort_unstable();
    places.dedup();
    places
}
