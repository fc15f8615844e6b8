//! The primitives of arrays. An array of floats holds them unboxed.

use jitrig_vm::Halt;

use super::call::{Call, Primitive, Served};
use super::values::{UNIT, tag};

pub(super) fn named(name: &str) -> Option<Primitive> {
    Some(match name {
        "modify" | "initialize" => (2, |call, args| Ok(call.set_field(args[0], 0, args[1]).and(Ok(UNIT))?)),
        "ml_array_bound_error" => (0, |call, _| call.invalid_argument("index out of bounds")),
        "make_vect" => (2, |call, args| {
            let kind = if call.has_tag(args[1], tag::DOUBLE)? { tag::DOUBLE_ARRAY } else { 0 };
            let array = call.new_array(kind, call.untag(args[0]), "Array.make")?;
            Ok(call.fill(array, 0, call.untag(args[0]) as u64, args[1]).and(Ok(array))?)
        }),
        "make_float_vect" | "floatarray_create" => {
            (1, |call, args| call.new_array(tag::DOUBLE_ARRAY, call.untag(args[0]), "Float.Array.create"))
        }
        "make_array" => (1, |call, args| {
            let items = call.fields(args[0], 0)?;
            if items.is_empty() || !call.has_tag(items[0], tag::DOUBLE)? {
                return Ok(args[0]);
            }
            let doubles: Result<Vec<_>, _> = items.iter().map(|&item| call.bytes(item, 8)).collect();
            Ok(call.new_raw(tag::DOUBLE_ARRAY, &doubles?.concat())?)
        }),
        "array_fill" => (4, |call, args| {
            Ok(call
                .fill(args[0], call.untag(args[1]) as u64, call.untag(args[2]) as u64, args[3])
                .and(Ok(UNIT))?)
        }),
        "array_blit" | "floatarray_blit" => (5, |call, args| {
            let size = call.item_size(args[2])?;
            let at = |array, index| call.item(array, call.untag(index) as u64, size);
            Ok(call.copy(at(args[0], args[1]), at(args[2], args[3]), at(0, args[4])).and(Ok(UNIT))?)
        }),
        "array_sub" => (3, |call, args| {
            let size = call.item_size(args[0])?;
            let at = |array, index| call.item(array, call.untag(index) as u64, size);
            let bytes = call.bytes(at(args[0], args[1]), at(0, args[2]))?.to_vec();
            let kind = if bytes.is_empty() { 0 } else { call.header(args[0])?.tag() };
            Ok(call.new_raw(kind, &bytes)?)
        }),
        "array_append" => (2, |call, args| call.concatenate(args)),
        "array_concat" => (1, |call, args| call.concatenate(&call.list(args[0])?)),
        _ => return None,
    })
}

impl Call<'_, '_> {
    fn item_size(&self, array: u64) -> Result<u64, Halt> {
        Ok(if self.has_tag(array, tag::DOUBLE_ARRAY)? { 8 } else { self.word })
    }

    fn new_array(&mut self, kind: u8, length: i64, function: &str) -> Served {
        let words = (length as u64).saturating_mul(if kind == 0 { 1 } else { 8 / self.word });
        if words > self.max_words() {
            return self.invalid_argument(function);
        }
        Ok(self.new_zeroed(if words == 0 { 0 } else { kind }, words)?)
    }

    fn fill(&mut self, array: u64, start: u64, count: u64, value: u64) -> Result<(), Halt> {
        let item = match self.has_tag(array, tag::DOUBLE_ARRAY)? {
            true => self.bytes(value, 8)?.to_vec(),
            false => value.to_le_bytes()[..self.word as usize].to_vec(),
        };
        let first = self.item(array, start, item.len() as u64);
        self.bytes(first, count.saturating_mul(item.len() as u64))?;
        self.write(first, &item.repeat(count as usize))
    }

    fn concatenate(&mut self, arrays: &[u64]) -> Served {
        let (mut kind, mut total) = (0, 0u64);
        for &array in arrays {
            kind = kind.max(self.header(array)?.tag());
            total = total.saturating_add(self.header(array)?.words());
        }
        if total > self.max_words() {
            return self.invalid_argument("Array.concat");
        }
        let result = self.new_zeroed(kind, total)?;
        let mut next = result;
        for &array in arrays {
            let size = self.size(array)?;
            self.copy(array, next, size)?;
            next += size;
        }
        Ok(result)
    }
}
