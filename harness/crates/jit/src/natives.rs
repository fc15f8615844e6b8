//! The core library's `native` functions, over the interpreter's heap or the guest's.

use crate::bytecode::{ClassId, Program};
use crate::value::{Trap, Value, fits_smi, max_smi, trap};

const MAX_LENGTH: i64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Native {
    /// A list of this class, by length.
    NewList(ClassId),
    Freeze,
    NewQuad,
    Index,
    SetIndex,
    SetByte,
    Load(Element),
    ToInt,
    ToDouble,
    ToFloat,
    MaxSmi,
    Patch(Patch),
}

/// The natives that patch the running program. The interpreter and the runtime each have their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patch {
    ReadCounter,
    WriteCounter,
    RetargetCalls,
    RebindCalls,
    RedirectEntry,
    RestoreEntry,
}

/// What a typed list holds, or a typed load reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    Int8,
    Uint8,
    Uint8Clamped,
    Int16,
    Uint16,
    Int32,
    Uint32,
    Float32,
    Float64,
    Float32x4,
}

impl Element {
    /// In the order of the typed lists' classes.
    pub const ALL: [Element; 10] = {
        use Element::*;
        [Int8, Uint8, Uint8Clamped, Int16, Uint16, Int32, Uint32, Float32, Float64, Float32x4]
    };

    pub fn size(self) -> u64 {
        [1, 1, 1, 2, 2, 4, 4, 4, 8, 16][self as usize]
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Element::Int8 | Element::Int16 | Element::Int32)
    }

    fn decode(self, bytes: &[u8]) -> Value {
        let mut padded = [0; 16];
        padded[..bytes.len()].copy_from_slice(bytes);
        let bits = u128::from_le_bytes(padded) as u64;
        match self {
            Element::Float32 => Value::Double(f32::from_bits(bits as u32).into()),
            Element::Float64 => Value::Double(f64::from_bits(bits)),
            Element::Float32x4 => Value::Quad(padded),
            _ if self.is_signed() => {
                let spare = 64 - 8 * self.size();
                Value::Int((bits << spare) as i64 >> spare)
            }
            _ => Value::Int(bits as i64),
        }
    }

    fn encode(self, value: Value) -> Result<Vec<u8>, Trap> {
        // The bits of a NaN would show which ISA made it.
        let number = || value.number().map(|x| if x.is_nan() { f64::NAN } else { x });
        Ok(match (self, value) {
            (Element::Float32x4, Value::Quad(bytes)) => bytes.to_vec(),
            (Element::Float32x4, _) => trap!("expected a Float32x4"),
            (Element::Float32, _) => (number()? as f32).to_le_bytes().to_vec(),
            (Element::Float64, _) => number()?.to_le_bytes().to_vec(),
            (Element::Uint8Clamped, _) => vec![value.int()?.clamp(0, 255) as u8],
            _ => value.int()?.to_le_bytes()[..self.size() as usize].to_vec(),
        })
    }
}

impl Native {
    pub fn named(name: &str) -> Option<Native> {
        Some(match name {
            "List" => Native::NewList(ClassId::LIST),
            "ImmutableList" => Native::Freeze,
            "Float32x4" => Native::NewQuad,
            "[]" => Native::Index,
            "[]=" => Native::SetIndex,
            "_setUint8" => Native::SetByte,
            "int" => Native::ToInt,
            "double" => Native::ToDouble,
            "float" => Native::ToFloat,
            "maxSmi" => Native::MaxSmi,
            "readCounter" => Native::Patch(Patch::ReadCounter),
            "writeCounter" => Native::Patch(Patch::WriteCounter),
            "retargetCalls" => Native::Patch(Patch::RetargetCalls),
            "rebindCalls" => Native::Patch(Patch::RebindCalls),
            "redirectEntry" => Native::Patch(Patch::RedirectEntry),
            "restoreEntry" => Native::Patch(Patch::RestoreEntry),
            _ => {
                let element = name.strip_prefix("_get")?;
                let named = |known: &Element| format!("{known:?}") == element;
                Native::Load(Element::ALL.into_iter().find(named)?)
            }
        })
    }
}

/// Objects, by handle. Nothing moves while a native runs.
pub(crate) trait Heap {
    type Error: From<Trap>;

    fn word(&self) -> u64;
    fn class(&self, object: u64) -> Result<ClassId, Self::Error>;
    /// Elements in a list or a string.
    fn length(&self, list: u64) -> Result<u64, Self::Error>;
    fn element(&self, list: u64, index: u64) -> Result<Value, Self::Error>;
    fn set_element(&mut self, list: u64, index: u64, value: Value) -> Result<(), Self::Error>;
    fn bytes(&self, list: u64, offset: u64, size: u64) -> Result<Vec<u8>, Self::Error>;
    fn set_bytes(&mut self, list: u64, offset: u64, bytes: &[u8]) -> Result<(), Self::Error>;
    /// An object of nulls or zeros. `length` counts a list's elements or an instance's fields.
    fn allocate(&mut self, class: ClassId, length: u64) -> Result<u64, Self::Error>;

    fn class_of(&self, value: Value) -> Result<ClassId, Self::Error> {
        Ok(match value {
            Value::Null => ClassId::NULL,
            Value::Bool(_) => ClassId::BOOL,
            Value::Int(value) if fits_smi(value, self.word()) => ClassId::SMI,
            Value::Int(_) => ClassId::MINT,
            Value::Double(_) => ClassId::DOUBLE,
            Value::Quad(_) => ClassId::QUAD,
            Value::Object(object) => self.class(object)?,
        })
    }

    fn make_list(&mut self, class: ClassId, elements: &[Value]) -> Result<Value, Self::Error> {
        let list = self.allocate(class, elements.len() as u64)?;
        for (index, &element) in (0..).zip(elements) {
            self.set_element(list, index, element)?;
        }
        Ok(Value::Object(list))
    }

    fn string(&self, value: Value) -> Result<String, Self::Error> {
        match value {
            Value::Object(string) if self.class(string)? == ClassId::STRING => {
                let bytes = self.bytes(string, 0, self.length(string)?)?;
                Ok(String::from_utf8_lossy(&bytes).into_owned())
            }
            _ => trap!("expected a string"),
        }
    }
}

/// Runs any native but a [`Patch`].
pub(crate) fn call<H: Heap>(heap: &mut H, native: Native, arguments: &[Value]) -> Result<Value, H::Error> {
    let index_below = |index: Value, length: u64| match index.int()? {
        index if (0..length as i64).contains(&index) => Ok(index as u64),
        index => Err(Trap(format!("index {index} is outside 0..{length}"))),
    };
    Ok(match (native, arguments) {
        (Native::MaxSmi, _) => Value::Int(max_smi(heap.word())),
        (Native::ToInt, &[Value::Int(value)]) => Value::Int(value),
        (Native::ToInt, [value]) => Value::Int(value.number()? as i64),
        (Native::ToDouble, [value]) => Value::Double(value.number()?),
        (Native::ToFloat, [value]) => Value::Double((value.number()? as f32).into()),
        (Native::NewQuad, lanes) => {
            let lanes = lanes.iter().map(|&lane| Element::Float32.encode(lane));
            Element::Float32x4.decode(&lanes.collect::<Result<Vec<_>, _>>()?.concat())
        }
        (Native::NewList(class), [length]) => match length.int()? {
            length @ 0..=MAX_LENGTH => Value::Object(heap.allocate(class, length as u64)?),
            length => trap!("a list's length is 0 to {MAX_LENGTH}, not {length}"),
        },
        (Native::Freeze, &[Value::Object(list)]) if heap.class(list)? == ClassId::LIST => {
            let elements = (0..heap.length(list)?).map(|index| heap.element(list, index));
            let elements = elements.collect::<Result<Vec<_>, _>>()?;
            heap.make_list(ClassId::IMMUTABLE_LIST, &elements)?
        }
        (Native::Index, &[Value::Quad(bytes), lane]) => {
            Element::Float32.decode(&bytes[4 * index_below(lane, 4)? as usize..][..4])
        }
        (Native::Index, &[Value::Object(list), index]) => {
            let index = index_below(index, heap.length(list)?)?;
            match heap.class(list)? {
                ClassId::STRING => Element::Uint8.decode(&heap.bytes(list, index, 1)?),
                _ => heap.element(list, index)?,
            }
        }
        (Native::SetIndex, &[Value::Object(list), index, value]) => {
            let index = index_below(index, heap.length(list)?)?;
            match heap.class(list)?.element() {
                Some(kind) => heap.set_bytes(list, index * kind.size(), &kind.encode(value)?)?,
                None => heap.set_element(list, index, value)?,
            }
            Value::Null
        }
        (Native::SetByte, &[Value::Object(list), offset, value]) => {
            let offset = index_below(offset, length_in_bytes(heap, list)?)?;
            heap.set_bytes(list, offset, &[value.int()? as u8])?;
            Value::Null
        }
        (Native::Load(kind), &[Value::Object(list), offset]) => {
            let bytes = length_in_bytes(heap, list)?;
            match u64::try_from(offset.int()?) {
                Ok(offset) if offset + kind.size() <= bytes => {
                    kind.decode(&heap.bytes(list, offset, kind.size())?)
                }
                _ => Value::Null,
            }
        }
        _ => trap!("expected a list of fixed length"),
    })
}

fn length_in_bytes<H: Heap>(heap: &H, list: u64) -> Result<u64, H::Error> {
    Ok(heap.length(list)? * heap.class(list)?.element().map_or(1, Element::size))
}

/// A value as a result. Lists show their elements, to a limited depth and length.
pub(crate) fn text<H: Heap>(heap: &H, program: &Program, value: Value) -> Result<String, H::Error> {
    text_within(heap, program, value, &mut 1000, 4)
}

fn text_within<H: Heap>(
    heap: &H,
    program: &Program,
    value: Value,
    elements_left: &mut u64,
    depth: u32,
) -> Result<String, H::Error> {
    Ok(match value {
        Value::Null => "null".to_owned(),
        Value::Bool(value) => value.to_string(),
        Value::Int(value) => value.to_string(),
        Value::Double(value) => format!("{value:?}"),
        Value::Quad(bytes) => {
            let lanes = bytes.as_chunks().0.iter().map(|l| f32::from_le_bytes(*l));
            format!("Float32x4{:?}", lanes.collect::<Vec<_>>())
        }
        Value::Object(object) => match heap.class(object)? {
            ClassId::STRING => heap.string(value)?,
            ClassId::LIST | ClassId::IMMUTABLE_LIST if depth > 0 => {
                let mut parts = Vec::new();
                for index in 0..heap.length(object)? {
                    if *elements_left == 0 {
                        parts.push("...".to_owned());
                        break;
                    }
                    *elements_left -= 1;
                    let element = heap.element(object, index)?;
                    parts.push(text_within(heap, program, element, elements_left, depth - 1)?);
                }
                format!("[{}]", parts.join(", "))
            }
            class => format!("Instance of {}", program.class(class).name),
        },
    })
}
