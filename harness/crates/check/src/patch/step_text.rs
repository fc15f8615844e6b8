//! A patch's steps in words.

use jitrig_model::image::Image;
use jitrig_model::number::little_endian;
use jitrig_model::text::count;
use jitrig_targets::{Flow, Instruction, disassemble};
use jitrig_vm::show;

use super::places;
use super::plan::Step;

/// A longer write is only counted.
const SHOWN_BYTES: usize = 32;
/// A word below this is taken for a number.
const SMALL: u64 = 1 << 16;

pub fn step_text(image: &Image, step: &Step) -> String {
    match step {
        Step::Write(write) => format!("write {}", write_text(image, write.address, &write.bytes)),
        Step::Flush(range) => {
            let bytes = count(range.end - range.start, "byte");
            format!("flush {bytes} at {}", places::data(image, range.start))
        }
        Step::Barrier => "barrier".into(),
        Step::RemoteBarrier => "barrier in every thread".into(),
        Step::Sync => "sync".into(),
        Step::Handshake => "handshake".into(),
    }
}

/// What is written, as instructions, a word or bytes, and where.
pub fn write_text(image: &Image, address: u64, bytes: &[u8]) -> String {
    let what = if bytes.len() > SHOWN_BYTES {
        format!("{} bytes", bytes.len())
    } else if let Some(code) = instructions(image, address, bytes) {
        format!("`{}`", code.join("; "))
    } else if bytes.len() as u64 == image.isa.word() {
        image.symbols.describe(little_endian(bytes))
    } else {
        format!("bytes {}", hex::encode(bytes))
    };
    format!("{what} at {}", places::data(image, address))
}

/// `None` unless the bytes are whole instructions, and neither a literal nor an operand.
fn instructions(image: &Image, address: u64, bytes: &[u8]) -> Option<Vec<String>> {
    let function = image.symbols.function_at(address)?;
    // A word that points into the image is far likelier to be an address than to be code.
    let is_word = bytes.len() as u64 == image.isa.word();
    if is_word && (little_endian(bytes) < SMALL || image.segment_at(little_endian(bytes)).is_some()) {
        return None;
    }
    let is_inside = |data: &std::ops::Range<u64>| data.contains(&address);
    // Room for code is declared as data too, but code does not look like a small number.
    if bytes.len() <= 8
        && little_endian(bytes) < SMALL
        && image.declared_data.iter().any(is_inside)
        && bytes.len() > 2
    {
        return None;
    }
    let end = address + bytes.len() as u64;
    let has_operand_here = |old: &Instruction| old.address < address && end <= old.end();
    if image.instructions(function).iter().any(has_operand_here) {
        return None;
    }
    let text = |one: Instruction| (one.flow != Flow::Undefined).then(|| show::instruction(image, &one));
    disassemble(image.isa, bytes, function.entry().at(address)).map(text).collect()
}
