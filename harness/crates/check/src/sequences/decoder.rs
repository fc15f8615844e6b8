//! A user's decoder of pool loads, compiled for the target and run under emulation.

use jitrig_model::error::Result;
use jitrig_model::image::{Access, Image, Segment};
use jitrig_vm::machine::{Event, Limits, Machine};

use super::bench::CODE_PAGES;
use super::{Guest, Patcher, Refusal};

/// The function `long decoder(const void *end, const void *start)`, which gives the index of the
/// load that ends at `end`, or a negative number if none does. It sees a copy of the code alone.
pub struct Decoder<'a> {
    image: &'a Image,
    name: &'a str,
    entry: u64,
}

impl<'a> Decoder<'a> {
    /// Far more guest work than decoding a few instructions takes.
    const BUDGET: u64 = 10_000_000;

    pub fn new(image: &'a Image, name: &'a str) -> Result<Self> {
        let entry = image.symbols.require(name)?.entry().bits();
        Ok(Decoder { image, name, entry })
    }
}

impl Patcher for Decoder<'_> {
    fn pool_index(&self, guest: &Guest, end: u64) -> Result<u32, Refusal> {
        let name = self.name;
        let unsupported = |cause| Refusal::Unsupported(format!("`{name}`: {cause}"));
        let len = (CODE_PAGES.end - CODE_PAGES.start) as usize;
        let code = guest.read(CODE_PAGES.start, len)?.to_vec();
        let mut machine = Machine::new(self.image).map_err(unsupported)?;
        let copy = Segment::new(CODE_PAGES.start, code, Access::READ_ONLY);
        machine.load(&copy).map_err(unsupported)?;
        machine.limits = Limits { budget: Self::BUDGET, deadline: None };
        machine.call(self.entry, &[end, guest.code().start]);
        let event = machine.run();
        let abi = guest.isa().abi();
        let place = self.image.symbols.describe(machine.pc().address());
        match event {
            // The low half, so that `int` serves as well as `long`.
            Event::Returned => u32::try_from(machine.reg(abi.result) as i32)
                .map_err(|_| Refusal::Mismatch(format!("`{name}` does not recognise the load"))),
            Event::Import(_) | Event::Unreliable | Event::SystemCall => Err(Refusal::Unsupported(format!(
                "what `{name}` does at {place}: a decoder must be self-contained"
            ))),
            _ => Err(Refusal::Mismatch(format!("`{name}` faults or never returns, at {place}"))),
        }
    }
}
