//! Bare Unicorn, with one page of data behind every address.

use jitrig_targets::{Isa, Reg, RegSet};
use unicorn_engine::{
    Arch, Arm64CpuModel, ArmCpuModel, Context, MemType, Mode, Prot, RegisterARM as Arm,
    RegisterARM64 as Arm64, RegisterX86 as X86, TlbEntry, TlbType, Unicorn, X86CpuModel,
};

use super::forms::Form;
use super::state::{CODE, Executor, PAGE, State};

const CODE_PAGE: u64 = CODE / PAGE * PAGE;
const DATA_PAGE: u64 = 0;

pub struct Bare {
    /// Its data is the address of the instruction.
    uc: Unicorn<'static, u64>,
    power_on: Context,
    /// Unicorn's name for each register but the lanes of 16-byte ones.
    names: Vec<(Reg, i32)>,
    pc: i32,
    /// The first 16-byte register, and how many there are.
    vectors: (i32, u8),
    loaded: Vec<u8>,
}

impl Bare {
    pub fn new(isa: Isa) -> Bare {
        let from = |first: i32, count| (first..first + count).collect::<Vec<_>>();
        let (arch, mode, model, general, [flags, thread, pc], vectors) = match isa {
            Isa::Arm => {
                let general = [from(Arm::R0 as i32, 13), vec![Arm::SP as i32, Arm::LR as i32]].concat();
                let others = [Arm::CPSR, Arm::C13_C0_3, Arm::PC].map(i32::from);
                (Arch::ARM, Mode::ARM, ArmCpuModel::MAX as i32, general, others, (0, 0))
            }
            Isa::Arm64 => {
                let general =
                    [from(Arm64::X0 as i32, 29), [Arm64::X29, Arm64::X30, Arm64::SP].map(i32::from).into()]
                        .concat();
                let others = [Arm64::NZCV, Arm64::TPIDR_EL0, Arm64::PC].map(i32::from);
                (Arch::ARM64, Mode::ARM, Arm64CpuModel::MAX as i32, general, others, (Arm64::Q0 as i32, 32))
            }
            _ => {
                let named = [X86::RAX, X86::RDX, X86::RCX, X86::RBX, X86::RSI, X86::RDI, X86::RBP, X86::RSP];
                let general = [named.map(i32::from).into(), from(X86::R8 as i32, 8)].concat();
                let others = [X86::EFLAGS, X86::FS_BASE, X86::RIP].map(i32::from);
                (
                    Arch::X86,
                    Mode::MODE_64,
                    X86CpuModel::BROADWELL as i32,
                    general,
                    others,
                    (X86::XMM0 as i32, 16),
                )
            }
        };
        let mut uc = Unicorn::new_with_data(arch, mode, 0).unwrap();
        uc.ctl_set_cpu_model(model).unwrap();
        if isa != Isa::X86_64 {
            uc.ctl_set_page_size(PAGE as u32).unwrap();
        }
        uc.ctl_set_tlb_type(TlbType::VIRTUAL).unwrap();
        uc.ctl_exits_enable().unwrap();
        uc.mem_map(CODE_PAGE, PAGE, Prot::ALL).unwrap();
        uc.mem_map(DATA_PAGE, PAGE, Prot::READ | Prot::WRITE).unwrap();
        uc.add_tlb_hook(1, 0, |_, page, kind| match kind {
            MemType::FETCH => (page == CODE_PAGE).then_some(TlbEntry { paddr: CODE_PAGE, perms: Prot::EXEC }),
            _ => Some(TlbEntry { paddr: DATA_PAGE, perms: Prot::READ | Prot::WRITE }),
        })
        .unwrap();
        uc.add_code_hook(1, 0, |uc, address, _| {
            if address != *uc.get_data() {
                uc.emu_stop().unwrap();
            }
        })
        .unwrap();
        if isa == Isa::Arm {
            uc.reg_write(Arm::FPEXC, 1 << 30).unwrap();
        }
        let doubles =
            (0..32).filter(|_| isa == Isa::Arm).map(|n| (Reg::lane(n), Arm::D0 as i32 + i32::from(n)));
        let names = (0..).map(Reg).zip(general).chain(doubles);
        let names = [(Reg::FLAGS, flags), (Reg::THREAD_POINTER, thread)].into_iter().chain(names).collect();
        Bare { power_on: uc.context_init().unwrap(), uc, names, pc, vectors, loaded: Vec::new() }
    }

    fn load(&mut self, form: &Form) {
        // What follows only has to end the translation: `int3`, or `udf` on the ARMs.
        let filler: &[u8] = match form.isa {
            Isa::X86_64 => &[0xcc],
            Isa::Arm if form.at.is_thumb() => &[0xf0, 0xde],
            Isa::Arm => &[0xf0, 0x00, 0xf0, 0xe7],
            _ => &[0],
        };
        let mut page = filler.repeat(PAGE as usize / filler.len());
        page[(form.at.address() % PAGE) as usize..][..form.instruction.len]
            .copy_from_slice(form.instruction.bytes());
        if page != self.loaded {
            self.uc.mem_write(CODE_PAGE, &page).unwrap();
            self.uc.ctl_remove_cache(CODE_PAGE, CODE_PAGE + PAGE).unwrap();
            *self.uc.get_data_mut() = form.at.address();
            self.loaded = page;
        }
    }
}

impl Executor for Bare {
    fn registers(&self) -> RegSet {
        (0..2 * self.vectors.1).map(Reg::lane).chain(self.names.iter().map(|&(reg, _)| reg)).collect()
    }

    fn run(&mut self, form: &Form, before: &State) -> Option<State> {
        self.load(form);
        let (uc, (first_vector, vectors), flags) = (&mut self.uc, self.vectors, self.names[0].1);
        uc.context_restore(&self.power_on).unwrap();
        uc.mem_write(DATA_PAGE, &before.memory).unwrap();
        let it = u64::from(form.it.0);
        let mode = uc.reg_read(flags).unwrap() & 0x1f | (it & 3) << 25 | (it >> 2) << 10;
        for &(reg, name) in &self.names {
            let mode = if reg == Reg::FLAGS && form.isa == Isa::Arm { mode } else { 0 };
            uc.reg_write(name, before.get(reg) | mode).unwrap();
        }
        for n in 0..vectors {
            let value =
                u128::from(before.get(Reg::lane(2 * n + 1))) << 64 | u128::from(before.get(Reg::lane(2 * n)));
            uc.reg_write_long(first_vector + i32::from(n), &value.to_le_bytes()).unwrap();
        }

        // The run ends at the next instruction, by the hook or by a fault.
        let _ = uc.emu_start(before.pc, 0, 0, 0);

        let mut after = before.clone();
        let is_thumb = form.isa == Isa::Arm && uc.reg_read(flags).unwrap() & 0x20 != 0;
        after.pc = uc.reg_read(self.pc).unwrap() | u64::from(is_thumb);
        uc.mem_read(DATA_PAGE, &mut after.memory).unwrap();
        self.names.iter().for_each(|&(reg, name)| after.set(form.isa, reg, uc.reg_read(name).unwrap()));
        for n in 0..vectors {
            let bytes = uc.reg_read_long(first_vector + i32::from(n)).unwrap();
            for (half, lane) in bytes.as_chunks().0.iter().zip(2 * n..2 * n + 2) {
                after.set(form.isa, Reg::lane(lane), u64::from_le_bytes(*half));
            }
        }
        (after.pc != before.pc).then_some(after)
    }
}
