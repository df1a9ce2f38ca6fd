//! The compiler of opsmith's op language: syntax in, Rust tokens and CUDA text out.
//!
//! This crate is internal to opsmith, and has no stable API. It serves the macros.

#![allow(missing_docs)]

pub mod check;
mod compile;
mod differentiate;
pub mod emit;
pub mod expand;
pub mod ir;
mod lower;
mod maps;
pub mod parse;
pub mod plan;
mod products;
pub mod schedule;
pub mod signature;
mod simplify;

pub use compile::{Compiled, compile};
