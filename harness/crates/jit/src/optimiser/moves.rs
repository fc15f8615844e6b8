//! Moves values between their places and the temporaries.

use jitrig_targets::Reg;
use jitrig_targets::dart::masm::{Address, Fpu, Macro};

use super::allocate::Place;
use super::generate::Generator;
use super::ir::{Input, Var};

impl Generator<'_, '_, '_> {
    pub(super) fn place(&self, var: Var) -> Place {
        self.allocation.places[var].expect("a variable that is used has a place")
    }

    fn address(&self, place: Place) -> Address {
        self.asm.slot(self.allocation.frame_slot(place).expect("the place is a slot"))
    }

    pub(super) fn copy(&mut self, to: Place, from: Place) {
        let operation = match (to, from) {
            _ if to == from => return,
            (Place::Register(to), Place::Register(from)) => Macro::Move(to, from),
            (Place::Register(to), _) => Macro::Load(to, self.address(from)),
            (_, Place::Register(from)) => Macro::Store(from, self.address(to)),
            (Place::Fpu(to), Place::Fpu(from)) => Macro::MoveDouble(Fpu(to), Fpu(from)),
            (Place::Fpu(to), _) => Macro::LoadDouble(Fpu(to), self.address(from)),
            (_, Place::Fpu(from)) => Macro::StoreDouble(Fpu(from), self.address(to)),
            _ => {
                let through = self.temporary_for(to, 0);
                self.copy(through, from);
                return self.copy(to, through);
            }
        };
        self.asm.emit([operation]);
    }

    pub(super) fn temporary_for(&self, place: Place, number: u8) -> Place {
        match place {
            Place::Register(_) | Place::Slot(_) => Place::Register(self.asm.temporaries[usize::from(number)]),
            Place::Fpu(_) | Place::DoubleSlot(_) => Place::Fpu(number),
        }
    }

    pub(super) fn load(&mut self, to: Reg, input: Input) {
        match input {
            Input::Word(word) => self.asm.emit([Macro::Set(to, word.into())]),
            Input::Var(var) => self.copy(Place::Register(to), self.place(var)),
        }
    }

    /// The register that holds `input`: its own, or else `spare`.
    pub(super) fn register(&mut self, input: Input, spare: Reg) -> Reg {
        if let Input::Var(var) = input
            && let Place::Register(own) = self.place(var)
        {
            return own;
        }
        self.load(spare, input);
        spare
    }

    pub(super) fn double(&mut self, input: Input, spare: Fpu) -> Fpu {
        let Input::Var(var) = input else { unreachable!("constants are boxed") };
        self.place(var).fpu().unwrap_or_else(|| {
            self.copy(Place::Fpu(spare.0), self.place(var));
            spare
        })
    }

    /// Sets all parameters at once. A cycle of moves is broken through a temporary.
    pub(super) fn pass(&mut self, parameters: &[Var], arguments: &[Input]) {
        let (mut moves, mut constants) = (Vec::new(), Vec::new());
        for (&parameter, &argument) in parameters.iter().zip(arguments) {
            match (self.allocation.places[parameter], argument) {
                (Some(to), Input::Var(var)) if to != self.place(var) => moves.push((to, self.place(var))),
                (Some(to), Input::Word(_)) => constants.push((to, argument)),
                _ => {}
            }
        }
        while let Some(&(blocked, _)) = moves.first() {
            match moves.iter().position(|&(to, _)| moves.iter().all(|&(_, from)| from != to)) {
                Some(ready) => {
                    let (to, from) = moves.swap_remove(ready);
                    self.copy(to, from);
                }
                None => {
                    let aside = self.temporary_for(blocked, 1);
                    self.copy(aside, blocked);
                    (moves.iter_mut().filter(|(_, from)| *from == blocked))
                        .for_each(|(_, from)| *from = aside);
                }
            }
        }
        for (to, constant) in constants {
            let from = self.register(constant, self.asm.roles.result);
            self.copy(to, Place::Register(from));
        }
    }
}
