//! Described functions that are added to a language's own runtime.

use std::collections::BTreeSet;
use std::rc::Rc;

use jitrig_model::error::{Context, Result};
use jitrig_model::image::Image;
use jitrig_model::reference::Tagging;
use jitrig_model::signature::Signature;

use super::expression::{Addresses, Scope, Values};
use super::file::{Description, Layout, UnknownImports};
use super::function::Function;
use crate::guest::{Guest, Halt};
use crate::runtime::Runtime;

/// Makes an object of so many bytes, which may or may not hold references, and gives its address.
pub type Allocator = fn(&mut Guest, u64, bool) -> Result<u64, Halt>;

#[derive(Clone, Default)]
pub struct Additions {
    /// By import: the function, and whether what it allocates may hold references.
    functions: Rc<[Option<(Function, bool)>]>,
    guessed: BTreeSet<usize>,
}

impl Additions {
    /// `nothing` is the result of a function that states none. `is_unknown` picks the imports to guess at.
    pub fn new(
        image: &Image,
        description: &Description,
        nothing: &str,
        is_unknown: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        description.refuse_all_but_additions().at("runtime")?;
        let clobbers = image.isa.abi().clobbered_by_call();
        let scope = Scope::outside_calls(image, Addresses::default());
        let function = |name: &String| match description.functions.get(name) {
            Some(written) => {
                let mut written = written.clone();
                if written.size.is_none() && written.returns.is_none() {
                    written.result.get_or_insert_with(|| super::file::Formula(nothing.into()));
                }
                let is_raw = matches!(&written.layout, Some(Layout::Parts(parts)) if parts.is_empty());
                let function = Function::new(&scope, &written, &Tagging::default(), clobbers);
                Ok(Some((function.at(format_args!("runtime: functions.{name}"))?, !is_raw)))
            }
            None if description.unknown_imports == UnknownImports::Poll && is_unknown(name) => {
                Ok(Some((Function::guess(&scope, nothing, clobbers)?, false)))
            }
            None => Ok(None),
        };
        Ok(Additions {
            functions: image.imports.iter().map(function).collect::<Result<_>>()?,
            guessed: BTreeSet::new(),
        })
    }

    pub fn signature(&self, import: usize) -> Option<&Signature> {
        Some(&self.functions.get(import)?.as_ref()?.0.signature)
    }

    /// Notes that an import is about to be served.
    pub fn note_call(&mut self, import: usize) {
        self.guessed.extend(self.functions[import].iter().filter(|(own, _)| own.is_guess).map(|_| import));
    }

    /// Serves an import that has a [`Additions::signature`]. The language decides whether the call `collects`.
    pub fn serve(
        &self,
        guest: &mut Guest,
        runtime: &dyn Runtime,
        import: usize,
        collects: bool,
        allocate: Allocator,
    ) -> Result<(), Halt> {
        let Some((function, has_references)) = &self.functions[import] else { return Ok(()) };
        guest.check_reference_args(&function.signature.args)?;
        let mut inputs = guest.call_args(&function.inputs);
        let size = function.allocation.as_ref().map(|allocation| {
            let inputs = guest.call_args(&allocation.inputs);
            let size =
                Values { memory: guest.machine.memory(), inputs: &inputs, object: 0 }.of(&allocation.size);
            size.map_err(|unmapped| super::crash(guest, import, unmapped))
        });
        let size = size.transpose()?;
        if collects {
            guest.safepoint_holding(runtime, &function.inputs, &mut inputs)?;
        }
        let object = size.map_or(Ok(0), |size| allocate(guest, size, *has_references))?;
        function.finish(guest, import, &inputs, object)
    }

    pub fn note(&self, image: &Image) -> Option<String> {
        note_on_guesses(image, &self.guessed)
    }
}

pub(super) fn note_on_guesses(image: &Image, guessed: &BTreeSet<usize>) -> Option<String> {
    let names = Vec::from_iter(guessed.iter().map(|&import| format!("`{}`", image.imports[import])));
    (!names.is_empty()).then(|| {
        format!("nothing describes {}, so each was taken for a poll that does nothing else", names.join(", "))
    })
}
