//! Matching backwards from a sequence's end, so that counters and calls share one decoder of pool
//! loads. Each ISA's `patterns` supplies the instructions.

use super::op::{Field, Op, Placed};
use super::{Call, Conventions, Dialect, EdgeCounter, PoolForm, PoolLayout, PoolLoad};
use crate::{Isa, Reg};

/// One ISA's patterns. Each consumes its sequence from the end.
pub(crate) trait Patterns {
    fn pool(&self, dialect: Dialect) -> PoolLayout;
    fn pool_load(&self, back: &mut Backwards) -> Matched<PoolLoad>;
    fn counter_tail(&self, back: &mut Backwards) -> Matched<CounterTail>;
    fn call(&self, back: &mut Backwards) -> Matched<Call>;
    fn entry_jump(&self, back: &mut Backwards) -> Matched<()>;
}

pub(crate) fn patterns(isa: Isa) -> &'static dyn Patterns {
    isa.target().dart_patterns
}

/// The part of an edge counter after its Array is loaded.
pub(crate) struct CounterTail {
    pub count: Field,
    pub saturates: bool,
    pub max_smi_index: Option<u32>,
}

/// A mismatch before it is put into words, which a scan never needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Miss {
    /// The wrong instruction; `None` if the code ran out.
    pub address: Option<u64>,
    /// `{}` stands for `register`.
    pub expected: &'static str,
    pub register: Reg,
}

pub(crate) type Matched<T> = Result<T, Miss>;

/// A cursor that gives up instructions last to first.
#[derive(Clone, Copy)]
pub(crate) struct Backwards<'a> {
    isa: Isa,
    pub dialect: Dialect,
    pub pool: PoolLayout,
    rest: &'a [Placed],
    /// The start of what has been consumed.
    pub position: u64,
}

impl<'a> Backwards<'a> {
    /// A cursor at the end of `code`, which has no gaps.
    pub fn new(isa: Isa, dialect: Dialect, code: &'a [Placed]) -> Self {
        Backwards {
            isa,
            dialect,
            pool: dialect.pool(isa),
            rest: code,
            position: code.last().map_or(0, |last| last.end),
        }
    }

    /// Consumes the previous instruction if `read` makes something of it.
    pub fn take<T>(&mut self, read: impl FnOnce(Op) -> Option<T>) -> Option<T> {
        let (last, rest) = self.rest.split_last()?;
        let value = read(last.op)?;
        (self.rest, self.position) = (rest, last.address);
        Some(value)
    }

    /// Like `take`, but the instruction is required.
    pub fn require<T>(
        &mut self,
        expected: &'static str,
        register: Reg,
        read: impl FnOnce(Op) -> Option<T>,
    ) -> Matched<T> {
        self.take(read).ok_or_else(|| self.miss(expected, register))
    }

    pub fn accept(&mut self, wanted: Op) -> bool {
        self.take(|op| (op == wanted).then_some(())).is_some()
    }

    pub fn expect(&mut self, expected: &'static str, register: Reg, wanted: Op) -> Matched<()> {
        self.require(expected, register, |op| (op == wanted).then_some(()))
    }

    /// Blames the previous instruction.
    pub fn miss(&self, expected: &'static str, register: Reg) -> Miss {
        Miss { address: self.rest.last().map(|placed| placed.address), expected, register }
    }

    /// Runs a pattern, and consumes nothing if it fails.
    pub fn attempt<T>(&mut self, pattern: impl FnOnce(&mut Self) -> Matched<T>) -> Matched<T> {
        let before = *self;
        pattern(self).inspect_err(|_| *self = before)
    }

    /// A constant built in `register` by a move and the moves of parts that follow it.
    /// Gives the value and the number of parts.
    pub fn constant(&mut self, register: Reg) -> Matched<(u64, u32)> {
        let (mut value, mut known, mut parts) = (0, 0, 0);
        while let Some((part, shift)) = self.take(|op| match op {
            Op::MovePart { to, value, shift } if to == register && known >> shift & 1 == 0 => {
                Some((value, shift))
            }
            _ => None,
        }) {
            value |= part << shift;
            known |= 0xffff_u64 << shift;
            parts += 1;
        }
        let first = self.require("a 16-bit move into {}", register, |op| match op {
            Op::Move(to, value) if to == register => Some(value),
            _ => None,
        })?;
        Ok((value | first & !known, parts))
    }

    /// The load that runs from here to where `end` stands, if `offset` is a slot's.
    pub fn loaded(&self, end: &Self, register: Reg, offset: i64, form: PoolForm) -> Matched<PoolLoad> {
        let index = self.pool.index(offset);
        Ok(PoolLoad {
            range: self.position..end.position,
            register,
            index: index.ok_or_else(|| end.miss("a load of a whole pool slot into {}", register))?,
            second: None,
            form,
        })
    }

    pub fn pool_load(&mut self) -> Matched<PoolLoad> {
        patterns(self.isa).pool_load(self)
    }

    /// The slot that a load puts in `register`. Consumes nothing if there is none.
    pub fn slot_into(&mut self, register: Reg) -> Matched<u32> {
        let elsewhere = self.miss("a pool load into {}", register);
        self.attempt(|back| match back.pool_load() {
            Ok(load) if load.register == register && load.second.is_none() => Ok(load.index),
            // A load that goes wrong further back has a better story to tell.
            Err(miss) if miss.address != elsewhere.address => Err(miss),
            _ => Err(elsewhere),
        })
    }

    /// The loads of a call's data and target in either order, or as a pair.
    pub fn call_loads(&mut self, data: Reg, target: Reg, end: u64) -> Matched<Call> {
        let neither = self.miss("a pool load of the call's data or its target, {}", target);
        let last = self.pool_load()?;
        let target_first = last.second.unwrap_or(last.register) == data;
        let order = match target_first {
            true => (target, data),
            false => (data, target),
        };
        let (first, second) = match last.second {
            Some(second) if (last.register, second) == order => {
                (last.index, last.index.checked_add(1).ok_or(neither)?)
            }
            None if last.register == order.1 => (self.slot_into(order.0)?, last.index),
            _ => return Err(neither),
        };
        Ok(Call {
            range: self.position..end,
            target: if target_first { first } else { second },
            data: Some(if target_first { second } else { first }),
            target_first,
        })
    }

    pub fn call(&mut self) -> Matched<Call> {
        patterns(self.isa).call(self)
    }

    pub fn entry_jump(&mut self) -> Matched<()> {
        patterns(self.isa).entry_jump(self)
    }

    pub fn edge_counter(&mut self) -> Matched<EdgeCounter> {
        let end = self.position;
        let tail = patterns(self.isa).counter_tail(self)?;
        let index = self.slot_into(tail.count.base)?;
        Ok(EdgeCounter {
            range: self.position..end,
            index,
            offset: tail.count.offset,
            width: tail.count.width,
            saturates: tail.saturates,
            max_smi_index: tail.max_smi_index,
        })
    }

    /// A test of whether a field is where an edge counter keeps its count.
    pub fn count_test(&self) -> impl Fn(Field) -> bool + use<> {
        /// Element 0 where a header word and two compressed pointers come first.
        const COMPRESSED_FIRST: i64 = 15;
        let (roles, dialect) = (super::conventions(self.isa), self.dialect);
        move |field| {
            let (width, first) = (i64::from(field.width), roles.element_offset(0));
            let whole_word = u64::from(field.width) == roles.pool.word;
            let is_element = |first| field.offset >= first && (field.offset - first) % width == 0;
            field.base == roles.result
                && match dialect {
                    Dialect::Dart2013 => whole_word && field.offset == first,
                    Dialect::Dart3 if whole_word => is_element(first),
                    Dialect::Dart3 => width == 4 && is_element(COMPRESSED_FIRST),
                }
        }
    }

    /// The store that ends a counter on ARM and ARM64. Dart 3 counts in other registers too.
    pub fn count_store(&mut self, roles: &Conventions) -> Matched<(Reg, Field)> {
        let (is_count, any_register) = (self.count_test(), self.dialect == Dialect::Dart3);
        let expected = "the store of a count into the Array in {}";
        self.require(expected, roles.result, |op| match op {
            Op::Store(from, field) if is_count(field) && from != field.base => {
                (any_register || from == roles.scratch).then_some((from, field))
            }
            _ => None,
        })
    }

    /// Whether a field is one of the four entry points of the Code object in `code`.
    pub fn is_entry_point(&self, field: Field, code: Reg) -> bool {
        let roles = super::conventions(self.isa);
        field.base == code
            && u64::from(field.width) == self.pool.word
            && (1..=4).any(|word| field.offset == roles.field_offset(word))
    }
}
