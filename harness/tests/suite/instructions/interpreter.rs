//! Predicts from an instruction's effects what it changes, to what, and from which inputs.

use std::collections::{BTreeMap, BTreeSet};

use jitrig_targets::{
    Bitwise, Comparison, Condition, Effect, Isa, Reg, RegSet, Relation, Source, Sum, Width,
};

use super::forms::Form;
use super::state::{FlagBits, PAGE, State, bits_of};

#[derive(Clone, Copy, Default)]
pub struct Value {
    pub bits: u64,
    /// Which of the bits the effects determine.
    pub known: u64,
    /// The registers whose earlier values it may depend on.
    pub inputs: RegSet,
}

impl Value {
    fn exact(self) -> Option<u64> {
        (self.known == u64::MAX).then_some(self.bits)
    }

    fn new(bits: Option<u64>, inputs: RegSet) -> Value {
        Value { bits: bits.unwrap_or(0), known: if bits.is_some() { u64::MAX } else { 0 }, inputs }
    }
}

pub struct Prediction<'a> {
    isa: Isa,
    before: &'a State,
    pub registers: BTreeMap<Reg, Value>,
    /// Bytes by their offset in the page.
    pub stored: BTreeMap<usize, Value>,
    pub loaded: BTreeSet<usize>,
    /// The first byte of each access.
    pub addresses: Vec<u64>,
    /// Whether it accesses memory at an address that the effects don't determine.
    pub strays: bool,
    /// Whether the instruction's condition holds.
    pub happens: bool,
}

impl<'a> Prediction<'a> {
    pub fn new(form: &Form, before: &'a State) -> Self {
        let (registers, stored, loaded, addresses) = Default::default();
        let mut prediction = Prediction {
            isa: form.isa,
            before,
            registers,
            stored,
            loaded,
            addresses,
            strays: false,
            happens: true,
        };
        prediction.happens =
            form.instruction.condition.is_none_or(|condition| prediction.holds(condition).unwrap());
        if prediction.happens {
            form.instruction.effects().iter().for_each(|effect| prediction.apply(effect));
        }
        prediction
    }

    pub fn value(&self, reg: Reg) -> Value {
        self.registers.get(&reg).copied().unwrap_or_else(|| {
            assert!(!RegSet::TEMPORARIES.contains(reg), "a temporary is read before it is written");
            Value::new((reg != Reg::FLOAT_STATE).then(|| self.before.get(reg)), reg.into())
        })
    }

    fn source(&self, source: Source) -> Option<u64> {
        match source {
            Source::Register(reg) => self.value(reg).exact(),
            Source::Constant(value) => Some(value),
        }
    }

    fn sum(&self, sum: Sum) -> Option<u64> {
        let is_known = sum.reads().iter().all(|reg| self.value(reg).exact().is_some());
        is_known.then(|| sum.evaluate(|reg| self.value(reg).bits))
    }

    fn holds(&self, condition: Condition) -> Option<bool> {
        let relation = match condition {
            Condition::Bits { reg, mask, zero } => {
                return Some((self.value(reg).exact()? & mask == 0) == zero);
            }
            Condition::Flags(relation) => relation,
        };
        let (bits, flags) = (FlagBits::of(self.isa), self.value(Reg::FLAGS).exact()?);
        let [negative, zero, carry, overflow, parity] =
            [bits.negative, bits.zero, bits.carry, bits.overflow, bits.parity].map(|bit| flags & bit != 0);
        let (below, less) = (carry == bits.carry_is_borrow, negative != overflow);
        Some(match relation {
            Relation::Equal => zero,
            Relation::NotEqual => !zero,
            Relation::Below => below,
            Relation::BelowOrEqual => below || zero,
            Relation::Above => !below && !zero,
            Relation::AboveOrEqual => !below,
            Relation::Less => less,
            Relation::LessOrEqual => less || zero,
            Relation::Greater => !less && !zero,
            Relation::GreaterOrEqual => !less,
            Relation::Negative => negative,
            Relation::NotNegative => !negative,
            Relation::Overflow => overflow,
            Relation::NoOverflow => !overflow,
            Relation::Parity => parity,
            Relation::NoParity => !parity,
        })
    }

    /// The flags, and which of them the comparison determines.
    fn compare(&self, left: u64, right: u64, comparison: Comparison, bytes: u8) -> (u64, u64) {
        let (bits, signed, unsigned) = (FlagBits::of(self.isa), Width::signed(bytes), Width::unsigned(bytes));
        let is_subtraction = comparison == Comparison::Subtract;
        let result =
            signed.extend(if is_subtraction { left.wrapping_sub(right) } else { left & right }) as i64;
        let is_less = (signed.extend(left) as i64) < signed.extend(right) as i64;
        let flags = [
            (bits.negative, result < 0),
            (bits.zero, result == 0),
            (bits.carry, (unsigned.extend(left) < unsigned.extend(right)) == bits.carry_is_borrow),
            (bits.overflow, is_less != (result < 0)),
            (bits.parity, (result as u8).count_ones().is_multiple_of(2)),
        ];
        let known = if is_subtraction { u64::MAX } else { bits.negative | bits.zero };
        (flags.iter().map(|&(bit, is_set)| bit * u64::from(is_set)).sum(), known)
    }

    /// The offsets in the page of some bytes, or none if the effects don't say where they are.
    fn offsets(&mut self, address: Option<u64>, bytes: Option<u64>) -> Vec<usize> {
        self.strays |= address.is_none() || bytes.is_none();
        self.addresses.extend(address);
        let (address, bytes) = address.zip(bytes).unwrap_or_default();
        (0..bytes).map(|n| (address.wrapping_add(n) % PAGE) as usize).collect()
    }

    fn load(&mut self, at: usize) -> Value {
        self.loaded.insert(at);
        self.stored
            .get(&at)
            .copied()
            .unwrap_or(Value::new(Some(self.before.memory[at].into()), RegSet::EMPTY))
    }

    fn store(&mut self, offsets: &[usize], value: Option<u64>, unit: u8, inputs: RegSet) {
        for (n, &at) in offsets.iter().enumerate() {
            self.stored
                .insert(at, Value::new(value.map(|value| value >> (8 * (n % usize::from(unit)))), inputs));
        }
    }

    fn apply(&mut self, effect: &Effect) {
        let inputs = effect.reads().iter().fold(RegSet::EMPTY, |inputs, reg| inputs | self.value(reg).inputs);
        let size = |count: Reg, unit: u8| self.value(count).exact().map(|count| count * u64::from(unit));
        let (to, bits, width) = match *effect {
            Effect::Copy { to, from, width } => (to, self.source(from), width),
            Effect::Add { to, sum, width } => (to, self.sum(sum), width),
            Effect::Select { to, condition, then, otherwise, width } => (
                to,
                self.holds(condition).and_then(|holds| self.source(if holds { then } else { otherwise })),
                width,
            ),
            Effect::Mask { to, from, operation, mask, width } => {
                let masked = self.value(from).exact().map(|value| match operation {
                    Bitwise::And => value & mask,
                    Bitwise::Or => value | mask,
                    Bitwise::Xor => value ^ mask,
                });
                (to, masked, width)
            }
            Effect::Load { to, address, width, .. } => {
                let offsets = self.offsets(self.sum(address), Some(width.bytes.into()));
                let start = (!offsets.is_empty()).then_some(0);
                (
                    to,
                    offsets.iter().rev().fold(start, |word, &at| {
                        self.load(at).exact().zip(word).map(|(byte, word)| word << 8 | byte & 0xff)
                    }),
                    width,
                )
            }
            Effect::Scan { to, at, count, unit } => {
                let offsets = self.offsets(self.value(at).exact(), size(count, unit));
                self.loaded.extend(offsets);
                (to, None, Width::FULL)
            }
            Effect::Compute { to, .. } => {
                return self.registers.extend(to.iter().map(|to| (to, Value::new(None, inputs))));
            }
            Effect::Compare { left, right, comparison, bytes } => {
                // ARM's `tst` keeps the flags that the effect promises nothing of.
                let keeps_some = self.isa == Isa::Arm && comparison == Comparison::And;
                let inputs = if keeps_some { inputs | self.value(Reg::FLAGS).inputs } else { inputs };
                let operands = self.source(left).zip(self.source(right));
                let (bits, known) =
                    operands.map_or((0, 0), |(left, right)| self.compare(left, right, comparison, bytes));
                return self.registers.extend([(Reg::FLAGS, Value { bits, known, inputs })]);
            }
            Effect::Store { from, address, bytes, .. } => {
                let offsets = self.offsets(self.sum(address), Some(bytes.into()));
                return self.store(&offsets, self.source(from), bytes, inputs);
            }
            Effect::Block { to, from, fill, count, unit } => {
                let bytes = size(count, unit);
                let offsets = self.offsets(self.value(to).exact(), bytes);
                let Some(from) = from else {
                    return self.store(
                        &offsets,
                        fill.and_then(|fill| self.value(fill).exact()),
                        unit,
                        inputs,
                    );
                };
                let sources = self.offsets(self.value(from).exact(), bytes);
                for (to, from) in offsets.chunks(unit.into()).zip(sources.chunks(unit.into())) {
                    let bytes: Vec<_> = from.iter().map(|&at| Value { inputs, ..self.load(at) }).collect();
                    self.stored.extend(to.iter().copied().zip(bytes));
                }
                return;
            }
            Effect::Fence(_) | Effect::Cache(..) | Effect::Unknown => return,
        };
        let kept = if RegSet::TEMPORARIES.contains(to) { u64::MAX } else { bits_of(self.isa, to) };
        self.registers.insert(to, Value::new(bits.map(|bits| width.extend(bits) & kept), inputs));
    }
}
