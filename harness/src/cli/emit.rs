//! `jitrig emit`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::Args;
use jitrig_jit::Notes;
use jitrig_model::error::{Result, bail};
use jitrig_model::image::{Image, Symbol, SymbolKind};
use jitrig_model::stack_map::{Interruptible, StackMap};
use jitrig_model::text::printable;
use jitrig_targets::dart::{Dialect, find_sites};
use jitrig_targets::{Isa, ItState, decode};
use jitrig_vm::show;
use serde::Serialize;

use super::flags::{Format, RunFlags, printed};
use crate::case::{self, Case, Planned, Settings, Source};

#[derive(Args)]
pub(super) struct Emit {
    /// A case file
    case: PathBuf,
    #[command(flatten)]
    run: RunFlags,
    /// How to print it
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

#[derive(Serialize)]
struct Document {
    format: u32,
    functions: Vec<Function>,
}

#[derive(Serialize)]
struct Function {
    case: String,
    isa: Isa,
    name: String,
    address: u64,
    lines: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    offset: u64,
    /// What goes before the instruction. A map's note is at its return address.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    bytes: String,
    instruction: String,
}

impl Emit {
    pub fn execute(self) -> Result<u8> {
        let (source, settings) = (Source::file(&self.case), self.run.settings());
        let mut functions = Vec::new();
        for planned in case::plan(&source, &settings) {
            let (image, notes) = code_of(&planned, &settings).map_err(|error| source.blame(error))?;
            functions.extend(listing(&planned.name, &image, notes));
        }
        if functions.is_empty() {
            bail!("{}: there is no code for the chosen ISAs", source.name);
        }
        let mut out = BufWriter::new(io::stdout().lock());
        let written = match self.format {
            Format::Text => functions.iter().try_for_each(|function| function.write(&mut out)),
            Format::Json => writeln!(out, "{}", serde_json::json!(Document { format: 1, functions })),
        };
        printed(written.and_then(|()| out.flush())).map(|()| 0)
    }
}

fn code_of(planned: &Planned, settings: &Settings) -> Result<(Image, Notes)> {
    let case = Case::from_document(planned.document()?)?;
    let isa = planned.isa.expect("a case that can be read has an ISA");
    let prepared = case.prepare(isa, &planned.source, settings)?;
    match prepared.program {
        Some(program) => program.compiled(prepared.limits),
        None => Ok((prepared.image, Notes::default())),
    }
}

fn listing(case: &str, image: &Image, mut notes: Notes) -> Vec<Function> {
    let mut described = Notes::default();
    let listed = |map: &StackMap| {
        let name = |location| show::location(image, location);
        let roots = map.roots.iter().map(|&root| name(root));
        let derived =
            (map.derived.iter()).map(|pair| format!("{} from {}", name(pair.pointer), name(pair.base)));
        let narrow = map.narrow.iter().map(|&root| format!("narrow {}", name(root)));
        roots.chain(narrow).chain(derived).collect::<Vec<_>>().join(", ")
    };
    for safepoint in &image.safepoints {
        described.add(safepoint.address, format!("safepoint: [{}]", listed(safepoint)));
    }
    for Interruptible { code, map, .. } in &image.interruptible {
        described
            .add(code.start, format!("interruptible for {} bytes: [{}]", code.end - code.start, listed(map)));
    }
    for site in &image.patch_sites {
        described.add(
            site.extent.start,
            format!("patch site {}: {} bytes", site.id, site.extent.end - site.extent.start),
        );
    }
    for label in image.symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Label) {
        described.add(label.address, format!("{}:", label.name));
    }
    for (address, lines) in std::mem::take(&mut notes.0) {
        described.0.entry(address).or_default().extend(lines);
    }
    let is_function = |symbol: &&Symbol| matches!(symbol.kind, SymbolKind::Function { .. });
    let function = |symbol: &Symbol| Function {
        case: case.to_owned(),
        isa: image.isa,
        name: symbol.name.clone(),
        address: symbol.address,
        lines: lines(image, symbol, &mut described),
    };
    image.symbols.iter().filter(is_function).map(function).collect()
}

fn lines(image: &Image, function: &Symbol, notes: &mut Notes) -> Vec<Line> {
    let code = image.bytes_from(function.address).unwrap_or_default();
    let code = &code[..code.len().min(function.size as usize)];
    for site in find_sites(image.isa, Dialect::Dart2013, code) {
        notes.add(
            function.address + site.range().start,
            format!("{}, pool {:?}", site.kind(), site.pool_indices()),
        );
    }
    let (mut lines, mut offset, mut it) = (Vec::new(), 0, ItState::default());
    while offset < code.len() {
        let decoded = decode(image.isa, &code[offset..], function.entry().offset(offset as i64), &mut it);
        // Data amid code is shown in pieces that keep the next instruction aligned.
        let piece = image.isa.instruction_alignment(function.entry()) as usize;
        let size = decoded.as_ref().map_or(piece, |instruction| instruction.len);
        let end = code.len().min(offset + size);
        lines.push(Line {
            offset: offset as u64,
            notes: notes.0.remove(&(function.address + offset as u64)).unwrap_or_default(),
            bytes: hex::encode(&code[offset..end]),
            instruction: decoded
                .map_or("(data)".to_owned(), |instruction| show::instruction(image, &instruction)),
        });
        offset = end;
    }
    lines
}

impl Function {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Function { case, isa, name, address, lines } = self;
        writeln!(out, "{}", printable(&format!("{name} at {address:#x} ({case}, {isa})")))?;
        let width = lines.iter().map(|line| line.bytes.len()).max().unwrap_or(0);
        for Line { offset, notes, bytes, instruction } in lines {
            (notes.iter()).try_for_each(|note| writeln!(out, "          ; {}", printable(note)))?;
            writeln!(out, "  {offset:#6x}  {bytes:width$}  {}", printable(instruction))?;
        }
        writeln!(out)
    }
}
