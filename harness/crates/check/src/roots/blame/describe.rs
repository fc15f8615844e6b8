//! Words for what the map check found.

use jitrig_model::error::Result;
use jitrig_model::finding::{CodePlace, Finding, Kind};
use jitrig_model::image::Image;
use jitrig_model::image::layout::HOST_RETURN;
use jitrig_model::stack_map::{Location, interrupted};
use jitrig_targets::{CodeAddress, Reg};
use jitrig_vm::machine::{Clobber, MemoryAccess};
use jitrig_vm::{Cause, Guest, Halt, MapFault, WordKind, show};

use super::suspects::{Holder, Suspect};
use super::uses::Use;
use crate::roots::checker::RootChecker;

/// How the run ended, as a finding. `None` if it returned.
pub fn symptom(guest: &Guest, ending: &Result<String, Halt>) -> Result<Option<Finding>> {
    match ending {
        Ok(_) => Ok(None),
        Err(Halt::Symptom(finding)) => Ok(Some(*finding.clone())),
        Err(Halt::MapFault(caught)) => Ok(Some(map_fault(guest, caught))),
        Err(Halt::Error(error)) => Err(error.clone()),
    }
}

pub(crate) fn wrong_result(result: &str, expected: Option<&str>) -> Finding {
    let instead =
        expected.map_or("but there is none if nothing moves".to_owned(), |right| format!("not {right}"));
    Finding::new(Kind::WrongResult, format!("the result is {result}, {instead}"))
}

/// A finding at the safepoint that returns to `pc`.
struct AtSafepoint<'a> {
    guest: &'a Guest<'a>,
    pc: u64,
    /// `function+0xN`.
    place: String,
}

impl<'a> AtSafepoint<'a> {
    fn new(guest: &'a Guest<'a>, pc: u64) -> Self {
        let place = show::return_place(&guest.image, pc)
            .map_or_else(|| format!("{pc:#x}"), |place| place.to_string());
        AtSafepoint { guest, pc, place }
    }

    fn name(&self, location: Location) -> String {
        show::location(&self.guest.image, location)
    }

    fn listed(&self) -> String {
        let Some(index) = self.guest.records.at(self.pc) else {
            return "there is no record here".into();
        };
        let record = &self.guest.image.safepoints[index];
        let pairs = record
            .derived
            .iter()
            .map(|pair| format!("{} (from {})", self.name(pair.pointer), self.name(pair.base)));
        let narrow = record.narrow.iter().map(|&root| format!("{} (narrow)", self.name(root)));
        let mut names: Vec<String> =
            record.roots.iter().map(|&root| self.name(root)).chain(narrow).chain(pairs).collect();
        if names.len() > 8 {
            let more = names.drain(6..).count();
            names.push(format!("and {more} more"));
        }
        let map =
            if interrupted(self.pc).is_some() { "interrupted before this; the map" } else { "the map here" };
        format!("{map} lists {}", if names.is_empty() { "nothing".into() } else { names.join(", ") })
    }

    fn finding(
        &self,
        kind: Kind,
        location: Option<String>,
        message: String,
        help: String,
        more: &[(u64, &str)],
    ) -> Finding {
        let listed = self.listed();
        let call = interrupted(self.pc)
            .or_else(|| show::instruction_ending_at(self.guest, self.pc))
            .map(|call| (call, listed.as_str()));
        let listing =
            show::listing(self.guest, &call.into_iter().chain(more.iter().copied()).collect::<Vec<_>>());
        let finding =
            Finding::new(kind, message).at(show::return_place(&self.guest.image, self.pc)).with_help(help);
        finding.with_location(location).with_listing(listing)
    }
}

fn is_compressed(guest: &Guest, bits: u64) -> bool {
    guest.heap.current_narrow(bits).is_some_and(|word| guest.heap.object(word).is_some())
}

fn is_uncompressed(guest: &Guest, bits: u64) -> bool {
    guest.heap.tagging.compression.is_some() && guest.heap.with_low_half(bits).is_some()
}

fn no_object(guest: &Guest, word: u64, value: WordKind) -> String {
    let (fill, heap) = (guest.machine.memory().stack_fill(), &guest.heap);
    match value {
        WordKind::Garbage if is_compressed(guest, word) => {
            "holds a compressed reference, not a full one".into()
        }
        WordKind::Garbage if is_uncompressed(guest, word) => {
            "holds a full reference, not a compressed one".into()
        }
        _ if heap.tagging.heap_only
            && guest.machine.memory().image_access(heap.address(word).unwrap_or(0)).is_some() =>
        {
            format!(
                "holds the address of {}, which is outside the heap",
                show::data_place(&guest.image, word)
            )
        }
        _ if word == fill
            || heap.tagging.compression.is_some() && [fill >> 32, fill << 32 >> 32].contains(&word) =>
        {
            "has not been written yet".into()
        }
        WordKind::Interior(_) => {
            format!("holds a pointer into the middle of an object ({})", show::word(guest, word))
        }
        WordKind::Stale => "holds an address that its object has left".into(),
        _ => format!("holds {}, which is no object", show::word(guest, word)),
    }
}

pub(crate) fn map_fault(guest: &Guest, map_fault: &MapFault) -> Finding {
    let at = AtSafepoint::new(guest, map_fault.pc);
    let place = &at.place;
    let spot =
        |location: Option<Location>| location.map_or("its stated place".into(), |location| at.name(location));
    let (kind, location, message, help) = match &map_fault.cause {
        &Cause::BadRoot { location, word, value } => {
            let name = at.name(location);
            let help = match value {
                WordKind::Garbage if is_compressed(guest, word) => format!("list {name} under `narrow`"),
                WordKind::Garbage if is_uncompressed(guest, word) => format!("list {name} under `roots`"),
                WordKind::Interior(_) => format!("list {name} as a derived pointer, with its base"),
                WordKind::Stale => {
                    format!("list {name} at every safepoint since it was written, or not here")
                }
                _ => {
                    format!("take {name} out of this map, or store a reference or null in it first")
                }
            };
            let message =
                format!("the map for {place} lists {name}, which {}", no_object(guest, word, value));
            (Kind::BadRoot, Some(name), message, help)
        }
        &Cause::RootOutsideFrame { location } => {
            let name = at.name(location);
            let message = format!("the map for {place} lists {name}, which is not one of the frame's slots");
            (Kind::BadRoot, Some(name), message, "check the offset, and which register it counts from".into())
        }
        Cause::BadField { holder, word, value } => {
            let place = if map_fault.pc == HOST_RETURN { "the entry's return" } else { place };
            let message = format!("at {place}, {holder} {}", no_object(guest, *word, *value));
            (
                Kind::BadRoot,
                None,
                message,
                "store only references or null there, or correct the object's layout".into(),
            )
        }
        &Cause::DuplicateRoot { location, first_pc } => {
            let name = at.name(location);
            let message = if first_pc == map_fault.pc {
                format!("{name} is listed twice at {place}, so a collector would move it twice")
            } else {
                format!(
                    "{name} at {place} is a word that the map for {} lists too",
                    AtSafepoint::new(guest, first_pc).place
                )
            };
            (Kind::DuplicateRoot, Some(name), message, "list each word once".into())
        }
        Cause::MissingBarrier(missing) => {
            return super::missing_barrier::finding(guest, map_fault, missing, None);
        }
        Cause::MissingMap => {
            let message = format!("a frame is suspended at {place}, where there is no record");
            let is_trap = guest.image.null_trap.is_some() && !show::follows_call(guest, at.pc);
            let cause = if is_trap { "an access through null traps here, and" } else { "this call" };
            (
                Kind::MissingMap,
                None,
                message,
                format!("{cause} can reach the collector: emit a record for {place}"),
            )
        }
        &Cause::FrameSize { stated, truth } => {
            let truth =
                truth.map_or("that does not lead to its caller".into(), |truth| format!("it is {truth}"));
            let message = format!("the frame at {place} is described as {stated} bytes, but {truth}");
            (
                Kind::BadFrame,
                None,
                message,
                "count from this frame's sp to its caller's, return address included".into(),
            )
        }
        Cause::CallerSp => {
            let message = format!(
                "the frame at {place} is on a second stack, and its description does not lead to its caller"
            );
            (Kind::BadFrame, None, message, "give `frame` as REG+N, the caller's sp on its own stack".into())
        }
        &Cause::ReturnAddress { location, word } => {
            let holds =
                word.map_or("is not mapped".into(), |word| format!("holds {}", show::word(guest, word)));
            let message = format!(
                "the return address of the frame at {place} is not in {}, which {holds}",
                spot(location)
            );
            (
                Kind::BadFrame,
                location.map(|location| at.name(location)),
                message,
                "correct the return address's place".into(),
            )
        }
        &Cause::SavedRegister { register, location } => {
            let name = at.name(Location::Register(register));
            let message = match location {
                Some(_) => {
                    format!("the frame at {place} does not keep its caller's {name} in {}", spot(location))
                }
                None => format!(
                    "the frame at {place} has changed {name}, which an outer frame needs, and does not say where it saved it"
                ),
            };
            let help = format!("say where the prologue saves {name}");
            (Kind::BadFrame, Some(name), message, help)
        }
    };
    at.finding(kind, location, message, help, &[])
        .with_visit(map_fault.visit)
        .with_frame(map_fault.frame.clone())
}

/// The finding for the visit that the plan's experiment is at. `ending` is how that run fails.
pub(crate) fn cause(
    guest: &Guest,
    suspect: Option<&Suspect>,
    first_use: Use,
    ending: &Result<String, Halt>,
    right: Option<&str>,
) -> Finding {
    let fault = fault_address(guest, ending);
    let is_derived = matches!(suspect.map(|suspect| &suspect.holder), Some(Holder::Derived { .. }));
    let used = match (first_use, fault) {
        (_, Some(pc)) if is_derived => Some((pc, "it is used here, shifted by the wrong distance")),
        (Use::Stored(pc), _) => Some((pc, "the old address is stored here")),
        (_, Some(pc)) => Some((pc, "the old address is used here")),
        (Use::Computed(pc), None) => Some((pc, "the old address is computed with here")),
        (Use::Unknown, None) => None,
    };
    let at =
        AtSafepoint::new(guest, suspect.map_or(RootChecker::of(guest).experiment_pc, |suspect| suspect.pc));
    let place = &at.place;
    let function = show::return_place(&guest.image, at.pc)
        .map_or("the code".into(), |place| format!("`{}`", place.function));
    let omits = |what: String| format!("{function} uses a reference that the map for {place} omits: {what}");
    let object = suspect.map_or(0, |suspect| suspect.object);
    let (mut kind, location, message, mut help) = match suspect.map(|suspect| &suspect.holder) {
        Some(&Holder::Omitted(location @ Location::Register(reg))) if !reg.is_general() => {
            let name = at.name(location);
            let help = "no map can list a vector register: keep the reference elsewhere across the call";
            (
                Kind::MissingRoot,
                Some(name.clone()),
                omits(format!("{name} points to object {object}")),
                help.into(),
            )
        }
        Some(&Holder::Omitted(location)) if suspect.is_some_and(|s| guest.heap.address(s.word).is_none()) => {
            let name = at.name(location);
            let message = omits(format!("{name} points into object {object}, and lacks a reference's tag"));
            let help =
                format!("keep {name} tagged and listed across the call, or list it as a derived pointer");
            (Kind::MissingRoot, Some(name), message, help)
        }
        Some(&Holder::Omitted(location)) if suspect.is_some_and(|s| s.place.form.is_narrow()) => {
            let name = at.name(location);
            let message = omits(format!("{name} holds object {object}, compressed"));
            (
                Kind::MissingRoot,
                Some(name.clone()),
                message,
                format!("list {name} under `narrow` in the map for {place}"),
            )
        }
        Some(&Holder::Omitted(location)) => {
            let name = at.name(location);
            let message = omits(format!(
                "{name} points {} object {object}",
                if suspect.is_some_and(|s| s.interior) { "into" } else { "to" }
            ));
            let or =
                if interrupted(at.pc).is_some() { ", or keep interrupts out while it is live" } else { "" };
            (
                Kind::MissingRoot,
                Some(name.clone()),
                message,
                format!("list {name} in the map for {place}{or}"),
            )
        }
        Some(&Holder::Disguised(location)) => {
            let name = at.name(location);
            let message = omits(format!("{name} holds a value computed from an object's address"));
            (
                Kind::MissingRoot,
                Some(name),
                message,
                "keep the reference itself across the call, and compute the value again".into(),
            )
        }
        Some(Holder::Untraced(name)) => {
            let message = format!(
                "{name} points to object {object} across {place}, and the collector does not know of it"
            );
            (
                Kind::MissingRoot,
                Some(name.clone()),
                message,
                "make it a global root or a reference field".into(),
            )
        }
        Some(&Holder::Derived { pointer, base, base_object }) => {
            let (pointer, base) = (at.name(pointer), at.name(base));
            let named = |id: Option<u32>| id.map_or("no object".into(), |id| format!("object {id}"));
            let (holds, origin) = (named(base_object), named(Some(object).filter(|&id| id != 0)));
            let message = format!(
                "at {place}, {pointer} is derived from {origin} but paired with {base}, which holds {holds}"
            );
            (
                Kind::WrongBase,
                Some(pointer.clone()),
                message,
                format!("pair {pointer} with a root that holds {origin}"),
            )
        }
        None | Some(Holder::BelowStack(_)) => {
            let message = format!("the run depends on an address that changes when objects move at {place}");
            (
                Kind::MissingRoot,
                None,
                message,
                "look for an address that is kept in disguise in memory".into(),
            )
        }
    };
    let unmapped_code =
        guest.image.rules.missing_record == jitrig_model::stack_map::MissingRecord::FaultInMappedFunctions;
    if kind == Kind::MissingRoot && location.is_some() && unmapped_code && guest.records.at(at.pc).is_none() {
        (kind, help) =
            (Kind::MissingMap, format!("{function} has no records at all: compile it with stack maps"));
    }
    let effect = ending.as_ref().ok().zip(right);
    let effect =
        effect.map(|(result, right)| format!("the result is {result}; it is {right} if nothing moves"));
    at.finding(kind, location, message, help, used.as_slice())
        .with_used_at(used.and_then(|(pc, _)| {
            show::code_place(&guest.image, CodeAddress::new(guest.image.isa, pc).address())
        }))
        .with_visit(RootChecker::of(guest).policy.last_active_visit)
        .with_frame(suspect.map(|suspect| suspect.frame_slots.clone()).unwrap_or_default())
        .with_story(effect.into_iter().collect())
}

/// The finding for a word that an interrupt overwrites, and that `load` then reads.
pub(super) fn below_stack(guest: &Guest, suspect: &Suspect, load: Option<MemoryAccess>) -> Option<Finding> {
    let Holder::BelowStack(Location::Memory { base, offset }) = suspect.holder else { return None };
    let at = AtSafepoint::new(guest, suspect.pc);
    // The value may be a part of the word.
    let within = load.map_or(0, |load| load.address.wrapping_sub(suspect.place.at.0) as i32);
    let name = at.name(Location::Memory { base, offset: offset + within });
    let message = format!("{name} is used after an interrupt at {}, which overwrites it", at.place);
    let help = match guest.image.isa.abi().red_zone {
        0 => "lower sp before storing the value, and raise it only after loading it".into(),
        bytes => format!("lower sp first, or keep the value in the {bytes} bytes just below sp"),
    };
    let used = load.map(|load| (load.pc, "the overwritten value is loaded here"));
    let mut finding = at.finding(Kind::BelowStack, Some(name), message, help, used.as_slice());
    finding.used_at = load.and_then(|load| show::code_place(&guest.image, load.pc));
    finding.visit = Some(RootChecker::of(guest).policy.last_active_visit);
    finding.frame.clone_from(&suspect.frame_slots);
    Some(finding)
}

/// The instruction at which the run crashed.
fn fault_address(guest: &Guest, ending: &Result<String, Halt>) -> Option<u64> {
    let Err(Halt::Symptom(finding)) = ending else {
        return None;
    };
    let in_function = |pc: &u64| {
        let place = show::code_place(&guest.image, CodeAddress::new(guest.image.isa, *pc).address());
        place.is_some_and(|place| {
            Some(place.offset) == finding.offset && Some(place.function) == finding.function
        })
    };
    let pc = guest.machine.pc().bits();
    let candidates = [Some(pc), show::instruction_ending_at(guest, pc)];
    candidates.into_iter().flatten().find(in_function).filter(|_| finding.kind == Kind::Crash)
}

pub(crate) fn left_stale_by(cause: &Finding) -> String {
    let place = CodePlace::new(cause.function.clone().unwrap_or_default(), cause.offset.unwrap_or(0), None);
    let location = cause.location.as_deref().unwrap_or("the reference");
    format!("{location} did not follow its object at {place}")
}

pub(crate) fn exemption(image: &Image, suspect: &Suspect) -> String {
    let (Holder::Omitted(location) | Holder::Disguised(location)) = suspect.holder else {
        return String::new();
    };
    let (name, place) = (
        show::location(image, location),
        image.symbols.describe(interrupted(suspect.pc).unwrap_or(suspect.pc)),
    );
    format!("{name} at {place} looked like a reference, but a real move showed that it is none")
}

pub(crate) fn clobber(guest: &Guest, clobber: &Clobber) -> Finding {
    let mut finding =
        show::clobbered_register(guest, clobber.at, show::register(guest.image.isa.abi(), clobber.register));
    finding.story.push(match clobber.register == guest.image.convention.sp {
        true => format!(
            "it is {} bytes from where its caller needs it",
            clobber.after.wrapping_sub(clobber.before) as i64
        ),
        false => format!(
            "it held {} and now holds {}",
            show::word(guest, clobber.before),
            show::word(guest, clobber.after)
        ),
    });
    finding
}

pub(crate) fn import_clobber(guest: &Guest, register: Reg, ending: &Result<String, Halt>) -> Finding {
    let (import, pc) = RootChecker::of(guest).last_clobbering_call;
    let (at, import) = (AtSafepoint::new(guest, pc), &guest.image.imports[import]);
    let name = at.name(Location::Register(register));
    let (what, them, remedy) = match register {
        Reg::FLAGS => ("the flags are".into(), "them", "compare again after the call"),
        _ => (format!("{name} is"), "it", "keep the value in a callee-saved register"),
    };
    let message =
        format!("{what} used after the call before {}, though `{import}` may clobber {them}", at.place);
    let help =
        format!("{remedy}; or, if `{import}` does preserve {name}, set its `clobbers` in a runtime file");
    let used = fault_address(guest, ending).map(|pc| (pc, "the clobbered value is used here"));
    at.finding(Kind::ClobberedRegister, Some(name), message, help, used.as_slice()).with_used_at(
        used.and_then(|(pc, _)| {
            show::code_place(&guest.image, CodeAddress::new(guest.image.isa, pc).address())
        }),
    )
}
