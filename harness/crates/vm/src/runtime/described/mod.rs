//! A runtime that a file describes, on top of the default one.

mod additions;
mod barrier;
mod expression;
mod file;
mod function;
mod layout;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use jitrig_model::barrier::{BarrierRules, Cards};
use jitrig_model::error::{Context, Error, Result, bail};
use jitrig_model::finding::{Kind, Outcome};
use jitrig_model::image::Image;
use jitrig_model::reference::{Compression, Tag, Tagging};
use jitrig_model::signature::{EntryCall, Signature};
use rustc_hash::FxHashMap;

use crate::guest::{Guest, Halt};
use crate::heap::Object;
use crate::machine::Memory;
use crate::runtime::{Field, FieldGroup, Runtime, StandardRuntime};
pub use additions::Additions;
use expression::{Addresses, Expression, Scope, Unmapped, Values};
pub use file::{Description, UnknownImports};
use function::{Allocation, Assignment, Function, Target};

/// The default runtime's safepoints, which must know of the file's tags, header and roots.
const DEFAULTS: &str = r#"
gc_alloc = { does = "allocate", args = ["int", "int"], size = "arg0 * word + arg1", layout = { count = "arg0" } }
gc_poll = { does = "poll" }
"#;

/// What every run shares.
struct Model {
    tagging: Tagging,
    barrier_rules: BarrierRules,
    /// By import.
    functions: Vec<Option<Function>>,
    start: Vec<Assignment>,
    initialisers: Vec<u64>,
    /// The address and count of each run of global roots.
    roots: Vec<[Expression; 2]>,
}

/// The allocator that made an object, and the inputs that its layout uses.
type Origin = (usize, Vec<u64>);

#[derive(Clone)]
pub struct DescribedRuntime {
    model: Rc<Model>,
    standard: StandardRuntime,
    /// An object's `layout` is an index into these.
    origins: Vec<Origin>,
    origin_indices: FxHashMap<Origin, u64>,
    calls: usize,
    has_tried_roots: bool,
    /// The imports that nothing describes, and that have been called.
    guessed: BTreeSet<usize>,
    /// The object that was allocated since the last safepoint.
    newest: Option<Object>,
    /// What a move could not read, and where: the run ends there.
    unreadable: Cell<Option<(Option<usize>, u64)>>,
}

impl DescribedRuntime {
    /// `image` has had [`Description::define_data`]. Its functions that are described are overridden.
    pub fn new(image: &mut Image, description: &Description, entry: EntryCall) -> Result<Self> {
        description.names().for_each(|name| image.override_function(name));
        description
            .null_trap
            .iter()
            .try_for_each(|name| image.set_null_trap(name))
            .at("runtime: null_trap")?;
        Ok(DescribedRuntime {
            model: Rc::new(Model::new(image, description).at("runtime")?),
            standard: StandardRuntime::new(image, entry)?,
            origins: Vec::new(),
            origin_indices: FxHashMap::default(),
            calls: 0,
            has_tried_roots: false,
            guessed: BTreeSet::new(),
            newest: None,
            unreadable: Cell::new(None),
        })
    }

    /// Calls the next initialiser, or else the entry.
    fn call_next(&mut self, guest: &mut Guest) -> Result<(), Halt> {
        self.calls += 1;
        match self.model.initialisers.get(self.calls - 1) {
            Some(&initialiser) => guest.machine.call(initialiser, &[]),
            None => self.standard.start(guest)?,
        }
        Ok(())
    }

    /// Reads what a move would. A mistake that showed only in moves would be blamed on the maps.
    fn try_description(&mut self, guest: &Guest) {
        let memory = guest.machine.memory();
        if let Some(object) = self.newest.take() {
            self.fields(memory, &object, object.offsets(), &mut Vec::new());
        }
        if !std::mem::replace(&mut self.has_tried_roots, true) {
            self.global_roots(memory, &mut Vec::new());
        }
    }

    /// Lets every object move, keeping the references among `inputs` valid.
    fn safepoint(&mut self, guest: &mut Guest, function: &Function, inputs: &mut [u64]) -> Result<(), Halt> {
        self.try_description(guest);
        guest.safepoint_holding(self, &function.inputs, inputs)?;
        Ok(self.vouch(&guest.image)?)
    }

    fn serve(&mut self, guest: &mut Guest, import: usize, function: &Function) -> Result<(), Halt> {
        guest.check_reference_args(&function.signature.args)?;
        let mut inputs = guest.call_args(&function.inputs);
        if let Some(barrier) = &function.barrier {
            let values = Values { memory: guest.machine.memory(), inputs: &inputs, object: 0 };
            let barriers = barrier.barriers(&values).map_err(|unmapped| crash(guest, import, unmapped))?;
            barriers.into_iter().flatten().for_each(|barrier| guest.barrier(self, barrier));
        }
        let mut object = 0;
        match &function.allocation {
            Some(allocation) => object = self.allocate(guest, import, function, allocation, &mut inputs)?,
            None if function.is_guess => {
                self.guessed.insert(import);
                // A compiler gives no map to a call that it knows cannot collect.
                if guest.record_at(guest.innermost()).is_some() {
                    self.safepoint(guest, function, &mut inputs)?;
                }
            }
            None if function.collects => self.safepoint(guest, function, &mut inputs)?,
            None => {}
        }
        function.finish(guest, import, &inputs, object)
    }

    /// Gives the new object's address, which is past its header.
    fn allocate(
        &mut self,
        guest: &mut Guest,
        import: usize,
        function: &Function,
        allocation: &Allocation,
        inputs: &mut [u64],
    ) -> Result<u64, Halt> {
        let values = Values {
            memory: guest.machine.memory(),
            inputs: &guest.call_args(&allocation.inputs),
            object: 0,
        };
        let size = values.of(&allocation.size).map_err(|unmapped| crash(guest, import, unmapped))?;
        let origin = (import, guest.call_args(&allocation.layout.inputs));
        self.safepoint(guest, function, inputs)?;
        let layout = *self.origin_indices.entry(origin).or_insert_with_key(|origin| {
            self.origins.push(origin.clone());
            self.origins.len() as u64 - 1
        });
        let header = self.model.tagging.header;
        let start = guest.allocate(size.saturating_add(header), layout)?;
        self.newest = guest.heap.object(start).copied();
        Ok(start + header)
    }
}

impl Description {
    /// The tags, and what each of the image's imports does, under this description. No entry is needed.
    pub fn signatures(&self, image: &Image) -> Result<(Tagging, Vec<Option<Signature>>)> {
        let model = Model::new(image, self).at("runtime")?;
        let signatures = (0..image.imports.len()).map(|import| model.signature(image, import)).collect();
        Ok((model.tagging, signatures))
    }

    pub fn heap_base_register(&self, image: &Image) -> Option<jitrig_targets::Reg> {
        let holders = self.set.iter().filter(|(_, value)| value.0.trim() == "heap_base");
        holders.filter_map(|(name, _)| image.isa.abi().register(name.trim())).next()
    }
}

impl Model {
    fn signature(&self, image: &Image, import: usize) -> Option<Signature> {
        let described = self.functions[import].as_ref().map(|function| function.signature.clone());
        described.or_else(|| StandardRuntime::signature_of(image, &image.imports[import]))
    }

    fn new(image: &Image, description: &Description) -> Result<Model> {
        let abi = image.isa.abi();
        let is_taken =
            |name: &&String| image.symbols.iter().filter(|symbol| symbol.name == **name).count() > 1;
        if let Some(name) = description.data.keys().find(is_taken) {
            bail!("data: the code has its own `{name}`");
        }
        let tagging = tagging(image, description).at("tags")?;
        let (tagging, barrier_rules) = (tagging.checked()?, description.barrier_rules()?);
        let addresses = Addresses {
            heap_base: tagging.compression.map(|compression| compression.base),
            card_table: barrier_rules.cards.map(|_| Cards::table(image.isa)),
        };
        let mut scope = Scope::outside_calls(image, addresses);
        let start = function::assignments(&mut scope, &description.set).at("set")?;
        let run = |roots: &file::Roots| {
            let count = roots.count.as_ref().map_or("1", |count| &count.0);
            Ok([scope.parse(&roots.at.0)?, scope.parse(count)?])
        };
        let roots = description.roots.iter().map(run).collect::<Result<_>>().at("roots")?;

        // A register that holds the thread's state is reserved for that.
        let clobbers =
            start.iter().fold(abi.clobbered_by_call(), |set, assignment| match assignment.target {
                Target::Register(reg) => set.without(reg),
                Target::Memory(..) => set,
            });
        let defaults: FxHashMap<String, file::Function> =
            toml::from_str(DEFAULTS).expect("valid descriptions");
        // One file may serve many programs, so what this one never imports is left unread.
        let function = |name: &String| {
            let written = description.functions.get(name).or(defaults.get(name));
            let function = written.map(|written| Function::new(&scope, written, &tagging, clobbers));
            let is_guessed = description.unknown_imports == UnknownImports::Poll
                && StandardRuntime::signature_of(image, name).is_none();
            let function = function.or_else(|| is_guessed.then(|| Function::guess(&scope, "0", clobbers)));
            function.transpose().at(format_args!("functions.{name}"))
        };
        let initialiser = |name: &str| Ok(image.symbols.require(name)?.entry().bits());
        Ok(Model {
            functions: image.imports.iter().map(function).collect::<Result<_>>()?,
            initialisers: description
                .init
                .iter()
                .map(String::as_str)
                .map(initialiser)
                .collect::<Result<_>>()
                .at("init")?,
            tagging,
            barrier_rules,
            start,
            roots,
        })
    }
}

fn tagging(image: &Image, description: &Description) -> Result<Tagging> {
    let header = description.header.into();
    let tag = |written: &file::Tag| Tag::checked(image, written.mask.0, written.value.0, header);
    Ok(Tagging {
        references: match description.tags.as_deref() {
            None | Some([]) => vec![Tag::default()],
            Some(tags) => tags.iter().map(tag).collect::<Result<_>>()?,
        },
        header,
        interior: description.interior,
        outside_heap: description.outside_heap,
        heap_only: description.heap_only,
        compression: description
            .compressed
            .as_ref()
            .map(|written| Compression::new(image.isa, written.shift)),
    })
}

/// Works out every value and address before it changes anything, since TOML's keys have no order.
fn assign(
    guest: &mut Guest,
    assignments: &[Assignment],
    inputs: &[u64],
    object: u64,
) -> Result<(), Unmapped> {
    let values = Values { memory: guest.machine.memory(), inputs, object };
    let (mut registers, mut stores) = (Vec::new(), Vec::new());
    for Assignment { target, value } in assignments {
        match target {
            Target::Register(reg) => registers.push((*reg, values.of(value)?)),
            Target::Memory(size, address) => {
                stores.push((values.of(address)?, *size as usize, values.of(value)?))
            }
        }
    }
    for (reg, value) in registers {
        if reg.is_general() { guest.machine.set_reg(reg, value) } else { guest.machine.set_lane(0, value) }
    }
    stores.into_iter().try_for_each(|(address, size, value)| {
        guest.machine.write_code(address, &value.to_le_bytes()[..size]).ok_or(Unmapped(address))
    })
}

fn crash(guest: &Guest, import: usize, Unmapped(address): Unmapped) -> Halt {
    let name = &guest.image.imports[import];
    guest.fault_in_import(
        Kind::Crash,
        format!("`{name}`, as described, uses {address:#x}, which is not mapped"),
    )
}

impl Runtime for DescribedRuntime {
    fn fork(&self) -> Option<Box<dyn Runtime>> {
        Some(Box::new(self.clone()))
    }

    fn tagging(&self) -> Tagging {
        self.model.tagging.clone()
    }

    fn barrier_rules(&self) -> BarrierRules {
        self.model.barrier_rules
    }

    fn start(&mut self, guest: &mut Guest) -> Result<(), Halt> {
        self.call_next(guest)?;
        assign(guest, &self.model.start, &[], 0).map_err(|Unmapped(address)| {
            Error::new(format_args!("runtime: set: {address:#x} is not mapped")).into()
        })
    }

    fn signature(&self, image: &Image, import: usize) -> Option<Signature> {
        self.model.signature(image, import)
    }

    fn reads_memory(&self, import: usize) -> bool {
        self.model.functions[import]
            .as_ref()
            .map_or(self.standard.reads_memory(import), Function::reads_memory)
    }

    fn is_at_entry(&self) -> bool {
        self.calls > self.model.initialisers.len()
    }

    fn import(&mut self, guest: &mut Guest, import: usize) -> Result<(), Halt> {
        match &Rc::clone(&self.model).functions[import] {
            Some(function) => self.serve(guest, import, function),
            None if self.standard.serves(import) => self.standard.import(guest, import),
            None => Err(super::unknown::error(guest, self, import, "0").into()),
        }
    }

    fn returned(&mut self, guest: &mut Guest) -> Result<Option<String>, Halt> {
        if self.is_at_entry() {
            return self.standard.returned(guest);
        }
        self.call_next(guest).map(|()| None)
    }

    fn fields(&self, memory: &Memory, object: &Object, offsets: Range<u64>, fields: &mut Vec<Field>) {
        let (import, inputs) = &self.origins[object.layout as usize];
        let function = self.model.functions[*import].as_ref();
        let Some(allocation) = function.and_then(|function| function.allocation.as_ref()) else {
            return;
        };
        let header = self.model.tagging.header;
        let values = Values { memory, inputs, object: object.address + header };
        // A load through null is of a header that the code has yet to write.
        if let Err(Unmapped(address @ jitrig_model::image::layout::PAGE..)) =
            allocation.layout.fields(&values, header, object.size.into(), &offsets, fields)
        {
            self.unreadable.set(Some((Some(*import), address)));
        }
    }

    fn field_groups(&self, memory: &Memory, object: &Object) -> Vec<FieldGroup> {
        let ((import, inputs), header) = (&self.origins[object.layout as usize], self.model.tagging.header);
        let allocation =
            self.model.functions[*import].as_ref().and_then(|function| function.allocation.as_ref());
        let values = Values { memory, inputs, object: object.address + header };
        allocation
            .map_or(Vec::new(), |allocation| allocation.layout.groups(&values, header, object.size.into()))
    }

    fn annotate(&self, guest: &Guest, outcome: &mut Outcome) {
        outcome.notes.extend(additions::note_on_guesses(&guest.image, &self.guessed));
    }

    fn vouch(&self, image: &Image) -> Result<()> {
        let Some((import, address)) = self.unreadable.get() else {
            return Ok(());
        };
        let key =
            import.map_or("roots".into(), |import| format!("functions.{}: layout", image.imports[import]));
        bail!("runtime: {key}: it reads {address:#x}, which is not mapped")
    }

    fn global_roots(&self, memory: &Memory, roots: &mut Vec<u64>) {
        let (values, word) = (Values { memory, inputs: &[], object: 0 }, memory.word_size());
        let added = self.model.roots.iter().try_for_each(|[address, count]| {
            let (address, size) = (values.of(address)?, values.of(count)?.saturating_mul(word));
            if size > 0 {
                memory.bytes(address, size).ok_or(Unmapped(address))?;
            }
            roots.extend((address..address + size).step_by(word as usize));
            Ok(())
        });
        if let Err(Unmapped(address)) = added {
            self.unreadable.set(Some((None, address)));
        }
    }
}
