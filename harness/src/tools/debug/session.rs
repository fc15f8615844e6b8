//! A run under a debugger: where it stops, and what it says there.

use std::collections::BTreeSet;

use gdbstub::common::Signal;
use gdbstub::stub::SingleThreadStopReason as Reason;
use jitrig_check::patch::Step;
use jitrig_check::roots;
use jitrig_model::error::Result;
use jitrig_model::finding::Finding;
use jitrig_model::text::printable;
use jitrig_targets::gdb::{self, Description};
use jitrig_vm::Halt;
use jitrig_vm::machine::{Event, Fault};

use super::symbol_file;
use crate::report;
use crate::tools::replay::{Course, Followed, Replay, SLICE, SilentUse, step_text};

/// Why the guest stopped, and what to print first.
pub(super) type Stop = (Reason<u64>, String);

pub(super) struct Session<'a> {
    followed: &'a Followed,
    pub replay: Replay<'a>,
    /// The patcher's run until the first `continue`, and the thread's while that is under way.
    other: Option<Replay<'a>>,
    pub description: Description,
    pub symbol_file: Vec<u8>,
    pub breakpoints: BTreeSet<u64>,
    is_stepping: bool,
    /// Whether gdb has yet to be shown that the patcher has taken over.
    has_switched: bool,
    /// Until the run gets there.
    silent_use: Option<SilentUse>,
    /// An import that the guest has stopped at the door of.
    unserved: Option<Event>,
    /// Whether gdb has been told of the findings, and of the fault that ended the run.
    told_findings: bool,
    told_ending: bool,
    patch_steps_done: usize,
    /// In a race, the patcher that gdb was last shown.
    racer: Option<&'static str>,
}

impl<'a> Session<'a> {
    pub fn new(followed: &'a Followed, course: &Course) -> Result<Self> {
        let mut replay = followed.replay(None)?;
        replay.guest.machine.limits.deadline = None;
        let mut other = followed.replay_patcher()?;
        other.iter_mut().for_each(|patcher| patcher.guest.machine.limits.deadline = None);
        Ok(Session {
            other,
            followed,
            replay,
            description: gdb::describe(followed.image.isa),
            symbol_file: symbol_file::write(&course.image),
            breakpoints: BTreeSet::new(),
            is_stepping: false,
            has_switched: false,
            silent_use: course.silent_use,
            unserved: None,
            told_findings: false,
            told_ending: false,
            racer: None,
            patch_steps_done: if followed.is_patched { followed.patch_steps.len() } else { 0 },
        })
    }

    pub fn resume(&mut self, is_stepping: bool) {
        self.is_stepping = is_stepping;
        if !is_stepping && let Some(patcher) = self.other.take_if(|other| other.patcher.is_some()) {
            self.other = Some(std::mem::replace(&mut self.replay, patcher));
            self.has_switched = true;
        }
        self.set_stops();
    }

    fn set_stops(&mut self) {
        let stops = self.breakpoints.iter().copied().chain(self.silent_use.map(|used| used.address));
        // Stop addresses slow the whole run down, so there are none until they are needed.
        if self.replay.guest.machine.stops() > 0 || stops.clone().next().is_some() {
            self.replay.set_stops(stops);
        }
    }

    /// Runs for a short while. `None` if there is no reason to stop yet.
    pub fn proceed(&mut self) -> Option<Stop> {
        let (reason, text) = self.run_a_while()?;
        let racer = self.replay.patcher.as_ref().and_then(|patcher| patcher.racer());
        let news = racer.filter(|_| std::mem::replace(&mut self.racer, racer) != racer);
        Some((reason, news.map(|who| format!("the {who} runs\n")).unwrap_or_default() + &text))
    }

    fn run_a_while(&mut self) -> Option<Stop> {
        if std::mem::take(&mut self.has_switched) && self.is_at_breakpoint() {
            return Some((Reason::SwBreak(()), String::new()));
        }
        if self.replay.patcher.is_some() {
            return self.proceed_in_patcher();
        }
        if let Some(event) = self.unserved.take() {
            self.replay.serve(event);
            return self.after(event);
        }
        if !self.replay.is_running() {
            return Some(self.ending(Event::Paused));
        }
        let event = match self.is_stepping {
            true => self.replay.step(),
            false => self.replay.run_for(SLICE)?,
        };
        if matches!(event, Event::Import(_)) && (self.is_stepping || self.is_at_breakpoint()) {
            self.unserved = Some(event);
        } else {
            self.replay.serve(event);
        }
        // An interrupt runs no instruction, so it ends no step and meets no breakpoint.
        if event == Event::Interrupt && self.replay.is_running() {
            return None;
        }
        self.after(event)
    }

    /// The thread goes on once the patcher has returned.
    fn proceed_in_patcher(&mut self) -> Option<Stop> {
        if self.replay.is_running() {
            self.replay.step();
        }
        match &self.replay.ending {
            None => self.after(Event::Paused),
            Some(Ok(result)) => {
                let text = format!("the patcher returns {}; the thread goes on\n", printable(result));
                self.replay = self.other.take()?;
                self.set_stops();
                self.is_stepping.then_some((Reason::DoneStep, text))
            }
            Some(Err(_)) => Some(self.ending(Event::Paused)),
        }
    }

    /// Lets gdb send the guest elsewhere.
    pub fn jump(&mut self, address: u64) {
        if address != self.replay.address() {
            let machine = &mut self.replay.guest.machine;
            machine.set_pc(machine.pc().at(address));
            self.unserved = None;
        }
    }

    fn is_at_breakpoint(&self) -> bool {
        self.breakpoints.contains(&self.replay.address())
    }

    fn after(&mut self, event: Event) -> Option<Stop> {
        self.replay.land();
        if !self.replay.is_running() {
            Some(self.ending(event))
        } else if self.silent_use.take_if(|used| used.is_next(&self.replay)).is_some() {
            // gdb passes over a trap that it did not ask for while it steps through a function.
            Some((Reason::Signal(Signal::SIGABRT), self.tell_findings()))
        } else if self.is_stepping {
            Some((Reason::DoneStep, String::new()))
        } else {
            self.is_at_breakpoint().then(|| (Reason::SwBreak(()), String::new()))
        }
    }

    /// A fault stops the run first, so that it can be looked at, and ends it on the next resume.
    fn ending(&mut self, event: Event) -> Stop {
        let signal = match event {
            Event::Fault(Fault::Access { .. }) => Signal::SIGSEGV,
            Event::Fault(Fault::UndefinedInstruction) => Signal::SIGILL,
            Event::BudgetSpent => Signal::SIGXCPU,
            _ => Signal::SIGABRT,
        };
        let is_clean = matches!(self.replay.ending, Some(Ok(_)));
        // Many faults of a patch show in no run of the thread.
        let blames_patch = self.followed.case.patch.is_some()
            && !self.followed.run.outcome.findings.is_empty()
            && (self.followed.finding.is_none() || !self.followed.schedule().is_empty());
        let is_as_reported = match &self.replay.ending {
            _ if blames_patch => true,
            Some(Ok(result)) => self.followed.run.outcome.result.as_ref() == Some(result),
            _ => self.followed.finding.is_some(),
        };
        let has_news = !is_clean
            || is_as_reported && !self.told_findings && (blames_patch || self.followed.finding.is_some());
        if std::mem::replace(&mut self.told_ending, true) {
            return (Reason::Exited(1), String::new());
        }
        let text = match &self.replay.ending {
            Some(Ok(result)) if !has_news => {
                let text = format!("the entry returns {}\n", printable(result));
                return (Reason::Exited(self.told_findings.into()), text);
            }
            _ if is_as_reported && !self.told_findings => self.tell_findings(),
            Some(ending) => self.symptom(ending),
            None => String::new(),
        };
        (Reason::Signal(signal), text)
    }

    fn symptom(&self, ending: &Result<String, Halt>) -> String {
        match roots::symptom(&self.replay.guest, ending) {
            Ok(finding) => self.text_of(finding.as_slice()),
            Err(error) => format!("error: {}\n", printable(&error.to_string())),
        }
    }

    fn tell_findings(&mut self) -> String {
        self.told_findings = true;
        self.text_of(&self.followed.run.outcome.findings)
    }

    fn text_of(&self, findings: &[Finding]) -> String {
        let mut text = anstream::StripStream::new(Vec::new());
        for finding in findings {
            report::text::write_finding(&mut text, finding, self.followed.image.isa.name())
                .expect("a vector takes every write");
        }
        String::from_utf8_lossy(&text.into_inner()).into_owned()
    }

    /// The answer to `monitor COMMAND`.
    pub fn monitor(&mut self, command: &str) -> String {
        match (command.trim(), &self.followed.run.outcome.findings[..]) {
            ("finding", []) => "the run has no finding\n".into(),
            ("finding", findings) => self.text_of(findings),
            ("patch", _) => self.take_patch_step(),
            _ => "monitor finding  show the run's findings\n\
                  monitor patch    carry out the next step of the case's patch\n"
                .into(),
        }
    }

    fn take_patch_step(&mut self) -> String {
        let Some(step) = self.followed.patch_steps.get(self.patch_steps_done) else {
            return "no step of a patch is left\n".into();
        };
        self.patch_steps_done += 1;
        let is_done = match step {
            Step::Write(write) => {
                (self.replay.guest.machine).write_code(write.address, &write.bytes).is_some()
            }
            _ => true,
        };
        let text = printable(&step_text(&self.followed.image, step));
        let remark = if is_done { "" } else { ": that is outside the image" };
        format!("step {}: {text}{remark}\n", self.patch_steps_done)
    }
}
