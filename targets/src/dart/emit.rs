//! What every ISA's generators have in common.

use std::fmt;

use super::Conventions;
use crate::{AsmError, Isa, Reg};

/// Assembly text that must come out at an exact size. It defines no labels and ends in a newline,
/// so it can be spliced into a function any number of times.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sequence {
    text: String,
    size: u64,
}

impl Sequence {
    /// The text, in GNU syntax.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The bytes that the text must assemble to.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Checks the distance between labels that were put around the text.
    pub fn check_size(&self, emitted: u64) -> Result<(), EmitError> {
        if emitted == self.size {
            return Ok(());
        }
        Err(EmitError::WrongSize { sequence: self.clone(), emitted })
    }

    /// The bytes of the sequence alone at `address`, with their size checked.
    pub fn assemble(&self, isa: Isa, address: u64) -> Result<Vec<u8>, EmitError> {
        let bytes = crate::assemble(isa, &self.text, address, &mut |_| None)?.bytes;
        self.check_size(bytes.len() as u64)?;
        Ok(bytes)
    }

    /// This sequence followed by `next`.
    pub fn then(mut self, next: Sequence) -> Sequence {
        self.text += &next.text;
        self.size += next.size;
        self
    }

    /// One statement of `size` bytes.
    pub(crate) fn statement(size: u64, text: impl fmt::Display) -> Sequence {
        Sequence { text: format!("    {text}\n"), size }
    }

    /// Instructions of four bytes each.
    pub(crate) fn words(lines: impl IntoIterator<Item = impl fmt::Display>) -> Sequence {
        let words = lines.into_iter().map(|line| Sequence::statement(4, line));
        words.fold(Sequence::default(), Sequence::then)
    }
}

impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A way of loading a pool slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PoolForm {
    /// One `ldr`: ARM's form 1 and ARM64's form A.
    Direct,
    /// `add` of an immediate, then `ldr`: ARM's form 2, and ARM64's form B and fixed form.
    Add,
    /// One 16-bit move: ARM's form 3, and ARM64's form C without its `movk`. Never chosen unforced.
    Move16,
    /// Two 16-bit moves: ARM's form 4 and ARM64's form C.
    Move32,
    /// x86-64, four bytes. Never chosen unforced, so that sites have one length.
    Disp8,
    /// x86-64, seven bytes.
    Disp32,
}

impl fmt::Display for PoolForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What an edge counter does at the largest Smi.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// It stays there.
    Saturating {
        /// A slot that holds the largest Smi. Only x86-64 reads it.
        max_smi_slot: u32,
    },
    /// It turns negative.
    Wrapping,
}

/// What a patchable call loads before its target. Every field is a pool index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum CallKind {
    /// An inline-cache call.
    Ic { ic_data: u32 },
    /// An inline-cache call in optimised code, which counts against `function`.
    OptimisedIc { function: u32, ic_data: u32 },
    /// A static call in unoptimised code. Its ICData has one entry, the callee.
    UnoptimisedStatic { ic_data: u32 },
    /// A static call in optimised code.
    OptimisedStatic { descriptor: u32 },
}

/// Why a sequence could not be generated.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum EmitError {
    #[error("{isa} has no `{form}` form of pool load")]
    NoSuchForm { isa: Isa, form: PoolForm },
    #[error("the `{form}` form of pool load cannot reach slot {index} on {isa}")]
    SlotOutOfReach { isa: Isa, form: PoolForm, index: u32 },
    #[error("this sequence must be {} bytes but came out as {emitted}:\n{sequence}", sequence.size)]
    WrongSize { sequence: Sequence, emitted: u64 },
    #[error(transparent)]
    Assembly(#[from] AsmError),
}

/// One ISA's generators, in the dialect of 2013. [`emitter`](super::emitter) gives them.
pub trait Emitter: Sync {
    /// The register roles and object layout that the sequences assume.
    fn conventions(&self) -> &'static Conventions;

    /// The forms of pool load that the ISA has.
    fn pool_forms(&self) -> &'static [PoolForm];

    /// The form that loads a slot unless another is forced.
    fn usual_form(&self, index: u32) -> PoolForm;

    /// The first slot past each limit of an encoding, in rising order.
    fn form_boundaries(&self) -> &'static [u32];

    /// Loads a slot into `register` in the given form, changing no other register.
    fn pool_load_in(&self, form: PoolForm, register: Reg, index: u32) -> Result<Sequence, EmitError>;

    /// Adds 1 to element 0 of the Array in the result register. Clobbers the flags and the scratch
    /// register, and x17 on ARM64.
    fn counter_tail(&self, counter: Counter) -> Result<Sequence, EmitError>;

    /// Loads a patchable target from its slot and calls it.
    fn call_through(&self, target_slot: u32) -> Result<Sequence, EmitError>;

    /// The jump that is swapped into a function's entry. ARM and ARM64 embed `target`; x86-64
    /// reads it from `target_slot` of the pool in [`Conventions::entry_pool`].
    fn entry_jump(&self, target: u64, target_slot: u32) -> Result<Sequence, EmitError>;

    /// The call to `target` that is written over the return address `address`. Its size is fixed.
    fn lazy_deopt_call(&self, address: u64, target: u64) -> Sequence;

    /// Loads a slot into `register` in the usual form, changing no other register.
    fn pool_load(&self, register: Reg, index: u32) -> Result<Sequence, EmitError> {
        self.pool_load_in(self.usual_form(index), register, index)
    }

    /// Counts one pass in the one-element Array that slot `index` holds.
    fn edge_counter(&self, index: u32, counter: Counter) -> Result<Sequence, EmitError> {
        let load = self.pool_load(self.conventions().result, index)?;
        Ok(load.then(self.counter_tail(counter)?))
    }

    /// A patchable call. It ends at its return address.
    fn call(&self, kind: CallKind, target_slot: u32) -> Result<Sequence, EmitError> {
        let roles = self.conventions();
        let data = match kind {
            CallKind::Ic { ic_data } | CallKind::UnoptimisedStatic { ic_data } => {
                self.pool_load(roles.ic_data, ic_data)?
            }
            CallKind::OptimisedIc { function, ic_data } => {
                self.pool_load(roles.function, function)?.then(self.pool_load(roles.ic_data, ic_data)?)
            }
            CallKind::OptimisedStatic { descriptor } => self.pool_load(roles.descriptor, descriptor)?,
        };
        Ok(data.then(self.call_through(target_slot)?))
    }
}
