//! Runs Unicorn on a stack of its own, so that it can wait in a hook while the host serves an import.
//!
//! To stop and start it instead would make a visit a third dearer, and so would setting its pc. So
//! an import's stub jumps through [`Cpu::carrier`], which gets its own value back as the next block begins.
//!
//! [`Cpu::carrier`]: super::cpu::Cpu::carrier

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use jitrig_model::image::layout::IMAGE_END;
use unicorn_engine::uc_error;

use super::engine::Uc;
use super::{Machine, registers};

/// As much as a thread has, since hooks decode instructions on it.
const STACK_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Start(u64),
    /// Through the stub at which it waits.
    GoOn,
    Stop,
}

/// How a run has ended, or `None` if the engine only waits.
type Status = Option<Result<(), uc_error>>;

/// Leads from a hook back to the host.
pub(super) type WayBack = *const Yielder<Order, Status>;

pub(super) struct Runner(Coroutine<Order, Status, ()>);

impl Runner {
    pub fn new(mut uc: Uc<'static>) -> Result<Self, uc_error> {
        let stack = DefaultStack::new(STACK_BYTES).map_err(|_| uc_error::NOMEM)?;
        Ok(Runner(Coroutine::with_stack(stack, move |yielder, mut order| {
            while let Order::Start(pc) = order {
                uc.get_data_mut().way_back = yielder;
                order = yielder.suspend(Some(uc.emu_start(pc, 0, 0, 0)));
            }
        })))
    }
}

impl Drop for Runner {
    /// Otherwise its stack would be unwound, which Unicorn's frames do not allow.
    fn drop(&mut self) {
        while !self.0.done() {
            self.0.resume(Order::Stop);
        }
    }
}

/// Lets the host run. Gives whether the engine is then to go on.
#[expect(unsafe_code, reason = "a hook is added before the coroutine exists, and cannot borrow from it")]
#[inline(always)]
pub(super) fn wait(uc: &mut Uc) -> bool {
    // SAFETY: hooks run only inside `emu_start`, whose one caller has just stored its own yielder.
    unsafe { &*uc.get_data().way_back }.suspend(None) == Order::GoOn
}

impl Machine {
    #[inline(always)]
    fn order(&mut self, order: Order) -> Status {
        self.engine().runner.0.resume(order).as_yield().expect("the runner ends only when dropped")
    }

    /// Runs from the pc until the engine stops or waits.
    #[inline(always)]
    pub(super) fn run_engine(&mut self) -> Result<(), uc_error> {
        let status = self.order(if self.is_waiting { Order::GoOn } else { Order::Start(self.pc.bits()) });
        self.is_waiting = status.is_none();
        status.unwrap_or(Ok(()))
    }

    /// Gives the engine what the host has changed, and stops it unless its stub can lead to the pc.
    #[inline(always)]
    pub(super) fn prepare_engine(&mut self) {
        let (state, pc) = (self.state(), self.pc.bits());
        // A jump drops the bits of a pointer that loads ignore, and a start does not.
        if self.is_waiting && state.work < state.slice_end && pc < IMAGE_END {
            registers::write_back_lending(&mut self.uc, pc);
        } else {
            registers::write_back(self.stopped_uc());
        }
    }

    /// For all but reading and writing registers.
    pub(super) fn stopped_uc(&mut self) -> &mut Uc<'static> {
        if std::mem::take(&mut self.is_waiting) {
            self.order(Order::Stop);
        }
        &mut self.uc
    }
}
