//! The op library of opsmith.
