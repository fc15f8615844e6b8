//! Repeats one interleaving of two patchers, an instruction at a time.

use std::collections::VecDeque;

use jitrig_model::error::Result;
use jitrig_model::finding::{Finding, Kind};
use jitrig_vm::runtime::Runtime;
use jitrig_vm::{Guest, Halt};

use super::race::{Moving, NAMES, State};
use super::{Recorder, Turn};
use crate::patch::recorded;

pub(super) struct RaceReplay {
    state: State,
    order: VecDeque<usize>,
    moving: Option<Moving>,
    last: RaceStep,
}

/// What one step of a race did.
#[derive(Clone, Default)]
pub struct RaceStep {
    pub who: &'static str,
    /// The instruction's address. One whose accesses land apart takes a step for each.
    pub address: u64,
    pub events: Vec<String>,
}

impl Recorder {
    /// Makes [`Recorder::step`] keep to this order of moves, in place of [`Recorder::begin`].
    pub fn begin_race(
        &mut self,
        guest: &mut Guest,
        runtime: &mut dyn Runtime,
        order: &[usize],
    ) -> Result<()> {
        self.recording.steps.clear();
        let state = Turn { state: self, guest, runtime }.first_state()?;
        let order = order.iter().copied().collect();
        self.race = Some(Box::new(RaceReplay { state, order, moving: None, last: RaceStep::default() }));
        self.switch(guest, runtime)
    }

    /// In a race, gives the machine to the patcher that moves next.
    pub fn switch(&mut self, guest: &mut Guest, runtime: &mut dyn Runtime) -> Result<()> {
        let Some(mut race) = self.race.take_if(|race| race.moving.is_none()) else {
            return Ok(());
        };
        if let Some(who) = race.order.pop_front() {
            race.moving = Some(Turn { state: self, guest, runtime }.begin_move(&mut race.state, who)?);
        }
        self.race = Some(race);
        Ok(())
    }

    /// In a race, who has the machine.
    pub fn racer(&self) -> Option<&'static str> {
        self.race.as_ref().map(|race| race.moving.as_ref().map_or(race.last.who, |moving| NAMES[moving.who]))
    }

    pub fn last_race_step(&self) -> Option<&RaceStep> {
        self.race.as_ref().map(|race| &race.last)
    }
}

impl RaceReplay {
    /// Like [`Recorder::step`].
    pub fn step(&mut self, turn: &mut Turn) -> Result<Option<Result<String, Halt>>> {
        if let Some(mut moving) = self.moving.take() {
            turn.state.import = None;
            if !moving.is_over {
                turn.go_on(&mut self.state, &mut moving)?;
            }
            self.last = RaceStep { who: NAMES[moving.who], address: moving.moved.pc, events: Vec::new() };
            if moving.is_over {
                let moved = turn.end_move(&mut self.state, moving)?;
                self.last.events = turn.parts_of(&moved);
            } else {
                self.moving = Some(moving);
            }
        }
        let recording = &turn.state.recording;
        Ok(match (&recording.failure, &recording.results[..]) {
            (Some(failure), _) => Some(Err(recorded::failure(&turn.guest.image, failure).into())),
            _ if self.moving.is_some() || !self.order.is_empty() => None,
            (None, [_, last]) => Some(Ok(last.clone())),
            _ => Some(Err(Finding::new(Kind::PatchRace, "the two patchers wait for ever").into())),
        })
    }
}
