//! Gives every item its address, grows the branches that do not reach, and writes the bytes.

use std::ops::Range;

use super::expr::Expr;
use super::piece::{Encoded, Late, Piece, Refusal, refuse};
use super::reader::{Content, Extent, Filler, Item, Meaning, Program, Section, Symbol};
use super::{AsmError, Assembly, Label, MAX_BYTES};
use crate::Isa;

const MAX_PASSES: usize = 100;
/// How many equates one value may go through.
const MAX_EQUATES: usize = 64;
const SECTION_ALIGNMENT: u64 = 16;

struct Layout {
    isa: Isa,
    base: u64,
    symbols: Vec<Symbol>,
    /// Of each symbol that is a label.
    addresses: Vec<u64>,
}

/// An item with its place in this pass.
struct Placed {
    item: Item,
    /// The index of its section's first item.
    section: usize,
    is_in_code_section: bool,
    address: u64,
    size: u64,
}

pub(super) fn lay_out(isa: Isa, program: Program, base: u64, room: u64) -> Result<Assembly, AsmError> {
    if base.checked_add(2 * MAX_BYTES).is_none() {
        return Err(Refusal::from("the code would pass the end of memory").at(1));
    }
    let mut items = join(program.sections);
    let addresses = vec![base; program.symbols.len()];
    let mut layout = Layout { isa, base, symbols: program.symbols, addresses };
    let mut unsettled = 1;
    for _ in 0..MAX_PASSES {
        match layout.place(&mut items).or_else(|| layout.grow(&mut items)) {
            Some(line) => unsettled = line,
            None => return layout.measure(&items, room).and_then(|size| layout.write(&items, size)),
        }
    }
    Err(Refusal::from("the address or size here keeps changing with the layout").at(unsettled))
}

/// Sections follow each other, each aligned as its contents need.
fn join(sections: Vec<Section>) -> Vec<Placed> {
    let mut placed = Vec::new();
    for Section { items, holds_code, .. } in sections {
        let unplaced =
            |item, section| Placed { item, section, is_in_code_section: holds_code, address: 0, size: 0 };
        if let (Some(first), false) = (items.first(), placed.is_empty()) {
            let boundaries = items.iter().filter_map(|item| match item.content {
                Content::Gap(Extent::Align { boundary, .. }, _) => Some(boundary),
                _ => None,
            });
            let boundary = boundaries.fold(SECTION_ALIGNMENT, u64::max);
            let content = Content::Gap(Extent::Align { boundary, most: u64::MAX }, Filler::Bytes(vec![0]));
            placed.push(unplaced(Item { line: first.line, content }, 0));
        }
        let section = placed.len();
        placed.extend(items.into_iter().map(|item| unplaced(item, section)));
    }
    placed
}

impl Layout {
    fn value(&self, expr: &Expr, branch: bool, equates: &mut usize) -> Encoded<i64> {
        expr.evaluate(&mut |index| {
            let symbol = &self.symbols[index];
            match &symbol.meaning {
                Meaning::Equal(_) if *equates == MAX_EQUATES => {
                    refuse!(
                        "`{}` is defined through itself, or through over {MAX_EQUATES} names",
                        symbol.name
                    )
                }
                Meaning::Equal(expr) => {
                    *equates += 1;
                    self.value(expr, branch, equates)
                }
                Meaning::Label { thumb: true } if branch || symbol.function => {
                    Ok(self.addresses[index] as i64 | 1)
                }
                _ => Ok(self.addresses[index] as i64),
            }
        })
    }

    fn size(&self, items: &[Placed], index: usize) -> Encoded<u64> {
        let Placed { item, section, address, .. } = &items[index];
        let size = match &item.content {
            Content::Label(_) => 0,
            Content::Code(piece) | Content::Data(piece) => piece.size().into(),
            Content::Gap(Extent::Align { boundary, most }, _) => {
                let padding = address.wrapping_neg() % boundary;
                if padding <= *most { padding.into() } else { 0 }
            }
            Content::Gap(Extent::Count(count), filler) => {
                let each = match filler {
                    Filler::Bytes(pattern) => pattern.len(),
                    Filler::Nops { .. } => 1,
                };
                i128::from(self.value(count, false, &mut 0)?) * each as i128
            }
            Content::Gap(Extent::Until(end), _) => {
                let origin = if end.addresses() == 0 { items[*section].address } else { 0 };
                i128::from(self.value(end, false, &mut 0)?) + i128::from(origin) - i128::from(*address)
            }
        };
        if size < 0 {
            refuse!("this would move {} bytes backwards", -size);
        }
        if size + i128::from(address - self.base) > MAX_BYTES.into() {
            refuse!("the code and data pass the limit of {} MiB", MAX_BYTES >> 20);
        }
        Ok(size as u64)
    }

    /// One pass over the items. Returns the line of a label that moved.
    fn place(&mut self, items: &mut [Placed]) -> Option<usize> {
        let mut moved = None;
        let mut address = self.base;
        for index in 0..items.len() {
            items[index].address = address;
            if let Content::Label(symbol) = items[index].item.content
                && std::mem::replace(&mut self.addresses[symbol], address) != address
            {
                moved = moved.or(Some(items[index].item.line));
            }
            // A size may be wrong only because a label has yet to settle; `measure` reports the rest.
            items[index].size = self.size(items, index).unwrap_or(0);
            address += items[index].size;
        }
        moved
    }

    fn encode(&self, late: &Late, address: u64) -> Encoded {
        let values = late.values.iter().map(|expr| self.value(expr, late.branch, &mut 0));
        let form = &late.forms[0];
        let bytes = (form.encode)(address as i64, &values.collect::<Encoded<Vec<_>>>()?)?;
        if bytes.len() != form.size {
            refuse!("the size depends on a value that is defined later; define it first");
        }
        Ok(bytes)
    }

    /// llvm-mc leaves a branch to a global label to the linker, in its longest form.
    fn is_for_the_linker(&self, late: &Late) -> bool {
        late.branch && matches!(late.values[..], [Expr::Symbol(target)] if self.symbols[target].global)
    }

    /// Moves each piece that does not fit on to its next form. Returns the line of one that did.
    fn grow(&self, items: &mut [Placed]) -> Option<usize> {
        let mut grown = None;
        for Placed { item, address, .. } in items {
            if let Content::Code(Piece::Late(late)) = &mut item.content
                && late.forms.len() > 1
                && (self.is_for_the_linker(late) || self.encode(late, *address).is_err())
            {
                late.forms.remove(0);
                grown = Some(item.line);
            }
        }
        grown
    }

    /// The size of all the bytes, or why they cannot be made.
    fn measure(&self, items: &[Placed], room: u64) -> Result<u64, AsmError> {
        for (index, placed) in items.iter().enumerate() {
            self.size(items, index).map_err(|refusal| refusal.at(placed.item.line))?;
        }
        let end = |placed: &Placed| placed.address + placed.size - self.base;
        let size = items.last().map_or(0, end);
        let Some(first_outside) = items.iter().find(|placed| end(placed) > room) else {
            return Ok(size);
        };
        let refusal = Refusal::from(format!("the text makes {size} bytes, and there is room for {room}"));
        Err(AsmError { needs: Some(size), ..refusal.at(first_outside.item.line) })
    }

    fn write(&self, items: &[Placed], size: u64) -> Result<Assembly, AsmError> {
        // Zeroed pages cost nothing until they are touched, so a vast `.space` is quick.
        let mut assembly = Assembly { bytes: vec![0; size as usize], ..Assembly::default() };
        for &Placed { ref item, address, size, is_in_code_section, .. } in items {
            let fail = |refusal: Refusal| refusal.at(item.line);
            let out = &mut assembly.bytes[(address - self.base) as usize..][..size as usize];
            match &item.content {
                Content::Label(symbol) => assembly.labels.extend(self.label(*symbol)),
                Content::Code(piece) | Content::Data(piece) => match piece {
                    Piece::Fixed(bytes) => out.copy_from_slice(bytes),
                    Piece::Late(late) => out.copy_from_slice(&self.encode(late, address).map_err(fail)?),
                },
                Content::Gap(_, Filler::Bytes(pattern)) if pattern.iter().all(|&byte| byte == 0) => {}
                Content::Gap(_, Filler::Bytes(pattern)) => repeat(out, pattern),
                Content::Gap(_, Filler::Nops { thumb, longest }) => {
                    (self.isa.target().syntax.fill_with_nops)(out, *thumb, *longest)
                }
            }
            if is_in_code_section && size > 0 {
                extend_runs(&mut assembly.code_sections, address..address + size);
            }
            match item.content {
                Content::Code(_) => assembly.lines.push((address, item.line)),
                Content::Data(_) | Content::Gap(_, Filler::Bytes(_)) if size > 0 => {
                    extend_runs(&mut assembly.data, address..address + size);
                }
                _ => {}
            }
        }
        // `alias = label + 4` names a place too.
        for (index, symbol) in self.symbols.iter().enumerate() {
            if matches!(&symbol.meaning, Meaning::Equal(expr) if expr.addresses() == 1) {
                let address = self
                    .value(&Expr::Symbol(index), false, &mut 0)
                    .map_err(|refusal| refusal.at(symbol.line))? as u64;
                assembly.labels.extend(self.label(index).map(|label| Label { address, ..label }));
            }
        }
        assembly.labels.sort_by_key(|label| label.address);
        Ok(assembly)
    }

    fn label(&self, index: usize) -> Option<Label> {
        let symbol = &self.symbols[index];
        (!symbol.name.is_empty()).then(|| Label {
            name: symbol.name.clone(),
            address: self.addresses[index],
            global: symbol.global,
            function: symbol.function,
            thumb: matches!(symbol.meaning, Meaning::Label { thumb: true }),
        })
    }
}

fn extend_runs(runs: &mut Vec<Range<u64>>, next: Range<u64>) {
    match runs.last_mut() {
        Some(last) if last.end == next.start => last.end = next.end,
        _ => runs.push(next),
    }
}

/// Fills `out` with as many whole copies of `pattern` as fit, doubling each time.
pub(crate) fn repeat(out: &mut [u8], pattern: &[u8]) {
    let total = out.len() / pattern.len() * pattern.len();
    let mut done = pattern.len().min(total);
    out[..done].copy_from_slice(&pattern[..done]);
    while done < total {
        let more = done.min(total - done);
        out.copy_within(..more, done);
        done += more;
    }
}
