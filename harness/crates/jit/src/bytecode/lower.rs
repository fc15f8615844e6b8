//! Turns one function's body into bytecode.

use jitrig_model::error::Result;
use jitrig_model::text;
use jitrig_producers::art::InvokeType;

use super::declare::Declarations;
use super::{CallSite, Function, FunctionId, Op, Pc};
use crate::language::Position;
use crate::language::ast::{Expr, ExprKind, Literal, Operator, Statement};
use crate::natives::Native;
use crate::value::Value;

const MAX_OPERATIONS: usize = 20_000;
/// Locals and operands together.
const MAX_FRAME: usize = 2500;

pub(super) enum Body<'a> {
    Written(&'a [String], &'a [Statement]),
    Native(Native),
    Getter(usize),
    Setter(usize),
    /// The `init` of a class that has none: one parameter for each field.
    FillFields,
}

/// The jumps to a place that has not been emitted yet, each with its stack depth.
type Label = Vec<(Pc, usize)>;

#[derive(Default)]
struct Loop {
    breaks: Label,
    continues: Label,
}

pub(super) struct Lowering<'a> {
    all: &'a mut Declarations,
    id: FunctionId,
    function: Function,
    /// The name of each local in scope.
    scope: Vec<&'a str>,
    loops: Vec<Loop>,
    /// `None` where no path leads; nothing is emitted there.
    depth: Option<usize>,
    at: Position,
}

impl<'a> Lowering<'a> {
    pub fn run(all: &'a mut Declarations, id: FunctionId, at: Position, body: Body<'a>) -> Result<()> {
        let declared = &all.program.functions[id];
        let function = Function {
            class: declared.class,
            parameters: declared.parameters,
            locals: declared.parameters,
            ..Function::default()
        };
        let mut lowering =
            Lowering { all, id, function, scope: Vec::new(), loops: Vec::new(), depth: Some(0), at };
        lowering.body(body)?;
        let Lowering { all, function, .. } = lowering;
        if function.code.len() > MAX_OPERATIONS || function.locals + function.max_stack > MAX_FRAME {
            return Err(too_large(at));
        }
        let declared = &mut all.program.functions[id];
        *declared = Function {
            name: std::mem::take(&mut declared.name),
            full_name: std::mem::take(&mut declared.full_name),
            in_core: declared.in_core,
            fingerprint: declared.fingerprint,
            native: declared.native,
            ..function
        };
        Ok(())
    }

    fn body(&mut self, body: Body<'a>) -> Result<()> {
        let parameters = self.function.parameters;
        if parameters > MAX_FRAME {
            return Err(too_large(self.at));
        }
        self.emit([Op::Tick]);
        match body {
            Body::Written(names, statements) => {
                self.scope.extend(self.function.class.map(|_| "this"));
                for name in names {
                    if self.scope.contains(&name.as_str()) {
                        return Err(self.at.error(format_args!("`{name}` is declared twice")));
                    }
                    self.scope.push(name);
                }
                self.emit([Op::Poll]);
                self.count();
                self.block(statements)?;
            }
            Body::Native(native) => {
                self.emit((0..parameters).map(Op::Load));
                self.emit([Op::Native(native), Op::Return]);
            }
            Body::Getter(field) => self.emit([Op::Load(0), Op::LoadField(field), Op::Return]),
            Body::Setter(field) => self.emit([Op::Load(0), Op::Load(1), Op::StoreField(field)]),
            Body::FillFields => {
                (1..parameters).for_each(|n| self.emit([Op::Load(0), Op::Load(n), Op::StoreField(n - 1)]))
            }
        }
        self.emit([Op::Constant(Value::Null), Op::Return]);
        Ok(())
    }

    fn emit(&mut self, ops: impl IntoIterator<Item = Op>) {
        for op in ops {
            let Some(depth) = self.depth else { return };
            let (takes, leaves) = self.all.program.effect(&self.function, op);
            let after = depth - takes + leaves;
            self.function.code.push(op);
            self.function.depths.push(depth);
            self.function.positions.push(self.at);
            self.function.max_stack = self.function.max_stack.max(after);
            self.depth = (!matches!(op, Op::Jump(_) | Op::Return)).then_some(after);
        }
    }

    fn count(&mut self) {
        self.emit([Op::Count(self.function.edges)]);
        self.function.edges += usize::from(self.depth.is_some());
    }

    fn jump(&mut self, op: fn(Pc) -> Op) -> Label {
        let pc = self.function.code.len();
        let depth = self.depth;
        self.emit([op(0)]);
        Vec::from_iter(depth.map(|before| (pc, self.depth.unwrap_or(before))))
    }

    fn bind(&mut self, label: Label) {
        let here = self.function.code.len();
        for (pc, depth) in label {
            if let Op::Jump(target) | Op::JumpUnless(target) = &mut self.function.code[pc] {
                *target = here;
            }
            self.depth = Some(depth);
        }
    }

    /// Moves the top of the stack into a new local.
    fn declare(&mut self, name: &'a str) -> Result<usize> {
        let local = self.scope.len();
        if local >= MAX_FRAME {
            return Err(too_large(self.at));
        }
        self.scope.push(name);
        self.function.locals = self.function.locals.max(local + 1);
        self.emit([Op::Store(local)]);
        Ok(local)
    }

    fn block(&mut self, statements: &'a [Statement]) -> Result<()> {
        let outer = self.scope.len();
        (statements.iter()).try_for_each(|statement| self.statement(statement))?;
        self.scope.truncate(outer);
        Ok(())
    }

    fn statement(&mut self, statement: &'a Statement) -> Result<()> {
        let outer = self.scope.len();
        match statement {
            Statement::Var(name, value) => {
                self.expression(value)?;
                return self.declare(name).map(drop);
            }
            Statement::Assign(target, value) => self.assign(target, value)?,
            Statement::If(condition, then, otherwise) => {
                self.choose(condition, |l| l.block(then), |l| l.block(otherwise))?;
            }
            Statement::While(condition, body) => {
                self.repeat(|l| l.expression(condition), |l| l.block(body), &[])?;
            }
            Statement::ForRange(name, start, end, body) => {
                self.expression(start)?;
                self.expression(end)?;
                let (end, index) = (self.declare("")?, self.declare(name)?);
                let test = [Op::Load(index), Op::Load(end), Op::Binary(Operator::Less)];
                let (one, add) = (Op::Constant(Value::Int(1)), Op::Binary(Operator::Add));
                let test = |l: &mut Self| {
                    l.emit(test);
                    Ok(())
                };
                let step = [Op::Load(index), one, add, Op::Store(index)];
                self.repeat(test, |l| l.block(body), &step)?;
            }
            Statement::ForEach(name, list, body) => {
                self.expression(list)?;
                self.send("get:iterator", 1, true);
                let iterator = self.declare("")?;
                let ask = |l: &mut Self, selector| {
                    l.emit([Op::Load(iterator)]);
                    l.send(selector, 1, true);
                    Ok(())
                };
                let body = |l: &mut Self| {
                    ask(l, "get:current")?;
                    l.declare(name)?;
                    l.block(body)
                };
                self.repeat(|l| ask(l, "moveNext"), body, &[])?;
            }
            Statement::Break(at) | Statement::Continue(at) => {
                let jump = self.jump(Op::Jump);
                match (self.loops.last_mut(), statement) {
                    (Some(inner), Statement::Break(_)) => inner.breaks.extend(jump),
                    (Some(inner), _) => inner.continues.extend(jump),
                    (None, _) => return Err(at.error("this is not inside a loop")),
                }
            }
            Statement::Return(value) => {
                self.expression(value)?;
                self.emit([Op::Return]);
            }
            Statement::Expr(expression) => {
                self.evaluate(expression, false)?;
                self.emit([Op::Pop]);
            }
        }
        self.scope.truncate(outer);
        Ok(())
    }

    fn choose(
        &mut self,
        condition: &'a Expr,
        then: impl FnOnce(&mut Self) -> Result<()>,
        otherwise: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.expression(condition)?;
        let if_false = self.jump(Op::JumpUnless);
        self.count();
        then(self)?;
        let done = self.jump(Op::Jump);
        self.bind(if_false);
        self.count();
        otherwise(self)?;
        self.bind(done);
        Ok(())
    }

    fn repeat(
        &mut self,
        test: impl FnOnce(&mut Self) -> Result<()>,
        body: impl FnOnce(&mut Self) -> Result<()>,
        step: &[Op],
    ) -> Result<()> {
        let head = self.function.code.len();
        self.emit([Op::Tick, Op::Poll]);
        test(self)?;
        let finished = self.jump(Op::JumpUnless);
        self.count();
        self.loops.push(Loop::default());
        body(self)?;
        let exits = self.loops.pop().expect("pushed above");
        self.bind(exits.continues);
        self.emit(step.iter().copied().chain([Op::Jump(head)]));
        self.bind(finished);
        self.count();
        self.bind(exits.breaks);
        Ok(())
    }

    /// The operations that read and write a variable.
    fn variable(&self, name: &str, at: Position) -> Result<(Op, Op)> {
        if let Some(local) = self.scope.iter().rposition(|known| *known == name) {
            return Ok((Op::Load(local), Op::Store(local)));
        }
        match self.all.globals.get(name) {
            Some(&global) => Ok((Op::LoadGlobal(global), Op::StoreGlobal(global))),
            None => {
                let hint = text::suggestion(name, self.scope.iter().copied());
                Err(at.error(format_args!("there is no variable `{name}`{hint}")))
            }
        }
    }

    /// The index of `this.name`, which needs no call.
    fn own_field(&self, holder: &Expr, name: &str) -> Option<usize> {
        let is_this = matches!(&holder.kind, ExprKind::Variable(name) if name == "this");
        let class = self.all.program.class(self.function.class.filter(|_| is_this)?);
        class.fields.iter().position(|field| field == name)
    }

    fn assign(&mut self, target: &'a Expr, value: &'a Expr) -> Result<()> {
        match &target.kind {
            ExprKind::Variable(name) if name != "this" => {
                let (_, store) = self.variable(name, target.at)?;
                self.expression(value)?;
                self.emit([store]);
            }
            ExprKind::Field(holder, name) => {
                self.operands(target.at, [&**holder, value])?;
                match self.own_field(holder, name) {
                    Some(field) => self.emit([Op::StoreField(field)]),
                    None => {
                        self.send(&format!("set:{name}"), 2, false);
                        self.emit([Op::Pop]);
                    }
                }
            }
            ExprKind::Index(list, index) => {
                self.operands(target.at, [&**list, index, value])?;
                self.send("[]=", 3, false);
                self.emit([Op::Pop]);
            }
            _ => return Err(target.at.error("this cannot be assigned to")),
        }
        Ok(())
    }

    /// Evaluates the operands of an operation that stands at `at`.
    fn operands(&mut self, at: Position, all: impl IntoIterator<Item = &'a Expr>) -> Result<()> {
        (all.into_iter()).try_for_each(|operand| self.expression(operand))?;
        self.at = at;
        Ok(())
    }

    fn expression(&mut self, expression: &'a Expr) -> Result<()> {
        self.evaluate(expression, true)
    }

    fn evaluate(&mut self, expression: &'a Expr, is_used: bool) -> Result<()> {
        let at = expression.at;
        self.at = at;
        match &expression.kind {
            ExprKind::Literal(literal) => {
                let value = self.all.value(literal);
                self.emit([Op::Constant(value)]);
            }
            ExprKind::Variable(name) => self.emit([self.variable(name, at)?.0]),
            ExprKind::List(elements) => {
                self.operands(at, elements)?;
                self.emit([Op::MakeList(elements.len())]);
            }
            ExprKind::Not(operand) => {
                self.operands(at, [&**operand])?;
                self.emit([Op::Not]);
            }
            ExprKind::Binary(operator @ (Operator::Equal | Operator::NotEqual), left, right)
                if right.kind == ExprKind::Literal(Literal::Null) =>
            {
                self.operands(at, [&**left])?;
                self.emit([Op::IsNull]);
                self.emit((*operator == Operator::NotEqual).then_some(Op::Not));
            }
            ExprKind::Binary(operator, left, right) => {
                self.operands(at, [&**left, right])?;
                self.emit([Op::Binary(*operator)]);
            }
            ExprKind::Conditional(condition, then, otherwise) => {
                self.choose(condition, |l| l.expression(then), |l| l.expression(otherwise))?;
            }
            ExprKind::Field(holder, name) => {
                self.operands(at, [&**holder])?;
                match self.own_field(holder, name) {
                    Some(field) => self.emit([Op::LoadField(field)]),
                    None => self.send(&format!("get:{name}"), 1, is_used),
                }
            }
            ExprKind::Index(list, index) => {
                self.operands(at, [&**list, index])?;
                self.send("[]", 2, is_used);
            }
            ExprKind::MethodCall(_, name, _) if name == "init" => {
                return Err(at.error("only `new` and `super` call `init`"));
            }
            ExprKind::MethodCall(receiver, name, arguments) => {
                self.operands(at, std::iter::once(&**receiver).chain(arguments))?;
                self.send(name, 1 + arguments.len(), is_used);
            }
            ExprKind::Call(name, arguments) => {
                let program = &self.all.program;
                let Some(&callee) = program.top_level.get(name) else {
                    let known = program.functions.iter().map(|f| f.full_name.as_str());
                    let hint = text::suggestion(name, known);
                    return Err(at.error(format_args!("there is no function `{name}`{hint}")));
                };
                self.call(at, callee, InvokeType::Static, arguments)?;
            }
            ExprKind::SuperCall(name, arguments) => {
                let program = &self.all.program;
                let parent = self.function.class.and_then(|id| program.class(id).parent);
                let Some(callee) = parent.and_then(|parent| program.method(parent, name)) else {
                    return Err(at.error(format_args!("no parent class has a method `{name}`")));
                };
                let invoke = if name == "init" { InvokeType::Direct } else { InvokeType::Super };
                self.emit([Op::Load(0)]);
                self.call(at, callee, invoke, arguments)?;
            }
            ExprKind::New(name, arguments) => {
                let class = self.all.class_named(name, at)?;
                let Some(init) = self.all.program.method(class, "init") else {
                    return Err(at.error("`new` cannot make an object of a built-in class"));
                };
                self.emit([Op::New(class), Op::Duplicate]);
                self.call(at, init, InvokeType::Direct, arguments)?;
                self.emit([Op::Pop]);
            }
        }
        Ok(())
    }

    /// A statically bound call. Any receiver is on the stack already.
    fn call(
        &mut self,
        at: Position,
        callee: FunctionId,
        invoke: InvokeType,
        arguments: &'a [Expr],
    ) -> Result<()> {
        let function = &self.all.program.functions[callee];
        let wanted = function.parameters - usize::from(function.class.is_some());
        if wanted != arguments.len() {
            let (name, wanted) = (&function.full_name, text::count(wanted as u64, "argument"));
            return Err(at.error(format_args!("`{name}` takes {wanted}, not {}", arguments.len())));
        }
        let (selector, count) = (function.name.clone(), function.parameters);
        self.operands(at, arguments)?;
        self.site(selector, Some(callee), invoke, count, false);
        Ok(())
    }

    /// A call that depends on its receiver.
    fn send(&mut self, selector: &str, arguments: usize, is_used: bool) {
        let invoke = match self.all.program.interface_methods.contains(selector) {
            true => InvokeType::Interface,
            false => InvokeType::Virtual,
        };
        self.site(selector.to_owned(), None, invoke, arguments, is_used);
    }

    fn site(
        &mut self,
        selector: String,
        callee: Option<FunctionId>,
        invoke: InvokeType,
        arguments: usize,
        profiles_return: bool,
    ) {
        let site = self.all.program.sites.len();
        self.all.program.sites.push(CallSite {
            caller: self.id,
            pc: self.function.code.len(),
            selector,
            callee,
            invoke,
            arguments,
            profiles_return,
        });
        self.emit([Op::Call(site)]);
        self.emit(profiles_return.then_some(Op::Returned(site)));
    }
}

fn too_large(at: Position) -> jitrig_model::error::Error {
    at.error(format_args!(
        "a function may have {MAX_OPERATIONS} operations and {MAX_FRAME} locals and operands"
    ))
}
