//! Checks a method's frames against its code.
//!
//! Invariant: each frame is at an instruction and fits the method, and there is one wherever
//! control does not simply fall through. Says nothing on whether the types are those that flow there.

use std::collections::BTreeMap;

use jitrig_model::text::count;

use super::bytecode::{Flow, NEW};
use super::file::{ClassFile, Method};
use super::{MethodMaps, Problem};
use crate::jvm::{Frame, Type};

/// The first class version with tables. In it alone, a JVM may still infer the frames.
const TABLES_OPTIONAL: u16 = 50;

pub(super) fn problems(maps: &MethodMaps) -> Vec<Problem> {
    let (class, method, frames) = (maps.class, maps.method, &maps.frames);
    let mut problems = Vec::new();
    let mut report = |offset: u16, message: String| {
        problems.push(Problem { offset: Some(offset), message });
    };
    match Flow::of(method.code) {
        Ok(flow) => {
            let checker = Checker { class, method, flow };
            let mut previous = &maps.initial;
            for frame in frames {
                checker.frame(frame, previous, &mut |cause| report(frame.offset, cause));
                previous = &frame.locals;
            }
            checker.coverage(frames, &mut report);
        }
        Err(error) => report(error.offset as u16, format!("the code is malformed: {}", error.cause)),
    }
    problems.sort_by_key(|problem| problem.offset);
    problems
}

struct Checker<'a, 'file> {
    class: &'a ClassFile<'file>,
    method: &'a Method<'file>,
    flow: Flow,
}

impl Checker<'_, '_> {
    fn frame(&self, frame: &Frame, previous: &[Type], report: &mut impl FnMut(String)) {
        if usize::from(frame.offset) >= self.method.code.len() {
            report("the frame is past the end of the code".into());
        } else if !self.flow.starts_instruction(frame.offset) {
            report("the frame is not at the start of an instruction".into());
        }
        for (types, limit, name) in [
            (&frame.locals, self.method.max_locals, "max_locals"),
            (&frame.stack, self.method.max_stack, "max_stack"),
        ] {
            let slots: usize = types.iter().map(|entry| entry.slots()).sum();
            if slots > limit.into() {
                let slots = count(slots as u64, "slot");
                report(format!("the frame needs {slots}, and {name} is {limit}"));
            }
        }
        // An inherited entry was judged where it was written.
        let inherited = frame.locals.iter().zip(previous).take_while(|(now, before)| now == before);
        for &entry in frame.locals[inherited.count()..].iter().chain(&frame.stack) {
            match entry {
                Type::Object(index) if !self.class.is_class_constant(index) => {
                    report(format!("the frame names constant #{index}, which is no Class"));
                }
                Type::Uninitialized(at) if !self.is_new(at) => {
                    report(format!("the frame has {entry}, and there is no `new` at {at}"));
                }
                _ => {}
            }
        }
    }

    fn is_new(&self, offset: u16) -> bool {
        self.flow.starts_instruction(offset) && self.method.code[usize::from(offset)] == NEW
    }

    fn coverage(&self, frames: &[Frame], report: &mut impl FnMut(u16, String)) {
        let may_be_inferred = self.method.tables.is_empty() || self.flow.has_subroutines;
        let version = self.class.version;
        if version < TABLES_OPTIONAL || version == TABLES_OPTIONAL && may_be_inferred {
            return;
        }
        let frame_at = |offset| {
            let index = frames.binary_search_by_key(&offset, |frame| frame.offset);
            index.ok().map(|index| &frames[index])
        };
        let mut missing = BTreeMap::new();
        let mut require = |offset: u16, place: &dyn Fn() -> String| {
            if frame_at(offset).is_none() {
                missing.entry(offset).or_insert_with(place);
            }
        };
        for &(branch, target) in &self.flow.branches {
            match u16::try_from(target) {
                Ok(target) if self.flow.starts_instruction(target) => {
                    require(target, &|| format!("at the target of the branch at {branch}"));
                }
                _ => report(branch, format!("the branch goes to {target}, which is no instruction")),
            }
        }
        for &handler in &self.method.handlers {
            require(handler, &|| "at this exception handler".into());
        }
        for &offset in &self.flow.after_transfers {
            require(offset, &|| "after an unconditional transfer".into());
        }
        for (offset, place) in missing {
            report(offset, format!("there is no frame {place}"));
        }
    }
}
