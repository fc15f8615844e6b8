//! The reference JIT: a small language, its interpreter, two compilers and their runtime.
//!
//! Nothing here knows an ISA, and the checks know nothing of this.

mod baseline;
mod bytecode;
mod code;
pub mod faults;
mod interpreter;
pub mod language;
mod metadata;
mod natives;
mod notes;
mod objects;
mod optimiser;
mod runtime;
pub mod settings;
mod stubs;
#[cfg(test)]
mod tests;
mod value;

use std::cell::OnceCell;
use std::rc::Rc;

use jitrig_model::error::{Result, bail};
use jitrig_model::facts::{Callee, Evidence, Facts, Holds};
use jitrig_model::image::{Convention, Image, layout};
use jitrig_model::text;
use jitrig_targets::dart::masm::macro_assembler;
use jitrig_targets::{Isa, RegSet, dart};
use jitrig_vm::machine::Limits;
use jitrig_vm::runtime::Runtime;
use jitrig_vm::{Guest, Halt};

use bytecode::{BitSet, FunctionId, Program};
use code::Purpose;
use interpreter::Interpreter;
use language::ast::Module;
pub use notes::Notes;
pub use runtime::Statistics;
use runtime::{Forced, Vm};
use settings::{Counters, Deopt, Settings};
use stubs::Stubs;

const MAX_POOL_PADDING: u32 = 1 << 22;

/// What all runs of one program on one ISA share.
pub struct Unit {
    isa: Isa,
    program: Rc<Program>,
    settings: Settings,
    entry: FunctionId,
    arguments: Vec<i64>,
    stubs: Stubs,
    /// The use above which a function is optimised, if any is.
    threshold: Option<u32>,
    liveness: Vec<OnceCell<Vec<BitSet>>>,
}

impl Unit {
    fn interpreter(&self) -> Interpreter {
        let wraps = self.settings.counters == Counters::Wrapping;
        Interpreter::new(&self.program, self.isa.word(), wraps, self.entry, &self.arguments)
    }

    fn live_locals(&self, function: FunctionId) -> &[BitSet] {
        self.liveness[function].get_or_init(|| bytecode::live_locals(&self.program.functions[function]))
    }
}

/// A program that the interpreter has run without error, ready for one ISA.
pub struct Executable {
    /// Only the stubs. Each run compiles the functions that it calls.
    pub image: Image,
    /// The interpreter's.
    pub result: String,
    unit: Rc<Unit>,
}

impl Executable {
    pub fn new(
        isa: Isa,
        module: &Module,
        entry: &str,
        arguments: &[i64],
        settings: Settings,
    ) -> Result<Self> {
        let program = Rc::new(Program::new(module)?);
        let is_callable =
            |&id: &FunctionId| program.functions[id].class.is_none() && !program.functions[id].in_core;
        let Some(id) = program.function_named(entry).filter(is_callable) else {
            let hint = text::suggestion(entry, module.functions.iter().map(|f| f.name.as_str()));
            bail!("there is no function `{entry}` to start from{hint}");
        };
        let wanted = program.functions[id].parameters;
        if wanted != arguments.len() {
            bail!(
                "`{entry}` takes {}, but `args` has {}",
                text::count(wanted as u64, "argument"),
                arguments.len()
            );
        }
        if settings.pool_padding > MAX_POOL_PADDING {
            bail!("`pool_padding` is at most {MAX_POOL_PADDING}");
        }
        let (roles, preserved) = (dart::conventions(isa), macro_assembler(isa).registers().preserved);
        let mut image = Image::new(isa);
        image.convention = Convention {
            sp: roles.stack,
            callee_saved: RegSet::from_iter(preserved.iter().copied()).with(roles.frame).with(roles.context),
            binds_every_function: true,
            varies_by_callee: false,
        };
        let unit = Unit {
            isa,
            entry: id,
            arguments: arguments.to_vec(),
            stubs: Stubs::add_to(&mut image)?,
            // Inlined calls would not see the program's patches.
            threshold: settings.threshold().filter(|_| !program.patches_itself()),
            liveness: vec![OnceCell::new(); program.functions.len()],
            settings,
            program,
        };
        let result = unit.interpreter().finish()?;
        Ok(Executable { image, result, unit: Rc::new(unit) })
    }

    /// Makes the runtime for a run and each of its replays.
    pub fn runtimes(&self, forced: Option<Forced>) -> impl Fn() -> Box<dyn Runtime> + use<> {
        let unit = self.unit.clone();
        move || Box::new(Vm::new(unit.clone(), forced))
    }

    /// The code that one run compiles, as it was before any patch.
    pub fn compiled(&self, limits: Limits) -> Result<(Image, Notes)> {
        let (vm, guest) = self.run_unchecked(limits)?;
        let mut notes = Notes::default();
        (vm.codes().iter()).for_each(|code| notes.describe(&self.unit, code));
        Ok((Image::clone(&guest.image), notes))
    }

    /// That code, then each of the program's own functions in each tier that the run left out; and
    /// what is known of it all without running it.
    pub fn verifiable(&self, limits: Limits) -> Result<(Image, Facts)> {
        let (mut vm, mut guest) = self.run_unchecked(limits)?;
        if let Err(Halt::Error(error)) = vm.compile_the_rest(&mut guest) {
            return Err(error);
        }
        Ok((Image::clone(&guest.image), Self::facts(&vm, &guest.image)))
    }

    fn run_unchecked(&self, limits: Limits) -> Result<(Vm, Guest<'_>)> {
        let mut vm = Vm::new(self.unit.clone(), None);
        let mut guest = Guest::new(&self.image, &vm, limits)?;
        match guest.start(&mut vm).and_then(|()| guest.run(&mut vm)) {
            Err(Halt::Error(error)) => Err(error),
            _ => Ok((vm, guest)),
        }
    }

    fn facts(vm: &Vm, image: &Image) -> Facts {
        let roles = dart::conventions(image.isa);
        let mut facts = Facts::new(image);
        (facts.tagging, facts.evidence) = (vm.tagging(), Evidence::EXHAUSTIVE);
        (facts.arguments, facts.results) = (Vec::new(), vec![roles.result]);
        (facts.caller_lists_arguments, facts.omits_dead_ends) = (true, false);
        facts.reserved = RegSet::from(roles.context) | roles.pool.register;
        facts.unmoving.push(objects::CODE.end..layout::IMAGE_END);
        let sites = vm.codes().iter().flat_map(|code| &code.descriptors);
        facts.exits =
            sites.filter(|(_, site)| site.purpose == Purpose::Deoptimise).map(|(&at, _)| at).collect();
        for import in 0..image.imports.len() {
            let callee = vm.signature(image, import).map(|signature| Callee::of(&signature));
            // The runtime also returns integers.
            let callee =
                callee.map(|callee| Callee { results: vec![(roles.result, Holds::Anything)], ..callee });
            facts.callees.extend(callee.map(|callee| (layout::import_address(import), callee)));
        }
        facts
    }

    /// The further runs that the settings ask for, given the first one's figures.
    pub fn forced_runs(&self, first: &Statistics) -> impl Iterator<Item = Forced> + use<> {
        let forces = self.unit.settings.deopt == Some(Deopt::Each);
        let guards = (0..first.guards).map(Forced::Guard);
        guards.chain((0..first.optimised_safepoints).map(Forced::Safepoint)).filter(move |_| forces)
    }
}
