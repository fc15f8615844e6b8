//! Adds a patcher's objects to the image, and finds its function there.

use jitrig_check::patch::{PATCHER_LIBRARY, source_name};
use jitrig_link::{ObjectFile, Options};
use jitrig_model::error::{Result, bail};
use jitrig_model::image::{Image, SymbolKind};

use crate::case::setup::{Block, name_data};

/// Gives the objects' constructors, in the order in which they run.
pub(super) fn link(image: &mut Image, files: &[ObjectFile], names: &[&str]) -> Result<Vec<u64>> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let word = image.isa.word();
    for stream in ["stdout", "stderr"] {
        if image.symbols.named(stream).is_none() {
            let address = Block::Zeros { size: word }.place(image)?;
            name_data(image, stream, address);
        }
    }
    let earlier = image.constructors.len();
    let options = Options { wanted: names, supplied: PATCHER_LIBRARY };
    jitrig_producers::link_into(image, files, options)?;
    let tables = image.constructors[earlier..].iter().cloned();
    let entries = tables.flat_map(|table| table.step_by(word as usize));
    let value = |bytes: Vec<u8>| bytes.iter().rfold(0, |high, &low| high << 8 | u64::from(low));
    let functions = entries.filter_map(|at| image.read(at, word)).map(value);
    Ok(functions.take_while(|&function| function != 0).collect())
}

/// The address to call for a symbol, or for a C++ function by its name in the source.
pub(super) fn function(image: &Image, name: &str) -> Result<u64> {
    let symbols = &image.symbols;
    let mut overloads = (symbols.iter())
        .filter(|symbol| matches!(symbol.kind, SymbolKind::Function { .. }))
        .filter(|symbol| source_name(&symbol.name).as_deref() == Some(name));
    let symbol = match symbols.named(name).is_none().then(|| overloads.next()).flatten() {
        None => symbols.require(name)?,
        Some(first) => match overloads.find(|other| other.name != first.name) {
            Some(other) => {
                bail!("`{name}` is overloaded; name one symbol, such as `{}` or `{}`", first.name, other.name)
            }
            None => first,
        },
    };
    if image.segment_at(symbol.address).is_none() {
        bail!("nothing defines `{name}`");
    }
    Ok(symbol.entry().bits())
}

#[cfg(test)]
mod tests {
    use jitrig_link::asm;
    use jitrig_targets::Isa;

    use super::*;

    #[test]
    fn a_source_name_must_mean_one_function() {
        let text = "entry: ret; _ZN2vm3setEPc: ret; _Z3getPc: ret; _Z3getl: ret";
        let image = asm::load(Isa::Arm64, text, &[]).unwrap();
        let place = |name| image.symbols.place(name).unwrap();
        assert_eq!(function(&image, "vm::set").unwrap(), place("entry+4"));
        assert_eq!(function(&image, "_Z3getl").unwrap(), place("entry+12"));
        let error = function(&image, "get").unwrap_err().to_string();
        assert!(error.contains("overloaded"), "{error}");
    }
}
