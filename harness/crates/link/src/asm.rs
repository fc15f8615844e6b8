//! Assembly text into an image.

use std::collections::{BTreeMap, BTreeSet};

use jitrig_model::error::{Error, Result, bail};
use jitrig_model::image::{Access, Image, Segment, Symbol, SymbolKind, layout};
use jitrig_targets::{Assembly, CodeAddress, Flow, Isa, ItState, Label, assemble, decode};

/// One writable segment at the image's start. Every name that the text does not define is an
/// import. `entries` are labels that the harness will call, which makes them functions.
pub fn load(isa: Isa, text: &str, entries: &[&str]) -> Result<Image> {
    let mut image = Image::new(isa);
    let assembly = assemble_for(&mut image, text)?;
    if assembly.bytes.is_empty() {
        bail!("there is no code");
    }
    let end = layout::IMAGE_START + assembly.bytes.len() as u64;
    let functions = functions(isa, &assembly, entries);
    let named_entries = || assembly.labels.iter().filter(|label| is_entry(label, entries));
    let others = assembly.labels.iter().filter(|label| !is_entry(label, entries));
    let size_at = |address: u64| {
        let next = functions.range(address + 1..).next();
        next.map_or(end, |(&start, _)| start).saturating_sub(address)
    };
    // Of several functions at one address, findings name the first that is added.
    for label in named_entries().chain(others) {
        let named_here = functions.get(&label.address) == Some(&label.name.as_str());
        let (kind, size) = if named_here || is_entry(label, entries) {
            (SymbolKind::Function { thumb: label.thumb }, size_at(label.address))
        } else {
            (SymbolKind::Label, 0)
        };
        image.symbols.add(Symbol { name: label.name.clone(), address: label.address, size, kind });
    }
    if let Some(&(address, _)) = assembly.lines.first()
        && image.symbols.function_at(address).is_none()
        && image.symbols.named("entry").is_none()
    {
        let (name, size) = ("entry".to_owned(), size_at(address));
        image.symbols.add(Symbol { name, address, size, kind: SymbolKind::FUNCTION });
    }
    image.declared_data = assembly.data;
    image.code_sections = assembly.code_sections;
    image.segments.push(Segment::new(layout::IMAGE_START, assembly.bytes, Access::WRITABLE_CODE));
    Ok(image)
}

/// The address of each instruction that [`load`] lays out, with its line from 1.
pub fn lines(isa: Isa, text: &str) -> Result<Vec<(u64, usize)>> {
    Ok(assemble_for(&mut Image::new(isa), text)?.lines)
}

fn assemble_for(image: &mut Image, text: &str) -> Result<Assembly> {
    let isa = image.isa;
    let mut refusal = None;
    let mut import = |name: &str| {
        (!is_local(name)).then(|| image.import(name).map_err(|error| refusal = Some(error)).ok())?
    };
    let assembly = assemble(isa, text, layout::IMAGE_START, &mut import);
    assembly.map_err(|error| match refusal {
        Some(refusal) => Error::new(format_args!("line {}: {refusal}", error.line)),
        None => Error::new(error),
    })
}

fn is_local(name: &str) -> bool {
    name.starts_with(".L")
}

fn is_entry(label: &Label, entries: &[&str]) -> bool {
    label.function || label.name == "entry" || entries.contains(&label.name.as_str())
}

/// Where functions start, and their names.
///
/// A label starts one if it is declared so, is called, or marks code that the function before it
/// neither falls nor branches into.
fn functions<'a>(isa: Isa, assembly: &'a Assembly, entries: &[&str]) -> BTreeMap<u64, &'a str> {
    let labels = &assembly.labels;
    let mut it = ItState::default();
    let flows: Vec<(u64, Flow)> = (assembly.lines.iter())
        .map(|&(address, _)| {
            let before = labels.partition_point(|label| label.address <= address);
            let thumb = labels[..before].last().is_some_and(|label| label.thumb);
            let bytes = &assembly.bytes[(address - layout::IMAGE_START) as usize..];
            let instruction = decode(isa, bytes, CodeAddress::with_mode(address, thumb), &mut it);
            (address, instruction.map_or(Flow::Next, |decoded| decoded.flow))
        })
        .collect();
    let target = |flow: Flow| flow.target().map(CodeAddress::address);
    let calls = flows.iter().filter(|(_, flow)| matches!(flow, Flow::Call(_)));
    let called: BTreeSet<u64> = calls.filter_map(|&(_, flow)| target(flow)).collect();
    let declared = labels.iter().filter(|label| is_entry(label, entries));
    let certain: BTreeSet<u64> = declared.map(|label| label.address).chain(called.iter().copied()).collect();

    let mut functions = BTreeMap::new();
    let mut flows = flows.iter().peekable();
    let mut branched_to = BTreeSet::new();
    let mut falls_in = false;
    for group in labels.chunk_by(|a, b| a.address == b.address) {
        let address = group[0].address;
        while let Some(&(_, flow)) = flows.next_if(|&&(at, _)| at < address) {
            branched_to.extend(target(flow));
            falls_in = flow.falls_through() || flow == Flow::Breakpoint;
        }
        let is_code = flows.peek().is_some_and(|&&(at, _)| at == address);
        // A branch over this label, short of the next known function, shows that it lies inside.
        let limit = certain.range(address + 1..).next().map_or(u64::MAX, |&start| start);
        let inside = falls_in || branched_to.range(address..limit).next().is_some();
        let declared = group.iter().find(|label| is_entry(label, entries));
        let inferred = || {
            let visible = group.iter().filter(|label| !is_local(&label.name));
            let label = visible.clone().find(|label| label.global).or(visible.clone().next())?;
            let starts = !inside || label.global || functions.is_empty();
            (called.contains(&address) || is_code && starts).then_some(label)
        };
        if let Some(label) = declared.or_else(inferred) {
            functions.insert(address, label.name.as_str());
            branched_to.clear();
        }
    }
    functions
}

#[cfg(test)]
mod tests {
    use super::*;

    fn functions_of(text: &str, entries: &[&str]) -> Vec<(String, u64)> {
        let image = load(Isa::Arm64, text, entries).unwrap();
        let functions = image.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::FUNCTION);
        let mut found: Vec<_> = functions.map(|symbol| (symbol.name.clone(), symbol.size)).collect();
        found.sort();
        found
    }

    #[test]
    fn labels_that_a_function_falls_or_branches_into_lie_inside_it() {
        let text =
            "entry: bl gc_poll; polled: cbz x0, out; b test; body: nop; test: cbnz x0, body; ret; out: ret";
        assert_eq!(functions_of(text, &[]), [("entry".into(), 28)]);
    }

    #[test]
    fn called_declared_and_unreached_code_starts_a_function() {
        let text = "entry: bl a; a: nop; .type b, %function; b: nop; c: ret; d: ret; table: .quad d";
        let expected = [("a", 4), ("b", 4), ("c", 4), ("d", 12), ("entry", 4)];
        assert_eq!(functions_of(text, &["c"]), expected.map(|(name, size)| (name.into(), size)));
    }

    #[test]
    fn code_without_a_label_is_the_entry() {
        assert_eq!(functions_of("nop; ret", &[]), [("entry".into(), 8)]);
    }

    #[test]
    fn undefined_names_are_imports_unless_they_are_local() {
        assert_eq!(load(Isa::Arm, "bl gc_poll", &[]).unwrap().imports, ["gc_poll"]);
        let error = load(Isa::Arm, "nop\nb .Lgone", &[]).unwrap_err();
        assert_eq!(error.to_string(), "line 2: there is no label `.Lgone`");
    }
}
