//! The default runtime: untagged references, and the services that need no description.

use std::ops::Range;

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::Kind;
use jitrig_model::image::Image;
use jitrig_model::number::Number;
use jitrig_model::signature::{EntryCall, Role, Signature, Type};
use jitrig_targets::{Abi, Reg, RegSet};

use super::helpers::Helper;
use crate::guest::{Guest, Halt};
use crate::heap::Object;
use crate::machine::Memory;
use crate::runtime::{Field, Runtime};

#[derive(Clone, Copy, Debug)]
enum Service {
    Allocate,
    Poll,
    Flush,
    Copy,
    Fill,
    /// ARM's `memset`, which takes the size before the byte.
    FillSizeFirst,
    Clear,
    Compare,
    Helper(Helper),
}

impl Service {
    fn named(name: &str, image: &Image) -> Option<Service> {
        if let Some((_, service)) = SERVICES.iter().find(|(known, _)| *known == name) {
            return Some(*service);
        }
        // Compilers call the rest by themselves. Unlike those above, these never replace a definition.
        let unaligned = name.strip_suffix(['4', '8']).unwrap_or(name);
        Some(match (name, unaligned) {
            ("memcmp" | "bcmp", _) => Service::Compare,
            (_, "__aeabi_memcpy" | "__aeabi_memmove") => Service::Copy,
            (_, "__aeabi_memset") => Service::FillSizeFirst,
            (_, "__aeabi_memclr") => Service::Clear,
            _ => Service::Helper(Helper::named(name, image.isa.abi())?),
        })
    }

    fn signature(self, abi: &Abi) -> Signature {
        let (role, args, result) = match self {
            Service::Allocate => (Role::Safepoint, 2, Some(Type::Ref)),
            Service::Poll => (Role::Safepoint, 0, None),
            Service::Flush => (Role::Plain, 2, None),
            Service::Copy | Service::Fill | Service::FillSizeFirst => (Role::Plain, 3, Some(Type::Any)),
            Service::Clear => (Role::Plain, 2, Some(Type::Any)),
            Service::Compare => (Role::Plain, 3, Some(Type::Int)),
            Service::Helper(helper) => return helper.signature(abi),
        };
        Signature::c(abi, role, &[Type::Int; 3][..args], result)
    }
}

const SERVICES: &[(&str, Service)] = &[
    ("gc_alloc", Service::Allocate),
    ("gc_poll", Service::Poll),
    ("flush_icache", Service::Flush),
    ("__clear_cache", Service::Flush),
    ("memcpy", Service::Copy),
    ("memmove", Service::Copy),
    ("memset", Service::Fill),
];

#[derive(Clone, Debug)]
pub struct StandardRuntime {
    entry: u64,
    args: Vec<u64>,
    doubles: Vec<f64>,
    returns_double: bool,
    /// By import.
    services: Vec<Option<Service>>,
    clobbers: Vec<RegSet>,
}

impl StandardRuntime {
    /// The imports that it serves.
    pub fn names() -> impl Iterator<Item = &'static str> {
        SERVICES.iter().map(|(name, _)| *name)
    }

    /// What the import `name` does, if it is served.
    pub fn signature_of(image: &Image, name: &str) -> Option<Signature> {
        let abi = image.c_abi;
        Some(Signature { clobbers: clobbers(abi, name), ..Service::named(name, image)?.signature(abi) })
    }

    pub(super) fn serves(&self, import: usize) -> bool {
        self.services[import].is_some()
    }

    pub fn new(image: &Image, entry: EntryCall) -> Result<Self> {
        let (abi, mut args, mut doubles) = (image.isa.abi(), Vec::new(), Vec::new());
        for &arg in entry.args {
            match arg {
                Number::Int(value) => args.push(image.word_for(value)?),
                Number::Double(value) => doubles.push(value),
            }
        }
        let room = abi.argument_lanes.iter().count() / usize::from(abi.lanes_per_register);
        if doubles.len() > room {
            bail!("the entry is given more than the limit of {room} doubles");
        }
        let service = |import: &String| Service::named(import, image);
        Ok(StandardRuntime {
            entry: image.entry_point(entry.name)?,
            args,
            doubles,
            returns_double: entry.returns_double,
            services: image.imports.iter().map(service).collect(),
            clobbers: image.imports.iter().map(|name| clobbers(image.isa.abi(), name)).collect(),
        })
    }
}

impl Runtime for StandardRuntime {
    fn fork(&self) -> Option<Box<dyn Runtime>> {
        Some(Box::new(self.clone()))
    }

    fn start(&mut self, guest: &mut Guest) -> Result<(), Halt> {
        guest.machine.call(self.entry, &self.args);
        (0..).zip(&self.doubles).for_each(|(n, value)| guest.machine.set_double(n, value.to_bits()));
        Ok(())
    }

    fn signature(&self, image: &Image, import: usize) -> Option<Signature> {
        Some(Signature {
            clobbers: self.clobbers[import],
            ..self.services[import]?.signature(image.isa.abi())
        })
    }

    fn reads_memory(&self, import: usize) -> bool {
        !matches!(self.services[import], Some(Service::Allocate | Service::Poll | Service::Flush))
    }

    fn import(&mut self, guest: &mut Guest, import: usize) -> Result<(), Halt> {
        let abi = guest.machine.abi();
        let arg = |n: usize| guest.machine.reg(abi.args[n]);
        let (first, second, third) = (arg(0), arg(1), arg(2));
        // An argument may point below sp, to a page that the code has not touched.
        if !matches!(self.services[import], Some(Service::Allocate | Service::Poll)) {
            [first, second].into_iter().for_each(|address| guest.machine.memory_mut().grow_stack(address));
        }
        let result = match self.services[import] {
            Some(Service::Allocate) => {
                guest.safepoint(self)?;
                let size = first.saturating_mul(abi.word).saturating_add(second);
                Some(guest.allocate(size, first)?)
            }
            Some(Service::Poll) => guest.safepoint(self).map(|()| None)?,
            Some(Service::Flush) => None,
            Some(Service::Copy) => {
                let bytes = guest.read_for(import, second, third)?.to_vec();
                Some(write(guest, import, first, &bytes)?)
            }
            Some(Service::Fill) => Some(fill(guest, import, first, second as u8, third)?),
            Some(Service::FillSizeFirst) => Some(fill(guest, import, first, third as u8, second)?),
            Some(Service::Clear) => Some(fill(guest, import, first, 0, second)?),
            Some(Service::Compare) => {
                let left = guest.read_for(import, first, third)?;
                let order = left.cmp(guest.read_for(import, second, third)?);
                guest.machine.charge(third / 8);
                Some(abi.truncate(order as i64 as u64))
            }
            Some(Service::Helper(helper)) => return helper.serve(guest, self.clobbers[import]),
            None => return Err(super::unknown::error(guest, self, import, "0").into()),
        };
        guest.spoil_registers(self.clobbers[import]);
        if let Some(result) = result {
            guest.machine.set_reg(abi.result, result);
        }
        Ok(())
    }

    fn returned(&mut self, guest: &mut Guest) -> Result<Option<String>, Halt> {
        if self.returns_double {
            return Ok(Some(Number::Double(f64::from_bits(guest.machine.lane(0))).to_string()));
        }
        Ok(Some(guest.result_text(guest.machine.reg(guest.machine.abi().result))))
    }

    fn fields(&self, memory: &Memory, object: &Object, offsets: Range<u64>, fields: &mut Vec<Field>) {
        fields.extend(Field::run(0, memory.word_size(), object.layout, &offsets).map(Field::Reference));
    }
}

/// ARM's run-time ABI lets compilers keep values in vector registers across its helpers.
fn clobbers(abi: &Abi, name: &str) -> RegSet {
    if name.starts_with("__aeabi_") { abi.caller_saved() | Reg::FLAGS } else { abi.clobbered_by_call() }
}

fn fill(guest: &mut Guest, import: usize, to: u64, byte: u8, size: u64) -> Result<u64, Halt> {
    let bytes = vec![byte; guest.read_for(import, to, size)?.len()];
    write(guest, import, to, &bytes)
}

/// Gives `to`, as C's functions do.
fn write(guest: &mut Guest, import: usize, to: u64, bytes: &[u8]) -> Result<u64, Halt> {
    guest.machine.charge(bytes.len() as u64 / 8);
    let memory = guest.machine.memory();
    let access = memory.image_access(memory.plain(to));
    let read_only = access.is_some_and(|access| !access.write);
    if !bytes.is_empty() && (read_only || guest.machine.write_code(to, bytes).is_none()) {
        guest.read_for(import, to, bytes.len() as u64)?;
        let name = &guest.image.imports[import];
        let message = format!("`{name}` is asked to write to {to:#x}, which is not writable");
        return Err(guest.fault_in_import(Kind::Crash, message));
    }
    Ok(to)
}
