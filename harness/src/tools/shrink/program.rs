//! Smaller versions of a `program` case, made by changing its syntax tree.
//!
//! A candidate need not be a correct program: the compiler refuses it, and so it has no finding.

use jitrig_jit::language::ast::{ExprKind, Literal, Module, Statement};
use jitrig_jit::language::parse;
use jitrig_model::error::{Context, Result};
use serde_json::Value;

use super::{Countdown, Pass, run_lengths, walk};

pub(super) fn passes(lines: usize) -> Vec<Pass> {
    let lengths = || run_lengths(lines / 2);
    let declarations = || lengths().map(|length| edit(move |m, c| remove_declarations(m, c, length)));
    let statements = lengths().map(|length| {
        edit(move |module, countdown| walk::blocks(module, &mut |b| countdown.remove(b, length)))
    });
    let others = [unwrap_statement, simplify_expression, remove_parameter, merge_with_parent, halve_number];
    let passes = declarations().chain(statements).chain(declarations());
    passes.chain(others.map(edit)).collect()
}

/// The case with its program laid out as every candidate's will be.
pub(super) fn reprinted(document: &Value) -> Result<Value> {
    Ok(with_program(document, &module(document)?))
}

fn module(document: &Value) -> Result<Module> {
    parse(document["program"].as_str().unwrap_or_default()).at("program")
}

fn with_program(document: &Value, module: &Module) -> Value {
    let mut changed = document.clone();
    changed["program"] = module.to_string().into();
    changed
}

fn edit(change: impl Fn(&mut Module, &mut Countdown) + 'static) -> Pass {
    Box::new(move |document, n| {
        let (mut module, mut countdown) = (module(document).ok()?, Countdown(Some(n)));
        change(&mut module, &mut countdown);
        countdown.has_ended().then(|| with_program(document, &module))
    })
}

fn remove_declarations(module: &mut Module, countdown: &mut Countdown, length: usize) {
    countdown.remove(&mut module.functions, length);
    countdown.remove(&mut module.classes, length);
    countdown.remove(&mut module.globals, length);
    countdown.remove(&mut module.interface_methods, length);
    for class in &mut module.classes {
        countdown.remove(&mut class.methods, length);
        countdown.remove(&mut class.fields, length);
    }
}

/// Puts one of a statement's blocks, or one of its expressions, in its place.
fn unwrap_statement(module: &mut Module, countdown: &mut Countdown) {
    walk::blocks(module, &mut |block| {
        for index in 0..block.len() {
            let (expressions, blocks) = walk::parts(&mut block[index]);
            let part = match countdown.among(blocks.len() + expressions.len()) {
                None => continue,
                Some(n) if n < blocks.len() => blocks[n].clone(),
                Some(n) => vec![Statement::Expr(expressions[n - blocks.len()].clone())],
            };
            block.splice(index..=index, part);
            return;
        }
    });
}

/// Puts a constant or an operand in the place of an expression, or shortens its list of values.
fn simplify_expression(module: &mut Module, countdown: &mut Countdown) {
    const CONSTANTS: [Literal; 3] = [Literal::Int(0), Literal::Int(1), Literal::Bool(true)];
    walk::expressions(module, &mut |expression| {
        if let Some(n) = countdown.among(CONSTANTS.len()) {
            expression.kind = ExprKind::Literal(CONSTANTS[n].clone());
        }
        let operands = walk::operands(expression);
        if let Some(n) = countdown.among(operands.len()) {
            *expression = operands[n].clone();
        }
        if let ExprKind::List(items) = &mut expression.kind {
            run_lengths(items.len()).for_each(|length| countdown.remove(items, length));
        }
    });
}

/// Removes a parameter from all functions of one name, and its argument from all calls of them.
fn remove_parameter(module: &mut Module, countdown: &mut Countdown) {
    let chosen = walk::functions(module).find_map(|function| {
        let count = function.parameters.len();
        Some((function.name.clone(), count, countdown.among(count)?))
    });
    let Some((name, count, index)) = chosen else {
        return;
    };
    for function in walk::functions(module) {
        if function.name == name && function.parameters.len() == count {
            function.parameters.remove(index);
        }
    }
    walk::expressions(module, &mut |expression| {
        if let Some((callee, arguments)) = walk::call(expression)
            && (callee, arguments.len()) == (&name, count)
        {
            arguments.remove(index);
        }
    });
}

/// Uses a class's parent wherever the class was used.
fn merge_with_parent(module: &mut Module, countdown: &mut Countdown) {
    let Some(index) = countdown.among(module.classes.len()) else {
        return;
    };
    let gone = module.classes.remove(index);
    for class in &mut module.classes {
        if class.parent.as_ref() == Some(&gone.name) {
            class.parent = gone.parent.clone();
        }
    }
    walk::expressions(module, &mut |expression| {
        if let (ExprKind::New(class, _), Some(parent)) = (&mut expression.kind, &gone.parent)
            && *class == gone.name
        {
            class.clone_from(parent);
        }
    });
}

fn halve_number(module: &mut Module, countdown: &mut Countdown) {
    walk::expressions(module, &mut |expression| {
        if let ExprKind::Literal(Literal::Int(value)) = &mut expression.kind
            && countdown.among(1).is_some()
        {
            *value /= 2;
        }
    });
}
