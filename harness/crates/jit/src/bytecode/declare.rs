//! Gathers a module's classes, functions and globals, and has their bodies lowered.

use std::sync::LazyLock;

use jitrig_model::error::Result;
use jitrig_model::text;
use rustc_hash::FxHashMap;

use super::lower::{Body, Lowering};
use super::{Class, ClassId, Function, FunctionId, Program};
use crate::language::ast::{self, Literal, Module};
use crate::language::{self, CORE_LIBRARY, Position};
use crate::natives::Native;
use crate::value::Value;

const MAX_CLASSES: usize = 1000;
const MAX_FIELDS: usize = 2000;

static CORE: LazyLock<Module> =
    LazyLock::new(|| language::parse(CORE_LIBRARY).expect("the core library parses"));

/// A program under construction, with the names that only lowering needs.
#[derive(Default)]
pub(super) struct Declarations {
    pub program: Program,
    pub globals: FxHashMap<String, usize>,
    classes: FxHashMap<String, ClassId>,
    strings: FxHashMap<String, u64>,
    in_core: bool,
}

type Bodies<'a> = Vec<(FunctionId, Position, Body<'a>)>;

impl Program {
    /// The core library and `module`, as bytecode.
    pub fn new(module: &Module) -> Result<Program> {
        Program::with_core(&CORE, module)
    }

    pub fn with_core(core: &Module, module: &Module) -> Result<Program> {
        let mut all = Declarations::default();
        all.program.classes.push(Class::default());
        all.in_core = true;
        all.add(core)?;
        all.in_core = false;
        all.add(module)?;
        Ok(all.program)
    }
}

impl Declarations {
    pub fn class_named(&self, name: &str, at: Position) -> Result<ClassId> {
        self.classes.get(name).copied().ok_or_else(|| {
            let known = self.program.classes.iter().map(|class| class.name.as_str());
            let hint = text::suggestion(name, known);
            at.error(format_args!("there is no class `{name}`{hint}"))
        })
    }

    pub fn value(&mut self, literal: &Literal) -> Value {
        match *literal {
            Literal::Null => Value::Null,
            Literal::Bool(value) => Value::Bool(value),
            Literal::Int(value) => Value::Int(value),
            Literal::Double(value) => Value::Double(value),
            Literal::String(ref text) => {
                let strings = &mut self.program.strings;
                Value::Object(*self.strings.entry(text.clone()).or_insert_with(|| {
                    strings.push(text.clone());
                    strings.len() as u64 - 1
                }))
            }
        }
    }

    fn add(&mut self, module: &Module) -> Result<()> {
        let interface_methods = module.interface_methods.iter().cloned();
        self.program.interface_methods.extend(interface_methods);
        for global in &module.globals {
            let (value, index) = (self.value(&global.value), self.globals.len());
            if self.globals.insert(global.name.clone(), index).is_some() {
                return Err(declared_twice(&global.name, global.at));
            }
            self.program.globals.push(value);
        }
        let mut bodies = Vec::new();
        for class in &module.classes {
            self.add_class(class, &mut bodies)?;
        }
        for function in &module.functions {
            self.add_written(None, function, &mut bodies)?;
        }
        (bodies.into_iter()).try_for_each(|(id, at, body)| Lowering::run(self, id, at, body))
    }

    fn add_class<'a>(&mut self, source: &'a ast::Class, bodies: &mut Bodies<'a>) -> Result<()> {
        let (at, id) = (source.at, ClassId(self.program.classes.len() as u16));
        let parent = source.parent.as_ref().map(|name| self.class_named(name, at));
        let parent = parent.transpose()?;
        if !self.in_core && parent.is_some_and(ClassId::is_built_in) {
            return Err(at.error("a built-in class cannot be extended"));
        }
        let mut fields = parent.map_or(Vec::new(), |id| self.program.class(id).fields.clone());
        let inherited = fields.len();
        if usize::from(id.0) > MAX_CLASSES || inherited + source.fields.len() > MAX_FIELDS {
            let cause = format!("the limits are {MAX_CLASSES} classes of {MAX_FIELDS} fields");
            return Err(at.error(cause));
        }
        for field in &source.fields {
            if fields.contains(field) {
                return Err(declared_twice(field, at));
            }
            fields.push(field.clone());
        }
        if self.classes.insert(source.name.clone(), id).is_some() {
            return Err(declared_twice(&source.name, at));
        }
        let field_count = fields.len();
        self.program.classes.push(Class {
            name: source.name.clone(),
            parent,
            fields,
            methods: FxHashMap::default(),
        });
        for method in &source.methods {
            self.add_written(Some(id), method, bodies)?;
        }
        if id.is_built_in() {
            return Ok(());
        }
        let mut implicit = Vec::new();
        for (field, name) in (inherited..).zip(&source.fields) {
            implicit.push((format!("get:{name}"), 0, Body::Getter(field)));
            implicit.push((format!("set:{name}"), 1, Body::Setter(field)));
        }
        // Only a written `init` has a fingerprint, and only that is inherited.
        let init = self.program.method(id, "init");
        if init.is_none_or(|init| self.program.functions[init].fingerprint == 0) {
            implicit.push(("init".to_owned(), field_count, Body::FillFields));
        }
        for (name, parameters, body) in implicit {
            bodies.push((self.add_function(Some(id), name, parameters, at)?, at, body));
        }
        Ok(())
    }

    fn add_written<'a>(
        &mut self,
        class: Option<ClassId>,
        source: &'a ast::Function,
        bodies: &mut Bodies<'a>,
    ) -> Result<()> {
        let (name, at) = (&source.name, source.at);
        let id = self.add_function(class, name.clone(), source.parameters.len(), at)?;
        self.program.functions[id].fingerprint = source.fingerprint;
        let body = match &source.body {
            Some(statements) => Body::Written(&source.parameters, statements),
            None => {
                let list = || self.classes.get(&format!("_{name}")).copied();
                let native = Native::named(name).or_else(|| list().map(Native::NewList));
                let Some(native) = native.filter(|_| self.in_core) else {
                    return Err(at.error("only the core library has native functions"));
                };
                self.program.functions[id].native = Some(native);
                Body::Native(native)
            }
        };
        bodies.push((id, at, body));
        Ok(())
    }

    fn add_function(
        &mut self,
        class: Option<ClassId>,
        name: String,
        parameters: usize,
        at: Position,
    ) -> Result<FunctionId> {
        let (program, in_core) = (&mut self.program, self.in_core);
        let id = program.functions.len();
        let (full_name, table) = match class {
            Some(class) => {
                let class = &mut program.classes[usize::from(class.0)];
                (format!("{}.{name}", class.name), &mut class.methods)
            }
            None => (name.clone(), &mut program.top_level),
        };
        let earlier = table.insert(name.clone(), id);
        if earlier.is_some_and(|earlier| program.functions[earlier].in_core == in_core) {
            return Err(declared_twice(&full_name, at));
        }
        program.functions.push(Function {
            name,
            class,
            full_name,
            in_core,
            parameters: parameters + usize::from(class.is_some()),
            ..Function::default()
        });
        Ok(id)
    }
}

fn declared_twice(name: &str, at: Position) -> jitrig_model::error::Error {
    at.error(format_args!("`{name}` is declared twice"))
}
