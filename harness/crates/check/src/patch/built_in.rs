//! The built-in patchers, as steps name them.

use jitrig_model::error::{Result, bail};
use jitrig_model::image::Image;
use jitrig_targets::dart::{self, Dialect, Listing, Pool};
use jitrig_targets::patch::branch;
use jitrig_targets::patch::plan::{Memory, PatchError, Plan};

#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BuiltIn {
    Retarget,
    CallTarget,
    CallData,
    SwapEntry,
    LazyDeopt,
}

#[derive(Clone, Copy, Debug)]
pub struct BuiltInCall {
    pub patcher: BuiltIn,
    pub at: u64,
    pub target: u64,
    pub veneer: Option<u64>,
}

impl BuiltInCall {
    /// `image` gives the symbols, and `memory` the bytes.
    pub fn plan(&self, image: &Image, memory: &dyn Memory) -> Result<Result<Plan, PatchError>> {
        let (isa, BuiltInCall { patcher, at, target, veneer }) = (image.isa, *self);
        Ok(match patcher {
            BuiltIn::Retarget => {
                // A label has no Thumb bit of its own.
                let mode = |address| {
                    image
                        .symbols
                        .function_at(address)
                        .map_or(0, |function| u64::from(function.entry().is_thumb()))
                };
                branch::retarget(isa, memory, at | mode(at), target | mode(target), veneer)
            }
            BuiltIn::SwapEntry => dart::swap_entry(isa, memory, at, target),
            BuiltIn::LazyDeopt => dart::lazy_deopt(isa, at, target),
            BuiltIn::CallTarget | BuiltIn::CallData => {
                let (Some(pool), Some(function)) =
                    (image.symbols.named("pool"), image.symbols.function_returning_to(at))
                else {
                    bail!("this patcher needs a `[pool]`, and `at` must be a return address in a function");
                };
                let pool = Pool::new(isa, Dialect::Dart2013, pool.address);
                let code = Listing::read(isa, Dialect::Dart2013, memory, function.address..at);
                code.and_then(|code| match (patcher, code.call(at)?) {
                    (BuiltIn::CallTarget, call) => Ok(call.set_target(pool, target)),
                    (_, call) => call.set_data(pool, target),
                })
            }
        })
    }
}
