//! What must stay the same while a case shrinks.
//!
//! The kind of finding is not enough: removing a root from any map makes a `missing-root`, and
//! removing almost any instruction makes a `crash`.

use jitrig_model::error::{Result, bail};
use jitrig_model::finding::{Finding, Kind};
use serde_json::Value;

use super::asm;
use crate::report::{Run, Status};

pub(crate) struct Symptom {
    /// `None` if jitrig itself went wrong.
    kind: Option<Kind>,
    /// Every kind that the case had. A candidate may add none.
    kinds: Vec<Kind>,
    location: Option<String>,
    /// The message, less what shrinking may change. It tells the causes of one kind apart.
    wording: Option<String>,
    /// Any code at all can fail to give an expected result, so the wrong one is kept.
    result: Option<String>,
    /// The label in an `asm` case where the finding is.
    pub anchor: Option<String>,
}

impl Symptom {
    /// That of the finding that the case expects, or else of its first.
    pub fn of(document: &Value, run: &Run) -> Result<Self> {
        let findings = &run.outcome.findings;
        let is_expected = |f: &&Finding| document["expect"]["finding"] == f.kind.to_string();
        let finding = findings.iter().find(is_expected).or(findings.first());
        let kind = finding.map(|finding| finding.kind);
        // The compiler moves a program's values about as the program shrinks.
        let in_place = finding.filter(|_| document.get("asm").is_some());
        let worded = match (finding, &run.message) {
            (Some(finding), _) => (in_place.is_some() || finding.kind == Kind::Crash).then(|| cause(finding)),
            (None, Some(message)) if message.contains("--timeout") => {
                bail!("a run that the wall clock stopped cannot be shrunk")
            }
            (None, Some(message)) if run.status == Status::Error => Some(wording(message, &[])),
            (None, _) => bail!("there is no finding to keep"),
        };
        let is_stated = kind == Some(Kind::WrongResult) && !document["expect"]["result"].is_null();
        Ok(Symptom {
            kind,
            kinds: findings.iter().map(|finding| finding.kind).collect(),
            location: in_place.and_then(|finding| finding.location.clone()),
            wording: worded,
            result: run.outcome.result.clone().filter(|_| is_stated),
            anchor: None,
        })
    }

    pub fn finding<'a>(&self, run: &'a Run) -> Option<&'a Finding> {
        run.outcome.findings.iter().find(|finding| {
            Some(finding.kind) == self.kind
                && (self.location.is_none() || finding.location == self.location)
                && (self.wording.as_ref()).is_none_or(|kept| *kept == cause(finding))
        })
    }

    /// Whether `run`, of `document`, has this symptom.
    pub fn shows(&self, document: &Value, run: &Run) -> bool {
        let (Some(finding), Some(isa)) = (self.finding(run), run.isa) else {
            let is_same_error = |message: &String| self.wording == Some(wording(message, &[]));
            return self.kind.is_none() && run.message.as_ref().is_some_and(is_same_error);
        };
        (run.outcome.findings.iter()).all(|finding| self.kinds.contains(&finding.kind))
            && (self.result.is_none() || run.outcome.result == self.result)
            && (self.anchor.as_ref()).is_none_or(|label| asm::is_at(document, isa, finding, label))
    }
}

fn cause(finding: &Finding) -> String {
    let user = finding.used_at.as_ref().map(|place| &place.function);
    let functions = Vec::from_iter(finding.function.iter().chain(user));
    wording(&finding.message, &functions)
}

/// The words of `message`, but for `names` and those with a digit, such as addresses.
fn wording(message: &str, names: &[&String]) -> String {
    let words = message.split(|c: char| !c.is_alphanumeric() && !"_.$".contains(c));
    let is_name = |word: &str| names.iter().any(|name| *name == word);
    let stays = |word: &&str| !word.is_empty() && !word.contains(char::is_numeric) && !is_name(word);
    Vec::from_iter(words.filter(stays)).join(" ")
}
