//! What a compiler or a runtime knows of its code, for a check that does not run it.

use std::collections::BTreeMap;
use std::ops::Range;

use jitrig_targets::{Reg, RegSet};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::image::Image;
use crate::reference::Tagging;
use crate::signature::{self, Role, Signature, Type};
use crate::stack_map::Location;
use crate::typing::Typing;

/// How sure something is, and so what a finding that rests on it counts as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    #[default]
    None,
    Suspect,
    Error,
}

/// What shows that a value is a reference. An allocator's result always is one.
#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    /// An earlier map listed it.
    pub listed_before: Level,
    /// A later map lists it, or any map lists a copy.
    pub listed_elsewhere: Level,
    /// A function that it is passed to lists that argument.
    pub listed_by_callee: Level,
    /// A field of it is read or written.
    pub dereferenced: Level,
    /// It is added to the heap's base, or the base is taken from it.
    pub converted: Level,
    /// It is loaded from a slot of four bytes.
    pub narrow_slot: Level,
    /// The caller passes, or the callee returns, what it knows to be a reference.
    pub handed_over: Level,
    /// It is any argument or result.
    pub received: Level,
    /// The most that an omission counts as if the value is only tested or computed with.
    pub merely_read: Level,
}

impl Evidence {
    /// For maps that list references and nothing else, in code that also has other pointers.
    pub const TYPED: Evidence = Evidence {
        listed_before: Level::Error,
        listed_elsewhere: Level::Error,
        listed_by_callee: Level::Error,
        dereferenced: Level::None,
        converted: Level::Error,
        narrow_slot: Level::None,
        handed_over: Level::Error,
        received: Level::None,
        merely_read: Level::None,
    };

    /// For maps that also list tagged integers, which the compiler may omit where it knows the type.
    pub const TAGGED: Evidence = Evidence {
        listed_before: Level::Error,
        listed_elsewhere: Level::Suspect,
        listed_by_callee: Level::None,
        dereferenced: Level::None,
        converted: Level::Error,
        narrow_slot: Level::None,
        handed_over: Level::Suspect,
        received: Level::None,
        merely_read: Level::Suspect,
    };

    /// For maps that list every live word that came tagged, whatever the compiler knows of its type.
    pub const EXHAUSTIVE: Evidence = Evidence {
        listed_before: Level::Error,
        listed_elsewhere: Level::Error,
        listed_by_callee: Level::Error,
        dereferenced: Level::None,
        converted: Level::Error,
        narrow_slot: Level::None,
        handed_over: Level::Error,
        received: Level::Error,
        merely_read: Level::Error,
    };
}

/// What a function does with an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Integer,
    /// It needs the current address, if this is a reference.
    Value,
    /// It reads or writes memory there.
    Address,
}

/// What a function leaves in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    NewObject,
    Integer,
    Anything,
    /// That of its caller, which it restores after growing the stack.
    ReturnAddress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Returns,
    Never,
    /// It goes on in the innermost handler.
    Throws,
}

/// A function whose code is not analysed.
#[derive(Clone, Debug)]
pub struct Callee {
    /// Those in registers, or `None` if they are not known.
    pub arguments: Option<Vec<(Reg, Argument)>>,
    pub results: Vec<(Reg, Holds)>,
    pub ending: Ending,
    /// The registers that outlast it.
    pub keeps: RegSet,
    pub collects: Level,
}

impl Callee {
    pub fn of(signature: &Signature) -> Callee {
        let argument = |argument: &signature::Argument| match (argument.at, argument.holds) {
            (Location::Memory { .. }, _) | (_, Type::Double) => None,
            (Location::Register(reg), Type::Int) => Some((reg, Argument::Integer)),
            (Location::Register(reg), Type::Ref | Type::Any) => Some((reg, Argument::Value)),
        };
        let result = |&(reg, holds): &(Reg, Type)| match holds {
            Type::Ref if signature.role == Role::Safepoint => (reg, Holds::NewObject),
            Type::Ref | Type::Any => (reg, Holds::Anything),
            Type::Int | Type::Double => (reg, Holds::Integer),
        };
        Callee {
            arguments: Some(signature.args.iter().filter_map(argument).collect()),
            results: signature.results.iter().map(result).collect(),
            ending: match signature.role {
                Role::Throws => Ending::Throws,
                Role::NeverReturns | Role::LastSafepoint => Ending::Never,
                _ => Ending::Returns,
            },
            keeps: (RegSet::GENERAL | RegSet::LANES).minus(signature.clobbers),
            collects: match signature.role {
                Role::Safepoint | Role::LastSafepoint => Level::Error,
                _ => Level::None,
            },
        }
    }
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub evidence: Evidence,
    pub tagging: Tagging,
    pub typing: Option<Typing>,
    /// The registers that pass arguments, in order.
    pub arguments: Vec<Reg>,
    /// How many of them every indirect call passes.
    pub indirect_arguments: usize,
    /// Whether what a caller pops after a call was an argument that its own map has to list.
    pub caller_lists_arguments: bool,
    /// Whether no caller's map lists the arguments that it has put on the stack.
    pub callee_lists_arguments: bool,
    /// The instructions that may hand over to the runtime in place of running, as when they fault,
    /// and where the function may then go on.
    pub diversions: FxHashMap<u64, Vec<u64>>,
    /// The functions in which an entry from an unknown place is a handler, which only safepoints lead to.
    pub catching: FxHashSet<u64>,
    /// The registers that pass a result.
    pub results: Vec<Reg>,
    /// Registers that hold the runtime's state, and outlast every call.
    pub reserved: RegSet,
    /// Those that outlast a call with no record, besides the convention's.
    pub kept_without_record: RegSet,
    /// The reserved register from which inline allocation takes its objects.
    pub allocation_pointer: Option<Reg>,
    /// The reserved register that holds what compressed references count from.
    pub heap_base: Option<Reg>,
    /// Whether every callee pops its stack arguments, and its caller at once takes that space back.
    pub callees_pop: bool,
    /// If not, a value needs only one of its copies listed, unless it is read from a slot made for maps.
    pub collector_moves: bool,
    /// Whether other code may write a reference through an address in the frame.
    pub lends_references: bool,
    /// Whether a try block pushes its handler's address, which ends just below the handler's sp.
    pub pushes_handlers: bool,
    /// Whether a call that never returns may be followed by code that belongs to other paths.
    pub omits_dead_ends: bool,
    /// The code that keeps these conventions, in order. The rest is C, and cannot collect unless
    /// its caller has a record. `None` is all of it.
    pub managed: Option<Vec<Range<u64>>>,
    /// Where the runtime keeps objects that never move, besides the image's data.
    pub unmoving: Vec<Range<u64>>,
    /// The return addresses of calls that leave their frame for good, as to deoptimise. They need no record.
    pub exits: FxHashSet<u64>,
    /// By address, without the Thumb bit.
    pub callees: FxHashMap<u64, Callee>,
    /// Where the helpers start and end that have no branch, and are followed as a part of their caller.
    pub inlined: BTreeMap<u64, u64>,
    /// The callees at whose calls a record is left over from other code, and is never read.
    pub voids_records: FxHashSet<u64>,
    /// Whether a caller may rely on any register that its callee happens to preserve.
    pub has_private_conventions: bool,
    /// The functions that hide references on purpose, in which nothing is more than a suspect.
    pub hides_references: FxHashSet<u64>,
    /// The offset and size of what code reads through a pointer to a type's descriptor, besides its methods.
    pub descriptor_fields: Vec<(i64, u8)>,
}

impl Facts {
    /// The C convention, and maps that list references only.
    pub fn new(image: &Image) -> Facts {
        let abi = image.c_abi;
        Facts {
            evidence: Evidence::TYPED,
            tagging: Tagging::default(),
            typing: None,
            arguments: abi.args.to_vec(),
            indirect_arguments: 0,
            caller_lists_arguments: false,
            callee_lists_arguments: false,
            diversions: FxHashMap::default(),
            catching: FxHashSet::default(),
            results: vec![abi.result, abi.second_result],
            reserved: RegSet::EMPTY,
            kept_without_record: RegSet::EMPTY,
            allocation_pointer: None,
            heap_base: None,
            callees_pop: false,
            lends_references: true,
            collector_moves: true,
            pushes_handlers: false,
            omits_dead_ends: true,
            managed: None,
            unmoving: Vec::new(),
            exits: FxHashSet::default(),
            callees: FxHashMap::default(),
            inlined: BTreeMap::new(),
            voids_records: FxHashSet::default(),
            has_private_conventions: true,
            hides_references: FxHashSet::default(),
            descriptor_fields: Vec::new(),
        }
    }

    /// Where words have tags, maps list integers too.
    pub fn set_tagging(&mut self, tagging: Tagging) {
        if tagging.has_immediates() {
            self.evidence = Evidence::TAGGED;
        }
        self.tagging = tagging;
    }

    pub fn set_heap_base(&mut self, reg: Reg) {
        (self.heap_base, self.reserved) = (Some(reg), self.reserved | reg);
    }

    pub fn is_managed(&self, address: u64) -> bool {
        self.managed.as_ref().is_none_or(|ranges| {
            let next = ranges.partition_point(|range| range.end <= address);
            ranges.get(next).is_some_and(|range| range.contains(&address))
        })
    }
}
