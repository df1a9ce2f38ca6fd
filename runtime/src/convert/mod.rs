//! Conversions to and from other crates' arrays and files, each behind the feature of its name.

#[cfg(feature = "ndarray")]
pub mod ndarray;
#[cfg(feature = "safetensors")]
pub mod safetensors;
