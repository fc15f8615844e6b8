//! What a described function does, with its names resolved against an image.

use std::collections::BTreeMap;

use jitrig_model::error::{Context, Result, bail};
use jitrig_model::image::Image;
use jitrig_model::stack_map::Location;
use jitrig_targets::{Reg, RegSet};

use super::expression::{Expression, Input, Scope};
use super::file::{self, Action, Formula};
use super::layout::Layout;

pub(super) struct Function {
    pub action: Action,
    pub allocation: Option<Allocation>,
    /// What `assignments` use of the call.
    pub inputs: Vec<Input>,
    /// The result is among these.
    pub assignments: Vec<Assignment>,
    pub clobbers: RegSet,
}

pub(super) struct Allocation {
    /// What `size` uses of the call.
    pub inputs: Vec<Input>,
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
    /// `reference` is the expression for a new object's reference; `clobbers` is the default.
    pub fn new(image: &Image, written: &file::Function, reference: &str, clobbers: RegSet) -> Result<Self> {
        let scope = |has_object| Scope { image, inputs: Some(Vec::new()), has_object };
        let allocation = match (written.does, &written.size, &written.layout) {
            (Action::Allocate, Some(size), Some(layout)) => {
                let mut scope = scope(false);
                Some(Allocation {
                    size: scope.parse(&size.0).at("size")?,
                    inputs: scope.inputs.unwrap_or_default(),
                    layout: Layout::new(image, layout).at("layout")?,
                })
            }
            (Action::Allocate, None, _) => {
                bail!("`size` is missing: say how many bytes, such as \"arg0\"")
            }
            (Action::Allocate, _, None) => {
                bail!("`layout` is missing: say which words are references, or \"none\", or \"conservative\"")
            }
            (_, None, None) => None,
            _ => bail!("`size` and `layout` go with does = \"allocate\""),
        };
        let mut scope = scope(allocation.is_some());
        let mut all = Vec::new();
        let default_result = allocation.is_some().then_some(reference);
        if let Some(result) = written.result.as_ref().map(|result| result.0.as_str()).or(default_result) {
            let target = Target::Register(image.isa.abi().result);
            all.push(Assignment { target, value: scope.parse(result).at("result")? });
        }
        all.extend(assignments(&mut scope, &written.set).at("set")?);
        let named = |names: &Vec<String>| names.iter().map(|name| register(image, name)).collect();
        Ok(Function {
            action: written.does,
            allocation,
            inputs: scope.inputs.unwrap_or_default(),
            assignments: all,
            clobbers: written.clobbers.as_ref().map_or(Ok(clobbers), named).at("clobbers")?,
        })
    }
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
        Ok(Assignment { target, value: scope.parse(&value.0)? })
    };
    written.iter().map(assignment).collect()
}

fn register(image: &Image, name: &str) -> Result<Reg> {
    match Location::parse(image.isa, name) {
        Ok(Location::Register(reg)) if reg != image.isa.abi().sp => Ok(reg),
        _ => bail!("`{name}` is no general register of {} that a call may change", image.isa),
    }
}
