//! The host memory behind a guest.

use std::ffi::c_void;
use std::ops::Range;

use jitrig_model::error::{Context, Result};
use memmap2::{MmapMut, MmapRaw};

/// Reserved once and committed as it is touched. Unicorn sees it as physical memory from 0.
pub(super) struct Arena(MmapRaw);

impl Arena {
    pub fn reserve(bytes: u64) -> Result<Self> {
        let map = MmapMut::map_anon(bytes as usize).at("cannot reserve the guest's memory")?;
        Ok(Arena(map.into()))
    }

    #[inline]
    pub fn pointer(&self, range: &Range<u64>) -> *mut c_void {
        assert!(range.start <= range.end && range.end <= self.0.len() as u64);
        self.0.as_mut_ptr().wrapping_add(range.start as usize).cast()
    }
}

/// The right to touch an arena. A pool hands out one at a time, to its one running machine.
pub(super) struct Lease(pub std::rc::Rc<Arena>);

#[expect(unsafe_code, reason = "Unicorn holds a pointer to the same memory")]
impl Lease {
    #[inline]
    pub fn bytes(&self, range: Range<u64>) -> &[u8] {
        // SAFETY: `pointer` checks the bounds. The guest runs only while its engine, which owns
        // this lease, is borrowed mutably, and it stands still during hooks.
        unsafe {
            std::slice::from_raw_parts(self.0.pointer(&range).cast(), (range.end - range.start) as usize)
        }
    }

    #[inline]
    pub fn bytes_mut(&mut self, range: Range<u64>) -> &mut [u8] {
        // SAFETY: as in `bytes`; no other lease of the arena is in use.
        unsafe {
            std::slice::from_raw_parts_mut(self.0.pointer(&range).cast(), (range.end - range.start) as usize)
        }
    }
}
