//! Puts the methods at the log's addresses, so that their calls lead where they did.

use std::collections::BTreeMap;

use jitrig_model::error::{Result, bail};
use jitrig_model::image::layout::MAX_IMAGE_BYTES;
use jitrig_model::image::{Access, Segment};

use super::log::{ADDRESS_LIMIT, Block};

/// How many methods may have had one address.
const MAX_GENERATIONS: u64 = 256;
/// Segments are searched one by one, so only this many of the widest gaps are left out.
const MAX_GAPS: usize = 2 * MAX_GENERATIONS as usize;
const SMALLEST_GAP: u64 = 4 << 20;

/// The JVM reuses the space of a method that it has freed. The later one is moved far up.
pub(super) fn separate(blocks: &mut [Block]) -> Result<()> {
    let mut taken = BTreeMap::new();
    for block in blocks {
        // Each map of a damaged method still needs an address of its own.
        if block.damage.is_some() {
            block.bytes.resize(block.bytes.len().max(block.maps.len() + 1), 0);
        }
        let is_free = |&distance: &u64| {
            let last = taken.range(..block.end() + distance).next_back();
            last.is_none_or(|(_, &end)| end <= block.start + distance)
        };
        let Some(distance) = (0..MAX_GENERATIONS).map(|n| n * 2 * ADDRESS_LIMIT).find(is_free) else {
            bail!("more than the limit of {MAX_GENERATIONS} methods lie at {:#x}", block.start);
        };
        move_up(block, distance);
        taken.insert(block.start, block.end());
    }
    Ok(())
}

/// Jump tables, and the constants that lead to them, hold whole addresses.
fn move_up(block: &mut Block, distance: u64) {
    let own = block.start..block.end();
    for offset in (0..block.bytes.len()).take_while(|_| distance != 0) {
        if let Some(word) = block.bytes[offset..].first_chunk_mut()
            && own.contains(&u64::from_le_bytes(*word))
        {
            *word = (u64::from_le_bytes(*word) + distance).to_le_bytes();
        }
    }
    (block.start, block.moved_by) = (block.start + distance, distance);
}

pub(super) fn segments(blocks: &[Block]) -> Result<Vec<Segment>> {
    let mut sorted = Vec::from_iter(blocks);
    sorted.sort_by_key(|block| block.start);
    let mut gaps = Vec::from_iter(sorted.array_windows().map(|[one, next]| next.start - one.end()));
    gaps.sort_unstable();
    let bridged = gaps.iter().rev().nth(MAX_GAPS).map_or(SMALLEST_GAP, |&gap| gap.max(SMALLEST_GAP));
    let (mut segments, mut total) = (Vec::new(), 0);
    for run in sorted.chunk_by(|one, next| next.start - one.end() <= bridged) {
        let (start, end) = (run[0].start, run[run.len() - 1].end());
        total += end - start;
        if total > MAX_IMAGE_BYTES {
            bail!("its methods are spread over more than the limit of {} MiB", MAX_IMAGE_BYTES >> 20);
        }
        let mut bytes = vec![0; (end - start) as usize];
        for block in run {
            bytes[(block.start - start) as usize..][..block.bytes.len()].copy_from_slice(&block.bytes);
        }
        segments.push(Segment::new(start, bytes, Access::CODE));
    }
    Ok(segments)
}
