//! A bounds-checked cursor over bytes, whose errors say where they arose.

use std::fmt;

use crate::error::Error;

/// Bytes that do not follow their format.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at byte {offset:#x}: {cause}")]
pub struct Malformed {
    pub offset: usize,
    pub cause: String,
}

pub type Decoded<T> = Result<T, Malformed>;

impl Malformed {
    pub fn at(offset: usize, cause: impl fmt::Display) -> Self {
        Malformed { offset, cause: cause.to_string() }
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Error::new(malformed)
    }
}

/// Each read names what it expects, for the error if the bytes end first.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    offset: usize,
    big_endian: bool,
}

impl<'a> Reader<'a> {
    /// A little-endian reader.
    pub fn new(bytes: &'a [u8]) -> Self {
        Reader { rest: bytes, offset: 0, big_endian: false }
    }

    pub fn big_endian(bytes: &'a [u8]) -> Self {
        Reader { big_endian: true, ..Reader::new(bytes) }
    }

    /// Counted from the start of the outermost reader.
    pub fn offset(&self) -> usize {
        self.offset
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// An error at the next unread byte.
    pub fn error(&self, cause: impl fmt::Display) -> Malformed {
        Malformed::at(self.offset, cause)
    }

    pub fn bytes(&mut self, size: usize, what: &str) -> Decoded<&'a [u8]> {
        let Some((bytes, rest)) = self.rest.split_at_checked(size) else {
            let left = self.rest.len();
            return Err(self.error(format_args!("{what} is cut short ({left} of {size} bytes)")));
        };
        self.rest = rest;
        self.offset += size;
        Ok(bytes)
    }

    /// A reader of the next `size` bytes alone, which goes on counting offsets as this one does.
    pub fn part(&mut self, size: usize, what: &str) -> Decoded<Reader<'a>> {
        Ok(Reader { offset: self.offset, big_endian: self.big_endian, rest: self.bytes(size, what)? })
    }

    /// An unsigned integer of 0 to 8 bytes.
    pub fn uint(&mut self, size: usize, what: &str) -> Decoded<u64> {
        let bytes = self.bytes(size, what)?.iter();
        let append = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        Ok(if self.big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    }

    pub fn u8(&mut self, what: &str) -> Decoded<u8> {
        Ok(self.bytes(1, what)?[0])
    }

    pub fn u16(&mut self, what: &str) -> Decoded<u16> {
        Ok(self.uint(2, what)? as u16)
    }

    pub fn u32(&mut self, what: &str) -> Decoded<u32> {
        Ok(self.uint(4, what)? as u32)
    }

    pub fn i32(&mut self, what: &str) -> Decoded<i32> {
        Ok(self.u32(what)? as i32)
    }

    pub fn u64(&mut self, what: &str) -> Decoded<u64> {
        self.uint(8, what)
    }

    /// An unsigned LEB128 integer of at most 32 bits.
    pub fn uleb128(&mut self, what: &str) -> Decoded<u32> {
        let start = self.offset;
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.u8(what)?;
            value |= u64::from(byte & 0x7f) << shift;
            if let (0..0x80, Ok(value)) = (byte, u32::try_from(value)) {
                return Ok(value);
            }
        }
        Err(Malformed::at(start, format_args!("{what} exceeds 32 bits")))
    }

    /// Skips padding up to an offset that is a multiple of `alignment`.
    pub fn align(&mut self, alignment: usize) -> Decoded<()> {
        let padding = self.offset.next_multiple_of(alignment) - self.offset;
        self.bytes(padding, "padding").map(drop)
    }

    /// `count` items. Each must take a byte or more, so that a false count ends with the input.
    pub fn repeat<T>(
        &mut self,
        count: impl Into<u64>,
        mut item: impl FnMut(&mut Self) -> Decoded<T>,
    ) -> Decoded<Vec<T>> {
        (0..count.into()).map(|_| item(self)).collect()
    }

    /// A fixed number of items.
    pub fn array<T: Copy + Default, const N: usize>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Decoded<T>,
    ) -> Decoded<[T; N]> {
        let mut items = [T::default(); N];
        for place in &mut items {
            *place = item(self)?;
        }
        Ok(items)
    }

    /// Refuses bytes left over after `what`.
    pub fn finish(&self, what: &str) -> Decoded<()> {
        match self.rest.len() as u64 {
            0 => Ok(()),
            left => {
                Err(self.error(format_args!("{} left over after {what}", crate::text::count(left, "byte"))))
            }
        }
    }
}

/// Bit `k` of a string whose bytes hold their lowest bit first.
pub fn bit(bytes: &[u8], k: usize) -> bool {
    bytes[k / 8] >> (k % 8) & 1 != 0
}

/// Each `k` for which [`bit`] is true, in order.
pub fn set_bits(bytes: &[u8]) -> impl Iterator<Item = usize> + Clone {
    let busy = bytes.iter().enumerate().filter(|(_, byte)| **byte != 0);
    busy.flat_map(|(index, byte)| (0..8).filter(move |k| byte >> k & 1 == 1).map(move |k| 8 * index + k))
}

/// The string that [`bit`] reads, padded with zeros to a whole byte.
pub fn pack_bits(bits: impl IntoIterator<Item = bool>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (k, set) in bits.into_iter().enumerate() {
        bytes.resize(k / 8 + 1, 0);
        bytes[k / 8] |= u8::from(set) << (k % 8);
    }
    bytes
}

/// Appends the low `size` bytes of `value`, little-endian.
pub fn push_uint(out: &mut Vec<u8>, value: impl Into<u64>, size: usize) {
    out.extend_from_slice(&value.into().to_le_bytes()[..size]);
}
