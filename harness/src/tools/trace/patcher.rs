//! The instructions of a patcher function, with the steps that they take.

use std::collections::VecDeque;

use jitrig_check::patch::{RaceStep, Step};
use jitrig_model::error::Result;
use jitrig_targets::{Instruction, Reg};
use jitrig_vm::show;

use super::{Code, Line, Site};
use crate::tools::replay::{Followed, step_text};

/// One instruction, with the import that it called and where that returned to.
struct Ran {
    address: u64,
    instruction: Option<Instruction>,
    import: Option<(usize, u64)>,
    registers: Vec<(Reg, u64)>,
    steps: Vec<Step>,
    race: Option<RaceStep>,
}

/// Its `last` instructions; none if the case has no patcher function.
pub(super) fn lines(followed: &Followed, last: usize) -> Result<Vec<Line>> {
    let Some(mut replay) = followed.replay_patcher()? else {
        return Ok(Vec::new());
    };
    let (image, mut kept) = (&followed.case.image, VecDeque::new());
    while replay.is_running() {
        replay.land();
        let (address, before) = (replay.address(), *replay.guest.machine.registers());
        let instruction = replay.guest.machine.instruction_at(replay.guest.machine.pc());
        let taken = replay.patcher.as_ref().map_or(0, |patcher| patcher.steps().len());
        replay.step();
        let (machine, patcher) = (&replay.guest.machine, replay.patcher.as_ref());
        let race = patcher.and_then(|patcher| patcher.last_race_step()).cloned();
        // The rest of a store lands after its instruction has run.
        let (address, instruction) = match race.as_ref().filter(|race| race.address != address) {
            Some(race) => (race.address, machine.instruction_at(machine.pc().at(race.address))),
            None => (address, instruction),
        };
        kept.push_back(Ran {
            race,
            address,
            instruction,
            import: patcher.and_then(|patcher| patcher.import()).map(|import| (import, replay.address())),
            registers: (machine.isa().abi().registers().iter().map(|reg| (reg, machine.reg(reg))))
                .filter(|&(reg, value)| value != before[reg.index()])
                .collect(),
            steps: patcher.map(|patcher| patcher.steps()[taken..].to_vec()).unwrap_or_default(),
        });
        kept.drain(..kept.len().saturating_sub(last));
    }
    replay.check_clock()?;
    let mut lines = Vec::new();
    for Ran { address, instruction, import, registers, steps, race } in kept {
        let text = instruction.map_or("(no instruction)".into(), |known| show::instruction(image, &known));
        let who = race.as_ref().map(|race| race.who);
        let mut site = Site { who, ..Site::new(image, address, Code::Instruction(text)) };
        if let Some((import, back)) = import {
            let call = Site { who, ..Site::new(image, back, Code::Import(image.imports[import].clone())) };
            lines.push(Line {
                site: std::mem::replace(&mut site, call),
                changes: Default::default(),
                events: Vec::new(),
            });
        }
        let change =
            |(reg, value)| (show::register(image.isa.abi(), reg), show::word(&replay.guest, value).into());
        let events = race
            .map_or_else(|| steps.iter().map(|step| step_text(image, step)).collect(), |race| race.events);
        lines.push(Line { site, changes: registers.into_iter().map(change).collect(), events });
    }
    Ok(lines)
}
