//! `jitrig sites`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::Args;
use jitrig_model::error::{Context, Result, bail};
use jitrig_model::input;
use jitrig_model::text::count;
use jitrig_targets::Isa;
use jitrig_targets::dart::{Dialect, Site, find_sites};
use serde::Serialize;

use super::flags::{Format, printed};

#[derive(Args)]
pub(super) struct Sites {
    /// A file of machine code and nothing else
    #[arg(required_unless_present = "hex")]
    file: Option<PathBuf>,
    /// The code as hexadecimal bytes in memory order, in place of a file
    #[arg(long, value_name = "BYTES", conflicts_with = "file")]
    hex: Option<String>,
    /// arm, arm64 or x86-64
    #[arg(long)]
    isa: Isa,
    /// Whose sequences to look for: dart-2013 or dart-3
    #[arg(long, default_value = "dart-2013", value_parser = dialect)]
    dialect: Dialect,
    /// How to print them
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

fn dialect(name: &str) -> Result<Dialect> {
    match serde_json::from_value(name.to_ascii_lowercase().into()) {
        Ok(dialect) => Ok(dialect),
        Err(_) => bail!("the dialects are dart-2013 and dart-3"),
    }
}

#[derive(Serialize)]
struct Document {
    format: u32,
    sites: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    kind: &'static str,
    start: u64,
    end: u64,
    pool_indices: Vec<u32>,
}

impl Sites {
    pub fn execute(self) -> Result<u8> {
        let code = match &self.file {
            Some(path) => input::read(path, input::MAX_BINARY_BYTES).at(path.display())?,
            None => jitrig_link::hex::parse(self.hex.as_deref().unwrap_or_default()).at("--hex")?,
        };
        let sites = find_sites(self.isa, self.dialect, &code);
        let mut out = BufWriter::new(io::stdout().lock());
        let written = match self.format {
            Format::Text => write_text(&mut out, self.isa, &sites),
            Format::Json => write_json(&mut out, &sites),
        };
        printed(written.and_then(|()| out.flush())).map(|()| 0)
    }
}

fn write_json(out: &mut impl Write, sites: &[Site]) -> io::Result<()> {
    let entries = sites.iter().map(|site| Entry {
        kind: site.kind(),
        start: site.range().start,
        end: site.range().end,
        pool_indices: site.pool_indices(),
    });
    let sites = entries.collect();
    serde_json::to_writer(&mut *out, &Document { format: 1, sites })?;
    writeln!(out)
}

fn write_text(out: &mut impl Write, isa: Isa, sites: &[Site]) -> io::Result<()> {
    let last = sites.last().map_or(0, |site| site.range().end);
    let width = format!("{last:#x}..{last:#x}").len();
    for site in sites {
        let detail = match site {
            Site::PoolLoad(load) => {
                let registers = std::iter::once(load.register).chain(load.second);
                let names: Vec<_> = registers.map(|register| isa.abi().name(register)).collect();
                format!("into {}", names.join(" and "))
            }
            Site::EdgeCounter(counter) if counter.saturates => "saturating".to_owned(),
            Site::EdgeCounter(_) => "wrapping".to_owned(),
            Site::Call(call) => format!("target in slot {}", call.target),
        };
        let range = format!("{:#x}..{:#x}", site.range().start, site.range().end);
        let (kind, slots) = (site.kind(), site.pool_indices());
        writeln!(out, "{range:width$}  {kind:12}  {slots:?}  {detail}")?;
    }
    let totals = ["call", "edge-counter", "pool-load"].map(|kind| {
        let total = sites.iter().filter(|site| site.kind() == kind).count();
        count(total as u64, &kind.replace('-', " "))
    });
    writeln!(out, "{}", totals.join(", "))
}
