//! Writes a syntax tree as source text that parses back to the same tree.

use std::fmt::{self, Display, Formatter};

use super::ast::{Class, Expr, ExprKind, Function, Literal, Module, Operator, Statement};

/// How tightly each form binds. Those of [`Operator::ALL`] lie between `AND` and `PREFIX`.
const CHOICE: u8 = 0;
const OR: u8 = 1;
const AND: u8 = 2;
const PREFIX: u8 = 10;
const POSTFIX: u8 = 11;

impl Display for Module {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if !self.interface_methods.is_empty() {
            writeln!(f, "interface Methods {{ {} }}", self.interface_methods.join(", "))?;
        }
        for global in &self.globals {
            writeln!(f, "var {} = {};", global.name, global.value)?;
        }
        self.classes.iter().try_for_each(|class| class.fmt(f))?;
        self.functions.iter().try_for_each(|each| function(f, each, 0))
    }
}

impl Display for Class {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "class {}", self.name)?;
        if let Some(parent) = &self.parent {
            write!(f, " extends {parent}")?;
        }
        if self.fields.is_empty() && self.methods.is_empty() {
            return writeln!(f, " {{}}");
        }
        writeln!(f, " {{")?;
        for fields in self.fields.chunks(12) {
            writeln!(f, "  var {};", fields.join(", "))?;
        }
        self.methods.iter().try_for_each(|method| function(f, method, 2))?;
        writeln!(f, "}}")
    }
}

fn function(f: &mut Formatter, function: &Function, indent: usize) -> fmt::Result {
    let (name, parameters) = (function.name.replace(':', " "), function.parameters.join(", "));
    write!(f, "{:indent$}fn {name}({parameters}) ", "")?;
    match &function.body {
        Some(body) => block(f, body, indent)?,
        None => write!(f, "native;")?,
    }
    writeln!(f)
}

fn block(f: &mut Formatter, statements: &[Statement], indent: usize) -> fmt::Result {
    if statements.is_empty() {
        return write!(f, "{{}}");
    }
    writeln!(f, "{{")?;
    for each in statements {
        write!(f, "{:indent$}  ", "")?;
        statement(f, each, indent + 2)?;
        writeln!(f)?;
    }
    write!(f, "{:indent$}}}", "")
}

fn statement(f: &mut Formatter, statement: &Statement, indent: usize) -> fmt::Result {
    let mut compound = |head: fmt::Arguments, body| {
        write!(f, "{head} ")?;
        block(f, body, indent)
    };
    match statement {
        Statement::If(condition, then, otherwise) => {
            compound(format_args!("if {condition}"), then)?;
            match &otherwise[..] {
                [] => Ok(()),
                [next @ Statement::If(..)] => {
                    write!(f, " else ")?;
                    self::statement(f, next, indent)
                }
                _ => compound(format_args!(" else"), otherwise),
            }
        }
        Statement::While(condition, body) => compound(format_args!("while {condition}"), body),
        Statement::ForRange(name, start, end, body) => {
            compound(format_args!("for {name} in {start}..{end}"), body)
        }
        Statement::ForEach(name, list, body) => compound(format_args!("for {name} in {list}"), body),
        Statement::Var(name, value) => write!(f, "var {name} = {value};"),
        Statement::Assign(target, value) => write!(f, "{target} = {value};"),
        Statement::Break(_) => write!(f, "break;"),
        Statement::Continue(_) => write!(f, "continue;"),
        Statement::Return(value) => write!(f, "return {value};"),
        Statement::Expr(value) => write!(f, "{value};"),
    }
}

impl Display for Literal {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Literal::Null => write!(f, "null"),
            Literal::Bool(value) => write!(f, "{value}"),
            Literal::Int(value) => write!(f, "{value}"),
            Literal::Double(value) if value.is_infinite() => write!(f, "{}e999", value.signum()),
            Literal::Double(value) => write!(f, "{value:?}"),
            Literal::String(text) => write!(f, "\"{text}\""),
        }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&spell(self).0)
    }
}

/// An expression's text, in brackets if it binds more loosely than `lowest`.
fn operand(expression: &Expr, lowest: u8) -> String {
    match spell(expression) {
        (text, binding) if binding < lowest => format!("({text})"),
        (text, _) => text,
    }
}

/// An expression's text, and how tightly it binds.
fn spell(expression: &Expr) -> (String, u8) {
    let list = |items: &[Expr]| Vec::from_iter(items.iter().map(Expr::to_string)).join(", ");
    let infix = |left, spelling, right, binding| {
        let (left, right) = (operand(left, binding), operand(right, binding + 1));
        (format!("{left} {spelling} {right}"), binding)
    };
    let is = |side: &Expr, value| side.kind == ExprKind::Literal(Literal::Bool(value));
    let text = match &expression.kind {
        ExprKind::Literal(value) => {
            let text = value.to_string();
            let binding = if text.starts_with('-') { PREFIX } else { POSTFIX };
            return (text, binding);
        }
        ExprKind::Not(value) => return (format!("!{}", operand(value, PREFIX)), PREFIX),
        ExprKind::Binary(operator, left, right) => {
            let row = Operator::ALL.into_iter().find(|row| row.0 == *operator);
            let (_, spelling, binding) = row.expect("every operator is listed");
            return infix(left, spelling, right, binding);
        }
        ExprKind::Conditional(a, b, c) if is(c, false) => return infix(a, "&&", b, AND),
        ExprKind::Conditional(a, b, c) if is(b, true) => return infix(a, "||", c, OR),
        ExprKind::Conditional(a, b, c) => {
            return (format!("{} ? {b} : {c}", operand(a, OR)), CHOICE);
        }
        ExprKind::Variable(name) => name.clone(),
        ExprKind::List(items) => format!("[{}]", list(items)),
        ExprKind::Field(holder, name) => format!("{}.{name}", operand(holder, POSTFIX)),
        ExprKind::Index(holder, index) => format!("{}[{index}]", operand(holder, POSTFIX)),
        ExprKind::Call(name, arguments) => format!("{name}({})", list(arguments)),
        ExprKind::MethodCall(receiver, name, arguments) => {
            format!("{}.{name}({})", operand(receiver, POSTFIX), list(arguments))
        }
        ExprKind::SuperCall(name, arguments) => format!("super.{name}({})", list(arguments)),
        ExprKind::New(name, arguments) => format!("new {name}({})", list(arguments)),
    };
    (text, POSTFIX)
}

#[cfg(test)]
mod tests {
    use crate::language::parse;

    #[rstest::rstest]
    fn brackets_stay_only_where_they_matter(
        #[values(
            "(a + b) * c - (d - e)",
            "(a || b) && !(c < d) || e",
            "(a ? b : c) ? d : e ? f : g",
            "(-1).x[a - -2].f(new C(), [null, \"s\"])",
            "-1e999 + -0.0 + 1e300 + -9223372036854775808"
        )]
        text: &str,
    ) {
        let module = parse(&format!("fn f() {{ return (({text})); }}")).unwrap();
        assert_eq!(module.to_string(), format!("fn f() {{\n  return {text};\n}}\n"));
    }
}
