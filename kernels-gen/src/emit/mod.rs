//! Prints a compiled op.
