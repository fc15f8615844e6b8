//! Runs the automata that `ocamllex` writes, for `Lexing`.

use jitrig_vm::Halt;

use super::call::{Call, Primitive, Served};
use super::values::int;

/// The fields of `Lexing.lexbuf`.
mod buffer {
    pub const BYTES: u64 = 1;
    pub const LENGTH: u64 = 2;
    pub const START: u64 = 4;
    pub const CURRENT: u64 = 5;
    pub const LAST_MATCH: u64 = 6;
    pub const LAST_ACTION: u64 = 7;
    pub const IS_AT_END: u64 = 8;
    pub const POSITIONS: u64 = 9;
}

/// The fields of `Lexing.lex_tables`. The first five lead to states; five more like them lead to
/// programs in `CODE`, which note where the parts of a token lie.
mod table {
    pub const BASE: u64 = 0;
    pub const MATCH: u64 = 1;
    pub const DEFAULT: u64 = 2;
    pub const NEXT: u64 = 3;
    pub const CHECK: u64 = 4;
    pub const PROGRAMS: u64 = 5;
    pub const CODE: u64 = 10;
}

const END_OF_INPUT: i64 = 256;
/// Ends a program, or as a source stands for a position.
const ESCAPE: u8 = 0xff;

pub(super) fn named(name: &str) -> Option<Primitive> {
    Some(match name {
        "lex_engine" => (3, |call, args| call.next_token(args, false)),
        "new_lex_engine" => (3, |call, args| call.next_token(args, true)),
        _ => return None,
    })
}

impl Call<'_, '_> {
    /// An entry of the table of 16-bit numbers that is in this field of `tables`.
    pub fn short(&self, tables: u64, field: u64, index: i64) -> Result<i64, Halt> {
        let bytes = self.bytes(self.item(self.field(tables, field)?, index as u64, 2), 2)?;
        Ok(i16::from_le_bytes([bytes[0], bytes[1]]).into())
    }

    pub fn int_field(&self, block: u64, index: u64) -> Result<i64, Halt> {
        Ok(self.untag(self.field(block, index)?))
    }

    /// Gives the action that matched, or `!state` to have the buffer refilled and go on from there.
    fn next_token(&mut self, args: &[u64], notes_positions: bool) -> Served {
        let (tables, mut state, lexbuf) = (args[0], self.untag(args[1]), args[2]);
        let mut current = self.int_field(lexbuf, buffer::CURRENT)?;
        if state >= 0 {
            self.set_field(lexbuf, buffer::START, int(current))?;
            self.store_all(self.item(lexbuf, buffer::LAST_MATCH, self.word), &[int(current), int(-1)])?;
        } else {
            state = !state;
        }
        let note = |call: &mut Self, program: &dyn Fn(&Self) -> Result<i64, Halt>, position| {
            if notes_positions {
                call.note_positions(tables, program(call)?, lexbuf, position)
            } else {
                Ok(())
            }
        };
        let action = loop {
            let base = self.short(tables, table::BASE, state)?;
            if base < 0 {
                note(self, &|call| call.short(tables, table::PROGRAMS + table::BASE, state), -1)?;
                break !base;
            }
            if let action @ 0.. = self.short(tables, table::MATCH, state)? {
                note(self, &|call| call.short(tables, table::PROGRAMS + table::MATCH, state), -1)?;
                self.store_all(
                    self.item(lexbuf, buffer::LAST_MATCH, self.word),
                    &[int(current), int(action)],
                )?;
            }
            let symbol = if current < self.int_field(lexbuf, buffer::LENGTH)? {
                current += 1;
                self.bytes(self.item(self.field(lexbuf, buffer::BYTES)?, current as u64 - 1, 1), 1)?[0].into()
            } else if self.int_field(lexbuf, buffer::IS_AT_END)? == 0 {
                break !state;
            } else {
                END_OF_INPUT
            };
            let next = self.transition(tables, 0, state, symbol)?;
            if next < 0 {
                current = self.int_field(lexbuf, buffer::LAST_MATCH)?;
                self.set_field(lexbuf, buffer::CURRENT, int(current))?;
                match self.int_field(lexbuf, buffer::LAST_ACTION)? {
                    -1 => return self.raise("Failure", Some("lexing: empty token")),
                    action => break action,
                }
            }
            note(self, &|call| call.transition(tables, table::PROGRAMS, state, symbol), current)?;
            if symbol == END_OF_INPUT {
                self.set_field(lexbuf, buffer::IS_AT_END, int(0))?;
            }
            self.guest.machine.charge(1);
            state = next;
        };
        self.set_field(lexbuf, buffer::CURRENT, int(current))?;
        Ok(int(action))
    }

    /// Looks a state and a symbol up in the five tables from `first`.
    fn transition(&self, tables: u64, first: u64, state: i64, symbol: i64) -> Result<i64, Halt> {
        let index = self.short(tables, first + table::BASE, state)? + symbol;
        match self.short(tables, first + table::CHECK, index)? == state {
            true => self.short(tables, first + table::NEXT, index),
            false => self.short(tables, first + table::DEFAULT, state),
        }
    }

    /// A program is pairs of a cell and where its new value comes from.
    fn note_positions(&mut self, tables: u64, program: i64, lexbuf: u64, position: i64) -> Result<(), Halt> {
        let code = self.string(self.field(tables, table::CODE)?)?.get(program as usize..).unwrap_or_default();
        let moves = Vec::from_iter(code.as_chunks().0.iter().copied().take_while(|&[to, _]| to != ESCAPE));
        let cells = self.field(lexbuf, buffer::POSITIONS)?;
        moves.into_iter().try_for_each(|[to, from]| {
            let value = if from == ESCAPE { int(position) } else { self.field(cells, from.into())? };
            self.set_field(cells, to.into(), value)
        })
    }
}
