//! Structural comparison and hashing, with the results that OCaml's runtime gives.

use std::cmp::Ordering;
use std::collections::VecDeque;

use jitrig_vm::Halt;
use jitrig_vm::machine::Event;

use super::call::{Call, Primitive, Served};
use super::statics::Boxed;
use super::values::{Header, int, is_int, tag};

/// The guest work that one step of a comparison counts as, so that one of a cycle ends.
const STEP_WORK: u64 = 200;
/// OCaml's own limits on the nesting that it compares, and on the values that it hashes.
const MAX_DEPTH: usize = 1 << 20;
const MAX_HASHED: usize = 256;
const MAX_FORWARDS: usize = 1000;

pub(super) fn named(name: &str) -> Option<Primitive> {
    Some(match name {
        "compare" => (2, |call, args| Ok(int(call.compare(args, true)?.map_or(0, |order| order as i64)))),
        "equal" => (2, |call, args| call.holds(args, Ordering::is_eq)),
        "notequal" => (2, |call, args| Ok(call.holds(args, Ordering::is_eq)? ^ 2)),
        "lessthan" => (2, |call, args| call.holds(args, Ordering::is_lt)),
        "lessequal" => (2, |call, args| call.holds(args, Ordering::is_le)),
        "greaterthan" => (2, |call, args| call.holds(args, Ordering::is_gt)),
        "greaterequal" => (2, |call, args| call.holds(args, Ordering::is_ge)),
        "hash" => (4, |call, args| {
            let [meaningful, total, seed] = [0, 1, 2].map(|n| call.untag(args[n]));
            Ok(int(call.hash(args[3], meaningful, (total as usize).min(MAX_HASHED), seed as u32)?.into()))
        }),
        _ => return None,
    })
}

/// In the total order NaN equals itself and is below every other float.
pub(super) fn order_of_floats(a: f64, b: f64, total: bool) -> Option<Ordering> {
    a.partial_cmp(&b).or(total.then(|| b.is_nan().cmp(&a.is_nan())))
}

/// What two values' outermost layers say.
enum Step {
    Decided(Option<Ordering>),
    /// They are blocks of this many fields.
    Descend(u64),
}

impl Call<'_, '_> {
    fn holds(&mut self, args: &[u64], test: fn(Ordering) -> bool) -> Served {
        Ok(int(self.compare(args, false)?.is_some_and(test).into()))
    }

    /// `None` if a NaN leaves the two unordered.
    fn compare(&mut self, args: &[u64], total: bool) -> Served<Option<Ordering>> {
        let (mut a, mut b) = (args[0], args[1]);
        let mut pending = Vec::new();
        loop {
            self.guest.machine.charge(STEP_WORK);
            if self.guest.machine.work() > self.guest.machine.limits.budget {
                return Err(self.guest.halt_for(Event::BudgetSpent).into());
            }
            (a, b) = (self.forwarded(a)?, self.forwarded(b)?);
            match self.step(a, b, total)? {
                Step::Decided(Some(Ordering::Equal)) | Step::Descend(0) => {}
                Step::Decided(order) => return Ok(order),
                Step::Descend(_) if pending.len() == MAX_DEPTH => {
                    return self.raise("Out_of_memory", None);
                }
                Step::Descend(words) => pending.push((a, b, 0, words)),
            }
            let Some((left, right, index, words)) = pending.pop() else {
                return Ok(Some(Ordering::Equal));
            };
            if index + 1 < words {
                pending.push((left, right, index + 1, words));
            }
            (a, b) = (self.field(left, index)?, self.field(right, index)?);
        }
    }

    fn step(&mut self, a: u64, b: u64, total: bool) -> Served<Step> {
        let decided = |order| Ok(Step::Decided(Some(order)));
        match (is_int(a), is_int(b)) {
            (true, true) => return decided(self.untag(a).cmp(&self.untag(b))),
            (false, false) if a == b && total => return decided(Ordering::Equal),
            (false, false) => {}
            (a_is_int, b_is_int) => return decided(b_is_int.cmp(&a_is_int)),
        }
        let (left, right) = (self.header(a)?, self.header(b)?);
        let [kind, other] =
            [left, right].map(|header| if header.tag() == tag::INFIX { tag::CLOSURE } else { header.tag() });
        match kind {
            _ if kind != other => decided(kind.cmp(&other)),
            tag::STRING => decided(self.string(a)?.cmp(self.string(b)?)),
            tag::ABSTRACT => self.invalid_argument("compare: abstract value"),
            tag::CLOSURE => self.invalid_argument("compare: functional value"),
            tag::OBJECT => decided(self.untag(self.field(a, 1)?).cmp(&self.untag(self.field(b, 1)?))),
            tag::CUSTOM => decided(self.boxed(a)?.1.cmp(&self.boxed(b)?.1)),
            _ if left.words() != right.words() => decided(left.words().cmp(&right.words())),
            tag::DOUBLE | tag::DOUBLE_ARRAY => {
                let pairs = self.doubles(a)?.zip(self.doubles(b)?);
                let mut orders = pairs.map(|(a, b)| order_of_floats(a, b, total));
                let equal = Some(Ordering::Equal);
                Ok(Step::Decided(orders.find(|&order| order != equal).unwrap_or(equal)))
            }
            _ => Ok(Step::Descend(left.words())),
        }
    }

    fn doubles(&self, block: u64) -> Result<impl Iterator<Item = f64>, Halt> {
        Ok(self.bytes(block, self.size(block)?)?.as_chunks().0.iter().copied().map(f64::from_le_bytes))
    }

    /// A forced lazy value stands for its result.
    fn forwarded(&self, mut value: u64) -> Result<u64, Halt> {
        for _ in 0..MAX_FORWARDS {
            if !self.has_tag(value, tag::FORWARD)? {
                break;
            }
            value = self.field(value, 0)?;
        }
        Ok(value)
    }

    /// Looks at values breadth first, until `meaningful` leaves or `total` values are seen.
    fn hash(&self, root: u64, mut meaningful: i64, total: usize, seed: u32) -> Result<u32, Halt> {
        let mut hash = Murmur(seed);
        let (mut queue, mut queued) = (VecDeque::from([root]), 1);
        while let Some(value) = queue.pop_front().filter(|_| meaningful > 0) {
            let value = self.forwarded(value)?;
            if is_int(value) {
                hash.mix(fold(self.abi.signed(value)));
                meaningful -= 1;
                continue;
            }
            let header = self.header(value)?;
            match header.tag() {
                tag::ABSTRACT => continue,
                tag::STRING => hash.mix_string(self.string(value)?),
                tag::OBJECT => hash.mix(fold(self.untag(self.field(value, 1)?))),
                tag::CUSTOM => hash.mix(match self.boxed(value)? {
                    (Boxed::Int64, number) => (number >> 32 ^ number) as u32,
                    (_, number) => fold(number),
                }),
                // OCaml mixes in code addresses, which no two runs share.
                tag::CLOSURE | tag::INFIX => {}
                tag::DOUBLE | tag::DOUBLE_ARRAY => {
                    for double in self.doubles(value)?.take(meaningful as usize) {
                        hash.mix_double(double);
                        meaningful -= 1;
                    }
                    continue;
                }
                kind => {
                    hash.mix(Header::new(header.words(), kind).0 as u32);
                    for index in (0..header.words()).take(total.saturating_sub(queued)) {
                        queue.push_back(self.field(value, index)?);
                        queued += 1;
                    }
                    continue;
                }
            }
            meaningful -= 1;
        }
        Ok(hash.finish() & 0x3fff_ffff)
    }
}

/// 32 bits of a word, such that small numbers hash alike for both sizes of word.
fn fold(number: i64) -> u32 {
    (number >> 32 ^ number >> 63 ^ number) as u32
}

/// MurmurHash3, 32 bits at a time.
struct Murmur(u32);

impl Murmur {
    fn mix(&mut self, data: u32) {
        let data = data.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        self.0 = (self.0 ^ data).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64);
    }

    fn mix_double(&mut self, value: f64) {
        // Adding zero turns -0 into +0.
        let bits = if value.is_nan() { 0x7ff0_0000_0000_0001 } else { (value + 0.0).to_bits() };
        self.mix(bits as u32);
        self.mix((bits >> 32) as u32);
    }

    fn mix_string(&mut self, text: &[u8]) {
        for chunk in text.chunks(4) {
            self.mix(chunk.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
        }
        self.0 ^= text.len() as u32;
    }

    fn finish(self) -> u32 {
        let hash = (self.0 ^ self.0 >> 16).wrapping_mul(0x85eb_ca6b);
        let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
        hash ^ hash >> 16
    }
}
