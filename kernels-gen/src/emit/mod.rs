//! Prints a compiled op.

pub mod api;
pub mod cuda;
