//! Writes a random program: its classes, functions and entry.
//!
//! Invariant: the program ends, and makes no mistake of its own. Every expression has a type that
//! its use accepts, every loop has a fixed bound, and a function calls only those written before
//! it, or itself with a smaller depth.
//!
//! The entry calls the others for some rounds. Values that depend on the global `round` keep one
//! representation until the code is hot, and then take another.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::features::{Features, pick};

/// About how many operations one call of a function may run.
const ALLOWANCE: u32 = 250;
/// A recursive function is called with at most this depth.
pub(super) const MAX_DEPTH: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Int,
    Double,
    /// An integer or a double.
    Number,
    Bool,
    /// An instance of one of the program's classes, which all have the same methods.
    Object,
    /// A writable list of two to four objects.
    List,
    /// A typed list that is not empty.
    Bytes,
    Any,
}

impl Type {
    pub fn accepts(self, other: Type) -> bool {
        let is_number = matches!(other, Type::Int | Type::Double);
        self == other || self == Type::Any || self == Type::Number && is_number
    }
}

#[derive(Clone)]
pub(super) struct Variable {
    pub name: String,
    pub holds: Type,
    pub is_writable: bool,
}

/// A function, or a method of every class.
#[derive(Clone)]
pub(super) struct Callee {
    pub name: String,
    pub is_method: bool,
    /// If so, a depth comes before the parameters.
    pub is_recursive: bool,
    pub parameters: Vec<Type>,
    pub result: Type,
    pub cost: u32,
}

pub(super) struct Generator {
    pub rng: Rng,
    pub features: Features,
    pub callees: Vec<Callee>,
    pub scope: Vec<Variable>,
    /// Declarations that some expression needs.
    pub helpers: BTreeSet<&'static str>,
    /// How often the code being written runs in one call of its function.
    pub repeats: u32,
    pub loops: u32,
    spent: u32,
    names: u32,
}

struct Class {
    parent: Option<u32>,
    members: Vec<String>,
}

pub(super) fn program(rng: &mut Rng) -> String {
    let mut generator = Generator {
        features: Features::choose(rng),
        rng: rng.fork(),
        callees: Vec::new(),
        scope: Vec::new(),
        helpers: BTreeSet::new(),
        repeats: 1,
        loops: 0,
        spent: 0,
        names: 0,
    };
    generator.module()
}

impl Generator {
    pub fn one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        pick(&mut self.rng, choices)
    }

    pub fn affords(&self, cost: u32) -> bool {
        self.spent + self.repeats * cost <= ALLOWANCE
    }

    pub fn spend(&mut self, cost: u32) {
        self.spent += self.repeats * cost;
    }

    pub fn some_type(&mut self) -> Type {
        pick(&mut self.rng, &self.features.types)
    }

    pub fn declare(&mut self, holds: Type, is_writable: bool) -> String {
        self.names += 1;
        let name = format!("v{}", self.names);
        self.scope.push(Variable { name: name.clone(), holds, is_writable });
        name
    }

    fn module(&mut self) -> String {
        let mut classes = self.classes();
        let mut text = String::from("var round = 0;\nvar sum = 0;\nvar kept = null;\n");
        if self.features.upsets {
            text += "var steady = 1;\n";
        }
        let mut functions = String::new();
        for number in 0..self.rng.u32(..=2) {
            let mut callee = self.signature(format!("f{number}"));
            if !classes.is_empty() && !self.one_in(3) {
                callee.name = format!("m{number}");
                self.method(&mut callee, &mut classes);
                if self.one_in(3) {
                    text += &format!("interface I{number} {{ {} }}\n", callee.name);
                }
            } else {
                callee.is_recursive = self.one_in(4);
                functions += &self.function(&mut callee, 1, None);
            }
            self.callees.push(callee);
        }
        let mut hot = self.signature("hot".into());
        hot.is_recursive = self.one_in(8);
        let statements = self.rng.u32(1..=4);
        functions += &self.function(&mut hot, statements, None);
        if self.features.patches {
            let mut twin = hot.clone();
            twin.name = "twin".into();
            functions += &self.function(&mut twin, 1, None);
        }
        functions += &self.entry(&hot);
        for (number, class) in classes.iter().enumerate() {
            let parent = class.parent.map(|parent| format!(" extends C{parent}"));
            let (parent, members) = (parent.unwrap_or_default(), class.members.concat());
            text += &format!("class C{number}{parent} {{\n{members}}}\n");
        }
        if functions.contains("make(") || text.contains("make(") {
            text += &self.factory();
        }
        text.extend(self.helpers.iter().copied());
        text + &functions
    }

    /// Every object has an integer `n`, and an object `peer`.
    fn classes(&mut self) -> Vec<Class> {
        let class = |number| {
            let parent = (number > 0).then(|| self.rng.u32(..number));
            let members = match parent {
                None => {
                    let padding = (0..self.features.fields).map(|field| format!("p{field}, "));
                    let padding = String::from_iter(padding);
                    format!("var {padding}n, peer;\nfn init(n) {{ this.n = n; this.peer = this; }}\n")
                }
                Some(_) if self.rng.u32(..4) == 0 => {
                    format!("var own{number};\nfn init(n) {{ this.own{number} = [n]; super.init(n); }}\n")
                }
                Some(_) => String::new(),
            };
            let members = vec![members];
            Class { parent, members }
        };
        (0..self.features.classes).map(class).collect()
    }

    /// `make(k, n)` gives an object of each class in turn, as `k` rises.
    fn factory(&self) -> String {
        let count = self.features.classes;
        let choice = |class| format!("k == {class} ? new C{class}(n) : ");
        let choices = String::from_iter((1..count).map(choice));
        format!("fn make(k, n) {{ k = k % {count}; return {choices}new C0(n); }}\n")
    }

    fn signature(&mut self, name: String) -> Callee {
        // Now and then, more arguments than any ISA has registers for.
        let most = if self.one_in(12) { 10 } else { 3 };
        Callee {
            name,
            is_method: false,
            is_recursive: false,
            parameters: (0..self.rng.u32(1..=most)).map(|_| self.some_type()).collect(),
            result: self.some_type(),
            cost: 0,
        }
    }

    /// Defines a method in the first class, and overrides it in some others.
    fn method(&mut self, callee: &mut Callee, classes: &mut [Class]) {
        callee.is_method = true;
        for class in classes {
            if class.parent.is_none() || self.one_in(2) {
                let inherited = (class.parent.is_some() && self.one_in(3)).then_some(callee.cost);
                let statements = self.rng.u32(..=1);
                class.members.push(self.function(callee, statements, inherited));
            }
        }
    }

    /// One definition of `callee`, whose cost grows to cover it. With the cost of the `inherited`
    /// definition, it calls that too.
    fn function(&mut self, callee: &mut Callee, statements: u32, inherited: Option<u32>) -> String {
        self.begin_function(if callee.is_recursive { MAX_DEPTH + 1 } else { 1 });
        if callee.is_method {
            self.scope.push(Variable { name: "this".into(), holds: Type::Object, is_writable: false });
        }
        let depth = callee.is_recursive.then(|| self.declare(Type::Int, false));
        let mut parameters = Vec::from_iter(depth.clone());
        parameters.extend(callee.parameters.iter().map(|&t| self.declare(t, true)));

        let (name, result) = (&callee.name, callee.result);
        let mut body = match name.as_str() {
            "hot" => self.crowd(),
            _ => String::new(),
        };
        body.extend((0..statements).map(|_| self.statement(2, result)));
        if name == "hot" && self.features.upsets {
            let holds = self.some_type();
            let value = self.upsetting(holds, 1);
            body += &format!("var {} = {value};\n", self.declare(holds, true));
        }
        if let Some(depth) = depth {
            let arguments = self.arguments(&callee.parameters, 1);
            let last = self.expression(result, 0);
            let inner = self.declare(result, true);
            body += &format!("var {inner} = {depth} > 0 ? {name}({depth} - 1, {arguments}) : {last};\n");
        }
        if let Some(cost) = inherited {
            self.spend(cost);
            let arguments = self.arguments(&callee.parameters, 0);
            let inner = self.declare(result, true);
            body += &format!("var {inner} = super.{name}({arguments});\n");
        }
        if !callee.is_method || self.one_in(3) {
            body += &self.observe(0);
        }
        let returned = self.expression(result, 2);
        callee.cost = callee.cost.max(self.spent + 5);
        format!("fn {name}({}) {{\n{body}return {returned};\n}}\n", parameters.join(", "))
    }

    fn begin_function(&mut self, repeats: u32) {
        self.scope.clear();
        (self.repeats, self.spent) = (repeats, 0);
    }

    /// Variables that fill the registers or stretch the frame.
    fn crowd(&mut self) -> String {
        let mut text = String::new();
        for number in 0..self.features.padding {
            text += &format!("var pad{number} = round;\n");
        }
        for _ in 0..self.features.crowd {
            text += &self.declaration(0);
        }
        text
    }

    fn entry(&mut self, hot: &Callee) -> String {
        self.begin_function(1);
        // Arguments are made here, where a change in them is no cold branch of optimised code.
        self.callees.clear();
        let mut arguments = Vec::new();
        if hot.is_recursive {
            arguments.push(self.rng.u32(1..=MAX_DEPTH).to_string());
        }
        for &parameter in &hot.parameters {
            arguments.push(self.changing(parameter, 1));
        }
        let patches = if self.features.patches { self.patches() } else { String::new() };
        let last = self.declare(hot.result, false);
        let (rounds, arguments, observed) = (self.features.rounds, arguments.join(", "), self.observe(0));
        format!(
            "fn entry() {{\nwhile round < {rounds} {{\n{patches}var {last} = hot({arguments});\n\
             {observed}round += 1;\n}}\nreturn [sum, kept];\n}}\n"
        )
    }

    /// Statements that patch `hot`, or the calls to it, between rounds.
    fn patches(&mut self) -> String {
        const PATCHES: [&str; 7] = [
            r#"redirectEntry("hot", "twin");"#,
            r#"redirectEntry("hot", "twin");"#,
            r#"restoreEntry("hot");"#,
            r#"retargetCalls("entry", "hot", "twin");"#,
            r#"rebindCalls("entry", "hot", "twin");"#,
            r#"writeCounter("hot", 0, maxSmi() - 1);"#,
            r#"sum += readCounter("hot", 0);"#,
        ];
        let patch = |_| {
            let round = self.rng.u32(..self.features.rounds);
            format!("if round == {round} {{ {} }}\n", self.pick(&PATCHES))
        };
        (0..3).map(patch).collect()
    }
}
