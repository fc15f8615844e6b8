//! Collects assembly text, with the idioms that stubs and both compilers share.

use std::cell::RefCell;
use std::fmt::Write;
use std::rc::Rc;

use jitrig_model::error::{Context, Result};
use jitrig_targets::dart::masm::{
    Address, Arithmetic, Condition, Label, Logic, Macro, MacroAssembler, Operand, macro_assembler,
};
use jitrig_targets::dart::{self, Conventions, Sequence};
use jitrig_targets::{Isa, Reg};
use rustc_hash::FxHashMap;

use crate::bytecode::ClassId;
use crate::language::ast::Operator;
use crate::objects::{FALSE, TRUE, thread};

/// Bytes of text whose machine code a thread remembers. Replays compile the same text again.
const REMEMBERED_BYTES: usize = 8 << 20;

#[derive(Default)]
struct Remembered {
    code: FxHashMap<(Isa, u64, String), Rc<Assembled>>,
    bytes: usize,
}

thread_local! {
    static REMEMBERED: RefCell<Remembered> = RefCell::default();
}

pub(crate) struct Assembled {
    pub bytes: Vec<u8>,
    labels: Vec<u64>,
}

impl Assembled {
    pub fn address(&self, label: Label) -> u64 {
        self.labels[label.0]
    }
}

pub(crate) struct Assembler {
    pub roles: &'static Conventions,
    pub temporaries: [Reg; 3],
    pub word: i64,
    masm: &'static dyn MacroAssembler,
    text: String,
    labels: usize,
    /// Patchable sequences, each between two labels.
    sequences: Vec<(Label, Label, Sequence)>,
}

/// The word from the frame pointer that holds the last argument.
pub(crate) fn last_argument(isa: Isa) -> i64 {
    dart::conventions(isa).pc_marker.max(1) + 1
}

pub(crate) fn condition(operator: Operator) -> Option<Condition> {
    Some(match operator {
        Operator::Equal => Condition::Equal,
        Operator::NotEqual => Condition::NotEqual,
        Operator::Less => Condition::Less,
        Operator::LessOrEqual => Condition::LessOrEqual,
        Operator::Greater => Condition::Greater,
        Operator::GreaterOrEqual => Condition::GreaterOrEqual,
        _ => return None,
    })
}

/// Whether [`Assembler::smi_operation`] takes this operator.
pub(crate) fn is_inline_on_smis(operator: Operator) -> bool {
    use Operator::*;
    !matches!(operator, Divide | Remainder | ShiftLeft | ShiftRight)
}

impl Assembler {
    pub fn new(isa: Isa) -> Self {
        let masm = macro_assembler(isa);
        Assembler {
            roles: dart::conventions(isa),
            temporaries: masm.registers().temporaries,
            word: isa.word() as i64,
            masm,
            text: String::new(),
            labels: 0,
            sequences: Vec::new(),
        }
    }

    pub fn emit(&mut self, operations: impl IntoIterator<Item = Macro>) {
        (operations.into_iter()).for_each(|operation| self.masm.emit(&mut self.text, operation));
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn bind(&mut self, label: Label) {
        _ = writeln!(self.text, "{label}:");
    }

    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.bind(label);
        label
    }

    /// Emits a sequence whose size is checked later, and gives its end.
    pub fn sequence(&mut self, sequence: Sequence) -> Label {
        let start = self.here();
        self.text += sequence.text();
        let end = self.here();
        self.sequences.push((start, end, sequence));
        end
    }

    /// A word of the object that `object` points to.
    pub fn field(&self, object: Reg, word: u64) -> Address {
        Address(object, self.roles.field_offset(word))
    }

    pub fn thread(&self, word: u64) -> Address {
        Address(self.roles.context, word as i64 * self.word)
    }

    /// Spill slots run down from the frame's first local.
    pub fn slot(&self, slot: usize) -> Address {
        Address(self.roles.frame, (self.roles.first_local - slot as i64) * self.word)
    }

    pub fn parameter(&self, index: usize, count: usize) -> Address {
        let word = last_argument(self.roles.isa) + (count - 1 - index) as i64;
        Address(self.roles.frame, word * self.word)
    }

    /// The word this many above the top of the stack.
    pub fn on_stack(&self, depth: usize) -> Address {
        Address(self.roles.stack, depth as i64 * self.word)
    }

    /// Pops this many words, or reserves them if negative.
    pub fn drop_words(&mut self, words: i64) {
        self.emit([Macro::Offset(self.roles.stack, self.roles.stack, words * self.word)]);
    }

    /// Adds to a word in memory, leaving the sum in `through`.
    pub fn add_to(&mut self, address: Address, amount: i64, through: Reg) {
        self.emit([
            Macro::Load(through, address),
            Macro::Offset(through, through, amount),
            Macro::Store(through, address),
        ]);
    }

    /// Spares the result register.
    pub fn tick(&mut self, ticks: i64) {
        self.add_to(self.thread(thread::CLOCK), ticks, self.temporaries[1]);
    }

    pub fn branch_if_poll_is_due(&mut self, to: Label) {
        let [now, due, _] = self.temporaries;
        self.emit([
            Macro::Load(now, self.thread(thread::CLOCK)),
            Macro::Load(due, self.thread(thread::NEXT_POLL)),
            Macro::Branch(Condition::GreaterOrEqual, now, Operand::Register(due), to),
        ]);
    }

    pub fn branch_if(&mut self, condition: Condition, left: Reg, right: u64, to: Label) {
        self.emit([Macro::Branch(condition, left, Operand::Constant(right as i64), to)]);
    }

    pub fn branch_on_smi(&mut self, of: Reg, is_smi: bool, to: Label) {
        self.emit([Macro::BranchOnBit { of, bit: 0, set: !is_smi, to }]);
    }

    /// The untagged class id of what is not a Smi.
    pub fn load_header_class(&mut self, to: Reg, object: Reg) {
        let from = Address(object, Conventions::CLASS_ID_OFFSET as i64);
        self.emit([Macro::LoadSized { to, from, size: 2, signed: false }]);
    }

    /// The untagged class id of any value, which must be in another register.
    pub fn load_class(&mut self, to: Reg, value: Reg) {
        let done = self.label();
        self.emit([Macro::Set(to, ClassId::SMI.0.into())]);
        self.branch_on_smi(value, true, done);
        self.load_header_class(to, value);
        self.bind(done);
    }

    /// Sets the result register to whether the branch that `test` emits is taken.
    pub fn boolean(&mut self, test: impl FnOnce(&mut Self, Label)) {
        let (taken, done, result) = (self.label(), self.label(), self.roles.result);
        test(self, taken);
        self.emit([Macro::Set(result, FALSE as i64), Macro::Jump(done)]);
        self.bind(taken);
        self.emit([Macro::Set(result, TRUE as i64)]);
        self.bind(done);
    }

    /// Combines the Smi in the result register with the one in `right`.
    pub fn smi_operation(&mut self, operator: Operator, right: Reg, overflow: Label) {
        let left = self.roles.result;
        let checked = |arithmetic| Macro::Checked(arithmetic, left, right, overflow);
        match operator {
            Operator::Add => self.emit([checked(Arithmetic::Add)]),
            Operator::Subtract => self.emit([checked(Arithmetic::Subtract)]),
            Operator::Multiply => self.emit([Macro::ShiftRight(left, 1), checked(Arithmetic::Multiply)]),
            Operator::And => self.emit([Macro::Logic(Logic::And, left, right)]),
            Operator::Or => self.emit([Macro::Logic(Logic::Or, left, right)]),
            Operator::Xor => self.emit([Macro::Logic(Logic::Xor, left, right)]),
            _ => {
                let condition = condition(operator).expect("the rest go to the runtime");
                self.boolean(|asm, to| {
                    asm.emit([Macro::Branch(condition, left, Operand::Register(right), to)])
                });
            }
        }
    }

    pub fn assemble(self, base: u64) -> Result<Rc<Assembled>> {
        let key = (self.roles.isa, base, self.text);
        if let Some(known) = REMEMBERED.with_borrow(|known| known.code.get(&key).cloned()) {
            return Ok(known);
        }
        let assembly =
            jitrig_targets::assemble(key.0, &key.2, base, &mut jitrig_targets::dart::masm::resolve);
        let assembly = assembly.at("the compiler's output")?;
        let mut labels = vec![0; self.labels];
        for label in &assembly.labels {
            if let Some(Ok(index)) = label.name.strip_prefix('L').map(str::parse::<usize>) {
                labels[index] = label.address;
            }
        }
        for (start, end, sequence) in &self.sequences {
            (sequence.check_size(labels[end.0] - labels[start.0])).at("the compiler's output")?;
        }
        let assembled = Rc::new(Assembled { bytes: assembly.bytes, labels });
        REMEMBERED.with_borrow_mut(|known| {
            if known.bytes > REMEMBERED_BYTES {
                *known = Remembered::default();
            }
            known.bytes += key.2.len();
            known.code.insert(key, assembled.clone());
        });
        Ok(assembled)
    }
}
