//! The world outside a program: an empty environment, and channels that discard their output.

use super::call::Primitive;
use super::values::{UNIT, int, tag};

const PROGRAM_NAME: &[u8] = b"jitrig";

pub(super) fn named(name: &str) -> Option<Primitive> {
    Some(match name {
        "ml_open_descriptor_in" | "ml_open_descriptor_out" => {
            (1, |call, args| Ok(call.new_block(tag::ABSTRACT, args)?))
        }
        // `()`, `[]` and `false` are one value. A collection is the safepoint that the call is.
        "ml_output"
        | "ml_output_bytes"
        | "ml_output_char"
        | "ml_output_int"
        | "ml_flush"
        | "ml_close_channel"
        | "ml_out_channels_list"
        | "ml_set_binary_mode"
        | "register_named_value"
        | "record_backtrace"
        | "backtrace_status"
        | "restore_raw_backtrace"
        | "sys_const_naked_pointers_checked"
        | "gc_minor"
        | "gc_major"
        | "gc_full_major"
        | "gc_compaction"
        | "gc_major_slice" => (0, |_, _| Ok(UNIT)),
        "get_exception_raw_backtrace" => (0, |call, _| Ok(call.new_zeroed(0, 0)?)),
        "sys_getenv" | "sys_unsafe_getenv" => (0, |call, _| call.raise("Not_found", None)),
        "sys_executable_name" => (0, |call, _| Ok(call.new_string(PROGRAM_NAME)?)),
        "sys_argv" => (0, |call, _| {
            let name = call.new_string(PROGRAM_NAME)?;
            Ok(call.new_block(0, &[name])?)
        }),
        "sys_get_config" => (0, |call, _| {
            let (system, is_big_endian) = (call.new_string(b"Unix")?, int(0));
            Ok(call.new_block(0, &[system, int(8 * call.word as i64), is_big_endian])?)
        }),
        "sys_random_seed" => (0, |call, _| Ok(call.new_block(0, &[int(0)])?)),
        "sys_exit" => (1, |call, args| call.exit(call.untag(args[0]))),
        _ => return None,
    })
}
