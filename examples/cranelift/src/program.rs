//! A small program on linked lists, in Cranelift's IR.
//!
//! A cell is a reference to the next cell, then a number.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AbiParam, ExtFuncData, ExternalName, Function, InstBuilder, MemFlagsData, Signature, UserFuncName, Value,
};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};

/// More references than either ISA has callee-saved registers.
const WIDTH: i64 = 16;

type Body = fn(&mut Builder, &[Value]) -> Value;

/// Each function's name, count of parameters and body.
const FUNCTIONS: [(&str, usize, Body); 5] =
    [("cons", 2, cons), ("range", 1, range), ("sum", 1, sum), ("wide", 1, wide), ("entry", 1, entry)];

/// What `entry(n)` returns.
pub fn expected(n: i64) -> i64 {
    n * (n + 1) + (0..WIDTH).map(|k| 2 * (n + k)).sum::<i64>()
}

/// The program's functions. Cranelift is not told of the reference called `forgotten`.
pub fn functions(isa: &dyn TargetIsa, forgotten: Option<&str>) -> Vec<(&'static str, Function)> {
    let mut context = FunctionBuilderContext::new();
    let build = |(name, params, body): (&'static str, usize, Body)| {
        let mut function = Function::with_name_signature(UserFuncName::testcase(name), signature(params));
        let mut ir = FunctionBuilder::new(&mut function, &mut context);
        let start = ir.create_block();
        ir.append_block_params_for_function_params(start);
        ir.switch_to_block(start);
        let params = ir.block_params(start).to_vec();
        let mut builder = Builder { ir, forgotten };
        let result = body(&mut builder, &params);
        builder.ir.ins().return_(&[result]);
        builder.ir.seal_all_blocks();
        builder.ir.finalize(isa.frontend_config());
        (name, function)
    };
    FUNCTIONS.map(build).into()
}

/// `cons(number, next)`: `next` lives across the allocation.
fn cons(b: &mut Builder, params: &[Value]) -> Value {
    let (number, next) = (params[0], b.reference("next", params[1]));
    let (fields, raw_bytes) = (b.constant(1), b.constant(8));
    let cell = b.call("gc_alloc", &[fields, raw_bytes]);
    b.ir.ins().store(MemFlagsData::trusted(), next, cell, 0);
    b.ir.ins().store(MemFlagsData::trusted(), number, cell, 8);
    cell
}

/// The list from 1 to n. Nothing lives across its call, which so has no record.
fn range(b: &mut Builder, params: &[Value]) -> Value {
    let null = b.constant(0);
    let (left, list) = (b.variable(params[0]), b.variable(null));
    b.while_not_zero(left, |b, number| {
        let rest = b.ir.use_var(list);
        let longer = b.call("cons", &[number, rest]);
        b.ir.def_var(list, longer);
        b.ir.ins().iadd_imm_s(number, -1)
    });
    b.ir.use_var(list)
}

/// Adds up a list, with a poll in the loop.
fn sum(b: &mut Builder, params: &[Value]) -> Value {
    let zero = b.constant(0);
    let (cursor, total) = (b.variable(params[0]), b.variable(zero));
    b.while_not_zero(cursor, |b, cell| {
        b.reference("cursor", cell);
        b.call("gc_poll", &[]);
        let (before, number) = (b.ir.use_var(total), b.load(cell, 8));
        let after = b.ir.ins().iadd(before, number);
        b.ir.def_var(total, after);
        b.load(cell, 0)
    });
    b.ir.use_var(total)
}

/// Keeps many cells and many integers alive at once, so that both are spilt side by side.
fn wide(b: &mut Builder, params: &[Value]) -> Value {
    let null = b.constant(0);
    let mut live = Vec::new();
    for k in 0..WIDTH {
        let number = b.ir.ins().iadd_imm_s(params[0], k);
        let cell = b.call("cons", &[number, null]);
        live.push((b.load(cell, 8), b.reference(&format!("cell{k}"), cell)));
    }
    live.into_iter().fold(null, |total, (number, cell)| {
        let again = b.call("sum", &[cell]);
        let both = b.ir.ins().iadd(number, again);
        b.ir.ins().iadd(total, both)
    })
}

/// Holds a list while its callees, two frames deep, collect.
fn entry(b: &mut Builder, params: &[Value]) -> Value {
    let list = b.call("range", params);
    b.reference("list", list);
    let parts = [("sum", list), ("wide", params[0]), ("sum", list)];
    let [first, second, third] = parts.map(|(name, arg)| b.call(name, &[arg]));
    let two = b.ir.ins().iadd(first, second);
    b.ir.ins().iadd(two, third)
}

fn signature(params: usize) -> Signature {
    let mut signature = Signature::new(CallConv::SystemV);
    signature.params = vec![AbiParam::new(I64); params];
    signature.returns = vec![AbiParam::new(I64)];
    signature
}

struct Builder<'a> {
    ir: FunctionBuilder<'a>,
    forgotten: Option<&'a str>,
}

impl Builder<'_> {
    fn reference(&mut self, name: &str, value: Value) -> Value {
        if self.forgotten != Some(name) {
            self.ir.declare_value_needs_stack_map(value);
        }
        value
    }

    fn constant(&mut self, number: i64) -> Value {
        self.ir.ins().iconst(I64, number)
    }

    fn load(&mut self, cell: Value, offset: i32) -> Value {
        (self.ir.ins()).load(I64, MemFlagsData::trusted(), cell, offset)
    }

    fn variable(&mut self, first: Value) -> Variable {
        let variable = self.ir.declare_var(I64);
        self.ir.def_var(variable, first);
        variable
    }

    fn call(&mut self, name: &str, args: &[Value]) -> Value {
        let signature = self.ir.import_signature(signature(args.len()));
        let callee = self.ir.import_function(ExtFuncData {
            name: ExternalName::testcase(name),
            signature,
            // Both kinds of call: direct ones, and the runtime's through an absolute address.
            colocated: !name.starts_with("gc_"),
            patchable: false,
        });
        let call = self.ir.ins().call(callee, args);
        self.ir.inst_results(call)[0]
    }

    /// `step` is given the variable's value, and gives its next.
    fn while_not_zero(&mut self, variable: Variable, step: impl FnOnce(&mut Self, Value) -> Value) {
        let [test, body, done] = [(); 3].map(|()| self.ir.create_block());
        self.ir.ins().jump(test, &[]);
        self.ir.switch_to_block(test);
        let value = self.ir.use_var(variable);
        self.ir.ins().brif(value, body, &[], done, &[]);
        self.ir.switch_to_block(body);
        let next = step(self, value);
        self.ir.def_var(variable, next);
        self.ir.ins().jump(test, &[]);
        self.ir.switch_to_block(done);
    }
}
