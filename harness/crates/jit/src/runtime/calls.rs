//! Calls that stop in the runtime on their way to the callee.

use jitrig_targets::dart;
use jitrig_vm::{Guest, Halt};

use super::{CodeId, Vm};
use crate::bytecode::{ClassId, FunctionId, MAX_POLYMORPHISM, Op, SiteId};
use crate::code::{Descriptor, Purpose};
use crate::natives::Heap;
use crate::objects::Space;
use crate::value::trap;

impl Vm {
    fn call_site(&self, site: Descriptor) -> Result<SiteId, Halt> {
        match self.unit.program.functions[site.function].code[site.pc] {
            Op::Call(id) => Ok(id),
            _ => trap!("a call is made where the program has none"),
        }
    }

    /// The receiver's class, and its method.
    fn look_up(&mut self, guest: &mut Guest, id: SiteId) -> Result<(ClassId, FunctionId), Halt> {
        let program = self.unit.program.clone();
        let site = &program.sites[id];
        let receiver = self.operands(guest, site.arguments)?[0];
        let class = self.space(guest).class_of(receiver)?;
        let is_known = usize::from(class.0) < program.classes.len();
        match is_known.then(|| program.method(class, &site.selector)).flatten() {
            Some(method) => Ok((class, method)),
            None => trap!("the receiver has no method `{}`", site.selector),
        }
    }

    /// Makes the call again, to `target`.
    fn resume_call(&self, guest: &mut Guest, target: u64) {
        guest.spoil_registers(self.clobbers());
        let (abi, machine) = (self.unit.isa.abi(), &mut guest.machine);
        let return_address = machine.pc().address();
        match abi.link {
            Some(link) => machine.set_reg(link, return_address),
            None => {
                let sp = machine.reg(abi.sp) - abi.word;
                machine.set_reg(abi.sp, sp);
                machine.memory_mut().set_word(sp, return_address);
            }
        }
        machine.jump(target);
    }

    /// Adds the receiver's class to the cache that lacked it, and has the stub try again.
    pub(super) fn miss(&mut self, guest: &mut Guest, site: Descriptor) -> Result<(), Halt> {
        let (unit, id) = (self.unit.clone(), self.call_site(site)?);
        let (class, target) = self.look_up(guest, id)?;
        self.baseline_code(guest, target)?;
        let mut space = Space { guest, statics: &mut self.statics };
        let checks = self.metadata.inline_cache(&space, id)?.0.len();
        let mut stub = unit.stubs.megamorphic;
        if checks <= MAX_POLYMORPHISM {
            self.metadata.add_check(&mut space, id, class, target)?;
            stub = unit.stubs.inline_cache;
        }
        if checks >= MAX_POLYMORPHISM {
            self.metadata.add_megamorphic(&mut space, (id, &unit.program.sites[id]), class, target)?;
        }
        if checks == MAX_POLYMORPHISM {
            self.statistics.megamorphic += 1;
            for code in 0..self.codes.len() {
                let shares_cache = |other: &Descriptor| {
                    (other.purpose, other.function, other.pc) == (site.purpose, site.function, site.pc)
                };
                let calls = self.codes[code].descriptors.iter().filter(|(_, other)| shares_cache(other));
                for address in calls.map(|(&address, _)| address).collect::<Vec<_>>() {
                    self.retarget(guest, code, address, unit.stubs.megamorphic)?;
                }
            }
        }
        self.resume_call(guest, stub);
        guest.machine.set_reg(dart::conventions(unit.isa).ic_data, self.metadata.ic_data(id));
        Ok(())
    }

    /// Finds the callee's current code. A direct call is patched to go there from now on.
    pub(super) fn link(&mut self, guest: &mut Guest, code: CodeId, site: Descriptor) -> Result<(), Halt> {
        let id = self.call_site(site)?;
        let callee = match (site.purpose, self.unit.program.sites[id].callee) {
            (Purpose::Call(Some(callee)), _) => callee,
            (_, Some(_)) => self.static_callee(guest, code, id)?,
            (_, None) => self.look_up(guest, id)?.1,
        };
        let entry = self.current_entry(guest, self.redirects.get(&callee).copied().unwrap_or(callee))?;
        if site.purpose == Purpose::Call(Some(callee)) {
            self.retarget(guest, code, guest.machine.pc().address(), entry)?;
        }
        self.resume_call(guest, entry);
        Ok(())
    }

    /// What the static call that is being made now calls, after any patch to it.
    fn static_callee(&mut self, guest: &mut Guest, code: CodeId, id: SiteId) -> Result<FunctionId, Halt> {
        if !self.redirects.is_empty() {
            let target = self.call_target(guest, code, guest.machine.pc().address())?;
            if let Some(retargeted) = self.codes.iter().find(|code| code.entry == target) {
                return Ok(retargeted.function);
            }
        }
        let space = Space { guest, statics: &mut self.statics };
        Ok(self.metadata.inline_cache(&space, id)?.0[0].target)
    }
}
