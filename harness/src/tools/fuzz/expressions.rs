//! Random expressions of a given type. Each can take `.name` or `[index]` after it, or be an
//! operand, with no further brackets.

use super::generate::{Generator, MAX_DEPTH, Type};

/// The size of most typed lists, in bytes.
const BYTES: u32 = 16;
/// Each load, with its size and what it gives.
const TYPED_LOADS: [(&str, u32, Type); 9] = [
    ("_getInt8", 1, Type::Int),
    ("_getUint8", 1, Type::Int),
    ("_getInt16", 2, Type::Int),
    ("_getUint16", 2, Type::Int),
    ("_getInt32", 4, Type::Int),
    ("_getUint32", 4, Type::Int),
    ("_getFloat32", 4, Type::Double),
    ("_getFloat64", 8, Type::Double),
    ("_getFloat32x4", 16, Type::Any),
];
/// The ends of immediates, of Smis and of words lie at these powers of two.
const EDGES: [u32; 14] = [7, 8, 11, 12, 15, 16, 29, 30, 30, 31, 32, 62, 62, 63];
const DOUBLES: [&str; 10] =
    ["0.0", "-0.0", "0.5", "1.5", "-2.25", "0.1", "1073741824.0", "9.3e18", "1e300", "5e-324"];

const OR_INT: &str = "fn orInt(v) { return v == null ? 77 : v; }\n";
const OR_DOUBLE: &str = "fn orDouble(v) { return v == null ? 7.5 : v; }\n";
const PAIR: &str = "class Pair { var head, tail; }\n";
const GROWN: &str =
    "fn grown(a, b) { var all = GrowableList(); all.add(a); all.add(b); all.add(a); return all; }\n";
/// It is recursive, so that it is not wholly inlined and its callers wait in a call.
const UPSET: &str = "fn upset(depth, late, value) {
if depth > 0 { return upset(depth - 1, late, value); }
if round == late { steady = round; }
return value;
}
";
const FILLED: &str = "fn filled(list, last, n) {
list._setUint8(last, n + 125);
list._setUint8(last / 2, 195 - n);
list._setUint8(0, n * 67);
return list;
}
";

impl Generator {
    /// An expression whose operators nest at most `depth` deep.
    pub fn expression(&mut self, wanted: Type, depth: u32) -> String {
        self.spend(1);
        if depth == 0 || self.one_in(5) {
            let variable = self.variable(wanted).filter(|_| wanted != Type::Int || !self.one_in(4));
            return variable.unwrap_or_else(|| self.fresh(wanted, 0));
        }
        if self.one_in(2)
            && let Some(call) = self.call(wanted, depth - 1)
        {
            return call;
        }
        match self.rng.u32(..16) {
            0 => {
                let condition = self.expression(Type::Bool, depth - 1);
                let [a, b] = [(); 2].map(|()| self.expression(wanted, depth - 1));
                format!("({condition} ? {a} : {b})")
            }
            1 => self.changing(wanted, depth - 1),
            // A value that waits on the operand stack while another is made.
            2 if self.features.has(Type::Any) => {
                let [head, tail] = [wanted, Type::Any].map(|t| self.expression(t, depth - 1));
                self.helpers.insert(PAIR);
                self.spend(10);
                format!("new Pair({head}, {tail}).head")
            }
            3..=5 if self.features.upsets => self.upsetting(wanted, depth - 1),
            _ => self.operation(wanted, depth - 1),
        }
    }

    /// An expression that, in one of the last rounds, invalidates the code that waits for its value.
    pub fn upsetting(&mut self, wanted: Type, depth: u32) -> String {
        let late = self.features.rounds - self.pick(&[1, 1, 2]);
        self.helpers.insert(UPSET);
        self.spend(20);
        format!("upset(1, {late}, {})", self.expression(wanted, depth))
    }

    /// An expression that changes its class, or overflows a Smi, in one of the last rounds.
    pub fn changing(&mut self, wanted: Type, depth: u32) -> String {
        let late = self.features.rounds - self.rng.u32(1..=2);
        match wanted {
            Type::Int if self.features.large_integers && self.one_in(2) => {
                let start = (1i64 << self.pick(&[30, 62])) - i64::from(late);
                match self.one_in(2) {
                    true => format!("({start} + round)"),
                    false => format!("({} - round)", -start - 1),
                }
            }
            Type::Object if self.features.classes > 1 && self.one_in(2) => {
                self.spend(20);
                format!("make(round, {})", self.expression(Type::Int, depth))
            }
            Type::Bytes if self.features.typed_lists.len() > 2 => {
                let [a, b, c] = [(); 3].map(|()| self.fresh(wanted, 0));
                format!("(round >= {late} ? {c} : round % 2 == 0 ? {a} : {b})")
            }
            _ if self.one_in(3) => self.fresh(wanted, depth),
            _ => {
                let [early, then] = [(); 2].map(|()| self.fresh(wanted, depth));
                format!("(round < {late} ? {early} : {then})")
            }
        }
    }

    /// A constant, or a new object.
    pub fn fresh(&mut self, wanted: Type, depth: u32) -> String {
        let inner = depth.saturating_sub(1);
        match wanted {
            Type::Int if self.one_in(3) => "round".into(),
            Type::Int => self.integer().to_string(),
            Type::Double => self.pick(&DOUBLES).into(),
            Type::Number => {
                let kind = self.pick(&[Type::Int, Type::Double]);
                self.fresh(kind, depth)
            }
            Type::Bool => self.pick(&["true", "false", "(round % 2 == 0)"]).into(),
            Type::Object => {
                self.spend(8);
                let class = self.rng.u32(..self.features.classes);
                format!("new C{class}({})", self.expression(Type::Int, inner))
            }
            Type::List => {
                let [a, b] = [(); 2].map(|()| self.expression(Type::Object, inner));
                if !self.one_in(4) {
                    return format!("[{a}, {b}]");
                }
                self.helpers.insert(GROWN);
                self.spend(80);
                format!("grown({a}, {b})")
            }
            Type::Bytes => {
                let (class, size) = self.pick(&self.features.typed_lists.clone());
                let length = if self.one_in(6) { 1 } else { BYTES / size };
                self.helpers.insert(FILLED);
                self.spend(25);
                let (last, n) = (length * size - 1, self.expression(Type::Int, 0));
                format!("filled({class}({length}), {last}, {n})")
            }
            Type::Any => match self.some_type() {
                Type::Any => self
                    .pick(&["null", "null", "\"text\"", "[round]", "Float32x4(round, 0.5, -1, 1e9)"])
                    .into(),
                other => self.fresh(other, depth),
            },
        }
    }

    pub fn integer(&mut self) -> i64 {
        if !self.features.large_integers || self.one_in(2) {
            return self.rng.i64(-2..=9);
        }
        let edge = (1i64 << self.pick(&EDGES)).wrapping_mul(self.pick(&[1, 1, -1]));
        edge.wrapping_add(self.rng.i64(-2..=1))
    }

    fn variable(&mut self, wanted: Type) -> Option<String> {
        let fitting = self.scope.iter().filter(|v| wanted.accepts(v.holds));
        let names = Vec::from_iter(fitting.map(|variable| variable.name.clone()));
        (!names.is_empty()).then(|| self.pick(&names))
    }

    /// A call of one of the program's own functions, if one fits.
    pub fn call(&mut self, wanted: Type, depth: u32) -> Option<String> {
        let fitting =
            (self.callees.iter()).filter(|callee| wanted.accepts(callee.result) && self.affords(callee.cost));
        let fitting = Vec::from_iter(fitting.cloned());
        let callee = (!fitting.is_empty()).then(|| self.pick(&fitting))?;
        self.spend(callee.cost);
        let start = match callee.name {
            name if callee.is_method => format!("{}.{name}(", self.expression(Type::Object, depth)),
            name if callee.is_recursive => format!("{name}({}, ", self.rng.u32(..=MAX_DEPTH)),
            name => format!("{name}("),
        };
        Some(format!("{start}{})", self.arguments(&callee.parameters, depth)))
    }

    pub fn arguments(&mut self, parameters: &[Type], depth: u32) -> String {
        Vec::from_iter(parameters.iter().map(|&t| self.expression(t, depth))).join(", ")
    }

    /// An element of a list of objects.
    pub fn element(&mut self, depth: u32) -> String {
        let list = self.expression(Type::List, depth);
        format!("{list}[{} & 1]", self.expression(Type::Int, 0))
    }

    /// A typed load, an offset at or near an end of the list, and what it gives if it is inside.
    pub fn typed_load(&mut self) -> (&'static str, String, Type) {
        let (name, size, holds) = self.pick(&TYPED_LOADS);
        (name, self.offset(size), holds)
    }

    fn offset(&mut self, size: u32) -> String {
        let (last, late) = (i64::from(BYTES - size), i64::from(self.features.rounds - 2));
        match self.rng.u32(..8) {
            0 => "0".into(),
            1 => last.to_string(),
            2 => self.pick(&[-1, last + 1]).to_string(),
            3 => format!("({late} - round)"),
            4 | 5 => format!("({} + round)", last - late),
            6 => format!("({} & 15)", self.expression(Type::Int, 0)),
            _ => self.integer().clamp(i64::MIN + 1, i64::MAX - 3).to_string(),
        }
    }

    /// A load outside its list gives null.
    pub fn or_default(&mut self, holds: Type, load: String) -> String {
        let (helper, name) = match holds {
            Type::Any => return load,
            Type::Double => (OR_DOUBLE, "orDouble"),
            _ => (OR_INT, "orInt"),
        };
        self.helpers.insert(helper);
        self.spend(10);
        format!("{name}({load})")
    }

    pub fn has_quad_lists(&self) -> bool {
        self.features.typed_lists.iter().any(|list| list.1 == 16)
    }

    fn load(&mut self, wanted: Type, depth: u32) -> String {
        let list = self.expression(Type::Bytes, depth);
        let is_indexed = wanted == Type::Any || wanted == Type::Number && !self.has_quad_lists();
        let load = if is_indexed && self.one_in(2) {
            format!("{list}[{}]", self.offset(1))
        } else {
            let loads = Vec::from_iter(TYPED_LOADS.into_iter().filter(|load| wanted.accepts(load.2)));
            let (name, size, _) = self.pick(&loads);
            format!("{list}.{name}({})", self.offset(size))
        };
        self.or_default(wanted, load)
    }

    fn binary(&mut self, left: Type, operators: &[&str], right: Type, depth: u32) -> String {
        let [left, right] = [left, right].map(|t| self.expression(t, depth));
        format!("({left} {} {right})", self.pick(operators))
    }

    /// An operator, load or conversion, over operands of at most this depth.
    fn operation(&mut self, wanted: Type, depth: u32) -> String {
        use Type::*;
        const ARITHMETIC: [&str; 3] = ["+", "-", "*"];
        const COMPARISONS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];
        // Operands are of types that the program is about.
        let operand = self.some_type();
        match (wanted, operand) {
            (Int | Double | Number | Any, Bytes) => self.load(wanted, depth),
            (Int, Object) => format!("{}.n", self.expression(Object, depth)),
            (Int, List) => format!("{}.length", self.expression(List, depth)),
            (Int, Double | Number) => format!("int({})", self.expression(operand, depth)),
            (Int, Any) => format!("\"text\"[{} & 3]", self.expression(Int, depth)),
            (Int, _) => match self.rng.u32(..8) {
                0 => {
                    let [left, right] = [Int; 2].map(|t| self.expression(t, depth));
                    format!("({left} {} ({right} | 1))", self.pick(&["/", "%"]))
                }
                1 => self.binary(Int, &["<<", ">>"], Int, depth),
                2 | 3 => self.binary(Int, &["&", "|", "^"], Int, depth),
                _ => self.binary(Int, &ARITHMETIC, Int, depth),
            },
            (Double, _) => match self.rng.u32(..6) {
                0 => format!("{}({})", self.pick(&["double", "float"]), self.expression(Number, depth)),
                1 => self.binary(Number, &["+", "-", "*", "/", "%"], Double, depth),
                2 => self.binary(Double, &["+", "-", "*", "/"], Number, depth),
                _ => self.binary(Double, &["+", "-", "*", "/"], Double, depth),
            },
            (Number, _) => self.binary(Number, &ARITHMETIC, Number, depth),
            (Bool, Bool) if self.one_in(3) => format!("!{}", self.expression(Bool, depth)),
            (Bool, Bool) => self.binary(Bool, &["&&", "||", "=="], Bool, depth),
            (Bool, Int | Double | Number) => self.binary(operand, &COMPARISONS, operand, depth),
            (Bool, Any) if self.one_in(2) => format!("({} == null)", self.expression(Any, depth)),
            (Bool, _) => self.binary(operand, &["==", "!="], operand, depth),
            (Object, List) => self.element(depth),
            (Object, Object) => format!("{}.peer", self.expression(Object, depth)),
            (Any, Any) => self.fresh(Any, depth),
            (Any, _) => self.operation(operand, depth),
            (Object | List | Bytes, _) => match self.one_in(2) {
                true => self.fresh(wanted, depth),
                false => self.expression(wanted, 0),
            },
        }
    }
}
