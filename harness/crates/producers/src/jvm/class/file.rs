//! As much of a class file as its stack maps depend on (JVM Specification, chapter 4).

use std::cell::RefCell;

use jitrig_model::bytes::{Decoded, Malformed, Reader};
use jitrig_model::error::{Result, bail};
use rustc_hash::FxHashMap;

use crate::jvm::Type;

const MAGIC: [u8; 4] = [0xca, 0xfe, 0xba, 0xbe];
const FIRST_VERSION: u16 = 45;
const STATIC: u16 = 0x0008;
const MAX_PARAMETERS: usize = 255;

/// A universal Mach-O file has the same magic, then a small count where the version would be.
pub(super) fn is_class(bytes: &[u8]) -> bool {
    let too_old = |version: &[u8]| version < &FIRST_VERSION.to_be_bytes()[..];
    bytes.starts_with(&MAGIC) && !bytes.get(6..8).is_some_and(too_old)
}

pub(super) struct ClassFile<'a> {
    pub version: u16,
    pub name: &'a [u8],
    /// Those that have code.
    pub methods: Vec<Method<'a>>,
    pool: Pool<'a>,
    /// An index for each class that is named, as [`ClassFile::class_index`] hands them out.
    classes: RefCell<FxHashMap<&'a [u8], u16>>,
    /// The classes that only a descriptor names. Their indices follow the pool's.
    unpooled: RefCell<Vec<&'a [u8]>>,
}

pub(super) struct Method<'a> {
    pub name: &'a [u8],
    pub descriptor: &'a [u8],
    is_static: bool,
    pub max_stack: u16,
    pub max_locals: u16,
    pub code: &'a [u8],
    /// Where each exception handler starts.
    pub handlers: Vec<u16>,
    /// The bodies of its `StackMapTable` attributes; more than one is a fault.
    pub tables: Vec<Reader<'a>>,
}

enum Constant<'a> {
    Text(&'a [u8]),
    Class { name: u16 },
    Other,
}

struct Pool<'a>(Vec<Constant<'a>>);

impl<'a> ClassFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> Decoded<Self> {
        let reader = &mut Reader::big_endian(bytes);
        if reader.bytes(MAGIC.len(), "the magic number")? != MAGIC {
            return Err(Malformed::at(0, "it is not a class file"));
        }
        reader.u16("the minor version")?;
        let version = reader.u16("the version")?;
        let pool = Pool::read(reader)?;
        reader.u16("the class's flags")?;
        let start = reader.offset();
        let name = (pool.class_name(reader.u16("the class's name")?))
            .ok_or_else(|| Malformed::at(start, "the class's name is no Class constant"))?;
        reader.u16("the superclass")?;
        let interfaces = reader.u16("the count of interfaces")?;
        reader.bytes(2 * usize::from(interfaces), "the list of interfaces")?;
        for _ in 0..reader.u16("the count of fields")? {
            reader.bytes(6, "a field")?;
            pool.attributes(reader, b"")?;
        }
        let count = reader.u16("the count of methods")?;
        let methods = reader.repeat(count, |reader| Method::read(reader, &pool))?;
        pool.attributes(reader, b"")?;
        reader.finish("the class")?;
        let indices = (0..pool.0.len()).rev().map(|index| index as u16);
        let classes = indices.filter_map(|index| Some((pool.class_name(index)?, index)));
        Ok(ClassFile {
            version,
            name,
            methods: methods.into_iter().flatten().collect(),
            classes: RefCell::new(classes.collect()),
            unpooled: RefCell::default(),
            pool,
        })
    }

    pub fn is_class_constant(&self, index: u16) -> bool {
        self.pool.class_name(index).is_some()
    }

    /// The class at an index from a table or from [`ClassFile::initial_locals`].
    pub fn class_name(&self, index: u16) -> Option<&'a [u8]> {
        match usize::from(index).checked_sub(self.pool.0.len()) {
            Some(extra) => self.unpooled.borrow().get(extra).copied(),
            None => self.pool.class_name(index),
        }
    }

    /// The implicit frame before a method's first.
    pub fn initial_locals(&self, method: &Method<'a>) -> Result<Vec<Type>> {
        let Some(parameters) = self.parameters(method.descriptor) else {
            let [name, descriptor] = [method.name, method.descriptor].map(String::from_utf8_lossy);
            bail!("method `{name}` has the malformed descriptor `{descriptor}`");
        };
        let this = (!method.is_static).then(|| {
            if method.name == b"<init>" && self.name != b"java/lang/Object" {
                Type::UninitializedThis
            } else {
                Type::Object(self.class_index(self.name))
            }
        });
        Ok(this.into_iter().chain(parameters).collect())
    }

    fn parameters(&self, descriptor: &'a [u8]) -> Option<Vec<Type>> {
        let mut rest = descriptor.strip_prefix(b"(")?;
        let mut types = Vec::new();
        while *rest.first()? != b')' && types.len() <= MAX_PARAMETERS {
            let element = rest.iter().position(|&byte| byte != b'[')?;
            let last = match rest[element] {
                b'L' => rest.iter().position(|&byte| byte == b';')?,
                _ => element,
            };
            let (parameter, after) = rest.split_at(last + 1);
            types.push(match parameter {
                [b'B' | b'C' | b'I' | b'S' | b'Z'] => Type::Integer,
                [b'F'] => Type::Float,
                [b'D'] => Type::Double,
                [b'J'] => Type::Long,
                [b'L', name @ .., b';'] => Type::Object(self.class_index(name)),
                [b'[', ..] => Type::Object(self.class_index(parameter)),
                _ => return None,
            });
            rest = after;
        }
        (types.len() <= MAX_PARAMETERS).then_some(types)
    }

    /// The class's first constant or, if it has none, an index past the pool's.
    fn class_index(&self, name: &'a [u8]) -> u16 {
        *self.classes.borrow_mut().entry(name).or_insert_with(|| {
            let mut unpooled = self.unpooled.borrow_mut();
            unpooled.push(name);
            u16::try_from(self.pool.0.len() + unpooled.len() - 1).unwrap_or(0)
        })
    }
}

impl<'a> Method<'a> {
    fn read(reader: &mut Reader<'a>, pool: &Pool<'a>) -> Decoded<Option<Self>> {
        let flags = reader.u16("a method's flags")?;
        let name = pool.read_text(reader, "a method's name")?;
        let descriptor = pool.read_text(reader, "a method's descriptor")?;
        let Some(mut body) = pool.attributes(reader, b"Code")?.pop() else {
            return Ok(None);
        };
        let max_stack = body.u16("max_stack")?;
        let max_locals = body.u16("max_locals")?;
        let size = body.u32("the size of a method's code")?;
        if size > u16::MAX.into() {
            return Err(body.error("a method's code is longer than 65535 bytes"));
        }
        let code = body.bytes(size as usize, "a method's code")?;
        let count = body.u16("the count of exception handlers")?;
        let handlers = body.repeat(count, |handler| {
            handler.u32("a handler's range")?;
            let start = handler.u16("a handler's start")?;
            handler.u16("a handler's class").and(Ok(start))
        })?;
        let tables = pool.attributes(&mut body, b"StackMapTable")?;
        body.finish("a method's Code attribute")?;
        Ok(Some(Method {
            name,
            descriptor,
            is_static: flags & STATIC != 0,
            max_stack,
            max_locals,
            code,
            handlers,
            tables,
        }))
    }
}

impl<'a> Pool<'a> {
    fn read(reader: &mut Reader<'a>) -> Decoded<Self> {
        let count = usize::from(reader.u16("the count of constants")?);
        let mut constants = vec![Constant::Other];
        while constants.len() < count {
            let start = reader.offset();
            let tag = reader.u8("a constant")?;
            let size = match tag {
                1 => reader.u16("the size of a text")?.into(),
                7 | 8 | 16 | 19 | 20 => 2,
                15 => 3,
                3 | 4 | 9..=12 | 17 | 18 => 4,
                5 | 6 => 8,
                _ => {
                    return Err(Malformed::at(start, format_args!("{tag} is no constant's tag")));
                }
            };
            match (tag, reader.bytes(size, "a constant")?) {
                (1, text) => constants.push(Constant::Text(text)),
                (7, &[high, low]) => {
                    constants.push(Constant::Class { name: u16::from_be_bytes([high, low]) })
                }
                // A long or a double takes two indices.
                (5 | 6, _) => constants.extend([Constant::Other, Constant::Other]),
                _ => constants.push(Constant::Other),
            }
        }
        constants.truncate(count);
        Ok(Pool(constants))
    }

    fn text(&self, index: u16) -> Option<&'a [u8]> {
        match self.0.get(usize::from(index))? {
            Constant::Text(text) => Some(text),
            _ => None,
        }
    }

    fn class_name(&self, index: u16) -> Option<&'a [u8]> {
        match self.0.get(usize::from(index))? {
            Constant::Class { name } => self.text(*name),
            _ => None,
        }
    }

    fn read_text(&self, reader: &mut Reader, what: &str) -> Decoded<&'a [u8]> {
        let start = reader.offset();
        (self.text(reader.u16(what)?))
            .ok_or_else(|| Malformed::at(start, format_args!("{what} is no Utf8 constant")))
    }

    /// Reads past a list of attributes, and returns the bodies of those named `wanted`.
    fn attributes(&self, reader: &mut Reader<'a>, wanted: &[u8]) -> Decoded<Vec<Reader<'a>>> {
        let mut found = Vec::new();
        for _ in 0..reader.u16("a count of attributes")? {
            let name = self.read_text(reader, "an attribute's name")?;
            let size = reader.u32("an attribute's size")?;
            let body = reader.part(size as usize, "an attribute")?;
            if name == wanted {
                found.push(body);
            }
        }
        Ok(found)
    }
}
