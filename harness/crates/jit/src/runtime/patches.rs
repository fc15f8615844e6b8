//! Changes running code through the patchers, which are given its bytes and one address.

use jitrig_model::finding::Kind;
use jitrig_targets::dart::{self, Dialect, Listing, Pool};
use jitrig_targets::patch::plan::{Memory, PatchError, Plan, Step, Write};
use jitrig_vm::{Guest, Halt, show};

use super::{CodeId, Vm};
use crate::natives::{Heap, Patch};
use crate::objects::{Space, smi};
use crate::settings::Counters;
use crate::value::{Value, trap};

fn memory<'a>(guest: &'a Guest) -> impl Memory + 'a {
    let memory = guest.machine.memory();
    move |address: u64, size: usize| memory.bytes(address, size as u64).map(<[u8]>::to_vec)
}

fn refusal(guest: &Guest, error: impl Into<PatchError>) -> Halt {
    guest.fault_in_import(Kind::PatternMismatch, format!("a patcher refuses: {}", error.into()))
}

impl Vm {
    pub(super) fn apply(&mut self, guest: &mut Guest, plan: Result<Plan, PatchError>) -> Result<(), Halt> {
        self.statistics.patches += 1;
        let plan = plan.map_err(|error| refusal(guest, error))?;
        for step in plan.steps {
            match step {
                Step::Write(Write { address, bytes, .. }) if plan.extents.is_empty() => {
                    self.space(guest).write_bytes(address, &bytes)?
                }
                Step::Write(Write { address, bytes, .. }) => {
                    let written = guest.machine.write_code(address, &bytes);
                    written.ok_or_else(|| refusal(guest, PatchError::Unmapped { address }))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn swap_entry(&mut self, guest: &mut Guest, code: CodeId) -> Result<(), Halt> {
        let code = &self.codes[code];
        let plan = dart::swap_entry(self.unit.isa, &memory(guest), code.patch_point, code.body.end);
        self.apply(guest, plan)
    }

    /// The body of valid code, which no patch changes, and its pool.
    fn listing(&mut self, guest: &Guest, id: CodeId) -> (&Listing, Pool) {
        let (isa, code) = (self.unit.isa, &self.codes[id]);
        let listing = self.listings.entry(id).or_insert_with(|| {
            let bytes = guest.machine.memory().bytes_up_to(code.body.start, code.body.end - code.body.start);
            Listing::new(isa, Dialect::Dart2013, code.body.start, bytes)
        });
        (listing, Pool::new(isa, Dialect::Dart2013, code.pool))
    }

    fn call_at(
        &mut self,
        guest: &Guest,
        code: CodeId,
        return_address: u64,
    ) -> Result<(dart::Call, Pool), Halt> {
        let (listing, pool) = self.listing(guest, code);
        Ok((listing.call(return_address).map_err(|error| refusal(guest, error))?, pool))
    }

    pub(super) fn call_target(
        &mut self,
        guest: &Guest,
        code: CodeId,
        return_address: u64,
    ) -> Result<u64, Halt> {
        let (call, pool) = self.call_at(guest, code, return_address)?;
        call.target(pool, &memory(guest)).map_err(|error| refusal(guest, error))
    }

    /// Invalid code is left alone: it will make no further call.
    pub(super) fn retarget(
        &mut self,
        guest: &mut Guest,
        code: CodeId,
        return_address: u64,
        target: u64,
    ) -> Result<(), Halt> {
        if self.is_invalid(code) {
            return Ok(());
        }
        let (call, pool) = self.call_at(guest, code, return_address)?;
        self.apply(guest, Ok(call.set_target(pool, target)))
    }

    /// Runs one of the natives with which a program patches itself.
    pub(super) fn patch(
        &mut self,
        guest: &mut Guest,
        patch: Patch,
        arguments: &[Value],
    ) -> Result<Value, Halt> {
        let unit = self.unit.clone();
        let mut functions = Vec::new();
        for &argument in arguments.iter().filter(|argument| matches!(argument, Value::Object(_))) {
            let name = self.space(guest).string(argument)?;
            let Some(function) = unit.program.function_named(&name) else {
                trap!("there is no function `{name}`");
            };
            functions.push((function, self.baseline_code(guest, function)?));
        }
        match (patch, &functions[..]) {
            (Patch::ReadCounter | Patch::WriteCounter, &[(_, code)]) => {
                return self.counter(guest, code, arguments);
            }
            (Patch::RetargetCalls | Patch::RebindCalls, &[(caller, code), (from, _), (to, to_code)]) => {
                for id in unit.program.calls(caller, from) {
                    let site = &unit.program.sites[id];
                    let (call, pool) = self.call_at(guest, code, self.codes[code].return_address(site.pc))?;
                    let plan = if patch == Patch::RetargetCalls {
                        Ok(call.set_target(pool, self.codes[to_code].entry))
                    } else {
                        let mut space = Space { guest, statics: &mut self.statics };
                        let data = self.metadata.new_ic_data(&mut space, (id, site), Some((to, 0)))?;
                        call.set_data_and_target(pool, data, unit.stubs.static_call)
                    };
                    self.apply(guest, plan)?;
                }
            }
            (Patch::RedirectEntry, &[(from, code), (to, _)]) => {
                if self.redirects.insert(from, to).is_none() {
                    self.swap_entry(guest, code)?;
                }
            }
            (Patch::RestoreEntry, &[(function, code)]) => {
                if self.redirects.remove(&function).is_some() {
                    self.swap_entry(guest, code)?;
                }
            }
            _ => trap!("expected the names of functions"),
        }
        Ok(Value::Null)
    }

    fn counter(&mut self, guest: &mut Guest, code: CodeId, arguments: &[Value]) -> Result<Value, Halt> {
        let Some(&end) = self.codes[code].counters.get(arguments[1].int()? as usize) else {
            trap!("there is no such edge");
        };
        let (listing, pool) = self.listing(guest, code);
        let counter = listing.edge_counter(end).map_err(|error| refusal(guest, error))?;
        match arguments.get(2).map(|count| count.int()).transpose()? {
            None => {
                let count = counter.read(pool, &memory(guest));
                let count = count.map_err(|error| refusal(guest, error))?;
                if count < 0 && self.unit.settings.counters == Counters::Saturating {
                    let message = format!("a counter that should saturate has wrapped to {count}");
                    let last = show::instruction_ending_at(guest, end).unwrap_or(end);
                    return Err(show::finding_at(guest, Kind::CounterOverflow, last, message).into());
                }
                return Ok(Value::Int(count));
            }
            Some(0) => {
                let plan = counter.reset(pool, &memory(guest));
                self.apply(guest, plan)?;
            }
            Some(count) => {
                let address = counter.address(pool, &memory(guest)).map_err(|error| refusal(guest, error))?;
                self.space(guest).write(address, smi(count))?;
            }
        }
        Ok(Value::Null)
    }
}
