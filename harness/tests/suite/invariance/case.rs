//! A case as lines that remember where they came from, and its verdict in terms of those lines.

use std::path::Path;

use jitrig::Isa;
use jitrig_targets::{Assembly, CodeAddress, Instruction, assemble, decode_alone};
use toml::{Table, Value};

const BASE: u64 = 0x1000_0000;

#[derive(Clone)]
pub struct Line {
    pub text: String,
    /// The line of the original that this is, or is a part of.
    pub origin: Option<usize>,
}

#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub isa: Isa,
    pub lines: Vec<Line>,
    /// All but `asm`.
    pub keys: Table,
}

#[derive(Debug)]
pub struct Verdict {
    status: String,
    result: String,
    findings: Vec<Finding>,
    /// Only to be shown.
    _message: String,
}

#[derive(Debug)]
struct Finding {
    kind: String,
    location: Option<String>,
    /// `None` in code that a transformation added, and for a finding that has no place.
    line: Option<usize>,
}

impl Verdict {
    pub fn is_fault(&self) -> bool {
        !self.findings.is_empty()
    }

    pub fn agrees_with(&self, original: &Verdict) -> bool {
        // Registers are judged where the outermost function returns, which may now be a wrapper.
        let agrees = |(new, old): (&Finding, &Finding)| {
            let is_at_return = new.kind == "clobbered-register" && new.line.is_none();
            (&new.kind, &new.location) == (&old.kind, &old.location) && (new.line == old.line || is_at_return)
        };
        (&self.status, &self.result, self.findings.len())
            == (&original.status, &original.result, original.findings.len())
            && self.findings.iter().zip(&original.findings).all(agrees)
    }
}

impl Case {
    /// The corpus's cases that have `asm` of their own and make one run.
    pub fn all_in(corpus: &Path) -> Vec<Case> {
        let paths =
            jitrig_corpus::paths().into_iter().filter(|path| path.extension() == Some("toml".as_ref()));
        paths.filter_map(|path| Case::read(corpus, path)).collect()
    }

    fn read(corpus: &Path, name: &Path) -> Option<Case> {
        let path = corpus.join(name);
        let mut keys: Table = std::fs::read_to_string(&path).unwrap().parse().unwrap();
        let asm = keys.remove("asm").filter(|_| !keys.contains_key("sweep"))?;
        // Findings are compared with the original's, and objects are numbered by allocation.
        if let Some(Value::Table(expect)) = keys.get_mut("expect") {
            let is_object = |value: &Value| value.as_str().is_some_and(|text| text.starts_with("object"));
            expect.retain(|key, value| {
                !["finding", "function", "offset", "location"].contains(&key) && !is_object(value)
            });
        }
        keys.iter_mut().for_each(|(_, value)| anchor_paths(value, path.parent().unwrap()));
        let line = |(index, text): (usize, &str)| Line { text: text.into(), origin: Some(index + 1) };
        let lines = asm.as_str()?.lines().enumerate().map(line).collect();
        Some(Case {
            name: name.display().to_string(),
            isa: keys["isa"].as_str()?.parse().unwrap(),
            lines,
            keys,
        })
    }

    fn asm(&self) -> String {
        self.lines.iter().map(|line| format!("{}\n", line.text)).collect()
    }

    pub fn text(&self) -> String {
        let mut keys = self.keys.clone();
        keys.insert("asm".into(), self.asm().into());
        keys.to_string()
    }

    pub fn is_patch(&self) -> bool {
        self.keys.contains_key("patch")
    }

    pub fn entry(&self) -> &str {
        self.keys.get("entry").and_then(Value::as_str).unwrap_or("entry")
    }

    /// Whether the case leans on the sizes of its instructions, or on their addresses.
    pub fn counts_bytes(&self) -> bool {
        let tables = self.keys.values().filter_map(Value::as_array).flatten();
        let mut places = tables.flat_map(|table| ["at", "from", "to"].map(|key| table.get(key))).flatten();
        // A trap's record is at the end of the one instruction that faults.
        let traps = self.keys.get("runtime").is_some_and(|runtime| runtime.get("null_trap").is_some());
        self.is_patch()
            || traps
            || places.any(|place| place.as_str().is_none_or(|place| place.contains(['+', '-'])))
    }

    pub fn assembled(&self) -> Option<Assembly> {
        assemble(self.isa, &self.asm(), BASE, &mut |_| Some(BASE - 0x1000)).ok()
    }

    pub fn is_thumb(&self) -> bool {
        self.assembled().is_some_and(|assembly| assembly.labels.iter().any(|label| label.thumb))
    }

    /// Replaces each line that is one instruction, and no Thumb one, by the lines that `rewrite` gives.
    pub fn rewrite(
        &mut self,
        mut rewrite: impl FnMut(&str, &Instruction) -> Option<String>,
    ) -> Option<usize> {
        let assembly = self.assembled().filter(|_| !self.is_thumb())?;
        let (mut lines, mut rewritten) = (Vec::new(), 0);
        for (index, Line { text, origin }) in self.lines.iter().enumerate() {
            let addresses = Vec::from_iter(assembly.lines.iter().filter(|(_, line)| *line == index + 1));
            let (label, statement) = text.split_at(text.find(": ").map_or(0, |colon| colon + 1));
            let new = match addresses[..] {
                [&(address, _)] => decode_alone(
                    self.isa,
                    &assembly.bytes[(address - BASE) as usize..],
                    CodeAddress::plain(address),
                )
                .and_then(|instruction| rewrite(statement.trim(), &instruction)),
                _ => None,
            };
            rewritten += usize::from(new.is_some());
            let text = new.map_or(text.clone(), |new| format!("{label} {new}"));
            lines.extend(text.split('\n').map(|text| Line { text: text.into(), origin: *origin }));
        }
        self.lines = lines;
        Some(rewritten)
    }

    /// From a run of this case in the JSON report.
    pub fn verdict(&self, run: &serde_json::Value) -> Verdict {
        let text = |value: &serde_json::Value| value.as_str().map(str::to_owned);
        let finding = |finding: &serde_json::Value| Finding {
            kind: text(&finding["kind"]).unwrap(),
            location: text(&finding["location"]),
            line: self.line_of(finding),
        };
        let result = run["result"].to_string();
        Verdict {
            status: text(&run["status"]).unwrap(),
            result: if result.contains("object") { "an object".into() } else { result },
            findings: run["findings"].as_array().into_iter().flatten().map(finding).collect(),
            _message: text(&run["findings"][0]["message"]).or(text(&run["message"])).unwrap_or_default(),
        }
    }

    fn line_of(&self, finding: &serde_json::Value) -> Option<usize> {
        let assembly = self.assembled()?;
        let address = assembly.label(finding["function"].as_str()?)? + finding["offset"].as_u64()?;
        let (_, line) = assembly.lines.iter().rfind(|(start, _)| *start <= address)?;
        self.lines[line - 1].origin
    }
}

/// Makes the paths in a case independent of where it is saved.
fn anchor_paths(value: &mut Value, folder: &Path) {
    match value {
        Value::String(text) if text.contains('.') && folder.join(&*text).is_file() => {
            *text = folder.join(&*text).display().to_string();
        }
        Value::Array(values) => values.iter_mut().for_each(|value| anchor_paths(value, folder)),
        Value::Table(table) => table.iter_mut().for_each(|(_, value)| anchor_paths(value, folder)),
        _ => {}
    }
}
