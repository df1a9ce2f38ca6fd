//! Write a tensor op once.
