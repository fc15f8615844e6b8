//! Reading and changing what matching found, and the two patches that rewrite code.

use super::{Call, Dialect, EdgeCounter, Listing, PoolLayout, emitter};
use crate::Isa;
use crate::patch::plan::{self, Memory, Mismatch, PatchError, Plan, Threads};

fn read_unsigned(memory: &dyn Memory, address: u64, width: u64) -> Result<u64, PatchError> {
    let bytes = plan::read(memory, address, width)?;
    Ok((bytes.iter().rev()).fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// An object pool in memory.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    layout: PoolLayout,
    pointer: u64,
}

impl Pool {
    /// The pool that code sees when its pool register holds `pointer`.
    pub fn new(isa: Isa, dialect: Dialect, pointer: u64) -> Pool {
        let layout = dialect.pool(isa);
        Pool { layout, pointer }
    }

    /// The address of a slot.
    pub fn slot(&self, index: u32) -> u64 {
        self.pointer.wrapping_add(self.layout.offset(index))
    }

    /// What a slot holds.
    pub fn get(&self, memory: &dyn Memory, index: u32) -> Result<u64, PatchError> {
        read_unsigned(memory, self.slot(index), self.layout.word)
    }

    /// Replaces what a slot holds. One aligned store of data, so threads may be running.
    pub fn set(&self, index: u32, value: u64) -> Plan {
        Plan::new(Threads::Running).data(self.slot(index), value, self.layout.word)
    }
}

impl EdgeCounter {
    /// The address of the count.
    pub fn address(&self, pool: Pool, memory: &dyn Memory) -> Result<u64, PatchError> {
        let array = pool.get(memory, self.index)?;
        Ok(array.wrapping_add_signed(self.offset))
    }

    /// The count, untagged. It is negative if it has wrapped.
    pub fn read(&self, pool: Pool, memory: &dyn Memory) -> Result<i64, PatchError> {
        let raw = read_unsigned(memory, self.address(pool, memory)?, self.width.into())?;
        let spare = 64 - 8 * self.width;
        Ok((raw << spare) as i64 >> (spare + 1))
    }

    /// Sets the count to 0. Threads must be stopped: one that has loaded the count undoes this.
    pub fn reset(&self, pool: Pool, memory: &dyn Memory) -> Result<Plan, PatchError> {
        let address = self.address(pool, memory)?;
        Ok(Plan::new(Threads::Stopped).data(address, 0, self.width.into()))
    }
}

impl Call {
    /// What the target's slot holds.
    pub fn target(&self, pool: Pool, memory: &dyn Memory) -> Result<u64, PatchError> {
        pool.get(memory, self.target)
    }

    /// Retargets the call. Threads may be running.
    pub fn set_target(&self, pool: Pool, target: u64) -> Plan {
        pool.set(self.target, target)
    }

    /// The call's ICData, or the descriptor of an optimised static call.
    pub fn data(&self, pool: Pool, memory: &dyn Memory) -> Result<u64, PatchError> {
        pool.get(memory, self.data_slot()?)
    }

    /// Replaces the call's ICData. Threads may be running.
    pub fn set_data(&self, pool: Pool, data: u64) -> Result<Plan, PatchError> {
        Ok(pool.set(self.data_slot()?, data))
    }

    /// Replaces both. Threads must be stopped: one between the loads would get a mixed pair.
    pub fn set_data_and_target(&self, pool: Pool, data: u64, target: u64) -> Result<Plan, PatchError> {
        let word = pool.layout.word;
        Ok(Plan::new(Threads::Stopped).data(pool.slot(self.data_slot()?), data, word).data(
            pool.slot(self.target),
            target,
            word,
        ))
    }

    fn data_slot(&self) -> Result<u32, Mismatch> {
        self.data.ok_or_else(|| Mismatch {
            address: self.range.start,
            expected: "a pool load of the call's data".to_owned(),
            found: "a call that loads only its target from the pool".to_owned(),
        })
    }
}

/// Swaps the entry jump in a function's patch buffer with the bytes at its patch point. A second
/// swap restores the function. Threads must be stopped.
pub fn swap_entry(isa: Isa, memory: &dyn Memory, patch_point: u64, buffer: u64) -> Result<Plan, PatchError> {
    let jump = emitter(isa).entry_jump(0, 0);
    let size = jump.expect("slot 0 is in reach").size();
    if patch_point.abs_diff(buffer) < size {
        return Err(PatchError::NoRoom {
            address: patch_point.min(buffer),
            size,
            obstacle: patch_point.max(buffer),
        });
    }
    let at_entry = plan::read(memory, patch_point, size)?;
    let in_buffer = plan::read(memory, buffer, size)?;
    let is_jump = |at, bytes| Listing::new(isa, Dialect::Dart2013, at, bytes).entry_jump();
    if is_jump(patch_point, &at_entry).is_err() {
        is_jump(buffer, &in_buffer)?;
    }
    Ok(Plan::new(Threads::Stopped).code(patch_point, in_buffer).code(buffer, at_entry))
}

/// Writes a call to the function's lazy-deopt jump over the code at a suspended call's return
/// address. The jump follows the body, and the call must end before it. Threads must be stopped.
pub fn lazy_deopt(isa: Isa, return_address: u64, jump: u64) -> Result<Plan, PatchError> {
    let call = emitter(isa).lazy_deopt_call(return_address, jump);
    if return_address.saturating_add(call.size()) > jump {
        return Err(PatchError::NoRoom { address: return_address, size: call.size(), obstacle: jump });
    }
    let bytes = (call.assemble(isa, return_address)).map_err(|error| PatchError::OutOfReach {
        site: return_address,
        target: jump,
        limit: error.to_string(),
    })?;
    Ok(Plan::new(Threads::Stopped).code(return_address, bytes))
}
