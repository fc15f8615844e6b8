//! A recursive-descent parser.

use jitrig_model::error::{Error, Result, bail};
use jitrig_model::text;

use super::Position;
use super::ast::{Class, Expr, ExprKind, Function, Global, Literal, Module, Operator, Statement};
use super::lexer::{self, Kind, Token};

const MAX_SOURCE_BYTES: usize = 1 << 20;
/// Bounds the depth of the tree, and so the recursion of everything that walks it.
const MAX_NESTING: usize = 100;

pub fn parse(source: &str) -> Result<Module> {
    if source.len() > MAX_SOURCE_BYTES {
        bail!("the program is longer than {MAX_SOURCE_BYTES} bytes");
    }
    let mut parser = Parser { tokens: lexer::tokens(source)?, next: 0, depth: 0, deepest: 0 };
    parser.module()
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    next: usize,
    depth: usize,
    /// The depth of the deepest node of the operand that is being parsed.
    deepest: usize,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Token<'a> {
        self.tokens[self.next]
    }

    fn sees(&self, fixed: &str) -> bool {
        matches!(self.peek().kind, Kind::Fixed(_)) && self.peek().text == fixed
    }

    fn accept(&mut self, fixed: &str) -> bool {
        let found = self.sees(fixed);
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, fixed: &str) -> Result<()> {
        if self.accept(fixed) {
            return Ok(());
        }
        Err(self.unexpected(&format!("`{fixed}`")))
    }

    fn unexpected(&self, wanted: &str) -> Error {
        let token = self.peek();
        let found = match token.kind {
            Kind::End => "the end of the program".to_owned(),
            _ => format!("`{}`", text::printable(token.text)),
        };
        token.at.error(format_args!("expected {wanted}, found {found}"))
    }

    fn name(&mut self) -> Result<String> {
        let token = self.peek();
        if token.kind != Kind::Name {
            return Err(self.unexpected("a name"));
        }
        self.next += 1;
        Ok(token.text.to_owned())
    }

    fn reach(&mut self, depth: usize) -> Result<()> {
        self.deepest = self.deepest.max(depth);
        if depth > MAX_NESTING {
            let cause = format!("blocks and operators nest more than {MAX_NESTING} deep");
            return Err(self.peek().at.error(cause));
        }
        Ok(())
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        self.reach(self.depth)?;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Items separated by commas, up to and including `close`.
    fn list<T>(&mut self, close: &str, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.accept(close) {
            items.push(item(self)?);
            if !self.accept(",") && !self.sees(close) {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    fn module(&mut self) -> Result<Module> {
        let mut module = Module::default();
        while self.peek().kind != Kind::End {
            let at = self.peek().at;
            if self.accept("fn") {
                module.functions.push(self.function(at, Self::name)?);
            } else if self.accept("class") {
                module.classes.push(self.class(at)?);
            } else if self.accept("interface") {
                self.name()?;
                self.expect("{")?;
                module.interface_methods.extend(self.list("}", Self::name)?);
            } else if self.accept("var") {
                let name = self.name()?;
                self.expect("=")?;
                let ExprKind::Literal(value) = self.expression()?.kind else {
                    return Err(at.error("a global must start as a literal"));
                };
                self.expect(";")?;
                module.globals.push(Global { at, name, value });
            } else {
                return Err(self.unexpected("`fn`, `class`, `interface` or `var`"));
            }
        }
        Ok(module)
    }

    fn class(&mut self, at: Position) -> Result<Class> {
        let mut class = Class {
            at,
            name: self.name()?,
            parent: self.accept("extends").then(|| self.name()).transpose()?,
            fields: Vec::new(),
            methods: Vec::new(),
        };
        self.expect("{")?;
        while !self.accept("}") {
            let at = self.peek().at;
            if self.accept("var") {
                class.fields.extend(self.list(";", Self::name)?);
            } else if self.accept("fn") {
                class.methods.push(self.function(at, Self::method_name)?);
            } else {
                return Err(self.unexpected("`var`, `fn` or `}`"));
            }
        }
        Ok(class)
    }

    fn method_name(&mut self) -> Result<String> {
        if self.accept("[") {
            self.expect("]")?;
            return Ok(if self.accept("=") { "[]=" } else { "[]" }.to_owned());
        }
        let name = self.name()?;
        if name == "get" && self.peek().kind == Kind::Name {
            return Ok(format!("get:{}", self.name()?));
        }
        Ok(name)
    }

    fn function(&mut self, at: Position, name: fn(&mut Self) -> Result<String>) -> Result<Function> {
        let start = self.next;
        let name = name(self)?;
        self.expect("(")?;
        let parameters = self.list(")", Self::name)?;
        let body = if self.accept("native") {
            self.expect(";")?;
            None
        } else {
            Some(self.block()?)
        };
        let signature = format!("({})", parameters.join(", "));
        Ok(Function {
            at,
            name,
            parameters,
            body,
            fingerprint: lexer::fingerprint(&signature, &self.tokens[start..self.next]),
        })
    }

    fn block(&mut self) -> Result<Vec<Statement>> {
        self.expect("{")?;
        let mut statements = Vec::new();
        while !self.accept("}") {
            if self.peek().kind == Kind::End {
                return Err(self.unexpected("`}`"));
            }
            statements.push(self.nested(Self::statement)?);
        }
        Ok(statements)
    }

    fn statement(&mut self) -> Result<Statement> {
        if self.accept("if") {
            let (condition, then) = (self.expression()?, self.block()?);
            let otherwise = match self.accept("else") {
                true if self.sees("if") => vec![self.nested(Self::statement)?],
                true => self.block()?,
                false => Vec::new(),
            };
            return Ok(Statement::If(condition, then, otherwise));
        }
        if self.accept("while") {
            return Ok(Statement::While(self.expression()?, self.block()?));
        }
        if self.accept("for") {
            let name = self.name()?;
            self.expect("in")?;
            let first = self.expression()?;
            return Ok(if self.accept("..") {
                Statement::ForRange(name, first, self.expression()?, self.block()?)
            } else {
                Statement::ForEach(name, first, self.block()?)
            });
        }
        let statement = self.simple_statement()?;
        self.expect(";")?;
        Ok(statement)
    }

    fn simple_statement(&mut self) -> Result<Statement> {
        let at = self.peek().at;
        if self.accept("var") {
            let name = self.name()?;
            self.expect("=")?;
            return Ok(Statement::Var(name, self.expression()?));
        }
        if self.accept("break") {
            return Ok(Statement::Break(at));
        }
        if self.accept("continue") {
            return Ok(Statement::Continue(at));
        }
        if self.accept("return") {
            return Ok(Statement::Return(match self.sees(";") {
                true => literal(at, Literal::Null),
                false => self.expression()?,
            }));
        }
        let target = self.expression()?;
        if self.accept("=") {
            return Ok(Statement::Assign(target, self.expression()?));
        }
        let updates = [("+=", Operator::Add), ("-=", Operator::Subtract), ("*=", Operator::Multiply)];
        let Some((spelling, operator)) = updates.into_iter().find(|row| self.accept(row.0)) else {
            return Ok(Statement::Expr(target));
        };
        // The target is evaluated twice, so it must not hold a call.
        let holder = match &target.kind {
            ExprKind::Field(holder, _) => holder,
            _ => &target,
        };
        if !matches!(holder.kind, ExprKind::Variable(_)) {
            let cause = format!("`{spelling}` needs a variable or a variable's field");
            return Err(at.error(cause));
        }
        let kind = ExprKind::Binary(operator, target.clone().into(), self.expression()?.into());
        Ok(Statement::Assign(target, Expr { at, kind }))
    }

    fn expression(&mut self) -> Result<Expr> {
        self.nested(|parser| {
            let condition = parser.binary(1)?;
            let at = parser.peek().at;
            if !parser.accept("?") {
                return Ok(condition);
            }
            let then = parser.expression()?;
            parser.expect(":")?;
            let kind = ExprKind::Conditional(condition.into(), then.into(), parser.expression()?.into());
            Ok(Expr { at, kind })
        })
    }

    /// Operators of at least this precedence. Each one in a chain deepens the tree.
    fn binary(&mut self, lowest: u8) -> Result<Expr> {
        let outside = std::mem::replace(&mut self.deepest, self.depth);
        let mut left = self.unary()?;
        loop {
            let at = self.peek().at;
            let constant = |value| Box::new(literal(at, Literal::Bool(value)));
            let operator = Operator::ALL.into_iter().find(|row| row.2 >= lowest && self.accept(row.1));
            let kind = if let Some((operator, _, precedence)) = operator {
                ExprKind::Binary(operator, left.into(), self.binary(precedence + 1)?.into())
            } else if lowest <= 2 && self.accept("&&") {
                ExprKind::Conditional(left.into(), self.binary(3)?.into(), constant(false))
            } else if lowest <= 1 && self.accept("||") {
                ExprKind::Conditional(left.into(), constant(true), self.binary(2)?.into())
            } else {
                self.deepest = self.deepest.max(outside);
                return Ok(left);
            };
            self.reach(self.deepest + 1)?;
            left = Expr { at, kind };
        }
    }

    fn unary(&mut self) -> Result<Expr> {
        let at = self.peek().at;
        let kind = if self.accept("!") {
            ExprKind::Not(self.nested(Self::unary)?.into())
        } else if self.accept("-") {
            let operand = self.nested(Self::unary)?;
            match operand.kind {
                ExprKind::Literal(Literal::Int(n)) => ExprKind::Literal(Literal::Int(n.wrapping_neg())),
                ExprKind::Literal(Literal::Double(x)) => ExprKind::Literal(Literal::Double(-x)),
                _ => {
                    let minus_one = literal(at, Literal::Int(-1));
                    ExprKind::Binary(Operator::Multiply, operand.into(), minus_one.into())
                }
            }
        } else {
            return self.postfix();
        };
        Ok(Expr { at, kind })
    }

    fn postfix(&mut self) -> Result<Expr> {
        let mut left = self.primary()?;
        loop {
            let at = self.peek().at;
            let kind = if self.accept(".") {
                let name = self.name()?;
                match self.sees("(") {
                    true => ExprKind::MethodCall(left.into(), name, self.arguments()?),
                    false => ExprKind::Field(left.into(), name),
                }
            } else if self.accept("[") {
                let index = self.expression()?;
                self.expect("]")?;
                ExprKind::Index(left.into(), index.into())
            } else {
                return Ok(left);
            };
            self.reach(self.deepest + 1)?;
            left = Expr { at, kind };
        }
    }

    fn arguments(&mut self) -> Result<Vec<Expr>> {
        self.expect("(")?;
        self.list(")", Self::expression)
    }

    fn primary(&mut self) -> Result<Expr> {
        let Token { kind, text, at } = self.peek();
        if kind == Kind::End {
            return Err(self.unexpected("an expression"));
        }
        self.next += 1;
        let kind = match (kind, text) {
            (Kind::Number, _) => ExprKind::Literal(number(text, at)?),
            (Kind::String, _) => ExprKind::Literal(Literal::String(text.to_owned())),
            (Kind::Name, _) if self.sees("(") => ExprKind::Call(text.to_owned(), self.arguments()?),
            (Kind::Name, _) | (_, "this") => ExprKind::Variable(text.to_owned()),
            (_, "null") => ExprKind::Literal(Literal::Null),
            (_, "true" | "false") => ExprKind::Literal(Literal::Bool(text == "true")),
            (_, "[") => ExprKind::List(self.list("]", Self::expression)?),
            (_, "new") => ExprKind::New(self.name()?, self.arguments()?),
            (_, "super") => {
                self.expect(".")?;
                ExprKind::SuperCall(self.name()?, self.arguments()?)
            }
            (_, "(") => {
                let inner = self.expression()?;
                self.expect(")")?;
                return Ok(inner);
            }
            _ => {
                self.next -= 1;
                return Err(self.unexpected("an expression"));
            }
        };
        Ok(Expr { at, kind })
    }
}

fn literal(at: Position, value: Literal) -> Expr {
    let kind = ExprKind::Literal(value);
    Expr { at, kind }
}

/// An integer may use all 64 bits, and then wraps as arithmetic does.
fn number(text: &str, at: Position) -> Result<Literal> {
    let digits = text.replace('_', "").to_ascii_lowercase();
    let integer = |parsed: Result<u64, _>| parsed.ok().map(|n| Literal::Int(n as i64));
    let parsed = match digits.strip_prefix("0x") {
        Some(hex) => integer(u64::from_str_radix(hex, 16)),
        None if digits.contains(['.', 'e']) => digits.parse().ok().map(Literal::Double),
        None => integer(digits.parse()),
    };
    parsed.ok_or_else(|| at.error(format_args!("`{text}` is not a 64-bit number")))
}
