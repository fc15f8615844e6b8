//! Dart's sequences for ARM, matched last instruction first.

use super::emit::{Arm, CONVENTIONS};
use crate::Reg;
use crate::dart::matching::{Backwards, CounterTail, Matched, Patterns};
use crate::dart::op::{Addition, Op};
use crate::dart::{Call, Conventions, Dialect, PoolForm, PoolLayout, PoolLoad};

const IP: Reg = CONVENTIONS.scratch;
const LR: Reg = CONVENTIONS.call_target;
const DART3_POOL: Reg = Reg(5);
const DART3_CODE: Reg = Reg(6);
const DART3_IC_DATA: Reg = Reg(9);

/// The slot of a call's data, or `None` for an object that is loaded as a constant.
fn call_data(back: &mut Backwards) -> Matched<Option<u32>> {
    let mut object_into = |register| {
        if back.attempt(|back| back.constant(register)).is_ok() {
            return Ok(None);
        }
        back.slot_into(register).map(Some)
    };
    object_into(CONVENTIONS.ic_data).or_else(|miss| object_into(CONVENTIONS.descriptor).map_err(|_| miss))
}

impl Patterns for Arm {
    fn pool(&self, dialect: Dialect) -> PoolLayout {
        match dialect {
            Dialect::Dart2013 => CONVENTIONS.pool,
            Dialect::Dart3 => PoolLayout { register: DART3_POOL, first_offset: 7, ..CONVENTIONS.pool },
        }
    }

    fn pool_load(&self, back: &mut Backwards) -> Matched<PoolLoad> {
        let (end, pp) = (*back, back.pool.register);
        let expected = "an `ldr` from {} or from its own destination";
        let (rd, field) = back.require(expected, pp, |op| match op {
            Op::Load(rd, field) if field.base == pp || field.base == rd => Some((rd, field)),
            _ => None,
        })?;
        if field.base == pp {
            return back.loaded(&end, rd, field.offset, PoolForm::Direct);
        }
        let from_pp = |op: Op| op.pointer_addition(rd, 4).filter(|&(from, _)| from == pp);
        if let Some((_, high)) = back.take(from_pp) {
            return back.loaded(&end, rd, high + field.offset, PoolForm::Add);
        }
        let add = Op::AddRegisters { to: rd, left: pp, right: rd };
        back.expect("`add {}, pp, #offset` or `add {}, pp, {}`", rd, add)?;
        let (high, form) = match back.constant(rd)? {
            (high, 0) => (high, PoolForm::Move16),
            (high, _) => (high, PoolForm::Move32),
        };
        back.loaded(&end, rd, high as i64 + field.offset, form)
    }

    fn counter_tail(&self, back: &mut Backwards) -> Matched<CounterTail> {
        let (rt, count) = back.count_store(&CONVENTIONS)?;
        let saturates = back.accept(Op::MoveOnOverflow(rt, CONVENTIONS.max_smi()));
        let add = |sets_flags| {
            Op::Add(Addition { to: rt, from: rt, value: Conventions::SMI_ONE, width: 4, sets_flags })
        };
        let flags_optional = back.dialect == Dialect::Dart3 && !saturates;
        if !(flags_optional && back.accept(add(false))) {
            back.expect("`adds {}, {}, #2`", rt, add(true))?;
        }
        back.expect("the load of the count into {}", rt, Op::Load(rt, count))?;
        Ok(CounterTail { count, saturates, max_smi_index: None })
    }

    fn call(&self, back: &mut Backwards) -> Matched<Call> {
        let (end, here) = (back.position, *back);
        back.expect("`blx {}`", LR, Op::CallRegister(LR))?;
        if back.dialect == Dialect::Dart3 {
            let through_code = back.take(|op| match op {
                Op::Load(LR, field) if here.is_entry_point(field, DART3_CODE) => Some(DART3_CODE),
                _ => None,
            });
            return back.call_loads(DART3_IC_DATA, through_code.unwrap_or(LR), end);
        }
        let target = back.slot_into(LR)?;
        let data = call_data(back)?;
        Ok(Call { range: back.position..end, target, data, target_first: false })
    }

    fn entry_jump(&self, back: &mut Backwards) -> Matched<()> {
        back.expect("the `bx {}` of an entry jump", IP, Op::JumpRegister(IP))?;
        back.constant(IP).map(drop)
    }
}
