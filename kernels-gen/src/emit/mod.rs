//! Prints a compiled op.

pub mod api;
pub mod cuda;
mod rust;
pub(crate) mod words;

pub use rust::implementation;
