//! The procedural macros of opsmith.
