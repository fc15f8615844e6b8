//! Makes cases of the files given to `jitrig check`.

use std::path::PathBuf;

use jitrig_link::ObjectFile;
use jitrig_model::number::Number;
use jitrig_targets::Isa;
use jitrig_vm::runtime::UnknownImports;
use serde_json::{Value, json};

use crate::case::Source;

/// What `check`'s flags say of the call.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub entry: String,
    pub args: Vec<Number>,
    pub expect: Option<Number>,
    pub unknown_imports: Option<UnknownImports>,
    pub runtime: Option<PathBuf>,
}

/// One program for each file that defines the entry, linked with the files of its ISA that do not.
pub(crate) fn cases(paths: &[PathBuf], call: &Call) -> Vec<Source> {
    let names = paths.iter().map(|path| path.display().to_string());
    let survey = |path: &PathBuf| {
        let file = (paths.len() > 1).then(|| ObjectFile::read(path).ok())??;
        jitrig_producers::survey(&file, &call.entry).ok()
    };
    let files: Vec<(String, Option<(Isa, bool)>)> = names.zip(paths.iter().map(survey)).collect();
    let with = |isa: Isa, defines: bool| {
        files.iter().filter(move |(_, file)| *file == Some((isa, defines))).map(|(name, _)| name)
    };
    let program = |(name, file): &(String, Option<(Isa, bool)>)| {
        let linked: Vec<&String> = match *file {
            // Alone, so that its own error is reported.
            None => vec![name],
            Some((isa, true)) => [vec![name], with(isa, false).collect()].concat(),
            Some((isa, false))
                if with(isa, true).next().is_none() && with(isa, false).next() == Some(name) =>
            {
                with(isa, false).collect()
            }
            Some(_) => return None,
        };
        Some(Source::from_document(name, document(&linked, call)))
    };
    files.iter().filter_map(program).collect()
}

fn document(objects: &[&String], call: &Call) -> Value {
    let mut document = json!({
        "format": jitrig_model::document::FORMAT,
        "object": objects,
        "entry": call.entry,
        "args": call.args,
        "expect": { "safepoints": 1 },
    });
    if let Some(path) = &call.runtime {
        document["runtime"] = path.display().to_string().into();
    }
    if let Some(result) = call.expect {
        document["expect"]["result"] = json!(result);
    }
    if let Some(unknown_imports) = call.unknown_imports {
        document["unknown_imports"] = json!(unknown_imports);
    }
    document
}
