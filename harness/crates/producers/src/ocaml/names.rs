//! The symbols of a module: a prefix such as `camlTrees__`, and then the name of a part.

/// OCaml 4 and 5.0 have the first. Later releases have a dot, or a dollar where the assembler takes none.
pub(super) const SEPARATORS: [&str; 3] = ["__", ".", "$"];

/// The prefix, if `symbol` is this part of some module.
pub(super) fn prefix_of<'a>(symbol: &'a str, part: &str) -> Option<&'a str> {
    let prefix = symbol.strip_suffix(part).filter(|prefix| prefix.starts_with("caml"))?;
    SEPARATORS.iter().any(|separator| prefix.ends_with(separator)).then_some(prefix)
}
