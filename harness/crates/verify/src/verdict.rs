//! Verifies a whole image, and accounts for every record.

use std::collections::BTreeSet;

use jitrig_model::facts::{Facts, Level};
use jitrig_model::finding::Finding;
use jitrig_model::image::Image;
use jitrig_model::stack_map::{MissingRecord, interrupted};
use rustc_hash::FxHashSet;

use crate::evidence::Evidence;
use crate::parallel::Pool;
use crate::program::{Program, Target};
use crate::rules::{self, Judgement};
use crate::summary::Summaries;

const FUNCTIONS_FOR_A_THREAD: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    pub suspects: Vec<Finding>,
    pub unverified: Vec<Unverified>,
    /// The records.
    pub total: u64,
    /// Those whose call some path reaches, in a function that was analysed to its end.
    pub verified: u64,
    /// The records that no path of an analysed function reaches.
    pub(crate) unreached: FxHashSet<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unverified {
    pub function: String,
    pub reason: String,
    /// 0 if it is only paths or calls that were not followed.
    pub safepoints: u64,
}

/// `progress` is told how many functions have been read, and of how many.
pub fn verify(
    image: &Image,
    facts: &Facts,
    jobs: usize,
    progress: &(dyn Fn(usize, usize) + Sync),
) -> Verdict {
    if !image.has_maps() {
        return Verdict::default();
    }
    let mut program = Program::new(image, facts);
    let pool = Pool { threads: jobs.min(program.functions.len().div_ceil(FUNCTIONS_FOR_A_THREAD)) };
    let (surveys, mut functions) = crate::linkage::analyse_all(&mut program, &pool, progress);
    // A cold part has its function's frame, and is judged with it.
    let mut is_called = vec![false; surveys.len()];
    for &(target, _) in surveys.iter().flat_map(|survey| &survey.calls) {
        if let Target::Function(id) = target {
            is_called[id] = true;
        }
    }
    let is_fragment = |id: &&usize| !is_called[**id];
    let fragments =
        FxHashSet::from_iter(surveys.iter().flat_map(|survey| &survey.continues_in).filter(is_fragment));
    fragments.iter().for_each(|&&id| functions[id] = None);

    let summaries = Summaries::solve(&program, &functions, &pool);
    let ids = Vec::from_iter(0..functions.len());
    let judgements = pool.map(&ids, |&id| {
        functions[id].as_ref().map(|values| rules::judge(Evidence::new(&program, &summaries, id, values)))
    });
    let owners = surveys.iter().zip(&functions).filter(|(survey, _)| !survey.continues_in.is_empty());
    let calls = owners.filter_map(|(_, values)| values.as_ref()).flat_map(|values| &values.graph.calls);
    let reached_from_elsewhere = FxHashSet::from_iter(calls.filter_map(|call| call.return_address));

    pool.free(&mut functions);

    let mut verdict = Verdict { total: program.records.len() as u64, ..Verdict::default() };
    let mut in_functions = 0;
    for (id, judgement) in judgements.into_iter().enumerate() {
        let (name, records) = (&program.functions[id].name, program.records_of(id));
        let mut skip = |reason: String, safepoints: usize| {
            verdict.unverified.push(Unverified {
                function: name.clone(),
                reason,
                safepoints: safepoints as u64,
            });
        };
        in_functions += records.len() as u64;
        let judgement = judgement.or_else(|| {
            let unreached = records.to_vec();
            fragments.contains(&id).then(|| Judgement { unreached, ..Judgement::default() })
        });
        let Some(Judgement { findings, suspects, mut unreached, unknown_leaves, is_cut_short }) = judgement
        else {
            let collects = |&(target, _): &(Target, bool)| {
                program.described(target).is_some_and(|callee| callee.collects == Level::Error)
            };
            // Its records may have been lost with a part of it.
            let is_damaged = || {
                let start = program.functions[id].address;
                image.rules.missing_record == MissingRecord::Fault
                    && image.defects.iter().any(|defect| defect.code.start == start)
            };
            if !records.is_empty() || surveys[id].calls.iter().any(collects) || is_damaged() {
                skip(surveys[id].obstacle.clone().unwrap_or_default(), records.len());
            }
            continue;
        };
        unreached.retain(|address| !reached_from_elsewhere.contains(address));
        verdict.unreached.extend(&unreached);
        if is_cut_short {
            skip("tracing its values takes too many steps".to_owned(), records.len());
        } else {
            verdict.verified += (records.len() - unreached.len()) as u64;
            if let Some(&first) = unreached.first() {
                let (first, what) = match interrupted(first) {
                    Some(pc) => (pc, "the interruptible instruction"),
                    None => (first, "a call that returns to the record"),
                };
                let first = first - program.functions[id].address;
                skip(format!("at {name}+{first:#x}, no path reaches {what}"), unreached.len());
            }
        }
        for &(address, target) in surveys[id].cut.iter().filter(|_| !records.is_empty()) {
            let (place, callee) = (image.symbols.describe(address), program.name(target));
            skip(
                format!(
                    "at {place}, a call of {callee} is taken never to return, since sp would have two values"
                ),
                0,
            );
        }
        for callee in BTreeSet::from_iter(unknown_leaves.into_iter().map(|target| program.name(target))) {
            skip(format!("it calls {callee} with no record, and nothing says whether that can collect"), 0);
        }
        verdict.findings.extend(findings);
        verdict.suspects.extend(suspects);
    }
    verdict.account_for_the_rest(&program, in_functions);
    verdict
}

impl Verdict {
    fn account_for_the_rest(&mut self, program: &Program, in_functions: u64) {
        if in_functions < self.total {
            let reason =
                "the records lie outside every function that keeps the compiler's conventions".to_owned();
            self.unverified.push(Unverified {
                function: "(none)".to_owned(),
                reason,
                safepoints: self.total - in_functions,
            });
        }
        for code in &program.image.handwritten {
            let function = program.image.symbols.describe(code.start);
            let reason = "it is not compiled code, and has no maps".to_owned();
            self.unverified.push(Unverified { function, reason, safepoints: 0 });
        }
        if let Some(trap) = program.image.null_trap {
            let (function, reason) = (
                program.image.symbols.describe(trap.address()),
                "a fault of an access that has no record needs a run".to_owned(),
            );
            self.unverified.push(Unverified { function, reason, safepoints: 0 });
        }
        let foreign = program.dead_ends.iter().filter_map(|&target| match target {
            Target::Foreign(address) => Some(program.image.symbols.describe(address)),
            _ => None,
        });
        for function in BTreeSet::from_iter(foreign) {
            let reason = "it is taken never to return, so no path was followed past its calls".to_owned();
            self.unverified.push(Unverified { function, reason, safepoints: 0 });
        }
    }
}
