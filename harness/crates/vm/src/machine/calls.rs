//! Watches calls and returns, to know the true frames without trusting any description of them.
//!
//! A call is a transfer that leaves the address after it where the ISA keeps return addresses.

use jitrig_model::image::Convention;
use jitrig_model::image::layout::{IMAGE_START, IMPORT_START};
use jitrig_targets::{Flow, Reg};

use super::engine::{Uc, read};
use super::{Machine, Registers};

/// The watch ends on a stack deeper than this, which would cost it 300 bytes a frame.
const MAX_DEPTH: usize = 200_000;

/// A call that has not been seen to return.
#[derive(Clone, Debug)]
pub struct Call {
    pub return_address: u64,
    /// The caller's sp, as it will be after the return.
    pub sp: u64,
    /// The callee-saved registers on entry, as visits have changed them since.
    pub registers: Registers,
    /// The value of [`Machine::stops`] when the call was made.
    pub stops: u64,
    /// The callee's frame came and went: a tail call, an epilogue or an exception.
    pub frame_popped: bool,
    frame_pushed: bool,
}

impl Call {
    fn new(return_address: u64, sp: u64, registers: Registers, stops: u64) -> Self {
        Call { return_address, sp, registers, stops, frame_popped: false, frame_pushed: false }
    }
}

/// A return with a register that the callee should have preserved and did not.
#[derive(Clone, Debug)]
pub struct Clobber {
    /// The returning instruction.
    pub at: u64,
    pub register: Reg,
    pub before: u64,
    pub after: u64,
}

/// What to do about a [`Clobber`]. A reference that has moved may look like one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnClobber {
    Ignore,
    /// Note the first.
    Note,
    /// Note the first, and put the register right each time, to see whether the run then passes.
    Repair,
}

#[derive(Clone)]
pub(super) struct CallWatch {
    convention: Convention,
    on_clobber: OnClobber,
    blocks_left: u64,
    calls: Vec<Call>,
    previous_block: (u64, u64),
}

impl Machine {
    /// Watches the next `blocks` basic blocks, starting in a function that is about to be entered.
    pub fn watch_calls(&mut self, convention: Convention, blocks: u64, on_clobber: OnClobber) {
        let abi = self.isa.abi();
        let pushed = if abi.link.is_none() { abi.word } else { 0 };
        let return_address = self.return_address().unwrap_or(0) & !abi.mode_bit;
        let sp = self.reg(convention.sp).wrapping_add(pushed);
        let first = Call::new(return_address, sp, self.registers, self.stops());
        self.state_mut().calls = Some(CallWatch {
            convention,
            on_clobber,
            blocks_left: blocks,
            calls: vec![first],
            previous_block: (0, 0),
        });
        self.state_mut().notice_blocks();
    }

    pub fn stop_watching_calls(&mut self) {
        self.state_mut().calls = None;
    }

    /// Forgets the calls made with sp at or below `frame`, whose frames the host has taken away.
    pub fn abandon_calls(&mut self, frame: u64) {
        if let Some(watch) = &mut self.state_mut().calls {
            while watch.calls.pop_if(|call| call.sp <= frame).is_some() {}
        }
    }

    /// Notes a call whose frame the host has built, as if made with the registers as they are.
    pub fn assume_call(&mut self, return_address: u64, sp: u64) {
        let (registers, stops) = (self.registers, self.stops());
        if let Some(watch) = &mut self.state_mut().calls {
            watch.calls.push(Call { frame_pushed: true, ..Call::new(return_address, sp, registers, stops) });
        }
    }

    /// Says what the nth call in progress must now leave in a register, whose object has moved.
    pub fn expect_after_call(&mut self, call: usize, register: Reg, word: u64) {
        if let Some(call) = self.state_mut().calls.as_mut().and_then(|watch| watch.calls.get_mut(call)) {
            call.registers[register.index()] = word;
        }
    }

    /// The calls in progress, outermost first, or `None` once the watch has ended.
    pub fn calls(&self) -> Option<&[Call]> {
        self.state().calls.as_ref().map(|watch| watch.calls.as_slice())
    }

    /// The end of the last block that ran, while calls are watched.
    pub fn last_block_watched(&self) -> Option<u64> {
        self.state().calls.as_ref().map(|watch| watch.previous_block.1)
    }

    /// The first clobber that the watch noted.
    pub fn first_clobber(&self) -> Option<&Clobber> {
        self.state().clobber.as_ref()
    }
}

/// Follows the step from the previous block to this one.
pub(super) fn enter_block(uc: &mut Uc, address: u64, size: u64) {
    let Some(mut watch) = uc.get_data_mut().calls.take() else {
        return;
    };
    if watch.blocks_left == 0 || watch.calls.len() > MAX_DEPTH {
        return;
    }
    watch.blocks_left -= 1;
    watch.follow(uc, address);
    watch.previous_block = (address, address + size);
    uc.get_data_mut().calls = Some(watch);
}

impl CallWatch {
    fn follow(&mut self, uc: &mut Uc, address: u64) {
        let abi = uc.get_data().isa.abi();
        if self.on_clobber == OnClobber::Repair
            || self.on_clobber == OnClobber::Note && uc.get_data().clobber.is_none()
        {
            self.check_return(uc, address);
        }
        let sp = read(uc, self.convention.sp);
        while self.calls.pop_if(|call| call.sp < sp).is_some() {}
        if let Some(call) = self.calls.last_mut() {
            if call.return_address == address && call.sp == sp {
                self.calls.pop();
                return;
            }
            call.frame_popped |= call.frame_pushed && sp == call.sp;
            call.frame_pushed |= sp < call.sp;
        }
        let after_transfer = self.previous_block.1;
        let (left, caller_sp) = match abi.link {
            Some(link) => (Some(read(uc, link) & !abi.mode_bit), sp),
            None => (uc.get_data().memory.word(sp), sp.wrapping_add(abi.word)),
        };
        if left == Some(after_transfer) && address != after_transfer && after_transfer != 0 {
            let mut registers = [0; Reg::LIMIT];
            for reg in self.convention.callee_saved.iter() {
                registers[reg.index()] = read(uc, reg);
            }
            self.calls.push(Call::new(after_transfer, caller_sp, registers, uc.get_data().stops));
        }
    }

    fn check_return(&mut self, uc: &mut Uc, address: u64) {
        if (IMPORT_START..IMAGE_START).contains(&self.previous_block.0) {
            return;
        }
        let Some(call) = self.calls.last().filter(|call| call.return_address == address) else {
            return;
        };
        let kept = self.convention.callee_saved.iter().map(|reg| (reg, call.registers[reg.index()]));
        let changed: Vec<(Reg, u64)> = kept
            .chain([(self.convention.sp, call.sp)])
            .filter(|&(reg, before)| read(uc, reg) != before)
            .collect();
        if changed.is_empty() {
            return;
        }
        // In a recursive function a plain branch can lead to the return address too.
        let Some(at) = self.previous_return(uc) else {
            return;
        };
        for (register, before) in changed {
            let after = read(uc, register);
            uc.get_data_mut().clobber.get_or_insert(Clobber { at, register, before, after });
            if self.on_clobber == OnClobber::Repair {
                let _ = uc.reg_write(uc.get_data().cpu.registers[register.index()], before);
            }
        }
    }

    /// The last instruction of the previous block, if it is a return or an indirect jump.
    fn previous_return(&self, uc: &Uc) -> Option<u64> {
        let (start, end) = self.previous_block;
        let state = uc.get_data();
        let bytes = state.memory.bytes(start, end - start)?;
        let last = jitrig_targets::disassemble(state.isa, bytes, start | super::engine::mode(uc)).last()?;
        matches!(last.flow, Flow::Return | Flow::Jump(None)).then_some(last.address)
    }
}
