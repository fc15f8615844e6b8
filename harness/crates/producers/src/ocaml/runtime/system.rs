//! The world outside a program: an empty environment, and channels that discard their output.

use std::net::IpAddr;

use super::call::Primitive;
use super::values::{UNIT, int, tag};

const PROGRAM_NAME: &[u8] = b"jitrig";
const GC_CONTROL_FIELDS: usize = 11;
/// The first three count words, as floats.
const GC_STAT_FIELDS: usize = 17;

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
        | "gc_set"
        | "final_register"
        | "final_register_called_without_value"
        | "final_release"
        | "install_signal_handler"
        | "ml_set_channel_name"
        | "gc_minor"
        | "gc_major"
        | "gc_full_major"
        | "gc_compaction"
        | "gc_major_slice" => (0, |_, _| Ok(UNIT)),
        "get_exception_raw_backtrace" => (0, |call, _| Ok(call.new_zeroed(0, 0)?)),
        "gc_get" => (0, |call, _| Ok(call.new_block(0, &[int(0); GC_CONTROL_FIELDS])?)),
        "gc_counters" | "gc_stat" | "gc_quick_stat" => (0, |call, _| {
            let (mut fields, zero) = ([int(0); GC_STAT_FIELDS], call.new_double(0.0)?);
            fields[..3].fill(zero);
            Ok(call.new_block(0, &fields)?)
        }),
        "convert_raw_backtrace" | "get_current_callstack" => (0, |call, _| Ok(call.new_zeroed(0, 0)?)),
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

/// What the module `Unix` needs in order to start.
pub(super) fn unix(name: &str) -> Option<Primitive> {
    (name == "inet_addr_of_string").then_some((1, |call, args| {
        match String::from_utf8_lossy(call.string(args[0])?).parse() {
            Ok(IpAddr::V4(address)) => Ok(call.new_string(&address.octets())?),
            Ok(IpAddr::V6(address)) => Ok(call.new_string(&address.octets())?),
            Err(_) => call.raise("Failure", Some("inet_addr_of_string")),
        }
    }))
}
