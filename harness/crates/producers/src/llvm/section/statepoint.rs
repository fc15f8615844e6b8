//! How a statepoint lays out its operands, and which of them are roots.

use jitrig_model::error::{Result, bail};
use jitrig_model::reference::Compression;
use jitrig_model::stack_map::{Derived, Location, StackMap};
use jitrig_targets::Abi;
use rustc_hash::FxHashSet;

use super::{Operand, Record, Value};

/// The id of every statepoint that was not given one.
const DEFAULT_ID: u64 = 0xabcd_ef00;
const C_CONVENTION: i64 = 0;
/// `tailcc` and `swifttailcc`.
const POPPING_CONVENTIONS: [i64; 2] = [18, 20];
/// `fastcc`, `ghccc`, HiPE's and `x86_regcallcc`.
const POPPING_WITH_TAILCALLOPT: [i64; 4] = [8, 10, 11, 92];
const MAX_CALLING_CONVENTION: i64 = 1023;
const KNOWN_FLAGS: i64 = 0b11;

/// A record's operands, read as a statepoint's.
#[derive(Debug)]
pub struct Statepoint<'a> {
    /// LLVM's number for the callee's calling convention.
    convention: i64,
    pub deopt: &'a [Operand],
    /// Base, then derived.
    pub pairs: &'a [[Operand; 2]],
    /// Addresses of stack slots that hold a reference.
    pub allocas: &'a [Operand],
}

impl Record {
    /// The statepoint that lists `safepoint`'s roots and derived pointers.
    pub fn for_safepoint(abi: &Abi, offset: u32, safepoint: &StackMap) -> Record {
        let operand = |location| Operand {
            size: abi.word as u16,
            value: match location {
                Location::Register(reg) => Value::Register(reg.0.into()),
                Location::Memory { base, offset } => Value::Indirect { base: base.0.into(), offset },
            },
        };
        let zero = Operand { size: 8, value: Value::Constant(0) };
        let roots = safepoint.roots.iter().map(|&root| [root, root]);
        let derived = safepoint.derived.iter().map(|d| [d.base, d.pointer]);
        let pairs = roots.chain(derived).flatten().map(operand);
        Record {
            id: DEFAULT_ID,
            offset,
            operands: [zero; 3].into_iter().chain(pairs).collect(),
            live_outs: Vec::new(),
        }
    }

    /// Whether the id alone shows that this is a statepoint.
    pub fn has_statepoint_id(&self) -> bool {
        self.id == DEFAULT_ID
    }

    /// `None` if no statepoint has such operands. A plain stackmap can have them by chance.
    pub fn statepoint(&self) -> Option<Statepoint<'_>> {
        let (header, rest) = self.operands.split_first_chunk::<3>()?;
        let [
            Value::Constant(convention @ 0..=MAX_CALLING_CONVENTION),
            Value::Constant(0..=KNOWN_FLAGS),
            Value::Constant(deopt_count),
        ] = header.map(|operand| operand.value)
        else {
            return None;
        };
        let (deopt, rest) = rest.split_at_checked(deopt_count.try_into().ok()?)?;
        let is_address = |operand: &&Operand| matches!(operand.value, Value::Direct { .. });
        let addresses = rest.iter().rev().take_while(is_address).count();
        // The first of the trailing addresses may be the second half of the last pair.
        let paired = (rest.len() - addresses).next_multiple_of(2);
        let (pairs, allocas) = rest.split_at_checked(paired)?;
        self.live_outs.is_empty().then_some(Statepoint {
            convention,
            deopt,
            pairs: pairs.as_chunks().0,
            allocas,
        })
    }
}

impl Statepoint<'_> {
    /// Whether the callee keeps just the registers that a C function keeps.
    pub fn has_c_convention(&self) -> bool {
        self.convention == C_CONVENTION
    }

    /// Whether the callee pops its arguments. `None` if that depends on `-tailcallopt`.
    pub fn pops(&self) -> Option<bool> {
        (!POPPING_WITH_TAILCALLOPT.contains(&self.convention))
            .then(|| POPPING_CONVENTIONS.contains(&self.convention))
    }

    /// Each root and derived pointer once. The frame is left to the unwind table.
    pub fn safepoint(&self, abi: &Abi, return_address: u64) -> Result<StackMap> {
        let (mut roots, mut derived, mut narrow) = (Vec::new(), Vec::new(), Vec::new());
        for [base, pointer] in self.pairs {
            let (bases, pointers) = (references(abi, base)?, references(abi, pointer)?);
            let is_narrow = |operand: &Operand| width(abi, operand) < abi.word;
            if is_narrow(base) && !bases.is_empty() || is_narrow(pointer) && !pointers.is_empty() {
                if !bases.is_empty() && !pointers.is_empty() && pointers != bases {
                    bail!("a derived pointer or its base is compressed, which is not supported");
                }
                narrow.extend(bases);
                continue;
            }
            // A vector of pointers may share one base.
            for (&pointer, &base) in pointers.iter().zip(bases.iter().cycle()) {
                if pointer != base {
                    derived.push(Derived { pointer, base });
                }
            }
            roots.extend(bases);
        }
        for alloca in self.allocas {
            if let Value::Direct { base, offset } = alloca.value {
                let base = general_register(abi, base)?;
                roots.push(Location::Memory { base, offset });
            }
        }
        let mut seen = FxHashSet::default();
        roots.retain(|&root| seen.insert(root));
        let mut seen = FxHashSet::default();
        derived.retain(|pair| seen.insert((pair.pointer, pair.base)));
        let mut seen = FxHashSet::default();
        narrow.retain(|&root| seen.insert(root));
        Ok(StackMap { address: return_address, roots, derived, narrow, ..StackMap::default() })
    }
}

/// The bytes of each of the operand's references.
fn width(abi: &Abi, operand: &Operand) -> u64 {
    if u64::from(operand.size) == Compression::BYTES { Compression::BYTES } else { abi.word }
}

/// The words that hold the operand's references. Constants and stack addresses never move.
fn references(abi: &Abi, operand: &Operand) -> Result<Vec<Location>> {
    /// The widest vector of any supported ISA, with room to spare.
    const MAX_BYTES: u64 = 256;
    let size = u64::from(operand.size);
    match operand.value {
        Value::Constant(_) | Value::Direct { .. } => Ok(Vec::new()),
        Value::Register(number) => Ok(vec![Location::Register(general_register(abi, number)?)]),
        Value::Indirect { .. } if !(1..=MAX_BYTES).contains(&size) || size % width(abi, operand) != 0 => {
            bail!(
                "a reference of {size} bytes is not supported; references are {} bytes, or 4 if compressed",
                abi.word
            )
        }
        Value::Indirect { base, offset } => {
            let base = general_register(abi, base)?;
            let lanes = (0..size as i32).step_by(abi.word as usize);
            Ok(lanes.map(|lane| Location::Memory { base, offset: offset.wrapping_add(lane) }).collect())
        }
    }
}

fn general_register(abi: &Abi, number: u16) -> Result<jitrig_targets::Reg> {
    match abi.dwarf(number) {
        Some(reg) => Ok(reg),
        None => bail!("a root uses DWARF register {number}, which is no general register"),
    }
}
