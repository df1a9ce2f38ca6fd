//! Prints a compiled op.

pub mod cuda;
