//! One program, in `runner/`, that runs an instruction: in jitrig's machine, and outside it.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use jitrig_model::image::{Access, Image, Segment};
use jitrig_targets::relocation::elf_triple;
use jitrig_targets::{Isa, ItState, Reg, RegSet};
use jitrig_vm::machine::{Event, Fault, Machine};
use tempfile::TempDir;

use super::forms::Form;
use super::state::{CODE, Executor, FLOAT_BYTES, PAGE, State};
use crate::support::{harness, output};

// The layout of `start.S`.
const RUN: u64 = CODE - 0x800;
const SLOT_BYTES: usize = 32;
const CONTEXT_BYTES: usize = 1536;
const HAS_YMM: usize = 792;
const FLOAT: usize = 1008;
const STATE_BYTES: usize = CONTEXT_BYTES + PAGE as usize;
const CONTEXT: u64 = DATA - CONTEXT_BYTES as u64;
/// The only page that an instruction may access.
pub const DATA: u64 = RUN + 2 * PAGE;

/// The linked program.
pub struct Runner {
    isa: Isa,
    folder: TempDir,
}

impl Runner {
    pub fn build(isa: Isa) -> Runner {
        let sources = harness("tests/suite/instructions/runner");
        let folder = tempfile::tempdir().unwrap();
        let mut clang = Command::new("clang-19");
        clang.current_dir(folder.path()).args(["-target", elf_triple(isa), "-O1", "-o", "runner"]);
        clang.args(["-ffreestanding", "-nostdlib", "-static", "-fno-pic", "--ld-path=ld.lld-19"]);
        clang.arg(format!(
            "-Wl,--section-start=.run={RUN:#x},--section-start=.state={:#x},-zmax-page-size={PAGE}",
            RUN + PAGE
        ));
        output(clang.args(["main.c", "start.S"].map(|name| sources.join(name)))).exits(0);
        Runner { isa, folder }
    }

    /// On the host's processor if that is x86-64 too, and otherwise under qemu-user.
    pub fn reference(&self) -> Reference {
        let program = self.folder.path().join("runner");
        let mut command = Command::new(match self.isa {
            Isa::Arm => Path::new("qemu-arm"),
            Isa::Arm64 => Path::new("qemu-aarch64"),
            _ => &program,
        });
        if self.isa != Isa::X86_64 {
            command.args(["-cpu", "max"]).arg(&program);
        }
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("run ci/setup test");
        let mut reference = Reference { isa: self.isa, child, has_ymm: host_has_ymm(self.isa) };
        reference.receive().expect("the runner starts");
        reference
    }

    pub fn emulated(&self) -> Emulated {
        let file = std::fs::read(self.folder.path().join("runner")).unwrap();
        let elf = goblin::elf::Elf::parse(&file).unwrap();
        let run = elf.section_headers.iter().find(|section| section.sh_addr == RUN).unwrap();
        let mut image = Image::new(self.isa);
        image.segments.push(Segment::new(RUN, file[run.file_range().unwrap()].to_vec(), Access::CODE));
        image.segments.push(Segment::new(RUN + PAGE, vec![0; 2 * PAGE as usize], Access::DATA));
        Emulated { image, machine: None, slot: Vec::new() }
    }
}

fn host_has_ymm(isa: Isa) -> bool {
    #[cfg(target_arch = "x86_64")]
    return isa == Isa::X86_64 && is_x86_feature_detected!("avx");
    #[cfg(not(target_arch = "x86_64"))]
    return isa == Isa::X86_64;
}

/// The instruction among nops, and for Thumb between two changes of mode.
fn slot(form: &Form) -> Vec<u8> {
    let (before, nop, after): (Vec<u8>, &[u8], &[u8]) = match form.isa {
        Isa::Arm if form.at.is_thumb() => {
            let (sub_pc_pc_3, nop, bx_pc) = ([3, 0xf0, 0x4f, 0xe2], &[0, 0xbf], &[0x78, 0x47, 0, 0xbf]);
            let it = if form.it == ItState::default() { *nop } else { [form.it.0, 0xbf] };
            ([&sub_pc_pc_3[..], &it].concat(), nop, bx_pc)
        }
        Isa::Arm => (Vec::new(), &[0, 0xf0, 0x20, 0xe3], &[]),
        Isa::Arm64 => (Vec::new(), &[0x1f, 0x20, 3, 0xd5], &[]),
        _ => (Vec::new(), &[0x90], &[]),
    };
    let room = SLOT_BYTES - before.len() - form.instruction.len - after.len();
    [&before, form.instruction.bytes(), &nop.repeat(room / nop.len()), after].concat()
}

fn pack(state: &State) -> Vec<u8> {
    let mut bytes = vec![0; CONTEXT_BYTES];
    for (place, value) in bytes.as_chunks_mut().0.iter_mut().zip(&state.registers[..=Reg::FLAGS.index()]) {
        *place = value.to_le_bytes();
    }
    bytes[FLOAT..][..FLOAT_BYTES].copy_from_slice(&state.float);
    bytes.extend_from_slice(&state.memory);
    bytes
}

fn unpack(form: &Form, before: &State, bytes: &[u8]) -> State {
    let mut after = State { memory: bytes[CONTEXT_BYTES..].to_vec(), ..before.clone() };
    for (number, value) in (0..=Reg::FLAGS.0).zip(bytes.as_chunks().0) {
        after.registers[usize::from(number)] = u64::from_le_bytes(*value);
    }
    after.set(form.isa, Reg::FLAGS, after.get(Reg::FLAGS));
    after.float.copy_from_slice(&bytes[FLOAT..][..FLOAT_BYTES]);
    after.pc = form.at.offset(form.instruction.len as i64).bits();
    after
}

/// The program as a process of its own.
pub struct Reference {
    isa: Isa,
    child: Child,
    has_ymm: bool,
}

impl Reference {
    fn receive(&mut self) -> std::io::Result<Vec<u8>> {
        let mut reply = vec![0; STATE_BYTES];
        self.child.stdout.as_mut().unwrap().read_exact(&mut reply).map(|()| reply)
    }

    /// The state after each run, or the signal that it raises. The pipes hold only a few states.
    pub fn outcomes(&mut self, form: &Form, inputs: &[State]) -> Vec<Result<State, i32>> {
        let (slot, mut requests) = (slot(form), Vec::new());
        for before in inputs {
            let mut packed = pack(before);
            packed[HAS_YMM] = self.has_ymm.into();
            requests.extend_from_slice(&slot);
            requests.extend_from_slice(&packed);
        }
        self.child.stdin.as_mut().unwrap().write_all(&requests).unwrap();
        let outcome = |before| {
            let reply = self.receive().unwrap_or_else(|error| panic!("the runner died of {form}: {error}"));
            match reply[CONTEXT_BYTES - 8] {
                0 => Ok(unpack(form, before, &reply)),
                signal => Err(signal.into()),
            }
        };
        inputs.iter().map(outcome).collect()
    }
}

impl Executor for Reference {
    fn registers(&self) -> RegSet {
        let lanes = if self.has_ymm || self.isa == Isa::Arm64 { RegSet::LANES } else { RegSet::lanes(0, 31) };
        self.isa.abi().registers() | lanes | Reg::FLAGS
    }

    fn run(&mut self, form: &Form, before: &State) -> Option<State> {
        self.outcomes(form, std::slice::from_ref(before)).remove(0).ok()
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        // It ends when its input does.
        self.child.stdin.take();
        self.child.wait().unwrap();
    }
}

/// The program in jitrig's machine.
pub struct Emulated {
    image: Image,
    /// `None` after a processor exception, which Unicorn never forgets.
    machine: Option<Machine>,
    slot: Vec<u8>,
}

impl Emulated {
    /// The state after the instruction, or why the machine stopped.
    pub fn outcome(&mut self, form: &Form, before: &State) -> Result<State, Event> {
        let (is_new, slot) = (self.machine.is_none(), slot(form));
        let machine = self.machine.get_or_insert_with(|| Machine::new(&self.image).unwrap());
        if is_new || slot != self.slot {
            machine.write_code(CODE, &slot).unwrap();
            self.slot = slot;
        }
        machine.memory_mut().write(CONTEXT, &pack(before)).unwrap();
        machine.set_reg(form.isa.abi().sp, machine.memory().stack().end - 256);
        machine.limits.budget = machine.work() + 100_000;
        // A fault may have left the processor in Thumb, or inside an `it` block.
        machine.set_flags(machine.flags() & !0x0600_fc20);
        machine.call(RUN, &[]);
        match machine.run() {
            Event::Returned => {
                Ok(unpack(form, before, machine.memory().bytes(CONTEXT, STATE_BYTES as u64).unwrap()))
            }
            event => {
                self.machine.take_if(|_| event == Event::Fault(Fault::Trap));
                Err(event)
            }
        }
    }
}
