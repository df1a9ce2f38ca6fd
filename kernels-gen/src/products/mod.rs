//! Finds the sums of products that have the form of a matrix product.
//!
//! A term is a product of two sides. The *rows* are the loops that only the first side follows, the
//! *columns* those that only the second does, and the *depth* those that are summed over. A side that
//! is one read at [`Linear`] indices, with or without zeros around the tensor, is used where it lies.
//! Any other is computed into a buffer first, once for all the rows or columns that share it.
//!
//! [`prepare`] runs before differentiation, and [`crate::schedule`] hands the sites to the primitive.

mod access;
mod facts;
mod form;
mod linear;
mod prepare;
mod site;
mod slice;

pub use access::{Access, Place};
pub use facts::{Facts, Known};
pub use form::{Class, Side};
pub use linear::{Digit, Linear};
pub use prepare::{has_short_loops, is_read_through_windows, prepare};
pub use site::{Site, sites};
pub use slice::Slice;
