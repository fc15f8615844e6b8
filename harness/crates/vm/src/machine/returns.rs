//! Holds a claim about one frame against its return. That costs nothing on other blocks, so it goes
//! on after the watch on calls has ended.

use jitrig_targets::Reg;
use rustc_hash::FxHashMap;

use super::Machine;
use super::engine::{self, Uc};

/// What a frame's description says of its return.
#[derive(Clone, Copy)]
pub struct ExpectedReturn {
    pub stack_pointer: Reg,
    /// The frame is gone once sp is above this. Until then a return is that of a deeper call.
    pub frame: u64,
    pub caller_sp: u64,
}

#[derive(Default)]
pub(super) struct Returns {
    awaited: FxHashMap<u64, Vec<ExpectedReturn>>,
    belied: bool,
}

impl Machine {
    /// Tests `claim` when its frame returns to `address`.
    pub fn await_return(&mut self, address: u64, claim: ExpectedReturn) {
        self.state_mut().returns.awaited.entry(address).or_default().push(claim);
        self.state_mut().notice_block(address);
    }

    /// Whether a return left sp elsewhere than was claimed. An exception can do that too.
    pub fn return_belied_claim(&self) -> bool {
        self.state().returns.belied
    }
}

/// Gives whether a return to this block is still awaited.
pub(super) fn enter_block(uc: &mut Uc, address: u64) -> bool {
    let Some(mut claims) = uc.get_data_mut().returns.awaited.remove(&address) else {
        return false;
    };
    claims.retain(|claim| {
        let sp = engine::read(uc, claim.stack_pointer);
        uc.get_data_mut().returns.belied |= sp > claim.frame && sp != claim.caller_sp;
        sp <= claim.frame
    });
    if claims.is_empty() {
        return false;
    }
    uc.get_data_mut().returns.awaited.insert(address, claims);
    true
}
