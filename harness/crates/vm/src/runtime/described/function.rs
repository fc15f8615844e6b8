//! What a described function does, with its names resolved against an image.

use std::collections::BTreeMap;

use jitrig_model::error::{Context, Result, bail};
use jitrig_model::finding::Kind;
use jitrig_model::image::Image;
use jitrig_model::image::layout::PAGE;
use jitrig_model::reference::Tagging;
use jitrig_model::signature::{Argument, Role, Signature, Type};
use jitrig_model::stack_map::Location;
use jitrig_targets::{Abi, Reg, RegSet};

use super::barrier::BarrierCall;
use super::expression::{Expression, MAX_ARGUMENTS, Scope};
use super::file::{self, Action, Formula, Returns};
use super::layout::Layout;
use crate::guest::{Guest, Halt};

pub(super) struct Function {
    pub allocation: Option<Allocation>,
    pub barrier: Option<BarrierCall>,
    /// What `barrier` and `assignments` use of the call.
    pub inputs: Vec<Argument>,
    /// The result is among these.
    pub assignments: Vec<Assignment>,
    pub signature: Signature,
    pub collects: bool,
    /// Whether a call is a crash. Otherwise one that never returns ends the run with its result.
    pub fails: bool,
    /// Whether it stands for an import that nothing describes.
    pub is_guess: bool,
}

pub(super) struct Allocation {
    /// What `size` uses of the call.
    pub inputs: Vec<Argument>,
    pub size: Expression,
    pub layout: Layout,
}

pub(super) struct Assignment {
    pub target: Target,
    pub value: Expression,
}

pub(super) enum Target {
    Register(Reg),
    /// This many bytes at an address.
    Memory(u64, Expression),
}

impl Function {
    /// `clobbers` is the default.
    pub fn new(outer: &Scope, written: &file::Function, tagging: &Tagging, clobbers: RegSet) -> Result<Self> {
        let image = outer.image;
        if written.args.len() > MAX_ARGUMENTS {
            bail!("args: there are more than the limit of {MAX_ARGUMENTS}");
        }
        let scope = |has_object| outer.in_call(&written.args, has_object);
        let allocation = match (written.does, &written.size, &written.layout) {
            (Action::Allocate, Some(size), Some(layout)) => {
                let mut size_scope = scope(false);
                Some(Allocation {
                    size: size_scope.parse(&size.0).at("size")?,
                    inputs: size_scope.inputs.unwrap_or_default(),
                    layout: Layout::new(scope(true), layout).at("layout")?,
                })
            }
            (Action::Allocate, None, _) => {
                bail!("`size` is missing: say how many bytes, such as \"arg0\"")
            }
            (Action::Allocate, _, None) => {
                bail!("`layout` is missing: say which words are references, or \"none\", or \"conservative\"")
            }
            (_, None, None) | (Action::Remember | Action::Shade, _, None) => None,
            _ => bail!("`size` and `layout` go with does = \"allocate\""),
        };
        let mut scope = scope(allocation.is_some());
        let (abi, mut all) = (image.c_abi, Vec::new());
        let barrier = BarrierCall::new(&mut scope, written)?;
        let default_result =
            allocation.is_some().then(|| format!("object | {}", tagging.references[0].value));
        if let Some(result) = written.result.as_ref().map(|result| &result.0).or(default_result.as_ref()) {
            let (target, value) = match written.returns {
                Some(Returns::Double) => (Reg::lane(0), scope.parse_double(result)),
                _ => (abi.result, scope.parse(result)),
            };
            all.push(Assignment { target: Target::Register(target), value: value.at("result")? });
        } else if written.returns == Some(Returns::Double) {
            bail!("`result` is missing: say which double it returns");
        }
        all.extend(assignments(&mut scope, &written.set).at("set")?);
        let named = |names: &Vec<String>| {
            names.iter().try_fold(RegSet::EMPTY, |set, name| match abi.lanes_or_flags(name) {
                Some(others) => Ok(set | others),
                None => register(image, name).map(|reg| set | reg),
            })
        };
        let refers = |offset: u64| {
            tagging.references.iter().any(|tag| tag.value == offset) || tagging.interior && offset < PAGE
        };
        let inputs = scope.inputs.unwrap_or_default();
        let allocation_inputs = allocation.iter().flat_map(|own| own.inputs.iter().chain(&own.layout.inputs));
        let result = |assignment: &Assignment| match assignment.target {
            Target::Register(reg) if assignment.value.offset_from_object().is_some_and(refers) => {
                Some((reg, Type::Ref))
            }
            Target::Register(reg) => Some((reg, if reg.is_general() { Type::Any } else { Type::Double })),
            Target::Memory(..) => None,
        };
        let signature = Signature {
            args: arguments(abi, &written.args, inputs.iter().chain(allocation_inputs)),
            results: all.iter().filter_map(result).collect(),
            clobbers: written.clobbers.as_ref().map_or(Ok(clobbers), named).at("clobbers")?,
            role: match written.does {
                Action::Allocate | Action::Poll if written.returns == Some(Returns::Never) => {
                    Role::LastSafepoint
                }
                _ if written.returns == Some(Returns::Never) => Role::NeverReturns,
                Action::Allocate | Action::Poll => Role::Safepoint,
                Action::Return => Role::Plain,
                Action::Remember | Action::Shade => Role::Barrier,
                Action::Fail => Role::NeverReturns,
            },
        };
        Ok(Function {
            allocation,
            barrier,
            inputs,
            assignments: all,
            signature,
            collects: matches!(written.does, Action::Allocate | Action::Poll),
            fails: written.does == Action::Fail,
            is_guess: false,
        })
    }

    /// For an import that nothing describes, and that is to return `nothing`.
    pub fn guess(outer: &Scope, nothing: &str, clobbers: RegSet) -> Result<Self> {
        let written =
            toml::from_str(&format!("does = 'poll'\nresult = {nothing}")).expect("a valid description");
        Ok(Function { is_guess: true, ..Function::new(outer, &written, &Tagging::default(), clobbers)? })
    }

    pub fn reads_memory(&self) -> bool {
        let loads = |assignment: &Assignment| {
            assignment.value.loads()
                || matches!(&assignment.target, Target::Memory(_, address) if address.loads())
        };
        self.barrier.is_some()
            || self.allocation.as_ref().is_some_and(|allocation| allocation.size.loads())
            || self.assignments.iter().any(loads)
    }

    /// All that follows the collection and the allocation.
    pub fn finish(&self, guest: &mut Guest, import: usize, inputs: &[u64], object: u64) -> Result<(), Halt> {
        if self.fails {
            let message = format!("the code calls `{}`", guest.image.imports[import]);
            return Err(guest.fault_in_import(Kind::Crash, message));
        }
        guest.spoil_registers(self.signature.clobbers);
        if self.is_guess && guest.machine.written_lanes().contains(Reg::lane(0)) {
            guest.machine.set_double(0, 0);
        }
        super::assign(guest, &self.assignments, inputs, object)
            .map_err(|unmapped| super::crash(guest, import, unmapped))?;
        if !self.signature.role.returns() {
            guest.end_in_import(self.signature.results.iter().map(|&(reg, _)| reg).collect());
        }
        Ok(())
    }
}

/// The arguments that are `declared`, and then the others that expressions have `named`.
fn arguments<'a>(abi: &Abi, declared: &[Type], named: impl Iterator<Item = &'a Argument>) -> Vec<Argument> {
    let mut args = Argument::placed(abi, abi.args, declared);
    let mut others = Vec::from_iter(named.copied().filter(|arg| !args.contains(arg)));
    let position = |arg: &Argument| abi.args.iter().position(|&reg| arg.at == Location::Register(reg));
    others.sort_by_key(|arg| (position(arg).unwrap_or(usize::MAX), arg.at));
    others.dedup();
    args.append(&mut others);
    args
}

pub(super) fn assignments(scope: &mut Scope, written: &BTreeMap<String, Formula>) -> Result<Vec<Assignment>> {
    let assignment = |(place, value): (&String, &Formula)| {
        let target = match place.contains('[').then(|| scope.parse(place)).transpose()? {
            Some(Expression::Load(size, address)) => Target::Memory(size, *address),
            None if scope.image.isa.abi().register(place).is_some() => {
                Target::Register(register(scope.image, place)?)
            }
            _ => bail!(
                "`{place}` is no register of {}, and no place in memory such as `word[name + 8]`",
                scope.image.isa
            ),
        };
        let value = if place.trim().starts_with("double") {
            scope.parse_double(&value.0)
        } else {
            scope.parse(&value.0)
        };
        Ok(Assignment { target, value: value? })
    };
    written.iter().map(assignment).collect()
}

fn register(image: &Image, name: &str) -> Result<Reg> {
    match Location::parse(image.isa, name) {
        Ok(Location::Register(reg)) if reg != image.isa.abi().sp => Ok(reg),
        _ => bail!("`{name}` is no general register of {} that a call may change", image.isa),
    }
}
