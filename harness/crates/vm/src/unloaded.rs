//! Stops that come from what the loader could not supply, and are no fault of the code.

use std::ops::Range;

use jitrig_model::error::Error;
use jitrig_model::image::Image;
use jitrig_model::image::layout::{IMAGE_START, IMPORT_START, PAGE};

use crate::machine::{AccessKind, Event, Fault, Machine};

/// A variable that no file defines is linked as an import. A header may lie before its symbol.
pub(crate) const AROUND_IMPORTS: Range<u64> = IMPORT_START - PAGE..IMAGE_START;

/// The error, if the machine has stopped at a defect or at a use of a variable that no file defines.
pub fn unloaded(image: &Image, machine: &Machine, event: Event) -> Option<Error> {
    let pc = machine.pc().address();
    let here = || image.symbols.describe(pc);
    match event {
        Event::Breakpoint => {
            let defect = image.defect_at(pc)?;
            Some(Error::new(format_args!("not checkable: the run reaches {}: {}", here(), defect.error)))
        }
        Event::Fault(Fault::Access { kind: AccessKind::Read | AccessKind::Write, page, .. }) => {
            undefined_variable(image, &here(), page)
        }
        _ => None,
    }
}

/// The error for `user`'s access of `address`, if that can be in a variable that no file defines.
pub fn undefined_variable(image: &Image, user: &str, address: u64) -> Option<Error> {
    if !AROUND_IMPORTS.contains(&address) {
        return None;
    }
    let names = image.uncalled_imports_near(address.max(IMPORT_START));
    let (first, rest) = names.split_first()?;
    let others = String::from_iter(rest.iter().take(8).map(|name| format!(" or `{name}`")));
    Some(Error::new(format_args!(
        "{user} uses a variable that no file defines: `{first}`{others}; pass the file that does, or give its size under [data] in a runtime file"
    )))
}
