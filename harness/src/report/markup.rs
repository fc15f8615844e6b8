//! Users' text inside XML and HTML.

use jitrig_model::text::printable;

/// `text` as it may stand in an element or a quoted attribute.
pub(super) fn escape(text: &str) -> String {
    // XML has no way to write control characters or these two, so they are spelt out.
    let legal = printable(text).replace('\u{fffe}', r"\u{fffe}").replace('\u{ffff}', r"\u{ffff}");
    html_escape::encode_quoted_attribute(&legal).into_owned()
}
