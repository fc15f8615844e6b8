//! Retargets a direct branch or call in place, through a veneer if it cannot reach.

use std::ops::RangeInclusive;

use crate::patch::plan::{self, Memory, Mismatch, PatchError, Plan, Threads};
use crate::patch::rules::{Change, Fetching, SwapProfile};
use crate::{CodeAddress, Isa};

/// A direct branch or call, as its encoding holds its target.
#[derive(Clone, Debug)]
pub struct Branch {
    pub(crate) address: u64,
    pub(crate) bytes: Vec<u8>,
    /// The leading bytes that a new target leaves alone, and that are therefore not stored.
    pub(crate) kept: usize,
    /// The address that a displacement of 0 means.
    pub(crate) origin: u64,
    /// Bits in the signed displacement, the implied zeros included.
    pub(crate) bits: u32,
    /// What a displacement is a multiple of.
    pub(crate) alignment: u64,
    /// Added to a target: 1 where the branch goes to Thumb code.
    pub(crate) mode_bit: u64,
    /// Whether a displacement has no sign, and so one bit fewer.
    pub(crate) is_forward_only: bool,
    /// Puts a displacement that fits into the instruction's bytes.
    pub(crate) insert: fn(&mut [u8], i64),
    /// Whether the architecture lets it change under a running thread.
    pub(crate) threads: Threads,
}

/// One ISA's direct branches.
pub(crate) struct Branches {
    /// See [`examples`].
    pub examples: &'static [&'static str],
    pub decode: fn(&[u8], u64) -> Option<Branch>,
    /// Code for the given address that jumps to the given target, wherever that is.
    pub veneer: fn(u64, u64) -> Vec<u8>,
}

fn branches(isa: Isa) -> &'static Branches {
    isa.target().branches
}

/// A branch of each encoding, as assembly text. Each is taken if the overflow flag is clear, the
/// result register holds 1 and the other argument registers hold 0.
pub fn examples(isa: Isa) -> &'static [&'static str] {
    branches(isa).examples
}

/// Replaces `width` bits of an instruction of at most four bytes, from bit `low` up.
pub(crate) fn set_bits(bytes: &mut [u8], low: u32, width: u32, value: i64) {
    let word = bytes.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte));
    let mask = ((1 << width) - 1) << low;
    bytes.copy_from_slice(&(word & !mask | (value as u32) << low & mask).to_le_bytes()[..bytes.len()]);
}

impl Branch {
    /// The direct branch or call at `address`. An odd ARM address means Thumb.
    pub fn read(isa: Isa, memory: &dyn Memory, address: u64) -> Result<Branch, PatchError> {
        check_alignment(isa, "branch", address)?;
        let start = CodeAddress::new(isa, address).address();
        // An instruction may be the last thing in its mapping.
        let mut lengths = (1..=isa.patch_rules().longest_instruction).rev();
        let bytes = lengths
            .find_map(|len| plan::read(memory, start, len).ok())
            .ok_or(PatchError::Unmapped { address })?;
        (branches(isa).decode)(&bytes, address)
            .ok_or_else(|| Mismatch::at(isa, &bytes, address, "a direct branch or call".to_owned()).into())
    }

    /// Bytes in the instruction.
    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// The distance between two neighbouring targets.
    pub fn step(&self) -> i64 {
        self.alignment as i64
    }

    /// The least and the greatest distance from the instruction to a target that it can hold.
    pub fn reach(&self) -> RangeInclusive<i64> {
        let bias = self.origin.wrapping_sub(self.address) as i64;
        let half = 1 << (self.bits - 1);
        let least = if self.is_forward_only { bias } else { bias - half };
        least..=bias + half - self.alignment as i64
    }

    /// The instruction's bytes with another target.
    pub(crate) fn towards(&self, target: u64) -> Result<Vec<u8>, PatchError> {
        let address = target.wrapping_sub(self.mode_bit);
        let (reach, alignment) = (self.reach(), self.alignment);
        let distance = address.wrapping_sub(self.address) as i64;
        let limit = if !address.is_multiple_of(alignment) {
            match self.mode_bit {
                0 => format!("its target must be a multiple of {alignment}"),
                _ => "its target must be Thumb code".to_owned(),
            }
        } else if !reach.contains(&distance) {
            let (least, greatest) = reach.into_inner();
            format!("that is {distance:+} bytes away, and it reaches from {least} to {greatest:+}")
        } else {
            let mut bytes = self.bytes.clone();
            (self.insert)(&mut bytes, address.wrapping_sub(self.origin) as i64);
            return Ok(bytes);
        };
        Err(PatchError::OutOfReach { site: self.address, target, limit })
    }
}

fn check_alignment(isa: Isa, what: &str, address: u64) -> Result<(), PatchError> {
    let alignment = isa.target().alignment;
    if CodeAddress::new(isa, address).is_thumb() || address.is_multiple_of(alignment) {
        return Ok(());
    }
    Err(PatchError::Unsupported(format!("the {what} at {address:#x} is not at a multiple of {alignment}")))
}

/// Points the direct branch or call at `site` to `target`. Both are odd in Thumb code.
///
/// If it cannot reach, and `veneer` names spare code space that it can, a jump to `target` is
/// written and flushed there first. A veneer takes at most 10 bytes on ARM, 16 on ARM64 and 14 on
/// x86-64. On ARM64 one that must go further than 128 MiB clobbers x16, as a linker's does.
pub fn retarget(
    isa: Isa,
    memory: &dyn Memory,
    site: u64,
    target: u64,
    veneer: Option<u64>,
) -> Result<Plan, PatchError> {
    let branch = Branch::read(isa, memory, site)?;
    let (thumb, site) = (site != branch.address, branch.address);
    let mut plan = Plan::new(branch.threads);
    let can_run = isa.abi().truncate(target) == target
        && (target & isa.abi().mode_bit != 0 || target.is_multiple_of(isa.target().alignment));
    let bytes = match (branch.towards(target), veneer) {
        (Err(_), Some(veneer)) if can_run => {
            let entry = veneer | branch.mode_bit;
            check_alignment(isa, "veneer", entry)?;
            let (bytes, jump) = (branch.towards(entry)?, (branches(isa).veneer)(entry, target));
            let size = jump.len() as u64;
            if veneer < site + bytes.len() as u64 && site < veneer.saturating_add(size) {
                return Err(PatchError::NoRoom { address: veneer, size, obstacle: site });
            }
            // A thread may still be in a veneer that the branch already uses.
            if bytes == branch.bytes {
                plan.threads = Threads::Stopped;
            }
            plan = plan.code(veneer, jump);
            bytes
        }
        (direct, _) => direct?,
    };
    if let Fetching::AfterFlush { may_swap, .. } = isa.patch_rules().fetching
        && !may_swap(Change { old: &branch.bytes, new: &bytes, thumb }, SwapProfile::Strict)
    {
        plan.threads = Threads::Stopped;
    }
    let kept = branch.kept;
    Ok(plan.code(site + kept as u64, bytes[kept..].to_vec()))
}
