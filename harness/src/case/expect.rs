//! A case's `[expect]` table, and the verdict on a run.

use jitrig_model::document::Integer;
use jitrig_model::error::{Error, Result, bail};
use jitrig_model::finding::{Finding, Kind, Outcome};
use jitrig_model::image::Image;
use jitrig_model::number;
use jitrig_model::number::Number;
use jitrig_targets::Isa;
use serde::Deserialize;
use serde_json::Value;

use super::runs::KnownFailure;
use crate::report::{Run, Status};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expect {
    pub result: Option<Literal>,
    /// The result after a patch.
    pub patched: Option<Literal>,
    /// What a thread may also return while a patch lands.
    #[serde(default)]
    pub during: Vec<Literal>,
    pub finding: Option<Kind>,
    /// These three narrow `finding` down.
    function: Option<String>,
    offset: Option<Integer>,
    location: Option<String>,
    /// The run is an error if it reaches fewer safepoints.
    #[serde(default)]
    safepoints: u64,
    pub known_failure: Option<KnownFailure>,
}

/// A result as a case writes it: a number, a boolean or a string.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Literal(pub String);

impl TryFrom<Value> for Literal {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self> {
        match value {
            Value::String(text) => Ok(Literal(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Literal(value.to_string())),
            _ => bail!("a result is a number, a boolean or a string"),
        }
    }
}

impl Literal {
    /// As a run reports a word of that value: signed, however the case spells it.
    pub fn as_word(&self, image: &Image) -> Result<String> {
        if self.0.starts_with("object ") || self.0.starts_with("a call of ") {
            return Ok(self.0.clone());
        }
        Ok(match self.0.parse()? {
            Number::Int(value) => image.isa.abi().signed(image.word_for(value)?).to_string(),
            double => double.to_string(),
        })
    }
}

impl Expect {
    pub fn is_of_a_double(&self) -> bool {
        [&self.result, &self.patched]
            .into_iter()
            .flatten()
            .any(|result| matches!(result.0.parse(), Ok(Number::Double(_))))
    }

    fn is_met_by(&self, finding: &Finding) -> bool {
        self.finding == Some(finding.kind)
            && self.function.as_ref().is_none_or(|function| finding.function.as_ref() == Some(function))
            && self.offset.is_none_or(|offset| finding.offset == Some(offset.0 as u64))
            && self.location.as_ref().is_none_or(|location| {
                finding.location.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(location))
            })
    }

    /// A note for each key that cannot change the verdict on a run of a case with these `isas`.
    pub fn idle_keys(&self, isas: &[Isa], has_patch: bool, outcome: &Outcome) -> Vec<String> {
        const NARROWS: &str = "it narrows `finding` down, and there is none";
        const FOUND: &str = "a case with `finding` is judged by that alone";
        let expects_finding = self.finding.is_some();
        let is_overruled = self.finding.is_some_and(|kind| kind != Kind::WrongResult)
            && outcome.findings.iter().any(|finding| finding.kind == Kind::WrongResult);
        let names_other_isa = matches!(&self.known_failure, Some(KnownFailure::On(reasons))
            if reasons.keys().any(|isa| !isas.contains(isa)));
        let differs = |stated: &Option<Literal>, found: Option<&str>| {
            let number = |text: &str| number::parse(text).ok();
            stated.as_ref().zip(found).is_some_and(|(Literal(stated), found)| {
                stated != found && number(stated).is_none_or(|stated| Some(stated) != number(found))
            })
        };
        let patched = outcome.details.get("patched").and_then(Value::as_str);
        let keys = [
            ("function", self.function.is_some() && !expects_finding, NARROWS),
            ("offset", self.offset.is_some() && !expects_finding, NARROWS),
            ("location", self.location.is_some() && !expects_finding, NARROWS),
            ("safepoints", self.safepoints > 0 && expects_finding, FOUND),
            ("result", is_overruled && differs(&self.result, outcome.result.as_deref()), FOUND),
            ("patched", is_overruled && differs(&self.patched, patched), FOUND),
            ("patched", self.patched.is_some() && !has_patch, "the case has no `[patch]`"),
            ("known_failure", names_other_isa, "it is for an ISA that the case does not run on"),
        ];
        let idle = keys.into_iter().filter(|&(_, is_idle, _)| is_idle);
        idle.map(|(key, _, why)| format!("`expect.{key}` has no effect: {why}")).collect()
    }

    /// `needs_maps` if the run has checked nothing unless it has reached a safepoint.
    pub fn judge(&self, name: &str, isa: Isa, needs_maps: bool, outcome: Outcome) -> Run {
        let coverage = &outcome.safepoints;
        let (status, message) = match self.finding {
            Some(_) if outcome.findings.iter().any(|finding| self.is_met_by(finding)) => (Status::Pass, None),
            Some(kind) => {
                let function = self.function.as_ref().map(|function| format!(" in `{function}`"));
                let offset = self.offset.map(|offset| format!(" at offset {:#x}", offset.0));
                let location = self.location.as_ref().map(|location| format!(" for {location}"));
                let details: String = [function, offset, location].into_iter().flatten().collect();
                (Status::Fail, Some(format!("expected a finding of {kind}{details}, and there is none")))
            }
            None if !outcome.findings.is_empty() => (Status::Fail, None),
            None if coverage.reached < self.safepoints.max(needs_maps.into()) => {
                let unless = if self.safepoints == 0 { " and no result is expected" } else { "" };
                let cause = match coverage {
                    _ if coverage.total == 0 => {
                        format!("there are no stack maps in it{unless}, so nothing was checked")
                    }
                    _ if coverage.reached == 0 => {
                        format!(
                            "the run reached no safepoint of {}{unless}, so nothing was checked",
                            coverage.total
                        )
                    }
                    _ => format!(
                        "the run reached {} safepoints, and must reach {}",
                        coverage.reached, self.safepoints
                    ),
                };
                (Status::Error, Some(format!("{name}: {cause}")))
            }
            None => (Status::Pass, None),
        };
        Run { message, ..Run::new(name, Some(isa), status, outcome) }
    }
}
