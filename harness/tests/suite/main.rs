//! End-to-end tests of the `jitrig` command, in one binary so that they link once.

mod support;

mod case_files;
mod corpus;
mod llvm;
mod maps;
mod maps_check;
mod ocaml;
mod patches;
mod runtimes;
mod sequences;
