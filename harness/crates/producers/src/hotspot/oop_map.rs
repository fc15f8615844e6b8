//! The entries of an `ImmutableOopMap`, and HotSpot's names for registers.

use jitrig_model::error::{Result, bail};
use jitrig_model::stack_map::{Derived, Location, StackMap};
use jitrig_targets::{Isa, Reg};

/// No frame is larger.
pub(super) const MAX_FRAME: i32 = 1 << 24;

pub(super) fn parse(isa: Isa, entries: &str) -> Result<StackMap> {
    let mut map = StackMap::default();
    for entry in entries.split_whitespace() {
        match entry.split_once('=') {
            Some((place, "Oop")) => map.roots.push(location(isa, place)?),
            Some((place, "NarrowOop")) => map.narrow.push(location(isa, place)?),
            Some((place, holds)) if let Some(base) = holds.strip_prefix("Derived_oop_") => {
                map.derived.push(Derived { pointer: location(isa, place)?, base: location(isa, base)? });
            }
            _ => bail!("a map has the entry `{entry}`, which is not understood"),
        }
    }
    Ok(map)
}

fn location(isa: Isa, place: &str) -> Result<Location> {
    let slot = place.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')?.parse().ok());
    match (slot, register(isa, place)) {
        (Some(offset @ 0..MAX_FRAME), _) => Ok(Location::Memory { base: isa.abi().sp, offset }),
        (_, Some(reg)) => Ok(Location::Register(reg)),
        _ => bail!("a map lists `{place}`, which is no slot, and no register that is followed"),
    }
}

pub(super) fn register(isa: Isa, name: &str) -> Option<Reg> {
    const ARM64_NAMES: [(&str, u8); 12] = [
        ("rscratch1", 8),
        ("rscratch2", 9),
        ("rmethod", 12),
        ("r18_tls", 18),
        ("resp", 20),
        ("rdispatch", 21),
        ("rbcp", 22),
        ("rlocals", 24),
        ("rmonitors", 25),
        ("rcpool", 26),
        ("rheapbase", 27),
        ("rfp", 29),
    ];
    let abi = isa.abi();
    let of_arm64 = || match ARM64_NAMES.iter().find(|(known, _)| *known == name) {
        Some(&(_, number)) => abi.dwarf(number.into()),
        None => abi.dwarf(name.strip_prefix("c_rarg").or(name.strip_prefix('r'))?.parse().ok()?),
    };
    // C2 spills to vector registers too.
    let lane = || abi.lanes_or_flags(name)?.iter().next().filter(|reg| reg.lane_number().is_some());
    abi.register(name).or_else(|| of_arm64().filter(|_| isa == Isa::Arm64)).or_else(lane)
}
