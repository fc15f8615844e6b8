//! Which trials to run: those that a case pins down, and every value of what it leaves open.

use jitrig_model::error::{Context, Error, Result, bail};
use jitrig_model::finding::{Finding, ListingLine, Outcome};
use jitrig_model::image::layout::PAGE;
use jitrig_targets::dart::{self, CallKind, Counter, EmitError, PoolForm};
use jitrig_targets::patch::branch::{self, Branch};
use jitrig_targets::{AsmError, CodeAddress, Isa, Reg, assemble_within, disassemble};
use jitrig_vm::machine::Limits;

use super::bench::{Halt, START, Tried};
use super::trials::{Retargeting, Trials};
use super::{Patcher, Refusal, Sequence};

/// The largest pool index: a pool of 64 MiB on the 64-bit ISAs.
pub const MAX_INDEX: u32 = 1 << 23;
const RANDOM_INDICES: usize = 8;

/// A user's own sequence.
#[derive(Clone, Debug)]
pub enum Code {
    Text(String),
    Bytes(Vec<u8>),
}

/// A sequence, and the parameters that are not swept.
#[derive(Clone, Debug)]
pub struct Selection {
    pub sequence: Sequence,
    pub code: Option<Code>,
    pub index: Option<u32>,
    pub form: Option<PoolForm>,
    pub register: Option<Reg>,
    pub wrapping: bool,
    pub distance: Option<i64>,
}

/// Runs trials until one halts.
struct Sweep<'a> {
    selection: &'a Selection,
    trials: Trials<'a>,
    seed: u64,
    count: u64,
}

impl Selection {
    pub fn whole(sequence: Sequence) -> Selection {
        Selection {
            sequence,
            code: None,
            index: None,
            form: None,
            register: None,
            wrapping: false,
            distance: None,
        }
    }

    pub fn run(&self, patcher: &dyn Patcher, isa: Isa, seed: u64, limits: Limits) -> Result<Outcome> {
        let mut sweep = Sweep { selection: self, trials: Trials { patcher, isa, limits }, seed, count: 0 };
        let mut outcome = Outcome::default();
        match sweep.all() {
            Ok(()) if sweep.count == 0 => bail!("no form of this sequence reaches that pool index"),
            Ok(()) => {}
            Err(Halt::Found(finding)) => outcome.findings.push(*finding),
            Err(Halt::Error(error)) => return Err(error),
        }
        outcome.details.insert("trials".to_owned(), sweep.count.into());
        Ok(outcome)
    }
}

impl Code {
    fn bytes(&self, isa: Isa) -> Result<Vec<u8>> {
        let bytes = match self {
            Code::Bytes(bytes) => bytes.clone(),
            Code::Text(text) => match assemble_within(isa, text, START, PAGE, &mut |_| None) {
                Err(AsmError { needs: Some(size), .. }) => {
                    bail!("a sequence takes 1 to {PAGE} bytes, not {size}")
                }
                assembled => assembled.at("asm")?.bytes,
            },
        };
        if !(1..=PAGE as usize).contains(&bytes.len()) {
            bail!("a sequence takes 1 to {PAGE} bytes, not {}", bytes.len());
        }
        Ok(bytes)
    }
}

/// Puts a finding in its trial, with the code as it was emitted.
fn describe(finding: &mut Finding, isa: Isa, trial: &str, code: &[u8]) {
    finding.message = format!("{trial}: {}", finding.message);
    let lines = disassemble(isa, code, CodeAddress::plain(START)).map(|instruction| ListingLine {
        source: None,
        place: format!("{:#x}", instruction.address),
        instruction: instruction.text(),
        note: String::new(),
    });
    finding.listing = lines.collect();
}

impl Sweep<'_> {
    fn all(&mut self) -> Tried {
        match self.selection.sequence {
            Sequence::PoolLoad => self.pool_loads(),
            Sequence::EdgeCounter => self.edge_counters(),
            Sequence::IcCall => self.calls(|ic_data| CallKind::Ic { ic_data }),
            Sequence::OptimisedIcCall => {
                self.calls(|ic_data| CallKind::OptimisedIc { function: ic_data + 2, ic_data })
            }
            Sequence::StaticCall => self.calls(|ic_data| CallKind::UnoptimisedStatic { ic_data }),
            Sequence::OptimisedStaticCall => {
                self.calls(|descriptor| CallKind::OptimisedStatic { descriptor })
            }
            Sequence::EntryJump => self.trial("entry jump", &[], |trials| trials.entry_jump()),
            Sequence::LazyDeopt => self.trial("lazy deopt", &[], |trials| trials.lazy_deopt()),
            Sequence::Branch | Sequence::Veneer => self.branches(),
        }
    }

    fn trial(&mut self, name: &str, code: &[u8], run: impl FnOnce(&Trials) -> Tried) -> Tried {
        self.count += 1;
        let mut result = run(&self.trials);
        if let Err(Halt::Found(finding)) = &mut result {
            describe(finding, self.trials.isa, name, code);
        }
        result
    }

    /// Rising, so that the first finding is at the smallest index.
    fn indices(&self) -> Vec<u32> {
        if let Some(index) = self.selection.index {
            return vec![index];
        }
        let boundaries = dart::emitter(self.trials.isa).form_boundaries();
        // From two below, so that a call's target, in the next slot, is one below too.
        let mut indices: Vec<_> = boundaries.iter().flat_map(|&at| at - 2..=at + 1).collect();
        let mut random = fastrand::Rng::with_seed(self.seed);
        for _ in 0..RANDOM_INDICES {
            let magnitude = random.u32(1..MAX_INDEX.ilog2());
            indices.push(random.u32(..1 << magnitude));
        }
        indices.extend([0, 1]);
        indices.sort_unstable();
        indices.dedup();
        indices
    }

    /// The user's code or else ours; `None` where ours cannot reach the slot.
    fn code(&self, ours: Result<dart::Sequence, EmitError>) -> Tried<Option<Vec<u8>>> {
        let isa = self.trials.isa;
        Ok(match (&self.selection.code, ours) {
            (Some(code), _) => Some(code.bytes(isa)?),
            (None, Err(EmitError::SlotOutOfReach { .. })) => None,
            (None, ours) => Some(ours?.assemble(isa, START)?),
        })
    }

    fn pool_loads(&mut self) -> Tried {
        let emitter = dart::emitter(self.trials.isa);
        let (selection, roles) = (self.selection, emitter.conventions());
        let forms = match (&selection.form, &selection.code) {
            (Some(form), _) => std::slice::from_ref(form),
            (None, Some(_)) => &emitter.pool_forms()[..1],
            (None, None) => emitter.pool_forms(),
        };
        let registers = [roles.result, roles.ic_data, roles.call_target];
        for (index, register) in self.indices().into_iter().zip(registers.into_iter().cycle()) {
            let register = selection.register.unwrap_or(register);
            for &form in forms {
                let Some(code) = self.code(emitter.pool_load_in(form, register, index))? else {
                    continue;
                };
                let name = match selection.code {
                    Some(_) => format!("load of slot {index}"),
                    None => format!("`{form}` load of slot {index}"),
                };
                self.trial(&name, &code, |trials| trials.pool_load(&code, index, register))?;
            }
        }
        Ok(())
    }

    fn edge_counters(&mut self) -> Tried {
        for index in self.indices() {
            let counter = match self.selection.wrapping {
                true => Counter::Wrapping,
                false => Counter::Saturating { max_smi_slot: index + 1 },
            };
            if let Some(code) = self.code(dart::emitter(self.trials.isa).edge_counter(index, counter))? {
                let name = format!("counter in slot {index}");
                self.trial(&name, &code, |trials| trials.edge_counter(&code, index))?;
            }
        }
        Ok(())
    }

    fn calls(&mut self, kind: fn(u32) -> CallKind) -> Tried {
        let has_ic_data = self.selection.sequence != Sequence::OptimisedStaticCall;
        for index in self.indices() {
            if let Some(code) = self.code(dart::emitter(self.trials.isa).call(kind(index), index + 1))? {
                let name = format!("call through slots {index} and {}", index + 1);
                self.trial(&name, &code, |trials| trials.call(&code, index, has_ic_data))?;
            }
        }
        Ok(())
    }

    fn branches(&mut self) -> Tried {
        let isa = self.trials.isa;
        let ours = branch::examples(isa).iter().map(|&text| Code::Text(text.to_owned()));
        let kinds = self.selection.code.clone().map_or_else(|| ours.collect(), |code| vec![code]);
        for code in kinds {
            let code = code.bytes(isa)?;
            for (distance, wanted) in self.distances(&code)? {
                let name = format!("branch by {distance:+} bytes");
                self.trial(&name, &code, |trials| trials.branch(&code, distance, wanted))?;
            }
        }
        Ok(())
    }

    fn distances(&self, code: &[u8]) -> Tried<Vec<(i64, Retargeting)>> {
        use Retargeting::{Arrives, ArrivesByVeneer, IsRefused};
        let (within, beyond) = match self.selection.sequence {
            Sequence::Veneer => (ArrivesByVeneer, ArrivesByVeneer),
            _ => (Arrives, IsRefused),
        };
        let memory = |_, len| code.get(..len).map(<[u8]>::to_vec);
        let branch = Branch::read(self.trials.isa, &memory, START)
            .map_err(|error| Refusal::Mismatch(error.to_string()))?;
        if branch.size() != code.len() as u64 {
            return Err(Error::new("the code must be one branch and nothing else").into());
        }
        if let Some(distance) = self.selection.distance {
            return Ok(vec![(distance, within)]);
        }
        let ((least, greatest), step) = (branch.reach().into_inner(), branch.step());
        let edges = [least, least + step, greatest - step, greatest].map(|edge| (edge, within));
        let past = [least - step, greatest + step].map(|distance| (distance, beyond));
        Ok([&edges[..], &past].concat())
    }
}
