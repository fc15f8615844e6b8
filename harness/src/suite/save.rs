//! Writes a failing run as a case that fails the same way anywhere.

use std::path::{Path, PathBuf};

use jitrig_model::error::{Context, Result};
use serde_json::Value;

use crate::case::{PATH_KEYS, Settings, Source};
use crate::report::shard::stable_hash;
use crate::report::{Run, file};

/// Leaves room for a hash and an ending within a file name's 255 bytes.
const MAX_STEM_CHARS: usize = 50;

/// Saves `document`, a case of `source` with no sweep, in `folder` with the files that it names.
pub(crate) fn save(
    folder: &Path,
    source: &Source,
    mut document: Value,
    run: &Run,
    settings: &Settings,
) -> Result<PathBuf> {
    gather(folder, source, &mut document)?;
    pin(&mut document, run, settings);
    let file = run.case.rsplit('/').next().unwrap_or_default();
    let file = [".toml", ".json"].iter().fold(file.to_owned(), |file, end| file.replace(end, ""));
    let (stem, isa) = (safe_name(&file).replace('.', "-"), run.isa.map_or("", |isa| isa.name()));
    let stem = if stem.ends_with(isa) { stem } else { format!("{stem}-{isa}") };
    create_unique(folder, &stem, ".toml", to_toml(&document)?.as_bytes())
}

/// Copies the files that `document` names into `folder`, and points it at the copies.
pub(crate) fn gather(folder: &Path, source: &Source, document: &mut Value) -> Result<()> {
    for key in PATH_KEYS {
        match document.pointer_mut(key) {
            Some(Value::Array(paths)) => {
                (paths.iter_mut()).try_for_each(|path| copy(folder, source, path))?
            }
            Some(path) => copy(folder, source, path)?,
            None => {}
        }
    }
    Ok(())
}

/// A case as a file's text.
pub(crate) fn to_toml(document: &Value) -> Result<String> {
    fn convert(value: &Value) -> Option<toml::Value> {
        Some(match value {
            Value::Null => return None,
            // TOML's integers are signed; a case reads larger ones from strings.
            Value::Number(number) if number.is_u64() && !number.is_i64() => number.to_string().into(),
            Value::Array(items) => Vec::from_iter(items.iter().filter_map(convert)).into(),
            Value::Object(table) => {
                let entry = |(key, value): (&String, _)| Some((key.clone(), convert(value)?));
                toml::Table::from_iter(table.iter().filter_map(entry)).into()
            }
            plain => toml::Value::try_from(plain).ok()?,
        })
    }
    toml::to_string(&convert(document)).at("cannot write the case as TOML")
}

/// Puts what the command line said into the case.
pub(crate) fn pin(document: &mut Value, run: &Run, settings: &Settings) {
    let Settings { isas: _, timeout: _, also_verifies: _, gc, budget, seed, jit } = settings;
    if document.get("program").is_some() {
        let flags = serde_json::json!(jit);
        for key in ["maps", "tier", "deopt"] {
            if document.pointer(&format!("/jit/{key}")).is_none() && !flags[key].is_null() {
                document["jit"][key] = flags[key].clone();
            }
        }
    }
    let mut pinned = serde_json::json!({ "isa": run.isa, "budget": budget });
    match (document.get_mut("sequence"), seed) {
        (Some(sequence), Some(seed)) => sequence["seed"] = (*seed).into(),
        (Some(_), None) => {}
        (None, _) => pinned["gc"] = serde_json::json!(gc),
    }
    for (key, value) in pinned.as_object().into_iter().flatten() {
        if !value.is_null() {
            document[key] = value.clone();
        }
    }
}

/// Copies the file at `path` into the folder, and points `path` at the copy.
fn copy(folder: &Path, source: &Source, path: &mut Value) -> Result<()> {
    let Value::String(path) = path else {
        return Ok(());
    };
    let bytes = source.read(path)?.bytes;
    let name = safe_name(path.rsplit('/').next().unwrap_or_default());
    let (stem, ending) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    let stem = format!("{}-{:08x}", stem.trim_end_matches(".runtime"), stable_hash(&bytes) as u32);
    // This keeps a runtime file from being taken for a case.
    let ending = match ending.to_lowercase().as_str() {
        ".toml" | ".json" => format!(".runtime{ending}"),
        _ => ending.to_owned(),
    };
    let copy = create_unique(folder, &stem, &ending, &bytes)?;
    *path = copy.file_name().unwrap_or_default().display().to_string();
    Ok(())
}

fn safe_name(name: &str) -> String {
    let is_safe = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    let words = Vec::from_iter(name.split(|c| !is_safe(c)).filter(|word| !word.is_empty()));
    let name = words.join("-");
    let name = name.trim_start_matches(['.', '-']).chars();
    Some(String::from_iter(name.take(MAX_STEM_CHARS)))
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "case".into())
}

/// Writes `STEM.END`, or if another file has that name, `STEM-HASH.END`.
pub(crate) fn create_unique(folder: &Path, stem: &str, ending: &str, bytes: &[u8]) -> Result<PathBuf> {
    let (hash, mut attempt) = (stable_hash(bytes) as u32, 0);
    loop {
        let path = folder.join(match attempt {
            0 => format!("{stem}{ending}"),
            _ => format!("{stem}-{:08x}{ending}", hash.wrapping_add(attempt - 1)),
        });
        if file::create(&path, bytes)? {
            return Ok(path);
        }
        attempt += 1;
    }
}
