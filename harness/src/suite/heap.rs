//! The command's memory. The C library's heap is the quicker to start, and mimalloc's in the long run.

#![expect(unsafe_code, reason = "allocators and advice to the kernel have no safe interface")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_int, c_long};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use mimalloc::MiMalloc;

/// There is much work after this many allocations, or one of this size.
const FEW: u32 = 30_000;
const LARGE: usize = 1 << 20;

static ALLOCATIONS: AtomicU32 = AtomicU32::new(0);
static HAS_MUCH_WORK: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// Takes any pointer, and does not follow it.
    safe fn mi_is_in_heap_region(pointer: *const u8) -> bool;
    fn mi_option_set(option: c_int, value: c_long);
}

/// Goes over to mimalloc once there is much work.
pub struct Allocator;

#[inline]
fn current(size: usize) -> &'static dyn GlobalAlloc {
    if !HAS_MUCH_WORK.load(Ordering::Relaxed) {
        if size < LARGE && ALLOCATIONS.fetch_add(1, Ordering::Relaxed) < FEW {
            return &System;
        }
        HAS_MUCH_WORK.store(true, Ordering::Relaxed);
    }
    &MiMalloc
}

#[inline]
fn owner(block: *mut u8) -> &'static dyn GlobalAlloc {
    if HAS_MUCH_WORK.load(Ordering::Relaxed) && mi_is_in_heap_region(block) { &MiMalloc } else { &System }
}

// SAFETY: each block goes back to the allocator that it came from. A thread that has been handed one
// of mimalloc's has also seen the flag, which is never cleared.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { current(layout.size()).alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: likewise.
        unsafe { current(layout.size()).alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { owner(block).dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: likewise; the caller promises that the new size makes a layout.
        unsafe {
            if size < LARGE || mi_is_in_heap_region(block) {
                return owner(block).realloc(block, layout, size);
            }
            // Only mimalloc asks for huge pages, so a block that grows large changes hands.
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                System.dealloc(block, layout);
            }
            moved
        }
    }
}

/// For a process that works in short bursts. The C library reuses the block freed last, which is still in the cache.
pub(super) fn count_anew() {
    ALLOCATIONS.store(0, Ordering::Relaxed);
}

/// For a process that frees and takes much memory, and then ends. mimalloc gives free pages back after
/// a second, and the kernel is slow to supply them again. No other thread may be running.
pub(crate) fn keep_freed_pages() {
    const PURGE_DELAY: c_int = 15;
    const NEVER: c_long = -1;
    // SAFETY: `mimalloc.h` has this option and value, and no other thread reads it.
    unsafe { mi_option_set(PURGE_DELAY, NEVER) }
}

/// A small run touches hundreds of new pages, whose faults would be a fifth of its time.
/// So the C library's heap goes on in one huge page. If it does not go along, nothing comes of this.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(super) fn start_on_huge_page() {
    use nix::libc::{MADV_HUGEPAGE, free, madvise, malloc, realloc};
    use nix::sys::prctl::{get_thp_disable, set_thp_disable};
    use std::hint::black_box;
    const HUGE_PAGE: usize = 2 << 20;
    let were_off = get_thp_disable().unwrap_or(false);
    let _ = set_thp_disable(false);
    // SAFETY: the page lies inside `room`, which nothing else knows of.
    unsafe {
        // Once it has unmapped a block, glibc takes smaller ones from the heap, and keeps them when freed.
        free(black_box(malloc(4 * HUGE_PAGE)));
        let room = black_box(malloc(3 * HUGE_PAGE));
        if !room.is_null() {
            let page = room.byte_add(room.align_offset(HUGE_PAGE));
            madvise(page, HUGE_PAGE, MADV_HUGEPAGE);
            page.cast::<u8>().write_volatile(0);
            // What comes before the page stays allocated, and is never touched.
            black_box(realloc(room, page.addr() - room.addr() + 1));
        }
    }
    let _ = set_thp_disable(were_off);
}
