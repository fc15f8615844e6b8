//! Turns a function's bitmaps into locations, and notes the ways into it that they show.
//!
//! A frame is its spill slots, the outgoing arguments, and what a slow path has pushed. The bits describe
//! the first and the last. Every word between is a root, and so are spill slots whose bits are left off.

use jitrig_model::error::Result;
use jitrig_model::image::{Arrival, Image, SideEntry, Symbol};
use jitrig_model::listing::{FrameSize, MappedFunction, Record, Site, StatedMap};
use jitrig_model::stack_map::{Location, StackMap};
use jitrig_targets::{Abi, Effect, Flow, Instruction};

use super::facts::{CACHE_SEARCH, STACK_CHECK};
use super::outline::{Depth, Outline};
use super::registers::{CACHED_ANSWER, SHARED, SHARED_WORDS};
use super::table::Stackmap;
use crate::Maps;
use crate::opened::Allowance;

const WORD: i32 = 8;
/// From the caller's sp to the frame pointer.
const LINKAGE: i32 = 2 * WORD;
/// The instructions that leave a frame once a stub has suspended it. It is resumed after them.
const EPILOGUE: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Call,
    Catch,
    Resume,
    /// As where a call of C leaves a return address for the collector.
    Other,
}

/// What is listed of each of the image's maps, by the address of their function.
#[derive(Default)]
pub struct Records(Vec<(u64, Vec<Listed>)>);

struct Listed {
    kind: Kind,
    /// How many of the roots, from the first, have a bit.
    marked: usize,
}

impl Records {
    pub fn add(
        &mut self,
        image: &mut Image,
        function: &Symbol,
        maps: &[Stackmap],
        allowance: &mut Allowance,
    ) -> Result<()> {
        let (abi, outline) = (image.c_abi, Outline::of(image, function));
        let (mut listed, mut entries) = (Vec::new(), Vec::new());
        for map in maps {
            let address = function.address + u64::from(map.pc_offset);
            let next = outline.after(address);
            let (kind, depth) = next.map_or((Kind::Other, None), |next| site(abi, &outline, next));
            let is_shared = kind == Kind::Call
                && depth == Some(outline.frame)
                && SHARED_WORDS.contains(&map.saved_registers.len());
            match (kind, next, depth) {
                (Kind::Catch, ..) => entries.push(SideEntry { address, arrival: in_frame(depth, true) }),
                (Kind::Resume, Some(next), _) => {
                    let arrival = Arrival::AfterCall(outline.instructions[next - EPILOGUE].address);
                    entries.push(SideEntry { address, arrival });
                }
                (_, Some(next), _)
                    if is_shared && outline.instructions[next - 1].flow == Flow::Call(None) =>
                {
                    let stub = image.import(STACK_CHECK)?;
                    image.indirect_targets.insert(outline.instructions[next - 1].address, vec![stub]);
                }
                _ => {}
            }
            let mut roots = marked_roots(abi, map, is_shared);
            let (marked, implied) = (roots.len(), implied_roots(map, depth, is_shared));
            allowance.spend(marked + implied.len())?;
            roots.extend(implied.map(|index| spill_slot(abi, index)));
            image.safepoints.push(StackMap { address, roots, ..StackMap::default() });
            listed.push(Listed { kind, marked });
        }
        name_cache_searches(image, &outline)?;
        add_orphans(image, &outline, &mut entries);
        for entry in &entries {
            if let Arrival::InFrame { sp, .. } = entry.arrival {
                allowance.spend((-sp / WORD) as usize)?;
            }
        }
        entries.sort_by_key(|entry| entry.address);
        image.side_entries.extend(entries);
        self.0.push((function.address, listed));
        Ok(())
    }
}

/// What a record before the instruction `next` is for, and the frame's depth there.
fn site(abi: &Abi, outline: &Outline, next: usize) -> (Kind, Depth) {
    let is_call = |one: &Instruction| matches!(one.flow, Flow::Call(_));
    match &outline.instructions[..next] {
        [.., last] if is_call(last) => (Kind::Call, outline.depths[next]),
        [.., last] if last.flow.falls_through() => (Kind::Other, None),
        _ if let depth @ Some(_) = outline.restored_at(abi, next) => (Kind::Catch, depth),
        [.., call, _, _, last] if is_call(call) && last.returns() => {
            (Kind::Resume, outline.depths[next - EPILOGUE])
        }
        _ => (Kind::Other, None),
    }
}

fn spill_slot(abi: &Abi, index: usize) -> Location {
    Location::Memory { base: abi.fp, offset: (index as i32).saturating_add(1).saturating_mul(-WORD) }
}

/// The words that a shared stub pushes are its caller's registers.
fn marked_roots(abi: &Abi, map: &Stackmap, is_shared: bool) -> Vec<Location> {
    let pushed = |index: usize| match SHARED.get(index) {
        Some(&reg) if is_shared => Location::Register(reg),
        // Above the registers lie the vector ones and the return address, and they are below sp.
        _ if is_shared => Location::Memory {
            base: abi.sp,
            offset: (index as i32 - map.saved_registers.len() as i32) * WORD,
        },
        _ => Location::Memory { base: abi.sp, offset: (index as i32).saturating_mul(WORD) },
    };
    let spills = map.spill_slots.iter().enumerate().filter(|(_, is_set)| **is_set);
    let pushes = map.saved_registers.iter().rev().enumerate().filter(|(_, is_set)| **is_set);
    spills.map(|(index, _)| spill_slot(abi, index)).chain(pushes.map(|(index, _)| pushed(index))).collect()
}

/// The words that no bit covers, numbered as spill slots are.
fn implied_roots(map: &Stackmap, depth: Depth, is_shared: bool) -> std::ops::Range<usize> {
    let words = depth.map_or(0, |depth| depth as usize / WORD as usize);
    map.spill_slots.len()..words.saturating_sub(if is_shared { 0 } else { map.saved_registers.len() })
}

fn in_frame(depth: Depth, has_record: bool) -> Arrival {
    match depth {
        Some(depth) => Arrival::InFrame { sp: -LINKAGE - depth as i32, fp: Some(-LINKAGE), has_record },
        None => Arrival::InFrame { sp: -WORD, fp: None, has_record },
    }
}

/// But for a stack check, no other call is followed by a test of that register.
fn name_cache_searches(image: &mut Image, outline: &Outline) -> Result<()> {
    for [call, next] in outline.instructions.array_windows() {
        let tests = |effect: &Effect| matches!(effect, Effect::Compare { left, .. } if left.register() == Some(CACHED_ANSWER));
        let is_named = || image.indirect_targets.contains_key(&call.address);
        if call.flow == Flow::Call(None) && !is_named() && next.effects().iter().any(tests) {
            let stub = image.import(CACHE_SEARCH)?;
            image.indirect_targets.insert(call.address, vec![stub]);
        }
    }
    Ok(())
}

/// Code that nothing leads to is a second entry point, or after a switch one of its cases. The tables are
/// among the snapshot's objects, so where there are several it is not known whose case it is.
fn add_orphans(image: &mut Image, outline: &Outline, entries: &mut Vec<SideEntry>) {
    let (known, mut cases) = (entries.len(), Vec::new());
    for &index in &outline.orphans {
        let address = outline.instructions[index].address;
        if entries[..known].binary_search_by_key(&address, |entry| entry.address).is_ok() {
            continue;
        }
        match outline.switches[..] {
            [only] if only < index => cases.push(address),
            [first, ..] if first < index => {
                entries.push(SideEntry { address, arrival: in_frame(outline.depths[index], false) });
            }
            // Before it is only the jump that a call of the wrong class takes.
            _ if index == 1 => entries.push(SideEntry { address, arrival: Arrival::Called }),
            _ => {}
        }
    }
    for &index in &outline.switches {
        image.indirect_targets.insert(outline.instructions[index].address, std::mem::take(&mut cases));
    }
}

impl Maps for Records {
    fn list(&self, image: &Image, visit: &mut dyn FnMut(MappedFunction)) {
        let (abi, mut all) = (image.c_abi, image.safepoints.iter());
        for (address, listed) in &self.0 {
            let (mut records, mut maps) = (Vec::new(), Vec::new());
            for (&Listed { kind, marked }, map) in listed.iter().zip(all.by_ref()) {
                let (roots, implied) = map.roots.split_at(marked);
                let (name, site) = match kind {
                    Kind::Call => ("call", Site::Call),
                    Kind::Catch => ("catch", Site::Instruction),
                    Kind::Resume => ("resume", Site::Instruction),
                    Kind::Other => ("safepoint", Site::Instruction),
                };
                let implied = Vec::from_iter(implied.iter().map(|root| root.text(abi)));
                records.push(
                    Record::new(map.address - address, name).with_roots(abi, roots).with("implied", implied),
                );
                let map = StackMap { address: map.address, roots: roots.to_vec(), ..StackMap::default() };
                maps.push(StatedMap { site, ..StatedMap::of_call(map, FrameSize::Unstated) });
            }
            visit(MappedFunction { address: *address, format: "dart", records, maps });
        }
    }
}
