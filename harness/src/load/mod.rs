//! Turns objects, assembly and hex into images.
