//! Rewrites a failing case's `[expect]` to say what really happens.
//!
//! Invariant: a file is changed only if the new text was run, and passed on all of its ISAs,
//! and the file still holds the text that the new one was made from.

use std::path::Path;
use std::time::Duration;

use jitrig_model::error::{Context, Error, Result, bail};
use jitrig_model::finding::Kind;
use jitrig_model::{document, input, number};
use jitrig_targets::Isa;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item, TableLike};

use super::pool::Job;
use crate::case::{self, Origin, Settings, Source};
use crate::report::{Run, Status, file};

/// One change can uncover the next: a known failure, a result, the patched result, a finding.
const MAX_ROUNDS: u32 = 5;
/// Keys that say more about `finding`, and go with it.
const NARROWING_KEYS: [&str; 3] = ["function", "offset", "location"];

#[derive(Serialize, Deserialize)]
pub(crate) struct Bless {
    pub settings: Settings,
    pub filter: super::cases::Filter,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Rewrite {
    old: String,
    new: String,
}

impl Rewrite {
    /// Gives `false`, and leaves the file alone, if someone has changed it meanwhile.
    pub fn apply(&self, path: &Path) -> Result<bool> {
        let is_unchanged =
            || input::read(path, input::MAX_TEXT_BYTES).is_ok_and(|now| now == self.old.as_bytes());
        file::replace_if(path, |out| out.write_all(self.new.as_bytes()), is_unchanged)
    }
}

impl Job for Bless {
    const NAME: &str = "bless";
    type Input = Source;
    type Step = ();
    type Label = ();
    /// The file's new text if it needs one, or why there can be none.
    type Output = Result<Option<Rewrite>, String>;

    fn source(source: &Source) -> &Source {
        source
    }

    fn plan(&self, source: &Source) -> Vec<()> {
        Vec::from_iter((!self.filter.runs(source, &self.settings).is_empty()).then_some(()))
    }

    fn label(&self, _: &()) {}

    fn perform(&self, source: &Source, _: &()) -> Self::Output {
        self.rewrite(source).map_err(|error| error.to_string())
    }

    fn lost(&self, _: &Source, _: Option<()>, cause: Error) -> Self::Output {
        Err(cause.to_string())
    }

    fn timeout(&self) -> Option<Duration> {
        let runs = (MAX_ROUNDS + 1) * Isa::ALL.len() as u32;
        Some(self.settings.timeout?.saturating_mul(runs))
    }
}

impl Bless {
    fn rewrite(&self, source: &Source) -> Result<Option<Rewrite>> {
        // The file is read once. The run that follows tells of one that cannot be read.
        let read = |path| {
            let text = String::from_utf8(input::read(path, input::MAX_TEXT_BYTES).ok()?).ok()?;
            let document = document::parse(&source.name, input::text(text.as_bytes()).ok()?).ok()?;
            Some((path, text, document))
        };
        let Some((path, text, mut document)) = source.path().and_then(read) else {
            return Ok(None);
        };
        let fails = |run: &Run| run.status == Status::Fail;
        let mut failure =
            case::run(&beside(path, source, document.clone()), &self.settings).into_iter().find(fails);
        if failure.is_none() {
            return Ok(None);
        }
        if document.get("sweep").is_some() {
            bail!("the variants of a sweep share one [expect]");
        }
        let everywhere = Settings { isas: Vec::new(), ..self.settings.clone() };
        let table = |document: &Value| document["expect"].as_object().cloned().unwrap_or_default();
        let old = table(&document);
        for _ in 0..MAX_ROUNDS {
            let Some(run) = failure else { break };
            document["expect"] = amend(table(&document), &run).into();
            let runs = case::run(&beside(path, source, document.clone()), &everywhere);
            if let Some(error) = runs.iter().find(|run| run.status == Status::Error) {
                bail!("{}", error.message.as_deref().unwrap_or_default());
            }
            failure = runs.into_iter().find(fails);
        }
        if failure.is_some() {
            bail!("no one [expect] fits all of its runs");
        }
        let is_json = source.name.to_ascii_lowercase().ends_with(".json");
        let new_text = keeping_line_endings(&text, |text| match is_json {
            true => Ok(format!("{document:#}\n")),
            false => edit_toml(text, &old, &table(&document)),
        })?;
        if document::parse(&source.name, input::text(new_text.as_bytes())?)? != document {
            bail!("its [expect] is written in a way that cannot be edited");
        }
        Ok(Some(Rewrite { old: text, new: new_text }))
    }
}

fn beside(path: &Path, source: &Source, document: Value) -> Source {
    let folder = path.parent().unwrap_or(path).to_owned();
    Source { name: source.name.clone(), origin: Origin::Document { document, folder } }
}

/// The least change to `expect` that could make `run` pass.
fn amend(mut expect: Map<String, Value>, run: &Run) -> Map<String, Value> {
    if let Some(known) = expect.get_mut("known_failure") {
        let is_this_isa = |name: &String| name.parse().ok() == run.isa;
        match known.as_object_mut() {
            Some(reasons) if !reasons.keys().any(is_this_isa) => {}
            Some(reasons) if reasons.len() > 1 => {
                reasons.retain(|name, _| !is_this_isa(name));
                return expect;
            }
            _ => {
                expect.shift_remove("known_failure");
                return expect;
            }
        }
    }
    let outcome = &run.outcome;
    let fault = outcome.findings.first();
    if fault.is_none_or(|fault| fault.kind == Kind::WrongResult) {
        let before = expect.clone();
        expect.retain(|key, _| key != "finding" && !NARROWING_KEYS.contains(&key.as_str()));
        let patched = outcome.details.get("patched").and_then(Value::as_str);
        for (key, result) in [("result", outcome.result.as_deref()), ("patched", patched)] {
            let Some(result) = result else { continue };
            let value = result.parse::<i64>().map_or(result.into(), Value::from);
            let spelt = expect.get(key).and_then(Value::as_str);
            if spelt != Some(result)
                && spelt.and_then(|text| number::parse(text).ok()).is_none_or(|n| value != n)
            {
                expect.insert(key.into(), value);
            }
        }
        if expect != before {
            return expect;
        }
    }
    if let Some(fault) = fault {
        let fields = serde_json::json!(fault);
        expect.insert("finding".into(), fields["kind"].clone());
        expect.retain(|key, value| {
            if NARROWING_KEYS.contains(&key.as_str()) {
                *value = fields[key].clone();
            }
            !value.is_null()
        });
    }
    expect
}

/// Edits `text` with plain line ends and no byte-order mark, and then gives it its own back.
fn keeping_line_endings(text: &str, edit: impl FnOnce(&str) -> Result<String>) -> Result<String> {
    let body = text.trim_start_matches('\u{feff}');
    let mark = &text[..text.len() - body.len()];
    let edited = edit(&body.replace("\r\n", "\n"))?;
    let is_crlf = body.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
    Ok(match is_crlf {
        true => format!("{mark}{}", edited.replace('\n', "\r\n")),
        false => format!("{mark}{edited}"),
    })
}

fn edit_toml(text: &str, old: &Map<String, Value>, new: &Map<String, Value>) -> Result<String> {
    let mut file: DocumentMut = text.parse().map_err(Error::new)?;
    let expect = file.entry("expect").or_insert_with(toml_edit::table);
    let Some(table) = expect.as_table_like_mut() else {
        bail!("`expect` is not a table");
    };
    let orphans = edit_table(table, old, new)?;
    Ok(file.to_string() + &orphans)
}

/// Gives the comments of removed keys that no other key could take.
fn edit_table(
    table: &mut dyn TableLike,
    old: &Map<String, Value>,
    new: &Map<String, Value>,
) -> Result<String> {
    let mut orphans = String::new();
    for (key, value) in new.iter().filter(|&(key, value)| old.get(key) != Some(value)) {
        let item = table.entry(key).or_insert(Item::None);
        if let (Some(inner), Some(Value::Object(old)), Value::Object(new)) =
            (item.as_table_like_mut(), old.get(key), value)
        {
            orphans += &edit_table(inner, old, new)?;
            continue;
        }
        let mut value = match value.as_str() {
            Some(text) => toml_edit::Value::from(text),
            None => value.to_string().parse().at(key)?,
        };
        if let Some(old) = item.as_value() {
            *value.decor_mut() = old.decor().clone();
        }
        *item = value.into();
    }
    for key in Vec::from_iter(table.iter().map(|(key, _)| key.to_owned())) {
        let Some((mut name, item)) = table.get_key_value_mut(&key) else {
            continue;
        };
        let raw = |text: Option<&toml_edit::RawString>| text?.as_str().map(str::to_owned);
        let above = raw(name.leaf_decor().prefix()).unwrap_or_default();
        if new.contains_key(&key) {
            if !orphans.is_empty() {
                name.leaf_decor_mut().set_prefix(std::mem::take(&mut orphans) + &above);
            }
            continue;
        }
        let after = item.as_value().and_then(|value| raw(value.decor().suffix()));
        for comment in above.lines().chain(after.as_deref()).filter(|line| line.contains('#')) {
            orphans += &format!("{}\n", comment.trim());
        }
        table.remove(&key);
    }
    Ok(orphans)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rstest::rstest;

    use super::*;

    const FAILING: &str = "isa = 'x86-64'\nhex = '31 c0 c3'\nexpect.result = 7\n";

    #[rstest]
    #[case::untouched(Some(FAILING), Some("isa = 'x86-64'\nhex = '31 c0 c3'\nexpect.result = 0\n"))]
    #[case::edited(Some("# Saved meanwhile."), Some("# Saved meanwhile."))]
    #[case::deleted(None, None)]
    fn an_edit_made_during_the_run_is_kept(#[case] meanwhile: Option<&str>, #[case] after: Option<&str>) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.toml");
        fs::write(&path, FAILING).unwrap();
        let job = Bless { settings: Settings::default(), filter: Default::default() };
        let rewrite = job.rewrite(&Source::file(&path)).unwrap().unwrap();
        meanwhile.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
        assert_eq!(rewrite.apply(&path).unwrap(), meanwhile == Some(FAILING));
        assert_eq!(fs::read_to_string(&path).ok().as_deref(), after);
        assert_eq!(folder.path().read_dir().unwrap().count(), usize::from(after.is_some()));
    }
}
