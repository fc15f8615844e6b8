//! One trial of each sequence: emit, run, decode, patch, run again.

use std::slice::from_ref;

use jitrig_model::error::Error;
use jitrig_model::finding::Kind;
use jitrig_targets::dart::{self, CallKind, Conventions, Counter};
use jitrig_targets::{CodeAddress, Isa, Reg};
use jitrig_vm::machine::Limits;

use super::bench::{Bench, Halt, OBJECTS, START, Tried, agree, agree_hex, found};
use super::{Patcher, Refusal};

/// Slots that a sequence may use past its index: a call's target and function, or the largest Smi.
const EXTRA_SLOTS: u32 = 3;
/// Two call targets. A run ends on arriving, so there is no code there.
const OLD_TARGET: u64 = START - 0x400;
const NEW_TARGET: u64 = START - 0x200;
/// Two tagged pointers.
const OBJECT: u64 = OBJECTS + Conventions::HEAP_TAG;
const OTHER_OBJECT: u64 = OBJECT + 0x100;
/// Room for a veneer, within the shortest branch's reach.
const VENEER: std::ops::Range<u64> = START + 64..START + 80;

pub(super) struct Trials<'a> {
    pub patcher: &'a dyn Patcher,
    pub isa: Isa,
    pub limits: Limits,
}

/// What must come of retargeting a branch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Retargeting {
    Arrives,
    IsRefused,
    ArrivesByVeneer,
}

fn loads_slot(bench: &Bench, index: u32) -> Tried {
    match bench.slots_loaded.first() {
        Some(&slot) => agree("the slot that the processor loads", slot, index),
        None => found(Kind::WrongResult, "the processor loads no slot of the pool"),
    }
}

impl Trials<'_> {
    fn bench(&self, code: &[u8], index: u32) -> Tried<Bench> {
        Bench::new(self.isa, code, index + EXTRA_SLOTS, self.limits)
    }

    pub fn pool_load(&self, code: &[u8], index: u32, register: Reg) -> Tried {
        let mut bench = self.bench(code, index)?;
        bench.set_slot(index, OBJECT);
        let decoded = self.patcher.pool_index(&bench.guest, bench.end)?;
        bench.run_through()?;
        loads_slot(&bench, index)?;
        let name = self.isa.abi().name(register);
        agree_hex(&format!("the value in {name}"), bench.reg(register), OBJECT)?;
        if decoded != index {
            let message = format!("the decoder answers {decoded}, but the processor loads {index}");
            return found(Kind::WrongResult, message);
        }
        bench.expect_refusal(|guest, end| self.patcher.pool_index(guest, end))
    }

    pub fn edge_counter(&self, code: &[u8], index: u32) -> Tried {
        let mut bench = self.bench(code, index)?;
        let (abi, max_smi, end) = (self.isa.abi(), bench.roles.max_smi(), bench.end);
        let count_at = OBJECT.wrapping_add_signed(bench.roles.element_offset(0));
        let count = |bench: &Bench| abi.signed(bench.word(count_at)) >> 1;
        let read = |bench: &Bench| self.patcher.read_counter(&bench.guest, end);
        bench.set_slot(index, OBJECT);
        bench.set_slot(index + 1, max_smi);
        agree("the patcher's count before any pass", read(&bench)?, 0)?;
        for passes in 1..=2 {
            bench.run_through()?;
            loads_slot(&bench, index)?;
            agree("the count in memory", count(&bench), passes)?;
            agree("the patcher's count", read(&bench)?, passes)?;
        }

        bench.set_word(count_at, max_smi - Conventions::SMI_ONE as u64);
        let largest = count(&bench) + 1;
        for _ in 0..2 {
            bench.run_through()?;
            if count(&bench) < 0 {
                let message = format!("the count wraps from {largest} to {}", count(&bench));
                return found(Kind::CounterOverflow, message);
            }
            agree("the count at its limit", count(&bench), largest)?;
        }
        agree("the patcher's count at the limit", read(&bench)?, largest)?;

        bench.patch(&[], |guest| self.patcher.reset_counter(guest, end))?;
        bench.run_through()?;
        agree("the count one pass after a reset", count(&bench), 1)?;
        bench.expect_refusal(|guest, end| self.patcher.read_counter(guest, end))
    }

    /// The data is in slot `index`, and the target in the next.
    pub fn call(&self, code: &[u8], index: u32, has_ic_data: bool) -> Tried {
        let mut bench = self.bench(code, index)?;
        let (patcher, end) = (self.patcher, bench.end);
        let data_register = match has_ic_data {
            true => bench.roles.ic_data,
            false => bench.roles.descriptor,
        };
        let calls = |bench: &mut Bench, target, data| {
            let decoded = patcher.call_target(&bench.guest, end)?;
            agree_hex("the address that is called", bench.run(START)?, target)?;
            let returns_to = bench.machine().return_address().map_or(0, CodeAddress::address);
            agree_hex("the return address", returns_to, end)?;
            agree_hex("the data that is passed", bench.reg(data_register), data)?;
            agree_hex("the target that the patcher reads", decoded, target)?;
            if has_ic_data {
                let decoded = patcher.ic_data(&bench.guest, end)?;
                agree_hex("the ICData that the patcher reads", decoded, data)?;
            }
            Ok::<_, Halt>(())
        };
        bench.set_slot(index, OBJECT);
        bench.set_slot(index + 1, OLD_TARGET);
        calls(&mut bench, OLD_TARGET, OBJECT)?;
        bench.patch(&[], |guest| patcher.set_call_target(guest, end, NEW_TARGET))?;
        calls(&mut bench, NEW_TARGET, OBJECT)?;
        if has_ic_data {
            bench.patch(&[], |guest| patcher.set_ic_data(guest, end, OTHER_OBJECT))?;
            calls(&mut bench, NEW_TARGET, OTHER_OBJECT)?;
        }
        bench.expect_refusal(|guest, end| patcher.call_target(guest, end))
    }

    /// Code to overwrite, longer than any patch: two counters on the Array in slot 0.
    fn body(&self) -> Tried<dart::Sequence> {
        let counter = dart::emitter(self.isa).edge_counter(0, Counter::Wrapping)?;
        Ok(counter.clone().then(counter))
    }

    pub fn entry_jump(&self) -> Tried {
        const TARGET_SLOT: u32 = 1;
        let jump = dart::emitter(self.isa).entry_jump(NEW_TARGET, TARGET_SLOT)?;
        let body = self.body()?;
        let buffer = START + body.size();
        let extents = [START..START + jump.size(), buffer..buffer + jump.size()];
        let code = body.then(jump).assemble(self.isa, START)?;
        let mut bench = self.bench(&code, TARGET_SLOT)?;
        bench.end = buffer;
        bench.set_slot(0, OBJECT);
        bench.set_slot(TARGET_SLOT, NEW_TARGET);
        for _ in 0..2 {
            bench.run_through()?;
            bench.patch(&extents, |guest| self.patcher.swap_entry(guest, START, buffer))?;
            agree_hex("where the swapped entry leads", bench.run(START)?, NEW_TARGET)?;
            bench.patch(&extents, |guest| self.patcher.swap_entry(guest, START, buffer))?;
            if bench.guest.read(START, code.len())? != code {
                return found(Kind::WrongResult, "a second swap does not restore the code");
            }
        }
        Ok(())
    }

    pub fn lazy_deopt(&self) -> Tried {
        let emitter = dart::emitter(self.isa);
        let call = emitter.call(CallKind::Ic { ic_data: 1 }, 2)?;
        let return_address = START + call.size();
        let code = call.then(self.body()?).assemble(self.isa, START)?;
        let mut bench = self.bench(&code, 2)?;
        let (jump, result) = (bench.end, bench.roles.result);
        let site = return_address..return_address + emitter.lazy_deopt_call(START, jump).size();
        bench.set_slot(0, OBJECT);
        bench.set_slot(2, OLD_TARGET);
        // The code after the call runs once first, so that stale translations would show.
        bench.run(return_address)?;
        agree_hex("the address that is called", bench.run(START)?, OLD_TARGET)?;
        bench.patch(from_ref(&site), |guest| self.patcher.lazy_deopt(guest, return_address, jump))?;
        bench.machine().set_reg(result, OTHER_OBJECT);
        bench.machine().leave_function();
        let resumed = bench.machine().pc().address();
        agree_hex("where the resumed frame goes", bench.run(resumed)?, jump)?;
        let returns_to = bench.machine().return_address().map_or(0, CodeAddress::address);
        agree_hex("the lazy-deopt call's return address", returns_to, site.end)?;
        agree_hex("the suspended call's result", bench.reg(result), OTHER_OBJECT)
    }

    /// `code` is one branch, which is taken if overflow is clear and the result register is 1.
    pub fn branch(&self, code: &[u8], distance: i64, wanted: Retargeting) -> Tried {
        let mut bench = self.bench(code, 0)?;
        let target = self.isa.abi().truncate(START.wrapping_add_signed(distance));
        let veneer = (wanted == Retargeting::ArrivesByVeneer).then_some(VENEER);
        bench.spare = veneer.clone().unwrap_or_default();
        let extents = [START..bench.end, bench.spare.clone()];
        if target == bench.end || extents.iter().any(|extent| extent.contains(&target)) {
            let cause = format!("a target {distance} bytes away is in or next to the code itself");
            return Err(Error::new(cause).into());
        }
        let mut refused = false;
        bench.patch(&extents, |guest| {
            let veneer = veneer.map(|room| room.start);
            match self.patcher.retarget(guest, START, target, veneer) {
                Err(Refusal::OutOfReach(_)) if wanted == Retargeting::IsRefused => refused = true,
                other => other?,
            }
            Ok(())
        })?;
        let changed = bench.guest.read(START, code.len())? != code;
        match (refused, changed) {
            (true, true) => return found(Kind::BranchRange, "the patcher refuses, yet writes"),
            (true, false) => return Ok(()),
            _ => {}
        }
        let result = bench.roles.result;
        bench.machine().set_reg(result, 1);
        match bench.run(START) {
            Err(Halt::Found(_)) | Ok(_) if wanted == Retargeting::IsRefused => {
                found(Kind::BranchRange, "the patcher accepts a target that is out of reach")
            }
            Ok(arrived) if arrived == bench.end && changed => {
                let cause = "the branch is not taken: test for no overflow, or a result register of 1";
                Err(Error::new(cause).into())
            }
            arrived => agree_hex("where the branch goes", arrived?, target),
        }
    }
}
