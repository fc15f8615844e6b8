//! Stack maps and frame descriptions, whatever format they came in.

use std::ops::Range;

use jitrig_targets::{Abi, Isa, Reg};

use crate::error::{Result, bail};

/// A register or a stack word, with registers as the frame has them just after its call returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Location {
    Register(Reg),
    /// The word at `base + offset`.
    Memory {
        base: Reg,
        offset: i32,
    },
}

/// What a map claims about a frame that is suspended at one return address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StackMap {
    /// The call's return address, without the Thumb bit; or what [`interrupt_at`] gives.
    pub address: u64,
    /// `None` leaves the frame to the image's unwind table.
    pub frame: Option<FrameRule>,
    pub roots: Vec<Location>,
    pub derived: Vec<Derived>,
    /// References of 32 bits: four bytes of memory, or a register's low half.
    pub narrow: Vec<Location>,
}

/// The parts of a frame whose slots have types, in bytes from the caller's sp.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameLayout {
    pub function: u64,
    /// Below this lie the arguments and results of its calls, which any call may overwrite.
    pub outgoing_end: i32,
    /// What its maps can list: the local variables that hold references, then arguments of any type.
    pub references: Range<i32>,
    /// The slots that are known to be for references, whether or not any map lists them. Sorted.
    pub known_references: Vec<i32>,
    /// The variables with references whose address is taken, sorted. No others are written from
    /// elsewhere. A collector scans one if a root points to it, so it needs listing only to be read directly.
    pub objects: Vec<Range<i32>>,
}

impl FrameLayout {
    pub fn is_in_object(&self, offset: i32) -> bool {
        self.next_object(offset).is_some_and(|object| object.start <= offset)
    }

    /// Where the variable at `offset` ends, at the latest.
    pub fn variable_end(&self, offset: i32) -> i32 {
        let of_object =
            self.next_object(offset).map(|next| if next.start <= offset { next.end } else { next.start });
        let limits = [self.references.start, 0].into_iter().chain(of_object);
        limits.filter(|&limit| limit > offset).min().unwrap_or(i32::MAX)
    }

    fn next_object(&self, offset: i32) -> Option<&Range<i32>> {
        self.objects.get(self.objects.partition_point(|object| object.end <= offset))
    }
}

/// Code in which a collector may stop the thread before any instruction.
#[derive(Clone, Debug)]
pub struct Interruptible {
    pub code: Range<u64>,
    /// Where each instruction starts.
    pub instructions: Vec<u64>,
    /// Holds before each of them.
    pub map: StackMap,
}

/// No code lies this high.
const INTERRUPT: u64 = 1 << 63;

/// Stands for a return address, in a frame that is interrupted before the instruction at `pc`. A call
/// may return there too, with another map.
#[inline]
pub const fn interrupt_at(pc: u64) -> u64 {
    pc | INTERRUPT
}

/// The inverse of [`interrupt_at`]. `None` for a return address.
#[inline]
pub const fn interrupted(address: u64) -> Option<u64> {
    if address & INTERRUPT == 0 { None } else { Some(address ^ INTERRUPT) }
}

/// An address within the instruction at which a frame is suspended: its call, or the interrupted one.
#[inline]
pub fn suspended_in(address: u64) -> u64 {
    // A call that never returns can be its function's last instruction.
    interrupted(address).unwrap_or(address.wrapping_sub(1))
}

/// A pointer that moves with an object. The base is also among the roots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Derived {
    pub pointer: Location,
    pub base: Location,
}

/// How to step from a frame to its caller's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameRule {
    /// The caller's sp (DWARF's CFA) is this register's value plus this many bytes.
    pub caller_sp: (Reg, i64),
    pub return_address: Saved,
    /// Where the caller's registers are kept. The others are as this frame has them.
    pub saved: Vec<(Reg, Saved)>,
}

/// Where a frame keeps something of its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    At(Location),
    /// The word this many bytes from the caller's sp; usually negative.
    FromCallerSp(i32),
}

#[derive(Clone, Debug)]
pub struct UnwindRow {
    pub code: Range<u64>,
    pub rule: FrameRule,
    /// Worked out from the code, so that no fault in it is the compiler's.
    pub is_inferred: bool,
}

impl UnwindRow {
    /// The one of these sorted rows that is for the code at `address`.
    #[inline]
    pub fn covering(rows: &[UnwindRow], address: u64) -> Option<&UnwindRow> {
        rows.get(rows.partition_point(|row| row.code.end <= address))
            .filter(|row| row.code.contains(&address))
    }
}

/// What it means that a frame is suspended where there is no record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MissingRecord {
    /// It is a `missing-map` finding.
    #[default]
    Fault,
    /// It is one unless the function has no record at all, and so is unmanaged.
    FaultInMappedFunctions,
    /// The frame has no roots.
    NoRoots,
}

/// What a map format demands. By default: a record for every suspended frame, and no location twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct MapRules {
    #[doc(hidden)]
    pub missing_record: MissingRecord,
    #[doc(hidden)]
    pub allows_duplicates: bool,
}

impl MapRules {
    #[doc(hidden)]
    pub const STRICT: MapRules = MapRules { missing_record: MissingRecord::Fault, allows_duplicates: false };

    /// Says what the lack of a record means.
    pub const fn missing_record(mut self, meaning: MissingRecord) -> Self {
        self.missing_record = meaning;
        self
    }

    /// Lets a location be listed twice, for a collector that reads every root before it writes any.
    pub const fn allow_duplicates(mut self) -> Self {
        self.allows_duplicates = true;
        self
    }
}

impl StackMap {
    /// How many locations it lists.
    pub fn listed(&self) -> usize {
        self.roots.len() + self.derived.len() + self.narrow.len()
    }
}

impl FrameRule {
    /// A frame of `size` bytes with the return address in its top word.
    pub fn fixed(isa: Isa, size: i64) -> Self {
        FrameRule {
            caller_sp: (isa.abi().sp, size),
            return_address: Saved::FromCallerSp(-(isa.word() as i32)),
            saved: Vec::new(),
        }
    }
}

impl Location {
    /// Reads `REG`, `REG+N` or `REG-N`.
    pub fn parse(isa: Isa, text: &str) -> Result<Self> {
        let (name, offset) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
        let Some(base) = isa.abi().register(name.trim()) else {
            bail!("`{}` is no general register of {isa}; a location is REG, REG+N or REG-N", name.trim());
        };
        if offset.is_empty() {
            return Ok(Location::Register(base));
        }
        match crate::number::parse(&offset.replace(' ', "")).map(i32::try_from) {
            Ok(Ok(offset)) => Ok(Location::Memory { base, offset }),
            _ => bail!("the offset in `{text}` is not a 32-bit number"),
        }
    }

    /// The form that [`Location::parse`] reads, with `sp` for the stack pointer on every ISA.
    pub fn text(self, abi: &Abi) -> String {
        let name = |reg: Reg| if reg == abi.sp { "sp".into() } else { abi.full_name(reg) };
        match self {
            Location::Register(reg) => name(reg),
            Location::Memory { base, offset } => format!("{}{offset:+}", name(base)),
        }
    }
}
