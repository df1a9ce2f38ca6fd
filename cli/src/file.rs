//! Reads and writes safetensors files. A line of this program would mean nothing in their errors.

use std::path::Path;

use opsmith::safetensors::Tensors;
use opsmith::{Device, DynTensor};

use crate::Result;

pub type Named = Vec<(String, DynTensor)>;

/// The file's tensors, in the order of their names.
pub fn read(path: &Path, device: &Device) -> Result<Named> {
    let tensors = Tensors::load(path, device).map_err(cause)?;
    Ok(tensors.iter().map(|(name, tensor)| (name.to_owned(), tensor.clone())).collect())
}

/// Writes the whole file, or leaves `path` as it was.
pub fn write(path: &Path, tensors: &Named) -> Result<()> {
    Ok(Tensors::from_iter(tensors.iter().cloned()).save(path).map_err(cause)?)
}

fn cause(error: opsmith::Error) -> String {
    error.report().message().to_owned()
}
