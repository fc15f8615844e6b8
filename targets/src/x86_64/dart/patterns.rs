//! Dart's sequences for x86-64, matched last instruction first.

use super::emit::{CONVENTIONS, ENTRY_POOL, X86_64};
use crate::Reg;
use crate::dart::matching::{Backwards, CounterTail, Matched, Patterns};
use crate::dart::op::{Field, Op};
use crate::dart::{Call, Conventions, Dialect, PoolForm, PoolLayout, PoolLoad};

const PP: Reg = CONVENTIONS.pool.register;
const R11: Reg = CONVENTIONS.scratch;
const RBX: Reg = CONVENTIONS.ic_data;
const DART3_CODE: Reg = Reg(12);
const DART3_SWITCHABLE_TARGET: Reg = Reg(2);

/// `add [count], 2`, directly or through r11.
fn increment(back: &mut Backwards) -> Matched<Field> {
    let is_count = back.count_test();
    let expected = "the addition of 2 to a count in the Array in {}";
    let (count, direct) = back.require(expected, CONVENTIONS.result, |op| match op {
        Op::AddToField(field, Conventions::SMI_ONE) if is_count(field) => Some((field, true)),
        Op::AddRegisterToField(field, R11) if is_count(field) => Some((field, false)),
        _ => None,
    })?;
    if !direct {
        let two = Op::Move(R11, Conventions::SMI_ONE as u64);
        back.expect("`mov {}, 2`", R11, two)?;
    }
    Ok(count)
}

impl Patterns for X86_64 {
    fn pool(&self, dialect: Dialect) -> PoolLayout {
        match dialect {
            Dialect::Dart2013 => CONVENTIONS.pool,
            Dialect::Dart3 => PoolLayout { first_offset: 15, ..CONVENTIONS.pool },
        }
    }

    fn pool_load(&self, back: &mut Backwards) -> Matched<PoolLoad> {
        let end = *back;
        let (to, offset) = back.require("a 64-bit `mov` from [{} + offset]", PP, |op| match op {
            Op::Load(to, field) if field.base == PP && field.width == 8 => Some((to, field.offset)),
            _ => None,
        })?;
        let form = match end.position - back.position {
            ..7 => PoolForm::Disp8,
            _ => PoolForm::Disp32,
        };
        back.loaded(&end, to, offset, form)
    }

    fn counter_tail(&self, back: &mut Backwards) -> Matched<CounterTail> {
        let (end, is_count) = (back.position, back.count_test());
        let clamped = back.take(|op| match op {
            Op::Store(R11, field) if is_count(field) && field.width == 8 => Some(field),
            _ => None,
        });
        let mut max_smi_index = None;
        if clamped.is_some() {
            max_smi_index = Some(back.slot_into(R11)?);
            let skip = Op::JumpUnlessOverflow(end);
            back.expect("a `jno` to just past the store of {}", R11, skip)?;
        }
        let other_field = back.miss("an addition to the count that {} is stored in", R11);
        let count = increment(back)?;
        if clamped.is_some_and(|field| field != count) {
            return Err(other_field);
        }
        Ok(CounterTail { count, saturates: clamped.is_some(), max_smi_index })
    }

    fn call(&self, back: &mut Backwards) -> Matched<Call> {
        let (end, here) = (back.position, *back);
        if back.dialect == Dialect::Dart3 {
            let expected = "`call rcx`, or a call to an entry point of the Code in {}";
            let target = back.require(expected, DART3_CODE, |op| match op {
                Op::CallField(field) if here.is_entry_point(field, DART3_CODE) => Some(DART3_CODE),
                Op::CallRegister(target @ DART3_SWITCHABLE_TARGET) => Some(target),
                _ => None,
            })?;
            return back.call_loads(RBX, target, end);
        }
        back.expect("`call {}`", R11, Op::CallRegister(R11))?;
        let target = back.slot_into(R11)?;
        // An optimised static call is only these two: its descriptor may be an immediate.
        let data = back.slot_into(RBX).ok();
        Ok(Call { range: back.position..end, target, data, target_first: false })
    }

    fn entry_jump(&self, back: &mut Backwards) -> Matched<()> {
        back.expect("the `jmp {}` of an entry jump", R11, Op::JumpRegister(R11))?;
        back.require("a load of r11 from [{} + offset]", ENTRY_POOL, |op| {
            matches!(op, Op::Load(R11, field) if field.base == ENTRY_POOL && field.width == 8).then_some(())
        })
    }
}
