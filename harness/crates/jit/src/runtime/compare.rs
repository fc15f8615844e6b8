//! Holds the guest against the interpreter.
//!
//! Invariant: at a call to the runtime, the frames recovered from the guest are the interpreter's,
//! with the same functions, pcs, invoke types and live values. At the end, so are the result and
//! everything that was counted.
//!
//! Says nothing about a frame while it stays suspended far from the top of the stack, nor about the
//! fields of objects, which are compared by class and identity.

use jitrig_model::finding::{Finding, Kind};
use jitrig_producers::jvm::{self, Type};
use jitrig_targets::dart;
use jitrig_vm::{Guest, Halt, show};

use super::frames::{BytecodeFrame, MachineFrame, Slot};
use super::{CodeId, Forced, Vm};
use crate::bytecode::types::{ANYTHING, class_under_construction};
use crate::bytecode::{ClassId, Function, FunctionId, Pc, Program};
use crate::code::{Descriptor, Purpose};
use crate::interpreter::Frame;
use crate::natives::{self, Heap};
use crate::objects::{FIRST_FIELD, IDENTITY, NULL, Space, thread};
use crate::settings::Counters;
use crate::value::Value;

/// Frames at the top of the stack that are compared even if they have not run since the last time.
const ALWAYS_COMPARED: usize = 4;

/// A finding at a return address, with the call before it.
fn at_return(guest: &Guest, kind: Kind, address: u64, message: String) -> Finding {
    let call = show::instruction_ending_at(guest, address).unwrap_or(address);
    show::finding_at(guest, kind, call, message).at(show::return_place(&guest.image, address))
}

/// A reference that a map has left stale is the map checker's to find, at its use.
fn is_stale(guest: &Guest, word: u64) -> bool {
    word & 1 != 0 && guest.heap.is_heap_like(word) && guest.heap.object(word).is_none()
}

fn variable_name(function: &Function, slot: usize) -> String {
    match slot.checked_sub(function.locals) {
        Some(operand) => format!("operand {operand}"),
        None => format!("local {slot}"),
    }
}

impl Vm {
    pub(super) fn advance_reference(
        &mut self,
        guest: &mut Guest,
        function: FunctionId,
        pc: Pc,
    ) -> Result<(), Halt> {
        let space = self.space(guest);
        let clock = space.read(space.thread(thread::CLOCK))?;
        if self.reference.advance_to(clock, function, pc) {
            return Ok(());
        }
        let name = &self.unit.program.functions[function].full_name;
        let message = format!(
            "the code reaches `{name}` at bytecode {pc} at tick {clock}, and the interpreter does not"
        );
        Err(at_return(guest, Kind::WrongResult, guest.machine.pc().address(), message).into())
    }

    /// Also deoptimises, if this run must do so at one of the frames.
    pub(super) fn compare_stacks(&mut self, guest: &mut Guest) -> Result<(), Halt> {
        let mut depth = self.reference.frames.len();
        let unchanged =
            std::mem::replace(&mut self.reference.low_water, depth).saturating_sub(ALWAYS_COMPARED);
        let mut recovered = Vec::new();
        for machine_frame in self.frames(guest) {
            let frames = self.bytecode_frames(guest, &machine_frame).filter(|frames| frames.len() <= depth);
            let Some(frames) = frames else {
                let message = "the inline info describes frames that the program cannot have".to_owned();
                return Err(
                    at_return(guest, Kind::WrongCallStack, machine_frame.return_address, message).into()
                );
            };
            depth -= frames.len();
            recovered.push((machine_frame, frames, depth));
            if depth <= unchanged {
                break;
            }
        }
        if depth > unchanged {
            let message = format!("the stack lacks {depth} of the interpreter's frames");
            return Err(at_return(guest, Kind::WrongCallStack, guest.machine.pc().address(), message).into());
        }
        self.statistics.stacks_compared += 1;
        let mut forced = None;
        for (machine_frame, frames, depth) in recovered {
            self.compare_frames(guest, &machine_frame, &frames, depth)?;
            let is_safepoint = self.codes[machine_frame.code].inline_info.is_some()
                && machine_frame.site.purpose != Purpose::Deoptimise;
            if is_safepoint
                && self.reached.insert(machine_frame.return_address)
                && self.forced == Some(Forced::Safepoint(self.reached.len() - 1))
            {
                forced = Some(machine_frame.code);
            }
        }
        forced.map_or(Ok(()), |code| self.invalidate(guest, code))
    }

    fn compare_frames(
        &mut self,
        guest: &mut Guest,
        machine_frame: &MachineFrame,
        frames: &[BytecodeFrame],
        depth: usize,
    ) -> Result<(), Halt> {
        let unit = self.unit.clone();
        for (index, frame) in frames.iter().enumerate() {
            let Some(difference) = self.difference(guest, frame, depth + index) else {
                continue;
            };
            let line = |function: FunctionId, pc: Pc, invoke: Option<_>| {
                let invoke = invoke.map(|invoke| format!(" ({invoke})")).unwrap_or_default();
                format!("{}@{pc}{invoke}", unit.program.functions[function].full_name)
            };
            let found: Vec<_> = frames.iter().map(|f| line(f.function, f.pc, f.invoke)).collect();
            let truth = frames.iter().zip(&self.reference.frames[depth..]);
            let truth: Vec<_> =
                truth.map(|(own, f)| line(f.function, f.pc, own.invoke.and(Some(f.invoke)))).collect();
            let message = format!("in the recovered frame {}, {difference}", found[index]);
            let mut finding = at_return(guest, Kind::WrongCallStack, machine_frame.return_address, message);
            finding.story = vec![
                format!("recovered:   {}", found.join(" > ")),
                format!("interpreter: {}", truth.join(" > ")),
            ];
            return Err(finding.into());
        }
        Ok(())
    }

    /// How a frame differs from the interpreter's at this depth, if it does.
    fn difference(&mut self, guest: &mut Guest, frame: &BytecodeFrame, depth: usize) -> Option<String> {
        let (program, heap) = (&self.unit.program, &self.reference.heap);
        let Frame { function, pc, invoke, values, .. } = &self.reference.frames[depth];
        if (frame.function, frame.pc) != (*function, *pc) {
            return Some(format!("the program is in {}@{pc}", program.functions[*function].full_name));
        }
        if frame.invoke.is_some_and(|recovered| recovered != *invoke) {
            return Some(format!("the invoke type should be {invoke}"));
        }
        let (live, function) = (&self.unit.live_locals(*function)[*pc], &program.functions[*function]);
        let space = Space { guest, statics: &mut self.statics };
        let holds = |slot: Slot, expected: Value| match (slot, expected) {
            (Slot::Double(value), _) => expected.is_same(Value::Double(value)),
            (Slot::Tagged(word), _) if is_stale(space.guest, word) => true,
            (Slot::Tagged(word), Value::Object(identity)) => {
                word & 1 != 0
                    && space.class(word).ok() == heap.class(identity).ok()
                    && space.get_smi(word, IDENTITY).is_ok_and(|own| own as u64 == identity)
            }
            (Slot::Tagged(word), _) => space.decode(word).is_ok_and(|value| value.is_same(expected)),
        };
        let mut variables = frame.slots.iter().zip(values).enumerate();
        let (index, (slot, &expected)) = variables.find(|&(index, (slot, &expected))| {
            (index >= function.locals || live.contains(index))
                && !slot.is_some_and(|slot| holds(slot, expected))
        })?;
        let found = match *slot {
            None => "has no location".to_owned(),
            Some(Slot::Double(value)) => format!("is {value:?}"),
            Some(Slot::Tagged(word)) if word & 1 == 0 => {
                format!("is {}", self.unit.isa.abi().signed(word) >> 1)
            }
            Some(Slot::Tagged(word)) => format!("is {}", show::word(space.guest, word)),
        };
        let expected = natives::text(heap, program, expected).unwrap_or_default();
        Some(format!("{} {found}, but should be {expected}", variable_name(function, index)))
    }

    /// Holds each slot of the top frame against the type that its StackMapTable gives it.
    pub(super) fn check_types(
        &mut self,
        guest: &mut Guest,
        code: CodeId,
        site: Descriptor,
    ) -> Result<(), Halt> {
        let (unit, address) = (self.unit.clone(), guest.machine.pc().address());
        let function = &unit.program.functions[site.function];
        let (frames, slots) = self.codes[code].typed_frames.as_ref().expect("only typed code asks");
        let frame =
            frames.binary_search_by_key(&site.pc, |frame| frame.offset.into()).map(|index| &frames[index]);
        let Some(frame) = frame.ok().filter(|frame| frame.stack.len() == function.depths[site.pc]) else {
            let message = format!("no typed frame fits the block at bytecode {}", site.pc);
            return Err(at_return(guest, Kind::WrongType, address, message).into());
        };
        let locals = jvm::by_slot(&frame.locals).filter(|(_, stated)| *stated != Type::Top);
        let locals = locals.map(|(slot, stated)| (slots.partition_point(|&first| first <= slot) - 1, stated));
        let typed: Vec<_> = locals.chain((function.locals..).zip(frame.stack.iter().copied())).collect();
        let fp = guest.machine.reg(dart::conventions(unit.isa).frame);
        self.statistics.typed_frames_checked += 1;
        for (slot, stated) in typed {
            let place = self.slot_address(fp, slot);
            let space = self.space(guest);
            let word = space.read(place)?;
            if is_stale(space.guest, word)
                || has_type(&space, &unit.program, function, space.decode(word)?, stated)?
            {
                continue;
            }
            let class = &unit.program.class(space.class_of(space.decode(word)?)?).name;
            let name = variable_name(function, slot);
            let message = format!(
                "the typed frame at bytecode {} says that {name} is {stated}, but it holds a {class}",
                site.pc
            );
            let mut finding = at_return(guest, Kind::WrongType, address, message);
            finding.location = Some(format!("sp+{}", place - guest.machine.reg(guest.image.convention.sp)));
            return Err(finding.into());
        }
        Ok(())
    }

    /// Gives the guest's result, once its counts have been found to be the interpreter's.
    pub(super) fn compare_ends(&mut self, guest: &mut Guest) -> Result<String, Halt> {
        let (unit, truth) = (self.unit.clone(), self.reference.finish()?);
        let word = guest.machine.reg(dart::conventions(unit.isa).result);
        let space = Space { guest, statics: &mut self.statics };
        let result = natives::text(&space, &unit.program, space.decode(word)?)?;
        let counted = self.metadata.feedback(&space, &unit.program)?;
        if unit.settings.profile {
            self.profile = self.profile_lines(&counted);
        }
        let predicted = &self.reference.feedback;
        let wrong = |kind, function: FunctionId, message: String| {
            let mut finding = Finding::new(kind, message);
            finding.function = Some(unit.program.functions[function].full_name.clone());
            Err(finding.into())
        };
        for (&function, counts) in &counted.edges {
            for (edge, &count) in counts.iter().enumerate() {
                let expected = predicted.edges.get(&function).map_or(0, |counts| counts[edge]);
                let has_wrapped = count < 0 && unit.settings.counters == Counters::Saturating;
                if count != expected {
                    let kind = if has_wrapped { Kind::CounterOverflow } else { Kind::WrongProfile };
                    let name = &unit.program.functions[function].full_name;
                    return wrong(
                        kind,
                        function,
                        format!("edge {edge} of `{name}` counts {count}, and the interpreter {expected}"),
                    );
                }
            }
        }
        if result != truth {
            return wrong(
                Kind::WrongResult,
                unit.entry,
                format!("the result is {result}, and the interpreter's {truth}"),
            );
        }
        let cached = counted.caches.keys().chain(predicted.caches.keys());
        for &site in cached.chain(counted.profiles.keys()).chain(predicted.profiles.keys()) {
            let (what, [found, expected]) = if counted.caches.get(&site) != predicted.caches.get(&site) {
                (
                    "inline cache",
                    [&counted, predicted]
                        .map(|all| all.caches.get(&site).map(|cache| self.cache_text(cache))),
                )
            } else if counted.profiles.get(&site) != predicted.profiles.get(&site) {
                (
                    "type profile",
                    [&counted, predicted]
                        .map(|all| all.profiles.get(&site).map(|record| self.record_text(record))),
                )
            } else {
                continue;
            };
            let site = &unit.program.sites[site];
            let [found, expected] = [found, expected].map(|text| {
                text.map_or("empty".to_owned(), |text| text.split_whitespace().collect::<Vec<_>>().join(" "))
            });
            let message = format!(
                "the {what} of the call of `{}` at bytecode {} is {found}; the interpreter's is {expected}",
                site.selector, site.pc
            );
            return wrong(Kind::WrongProfile, site.caller, message);
        }
        Ok(result)
    }
}

fn has_type(
    space: &Space,
    program: &Program,
    function: &Function,
    value: Value,
    stated: Type,
) -> Result<bool, Halt> {
    let class = space.class_of(value)?;
    let is_a = |wanted: ClassId| program.lineage(class).any(|class| class == wanted);
    Ok(match (stated, value) {
        (Type::Top | ANYTHING, _)
        | (Type::Integer, Value::Bool(_))
        | (Type::Long, Value::Int(_))
        | (Type::Double, Value::Double(_))
        | (Type::Null | Type::Object(_), Value::Null) => true,
        (Type::Float, Value::Double(x)) => value.is_same(Value::Double((x as f32).into())),
        (Type::Object(wanted), _) => is_a(ClassId(wanted)),
        (Type::UninitializedThis, _) => class_under_construction(function, stated).is_some_and(is_a),
        (Type::Uninitialized(_), Value::Object(object)) => {
            let mut fields = (FIRST_FIELD..).take(program.class(class).fields.len());
            class_under_construction(function, stated) == Some(class)
                && fields.all(|field| space.get(object, field).is_ok_and(|word| word == NULL))
        }
        _ => false,
    })
}
