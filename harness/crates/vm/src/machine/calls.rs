//! Watches calls and returns, to know the true frames without trusting any description of them.
//!
//! A call is a transfer that leaves the address after it where the ISA keeps return addresses. The
//! watch lasts the whole run, so it looks only at the blocks that `exits` picks out.
//!
//! It can be wrong in two ways, which a walk allows for. It misses a frame that the code builds by
//! hand, and it keeps a call that an exception has skipped until sp is seen above it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use jitrig_model::image::Convention;
use jitrig_targets::{CodeAddress, Reg, RegSet};

use super::engine::{self, State, Uc};
use super::exits::{Exit, Leaving};
use super::passed_records::PassedRecords;
use super::registers::{self, Mask, RegisterFile, mask_of, read_one};
use super::{Event, Fault, Machine};

/// On a deeper stack the outer half of the calls is forgotten. Each costs about 130 bytes.
const MAX_DEPTH: usize = 1 << 18;
/// How many returns that pop are noted.
const MAX_POPS: usize = 8;

/// A call that has not been seen to return.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub return_address: u64,
    /// The caller's sp, as it will be after the return.
    pub sp: u64,
    /// Where the call went, or where an indirect jump with no frame has gone since.
    pub callee: u64,
    /// The value of [`Machine::stops`] when the call was made.
    pub stops: u64,
    /// Its return address was popped or passed over, as by a retpoline or an exception.
    pub may_be_over: bool,
    /// There is no code for it to return to.
    is_last: bool,
    /// The registers that held something else than their filler.
    unfilled: Mask,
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
    /// Likewise, but only to make one return pop this much. A function may pop its arguments, so
    /// sp being higher is otherwise no clobber.
    RepairPop(Pop),
}

/// A returning instruction that leaves sp higher than it was at the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pop {
    pub at: u64,
    pub bytes: u64,
}

impl Pop {
    /// The amounts that may have been meant: none, or a few words more or less.
    pub fn alternatives(self, word: u64) -> impl Iterator<Item = Pop> {
        let near = (1..=4)
            .flat_map(move |words| [self.bytes.saturating_sub(words * word), self.bytes + words * word]);
        [0].into_iter().chain(near.filter(|&bytes| bytes > 0)).map(move |bytes| Pop { bytes, ..self })
    }
}

/// The calls in progress.
pub struct CallWatch {
    convention: Convention,
    /// The callee-saved registers, in order and as a mask.
    kept: Vec<Reg>,
    kept_mask: Mask,
    /// Where each is in that order.
    ranks: [u8; Reg::LIMIT],
    on_clobber: OnClobber,
    is_trusted: bool,
    calls: Vec<Call>,
    /// For each call, the callee-saved registers on entry, as visits have changed them since.
    registers: Vec<u64>,
    /// The return address and sp of the call that the host is serving, which is not among `calls`.
    import: Option<(u64, u64)>,
    /// The end of the last block that was followed, and where it led.
    last_transfer: (u64, u64),
    pops: Vec<Pop>,
    /// The lowest sp of each call on a second stack that the code left while the call went on.
    suspended: BTreeSet<u64>,
}

impl CallWatch {
    /// Outermost first.
    #[inline]
    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    /// What the nth call must leave in the callee-saved registers: in those of `others`, and in each
    /// that held something else than its filler.
    #[inline]
    pub fn registers(&self, call: usize, others: RegSet) -> impl Iterator<Item = (Reg, u64)> {
        let values = &self.registers[call * self.kept.len()..];
        let wanted = others | RegSet::of_general_bits(self.calls[call].unfilled);
        let registers = wanted.and(RegSet::of_general_bits(self.kept_mask)).iter();
        registers.map(|reg| (reg, values[usize::from(self.ranks[reg.index()])]))
    }

    /// Whether the innermost frame is suspended at `pc` by the guest, and not by the host's doing.
    #[inline]
    pub fn accounts_for(&self, pc: u64) -> bool {
        self.is_trusted && self.import.is_none_or(|(return_address, _)| return_address == pc)
    }

    pub fn pops(&self) -> &[Pop] {
        &self.pops
    }

    /// Whether the code has switched away from frames among these addresses.
    pub fn has_left_frames_in(&self, stack: RangeInclusive<u64>) -> bool {
        self.suspended.range(stack).next().is_some()
    }

    fn push(&mut self, call: Call, registers: &RegisterFile) {
        // A loop of calls that never return, as when each throws, leaves one of each.
        let same_sp = self.calls.iter().rev().take_while(|outer| outer.sp == call.sp);
        if let Some(inner) = same_sp.into_iter().position(|outer| outer.return_address == call.return_address)
        {
            self.truncate(self.calls.len() - inner - 1);
        }
        if self.calls.len() == MAX_DEPTH {
            self.calls.drain(..MAX_DEPTH / 2);
            self.registers.drain(..MAX_DEPTH / 2 * self.kept.len());
        }
        self.calls.push(Call { unfilled: registers.unfilled(), ..call });
        self.registers.extend(self.kept.iter().map(|reg| registers.values[reg.index()]));
    }

    #[inline]
    fn truncate(&mut self, calls: usize) {
        self.calls.truncate(calls);
        self.registers.truncate(calls * self.kept.len());
    }

    /// How many calls were made with sp at or above this.
    #[inline]
    fn calls_from(&self, sp: u64) -> usize {
        self.calls.iter().rposition(|call| call.sp >= sp).map_or(0, |index| index + 1)
    }

    /// The call, among the first `live`, that ends in just this state.
    #[inline]
    fn returning(&self, live: usize, pc: u64, sp: u64) -> Option<usize> {
        let mut same_sp = self.calls[..live].iter().rev().take_while(|call| call.sp == sp);
        same_sp.position(|call| call.return_address == pc).map(|inner| live - inner - 1)
    }
}

impl Call {
    fn new(return_address: u64, sp: u64, callee: u64, stops: u64) -> Self {
        Call { return_address, sp, callee, stops, may_be_over: false, is_last: false, unfilled: 0 }
    }

    #[inline]
    fn event_on_return(&self, records: &PassedRecords, sp: u64) -> Option<Event> {
        match self.is_last {
            true => Some(Event::Fault(Fault::PastEnd)),
            false => records.on_return(self, self.return_address, sp),
        }
    }
}

impl Machine {
    /// Starts to watch, in a function that is about to be entered.
    pub fn watch_calls(&mut self, convention: Convention, on_clobber: OnClobber) {
        let state = self.state_mut();
        let pops = state.calls.take().map(|earlier| earlier.pops).unwrap_or_default();
        let kept_mask = mask_of(convention.callee_saved);
        state.calls = Some(Box::new(CallWatch {
            convention,
            kept: convention.callee_saved.iter().collect(),
            kept_mask,
            ranks: std::array::from_fn(|n| (kept_mask & !(Mask::MAX << n)).count_ones() as u8),
            on_clobber,
            is_trusted: true,
            calls: Vec::new(),
            registers: Vec::new(),
            import: None,
            last_transfer: (0, 0),
            pops,
            suspended: Default::default(),
        }));
        state.leaving = None;
        state.notice_blocks();
        self.note_call_in();
    }

    /// Notes the call of the function that the host has set the guest to enter.
    pub(super) fn note_call_in(&mut self) {
        let Some(watch) = self.call_watch() else { return };
        let sp = self.reg(watch.convention.sp).wrapping_add(self.abi.pushed_by_call());
        self.abandon_calls(sp.saturating_sub(1));
        self.assume_call(self.return_address().map_or(0, CodeAddress::address), sp);
    }

    /// Keeps walks from relying on the calls, whose registers the host is going to overwrite.
    pub fn distrust_calls(&mut self) {
        if let Some(watch) = &mut self.state_mut().calls {
            watch.is_trusted = false;
        }
    }

    /// Forgets the calls made with sp at or below `frame`, whose frames the host has taken away.
    pub fn abandon_calls(&mut self, frame: u64) {
        if let Some(watch) = &mut self.state_mut().calls {
            watch.truncate(watch.calls_from(frame.saturating_add(1)));
            watch.import = None;
        }
    }

    /// Notes a call that the host has made up, as if made with the registers and pc as they are.
    pub fn assume_call(&mut self, return_address: u64, sp: u64) {
        let call = Call::new(return_address, sp, self.pc.address(), self.stops());
        let State { calls, registers, .. } = self.state_mut();
        if let Some(watch) = calls {
            watch.push(call, registers);
        }
    }

    /// Says what the nth call in progress must now leave in a register, whose object has moved.
    pub fn expect_after_call(&mut self, call: usize, register: Reg, word: u64) {
        if let Some(watch) = &mut self.state_mut().calls
            && let Some(nth) = watch.kept.iter().position(|&reg| reg == register)
            && let Some(expected) = watch.registers.get_mut(call * watch.kept.len() + nth)
        {
            *expected = word;
        }
    }

    #[inline]
    pub fn call_watch(&self) -> Option<&CallWatch> {
        self.state().calls.as_deref()
    }

    /// The end of the block that led to the pc, if calls are watched and that block was followed.
    pub fn last_block_watched(&self) -> Option<u64> {
        let (end, to) = self.call_watch()?.last_transfer;
        let arrived = (to == self.pc.address()).then_some(end);
        self.state().leaving.map(|block| block.end).or(arrived)
    }

    /// The first clobber that the watch noted.
    pub fn first_clobber(&self) -> Option<&Clobber> {
        self.state().clobber.as_ref()
    }

    /// The host is serving a call, and has set the pc and sp as they will be after it.
    #[inline]
    pub(super) fn note_import_call(&mut self) {
        let Some(watch) = self.call_watch() else { return };
        let call = (self.pc.address(), self.reg(watch.convention.sp));
        if let Some(watch) = &mut self.state_mut().calls {
            watch.import = Some(call);
        }
    }

    /// Follows the host's way out of an import: a return, an exception, or a jump on into the guest.
    #[inline(always)]
    pub(super) fn follow_host(&mut self) -> Option<Event> {
        let (pc, sp) = (self.pc.address(), self.reg(self.call_watch()?.convention.sp));
        let State { calls, passed_records, stops, .. } = self.state_mut();
        let watch = calls.as_mut()?;
        let (return_address, caller_sp) = watch.import.take()?;
        watch.truncate(watch.calls_from(sp));
        // An import that is reached through a stub or a tail call ends the call that led there.
        if let Some(index) = watch.returning(watch.calls.len(), pc, sp) {
            let call = watch.calls[index];
            watch.truncate(index);
            return call.event_on_return(passed_records, sp);
        }
        if pc == return_address {
            return passed_records.since(*stops, pc).then_some(Event::PassedRecord { popped: 0 });
        }
        self.follow_host_elsewhere(return_address, caller_sp)
    }

    #[inline(never)]
    fn follow_host_elsewhere(&mut self, return_address: u64, caller_sp: u64) -> Option<Event> {
        let sp = self.reg(self.call_watch()?.convention.sp);
        let link = self.abi.link.map(|link| self.reg(link) & !self.abi.mode_bit);
        let State { calls, memory, .. } = self.state_mut();
        let watch = calls.as_mut()?;
        let goes_on = sp < caller_sp || sp == caller_sp && link == Some(return_address);
        // The guest may have come to the import by returning, to a frame that the host built.
        let was_call =
            || memory.image_access(return_address.wrapping_sub(1)).is_some_and(|access| access.execute);
        if goes_on
            && was_call()
            && watch.returning(watch.calls_from(caller_sp), return_address, caller_sp).is_none()
        {
            self.assume_call(return_address, caller_sp);
        } else if let Some(call) = watch.calls.last_mut().filter(|call| call.sp == sp && !goes_on) {
            call.may_be_over = true;
        }
        None
    }
}

/// Follows the step from the block `from` to the one at `address`. Gives a reason to stop there.
#[inline]
pub(super) fn follow(uc: &mut Uc, from: Leaving, address: u64) -> Option<Event> {
    let mut watch = uc.get_data_mut().calls.take()?;
    watch.last_transfer = (from.end, address);
    let event = watch.follow(uc, from, address);
    uc.get_data_mut().calls = Some(watch);
    event
}

impl CallWatch {
    #[inline]
    fn follow(&mut self, uc: &mut Uc, from: Leaving, address: u64) -> Option<Event> {
        let is_call = matches!(from.exit, Exit::Call | Exit::LastCall);
        // A block may be cut short, and a conditional exit may not be taken.
        if from.start < address && address < from.end || address == from.end && is_call {
            return None;
        }
        let sp = read_one(uc, self.convention.sp);
        let live = self.calls_from(sp);
        if let Some(left) = self.calls.get(live..).and_then(<[Call]>::last)
            && !uc.get_data().memory.stack().contains(&left.sp)
        {
            self.suspended.insert(left.sp);
        }
        if !is_call
            && let Some(index) =
                self.returning(live, address, sp).or_else(|| self.unbalanced(uc, from, live, address, sp))
        {
            let call = self.calls[index];
            if self.on_clobber != OnClobber::Ignore || call.sp != sp {
                self.check_return(uc, from, index, sp);
            }
            self.truncate(index);
            return call.event_on_return(&uc.get_data().passed_records, sp);
        }
        self.truncate(live);

        let abi = uc.get_data().isa.abi();
        let left = match abi.link {
            Some(link) => Some(read_one(uc, link) & !abi.mode_bit),
            None => uc.get_data().memory.word(sp),
        };
        let calls = left == Some(from.end) && address != from.end;
        if from.exit == Exit::Untried {
            uc.get_data_mut().exits.learn(from, if calls { Exit::Call } else { Exit::Plain });
        }
        let is_last = from.exit == Exit::LastCall;
        if calls && (is_last || engine::trap_at(uc.get_data(), address).is_none()) {
            let call =
                Call::new(from.end, sp.wrapping_add(abi.pushed_by_call()), address, uc.get_data().stops);
            self.push(Call { is_last, ..call }, registers::read(uc, self.kept_mask));
        } else if matches!(from.exit, Exit::Return | Exit::Jump)
            && !calls
            && address != from.end
            && let Some(call) = self.calls.last_mut().filter(|call| call.sp == sp)
        {
            let state = uc.get_data();
            let is_redirected =
                from.exit == Exit::Return && !call.may_be_over && !state.function_ends.contains(&address);
            let event = state.passed_records.on_return(call, address, sp).filter(|_| is_redirected);
            // With a link register, a function that has no frame may jump on to another.
            call.may_be_over |= from.exit == Exit::Return || abi.link.is_none();
            call.callee = address;
            return event;
        }
        None
    }

    /// The call that returns to `address` with sp elsewhere than it was, other than on another stack.
    fn unbalanced(&self, uc: &Uc, from: Leaving, live: usize, address: u64, sp: u64) -> Option<usize> {
        let stack = uc.get_data().memory.stack();
        let is_it = |&index: &usize| {
            self.calls
                .get(index)
                .is_some_and(|call| call.return_address == address && stack.contains(&call.sp))
        };
        // In a recursive function a plain jump can lead to a return address too.
        let popped = Some(live).filter(|_| matches!(from.exit, Exit::Return | Exit::Jump));
        let pushed = live.checked_sub(1).filter(|_| from.exit == Exit::Return);
        popped.filter(is_it).or(pushed.filter(is_it)).filter(|_| stack.contains(&sp))
    }

    fn check_return(&mut self, uc: &mut Uc, from: Leaving, index: usize, sp: u64) {
        let (call, stack_pointer) = (self.calls[index], self.convention.sp);
        let at = |uc: &Uc| uc.get_data().exits.last_instruction(from);
        if sp > call.sp && self.pops.len() < MAX_POPS && self.pops.iter().all(|pop| pop.at != at(uc)) {
            self.pops.push(Pop { at: at(uc), bytes: sp - call.sp });
        }
        let (keeps_registers, right_sp) = match self.on_clobber {
            OnClobber::Note if uc.get_data().clobber.is_some() => return,
            OnClobber::Note | OnClobber::Repair => (true, sp.max(call.sp)),
            OnClobber::RepairPop(pop) if sp > call.sp && pop.at == at(uc) => (false, call.sp + pop.bytes),
            _ => return,
        };
        let now = registers::read(uc, self.kept_mask);
        let unfilled = RegSet::of_general_bits(now.unfilled());
        let is_kept = |(register, before): (Reg, u64)| now.values[register.index()] == before;
        if sp == right_sp && self.registers(index, unfilled).all(is_kept) {
            return;
        }
        let promised = self.registers(index, unfilled).filter(|_| keeps_registers);
        for (register, before) in promised.chain([(stack_pointer, right_sp)]) {
            let after = read_one(uc, register);
            if after != before {
                let clobber = Clobber { at: at(uc), register, before, after };
                uc.get_data_mut().clobber.get_or_insert(clobber);
                if self.on_clobber != OnClobber::Note {
                    registers::write_one(uc, register, before);
                }
            }
        }
    }
}
