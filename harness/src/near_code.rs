//! Puts Unicorn's translated code within a direct call's reach of the command's own.
//!
//! That code calls a helper after every load and store, and from afar each call is indirect, which
//! costs a loop a third of its time. Unicorn takes no address for its buffer, so `build.rs` has the
//! linker send `mmap64` here.

#![expect(unsafe_code, reason = "this stands in for a function of the C library")]

use nix::libc::{MAP_32BIT, MAP_ANONYMOUS, MAP_FAILED, PROT_EXEC, c_int, c_void, mmap, off_t};

/// # Safety
/// As for `mmap`.
#[unsafe(export_name = "__wrap_mmap64")]
unsafe extern "C" fn map(
    address: *mut c_void,
    size: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: off_t,
) -> *mut c_void {
    // SAFETY: the call is the caller's own, but for where the kernel may put the pages.
    let map = |flags| unsafe { mmap(address, size, access, flags, file, offset) };
    let is_code = access & PROT_EXEC != 0 && flags & MAP_ANONYMOUS != 0;
    // The low addresses have room for only some thirty buffers.
    is_code.then(|| map(flags | MAP_32BIT)).filter(|&pages| pages != MAP_FAILED).unwrap_or_else(|| map(flags))
}
