//! Calls out of optimised code: the registers that they save, and the maps that describe them.

use jitrig_producers::art::{self, DexLocation, SLOT_BYTES};
use jitrig_targets::dart::masm::{Fpu, Macro};

use super::allocate::Place;
use super::generate::Generator;
use super::ir::{Environment, Input, Representation, Var};
use crate::code::{Descriptor, FrameMap, Home, Purpose, dex_registers};

/// Dart saves a whole vector register for each double.
const SAVED_FPU_BYTES: i64 = 16;

/// What lies on the stack below the spill slots at a call.
#[derive(Default)]
pub(super) struct Pushed {
    /// Each register that a slow path saved, with how many words were pushed up to and with it.
    registers: Vec<(Place, usize)>,
    arguments: usize,
}

impl Pushed {
    pub fn arguments(arguments: usize) -> Self {
        Pushed { arguments, ..Pushed::default() }
    }

    fn saved_words(&self) -> usize {
        self.registers.last().map_or(0, |&(_, words)| words)
    }
}

impl Generator<'_, '_, '_> {
    /// Calls the runtime without disturbing any survivor. The result register has its answer.
    pub(super) fn call_preserving(&mut self, purpose: Purpose, at: &Environment, survivors: &[Var]) {
        let names_registers = self.asm.compiler.unit.settings.maps().names_registers();
        let needs_saving = |place: &Place| match place {
            Place::Register(register) => !(names_registers && self.allocation.saved.contains(register)),
            place => place.fpu().is_some(),
        };
        let mut places: Vec<Place> =
            survivors.iter().map(|&var| self.place(var)).filter(needs_saving).collect();
        // Dart's order: doubles from the highest down, then general registers from the lowest up.
        places.sort_by_key(|&place| match place {
            Place::Fpu(number) => (-i32::from(number) - 1, place),
            _ => (0, place),
        });
        let (top, fpu_words) = (self.asm.on_stack(0), SAVED_FPU_BYTES / self.asm.word);
        let mut pushed = Pushed::default();
        for &place in &places {
            let words = match place {
                Place::Register(register) => {
                    self.asm.emit([Macro::Push(register)]);
                    1
                }
                _ => {
                    self.asm.drop_words(-fpu_words);
                    self.asm.emit(place.fpu().map(|fpu| Macro::StoreDouble(fpu, top)));
                    fpu_words as usize
                }
            };
            pushed.registers.push((place, pushed.saved_words() + words));
        }
        self.asm.call_runtime();
        self.describe(purpose, at, survivors, &pushed);
        for place in places.into_iter().rev() {
            match place {
                Place::Register(register) => self.asm.emit([Macro::Pop(register)]),
                _ => {
                    self.asm.emit(place.fpu().map(|fpu| Macro::LoadDouble(fpu, top)));
                    self.asm.drop_words(fpu_words);
                }
            }
        }
    }

    /// Records the maps for the call that was just emitted.
    pub(super) fn describe(
        &mut self,
        purpose: Purpose,
        at: &Environment,
        survivors: &[Var],
        pushed: &Pushed,
    ) {
        let words = self.allocation.frame_slots() + pushed.saved_words() + pushed.arguments;
        let mut map = FrameMap {
            roots: (0..pushed.arguments).map(Home::Stack).collect(),
            pushed: pushed.saved_words(),
            frames: Some(self.stack_map(at, pushed, words)),
            ..FrameMap::default()
        };
        let home = |var| self.home(var, pushed, words).expect("only doubles are in FPU registers");
        for &var in survivors {
            match self.graph.vars[var] {
                Representation::Tagged => map.roots.push(home(var)),
                Representation::Derived(base) => map.derived.push((home(var), home(base))),
                Representation::Raw | Representation::Double => {}
            }
        }
        let descriptor = Descriptor { purpose, function: at.function, pc: at.pc, words };
        self.asm.returns_here(descriptor, map);
    }

    fn home(&self, var: Var, pushed: &Pushed, words: usize) -> Result<Home, Fpu> {
        let place = self.place(var);
        if let Some((_, depth)) = pushed.registers.iter().find(|saved| saved.0 == place) {
            return Ok(Home::Stack(pushed.saved_words() - depth));
        }
        match (place, self.allocation.frame_slot(place)) {
            (_, Some(slot)) => Ok(Home::Stack(words - 1 - slot)),
            (Place::Register(register), _) => Ok(Home::Register(register)),
            _ => Err(place.fpu().expect("no other place is left")),
        }
    }

    fn stack_map(&self, at: &Environment, pushed: &Pushed, words: usize) -> art::StackMap {
        let locate = |value: &Option<Input>| match *value {
            None => [None; 2],
            Some(Input::Word(word)) => [Some(DexLocation::Constant(word)), None],
            Some(Input::Var(var)) => match self.home(var, pushed, words) {
                Ok(Home::Register(register)) => [Some(DexLocation::Register(register.0)), None],
                Ok(Home::Stack(word)) => {
                    let low = word as i32 * self.asm.word as i32;
                    let is_double = self.graph.vars[var] == Representation::Double;
                    [Some(low), is_double.then_some(low + SLOT_BYTES)]
                        .map(|half| half.map(DexLocation::Stack))
                }
                Err(Fpu(number)) => [Some(DexLocation::FpuRegister(number)); 2],
            },
        };
        let inline_frame = |frame: &Environment| {
            let mut registers: Vec<_> = frame.values.iter().flat_map(locate).collect();
            registers.resize(dex_registers(&self.asm.compiler.unit.program.functions[frame.function]), None);
            art::InlineFrame {
                method_index: frame.function as u32,
                dex_pc: frame.pc as u32,
                invoke_type: frame.invoke,
                registers,
            }
        };
        let mut inlined: Vec<_> = at.frames().map(inline_frame).collect();
        let outermost = inlined.pop().expect("there is a frame");
        inlined.reverse();
        art::StackMap {
            dex_pc: outermost.dex_pc,
            registers: outermost.registers,
            inlined,
            ..art::StackMap::default()
        }
    }
}
