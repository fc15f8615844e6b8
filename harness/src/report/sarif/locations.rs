//! SARIF's locations: a line of source where there is one, and else the file that was checked.

use std::collections::BTreeMap;
use std::path::Path;

use jitrig_model::finding::Finding;
use jitrig_model::source::from_root;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::{Run, message};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

/// The case file or the binary of a run.
pub(super) struct Artifact<'a> {
    uri: String,
    /// A sweep's values, as in `[i=3]`.
    variant: &'a str,
}

impl<'a> Artifact<'a> {
    pub fn of(run: &'a Run) -> Self {
        // A file's own name may end as a variant does.
        let (file, variant) = match run.file_and_variant() {
            (_, variant) if !variant.is_empty() && Path::new(&run.case).is_file() => (&run.case[..], ""),
            parts => parts,
        };
        Artifact { uri: uri(file), variant }
    }

    /// The same however the file's path was spelt.
    pub fn identity(&self) -> String {
        format!("{}{}", self.uri, self.variant)
    }

    pub fn whole(&self) -> Value {
        self.location(None, None)
    }

    pub fn fault(&self, finding: &Finding) -> Value {
        let place = finding.function.as_ref().map(|function| match finding.offset {
            Some(offset) => format!("{function}+{offset:#x}"),
            None => function.clone(),
        });
        self.location(place.as_deref(), finding.source.as_deref())
    }

    pub fn used(&self, finding: &Finding) -> Option<Value> {
        let used = finding.used_at.as_ref()?;
        Some(saying(self.location(Some(&used.to_string()), used.source.as_deref()), "it takes effect here"))
    }

    /// A patch's schedule, with a thread for each party; or else the path from the fault to the use.
    pub fn code_flow(&self, finding: &Finding) -> Option<Value> {
        let mut threads: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        for (order, turn) in finding.timeline.iter().enumerate() {
            let location = saying(self.whole(), &format!("{}: {}", turn.who, turn.what));
            threads
                .entry(&turn.who)
                .or_default()
                .push(json!({ "location": location, "executionOrder": order + 1 }));
        }
        if threads.is_empty() {
            threads.insert("thread", Some(self.path(finding)).filter(|steps| !steps.is_empty())?);
        }
        let flows = threads.into_iter().map(|(who, steps)| json!({ "id": who, "locations": steps }));
        Some(json!({ "threadFlows": Vec::from_iter(flows) }))
    }

    fn path(&self, finding: &Finding) -> Vec<Value> {
        let mut steps = Vec::new();
        for line in finding.listing.iter().filter(|line| !line.place.is_empty()) {
            let (importance, text) = match line.note.as_str() {
                "" => ("unimportant", format!("{}: {}", line.place, line.instruction)),
                note => ("essential", format!("{}: {}; {note}", line.place, line.instruction)),
            };
            let location = saying(self.location(Some(&line.place), line.source.as_deref()), &text);
            steps.push(json!({ "location": location, "importance": importance }));
        }
        let used = finding.used_at.as_ref().map(ToString::to_string);
        if !finding.listing.iter().any(|line| Some(&line.place) == used.as_ref()) {
            steps.extend(
                self.used(finding).map(|used| json!({ "location": used, "importance": "essential" })),
            );
        }
        steps
    }

    /// `place` is `function+0xN`, and `source` is `file:line`.
    fn location(&self, place: Option<&str>, source: Option<&str>) -> Value {
        let line = source.and_then(|source| source.rsplit_once(':'));
        let mut physical = match line.map(|(file, line)| (uri(file), line.parse::<u32>())) {
            Some((uri, Ok(line @ 1..))) if !uri.is_empty() => {
                json!({ "artifactLocation": { "uri": uri }, "region": { "startLine": line } })
            }
            _ => json!({ "artifactLocation": { "uri": self.uri } }),
        };
        let Some(place) = place else { return json!({ "physicalLocation": physical }) };
        physical["address"] = json!({ "kind": "instruction", "fullyQualifiedName": place });
        let function = place.rsplit_once("+0x").map_or(place, |(function, _)| function);
        let logical = json!({ "name": function, "fullyQualifiedName": function, "kind": "function" });
        json!({ "physicalLocation": physical, "logicalLocations": [logical] })
    }
}

fn saying(mut location: Value, text: &str) -> Value {
    location["message"] = message(text);
    location
}

/// Relative for a file under the working directory, since a review tool knows only its checkout.
fn uri(path: &str) -> String {
    uri_from(&std::env::current_dir().unwrap_or_default(), path)
}

fn uri_from(root: &Path, path: &str) -> String {
    let path = from_root(root, Path::new(path));
    let scheme = if path.is_relative() { "" } else { "file://" };
    format!("{scheme}{}", percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("./a/../b.o", "b.o")]
    #[case("/top/src/c:d é#%.c", "c%3Ad%20%C3%A9%23%25.c")]
    #[case("../other/a.o", "file:///top/other/a.o")]
    #[case("/top/src2/a.o", "file:///top/src2/a.o")]
    fn a_path_becomes_a_uri(#[case] path: &str, #[case] uri: &str) {
        assert_eq!(uri_from(Path::new("/top/src"), path), uri);
    }

    #[test]
    fn a_source_that_is_no_file_gives_way_to_what_was_checked() {
        let artifact = Artifact { uri: "a.o".into(), variant: "" };
        assert_eq!(artifact.location(None, Some(".:3")), artifact.whole());
    }

    #[rstest]
    #[case("a.toml[i=3]", "a.toml")]
    #[case("[1]/a.toml[load=[x0]]", "%5B1%5D/a.toml")]
    #[case("a[i=3].toml", "a%5Bi%3D3%5D.toml")]
    fn a_variant_is_no_part_of_the_file(#[case] case: &str, #[case] uri: &str) {
        let run = Run::new(case, None, crate::report::Status::Pass, Default::default());
        assert_eq!(Artifact::of(&run).uri, uri);
    }
}
