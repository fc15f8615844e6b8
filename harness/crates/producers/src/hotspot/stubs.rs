//! What compiled code calls, by the names in the log.

use jitrig_targets::Isa;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stub {
    /// A Java method, not yet linked.
    Method { has_receiver: bool },
    /// C1's stubs save every register, and C2's none.
    Allocator { saves_registers: bool },
    /// Any other entry of the runtime that may collect.
    Runtime { saves_registers: bool },
    /// Resolves a constant, and has the instruction that needs it run again.
    Patcher,
    /// Throws, or leaves the frame to the interpreter.
    Exit { has_map: bool },
    /// Needs no map, and changes no register.
    Barrier,
    /// Needs no map.
    Leaf,
}

const METHODS: [(&str, &str, bool); 3] = [
    ("static_call", "resolve_static_call", false),
    ("optimized virtual_call", "resolve_opt_virtual_call", true),
    ("virtual_call", "resolve_virtual_call", true),
];

/// The callee's name, if the note is of a call.
pub(super) fn callee_in(note: &str) -> Option<&str> {
    match METHODS.iter().find(|(kind, ..)| note.starts_with(kind)) {
        Some(&(_, name, _)) => Some(name),
        None => note.strip_prefix("runtime_call "),
    }
}

impl Stub {
    pub fn named(isa: Isa, name: &str) -> Stub {
        const EXITS: [&str; 8] = [
            "throw_",
            "handle_exception",
            "deoptimize",
            "predicate_failed_trap",
            "UncommonTrapBlob",
            "athrow",
            "rethrow",
            "uncommon_trap",
        ];
        const ALLOCATORS: [&str; 3] = ["new_", "fast_new_", "multianewarray"];
        const C1_SAFEPOINTS: [&str; 3] = ["monitorenter", "counter_overflow", "register_finalizer"];
        if let Some(&(.., has_receiver)) = METHODS.iter().find(|(_, known, _)| *known == name) {
            return Stub::Method { has_receiver };
        }
        // JDK 17 has the first form of each, and JDK 25 the second.
        let of_c1 = name.strip_suffix(" Runtime1 stub").or(name.strip_prefix("C1 Runtime "));
        let of_c2 = name.strip_suffix("_Java").and_then(|rest| rest.strip_prefix('_'));
        let of_c2 = of_c2.or(name.strip_prefix("C2 Runtime "));
        let (bare, saves_registers) = (of_c1.or(of_c2).unwrap_or(name), of_c1.is_some());
        let is_among = |starts: &[&str]| starts.iter().any(|start| bare.starts_with(start));
        match (of_c1, of_c2) {
            _ if is_among(&["unwind_exception", "MacroAssembler::debug"]) => Stub::Exit { has_map: false },
            _ if is_among(&EXITS) => Stub::Exit { has_map: true },
            _ if bare.contains("load_") && bare.contains("barrier") => Stub::Leaf,
            _ if bare.contains("barrier")
                || bare.contains("monitorexit")
                || bare.contains("subtype_check") =>
            {
                Stub::Barrier
            }
            (None, None) => Stub::Leaf,
            _ if is_among(&ALLOCATORS) => Stub::Allocator { saves_registers },
            // Only x86 patches running code. Elsewhere the method is compiled again.
            _ if bare.contains("_patching") && isa == Isa::X86_64 => Stub::Patcher,
            _ if bare.contains("_patching") => Stub::Exit { has_map: true },
            (Some(_), _) if !is_among(&C1_SAFEPOINTS) => Stub::Leaf,
            _ => Stub::Runtime { saves_registers },
        }
    }
}
