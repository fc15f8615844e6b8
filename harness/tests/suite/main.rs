//! End-to-end tests of the `jitrig` command, in one binary so that they link once.

mod fixtures;
mod support;

mod api;
mod bad_input;
mod case_files;
mod collectors;
mod corpus;
mod debug;
mod expectations;
mod frames;
mod fuzzing;
mod instructions;
mod invariance;
mod layers;
mod llvm;
mod losses;
mod maps;
mod maps_check;
mod merge;
mod mutate;
mod ocaml;
mod patches;
mod producers;
mod programs;
mod protocols;
mod reports;
mod runtimes;
mod sarif;
mod selection;
mod sequences;
mod signals;
mod trace;
mod verify;
mod verify_rules;
mod workers;
