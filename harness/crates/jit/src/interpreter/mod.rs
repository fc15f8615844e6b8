//! The reference interpreter.
//!
//! It runs in step with the guest: at each safepoint it is advanced to the same clock and pc, and
//! then holds the true call stack. It is told which functions are optimised, and what they inline,
//! only because optimised code counts nothing.

mod feedback;
mod heap;

use std::rc::Rc;

use jitrig_model::error::Result;
use jitrig_producers::art::InvokeType;
use rustc_hash::FxHashMap;

use crate::bytecode::{ClassId, FunctionId, Op, Pc, Program, SiteId};
use crate::natives::{self, Heap, Native, Patch};
use crate::objects::class_address;
use crate::value::{self, Trap, Value, fits_smi, max_smi, trap};
pub(crate) use feedback::{Entry, Feedback, InlineCache};
use heap::Objects;

const MAX_STEPS: u64 = 5_000_000;
/// Locals and operands of all frames, and [`FRAME_OVERHEAD`] for each.
const MAX_STACK: usize = 60_000;
const FRAME_OVERHEAD: usize = 8;

/// What optimised code does at one function's calls. Any other call is uncounted and not inlined.
#[derive(Debug, Default)]
pub(crate) struct Inlining {
    pub inlined: FxHashMap<(Pc, ClassId), Rc<Inlining>>,
    /// Calls that still go through their inline cache.
    pub cached: Vec<Pc>,
}

pub(crate) struct Frame {
    pub function: FunctionId,
    /// The next operation or, in a suspended frame, the call.
    pub pc: Pc,
    pub invoke: InvokeType,
    /// The locals, then the operand stack.
    pub values: Vec<Value>,
    /// `None` in baseline code.
    pub optimised: Option<Rc<Inlining>>,
}

pub(crate) struct Interpreter {
    program: Rc<Program>,
    counters_wrap: bool,
    pub heap: Objects,
    pub frames: Vec<Frame>,
    pub feedback: Feedback,
    /// The functions whose new calls enter optimised code.
    pub optimised: FxHashMap<FunctionId, Rc<Inlining>>,
    /// The fewest frames there have been since this was last set.
    pub low_water: usize,
    globals: Vec<Value>,
    /// Patched calls: the new callee, and whether the call still counts.
    patched_calls: FxHashMap<SiteId, (FunctionId, bool)>,
    redirects: FxHashMap<FunctionId, FunctionId>,
    clock: u64,
    steps: u64,
    stack_words: usize,
    result: Value,
}

impl Interpreter {
    pub fn new(
        program: &Rc<Program>,
        word: u64,
        counters_wrap: bool,
        entry: FunctionId,
        arguments: &[i64],
    ) -> Self {
        let mut interpreter = Interpreter {
            program: program.clone(),
            counters_wrap,
            heap: Objects::new(program, word),
            frames: Vec::new(),
            feedback: Feedback::default(),
            optimised: FxHashMap::default(),
            low_water: 0,
            globals: program.globals.clone(),
            patched_calls: FxHashMap::default(),
            redirects: FxHashMap::default(),
            clock: 0,
            steps: 0,
            stack_words: 0,
            result: Value::Null,
        };
        let arguments = arguments.iter().copied().map(Value::Int).collect();
        interpreter.enter(entry, InvokeType::Static, arguments, None);
        interpreter
    }

    /// Runs to the end and gives the result. An error is a mistake in the program.
    pub fn finish(&mut self) -> Result<String> {
        while !self.frames.is_empty() {
            if let Err(Trap(cause)) = self.step() {
                let functions = &self.program.functions;
                let own = self.frames.iter().rfind(|f| !functions[f.function].in_core);
                let frame = own.unwrap_or(&self.frames[0]);
                let cause = jitrig_model::text::printable(&cause);
                return Err(functions[frame.function].positions[frame.pc].error(cause));
            }
        }
        natives::text(&self.heap, &self.program, self.result)
            .map_err(|t| jitrig_model::error::Error::new(t.0))
    }

    /// Runs until the clock reads `clock` and `function` is about to run `pc`, if that happens.
    pub fn advance_to(&mut self, clock: u64, function: FunctionId, pc: Pc) -> bool {
        while let Some(top) = self.frames.last().filter(|_| self.clock <= clock) {
            if (self.clock, top.function, top.pc) == (clock, function, pc) {
                return true;
            }
            if self.step().is_err() {
                break;
            }
        }
        false
    }

    fn frame_words(&self, function: FunctionId) -> usize {
        let function = &self.program.functions[function];
        function.locals + function.max_stack + FRAME_OVERHEAD
    }

    fn enter(
        &mut self,
        function: FunctionId,
        invoke: InvokeType,
        mut values: Vec<Value>,
        optimised: Option<Rc<Inlining>>,
    ) {
        values.resize(self.program.functions[function].locals, Value::Null);
        self.stack_words += self.frame_words(function);
        self.frames.push(Frame { function, pc: 0, invoke, values, optimised });
    }

    fn top(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the program is running")
    }

    fn step(&mut self) -> Result<(), Trap> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            trap!("the program runs more than {MAX_STEPS} operations");
        }
        let program = &*self.program.clone();
        let frame = self.frames.last_mut().expect("the program is running");
        let (id, counts) = (frame.function, frame.optimised.is_none());
        let function = &program.functions[id];
        let op = function.code[frame.pc];
        let (takes, leaves) = program.effect(function, op);
        let taken = frame.values.split_off(frame.values.len() - takes);
        let mut next = frame.pc + 1;
        let mut result = Value::Null;
        match (op, &taken[..]) {
            (Op::Tick, _) => self.clock += 1,
            (Op::Count(edge), _) if counts => {
                let (wraps, max) = (self.counters_wrap, max_smi(self.heap.word()));
                let count = self.counter(id, edge);
                *count = match *count == max {
                    true if wraps => -max - 1,
                    true => max,
                    false => *count + 1,
                };
            }
            (Op::Returned(site), _) if counts => {
                let returned = *frame.values.last().expect("a call leaves its result");
                let class = self.profiled_class(returned)?;
                let cell = self.profile(site).returned.as_mut();
                cell.expect("the site profiles its result").see(class);
            }
            (Op::Poll | Op::Pop | Op::Count(_) | Op::Returned(_), _) => {}
            (Op::Constant(value), _) | (Op::Duplicate, &[value]) => result = value,
            (Op::Load(local), _) => result = frame.values[local],
            (Op::Store(local), &[value]) => frame.values[local] = value,
            (Op::LoadGlobal(global), _) => result = self.globals[global],
            (Op::StoreGlobal(global), &[value]) => self.globals[global] = value,
            (Op::LoadField(field), &[Value::Object(this)]) => result = self.heap.field(this, field),
            (Op::StoreField(field), &[Value::Object(this), value]) => {
                self.heap.set_element(this, field as u64, value)?;
            }
            (Op::Binary(operator), &[a, b]) => result = value::binary(operator, a, b)?,
            (Op::Not, [value]) => result = Value::Bool(!value.truth()?),
            (Op::IsNull, &[value]) => result = Value::Bool(value == Value::Null),
            (Op::Jump(target), _) => next = target,
            (Op::JumpUnless(target), [value]) => next = if value.truth()? { next } else { target },
            (Op::New(class), _) => {
                let fields = program.class(class).fields.len() as u64;
                result = Value::Object(self.heap.allocate(class, fields)?);
            }
            (Op::MakeList(_), elements) => result = self.heap.make_list(ClassId::LIST, elements)?,
            (Op::Native(Native::Patch(patch)), arguments) => result = self.patch(patch, arguments)?,
            (Op::Native(native), _) => result = natives::call(&mut self.heap, native, &taken)?,
            (Op::Call(site), _) => return self.call(site, taken),
            (Op::Return, &[value]) => {
                self.leave(id, value);
                return Ok(());
            }
            _ => unreachable!("lowering gives {op:?} its operands"),
        }
        let frame = self.top();
        frame.values.extend(std::iter::repeat_n(result, leaves));
        frame.pc = next;
        Ok(())
    }

    fn leave(&mut self, function: FunctionId, result: Value) {
        self.clock += 1;
        self.stack_words -= self.frame_words(function);
        self.frames.pop();
        self.low_water = self.low_water.min(self.frames.len());
        self.result = result;
        if let Some(caller) = self.frames.last_mut() {
            caller.values.push(result);
            caller.pc += 1;
        }
    }

    fn call(&mut self, id: SiteId, arguments: Vec<Value>) -> Result<(), Trap> {
        let program = &*self.program.clone();
        let site = &program.sites[id];
        let (class, callee) = match site.callee {
            Some(callee) => (ClassId::ILLEGAL, callee),
            None => {
                let class = self.heap.class_of(arguments[0])?;
                let fits = |&method: &usize| program.functions[method].parameters == site.arguments;
                let Some(method) = program.method(class, &site.selector).filter(fits) else {
                    let count = jitrig_model::text::count(site.arguments as u64 - 1, "argument");
                    let (class, selector) = (&program.class(class).name, &site.selector);
                    trap!("{class} has no method `{selector}` that takes {count}");
                };
                (class, method)
            }
        };
        let (callee, is_counted) = self.patched_calls.get(&id).copied().unwrap_or((callee, true));
        let caller = self.top().optimised.clone();
        if is_counted && caller.as_ref().is_none_or(|c| c.cached.contains(&site.pc)) {
            self.feedback.caches.entry(id).or_default().count(class, callee);
        }
        if caller.is_none() && site.callee.is_none() {
            self.profile(id).see_receiver(Some(class_address(class)));
            for index in 0..self.profile(id).arguments.len() {
                let class = self.profiled_class(arguments[1 + index])?;
                self.profile(id).arguments[index].seen.see(class);
            }
        }
        let callee = self.redirects.get(&callee).copied().unwrap_or(callee);
        if self.stack_words + self.frame_words(callee) > MAX_STACK {
            trap!("calls nest too deeply: the stack holds {MAX_STACK} values");
        }
        let inlined = caller.as_ref().and_then(|c| c.inlined.get(&(site.pc, class)));
        let optimised = inlined.or(self.optimised.get(&callee)).cloned();
        self.enter(callee, site.invoke, arguments, optimised);
        Ok(())
    }

    fn profiled_class(&self, value: Value) -> Result<Option<u64>, Trap> {
        let class = self.heap.class_of(value)?;
        Ok((class != ClassId::NULL).then(|| class_address(class)))
    }

    fn profile(&mut self, site: SiteId) -> &mut jitrig_producers::hotspot::CallProfile {
        let fresh = || self.program.sites[site].new_profile(self.heap.word());
        self.feedback.profiles.entry(site).or_insert_with(fresh)
    }

    fn counter(&mut self, function: FunctionId, edge: usize) -> &mut i64 {
        let fresh = || vec![0; self.program.functions[function].edges];
        &mut self.feedback.edges.entry(function).or_insert_with(fresh)[edge]
    }

    fn patch(&mut self, patch: Patch, arguments: &[Value]) -> Result<Value, Trap> {
        let program = &*self.program.clone();
        let named = |index: usize| {
            let name = self.heap.string(arguments[index])?;
            let own = program.function_named(&name).filter(|&f| !program.functions[f].in_core);
            own.ok_or_else(|| Trap(format!("the program has no function `{name}`")))
        };
        // One may stand in for the other only if every caller can call it.
        let pair = |first: usize| {
            let (from, to) = (named(first)?, named(first + 1)?);
            let (a, b) = (&program.functions[from], &program.functions[to]);
            if (a.class, a.parameters) != (b.class, b.parameters) {
                trap!("`{}` and `{}` take different arguments", a.full_name, b.full_name);
            }
            Ok::<_, Trap>((from, to))
        };
        let function = named(0)?;
        match patch {
            Patch::ReadCounter | Patch::WriteCounter => {
                let (edge, edges) = (arguments[1].int()?, program.functions[function].edges);
                if !(0..edges as i64).contains(&edge) {
                    trap!("the function's edges are 0..{edges}, not {edge}");
                }
                let word = self.heap.word();
                let counter = self.counter(function, edge as usize);
                match arguments.get(2).map(|count| count.int()).transpose()? {
                    None => return Ok(Value::Int(*counter)),
                    Some(count) if count >= 0 && fits_smi(count, word) => *counter = count,
                    Some(count) => trap!("a counter cannot hold {count}"),
                }
            }
            Patch::RetargetCalls | Patch::RebindCalls => {
                let (from, to) = pair(1)?;
                if program.calls(function, from).next().is_none() {
                    trap!("there is no such static call");
                }
                for site in program.calls(function, from) {
                    self.patched_calls.insert(site, (to, patch == Patch::RebindCalls));
                    if patch == Patch::RebindCalls {
                        self.feedback.caches.remove(&site);
                    }
                }
            }
            Patch::RedirectEntry => {
                let (from, to) = pair(0)?;
                let is_target = self.redirects.values().any(|&target| target == from);
                if from == to || is_target || self.redirects.contains_key(&to) {
                    trap!("redirections cannot be chained");
                }
                self.redirects.insert(from, to);
            }
            Patch::RestoreEntry => _ = self.redirects.remove(&function),
        }
        Ok(Value::Null)
    }
}
