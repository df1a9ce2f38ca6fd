//! One test body for every level that this CPU has, checked against scalar Rust.
