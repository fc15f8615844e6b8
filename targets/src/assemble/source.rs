//! Splits a text into statements, and expands macros, repetitions and conditions.

use std::collections::HashMap;
use std::rc::Rc;

use super::AsmError;
use super::expr::split_name;
use super::operands::split;
use super::piece::{Encoded, Refusal, refuse};
use super::reader::Reader;
use crate::Isa;

const MAX_NESTING: usize = 40;
/// The most text that macros and repetitions may expand to, counting a statement as 16 bytes or more.
const MAX_EXPANSION: usize = 64 << 20;

#[derive(Clone)]
struct Statement {
    line: usize,
    text: String,
}

/// Hands every statement of `text` to `reader`.
pub(super) fn feed(text: &str, reader: &mut Reader) -> Result<(), AsmError> {
    let statements = statements(reader.isa, text)?;
    Expander { reader, macros: HashMap::new(), calls: 0, expanded: 0 }.run(&statements, 0)
}

/// Drops comments. A label becomes a statement of its own, which ends in its colon.
fn statements(isa: Isa, text: &str) -> Result<Vec<Statement>, AsmError> {
    let mut all = Vec::new();
    let mut current = String::new();
    let mut open_comment = None;
    for (line, mut rest) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let mut finish = |current: &mut String| {
            if !current.trim().is_empty() {
                all.push(Statement { line, text: current.trim().to_owned() });
            }
            current.clear();
        };
        loop {
            if open_comment.is_some() {
                let Some((_, after)) = rest.split_once("*/") else {
                    break;
                };
                (rest, open_comment) = (after, None);
            }
            let plain = rest.find(['/', '#', '@', ';', ':', '"', '\'']).unwrap_or(rest.len());
            current += &rest[..plain];
            rest = &rest[plain..];
            let mut length = 1;
            match rest.as_bytes() {
                [] | [b'/', b'/', ..] => break,
                [b'#', ..]
                    if isa.target().syntax.comment == Some(b'#') || current.trim_start().is_empty() =>
                {
                    break;
                }
                [b'@', ..] if isa.target().syntax.comment == Some(b'@') && !current.ends_with('\\') => break,
                [b'/', b'*', ..] => {
                    (open_comment, length) = (Some(line), 2);
                    current.push(' ');
                }
                [b';', ..] => finish(&mut current),
                [b':', ..] if is_label(current.trim()) && !starts_modifier(rest) => {
                    current.push(':');
                    finish(&mut current);
                }
                [first, ..] => {
                    if matches!(first, b'"' | b'\'') {
                        length = quoted_length(rest);
                    }
                    current += &rest[..length];
                }
            }
            rest = &rest[length..];
        }
        finish(&mut current);
    }
    match open_comment {
        Some(line) => Err(Refusal::from("this comment has no `*/`").at(line)),
        None => Ok(all),
    }
}

/// Allows for a macro's parameters.
fn is_label(text: &str) -> bool {
    let quoted = text.starts_with('"') && quoted_length(text) == text.len();
    quoted || !text.is_empty() && !text.contains([' ', '\t', ',', '[', '='])
}

fn starts_modifier(text: &str) -> bool {
    text.starts_with(":lower16:") || text.starts_with(":upper16:")
}

/// The length of the string that starts `text`, with its quotes.
pub(super) fn quoted_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut at = 1;
    while at < bytes.len() && bytes[at] != bytes[0] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    bytes.len().min(at + 1)
}

struct Macro {
    /// Names and default values.
    parameters: Vec<(String, String)>,
    body: Vec<Statement>,
}

struct Expander<'a> {
    reader: &'a mut Reader,
    macros: HashMap<String, Rc<Macro>>,
    calls: usize,
    expanded: usize,
}

/// The directive that ends the block which `directive` opens.
fn closer(directive: &str) -> Option<&'static str> {
    match directive {
        ".macro" => Some(".endm"),
        ".rept" | ".irp" => Some(".endr"),
        ".if" | ".ifdef" | ".ifndef" => Some(".endif"),
        _ => None,
    }
}

/// The index of the first `wanted` directive that is in no inner block that `end` closes.
fn find_outer(statements: &[Statement], end: &str, wanted: &[&str]) -> Option<usize> {
    let mut depth = 0;
    statements.iter().position(|statement| {
        let directive = split_name(&statement.text).0.to_ascii_lowercase();
        let found = depth == 0 && wanted.contains(&directive.as_str());
        depth += i32::from(closer(&directive) == Some(end)) - i32::from(directive == end);
        found
    })
}

impl Expander<'_> {
    fn run(&mut self, mut rest: &[Statement], depth: usize) -> Result<(), AsmError> {
        while let Some((statement, after)) = rest.split_first() {
            rest = after;
            let fail = |refusal: Refusal| refusal.within(&statement.text).at(statement.line);
            if depth > 0 {
                self.spend(statement.text.len(), depth).map_err(fail)?;
            }
            let (name, operands) = split_name(&statement.text);
            let name = name.to_ascii_lowercase();
            if let Some(end) = closer(&name) {
                let length = find_outer(rest, end, &[end])
                    .ok_or_else(|| fail(format!("its `{end}` is missing").into()))?;
                let body = &rest[..length];
                rest = &rest[length + 1..];
                self.block(statement, &name, body, depth + 1)?;
            } else if let Some(called) = self.macros.get(&name).filter(|_| !statement.text.ends_with(':')) {
                let called = Rc::clone(called);
                let bindings = self.bind(&called, operands).map_err(fail)?;
                let body = self.substitute(&called.body, &bindings).map_err(fail)?;
                self.run(&body, depth + 1)?;
            } else {
                self.reader.statement(statement.line, &statement.text).map_err(fail)?;
            }
        }
        Ok(())
    }

    fn spend(&mut self, bytes: usize, depth: usize) -> Encoded<()> {
        self.expanded = self.expanded.saturating_add(bytes.max(16));
        if depth > MAX_NESTING {
            refuse!("macros and blocks nest more than {MAX_NESTING} deep");
        }
        if self.expanded > MAX_EXPANSION {
            refuse!(
                "macros and repetitions expand to over {} MiB of text; use .fill or .space",
                MAX_EXPANSION >> 20
            );
        }
        Ok(())
    }

    fn block(
        &mut self,
        head: &Statement,
        directive: &str,
        body: &[Statement],
        depth: usize,
    ) -> Result<(), AsmError> {
        let fail = |refusal: Refusal| refusal.within(&head.text).at(head.line);
        let operands = split_name(&head.text).1.trim();
        let (name, list) = split_name(operands);
        let list = list.trim_start_matches([' ', '\t', ',']);
        // Even a body that is skipped has been searched for its end, and perhaps copied.
        let bytes = body.iter().map(|statement| statement.text.len()).sum();
        self.spend(bytes, depth).map_err(fail)?;
        match directive {
            ".macro" => {
                let parameters = (list.split([',', ' ', '\t']).filter(|text| !text.is_empty()))
                    .map(|text| {
                        let default = text.split_once('=').unwrap_or_default().1;
                        (split_name(text).0.to_owned(), default.to_owned())
                    })
                    .collect();
                let definition = Macro { parameters, body: body.to_vec() };
                self.macros.insert(name.to_ascii_lowercase(), definition.into());
            }
            ".rept" => {
                let count = self.reader.constant(operands).map_err(fail)?;
                let count = usize::try_from(count).map_err(|_| fail("the count is negative".into()))?;
                if count.saturating_mul(16 * body.len()) > MAX_EXPANSION {
                    self.spend(usize::MAX, depth).map_err(fail)?;
                }
                for _ in 0..if body.is_empty() { 0 } else { count } {
                    self.run(body, depth)?;
                }
            }
            ".irp" => {
                for value in split(list).map_err(fail)? {
                    let body = self.substitute(body, &[(name.to_owned(), value.to_owned())]).map_err(fail)?;
                    self.run(&body, depth)?;
                }
            }
            _ => {
                let holds = match directive {
                    ".ifdef" | ".ifndef" => self.reader.defines(name) == (directive == ".ifdef"),
                    _ => self.reader.constant(operands).map_err(fail)? != 0,
                };
                let other = find_outer(body, ".endif", &[".else", ".elseif"]);
                match (holds, body.split_at(other.unwrap_or(body.len()))) {
                    (true, (then, _)) => self.run(then, depth)?,
                    (false, (_, [])) => {}
                    (false, (_, [head, rest @ ..])) if head.text.eq_ignore_ascii_case(".else") => {
                        self.run(rest, depth)?
                    }
                    (false, (_, [head, rest @ ..])) => self.block(head, ".if", rest, depth + 1)?,
                }
            }
        }
        Ok(())
    }

    fn bind(&mut self, called: &Macro, operands: &str) -> Encoded<Vec<(String, String)>> {
        let mut bindings = called.parameters.clone();
        let mut values = split(operands)?;
        if values.len() == 1 && bindings.len() > 1 && !operands.contains(['[', '(', '+', '-', '*']) {
            values = operands.split_whitespace().collect();
        }
        for (index, value) in values.into_iter().enumerate() {
            let by_name = value.split_once('=').and_then(|(name, value)| {
                Some((bindings.iter().position(|(known, _)| known == name.trim())?, value))
            });
            let (index, value) = by_name.unwrap_or((index, value));
            match bindings.get_mut(index) {
                Some(binding) => binding.1 = value.to_owned(),
                None => refuse!("the macro has only {} parameters", called.parameters.len()),
            }
        }
        bindings.push(("@".to_owned(), self.calls.to_string()));
        self.calls += 1;
        Ok(bindings)
    }

    fn substitute(&mut self, body: &[Statement], bindings: &[(String, String)]) -> Encoded<Vec<Statement>> {
        let mut expanded = body.to_vec();
        for statement in &mut expanded {
            let mut parts = statement.text.split('\\');
            let mut text = parts.next().unwrap_or_default().to_owned();
            for part in parts {
                let (name, rest) = part.strip_prefix('@').map_or(split_name(part), |rest| ("@", rest));
                match bindings.iter().find(|(known, _)| known == name) {
                    Some((_, value)) => {
                        self.spend(value.len(), 0)?;
                        text.extend([value, rest]);
                    }
                    None if part.starts_with("()") => text += &part[2..],
                    None => text.extend(["\\", part]),
                }
            }
            statement.text = text.trim().to_owned();
        }
        expanded.retain(|statement| !statement.text.is_empty());
        Ok(expanded)
    }
}
