//! The primitives of strings and bytes.

use std::cmp::Ordering;

use jitrig_vm::machine::read_word;

use super::call::{Call, Primitive, Served};
use super::statics::Boxed;
use super::values::{UNIT, int, padded, tag};

pub(super) fn named(name: &str) -> Option<Primitive> {
    Some(match name.replace("bytes", "string").as_str() {
        "create_string" => (1, |call, args| {
            let length = call.untag(args[0]) as u64;
            if length / call.word >= call.max_words() {
                return call.invalid_argument("Bytes.create");
            }
            let whole_words = length / call.word;
            let string = call.new_zeroed(tag::STRING, whole_words + 1)?;
            let last = padded(&vec![0; (length % call.word) as usize], call.word);
            Ok(call.write(string + whole_words * call.word, &last).and(Ok(string))?)
        }),
        "blit_string" => (5, |call, args| {
            let at = |string, index| call.item(string, call.untag(index) as u64, 1);
            Ok(call.copy(at(args[0], args[1]), at(args[2], args[3]), at(0, args[4])).and(Ok(UNIT))?)
        }),
        "fill_string" => (4, |call, args| {
            let start = call.item(args[0], call.untag(args[1]) as u64, 1);
            let length = call.bytes(start, call.untag(args[2]) as u64)?.len();
            Ok(call.write(start, &vec![call.untag(args[3]) as u8; length]).and(Ok(UNIT))?)
        }),
        "string_get64" => (2, |call, args| {
            let address = call.eight_bytes_at(args[0], args[1])?;
            let value = read_word(call.bytes(address, 8)?);
            Ok(call.new_boxed(Boxed::Int64, value as i64)?)
        }),
        "string_set64" => (3, |call, args| {
            let (address, (_, value)) = (call.eight_bytes_at(args[0], args[1])?, call.boxed(args[2])?);
            Ok(call.write(address, &value.to_le_bytes()).and(Ok(UNIT))?)
        }),
        "md5_string" => (3, |call, args| {
            let start = call.item(args[0], call.untag(args[1]) as u64, 1);
            let digest = md5::compute(call.bytes(start, call.untag(args[2]) as u64)?);
            Ok(call.new_string(&digest.0)?)
        }),
        "string_compare" => (2, |call, args| Ok(int(call.order(args)? as i64))),
        "string_equal" => (2, |call, args| Ok(int(call.order(args)?.is_eq().into()))),
        "string_notequal" => (2, |call, args| Ok(int(call.order(args)?.is_ne().into()))),
        "string_lessthan" => (2, |call, args| Ok(int(call.order(args)?.is_lt().into()))),
        "string_lessequal" => (2, |call, args| Ok(int(call.order(args)?.is_le().into()))),
        "string_greaterthan" => (2, |call, args| Ok(int(call.order(args)?.is_gt().into()))),
        "string_greaterequal" => (2, |call, args| Ok(int(call.order(args)?.is_ge().into()))),
        _ => return None,
    })
}

impl Call<'_, '_> {
    fn eight_bytes_at(&mut self, string: u64, index: u64) -> Served {
        let index = self.untag(index) as u64;
        if index.saturating_add(8) > self.string(string)?.len() as u64 {
            return self.invalid_argument("index out of bounds");
        }
        Ok(string + index)
    }

    fn order(&self, strings: &[u64]) -> Served<Ordering> {
        Ok(self.string(strings[0])?.cmp(self.string(strings[1])?))
    }
}
