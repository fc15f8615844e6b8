//! Lists `StackMapTable`s.

use jitrig_link::ObjectFile;
use jitrig_model::error::Result;
use jitrig_model::listing::{Function, Problem, Record, Summary};

use crate::jvm::Type;
use crate::jvm::class::{self, MethodMaps};

/// Gives the count of methods with code, each of which is checked whether or not it has a table.
pub fn read(
    file: &ObjectFile,
    verify: bool,
    summary: &mut Summary,
    visit: &mut dyn FnMut(Function),
) -> Result<u64> {
    let mut methods = 0;
    let shortest = summary.shortest.get_or_insert(0);
    class::read(&file.bytes, verify, |method| {
        methods += 1;
        summary.functions += u64::from(method.has_table());
        summary.records += method.frames.len() as u64;
        let types = method.frames.iter().flat_map(|frame| frame.locals.iter().chain(&frame.stack));
        summary.roots += types
            .filter(|holds| {
                matches!(holds, Type::Object(_) | Type::UninitializedThis | Type::Uninitialized(_))
            })
            .count() as u64;
        summary.problems += method.problems.len() as u64;
        *shortest += u64::from(method.is_shortest());
        if !verify || !method.problems.is_empty() {
            visit(function(&file.name, method));
        }
    })?;
    Ok(methods)
}

fn function(file: &str, method: &MethodMaps) -> Function {
    let records = method.frames.iter().map(|frame| {
        Record::new(frame.offset.into(), "frame")
            .with("instruction", method.instruction(frame))
            .with("locals", method.type_names(&frame.locals))
            .with("stack", method.type_names(&frame.stack))
    });
    let problems = method
        .problems
        .iter()
        .map(|problem| Problem { offset: problem.offset.map(u64::from), message: problem.message.clone() });
    Function {
        file: file.to_owned(),
        name: method.name(),
        maps: "jvm",
        records: records.collect(),
        code: Vec::new(),
        problems: problems.collect(),
    }
}
