//! `[sweep]`: one case for each combination of some parameters' values.
//!
//! `${name}` is replaced in every string and key before the case is read, so any kind of case can
//! be swept. A string that is nothing but `${name}` becomes the value itself, whatever its type.

use jitrig_model::error::{Context, Result, bail};
use jitrig_model::text::suggestion;
use serde::Deserialize;
use serde_json::{Map, Value};

const MAX_VARIANTS: usize = 10_000;
const MAX_PARAMETERS: usize = 64;
/// The limit on the values of all variants together, and on those filled into one.
const MAX_VALUE_BYTES: usize = 64 << 20;

/// The values of one variant's parameters.
#[derive(Clone, Debug, Default, PartialEq)]
struct Bindings(Vec<(String, Value)>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Span {
    from: i64,
    to: i64,
    step: Option<i64>,
}

/// A case, and the values to fill into it.
pub(crate) struct Sweep {
    template: Value,
    variants: Vec<Bindings>,
}

impl Sweep {
    pub fn of(mut template: Value) -> Result<Self> {
        let variants = take_variants(&mut template)?;
        Ok(Sweep { template, variants })
    }

    /// The case of the variant at `index` in [`Sweep::documents`].
    pub fn document(&self, index: usize) -> Result<Value> {
        self.variants[index].apply(&self.template)
    }

    /// Each variant, with what follows the case's name in a report.
    pub fn documents(&self) -> impl Iterator<Item = (String, Result<Value>)> {
        (self.variants.iter()).map(|values| (values.label(), values.apply(&self.template)))
    }
}

/// Takes `sweep` out of a case and lists its variants. A case without it has one, with no bindings.
fn take_variants(document: &mut Value) -> Result<Vec<Bindings>> {
    let mut variants = vec![Bindings::default()];
    let parameters = match document.as_object_mut().and_then(|case| case.shift_remove("sweep")) {
        None => Map::new(),
        Some(Value::Object(parameters)) => parameters,
        Some(_) => bail!("sweep: expected a table of parameters"),
    };
    if parameters.len() > MAX_PARAMETERS {
        bail!("sweep: there are more than the limit of {MAX_PARAMETERS} parameters");
    }
    let (mut variant_bytes, mut filled_bytes) = (0, 0);
    for (name, values) in parameters {
        let values = values_of(values).at(format_args!("sweep.{name}"))?;
        if variants.len() * values.len() > MAX_VARIANTS {
            bail!("sweep: there are more than the limit of {MAX_VARIANTS} combinations");
        }
        let uses = mentions(document, &name);
        if uses == 0 {
            bail!("sweep.{name}: nothing uses `${{{name}}}`");
        }
        let largest = values.iter().map(|value| value.to_string().len()).max();
        variant_bytes += name.len() + largest.unwrap_or(0);
        filled_bytes += uses * largest.unwrap_or(0);
        if filled_bytes.max(variant_bytes * variants.len() * values.len()) > MAX_VALUE_BYTES {
            let limit = MAX_VALUE_BYTES >> 20;
            bail!("sweep.{name}: its values expand past the limit of {limit} MiB");
        }
        let combined = variants.iter().flat_map(|earlier| {
            let bound = |value: &Value| [&earlier.0[..], &[(name.clone(), value.clone())]].concat();
            values.iter().map(bound).map(Bindings).collect::<Vec<_>>()
        });
        variants = combined.collect();
    }
    Ok(variants)
}

fn values_of(values: Value) -> Result<Vec<Value>> {
    let values = match values {
        Value::Array(list) => list,
        Value::Object(_) => {
            let Span { from, to, step } = Span::deserialize(values).at("in the range")?;
            let Ok(step @ 1..) = usize::try_from(step.unwrap_or(1)) else {
                bail!("`step` must be positive");
            };
            let each = (from..=to).step_by(step).take(MAX_VARIANTS + 1);
            each.map(Value::from).collect()
        }
        _ => bail!("expected a list, or a range such as {{ from = 0, to = 63 }}"),
    };
    if values.is_empty() {
        bail!("there are no values");
    }
    Ok(values)
}

/// How often `value` uses the parameter or a field of it.
fn mentions(value: &Value, name: &str) -> usize {
    let count = |text: &str| {
        let after = text.split("${").skip(1).filter_map(|rest| rest.strip_prefix(name));
        after.filter(|rest| rest.starts_with(['}', '.'])).count()
    };
    match value {
        Value::String(text) => count(text),
        Value::Array(items) => items.iter().map(|item| mentions(item, name)).sum(),
        Value::Object(table) => table.iter().map(|(k, v)| count(k) + mentions(v, name)).sum(),
        _ => 0,
    }
}

impl Bindings {
    /// `[name=value, …]` to follow the case's name, or nothing.
    fn label(&self) -> String {
        let each = self.0.iter().map(|(name, value)| {
            // A row is known by its first field.
            let first = value.as_object().and_then(|row| row.values().next());
            format!("{name}={}", plain(first.unwrap_or(value)))
        });
        match self.0.is_empty() {
            true => String::new(),
            false => format!("[{}]", each.collect::<Vec<_>>().join(", ")),
        }
    }

    /// `document` with the parameters filled in.
    fn apply(&self, document: &Value) -> Result<Value> {
        Ok(match document {
            _ if self.0.is_empty() => document.clone(),
            Value::String(text) => match sole_reference(text) {
                Some(name) => self.get(name)?.clone(),
                None => self.fill(text)?.into(),
            },
            Value::Array(items) => items.iter().map(|item| self.apply(item)).collect::<Result<_>>()?,
            Value::Object(table) => {
                let mut filled = Map::new();
                for (key, value) in table {
                    let value = self.apply(value)?;
                    if !value.is_null() && filled.insert(self.fill(key)?, value).is_some() {
                        bail!("sweep: its values make a duplicate key `{}`", self.fill(key)?);
                    }
                }
                filled.into()
            }
            _ => document.clone(),
        })
    }

    fn fill(&self, mut text: &str) -> Result<String> {
        let mut filled = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let Some((name, after)) = rest.split_once('}') else {
                bail!("sweep: a `${{` is never closed");
            };
            match self.get(name)? {
                Value::Null => bail!("sweep: a row has no value for `${{{name}}}`"),
                value => filled.extend([before, &plain(value)]),
            }
            text = after;
        }
        Ok(filled + text)
    }

    /// A parameter, or a field of one. A field that this row lacks is null, which drops its key.
    fn get(&self, path: &str) -> Result<&Value> {
        let (name, field) = path.split_once('.').map_or((path, None), |(n, f)| (n, Some(f)));
        let Some((_, value)) = self.0.iter().find(|(known, _)| known == name) else {
            let known = self.0.iter().map(|(known, _)| known.as_str());
            bail!("sweep: there is no parameter `{name}`{}", suggestion(name, known));
        };
        Ok(field.map_or(value, |field| &value[field]))
    }
}

fn sole_reference(text: &str) -> Option<&str> {
    let name = text.strip_prefix("${")?.strip_suffix('}')?;
    (!name.contains('}')).then_some(name)
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn expand(document: Value) -> Result<Vec<(String, Value)>> {
        let sweep = Sweep::of(document)?;
        let each = sweep.documents();
        each.map(|(label, document)| Ok((label, document?))).collect()
    }

    #[test]
    fn every_combination_is_filled_into_strings_and_keys() {
        let sweep = json!({ "i": { "from": 0, "to": 8, "step": 8 }, "r": ["x0", "x1"] });
        let variants = expand(json!({ "sweep": sweep, "a": ["${i}"], "${r}": "#${i}" })).unwrap();
        assert_eq!(variants.len(), 4);
        let last = ("[i=8, r=x1]".to_owned(), json!({ "a": [8], "x1": "#8" }));
        assert_eq!(variants[3], last);
    }

    #[test]
    fn a_field_that_a_row_lacks_drops_its_key() {
        let rows = json!([{ "at": 59 }, { "at": 61, "finding": "torn-patch" }]);
        let variants = expand(json!({ "sweep": { "row": rows }, "f": "${row.finding}" })).unwrap();
        assert_eq!(variants[0], ("[row=59]".to_owned(), json!({})));
        assert_eq!(variants[1].1, json!({ "f": "torn-patch" }));
    }

    #[test]
    fn a_case_without_a_sweep_is_left_alone() {
        let document = json!({ "asm": "${x}" });
        assert_eq!(expand(document.clone()).unwrap(), [(String::new(), document)]);
    }

    #[rstest]
    #[case(json!([]), "${i}", "sweep.i: there are no values")]
    #[case(json!([1]), "i", "nothing uses `${i}`")]
    #[case(json!([1]), "${i} ${j}", "no parameter `j`; did you mean `i`?")]
    #[case(json!([1]), "${i} ${", "never closed")]
    #[case(json!({ "from": 0, "to": 1, "step": 0 }), "${i}", "must be positive")]
    #[case(json!({ "from": i64::MIN, "to": i64::MAX }), "${i}", "more than the limit")]
    fn a_bad_sweep_is_refused(#[case] values: Value, #[case] text: &str, #[case] cause: &str) {
        let error = expand(json!({ "sweep": { "i": values }, "asm": text })).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
