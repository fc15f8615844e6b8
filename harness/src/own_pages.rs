//! Has Linux read the command's own file in large pieces.
//!
//! A small run touches code all over the file. Later runs map a large piece of the page cache at one
//! fault, which saves them a tenth of their time. A file system with no such pieces ignores the advice.

#![expect(unsafe_code, reason = "advice to the kernel has no safe interface")]

use nix::libc::{MADV_HUGEPAGE, c_void, madvise};

unsafe extern "C" {
    /// The linker puts these around the constants and the code.
    static mut __executable_start: c_void;
    static etext: c_void;
}

/// Before the C libraries' constructors, whose pages would be read in small pieces.
#[used]
#[unsafe(link_section = ".init_array.00101")]
static AT_START: extern "C" fn() = advise;

extern "C" fn advise() {
    let (start, end) = (&raw mut __executable_start, &raw const etext);
    // SAFETY: this advice changes no byte and no permission.
    unsafe { madvise(start, end.addr() - start.addr(), MADV_HUGEPAGE) };
}
