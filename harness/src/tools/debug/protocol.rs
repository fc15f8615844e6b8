//! gdbstub's view of a session. One architecture serves every ISA, since gdb is sent a description.

use std::convert::Infallible;

use gdbstub::arch::{Arch, Registers};
use gdbstub::common::{Pid, Signal};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::singlethread::{
    SingleThreadBase, SingleThreadResume, SingleThreadResumeOps, SingleThreadSingleStep,
    SingleThreadSingleStepOps,
};
use gdbstub::target::ext::breakpoints::{Breakpoints, BreakpointsOps, SwBreakpoint, SwBreakpointOps};
use gdbstub::target::ext::exec_file::{ExecFile, ExecFileOps};
use gdbstub::target::ext::host_io::{
    HostIo, HostIoClose, HostIoCloseOps, HostIoErrno, HostIoError, HostIoFstat, HostIoFstatOps, HostIoOpen,
    HostIoOpenFlags, HostIoOpenMode, HostIoOpenOps, HostIoOps, HostIoPread, HostIoPreadOps, HostIoResult,
    HostIoStat,
};
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps};
use gdbstub::target::ext::target_description_xml_override::{
    TargetDescriptionXmlOverride, TargetDescriptionXmlOverrideOps,
};
use gdbstub::target::{Target, TargetError, TargetResult};
use jitrig_targets::gdb::{Holds, Register};
use jitrig_vm::machine::read_word;

use super::session::Session;

/// The one file that gdb can open. No file of the host's is served.
const SYMBOL_FILE: &[u8] = b"/jitrig/image";

pub(super) enum AnyIsa {}

impl Arch for AnyIsa {
    type Usize = u64;
    type Registers = RegisterBytes;
    type BreakpointKind = usize;
    type RegId = ();
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct RegisterBytes {
    pc: u64,
    bytes: Vec<u8>,
}

impl Registers for RegisterBytes {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.pc
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.bytes.iter().copied().map(Some).for_each(write_byte);
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        self.bytes = bytes.to_vec();
        Ok(())
    }
}

/// Copies what there is of `length` bytes at `offset`.
fn copy_part(whole: &[u8], offset: u64, length: usize, buffer: &mut [u8]) -> usize {
    let rest = usize::try_from(offset).ok().and_then(|offset| whole.get(offset..)).unwrap_or_default();
    let count = rest.len().min(length).min(buffer.len());
    buffer[..count].copy_from_slice(&rest[..count]);
    count
}

/// Says that the session has these extensions.
macro_rules! supports {
    ($($method:ident: $ops:ident),* $(,)?) => {
        $(fn $method(&mut self) -> Option<$ops<'_, Self>> {
            Some(self)
        })*
    };
}

impl Target for Session<'_> {
    type Arch = AnyIsa;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, AnyIsa, Infallible> {
        BaseOps::SingleThread(self)
    }

    supports! {
        support_breakpoints: BreakpointsOps,
        support_exec_file: ExecFileOps,
        support_host_io: HostIoOps,
        support_monitor_cmd: MonitorCmdOps,
        support_target_description_xml_override: TargetDescriptionXmlOverrideOps,
    }
}

impl Session<'_> {
    fn value(&self, holds: Holds) -> u64 {
        let machine = &self.replay.guest.machine;
        match holds {
            Holds::General(reg) => machine.reg(reg),
            Holds::Pc => self.replay.address(),
            Holds::Flags => machine.flags(),
            Holds::Double(n) => machine.double(n),
            Holds::Nothing => 0,
        }
    }
}

impl SingleThreadBase for Session<'_> {
    fn read_registers(&mut self, registers: &mut RegisterBytes) -> TargetResult<(), Self> {
        registers.pc = self.replay.address();
        for register in &self.description.registers {
            let value = u128::from(self.value(register.holds));
            registers.bytes.extend(&value.to_le_bytes()[..register.bytes]);
        }
        Ok(())
    }

    fn write_registers(&mut self, registers: &RegisterBytes) -> TargetResult<(), Self> {
        let (mut rest, mut changes) = (&registers.bytes[..], Vec::new());
        for &Register { bytes, holds, .. } in &self.description.registers {
            let own = rest.split_off(..bytes).ok_or(TargetError::NonFatal)?;
            let value = read_word(&own[..bytes.min(8)]);
            changes.extend((value != self.value(holds)).then_some((holds, value)));
        }
        for (holds, value) in changes {
            let machine = &mut self.replay.guest.machine;
            match holds {
                Holds::General(reg) => machine.set_reg(reg, value),
                Holds::Pc => self.jump(value),
                Holds::Flags => machine.set_flags(value),
                Holds::Double(n) => machine.set_double(n, value),
                Holds::Nothing => {}
            }
        }
        Ok(())
    }

    fn read_addrs(&mut self, address: u64, data: &mut [u8]) -> TargetResult<usize, Self> {
        let bytes = (self.replay.guest.machine.memory()).bytes_up_to(address, data.len() as u64);
        match copy_part(bytes, 0, data.len(), data) {
            0 => Err(TargetError::NonFatal),
            count => Ok(count),
        }
    }

    fn write_addrs(&mut self, address: u64, data: &[u8]) -> TargetResult<(), Self> {
        (self.replay.guest.machine.write_code(address, data)).ok_or(TargetError::NonFatal)
    }

    supports!(support_resume: SingleThreadResumeOps);
}

impl SingleThreadResume for Session<'_> {
    fn resume(&mut self, _: Option<Signal>) -> Result<(), Infallible> {
        Session::resume(self, false);
        Ok(())
    }

    supports!(support_single_step: SingleThreadSingleStepOps);
}

impl SingleThreadSingleStep for Session<'_> {
    fn step(&mut self, _: Option<Signal>) -> Result<(), Infallible> {
        Session::resume(self, true);
        Ok(())
    }
}

impl Breakpoints for Session<'_> {
    supports!(support_sw_breakpoint: SwBreakpointOps);
}

impl SwBreakpoint for Session<'_> {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.breakpoints.insert(address);
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(self.breakpoints.remove(&address))
    }
}

impl MonitorCmd for Session<'_> {
    fn handle_monitor_cmd(&mut self, command: &[u8], mut out: ConsoleOutput) -> Result<(), Infallible> {
        out.write_raw(self.monitor(&String::from_utf8_lossy(command)).as_bytes());
        Ok(())
    }
}

impl TargetDescriptionXmlOverride for Session<'_> {
    fn target_description_xml(
        &self,
        _: &[u8],
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        let description = &self.description;
        let feature = |name: &str, are_doubles: bool| {
            let element = |Register { name, bytes, kind, .. }: &Register| {
                format!(r#"<reg name="{name}" bitsize="{}" type="{kind}"/>"#, 8 * bytes)
            };
            let registers = description.registers.iter();
            let own = registers.filter(|one| matches!(one.holds, Holds::Double(_)) == are_doubles);
            format!(r#"<feature name="{name}">{}</feature>"#, own.map(element).collect::<String>())
        };
        let xml = format!(
            "<target><architecture>{}</architecture><osabi>none</osabi>{}{}</target>",
            description.architecture,
            feature(description.feature, false),
            feature("jitrig.doubles", true),
        );
        Ok(copy_part(xml.as_bytes(), offset, length, buffer))
    }
}

impl ExecFile for Session<'_> {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(copy_part(SYMBOL_FILE, offset, length, buffer))
    }
}

impl HostIo for Session<'_> {
    supports! {
        support_open: HostIoOpenOps,
        support_close: HostIoCloseOps,
        support_pread: HostIoPreadOps,
        support_fstat: HostIoFstatOps,
    }
}

impl HostIoOpen for Session<'_> {
    fn open(&mut self, name: &[u8], _: HostIoOpenFlags, _: HostIoOpenMode) -> HostIoResult<u32, Self> {
        (name == SYMBOL_FILE).then_some(1).ok_or(HostIoError::Errno(HostIoErrno::ENOENT))
    }
}

impl HostIoClose for Session<'_> {
    fn close(&mut self, _: u32) -> HostIoResult<(), Self> {
        Ok(())
    }
}

impl HostIoPread for Session<'_> {
    fn pread(&mut self, _: u32, count: usize, offset: u64, buffer: &mut [u8]) -> HostIoResult<usize, Self> {
        Ok(copy_part(&self.symbol_file, offset, count, buffer))
    }
}

impl HostIoFstat for Session<'_> {
    fn fstat(&mut self, _: u32) -> HostIoResult<HostIoStat, Self> {
        Ok(HostIoStat {
            st_dev: 0,
            st_ino: 0,
            st_mode: HostIoOpenMode::S_IFREG | HostIoOpenMode::S_IRUSR,
            st_nlink: 1,
            st_uid: 0,
            st_gid: 0,
            st_rdev: 0,
            st_size: self.symbol_file.len() as u64,
            st_blksize: 0,
            st_blocks: 0,
            st_atime: 0,
            st_mtime: 0,
            st_ctime: 0,
        })
    }
}
