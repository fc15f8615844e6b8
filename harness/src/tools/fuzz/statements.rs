//! Random statements.

use super::generate::{Generator, Type, Variable};

/// A prime below the largest Smi of any ISA: the sum stays small, yet depends on every bit.
const MODULUS: u32 = 1_000_003;

impl Generator {
    /// A statement with at most `depth` blocks inside, in a function that returns `result`.
    pub fn statement(&mut self, depth: u32, result: Type) -> String {
        let may_nest = depth > 0 && self.affords(40);
        match self.rng.u32(..12) {
            0..=2 if may_nest => self.repetition(depth, result),
            3 | 4 if may_nest => {
                let (condition, then) = (self.expression(Type::Bool, 2), self.block(depth, result));
                match self.one_in(2) {
                    true => format!("if {condition} {then} else {}\n", self.block(depth, result)),
                    false => format!("if {condition} {then}\n"),
                }
            }
            5 if self.loops > 0 || self.one_in(2) => {
                let exit = match self.rng.u32(..5) {
                    0 | 1 if self.loops > 0 => "break".into(),
                    2 | 3 if self.loops > 0 => "continue".into(),
                    _ => format!("return {}", self.expression(result, 1)),
                };
                format!("if {} {{ {exit}; }}\n", self.expression(Type::Bool, 1))
            }
            0 | 6 | 7 => self.assignment(),
            1 | 8 => self.store(),
            9 => match self.call(Type::Any, 1) {
                Some(call) => format!("{call};\n"),
                None => self.assignment(),
            },
            _ => self.declaration(2),
        }
    }

    pub fn declaration(&mut self, depth: u32) -> String {
        let holds = self.some_type();
        let value = match self.one_in(2) {
            true => self.fresh(holds, depth),
            false => self.expression(holds, depth),
        };
        format!("var {} = {value};\n", self.declare(holds, true))
    }

    /// Folds most variables from the `first` in scope into `sum`, which keeps them live until here.
    pub fn observe(&mut self, first: usize) -> String {
        let (mut terms, mut others) = (String::new(), Vec::new());
        let variables = self.scope[first..].to_vec();
        for Variable { name, holds, .. } in variables {
            self.spend(2);
            match holds {
                // The others die early, and leave their slots to be used again.
                _ if self.scope.len() > 1 && self.one_in(4) => {}
                Type::Int => terms += &format!(" + {name}"),
                Type::Object => terms += &format!(" + {name}.n"),
                Type::List => terms += &format!(" + {name}[1].n"),
                Type::Bytes => terms += &format!(" + {name}._getUint8(0)"),
                Type::Bool => terms += &format!(" + ({name} ? 1 : 2)"),
                Type::Double | Type::Number => terms += &format!(" + int({name} * 16)"),
                Type::Any => others.push(name),
            }
        }
        if self.features.upsets {
            terms += " + steady";
        }
        let mut text = String::new();
        if !terms.is_empty() {
            text += &format!("sum = (sum * 3{terms}) % {MODULUS};\n");
        }
        if !others.is_empty() {
            text += &format!("kept = [{}, kept];\n", others.join(", "));
        }
        text
    }

    fn block(&mut self, depth: u32, result: Type) -> String {
        self.block_from(self.scope.len(), String::new(), depth, result)
    }

    /// A block that starts with `text`, and at whose end the variables from `first` leave scope.
    fn block_from(&mut self, first: usize, mut text: String, depth: u32, result: Type) -> String {
        for _ in 0..self.rng.u32(1..=2) {
            text += &self.statement(depth - 1, result);
        }
        text += &self.observe(first);
        self.scope.truncate(first);
        format!("{{\n{text}}}")
    }

    /// A loop of at least two iterations, unless it is left early.
    fn repetition(&mut self, depth: u32, result: Type) -> String {
        let (mut count, mut first, mut start) = (self.rng.u32(2..=3), self.scope.len(), String::new());
        let head = match self.rng.u32(..5) {
            0 | 1 if self.features.has(Type::List) => {
                let mut list = self.expression(Type::List, 1);
                count = 4;
                self.spend(40);
                if self.one_in(4) {
                    list = format!("ImmutableList([{list}[0], {}])", self.expression(Type::Object, 0));
                }
                format!("for {} in {list}", self.declare(Type::Object, true))
            }
            // The same list on every iteration, so that a pointer into it may be held across polls.
            0..=2 if self.features.has(Type::Bytes) => {
                let bytes = self.expression(Type::Bytes, 1);
                let (load, offset, holds) = self.typed_load();
                let list = self.declare(Type::Bytes, false);
                first += 1;
                let index = self.declare(Type::Int, false);
                let loaded = self.or_default(holds, format!("{list}.{load}({index})"));
                start = format!("var {} = {loaded};\n", self.declare(holds, true));
                format!("var {list} = {bytes};\nfor {index} in {offset} - 1..{offset} + {}", count - 1)
            }
            0 | 3 => {
                let left = self.declare(Type::Int, false);
                first += 1;
                start = format!("{left} -= 1;\n");
                format!("var {left} = {count};\nwhile {left} > 0")
            }
            _ => {
                let from = self.integer().min(i64::MAX - 3);
                let to = from + i64::from(count);
                format!("for {} in {from}..{to}", self.declare(Type::Int, false))
            }
        };
        let outer = (self.repeats, self.loops);
        (self.repeats, self.loops) = (self.repeats * count, self.loops + 1);
        let body = self.block_from(first, start, depth, result);
        (self.repeats, self.loops) = outer;
        format!("{head} {body}\n")
    }

    fn assignment(&mut self) -> String {
        let writable = Vec::from_iter(self.scope.iter().filter(|v| v.is_writable).cloned());
        let Variable { name, holds, .. } = self.pick(&writable);
        // Exchanges in a loop make cycles among the moves at its head.
        let alike = writable.iter().find(|other| other.holds == holds && other.name != name);
        match alike.filter(|_| self.one_in(3)) {
            Some(Variable { name: other, .. }) => {
                let spare = self.declare(holds, true);
                format!("var {spare} = {name};\n{name} = {other};\n{other} = {spare};\n")
            }
            None => format!("{name} = {};\n", self.expression(holds, 2)),
        }
    }

    /// A write to the heap or a global.
    fn store(&mut self) -> String {
        let holder = self.some_type();
        let (place, holds) = match holder {
            Type::Object => {
                let (field, holds) = self.pick(&[("n", Type::Int), ("peer", Type::Object)]);
                (format!("{}.{field}", self.expression(holder, 1)), holds)
            }
            Type::List => (self.element(1), Type::Object),
            Type::Bytes if !self.has_quad_lists() => {
                (format!("{}[0]", self.expression(holder, 1)), Type::Int)
            }
            Type::Int => ("sum".into(), Type::Int),
            _ => ("kept".into(), Type::Any),
        };
        let value = self.expression(holds, 2);
        match place.as_str() {
            "sum" => format!("sum = (sum + {value}) % {MODULUS};\n"),
            "kept" => format!("kept = [{value}, kept];\n"),
            _ => format!("{place} = {value};\n"),
        }
    }
}
