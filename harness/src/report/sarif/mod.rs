//! The SARIF 2.1.0 report, for code review. Results wait in a temporary file and not in memory.

mod locations;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use jitrig_model::finding::{Finding, Kind};
use jitrig_model::text::printable;
use serde_json::{Value, json};

use super::shard::stable_hash;
use super::{Run, Status, Totals};
use locations::Artifact;

/// How every report begins.
pub(crate) const START: &str = r#"{"version":"2.1.0","#;
const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
/// The rule for a run that fails other than by a finding.
const UNMET: &str = "unmet-expectation";
const UNMET_ADVICE: (&str, &str) =
    ("A case does not fail as it says it does.", "Mend the code, or update the case's `expect` table.");

pub(crate) struct Sarif {
    results: Spool,
    notifications: Spool,
    /// Those that have a result. `None` is [`UNMET`].
    rules: Vec<Option<Kind>>,
}

/// The elements of a JSON array.
struct Spool {
    file: BufWriter<File>,
    separator: &'static str,
}

/// How much a finding counts.
#[derive(Clone, Copy)]
enum Standing<'a> {
    Error,
    Suspect,
    /// Where that is recorded, in SARIF's word, and why.
    Accepted(&'static str, Option<&'a str>),
}

impl Spool {
    fn new() -> io::Result<Self> {
        Ok(Spool { file: BufWriter::new(tempfile::tempfile()?), separator: "" })
    }

    fn push(&mut self, element: &Value) -> io::Result<()> {
        write!(self.file, "{}\n{element}", std::mem::replace(&mut self.separator, ","))
    }

    fn copy_to(self, out: &mut dyn Write) -> io::Result<()> {
        let mut file = self.file.into_inner()?;
        file.rewind()?;
        io::copy(&mut file, out).map(drop)
    }
}

impl Sarif {
    pub fn new() -> io::Result<Self> {
        Ok(Sarif { results: Spool::new()?, notifications: Spool::new()?, rules: Vec::new() })
    }

    /// A finding that its case expects is no result.
    pub fn add(&mut self, run: &Run, shows_suspects: bool) -> io::Result<()> {
        let artifact = Artifact::of(run);
        let standing = match (&run.known_failure, run.status) {
            (Some(reason), _) => Some(Standing::Accepted("inSource", Some(reason))),
            (None, Status::Fail) => Some(Standing::Error),
            (None, _) => None,
        };
        let mut findings =
            Vec::from_iter(run.outcome.findings.iter().filter_map(|one| Some((one, standing?))));
        if let Some(more) = &run.verification {
            findings
                .extend(more.suspects.iter().filter(|_| shows_suspects).map(|one| (one, Standing::Suspect)));
            let waived = more.waived_findings.iter().filter(|one| shows_suspects || !one.suspect);
            findings.extend(
                waived.map(|one| (&one.finding, Standing::Accepted("external", one.reason.as_deref()))),
            );
            for gap in more.gaps() {
                self.notify(
                    "note",
                    &format!("{}: {} ({})", gap.label(), gap.reason, gap.places()),
                    Some(&artifact),
                )?;
            }
        }
        let mut counts: BTreeMap<_, u64> = BTreeMap::new();
        for (finding, standing) in findings {
            let count = counts.entry((finding.kind, &finding.function)).or_default();
            *count += 1;
            let result = self.finding_result(run, &artifact, finding, standing, *count);
            self.results.push(&result)?;
        }
        match (&run.message, standing) {
            // What `verify` has to say beside its findings is what it could not read.
            (Some(text), Some(standing)) if run.verification.is_none() => {
                let result = self.result(run, None, standing, text, artifact.whole(), "");
                self.results.push(&result)
            }
            (Some(text), _) => {
                self.notify(if run.status.is_trouble() { "error" } else { "note" }, text, Some(&artifact))
            }
            (None, _) => Ok(()),
        }
    }

    /// It is the `nth` of its kind in its function, which outlasts a recompilation as its offset does not.
    fn finding_result(
        &mut self,
        run: &Run,
        artifact: &Artifact,
        finding: &Finding,
        standing: Standing,
        nth: u64,
    ) -> Value {
        let help = finding.help.as_ref().map(|help| format!("\nhelp: {help}")).unwrap_or_default();
        let isa = run.isa.map(|isa| format!(" ({})", isa.name())).unwrap_or_default();
        let member = finding.member.as_ref().map(|member| format!("\nin {member}")).unwrap_or_default();
        let text = format!("{}{isa}{member}{help}", finding.message);
        let identity = format!("{} {nth}", finding.function.as_deref().unwrap_or_default());
        let mut result =
            self.result(run, Some(finding.kind), standing, &text, artifact.fault(finding), &identity);
        for (key, value) in [("offset", json!(finding.offset)), ("location", json!(finding.location))] {
            if !value.is_null() {
                result["properties"][key] = value;
            }
        }
        if let Some(used) = artifact.used(finding) {
            result["relatedLocations"] = json!([used]);
        }
        if let Some(flow) = artifact.code_flow(finding) {
            result["codeFlows"] = json!([flow]);
        }
        result
    }

    fn result(
        &mut self,
        run: &Run,
        kind: Option<Kind>,
        standing: Standing,
        text: &str,
        location: Value,
        identity: &str,
    ) -> Value {
        let index = self.rules.iter().position(|&rule| rule == kind).unwrap_or_else(|| {
            self.rules.push(kind);
            self.rules.len() - 1
        });
        // GitHub ignores suppressions, so an accepted finding has the level that blocks nothing.
        let (level, suppressions) = match standing {
            Standing::Error => ("error", json!([])),
            Standing::Suspect => ("warning", json!([])),
            Standing::Accepted(kind, None) => ("note", json!([{ "kind": kind }])),
            Standing::Accepted(kind, Some(why)) => ("note", json!([{ "kind": kind, "justification": why }])),
        };
        let identity = json!([Artifact::of(run).identity(), run.isa, rule_id(kind), identity]);
        let fingerprint = format!("{:016x}", stable_hash(identity.to_string().as_bytes()));
        let mut fingerprints = json!({ "jitrig/v1": fingerprint });
        // GitHub tells results apart by this alone, and makes it from a line of source.
        if location["physicalLocation"].get("region").is_none() {
            fingerprints["primaryLocationLineHash"] = fingerprint.into();
        }
        let mut properties = json!({ "case": run.case, "isa": run.isa });
        if let Some(replay) = &run.replay {
            properties["replay"] = replay.as_str().into();
        }
        json!({
            "ruleId": rule_id(kind),
            "ruleIndex": index,
            "level": level,
            "message": message(text),
            "locations": [location],
            "partialFingerprints": fingerprints,
            "suppressions": suppressions,
            "properties": properties,
        })
    }

    fn notify(&mut self, level: &str, text: &str, about: Option<&Artifact>) -> io::Result<()> {
        let locations = Vec::from_iter(about.map(Artifact::whole));
        self.notifications.push(&json!({ "level": level, "message": message(text), "locations": locations }))
    }

    /// A `flaw` makes the report no verdict.
    pub fn write(mut self, out: &mut dyn Write, ending: &Totals, flaw: Option<&str>) -> io::Result<()> {
        flaw.iter().try_for_each(|flaw| self.notify("error", flaw, None))?;
        ending.notes.iter().try_for_each(|note| self.notify("note", note, None))?;
        let rules = Vec::from_iter(self.rules.iter().map(|&kind| rule(kind)));
        let tool =
            json!({ "driver": { "name": "jitrig", "version": env!("CARGO_PKG_VERSION"), "rules": rules } });
        write!(out, "{START}\"$schema\":\"{SCHEMA}\",\"runs\":[{{\n\"tool\":{tool},\n\"results\":[")?;
        self.results.copy_to(out)?;
        let code = ending.exit_code();
        let has_checked_all = code != 2 && ending.summary.errors == 0 && flaw.is_none();
        write!(out, "\n],\"invocations\":[{{\"executionSuccessful\":{has_checked_all},\"exitCode\":{code},")?;
        write!(out, "\"toolExecutionNotifications\":[")?;
        self.notifications.copy_to(out)?;
        writeln!(out, "\n]}}]}}]}}")
    }
}

fn rule_id(kind: Option<Kind>) -> String {
    kind.map_or(UNMET.to_owned(), |kind| kind.to_string())
}

fn rule(kind: Option<Kind>) -> Value {
    let (cause, fix) = kind.map_or(UNMET_ADVICE, Kind::advice);
    json!({
        "id": rule_id(kind),
        "shortDescription": { "text": cause },
        "fullDescription": { "text": cause },
        "help": { "text": format!("{cause} {fix}") },
        "defaultConfiguration": { "level": "error" },
    })
}

/// Users' text stays text: SARIF reads `{0}` as a placeholder and `[a](b)` as a link.
fn message(text: &str) -> Value {
    let mut text = printable(text).replace('{', "{{").replace('}', "}}");
    if text.contains("](") {
        text = text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]");
    }
    json!({ "text": text })
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("ldr x0, [sp]", "ldr x0, [sp]")]
    #[case("push {r4}", "push {{r4}}")]
    #[case(r"[a\](1)", r"\[a\\\](1)")]
    fn a_message_has_no_placeholder_or_link(#[case] text: &str, #[case] written: &str) {
        assert_eq!(super::message(text)["text"], written);
    }
}
