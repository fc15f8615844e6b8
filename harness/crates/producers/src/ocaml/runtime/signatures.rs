//! What each of the runtime's services takes, gives and spoils.

use jitrig_model::signature::{Argument, Role, Signature, Type};
use jitrig_targets::{Isa, Reg, RegSet};

use super::apply::Application;
use super::call::Service;
use super::numbers::Unboxed;
use crate::ocaml::registers::OcamlAbi;

impl Service {
    pub(super) fn signature(self, isa: Isa) -> Signature {
        let (abi, ocaml) = (isa.abi(), OcamlAbi::of(isa));
        let state: RegSet = [ocaml.domain_state, ocaml.allocation_pointer, abi.sp]
            .into_iter()
            .chain(ocaml.trap_pointer)
            .collect();
        // OCaml's own convention, in which a call preserves only the runtime's state.
        let native = |role, count: usize| Signature {
            args: Argument::placed(abi, &ocaml.numbered[..ocaml.arguments], &vec![Type::Ref; count]),
            results: vec![(ocaml.result(), Type::Ref)],
            clobbers: (abi.registers() | abi.lanes | Reg::FLAGS).minus(state),
            role,
        };
        let integer = |reg| Argument::placed(abi, &[reg], &[Type::Int]);
        match self {
            Service::Allocate(_) | Service::AllocateAsked => {
                let size = ocaml.allocation_size.filter(|_| matches!(self, Service::AllocateAsked));
                Signature {
                    args: size.map(integer).unwrap_or_default(),
                    results: vec![(ocaml.allocation_pointer, Type::Int)],
                    clobbers: RegSet::EMPTY,
                    role: Role::Safepoint,
                }
            }
            // Its other arguments are those of the function that it calls.
            Service::CallC => Signature {
                args: integer(ocaml.c_function),
                results: vec![(abi.result, Type::Any), (Reg::lane(0), Type::Double)],
                ..native(Role::Safepoint, 0)
            },
            Service::Raise => Signature { results: Vec::new(), ..native(Role::Throws, 1) },
            Service::Uncaught => Signature { results: Vec::new(), ..native(Role::NeverReturns, 1) },
            Service::Application(application) => native(Role::Safepoint, application.arguments()),
            Service::Switch(switch) => native(Role::Safepoint, switch.arguments()),
            // A primitive can collect only by way of `caml_c_call`.
            Service::Primitive((count, _)) => {
                Signature::c(abi, Role::Plain, &vec![Type::Ref; count], Some(Type::Ref))
            }
            Service::Unboxed(function) => function.signature(isa),
        }
    }
}

impl Application {
    fn arguments(self) -> usize {
        match self {
            Application::Apply(count) => count + 1,
            Application::Send(count) => count + 3,
            Application::Curry | Application::Partial | Application::Tuplify(_) => 2,
            Application::ResumeWaiting | Application::ResumeWide => 1,
        }
    }
}

impl Unboxed {
    fn signature(self, isa: Isa) -> Signature {
        use Type::{Double, Int};
        let (abi, int64) = (isa.abi(), 8 / isa.word() as usize);
        let (doubles, words, result) = match self {
            Unboxed::Float(_) => (1, 0, Double),
            Unboxed::TwoFloats(_) => (2, 0, Double),
            Unboxed::FloatAndInt64(_) => (1, int64, Double),
            Unboxed::Int64ToFloat(_) => (0, int64, Double),
            Unboxed::FloatsToInt64(_) => (2, 0, Int),
            Unboxed::TwoInt64s(_) => (0, 2 * int64, Int),
            Unboxed::Divide => (0, 2, Int),
        };
        let args = [vec![Double; doubles], vec![Int; words]].concat();
        let mut signature = Signature::c(abi, Role::Plain, &args, Some(result));
        signature.results.extend((result == Int && int64 == 2).then_some((abi.second_result, Int)));
        signature
    }
}
