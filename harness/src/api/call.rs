//! What a user's runtime may do to the guest.

use jitrig_model::error::Error;
use jitrig_model::finding::Kind;
use jitrig_model::safepoints;
use jitrig_targets::Isa;
use jitrig_targets::Reg;
use jitrig_vm::{Barrier, Guest, Halt};

/// Why a run ends inside an import: a crash of the guest, or an [`Error`].
///
/// Pass it on with `?`. A crash may be the symptom of a wrong map, which the check then looks for.
#[derive(Debug)]
pub struct Stop(pub(super) Halt);

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Stop(error.into())
    }
}

/// A call to an import, and the guest that makes it. Nothing moves while it is being served.
pub struct Call<'a, 'g> {
    pub(super) guest: &'a mut Guest<'g>,
    pub(super) import: usize,
    pub(super) args: &'a [u64],
    /// Set after the import has clobbered what it may.
    pub(super) results: Vec<(Reg, u64)>,
    pub(super) barriers: Vec<Barrier>,
}

impl Call<'_, '_> {
    /// The guest's ISA.
    pub fn isa(&self) -> Isa {
        self.guest.image.isa
    }

    /// As many arguments as the [`Import`](crate::Import) has. References among them are current.
    pub fn args(&self) -> &[u64] {
        self.args
    }

    /// Sets the C convention's result.
    pub fn set_result(&mut self, value: u64) {
        self.results.push((self.isa().abi().result, value));
    }

    /// Sets the result of an import that is [`returning_double`](crate::Import::returning_double).
    pub fn set_double_result(&mut self, value: f64) {
        self.results.push((Reg::lane(0), value.to_bits()));
    }

    /// A register's value. After a safepoint, a reference in one is good only if the map lists it.
    ///
    /// # Errors
    ///
    /// If there is no such register, or it is sp.
    pub fn register(&self, name: &str) -> Result<u64, Stop> {
        let register = safepoints::register(self.isa(), name)?;
        Ok(self.guest.machine.reg(register))
    }

    /// Sets what a register will hold when the import returns.
    ///
    /// # Errors
    ///
    /// If there is no such register, or it is sp.
    pub fn set_register(&mut self, name: &str, value: u64) -> Result<(), Stop> {
        let register = safepoints::register(self.isa(), name)?;
        self.results.push((register, value));
        Ok(())
    }

    /// Guest memory.
    ///
    /// # Errors
    ///
    /// A crash, if it is not mapped.
    pub fn read(&self, address: u64, len: u64) -> Result<&[u8], Stop> {
        self.guest.read_for(self.import, address, len).map_err(Stop)
    }

    /// One word of guest memory.
    ///
    /// # Errors
    ///
    /// A crash, if it is not mapped.
    pub fn read_word(&self, address: u64) -> Result<u64, Stop> {
        let bytes = self.read(address, self.isa().word())?;
        Ok(jitrig_vm::machine::read_word(bytes))
    }

    /// Changes guest memory.
    ///
    /// # Errors
    ///
    /// A crash, if it is not mapped.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Stop> {
        self.read(address, bytes.len() as u64)?;
        let written = self.guest.machine.write_code(address, bytes);
        written.ok_or_else(|| self.crash(&format!("cannot write to {address:#x}")))
    }

    /// Changes one word of guest memory.
    ///
    /// # Errors
    ///
    /// A crash, if it is not mapped.
    pub fn write_word(&mut self, address: u64, word: u64) -> Result<(), Stop> {
        self.write(address, &word.to_le_bytes()[..self.isa().word() as usize])
    }

    /// Makes a zeroed object of `size` bytes, header included, and gives the untagged address of its
    /// first byte, a multiple of 16. `layout` is yours: it comes back as
    /// [`Object::layout`](crate::Object::layout).
    ///
    /// # Errors
    ///
    /// If the heap would pass its limit.
    pub fn allocate(&mut self, size: u64, layout: u64) -> Result<u64, Stop> {
        self.guest.allocate(size, layout).map_err(Stop)
    }

    /// Covers every field of this reference's object; or with a `value`, those that hold it at the next
    /// safepoint. See [`Barriers::remember`](crate::Barriers::remember).
    pub fn remember_object(&mut self, object: u64, value: Option<u64>) {
        self.barriers.push(Barrier::RememberObject { object, value });
    }

    /// Likewise for the fields that start in the `size` bytes from `address`.
    pub fn remember_slots(&mut self, address: u64, size: u64, value: Option<u64>) {
        let start = self.guest.machine.memory().plain(address);
        self.barriers.push(Barrier::RememberSlots { slots: start..start.saturating_add(size), value });
    }

    /// Shades this reference's object. See [`Barriers::shade`](crate::Barriers::shade).
    pub fn shade(&mut self, reference: u64) {
        self.barriers.push(Barrier::Shade(reference));
    }

    /// A `crash` finding at this call, for when the guest has gone wrong.
    pub fn crash(&self, cause: &str) -> Stop {
        let message = format!("in `{}`: {cause}", self.guest.image.imports[self.import]);
        Stop(self.guest.fault_in_import(Kind::Crash, message))
    }
}
