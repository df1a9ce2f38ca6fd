//! Reads and writes safetensors files.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use opsmith::{DType, Device, DynTensor};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::Result;

pub type Named = Vec<(String, DynTensor)>;

const _: () = assert!(cfg!(target_endian = "little"), "safetensors files are little-endian");

const DTYPES: [(Dtype, DType); 8] = [
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::U8, DType::U8),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::BOOL, DType::Bool),
];

/// The file's tensors, in the order of their names.
pub fn read(path: &Path, device: &Device) -> Result<Named> {
    let shown = path.display();
    let bytes = fs::read(path).map_err(|cause| format!("cannot read {shown}: {cause}"))?;
    let file = SafeTensors::deserialize(&bytes).map_err(|cause| {
        format!("{shown}, of {} bytes, is not a whole safetensors file: {cause}", bytes.len())
    })?;
    let mut views = file.tensors();
    views.sort_by(|(a, _), (b, _)| a.cmp(b));
    let load = |(name, view): (String, TensorView)| match load(&view, device) {
        Ok(tensor) => Ok((name, tensor)),
        Err(cause) => Err(format!("cannot load `{name}` from {shown}: {cause}").into()),
    };
    views.into_iter().map(load).collect()
}

fn load(view: &TensorView, device: &Device) -> Result<DynTensor> {
    let Some(&(_, dtype)) = DTYPES.iter().find(|(stored, _)| *stored == view.dtype()) else {
        let known = DTYPES.map(|(stored, _)| stored.to_string()).join(", ");
        return Err(format!("its type is {}, but must be one of {known}", view.dtype()).into());
    };
    Ok(DynTensor::from_bytes(view.data(), dtype, view.shape(), device)?)
}

/// Writes the whole file, or leaves `path` as it was.
pub fn write(path: &Path, tensors: &Named) -> Result<()> {
    let data = tensors.iter().map(|(_, tensor)| tensor.to_bytes());
    let data = data.collect::<opsmith::Result<Vec<_>>>()?;
    let mut views = Vec::new();
    for ((name, tensor), bytes) in tensors.iter().zip(&data) {
        let Some(&(stored, _)) = DTYPES.iter().find(|(_, dtype)| *dtype == tensor.dtype()) else {
            return Err(format!("`{name}` is {}, which no file can hold", tensor.dtype()).into());
        };
        views.push((name, TensorView::new(stored, tensor.shape().to_vec(), bytes)?));
    }
    replace(path, &safetensors::serialize(views, None)?)
        .map_err(|cause| format!("cannot write {}: {cause}", path.display()).into())
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A rename would put a file in the place of a device, a pipe or a link.
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return fs::write(path, bytes);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    // Unlike a plain temporary file, this one gets the permissions that any new file would.
    let create = |draft: &Path| fs::File::create_new(draft);
    let mut draft = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
    draft.as_file_mut().write_all(bytes)?;
    draft.persist(&path)?;
    Ok(())
}
