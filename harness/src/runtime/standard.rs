//! The default runtime: untagged references, and the services that need no description.

use crate::check::maps::{Guest, Halt, Object};
use crate::error::{Error, Result};
use crate::image::Image;
use crate::machine::Memory;
use crate::report::Kind;
use crate::runtime::{Field, Runtime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Service {
    Allocate,
    Poll,
    Flush,
    Copy,
    Fill,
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
pub(crate) struct StandardRuntime {
    entry: u64,
    args: Vec<u64>,
    /// By import.
    services: Vec<Option<Service>>,
}

impl StandardRuntime {
    /// The imports that it serves.
    pub fn names() -> impl Iterator<Item = &'static str> {
        SERVICES.iter().map(|(name, _)| *name)
    }

    /// How many arguments an import takes; none if it is not one of these.
    pub fn arity(name: &str) -> usize {
        match SERVICES.iter().find(|(known, _)| *known == name) {
            Some((_, Service::Copy | Service::Fill)) => 3,
            Some((_, Service::Allocate | Service::Flush)) => 2,
            Some((_, Service::Poll)) | None => 0,
        }
    }

    pub fn new(image: &Image, entry: &str, args: &[i64]) -> Result<Self> {
        let service = |import: &String| {
            SERVICES
                .iter()
                .find(|(name, _)| name == import)
                .map(|(_, service)| *service)
        };
        Ok(StandardRuntime {
            entry: image.entry_point(entry)?,
            args: args
                .iter()
                .map(|&arg| image.word_for(arg))
                .collect::<Result<_>>()?,
            services: image.imports.iter().map(service).collect(),
        })
    }
}

impl Runtime for StandardRuntime {
    fn fork(&self) -> Option<Box<dyn Runtime>> {
        Some(Box::new(self.clone()))
    }

    fn start(&mut self, guest: &mut Guest) -> Result<(), Halt> {
        guest.machine.call(self.entry, &self.args);
        Ok(())
    }

    fn import(&mut self, guest: &mut Guest, import: usize) -> Result<(), Halt> {
        let abi = guest.image.isa.abi();
        let [first, second, third] = [0, 1, 2].map(|n| guest.machine.reg(abi.args[n]));
        let name = |guest: &Guest| guest.image.imports[import].clone();
        let result = match self.services[import] {
            Some(Service::Allocate) => {
                guest.safepoint(self)?;
                let size = first.saturating_mul(abi.word).saturating_add(second);
                Some(guest.allocate(size, first)?)
            }
            Some(Service::Poll) => guest.safepoint(self).map(|()| None)?,
            Some(Service::Flush) => None,
            Some(service @ (Service::Copy | Service::Fill)) => {
                guest.machine.charge(third.min(1 << 30) / 8);
                let bytes = match service {
                    Service::Copy => guest.read_for(import, second, third)?.to_vec(),
                    _ => vec![second as u8; guest.read_for(import, first, third)?.len()],
                };
                let read_only = guest
                    .machine
                    .memory()
                    .image_access(first)
                    .is_some_and(|access| !access.write);
                if third > 0 && (read_only || guest.machine.write_code(first, &bytes).is_none()) {
                    let message = format!(
                        "`{}` is asked to write to {first:#x}, which is not writable",
                        name(guest)
                    );
                    return Err(guest.fault_in_import(Kind::Crash, message));
                }
                Some(first)
            }
            None => {
                let (name, caller) = (
                    name(guest),
                    guest.image.symbols.describe(guest.machine.pc()),
                );
                let lines = super::described::lines_for(&name);
                return Err(Error::new(format_args!(
                    "the call before {caller} is to the unknown import `{name}`. Add the file that defines it, \
                     or describe it in a runtime file (`--runtime FILE`, or `runtime = \"FILE\"` in a case):\n\n{lines}"
                ))
                .into());
            }
        };
        guest.clobber(abi.caller_saved());
        if let Some(result) = result {
            guest.machine.set_reg(abi.result, result);
        }
        Ok(())
    }

    fn returned(&mut self, guest: &mut Guest) -> Result<Option<String>, Halt> {
        Ok(Some(guest.result_text(
            guest.machine.reg(guest.image.isa.abi().result),
        )))
    }

    fn fields(&self, memory: &Memory, object: &Object, fields: &mut Vec<Field>) {
        fields.extend((0..object.layout).map(|n| Field::Reference(n * memory.word_size())));
    }
}
