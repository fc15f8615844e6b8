//! The guest code that every program shares, and the imports behind it.

use jitrig_model::error::Result;
use jitrig_model::image::{Access, Image, Segment, Symbol, SymbolKind, layout};
use jitrig_producers::hotspot::{Layout, NULL_SEEN, TYPE_UNKNOWN};
use jitrig_targets::Reg;
use jitrig_targets::dart::masm::{Address, Arithmetic, Condition, Logic, Macro, Operand};

use crate::code::Assembler;
use crate::metadata::{cache, function, ic_data};
use crate::objects::{CLASS_SHIFT, CLASSES, CODE, FIRST_ELEMENT, NULL};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Import {
    /// Does what the descriptor of its return address says.
    Runtime,
    /// Jumped to when an inline cache lacks the receiver's class.
    Miss,
    /// Jumped to in place of a function that is not compiled, not linked, or replaced.
    Link,
    LazyDeopt,
}

impl Import {
    pub const ALL: [(Import, &str); 4] = [
        (Import::Runtime, "runtime"),
        (Import::Miss, "inline_cache_miss"),
        (Import::Link, "link_call"),
        (Import::LazyDeopt, "lazy_deopt"),
    ];

    pub fn address(self) -> u64 {
        layout::import_address(self as usize)
    }
}

/// Addresses of code. None builds a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stubs {
    pub inline_cache: u64,
    pub static_call: u64,
    pub megamorphic: u64,
    /// Takes a receiver and a profile in the first two temporaries.
    pub profile_receiver: u64,
    /// Takes a value and a type cell's address there.
    pub profile_type: u64,
}

impl Stubs {
    pub fn add_to(image: &mut Image) -> Result<Stubs> {
        for (_, name) in Import::ALL {
            image.import(name)?;
        }
        let mut asm = Assembler::new(image.isa);
        type Body = fn(&mut Assembler);
        let bodies: [(&str, Body); 5] = [
            ("stub:inline_cache", inline_cache),
            ("stub:static_call", static_call),
            ("stub:megamorphic", megamorphic),
            ("stub:profile_receiver", profile_receiver),
            ("stub:profile_type", profile_type),
        ];
        let extents = bodies.map(|(name, body)| {
            let start = asm.here();
            body(&mut asm);
            (name, start, asm.here())
        });
        let code = asm.assemble(CODE.start)?;
        image.segments.push(Segment::new(CODE.start, code.bytes.clone(), Access::CODE));
        let [inline_cache, static_call, megamorphic, profile_receiver, profile_type] =
            extents.map(|(name, start, end)| {
                let address = code.address(start);
                image.symbols.add(Symbol {
                    name: name.to_owned(),
                    address,
                    size: code.address(end) - address,
                    kind: SymbolKind::FUNCTION,
                });
                address
            });
        Ok(Stubs { inline_cache, static_call, megamorphic, profile_receiver, profile_type })
    }
}

/// Leaves the receiver's class id, as a Smi, in the first temporary.
fn receiver_class(asm: &mut Assembler) {
    let ([class, receiver, _], roles) = (asm.temporaries, asm.roles);
    let past_return_address = if roles.isa.abi().link.is_none() { 0 } else { -asm.word };
    asm.emit([
        Macro::Load(roles.descriptor, asm.field(roles.ic_data, ic_data::DESCRIPTOR)),
        Macro::Load(receiver, asm.field(roles.descriptor, FIRST_ELEMENT)),
        Macro::ShiftLeft(receiver, asm.word.ilog2() as u8 - 1),
        Macro::Logic(Logic::Add, receiver, roles.stack),
        Macro::Load(receiver, Address(receiver, past_return_address)),
    ]);
    asm.load_class(class, receiver);
    asm.emit([Macro::ShiftLeft(class, 1)]);
}

fn jump_to_function(asm: &mut Assembler, holder: Address) {
    let target = asm.roles.result;
    asm.emit([
        Macro::Load(target, holder),
        Macro::Load(target, asm.field(target, function::ENTRY)),
        Macro::JumpThrough(target),
    ]);
}

/// `entries` points at an Array in which this element is a Function and the next its count.
fn count_and_jump(asm: &mut Assembler, entries: Reg, element: u64) {
    let ([count, _, one], saturated) = (asm.temporaries, asm.label());
    let address = asm.field(entries, FIRST_ELEMENT + element + 1);
    asm.emit([
        Macro::Load(count, address),
        Macro::Set(one, 2),
        Macro::Checked(Arithmetic::Add, count, one, saturated),
        Macro::Store(count, address),
    ]);
    asm.bind(saturated);
    jump_to_function(asm, asm.field(entries, FIRST_ELEMENT + element));
}

fn inline_cache(asm: &mut Assembler) {
    let ([class, entry, tested], hit) = (asm.temporaries, asm.label());
    receiver_class(asm);
    asm.emit([Macro::Load(entry, asm.field(asm.roles.ic_data, ic_data::ENTRIES))]);
    let scan = asm.here();
    asm.emit([
        Macro::Load(tested, asm.field(entry, FIRST_ELEMENT)),
        Macro::Branch(Condition::Equal, tested, Operand::Register(class), hit),
        Macro::Offset(entry, entry, 3 * asm.word),
        Macro::Branch(Condition::NotEqual, tested, Operand::Constant(0), scan),
        Macro::JumpTo(Import::Miss.address()),
    ]);
    asm.bind(hit);
    count_and_jump(asm, entry, 1);
}

fn static_call(asm: &mut Assembler) {
    let entries = asm.temporaries[1];
    asm.emit([Macro::Load(entries, asm.field(asm.roles.ic_data, ic_data::ENTRIES))]);
    count_and_jump(asm, entries, 0);
}

/// An empty bucket's function is the miss handler, so the probe ends in a jump either way.
fn megamorphic(asm: &mut Assembler) {
    let ([class, probe, bucket], found) = (asm.temporaries, asm.label());
    let (data, held) = (asm.roles.ic_data, asm.roles.descriptor);
    receiver_class(asm);
    asm.emit([Macro::Move(probe, class)]);
    let again = asm.here();
    asm.emit([
        Macro::Load(held, asm.field(data, ic_data::MEGAMORPHIC)),
        Macro::Load(bucket, asm.field(held, cache::MASK)),
        Macro::Logic(Logic::And, bucket, probe),
        Macro::ShiftLeft(bucket, asm.word.ilog2() as u8),
        Macro::Load(held, asm.field(held, cache::BUCKETS)),
        Macro::Logic(Logic::Add, bucket, held),
        Macro::Load(held, asm.field(bucket, FIRST_ELEMENT)),
        Macro::Branch(Condition::Equal, held, Operand::Register(class), found),
        Macro::Offset(probe, probe, 2),
        Macro::Branch(Condition::NotEqual, held, Operand::Constant(0), again),
    ]);
    asm.bind(found);
    jump_to_function(asm, asm.field(bucket, FIRST_ELEMENT + 1));
}

/// Replaces the value in the first temporary by its class's address.
fn class_address(asm: &mut Assembler) {
    let [value, _, class] = asm.temporaries;
    asm.load_class(class, value);
    asm.emit([Macro::ShiftLeft(class, CLASS_SHIFT), Macro::Offset(value, class, CLASSES as i64)]);
}

/// Rows fill in order and are never emptied, so one pass finds the class or the first empty row.
fn profile_receiver(asm: &mut Assembler) {
    let ([class, profile, held], layout) = (asm.temporaries, Layout::new(asm.word as u64));
    let cell = |offset: usize| Address(profile, offset as i64);
    class_address(asm);
    for row in 0..layout.rows {
        let (claim, next) = (asm.label(), asm.label());
        asm.emit([
            Macro::Load(held, cell(layout.row_class(row))),
            Macro::Branch(Condition::Equal, held, Operand::Constant(0), claim),
            Macro::Branch(Condition::NotEqual, held, Operand::Register(class), next),
        ]);
        asm.bind(claim);
        asm.emit([Macro::Store(class, cell(layout.row_class(row)))]);
        asm.add_to(cell(layout.row_count(row)), 1, held);
        asm.emit([Macro::Return]);
        asm.bind(next);
    }
    asm.add_to(cell(layout.count()), 1, held);
    asm.emit([Macro::Return]);
}

fn profile_type(asm: &mut Assembler) {
    let ([bits, cell, held], cell_class) = (asm.temporaries, asm.roles.descriptor);
    let (null, merge) = (asm.label(), asm.label());
    asm.branch_if(Condition::Equal, bits, NULL, null);
    class_address(asm);
    asm.emit([
        Macro::Load(cell_class, Address(cell, 0)),
        Macro::Set(held, !(NULL_SEEN as i64)),
        Macro::Logic(Logic::And, cell_class, held),
        Macro::Branch(Condition::Equal, cell_class, Operand::Constant(0), merge),
        Macro::Branch(Condition::Equal, cell_class, Operand::Register(bits), merge),
        Macro::Set(bits, TYPE_UNKNOWN as i64),
        Macro::Jump(merge),
    ]);
    asm.bind(null);
    asm.emit([Macro::Set(bits, NULL_SEEN as i64)]);
    asm.bind(merge);
    asm.emit([
        Macro::Load(held, Address(cell, 0)),
        Macro::Logic(Logic::Or, held, bits),
        Macro::Store(held, Address(cell, 0)),
        Macro::Return,
    ]);
}
