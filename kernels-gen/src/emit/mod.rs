//! Prints a compiled op.

pub mod api;
pub mod cuda;
mod formula;
mod rust;
pub(crate) mod words;

pub use rust::implementation;
