//! Smaller versions of an `asm` case: fewer lines, safepoints, roots and steps.
//!
//! Text is assembled here only after a worker has survived assembling it.

use std::collections::{BTreeMap, BTreeSet};

use jitrig_model::error::Result;
use jitrig_model::finding::{Finding, Kind};
use jitrig_model::image::Image;
use jitrig_targets::Isa;
use serde_json::Value;

use super::{Countdown, Pass, run_lengths};

pub(super) fn passes(lines: usize, steps: usize) -> Vec<Pass> {
    let runs = run_lengths(lines).map(|length| edit(move |lines, countdown| countdown.remove(lines, length)));
    // A call goes only with its label, and a push with its pop, wherever they start.
    let windows = [2, 3, 4].map(|length| {
        edit(move |lines, countdown| {
            if let Some(start) = countdown.among(lines.windows(length).len()) {
                lines.drain(start..start + length);
            }
        })
    });
    let maps = [Box::new(without_part_of_a_map) as Pass];
    let steps = run_lengths(steps)
        .map(|length| Box::new(move |document: &Value, n| without_steps(document, n, length)) as Pass);
    steps.chain(runs).chain(maps).chain(windows).collect()
}

/// A pass that changes the lines, and drops the safepoints whose labels went.
fn edit(change: impl Fn(&mut Vec<&str>, &mut Countdown) + 'static) -> Pass {
    Box::new(move |document, n| {
        let (before, mut countdown) = (text(document), Countdown(Some(n)));
        let mut lines = Vec::from_iter(before.lines());
        change(&mut lines, &mut countdown);
        let after = countdown.has_ended().then(|| lines.join("\n") + "\n")?;
        let gone = &BTreeSet::from_iter(words(before)) - &BTreeSet::from_iter(words(&after));
        let mut candidate = document.clone();
        // Code can run without the entry's label, but is hard to read without it.
        if gone.contains(document["entry"].as_str().unwrap_or("entry")) {
            return Some(candidate);
        }
        if let Some(Value::Array(records)) = candidate.get_mut("safepoint") {
            records.retain(|record| {
                let label = words(record["at"].as_str().unwrap_or_default()).next();
                label.is_none_or(|label| !gone.contains(label))
            });
        }
        candidate["asm"] = after.as_str().into();
        Some(candidate)
    })
}

fn without_steps(document: &Value, n: usize, length: usize) -> Option<Value> {
    let (mut candidate, mut countdown) = (document.clone(), Countdown(Some(n)));
    countdown.remove(candidate.pointer_mut("/patch/steps")?.as_array_mut()?, length);
    countdown.has_ended().then_some(candidate)
}

fn without_part_of_a_map(document: &Value, n: usize) -> Option<Value> {
    let (mut candidate, mut countdown) = (document.clone(), Countdown(Some(n)));
    let records = candidate.get_mut("safepoint")?.as_array_mut()?;
    countdown.remove(records, 1);
    for record in records {
        if let Some(Value::Object(pairs)) = record.get_mut("derived")
            && let Some(pair) = countdown.among(pairs.len())
        {
            let pointer = pairs.keys().nth(pair)?.clone();
            pairs.shift_remove(&pointer);
        }
        if let Some(Value::Array(roots)) = record.get_mut("roots") {
            countdown.remove(roots, 1);
        }
    }
    countdown.has_ended().then_some(candidate)
}

fn text(document: &Value) -> &str {
    document["asm"].as_str().unwrap_or_default()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"_.$".contains(c)).filter(|word| !word.is_empty())
}

fn image(document: &Value, isa: Isa) -> Result<Image> {
    let entries =
        [&document["entry"], &document["patch"]["function"], &document["patch"]["rival"]["function"]];
    let entries = Vec::from_iter(entries.into_iter().filter_map(Value::as_str));
    jitrig_link::asm::load(isa, text(document), &entries)
}

fn address(image: &Image, finding: &Finding) -> Option<u64> {
    Some(image.symbols.named(finding.function.as_ref()?)?.address + finding.offset?)
}

pub(super) fn is_at(document: &Value, isa: Isa, finding: &Finding, label: &str) -> bool {
    image(document, isa).is_ok_and(|image| {
        let label = image.symbols.named(label);
        label.is_some_and(|label| Some(label.address) == address(&image, finding))
    })
}

/// The case with a label at each safepoint and at the finding, since a place such as `entry+24`
/// would be wrong once a line had gone. Also gives the finding's label.
pub(super) fn with_labels(
    document: &Value,
    isa: Isa,
    finding: Option<&Finding>,
) -> Result<(Value, Option<String>)> {
    let (image, source) = (image(document, isa)?, text(document));
    let line_at = BTreeMap::from_iter(jitrig_link::asm::lines(isa, source)?);
    let mut labels = BTreeMap::from_iter(image.symbols.iter().map(|s| (s.address, s.name.clone())));
    let mut lines = Vec::from_iter(source.lines().map(|line| format!("{line}\n")));
    let mut label_at = |address: u64, stem: &str| {
        if let Some(label) = labels.get(&address) {
            return Some(label.clone());
        }
        let line = *line_at.get(&address)?;
        let mut label = format!("{stem}_{line}");
        while image.symbols.named(&label).is_some() {
            label.push('_');
        }
        lines.get_mut(line.checked_sub(1)?)?.insert_str(0, &format!("{label}:\n"));
        labels.insert(address, label.clone());
        Some(label)
    };
    // Where a budget runs out is chance.
    let placed = finding.filter(|finding| finding.kind != Kind::Timeout);
    let anchor = placed.and_then(|finding| label_at(address(&image, finding)?, "fault"));
    let mut labelled = document.clone();
    let records = labelled.get_mut("safepoint").and_then(Value::as_array_mut);
    for record in records.into_iter().flatten() {
        let place = record["at"].as_str().filter(|place| image.symbols.named(place).is_none());
        let address = place.and_then(|place| image.symbols.place(place).ok());
        if let Some(label) = address.and_then(|address| label_at(address, "safepoint")) {
            record["at"] = label.into();
        }
    }
    labelled["asm"] = lines.concat().into();
    Ok((labelled, anchor))
}
