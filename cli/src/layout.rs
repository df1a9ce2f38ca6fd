//! Gives inputs a layout that a file cannot express.

use opsmith::__private::check_known;
use opsmith::{DType, DynTensor, Element, Op, RankDyn, bf16, f16};

use crate::Result;
use crate::file::Named;

/// Swaps the last two axes of the `chosen` inputs in memory. Shapes and values stay.
pub fn column_major(op: &Op, inputs: &mut Named, chosen: &[String]) -> Result<()> {
    let known: Vec<_> = inputs.iter().map(|(name, _)| name.as_str()).collect();
    chosen.iter().try_for_each(|name| check_known(op, "input", name, &known))?;
    for (name, tensor) in inputs.iter_mut().filter(|(name, _)| chosen.contains(name)) {
        if let rank @ ..2 = tensor.shape().len() {
            let cause = format!("`{name}` has rank {rank}, so it has no columns");
            return Err(format!("{}: {cause}", op.name()).into());
        }
        *tensor = match tensor.dtype() {
            DType::F16 => swapped::<f16>(tensor),
            DType::BF16 => swapped::<bf16>(tensor),
            DType::F64 => swapped::<f64>(tensor),
            DType::U8 => swapped::<u8>(tensor),
            DType::I32 => swapped::<i32>(tensor),
            DType::I64 => swapped::<i64>(tensor),
            DType::Bool => swapped::<bool>(tensor),
            _ => swapped::<f32>(tensor),
        }?;
    }
    Ok(())
}

fn swapped<T: Element>(tensor: &DynTensor) -> opsmith::Result<DynTensor> {
    let columns = tensor.typed::<T, RankDyn>()?.transpose(-2, -1)?.contiguous()?;
    Ok(columns.transpose(-2, -1)?.into())
}
