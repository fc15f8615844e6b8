//! Code decoded once, forwards, for patterns to match backwards.

use std::collections::BTreeSet;
use std::ops::Range;

use super::matching::{Backwards, Matched, Miss};
use super::op::{Op, Placed};
use super::{Call, Dialect, EdgeCounter, PoolLoad, Site};
use crate::patch::plan::{self, Memory, Mismatch, PatchError};
use crate::{CodeAddress, Flow, Isa, decode_alone};

/// Decodes from the first byte on. That alone gives x86-64's instruction boundaries, since an
/// immediate can look like any instruction.
struct Sweep<'a> {
    isa: Isa,
    address: u64,
    rest: &'a [u8],
    /// The targets ahead of the direct jumps so far.
    targets: BTreeSet<u64>,
    /// Where the code is known to resume, while in bytes that were jumped over and may be data.
    resumes: Option<u64>,
}

impl<'a> Sweep<'a> {
    fn new(isa: Isa, address: u64, bytes: &'a [u8]) -> Self {
        Sweep { isa, address, rest: bytes, targets: BTreeSet::new(), resumes: None }
    }

    fn follow(&mut self, flow: Flow) {
        if self.resumes.is_some() {
            self.resumes = self.resumes.filter(|&resumes| resumes > self.address);
            return;
        }
        let end = self.address + self.rest.len() as u64;
        if let Flow::Jump(Some(target)) | Flow::ConditionalJump(Some(target)) = flow
            && target.address() < end
        {
            self.targets.insert(target.address());
        }
        if let Flow::Jump(_) | Flow::Return = flow {
            while self.targets.first().is_some_and(|&at| at < self.address) {
                self.targets.pop_first();
            }
            self.resumes = (self.targets.first().copied()).filter(|&at| at > self.address);
        }
    }
}

impl Iterator for Sweep<'_> {
    type Item = Placed;

    fn next(&mut self) -> Option<Placed> {
        let (isa, address) = (self.isa, self.address);
        let smallest = isa.target().alignment as usize;
        self.rest.get(..smallest)?;
        let room = self.resumes.map(|resumes| (resumes - address) as usize);
        let bytes = &self.rest[..room.unwrap_or(self.rest.len())];
        let (len, flow, op) = decode_alone(isa, bytes, CodeAddress::plain(address))
            .map_or((smallest, Flow::Undefined, None), |found| {
                (found.len, found.flow, Op::of(&found, isa.abi().word as u8))
            });
        let op = op.unwrap_or(Op::Other);
        self.rest = &self.rest[len..];
        self.address += len as u64;
        self.follow(flow);
        let end = self.address;
        Some(Placed { address, end, op })
    }
}

/// Every sequence in `bytes`, in order, with offsets for addresses. Takes linear time.
pub fn find_sites(isa: Isa, dialect: Dialect, bytes: &[u8]) -> Vec<Site> {
    /// More instructions than any sequence has.
    const WINDOW: usize = 32;
    let (mut window, mut sites) = (Vec::new(), Vec::<Site>::new());
    for placed in Sweep::new(isa, 0, bytes) {
        if window.len() == 8 * WINDOW {
            window.drain(..7 * WINDOW);
        }
        window.push(placed);
        if placed.op == Op::Other {
            continue;
        }
        let back = || Backwards::new(isa, dialect, &window);
        let found = (back().call().map(Site::Call))
            .or_else(|_| back().edge_counter().map(Site::EdgeCounter))
            .or_else(|_| back().pool_load().map(Site::PoolLoad));
        if let Ok(site) = found {
            // Its parts were found first, as sites of their own.
            while (sites.pop_if(|part| part.range().start >= site.range().start)).is_some() {}
            sites.push(site);
        }
    }
    sites
}

/// A stretch of code, ready to be asked what ends at an address. It is a copy: make another after
/// the code is patched.
pub struct Listing {
    isa: Isa,
    dialect: Dialect,
    base: u64,
    bytes: Vec<u8>,
    code: Vec<Placed>,
}

impl Listing {
    /// Decodes `bytes`, which lie at `base` and start with an instruction. ARM code is A32.
    pub fn new(isa: Isa, dialect: Dialect, base: u64, bytes: &[u8]) -> Listing {
        Listing { isa, dialect, base, bytes: bytes.to_vec(), code: Sweep::new(isa, base, bytes).collect() }
    }

    /// Decodes a range of memory, such as a whole function.
    pub fn read(
        isa: Isa,
        dialect: Dialect,
        memory: &dyn Memory,
        range: Range<u64>,
    ) -> Result<Listing, PatchError> {
        let bytes = plan::read(memory, range.start, range.end.saturating_sub(range.start))?;
        Ok(Listing::new(isa, dialect, range.start, &bytes))
    }

    /// The pool load that ends at `end`.
    pub fn pool_load(&self, end: u64) -> Result<PoolLoad, Mismatch> {
        self.ending_at(end, |back| back.pool_load())
    }

    /// The edge counter that ends at `end`.
    pub fn edge_counter(&self, end: u64) -> Result<EdgeCounter, Mismatch> {
        self.ending_at(end, |back| back.edge_counter())
    }

    /// The patchable call that returns to `return_address`.
    pub fn call(&self, return_address: u64) -> Result<Call, Mismatch> {
        self.ending_at(return_address, |back| back.call())
    }

    /// Checks that the code is one entry jump and nothing else.
    pub(super) fn entry_jump(&self) -> Result<(), Mismatch> {
        self.ending_at(self.base + self.bytes.len() as u64, |back| {
            back.entry_jump()?;
            match back.position == self.base {
                true => Ok(()),
                false => Err(back.miss("the start of an entry jump", back.pool.register)),
            }
        })
    }

    fn ending_at<T>(
        &self,
        end: u64,
        pattern: impl FnOnce(&mut Backwards) -> Matched<T>,
    ) -> Result<T, Mismatch> {
        let before = &self.code[..self.code.partition_point(|placed| placed.address < end)];
        match before.last() {
            Some(last) if last.end == end => pattern(&mut Backwards::new(self.isa, self.dialect, before))
                .map_err(|miss| self.explain(miss)),
            Some(last) if last.end > end => {
                let expected = "the end of an instruction".to_owned();
                let around = self.mismatch(last.address, expected);
                Err(Mismatch { address: end, found: format!("the middle of {}", around.found), ..around })
            }
            _ => Err(Mismatch {
                address: end,
                expected: "the end of a sequence".to_owned(),
                found: "no code just before it".to_owned(),
            }),
        }
    }

    fn explain(&self, miss: Miss) -> Mismatch {
        let expected = (miss.expected).replace("{}", self.isa.abi().name(miss.register));
        match miss.address {
            Some(address) => self.mismatch(address, expected),
            None => Mismatch { address: self.base, expected, found: "the start of the code".to_owned() },
        }
    }

    fn mismatch(&self, address: u64, expected: String) -> Mismatch {
        let bytes = &self.bytes[(address - self.base) as usize..];
        Mismatch::at(self.isa, bytes, address, expected)
    }
}
