//! Turns objects, assembly and hex into images.

pub(crate) mod objects;
