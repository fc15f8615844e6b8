//! The core library's methods that the optimiser knows by class and name.
//!
//! A fingerprint detects an edit to source whose meaning the optimiser has built in.

use jitrig_model::finding::{Finding, Kind};

use crate::bytecode::{Function, Program};
use crate::faults::{FaultKind, Seeder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Recognised {
    /// Inlined whatever its size and hotness.
    AlwaysInline,
    /// Expanded for each class of receiver, so classes never share its body.
    PolymorphicTarget,
    ListAccess,
}

use Recognised::{AlwaysInline, ListAccess, PolymorphicTarget};

const KNOWN: [(&str, Recognised, u32); 20] = [
    ("_List.get:length", AlwaysInline, 205365598),
    ("_ImmutableList.get:length", AlwaysInline, 205365598),
    ("_TypedList.get:length", AlwaysInline, 205365598),
    ("_GrowableList.get:length", AlwaysInline, 205365598),
    ("_StringBase.get:length", AlwaysInline, 205365598),
    ("ListIterator.moveNext", AlwaysInline, 2008707147),
    ("_GrowableList.get:iterator", AlwaysInline, 1415416067),
    ("_GrowableList.forEach", AlwaysInline, 196387613),
    ("_TypedList._getInt8", PolymorphicTarget, 1744030444),
    ("_TypedList._getUint8", PolymorphicTarget, 197022532),
    ("_TypedList._getInt16", PolymorphicTarget, 398893711),
    ("_TypedList._getUint16", PolymorphicTarget, 1396933793),
    ("_TypedList._getInt32", PolymorphicTarget, 965838427),
    ("_TypedList._getUint32", PolymorphicTarget, 918508447),
    ("_TypedList._getFloat32", PolymorphicTarget, 1453419702),
    ("_TypedList._getFloat64", PolymorphicTarget, 1986207813),
    ("_TypedList._getFloat32x4", PolymorphicTarget, 162625827),
    ("_List.[]", ListAccess, 1905478991),
    ("_List.[]=", ListAccess, 801783565),
    ("_ImmutableList.[]", ListAccess, 1905478991),
];

pub(super) fn recognise(function: &Function) -> Option<Recognised> {
    let row = KNOWN.iter().find(|row| function.in_core && row.0 == function.full_name);
    row.map(|row| row.1)
}

/// Reports every known method that is missing from the core library or has changed.
pub(crate) fn check_fingerprints(program: &Program, seeder: &mut Seeder) -> Result<(), Box<Finding>> {
    let mut changes = Vec::new();
    for (name, _, expected) in KNOWN {
        let mut core = program.functions.iter().take_while(|function| function.in_core);
        let edit = u32::from(seeder.strikes(FaultKind::Fingerprint, name));
        match core.find(|function| function.full_name == name).map(|f| f.fingerprint ^ edit) {
            Some(actual) if actual == expected => {}
            Some(actual) => changes.push((name, format!("{name} has changed: s/{expected}/{actual}/"))),
            None => changes.push((name, format!("{name} is missing"))),
        }
    }
    let Some(&(first, _)) = changes.first() else {
        return Ok(());
    };
    let message = format!("the core library's `{first}` is not the method that the optimiser knows");
    let mut finding = Finding::new(Kind::WrongFingerprint, message)
        .with_help("check that the optimiser still does what the source says, then update its fingerprint");
    finding.function = Some(first.to_owned());
    finding.story = changes.into_iter().map(|(_, change)| change).collect();
    Err(finding.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::language::{CORE_LIBRARY, parse};

    fn changes(from: &str, to: &str) -> Vec<String> {
        assert!(CORE_LIBRARY.contains(from));
        let core = parse(&CORE_LIBRARY.replace(from, to)).unwrap();
        let program = Program::with_core(&core, &Default::default()).unwrap();
        let checked = check_fingerprints(&program, &mut Seeder::default());
        checked.err().map_or(Vec::new(), |finding| finding.story)
    }

    #[test]
    fn an_edit_to_a_known_method_is_reported_but_a_comment_is_not() {
        assert_eq!(changes("return false;", "return  false; // done"), [""; 0]);
        let [edited] = &changes("return false;", "return null;")[..] else { panic!() };
        assert!(edited.starts_with("ListIterator.moveNext has changed: s/"));
        assert_eq!(changes("fn forEach", "fn each"), ["_GrowableList.forEach is missing"]);
    }
}
