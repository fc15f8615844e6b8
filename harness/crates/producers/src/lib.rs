//! What jitrig knows of each compiler. A new one is a folder, and a line in [`ALL`].

pub mod art;
pub mod dart;
mod facts;
mod go;
pub mod hotspot;
pub mod jvm;
pub mod llvm;
mod load;
mod ocaml;
mod opened;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod wasmtime;
mod whole;

use jitrig_link::{Linked, Object, ObjectFile};
use jitrig_model::error::{Result, bail};
use jitrig_model::facts::Facts;
use jitrig_model::image::Image;
use jitrig_model::listing::{MappedFunction, StatedMap};
use jitrig_model::signature::EntryCall;
use jitrig_vm::runtime::{Description, Runtime};

pub use facts::facts;
pub use load::{Unit, empty_image, link_into, load, runtime, survey, units};
pub use whole::whole;

/// Each is asked about every file, since one program may hold code of several.
pub const ALL: &[&dyn Producer] =
    &[&llvm::Llvm, &ocaml::Ocaml, &wasmtime::Wasmtime, &go::Go, &hotspot::HotSpot, &dart::Dart];

/// Makes the runtime for a run and each of its replays.
pub type RuntimeMaker = Box<dyn Fn() -> Box<dyn Runtime>>;

/// A compiler whose maps we read.
pub trait Producer: Sync {
    /// What messages call it.
    fn name(&self) -> &'static str;

    /// Whether the whole file is of its making, to be read alone and never run. `object` is the
    /// file too, if it is in a container that can be read.
    fn claims(&self, _bytes: &[u8], _object: Option<&Object>) -> bool {
        false
    }

    /// Reads a file that it claims. Errors do not name the file.
    fn open(&self, _file: &ObjectFile) -> Result<(Image, Box<dyn Maps>)> {
        bail!("jitrig cannot read its maps")
    }

    /// The sections that it needs relocated, whether or not they are loaded.
    fn sections(&self) -> &'static [&'static str] {
        &[]
    }

    /// Where its tables say that functions start, which a stripped file does not.
    fn function_starts(&self, _image: &Image, _linked: &Linked) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }

    /// Adds its maps in these files, if there are any, to the image. Errors name the file.
    fn read(&self, _image: &mut Image, _linked: &Linked) -> Result<Box<dyn Maps>> {
        Ok(Box::new(NoMaps))
    }

    /// Adds what it knows of its code in the image, if there is any, for the check that runs nothing.
    fn add_facts(&self, _image: &Image, _facts: &mut Facts) {}

    /// Links the files against its own runtime, if they need that.
    fn link_with_runtime(
        &self,
        _files: &[ObjectFile],
        _entry: &str,
        _additions: Option<&Description>,
    ) -> Result<Option<Image>> {
        Ok(None)
    }

    /// Whether `entry`, which is no symbol, is its language's name for a function of the image.
    fn defines(&self, _image: &Image, _entry: &str) -> bool {
        false
    }

    /// Its own runtime, if the image is from [`Producer::link_with_runtime`].
    fn runtime(
        &self,
        _image: &mut Image,
        _entry: EntryCall,
        _additions: Option<&Description>,
    ) -> Result<Option<RuntimeMaker>> {
        Ok(None)
    }
}

/// The records that a producer has read, as they were written.
pub trait Maps {
    fn list(&self, image: &Image, visit: &mut dyn FnMut(MappedFunction));

    /// The records that claim more than the image's maps hold, or that are not among those, with
    /// the address of their function.
    fn claims(&self, _image: &Image) -> Vec<(u64, Vec<StatedMap>)> {
        Vec::new()
    }

    /// Like [`Producer::add_facts`], for what the image does not keep.
    fn add_facts(&self, _image: &Image, _facts: &mut Facts) {}
}

/// Whether a file that starts so is a compiler's output.
pub fn recognises(start: &[u8]) -> bool {
    jitrig_link::holds_machine_code(start) || ALL.iter().any(|producer| producer.claims(start, None))
}

struct NoMaps;

impl Maps for NoMaps {
    fn list(&self, _image: &Image, _visit: &mut dyn FnMut(MappedFunction)) {}
}

fn copies(runtime: impl Runtime + Clone + 'static) -> RuntimeMaker {
    Box::new(move || Box::new(runtime.clone()))
}
