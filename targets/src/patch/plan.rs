//! What a patcher reads and what it returns. It writes nothing itself, so the same plan can be
//! applied by a runtime or judged by the patch checker.

use std::ops::Range;

use crate::{CodeAddress, Isa, decode_alone};

/// Guest memory, as a patcher sees it.
pub trait Memory {
    /// The `len` bytes at `address`, if all of them are mapped.
    fn bytes_at(&self, address: u64, len: usize) -> Option<Vec<u8>>;
}

/// A closure from an address and a length to bytes.
impl<F: Fn(u64, usize) -> Option<Vec<u8>>> Memory for F {
    fn bytes_at(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        self(address, len)
    }
}

pub(crate) fn read(memory: &dyn Memory, address: u64, len: u64) -> Result<Vec<u8>, PatchError> {
    (memory.bytes_at(address, len as usize)).ok_or(PatchError::Unmapped { address })
}

/// One action of a patch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Writes bytes, with one store if the hardware has one that fits.
    Write(Write),
    /// Makes code in this range visible to every thread. It is a barrier too.
    Flush(Range<u64>),
    /// Orders earlier stores to data before every later store.
    Barrier,
    /// A barrier, which every thread takes too.
    RemoteBarrier,
    /// A remote barrier that also makes every thread discard what it has fetched.
    Sync,
    /// A sync that each thread takes only at a safepoint, or outside the code.
    Handshake,
}

/// The bytes of a [`Step::Write`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Write {
    pub address: u64,
    pub bytes: Vec<u8>,
    /// Ordered after every earlier store to data.
    pub release: bool,
    /// Ordered against other stores only by barriers, where plain ones keep their order.
    pub non_temporal: bool,
    /// Made by `memcpy` or its kin, which choose their own stores.
    pub by_library: bool,
    /// If one instruction makes it as several accesses, the bytes in each.
    pub element: Option<u64>,
}

impl Step {
    /// A plain write.
    pub fn write(address: u64, bytes: Vec<u8>) -> Self {
        Step::Write(Write { address, bytes, ..Write::default() })
    }
}

impl Write {
    /// The addresses that it writes.
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }
}

/// When a patch may be applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Threads {
    /// At any time.
    #[default]
    Running,
    /// Only while no thread is in the patched code, unless at a safepoint.
    Stopped,
    /// Only while every thread stands still, at any instruction.
    Suspended,
}

/// A patch that has not been applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// What to do, in order.
    pub steps: Vec<Step>,
    /// The code that it may write. Data needs no extent.
    pub extents: Vec<Range<u64>>,
    /// When it is safe.
    pub threads: Threads,
}

impl Plan {
    pub(crate) fn new(threads: Threads) -> Plan {
        Plan { steps: Vec::new(), extents: Vec::new(), threads }
    }

    /// Adds a store of `width` bytes of data.
    pub(crate) fn data(mut self, address: u64, value: u64, width: u64) -> Plan {
        let bytes = value.to_le_bytes()[..width as usize].to_vec();
        self.steps.push(Step::write(address, bytes));
        self
    }

    /// Adds a store of code, with its flush and its extent.
    pub(crate) fn code(mut self, address: u64, bytes: Vec<u8>) -> Plan {
        let extent = address..address.saturating_add(bytes.len() as u64);
        self.steps.extend([Step::write(address, bytes), Step::Flush(extent.clone())]);
        self.extents.push(extent);
        self
    }
}

/// Bytes that are not the sequence that a patcher was told to find.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected} at {address:#x}, found {found}")]
pub struct Mismatch {
    /// Where the first wrong instruction is, in the order of matching.
    pub address: u64,
    /// What belongs there.
    pub expected: String,
    /// What is there.
    pub found: String,
}

impl Mismatch {
    /// A mismatch at the instruction that starts `bytes`.
    pub(crate) fn at(isa: Isa, bytes: &[u8], address: u64, expected: String) -> Mismatch {
        let found = match decode_alone(isa, bytes, CodeAddress::new(isa, address)) {
            Some(instruction) => format!("`{}`", instruction.text()),
            None => "bytes that are no instruction".to_owned(),
        };
        Mismatch { address, expected, found }
    }
}

/// Why a patcher has no plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum PatchError {
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error("the branch at {site:#x} cannot reach {target:#x}: {limit}")]
    OutOfReach { site: u64, target: u64, limit: String },
    #[error("{size} bytes written at {address:#x} would run into the code at {obstacle:#x}")]
    NoRoom { address: u64, size: u64, obstacle: u64 },
    #[error("nothing is mapped at {address:#x}")]
    Unmapped { address: u64 },
    #[error("{0}")]
    Unsupported(String),
}
