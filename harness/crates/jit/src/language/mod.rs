//! The source language of `program` cases: text in, syntax tree out.

pub mod ast;
pub mod lexer;
mod parser;
mod print;

use std::fmt;

use jitrig_model::error::Error;

pub use parser::parse;

/// The library that every program can use.
pub const CORE_LIBRARY: &str = include_str!("core.jr");

/// A line and column of source text, both from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    pub fn error(self, cause: impl fmt::Display) -> Error {
        Error::new(format_args!("line {}, column {}: {cause}", self.line, self.column))
    }
}
