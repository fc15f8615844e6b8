//! Dart's sequences for ARM64, matched last instruction first.

use super::emit::{Arm64, CONVENTIONS};
use crate::Reg;
use crate::dart::matching::{Backwards, CounterTail, Matched, Patterns};
use crate::dart::op::{Addition, Field, Op};
use crate::dart::{Call, Conventions, Dialect, PoolForm, PoolLayout, PoolLoad};

const PP: Reg = CONVENTIONS.pool.register;
const X16: Reg = CONVENTIONS.scratch;
const X17: Reg = Reg(17);
const LR: Reg = Reg(30);
const DART3_CODE: Reg = Reg(24);

/// A field's offset from the pool pointer, following its base back through one `add`, or two.
fn pool_offset(back: &mut Backwards, field: Field, two_adds: bool) -> Matched<(i64, PoolForm)> {
    if field.base == PP {
        return Ok((field.offset, PoolForm::Direct));
    }
    let add_from = |source| {
        move |op: Op| {
            let (from, value) = op.pointer_addition(field.base, 8)?;
            (from == source).then_some(value)
        }
    };
    let low = two_adds.then(|| back.take(add_from(field.base))).flatten();
    let high = back.require("`add {}, x27, #offset`", field.base, add_from(PP))?;
    Ok((high + low.unwrap_or(0) + field.offset, PoolForm::Add))
}

/// The slot of a call's data. An odd constant is pooled without its low bit, which `orr` restores.
fn call_data(back: &mut Backwards) -> Matched<u32> {
    let mut object_into = |register| {
        back.attempt(|back| {
            back.accept(Op::SetTag(register));
            back.slot_into(register)
        })
    };
    object_into(CONVENTIONS.ic_data).or_else(|miss| object_into(CONVENTIONS.descriptor).map_err(|_| miss))
}

impl Patterns for Arm64 {
    fn pool(&self, dialect: Dialect) -> PoolLayout {
        match dialect {
            Dialect::Dart2013 => CONVENTIONS.pool,
            Dialect::Dart3 => PoolLayout { first_offset: 16, ..CONVENTIONS.pool },
        }
    }

    fn pool_load(&self, back: &mut Backwards) -> Matched<PoolLoad> {
        let end = *back;
        match back.take(Some) {
            Some(Op::Load(xd, field)) if field.width == 8 && [PP, xd].contains(&field.base) => {
                let (offset, form) = pool_offset(back, field, false)?;
                back.loaded(&end, xd, offset, form)
            }
            Some(Op::LoadIndexed { to, base, index }) if base == PP && index == to && to != PP => {
                match back.constant(to)? {
                    (offset, 0) => back.loaded(&end, to, offset as i64, PoolForm::Move16),
                    (offset, _) => back.loaded(&end, to, offset as i64, PoolForm::Move32),
                }
            }
            Some(Op::LoadPair(first, second, field)) if back.dialect == Dialect::Dart3 => {
                let (offset, form) = pool_offset(back, field, true)?;
                Ok(PoolLoad { second: Some(second), ..back.loaded(&end, first, offset, form)? })
            }
            _ => Err(end.miss("an `ldr` from {} or from its own destination", PP)),
        }
    }

    fn counter_tail(&self, back: &mut Backwards) -> Matched<CounterTail> {
        let (xt, count) = back.count_store(&CONVENTIONS)?;
        let saturates = back.accept(Op::SelectOnOverflow { to: xt, then: xt, otherwise: X17 });
        let add = Addition {
            to: if saturates { X17 } else { xt },
            from: xt,
            value: Conventions::SMI_ONE,
            width: count.width,
            sets_flags: saturates,
        };
        // The low half of a whole addition is the 32-bit one.
        if !back.accept(Op::Add(Addition { width: 8, ..add })) {
            back.expect("the addition of 2 to the count in {}", xt, Op::Add(add))?;
        }
        back.expect("the load of the count into {}", xt, Op::Load(xt, count))?;
        Ok(CounterTail { count, saturates, max_smi_index: None })
    }

    fn call(&self, back: &mut Backwards) -> Matched<Call> {
        let (end, here) = (back.position, *back);
        if back.dialect == Dialect::Dart3 {
            back.expect("`blr {}`", LR, Op::CallRegister(LR))?;
            let through_code = back.take(|op| match op {
                Op::Load(LR, field) if here.is_entry_point(field, DART3_CODE) => Some(DART3_CODE),
                _ => None,
            });
            return back.call_loads(CONVENTIONS.ic_data, through_code.unwrap_or(LR), end);
        }
        back.expect("`blr {}`", X16, Op::CallRegister(X16))?;
        let target = back.slot_into(X16)?;
        let data = Some(call_data(back)?);
        Ok(Call { range: back.position..end, target, data, target_first: false })
    }

    fn entry_jump(&self, back: &mut Backwards) -> Matched<()> {
        back.expect("the `br {}` of an entry jump", X16, Op::JumpRegister(X16))?;
        back.constant(X16).map(drop)
    }
}
