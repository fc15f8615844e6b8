//! Small helpers for messages.

/// `"; did you mean `NAME`?"` for the known name nearest to `unknown`, or nothing if none is known.
pub fn suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let unknown: String = unknown.to_lowercase().chars().take(200).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&unknown, &name.to_lowercase());
    let nearest = known.into_iter().map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, name)| format!("; did you mean `{name}`?")).unwrap_or_default()
}

/// `text` with control characters spelt out, so that it stays text on a terminal.
pub fn printable(text: &str) -> String {
    spelling_out(text, |c| c.is_control() && c != '\n' && c != '\t')
}

/// [`printable`], and on one line.
pub fn one_line(text: &str) -> String {
    spelling_out(text, char::is_control)
}

fn spelling_out(text: &str, is_spelt: impl Fn(char) -> bool) -> String {
    let (mut shown, mut done) = (String::with_capacity(text.len()), 0);
    for (at, control) in text.match_indices(is_spelt) {
        shown.push_str(&text[done..at]);
        shown.extend(control.escape_default());
        done = at + control.len();
    }
    shown + &text[done..]
}

/// `"1 visit"`, `"2 visits"`.
pub fn count(n: u64, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}
