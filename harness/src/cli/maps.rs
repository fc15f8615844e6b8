//! `jitrig maps`.

use std::io::{self, BufWriter};
use std::path::PathBuf;

use clap::Args;
use jitrig_link::ObjectFile;
use jitrig_model::error::Result;
use jitrig_model::listing::Summary;

use super::flags::{Format, printed};
use crate::tools::listing;
use crate::tools::listing::print::{Json, Printer, Text};

#[derive(Args)]
pub(super) struct Maps {
    /// The files to read
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Check the maps against the code without running it, and print only problems
    #[arg(long)]
    verify: bool,
    /// The form of the output
    #[arg(long, ignore_case = true, default_value = "text")]
    format: Format,
}

impl Maps {
    pub fn execute(self) -> Result<u8> {
        let out = BufWriter::new(io::stdout().lock());
        let mut printer: Box<dyn Printer> = match self.format {
            Format::Text => Box::new(Text(out)),
            Format::Json => Box::new(Json::new(out)),
        };
        let (mut summary, mut errors, mut written) = (Summary::default(), Vec::new(), Ok(()));
        let mut print = |function| {
            if written.is_ok() {
                written = printer.function(&function);
            }
        };
        for path in &self.files {
            errors.extend(match ObjectFile::read(path) {
                Ok(file) => listing::read(&file, self.verify, &mut summary, &mut print),
                Err(error) => vec![error],
            });
        }
        printed(written.and_then(|()| printer.finish(&summary, &errors)))?;
        errors.iter().for_each(super::print_error);
        Ok(match (summary.problems, errors.len()) {
            (0, 0) => 0,
            (0, _) => 2,
            _ => 1,
        })
    }
}
