//! Calls: Dart's inlining rules, its polymorphic inliner, and the built-in expansions.

use std::cmp::Reverse;
use std::rc::Rc;

use jitrig_targets::dart::masm::Condition;
use jitrig_vm::Halt;

use super::MAX_DEOPTIMISATIONS;
use super::ir::{Environment, Input, Kind, Representation, Target, Test};
use super::recogniser::{Recognised, recognise};
use super::translate::Activation;
use super::values::{Path, Translator};
use crate::bytecode::{CallSite, ClassId, Function, FunctionId, Op, SiteId};
use crate::interpreter::Entry;
use crate::natives::{Element, Native};
use crate::objects::{FIRST_ELEMENT, NULL};
use crate::settings::MapFormat;

/// Sizes are in bytecode operations.
const SMALL: usize = 25;
const SMALL_WITH_CONSTANT: usize = 60;
const MAX_INLINED_SIZE: usize = 2000;
const MAX_DEPTH: usize = 3;
/// A call is hot if it has at least this fraction of the hottest one's count.
const HOT_FRACTION: i64 = 10;
const MAX_CALLER_DEOPTIMISATIONS: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Decision {
    Inline,
    /// A native, for this class of receiver only.
    Expand(Native, ClassId),
    Call,
}

/// The classes that share one body or one call.
struct Variant {
    target: FunctionId,
    decision: Decision,
    classes: Vec<ClassId>,
    paths: Vec<Path>,
}

impl Translator<'_, '_, '_> {
    fn rows(&self, site: SiteId) -> Result<Vec<Entry>, Halt> {
        Ok(self.compiler.metadata.inline_cache(&self.compiler.space, site)?.0)
    }

    pub(super) fn hottest_call(&self, function: &Function) -> Result<i64, Halt> {
        let mut hottest = 0;
        for op in &function.code {
            if let Op::Call(site) = *op {
                hottest = hottest.max(self.rows(site)?.iter().map(|row| row.count).sum());
            }
        }
        Ok(hottest)
    }

    fn decide(&mut self, frame: &Activation, row: Entry, is_hot: bool, has_constant: bool) -> Decision {
        let callee = &self.compiler.unit.program.functions[row.target];
        let recognised = recognise(callee);
        if let Some(native) = callee.native {
            return recognised.map_or(Decision::Call, |_| Decision::Expand(native, row.class));
        }
        let callers = || {
            frame
                .outer
                .iter()
                .flat_map(|outer| outer.frames())
                .map(|caller| caller.function)
                .chain([frame.id])
        };
        let deoptimised_less_than =
            |function, limit| self.history.deoptimisations.get(function).is_some_and(|&count| count < limit);
        let size = callee.code.len();
        let is_allowed = callers().count() <= MAX_DEPTH
            && callers().all(|caller| caller != row.target)
            && self.inlined_size + size <= MAX_INLINED_SIZE
            && deoptimised_less_than(&row.target, MAX_DEOPTIMISATIONS)
            && deoptimised_less_than(&self.root, MAX_CALLER_DEOPTIMISATIONS);
        let is_small = size <= SMALL
            || callee.code.iter().filter(|op| matches!(op, Op::Call(_))).count() <= 1
            || has_constant && size <= SMALL_WITH_CONSTANT;
        if is_allowed && (recognised == Some(Recognised::AlwaysInline) || is_hot && is_small) {
            self.inlined_size += size;
            return Decision::Inline;
        }
        Decision::Call
    }

    pub(super) fn call(&mut self, frame: &mut Activation, mut path: Path, id: SiteId) -> Result<(), Halt> {
        let unit = self.compiler.unit;
        let site = &unit.program.sites[id];
        let (before, first) = (frame.environment(&path, site.pc), path.values.len() - site.arguments);
        let cache = self.compiler.metadata.inline_cache(&self.compiler.space, id)?;
        if cache.0.is_empty() || cache.is_megamorphic() {
            let stub = if cache.0.is_empty() { unit.stubs.inline_cache } else { unit.stubs.megamorphic };
            frame.inlining.cached.push(site.pc);
            self.real_call(frame, path, site, Target::Cached(id, stub), &before);
            return Ok(());
        }
        let mut rows = cache.0;
        rows.sort_by_key(|row| Reverse(row.count));
        let total: i64 = rows.iter().map(|row| row.count).sum();
        if site.callee.is_none() {
            path.values[first] = self.tagged(&path, path.values[first], &before);
            let known = self.class_of(&path, path.values[first]);
            if rows.iter().any(|row| Some(row.class) == known) {
                rows.retain(|row| Some(row.class) == known);
            }
        }
        let needs_dispatch = rows.iter().any(|row| row.target != rows[0].target);
        let is_hot = needs_dispatch || total > 0 && total >= frame.hottest_call / HOT_FRACTION;
        let has_constant = path.values[first..].iter().any(|argument| matches!(argument, Input::Word(_)));

        let mut variants: Vec<Variant> = Vec::new();
        let mut tests = Vec::new();
        for row in rows {
            let is_shared = |variant: &Variant| {
                variant.target == row.target && !matches!(variant.decision, Decision::Expand(..))
            };
            let index = variants.iter().position(is_shared).unwrap_or_else(|| {
                let decision = self.decide(frame, row, is_hot, has_constant);
                variants.push(Variant {
                    target: row.target,
                    decision,
                    classes: Vec::new(),
                    paths: Vec::new(),
                });
                variants.len() - 1
            });
            variants[index].classes.push(row.class);
            tests.push((row, index));
        }
        tests.sort_by_key(|&(_, index)| variants[index].decision == Decision::Call);
        let (_, last) = tests[tests.len() - 1];
        match site.callee {
            Some(_) => variants[last].paths.push(path),
            None => self.dispatch(path, first, &tests, &mut variants, &before),
        }
        (variants.into_iter()).try_for_each(|variant| self.variant(frame, site, variant, &before))
    }

    /// Tests the classes in turn. The last has a guard in place of a branch.
    fn dispatch(
        &mut self,
        mut path: Path,
        receiver: usize,
        tests: &[(Entry, usize)],
        variants: &mut [Variant],
        before: &Rc<Environment>,
    ) {
        let receiver = path.values[receiver];
        let (&(last, index), earlier) = tests.split_last().expect("the cache is not empty");
        if !earlier.is_empty() {
            let class = self.value(path.block, Kind::ClassOf, &[receiver], None);
            for &(row, index) in earlier {
                let operands = [class, Input::Word(row.class.0.into())];
                let [mut matched, other] = self.fork(path, Test::Words(Condition::Equal), operands);
                self.graph.blocks[matched.block].count = row.count;
                self.graph.blocks[other.block].count = last.count.min(row.count);
                matched.learn(receiver, row.class);
                variants[index].paths.push(matched);
                path = other;
            }
        }
        self.checked(&mut path, receiver, last.class, before);
        variants[index].paths.push(path);
    }

    fn variant(
        &mut self,
        frame: &mut Activation,
        site: &CallSite,
        variant: Variant,
        before: &Rc<Environment>,
    ) -> Result<(), Halt> {
        let mut path = self.merge(variant.paths, |_| before.clone()).expect("each variant has a path");
        let inlining = match variant.decision {
            Decision::Call => {
                self.real_call(frame, path, site, Target::Direct(variant.target), before);
                return Ok(());
            }
            Decision::Expand(native, class) => {
                let arguments = path.take(site.arguments);
                let result = self.expand(&mut path, native, class, &arguments, before);
                // The native's own entry and return.
                self.effect(path.block, Kind::Tick(2), &[], None);
                path.values.push(result);
                frame.go_to(site.pc + 1, path);
                Rc::default()
            }
            Decision::Inline => {
                let entry = Path { values: path.take(site.arguments), ..path.clone() };
                let outer = frame.environment(&path, site.pc);
                let (returns, inlining) = self.body(variant.target, site.invoke, Some(outer), entry)?;
                for mut returned in returns {
                    returned.values = [path.values.clone(), returned.take(1)].concat();
                    frame.go_to(site.pc + 1, returned);
                }
                inlining
            }
        };
        self.assumptions.inlined.insert(variant.target);
        let keys = variant.classes.into_iter().map(|class| ((site.pc, class), inlining.clone()));
        frame.inlining.inlined.extend(keys);
        Ok(())
    }

    fn real_call(
        &mut self,
        frame: &mut Activation,
        mut path: Path,
        site: &CallSite,
        target: Target,
        before: &Rc<Environment>,
    ) {
        let arguments = path.take(site.arguments);
        let arguments = self.all_tagged(&path, &arguments, before);
        let during = frame.environment(&path, site.pc);
        let result = self.value(path.block, Kind::Call(target), &arguments, Some(&during));
        path.values.push(result);
        frame.go_to(site.pc + 1, path);
    }

    /// A typed load, or a list's `[]` or `[]=`. Any failed check deoptimises before the call.
    fn expand(
        &mut self,
        path: &mut Path,
        native: Native,
        class: ClassId,
        arguments: &[Input],
        at: &Rc<Environment>,
    ) -> Input {
        let (list, block) = (arguments[0], path.block);
        let offset = self.checked(path, arguments[1], ClassId::SMI, at);
        let bounds = Kind::CheckBounds {
            element_size: class.element().map_or(1, Element::size),
            size: if let Native::Load(element) = native { element.size() } else { 1 },
        };
        self.effect(block, bounds, &[list, offset], Some(at));
        let (data, displacement) = self.data(path, list, class);
        match native {
            Native::Load(element @ Element::Float32x4) => {
                let quad = self.value(block, Kind::Allocate(ClassId::QUAD), &[], Some(at));
                self.effect(block, Kind::LoadTyped(element, displacement), &[data, offset, quad], None);
                quad
            }
            Native::Load(element) => {
                self.value(block, Kind::LoadTyped(element, displacement), &[data, offset], Some(at))
            }
            Native::Index => self.value(block, Kind::LoadElement(displacement), &[data, offset], None),
            _ => {
                let value = self.tagged(path, arguments[2], at);
                self.effect(block, Kind::StoreElement(displacement), &[data, offset, value], None);
                Input::Word(NULL as i32)
            }
        }
    }

    /// A pointer and a displacement that add up to a list's data. Where the maps can describe it,
    /// the sum is made before the outermost loop in which the list does not change.
    fn data(&mut self, path: &Path, list: Input, class: ClassId) -> (Input, i64) {
        if class.is_external() {
            let pointer = self.value(path.block, Kind::Load(FIRST_ELEMENT), &[list], None);
            *self.graph.vars.last_mut().expect("just added") = Representation::Raw;
            return (pointer, 0);
        }
        let unit = self.compiler.unit;
        if let (Input::Var(base), MapFormat::Llvm) = (list, unit.settings.maps())
            && let Some(depth) = self.loops.iter().position(|open| base < open.first_var)
        {
            let known = self.loops[depth].derived.get(&base).copied();
            let pointer =
                known.unwrap_or_else(|| self.value(self.loops[depth].preheader, Kind::Derive, &[list], None));
            self.loops[depth].derived.insert(base, pointer);
            return (pointer, 0);
        }
        (list, jitrig_targets::dart::conventions(unit.isa).element_offset(0))
    }
}
