//! Visits the parts of a syntax tree, outer ones first, so that each may be changed.

use jitrig_jit::language::ast::{Expr, ExprKind, Function, Module, Statement};

pub(super) fn functions(module: &mut Module) -> impl Iterator<Item = &mut Function> {
    let methods = module.classes.iter_mut().flat_map(|class| &mut class.methods);
    // Callers tend to come last, and a call that goes takes its callee with it.
    module.functions.iter_mut().rev().chain(methods)
}

pub(super) fn blocks(module: &mut Module, visit: &mut dyn FnMut(&mut Vec<Statement>)) {
    fn walk(block: &mut Vec<Statement>, visit: &mut dyn FnMut(&mut Vec<Statement>)) {
        visit(block);
        let inner = block.iter_mut().flat_map(|statement| parts(statement).1);
        inner.for_each(|inner| walk(inner, visit));
    }
    let bodies = functions(module).filter_map(|function| function.body.as_mut());
    bodies.for_each(|body| walk(body, visit));
}

pub(super) fn expressions(module: &mut Module, visit: &mut dyn FnMut(&mut Expr)) {
    blocks(module, &mut |block| {
        let outer = block.iter_mut().flat_map(|statement| parts(statement).0);
        outer.for_each(|expression| within(expression, visit));
    });
}

/// Visits `expression` and all that is in it.
pub(super) fn within(expression: &mut Expr, visit: &mut dyn FnMut(&mut Expr)) {
    visit(expression);
    operands(expression).into_iter().for_each(|operand| within(operand, visit));
}

/// A statement's own expressions and blocks.
pub(super) fn parts(statement: &mut Statement) -> (Vec<&mut Expr>, Vec<&mut Vec<Statement>>) {
    match statement {
        Statement::Var(_, value) | Statement::Return(value) | Statement::Expr(value) => (vec![value], vec![]),
        Statement::Assign(target, value) => (vec![value, target], vec![]),
        Statement::If(condition, then, otherwise) => (vec![condition], vec![then, otherwise]),
        Statement::While(head, body) | Statement::ForEach(_, head, body) => (vec![head], vec![body]),
        Statement::ForRange(_, start, end, body) => (vec![start, end], vec![body]),
        Statement::Break(_) | Statement::Continue(_) => (vec![], vec![]),
    }
}

pub(super) fn operands(expression: &mut Expr) -> Vec<&mut Expr> {
    match &mut expression.kind {
        ExprKind::Literal(_) | ExprKind::Variable(_) => vec![],
        ExprKind::Not(a) | ExprKind::Field(a, _) => vec![a],
        ExprKind::Binary(_, a, b) | ExprKind::Index(a, b) => vec![a, b],
        ExprKind::Conditional(a, b, c) => vec![b, c, a],
        ExprKind::MethodCall(receiver, _, all) => [&mut **receiver].into_iter().chain(all).collect(),
        ExprKind::List(all)
        | ExprKind::Call(_, all)
        | ExprKind::SuperCall(_, all)
        | ExprKind::New(_, all) => all.iter_mut().collect(),
    }
}

/// The name of the function that `expression` calls, and the arguments.
pub(super) fn call(expression: &mut Expr) -> Option<(&str, &mut Vec<Expr>)> {
    match &mut expression.kind {
        ExprKind::Call(name, arguments)
        | ExprKind::SuperCall(name, arguments)
        | ExprKind::MethodCall(_, name, arguments) => Some((name, arguments)),
        ExprKind::New(_, arguments) => Some(("init", arguments)),
        _ => None,
    }
}
