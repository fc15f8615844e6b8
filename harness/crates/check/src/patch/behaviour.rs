//! All that can be observed of a run: how it ends, and the imports that it calls.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use jitrig_model::finding::Kind;
use jitrig_model::image::Image;
use jitrig_model::text::count;

const NAMED_CALLS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Ending {
    Returned(String),
    /// At a branch to itself or a breakpoint that is retried, or in a loop that changes nothing.
    Waits {
        pc: u64,
    },
    Breakpoint {
        pc: u64,
    },
    #[default]
    Timeout,
    Fault(String),
    /// It did something that the harness cannot follow.
    Unjudged(String),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Behaviour {
    pub ending: Ending,
    pub calls: Calls,
}

/// The calls to imports, with their arguments.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Calls {
    count: u64,
    hash: u64,
    first: Rc<Vec<String>>,
}

impl Ending {
    pub fn is_return(&self) -> bool {
        matches!(self, Ending::Returned(_))
    }

    pub fn kind(&self) -> Kind {
        match self {
            Ending::Waits { .. } | Ending::Timeout => Kind::Timeout,
            _ => Kind::Crash,
        }
    }

    /// The end of a sentence about the thread.
    pub fn describe(&self, image: &Image) -> String {
        let place = |pc: &u64| image.symbols.describe(*pc);
        match self {
            Ending::Returned(result) => format!("returns {result}"),
            Ending::Waits { pc } => format!("still waits at {} after the last step", place(pc)),
            Ending::Breakpoint { pc } => format!("dies at the breakpoint at {}", place(pc)),
            Ending::Timeout => "never returns".to_owned(),
            Ending::Fault(cause) | Ending::Unjudged(cause) => format!("goes astray: {cause}"),
        }
    }
}

impl Calls {
    pub fn add(&mut self, name: &str, args: &[u64]) {
        let mut hasher = DefaultHasher::new();
        (self.hash, name, args).hash(&mut hasher);
        (self.count, self.hash) = (self.count + 1, hasher.finish());
        if self.first.len() < NAMED_CALLS {
            let args: Vec<_> = args.iter().map(|arg| format!("{arg:#x}")).collect();
            Rc::make_mut(&mut self.first).push(format!("{name}({})", args.join(", ")));
        }
    }

    /// Equal for equal calls.
    pub fn digest(&self) -> u64 {
        self.hash
    }
}

impl fmt::Display for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.first.join(", ");
        match self.count - self.first.len() as u64 {
            _ if self.count == 0 => write!(f, "calling no import"),
            0 => write!(f, "calling {names}"),
            more => write!(f, "calling {names} and making {}", count(more, "more call")),
        }
    }
}
