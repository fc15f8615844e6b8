//! What the compilers know about their code, as notes for a disassembly.

use std::collections::BTreeMap;

use jitrig_producers::jvm::Type;

use crate::Unit;
use crate::bytecode::Op;
use crate::code::{Code, Purpose};

/// Lines of text, by the address that they go before.
#[derive(Default)]
pub struct Notes(pub BTreeMap<u64, Vec<String>>);

impl Notes {
    pub fn add(&mut self, address: u64, note: String) {
        self.0.entry(address).or_default().push(note);
    }

    pub(super) fn describe(&mut self, unit: &Unit, code: &Code) {
        let (program, function) = (&unit.program, &unit.program.functions[code.function]);
        for (slot, note) in &code.pool_notes {
            self.add(code.entry, format!("pool[{slot}] = {note}"));
        }
        for (format, bytes) in &code.tables {
            self.add(code.entry, format!("{format} table: {}", hex::encode(bytes)));
        }
        for (&address, site) in &code.descriptors {
            if let Some(map) = code.inline_info.as_ref().and_then(|maps| maps.get(&address)) {
                let mut note =
                    if site.purpose == Purpose::Deoptimise { "failed guard" } else { "frames" }.to_owned();
                note += &format!(": {}@{}", function.full_name, map.dex_pc);
                for frame in &map.inlined {
                    let name = &program.functions[frame.method_index as usize].full_name;
                    note += &format!(" > {name}@{} ({})", frame.dex_pc, frame.invoke_type);
                }
                self.add(address, note);
            }
        }
        for frame in code.typed_frames.iter().flat_map(|(frames, _)| frames) {
            let name = |stated: &Type| match *stated {
                Type::Object(0) => "any".to_owned(),
                Type::Object(class) => program.classes[usize::from(class)].name.clone(),
                _ => stated.to_string(),
            };
            let [locals, stack] = [&frame.locals, &frame.stack]
                .map(|types| types.iter().map(name).collect::<Vec<_>>().join(", "));
            self.add(
                code.operations[usize::from(frame.offset)],
                format!("typed frame: [{locals}] / [{stack}]"),
            );
        }
        for (pc, &address) in code.operations.iter().enumerate() {
            let operation = match function.code[pc] {
                Op::Call(site) => format!("Call({})", program.sites[site].selector),
                Op::Returned(_) => "Returned".to_owned(),
                Op::New(class) => format!("New({})", program.class(class).name),
                op => format!("{op:?}"),
            };
            self.add(address, format!("@{pc} {operation}"));
        }
        self.add(code.patch_point, "patch point".to_owned());
        self.add(code.body.end, "patch buffer".to_owned());
        self.add(code.lazy_deopt_jump, "lazy-deopt jump".to_owned());
    }
}
