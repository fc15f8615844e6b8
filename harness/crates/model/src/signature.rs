//! What an import does, as data that can be asked for without calling it.

use jitrig_targets::{Abi, Reg, RegSet};
use serde::Deserialize;

use crate::number::Number;
use crate::stack_map::Location;

/// What a call passes or returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    /// What a root may hold: a reference, null or an immediate.
    Ref,
    /// A word that is no reference, though it may be an address.
    Int,
    Double,
    /// A word of which nothing is stated.
    #[serde(skip)]
    Any,
}

/// What a call means to a collector and to control flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Returns, and no object has moved.
    Plain,
    /// May collect before it returns.
    Safepoint,
    /// Tells the collector of a store. No object moves.
    Barrier,
    /// Goes on at an exception handler.
    Throws,
    /// Ends the program.
    NeverReturns,
    /// May collect, and then ends the program.
    LastSafepoint,
}

/// An argument, and where it is as the call is made. An offset counts from the caller's sp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument {
    pub at: Location,
    pub holds: Type,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    pub args: Vec<Argument>,
    /// The registers that it defines.
    pub results: Vec<(Reg, Type)>,
    /// The registers that it may spoil. Results may be among them.
    pub clobbers: RegSet,
    pub role: Role,
}

/// The call that the harness makes.
#[derive(Clone, Copy, Debug)]
pub struct EntryCall<'a> {
    pub name: &'a str,
    pub args: &'a [Number],
    pub returns_double: bool,
}

impl Role {
    pub fn returns(self) -> bool {
        !matches!(self, Role::Throws | Role::NeverReturns | Role::LastSafepoint)
    }
}

impl Signature {
    /// A function by the C convention.
    pub fn c(abi: &Abi, role: Role, args: &[Type], result: Option<Type>) -> Self {
        let register = |holds| if holds == Type::Double { Reg::lane(0) } else { abi.result };
        Signature {
            args: Argument::placed(abi, abi.args, args),
            results: Vec::from_iter(result.map(|holds| (register(holds), holds))),
            clobbers: abi.clobbered_by_call(),
            role,
        }
    }
}

impl Argument {
    /// Words go in `registers`, doubles in the C convention's, and the rest on the stack.
    pub fn placed(abi: &Abi, registers: &[Reg], types: &[Type]) -> Vec<Argument> {
        let mut words = registers.iter().copied();
        let mut doubles = abi.argument_lanes.iter().step_by(abi.lanes_per_register.into());
        let mut end: u64 = 0;
        let place = |&holds: &Type| {
            let (register, size) = match holds {
                Type::Double => (doubles.next(), 8),
                _ => (words.next(), abi.word),
            };
            let on_stack = || {
                end = end.next_multiple_of(size) + size;
                Location::Memory { base: abi.sp, offset: (end - size) as i32 }
            };
            Argument { at: register.map_or_else(on_stack, Location::Register), holds }
        };
        types.iter().map(place).collect()
    }
}

#[cfg(test)]
mod tests {
    use jitrig_targets::Isa;
    use rstest::rstest;

    use super::Type::{Double, Int, Ref};
    use super::*;

    #[rstest]
    #[case(Isa::Arm, "r0 d0 r1 d1 r2 r3 sp+0 sp+4 sp+8")]
    #[case(Isa::Arm64, "x0 d0 x1 d1 x2 x3 x4 x5 x6")]
    #[case(Isa::X86_64, "rdi xmm0 rsi xmm1 rdx rcx r8 r9 sp+0")]
    fn words_and_doubles_take_their_own_registers(#[case] isa: Isa, #[case] places: &str) {
        let types = [Ref, Double, Int, Double, Int, Int, Int, Int, Int];
        let args = Signature::c(isa.abi(), Role::Plain, &types, None).args;
        assert_eq!(Vec::from_iter(args.iter().map(|arg| arg.at.text(isa.abi()))).join(" "), places);
    }
}
