//! A run on its way from a worker. The parent reads every worker's runs alone, so the usual one is made short.

use jitrig_model::finding::Outcome;
use jitrig_targets::Isa;
use serde::{Deserialize, Serialize};

use crate::report::{Run, Status};

#[derive(Serialize, Deserialize)]
pub(crate) enum Packed {
    /// A pass with only a result to tell, and the numbers of safepoints, visits and moves.
    Pass(String, Option<Isa>, Option<String>, [u64; 3]),
    Whole(Box<Run>),
}

impl Packed {
    pub fn new(run: Run) -> Self {
        let (result, coverage) = (&run.outcome.result, &run.outcome.safepoints);
        let counts = [coverage.total, coverage.visits, coverage.moved];
        let short = || Packed::Pass(run.case.clone(), run.isa, result.clone(), counts);
        if short().unpack() == run { short() } else { Packed::Whole(Box::new(run)) }
    }

    pub fn unpack(self) -> Run {
        match self {
            Packed::Pass(case, isa, result, [total, visits, moved]) => {
                let mut outcome = Outcome::default();
                let coverage = &mut outcome.safepoints;
                (coverage.total, coverage.reached) = (total, total);
                (coverage.visits, coverage.moved, outcome.result) = (visits, moved, result);
                Run { case, ..Run::new("", isa, Status::Pass, outcome) }
            }
            Packed::Whole(run) => *run,
        }
    }
}
