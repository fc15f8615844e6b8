//! Every interleaving of two lists of steps.
//!
//! A built-in patcher's plan depends only on what it reads. So it is made again with one more answer
//! each time, and the other list may move between any two of its reads.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jitrig_model::error::{Result, bail};
use jitrig_model::image::Image;
use jitrig_model::text::count;
use jitrig_targets::patch::plan::PatchError;
use rustc_hash::FxHashSet;

use super::built_in::BuiltInCall;
use super::explore::{MAX_QUEUED_BYTES, MAX_SCHEDULES};
use super::order::Writes;
use super::patcher::race::{Judge, Lost, NAMES, Raced, access_text, pieces};
use super::plan::{Patch, Step};

/// About what a state holds for each byte that has been stored, or is yet to be.
const BYTES_A_BYTE: u64 = 32;

/// What one entry of a list does.
#[derive(Clone, Debug)]
pub enum Action {
    Steps(Vec<Step>),
    BuiltIn(BuiltInCall),
}

#[derive(Clone, Debug)]
pub struct RivalSteps {
    pub sides: [Vec<Action>; 2],
    /// The patch with the rival first.
    pub reversed: Patch,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Side {
    /// How many actions have given their stores.
    done: usize,
    /// What the next has read so far.
    answers: Vec<Option<Vec<u8>>>,
    unstored: VecDeque<(u64, Vec<u8>)>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    sides: [Side; 2],
    stored: BTreeMap<u64, u8>,
}

enum Next {
    Load(u64, usize),
    Store,
    Refuses(PatchError),
    Done,
}

impl RivalSteps {
    /// Breadth first, so the first fault is a shortest one.
    pub(super) fn race(&self, image: &Image, judge: Judge) -> Result<Raced> {
        let (mut known, mut bytes, mut interleavings) = (FxHashSet::default(), 0, 0);
        let mut queue = VecDeque::from([(State::default(), Vec::new())]);
        while let Some((mut state, order)) = queue.pop_front() {
            let next = [self.next(image, &mut state, 0)?, self.next(image, &mut state, 1)?];
            if !known.insert(state.clone()) {
                continue;
            }
            let mut verdict = None;
            if let [Next::Done, Next::Done] = next {
                interleavings += 1;
                let writes: Writes = state.stored.iter().map(|(&at, &byte)| (at, vec![byte])).collect();
                verdict = judge(&writes, &BTreeSet::new())?.map(|outcome| (outcome, Some(writes)));
            }
            for (who, next) in next.iter().enumerate() {
                match next {
                    Next::Refuses(error) => {
                        verdict = Some((format!("the {} gives up: {error}", NAMES[who]), None))
                    }
                    Next::Done => {}
                    _ => {
                        let mut later = state.clone();
                        later.make_move(image, who, next);
                        queue.push_back((later, [&order[..], &[who]].concat()));
                    }
                }
            }
            if let Some((outcome, writes)) = verdict {
                let moves = self.moves(image, &order)?;
                return Ok(Raced { interleavings, lost: Some(Lost { outcome, moves, order, writes }) });
            }
            let unstored = state.sides.iter().map(|side| side.unstored.len()).sum::<usize>();
            bytes += BYTES_A_BYTE * (state.stored.len() + unstored) as u64;
            if known.len() as u64 > MAX_SCHEDULES || bytes > MAX_QUEUED_BYTES {
                let states = count(known.len() as u64, "state");
                bail!(
                    "incomplete: the two lists of steps reached the bound after {states}, with no race; let them write less"
                );
            }
        }
        Ok(Raced { interleavings, lost: None })
    }

    /// Takes one side up to its next access.
    fn next(&self, image: &Image, state: &mut State, who: usize) -> Result<Next> {
        let side = &mut state.sides[who];
        while side.unstored.is_empty() {
            let steps = match self.sides[who].get(side.done) {
                None => return Ok(Next::Done),
                Some(Action::Steps(steps)) => steps.clone(),
                Some(Action::BuiltIn(call)) => {
                    let (asked, unanswered) = (Cell::new(0), Cell::new(None));
                    let memory = |address, len| {
                        let answer = side.answers.get(asked.replace(asked.get() + 1));
                        unanswered.set(unanswered.get().or(answer.is_none().then_some((address, len))));
                        answer?.clone()
                    };
                    match (call.plan(image, &memory)?, unanswered.get()) {
                        (_, Some((address, len))) => return Ok(Next::Load(address, len)),
                        (Err(error), None) => return Ok(Next::Refuses(error)),
                        (Ok(plan), None) => plan.steps,
                    }
                }
            };
            let stores = |step: &Step| match step {
                Step::Write(write) => pieces(image.isa, write, self.reversed.profile),
                _ => Vec::new(),
            };
            let unstored = steps.iter().flat_map(stores).collect();
            *side = Side { done: side.done + 1, answers: Vec::new(), unstored };
        }
        Ok(Next::Store)
    }

    fn moves(&self, image: &Image, order: &[usize]) -> Result<Vec<(usize, String)>> {
        let (mut state, mut moves) = (State::default(), Vec::new());
        for &who in order {
            let next = self.next(image, &mut state, who)?;
            let (verb, step) = match next {
                Next::Load(..) => ("loads", state.sides[who].done + 1),
                _ => ("stores", state.sides[who].done),
            };
            let access = state.make_move(image, who, &next);
            moves.extend(
                access.map(|access| (who, format!("step {step}: {}", access_text(image, verb, &access)))),
            );
        }
        Ok(moves)
    }
}

impl State {
    /// Gives the bytes that it loads or stores.
    fn make_move(&mut self, image: &Image, who: usize, next: &Next) -> Option<(u64, Vec<u8>)> {
        let side = &mut self.sides[who];
        if let Next::Load(address, len) = *next {
            let now = |(at, old)| self.stored.get(&at).copied().unwrap_or(old);
            let found =
                image.read(address, len as u64).map(|old| Vec::from_iter((address..).zip(old).map(now)));
            side.answers.push(found.clone());
            return Some((address, found?));
        }
        let (address, bytes) = side.unstored.pop_front()?;
        self.stored.extend((address..).zip(bytes.iter().copied()));
        Some((address, bytes))
    }
}
