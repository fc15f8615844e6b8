//! The lines of a case file that its `asm` stands on.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use jitrig_model::image::Image;
use jitrig_model::input;
use jitrig_model::source::{Lines, SourceLine};
use serde::Deserialize;

use super::{Case, Source};

#[derive(Debug)]
struct AsmLines {
    file: String,
    asm: String,
    /// Each instruction's address and line. They cost a second assembly, so they wait until a place is named.
    rows: OnceLock<Vec<(u64, usize)>>,
}

impl Case {
    /// Lets findings in `asm` name their lines.
    pub(super) fn add_lines(&self, image: &mut Image, source: &Source) {
        if let Some((asm, file)) = self.asm.clone().zip(source.path().and_then(Path::to_str)) {
            image.line_tables.push(Arc::new(AsmLines { file: file.to_owned(), asm, rows: OnceLock::new() }));
        }
    }
}

impl AsmLines {
    /// `None` unless the file is TOML, and the string's lines are the file's own, not made by escapes or a sweep.
    fn read(&self, image: &Image) -> Option<Vec<(u64, usize)>> {
        #[derive(Deserialize)]
        struct Keys {
            asm: toml::Spanned<String>,
        }
        let text = input::read_text(Some(Path::new(&self.file)).filter(|path| path.is_file())?).ok()?;
        let span = toml::from_str::<Keys>(&text).ok()?.asm.span();
        let newlines = |text: &str| text.matches('\n').count();
        let written = text.get(span.clone())?;
        // TOML drops a newline that follows the opening quotes.
        let dropped = usize::from(written.trim_start_matches(['"', '\'']).starts_with(['\r', '\n']));
        if newlines(written) != dropped + newlines(&self.asm) {
            return None;
        }
        let before = newlines(&text[..span.start]) + dropped;
        let rows = jitrig_link::asm::lines(image.isa, &self.asm).ok()?;
        Some(rows.into_iter().map(|(address, line)| (address, before + line)).collect())
    }
}

impl Lines for AsmLines {
    fn at<'a>(&'a self, image: &'a Image, address: u64) -> Option<SourceLine<'a>> {
        let holds = |ranges: &[std::ops::Range<u64>]| ranges.iter().any(|range| range.contains(&address));
        if !holds(&image.code_sections) || holds(&image.declared_data) {
            return None;
        }
        let rows = self.rows.get_or_init(|| self.read(image).unwrap_or_default());
        let &(_, line) = rows[..rows.partition_point(|&(start, _)| start <= address)].last()?;
        Some(SourceLine { file: &self.file, line: line as u64 })
    }
}
