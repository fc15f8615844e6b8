//! The syntax tree.

use super::Position;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    pub globals: Vec<Global>,
    /// The methods that any `interface` declares.
    pub interface_methods: Vec<String>,
    pub classes: Vec<Class>,
    pub functions: Vec<Function>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Global {
    pub at: Position,
    pub name: String,
    pub value: Literal,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub at: Position,
    pub name: String,
    pub parent: Option<String>,
    pub fields: Vec<String>,
    pub methods: Vec<Function>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub at: Position,
    /// A getter is `get:name`; the index operators are `[]` and `[]=`.
    pub name: String,
    pub parameters: Vec<String>,
    /// `None` for a `native` function, which the runtime implements.
    pub body: Option<Vec<Statement>>,
    /// A hash of the declaration's tokens.
    pub fingerprint: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Var(String, Expr),
    /// The target is a variable, a field or an index.
    Assign(Expr, Expr),
    If(Expr, Vec<Statement>, Vec<Statement>),
    While(Expr, Vec<Statement>),
    /// `for name in start..end`
    ForRange(String, Expr, Expr, Vec<Statement>),
    /// `for name in list`
    ForEach(String, Expr, Vec<Statement>),
    Break(Position),
    Continue(Position),
    Return(Expr),
    Expr(Expr),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub at: Position,
    pub kind: ExprKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    Literal(Literal),
    /// A local, a global or `this`.
    Variable(String),
    List(Vec<Expr>),
    Not(Box<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    /// `a ? b : c`, which `&&` and `||` also become.
    Conditional(Box<Expr>, Box<Expr>, Box<Expr>),
    Field(Box<Expr>, String),
    Index(Box<Expr>, Box<Expr>),
    Call(String, Vec<Expr>),
    MethodCall(Box<Expr>, String, Vec<Expr>),
    SuperCall(String, Vec<Expr>),
    New(String, Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Bool(bool),
    Int(i64),
    Double(f64),
    String(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Operator {
    /// Each operator with its spelling and its precedence; higher binds tighter.
    pub const ALL: [(Operator, &str, u8); 16] = [
        (Operator::Equal, "==", 3),
        (Operator::NotEqual, "!=", 3),
        (Operator::Less, "<", 3),
        (Operator::LessOrEqual, "<=", 3),
        (Operator::Greater, ">", 3),
        (Operator::GreaterOrEqual, ">=", 3),
        (Operator::Or, "|", 4),
        (Operator::Xor, "^", 5),
        (Operator::And, "&", 6),
        (Operator::ShiftLeft, "<<", 7),
        (Operator::ShiftRight, ">>", 7),
        (Operator::Add, "+", 8),
        (Operator::Subtract, "-", 8),
        (Operator::Multiply, "*", 9),
        (Operator::Divide, "/", 9),
        (Operator::Remainder, "%", 9),
    ];

    pub fn spelling(self) -> &'static str {
        let row = Self::ALL.iter().find(|row| row.0 == self);
        row.expect("every operator is listed").1
    }

    pub fn is_comparison(self) -> bool {
        use Operator::*;
        matches!(self, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)
    }
}
