//! Prints functions as they are read, since an archive can hold hundreds of thousands.

use std::io::{self, Write};

use jitrig_model::error::Error;
use jitrig_model::listing::{Function, Record, Summary};
use jitrig_model::text::{count, printable};
use serde::Serialize;
use serde_json::Value;

pub(crate) trait Printer {
    fn function(&mut self, function: &Function) -> io::Result<()>;
    fn finish(&mut self, summary: &Summary, errors: &[Error]) -> io::Result<()>;
}

/// Each record stands between the instruction that ends at its offset and the one that starts there.
pub(crate) struct Text<W>(pub W);

impl<W: Write> Printer for Text<W> {
    fn function(&mut self, function: &Function) -> io::Result<()> {
        let Function { file, name, maps, .. } = function;
        let records = function.records.iter().map(|r| (r.offset, record_line(r)));
        let problems = (function.problems.iter())
            .map(|problem| (problem.offset.unwrap_or(0), format!("! problem: {}", problem.message)));
        let code = function.code.iter().map(|line| (line.offset, format!("    {}", line.text)));
        let mut lines: Vec<_> = records.chain(problems).chain(code).collect();
        lines.sort_by_key(|(offset, _)| *offset);

        let heading = format!("{file}: {name} ({maps})");
        writeln!(self.0, "{}", printable(&heading))?;
        for (offset, line) in lines {
            writeln!(self.0, "{:>8}  {}", format!("+{offset:#x}"), printable(&line))?;
        }
        writeln!(self.0)
    }

    fn finish(&mut self, summary: &Summary, _: &[Error]) -> io::Result<()> {
        writeln!(
            self.0,
            "{} with maps, {}, {}",
            count(summary.functions, "function"),
            count(summary.records, "record"),
            count(summary.problems, "problem")
        )?;
        self.0.flush()
    }
}

/// Such as `> statepoint  frame 32; roots sp+8, x19`. Empty fields are left out.
fn record_line(record: &Record) -> String {
    let field = |(name, value): (&String, &Value)| {
        let text = plain(value);
        (!text.is_empty()).then(|| format!("{} {text}", name.replace('_', "-")))
    };
    let fields: Vec<_> = record.fields.iter().filter_map(field).collect();
    format!("> {}  {}", record.kind, fields.join("; "))
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(", "),
        other => other.to_string(),
    }
}

/// One document, with a function on each line.
pub(crate) struct Json<W> {
    out: W,
    is_open: bool,
}

impl<W: Write> Json<W> {
    const OPENING: &str = "{\"format\": 1, \"functions\": [\n";

    pub fn new(out: W) -> Self {
        Json { out, is_open: false }
    }

    fn write(&mut self, before: &str, value: impl Serialize) -> io::Result<()> {
        self.out.write_all(before.as_bytes())?;
        Ok(serde_json::to_writer(&mut self.out, &value)?)
    }
}

impl<W: Write> Printer for Json<W> {
    fn function(&mut self, function: &Function) -> io::Result<()> {
        let was_open = std::mem::replace(&mut self.is_open, true);
        self.write(if was_open { ",\n" } else { Self::OPENING }, function)
    }

    fn finish(&mut self, summary: &Summary, errors: &[Error]) -> io::Result<()> {
        (self.out).write_all(if self.is_open { "\n" } else { Self::OPENING }.as_bytes())?;
        let errors: Vec<_> = errors.iter().map(|error| error.to_string()).collect();
        self.write("], \"errors\": ", errors)?;
        self.write(", \"summary\": ", summary)?;
        writeln!(self.out, "}}")?;
        self.out.flush()
    }
}
