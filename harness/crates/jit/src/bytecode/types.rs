//! Infers the JVM's verification types at block entries, and writes them as a StackMapTable.

use std::collections::BTreeSet;

use jitrig_producers::art::InvokeType;
use jitrig_producers::jvm::{self, Frame, Type};

use super::{BitSet, ClassId, Function, Op, Pc, Program};
use crate::language::ast::Operator;
use crate::natives::Native;
use crate::value::Value;

/// Any value at all. Other class constants are class ids.
pub(crate) const ANYTHING: Type = Type::Object(0);

/// A function's table, and what it takes to read it.
#[derive(Clone, Debug)]
pub(crate) struct TypedFrames {
    pub initial: Vec<Type>,
    /// The first JVM slot of each local. One that is ever a long or a double has two.
    pub slots: Vec<usize>,
    pub frames: Vec<Frame>,
}

pub(crate) fn infer(program: &Program, function: &Function, live: &[BitSet]) -> TypedFrames {
    let mut initial = vec![ANYTHING; function.parameters];
    if let Some(class) = function.class {
        let is_chained = function.name == "init" && program.class(class).parent.is_some();
        initial[0] = if is_chained { Type::UninitializedThis } else { Type::Object(class.0) };
    }
    let entries = solve(program, function, &initial);
    let mut frames: Vec<Frame> = Vec::new();
    for (pc, entry) in entries.into_iter().enumerate().skip(1) {
        let Some(mut frame) = entry else { continue };
        frame.offset = pc as u16;
        for local in (0..function.locals).filter(|&local| !live[pc].contains(local)) {
            frame.locals[local] = Type::Top;
        }
        frames.push(frame);
    }
    let width = |local: usize| frames.iter().map(|f| f.locals[local].slots()).fold(1, usize::max);
    let widths: Vec<usize> = (0..function.locals).map(width).collect();
    let spread = |locals: &[Type]| {
        let mut entries = Vec::new();
        for (&local, &width) in locals.iter().zip(&widths) {
            entries.push(local);
            entries.extend((local.slots() < width).then_some(Type::Top));
        }
        jvm::without_trailing_tops(&entries).to_vec()
    };
    (frames.iter_mut()).for_each(|frame| frame.locals = spread(&frame.locals));
    let starts = widths.iter().scan(0, |next, width| Some(std::mem::replace(next, *next + width)));
    TypedFrames { initial: spread(&initial), slots: starts.collect(), frames }
}

/// The types at the function's entry and at each jump target, a local to an entry.
fn solve(program: &Program, function: &Function, initial: &[Type]) -> Vec<Option<Frame>> {
    let is_target = function.jump_targets();
    let mut entries = vec![None; function.code.len()];
    let mut first = Frame::default();
    first.locals.extend(initial);
    first.locals.resize(function.locals, Type::Top);
    entries[0] = Some(first);
    let mut pending = BTreeSet::from([0]);
    while let Some(mut pc) = pending.pop_first() {
        let mut frame = entries[pc].clone().expect("only reached blocks are pending");
        loop {
            step(program, function, pc, &mut frame);
            for next in function.successors(pc).filter(|&next| is_target[next]) {
                let mut merged = frame.clone();
                if let Some(known) = &entries[next] {
                    let ours = merged.locals.iter_mut().chain(&mut merged.stack);
                    let theirs = known.locals.iter().chain(&known.stack);
                    (ours.zip(theirs)).for_each(|(a, &b)| *a = join(program, *a, b));
                }
                if entries[next].as_ref() != Some(&merged) {
                    entries[next] = Some(merged);
                    pending.insert(next);
                }
            }
            match function.successors(pc).find(|&next| !is_target[next]) {
                Some(next) => pc = next,
                None => break,
            }
        }
    }
    entries
}

fn join(program: &Program, a: Type, b: Type) -> Type {
    match (a, b) {
        _ if a == b => a,
        (Type::Top, _) | (_, Type::Top) => Type::Top,
        (Type::Float | Type::Double, Type::Float | Type::Double) => Type::Double,
        (Type::Null, object @ Type::Object(_)) | (object @ Type::Object(_), Type::Null) => object,
        (Type::Object(a), Type::Object(b)) => {
            let is_above_b = |class: &ClassId| program.lineage(ClassId(b)).any(|c| c == *class);
            let common = program.lineage(ClassId(a)).find(is_above_b);
            common.map_or(ANYTHING, |class| Type::Object(class.0))
        }
        _ => ANYTHING,
    }
}

/// Integers are longs. As in the JVM, a boolean is an int.
fn step(program: &Program, function: &Function, pc: Pc, frame: &mut Frame) {
    let op = function.code[pc];
    let (takes, leaves) = program.effect(function, op);
    let taken = frame.stack.split_off(frame.stack.len() - takes);
    let result = match op {
        Op::Constant(Value::Null) => Type::Null,
        Op::Constant(Value::Bool(_)) | Op::Not | Op::IsNull => Type::Integer,
        Op::Constant(Value::Int(_)) => Type::Long,
        Op::Constant(Value::Double(_)) => Type::Double,
        Op::Constant(_) => Type::Object(ClassId::STRING.0),
        Op::Load(local) => frame.locals[local],
        Op::Store(local) => return frame.locals[local] = taken[0],
        Op::Duplicate => taken[0],
        Op::New(_) => Type::Uninitialized(pc as u16),
        Op::MakeList(_) => Type::Object(ClassId::LIST.0),
        Op::Binary(operator) => binary(operator, &taken),
        Op::Call(site) => {
            let site = &program.sites[site];
            if site.invoke == InvokeType::Direct {
                initialise(function, frame, taken[0]);
            }
            match site.callee.and_then(|id| program.functions[id].native) {
                Some(Native::ToInt) => Type::Long,
                Some(Native::ToDouble) => Type::Double,
                Some(Native::ToFloat) => Type::Float,
                Some(Native::NewList(class)) => Type::Object(class.0),
                _ => ANYTHING,
            }
        }
        _ => ANYTHING,
    };
    frame.stack.extend(std::iter::repeat_n(result, leaves));
}

fn binary(operator: Operator, operands: &[Type]) -> Type {
    match operands {
        _ if operator.is_comparison() => Type::Integer,
        [Type::Long, Type::Long] => Type::Long,
        [Type::Float | Type::Double, _] | [_, Type::Float | Type::Double] => Type::Double,
        _ => ANYTHING,
    }
}

/// The class of the object that an uninitialised type stands for.
pub(crate) fn class_under_construction(function: &Function, of: Type) -> Option<ClassId> {
    match of {
        Type::UninitializedThis => function.class.filter(|_| function.name == "init"),
        Type::Uninitialized(pc) => match function.code.get(usize::from(pc))? {
            Op::New(class) => Some(*class),
            _ => None,
        },
        _ => None,
    }
}

fn initialise(function: &Function, frame: &mut Frame, receiver: Type) {
    if let Some(class) = class_under_construction(function, receiver) {
        let copies = (frame.locals.iter_mut().chain(&mut frame.stack)).filter(|t| **t == receiver);
        copies.for_each(|copy| *copy = Type::Object(class.0));
    }
}
