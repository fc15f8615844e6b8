//! TOML or JSON text to one tree, and that tree to typed values with errors that name the key.

use std::collections::HashSet;
use std::ops::Deref;

use serde::de::{DeserializeOwned, Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::error::{Error, Result, bail};
use crate::{number, text};

/// The version of the case format that this build writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

/// Reads JSON if `name` ends in `.json`, and TOML otherwise.
pub fn parse(name: &str, text: &str) -> Result<Value> {
    if name.to_ascii_lowercase().ends_with(".json") {
        let read = |UniqueKeys| serde_json::from_str(text);
        return serde_json::from_str(text).and_then(read).map_err(Error::new);
    }
    toml::from_str(text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
        Error::new(format_args!("line {line}: {}", error.message().trim_end()))
    })
}

/// Any JSON in which no object has a key twice. A `Value` would keep the last in silence.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UniqueKeys)
    }
}

macro_rules! accept {
    ($($visit:ident($($type:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while let Some(UniqueKeys) = items.next_element()? {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some(key) = entries.next_key::<String>()? {
            if let Some(key) = keys.replace(key) {
                return Err(A::Error::custom(format_args!("duplicate key `{key}`")));
            }
            let UniqueKeys = entries.next_value()?;
        }
        Ok(self)
    }
}

/// A whole file's tree as `T`, unless it is in a newer format.
pub fn deserialize<T: DeserializeOwned>(document: Value) -> Result<T> {
    match document.get("format") {
        _ if !document.is_object() => bail!("it must be a table of keys"),
        Some(format) if *format != FORMAT => {
            bail!("format: this jitrig reads format {FORMAT}, not {format}")
        }
        _ => {}
    }
    serde_path_to_error::deserialize(document).map_err(|error| {
        let (path, cause) = (error.path().to_string(), error.inner().to_string());
        let cause = name_nearest(&cause).unwrap_or(cause);
        Error::new(if path == "." { cause } else { format!("{path}: {cause}") })
    })
}

/// Shortens serde's list of what it expected to the nearest.
fn name_nearest(cause: &str) -> Option<String> {
    let (unknown, expected) = cause.strip_prefix("unknown ")?.rsplit_once("`, expected ")?;
    let (what, name) = unknown.split_once(" `")?;
    let nearest = text::suggestion(name, expected.split('`').skip(1).step_by(2));
    Some(format!("unknown {} `{name}`{nearest}", if what == "field" { "key" } else { "value" }))
}

/// An integer, or a string that holds one; TOML's own stop short of 64 unsigned bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integer(pub i64);

impl<'de> Deserialize<'de> for Integer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        number::parse(&text).map(Integer).map_err(D::Error::custom)
    }
}

/// A list, or its one item alone.
#[derive(Clone, Debug)]
pub struct OneOrMany<T>(Vec<T>);

impl<T> Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(deserializer)? {
            list @ Value::Array(_) => list,
            one => Value::Array(vec![one]),
        };
        serde_json::from_value(items).map(OneOrMany).map_err(D::Error::custom)
    }
}
