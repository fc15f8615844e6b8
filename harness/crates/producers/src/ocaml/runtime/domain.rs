//! What OCaml 5 adds to the runtime, for one domain. The layout of its state is that of 5.3.

use jitrig_model::error::{Result, bail};
use jitrig_model::image::{Access, Image, Segment, Symbol, SymbolKind};
use jitrig_targets::Effect;

use super::call::{Call, Primitive, Served};
use super::statics::Statics;
use super::values::{UNIT, int, is_int, tag};
use super::{arrays, entry, fibers};
use crate::ocaml::registers::OcamlAbi;

/// The stack's limit. It is left at 0, so that the stack never has to grow.
const STACK: u64 = 40;
pub(super) const EXCEPTION_POINTER: u64 = 48;
const C_STACK: u64 = 64;
const LOCAL_STORAGE: u64 = 304;
/// Where the arguments go that the registers cannot hold.
pub(super) const EXTRA_ARGUMENTS: u64 = 480;
pub(super) const MAX_EXTRA_ARGUMENTS: usize = 64;

const C_STACK_BYTES: u64 = 1 << 20;
const C_STACK_NAME: &str = "jitrig_caml_c_stack";
const FIBERS_NAME: &str = "jitrig_caml_fibers";

const FORCING: u8 = 244;
const LAZY: u8 = 246;

/// Addresses.
pub(super) struct Domain {
    pub local_storage: u64,
    /// A root for each fiber.
    pub fibers: u64,
}

/// Adds the stack on which C is called, and the table of fibers.
pub(super) fn define(image: &mut Image) {
    for (name, size) in [(C_STACK_NAME, C_STACK_BYTES), (FIBERS_NAME, 8 * fibers::MAX_FIBERS as u64)] {
        let address = image.free_address();
        image.segments.push(Segment { address, size, bytes: Vec::new(), access: Access::DATA });
        image.symbols.add(Symbol { name: name.to_owned(), address, size, kind: SymbolKind::Data });
    }
}

impl Domain {
    /// Fills in the domain's state. `None` for OCaml 4.
    pub fn prepare(image: &mut Image) -> Result<Option<Domain>> {
        let address = |name| image.symbols.named(name).map(|symbol| symbol.address);
        let Some((c_stack, fibers)) = address(C_STACK_NAME).zip(address(FIBERS_NAME)) else {
            if address("caml_call_realloc_stack").is_some() {
                bail!("code from OCaml 5.0 cannot be run; `jitrig verify` checks maps without running");
            }
            return Ok(None);
        };
        refuse_other_layouts(image)?;
        let state = Statics::find(image).domain_state;
        image.write(state + C_STACK, &(c_stack + C_STACK_BYTES - 64).to_le_bytes())?;
        image.write(state + LOCAL_STORAGE, &UNIT.to_le_bytes())?;
        Ok(Some(Domain { local_storage: state + LOCAL_STORAGE, fibers }))
    }
}

/// An object does not say which release made it, but its code shows where it expects each field.
fn refuse_other_layouts(image: &Image) -> Result<()> {
    let state = OcamlAbi::of(image.isa).domain_state;
    let is_known = |offset: u64| {
        [0, 8, STACK, EXCEPTION_POINTER, C_STACK, LOCAL_STORAGE].contains(&offset)
            || (EXTRA_ARGUMENTS..EXTRA_ARGUMENTS + 8 * MAX_EXTRA_ARGUMENTS as u64).contains(&offset)
    };
    let functions = image.symbols.iter().filter(|symbol| matches!(symbol.kind, SymbolKind::Function { .. }));
    for function in functions.filter(|function| entry::is_from_module(&function.name)) {
        for instruction in image.instructions(function) {
            for effect in instruction.effects() {
                if let Effect::Load { address, .. } | Effect::Store { address, .. } = effect
                    && address.base == Some(state)
                    && !is_known(address.offset as u64)
                {
                    bail!(
                        "`{}` is from another release of OCaml 5 than 5.3, and cannot be run; `jitrig verify` checks maps without running",
                        function.name
                    );
                }
            }
        }
    }
    Ok(())
}

pub(super) fn named(name: &str) -> Option<Primitive> {
    Some(match name {
        "array_make" => return arrays::named("make_vect"),
        "array_create_float" => return arrays::named("make_float_vect"),
        "array_of_uniform_array" => return arrays::named("make_array"),
        "floatarray_sub" => return arrays::named("array_sub"),
        "floatarray_append" => return arrays::named("array_append"),
        "ml_mutex_new" | "ml_condition_new" => (0, |call, _| Ok(call.new_zeroed(tag::ABSTRACT, 1)?)),
        // `()` and 0 are one value.
        "ml_mutex_lock"
        | "ml_mutex_unlock"
        | "ml_condition_signal"
        | "ml_condition_broadcast"
        | "ml_domain_id"
        | "ml_domain_index"
        | "ml_domain_cpu_relax"
        | "ml_set_buffered" => (0, |_, _| Ok(UNIT)),
        "ml_mutex_try_lock" | "recommended_domain_count" => (0, |_, _| Ok(int(1))),
        "domain_dls_set" => (1, |call, args| {
            Ok(call.set_field(call.program.statics.domain_state + LOCAL_STORAGE, 0, args[0]).and(Ok(UNIT))?)
        }),
        "domain_dls_compare_and_set" => (2, |call, args| {
            call.compare_and_set(call.program.statics.domain_state + LOCAL_STORAGE, args[0], args[1])
        }),
        "atomic_cas" => (3, |call, args| call.compare_and_set(args[0], args[1], args[2])),
        "atomic_make_contended" => (1, |call, args| Ok(call.new_block(0, args)?)),
        "atomic_exchange" => (2, |call, args| {
            let old = call.field(args[0], 0)?;
            Ok(call.set_field(args[0], 0, args[1]).and(Ok(old))?)
        }),
        "atomic_fetch_add" => (2, |call, args| {
            let old = call.field(args[0], 0)?;
            Ok(call.set_field(args[0], 0, old.wrapping_add(args[1]).wrapping_sub(1)).and(Ok(old))?)
        }),
        "lazy_update_to_forcing" => {
            (1, |call, args| match !is_int(args[0]) && call.has_tag(args[0], LAZY)? {
                true => call.set_tag(args[0], FORCING),
                false => Ok(int(1)),
            })
        }
        "lazy_reset_to_lazy" => (1, |call, args| call.set_tag(args[0], LAZY)),
        "lazy_update_to_forward" => (1, |call, args| call.set_tag(args[0], tag::FORWARD)),
        _ => return fibers::named(name),
    })
}

impl Call<'_, '_> {
    fn compare_and_set(&mut self, place: u64, old: u64, new: u64) -> Served {
        let is_old = self.field(place, 0)? == old;
        if is_old {
            self.set_field(place, 0, new)?;
        }
        Ok(int(is_old.into()))
    }
}
