//! OCaml's values: tagged integers, and blocks that follow a header word.

use jitrig_model::finding::Kind;
use jitrig_vm::Halt;
use jitrig_vm::machine::read_word;

use super::call::Call;
use super::statics::Boxed;

pub(super) const UNIT: u64 = int(0);

pub(super) mod tag {
    pub const CLOSURE: u8 = 247;
    pub const OBJECT: u8 = 248;
    pub const INFIX: u8 = 249;
    pub const FORWARD: u8 = 250;
    /// Blocks with this tag or a higher one hold no values.
    pub const NO_SCAN: u8 = 251;
    pub const ABSTRACT: u8 = 251;
    pub const STRING: u8 = 252;
    pub const DOUBLE: u8 = 253;
    pub const DOUBLE_ARRAY: u8 = 254;
    pub const CUSTOM: u8 = 255;
}

#[derive(Clone, Copy)]
pub(super) struct Header(pub u64);

impl Header {
    pub fn new(words: u64, tag: u8) -> Header {
        Header(words << 10 | u64::from(tag))
    }

    pub fn words(self) -> u64 {
        self.0 >> 10
    }

    pub fn tag(self) -> u8 {
        self.0 as u8
    }
}

pub(super) const fn int(value: i64) -> u64 {
    (value as u64) << 1 | 1
}

pub(super) fn is_int(value: u64) -> bool {
    value & 1 == 1
}

/// A string's words. The last byte counts the padding before it.
pub(super) fn padded(text: &[u8], word: u64) -> Vec<u8> {
    let padding = word as usize - 1 - text.len() % word as usize;
    [text, &vec![0; padding], &[padding as u8]].concat()
}

impl Call<'_, '_> {
    pub fn untag(&self, value: u64) -> i64 {
        self.abi.signed(value) >> 1
    }

    pub fn bytes(&self, address: u64, size: u64) -> Result<&[u8], Halt> {
        self.guest.read_for(self.import, address, size)
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Halt> {
        self.guest.machine.charge(bytes.len() as u64 / 8);
        if bytes.is_empty() || self.guest.machine.memory_mut().write(address, bytes).is_some() {
            return Ok(());
        }
        let name = &self.guest.image.imports[self.import];
        Err(self.guest.fault_in_import(
            Kind::Crash,
            format!("`{name}` is asked to write to {address:#x}, which is not mapped"),
        ))
    }

    pub fn copy(&mut self, from: u64, to: u64, size: u64) -> Result<(), Halt> {
        let bytes = self.bytes(from, size)?.to_vec();
        self.write(to, &bytes)
    }

    /// The address of the `index`th item of `size` bytes.
    pub fn item(&self, block: u64, index: u64, size: u64) -> u64 {
        self.abi.truncate(block.wrapping_add(index.wrapping_mul(size)))
    }

    pub fn field(&self, block: u64, index: u64) -> Result<u64, Halt> {
        self.bytes(self.item(block, index, self.word), self.word).map(read_word)
    }

    /// The fields from `first` on.
    pub fn fields(&self, block: u64, first: u64) -> Result<Vec<u64>, Halt> {
        (first..self.header(block)?.words()).map(|index| self.field(block, index)).collect()
    }

    pub fn set_field(&mut self, block: u64, index: u64, value: u64) -> Result<(), Halt> {
        self.write(self.item(block, index, self.word), &value.to_le_bytes()[..self.word as usize])
    }

    pub fn store_all(&mut self, block: u64, values: &[u64]) -> Result<(), Halt> {
        (0..).zip(values).try_for_each(|(index, &value)| self.set_field(block, index, value))
    }

    pub fn header(&self, block: u64) -> Result<Header, Halt> {
        self.field(block.wrapping_sub(self.word), 0).map(Header)
    }

    pub fn set_header(&mut self, block: u64, header: Header) -> Result<(), Halt> {
        self.set_field(block.wrapping_sub(self.word), 0, header.0)
    }

    /// The bytes that follow the header.
    pub fn size(&self, block: u64) -> Result<u64, Halt> {
        Ok(self.header(block)?.words() * self.word)
    }

    pub fn has_tag(&self, value: u64, tag: u8) -> Result<bool, Halt> {
        Ok(!is_int(value) && self.header(value)?.tag() == tag)
    }

    pub fn max_words(&self) -> u64 {
        Header(self.abi.truncate(u64::MAX)).words()
    }

    /// A block of zeros. Nothing moves.
    pub fn new_zeroed(&mut self, tag: u8, words: u64) -> Result<u64, Halt> {
        if words == 0 {
            return Ok(self.program.statics.atoms + u64::from(tag) * self.word);
        }
        let block = self.guest.allocate(words.saturating_add(1).saturating_mul(self.word), 0)? + self.word;
        self.set_header(block, Header::new(words, tag))?;
        Ok(block)
    }

    pub fn new_block(&mut self, tag: u8, fields: &[u64]) -> Result<u64, Halt> {
        let block = self.new_zeroed(tag, fields.len() as u64)?;
        self.store_all(block, fields).and(Ok(block))
    }

    pub fn new_raw(&mut self, tag: u8, bytes: &[u8]) -> Result<u64, Halt> {
        let block = self.new_zeroed(tag, (bytes.len() as u64).div_ceil(self.word))?;
        self.write(block, bytes).and(Ok(block))
    }

    pub fn string(&self, value: u64) -> Result<&[u8], Halt> {
        let bytes = self.bytes(value, self.size(value)?)?;
        let padding = bytes.last().map_or(0, |&last| usize::from(last) + 1);
        Ok(&bytes[..bytes.len().saturating_sub(padding)])
    }

    pub fn new_string(&mut self, text: &[u8]) -> Result<u64, Halt> {
        self.new_raw(tag::STRING, &padded(text, self.word))
    }

    pub fn double(&self, address: u64) -> Result<f64, Halt> {
        Ok(f64::from_bits(read_word(self.bytes(address, 8)?)))
    }

    pub fn new_double(&mut self, value: f64) -> Result<u64, Halt> {
        self.new_raw(tag::DOUBLE, &value.to_le_bytes())
    }

    pub fn bits(&self, kind: Boxed) -> u32 {
        match kind {
            Boxed::Int32 => 32,
            Boxed::Int64 => 64,
            Boxed::Native => 8 * self.word as u32,
        }
    }

    /// The kind and value of a boxed integer, which is the only custom block that there is here.
    pub fn boxed(&self, value: u64) -> Result<(Boxed, i64), Halt> {
        let operations = self.field(value, 0)?;
        let known = Boxed::ALL.into_iter().find(|&kind| self.program.statics.operations(kind) == operations);
        let kind = known.ok_or_else(|| {
            self.guest.fault_in_import(Kind::Crash, format!("{value:#x} is no boxed integer"))
        })?;
        let spare = 64 - self.bits(kind);
        let bits = read_word(self.bytes(value + self.word, u64::from(self.bits(kind) / 8))?);
        Ok((kind, (bits << spare) as i64 >> spare))
    }

    pub fn new_boxed(&mut self, kind: Boxed, value: i64) -> Result<u64, Halt> {
        let operations = &self.program.statics.operations(kind).to_le_bytes()[..self.word as usize];
        let bytes = [operations, &value.to_le_bytes()[..self.bits(kind) as usize / 8]].concat();
        self.new_raw(tag::CUSTOM, &bytes)
    }
}
