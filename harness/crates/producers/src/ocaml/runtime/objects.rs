//! The primitives behind `Obj`, lazy values, classes and recursive definitions.

use super::call::{Call, Primitive, Served};
use super::values::{Header, UNIT, int, is_int, tag};

/// What `Obj.tag` gives for an integer.
const INT_TAG: i64 = 1000;

pub(super) fn named(name: &str) -> Option<Primitive> {
    Some(match name {
        "obj_tag" => (1, |call, args| {
            Ok(int(if is_int(args[0]) { INT_TAG } else { call.header(args[0])?.tag().into() }))
        }),
        "obj_block" => {
            (2, |call, args| call.new_dummy(call.untag(args[0]) as u8, call.untag(args[1]) as u64))
        }
        // The compiler calls it for a block that is too large for the minor heap, with plain numbers.
        "alloc" => {
            (0, |call, _| call.new_dummy(call.reg(call.abi.args[1]) as u8, call.reg(call.abi.args[0])))
        }
        "obj_dup" => (1, |call, args| call.duplicate(call.header(args[0])?.tag(), args[0])),
        "obj_with_tag" => (2, |call, args| call.duplicate(call.untag(args[0]) as u8, args[1])),
        "obj_set_tag" => (2, |call, args| call.set_tag(args[0], call.untag(args[1]) as u8)),
        "obj_make_forward" => (2, |call, args| {
            call.set_field(args[0], 0, args[1])?;
            call.set_tag(args[0], tag::FORWARD)
        }),
        "lazy_make_forward" => (1, |call, args| Ok(call.new_block(tag::FORWARD, args)?)),
        "fresh_oo_id" => (0, |call, _| Ok(call.fresh_id())),
        "set_oo_id" => (1, |call, args| {
            let id = call.fresh_id();
            Ok(call.set_field(args[0], 1, id).and(Ok(args[0]))?)
        }),
        "get_public_method" => (2, |call, args| Ok(call.method(args[0], args[1])?)),
        "alloc_dummy" | "alloc_dummy_function" => {
            (1, |call, args| call.new_dummy(0, call.untag(args[0]) as u64))
        }
        "alloc_dummy_float" => (1, |call, args| {
            call.new_dummy(tag::DOUBLE_ARRAY, (call.untag(args[0]) as u64).saturating_mul(8 / call.word))
        }),
        "alloc_dummy_infix" => (2, |call, args| {
            let (words, offset) = (call.untag(args[0]) as u64, call.untag(args[1]) as u64);
            let block = call.new_dummy(tag::ABSTRACT, words)?;
            let inner = call.item(block, offset, call.word);
            if offset > 0 {
                call.set_header(inner, Header::new(offset, tag::INFIX))?;
            }
            Ok(inner)
        }),
        "update_dummy" => (2, |call, args| {
            let header = call.header(args[1])?;
            let offset = if header.tag() == tag::INFIX { header.words() * call.word } else { 0 };
            let [dummy, value] = [args[0], args[1]].map(|block| block.wrapping_sub(offset));
            call.copy(value, dummy, call.size(value)?)?;
            call.set_tag(dummy, call.header(value)?.tag())
        }),
        _ => return None,
    })
}

impl Call<'_, '_> {
    fn new_dummy(&mut self, tag: u8, words: u64) -> Served {
        let block = self.new_zeroed(tag, words)?;
        if tag < tag::NO_SCAN {
            (0..words).try_for_each(|index| self.set_field(block, index, UNIT))?;
        }
        Ok(block)
    }

    fn duplicate(&mut self, tag: u8, block: u64) -> Served {
        let bytes = self.bytes(block, self.size(block)?)?.to_vec();
        Ok(self.new_raw(tag, &bytes)?)
    }

    pub fn set_tag(&mut self, block: u64, tag: u8) -> Served {
        self.set_header(block, Header::new(self.header(block)?.words(), tag))?;
        Ok(UNIT)
    }

    fn fresh_id(&mut self) -> u64 {
        self.runtime.state.last_object_id += 1;
        int(self.runtime.state.last_object_id - 1)
    }
}
