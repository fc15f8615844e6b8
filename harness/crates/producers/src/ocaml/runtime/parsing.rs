//! Runs the LALR tables that `ocamlyacc` writes, for `Parsing`.
//!
//! The engine cannot call OCaml code. It returns a request, and is called again with the answer.

use jitrig_vm::Halt;

use super::call::{Call, Primitive};
use super::values::{UNIT, int, is_int};

/// The fields of `Parsing.parser_env`. The first four are stacks.
mod env {
    pub const STATES: u64 = 0;
    pub const VALUES: u64 = 1;
    pub const STARTS: u64 = 2;
    pub const ENDS: u64 = 3;
    pub const CAPACITY: u64 = 4;
    pub const BOTTOM: u64 = 5;
    pub const TOKEN: u64 = 6;
    pub const TOKEN_VALUE: u64 = 7;
    pub const TOKEN_START: u64 = 8;
    pub const TOKEN_END: u64 = 9;
    /// Then the rule's length and its number.
    pub const RULE_TOP: u64 = 10;
    /// Then the state, and the tokens still to shift before an error is reported again.
    pub const TOP: u64 = 13;
}

/// The fields of `Parsing.parse_tables`.
mod table {
    pub const CONSTANT_TOKENS: u64 = 1;
    pub const BLOCK_TOKENS: u64 = 2;
    pub const RULE_SYMBOL: u64 = 3;
    pub const RULE_LENGTH: u64 = 4;
    pub const DEFAULT_RULE: u64 = 5;
    pub const DEFAULT_GOTO: u64 = 6;
    pub const SHIFTS: u64 = 7;
    pub const REDUCTIONS: u64 = 8;
    pub const GOTOS: u64 = 9;
    pub const SIZE: u64 = 10;
    pub const ENTRIES: u64 = 11;
    pub const CHECK: u64 = 12;
}

const NO_TOKEN: i64 = -1;
const END_OF_INPUT: i64 = 0;
const ERROR_TOKEN: i64 = 256;
const QUIET_SHIFTS: i64 = 3;

/// `Parsing.parser_output`, in its order.
#[derive(Clone, Copy)]
enum Request {
    ReadToken,
    RaiseError,
    GrowToShift,
    GrowToReduce,
    RunAction,
    ReportError,
}

enum Next {
    Decide,
    Recover,
    Shift(i64),
    Push,
    Reduce(i64),
    Ask(Request),
}

struct Parser<'p, 'c, 'i> {
    call: &'p mut Call<'c, 'i>,
    tables: u64,
    env: u64,
    top: i64,
    state: i64,
    quiet: i64,
}

pub(super) fn named(name: &str) -> Option<Primitive> {
    Some(match name {
        "parse_engine" => (4, |call, args| {
            let [top, state, quiet] = [0, 1, 2].map(|n| call.int_field(args[1], env::TOP + n));
            let answer = call.untag(args[2]);
            let parser =
                Parser { call, tables: args[0], env: args[1], top: top?, state: state?, quiet: quiet? };
            Ok(int(parser.run(answer, args[3])? as i64))
        }),
        "set_parser_trace" => (0, |_, _| Ok(UNIT)),
        _ => return None,
    })
}

impl Parser<'_, '_, '_> {
    /// `answer` is a `Parsing.parser_input`.
    fn run(mut self, answer: i64, value: u64) -> Result<Request, Halt> {
        let mut next = match answer {
            0 => {
                (self.state, self.quiet) = (0, 0);
                Next::Decide
            }
            1 => self.take_token(value)?,
            2 => Next::Push,
            3 => Next::Ask(Request::RunAction),
            4 => self.finish_rule(value)?,
            _ => Next::Recover,
        };
        loop {
            next = match next {
                Next::Decide => self.decide()?,
                Next::Recover => self.recover()?,
                Next::Shift(state) => {
                    (self.state, self.top) = (state, self.top + 1);
                    if self.has_room()? { Next::Push } else { Next::Ask(Request::GrowToShift) }
                }
                Next::Push => self.push_token()?,
                Next::Reduce(rule) => self.reduce(rule)?,
                Next::Ask(request) => {
                    self.set_from(env::TOP, [self.top, self.state, self.quiet])?;
                    return Ok(request);
                }
            };
        }
    }

    fn get(&self, field: u64) -> Result<i64, Halt> {
        self.call.int_field(self.env, field)
    }

    fn set_from<const N: usize>(&mut self, first: u64, values: [i64; N]) -> Result<(), Halt> {
        self.call.store_all(self.call.item(self.env, first, self.call.word), &values.map(int))
    }

    fn has_room(&self) -> Result<bool, Halt> {
        Ok(self.top < self.get(env::CAPACITY)?)
    }

    fn stacked(&self, stack: u64, index: i64) -> Result<u64, Halt> {
        self.call.field(self.call.field(self.env, stack)?, index as u64)
    }

    fn set_top(&mut self, stack: u64, value: u64) -> Result<(), Halt> {
        self.call.set_field(self.call.field(self.env, stack)?, self.top as u64, value)
    }

    /// The entry for `key` in one row of a sparse table.
    fn entry(&self, rows: u64, row: i64, key: i64) -> Result<Option<i64>, Halt> {
        let (call, start) = (&self.call, self.call.short(self.tables, rows, row)?);
        let is_there = start != 0
            && (0..=call.int_field(self.tables, table::SIZE)?).contains(&(start + key))
            && call.short(self.tables, table::CHECK, start + key)? == key;
        is_there.then(|| call.short(self.tables, table::ENTRIES, start + key)).transpose()
    }

    fn take_token(&mut self, token: u64) -> Result<Next, Halt> {
        let call = &mut *self.call;
        let (numbers, index, value) = match is_int(token) {
            true => (table::CONSTANT_TOKENS, call.untag(token) as u64, UNIT),
            false => (table::BLOCK_TOKENS, call.header(token)?.tag().into(), call.field(token, 0)?),
        };
        call.set_field(self.env, env::TOKEN, call.field(call.field(self.tables, numbers)?, index)?)?;
        call.set_field(self.env, env::TOKEN_VALUE, value).and(Ok(Next::Decide))
    }

    fn decide(&mut self) -> Result<Next, Halt> {
        let (rule, token) =
            (self.call.short(self.tables, table::DEFAULT_RULE, self.state)?, self.get(env::TOKEN)?);
        Ok(if rule != 0 {
            Next::Reduce(rule)
        } else if token < 0 {
            Next::Ask(Request::ReadToken)
        } else if let Some(state) = self.entry(table::SHIFTS, self.state, token)? {
            self.set_from(env::TOKEN, [NO_TOKEN])?;
            self.quiet = (self.quiet - 1).max(0);
            Next::Shift(state)
        } else if let Some(rule) = self.entry(table::REDUCTIONS, self.state, token)? {
            Next::Reduce(rule)
        } else if self.quiet > 0 {
            Next::Recover
        } else {
            Next::Ask(Request::ReportError)
        })
    }

    /// Drops states until one can shift `error`, or if that was just done, drops the token.
    fn recover(&mut self) -> Result<Next, Halt> {
        if std::mem::replace(&mut self.quiet, QUIET_SHIFTS) >= QUIET_SHIFTS {
            return match self.get(env::TOKEN)? {
                END_OF_INPUT => Ok(Next::Ask(Request::RaiseError)),
                _ => self.set_from(env::TOKEN, [NO_TOKEN]).and(Ok(Next::Decide)),
            };
        }
        loop {
            let state = self.call.untag(self.stacked(env::STATES, self.top)?);
            if let Some(state) = self.entry(table::SHIFTS, state, ERROR_TOKEN)? {
                return Ok(Next::Shift(state));
            }
            if self.top <= self.get(env::BOTTOM)? {
                return Ok(Next::Ask(Request::RaiseError));
            }
            self.top -= 1;
        }
    }

    fn push_token(&mut self) -> Result<Next, Halt> {
        self.set_top(env::STATES, int(self.state))?;
        let parts =
            [(env::VALUES, env::TOKEN_VALUE), (env::STARTS, env::TOKEN_START), (env::ENDS, env::TOKEN_END)];
        for (stack, field) in parts {
            self.set_top(stack, self.call.field(self.env, field)?)?;
        }
        Ok(Next::Decide)
    }

    fn reduce(&mut self, rule: i64) -> Result<Next, Halt> {
        let length = self.call.short(self.tables, table::RULE_LENGTH, rule)?;
        let symbol = self.call.short(self.tables, table::RULE_SYMBOL, rule)?;
        self.set_from(env::RULE_TOP, [self.top, length, rule])?;
        self.top += 1 - length;
        let below = self.call.untag(self.stacked(env::STATES, self.top - 1)?);
        self.state = match self.entry(table::GOTOS, symbol, below)? {
            Some(state) => state,
            None => self.call.short(self.tables, table::DEFAULT_GOTO, symbol)?,
        };
        Ok(Next::Ask(if self.has_room()? { Request::RunAction } else { Request::GrowToReduce }))
    }

    fn finish_rule(&mut self, value: u64) -> Result<Next, Halt> {
        let last = self.get(env::RULE_TOP)?;
        let end = self.stacked(env::ENDS, last)?;
        self.set_top(env::STATES, int(self.state))?;
        self.set_top(env::VALUES, value)?;
        self.set_top(env::ENDS, end)?;
        // An empty rule starts where the symbol before it ends.
        if self.top > last {
            self.set_top(env::STARTS, end)?;
        }
        Ok(Next::Decide)
    }
}
